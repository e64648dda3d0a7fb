"""Builds and validates Marian's training options for the models of a run."""

from functools import lru_cache

from unflicker.bias_decoder.architecture import check_supported
from unflicker.common.devices import Devices, get_memory_limit_bytes
from unflicker.common.errors import InputError
from unflicker.marian.binary import MarianOptions, build_training_device_options
from unflicker.marian.commands import check_build, dump_full_config
from unflicker.marian.presets import ARCHITECTURE_DEFAULTS, build_fine_tuning_options
from unflicker.marian.training import build_managed_options
from unflicker.models.layout import WEIGHTS_NAME
from unflicker.pipelines.run.context import Run
from unflicker.pipelines.run.directories import RunModel
from unflicker.pipelines.run.memory import (
    USABLE_MEMORY_FRACTION,
    compute_accumulation_options,
    estimate_shuffle_bytes,
)
from unflicker.pipelines.steps.runner import UNFINISHED_NAME

# These affect the speed, memory use or logging of a training, but not its objective.
INCIDENTAL_OPTIONS = frozenset(
    {"check-gradient-nan", "data-threads", "disp-freq", "optimizer-delay", "save-freq"}
    | {"no-nccl", "sqlite", "workspace"}
)

# Options that conflict with a step, by the hint in their error message.
_REJECTED_OPTIONS_BY_HINT = {
    "use --from MODEL, which keeps its vocabulary and architecture": (
        "pretrained-model embedding-vectors"
    ),
    "use --devices or --threads": "devices cpu-threads num-devices",
    "use --train": "train-sets tsv tsv-fields input-types input-reorder input-join-fields",
    "use --valid": "valid-sets",
    "use --workdir": "model log tempdir",
    "use --preset": "task",
    "use a recipe's marian_options": "config relative-paths interpolate-env-vars",
    "use --dry-run": "dump-config",
    "use `unflicker doctor`": "version build-info authors cite",
    "a separate step builds the vocabulary, so use --vocabulary-size or --from": (
        "vocabs dim-vocabs sentencepiece-options sentencepiece-max-lines no-spm-encode"
    ),
    "its lines would not match the corpus after cleaning and adding prefix pairs": (
        "guided-alignment data-weighting"
    ),
    "it would prevent a training from resuming; use another --workdir to restart": (
        "no-reload no-optimizer-reload overwrite-checkpoint ignore-model-config "
        "valid-reset-stalled valid-reset-all lr-warmup-at-reload"
    ),
    "the checkpoint is selected by its BLEU on --valid": (
        "valid-metrics valid-script-path valid-script-args keep-best"
    ),
}


def get_initial_model(run: Run, model: RunModel) -> RunModel | None:
    """Return the model from which `model` is fine-tuned, or None without --from."""
    if not run.base_checkpoint:
        return None
    return run.pretrained_copy if model == run.teacher else run.teacher


def _build_run_managed_options(run: Run, model: RunModel) -> MarianOptions:
    """Return the options that unflicker sets and the user cannot override."""
    staging = run.workdir / UNFINISHED_NAME / model.name
    options = build_managed_options(staging, run.layout, model.data.train, model.data.valid)
    if initial_model := get_initial_model(run, model):
        options["pretrained-model"] = f"../../{initial_model.name}/{WEIGHTS_NAME}"
    return options


def build_training_options(run: Run, model: RunModel, devices: Devices) -> MarianOptions:
    """Return all options of the Marian command that trains `model` on `devices`."""
    options = run.training_options
    defaults = {"save-freq": options["valid-freq"]} | compute_accumulation_options(run, devices)
    if estimate_shuffle_bytes(model) > USABLE_MEMORY_FRACTION * get_memory_limit_bytes():
        defaults["sqlite"] = "temporary"  # Marian then shuffles on disk.
    return (
        defaults
        | options
        | _build_run_managed_options(run, model)
        | build_training_device_options(devices, run.recipe.marian)
    )


def _validate_user_options(run: Run, model: RunModel) -> None:
    recipe, managed_options = run.recipe, _build_run_managed_options(run, model)
    hints = {
        name: hint for hint, names in _REJECTED_OPTIONS_BY_HINT.items() for name in names.split()
    }
    for name in recipe.marian_options:
        if name in hints:
            raise InputError(f"Marian's --{name} cannot be passed through: {hints[name]}.")
        if name in managed_options:
            raise InputError(f"Marian's --{name} is set by unflicker and cannot be passed through.")
    if recipe.max_updates and "after" in recipe.marian_options:
        raise InputError("--max-updates sets Marian's --after. Pass only one of them.")
    if str(run.training_options["valid-freq"]).rstrip("uet") == "0":
        raise InputError("--valid-freq cannot be 0: the checkpoint is selected by validation.")
    if run.base_checkpoint:
        expected = build_fine_tuning_options(run.preset.options, run.base_checkpoint.config)
        for name in ARCHITECTURE_DEFAULTS:
            if run.training_options[name] != expected[name]:
                raise InputError(
                    f"--{name} cannot be changed with --from: the model has {expected[name]}."
                )
        if recipe.vocabulary_size:
            raise InputError(
                "--vocabulary-size cannot be combined with --from, which keeps the vocabulary."
            )


@lru_cache(maxsize=1)
def check_training(run: Run) -> None:
    """Validate the training options. This is cached, because all models of `run` share them."""
    _validate_user_options(run, run.student)
    if run.recipe.fp16 and not run.devices.gpus:
        raise InputError("fp16 training needs a GPU.")
    check_build(run.marian_command, run.devices)
    options = build_training_options(run, run.student, run.devices)
    del options["model"]  # Marian would reject it, because its directory does not exist yet.
    check_supported(dump_full_config(run.marian_command, options), "the model to be trained")
