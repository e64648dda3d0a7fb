"""The latency metrics AL, LAAL, YAAL, DAL and AP. The formulas are in docs/metrics.md."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unflicker.metrics.erasure import Displays, FloatArray, IntArray, compute_running_max


@dataclass(frozen=True)
class Delays:
    """The delay of each token of the final outputs.

    Every metric returns one value per sentence, which is NaN where the metric is undefined.
    """

    token_delays: FloatArray
    output_lengths: IntArray  # Per sentence, in tokens.
    source_lengths: FloatArray  # Per sentence, in the unit of `token_delays`.

    @classmethod
    def _from_prefix_lengths(
        cls, displays: Displays, lengths: IntArray, clock: FloatArray
    ) -> "Delays":
        """Give each token the `clock` value of the first update at which `lengths` covers it."""
        token_delays = np.repeat(clock, lengths - displays.get_previous(lengths))
        return cls(token_delays, displays.final_lengths, clock[displays.is_final])

    @classmethod
    def from_finalization(cls, displays: Displays, clock: FloatArray) -> "Delays":
        """Time each token by when it and all earlier tokens stop changing.

        `clock` has one value per update.
        """
        # A token is finalized if it is correct in all later displays: a reverse running minimum.
        reversed_min = -compute_running_max(
            -displays.correct_lengths[::-1].astype(float), -displays.sentence_indices[::-1]
        )
        return cls._from_prefix_lengths(displays, reversed_min[::-1].astype(np.int64), clock)

    @classmethod
    def from_first_appearance(cls, displays: Displays, clock: FloatArray) -> "Delays":
        """Time each token by when any token is first displayed at its position."""
        max_lengths = compute_running_max(displays.lengths.astype(float), displays.sentence_indices)
        lengths = np.minimum(max_lengths, displays.final_lengths[displays.sentence_indices])
        return cls._from_prefix_lengths(displays, lengths.astype(np.int64), clock)

    @cached_property
    def sentence_indices(self) -> IntArray:
        return np.repeat(np.arange(len(self.output_lengths)), self.output_lengths)

    @cached_property
    def positions(self) -> IntArray:
        """The zero-based index of each token within its sentence."""
        offsets = np.cumsum(self.output_lengths) - self.output_lengths
        return np.arange(len(self.token_delays)) - offsets[self.sentence_indices]

    def split_by_sentence(self) -> list[FloatArray]:
        return np.split(self.token_delays, np.cumsum(self.output_lengths)[:-1])

    def _count_tokens_before(self, cutoffs: FloatArray) -> IntArray:
        is_early = self.token_delays < cutoffs[self.sentence_indices]
        return np.bincount(self.sentence_indices[is_early], minlength=len(self.output_lengths))

    def _compute_mean(self, values: FloatArray, token_counts: IntArray) -> FloatArray:
        """Average `values` over the first `token_counts` tokens of each sentence."""
        terms = np.where(self.positions < token_counts[self.sentence_indices], values, 0)
        return _divide(np.bincount(self.sentence_indices, terms, len(token_counts)), token_counts)

    def _compute_lags(self, target_lengths: IntArray) -> FloatArray:
        """Return each token's delay minus that of an ideal policy for `target_lengths`."""
        source_per_token = _divide(self.source_lengths, target_lengths)
        return self.token_delays - self.positions * source_per_token[self.sentence_indices]

    def compute_al(self, target_lengths: IntArray) -> FloatArray:
        """Return average lagging, or LAAL if `target_lengths` is max(output, reference)."""
        counts = np.minimum(self._count_tokens_before(self.source_lengths) + 1, self.output_lengths)
        return self._compute_mean(self._compute_lags(target_lengths), counts)

    def compute_yaal(
        self, target_lengths: IntArray, cutoffs: FloatArray | None = None
    ) -> FloatArray:
        """Return YAAL, or LongYAAL if `cutoffs` holds the end of each sentence's recording."""
        counts = self._count_tokens_before(self.source_lengths if cutoffs is None else cutoffs)
        return self._compute_mean(self._compute_lags(target_lengths), counts)

    def compute_dal(self) -> FloatArray:
        """Return differentiable average lagging."""
        lags = compute_running_max(self._compute_lags(self.output_lengths), self.sentence_indices)
        return self._compute_mean(lags, self.output_lengths)

    def compute_ap(self, target_lengths: IntArray) -> FloatArray:
        """Return average proportion."""
        totals = self._compute_mean(self.token_delays, self.output_lengths) * self.output_lengths
        return _divide(totals, self.source_lengths * target_lengths)


def _divide(numerator: FloatArray | IntArray, denominator: FloatArray | IntArray) -> FloatArray:
    """Divide elementwise, with NaN where `denominator` is 0."""
    return np.asarray(numerator / np.where(denominator != 0, denominator, np.nan))
