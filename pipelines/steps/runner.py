"""Executes missing and outdated steps, without deleting a model or a user's file.

A step is executed in its staging directory, `unfinished/NAME`, which is then renamed to `NAME`.
A model that is replaced moves to the archive, `replaced/`.
"""

import json
import shutil
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from enum import Enum, StrEnum, auto
from functools import cached_property, partial
from glob import escape
from itertools import groupby
from pathlib import Path
from typing import Any

from unflicker.common.atomic_write import (
    create_disk_full_error,
    flush_to_disk,
    wrap_disk_full_errors,
    write_json,
)
from unflicker.common.errors import InputError, UnflickerError
from unflicker.common.progress import Progress
from unflicker.pipelines.steps.fingerprint import DigestCache, compute_fingerprint
from unflicker.pipelines.steps.step import RECORD_NAME, Step, StepMetrics, read_record

UNFINISHED_NAME = "unfinished"
_ARCHIVE_NAME = "replaced"
# If an external program fails with less free space than this, a full disk is the likely cause.
_MIN_FREE_DISK_BYTES = 1 << 20

Record = Mapping[str, Any]


class StepState(StrEnum):
    DONE = "done"
    RUNNING = "running"
    STARTED = "started"
    OUTDATED = "outdated"
    TO_DO = "to do"


class _Action(Enum):
    SKIP = auto()  # The step's directory is up to date.
    RESTORE = auto()  # The archive has an up-to-date model.
    RESUME = auto()  # Execute in the staging directory of an interrupted execution.
    CONTINUE = auto()  # Execute from the checkpoints of the finished but outdated model.
    START = auto()  # Execute in an empty staging directory.


def _flatten_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    flattened: dict[str, Any] = {}
    for name, value in settings.items():
        nested = _flatten_settings(value) if isinstance(value, dict) else {"": value}
        flattened |= {f"{name}.{key}".rstrip("."): value for key, value in nested.items()}
    return flattened


def _describe_changes(step: Step, old_record: Record, new_record: Record) -> list[str]:
    old, new = (_flatten_settings(r.get("settings", {})) for r in (old_record, new_record))
    changes = [
        f"{name} was {old.get(name, 'unset')}, is {new.get(name, 'unset')}"
        for name in old | new
        if old.get(name) != new.get(name) and name not in step.incidental_settings
    ]
    has_same_inputs = old_record.get("inputs") == new_record["inputs"]
    return changes if has_same_inputs else [*changes, "its input changed"]


class StepRunner:
    """`steps` must be the complete plan, even if only its first steps will be executed."""

    def __init__(self, workdir: Path, steps: Sequence[Step], progress: Progress) -> None:
        self._workdir, self._steps, self._progress = workdir, steps, progress
        self.digest_cache = DigestCache(workdir)

    def get_steps_until(self, last_step: str | None = None) -> Sequence[Step]:
        names = [step.name for step in self._steps]
        if last_step and last_step not in names:
            raise InputError(
                f"this recipe has no step {last_step}. Its steps are {', '.join(names)}."
            )
        return self._steps[: names.index(last_step) + 1 if last_step else None]

    def get_states(self, last_step: str | None = None) -> list[tuple[Step, StepState]]:
        states: list[tuple[Step, StepState]] = []
        pending_directories: set[Path] = set()
        for step in self.get_steps_until(last_step):
            directory, staging = self._get_directories(step)
            is_blocked = any(
                path.parent in pending_directories or not path.is_file() for path in step.inputs
            )
            expected = None if is_blocked else self._compute_expected_record(step)
            if expected and self._is_up_to_date(step, directory, expected):
                states.append((step, StepState.DONE))
                continue
            pending_directories.add(directory)
            state = StepState.OUTDATED if read_record(directory) else StepState.TO_DO
            is_started = expected and self._is_up_to_date(step, staging, expected)
            states.append((step, StepState.STARTED if is_started else state))
        return states

    def validate_directories(
        self, input_paths: Sequence[Path], last_step: str | None = None
    ) -> None:
        """Raise InputError if a step's directory is the user's, or has one of `input_paths`."""
        for step in self.get_steps_until(last_step):
            directory, _ = self._get_directories(step)
            is_occupied = any(directory.iterdir()) if directory.is_dir() else directory.exists()
            if not read_record(directory) and is_occupied:
                raise InputError(
                    f"{directory} exists and was not created by unflicker. Use another --workdir."
                )
            for path in input_paths:
                if path.resolve().is_relative_to(directory.resolve()):
                    raise InputError(
                        f"input {path} is inside {directory}, which this run overwrites. Move it."
                    )

    def run(self, last_step: str | None = None) -> None:
        """Consecutive steps that have `submit` run concurrently, so they must be independent."""
        for is_concurrent, group in groupby(
            self.get_steps_until(last_step), lambda step: bool(step.submit)
        ):
            with ExitStack() as jobs, wrap_disk_full_errors(self._workdir):
                tasks = (
                    (step, self._create_task(step, jobs)) for step in group if self._prepare(step)
                )
                for step, task in list(tasks) if is_concurrent else tasks:
                    self._complete_step(step, task)
        with suppress(OSError):
            (self._workdir / UNFINISHED_NAME).rmdir()

    def _get_directories(self, step: Step) -> tuple[Path, Path]:
        """Return the final directory and the staging directory of `step`."""
        return self._workdir / step.name, self._workdir / UNFINISHED_NAME / step.name

    @cached_property
    def _model_dependencies(self) -> set[Path]:
        """The directories of existing models and of their transitive inputs.

        A new `Step.version` does not invalidate these, because that would retrain a model.
        """
        dependencies: set[Path] = set()
        for step in reversed(self._steps):
            directory, staging = self._get_directories(step)
            has_model = step.is_model and (directory.exists() or staging.exists())
            if has_model or directory in dependencies:
                dependencies |= {directory, *(path.parent for path in step.inputs)}
        return dependencies

    def _compute_expected_record(self, step: Step) -> dict[str, Any]:
        digests = list(map(self.digest_cache.get_digest, step.inputs))
        content = json.loads(json.dumps({"inputs": digests, "settings": step.settings}))
        return {"fingerprint": compute_fingerprint(content), "version": step.version, **content}

    def _is_up_to_date(self, step: Step, directory: Path, expected: Record) -> bool:
        record = read_record(directory)
        is_model_dependency = self._workdir / step.name in self._model_dependencies
        return (
            (step.is_final or not _describe_changes(step, record, expected))
            and (record.get("version", 1) == step.version or is_model_dependency)
            and all((directory / name).exists() for name in record.get("files", ()))
        )

    def _find_archived_model(self, step: Step, expected: Record) -> Path | None:
        """Return a finished, up-to-date model of `step` in the archive."""
        paths = self._workdir.glob(f"{_ARCHIVE_NAME}/{escape(step.name)}-*")
        finished = (path for path in paths if step.is_model and "files" in read_record(path))
        return next((path for path in finished if self._is_up_to_date(step, path, expected)), None)

    def _prepare(self, step: Step) -> bool:
        """Prepare the directories of `step`, and return whether it must be executed."""
        expected = self._compute_expected_record(step)
        self.digest_cache.save()
        action = self._select_action(step, expected)
        if action is not _Action.SKIP:
            self._perform_action(action, step, expected)
        return action not in (_Action.SKIP, _Action.RESTORE)

    def _select_action(self, step: Step, expected: Record) -> _Action:
        """Inspect the directories of `step` without changing them."""
        directory, staging = self._get_directories(step)
        if self._is_up_to_date(step, directory, expected):
            return _Action.SKIP
        if self._find_archived_model(step, expected):
            return _Action.RESTORE
        if self._is_interrupted(step, expected) or _has_usable_checkpoint(step, staging, expected):
            return _Action.RESUME
        return (
            _Action.CONTINUE if _has_usable_checkpoint(step, directory, expected) else _Action.START
        )

    def _is_interrupted(self, step: Step, expected: Record) -> bool:
        """Return whether the staging directory has resumable work with the current settings."""
        _, staging = self._get_directories(step)
        return step.is_resumable and self._is_up_to_date(step, staging, expected)

    def _perform_action(self, action: _Action, step: Step, expected: Record) -> None:
        directory, staging = self._get_directories(step)
        if action is not _Action.RESUME and not self._is_interrupted(step, expected):
            self._archive_model(step, staging, "archiving an unfinished training", expected)
            # The record is deleted first, so that a partly deleted directory is never resumed.
            _delete_paths([staging / RECORD_NAME, staging])
        if action is _Action.CONTINUE:
            _move_checkpoints(directory, staging)
        description = {
            _Action.RESTORE: "archiving the current model",
            _Action.CONTINUE: "continuing from its last checkpoint",
        }.get(action, "retraining")
        self._archive_model(step, directory, description, expected)
        _delete_outputs(directory)
        if action is _Action.RESTORE:
            archived = self._find_archived_model(step, expected)
            assert archived
            self._progress.log_message(
                f"{step.name}: restoring {archived}, which was trained with these settings."
            )
            self._publish_outputs(archived, directory)
        else:
            write_json(
                staging / RECORD_NAME,
                {**expected, "seconds": read_record(staging).get("seconds", 0)},
            )

    def _create_task(self, step: Step, jobs: ExitStack) -> Callable[[], StepMetrics]:
        """Return a function that executes `step`, or submit it and return one that waits for it."""
        _, staging = self._get_directories(step)
        return (
            jobs.enter_context(step.submit(staging))
            if step.submit
            else partial(step.execute, staging)
        )

    def _complete_step(self, step: Step, task: Callable[[], StepMetrics]) -> None:
        directory, staging = self._get_directories(step)
        record, start_time = read_record(staging), time.monotonic()
        try:
            with self._progress.start_task(step.name):
                metrics = task()
        except UnflickerError as error:
            if shutil.disk_usage(staging).free < _MIN_FREE_DISK_BYTES:
                raise create_disk_full_error(staging) from error
            raise
        finally:
            record["seconds"] += round(time.monotonic() - start_time, 2)
            with suppress(UnflickerError):  # A full disk must not mask the step's own error.
                write_json(staging / RECORD_NAME, record)
        paths = sorted(staging.glob("[!.]*"))
        outputs = [path for path in paths if path.is_file() and path.suffix != ".log"]
        for path in outputs:
            flush_to_disk(path)
        intermediates = [path for path in paths if path not in outputs]
        record |= {"facts": metrics, "files": [path.name for path in outputs]}
        if step.is_model:
            record["resumes_from"] = [path.name for path in intermediates]
        else:
            _delete_paths(intermediates)
        write_json(staging / RECORD_NAME, record)
        self._publish_outputs(staging, directory)

    def _publish_outputs(self, source: Path, directory: Path) -> None:
        """Rename `source` to `directory`. If that has user files, merge with the record last."""
        if not directory.exists():
            source.rename(directory)
            return
        names = [path.name for path in source.glob("[!.]*") if path.name != RECORD_NAME]
        for user_path in filter(Path.exists, map(directory.joinpath, names)):
            new_path = user_path.rename(_find_unused_path(user_path))
            self._progress.log_message(
                f"{directory.name}: renamed your {user_path.name} to {new_path}."
            )
        write_json(directory / RECORD_NAME, {"files": names})
        for name in (*names, RECORD_NAME):
            (source / name).replace(directory / name)
        shutil.rmtree(source)

    def _archive_model(
        self, step: Step, directory: Path, action_description: str, expected: Record
    ) -> None:
        """Move all of `directory` to the archive if it contains a model."""
        record = read_record(directory)
        if not (step.is_model and record and _has_weights(directory)):
            return
        suffix = "" if "files" in record else f"-{UNFINISHED_NAME}"
        name = f"{step.name}-{record.get('fingerprint', '')[:8]}{suffix}"
        archived = _find_unused_path(self._workdir / _ARCHIVE_NAME / name)
        archived.parent.mkdir(exist_ok=True)
        directory.rename(archived)
        cause = "; ".join(_describe_changes(step, record, expected)) or "a model file is missing"
        self._progress.log_message(
            f"{step.name}: {action_description} ({cause}). The previous model is in {archived}."
        )


def _has_usable_checkpoint(step: Step, directory: Path, expected: Record) -> bool:
    """Return whether `step` can resume from `directory` although its settings have changed."""
    record = read_record(directory)
    if step.can_resume_from is None or record.get("inputs") != expected["inputs"]:
        return False
    return step.can_resume_from(directory, record["settings"])


def _move_checkpoints(directory: Path, staging: Path) -> None:
    """Move the checkpoints and copy the logs. The model in `directory` remains usable."""
    record = read_record(directory)
    unfinished_record = {key: record[key] for key in record.keys() - {"facts", "files"}}
    write_json(staging / RECORD_NAME, unfinished_record)
    paths = [directory / name for name in record.get("resumes_from", ())]
    for log_path in filter(Path.is_file, paths):
        shutil.copyfile(log_path, staging / log_path.name)
    for subdirectory in filter(Path.is_dir, paths):
        subdirectory.rename(staging / subdirectory.name)


def _delete_outputs(directory: Path) -> None:
    """Delete the files that the record lists. If user files remain, keep an empty record."""
    if not (record := read_record(directory)):
        return
    output_names = [name for name in record.get("files", ()) if name != RECORD_NAME]
    write_json(directory / RECORD_NAME, {"files": output_names})
    _delete_paths(path for path in directory.iterdir() if path.name in output_names)
    write_json(directory / RECORD_NAME, {"files": []})
    if [path.name for path in directory.iterdir()] == [RECORD_NAME]:
        shutil.rmtree(directory)


def _has_weights(directory: Path) -> bool:
    return any(path.suffix in (".npz", ".safetensors", ".bin") for path in directory.rglob("*"))


def _find_unused_path(path: Path) -> Path:
    while path.exists():
        path = path.with_name(f"{path.name}+")
    return path


def _delete_paths(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
