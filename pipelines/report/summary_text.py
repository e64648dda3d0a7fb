"""The prose of a report: its findings and its glossary."""

from collections.abc import Iterator

from unflicker.pipelines.report.comparison import BLEU_TOLERANCE
from unflicker.pipelines.report.schema import (
    BOUNDS_LABELS,
    Comparison,
    MetricComparison,
    Results,
    SystemResult,
    TestSetResults,
)

# Each of these terms is defined only if it occurs in a system's name.
_SYSTEM_TERMS = {
    "teacher": "The model trained on the corpus itself, or a pretrained model.",
    "student": "The model trained on the teacher's translations, whose word order is simpler.",
    "mono-": "Students trained on parts of the data that differ in how much they reorder words.",
    "plain": "Standard beam search, which translates each source prefix independently.",
    "biased": "Beam search that is biased toward the previous translation, with strength beta.",
    "tuned": "Decoding options and a display rule, both selected on development data.",
}
_METRIC_TERMS = {
    "NE": "Normalized erasure, or flicker: the words erased from the display per word of final "
    "text. At 0, nothing is ever retracted.",
    "AL": "Average lagging: by how many source words the finalized caption trails the speaker.",
    "LAAL": "Length-adaptive AL, which does not reward an overlong output.",
    "DAL": "Differentiable AL, which also counts the delay of words that come in a burst.",
    "AP": "Average proportion: the fraction of the source that was read when a word was finalized.",
    "lag (s)": "The mean seconds from a source word to the finalization of the corresponding word.",
    "BLEU, chrF": "How well the final text agrees with the reference, in words and in characters, "
    "from 0 to 100.",
    "mask": "The number of trailing words of an unfinished translation that are hidden. Raising it "
    "trades lag for flicker, which makes a curve.",
}
_SINGLE_RUN_TERMS = {
    "95%": "The central 95% of 1,000 bootstrap resamples of the sentences. It excludes the "
    "variation between training runs.",
    "p": "How often resampling the sentences fails to show the difference. Below 0.05, the choice "
    "of sentences is unlikely to explain it. It does not say whether a difference is large.",
}
_JOINED_RUN_TERMS = {
    "range, SD": "The minimum and maximum over the runs, and their standard deviation. Every other "
    "value is their mean.",
}


def build_glossary(results: Results) -> dict[str, str]:
    names = " ".join(s.name for test_set in results.tests.values() for s in test_set.systems)
    terms = {term.rstrip("-"): text for term, text in _SYSTEM_TERMS.items() if term in names}
    return terms | _METRIC_TERMS | (_JOINED_RUN_TERMS if results.runs else _SINGLE_RUN_TERMS)


def _format_lag(lag_name: str | None, value: float | None) -> str:
    return f"AL {value:.1f}" if lag_name == "al" else f"{value:.1f} s"


def _is_inconclusive(metric: MetricComparison) -> bool:
    bounds = metric.interval or metric.range
    return metric.difference == 0 or (bounds is not None and bounds[0] <= 0 <= bounds[1])


def _format_uncertainty(metric: MetricComparison) -> str:
    if metric.p_value is not None:
        return f", p = {metric.p_value:.3f}"
    return "" if metric.deviation is None else f", SD of the difference {metric.deviation:.1f}"


def _describe_comparison(pair: Comparison) -> str:
    """Describe `pair` with the lower-flicker system as the subject, even if it is the baseline."""
    ne, bleu, lag = map(pair.get_metric, ("ne", "bleu", pair.lag_name))
    direction = -1 if ne and ne.difference > 0 else 1

    def order_values(metric: MetricComparison) -> list[float]:
        return [metric.value, metric.baseline_value][::direction]

    subject, other = (f"“{name}”" for name in [pair.system, pair.baseline][::direction])
    if not ne:
        return f"{subject} and {other} cannot be compared, since one of them shows no text."
    if pair.lag is not None:
        condition = f"At equal lag ({_format_lag(pair.lag_name, pair.lag)})"
    elif lag:
        lags = " against ".join(_format_lag(pair.lag_name, value) for value in order_values(lag))
        condition = f"At unequal lags ({lags})"
    else:
        condition = "With lags that cannot be compared"
    low, high = order_values(ne)
    scores = f"(NE {low:.3f} against {high:.3f})"
    if high == 0:
        flicker = f"neither {subject} nor {other} flickers"
    elif _is_inconclusive(ne):
        flicker = f"{subject} and {other} do not clearly differ in flicker {scores}"
    elif low == 0:
        flicker = f"{subject} never flickers, while {other} has NE {high:.3f}"
    else:
        flicker = f"{subject} flickers {min(1 - low / high, 0.99):.0%} less than {other} {scores}"
    if not bleu:
        return f"{condition}, {flicker}. Quality cannot be compared without a reference."
    subject_bleu, other_bleu = order_values(bleu)
    scores = f"({subject_bleu:.1f} against {other_bleu:.1f}{_format_uncertainty(bleu)})"
    if _is_inconclusive(bleu):
        return f"{condition}, {flicker}. They do not clearly differ in BLEU {scores}."
    verb = "gains" if subject_bleu > other_bleu else "loses"
    return f"{condition}, {flicker}. {subject} {verb} {abs(bleu.difference):.1f} BLEU {scores}."


def _compute_sort_key(pair: Comparison) -> tuple[bool, bool, float, float]:
    """Sort a run's student-teacher pairs first, then by no extra lag, flicker ratio and BLEU."""
    is_distillation = pair.system.startswith("student, ") and pair.baseline.startswith("teacher, ")
    ne, bleu, lag = map(pair.get_metric, ("ne", "bleu", pair.lag_name))
    has_extra_lag = pair.lag is None and (lag is None or lag.difference > 0)
    ne_ratio = ne.value / (ne.baseline_value or 1) if ne else 1
    return not is_distillation, has_extra_lag, ne_ratio, -bleu.difference if bleu else 0


def _describe_system(system: SystemResult) -> str:
    if system.ne is None:
        return f"“{system.name}” shows no text."
    lag = f" at {_format_lag(key, system.get_number(key))}" if (key := system.lag_name) else ""
    bleu = "" if system.bleu is None else f", with BLEU {system.bleu:.1f}"
    return f"“{system.name}” has NE {system.ne:.3f}{lag}{bleu}. Nothing is compared with it."


def _describe_lags_near_baseline(test_set: TestSetResults) -> Iterator[str]:
    """Yield, for each curve whose BLEU varies, the lag at which it approaches its baseline."""
    curves = {system.name: system.curve for system in test_set.systems}
    for pair in test_set.differences:
        name, lag_name, lag = pair.system, pair.lag_name, pair.lag_near_baseline
        if not (lag_name and pair.lag_near_baseline_bounds and (bleu := pair.get_metric("bleu"))):
            continue
        lags = [point.get_number(lag_name) or 0 for point in curves[name]]
        goal = f"within {BLEU_TOLERANCE} BLEU of “{pair.baseline}” ({bleu.baseline_value:.1f})"
        if lag is None:
            yield f"“{name}” does not come {goal}, up to {_format_lag(lag_name, max(lags))}."
        elif lag <= min(lags):
            yield f"“{name}” is {goal} already at its least lag, {_format_lag(lag_name, lag)}."
        else:
            bounds = " to ".join(
                "beyond its curve" if bound is None else f"{bound:.1f}"
                for bound in pair.lag_near_baseline_bounds
            )
            yield (
                f"“{name}” comes {goal} at {_format_lag(lag_name, lag)} "
                f"({BOUNDS_LABELS[test_set.bounds_kind]}: {bounds})."
            )


def format_findings(test_set: TestSetResults) -> list[str]:
    """Describe each system against its baseline. The first finding is the report's headline."""
    # Later pairs replace earlier ones, so each system keeps its comparison at the lowest equal lag.
    pairs = {p.system: p for p in (*test_set.differences, *test_set.equal_lag_comparisons[::-1])}
    findings = list(map(_describe_comparison, sorted(pairs.values(), key=_compute_sort_key)))
    findings += _describe_lags_near_baseline(test_set)
    return findings or [_describe_system(test_set.systems[0])]
