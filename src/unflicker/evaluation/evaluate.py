"""The `evaluate` function, and the steps that it shares with `convert`, `sweep` and `report`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unflicker.common.errors import InputError, require_range
from unflicker.common.limits import MAX_LINE_WORDS
from unflicker.evaluation.curves import LAG_NAMES, compute_mask_curve, get_score_values
from unflicker.evaluation.references import ReferenceData, References, sort_by_recording
from unflicker.evaluation.scorer import Scorer
from unflicker.evaluation.stalls import compute_stall_metrics
from unflicker.evaluation.timing import detect_source_unit
from unflicker.formats.corpus.options import ReadOptions
from unflicker.formats.traces.detect import read_any_trace
from unflicker.formats.traces.simuleval import TraceWithReferences
from unflicker.formats.traces.trace import Trace
from unflicker.metrics.bootstrap import (
    RESAMPLE_COUNT,
    SEED,
    compute_confidence_interval,
    estimate_ratios,
)
from unflicker.metrics.erasure import Displays
from unflicker.streaming.policies.config import Policy, read_policy
from unflicker.streaming.policies.replay import replace_outputs_with_displays, replay_policy
from unflicker.text.tokenization import Unit
from unflicker.wrappers.comet import DEFAULT_MODEL, DEFAULT_QE_MODEL, CometScorer

RECORDED_DISPLAY_NAME = "shown"

_load_comet = lru_cache(maxsize=1)(CometScorer)


def compute_summary(scorer: Scorer, displays: Displays, display_name: str) -> dict[str, Any]:
    """Return the keys of `evaluate --json`. `display_name` is used in the signature."""
    scores = scorer.score_displays(displays)
    main_scores = {name: scores[name] for name in ("ne", *LAG_NAMES) if name in scores}
    intervals = {
        f"{name}_interval": compute_confidence_interval(estimate.bootstrap_samples)
        for name, estimate in estimate_ratios(main_scores).items()
    }
    counts = {
        "sentences": len(scorer.sentences),
        "updates": len(displays.lengths),
        "erased_tokens": int(scores["ne"].numerator.sum()),
        "final_tokens": int(scores["ne"].denominator.sum()),
    }
    if yaal := scores.get("yaal") or scores.get("yaal_seconds"):
        counts["yaal_skipped"] = int(np.sum(yaal.denominator == 0))
    source = "|source:chars" if detect_source_unit(scorer.sentences) is Unit.CHARS else ""
    return {
        **get_score_values(scores),
        **intervals,
        **compute_stall_metrics(scorer, displays),
        **scorer.quality_summary,
        **counts,
        "signature": (
            f"unit:{scorer.unit.value}{source}|display:{display_name}|delay:finalisation|"
            f"bootstrap:{RESAMPLE_COUNT}|seed:{SEED}|unflicker:{version('unflicker')}"
        ),
    }


def compute_comet_scores(
    scorer: Scorer, model: str | None = None, qe_model: str | None = None
) -> dict[str, Any]:
    """Score with `model` if the references are sentence-aligned, otherwise with `qe_model`."""
    sources = [sentence[-1].source for sentence in scorer.sentences]
    if not any(sources):
        raise InputError("COMET requires the source text, but the trace has none.")
    alignment = scorer.alignment
    references = alignment.references if alignment and alignment.level == "sentence" else None
    comet = _load_comet((model or DEFAULT_MODEL) if references else (qe_model or DEFAULT_QE_MODEL))
    outputs = [sentence[-1].output for sentence in scorer.sentences]
    return {"comet": comet.score(sources, outputs, references), "comet_model": comet.name}


def open_trace(
    trace: Trace | Path | str, reference_data: ReferenceData
) -> tuple[Trace, ReferenceData]:
    """Return `trace`, read if it is a path, and the reference data to score it with.

    A SimulEval log supplies its own references. With segments, recordings are sorted to match.
    """
    if not isinstance(trace, Trace):
        trace = read_any_trace(Path(trace), reference_data.segments is not None)
    if not trace.sentences:
        raise InputError("the trace holds no updates.")
    if reference_data.references is None and isinstance(trace, TraceWithReferences):
        reference_data = replace(reference_data, references=trace.references, trusted=True)
    reference_data.reject_unused_options()
    if (segments := reference_data.segments) is not None:
        trace = replace(trace, sentences=sort_by_recording(trace.sentences, segments))
    return trace, reference_data


def has_hidden_output(trace: Trace) -> bool:
    return any(u.displayed_text != u.output for sentence in trace.sentences for u in sentence)


def create_scorer(
    trace: Trace, reference_data: ReferenceData, unit: str | None, raw: bool = False
) -> Scorer:
    """Return a scorer of the displayed text, or of the model's outputs if `raw`."""
    if unit is None and trace.header.get("unit") == Unit.CHARS:
        unit = Unit.CHARS
    if not raw and has_hidden_output(trace):
        trace = replace(trace, sentences=replace_outputs_with_displays(trace.sentences))
    return Scorer(trace.sentences, reference_data, unit)


def validate_reference_overlap(scorer: Scorer) -> None:
    """Raise InputError if an untrusted reference is the source, or is unrelated to the output."""
    alignment, name = scorer.alignment, scorer.reference_data.name
    if alignment is None or scorer.reference_data.trusted:
        return
    sources = [sentence[-1].source for sentence in scorer.sentences]
    if any(sources) and sources == alignment.references != alignment.outputs:
        raise InputError(f"{name} is the trace's source text; expected its translation.")
    if not alignment.has_reference_overlap:
        raise InputError(
            f"the output does not match {name}: their word overlap is too low. "
            "Check the reference's language and line alignment, or pass --trust-reference."
        )


class DisplayedTrace(NamedTuple):
    """A trace under its recorded display policy or under a replayed one."""

    scorer: Scorer
    texts: Iterable[Sequence[str]]  # Per sentence, the displayed text after each update.
    display_name: str  # The value of "display:" in the signature.


def apply_display_policy(
    trace: Trace,
    reference_data: ReferenceData,
    unit: str | None = None,
    raw: bool = False,
    mask: int | None = None,
    policy: Policy | Path | str | None = None,
) -> DisplayedTrace:
    """Replay `mask` or `policy` on the raw outputs. By default, use the recorded displays."""
    if policy is not None and (raw or mask is not None):
        raise InputError(f"--{'raw' if raw else 'mask'} and --policy are mutually exclusive.")
    require_range("mask", mask or 0, 0, MAX_LINE_WORDS)
    raw = raw or mask is not None or policy is not None
    scorer = create_scorer(trace, reference_data, unit, raw)
    validate_reference_overlap(scorer)
    if policy is None:
        display_name = f"mask-{mask or 0}" if raw else RECORDED_DISPLAY_NAME
        return DisplayedTrace(scorer, scorer.get_masked_texts(mask or 0), display_name)
    policy = policy if isinstance(policy, Policy) else read_policy(policy)
    return DisplayedTrace(scorer, replay_policy(policy, trace), f"policy-{policy.display.kind}")


def evaluate(
    trace: Trace | Path | str,
    references: References | None = None,
    *,
    raw: bool = False,
    mask: int | None = None,
    policy: Policy | Path | str | None = None,
    sweep: bool = False,
    unit: str | None = None,
    tokenize: str | None = None,
    transcript: Path | str | None = None,
    segments: Path | str | None = None,
    documents: Path | str | None = None,
    resegment: bool = False,
    trust_reference: bool = False,
    comet: bool | str = False,
    encoding: str = "utf-8",
    languages: str | Sequence[str] | None = None,
    columns: str | int | Sequence[str | int] | None = None,
) -> dict[str, Any]:
    """Return the erasure, latency and quality of `trace`, as `unflicker evaluate --json` does.

    `references` is a file path or a list of lines. Multiple references are a list of `Path`
    objects or of such lists. `comet` is True for the default COMET model, or a model name.
    """
    reference_data = ReferenceData.from_files(
        references,
        transcript,
        documents,
        resegment,
        ReadOptions.from_flags(encoding, languages, columns),
        segments,
        tokenize,
        trust_reference,
    )
    trace, reference_data = open_trace(trace, reference_data)
    scorer, texts, name = apply_display_policy(trace, reference_data, unit, raw, mask, policy)
    displays = scorer.tokenize_displays(texts) if policy else scorer.get_masked_displays(mask or 0)
    summary = compute_summary(scorer, displays, name)
    if comet:
        model = comet if isinstance(comet, str) else None
        summary |= compute_comet_scores(scorer, model, model)
    if sweep:
        if scorer.sentences is not trace.sentences:  # Masks apply to the raw outputs.
            scorer = create_scorer(trace, reference_data, scorer.unit, raw=True)
        summary["curve"] = compute_mask_curve(scorer).points
    return summary
