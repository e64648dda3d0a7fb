"""Times every engine on the same sentences, in interleaved rounds."""

import math
import platform
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from unflicker.api.loading import load
from unflicker.bias_decoder.loading import get_default_instruction_set
from unflicker.bias_decoder.translator import NativeTranslator
from unflicker.common.devices import count_cpu_cores, count_visible_gpus
from unflicker.common.errors import InputError, UnflickerError
from unflicker.common.progress import Progress
from unflicker.decoding.options import Engine, Precision
from unflicker.metrics.quality import QualityScorer
from unflicker.pipelines.benchmark.cases import (
    MIN_SENTENCE_COUNTS,
    STREAM_COUNT,
    Case,
    SentenceSampler,
    Timing,
    time_case,
)
from unflicker.pipelines.benchmark.engine_process import (
    AVX2_ENVIRONMENT,
    EngineProcess,
    list_candidate_setups,
)
from unflicker.pipelines.benchmark.engine_worker import EngineSetup, TimingOptions, TimingResponse

_PROBE_SENTENCES = 4
_MAX_GEMM_ROWS = 96  # GEMM throughput does not increase with more rows.
# A setup below this fraction of the best BLEU has incorrect output. On a few difficult sentences,
# correct setups differ by half, and excluding one would overstate unflicker's speedup.
_MIN_BLEU_FRACTION = 0.1
UNPRUNED_NAME = "unflicker, unpruned"
# The released --json keys of the fields that have other names.
_JSON_KEYS = {
    "instruction_set": "cpu_path",
    "core_count": "cores",
    "gpu_count": "gpus",
    "sentence_count": "sentences",
    "has_enough_samples": "is_enough",
    "speedup": "our_speedup",
    "gemm_bound_fraction": "share_of_limit",
}


def _serialize_fields(result: "MachineInfo | EngineResult") -> dict[str, Any]:
    return {_JSON_KEYS.get(name, name): value for name, value in vars(result).items()}


@dataclass(frozen=True)
class MachineInfo:
    cpu: str
    core_count: int
    instruction_set: str
    gpu_count: int
    versions: dict[str, str]  # By package name.


@dataclass(frozen=True)
class EngineResult:
    """The measurements of one engine in one case."""

    case: Case
    engine: str
    settings: str
    sentence_count: int
    has_enough_samples: bool
    seconds: float
    updates_per_second: float
    tokens_per_second: float
    median_ms: float | None  # The latency of an update, in the live kinds.
    p99_ms: float | None
    speedup: float  # Of unflicker over this engine.
    speedup_by_round: list[float]
    bleu: float
    gemm_bound_fraction: float | None  # The time of the GEMMs alone, divided by `seconds`.
    load_seconds: float
    peak_megabytes: float | None


@dataclass(frozen=True)
class BenchResults:
    model: str
    machine: MachineInfo
    has_references: bool  # If false, BLEU is computed against unflicker's output.
    rows: list[EngineResult]  # In each case, unflicker is first.

    def to_json(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "machine": _serialize_fields(self.machine),
            "bleu_against": "the reference" if self.has_references else "our own output",
            "rows": [
                asdict(row.case) | _serialize_fields(row) | {"case": str(row.case)}
                for row in self.rows
            ],
        }


@dataclass(frozen=True)
class BenchSettings:
    baselines: Sequence[Engine]
    cases: Sequence[Case]
    seconds: float = 90  # The target duration of all rounds. Minimum sample sizes may exceed it.
    round_count: int = 3
    restrict_to_avx2: bool = False
    marian: Path | None = None
    languages: str | None = None
    source_prefix: str = ""
    include_unpruned: bool = False  # Also time the native decoder without pruning.


@dataclass
class _TimedEngine:
    """An engine with fixed options, and its response in each round of one case."""

    process: EngineProcess
    name: str
    options: TimingOptions
    responses: list[TimingResponse] = field(default_factory=list)

    def measure_case(self, case: Case, sources: Sequence[str]) -> TimingResponse:
        options = self.options
        if case.kind == "bulk" and options.parallel_batches:  # Every thread must get a batch.
            options = replace(
                options, batch_size=min(options.batch_size, math.ceil(len(sources) / case.threads))
            )
        return self.process.measure_case(case, sources, options)

    @property
    def total(self) -> Timing:
        return sum((response.timing for response in self.responses), Timing())


class _Benchmark:
    def __init__(
        self,
        model: Path,
        sources: Sequence[str],
        references: Sequence[str] | None,
        settings: BenchSettings,
    ) -> None:
        self._model, self._sources, self._references = model, sources, references
        self._settings, self._sampler = settings, SentenceSampler(sources)
        self._get_native_translator = cache(self._load_native_translator)
        self._get_native_translator(Precision.INT8)  # Reject an invalid model or direction early.

    def _load_native_translator(self, precision: Precision) -> NativeTranslator:
        translator = load(
            self._model,
            self._settings.languages,
            engine=Engine.NATIVE,
            precision=precision,
            threads=1,
            source_prefix=self._settings.source_prefix,
        ).translator
        assert isinstance(translator, NativeTranslator)
        return translator

    def start_fastest_setup(self, setups: Sequence[EngineSetup], stack: ExitStack) -> EngineProcess:
        """Return a process for the fastest of `setups` that has correct output."""
        processes = [stack.enter_context(EngineProcess(setup)) for setup in setups]
        if len(processes) == 1:
            return processes[0]
        case = Case("bulk", precision=setups[0].precision)
        sources = self._sampler.select_typical(_PROBE_SENTENCES)
        native = time_case(self._get_native_translator(Precision.INT8), case, sources, prune=True)
        scorer, timings = QualityScorer(native.translations), dict[EngineProcess, Timing]()
        for process in processes:
            try:
                timings[process] = process.measure_case(case, sources, TimingOptions()).timing
            except UnflickerError:
                if not timings and process is processes[-1]:
                    raise
        bleus = {key: scorer.compute_bleu(timing.translations) for key, timing in timings.items()}
        min_bleu = max(bleus.values()) * _MIN_BLEU_FRACTION
        fastest = min(
            (process for process, bleu in bleus.items() if bleu >= min_bleu),
            key=lambda process: timings[process].seconds,
        )
        for process in processes:
            if process is not fastest:
                process.close()
        return fastest

    def _select_options(self, case: Case, process: EngineProcess) -> tuple[_TimedEngine, float]:
        """Return the engine with its fastest options, and its seconds per typical sentence."""
        candidates = [
            _TimedEngine(process, process.name, options)
            for options in process.list_candidate_options(case)
        ]
        batch_size = max(engine.options.batch_size for engine in candidates)
        sources = self._sampler.select_typical(
            1 if case.is_one_stream else STREAM_COUNT if case.kind == "streams" else batch_size
        )
        trials = [
            (engine, engine.measure_case(case, sources).timing.seconds / len(sources))
            for engine in candidates
        ]
        return min(trials, key=lambda trial: trial[1])

    def _measure_gemm_bound(self, case: Case, timing: Timing) -> float:
        """Return the seconds of the GEMMs alone, with full beams and no reuse between updates."""
        tokens_per_update = max(1, round(timing.source_tokens / timing.update_count))
        batch_sizes = {"live": 1, "steady": 1, "streams": max(1, STREAM_COUNT // case.threads)}
        batch_size, seconds = batch_sizes.get(case.kind, _MAX_GEMM_ROWS), 0.0
        translator = self._get_native_translator(case.precision)
        for total_rows, rows_per_sentence, is_decoder in (
            (timing.output_tokens * case.beam, case.beam, True),
            (timing.source_tokens, tokens_per_update, False),
        ):
            gemm_rows = min(rows_per_sentence * batch_size, _MAX_GEMM_ROWS)
            seconds += (
                total_rows / gemm_rows * translator.measure_gemm_seconds(gemm_rows, is_decoder)
            )
        return seconds / case.threads

    def measure_case(
        self, case: Case, processes: Sequence[EngineProcess], target_seconds: float
    ) -> Iterator[EngineResult]:
        """Yield a result for each of `processes` that supports `case`. The first is unflicker."""
        trials = [
            self._select_options(case, process)
            for process in processes
            if process.supports_case(case)
        ]
        engines = [engine for engine, _ in trials]
        native = engines[0]
        if self._settings.include_unpruned and case.precision is Precision.INT8 and case.beam > 1:
            unpruned = _TimedEngine(native.process, UNPRUNED_NAME, TimingOptions(prune=False))
            engines.insert(1, unpruned)
        min_count = MIN_SENTENCE_COUNTS[case.kind]
        count = max(min_count, int(target_seconds / sum(seconds for _, seconds in trials)))
        batch_size = max(engine.options.batch_size for engine in engines) * case.threads
        rounds = self._sampler.select_rounds(
            count, self._settings.round_count, batch_size if case.kind == "bulk" else 1
        )
        for round_indices in rounds:
            for engine in engines:
                engine.responses.append(
                    engine.measure_case(case, [self._sources[index] for index in round_indices])
                )

        indices = list(chain.from_iterable(rounds))
        references = [self._references[index] for index in indices] if self._references else None
        scorer = QualityScorer(references or native.total.translations)
        for engine in engines:
            timing, setup = engine.total, engine.process.setup
            median_ms, p99_ms = (
                np.percentile(timing.latencies, [50, 99]) * 1000
                if timing.latencies
                else (None, None)
            )
            has_bound = not setup.gpus and not self._settings.restrict_to_avx2
            yield EngineResult(
                case=case,
                engine=engine.name,
                settings=_describe_settings(setup, case, engine.options),
                sentence_count=len(indices),
                has_enough_samples=len(set(indices)) >= min_count,
                seconds=timing.seconds,
                updates_per_second=timing.update_count / timing.seconds,
                tokens_per_second=timing.output_tokens / timing.seconds,
                median_ms=median_ms,
                p99_ms=p99_ms,
                speedup=timing.seconds / native.total.seconds,
                speedup_by_round=[
                    response.timing.seconds / native.responses[index].timing.seconds
                    for index, response in enumerate(engine.responses)
                ],
                bleu=scorer.compute_bleu(timing.translations),
                gemm_bound_fraction=(
                    self._measure_gemm_bound(case, timing) / timing.seconds if has_bound else None
                ),
                load_seconds=engine.responses[-1].load_seconds,
                peak_megabytes=engine.responses[-1].peak_megabytes,
            )


def _describe_settings(setup: EngineSetup, case: Case, options: TimingOptions) -> str:
    if setup.engine is Engine.NATIVE:
        return ""
    batch = "" if case.is_one_stream else f"batch {options.batch_size}"
    threading = "threads share a batch" if case.threads > 1 and not options.parallel_batches else ""
    return ", ".join(filter(None, [setup.label, batch, threading]))


def collect_machine_info(restrict_to_avx2: bool) -> MachineInfo:
    path = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", path.read_text()) if path.exists() else None
    versions = {}
    for package in ("unflicker", "ctranslate2", "pymarian", "faster-whisper"):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return MachineInfo(
        match[1] if match else platform.machine(),
        count_cpu_cores(),
        "avx2" if restrict_to_avx2 else get_default_instruction_set(),
        count_visible_gpus(),
        versions,
    )


def run_benchmark(
    model: Path,
    sources: Sequence[str],
    references: Sequence[str] | None,
    settings: BenchSettings,
    progress: Progress,
) -> BenchResults:
    """Time each case on a sample of `sources` that is stratified by length."""
    if not sources:
        raise InputError("--input has no sentence to time.")
    benchmark = _Benchmark(model, sources, references, settings)
    cases, gpus = settings.cases, tuple(range(count_visible_gpus()))
    with ExitStack() as stack:
        temporary_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        processes, rows = [], list[EngineResult]()
        for precision in dict.fromkeys(case.precision for case in cases):
            native = EngineSetup(
                Engine.NATIVE,
                model,
                precision,
                settings.languages,
                settings.source_prefix,
                environment=AVX2_ENVIRONMENT if settings.restrict_to_avx2 else {},
                marian=settings.marian,
            )
            baselines = [replace(native, engine=engine) for engine in settings.baselines]
            gpu_baselines = [replace(setup, gpus=gpus) for setup in baselines if gpus]
            for setup in (native, *baselines, *gpu_baselines):
                processes.append(
                    benchmark.start_fastest_setup(
                        list_candidate_setups(setup, temporary_directory), stack
                    )
                )
        for index, case in enumerate(cases):
            progress.update(index, len(cases), str(case))
            rows += benchmark.measure_case(case, processes, settings.seconds / len(cases))
    return BenchResults(
        str(model), collect_machine_info(settings.restrict_to_avx2), bool(references), rows
    )
