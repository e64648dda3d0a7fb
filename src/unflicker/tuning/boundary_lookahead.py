"""Choose from an ASR log how many words must follow a sentence boundary to confirm it."""

from collections.abc import Iterator, Sequence

from unflicker.evaluation.scorer import Scorer
from unflicker.formats.asr.event import AsrEvent
from unflicker.formats.traces.trace import Update
from unflicker.streaming.policies.config import Policy
from unflicker.streaming.segmenters import RevisableSegmenter, segment_log
from unflicker.tuning.constraints import Trial, TuningConstraints

_LOOKAHEAD_WORD_COUNTS = (1, 4, 8, 12, 16, 20, 24)
# Masks start at 4 words to account for the lag that translation and the display rule add.
_MASKS = range(4, 20, 2)


def _run_trials(
    log: Sequence[AsrEvent], settle_words: int, constraints: TuningConstraints
) -> Iterator[Trial]:
    sentences = [
        [
            Update(0, s.text, s.text, s.final, time=s.time, word_arrival_times=s.word_arrival_times)
            for s in states
        ]
        for states in segment_log(log, RevisableSegmenter(settle_words))
    ]
    scorer = Scorer(sentences)
    for mask in _MASKS:
        scores = scorer.score_displays(scorer.get_masked_displays(mask))
        lag = scores[constraints.get_lag_metric(is_timed="lag_seconds" in scores)]
        yield Trial(Policy(settle_words=settle_words), scores["ne"].value or 0, lag.value or 0, 0)


def choose_boundary_lookahead(log: Sequence[AsrEvent], constraints: TuningConstraints) -> int:
    """Return the best `settle_words` for `constraints`, using the masked source as the caption.

    Each value segments `log` differently, so using the model would need one simulation per value.
    """
    if not any(event.text.strip() for event in log):
        return 1
    trials = (
        trial
        for word_count in _LOOKAHEAD_WORD_COUNTS
        for trial in _run_trials(log, word_count, constraints)
    )
    return min(trials, key=constraints.get_sort_key).policy.settle_words
