"""Curves of erasure and quality against latency, with interpolation between their points."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from unflicker.evaluation.scorer import Scorer, Scores
from unflicker.metrics.bootstrap import (
    Estimate,
    Ratio,
    compute_confidence_interval,
    estimate_ratios,
)
from unflicker.metrics.erasure import FloatArray
from unflicker.metrics.quality import CorpusScore

_MASKS = range(11)
_REQUIRED_KEYS = ("ne", "al", "laal", "dal", "ap")  # These are None where they are unavailable.
LAG_NAMES = ("lag_seconds", "al")  # In order of preference as the x-axis.
QUALITY_NAMES = ("bleu", "chrf")

PointEstimates = dict[str, Estimate]
# A value of the varied setting, with its erasure and latency scores and its quality scores.
ScoredSetting = tuple[float | None, Scores, Mapping[str, CorpusScore]]


def interpolate_value(
    lag: float, lags: FloatArray, values: FloatArray, logarithmic: bool = False
) -> float:
    """Interpolate `values` at `lag`. Outside the range of `lags`, return the nearest endpoint."""
    order = np.lexsort((values, lags))
    lags, values = lags[order], values[order]
    if np.isnan(lag) or np.isnan(lags[-1]):
        return np.nan
    index = int(np.searchsorted(lags, lag := min(lag, lags[-1])))
    if index == 0 or lags[index] == lag:
        return float(values[index])
    fraction = (lag - lags[index - 1]) / (lags[index] - lags[index - 1])
    left, right = values[index - 1 : index + 1]
    if logarithmic and left > 0 and right > 0:
        return float(left * (right / left) ** fraction)
    return float(left + fraction * (right - left))


def _find_first_crossing(threshold: float, lags: FloatArray, values: FloatArray) -> float:
    order = np.argsort(lags)
    lags, values = lags[order], values[order]
    if not (indices := np.flatnonzero(values >= threshold)).size:
        return np.inf
    interval = slice(max(indices[0] - 1, 0), indices[0] + 1)
    return float(np.interp(threshold, values[interval], lags[interval]))


def get_score_values(scores: Scores) -> dict[str, Any]:
    return dict.fromkeys(_REQUIRED_KEYS) | {name: ratio.value for name, ratio in scores.items()}


@dataclass
class Curve:
    """A system's metrics as one of its settings varies. A fixed policy has a single point."""

    points: list[dict[str, Any]]  # As stored in results.json.
    estimates: list[PointEstimates]

    @classmethod
    def from_scores(cls, setting: str, scored_settings: Iterable[ScoredSetting]) -> "Curve":
        """Build a curve with one point per value of `setting`."""
        curve, ratios = cls([], []), dict[tuple[int, str], Ratio]()
        for index, (value, scores, quality_scores) in enumerate(scored_settings):
            curve.points.append({setting: value, **get_score_values(scores)})
            curve.estimates.append(
                {name: Estimate(s.value, s.bootstrap_samples) for name, s in quality_scores.items()}
            )
            ratios |= {
                (index, name): scores[name]
                for name in ("ne", *LAG_NAMES)
                if curve.points[index].get(name) is not None
            }
        for (index, name), estimate in estimate_ratios(ratios).items():
            curve.estimates[index][name] = estimate
        for point, estimates in zip(curve.points, curve.estimates, strict=True):
            for name, (value, samples) in estimates.items():
                point |= {name: value, f"{name}_interval": compute_confidence_interval(samples)}
        return curve

    def has_metric(self, name: str) -> bool:
        return all(name in point for point in self.estimates)

    def get_values(self, name: str) -> FloatArray:
        return np.array([point[name].value for point in self.estimates])

    def get_bootstrap_samples(self, name: str) -> FloatArray:
        """Return an array with one row per resample and one column per point."""
        return np.array([point[name].bootstrap_samples for point in self.estimates]).T

    def _bootstrap_lookup(
        self,
        look_up: Callable[[float, FloatArray, FloatArray], float],
        query: Estimate,
        lag_name: str,
        name: str,
    ) -> Estimate:
        """Call `look_up(query, lags, values)` on the point estimates and on each resample."""
        samples = zip(
            query.bootstrap_samples,
            self.get_bootstrap_samples(lag_name),
            self.get_bootstrap_samples(name),
            strict=True,
        )
        return Estimate(
            look_up(query.value, self.get_values(lag_name), self.get_values(name)),
            np.array([look_up(*sample) for sample in samples]),
        )

    def interpolate_at(self, name: str, lag_name: str, lag: Estimate) -> Estimate:
        """Return metric `name` at `lag`. NE decays about exponentially, so it uses a log scale."""
        interpolate = partial(interpolate_value, logarithmic=name == "ne")
        return self._bootstrap_lookup(interpolate, lag, lag_name, name)

    def find_lag_at_bleu(self, bleu: Estimate, lag_name: str) -> Estimate:
        """Return the lowest lag at which the curve reaches `bleu`, or inf if it never does."""
        return self._bootstrap_lookup(_find_first_crossing, bleu, lag_name, "bleu")


def compute_mask_curve(scorer: Scorer, with_quality: bool = False) -> Curve:
    quality = scorer.quality_scores if with_quality else {}
    return Curve.from_scores(
        "mask", ((m, scorer.score_displays(scorer.get_masked_displays(m)), quality) for m in _MASKS)
    )


def find_common_lag_name(curves: Sequence[Curve]) -> str | None:
    """Return the first of `LAG_NAMES` that all `curves` have."""
    return next(
        (name for name in LAG_NAMES if all(curve.has_metric(name) for curve in curves)), None
    )


def find_shared_lags(
    first: Curve, second: Curve, lag_name: str, max_count: int = 3
) -> list[Estimate]:
    """Return up to `max_count` lags at which both curves can be interpolated.

    If a curve has a single point, that is its lag. Otherwise they are the lowest integers that lie
    within both curves in nearly all resamples, or else the midpoint of that range.
    """
    shorter, longer = sorted((first, second), key=lambda curve: len(curve.estimates))
    if len(shorter.estimates) == 1:
        lag, lags = shorter.estimates[0][lag_name], longer.get_values(lag_name)
        return [lag] if lags.min() <= lag.value <= lags.max() else []
    samples = [curve.get_bootstrap_samples(lag_name) for curve in (first, second)]
    low = max(np.nanpercentile(lags.min(axis=1), 99.5) for lags in samples)
    high = min(np.nanpercentile(lags.max(axis=1), 0.5) for lags in samples)
    if not low < high:
        return []
    values = np.arange(np.ceil(low), high)[:max_count].tolist() or [round(float(low + high) / 2, 2)]
    # Adding 0.0 turns -0.0 into 0.0.
    return [Estimate(value + 0.0, np.full(len(samples[0]), value)) for value in values]
