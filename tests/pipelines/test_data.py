import random

import pytest

from support.paths import write_text_lines
from unflicker.common.errors import InputError
from unflicker.common.iterables import sample_reservoir
from unflicker.formats.corpus.parallel import Corpus, get_corpus_paths
from unflicker.pipelines.corpus.cleaning import Cleaner
from unflicker.pipelines.corpus.held_out import HeldOutIndex
from unflicker.pipelines.corpus.prefixes import count_supported_target_words, generate_prefix_pairs
from unflicker.pipelines.diagnostics import measure_monotonicity
from unflicker.tuning.bias_mask import BIAS_MASKS, choose_bias_mask
from unflicker.wrappers.fast_align import Aligner

LONG_SENTENCE = "This sentence is long enough to identify its document."


def clean_pairs(tmp_path, pairs, held_out, documents=None):
    corpus, cleaner = get_corpus_paths(tmp_path, "train"), Cleaner(held_out, use_filters=False)
    corpus.write_pairs(pairs)
    documents_path = write_text_lines(tmp_path / "docs", *documents) if documents else None
    return list(cleaner.clean_corpora([(corpus, documents_path)])), cleaner.drop_counts


def test_held_out_overlap_ignores_case_and_punctuation(tmp_path):
    held_out = HeldOutIndex()
    held_out.add_pairs([("It's fine.", "„Schön“, ja.")], "the test set")
    pairs = [("IT\u2019S  fine", "x"), ("y", "schön ja!"), ("", "z"), ("It is fine.", "Schon ja.")]
    kept, dropped = clean_pairs(tmp_path, pairs, held_out)
    assert kept == pairs[-1:]
    assert dropped == {"overlaps the test set": 2, "empty side": 1}


def test_document_is_dropped_only_if_a_long_sentence_overlaps(tmp_path):
    held_out = HeldOutIndex()
    held_out.add_pairs(
        [(f"Thank you. {LONG_SENTENCE}", "Danke. Lang.")], "ESIC", are_documents=True
    )
    pairs = [
        (LONG_SENTENCE, "a"),
        ("Same speech.", "b"),
        ("Thank you.", "c"),
        ("Other speech.", "d"),
    ]
    kept, dropped = clean_pairs(tmp_path, pairs, held_out, ["one", "one", "two", "two"])
    assert kept == pairs[-1:]
    assert dropped == {"overlaps ESIC": 2, "its document overlaps held-out data": 1}
    with pytest.raises(InputError, match="ends before line 4"):
        clean_pairs(tmp_path, pairs, held_out, ["one", "one", "two"])


def test_proportional_prefixes_truncate_both_sides_equally():
    pair = " ".join("abcdefghij"), " ".join("ABCDEFGHIJKLMNOPQRST")
    prefixes = [prefix for _, prefix in generate_prefix_pairs([pair] * 300, probability=1, seed=1)]
    for source, target in prefixes:
        assert pair[0].startswith(source)
        assert pair[1].startswith(target)
        assert abs(2 * len(source.split()) - len(target.split())) <= 1
    assert {len(source.split()) for source, _ in prefixes} == set(range(1, 11))
    sampled_prefixes = [
        prefix
        for _, prefix in generate_prefix_pairs([pair] * 300, probability=0.25, seed=1)
        if prefix
    ]
    assert 55 < len(sampled_prefixes) < 95


def generate_reordered_pairs(order):
    """Return word-for-word translations whose target words are permuted by `order`."""
    rng = random.Random(0)
    sources = [rng.sample(range(30), 5) for _ in range(1500)]
    return [
        (" ".join(f"s{word}" for word in words), " ".join(f"t{words[index]}" for index in order))
        for words in sources
    ]


def test_aligned_prefixes_contain_only_supported_target_words():
    assert count_supported_target_words([0, None, 2, None, 4, 1], 3) == 3
    verb_last = generate_reordered_pairs([0, 2, 3, 4, 1])
    for _, (source, target) in generate_prefix_pairs(verb_last[:200], 1, 1, Aligner(verb_last)):
        assert set(target.replace("t", "s").split()) <= set(source.split())
        assert len(target.split()) >= len(source.split()) - 1


def test_a_latin_line_of_a_chinese_corpus_is_aligned_by_character():
    pairs = [
        ("one two", "一二"),
        ("two three", "二三"),
        ("three one", "三一"),
        ("OK then", "OK GO"),
    ]
    assert [len(links) for links in Aligner(pairs).align(pairs)] == [2, 2, 2, 4]


@pytest.mark.parametrize(
    ("order", "tau"), [([0, 1, 2, 3, 4], 1), ([0, 1, 4, 2, 3], 0.6)], ids=["monotonic", "reordered"]
)
def test_tau_of_corpus_with_known_word_order(tmp_path, order, tau):
    corpus = Corpus(tmp_path / "en", tmp_path / "de")
    corpus.write_pairs([*generate_reordered_pairs(order), ("s1", "t1"), ("", "")])
    result = measure_monotonicity(corpus)
    assert result["tau"] == pytest.approx(tau, abs=0.02)
    assert result["aligned_pairs"] == 1501
    assert result["skipped"] == 1


def test_reservoir_sample_is_deterministic_ordered_and_uniform():
    sample = sample_reservoir(range(10_000), 500, seed=1)
    assert sample == sorted(set(sample)) == sample_reservoir(range(10_000), 500, seed=1)
    assert 200 < sum(value < 5000 for value in sample) < 300


def test_smallest_bias_mask_without_bleu_loss_is_selected():
    def create_sweep(*bleus):
        return [{"bleu": bleu} for bleu in (30, *bleus)]

    lossless, lossy = create_sweep(30, 30, 30, 30, 30, 30), create_sweep(28, 29, 29.8, 30, 30, 30.5)
    assert choose_bias_mask([lossless]) == BIAS_MASKS[0]
    assert choose_bias_mask([lossless, lossy]) == BIAS_MASKS[2]
    assert choose_bias_mask([create_sweep(20, 21, 22, 25, 24, 23)]) == BIAS_MASKS[3]
