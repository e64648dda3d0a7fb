"""A step, its directory and record, and the lock that gives one process exclusive access."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from unflicker.common.errors import InputError

RECORD_NAME = "step.json"
_LOCK_NAME = ".lock"

StepMetrics = dict[str, Any]  # Stored in the record under the key "facts".


@dataclass(frozen=True)
class Step:
    """A unit of work that reruns when its settings, version or the content of its inputs change."""

    name: str  # Also the name of the step's directory in the run directory.
    inputs: Iterable[Path]  # Iterated more than once.
    settings: Mapping[str, Any]  # JSON values of everything else that determines the result.
    # Writes the step's files to the directory that it receives, and returns the metrics to report.
    execute: Callable[[Path], StepMetrics]
    # Whether `execute` can resume in the directory of an interrupted execution.
    is_resumable: bool = False
    # A model, finished or not, is archived instead of deleted, and keeps its checkpoints.
    is_model: bool = False
    # Whether the original inputs no longer exist, so that the existing result is always valid.
    is_final: bool = False
    # Increment this when a code change alters the result.
    version: int = 1
    # Names of settings that are recorded, but whose change does not cause a rerun.
    incidental_settings: Set[str] = frozenset()
    # Returns whether the step can resume from a directory that was written with other settings.
    can_resume_from: Callable[[Path, Mapping[str, Any]], bool] | None = None
    # Called before the run's first step. Raises an error if this step would fail.
    check_preconditions: Callable[[], object] | None = None
    # Estimated output size, as a multiple of the size of the training corpus.
    corpus_size_factor: float = 0
    # Returns Marian's command line, for a dry run.
    build_command: Callable[[], Sequence[str]] | None = None
    # Replaces `execute`: starts a remote job, and yields a function that waits for its metrics.
    submit: Callable[[Path], AbstractContextManager[Callable[[], StepMetrics]]] | None = None


@dataclass(frozen=True)
class StepDirectory:
    """Provides a step's files and metrics to later steps."""

    path: Path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def record_path(self) -> Path:
        return self.path / RECORD_NAME

    @property
    def metrics(self) -> StepMetrics:
        return dict(read_record(self.path)["facts"])


def read_record(directory: Path) -> dict[str, Any]:
    """Return the record of `directory`, or an empty dictionary if it has none."""
    try:
        return dict(json.loads((directory / RECORD_NAME).read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (TypeError, ValueError):
        raise InputError(
            f"{directory / RECORD_NAME} is corrupt. Move or delete {directory}."
        ) from None


@contextmanager
def lock_directory(directory: Path, timeout_seconds: float = 0.5) -> Iterator[None]:
    """Hold an exclusive lock, which the operating system releases if the process dies.

    The default `timeout_seconds` only outlasts a concurrent call of `is_locked`.
    """
    try:
        lock = FileLock(directory / _LOCK_NAME).acquire(timeout_seconds)
    except Timeout:
        raise InputError(
            f"{directory} is locked by another unflicker process. "
            "Wait for it to finish, or use another directory."
        ) from None
    with lock:
        yield


def is_locked(directory: Path) -> bool:
    try:
        with FileLock(directory / _LOCK_NAME).acquire(0):
            return False
    except Timeout:
        return True
    except OSError:  # No run can be in progress in a read-only directory.
        return False
