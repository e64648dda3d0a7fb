"""Plot the curves of a report."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import rc_context

from unflicker.pipelines.report.charts import RC_PARAMS, Chart, RenderedFigure
from unflicker.pipelines.report.schema import (
    BiasMaskSweep,
    BoundsKind,
    Results,
    SystemResult,
    TestSetResults,
    TrainingCurves,
)
from unflicker.pipelines.report.tables import LAG_LABELS

_AXIS_LABELS = LAG_LABELS | {
    "mask": "output mask",
    "ne": "flicker (normalised erasure)",
    "bleu": "BLEU",
}
_AXIS_REQUIREMENTS = {
    "mask": "flickering output to mask",
    "al": "a lag in source words",
    "lag_seconds": "a lag in seconds",
    "ne": "non-empty output",
    "bleu": "a reference",
}
_MONO_STUDENT_NAME = re.compile(r"mono-\d+, (plain|biased)")


class _FigureSpec(NamedTuple):
    name: str
    x_key: str
    y_key: str
    title: str
    hint: str


def _list_figure_specs(lag_names: Sequence[str]) -> list[_FigureSpec]:
    return [
        _FigureSpec(f"{metric}-{axis}", lag_name, key, f"{metric.title()} against lag", hint)
        for lag_name, axis in zip(lag_names or ["al"], ("lag", "lag-in-words"), strict=False)
        for metric, key, hint in (
            ("flicker", "ne", "Lower left is better."),
            ("quality", "bleu", "Upper left is better."),
        )
    ] + [
        _FigureSpec(
            "flicker-mask", "mask", "ne", "Flicker against mask", "A mask hides last words."
        )
    ]


def _find_unmet_requirement(system: SystemResult, spec: _FigureSpec) -> str | None:
    missing_keys = (
        key
        for key in (spec.y_key, spec.x_key)
        if all(point.get_number(key) is None for point in system.curve)
    )
    return next(map(_AXIS_REQUIREMENTS.get, missing_keys), None)


def _plot_system(
    chart: Chart, system: SystemResult, spec: _FigureSpec, bounds_kind: BoundsKind
) -> None:
    rows = [
        (x, y, *(dict(point).get(f"{spec.y_key}_{bounds_kind}") or (y, y)))
        for point in system.curve
        if (x := point.get_number(spec.x_key)) is not None
        and (y := point.get_number(spec.y_key)) is not None
    ]
    xs, ys, low, high = np.array(sorted(rows, key=lambda row: row[0])).T
    chart.plot_series(system.name, xs, ys)
    color = chart.styles[system.name]["color"]
    if len(rows) == 1 or spec.y_key == "bleu":
        # BLEU bands would overlap, so use error bars. A constant curve needs only one.
        bars = slice(None if len(set(ys)) > 1 else 1)
        chart.axes.vlines(xs[bars], low[bars], high[bars], color, lw=0.8, alpha=0.6)
    else:
        chart.axes.fill_between(xs, low, high, color=color, alpha=0.1, linewidth=0)


def _group_systems(systems: Sequence[SystemResult]) -> Iterator[tuple[str, list[SystemResult]]]:
    """Yield `(file_suffix, systems)`. The ten Mono curves and their teacher are plotted apart."""
    teachers: dict[str | None, SystemResult] = {
        system.name: system for system in systems if system.name.startswith("teacher, ")
    }
    monos = [s for s in systems if _MONO_STUDENT_NAME.fullmatch(s.name) and s.baseline in teachers]
    yield "", [system for system in systems if system not in monos]
    for search in ("plain", "biased"):
        if students := [system for system in monos if system.name.endswith(search)]:
            yield f"-mono-{search}", [teachers[students[0].baseline], *students]


@rc_context(RC_PARAMS)
def render_test_set_figures(
    test_name: str, test_set: TestSetResults
) -> tuple[list[RenderedFigure], list[str]]:
    """Return the figures, and a message for each figure that is skipped."""
    figures, skipped = [], []
    bands = "the range of the runs" if test_set.run_count else "95% intervals"
    for suffix, systems in _group_systems(test_set.systems):
        for spec in _list_figure_specs(test_set.lag_names):
            unmet = {system.name: _find_unmet_requirement(system, spec) for system in systems}
            requirements = dict.fromkeys(filter(None, unmet.values()))
            if all(unmet.values()):
                skipped.append(
                    f"{spec.title} is not plotted: it needs {' or '.join(requirements)}."
                )
                continue
            caption = f"{spec.title}. {spec.hint} Bands or bars are {bands}."
            for requirement in requirements:
                omitted = ", ".join(f"“{name}”" for name in unmet if unmet[name] == requirement)
                caption += f" It omits {omitted}, because it needs {requirement}."
            chart = Chart(_AXIS_LABELS[spec.x_key], _AXIS_LABELS[spec.y_key], list(unmet))
            for system in (system for system in systems if not unmet[system.name]):
                _plot_system(chart, system, spec, test_set.bounds_kind)
            if spec.y_key == "ne":
                chart.axes.set_ylim(bottom=0)
            figures.append(chart.render_figure(f"{test_name}{suffix}-{spec.name}", caption))
    return figures, list(dict.fromkeys(skipped))


def _render_bias_mask_figure(sweep: BiasMaskSweep) -> RenderedFigure:
    chart = Chart("bias mask (subword tokens)", "BLEU", list(sweep.sweeps))
    for name, (unbiased, *biased) in sweep.sweeps.items():
        points = [(point.get_number("bias_mask"), point.bleu) for point in biased]
        chart.plot_series(name, *np.array(points).T)
        chart.axes.axhline(unbiased.bleu or 0, color=chart.styles[name]["color"], linestyle=":")
    caption = "BLEU against bias mask, on development data. Dotted lines are without bias."
    return chart.render_figure("bias-mask", caption)


def _render_training_figures(training: dict[str, TrainingCurves]) -> Iterator[RenderedFigure]:
    for key, label, caption in (
        ("loss", "training loss", "The loss during training."),
        ("bleu", "validation BLEU", "Validation BLEU during training. Dotted lines mark the best."),
    ):
        if models := {name: curves for name, curves in training.items() if getattr(curves, key)}:
            chart = Chart("update", label, list(training))
            for name, curves in models.items():
                chart.plot_series(name, *zip(*getattr(curves, key), strict=True))
                if key == "bleu" and (update := curves.best_update):
                    chart.axes.axvline(update, color=chart.styles[name]["color"], linestyle=":")
            yield chart.render_figure(f"training-{key}", caption)


@rc_context(RC_PARAMS)
def render_run_figures(results: Results) -> list[RenderedFigure]:
    bias_mask_figures = [_render_bias_mask_figure(results.bias_mask)] if results.bias_mask else []
    return [*_render_training_figures(results.training), *bias_mask_figures]
