"""Stalls, in which the display does not change during speech, and bursts of output tokens."""

import numpy as np
from numpy.typing import NDArray

from unflicker.metrics.erasure import Displays, FloatArray

# A gap between word arrivals is silence if it exceeds both `_MAX_WORD_GAP_SECONDS` and
# `_MAX_SECONDS_PER_WORD` times the number of words that arrive at its end.
_MAX_WORD_GAP_SECONDS = 2.0
_MAX_SECONDS_PER_WORD = 1.0


def count_added_tokens(displays: Displays) -> FloatArray:
    return (displays.lengths - displays.retained_lengths).astype(np.float64)


def detect_display_changes(displays: Displays) -> NDArray[np.bool_]:
    """Return, per update, whether it adds or erases any token."""
    previous_lengths = displays.get_previous(displays.lengths)
    return np.asarray(displays.retained_lengths < np.maximum(displays.lengths, previous_lengths))


def compute_largest_burst(added_counts: FloatArray, clock: FloatArray) -> int:
    """Return the largest sum of `added_counts` over updates with the same `clock` value."""
    return int(np.bincount(np.unique(clock, return_inverse=True)[1], added_counts).max())


def compute_stall_durations(change_times: FloatArray, end_time: float) -> FloatArray:
    """Return the intervals into which `change_times` divide the range from 0 to `end_time`."""
    return np.diff(np.sort(change_times), prepend=0, append=end_time)


def compute_speech_stall_durations(
    change_times: FloatArray, word_arrival_times: FloatArray
) -> FloatArray:
    """Return the seconds of speech between consecutive `change_times`, excluding silence."""
    times, word_counts = np.unique(word_arrival_times, return_counts=True)
    gaps = np.diff(times)
    is_speech = gaps <= np.maximum(_MAX_WORD_GAP_SECONDS, word_counts[1:] * _MAX_SECONDS_PER_WORD)
    speech_clock = np.append(0, np.cumsum(gaps * is_speech))
    return compute_stall_durations(np.interp(change_times, times, speech_clock), speech_clock[-1])
