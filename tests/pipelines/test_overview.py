"""The description of each corpus of a run, and the check that all have one direction."""

import pytest

from support.paths import write_text_lines
from unflicker.common.errors import InputError
from unflicker.formats.corpus.options import ReadOptions
from unflicker.formats.corpus.parallel import Corpus, get_corpus_paths
from unflicker.pipelines.corpus.overview import describe_corpora, infer_languages
from unflicker.pipelines.corpus.synthetic import generate_synthetic_pairs

PAIRS = generate_synthetic_pairs(30)
SWAPPED_PAIRS = [pair[::-1] for pair in PAIRS]
FRENCH_PAIRS = [
    (source, f"Le voisin a acheté {count} livres ce matin.")
    for count, (source, _) in enumerate(PAIRS)
]


def write_table(path, header, pairs, languages=None):
    write_text_lines(path, *map("\t".join, [header, *pairs]))
    return Corpus(path, path, ReadOptions(languages=languages))


def write_corpus(directory, name, pairs):
    (corpus := get_corpus_paths(directory, name)).write_pairs(pairs)
    return corpus


def test_description_has_columns_direction_and_first_pair(tmp_path):
    train = write_table(
        tmp_path / "a.tsv", ("de", "en"), [("", "No pair."), *SWAPPED_PAIRS], ("en", "de")
    )
    valid = write_corpus(tmp_path, "b", PAIRS[1:3])
    monolingual = Corpus(*[write_text_lines(tmp_path / "c", "The bell \x1b rings at noon.")] * 2)
    assert describe_corpora(
        {"train": train, "valid": valid, "more": monolingual}, ("en", "de")
    ) == [
        f"train: {train.source} (columns 2 (en) and 1 (de)), en to de",
        *(f"  {text}" for text in PAIRS[0]),
        f"valid: {valid.source} (lines) and {valid.target} (lines), taken as en to de",
        *(f"  {text}" for text in PAIRS[1]),
        f"more: {monolingual.source} (lines), monolingual",
        "  The bell ? rings at noon.",
    ]


def test_tables_of_opposite_directions_require_languages(tmp_path):
    def write_corpora(languages):
        return {
            "train": write_table(tmp_path / "a.tsv", ("English", "German"), PAIRS, languages),
            "test": write_table(tmp_path / "b.tsv", ("de", "en"), SWAPPED_PAIRS, languages),
        }

    with pytest.raises(InputError, match=r"test is de to en, but train is English to German"):
        describe_corpora(write_corpora(None), None)
    lines = describe_corpora(write_corpora(("en", "de")), ("en", "de"))
    assert lines[1:3] == lines[4:6]


@pytest.mark.slow
@pytest.mark.parametrize("languages", [None, ("en", "de")], ids=["inferred", "explicit"])
@pytest.mark.parametrize(
    ("pairs", "detected"),
    [(SWAPPED_PAIRS[:3], "de to en"), (FRENCH_PAIRS, "en to fr")],
    ids=["swapped", "french-target"],
)
def test_plain_files_in_another_direction_are_rejected(tmp_path, languages, pairs, detected):
    corpora = {
        "train": write_corpus(tmp_path, "a", PAIRS),
        "test": write_corpus(tmp_path, "b", pairs),
    }
    with pytest.raises(InputError, match=f"test is apparently {detected}, but .* en to de"):
        describe_corpora(corpora, languages)


@pytest.mark.slow
def test_language_unknown_to_the_identifier_is_accepted(tmp_path):
    corpora = {"train": write_corpus(tmp_path, "a", PAIRS)}
    assert describe_corpora(corpora, ("en", "gsw"))


@pytest.mark.parametrize(
    ("names", "pair_count", "expected"),
    [
        ("dev.src dev.tgt", 30, ("en", "de")),
        ("dev.sr dev.tg", 30, ("en", "de")),
        ("dev.de-en.en.txt dev.de-en.gsw.txt", 30, ("en", "gsw")),
        ("dev.en_GB dev.de", 30, ("en-GB", "de")),
        ("dev.src dev.tgt", 5, None),
    ],
)
def test_languages_are_inferred_from_confirmed_extensions_or_text(
    tmp_path, names, pair_count, expected
):
    corpus = Corpus(*(tmp_path / name for name in names.split()))
    corpus.write_pairs(PAIRS[:pair_count])
    assert infer_languages(corpus) == expected


def test_declared_languages_take_precedence_over_detected_ones(tmp_path):
    assert infer_languages(write_table(tmp_path / "a.tsv", ("en", "lb"), PAIRS)) == ("en", "lb")
