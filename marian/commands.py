"""Short Marian commands that query its build and options, and extraction of its errors."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from unflicker.common.devices import Devices
from unflicker.common.errors import InputError, UnflickerError
from unflicker.common.subprocesses import describe_exit, run_command
from unflicker.marian.binary import MarianOptions, format_flags

_ERROR_PATTERN = re.compile(r"error|what\(\)|bad_alloc", re.IGNORECASE)
_TIMESTAMP_PATTERN = re.compile(r"^\[[\d: -]+\] ")
# These lines echo options or corpus text, which may contain the word "error".
_ECHO_LINE_PATTERN = re.compile(r"\[(config|marian|valid)\]")


def _extract_error_message(lines: Sequence[str]) -> str:
    """Return the first error message in `lines`, or else the last non-empty line."""
    messages = [_TIMESTAMP_PATTERN.sub("", line).strip() for line in lines if line.strip()]
    errors = [
        line
        for line in messages
        if _ERROR_PATTERN.search(line) and not _ECHO_LINE_PATTERN.match(line)
    ]
    return errors[0] if errors else messages[-1] if messages else "no output"


def create_marian_error(
    exit_status: int, lines: Sequence[str], log_path: Path | None = None
) -> UnflickerError:
    message = f"Marian failed with {describe_exit(exit_status)}: {_extract_error_message(lines)}"
    return UnflickerError(f"{message}\nIts log is {log_path}" if log_path else message)


def run_marian(marian: Sequence[str], *arguments: str) -> str:
    exit_status, output = run_command([*marian, *arguments])
    if exit_status:
        raise create_marian_error(exit_status, output.splitlines())
    return output


def check_build(marian: Sequence[str], devices: Devices) -> None:
    build_info = run_marian(marian, "train", "--build-info", "all")
    for feature in ("USE_SENTENCEPIECE", "COMPILE_CUDA" if devices.gpus else "COMPILE_CPU"):
        if re.search(rf"^{feature}=(off|false|0)$", build_info, re.IGNORECASE | re.MULTILINE):
            raise InputError(
                f"{marian[0]} was built without {feature}. Rebuild with -D{feature}=on."
            )


def dump_full_config(marian: Sequence[str], options: MarianOptions) -> dict[str, Any]:
    """Return the training `options` with Marian's defaults, or raise InputError if invalid."""
    exit_status, output = run_command(
        [*marian, "train", "--dump-config", "full", *format_flags(options)]
    )
    if exit_status:
        raise InputError(
            f"Marian rejected these options: {_extract_error_message(output.splitlines())}"
        )
    return dict(yaml.safe_load(output))
