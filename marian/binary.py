"""Lookup of the Marian binary, and conversion between options and command-line flags."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from unflicker.common import extras
from unflicker.common.devices import Devices
from unflicker.common.errors import InputError

Scalar = bool | int | float | str
MarianOptions = dict[str, Scalar | list[Scalar]]

# Major compute capabilities: the wheel's kernels need at least 6, and its cuBLAS at most 9.
_WHEEL_CAPABILITIES = range(6, 10)
_MAX_WHEEL_NCCL_CAPABILITY = 8


def find_marian(build_directory: Path | None = None, devices: Devices | None = None) -> list[str]:
    """Return the command that runs the Marian in `build_directory`, or else the pymarian wheel.

    Raises InputError if the wheel does not support one of `devices`.
    """
    if build_directory is None:
        wheel = extras.MARIAN.require()
        for gpu, (major, minor) in (devices or Devices()).get_capabilities().items():
            if major not in _WHEEL_CAPABILITIES:
                raise InputError(
                    f"GPU {gpu} has compute capability {major}.{minor}, but the pymarian wheel "
                    "supports only 6.0 to 9.0. Build Marian for this GPU and pass it with "
                    "--marian DIR, or choose other --devices."
                )
        # With -m, Python would import modules from the working directory, which is the model's.
        return [sys.executable, str(Path(str(wheel.origin)).with_name("__main__.py"))]
    for path in (build_directory / "marian", build_directory / "build" / "marian", build_directory):
        if path.is_file() and os.access(path, os.X_OK):
            return [str(path.absolute())]
    raise InputError(
        f"--marian {build_directory}: no executable named marian in it or its build subdirectory."
    )


def build_device_options(devices: Devices) -> MarianOptions:
    return {"devices": list(devices.gpus)} if devices.gpus else {"cpu-threads": devices.threads}


def build_training_device_options(devices: Devices, build_directory: Path | None) -> MarianOptions:
    """Return the device options, with NCCL disabled on GPUs that the wheel's NCCL cannot use."""
    max_capability = max(devices.get_capabilities().values(), default=(0, 0))[0]
    lacks_nccl = build_directory is None and max_capability > _MAX_WHEEL_NCCL_CAPABILITY
    return build_device_options(devices) | ({"no-nccl": True} if lacks_nccl else {})


def format_flags(options: Mapping[str, Scalar | list[Scalar]]) -> list[str]:
    flags = []
    for name, value in options.items():
        if isinstance(value, bool):
            flags.append(f"--{name}={str(value).lower()}")
        else:
            flags += [f"--{name}", *map(str, value if isinstance(value, list) else [value])]
    return flags


def parse_flags(flags: Sequence[str]) -> MarianOptions:
    """Parse flags of the forms `--name value...` and `--name=value`."""
    values_by_name: dict[str, list[Scalar]] = {}
    current_values: list[Scalar] | None = None
    for flag in flags:
        if flag.startswith("--"):
            name, equals, value = flag[2:].partition("=")
            current_values = values_by_name[name] = [_parse_scalar(value)] if equals else []
        elif current_values is None or (flag.startswith("-") and flag[1:2].isalpha()):
            raise InputError(
                f"unexpected argument {flag!r}. "
                "Pass Marian's options by their long names, as in --dim-emb 256."
            )
        else:
            current_values.append(_parse_scalar(flag))
    return {
        name: values if len(values) > 1 else values[0] if values else True
        for name, values in values_by_name.items()
    }


def _parse_scalar(value: str) -> Scalar:
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(value)
    return {"true": True, "false": False}.get(value, value)
