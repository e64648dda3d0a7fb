"""The options with which `run` and `distill` submit Slurm jobs."""

from typing import Annotated, Any

from typer import Option

from unflicker.common.errors import InputError

Slurm = Annotated[bool, Option("--slurm", help="Submit training and distillation as Slurm jobs.")]
Partition = Annotated[
    str | None, Option(metavar="NAME", help="Submit the jobs to the Slurm partition NAME.")
]
Gpus = Annotated[
    int | None,
    Option(
        min=0,
        metavar="N",
        help="Request N GPUs per Slurm job. [default: 1 in a partition of GPU nodes]",
    ),
]
Cpus = Annotated[
    int | None,
    Option(min=1, metavar="N", help="Request N cores per Slurm job. [default: 4 per GPU, else 8]"),
]
Minutes = Annotated[
    int | None,
    Option(min=1, metavar="N", help="Requeue a Slurm job after N minutes. [default: 240]"),
]
Workers = Annotated[
    int | None,
    Option(min=1, metavar="N", help="Distil in N concurrent Slurm jobs. [default: 1]"),
]
Sbatch = Annotated[
    list[str] | None,
    Option(
        metavar="NAME[=VALUE]",
        help="Pass another option to sbatch, such as qos=long or account=mine. May be repeated.",
    ),
]


def _parse_sbatch_options(arguments: list[str]) -> dict[str, str | bool]:
    options: dict[str, str | bool] = {}
    for argument in arguments:
        name, separator, value = argument.partition("=")
        if name in options:
            raise InputError(f"--sbatch {name} is given twice.")
        options[name] = value if separator else True
    return options


def parse_slurm_flags(
    use_slurm: bool, sbatch: list[str] | None, **flags: Any
) -> dict[str, Any] | None:
    """Return the keyword arguments of `SlurmSettings`, or None without `use_slurm`."""
    flags["sbatch"] = _parse_sbatch_options(sbatch) if sbatch else None
    flags = {name: value for name, value in flags.items() if value is not None}
    if flags and not use_slurm:
        raise InputError(f"--{next(iter(flags))} requires --slurm.")
    return flags if use_slurm else None
