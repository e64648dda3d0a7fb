"""Build a report from the traces of any systems, or from several runs, without a model."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from unflicker.common.atomic_write import require_writable
from unflicker.common.errors import InputError
from unflicker.common.extras import TRAIN
from unflicker.evaluation.evaluate import open_trace, validate_reference_overlap
from unflicker.evaluation.references import ReferenceData, resegment_outputs
from unflicker.formats.traces.detect import is_simuleval_directory
from unflicker.formats.traces.trace import Trace
from unflicker.pipelines.report import measure, page, schema, seeds, stored
from unflicker.text.tokenization import detect_unit

_TRACE_FILE_NAME = re.compile(r"(?i)[^.].*\.(jsonl|slt|log)(\.(gz|xz|zst|bz2))?")


def _derive_system_names(trace_paths: Sequence[Path]) -> list[str]:
    """Return the shortest names that are unique among `trace_paths`."""
    paths = [p.parent if p.name == "instances.log" else p for p in map(Path.absolute, trace_paths)]
    for names in (
        [path.name.removesuffix(".gz").removesuffix(".jsonl") for path in paths],
        [f"{path.parent.name}, {path.stem}" for path in paths],
    ):
        if len(set(names)) == len(paths):
            return names
    return [f"{position}: {path}" for position, path in enumerate(trace_paths, 1)]


def _list_trace_files(path: Path) -> list[Path]:
    """Return `path` itself, or the traces in it if it is a directory of curve points."""
    if not path.is_dir() or is_simuleval_directory(path):
        return [path]
    files = [
        p for p in path.iterdir() if _TRACE_FILE_NAME.fullmatch(p.name) or is_simuleval_directory(p)
    ]
    if not files:
        raise InputError(f"{path} contains neither traces nor a run's report.")
    return sorted(files)


def _normalize_text(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def _describe_sentence_mismatch(*traces: Trace) -> str | None:
    """Return why two `traces` are not of the same test set, or None if they are.

    Text sources must be equal except for tokenization. Speech may be transcribed and segmented
    differently, so word overlap suffices.
    """
    finals = [[sentence[-1] for sentence in trace.sentences] for trace in traces]
    sources = [[update.source for update in updates] for updates in finals]
    has_sources = all(map(any, sources))
    if has_sources and all(updates[0].time is None for updates in finals):
        if _normalize_text("".join(sources[0])) == _normalize_text("".join(sources[1])):
            return None
        return next(
            f"sentence {position} is {first[:60]!r} in one and {second[:60]!r} in the other"
            for position, (first, second) in enumerate(zip_longest(*sources, fillvalue=""), 1)
            if _normalize_text(first) != _normalize_text(second)
        )
    first_texts, second_texts = (
        sources if has_sources else [[update.output for update in updates] for updates in finals]
    )
    rows = [(text,) for text in second_texts if text]
    if (
        not rows
        or resegment_outputs(first_texts, rows, detect_unit(second_texts)).has_reference_overlap
    ):
        return None
    return "their word overlap is too low"


def _move_median_first(traces: list[Trace]) -> list[Trace]:
    _, values = measure.find_varied_setting(traces)
    median = sorted(range(len(traces)), key=lambda index: values[index] or 0)[len(traces) // 2]
    return [traces[median], *traces[:median], *traces[median + 1 :]]


def _evaluate_systems(
    paths: Sequence[Path], reference_data: ReferenceData, unit: str | None, raw: bool
) -> list[measure.EvaluatedSystem]:
    systems: list[measure.EvaluatedSystem] = []
    first: tuple[Path, Trace] | None = None
    for name, path in zip(_derive_system_names(paths), paths, strict=True):
        traces = []
        for file in _list_trace_files(path):
            trace, references = open_trace(file, reference_data)
            first_file, first_trace = first = first or (file, trace)
            if trace is not first_trace and (
                cause := _describe_sentence_mismatch(first_trace, trace)
            ):
                raise InputError(f"{first_file} and {file} are of different sentences: {cause}.")
            traces.append(trace)
        baseline = systems[0].result.name if systems else None
        systems.append(
            measure.evaluate_system(
                name, _move_median_first(traces), references, unit, baseline, raw=raw
            )
        )
        unit = systems[-1].scorer.unit
    # The systems share their sentences, so the reference is valid if it matches any of them.
    if not any(s.scorer.alignment and s.scorer.alignment.has_reference_overlap for s in systems):
        validate_reference_overlap(systems[0].scorer)
    return systems


def write_report_from_paths(
    paths: Sequence[Path],
    output_directory: Path,
    reference_data: ReferenceData | None = None,
    unit: str | None = None,
    raw: bool = False,
) -> dict[str, Any]:
    """Write a report, and return the JSON document of its results.json.

    Each of `paths` is a trace or a directory of traces, and the first is the baseline. If they
    are runs or reports instead, their results are joined.
    """
    TRAIN.require()
    results_paths = list(filter(None, map(stored.find_results, paths)))
    require_writable(output_directory, is_directory=True)
    require_writable(output_directory / stored.RESULTS_NAME, results_paths)
    stored.reject_overwriting_user_files(output_directory)
    reference_data = reference_data or ReferenceData()
    if not results_paths:
        systems = _evaluate_systems(paths, reference_data, unit, raw)
        results = schema.Results(
            title="unflicker report", tests={"test": measure.build_test_set_results(systems)}
        )
        return page.write_report(output_directory, results, {"test": systems})
    if len(results_paths) < len(paths):
        raise InputError(f"{results_paths[0]} is a report. Pass either traces or runs, not both.")
    if unit or raw or reference_data != ReferenceData():
        raise InputError("joined runs are not rescored, so --output is the only valid option.")
    return page.write_report(output_directory, seeds.join_runs(results_paths), {})
