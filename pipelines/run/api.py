"""Checks and runs a recipe, performs a dry run, or reports the status of a run directory."""

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unflicker.common import extras
from unflicker.common.atomic_write import require_writable
from unflicker.common.errors import InputError
from unflicker.common.progress import Progress
from unflicker.formats.corpus.reader import is_compressed
from unflicker.pipelines.corpus.cleaning import describe_drop_counts
from unflicker.pipelines.corpus.held_out import read_pairs_with_documents
from unflicker.pipelines.recipe.schema import Recipe, load_recipe
from unflicker.pipelines.run.context import Run
from unflicker.pipelines.run.memory import estimate_model_bytes
from unflicker.pipelines.run.migrations import describe_legacy_default
from unflicker.pipelines.run.plan import create_runner
from unflicker.pipelines.run.stored import (
    RUN_FILE_NAME,
    read_active_defaults,
    read_stored_recipe,
    store_recipe,
)
from unflicker.pipelines.steps.fingerprint import require_file
from unflicker.pipelines.steps.runner import StepRunner, StepState
from unflicker.pipelines.steps.step import (
    Step,
    StepMetrics,
    is_locked,
    lock_directory,
    read_record,
)
from unflicker.wrappers.slurm import require_slurm

_TEXT_COMPRESSION_RATIO = 3.5
# A checkpoint has the last and the two best weights, Adam's two moments, and master and smoothed
# weights. It is kept with the model, and saving the next one temporarily needs as much again.
_WEIGHT_COPIES_PER_CHECKPOINT = 7


def _estimate_text_bytes(path: Path) -> float:
    return path.stat().st_size * (_TEXT_COMPRESSION_RATIO if is_compressed(path) else 1)


def _estimate_disk_bytes(run: Run, pending_steps: Sequence[Step]) -> int:
    """Return the disk space for `pending_steps`, excluding corpora that are not yet downloaded."""
    paths = {path for corpus in run.recipe.train for path in run.get_corpus_files(corpus)}
    corpus_bytes = sum(_estimate_text_bytes(path) for path in paths if path.exists())
    text_bytes = corpus_bytes * sum(step.corpus_size_factor for step in pending_steps)
    if not (model_count := sum(step.is_model for step in pending_steps)):
        return int(text_bytes)
    shuffle_bytes = 1.5 * corpus_bytes
    weight_copy_count = model_count + _WEIGHT_COPIES_PER_CHECKPOINT * (model_count + 1)
    return int(text_bytes + shuffle_bytes + weight_copy_count * estimate_model_bytes(run))


def _get_free_disk_bytes(run: Run) -> int:
    return shutil.disk_usage(next(filter(Path.exists, (run.workdir, *run.workdir.parents)))).free


def _check_inputs(run: Run) -> None:
    extras.TRAIN.require()
    require_writable(run.workdir, is_directory=True)
    for corpus in run.recipe.corpora:
        for path in corpus.files:
            require_file(path)


def _check_steps(run: Run, runner: StepRunner, last_step: str) -> list[tuple[Step, StepState]]:
    """Check the preconditions and disk space of pending steps, and return every step's state."""
    corpus_paths = [path for corpus in run.recipe.corpora for path in corpus.files]
    runner.validate_directories(
        [*corpus_paths, *filter(None, [run.recipe.pretrained_model])], last_step
    )
    states = runner.get_states(last_step)
    pending = [step for step, state in states if state is not StepState.DONE]
    if run.slurm:
        require_slurm()
    for step in pending:
        if step.check_preconditions:
            step.check_preconditions()
    required_bytes, free_bytes = _estimate_disk_bytes(run, pending), _get_free_disk_bytes(run)
    if required_bytes > free_bytes:
        raise InputError(
            f"this run needs about {required_bytes / 1e9:.1f} GB in {run.workdir}, "
            f"which has {free_bytes / 1e9:.1f} GB free. Use another --workdir."
        )
    return states


def _open_run(recipe: Recipe, progress: Progress | None) -> Run:
    legacy_defaults = read_active_defaults(recipe)
    run = Run(recipe.model_copy(update=legacy_defaults), progress)
    _check_inputs(run)
    for key in legacy_defaults:
        run.progress.log_message(describe_legacy_default(key))
    return run


def run_recipe(recipe: Recipe, progress: Progress | None = None, last_step: str = "report") -> None:
    """Execute the missing and outdated steps up to `last_step`.

    A complete run creates the models `teacher/` and `student/`, and `report/index.html`.
    """
    run = _open_run(recipe, progress)
    if last_step == run.report.name and not run.recipe.test:
        raise InputError("test is missing: pass --test, or set it in a recipe.")
    runner = create_runner(run)
    runner.get_steps_until(last_step)  # Reject an unknown step before creating the directory.
    run.workdir.mkdir(parents=True, exist_ok=True)
    with lock_directory(run.workdir):
        _check_steps(run, runner, last_step)
        store_recipe(run.recipe)
        runner.run(last_step)


def run(
    recipe: Path | str | None = None,
    *,
    until: str = "report",
    progress: Progress | None = None,
    **overrides: Any,
) -> Path:
    """Run the file `recipe`, with `overrides` for its keys. Return the directory of `until`."""
    loaded_recipe = load_recipe(recipe, overrides)
    run_recipe(loaded_recipe, progress, until)
    return loaded_recipe.workdir / until


@dataclass(frozen=True)
class StepStatus:
    name: str
    state: StepState
    seconds: float | None = None
    metrics: StepMetrics | None = None
    command: Sequence[str] = ()  # Marian's command line, in a dry run.

    def to_json(self) -> dict[str, Any]:
        return {"facts" if key == "metrics" else key: value for key, value in vars(self).items()}

    def describe_metrics(self) -> str:
        metrics = self.metrics or {}
        parts = [
            f"{name.replace('_', ' ')} {round(value, 3) if isinstance(value, float) else value}"
            for name, value in metrics.items()
            if isinstance(value, int | float | str)
        ]
        if metrics.get("dropped"):
            parts.append(f"dropped: {describe_drop_counts(Counter(metrics['dropped']))}")
        return ", ".join(parts)


@dataclass(frozen=True)
class DryRunResult:
    steps: list[StepStatus]
    pair_counts: dict[Path, int]  # By source file, for the corpora that are on disk.
    required_disk_bytes: int
    free_disk_bytes: int


def dry_run(
    recipe: Recipe, last_step: str = "report", progress: Progress | None = None
) -> DryRunResult:
    """Read every input and perform every check of `run_recipe`, without writing a file."""
    run = _open_run(recipe, progress)
    states = _check_steps(run, create_runner(run), last_step)
    pair_counts = {
        files.source: sum(1 for _ in read_pairs_with_documents(files, corpus.documents_path))
        for corpus in run.recipe.corpora
        if (files := run.get_corpus_files(corpus)).source.exists()
    }
    pending = [step for step, state in states if state is not StepState.DONE]
    commands = {step.name: step.build_command() for step in pending if step.build_command}
    statuses = [
        StepStatus(step.name, state, command=commands.get(step.name, ())) for step, state in states
    ]
    return DryRunResult(
        statuses, pair_counts, _estimate_disk_bytes(run, pending), _get_free_disk_bytes(run)
    )


def get_status(workdir: Path) -> list[StepStatus]:
    if not (recipe := read_stored_recipe(workdir)):
        raise InputError(f"{workdir} is not a run directory: it has no {RUN_FILE_NAME}.")
    runner, is_running = create_runner(Run(recipe)), is_locked(recipe.workdir)
    statuses = []
    for step, state in runner.get_states():
        record = read_record(recipe.workdir / step.name) if state is StepState.DONE else {}
        if is_running and state is StepState.STARTED:
            state = StepState.RUNNING
        statuses.append(StepStatus(step.name, state, record.get("seconds"), record.get("facts")))
    runner.digest_cache.save()
    return statuses
