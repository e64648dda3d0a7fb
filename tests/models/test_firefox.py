import gzip
import json
import random
import shutil
import struct
import subprocess
from itertools import chain
from pathlib import Path

import pytest
from xopen import xopen

from support.firefox import (
    SSRU_CONFIG,
    WEIGHTS_NAME,
    round_tensors,
    write_firefox_directory,
)
from support.random_model import save_model, write_random_model
from unflicker import InputError, load
from unflicker.decoding.options import DecodingOptions
from unflicker.decoding.translate import translate_texts
from unflicker.models.loader import open_model
from unflicker.pipelines.corpus.synthetic import generate_synthetic_pairs
from unflicker.pipelines.model_conversion import import_model
from unflicker.wrappers.sentencepiece import train_vocabulary

SOURCES = ["Anna saw a book.", "My father must sell the old table today."]


def translate_sources(directory, **options):
    """Return the greedy translations of SOURCES, and the log-probabilities of their tokens."""
    translator = load(directory, precision="fp32", threads=1, **options).translator
    results = list(translate_texts(translator, SOURCES, DecodingOptions(1), needs_features=True))
    return [result.text for result in results], [x for result in results for x in result.log_probs]


def assert_same_translations(directory, expected_directory):
    (texts, log_probs), expected = map(translate_sources, (directory, expected_directory))
    assert (texts, log_probs) == (expected[0], pytest.approx(expected[1], abs=1e-3))


def write_rounded_model(directory, vocabulary, overrides=None):
    """Write an SSRU model whose weights int8 represents exactly."""
    tensors, config = write_random_model(directory, vocabulary, SSRU_CONFIG | (overrides or {}))
    save_model(directory, round_tensors(tensors), config)
    return directory


@pytest.fixture
def original(tmp_path, vocabulary):
    return write_rounded_model(tmp_path / "original", vocabulary)


@pytest.fixture
def firefox_model(original, tmp_path):
    return write_firefox_directory(original, tmp_path / "firefox")


@pytest.mark.parametrize("suffix", ["", ".gz", ".zst"])
def test_downloaded_files_translate_like_original(original, firefox_model, suffix):
    for path in list(firefox_model.iterdir()) if suffix else ():
        with xopen(f"{path}{suffix}", "wb", threads=0) as file:
            file.write(path.read_bytes())
        if "lex" not in path.name:
            path.unlink()
    assert_same_translations(firefox_model, original)
    assert load(firefox_model).languages == ("en", "de")


def test_compressed_files_next_to_extracted_ones_are_ignored(original, firefox_model):
    for path in list(firefox_model.iterdir()):
        path.with_name(f"{path.name}.gz").write_bytes(b"")
    assert_same_translations(firefox_model, original)


@pytest.mark.parametrize(
    "overrides",
    [{}, {"tied-embeddings-all": False, "tied-embeddings": True}, {"tied-embeddings-all": False}],
    ids=["shared-embeddings", "separate-embeddings", "separate-output-layer"],
)
def test_separate_vocabularies_keep_their_sides_after_import(tmp_path, vocabulary, overrides):
    original = write_rounded_model(tmp_path / "original", vocabulary, overrides)
    (original / "vocab.spm").rename(original / "source.spm")
    # Swapping two letters gives other pieces, but as many.
    texts = chain.from_iterable(generate_synthetic_pairs(300))
    swapped_texts = [text.translate(str.maketrans("ae", "ea")) for text in texts]
    train_vocabulary(swapped_texts, tmp_path, 300, threads=1)
    shutil.copyfile(tmp_path / "vocab.spm", original / "target.spm")
    firefox_model = write_firefox_directory(original, tmp_path / "firefox", gzip.compress)
    import_model(str(firefox_model), tmp_path / "imported")
    for directory in (firefox_model, tmp_path / "imported"):
        assert_same_translations(directory, original)
        assert load(directory).languages == ("en", "de")


def test_marian_engine_runs_dequantized_copy(original, firefox_model, marian):
    build_directory = None if len(marian) > 1 else Path(marian[0])
    texts, _ = translate_sources(firefox_model, engine="marian", marian=build_directory)
    assert texts == translate_sources(original)[0]


def test_float_binary_of_real_marian_is_read(original, tmp_path, marian):
    (directory := tmp_path / "converted").mkdir()
    shutil.copy(original / "vocab.spm", directory)
    flags = ["--from", original / "model.npz", "--to", directory / "model.bin"]
    subprocess.run([*marian, "convert", *flags], check=True, capture_output=True)
    assert_same_translations(directory, original)


@pytest.mark.parametrize(
    ("name", "metadata", "expected"),
    [
        ("model.jaen.intgemm.alphas.bin", None, ("ja", "en")),
        ("model.enzh_hant.intgemm.alphas.bin", None, ("en", "zh-Hant")),
        ("model.hbsen.intgemm8.bin", None, ("sh", "en")),
        ("model.enzh.bin", {"sourceLanguage": "en", "targetLanguage": "zh-TW"}, ("en", "zh-TW")),
        ("model.intgemm.alphas.bin", None, ()),
        ("model.open.bin", {"name": "other"}, ()),
    ],
)
def test_languages_come_from_metadata_or_file_name(firefox_model, name, metadata, expected):
    (firefox_model / WEIGHTS_NAME).rename(firefox_model / name)
    if metadata:
        (firefox_model / "metadata.json").write_text(json.dumps(metadata))
    assert load(firefox_model).languages == expected


def test_other_direction_is_rejected(firefox_model):
    with pytest.raises(InputError, match="translates en,de, not de,en"):
        load(firefox_model, "de,en")


@pytest.mark.parametrize(
    ("suffix", "corrupt", "message"),
    [
        ("", lambda content: content[:-300], "truncated"),
        ("", lambda _: b"version https://git-lfs.github.com/spec/v1\n", "header of binary format"),
        (
            "",
            lambda content: content.replace(struct.pack("<Q", 0x4101), struct.pack("<Q", 0x10101)),
            "has the type 0x10101",
        ),
        (".gz", lambda content: gzip.compress(content)[:-300], WEIGHTS_NAME),
        (".gz", lambda _: gzip.compress(bytes(10**7)), "expands to over 20 times"),
    ],
    ids=["truncated", "git-lfs-pointer", "upstream-int8", "truncated-gzip", "gzip-bomb"],
)
def test_corrupt_weights_are_rejected(firefox_model, suffix, corrupt, message):
    content = (path := firefox_model / WEIGHTS_NAME).read_bytes()
    path.unlink()
    path.with_name(path.name + suffix).write_bytes(corrupt(content))
    with pytest.raises(InputError, match=message):
        load(firefox_model)


def test_header_mutations_raise_only_input_errors(firefox_model):
    content, rng = (path := firefox_model / WEIGHTS_NAME).read_bytes(), random.Random(1)
    error_count = 0
    for _ in range(200):
        mutated = bytearray(content)
        mutated[rng.randrange(7000)] = rng.choice([0, 1, 127, 255])
        path.write_bytes(mutated)
        try:
            with open_model(firefox_model).open_weights() as weights:
                list(map(weights.read_tensor, weights.tensor_names))
        except InputError:
            error_count += 1
    assert error_count > 50


def test_two_pairs_in_one_directory_are_rejected(firefox_model):
    shutil.copyfile(firefox_model / WEIGHTS_NAME, firefox_model / "model.deen.intgemm.alphas.bin")
    with pytest.raises(InputError, match="Keep each in its own directory"):
        load(firefox_model)
