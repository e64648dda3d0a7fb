"""Score the systems of a report on one test set."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from unflicker.common.errors import InputError
from unflicker.evaluation.curves import Curve, compute_mask_curve, find_common_lag_name
from unflicker.evaluation.evaluate import (
    RECORDED_DISPLAY_NAME,
    compute_summary,
    create_scorer,
    has_hidden_output,
)
from unflicker.evaluation.references import ReferenceData
from unflicker.evaluation.scorer import Scorer
from unflicker.formats.traces.trace import Trace
from unflicker.metrics.erasure import count_erased_tokens, count_reordered_tokens
from unflicker.pipelines.report.comparison import (
    SystemEstimates,
    compare_systems,
    compute_difference,
    run_paired_test,
)
from unflicker.pipelines.report.schema import SystemResult, TestSetResults

# With fewer sentences, the bootstrap underestimates the variance.
_MIN_BOOTSTRAP_SENTENCES = 10


@dataclass
class EvaluatedSystem(SystemEstimates):
    scorer: Scorer  # Of the representative trace.


def get_numeric_settings(header: dict[str, Any]) -> dict[str, float]:
    """Return the numeric display and decoding settings in `header`, which may hold any JSON."""
    rule = header.get("display")
    settings = (rule if isinstance(rule, dict) else {}) | header
    return {k: v for k, v in settings.items() if type(v) in (int, float) and k != "version"}


def find_varied_setting(traces: Sequence[Trace]) -> tuple[str | None, list[float | None]]:
    """Return the first numeric setting in which `traces` differ, and its value in each."""
    all_settings = [get_numeric_settings(trace.header) for trace in traces]
    for name in dict.fromkeys(name for settings in all_settings for name in settings):
        if len(set(values := [settings.get(name) for settings in all_settings])) > 1:
            return name, values
    return None, [None] * len(traces)


def _compute_curve(
    traces: Sequence[Trace], scorers: Sequence[Scorer], sweep_masks: bool
) -> tuple[Curve, str | None, int]:
    """Return the curve, the setting that varies along it, and the index of `traces[0]` in it."""
    if sweep_masks and count_erased_tokens(scorers[0].get_masked_displays(0)).any():
        return compute_mask_curve(scorers[0], with_quality=True), "mask", 0
    setting, values = find_varied_setting(traces)
    order = sorted(range(len(traces)), key=lambda index: values[index] or 0)
    scored = (
        (value, scorer.score_displays(scorer.get_masked_displays(0)), scorer.quality_scores)
        for value, scorer in ((values[index], scorers[index]) for index in order)
    )
    return Curve.from_scores(setting or "threshold", scored), setting, order.index(0)


def _compute_metrics(scorer: Scorer, raw: bool) -> dict[str, object]:
    """Return the metrics of `evaluate`, and the split of NE into reordering and rewording."""
    display_name = "mask-0" if raw else RECORDED_DISPLAY_NAME
    metrics = compute_summary(scorer, scorer.get_masked_displays(0), display_name)
    if not metrics["final_tokens"]:
        return metrics | {"ne_order": None, "ne_wording": None}
    tokens = (list(map(scorer.tokenize, texts)) for texts in scorer.get_masked_texts(0))
    ne_order = sum(map(count_reordered_tokens, tokens)) / metrics["final_tokens"]
    return metrics | {"ne_order": ne_order, "ne_wording": metrics["ne"] - ne_order}


def evaluate_system(
    name: str,
    traces: Sequence[Trace],
    reference_data: ReferenceData,
    unit: str | None = None,
    baseline: str | None = None,
    *,
    raw: bool = False,
    allow_mask_curve: bool = True,
) -> EvaluatedSystem:
    """Score one curve point per trace. `traces[0]` represents the system.

    With `allow_mask_curve`, a single trace that flickers and hides no output is scored at
    several masks instead.
    """
    sweep_masks = (
        allow_mask_curve and len(traces) == 1 and (raw or not has_hidden_output(traces[0]))
    )
    try:
        scorer = create_scorer(traces[0], reference_data, unit, raw)
        others = (create_scorer(trace, reference_data, scorer.unit, raw) for trace in traces[1:])
        curve, varied_setting, index = _compute_curve(traces, [scorer, *others], sweep_masks)
        metrics = curve.points[index] | _compute_metrics(scorer, raw)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    result = SystemResult.model_validate(
        {
            **metrics,
            "name": name,
            "settings": traces[0].header,
            "baseline": baseline,
            "lag": find_common_lag_name([curve]),
            "varied": varied_setting,
            "curve": curve.points,
        }
    )
    return EvaluatedSystem(result, curve, curve.estimates[index], scorer)


def build_test_set_results(systems: Sequence[EvaluatedSystem]) -> TestSetResults:
    sentences = systems[0].scorer.sentences
    is_testable = all(len(s.scorer.sentences) >= _MIN_BOOTSTRAP_SENTENCES for s in systems)
    test_set = compare_systems(
        systems, len(sentences), run_paired_test if is_testable else compute_difference
    )
    if test_set.differences and not is_testable:
        test_set.skipped_comparisons.append(
            f"Significance is not tested: that needs {_MIN_BOOTSTRAP_SENTENCES} sentences."
        )
    sources = "\n".join(sentence[-1].source for sentence in sentences)
    test_set.source_digest = sha256(sources.encode()).hexdigest()[:16]
    return test_set
