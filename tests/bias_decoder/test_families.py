"""T5, M2M-100 and NLLB against a numpy reference. tests/external uses transformers."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support.published import FAMILIES, write_published_model
from support.reference_families import compute_reference_log_probs
from unflicker.bias_decoder.translator import NativeTranslator
from unflicker.common.errors import InputError
from unflicker.decoding.options import DecodingOptions
from unflicker.decoding.protocol import Request
from unflicker.decoding.translate import translate_texts


def load_english_to_german(model, precision):
    return NativeTranslator(model, precision, threads=1, languages=("en", "de"))


def compute_reference_errors(directory, precision, length):
    translator = load_english_to_german(directory, precision)
    vocabulary = translator.vocabulary
    source, bias = (tuple(10 + n * step % 130 for n in range(length)) for step in (7, 11))
    [result] = translator.search(
        [Request(source, bias, forced_prefix_length=2)], DecodingOptions(1, beta=1)
    )
    best = result.hypotheses[0]
    assert tuple(best.tokens[:length]) == bias
    start_tokens = vocabulary.start_token, *vocabulary.target_tag
    rows = compute_reference_log_probs(
        directory, (*source, vocabulary.source.end_token), (*start_tokens, *bias)
    )
    expected = rows[len(start_tokens) - 1 :][range(length), bias]
    return np.abs(best.get_feature("log_prob")[2:length] - expected[2:])


@pytest.mark.parametrize("kind", FAMILIES)
def test_fp32_matches_the_reference_beyond_the_maximum_relative_distance(tmp_path, kind):
    assert compute_reference_errors(write_published_model(tmp_path, kind), "fp32", 220).max() < 1e-4


def test_int8_tolerates_outlier_channels(tmp_path):
    """Real embeddings have such channels, and the last norm's weights compensate for them."""
    path = write_published_model(tmp_path, "flan") / "model.safetensors"
    tensors = {name: 0.5 * tensor for name, tensor in load_file(path).items()}
    save_file(tensors, path)
    baseline_error = compute_reference_errors(tmp_path, "int8", 40).mean()
    tensors["lm_head.weight"][:, 3] *= 50
    tensors["decoder.final_layer_norm.weight"][3] /= 50
    tensors["lm_head.weight"][:, 5] += 50
    save_file(tensors, path)
    assert 0 < compute_reference_errors(tmp_path, "int8", 40).mean() < 1.2 * baseline_error < 0.01


def test_attention_distance_excludes_the_task_prefix(tmp_path):
    translator = load_english_to_german(write_published_model(tmp_path, "t5"), "fp32")
    request = Request((*translator.vocabulary.prefix_tokens, 20, 30), last_word_token_count=1)
    [result] = translator.search([request], DecodingOptions())
    assert set(result.hypotheses[0].get_feature("attention_distance")) <= {0, 1}


@pytest.mark.parametrize(
    ("kind", "overrides", "message"),
    [
        ("t5", {"num_layers": 1}, "encoder.block.1.* does not define"),
        ("t5", {"num_decoder_layers": 3}, "no tensor decoder.block.2"),
        ("t5", {"d_kv": 16}, r"q.weight is \[24, 32\], but config.json implies \[48, 32\]"),
        ("t5", {"feed_forward_proj": "gated-mish"}, "activation 'mish'"),
        ("t5", {"relative_attention_max_distance": 16}, "relative_attention_num_buckets"),
        ("t5", {"layer_norm_epsilon": "small"}, "layer_norm_epsilon"),
        ("nllb", {"decoder_attention_heads": 4}, "the same heads"),
        ("nllb", {"encoder_attention_heads": 5}, "multiple of encoder_attention_heads"),
    ],
)
def test_inconsistent_config_keys_are_named(tmp_path, kind, overrides, message):
    path = write_published_model(tmp_path, kind) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | overrides))
    with pytest.raises(InputError, match=message):
        load_english_to_german(tmp_path, "int8")


@pytest.mark.slow
def test_the_real_t5_small_translates_alike_in_both_precisions():
    source = "The house is wonderful, and I would like to live there for many years."
    exact, quantized = (
        next(
            translate_texts(
                load_english_to_german("google-t5/t5-small", precision), source, DecodingOptions(1)
            )
        )
        for precision in ("fp32", "int8")
    )
    assert exact.text == "Das Haus ist wunderbar, und ich möchte dort viele Jahre leben."
    assert quantized.text == exact.text
    assert quantized.log_probs == pytest.approx(exact.log_probs, abs=0.1)
