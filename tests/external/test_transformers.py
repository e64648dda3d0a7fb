import json

import pytest
import torch  # noqa: TID251
from ctranslate2.converters import TransformersConverter
from transformers import AutoTokenizer, M2M100Tokenizer, MarianConfig, MarianMTModel, NllbTokenizer
from transformers.models.m2m_100 import tokenization_m2m_100
from transformers.models.nllb import tokenization_nllb

from support.layouts import convert_to_hugging_face, write_hugging_face_directory
from support.program import run_cli
from support.published import SPM_PIECE_COUNT, write_published_model
from support.random_model import write_random_model
from unflicker.common.devices import Devices
from unflicker.decoding.options import DecodingOptions
from unflicker.decoding.translate import translate_texts
from unflicker.marian.decoder import MarianTranslator
from unflicker.models.loader import open_model


@pytest.mark.parametrize("weights_format", ["safetensors", "zip", "legacy pickle"])
def test_model_saved_by_transformers_scores_same_as_original(
    tmp_path, vocabulary, marian, weights_format
):
    original = tmp_path / "original"
    write_random_model(original, vocabulary, {"transformer-ffn-activation": "swish"})
    saved = write_hugging_face_directory(original, tmp_path / "saved")
    (saved / "model.safetensors").unlink()
    settings, state, _ = convert_to_hugging_face(original)
    model = MarianMTModel(MarianConfig(**settings))
    load_result = model.load_state_dict(
        {name: torch.tensor(x) for name, x in state.items()}, strict=False
    )
    assert not load_result.unexpected_keys
    assert all("embed_" in name or name == "lm_head.weight" for name in load_result.missing_keys)
    model.save_pretrained(saved)
    if weights_format != "safetensors":
        (saved / "model.safetensors").unlink()
        path, is_zip = saved / "pytorch_model.bin", weights_format == "zip"
        torch.save(model.state_dict(), path, _use_new_zipfile_serialization=is_zip)

    run_cli("import", saved, "-o", tmp_path / "imported")
    expected, actual = (
        next(
            translate_texts(
                MarianTranslator(path, marian, Devices(), return_scores=True),
                ["Anna saw it."],
                DecodingOptions(),
            )
        )
        for path in (original, tmp_path / "imported")
    )
    assert actual.text == expected.text
    assert actual.log_probs == pytest.approx(expected.log_probs, abs=1e-4)


def assert_same_tokens(vocabulary, tokenizer, texts, prefix=""):
    for text in texts:
        [tokens] = vocabulary.encode_segments(text)
        assert [*tokens, vocabulary.source.end_token] == tokenizer(prefix + text).input_ids


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_t5_token_ids_match_transformers(name, pairs):
    vocabulary = open_model(name).load_vocabulary("", ("en", "de"))
    tokenizer = AutoTokenizer.from_pretrained(name)
    assert_same_tokens(vocabulary, tokenizer, dict(pairs), "translate English to German: ")
    assert list(vocabulary.target)[: len(tokenizer)] == tokenizer.convert_ids_to_tokens(
        range(len(tokenizer))
    )


@pytest.mark.parametrize("family", ["m2m", "nllb"])
def test_language_tag_ids_match_transformers(tmp_path, family, pairs):
    codes = tokenization_m2m_100.FAIRSEQ_LANGUAGE_CODES["m2m100"]
    tokenizer_class, tags, source, target = {
        "m2m": (M2M100Tokenizer, [f"__{code}__" for code in codes], "en", "__ja__"),
        "nllb": (NllbTokenizer, tokenization_nllb.FAIRSEQ_LANGUAGE_CODES, "eng_Latn", "jpn_Jpan"),
    }[family]
    config = write_published_model(tmp_path, family) / "config.json"
    special_tokens_path = tmp_path / "special_tokens_map.json"
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"vocab_size": SPM_PIECE_COUNT + 210})
    )
    special_tokens_path.write_text(json.dumps({"additional_special_tokens": tags}))
    # Without a tokenizer.json, transformers 5 would put <mask> before the tags, unlike real NLLB.
    tokenizer = tokenizer_class.from_pretrained(
        tmp_path, src_lang=source, additional_special_tokens=list(tags), mask_token="<unk>"
    )
    for _ in ("published layout", "layout saved by the installed transformers"):
        vocabulary = open_model(tmp_path).load_vocabulary("", ("en", "ja"))
        assert_same_tokens(vocabulary, tokenizer, sum(pairs[:50], ()))
        assert vocabulary.target_tag == (tokenizer.convert_tokens_to_ids(target),)
        special_tokens_path.unlink(missing_ok=True)
        tokenizer.save_pretrained(tmp_path)


def test_stream_accepts_output_of_ctranslate2_converter(tmp_path):
    converter = TransformersConverter("google-t5/t5-small", copy_files=["spiece.model"])
    converter.convert(str(tmp_path / "t5"))
    for language_options in (
        ("--source-prefix", "translate English to German:"),
        ("--languages", "en,de"),
    ):
        line = '{"text": "The house is wonderful.", "final": true}'
        process = run_cli("stream", tmp_path / "t5", *language_options, stdin=line)
        assert json.loads(process.stdout.splitlines()[-1])["display"] == "Das Haus ist wunderbar."
