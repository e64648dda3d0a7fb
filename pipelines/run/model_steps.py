"""Steps that train a model or translate the training data with one."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from unflicker.api.engine_selection import select_engine
from unflicker.api.loading import load
from unflicker.common import extras
from unflicker.common.devices import Devices, is_out_of_memory
from unflicker.common.errors import UnflickerError
from unflicker.common.progress import LogProgress
from unflicker.decoding.options import Batching, Engine
from unflicker.marian.binary import MarianOptions, find_marian, format_flags
from unflicker.marian.decoder import build_decoder_options
from unflicker.marian.kernel_cache import compile_kernels
from unflicker.marian.training import (
    count_saved_updates,
    parse_update_count,
    select_usable_devices,
    train_model,
)
from unflicker.marian.training_log import TrainingLog
from unflicker.models.language_pair import Direction, write_direction
from unflicker.models.layout import WEIGHTS_NAME, copy_files
from unflicker.models.loader import copy_model, list_model_files
from unflicker.pipelines.distillation.api import distill
from unflicker.pipelines.distillation.worker_config import create_default_config
from unflicker.pipelines.run.context import Run, format_stratum_tag
from unflicker.pipelines.run.directories import RunModel
from unflicker.pipelines.run.marian_options import (
    INCIDENTAL_OPTIONS,
    build_training_options,
    check_training,
    get_initial_model,
)
from unflicker.pipelines.run.memory import double_accumulation_count, estimate_host_bytes
from unflicker.pipelines.steps.step import Step, StepMetrics, lock_directory
from unflicker.wrappers.slurm import JobArray, get_current_job_devices

# A job of an earlier, killed run may still hold the lock while it shuts down.
_LOCK_TIMEOUT_SECONDS = 180


def _estimate_total_updates(options: MarianOptions, log: TrainingLog) -> int | None:
    """Return the update limit, or the update of early stopping if BLEU does not improve again."""
    patience = parse_update_count(options["early-stopping"])
    interval = parse_update_count(options["valid-freq"])
    early_stopping_update = log.best_update + patience * interval if patience and interval else None
    return min(
        filter(None, (parse_update_count(options.get("after")), early_stopping_update)),
        default=None,
    )


class _TrainingMonitor:
    """Reports the progress of a training that runs locally or in a Slurm job."""

    def __init__(self, run: Run, model: RunModel) -> None:
        self._run, self._model = run, model
        self._has_warned = False

    def warn_about_idle_devices(self, used_count: int, devices: Devices) -> None:
        if used_count < devices.worker_count and not self._has_warned:
            self._has_warned = True
            self._run.progress.log_message(
                f"{self._model.name}: training on {used_count} of {devices.worker_count} "
                f"{'GPUs' if devices.gpus else 'cores'}. The rest stay idle, because Marian "
                "requires the parameter count to be divisible by the number of devices."
            )

    def update_progress(self, log: TrainingLog) -> None:
        loss = f"loss {log.loss_by_update[log.update_count]:.2f}" if log.loss_by_update else ""
        bleu = "" if log.best_bleu is None else f"BLEU {log.best_bleu:.1f}"
        self._run.progress.update(
            log.update_count,
            _estimate_total_updates(self._run.training_options, log),
            f"{loss} {bleu}",
        )


def _execute_training(run: Run, model: RunModel, directory: Path) -> StepMetrics:
    devices = get_current_job_devices(bool(run.devices.gpus)) if run.slurm else run.devices
    marian, monitor = find_marian(run.recipe.marian, devices), _TrainingMonitor(run, model)
    with lock_directory(directory, _LOCK_TIMEOUT_SECONDS):
        copy_files(
            run.vocabulary_directory.path,
            {path.name: path.name for path in run.vocabulary_files},
            directory,
        )
        run.layout.write_decoder_config(directory)
        if any(direction := run.infer_trained_direction()):
            write_direction(directory, direction)
        compile_kernels(devices, run.recipe.marian, run.progress.log_message)
        single_device_options = build_training_options(run, model, devices.take_first(1))
        used_devices = select_usable_devices(marian, directory, single_device_options, devices)
        monitor.warn_about_idle_devices(used_devices.worker_count, devices)
        options = build_training_options(run, model, used_devices)
        while True:
            try:
                log = train_model(marian, directory, options, monitor.update_progress)
                return {"valid_bleu": log.best_bleu, "best_update": log.best_update}
            except UnflickerError as error:
                if not (
                    is_out_of_memory(error)
                    and (retry_options := double_accumulation_count(options, used_devices))
                ):
                    raise
                options = retry_options
                run.progress.log_message(
                    f"{model.name}: out of memory. Resuming with {options['optimizer-delay']} "
                    "gradient accumulations per update, at the same update size."
                )


@contextmanager
def _submit_training(
    run: Run, model: RunModel, directory: Path
) -> Iterator[Callable[[], StepMetrics]]:
    assert run.slurm
    job_run = Run(run.recipe, LogProgress())
    job_run.devices = run.devices  # A compute node may be unable to query Slurm.
    job = partial(_execute_training, job_run, model, directory)
    memory_bytes = estimate_host_bytes(run, model)
    log, monitor = TrainingLog(directory), _TrainingMonitor(run, model)
    log.worker_count = None  # An earlier job may have had other devices.
    jobs = JobArray(model.name, job, 1, run.slurm, directory / "slurm", memory_bytes)

    def poll_log() -> bool:
        """Report progress. Return False, so that `jobs.wait` waits until the job exits."""
        log.read_new_lines()
        monitor.warn_about_idle_devices(log.worker_count or run.devices.worker_count, run.devices)
        monitor.update_progress(log)
        return False

    def wait_for_metrics() -> StepMetrics:
        jobs.wait(poll_log)
        return dict(jobs.get_result())

    try:
        yield wait_for_metrics
    finally:
        jobs.cancel()


def _can_resume_training(
    options: MarianOptions, directory: Path, old_options: Mapping[str, Any]
) -> bool:
    """Return whether only the update limit changed, and the last checkpoint is within it."""
    new_options = json.loads(json.dumps(options))
    names = {*old_options, *new_options} - INCIDENTAL_OPTIONS - {"after"}
    if any(old_options.get(name) != new_options.get(name) for name in names):
        return False
    saved_updates = count_saved_updates(directory)
    return saved_updates > 0 and (
        "after" not in new_options
        or saved_updates <= (parse_update_count(new_options["after"]) or 0)
    )


def create_training_step(run: Run, model: RunModel) -> Step:
    initial_model = get_initial_model(run, model)
    inputs = [*model.data.train, *model.data.valid, *run.vocabulary_files]
    return Step(
        model.name,
        [*inputs, initial_model / WEIGHTS_NAME] if initial_model else inputs,
        run.training_options,
        partial(_execute_training, run, model),
        is_resumable=True,
        is_model=True,
        incidental_settings=INCIDENTAL_OPTIONS,
        can_resume_from=partial(_can_resume_training, run.training_options),
        check_preconditions=partial(check_training, run),
        build_command=lambda: [
            *run.marian_command,
            "train",
            *format_flags(build_training_options(run, model, run.devices)),
        ],
        submit=partial(_submit_training, run, model) if run.recipe.slurm else None,
    )


def create_copy_step(run: Run, destination: RunModel) -> Step:
    """Return the step that copies the pretrained model, so that the original may be deleted."""
    source, model_name = run.pretrained_directory, run.recipe.pretrained_model
    assert source
    assert model_name

    def copy_pretrained_model(directory: Path) -> StepMetrics:
        copy_model(source, directory)
        if run.recipe.teacher and any(run.teacher_direction):
            write_direction(directory, run.teacher_direction)
        load(directory, threads=1)  # Fail early if the model is unsupported.
        return {"from": model_name.name}

    return Step(
        destination.name,
        list_model_files(source),
        run.teacher_direction._asdict() if run.recipe.teacher else {},
        copy_pretrained_model,
        is_model=True,
        is_final=source == destination.path,
    )


def create_distillation_step(run: Run, student: RunModel) -> Step:
    settings, source = run.recipe.distill, run.clean.train.source
    reference = run.clean.train.target if settings.interpolate else None
    teacher, prefix = (
        (run.tagged_teacher, format_stratum_tag(student.stratum))
        if student.stratum
        else (run.teacher, run.teacher_direction.source_prefix)
    )

    def get_engine() -> Engine:
        """Return the engine that `distill` selects. The teacher need not exist yet."""
        teacher_directory = run.pretrained_directory
        return select_engine(teacher_directory, settings.engine, run.devices, is_bulk=True)[0]

    def translate_sources(directory: Path) -> StepMetrics:
        distill(
            teacher.path,
            source,
            directory / student.targets.train.target.name,
            settings,
            reference=reference,
            direction=Direction(run.direction.languages, prefix),
            devices=run.devices,
            marian=run.recipe.marian,
            slurm=run.slurm,
            progress=run.progress,
        )
        return {"engine": get_engine().value}

    def build_command() -> list[str]:
        if get_engine() is not Engine.MARIAN:
            return []
        config = create_default_config(Engine.MARIAN, run.devices, settings)
        options = build_decoder_options(
            run.layout,
            run.devices,
            settings.precision,
            settings.decoding_options,
            Batching(config.batch_tokens, settings.shard_size),
        )
        return [*run.marian_command, "decode", *format_flags(options)]

    speed_settings = ("shard_size", "batch_tokens", "processes")
    recorded = {name: value for name, value in vars(settings).items() if name not in speed_settings}
    uses_ctranslate2 = settings.engine is Engine.CTRANSLATE2
    return Step(
        student.targets.name,
        [source, *run.get_model_files(teacher), *filter(None, [reference])],
        recorded | {"tag": prefix or None},
        translate_sources,
        is_resumable=True,
        version=2,
        check_preconditions=extras.CTRANSLATE2.require if uses_ctranslate2 else build_command,
        corpus_size_factor=2,  # This includes the shards.
        build_command=build_command,
    )
