"""The systems that `bench --audio` times. Each generator runs in a process of its own."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unflicker.api.loading import load
from unflicker.asr.media_source import MediaSource
from unflicker.asr.spectrogram import Samples
from unflicker.common.devices import Devices
from unflicker.decoding.asr_protocol import SAMPLE_RATE
from unflicker.decoding.options import Engine
from unflicker.formats.traces.trace import Update
from unflicker.pipelines.benchmark.engine_worker import get_peak_megabytes

_CHUNKS_PER_SECOND = 50
# The baseline's live pass is over this much audio, about the mean length of unflicker's window.
_BASELINE_WINDOW_SECONDS = 6
# Passes cost about the same, so only one in this many is run.
_BASELINE_SAMPLING_INTERVAL = 15
_GREEDY = {"beam_size": 1, "without_timestamps": True, "condition_on_previous_text": False}
# Each has faster-whisper's `transcribe` keywords. A `batch_size` selects its batched pipeline.
FILE_SETTINGS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "greedy": _GREEDY | {"temperature": 0, "vad_filter": True},
    "greedy, batched": _GREEDY | {"batch_size": 8},
}


@dataclass(frozen=True)
class AudioSetup:
    model: Path | str
    languages: str | None
    asr_model: str
    devices: Devices


class Measurement(NamedTuple):
    """The cost of one recording, without loading the models."""

    seconds: float  # Wall time for a file, and the CPU time of all threads for live audio.
    peak_megabytes: float | None
    transcript: str | None = None
    updates: list[Update] | None = None  # Timed by their arrival, on the audio's clock.


def read_samples(path: Path) -> Samples:
    return np.concatenate([np.zeros(0, np.float32), *MediaSource(str(path), print)])


def _play_samples(samples: Samples, start_time: float) -> Iterator[Samples]:
    step = SAMPLE_RATE // _CHUNKS_PER_SECOND
    for start in range(0, len(samples), step):
        time.sleep(max(0, start_time + (start + step) / SAMPLE_RATE - time.monotonic()))
        yield samples[start : start + step]


def measure_unflicker(setup: AudioSetup, path: Path, is_live: bool) -> Iterator[Measurement]:
    """Caption the recording, as a file or at the speed of speech. This includes the translation."""
    model = load(
        setup.model,
        setup.languages,
        engine=Engine.CTRANSLATE2 if setup.devices.gpus else None,
        devices=setup.devices,
        live=True,
    )
    caption_audio = partial(model.caption_audio, recogniser=setup.asr_model, policy="steady")
    samples = read_samples(path)
    list(caption_audio(samples[: _BASELINE_WINDOW_SECONDS * SAMPLE_RATE]))
    clock: Callable[[], float] = time.process_time if is_live else time.monotonic
    clock_start, start_time = clock(), time.monotonic()
    updates = [
        replace(update, time=time.monotonic() - start_time, compute_seconds=None)
        for update in caption_audio(_play_samples(samples, start_time) if is_live else path)
    ]
    seconds, corrected_ids = clock() - clock_start, {update.corrects for update in updates}
    sentences = (update for update in updates if update.final and update.id not in corrected_ids)
    transcript = " ".join(u.source for u in sorted(sentences, key=lambda u: u.start or 0))
    yield Measurement(
        seconds, get_peak_megabytes(Engine.NATIVE), transcript, updates if is_live else None
    )


def measure_faster_whisper(
    setup: AudioSetup, directory: Path, language: str | None, path: Path, settings: str | None
) -> Iterator[Measurement]:
    """Transcribe the recording with one of FILE_SETTINGS, or else live, with a pass each second.

    Unlike unflicker's, these times exclude decoding the audio file.
    """
    from faster_whisper import BatchedInferencePipeline

    from unflicker.wrappers.whisper.engine import load_whisper_model

    model, samples = load_whisper_model(directory, setup.devices), read_samples(path)

    def transcribe(audio: Samples, keywords: dict[str, Any]) -> str:
        pipeline = BatchedInferencePipeline(model) if "batch_size" in keywords else model
        segments, _ = pipeline.transcribe(audio, language=language, **keywords)
        return "".join(segment.text for segment in segments)

    transcribe(samples[:SAMPLE_RATE], live_keywords := _GREEDY | {"temperature": 0})
    if settings:
        start_time = time.monotonic()
        transcript = transcribe(samples, FILE_SETTINGS[settings])
        yield Measurement(
            time.monotonic() - start_time, get_peak_megabytes(Engine.CTRANSLATE2), transcript
        )
        return
    starts = range(0, len(samples), _BASELINE_SAMPLING_INTERVAL * SAMPLE_RATE)
    start_time = time.process_time()
    for start in starts:
        transcribe(samples[start : start + _BASELINE_WINDOW_SECONDS * SAMPLE_RATE], live_keywords)
    seconds_per_pass = (time.process_time() - start_time) / len(starts)
    yield Measurement(
        seconds_per_pass * len(samples) / SAMPLE_RATE, get_peak_megabytes(Engine.CTRANSLATE2)
    )
