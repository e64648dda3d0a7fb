"""Confidence intervals and paired tests by bootstrap resampling of sentences (Koehn, 2004)."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from unflicker.common.iterables import batched
from unflicker.metrics.erasure import FloatArray, IntArray

RESAMPLE_COUNT = 1000
SEED = 12345
_MAX_BATCH_ELEMENTS = 4_000_000  # Bounds the size of the (resample, sentence) weight matrix.

Key = TypeVar("Key")


class Ratio(NamedTuple):
    """A corpus-level score, `sum(numerator) / sum(denominator)`, with one element per sentence."""

    numerator: FloatArray
    denominator: FloatArray

    @classmethod
    def from_values(cls, values: FloatArray) -> "Ratio":
        """Express the mean of `values` as a ratio, ignoring NaN."""
        return cls(np.nan_to_num(values), 1.0 - np.isnan(values))

    @property
    def value(self) -> float | None:
        return float(self.numerator.sum() / total) if (total := self.denominator.sum()) else None


class Estimate(NamedTuple):
    """A point estimate, and its value in each bootstrap resample or for each training seed."""

    value: float
    bootstrap_samples: FloatArray


def compute_resampled_sums(statistics: FloatArray | IntArray) -> FloatArray:
    """Return the column sums of `statistics` for each resample of its rows.

    The resamples depend only on the row count, so results on the same test set are paired.
    """
    row_count, rng = len(statistics), np.random.default_rng(SEED)
    batch_size = max(1, _MAX_BATCH_ELEMENTS // row_count)
    weights = (
        np.bincount(rng.integers(row_count, size=row_count), minlength=row_count)
        for _ in range(RESAMPLE_COUNT)
    )
    return np.vstack([np.array(rows, float) @ statistics for rows in batched(weights, batch_size)])


def resample_ratios(ratios: Sequence[Ratio]) -> FloatArray:
    """Return an array with one row per resample and one column per ratio."""
    sums = compute_resampled_sums(np.array([column for ratio in ratios for column in ratio]).T)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(sums[:, 0::2] / sums[:, 1::2])


def estimate_ratios(ratios: Mapping[Key, Ratio]) -> dict[Key, Estimate]:
    """Bootstrap `ratios`, in one pass for all that have the same sentence count."""
    estimates = {}
    for size in {len(ratio.numerator) for ratio in ratios.values()}:
        group = {key: ratio for key, ratio in ratios.items() if len(ratio.numerator) == size}
        columns = resample_ratios([*group.values()]).T
        for (key, ratio), samples in zip(group.items(), columns, strict=True):
            estimates[key] = Estimate(np.nan if ratio.value is None else ratio.value, samples)
    return {key: estimates[key] for key in ratios}


def compute_confidence_interval(samples: FloatArray) -> tuple[float, float] | None:
    """Return the 95% percentile interval of the finite `samples`, or None if there are none."""
    if not len(finite_samples := samples[np.isfinite(samples)]):
        return None
    low, high = np.percentile(finite_samples, [2.5, 97.5])
    return float(low), float(high)


def compute_one_sided_p_value(first: FloatArray, second: FloatArray) -> float:
    """Test `first < second` on paired resamples. A NaN counts toward the null hypothesis."""
    return (1 + int(np.sum(~(first < second)))) / (1 + len(first))


def compute_two_sided_p_value(first: FloatArray, second: FloatArray) -> float:
    return min(
        1.0,
        2 * compute_one_sided_p_value(first, second),
        2 * compute_one_sided_p_value(second, first),
    )
