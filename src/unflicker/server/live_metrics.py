"""Running normalized erasure (NE) and average lag (AL) of one caption track."""

from collections.abc import Iterable

import numpy as np

from unflicker.evaluation.scorer import Scorer
from unflicker.formats.traces.trace import Sentence, Update
from unflicker.streaming.policies.replay import get_recorded_displays

_MAX_UPDATES_PER_SENTENCE = 300  # Beyond this, only the latest update is retained.


class RunningMetrics:
    """Scores each final sentence twice: the model output ("raw") and the display ("steady")."""

    def __init__(self) -> None:
        self._open_sentences: dict[int, Sentence] = {}
        self._totals = {  # The summed numerator and denominator of each metric.
            variant: {"ne": np.zeros(2), "al": np.zeros(2)} for variant in ("raw", "steady")
        }

    def add_updates(self, updates: Iterable[Update]) -> None:
        for update in updates:
            sentence = self._open_sentences.setdefault(update.id, [])
            sentence[_MAX_UPDATES_PER_SENTENCE:] = [update]
            if update.final and len(self._open_sentences.pop(update.id)) > 1 and update.source:
                scorer = Scorer([sentence])
                for variant, displays in (
                    ("raw", scorer.get_masked_displays(0)),
                    ("steady", scorer.tokenize_displays(get_recorded_displays([sentence]))),
                ):
                    scores = scorer.score_displays(displays)
                    for metric, totals in self._totals[variant].items():
                        totals += np.ravel(scores[metric])

    def get_scores(self) -> dict[str, dict[str, float]]:
        return {
            variant: {
                metric: round(float(numerator / denominator), 3)
                for metric, (numerator, denominator) in totals.items()
                if denominator
            }
            for variant, totals in self._totals.items()
        }
