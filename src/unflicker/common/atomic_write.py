"""Atomic writes of files and directories: the result is either complete or absent."""

import errno
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from unflicker.common.errors import InputError, UnflickerError


def reject_overwriting_input(output: Path, inputs: Iterable[Path | None]) -> None:
    if output.is_file() and any(
        path is not None and path.exists() and path.samefile(output) for path in inputs
    ):
        raise InputError(f"{output} is an input of this command. Write to another file.")


def require_writable(
    output: Path | None, inputs: Iterable[Path | None] = (), is_directory: bool = False
) -> None:
    """Raise InputError if `output` cannot be written or is one of `inputs`.

    `output` is a directory if `is_directory` is true, and standard output if it is None. Missing
    parent directories are allowed, and are not created.
    """
    if output is None:
        return
    reject_overwriting_input(output, inputs)
    if output.exists() and output.is_dir() != is_directory:
        actual, expected = ("file", "directory") if is_directory else ("directory", "file")
        raise InputError(f"{output} is a {actual}; expected an output {expected}.")
    if not is_directory and _is_stream(output):
        return
    output_directory = output.resolve() if is_directory else output.resolve().parent
    ancestor = next(path for path in (output_directory, *output_directory.parents) if path.exists())
    try:
        with (
            wrap_disk_full_errors(output),
            tempfile.TemporaryFile(dir=ancestor, buffering=0) as probe_file,
        ):
            probe_file.write(b" ")
    except OSError as error:
        raise InputError(f"{output} cannot be written: {ancestor}: {error.strerror}.") from None


def create_disk_full_error(path: Path) -> UnflickerError:
    return UnflickerError(
        f"the disk is full, or the quota is exceeded, so {path} cannot be written. "
        "Free some space, and run the same command again."
    )


@contextmanager
def wrap_disk_full_errors(path: Path) -> Iterator[None]:
    """Convert ENOSPC and EDQUOT, which carry no file name, to an error that names `path`."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise create_disk_full_error(path) from None


def _is_stream(path: Path) -> bool:
    return (path.exists() and not path.is_file()) or path.is_relative_to("/dev/stdout")


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_temporary_path(path: Path) -> Path:
    return path.with_name(f".partial-{os.urandom(4).hex()}-{path.name}")


@contextmanager
def open_atomic(path: Path | None, temporary_directory: Path | None = None) -> Iterator[TextIO]:
    """Yield a temporary text file that replaces `path` on success.

    The suffix of `path` selects the compression. None means standard output; pipes and devices are
    written directly. The temporary file is in `temporary_directory`, or else next to `path`.
    """
    if path is None:
        yield sys.stdout
        sys.stdout.flush()
        return
    if path.is_dir():
        raise InputError(f"{path} is a directory; expected an output file.")
    if _is_stream(path):
        with wrap_disk_full_errors(path), path.open("a", encoding="utf-8") as stream:
            yield stream
        return
    from xopen import xopen

    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = _make_temporary_path(
        temporary_directory / path.name if temporary_directory else path
    )
    try:
        with wrap_disk_full_errors(path):
            with xopen(temporary_path, "wt", encoding="utf-8", threads=0) as file:
                if path.exists():
                    shutil.copymode(path, temporary_path)
                yield file
            flush_to_disk(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_lines(path: Path | None, lines: Iterable[str]) -> None:
    with open_atomic(path) as file:
        file.writelines(line + "\n" for line in lines)


def write_json(path: Path | None, value: object) -> None:
    write_lines(path, [json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)])


def write_bytes(path: Path, content: bytes) -> None:
    with open_atomic(path) as file:
        file.buffer.write(content)


@contextmanager
def create_directory_atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary directory that is renamed to `path` on success."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} exists already; expected a new or empty directory.")
    path = path.resolve()
    temporary_path = _make_temporary_path(path)
    temporary_path.mkdir(parents=True)
    try:
        with wrap_disk_full_errors(path):
            yield temporary_path
        temporary_path.replace(path)
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)
