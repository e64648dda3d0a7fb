"""Translates shards on one machine: the local one, or the node of a Slurm job."""

import json
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path

from filelock import FileLock

from unflicker.api.engine_selection import EngineConfig, list_bulk_engines
from unflicker.common.atomic_write import write_json
from unflicker.common.devices import Devices
from unflicker.common.iterables import sample_reservoir
from unflicker.common.limits import MAX_SEGMENT_TOKENS
from unflicker.common.progress import Progress
from unflicker.common.worker_processes import run_in_processes
from unflicker.decoding.options import Engine
from unflicker.marian.kernel_cache import compile_kernels
from unflicker.pipelines.distillation import autotuning
from unflicker.pipelines.distillation.settings import DistillSettings
from unflicker.pipelines.distillation.shards import Shards
from unflicker.pipelines.distillation.worker import Worker
from unflicker.pipelines.distillation.worker_config import WorkerConfig, create_default_config
from unflicker.pipelines.steps.fingerprint import compute_fingerprint

TRIAL_RESULT_PATTERN = "trials-*.json"
_MIN_SORT_WINDOW = 1000
_MAX_SAMPLED_SHARDS = 20


@dataclass
class Node:
    shards: Shards
    model: Path
    engine: EngineConfig
    settings: DistillSettings
    progress: Progress
    node_count: int = 1  # The number of machines or jobs that share `shards`.

    def translate_missing_shards(self) -> None:
        if self.engine.engine is Engine.MARIAN:
            compile_kernels(self.engine.devices, self.engine.marian, self.progress.log_message)
        sort_window = max(self.settings.shard_size, _MIN_SORT_WINDOW)
        engines = self._select_config().create_engine_configs(self.engine, sort_window)
        worker_count = len(engines) * self.node_count
        tasks = [
            Worker(
                self.shards, self.model, engine, self.settings, worker_count
            ).translate_missing_shards
            for engine in engines[: len(self.shards.list_missing())]
        ]
        line_count, done_count = self.shards.count_missing_lines(), 0
        for increment in tasks[0]() if len(tasks) == 1 else run_in_processes(tasks):
            done_count += increment
            self.progress.update(min(done_count, line_count), line_count, unit="sentences")

    def _select_config(self) -> WorkerConfig:
        """Return the result of earlier trials on equal hardware, of new trials, or the default."""
        devices, settings = self.engine.devices, self.settings
        device_count = (len(devices.gpus) or 1) * self.node_count
        lines_per_device = self.shards.count_missing_lines() // device_count
        single_device = Devices(
            devices.gpus[:1], max(1, devices.threads // (len(devices.gpus) or 1))
        )
        hardware = [list(single_device.get_capabilities().values()), single_device.threads]
        key = compute_fingerprint(
            [hardware, settings.engine, settings.batch_tokens, settings.processes]
        )
        path = self.shards.directory / TRIAL_RESULT_PATTERN.replace("*", key[:12])
        # Other jobs wait for the trials of the first.
        with FileLock(path.with_suffix(".lock")):
            base = replace(self.engine, devices=single_device)
            if not path.exists() and (size := autotuning.get_sample_size(lines_per_device, base)):
                self._run_trials(base, size, lines_per_device, path)
        if not path.exists():
            return create_default_config(self.engine.engine, devices, settings)
        stored = json.loads(path.read_bytes())
        self.progress.log_message(stored["summary"])
        return WorkerConfig(**stored["config"] | {"engine": Engine(stored["config"]["engine"])})

    def _run_trials(
        self, base: EngineConfig, sample_size: int, lines_per_device: int, result_path: Path
    ) -> None:
        self.progress.log_message("distill: timing engines, batch sizes and process counts.")
        # A corpus may be sorted by length, so the sample comes from all parts of it.
        indices = sample_reservoir(self.shards.list_missing(), _MAX_SAMPLED_SHARDS, seed=1)
        lines = chain.from_iterable(map(self.shards.read_source_lines, indices))
        # No character is more than one token, so these lines are one segment each.
        single_segments = (
            line for line in lines if 0 < len(line.partition("\t")[0]) < MAX_SEGMENT_TOKENS
        )
        tuner = autotuning.Autotuner(
            self.model,
            base,
            self.settings,
            sample_reservoir(single_segments, sample_size, seed=1),
            lines_per_device,
        )
        engines = [] if self.settings.engine else list_bulk_engines(self.model, base.devices)
        best = tuner.find_best_config([engine for engine in engines if engine is not base.engine])
        if not tuner.speeds:
            return
        default_speed = next(iter(tuner.speeds.values()))
        summary = (
            f"distill: using {best.describe(base.devices)}. It was the fastest of "
            f"{len(tuner.speeds)} trials, at {tuner.speeds[best] / default_speed:.2f} times the "
            "speed of the default."
        )
        trials = [
            asdict(config) | {"lines_per_second": speed} for config, speed in tuner.speeds.items()
        ]
        write_json(result_path, {"config": asdict(best), "summary": summary, "trials": trials})
