"""The filters of the `clean` step drop each kind of noise, and keep valid pairs."""

import pytest

from support.paths import SHARED_DIRECTORY, requires_shared_data, write_text_lines
from unflicker.formats.corpus.parallel import Corpus, get_corpus_paths
from unflicker.pipelines.corpus import cleaning
from unflicker.pipelines.corpus.cleaning import Cleaner
from unflicker.pipelines.corpus.filters import repair_text
from unflicker.pipelines.corpus.held_out import HeldOutIndex
from unflicker.pipelines.corpus.synthetic import generate_synthetic_pairs

VALID_PAIRS = generate_synthetic_pairs(60)
ENGLISH, GERMAN = "The harbour is closed in winter.", "Der Hafen ist im Winter geschlossen."
NOISY_PAIRS = {
    "copy of the source": (ENGLISH, "the harbour is closed in winter"),
    "repeat": VALID_PAIRS[0],
    "wrong language": (ENGLISH, "Le port est fermé pendant tout l'hiver."),
    "impossible length ratio": (ENGLISH, "Zu."),
    "markup": (ENGLISH, f"<li>{GERMAN}</li>"),
    "no words": ("Page 3", "- 3 -"),
}
pytestmark = pytest.mark.slow  # The language identifier takes half a second to load.


def clean_corpora(tmp_path, *corpora, held_out=None, **options):
    files = [get_corpus_paths(tmp_path, f"part{index}") for index in range(len(corpora))]
    for corpus, pairs in zip(files, corpora, strict=True):
        corpus.write_pairs(pairs)
    cleaner = Cleaner(held_out or HeldOutIndex(), **options)
    return list(cleaner.clean_corpora([(corpus, None) for corpus in files])), cleaner.metrics


def test_noise_is_dropped_and_recorded_unless_filters_are_disabled(tmp_path):
    pairs = [*VALID_PAIRS, *NOISY_PAIRS.values()]
    kept, metrics = clean_corpora(tmp_path, pairs)
    assert kept == VALID_PAIRS
    assert metrics["dropped"] == dict.fromkeys(NOISY_PAIRS, 1)
    assert metrics["dropped_examples"] == {
        reason: [list(pair)] for reason, pair in NOISY_PAIRS.items()
    }
    assert clean_corpora(tmp_path, pairs, use_filters=False)[0] == pairs


@pytest.mark.parametrize(
    "pair",
    [
        ("If x < y and y > z, then stop.", "Wenn x < y und y > z ist, dann halte an."),
        (f"<2de> >>deu<< {ENGLISH}", GERMAN),
        (f"[Applause] {ENGLISH}", f"[Beifall] {GERMAN}"),
        ("No.", "Auf keinen Fall."),
        ("Tokyo, 1964", "Tokio, 1964"),
        (f"{ENGLISH}\x7f", GERMAN),
    ],
    ids=[
        "comparison-operators",
        "language-tags",
        "bracketed-word",
        "short-source",
        "similar-names",
        "control-character",
    ],
)
def test_valid_pair_that_resembles_noise_is_kept(tmp_path, pair):
    assert clean_corpora(tmp_path, [*VALID_PAIRS, pair])[0][-1] == pair


def test_duplicates_across_corpora_are_dropped_except_short_sentences(tmp_path):
    thanks = ("Thank you.", "Vielen Dank.")
    kept, metrics = clean_corpora(
        tmp_path, [*VALID_PAIRS, *[thanks] * 15], [*VALID_PAIRS[:10], *[thanks] * 15]
    )
    assert kept == [*VALID_PAIRS, *[thanks] * 20]
    assert metrics["dropped"] == {"repeat": 20}
    assert len(metrics["dropped_examples"]["repeat"]) == 3


def test_corpus_statistics_are_sampled_from_the_whole_corpus(tmp_path):
    valid_pairs = generate_synthetic_pairs(6000)
    swapped = [pair[::-1] for pair in valid_pairs[:1200]]
    assert clean_corpora(tmp_path, swapped + valid_pairs)[0] == valid_pairs


def test_side_without_main_language_skips_language_filter(tmp_path):
    french = [
        (source, f"Le voisin a acheté {count} livres au marché ce matin.")
        for count, (source, _) in enumerate(VALID_PAIRS)
    ]
    assert "wrong language" not in clean_corpora(tmp_path, VALID_PAIRS + french)[1]["dropped"]


def test_monolingual_sentences_are_not_dropped_as_copies(tmp_path):
    sources = [source for source, _ in VALID_PAIRS]
    path = write_text_lines(tmp_path / "monolingual.en", *sources, sources[0], GERMAN)
    cleaner = Cleaner(HeldOutIndex())
    assert list(cleaner.clean_corpora([(Corpus(path, path), None)])) == [
        (text, text) for text in sources
    ]
    assert cleaner.drop_counts == {"repeat": 1, "wrong language": 1}


@pytest.mark.parametrize(
    "text",
    ["Die Brücke ist schön.", "It\u2019s a café", "Мост закрыт", "橋が見える", "à la carte"],
    ids=["umlauts", "apostrophe", "cyrillic", "japanese", "a-grave"],
)
def test_repair_fixes_mojibake_and_preserves_valid_text(text):
    assert repair_text(text) == text
    assert repair_text(" ".join(text.encode().decode("latin-1").split(" "))) == text


def test_repaired_pairs_are_counted_and_checked_for_overlap(tmp_path):
    held_out = HeldOutIndex()
    held_out.add_pairs([("The door.", "Die Tür ist heute zu.")], "the test set")
    held_out_mojibake = ("The door is shut today.", "Die TÃ¼r ist heute zu.")
    escaped = ("Salt &amp; pepper, please.", "Salz &amp; Pfeffer, bitte.")
    kept, metrics = clean_corpora(
        tmp_path, [*VALID_PAIRS, held_out_mojibake, escaped], held_out=held_out
    )
    assert kept == [*VALID_PAIRS, ("Salt & pepper, please.", "Salz & Pfeffer, bitte.")]
    assert metrics["repaired"] == 1
    assert metrics["dropped"] == {"overlaps the test set": 1}


def test_worker_processes_match_single_process(tmp_path, monkeypatch):
    monkeypatch.setattr(cleaning, "_BATCH_PAIRS", 2)
    monkeypatch.setattr(cleaning, "_MIN_PAIRS_FOR_WORKERS", 10)
    pairs = [*VALID_PAIRS[:30], *NOISY_PAIRS.values(), *VALID_PAIRS[30:]]
    assert clean_corpora(tmp_path, pairs, threads=2) == clean_corpora(tmp_path, pairs)


@requires_shared_data
@pytest.mark.parametrize(
    ("directory", "names", "extensions"),
    [
        ("multi30k", ["train"], ("en.gz", "de.gz")),
        ("enja", ["train"], ("en.gz", "ja.gz")),
        ("iwslt", ["dev2010", "tst2010", "tst2014", "tst2015"], ("en", "de")),
    ],
    ids=["multi30k", "enja", "iwslt"],
)
def test_clean_corpus_loses_under_half_a_percent(directory, names, extensions):
    paths = (
        [SHARED_DIRECTORY / "data" / directory / f"{name}.{extension}" for extension in extensions]
        for name in names
    )
    cleaner = Cleaner(HeldOutIndex())
    kept_count = sum(1 for _ in cleaner.clean_corpora([(Corpus(*sides), None) for sides in paths]))
    assert cleaner.drop_counts.total() < 0.005 * kept_count
