import json

import pytest

from support.mock_hub import start_mock_hub
from support.program import run_cli
from support.published import FAMILIES, write_published_model
from unflicker import InputError, load
from unflicker.bias_decoder.translator import NativeTranslator
from unflicker.common import devices
from unflicker.decoding.options import DecodingOptions, Precision
from unflicker.decoding.protocol import Request
from unflicker.decoding.translate import translate_texts
from unflicker.pipelines.model_conversion import export_model
from unflicker.wrappers.ctranslate2 import translator as ctranslate2_translator

SOURCES = ["Anna saw a book.", "My father must sell the old table today."]


def load_translator(directory, engine=None):
    return load(directory, "en,de", engine=engine, precision="fp32", threads=1).translator


@pytest.mark.parametrize("family", FAMILIES)
def test_scores_match_native_decoder(tmp_path, family):
    export_model(model := write_published_model(tmp_path / "model", family), tmp_path / "exported")
    native_translations = list(translate_texts(load_translator(model), SOURCES, DecodingOptions(1)))
    for translator in (
        load_translator(model, "ctranslate2"),
        load_translator(tmp_path / "exported"),
    ):
        translations = translate_texts(translator, SOURCES, DecodingOptions(1), needs_features=True)
        for expected, actual in zip(native_translations, translations, strict=True):
            assert actual.text == expected.text
            assert actual.capped == expected.capped
            assert actual.log_probs[: len(expected.log_probs)] == pytest.approx(
                expected.log_probs, abs=1e-3
            )
    with pytest.raises(InputError, match="Choose with --languages"):
        load(tmp_path / "exported")


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_text_vocabulary_of_older_conversions_is_read(tmp_path, line_end):
    export_model(write_published_model(tmp_path / "model", "nllb"), exported := tmp_path / "ct2")
    [expected] = translate_texts(load_translator(exported), SOURCES[:1], DecodingOptions(1))
    json_path = exported / "shared_vocabulary.json"
    lines = (piece + line_end for piece in json.loads(json_path.read_bytes()))
    json_path.with_suffix(".txt").write_bytes("".join(lines).encode())
    json_path.unlink()
    with start_mock_hub({"someone/nllb-ct2": exported}, tmp_path / "home") as environment:
        flags = ["--languages", "en,de", "--beam", 1, "--precision", "fp32", "--threads", 1]
        result = run_cli("translate", "someone/nllb-ct2", *flags, stdin=SOURCES[0], env=environment)
    assert result.stdout == f"{expected.text}\n"


def test_biased_greedy_search_matches_native_decoder(teacher, pairs):
    native = NativeTranslator(teacher, Precision.FP32)
    ctranslate2 = load(teacher, engine="ctranslate2", precision="fp32").translator
    requests = [Request(*map(native.vocabulary.source.encode, pair)) for pair in pairs[:40]]

    def search_tokens(translator, beta):
        results = translator.search(requests, DecodingOptions(1, beta=beta))
        return [list(result.hypotheses[0].tokens) for result in results]

    biased, unbiased = search_tokens(native, 0.25), search_tokens(native, 0)
    assert biased != unbiased
    assert search_tokens(ctranslate2, 0.25) == biased
    assert search_tokens(ctranslate2, 0) == unbiased


@pytest.mark.parametrize("beam", [1, 4])
@pytest.mark.parametrize("family", ["t5", "nllb"])
def test_prefix_is_forced_in_mixed_batch(tmp_path, family, beam):
    translator = load_translator(write_published_model(tmp_path, family), "ctranslate2")
    [source] = translator.vocabulary.encode_segments(SOURCES[0])
    bias = translator.vocabulary.target.encode("Mein Vater hat den Tisch")
    requests = [
        Request(source),
        Request(source, bias),
        Request(source, bias, forced_prefix_length=3),
    ]

    def search_tokens(beta):
        results = translator.search(requests, DecodingOptions(beam, beta=beta))
        return [tuple(result.hypotheses[0].tokens) for result in results]

    plain, unbiased, forced = search_tokens(0)
    assert plain == unbiased
    assert plain[:3] != forced[:3] == bias[:3]
    assert search_tokens(1e-6)[::2] == [plain, forced]
    assert [output[: len(bias)] for output in search_tokens(1)] == [plain[: len(bias)], bias, bias]


def test_target_tag_is_kept_under_weak_bias(tmp_path):
    translator = load_translator(write_published_model(tmp_path, "nllb"), "ctranslate2")
    [source] = translator.vocabulary.encode_segments(SOURCES[0])
    plain, biased = translator.search(
        [Request(source), Request(source, source[1:])], DecodingOptions(1, beta=1e-6)
    )
    assert biased.hypotheses[0].tokens == plain.hypotheses[0].tokens


@pytest.fixture
def mock_two_gpus(monkeypatch):
    monkeypatch.setattr(devices, "count_visible_gpus", lambda: 2)


def test_missing_cublas_falls_back_to_cpu_unless_gpu_is_explicit(
    random_model, mock_two_gpus, monkeypatch
):
    monkeypatch.setattr(ctranslate2_translator, "_CUBLAS_LIBRARY", "libnothing.so")
    assert load(random_model, engine="ctranslate2", threads=1).translate("Anna").segments
    with pytest.raises(InputError, match="pip install nvidia-cublas-cu12"):
        load(random_model, engine="ctranslate2", devices="0")
