"""The engine, batch size and process count with which a machine translates shards."""

from dataclasses import dataclass, replace

from unflicker.api.engine_selection import EngineConfig
from unflicker.common.devices import Devices
from unflicker.decoding.options import Batching, Capability, Engine
from unflicker.pipelines.distillation.settings import DistillSettings

# `Batching.for_devices` returns the batch size for a GPU with this much memory.
_REFERENCE_GPU_BYTES = 16 << 30
# One process leaves the GPU idle during the CPU part of each search step. Several fill those gaps.
_MAX_DEFAULT_PROCESSES_PER_GPU = 4


@dataclass(frozen=True)
class WorkerConfig:
    """The field names are keys of the stored trial results."""

    engine: Engine
    batch_tokens: int  # The native engine ignores this.
    processes: int  # Per GPU, or on the CPU in total.

    def describe(self, devices: Devices) -> str:
        processes = f"{self.processes} process{'es' * (self.processes > 1)}"
        has_batches = Capability.TOKEN_BATCHES in self.engine.capabilities
        batch = f", {self.batch_tokens:,} tokens per batch" if has_batches else ""
        return f"{self.engine.value}, {processes}{' per GPU' * bool(devices.gpus)}{batch}"

    def create_engine_configs(self, base: EngineConfig, sort_window: int) -> list[EngineConfig]:
        """Return the arguments of `load` for each worker process on `base.devices`."""
        batching = Batching(self.batch_tokens, sort_window)
        gpus, thread_count = base.devices.gpus, base.devices.threads
        devices = [Devices((gpu,)) for gpu in gpus * self.processes] or [
            Devices((), max(1, (thread_count + index) // self.processes))
            for index in range(self.processes)
        ]
        return [
            replace(base, engine=self.engine, devices=worker_devices, batching=batching)
            for worker_devices in devices
        ]


def create_default_config(
    engine: Engine, devices: Devices, settings: DistillSettings
) -> WorkerConfig:
    """Return the values of `settings`, completed with starting values for `devices`."""
    batch_tokens = Batching.for_devices(devices).max_tokens
    if not devices.gpus:
        processes = devices.threads if engine is Engine.MARIAN else 1  # Marian gets one thread.
    else:
        memory_ratio = (devices.get_free_gpu_bytes() or _REFERENCE_GPU_BYTES) / _REFERENCE_GPU_BYTES
        cores_per_gpu = devices.threads // len(devices.gpus)
        max_processes = min(_MAX_DEFAULT_PROCESSES_PER_GPU, cores_per_gpu, round(memory_ratio))
        processes = settings.processes or max(1, max_processes)
        batch_tokens = max(100, int(round(batch_tokens * memory_ratio / processes, -2)))
    return WorkerConfig(
        engine, settings.batch_tokens or batch_tokens, settings.processes or processes
    )
