import pytest

from unflicker.formats.asr.event import AsrEvent
from unflicker.tuning.boundary_lookahead import choose_boundary_lookahead
from unflicker.tuning.constraints import TuningConstraints

WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight."]


def generate_events(has_false_boundaries):
    for sentence_index in range(30):
        for word_count in range(1, len(WORDS) + 1):
            text = " ".join(WORDS[:word_count]).capitalize()
            if has_false_boundaries and word_count < 5:
                text = text.replace(" three", ". Three")
            yield AsrEvent(text, word_count == len(WORDS), len(WORDS) * sentence_index + word_count)


@pytest.mark.parametrize(
    ("has_false_boundaries", "expected"), [(False, 1), (True, 4)], ids=["stable", "unstable"]
)
def test_lookahead_increases_only_for_unstable_boundaries(has_false_boundaries, expected):
    log = list(generate_events(has_false_boundaries))
    assert choose_boundary_lookahead(log, TuningConstraints(max_flicker=0.001)) == expected
