"""`prepare` selects the intended training text, or fails before any slow step."""

import pytest

from support.paths import read_text_lines, write_text_lines
from support.program import run_cli
from unflicker.pipelines.corpus.synthetic import generate_synthetic_pairs

pytestmark = pytest.mark.slow
PAIRS = generate_synthetic_pairs(12)
TRAIN_PAIRS, VALID_PAIRS = PAIRS[:8], PAIRS[8:]


def write_table(path, rows):
    return write_text_lines(path, *map("\t".join, rows))


@pytest.fixture
def run_prepare(tmp_path):
    """Return a function that runs a recipe up to `clean`, with an English-German dev set."""
    write_table(tmp_path / "valid.tsv", [("en", "de"), *VALID_PAIRS])

    def run_recipe(*lines, flags=(), expected_status=0):
        keys = {"valid": "valid.tsv", "workdir": "run"} | dict(
            line.split(": ", 1) for line in lines
        )
        recipe = write_text_lines(
            tmp_path / "r.yml", *(f"{key}: {value}" for key, value in keys.items())
        )
        result = run_cli(
            "prepare", recipe, "--until", "clean", *flags, expected_status=expected_status
        )
        assert (tmp_path / "run/clean").exists() == (expected_status == 0)
        return " ".join((result.stdout + result.stderr).split())

    return run_recipe


def read_training_pairs(tmp_path):
    sides = (read_text_lines(tmp_path / f"run/clean/train.{side}") for side in ("src", "tgt"))
    return list(zip(*sides, strict=True))


def test_two_tables_are_read_as_two_corpora(tmp_path, run_prepare):
    write_table(tmp_path / "a.tsv", TRAIN_PAIRS[:4])
    write_table(tmp_path / "b.tsv", TRAIN_PAIRS[4:])
    output = run_prepare("train: [a.tsv, b.tsv]")
    assert read_training_pairs(tmp_path) == TRAIN_PAIRS
    for expected in ("columns 1 and 2, no header", "columns 1 (en) and 2 (de)", *TRAIN_PAIRS[4]):
        assert expected in output


def test_monolingual_file_is_rejected_as_both_sides(tmp_path, run_prepare):
    write_text_lines(tmp_path / "a.en", *(source for source, _ in TRAIN_PAIRS))
    assert "holds one side only" in run_prepare("train: [a.en, a.en]", expected_status=2)


def test_reversed_table_needs_languages_and_loses_held_out_pairs(tmp_path, run_prepare):
    write_table(tmp_path / "a.tsv", [("de", "en"), *(pair[::-1] for pair in PAIRS)])
    assert "need one direction" in run_prepare("train: a.tsv", expected_status=2)
    run_prepare("train: a.tsv", flags=["--languages", "en,de"])
    assert read_training_pairs(tmp_path) == TRAIN_PAIRS


def test_ambiguous_columns_are_rejected_until_configured(tmp_path, run_prepare):
    write_table(tmp_path / "a.tsv", [(f"Talk {n}", *pair) for n, pair in enumerate(TRAIN_PAIRS)])
    assert "--columns 2,3" in run_prepare("train: a.tsv", expected_status=2)
    run_prepare("train: {source: a.tsv, columns: [2, 3]}")
    assert read_training_pairs(tmp_path) == TRAIN_PAIRS


def test_yaml_language_no_is_norwegian(tmp_path, run_prepare):
    write_table(tmp_path / "a.tsv", [("no", "en"), ("Toget går snart.", "The train leaves soon.")])
    write_table(tmp_path / "b.tsv", [("en", "no"), ("The shop is closed.", "Butikken er stengt.")])
    run_prepare("train: a.tsv", "valid: b.tsv", "languages: [en, no]")
    assert read_training_pairs(tmp_path) == [("The train leaves soon.", "Toget går snart.")]


def test_noisy_pairs_are_dropped_unless_filters_are_off(tmp_path, run_prepare):
    noisy_pairs = [*TRAIN_PAIRS, TRAIN_PAIRS[0], (TRAIN_PAIRS[1][0],) * 2]
    write_table(tmp_path / "a.tsv", noisy_pairs)
    assert "1 repeat, 1 copy of the source" in run_prepare("train: a.tsv")
    assert read_training_pairs(tmp_path) == TRAIN_PAIRS
    run_prepare("train: a.tsv", "filters: false")
    assert read_training_pairs(tmp_path) == noisy_pairs
