from dataclasses import replace

import pytest

from support.worked_traces import create_sentence
from unflicker.evaluation.scorer import Scorer
from unflicker.evaluation.stalls import compute_stall_metrics
from unflicker.formats.traces.trace import Update


def measure_stalls(sentences, mask=0):
    scorer = Scorer(sentences)
    return compute_stall_metrics(scorer, scorer.get_masked_displays(mask))


def create_timed_sentence(times, output_lengths, sentence_id=0):
    """Create one update per element of `times`, each of which adds one source word."""
    return [
        Update(sentence_id, "w " * index + "w", " ".join(["x"] * length), time=time)
        for index, (time, length) in enumerate(zip(times, output_lengths, strict=True))
    ]


def test_stall_continues_across_sentence_boundary():
    first = create_timed_sentence([0, 1, 2, 3, 4], [1, 2, 2, 2, 2])
    second = create_timed_sentence([5, 6, 7, 8, 9, 10], [0, 0, 3, 4, 5, 6], 1)
    expected = {"longest_freeze_seconds": 6, "frozen_share": 0.6, "largest_burst": 3}
    assert measure_stalls([first, second]) == pytest.approx(expected)


def test_silence_does_not_count_as_stall():
    sentence = create_timed_sentence([0, 1, 61, 62, 63], [1, 2, 2, 2, 5])
    expected = {"longest_freeze_seconds": 2, "frozen_share": 0, "largest_burst": 3}
    assert measure_stalls([sentence]) == expected


def test_asr_delay_during_speech_counts_as_stall():
    sentence = [Update(0, "w", "x", time=0), Update(0, "w" + " w" * 20, "x y", time=8)]
    assert measure_stalls([sentence])["longest_freeze_seconds"] == 8


def test_simultaneous_updates_form_one_burst_per_document():
    first, second = create_timed_sentence([0, 1], [0, 2]), create_timed_sentence([1, 2], [3, 4], 1)
    assert measure_stalls([first, second])["largest_burst"] == 5
    in_other_document = [replace(update, document="other") for update in second]
    assert measure_stalls([first, in_other_document])["largest_burst"] == 3


def test_untimed_stall_is_counted_in_source_words():
    sentence = create_sentence("a b c d e", "x / x / x / x y z / x y z")
    assert measure_stalls([sentence]) == {"longest_freeze_words": 3, "largest_burst": 2}
    assert measure_stalls([sentence], mask=9) == {"longest_freeze_words": 5, "largest_burst": 3}


def test_unspaced_source_is_counted_in_characters():
    sentence = [
        Update(0, "犬", ""),
        Update(0, "犬が走", "A dog"),
        Update(0, "犬が走る", "A dog runs"),
    ]
    assert measure_stalls([sentence])["longest_freeze_words"] == 3
