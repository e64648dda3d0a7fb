"""Runs one engine in a separate process, which isolates its environment, load time and memory.

The parent writes a pickled `EngineSetup` and then `(case, sources, options)` requests to standard
input. It reads a `TimingResponse` or an exception for each request from standard output.
"""

import math
import os
import pickle
import re
import resource
import sys
import time
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from unflicker.api.loading import load
from unflicker.common.devices import Devices
from unflicker.common.errors import UnflickerError
from unflicker.decoding.options import Batching, Engine, Precision
from unflicker.decoding.protocol import Translator
from unflicker.marian.binary import MarianOptions, build_device_options
from unflicker.pipelines.benchmark.cases import Case, Timing, time_case
from unflicker.wrappers.ctranslate2.translator import CTranslate2Translator


@dataclass(frozen=True, eq=False)
class EngineSetup:
    """The configuration that is fixed when the process starts."""

    engine: Engine
    model: Path
    precision: Precision
    languages: str | None = None
    source_prefix: str = ""
    label: str = ""
    environment: dict[str, str] = field(default_factory=dict)
    converted_model: Path | None = None  # `model` in the engine's format.
    gpus: tuple[int, ...] = ()
    marian: Path | None = None


@dataclass(frozen=True)
class TimingOptions:
    """The configuration that may change with each request."""

    batch_size: int = 32  # In sentences. Converted to tokens with the mean sentence length.
    parallel_batches: bool = True
    prune: bool = True


@dataclass
class TimingResponse:
    timing: Timing
    load_seconds: float  # The time to load the model and translate one word.
    peak_megabytes: float | None


def _load_marian(setup: EngineSetup, devices: Devices, batching: Batching) -> Translator:
    """Marian is fastest with all threads in one process, and with a model quantized in advance."""
    options: MarianOptions = build_device_options(devices)
    precision = setup.precision
    if setup.converted_model:  # FP32 prevents quantizing it again.
        options["models"], precision = str(setup.converted_model), Precision.FP32
    return load(
        setup.model,
        setup.languages,
        engine=Engine.MARIAN,
        precision=precision,
        devices=devices,
        source_prefix=setup.source_prefix,
        marian=setup.marian,
        batching=batching,
        marian_options=options,
    ).translator


@lru_cache(maxsize=1)
def _load_translator(
    setup: EngineSetup, thread_count: int, parallel_batches: bool
) -> tuple[Translator, float]:
    """Return the translator, and the seconds to load it and translate one word."""
    start_time = time.perf_counter()
    devices = Devices(setup.gpus, thread_count)
    if setup.engine is Engine.MARIAN:
        translator = _load_marian(setup, devices, Batching(1))
    else:
        translator = load(
            setup.converted_model or setup.model,
            setup.languages,
            engine=setup.engine,
            precision=setup.precision,
            devices=devices,
            source_prefix=setup.source_prefix,
            live=not parallel_batches,
        ).translator
    time_case(translator, Case("bulk", beam=1), ["A"], prune=True)
    return translator, time.perf_counter() - start_time


def get_peak_megabytes(engine: Engine) -> float | None:
    if sys.platform != "linux":
        return None
    if engine is Engine.MARIAN:
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    # The ru_maxrss of this process would include the value inherited from its parent.
    match = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(match[1]) / 1024 if match else None


def _handle_request(
    setup: EngineSetup, case: Case, sources: list[str], options: TimingOptions
) -> TimingResponse:
    translator, load_seconds = _load_translator(
        setup, case.threads, options.parallel_batches or case.threads == 1
    )
    token_count = sum(
        len(segment) + 1
        for source in sources
        for segment in translator.vocabulary.encode_segments(source)
    )
    batching = Batching(math.ceil(options.batch_size * token_count / len(sources)))
    if isinstance(translator, CTranslate2Translator):
        translator.batching = batching
    if setup.engine is Engine.MARIAN:
        translator = _load_marian(setup, Devices(setup.gpus, case.threads), batching)
    timing = time_case(translator, case, sources, options.prune)
    if setup.engine is Engine.MARIAN:  # Only Marian reloads the model for every request.
        timing.seconds = max(timing.seconds - load_seconds, timing.seconds / 10)
    return TimingResponse(timing, load_seconds, get_peak_megabytes(setup.engine))


def main() -> None:
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Libraries may print to standard output.
    setup = pickle.load(sys.stdin.buffer)
    while True:  # The parent terminates this process.
        try:
            pickle.dump(_handle_request(setup, *pickle.load(sys.stdin.buffer)), responses)
        except UnflickerError as error:
            pickle.dump(error, responses)
        responses.flush()
