"""Samples the utilization of GPUs with nvidia-smi."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean
from threading import Thread

from unflicker.common.devices import Devices, get_pci_bus_id
from unflicker.common.subprocesses import spawn_supervised

_INTERVAL_MS = 200


class UtilizationLog:
    def __init__(self) -> None:
        self.samples: list[tuple[float, float]] = []  # Monotonic time, and fraction of time busy.

    def compute_mean(self, start_time: float, end_time: float) -> float | None:
        values = [value for time, value in self.samples if start_time <= time <= end_time]
        return fmean(values) if values else None


@contextmanager
def record_utilization(devices: Devices) -> Iterator[UtilizationLog]:
    """Without GPUs the log stays empty."""
    log = UtilizationLog()
    if not devices.gpus:
        yield log
        return
    command = [
        "nvidia-smi",
        f"--id={','.join(map(get_pci_bus_id, devices.gpus))}",
        "--query-gpu=utilization.gpu",
        "--format=csv,noheader,nounits",
        f"--loop-ms={_INTERVAL_MS}",
    ]
    with spawn_supervised(command, stdout=subprocess.PIPE) as process:
        pipe, process.stdout = process.stdout, None
        assert pipe

        def read_samples() -> None:
            with pipe:
                for line in filter(str.isdecimal, map(str.strip, pipe)):  # MIG reports "[N/A]".
                    log.samples.append((time.monotonic(), int(line) / 100))

        Thread(target=read_samples, daemon=True).start()
        yield log
