"""Measures how closely a translation follows the word order of its source."""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Sequence

import numpy as np

from unflicker.metrics.erasure import FloatArray, IntArray


def compute_kendall_tau(source_positions: Sequence[int]) -> float:
    """Return tau-b of `source_positions`, listed in target order, or NaN if all are equal."""
    seen: list[int] = []
    concordant = discordant = 0
    for position in source_positions:
        concordant += bisect_left(seen, position)
        discordant += len(seen) - bisect_right(seen, position)
        insort(seen, position)
    pair_count, untied = len(seen) * (len(seen) - 1) // 2, concordant + discordant
    return (concordant - discordant) / math.sqrt(pair_count * untied) if untied else math.nan


def assign_strata(taus: FloatArray, stratum_count: int, seed: int) -> IntArray:
    """Return each pair's stratum index, where 0 is most monotonic and strata have equal sizes.

    Ties are broken at random by `seed`. A NaN in `taus` ranks as fully monotonic.
    """
    shuffled = np.random.default_rng(seed).permutation(len(taus))
    order = shuffled[np.argsort(-np.nan_to_num(taus, nan=1.0)[shuffled], kind="stable")]
    strata = np.empty(len(taus), np.int64)
    strata[order] = np.arange(len(taus)) * stratum_count // len(taus)
    return strata
