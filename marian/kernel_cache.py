"""One-time JIT compilation of the pymarian wheel's CUDA kernels for GPUs without a cubin."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from unflicker.common.atomic_write import write_lines
from unflicker.common.devices import Devices
from unflicker.common.subprocesses import run_supervised
from unflicker.marian.binary import (
    MarianOptions,
    build_training_device_options,
    find_marian,
    format_flags,
)
from unflicker.marian.commands import create_marian_error
from unflicker.marian.presets import PRESETS, PresetName

# From this compute capability on, the wheel has only PTX, which the driver compiles and caches.
_MIN_PTX_ONLY_CAPABILITY = (9, 0)
_DRIVER_VERSION_PATH = Path("/proc/driver/nvidia/version")


def _run_every_kernel(devices: Devices) -> None:
    """Train a tiny model for one update. Its validation runs the kernels of beam search."""
    options: MarianOptions = {
        **PRESETS[PresetName.TINY].options,
        "train-sets": ["text", "text"],
        "valid-sets": ["text", "text"],
        "valid-metrics": "bleu",
        "after": "1u",
        "beam-size": 2,
        "transformer-dropout": 0.1,
        "workspace": 128,
        **build_training_device_options(devices, None),
    }
    with tempfile.TemporaryDirectory() as directory:
        write_lines(Path(directory, "text"), ["a b c", "c b a"])
        exit_status, output = run_supervised(
            [*find_marian(), "train", *format_flags(options)], Path(directory)
        )
    if exit_status:
        raise create_marian_error(exit_status, output.splitlines())


def compile_kernels(
    devices: Devices, build_directory: Path | None, log: Callable[[str], None]
) -> None:
    """Fill the driver's cache before Marian starts on `devices`, unless that was done already.

    Without the lock, all workers and all jobs that share the cache would compile at the same time.
    A custom Marian in `build_directory` is assumed to need no JIT compilation.
    """
    cache_directory = Path(os.environ.get("CUDA_CACHE_PATH") or Path.home() / ".nv/ComputeCache")
    for gpu, capability in devices.get_capabilities().items():
        if build_directory or capability < _MIN_PTX_ONLY_CAPABILITY:
            continue
        driver_version = _DRIVER_VERSION_PATH.read_text() if _DRIVER_VERSION_PATH.exists() else ""
        key = sha256(f"{version('pymarian')} {capability} {driver_version}".encode()).hexdigest()[
            :16
        ]
        marker_path = cache_directory / f"marian-{key}.compiled"
        if marker_path.exists():
            continue
        log(
            f"Compiling Marian's CUDA kernels for GPU {gpu}, which can take minutes. Later runs "
            f"and other jobs reuse them from {cache_directory}."
        )
        # If the cache is not writable, each Marian process compiles its own kernels.
        with suppress(OSError), FileLock(marker_path.with_suffix(".lock")):
            if not marker_path.exists():
                _run_every_kernel(Devices((gpu,)))
                marker_path.touch()
