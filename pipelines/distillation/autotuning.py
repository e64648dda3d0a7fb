"""Times worker configurations on a sample of a large job, within 2% of the job's duration."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from unflicker.api.engine_selection import EngineConfig
from unflicker.api.loading import load
from unflicker.common.errors import UnflickerError
from unflicker.common.worker_processes import run_in_processes
from unflicker.decoding.options import Capability, Engine
from unflicker.pipelines.distillation.settings import DistillSettings
from unflicker.pipelines.distillation.worker import translate_shards
from unflicker.pipelines.distillation.worker_config import WorkerConfig, create_default_config

# This is under 2% because a faster configuration, found by the last trial, shortens the job.
TIME_FRACTION = 0.015
# In a smaller job, the start-up of even one trial could take more than that fraction.
_MIN_LINES_PER_CORE, _MIN_LINES_PER_GPU = 150_000, 8_000_000
_SAMPLE_FRACTION = 0.001
_MAX_SAMPLE_LINES = 50_000
_MIN_SPEEDUP = 1.05  # A smaller difference may be noise.
# int8 overflows on some CPUs, and fp16 in some models. Correct engines score 80 or more.
_MIN_BLEU_AGAINST_DEFAULT = 50
_BLEU_SAMPLE_LINES = 500


class _Measurement(NamedTuple):
    lines_per_second: float
    translations: dict[str, str]  # By source line.


def _measure_process(
    model: Path, engine: EngineConfig, settings: DistillSettings, sample: Sequence[str]
) -> Iterator[_Measurement]:
    """Translate `sample` twice in one search and time the second pass, which has no start-up."""
    outputs = translate_shards(load(model, **vars(engine)).translator, [sample, sample], settings)
    (start_time, _), (end_time, translations) = (
        (time.monotonic(), output) for output in outputs if isinstance(output, list)
    )
    yield _Measurement(
        len(sample) / (end_time - start_time), dict(zip(sample, translations, strict=True))
    )


def get_sample_size(lines_per_device: int, base: EngineConfig) -> int:
    """Return the number of lines for a trial, or 0 if the job is too small for trials."""
    devices = base.devices
    min_lines = _MIN_LINES_PER_GPU if devices.gpus else _MIN_LINES_PER_CORE * devices.threads
    sample_size = min(_MAX_SAMPLE_LINES, math.ceil(_SAMPLE_FRACTION * lines_per_device))
    return sample_size if lines_per_device >= min_lines else 0


@dataclass
class Autotuner:
    """Hill-climbs from the default over the engine, the process count and the batch size.

    Trials use one device: `base.devices` is one GPU with its share of the cores, or the CPU.
    """

    model: Path
    base: EngineConfig
    settings: DistillSettings
    sample: Sequence[str]  # Each line must be one segment, so that a pass is one sort window.
    lines_per_device: int
    # Lines per second and device of each configuration that was tried. 0 means that it failed.
    speeds: dict[WorkerConfig, float] = field(default_factory=dict)

    def find_best_config(self, other_engines: Sequence[Engine]) -> WorkerConfig:
        """Values that `settings` specifies are not varied."""
        devices, settings = self.base.devices, self.settings
        self._start_time = time.monotonic()
        self._best_config = create_default_config(self.base.engine, devices, settings)
        try:
            self._default_measurement = self._measure_config(
                self._best_config, timeout_seconds=None
            )
        except UnflickerError:
            return self._best_config  # The workers retry with smaller batches, or report the error.
        self.speeds[self._best_config] = self._default_measurement.lines_per_second
        self._trial_seconds = time.monotonic() - self._start_time
        for engine in other_engines:
            self._try_config(create_default_config(engine, devices, settings))
        if (
            not settings.batch_tokens
            and Capability.TOKEN_BATCHES in self._best_config.engine.capabilities
        ):
            self._climb_field("batch_tokens", maximum=math.inf)
        if not settings.processes and (
            devices.gpus or self._best_config.engine is not Engine.MARIAN
        ):
            self._climb_field("processes", maximum=devices.threads)
        return self._best_config

    def _climb_field(self, name: str, maximum: float) -> None:
        """Double the field `name` of the best configuration while that is faster, then halve it."""
        for factor in (2, 0.5):
            while 1 <= (value := int(getattr(self._best_config, name) * factor)) <= maximum:
                if not self._try_config(replace(self._best_config, **{name: value})):  # type: ignore[arg-type]
                    break

    def _try_config(self, config: WorkerConfig) -> bool:
        """Return whether `config` became the best one."""
        from unflicker.metrics.quality import QualityScorer

        job_seconds = self.lines_per_device / self.speeds[self._best_config]
        remaining_seconds = TIME_FRACTION * job_seconds - (time.monotonic() - self._start_time)
        if config in self.speeds or remaining_seconds < self._trial_seconds:
            return False
        self.speeds[config] = 0
        try:
            speed, translations = self._measure_config(config, remaining_seconds)
        except UnflickerError:
            return False
        expected = self._default_measurement.translations
        lines = [line for line in translations if line in expected][:_BLEU_SAMPLE_LINES]
        scorer = QualityScorer([expected[line] for line in lines])
        if scorer.compute_bleu([translations[line] for line in lines]) >= _MIN_BLEU_AGAINST_DEFAULT:
            self.speeds[config] = speed
        if self.speeds[config] > _MIN_SPEEDUP * self.speeds[self._best_config]:
            self._best_config = config
        return self._best_config == config

    def _measure_config(self, config: WorkerConfig, timeout_seconds: float | None) -> _Measurement:
        part_size = len(self.sample) // config.processes
        tasks = [
            partial(
                _measure_process,
                self.model,
                engine,
                self.settings,
                self.sample[index :: config.processes][:part_size],
            )
            for index, engine in enumerate(config.create_engine_configs(self.base, part_size))
        ]
        speeds, parts = zip(*run_in_processes(tasks, timeout_seconds), strict=True)
        return _Measurement(sum(speeds), dict(chain.from_iterable(map(dict.items, parts))))
