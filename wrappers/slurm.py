"""Execution of functions as Slurm jobs, through submitit."""

import getpass
import math
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from unflicker.common import extras
from unflicker.common.atomic_write import write_lines
from unflicker.common.devices import Devices, count_cpu_cores
from unflicker.common.errors import InputError, UnflickerError, require_range
from unflicker.common.subprocesses import run_command

_POLL_INTERVAL_SECONDS = 2
_MAX_REQUEUES = 1000
_DEFAULT_MAX_ARRAY_SIZE = 1001
_CPUS_PER_GPU, _CPUS_WITHOUT_GPUS = 4, 8
# If Slurm does not manage memory, its nodes report 1 MB.
_MIN_PLAUSIBLE_MEMORY_MB = 1000
_MAX_NODE_MEMORY_FRACTION = 0.9
# By default Slurm accepts a job that exceeds its partition's limits, and leaves it pending.
_PERMANENT_PENDING_REASONS = {"PartitionConfig", "PartitionTimeLimit"}

_GPU_OPTIONS = {"gres", "gpus", "gpus-per-node", "gpus-per-task"}
_MEMORY_OPTIONS = {"mem", "mem-per-cpu", "mem-per-gpu"}
_FLAG_BY_OPTION = {"partition": "--partition", "time": "--minutes", "cpus-per-task": "--cpus"}
# Lookup, monitoring and requeueing of jobs depend on these options, and each job is one process.
_MANAGED_OPTIONS = {
    *("array", "error", "job-name", "no-requeue", "nodes", "ntasks", "ntasks-per-node"),
    *("open-mode", "output", "parsable", "quiet", "signal", "test-only", "wait", "wrap"),
}


class _NodeType(NamedTuple):
    cpu_count: int
    memory_mb: int
    has_gpus: bool


@dataclass(frozen=True)
class SlurmSettings:
    """Resources per job, with defaults from the partition's nodes. Field names are recipe keys."""

    partition: str | None = None
    account: str | None = None
    gpus: int | None = None
    cpus: int | None = None
    memory_gb: int | None = None
    minutes: int = 240  # A job that reaches this time limit is requeued.
    workers: int = 1  # Number of jobs that share a distillation.
    # Other sbatch options, keyed by long name. True means a flag without a value.
    sbatch: dict[str, bool | int | str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_range("workers", self.workers, 1, 10_000)
        require_range("minutes", self.minutes, 1, 10**6)
        for name, minimum in (("gpus", 0), ("cpus", 1), ("memory_gb", 1)):
            if (value := getattr(self, name)) is not None:
                require_range(name, value, minimum, 10**6)
        for label in (self.partition, self.account):
            if label and not re.fullmatch(r"[\w.,-]+", label):
                raise InputError(f"{label!r} is not a valid Slurm partition or account name.")
        options = {name.lstrip("-").replace("_", "-"): value for name, value in self.sbatch.items()}
        object.__setattr__(self, "sbatch", options)
        for name, option_value in options.items():
            self._validate_option(name, option_value)

    def _validate_option(self, name: str, value: object) -> None:
        if not re.fullmatch(r"[a-z][a-z-]+", name) or not str(value).isprintable():
            raise InputError(f"sbatch option {name!r}: expected a long name and a one-line value.")
        if name in _FLAG_BY_OPTION:
            raise InputError(f"sbatch's --{name} is set with {_FLAG_BY_OPTION[name]}.")
        if name in _MANAGED_OPTIONS:
            raise InputError(f"sbatch's --{name} is set by unflicker and cannot be passed through.")
        conflicting_options = {
            "gpus": _GPU_OPTIONS,
            "memory_gb": _MEMORY_OPTIONS,
            "account": {"account"},
        }
        for setting, names in conflicting_options.items():
            if name in names and getattr(self, setting) is not None:
                raise InputError(f"pass either {setting} or sbatch's --{name}, not both.")

    def with_devices(self, devices: str) -> "SlurmSettings":
        """Apply --devices. Only auto and cpu are valid, because Slurm assigns a job's GPUs."""
        requested = devices.strip().lower()
        if requested == "auto":
            return self
        if requested == "cpu" and not self.gpus and not _GPU_OPTIONS & self.sbatch.keys():
            return replace(self, gpus=0)
        raise InputError(
            f"--devices {devices} is not supported on Slurm, where --gpus sets the number of "
            "GPUs per job. Pass --devices auto, or omit it."
        )

    def _list_node_types(self) -> list[_NodeType]:
        """Return the distinct node configurations of the jobs' partition."""
        partition = self.partition or os.environ.get("SBATCH_PARTITION")
        scope_flag = f"--partition={partition}" if partition else "--all"
        _, output = run_command(
            ["sinfo", scope_flag, "--exact", "--noheader", "--format=%P|%c|%m|%G"]
        )
        rows = re.findall(r"^(\S+)\|(\d+)\+?\|(\d+)\+?\|(.*)$", output, re.MULTILINE)
        return [
            _NodeType(int(cpu_count), int(memory_mb), "gpu" in resources)
            for name, cpu_count, memory_mb, resources in rows
            if partition or name.endswith("*")  # An asterisk marks the default partition.
        ]

    def get_job_devices(self) -> Devices:
        """Return a job's devices. The default is one GPU if every node has GPUs, and some cores."""
        nodes = self._list_node_types()
        if (gpu_count := self.gpus) is None:
            is_gpu_partition = bool(nodes) and all(node.has_gpus for node in nodes)
            gpu_count = int(is_gpu_partition or bool(_GPU_OPTIONS & self.sbatch.keys()))
        default_cpu_count = _CPUS_PER_GPU * gpu_count or _CPUS_WITHOUT_GPUS
        min_node_cpu_count = min((node.cpu_count for node in nodes), default=1)
        return Devices(
            tuple(range(gpu_count)), self.cpus or min(default_cpu_count, min_node_cpu_count)
        )

    def build_sbatch_options(self, memory_bytes: int) -> dict[str, Any]:
        """Return the sbatch options for a job that needs `memory_bytes`, capped by node memory."""
        devices, user_options = self.get_job_devices(), self.sbatch.keys()
        options = {"partition": self.partition, "account": self.account, "requeue": True}
        if devices.gpus and not _GPU_OPTIONS & user_options:
            options["gres"] = f"gpu:{len(devices.gpus)}"
        if "cpus-per-gpu" not in user_options:
            options["cpus-per-task"] = str(devices.threads)
        max_node_memory_mb = max((node.memory_mb for node in self._list_node_types()), default=0)
        if self.memory_gb:
            options["mem"] = f"{self.memory_gb}G"
        elif max_node_memory_mb >= _MIN_PLAUSIBLE_MEMORY_MB and not _MEMORY_OPTIONS & user_options:
            memory_mb = min(memory_bytes / 2**20, _MAX_NODE_MEMORY_FRACTION * max_node_memory_mb)
            options["mem"] = f"{math.ceil(memory_mb)}M"
        return {
            name: value
            for name, value in (options | self.sbatch).items()
            if value is not None and value is not False
        }


def require_slurm() -> None:
    extras.TRAIN.require()
    if not shutil.which("sbatch"):
        raise InputError("Slurm's sbatch is not on the PATH. Run this on a login node.")


def get_current_job_devices(on_gpus: bool) -> Devices:
    """Return the allocated devices. Without cgroups, a job sees more cores than its allocation."""
    allocated_cores = int(os.environ.get("SLURM_CPUS_PER_TASK", count_cpu_cores()))
    devices = Devices.parse("auto" if on_gpus else "cpu", min(allocated_cores, count_cpu_cores()))
    if on_gpus and not devices.gpus:
        raise UnflickerError(
            "this job requested GPUs, but the CUDA driver of its node reports none."
        )
    return devices


def _query_max_array_size() -> int:
    _, config = run_command(["scontrol", "show", "config"])
    match = re.search(r"^MaxArraySize\s*= (\d+)", config, re.MULTILINE)
    return max(1, int(match[1])) if match else _DEFAULT_MAX_ARRAY_SIZE


@contextmanager
def _isolate_environment(options: Mapping[str, Any]) -> Iterator[None]:
    """Unset the variables of an enclosing job, and those that would override `options`."""
    from submitit.helpers import clean_env

    unset_options = {"account", "constraint", "partition", "qos", "reservation"} - options.keys()
    names = [
        "SLURM_CONF",
        "SLURM_CONF_SERVER",
        *(f"SBATCH_{name.upper()}" for name in unset_options),
    ]
    preserved_variables = {name: os.environ[name] for name in names if name in os.environ}
    with clean_env(["CUDA_VISIBLE_DEVICES"]):
        os.environ.update(preserved_variables)
        yield


class _ResumableJob:
    """A submitit callable that resumes from its own files, so `checkpoint` only resubmits it."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function

    def __call__(self) -> Any:
        return self._function()

    def checkpoint(self) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


class JobArray:
    """A submitted job array. `directory` has its logs and id, and must be shared by all nodes."""

    def __init__(
        self,
        name: str,
        function: Callable[[], Any],
        job_count: int,
        settings: SlurmSettings,
        directory: Path,
        memory_bytes: int,
    ) -> None:
        require_slurm()
        from submitit import SlurmExecutor
        from submitit.core.utils import FailedJobError

        self._name = f"unflicker-{name}"
        self.job_count = min(job_count, _query_max_array_size())
        id_path = directory / "job-id"
        if id_path.exists():  # A killed submitter may have left its jobs running.
            self._id = id_path.read_text().strip()
            self.cancel()
        options = settings.build_sbatch_options(memory_bytes)
        executor = SlurmExecutor(directory.absolute(), max_num_timeout=_MAX_REQUEUES)
        executor.update_parameters(
            job_name=self._name,
            time=settings.minutes,
            signal_delay_s=min(90, settings.minutes * 60 // 4),
            array_parallelism=self.job_count,
            stderr_to_stdout=True,
            additional_parameters=options,
        )
        try:
            with _isolate_environment(options):
                self._jobs = executor.submit_array([_ResumableJob(function)] * self.job_count)
        except FailedJobError as error:
            raise InputError(f"Slurm rejected the job: {str(error).strip()}") from None
        self._id = self._jobs[0].job_id.partition("_")[0]
        write_lines(id_path, [self._id])

    def _is_queued(self) -> bool:
        """Query squeue, because submitit's sacct needs accounting, which not every cluster has."""
        filters = [f"--user={getpass.getuser()}", f"--name={self._name}"]
        exit_status, output = run_command(
            ["squeue", "--all", "--noheader", "--format=%F %r", *filters]
        )
        reasons = re.findall(rf"^{self._id} (.*)$", output, re.MULTILINE)
        for reason in _PERMANENT_PENDING_REASONS.intersection(reasons):
            raise InputError(
                f"Slurm would never start job {self._id} ({reason}). "
                "Request fewer --cpus, --gpus or --minutes, or another --partition."
            )
        return bool(exit_status or reasons)  # If squeue failed, assume that the job is queued.

    def wait(self, is_done: Callable[[], bool]) -> None:
        """Poll until the jobs have left the queue or `is_done` returns True."""
        while not is_done() and self._is_queued():
            time.sleep(_POLL_INTERVAL_SECONDS)

    def cancel(self) -> None:
        run_command(["scancel", f"--name={self._name}", self._id])

    def _read_outcomes(self) -> Iterator[tuple[str | None, Any]]:
        """Yield (error message or None, result) for each job."""
        from submitit.core.utils import pickle_load

        for job in self._jobs:
            outcome, result = "error", "it was cancelled or killed."
            with suppress(FileNotFoundError):
                outcome, result = pickle_load(job.paths.result_pickle)
            if outcome == "success":
                yield None, result
            else:
                cause = re.split(r"^\S*(?:Unflicker|Input)Error: ", result, flags=re.MULTILINE)[-1]
                yield f"Slurm job {job.job_id}: {cause.strip()} Its log is {job.paths.stdout}", None

    def get_failures(self) -> list[str]:
        """Return the error message of each failed job. Call this after `wait`."""
        return [failure for failure, _ in self._read_outcomes() if failure]

    def get_result(self) -> Any:
        """Return the first job's result, or raise UnflickerError. Call this after `wait`."""
        failure, result = next(self._read_outcomes())
        if failure:
            raise UnflickerError(failure)
        return result
