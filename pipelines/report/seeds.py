"""Join the results of runs that differ only in their seed, with the spread between runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unflicker.common.errors import InputError
from unflicker.evaluation.curves import Curve, PointEstimates, find_common_lag_name
from unflicker.metrics.bootstrap import Estimate
from unflicker.pipelines.report.comparison import SystemEstimates, compare_systems
from unflicker.pipelines.report.schema import (
    MetricComparison,
    Metrics,
    Results,
    SystemResult,
    TestSetResults,
)
from unflicker.pipelines.report.stored import read_results


def _compare_across_runs(metric: str, system: Estimate, baseline: Estimate) -> dict[str, object]:
    """Compare `metric` within each run, then aggregate. Each sample of an estimate is one run."""
    differences = system.bootstrap_samples - baseline.bootstrap_samples
    return MetricComparison(
        value=system.bootstrap_samples.mean(),
        baseline_value=baseline.bootstrap_samples.mean(),
        range=(differences.min(), differences.max()),
        deviation=differences.std(ddof=1),
    ).flatten(metric)


def _average_metrics(runs: Sequence[Metrics]) -> tuple[dict[str, Any], PointEstimates]:
    """Average each number that all `runs` have, and keep the other keys on which they agree."""
    documents = [run.to_json() for run in runs]
    fields: dict[str, Any] = {}
    point: PointEstimates = {}
    for key, first_value in documents[0].items():
        values = [document.get(key) for document in documents]
        if all(type(value) in (int, float) for value in values):
            samples = np.array(values, float)
            point[key] = Estimate(float(samples.mean()), samples)
            fields |= {
                key: point[key].value,
                f"{key}_range": (float(samples.min()), float(samples.max())),
                f"{key}_deviation": float(samples.std(ddof=1)),
            }
        elif values.count(first_value) == len(values) and not key.endswith("_interval"):
            fields[key] = first_value
    return fields, point


def _join_system(runs: Sequence[SystemResult], baseline: str | None) -> SystemEstimates:
    fields, point = _average_metrics(runs)
    # Curves of different lengths cannot be aligned, so only the representative point is joined.
    averages = (
        list(map(_average_metrics, zip(*(run.curve for run in runs), strict=True)))
        if len({len(run.curve) for run in runs}) == 1
        else [(fields, point)]
    )
    curve = Curve([average[0] for average in averages], [average[1] for average in averages])
    result = SystemResult.model_validate(
        {
            **fields,
            "baseline": baseline,
            "lag": find_common_lag_name([curve]),
            "varied": runs[0].varied_setting if len(averages) > 1 else None,
            "curve": curve.points,
        }
    )
    return SystemEstimates(result, curve, point)


def _join_test_set(runs: Sequence[TestSetResults]) -> TestSetResults:
    systems_by_run = [{system.name: system for system in run.systems} for run in runs]
    names = list(dict.fromkeys(name for systems in systems_by_run for name in systems))
    common_names = [name for name in names if all(name in systems for systems in systems_by_run)]
    if not common_names:
        raise InputError("the runs have no system name in common.")
    baselines = {
        system.name: system.baseline
        for run in runs
        for system in run.systems
        if "baseline" in system.model_fields_set
    }
    joined_systems = [
        _join_system([systems[name] for systems in systems_by_run], baselines.get(name))
        for name in common_names
    ]
    test_set = compare_systems(joined_systems, runs[0].sentence_count, _compare_across_runs)
    test_set.run_count = len(runs)
    test_set.skipped_comparisons += [
        f"“{name}” is omitted: not every run has it." for name in names if name not in common_names
    ]
    return test_set


def _get_scoring_conditions(test_set: TestSetResults) -> dict[str, object]:
    """Return the values that must be equal in joined runs. None means not recorded."""
    return {
        "number of sentences": test_set.sentence_count,
        "sentences": test_set.source_digest,
        "unit": test_set.systems[0].signature.partition("|")[0],
        "BLEU settings": test_set.systems[0].bleu_signature.partition("|version")[0],
    }


def _validate_joinable(paths: Sequence[Path], runs: Sequence[Results]) -> None:
    for index, (path, run) in enumerate(zip(paths, runs, strict=True)):
        if run.runs:
            raise InputError(f"{path} already joins runs. Pass the runs themselves.")
        if duplicates := [paths[i] for i in range(index) if runs[i].tests == run.tests]:
            raise InputError(f"{duplicates[0]} and {path} have identical results. Check the seeds.")
        if run.tests.keys() != runs[0].tests.keys():
            raise InputError(f"{paths[0]} and {path} differ in their test sets.")
        for name, test_set in run.tests.items():
            expected = _get_scoring_conditions(runs[0].tests[name])
            for condition, value in _get_scoring_conditions(test_set).items():
                if None not in (value, expected[condition]) and value != expected[condition]:
                    raise InputError(f"{paths[0]} and {path} differ in the {condition} of {name}.")


def join_runs(paths: Sequence[Path]) -> Results:
    """Join the results.json files at `paths`."""
    if len(paths) < 2:
        raise InputError(f"{paths[0]} is already a report. Pass several runs to join, or traces.")
    runs = list(map(read_results, paths))
    _validate_joinable(paths, runs)
    return Results(
        title=f"unflicker report on {len(runs)} runs",
        tests={name: _join_test_set([run.tests[name] for run in runs]) for name in runs[0].tests},
        runs=[str(path.parent) for path in paths],
    )
