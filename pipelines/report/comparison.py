"""Compare each system of a report with its baseline, and record any skipped comparison."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from unflicker.evaluation.curves import (
    LAG_NAMES,
    QUALITY_NAMES,
    Curve,
    PointEstimates,
    find_common_lag_name,
    find_shared_lags,
)
from unflicker.metrics.bootstrap import (
    Estimate,
    compute_confidence_interval,
    compute_one_sided_p_value,
    compute_two_sided_p_value,
)
from unflicker.pipelines.report.schema import (
    Comparison,
    MetricComparison,
    SystemResult,
    TestSetResults,
)

BLEU_TOLERANCE = 0.3

# Maps a metric's name and its estimates for a system and a baseline to keys of a `Comparison`.
MetricComparator = Callable[[str, Estimate, Estimate], dict[str, object]]


@dataclass
class SystemEstimates:
    """A system's result, with the samples of each metric that the comparisons need."""

    result: SystemResult
    curve: Curve
    representative_point: PointEstimates


def compute_difference(metric: str, system: Estimate, baseline: Estimate) -> dict[str, object]:
    return MetricComparison(value=system.value, baseline_value=baseline.value).flatten(metric)


def run_paired_test(metric: str, system: Estimate, baseline: Estimate) -> dict[str, object]:
    """Return the difference in `metric`, with its paired bootstrap interval and p-value."""
    samples = system.bootstrap_samples, baseline.bootstrap_samples
    interval = compute_confidence_interval(samples[0] - samples[1])
    fields = MetricComparison(
        value=system.value,
        baseline_value=baseline.value,
        interval=interval,
        p_value=compute_two_sided_p_value(*samples),
    ).flatten(metric)
    if metric == "ne":  # The one-sided test of lower flicker has had these keys since 0.1.0.
        fields |= {"difference_interval": interval, "p_value": compute_one_sided_p_value(*samples)}
    return fields


def _format_lag_range(curve: Curve, lag_name: str) -> str:
    lags = curve.get_values(lag_name)
    return " to ".join(dict.fromkeys(f"{lag:.1f}" for lag in (lags.min(), lags.max())))


def _set_lag_near_baseline(
    difference: Comparison, curve: Curve, baseline_bleu: Estimate, lag_name: str
) -> None:
    """Store the lag at which `curve` is within BLEU_TOLERANCE of `baseline_bleu`."""
    lag = curve.find_lag_at_bleu(
        Estimate(
            baseline_bleu.value - BLEU_TOLERANCE, baseline_bleu.bootstrap_samples - BLEU_TOLERANCE
        ),
        lag_name,
    )
    # If the samples are a few runs, the nearest percentiles are their minimum and maximum.
    bounds = np.percentile(lag.bootstrap_samples, [2.5, 97.5], method="nearest").tolist()
    value, low, high = (x if np.isfinite(x) else None for x in (lag.value, *bounds))
    difference.lag_near_baseline, difference.lag_near_baseline_bounds = value, (low, high)


def _add_comparisons(
    test_set: TestSetResults,
    system: SystemEstimates,
    baseline: SystemEstimates,
    lag_name: str | None,
    compare_metric: MetricComparator,
) -> None:
    def build_comparison(points: Sequence[PointEstimates], **fields: object) -> Comparison:
        fields |= {"system": name, "baseline": baseline_name, "lag_name": lag_name}
        for metric in points[0]:
            fields |= compare_metric(metric, *(point[metric] for point in points))
        return Comparison.model_validate(fields)

    name, baseline_name = system.result.name, baseline.result.name
    curves = system.curve, baseline.curve
    metrics = [m for m in ("ne", *QUALITY_NAMES) if all(curve.has_metric(m) for curve in curves)]
    difference = build_comparison(
        [
            {metric: side.representative_point[metric] for metric in (*metrics, lag_name) if metric}
            for side in (system, baseline)
        ]
    )
    test_set.differences.append(difference)
    skipped = f"“{name}” and “{baseline_name}” are not compared at equal lag"
    if lag_name is None:
        test_set.skipped_comparisons.append(f"{skipped}: they have no lag metric in common.")
        return
    if "bleu" in metrics and len(set(system.curve.get_values("bleu"))) > 1:
        _set_lag_near_baseline(
            difference, system.curve, baseline.representative_point["bleu"], lag_name
        )
    if not (lags := find_shared_lags(*curves, lag_name)):
        ranges = " against ".join(_format_lag_range(curve, lag_name) for curve in curves)
        test_set.skipped_comparisons.append(
            f"{skipped}: their lags ({ranges}) do not overlap enough."
        )
    for lag in lags:
        points = [{m: curve.interpolate_at(m, lag_name, lag) for m in metrics} for curve in curves]
        test_set.equal_lag_comparisons.append(build_comparison(points, lag=lag.value))


def compare_systems(
    systems: Sequence[SystemEstimates], sentence_count: int, compare_metric: MetricComparator
) -> TestSetResults:
    """Compare each system with its baseline, both at their own lags and at equal lag."""
    systems_by_name = {system.result.name: system for system in systems}
    common_lag_name = find_common_lag_name([system.curve for system in systems])
    lag_names = {common_lag_name or system.result.lag_name for system in systems}
    test_set = TestSetResults(
        sentences=sentence_count,
        systems=[system.result for system in systems],
        lags=[name for name in LAG_NAMES if name in lag_names],
        differences=[],
        comparisons=[],
        omissions=[],
    )
    for system in systems:
        if baseline := systems_by_name.get(system.result.baseline or ""):
            lag_name = common_lag_name or find_common_lag_name([system.curve, baseline.curve])
            _add_comparisons(test_set, system, baseline, lag_name, compare_metric)
    return test_set
