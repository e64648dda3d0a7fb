from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu import BLEU, CHRF
from sacremoses import MosesTokenizer

from support import worked_traces
from support.worked_traces import create_sentence
from unflicker.common.errors import InputError
from unflicker.evaluation.curves import compute_mask_curve, find_shared_lags
from unflicker.evaluation.evaluate import compute_summary
from unflicker.evaluation.references import ReferenceData
from unflicker.evaluation.scorer import Scorer
from unflicker.formats.traces.sltev import TimedSentence
from unflicker.formats.traces.trace import Update
from unflicker.metrics.quality import QualityScorer
from unflicker.metrics.tokenizers import get_tokenizer
from unflicker.pipelines.corpus.synthetic import generate_synthetic_pairs
from unflicker.pipelines.report.comparison import run_paired_test
from unflicker.text.tokenization import Unit


def create_example_scorer(name, unit=Unit.WORDS):
    return Scorer(
        worked_traces.get_sentences(name), ReferenceData(worked_traces.get_references(name)), unit
    )


def summarize(scorer, mask=0):
    return compute_summary(scorer, scorer.get_masked_displays(mask), "")


def assert_scores(summary, **expected):
    assert {name: summary[name] for name in expected} == pytest.approx(expected, abs=6e-4)


@pytest.mark.parametrize(
    ("name", "erased_count", "sentence_mean", "ne"),
    [("A", 4, 0.542, 0.571), ("B", 5, 0.714, 0.714), ("C", 2, 0.4, 0.4)],
    ids=["A", "B", "C"],
)
def test_erasure_in_moses_tokens_matches_sltev(name, erased_count, sentence_mean, ne):
    summary = summarize(create_example_scorer(name, Unit.MOSES))
    assert_scores(summary, erased_tokens=erased_count, ne_sentence_mean=sentence_mean, ne=ne)


def test_erasure_in_words_matches_simulstream():
    assert_scores(summarize(create_example_scorer("B")), ne=1.3333)
    assert_scores(summarize(create_example_scorer("C")), ne=0.4)


@pytest.mark.parametrize(
    ("name", "delays", "expected"),
    [
        ("A", [1, 5, 5, 5, 1, 3, 3], (2.0375, 2.0375, 2.3646, 0.6333, 1.9375, 0.7889, 1.0)),
        ("B", [2, 4, 4], (2.3333, 2.3333, 2.4444, 0.8333, 2.3333, 0.8333, 2.0)),
        ("C", [1, 4, 4, 5, 5], (1.0, 2.0, 2.6, 1.2667, 2.0, 0.76, 2.0)),
    ],
    ids=["A", "B", "C"],
)
def test_finalization_latency_matches_simuleval(name, delays, expected):
    scorer = create_example_scorer(name)
    assert scorer.compute_word_delays(scorer.get_masked_displays(0)).token_delays.tolist() == delays
    keys = "al_reference", "laal", "dal", "ap_reference", "al", "ap", "yaal"
    assert_scores(summarize(scorer), **dict(zip(keys, expected, strict=True)))


@pytest.mark.parametrize(
    ("name", "delays", "al_reference", "dal", "al"),
    [("A", [1, 2, 3, 4, 1, 2, 3], 1.0125, 1.0, 0.8125), ("C", [1, 2, 2, 5, 5], 0.0, 1.4, 1.0)],
    ids=["A", "C"],
)
def test_first_appearance_latency_matches_simuleval(name, delays, al_reference, dal, al):
    scorer = create_example_scorer(name)
    first_delays = scorer.compute_word_delays(
        scorer.get_masked_displays(0), by_first_appearance=True
    )
    assert first_delays.token_delays.tolist() == delays
    assert first_delays.compute_al(scorer.reference_lengths).mean() == pytest.approx(al_reference)
    assert first_delays.compute_dal().mean() == pytest.approx(dal)
    assert_scores(summarize(scorer), al_first=al)


def test_full_mask_gives_zero_erasure_maximum_latency_and_undefined_yaal():
    summary = summarize(create_example_scorer("A"), mask=100)
    assert_scores(summary, ne=0, al=4, yaal_skipped=2)
    assert summary["yaal"] is None


FRAGMENTS = ["a", "B", "7", " ", " ", ".", ",", "'", "-", "Mr", "No", "ä", "&", "日", '"']


@given(st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=14), min_size=30, max_size=30))
def test_cached_moses_tokenizer_matches_sacremoses(lines):
    tokenize_line = MosesTokenizer().tokenize
    for text in (" ".join("".join(line).split()) for line in lines):
        assert get_tokenizer(Unit.MOSES)(text) == tokenize_line(f"P 1 0 1 {text}")[4:]


def test_character_unit_applies_to_erasure_and_mask():
    scorer = Scorer(
        [create_sentence("I eat fish", "私は / 私は食べる / 私は魚を食べる")], unit=Unit.CHARS
    )
    assert_scores(summarize(scorer), ne=3 / 7)
    assert_scores(summarize(scorer, mask=2), ne=1 / 7)


MISSEGMENTED = [create_sentence("x", "I saw the dog he"), create_sentence("y", "fell asleep", 1)]


def test_resegmented_and_document_level_scores_match_known_values():
    references = worked_traces.get_references("A")
    scorer = Scorer(MISSEGMENTED, ReferenceData(references))
    assert_scores(scorer.quality_summary, bleu=51.960)
    scorer = Scorer(MISSEGMENTED, ReferenceData(references, resegment=True))
    assert_scores(scorer.quality_summary, bleu=75.148)
    scorer = Scorer(MISSEGMENTED, ReferenceData(references, documents=["talk", "talk"]))
    assert_scores(scorer.quality_summary, document_bleu=75.148, document_chrf=80.153)
    in_one_document = [[replace(u, document=0) for u in s] for s in MISSEGMENTED]
    scorer = Scorer(in_one_document, ReferenceData([" ".join(references)]))
    assert_scores(scorer.quality_summary, bleu=75.148, chrf=80.153)


def test_reference_line_count_must_match_except_for_blank_lines():
    with pytest.raises(InputError, match="has 3 lines, but the trace has 2 sentences"):
        Scorer(MISSEGMENTED, ReferenceData(["a", "b", "c"]))
    scorer = Scorer(MISSEGMENTED, ReferenceData(["a", "", "b", ""]))
    assert scorer.alignment.references == ["a", "b"]


def test_unspaced_references_are_not_scored_as_single_words():
    scorer = Scorer([create_sentence("x", "私は魚を食べる。")], ReferenceData(["私は魚を食べた。"]))
    assert scorer.quality_summary["bleu"] > 50


def test_lag_seconds_with_and_without_compute_time():
    times, compute_times = [1, 2, 3], [2.5, 0.5, 0.5]
    updates = create_sentence("er schlief ein", "he / he slept / he fell asleep")
    timed = [
        replace(update, time=time, compute_seconds=seconds)
        for update, time, seconds in zip(updates, times, compute_times, strict=True)
    ]
    # The words are finalized at 1, 3 and 3 s, or with compute time at 3.5, 4.5 and 4.5 s.
    assert_scores(summarize(Scorer([timed])), lag_seconds=1 / 3, lag_seconds_computed=6.5 / 3)


def test_resegmentation_preserves_token_delays():
    one_sentence = [Update(0, "", "a b", time=2), Update(0, "", "a b c d", True, time=5)]
    transcript = [TimedSentence(["x", "y"], 0, [1, 2]), TimedSentence(["z", "w"], 2, [3, 4])]
    summary = summarize(Scorer([one_sentence], ReferenceData(["a b", "c d"], transcript)))
    assert_scores(summary, al=2, lag_seconds=(1 + 0 + 2 + 1) / 4)
    assert summary["segmentation"] == "resegmented"


def test_paired_test_distinguishes_lower_erasure_from_tie():
    def build_curve(revision_period):
        revised = "a / a x / a x y / a b c d / a b c d e"
        stable = "a / a b / a b c / a b c d / a b c d e"
        sentences = [
            create_sentence("1 2 3 4 5", stable if index % revision_period else revised, index)
            for index in range(60)
        ]
        return compute_mask_curve(Scorer(sentences))

    system, baseline = build_curve(6), build_curve(2)
    lag = find_shared_lags(system, baseline, "al")[0]
    system_ne, baseline_ne = (c.interpolate_at("ne", "al", lag) for c in (system, baseline))
    assert run_paired_test("ne", system_ne, baseline_ne)["p_value"] < 0.01
    assert run_paired_test("ne", baseline_ne, system_ne)["p_value"] > 0.99
    assert run_paired_test("ne", baseline_ne, system_ne)["ne_p_value"] < 0.01
    assert run_paired_test("ne", baseline_ne, baseline_ne)["ne_p_value"] == 1


def test_multi_reference_scores_match_sacrebleu():
    first = [target for _, target in generate_synthetic_pairs(60)]
    second = [line.replace("e", "a", 1) if index % 3 else "" for index, line in enumerate(first)]
    outputs = [" ".join(line.split()[index % 4 :]) for index, line in enumerate(second)]
    scores = QualityScorer(first, second).compute_scores(outputs)
    for name, metric in (("bleu", BLEU()), ("chrf", CHRF())):
        expected = metric.corpus_score(outputs, [first, [line or None for line in second]])
        assert scores[name].value == expected.score
        assert scores[name].signature == str(metric.get_signature())
        assert scores[name].bootstrap_samples.mean() == pytest.approx(expected.score, abs=1)
