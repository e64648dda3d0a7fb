"""Splits a corpus into shards, translates them locally or on Slurm, and merges the outputs."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from unflicker.api.engine_selection import EngineConfig, select_engine
from unflicker.common.atomic_write import open_atomic, require_writable, wrap_disk_full_errors
from unflicker.common.devices import Devices
from unflicker.common.errors import InputError, UnflickerError
from unflicker.common.progress import LogProgress, Progress
from unflicker.decoding.options import Engine
from unflicker.formats.corpus.options import ReadOptions
from unflicker.formats.corpus.parallel import Corpus
from unflicker.formats.corpus.reader import read_side, require_table
from unflicker.marian.binary import find_marian
from unflicker.models.hub import find_model
from unflicker.models.language_pair import Direction
from unflicker.models.loader import list_model_files
from unflicker.pipelines.distillation.node import TRIAL_RESULT_PATTERN, Node
from unflicker.pipelines.distillation.settings import DistillSettings
from unflicker.pipelines.distillation.shards import Shards, create_shard_directory
from unflicker.pipelines.distillation.worker_config import create_default_config
from unflicker.pipelines.steps.fingerprint import compute_digest
from unflicker.pipelines.steps.step import lock_directory
from unflicker.wrappers.slurm import JobArray, SlurmSettings, get_current_job_devices, require_slurm

_MAX_SLURM_SUBMISSIONS = 3
# The approximate memory of a worker, in addition to two copies of its model's files.
_WORKER_BASE_BYTES = 2 << 30


def _execute_job(
    shard_directory: Path,
    model: Path,
    engine: EngineConfig,
    settings: DistillSettings,
    uses_gpus: bool,
    job_count: int,
) -> None:
    engine = replace(engine, devices=get_current_job_devices(uses_gpus))
    if engine.engine is Engine.MARIAN:
        find_marian(engine.marian, engine.devices)
    node = Node(Shards(shard_directory), model, engine, settings, LogProgress(), job_count)
    node.translate_missing_shards()


def _translate_on_slurm(
    shards: Shards,
    model: Path,
    engine: EngineConfig,
    settings: DistillSettings,
    slurm: SlurmSettings,
    progress: Progress,
) -> None:
    directory, uses_gpus = shards.directory.absolute(), bool(engine.devices.gpus or slurm.gpus)
    job = partial(
        _execute_job, directory, model.absolute(), engine, settings, uses_gpus, slurm.workers
    )
    model_bytes = sum(path.stat().st_size for path in list_model_files(model))
    config = create_default_config(engine.engine, engine.devices, settings)
    process_count = len(config.create_engine_configs(engine, settings.shard_size))
    memory_bytes = process_count * (_WORKER_BASE_BYTES + 2 * model_bytes)
    slurm = slurm if uses_gpus else replace(slurm, gpus=0)
    line_count, reported_paths = sum(shards.line_counts), set[Path]()

    def poll_shards() -> bool:
        """Report progress, and return whether all shards are translated."""
        for path in set(directory.glob(TRIAL_RESULT_PATTERN)) - reported_paths:
            reported_paths.add(path)
            progress.log_message(json.loads(path.read_bytes())["summary"])
        missing_count = shards.count_missing_lines()
        progress.update(line_count - missing_count, line_count, unit="sentences")
        return not missing_count

    for _ in range(_MAX_SLURM_SUBMISSIONS):
        job_count = min(slurm.workers, len(shards.list_missing()))
        jobs = JobArray("distill", job, job_count, slurm, shards.directory / "slurm", memory_bytes)
        if jobs.job_count < job_count:
            progress.log_message(f"distill: Slurm allows only {jobs.job_count:,} jobs in an array.")
        try:
            jobs.wait(poll_shards)
        finally:
            jobs.cancel()
        if poll_shards():
            return
        # The shards of failed jobs are resubmitted, unless all jobs failed.
        if len(failures := jobs.get_failures()) == jobs.job_count:
            break
    raise UnflickerError("\n".join([_describe_missing_shards(shards), *failures[:1]]))


def _describe_missing_shards(shards: Shards) -> str:
    indices = shards.list_missing()
    return (
        f"{len(indices):,} shards are not translated, starting with "
        f"{shards.get_source_path(indices[0])}. Rerun the same command to resume."
    )


def distill(
    model: Path,
    source: Path,
    target: Path,
    settings: DistillSettings | None = None,
    *,
    reference: Path | None = None,
    read_options: ReadOptions | None = None,
    direction: Direction | None = None,
    devices: Devices | str = "auto",
    threads: int | None = None,
    marian: Path | None = None,
    slurm: SlurmSettings | None = None,
    progress: Progress | None = None,
) -> None:
    """Write the translation of each line of `source` to the same line of `target`.

    Finished shards are kept in `TARGET.shards/` until `target` is complete, and a rerun reuses them
    on any hardware. `direction` defaults to the languages of `read_options`. `threads` applies only
    if `devices` is a string.
    """
    settings, read_options = settings or DistillSettings(), read_options or ReadOptions()
    if bool(settings.interpolate) != bool(reference):
        raise InputError("--interpolate and --reference must be used together.")
    if target.exists() and not target.is_file():
        raise InputError(f"{target} is not a regular file, and shards are stored next to it.")
    require_writable(target, [source, reference])
    require_table(read_options, [source, reference])
    if slurm:
        require_slurm()
    model, progress = find_model(model), progress or Progress()
    if slurm and isinstance(devices, str):
        if threads:
            raise InputError("--threads has no effect with --slurm: --cpus sets a job's cores.")
        slurm = slurm.with_devices(devices)
        devices, requires_gpus = slurm.get_job_devices(), bool(slurm.gpus)
    else:
        requires_gpus = False
    engine_name, devices = select_engine(
        model, settings.engine, devices, threads, is_bulk=True, requires_gpus=requires_gpus
    )
    languages, source_prefix = direction or Direction(read_options.languages or ())
    engine = EngineConfig(
        engine_name,
        devices,
        settings.precision,
        marian and marian.absolute(),
        source_prefix,
        languages=languages,
    )
    if engine_name is Engine.MARIAN:
        find_marian(engine.marian, None if slurm else devices)
    require_writable(target, model_files := list_model_files(model))
    # The engine is excluded, because a job may be resumed on hardware that needs another one.
    shard_settings = {
        "beam": settings.beam,
        "shard_size": settings.shard_size,
        "interpolate": settings.interpolate,
        "model": list(map(compute_digest, model_files)),
        "input": [compute_digest(path) for path in (source, reference) if path],
        "encoding or languages": str(read_options),
        "precision": settings.precision.value,
        "source prefix": source_prefix,
    }

    def read_input_lines() -> Iterable[str]:
        return (
            map("\t".join, Corpus(source, reference, read_options).read_pairs())
            if reference
            else read_side(source, read_options=read_options)
        )

    directory = create_shard_directory(target)
    with lock_directory(directory), wrap_disk_full_errors(directory):
        shards = Shards.open(directory, shard_settings, read_input_lines)
        if shards.list_missing() and slurm:
            _translate_on_slurm(shards, model, engine, settings, slurm, progress)
        elif shards.list_missing():
            Node(shards, model, engine, settings, progress).translate_missing_shards()
        if shards.list_missing():  # Jobs of an earlier submission have locked them.
            raise UnflickerError(_describe_missing_shards(shards))
        with open_atomic(
            target, temporary_directory=None if target.is_symlink() else directory
        ) as file:
            file.buffer.writelines(shards.merge_translations())
        shards.delete_directory()
