"""Times captions from speech beside faster-whisper, recording by recording."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import numpy as np

from unflicker.api.loading import load
from unflicker.common.errors import InputError
from unflicker.common.progress import Progress
from unflicker.common.worker_processes import run_in_processes
from unflicker.decoding.asr_protocol import SAMPLE_RATE
from unflicker.evaluation.evaluate import evaluate
from unflicker.formats.text_io import read_text
from unflicker.formats.traces.trace import Trace, Update
from unflicker.metrics.word_error_rate import count_word_errors
from unflicker.models.whisper_checkpoint import find_whisper_model
from unflicker.pipelines.benchmark.api import MachineInfo, collect_machine_info
from unflicker.pipelines.benchmark.audio_systems import (
    FILE_SETTINGS,
    AudioSetup,
    Measurement,
    measure_faster_whisper,
    measure_unflicker,
    read_samples,
)
from unflicker.pipelines.benchmark.engine_process import (
    AVX2_ENVIRONMENT,
    format_variables,
    list_ctranslate2_backends,
)

AUDIO_KINDS = ("live", "file")
_Task = Callable[[], Iterable[Measurement]]


@dataclass(frozen=True)
class AudioResult:
    recording: str  # A file name, or "all".
    kind: str
    system: str
    seconds_per_second: float  # Of CPU time if `kind` is live, and otherwise of wall time.
    speedup: float  # Of unflicker over this system.
    word_error_rate: float | None
    lag_seconds: float | None  # From speech to the translated caption, including computation.
    peak_megabytes: float | None


@dataclass(frozen=True)
class AudioResults:
    machine: MachineInfo
    asr_model: str
    threads: int
    baseline_backend: str
    rows: list[AudioResult]


@dataclass(frozen=True)
class _Recording:
    """Files beside `talk.opus` add metrics: talk.en for WER, and talk.OStt with talk.de for lag."""

    path: Path
    seconds: float
    languages: Sequence[str]

    def _find_sidecar(self, suffixes: Sequence[str]) -> Path | None:
        return next(
            filter(Path.is_file, (self.path.with_suffix(f".{suffix}") for suffix in suffixes)), None
        )

    def count_word_errors(self, transcript: str | None) -> tuple[int, int]:
        reference = self._find_sidecar([*self.languages[:1], "txt"])
        return (
            count_word_errors(transcript, read_text(reference))
            if reference and transcript is not None
            else (0, 0)
        )

    def measure_lag(self, updates: list[Update] | None) -> float | None:
        word_times, reference = self._find_sidecar(["OStt"]), self._find_sidecar(self.languages[1:])
        if not (updates and word_times and reference):
            return None
        by_sentence = groupby(sorted(updates, key=attrgetter("id")), attrgetter("id"))
        trace = Trace([list(sentence) for _, sentence in by_sentence])
        return float(
            evaluate(trace, reference, transcript=word_times, resegment=True)["lag_seconds"]
        )


def _summarize(
    name: str,
    kind: str,
    recordings: Sequence[_Recording],
    systems: Mapping[str, Mapping[Path, Measurement]],
) -> Iterable[AudioResult]:
    """Pool `recordings`. Lag is their mean, weighted by duration."""
    own_seconds = sum(systems["unflicker"][recording.path].seconds for recording in recordings)
    for system, measurements in systems.items():
        pairs = [(recording, measurements[recording.path]) for recording in recordings]
        seconds = sum(measurement.seconds for _, measurement in pairs)
        error_count, word_count = np.sum(
            [r.count_word_errors(m.transcript) for r, m in pairs], axis=0
        ).tolist()
        lags = [(lag, r.seconds) for r, m in pairs if (lag := r.measure_lag(m.updates)) is not None]
        yield AudioResult(
            name,
            kind,
            system,
            seconds / sum(recording.seconds for recording in recordings),
            seconds / own_seconds,
            error_count / word_count if word_count else None,
            sum(lag * weight for lag, weight in lags) / sum(weight for _, weight in lags)
            if lags
            else None,
            max((m.peak_megabytes for _, m in pairs if m.peak_megabytes), default=None),
        )


def _run_task(task: _Task, variables: Mapping[str, str]) -> Measurement:
    [measurement] = run_in_processes([task], variables=variables)
    return measurement


def run_audio_benchmark(
    setup: AudioSetup,
    paths: Sequence[Path],
    kinds: Sequence[str],
    includes_baseline: bool,
    restrict_to_avx2: bool,
    progress: Progress,
) -> AudioResults:
    """The live case takes as long as the recordings last."""
    model = load(setup.model, setup.languages, threads=1)
    asr_model = model.configure_asr(setup.asr_model).load_model()
    language = model.source_language and asr_model.get_language_code(model.source_language)
    recordings = [
        _Recording(path, len(read_samples(path)) / SAMPLE_RATE, model.languages)
        for path in dict.fromkeys(paths)
    ]
    if empty := [recording.path for recording in recordings if not recording.seconds]:
        raise InputError(f"{empty[0]} has no audio to time.")
    environment = AVX2_ENVIRONMENT if restrict_to_avx2 else {}
    measure_baseline = partial(
        measure_faster_whisper, setup, find_whisper_model(setup.asr_model), language
    )
    backend: dict[str, str] = {}
    if includes_baseline and not setup.devices.gpus:
        shortest = min(recordings, key=attrgetter("seconds")).path
        backend = min(
            list_ctranslate2_backends(environment),
            key=lambda variables: (
                _run_task(
                    partial(measure_baseline, shortest, None), environment | variables
                ).seconds
            ),
        )
    rows: list[AudioResult] = []
    for kind in kinds:
        systems: dict[str, dict[Path, Measurement]] = {}
        for index, recording in enumerate(recordings):
            progress.update(index, len(recordings), f"{kind}, {recording.path.name}")
            tasks: dict[str, _Task] = {
                "unflicker": partial(measure_unflicker, setup, recording.path, kind == "live")
            }
            for settings in (
                (FILE_SETTINGS if kind == "file" else [None]) if includes_baseline else ()
            ):
                tasks[f"faster-whisper, {settings or 'one pass a second'}"] = partial(
                    measure_baseline, recording.path, settings
                )
            for system, task in tasks.items():
                systems.setdefault(system, {})[recording.path] = _run_task(
                    task, environment | backend
                )
            rows += _summarize(recording.path.name, kind, [recording], systems)
        if len(recordings) > 1:
            rows += _summarize("all", kind, recordings, systems)
    return AudioResults(
        collect_machine_info(restrict_to_avx2),
        setup.asr_model,
        setup.devices.threads,
        format_variables(backend),
        rows,
    )
