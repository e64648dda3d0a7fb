"""Reduces displayed text to the token counts from which erasure and latency are computed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

IntArray = NDArray[np.int64]
FloatArray = NDArray[np.float64]


def count_common_prefix(first: Sequence[object], second: Sequence[object]) -> int:
    min_length = min(len(first), len(second))
    if first[:min_length] == second[:min_length]:
        return min_length
    return next((i for i in range(min_length) if first[i] != second[i]), min_length)


@dataclass(frozen=True)
class Displays:
    """Parallel arrays with one element per update, in trace order. Lengths are in tokens."""

    lengths: IntArray
    retained_lengths: IntArray  # Common prefix with the previous display.
    correct_lengths: IntArray  # Common prefix with the final display of the sentence.
    sentence_indices: IntArray
    is_growth: IntArray  # 1 if the first changed token was only extended, as "dog" to "dog,".

    @classmethod
    def from_tokens(cls, sentences: Iterable[Sequence[Sequence[str]]]) -> "Displays":
        """Build the arrays from `sentences`, each of which is a list of tokenized displays."""
        elements: list[int] = []
        for sentence_index, displays in enumerate(sentences):
            for previous, tokens in pairwise([(), *displays]):
                retained = count_common_prefix(tokens, previous)
                correct = count_common_prefix(tokens, displays[-1])
                is_revised = retained < len(previous) and retained < len(tokens)
                is_growth = is_revised and tokens[retained].startswith(previous[retained])
                elements += len(tokens), retained, correct, sentence_index, is_growth
        return cls(*np.array(elements, np.int64).reshape(-1, 5).T.copy())

    @cached_property
    def is_final(self) -> NDArray[np.bool_]:
        return np.append(self.sentence_indices[1:] != self.sentence_indices[:-1], True)

    @property
    def final_lengths(self) -> IntArray:
        return self.lengths[self.is_final]

    def get_previous(self, counts: IntArray) -> IntArray:
        """Return `counts` shifted by one update, with 0 at the first update of each sentence."""
        return np.roll(np.where(self.is_final, 0, counts), 1)

    def apply_mask(self, mask: int, is_finished: NDArray[np.bool_]) -> "Displays":
        """Hide the last `mask` tokens, except in the updates where `is_finished` is True."""
        lengths = np.where(is_finished, self.lengths, np.maximum(self.lengths - mask, 0))
        max_retained = np.minimum(lengths, self.get_previous(lengths))
        retained = np.minimum(self.retained_lengths, max_retained)
        return Displays(
            lengths,
            retained,
            np.minimum(self.correct_lengths, lengths),
            self.sentence_indices,
            self.is_growth * (retained < max_retained),
        )


def compute_running_max(values: FloatArray, group_indices: IntArray) -> FloatArray:
    """Return the cumulative maximum of `values` within each group. `group_indices` is sorted."""
    if not len(values):
        return values
    # Adding the offset loses precision, so `shifted` is used only to locate each maximum.
    shifted = values + group_indices * (np.ptp(values) + 1)
    indices = np.where(shifted == np.maximum.accumulate(shifted), np.arange(len(values)), 0)
    return values[np.maximum.accumulate(indices)]


def count_erased_tokens(displays: Displays) -> FloatArray:
    """Return, per sentence, the number of tokens deleted between consecutive displays.

    Normalized erasure (Arivazhagan et al., 2020) is their sum over the sum of the final lengths.
    """
    erased_counts = displays.get_previous(displays.lengths) - displays.retained_lengths
    return np.bincount(displays.sentence_indices, erased_counts).astype(np.float64)


def count_grown_tokens(displays: Displays) -> FloatArray:
    """Return, per sentence, the number of erased tokens that are a prefix of their replacement."""
    return np.bincount(displays.sentence_indices, displays.is_growth).astype(np.float64)


def count_reordered_tokens(displays: Sequence[Sequence[str]]) -> int:
    """Count the erased tokens of one sentence that are due to reordering rather than rewording.

    An update counts as reordering if its first erased token occurs later in the new display.
    """
    return sum(
        len(previous) - retained
        for previous, current in pairwise(displays)
        if (retained := count_common_prefix(previous, current)) < len(previous)
        and previous[retained] in current[retained:]
    )
