"""Detection and selection of CPUs and GPUs, and queries of their memory."""

import ctypes
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from unflicker.common.errors import InputError

# CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR in the CUDA driver API.
_MAJOR_ATTRIBUTE, _MINOR_ATTRIBUTE = 75, 76


def count_cpu_cores() -> int:
    """Return the number of cores in this process's affinity mask (see Slurm and taskset)."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def get_memory_limit_bytes() -> int:
    """Return the minimum of the physical memory, the cgroup limit and the Slurm allocation."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    megabytes = int(os.environ.get("SLURM_MEM_PER_NODE", 0))
    megabytes = megabytes or int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * count_cpu_cores()
    return min(filter(None, [*limits, megabytes << 20]))


def _load_cuda_driver() -> ctypes.CDLL | None:
    """Return the initialized CUDA driver, or None. It respects CUDA_VISIBLE_DEVICES."""
    with suppress(OSError):
        driver = ctypes.CDLL("libcuda.so.1")
        return None if driver.cuInit(0) else driver
    return None


def _query_integer(function: Callable[..., int], *arguments: int) -> int:
    value = ctypes.c_int()
    function(ctypes.byref(value), *arguments)
    return value.value


def list_gpu_capabilities() -> list[tuple[int, int]]:
    """Return the compute capability of each visible GPU, such as (9, 0) for an H100."""
    if not (driver := _load_cuda_driver()):
        return []
    gpu_count = _query_integer(driver.cuDeviceGetCount)
    handles = (_query_integer(driver.cuDeviceGet, gpu) for gpu in range(gpu_count))
    get_attribute = partial(_query_integer, driver.cuDeviceGetAttribute)
    return [
        (get_attribute(_MAJOR_ATTRIBUTE, handle), get_attribute(_MINOR_ATTRIBUTE, handle))
        for handle in handles
    ]


def get_free_gpu_bytes(gpu: int) -> int | None:
    """Return the free memory of `gpu`, or None if this machine cannot query it."""
    if not (driver := _load_cuda_driver()):
        return None
    handle, context = _query_integer(driver.cuDeviceGet, gpu), ctypes.c_void_p()
    if driver.cuCtxCreate_v2(ctypes.byref(context), 0, handle):
        return None
    free_bytes, total_bytes = ctypes.c_size_t(), ctypes.c_size_t()
    driver.cuMemGetInfo_v2(ctypes.byref(free_bytes), ctypes.byref(total_bytes))
    driver.cuCtxDestroy_v2(context)
    return free_bytes.value


def get_pci_bus_id(gpu: int) -> str:
    """Return the identifier of `gpu` for nvidia-smi, which ignores CUDA_VISIBLE_DEVICES."""
    driver, bus_id = _load_cuda_driver(), ctypes.create_string_buffer(32)
    assert driver
    driver.cuDeviceGetPCIBusId(bus_id, len(bus_id), _query_integer(driver.cuDeviceGet, gpu))
    return bus_id.value.decode()


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` reports a CUDA, cuBLAS or C++ allocation failure or an OOM kill."""
    pattern = r"out of memory|bad_alloc|CUDA error 2\b|ALLOC_FAILED|SIGKILL"
    return bool(re.search(pattern, str(error), re.IGNORECASE))


def count_visible_gpus() -> int:
    return len(list_gpu_capabilities())


@dataclass(frozen=True)
class Devices:
    gpus: tuple[int, ...] = ()
    threads: int = 1  # Number of CPU threads.

    @classmethod
    def parse(cls, devices: str = "auto", threads: int | None = None) -> "Devices":
        """Parse `devices`: "auto" (all visible GPUs, else the CPU), "cpu", or indices ("0,1")."""
        if threads is not None and threads < 1:
            raise InputError(f"threads is {threads}; it must be at least 1.")
        return cls(_parse_gpus(devices.strip().lower()), threads or count_cpu_cores())

    @property
    def worker_count(self) -> int:
        """The number of model replicas in Marian training: one per GPU, or else per thread."""
        return len(self.gpus) or self.threads

    def take_first(self, count: int) -> "Devices":
        return replace(self, gpus=self.gpus[:count]) if self.gpus else Devices((), count)

    def get_free_gpu_bytes(self) -> int | None:
        """Return the least free memory among `gpus`, or None if none can be queried."""
        return min(filter(None, map(get_free_gpu_bytes, self.get_capabilities())), default=None)

    def get_capabilities(self) -> dict[int, tuple[int, int]]:
        """Return the compute capability of each of `gpus` that is visible on this machine."""
        capabilities = list_gpu_capabilities() if self.gpus else []
        return {gpu: capability for gpu, capability in enumerate(capabilities) if gpu in self.gpus}


def _parse_gpus(devices: str) -> tuple[int, ...]:
    if devices == "cpu":
        return ()
    visible_count = count_visible_gpus()
    if devices == "auto":
        return tuple(range(visible_count))
    indices = devices.replace(",", " ").split()
    if not indices or not all(index.isdecimal() for index in indices):
        raise InputError(f"devices is {devices!r}; expected auto, cpu, or GPU indices like 0,1.")
    gpus = tuple(dict.fromkeys(map(int, indices)))
    if max(gpus) >= visible_count:
        raise InputError(
            f"devices includes GPU {max(gpus)}, but {visible_count} GPUs are visible. "
            "Try --devices auto."
        )
    return gpus
