"""Importing, exporting and training from pretrained models."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support.layouts import (
    write_hugging_face_directory,
    write_opus_directory,
    write_opus_zip,
    write_plain_vocabulary_directory,
)
from support.paths import read_text_lines, write_text_lines
from support.program import run_cli, run_cli_json
from support.published import write_published_model
from support.random_model import save_model, write_random_model
from unflicker.api.loading import load
from unflicker.bias_decoder.translator import NativeTranslator
from unflicker.common.devices import Devices
from unflicker.common.errors import InputError
from unflicker.decoding.options import DecodingOptions, Precision
from unflicker.decoding.translate import translate_texts
from unflicker.formats.corpus.parallel import get_corpus_paths
from unflicker.marian.decoder import MarianTranslator
from unflicker.models.marian_checkpoint import MarianCheckpoint
from unflicker.models.vocabulary_file import read_vocabulary_file, write_vocabulary_file
from unflicker.pipelines.model_conversion import export_model
from unflicker.wrappers.ctranslate2.translator import CTranslate2Translator
from unflicker.wrappers.sentencepiece import train_vocabulary

SOURCES = ["Anna saw a book.", "My father must sell the old table today."]


def assert_same_translations(first, second, sources=SOURCES):
    options = DecodingOptions(1)
    for actual, expected in zip(
        *(
            translate_texts(translator, sources, options, needs_features=True)
            for translator in (first, second)
        ),
        strict=True,
    ):
        assert actual.text == expected.text
        assert actual.log_probs == pytest.approx(
            expected.log_probs[: len(actual.log_probs)], abs=1e-3
        )
        assert actual.log_probs


def create_marian_translator(model, marian, **options):
    return MarianTranslator(
        model,
        marian,
        Devices(),
        return_scores=True,
        extra_options={"mini-batch-words": 1},
        **options,
    )


def test_vocabulary_file_round_trips_special_yaml_keys(tmp_path):
    lines = (
        "</s>: 0",
        '"\\"": 1',
        "'it''s': 2",
        '? "\\x01long"',
        ": 3",
        "\x7f: 4",
        '":": 5',
        "null: 6",
        '"\\\\x": 7',
    )
    pieces = read_vocabulary_file(write_text_lines(tmp_path / "vocab.yml", *lines))
    assert pieces == ["</s>", '"', "it's", "\x01long", "\x7f", ":", "null", "\\x"]
    write_vocabulary_file(tmp_path / "again.yml", pieces)
    assert read_vocabulary_file(tmp_path / "again.yml") == pieces


@pytest.mark.parametrize(
    "write_model", [write_opus_zip, write_plain_vocabulary_directory, write_hugging_face_directory]
)
def test_imported_model_matches_original_in_marian(teacher, marian, tmp_path, write_model):
    origin, model = write_model(teacher, tmp_path / "origin.zip"), tmp_path / "out/model"
    run_cli("import", origin, "-o", model)
    assert_same_translations(
        NativeTranslator(model, "fp32"), create_marian_translator(teacher, marian)
    )
    assert_same_translations(
        NativeTranslator(model, "fp32"), create_marian_translator(model, marian)
    )
    assert [path.name for path in model.parent.iterdir()] == ["model"]
    assert "exists already" in run_cli("import", origin, "-o", model, expected_status=2).stderr


def test_opus_directory_loads_with_language_tags(teacher, marian, tmp_path):
    model = write_opus_directory(teacher, tmp_path / "opus")
    tagged = NativeTranslator(model, "fp32", source_prefix=">>deu<<")
    source = tagged.vocabulary.source
    segments = tagged.vocabulary.encode_segments("Anna saw a book. " * 80)
    assert {source.to_pieces(segment)[0] for segment in segments} == {">>deu<<"}
    untagged = MarianCheckpoint(model).load_vocabulary()
    assert untagged.encode_segments(">>deu<< Anna") == tagged.vocabulary.encode_segments("Anna")
    assert_same_translations(
        tagged, create_marian_translator(model, marian, source_prefix=">>deu<<")
    )
    with pytest.raises(InputError, match="no language tag >>fra<<"):
        NativeTranslator(model, source_prefix=">>fra<<")


@pytest.mark.slow
@pytest.mark.parametrize(
    "tying_options",
    [{}, {"tied-embeddings-all": False, "tied-embeddings-src": True}],
    ids=["tied", "untied"],
)
def test_marianmt_config_determines_embedding_tying(tmp_path, vocabulary, marian, tying_options):
    tensors, config = write_random_model(tmp_path / "tied", vocabulary)
    model = write_hugging_face_directory(tmp_path / "tied", tmp_path / "published")
    state = load_file(model / "model.safetensors")
    head = state["model.shared.weight"][:, ::-1].copy()
    save_file(state | {"lm_head.weight": head}, model / "model.safetensors")
    if tying_options:
        settings = json.loads((model / "config.json").read_text())
        (model / "config.json").write_text(json.dumps(settings | {"tie_word_embeddings": False}))
        tensors["decoder_ff_logit_out_Wt"] = np.ascontiguousarray(tensors["Wemb"][:, ::-1])
        save_model(tmp_path / "tied", tensors, config | tying_options)
    original = NativeTranslator(tmp_path / "tied", "fp32")
    assert_same_translations(original, NativeTranslator(model, "fp32"))
    assert_same_translations(original, create_marian_translator(model, marian))
    assert_same_translations(original, CTranslate2Translator(model, Devices(), Precision.FP32))


def test_vocabulary_of_another_model_is_rejected(random_model, tmp_path):
    [vocabulary_path] = write_opus_directory(random_model, tmp_path / "opus").glob("*vocab.yml")
    pieces = read_vocabulary_file(vocabulary_path)
    write_vocabulary_file(vocabulary_path, [*pieces[:-3], "one", "two", "three"])
    assert NativeTranslator(vocabulary_path.parent).vocabulary.encode_segments("Anna")
    write_vocabulary_file(
        vocabulary_path,
        [f"{piece}x" if index % 3 == 2 else piece for index, piece in enumerate(pieces)],
    )
    with pytest.raises(InputError, match=r"lacks \d\d% of the common pieces of source.spm"):
        NativeTranslator(vocabulary_path.parent)


def test_source_and_target_vocabularies_of_different_sizes(tmp_path, vocabulary, marian, pairs):
    train_vocabulary([source for source, _ in pairs], tmp_path, 90, threads=1)
    model = tmp_path / "model"
    tensors, config = write_random_model(model, vocabulary, {"tied-embeddings-all": False})
    (model / "vocab.spm").rename(model / "trgvocab.spm")
    shutil.copyfile(tmp_path / "vocab.spm", model / "srcvocab.spm")
    tensors["encoder_Wemb"], config["dim-vocabs"][0] = tensors["encoder_Wemb"][:90], 90
    save_model(model, tensors, config)
    assert_same_translations(
        NativeTranslator(model, "fp32"), create_marian_translator(model, marian)
    )


@pytest.mark.parametrize("activation", ["relu", "swish", "gelu"])
def test_exported_model_matches_original_in_marian(tmp_path, vocabulary, marian, activation):
    write_random_model(tmp_path / "model", vocabulary, {"transformer-ffn-activation": activation})
    export_model(tmp_path / "model", tmp_path / "exported")
    exported = CTranslate2Translator(tmp_path / "exported", Devices(), Precision.FP32)
    for source in SOURCES:
        assert_same_translations(
            create_marian_translator(tmp_path / "model", marian), exported, [source]
        )


def test_ctranslate2_model_supports_tune_and_stream(teacher, pairs, tmp_path):
    model, policy = tmp_path / "ct2", tmp_path / "policy.json"
    run_cli("export", teacher, "-o", model, "--precision", "int8")
    source = write_text_lines(tmp_path / "en", *(source for source, _ in pairs[:100]))
    summary = run_cli_json("tune", model, "-i", source, "--max-flicker", 0.2, "-o", policy)
    assert summary["search"]["ne"] <= 0.2
    assert json.loads(policy.read_text())["display"]["network"]["signals"] == ["log_prob"]
    stdout = run_cli(
        "stream", model, "--policy", policy, stdin='{"text": "Anna saw a book"}'
    ).stdout
    assert "Buch" in json.loads(stdout)["output"]


def test_run_from_pretrained_model_accepts_monolingual_data(teacher, pairs, tmp_path, marian):
    origin, workdir = write_opus_directory(teacher, tmp_path / "opus"), tmp_path / "run"
    for name, split_pairs in (("valid", pairs[300:310]), ("test", pairs[310:])):
        get_corpus_paths(tmp_path, name).write_pairs(split_pairs)
    recipe = write_text_lines(tmp_path / "r.yml", "simulate: {bias_mask: 2}")
    train_source = write_text_lines(tmp_path / "en", *(source for source, _ in pairs[:300]))
    run_cli(
        *("run", recipe, "--from", origin, "--train-source", train_source),
        *("--valid", *get_corpus_paths(tmp_path, "valid")),
        *("--test", *get_corpus_paths(tmp_path, "test")),
        *("--preset", "tiny", "--max-updates", 30, "--workdir", workdir),
    )
    systems = json.loads((workdir / "report/results.json").read_text())["tests"]["test"]["systems"]
    assert systems[1]["name"] == "student, plain"
    assert systems[1]["bleu"] > systems[0]["bleu"] - 5  # Thirty updates from scratch would score 0.
    assert read_text_lines(workdir / "student-data/train.src")[0].startswith("\u2581")
    assert (workdir / "student/model.npz").read_bytes() != (
        workdir / "teacher/model.npz"
    ).read_bytes()
    command = [*marian, "decode", "-c", workdir / "student/decoder.yml", "--cpu-threads", "1"]
    pieces = read_text_lines(workdir / "student-data/train.src")[0]
    decoded = subprocess.run(
        command, input=f"{pieces}\n", capture_output=True, text=True, check=True
    )
    assert decoded.stdout.rstrip().endswith(".")


@pytest.mark.slow
@pytest.mark.parametrize("family", ["marian", "ctranslate2", "t5"])
def test_teacher_of_any_family_trains_a_new_student(teacher, pairs, tmp_path, family):
    origin, workdir = tmp_path / "origin", tmp_path / "run"
    if family == "t5":
        write_published_model(origin, "t5")
    else:
        (export_model if family == "ctranslate2" else write_hugging_face_directory)(teacher, origin)
    get_corpus_paths(tmp_path, "valid").write_pairs(pairs[100:104])
    sources = list(dict.fromkeys(source for source, _ in pairs[:100]))
    # Random T5 weights produce no usable translation, so that run stops before the student.
    last_step = "vocabulary" if family == "t5" else "report"
    recipe = write_text_lines(
        tmp_path / "r.yml", "simulate: {bias_mask: 2}", "tune: false", "filters: false"
    )
    run_cli(
        *("run", recipe, "--teacher", origin, "--languages", "en,de", "--workdir", workdir),
        *("--train-source", write_text_lines(tmp_path / "en", *sources), "--until", last_step),
        *("--valid", *get_corpus_paths(tmp_path, "valid")),
        *("--test", *get_corpus_paths(tmp_path, "valid")),
        *("--preset", "tiny", "--max-updates", 2, "--dim-emb", 32, "--devices", "cpu"),
    )
    expected = load(origin, "en,de").translate(sources[0], beam=8).text
    assert read_text_lines(workdir / "student-targets/train.tgt")[0] == expected

    shutil.rmtree(origin)
    assert load(workdir / "teacher").translate(sources[0], beam=8).text == expected
    states = {step["name"]: step["state"] for step in run_cli_json("status", workdir)}
    assert states["teacher"] == states[last_step] == "done"
    if last_step == "report":
        assert MarianCheckpoint(workdir / "student").config["dim-emb"] == 32
        assert load(workdir / "student").translator.vocabulary.direction == (("en", "de"), "")


@pytest.mark.slow
def test_doctor_reports_working_and_broken_marian(tmp_path):
    assert "trains and decodes" in run_cli("doctor").stdout
    write_text_lines(tmp_path / "marian", "#!/bin/sh", "echo Error: broken; exit 1").chmod(0o755)
    assert (
        "FAILED: Marian failed" in run_cli("doctor", "--marian", tmp_path, expected_status=1).stdout
    )


def test_invalid_decoder_config_is_rejected(tmp_path):
    write_text_lines(tmp_path / "decoder.yml", "2027-13-45: no such month")
    with pytest.raises(InputError, match=r"decoder\.yml is not readable YAML"):
        MarianCheckpoint(tmp_path)
