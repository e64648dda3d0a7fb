"""The stall and burst metrics of a trace. All sentences of a document share one display."""

from collections import defaultdict

import numpy as np

from unflicker.evaluation.scorer import Scorer
from unflicker.metrics.erasure import Displays, FloatArray
from unflicker.metrics.stalls import (
    compute_largest_burst,
    compute_speech_stall_durations,
    compute_stall_durations,
    count_added_tokens,
    detect_display_changes,
)

_LONG_STALL_SECONDS = 4.0


def _measure_in_words(scorer: Scorer, displays: Displays) -> dict[str, float]:
    added_counts = count_added_tokens(displays)
    if scorer.word_clock is None:
        return {"largest_burst": int(added_counts.max())}
    lengths = scorer.word_clock[displays.is_final]
    clock = scorer.word_clock + (np.cumsum(lengths) - lengths)[displays.sentence_indices]
    durations = compute_stall_durations(clock[detect_display_changes(displays)], lengths.sum())
    return {
        "longest_freeze_words": int(durations.max()),
        "largest_burst": compute_largest_burst(added_counts, clock),
    }


def _measure_in_seconds(scorer: Scorer, displays: Displays, clock: FloatArray) -> dict[str, float]:
    indices_by_document = defaultdict(list)
    for update_index, sentence_index in enumerate(displays.sentence_indices.tolist()):
        indices_by_document[scorer.sentences[sentence_index][-1].document].append(update_index)
    added_counts, is_change = count_added_tokens(displays), detect_display_changes(displays)
    largest_burst = max(
        compute_largest_burst(added_counts[indices], clock[indices])
        for indices in indices_by_document.values()
    )
    document_durations = [
        compute_speech_stall_durations(clock[indices][is_change[indices]], np.array(word_times))
        for document, indices in indices_by_document.items()
        if (word_times := scorer.word_times_by_document.get(document))
    ]
    # Without rounding, a stall of exactly `_LONG_STALL_SECONDS` could exceed it by a float error.
    durations = np.concatenate([[0.0], *document_durations]).round(6)
    if not durations.any():
        return {"largest_burst": largest_burst}
    return {
        "longest_freeze_seconds": float(durations.max()),
        "frozen_share": float(durations[durations > _LONG_STALL_SECONDS].sum() / durations.sum()),
        "largest_burst": largest_burst,
    }


def compute_stall_metrics(scorer: Scorer, displays: Displays) -> dict[str, float]:
    """Return the largest burst and the longest stall, which is in seconds for a timed trace.

    A timed trace also gets "frozen_share", the fraction of speech time spent in long stalls.
    """
    if scorer.seconds_clock is None:
        return _measure_in_words(scorer, displays)
    return _measure_in_seconds(scorer, displays, scorer.seconds_clock)
