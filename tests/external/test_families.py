"""Compares the native decoder in fp32 with transformers, on T5 and M2M-100 models."""

import os
from itertools import islice

import pytest

from support.paths import SHARED_DIRECTORY, requires_shared_data
from support.published import write_published_model
from unflicker.bias_decoder.translator import NativeTranslator
from unflicker.decoding.options import DecodingOptions, Precision
from unflicker.decoding.protocol import Request
from unflicker.formats.text_io import read_lines

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SENTENCE_COUNT = int(os.environ.get("UNFLICKER_TEST_SENTENCES", "100"))


def assert_matches_transformers(model, texts):
    """Force-decode the native output: it equals greedy search if each token is the argmax."""
    reference_model = transformers.AutoModelForSeq2SeqLM.from_pretrained(model).eval()
    translator = NativeTranslator(model, Precision.FP32, threads=1, languages=("en", "de"))
    vocabulary, eos_token_id = translator.vocabulary, reference_model.config.eos_token_id
    decoder_prefix = [reference_model.config.decoder_start_token_id, *vocabulary.target_tag]
    requests = [
        Request(vocabulary.prefix_tokens + vocabulary.source.encode(text)) for text in texts
    ]
    match_count, max_error = 0, 0.0
    results = translator.search(requests, DecodingOptions(1))
    for request, result in zip(requests, results, strict=True):
        hypothesis = result.hypotheses[0]
        tokens = [*hypothesis.tokens, eos_token_id][: len(hypothesis.token_features)]
        with torch.no_grad():
            logits = reference_model(
                input_ids=torch.tensor([[*request.source, eos_token_id]]),
                decoder_input_ids=torch.tensor([decoder_prefix + tokens[:-1]]),
            ).logits
        log_probs = logits[0, len(decoder_prefix) - 1 :].log_softmax(-1)
        expected = log_probs[range(len(tokens)), tokens]
        errors = (expected - torch.tensor(hypothesis.get_feature("log_prob"))).abs()
        max_error = max(
            max_error, errors.max().item(), abs(expected.mean().item() - hypothesis.score)
        )
        log_probs[:, vocabulary.target.suppressed_token_ids] = -torch.inf
        match_count += log_probs.argmax(-1).tolist() == tokens
    print(
        f"{model}: {match_count} of {len(requests)} outputs match; max score error {max_error:.1e}"
    )
    assert match_count >= 0.99 * len(requests)
    assert max_error < 1e-3


@requires_shared_data
@pytest.mark.parametrize(
    "name", ["google-t5/t5-small", "google/flan-t5-small", "google-t5/t5-base"]
)
def test_pretrained_t5_output_matches_transformers(name):
    assert_matches_transformers(
        name, islice(read_lines(SHARED_DIRECTORY / "data/iwslt/tst2015.en"), SENTENCE_COUNT)
    )


@pytest.mark.parametrize("family", ["m2m", "nllb"])
def test_random_m2m100_output_matches_transformers(tmp_path, pairs, family):
    config = transformers.AutoConfig.from_pretrained(write_published_model(tmp_path, family))
    config.update({"d_model": 128, "decoder_layers": 3, "decoder_ffn_dim": 200})
    torch.manual_seed(0)
    model = transformers.M2M100ForConditionalGeneration(config)
    for weights in model.parameters():  # Initial biases and layer norms would be no-ops.
        weights.data += 0.1 * torch.randn_like(weights)
    model.save_pretrained(tmp_path)
    assert_matches_transformers(tmp_path, [source for source, _ in pairs[:SENTENCE_COUNT]])
