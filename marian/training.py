"""Training of one Marian model in a directory, resuming from any checkpoint that is there."""

import os
import re
import shutil
import subprocess
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from unflicker.common.atomic_write import write_lines
from unflicker.common.devices import Devices
from unflicker.common.errors import UnflickerError
from unflicker.common.subprocesses import spawn_supervised
from unflicker.formats.corpus.parallel import Corpus
from unflicker.marian.binary import MarianOptions, format_flags
from unflicker.marian.commands import create_marian_error
from unflicker.marian.training_log import LOG_NAME, TrainingLog
from unflicker.models.layout import WEIGHTS_NAME, ModelLayout

_CHECKPOINT_DIRECTORY = Path("checkpoints")
_LAST_MODEL_PATH = _CHECKPOINT_DIRECTORY / WEIGHTS_NAME
_BEST_MODEL_PATH, _OPTIMIZER_PATH, _PROGRESS_PATH = (
    Path(f"{_LAST_MODEL_PATH}.{suffix}")
    for suffix in ("best-bleu.npz", "optimizer.npz", "progress.yml")
)
_PROGRESS_BACKUP_PATH = _CHECKPOINT_DIRECTORY / "whole-progress.yml"
_TRIAL_DIRECTORY = _CHECKPOINT_DIRECTORY / "trial"

_SAVE_TIMEOUT_SECONDS = 60
_POLL_INTERVAL_SECONDS = 0.2
# Training recovers from a few non-finite losses, but not from this many in a row.
_MAX_CONSECUTIVE_NAN_REPORTS = 10
# Marian pads every tensor to a multiple of this many parameters.
_PARAMETER_ALIGNMENT = 64
# The log rounds BLEU to six digits. This factor keeps an equal score from counting as better.
_BLEU_ROUNDING_FACTOR = 1 + 5e-6


def build_managed_options(
    directory: Path, layout: ModelLayout, train_corpus: Corpus, valid_corpus: Corpus
) -> MarianOptions:
    """Return the options that `train_model` relies on, with paths relative to `directory`."""
    return {
        "model": str(_LAST_MODEL_PATH),
        "vocabs": list(layout.marian_vocabularies),
        "train-sets": [os.path.relpath(path, directory) for path in train_corpus],
        "valid-sets": [os.path.relpath(path, directory) for path in valid_corpus],
        "valid-metrics": "bleu",
        "keep-best": True,
        "overwrite": True,
        "max-length-crop": True,  # Otherwise Marian silently drops overlong pairs.
        "tempdir": str(_CHECKPOINT_DIRECTORY),
        "log-level": "info",
        "quiet": False,
        "quiet-translation": True,
        "sigterm": "save-and-exit",
    }


def parse_update_count(value: object) -> int | None:
    """Parse a `value` such as 700, 700u or 10Ku. Return None if its unit is not updates."""
    match = re.fullmatch(r"([1-9]\d*)([kK]?)u?", str(value))
    return int(match[1]) * (1000 if match[2] else 1) if match else None


def _read_progress(directory: Path) -> dict[str, Any]:
    """Return the last checkpoint's training state, from the backup if a kill truncated it."""
    for name in (
        (_PROGRESS_PATH, _PROGRESS_BACKUP_PATH) if (directory / _OPTIMIZER_PATH).exists() else ()
    ):
        with suppress(FileNotFoundError, yaml.YAMLError):
            progress = yaml.safe_load((directory / name).read_bytes())
            if isinstance(progress, dict) and "seed-corpus" in progress:  # The file's last key.
                return progress
    return {}


def count_saved_updates(directory: Path) -> int:
    """Return the update count of the last checkpoint, or 0 if there is none to resume from."""
    return int(_read_progress(directory).get("batches", 0))


def _back_up_progress(directory: Path) -> None:
    if progress := _read_progress(directory):
        write_lines(directory / _PROGRESS_BACKUP_PATH, [yaml.safe_dump(progress, sort_keys=False)])


def _run_training(
    marian: Sequence[str],
    directory: Path,
    options: MarianOptions,
    log: TrainingLog,
    on_poll: Callable[[], None],
) -> None:
    """Run Marian with its output sent directly to the log, so a kill of its parent loses none."""
    recent_lines: deque[str] = deque(maxlen=200)
    with (
        log.path.open("ab") as file,
        spawn_supervised(
            [*marian, "train", *format_flags(options)],
            directory=directory,
            stdout=file,
            stderr=subprocess.STDOUT,
            grace_seconds=_SAVE_TIMEOUT_SECONDS,
        ) as process,
    ):
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_INTERVAL_SECONDS)
            recent_lines.extend(log.read_new_lines())
            on_poll()
    if process.returncode:
        raise create_marian_error(process.returncode, recent_lines, log.path)


@contextmanager
def _run_trial(marian: Sequence[str], directory: Path, options: MarianOptions) -> Iterator[Path]:
    """Run one update with a learning rate of 0, and yield the directory with its outputs."""
    trial_directory = directory / _TRIAL_DIRECTORY
    shutil.rmtree(trial_directory, ignore_errors=True)
    trial_directory.mkdir(parents=True)
    overrides: MarianOptions = {
        "model": str(_TRIAL_DIRECTORY / WEIGHTS_NAME),
        "train-sets": options["valid-sets"],  # A large corpus would take minutes to shuffle.
        "after": "1u",
        "learn-rate": 0,
        "lr-warmup-start-rate": 0,
        "exponential-smoothing": 0,
        "mini-batch-words": 100,
        "keep-best": False,
    }
    _run_training(
        marian, directory, options | overrides, TrainingLog(trial_directory), lambda: None
    )
    yield trial_directory
    shutil.rmtree(trial_directory)


def select_usable_devices(
    marian: Sequence[str], directory: Path, options: MarianOptions, devices: Devices
) -> Devices:
    """Return the most `devices` that shard the parameters evenly. Otherwise Marian aborts.

    `options` are those for one device. They are used in a trial run that counts the parameters.
    """
    if _PARAMETER_ALIGNMENT % devices.worker_count == 0:
        return devices
    with (
        _run_trial(marian, directory, options | {"valid-freq": 0}) as trial_directory,
        np.load(trial_directory / _OPTIMIZER_PATH.name) as checkpoint,
    ):
        parameter_count = checkpoint["master_parameters"].size
    return devices.take_first(
        max(count for count in range(1, devices.worker_count + 1) if parameter_count % count == 0)
    )


def _repair_checkpoints(directory: Path) -> None:
    """Remove files that a kill left inconsistent: Marian does not save them atomically."""
    if not count_saved_updates(directory):
        shutil.rmtree(directory / _CHECKPOINT_DIRECTORY, ignore_errors=True)
        (directory / LOG_NAME).unlink(missing_ok=True)
    (directory / _CHECKPOINT_DIRECTORY).mkdir(exist_ok=True)
    _back_up_progress(directory)
    # Marian would reload these stale options, including the devices.
    (directory / f"{_LAST_MODEL_PATH}.yml").unlink(missing_ok=True)


def _list_best_checkpoints(directory: Path) -> list[Path]:
    """Return the archived best checkpoints, highest BLEU first."""

    def get_sort_key(path: Path) -> tuple[float, int]:
        _, bleu, update = path.stem.split("_")
        return -float(bleu), int(update)

    return sorted((directory / _CHECKPOINT_DIRECTORY).glob("best_*.npz"), key=get_sort_key)


def _archive_best_checkpoint(directory: Path, log: TrainingLog) -> None:
    """Rename Marian's best checkpoint. Keep the previous one, in case the new score is invalid."""
    if (directory / _BEST_MODEL_PATH).exists():
        (directory / _BEST_MODEL_PATH).replace(
            directory / _CHECKPOINT_DIRECTORY / f"best_{log.best_bleu}_{log.best_update}.npz"
        )
    for path in _list_best_checkpoints(directory)[2:]:
        path.unlink()


def _validate_last_checkpoint(
    marian: Sequence[str], directory: Path, options: MarianOptions, log: TrainingLog
) -> None:
    """Compute the BLEU of the last checkpoint, replacing any score that it already has."""
    update = count_saved_updates(directory)
    with _run_trial(
        marian, directory, options | {"pretrained-model": str(_LAST_MODEL_PATH)}
    ) as trial_directory:
        bleu = TrainingLog(trial_directory).best_bleu or 0.0
    for stale_path in (directory / _CHECKPOINT_DIRECTORY).glob(f"best_*_{update}.npz"):
        stale_path.unlink()
    log.add_validation(update, bleu)
    if log.best_update == update or not _list_best_checkpoints(directory):
        shutil.copyfile(directory / _LAST_MODEL_PATH, directory / _BEST_MODEL_PATH)
        _archive_best_checkpoint(directory, log)


def _recover_interrupted_validation(
    marian: Sequence[str], directory: Path, options: MarianOptions, log: TrainingLog
) -> None:
    """Validate the last checkpoint if its validation was due or may have been interrupted.

    Marian saves before it validates, and skips that validation on resuming. A validation that
    SIGTERM interrupts logs an invalid score, computed from only part of the sentences.
    """
    saved_update = count_saved_updates(directory)
    is_due = saved_update % (parse_update_count(options["valid-freq"]) or 1) == 0
    if not log.bleu_by_update or (is_due and saved_update not in log.bleu_by_update):
        (directory / _BEST_MODEL_PATH).unlink(missing_ok=True)  # The log has no score for it.
    _archive_best_checkpoint(directory, log)
    if is_due or saved_update in log.bleu_by_update:
        _validate_last_checkpoint(marian, directory, options, log)
    _restore_validator_state(directory, log)


def _restore_validator_state(directory: Path, log: TrainingLog) -> None:
    """Write the best BLEU and stall count, which a checkpoint saved before validation lacks."""
    progress = _read_progress(directory)
    if log.best_bleu is not None:
        stall_count = sum(
            log.best_update < update <= progress["batches"] for update in log.bleu_by_update
        )
        progress["validators"]["bleu"] = {
            "last-best": log.best_bleu * _BLEU_ROUNDING_FACTOR,
            "stalled": stall_count,
        }
        progress["stalled"] = stall_count
    write_lines(directory / _PROGRESS_PATH, [yaml.safe_dump(progress, sort_keys=False)])


def train_model(
    marian: Sequence[str],
    directory: Path,
    options: MarianOptions,
    on_progress: Callable[[TrainingLog], None],
) -> TrainingLog:
    """Train, and copy the checkpoint with the best validation BLEU to `directory`/model.npz.

    `directory` must contain the vocabulary, and `options` must include `build_managed_options`.
    """
    _repair_checkpoints(directory)
    log = TrainingLog(directory)
    if count_saved_updates(directory):
        _recover_interrupted_validation(marian, directory, options, log)
    log.consecutive_nan_count, validation_count = 0, log.validation_count

    def check_log() -> None:
        nonlocal validation_count
        if validation_count < (validation_count := log.validation_count):
            _archive_best_checkpoint(directory, log)
            _back_up_progress(directory)
        if log.consecutive_nan_count >= _MAX_CONSECUTIVE_NAN_REPORTS:
            raise UnflickerError(
                f"training diverged: the loss is {log.loss_by_update[log.update_count]} at update "
                f"{log.update_count}. Try a lower --learn-rate.\nMarian's log is {log.path}"
            )
        on_progress(log)

    _run_training(marian, directory, options, log, check_log)
    _archive_best_checkpoint(directory, log)
    if count_saved_updates(directory) not in log.bleu_by_update:
        _validate_last_checkpoint(marian, directory, options, log)
    shutil.copyfile(_list_best_checkpoints(directory)[0], directory / WEIGHTS_NAME)
    return log
