"""Detection of a model directory's format, and operations that apply to all formats."""

from itertools import chain
from pathlib import Path

from unflicker.common.errors import InputError
from unflicker.models.firefox import FirefoxCheckpoint
from unflicker.models.hf_checkpoint import HfCheckpoint, validate_model_type
from unflicker.models.hub import MODEL_METADATA_GLOBS, find_model
from unflicker.models.layout import (
    CONFIG_NAME,
    CTRANSLATE2_WEIGHTS_NAME,
    POLICY_NAME,
    copy_files,
    is_ctranslate2_model,
    list_ctranslate2_vocabularies,
    read_layout,
)
from unflicker.models.marian_checkpoint import MarianCheckpoint
from unflicker.models.marian_mt import MarianMTCheckpoint
from unflicker.models.tensor_io import read_json


def open_model(model: Path | str) -> MarianCheckpoint | HfCheckpoint:
    """Open `model`, a directory or a Hugging Face name, without reading its weights."""
    directory = find_model(model)
    if any(directory.glob("*.npz")) or not (directory / CONFIG_NAME).exists():
        is_binary = read_layout(directory).has_binary_weights
        return FirefoxCheckpoint(directory) if is_binary else MarianCheckpoint(directory)
    if is_ctranslate2_model(directory):
        raise InputError(
            f"{model} is a CTranslate2 model, which only that engine can run. "
            "Pass the model that it was converted from."
        )
    validate_model_type(read_json(directory / CONFIG_NAME), directory)
    checkpoint = HfCheckpoint(directory)
    return (
        MarianMTCheckpoint(checkpoint)
        if checkpoint.config["model_type"] == "marian"
        else checkpoint
    )


def list_model_files(model: Path) -> list[Path]:
    """Return the files that determine the translations of `model`."""
    directory = find_model(model)
    if is_ctranslate2_model(directory):
        return [directory / CTRANSLATE2_WEIGHTS_NAME, *list_ctranslate2_vocabularies(directory)]
    return open_model(directory).files


def _open_if_marian(directory: Path) -> MarianCheckpoint | None:
    checkpoint = None if is_ctranslate2_model(directory) else open_model(directory)
    return checkpoint if isinstance(checkpoint, MarianCheckpoint) else None


def list_copied_files(directory: Path) -> list[str]:
    """Return the names of `list_model_files` in a copy that `copy_model` makes of `directory`."""
    if checkpoint := _open_if_marian(directory):
        return checkpoint.layout.to_standard().file_names
    return sorted(path.name for path in list_model_files(directory))


def copy_model(directory: Path, output_directory: Path) -> None:
    """Copy a model of any family, but not its policy. A Marian model gets the standard names."""
    if checkpoint := _open_if_marian(directory):
        checkpoint.copy_to(output_directory)
        return
    metadata = chain.from_iterable(map(directory.glob, (*MODEL_METADATA_GLOBS, "*.index.json")))
    names = {path.name for path in (*list_model_files(directory), *metadata)} - {POLICY_NAME}
    copy_files(directory, {name: name for name in names}, output_directory)


def open_marian_model(model: Path | str) -> MarianCheckpoint:
    """Open `model`, or raise InputError if Marian cannot train or run it."""
    checkpoint = open_model(model)
    if isinstance(checkpoint, HfCheckpoint):
        raise InputError(
            f"{model} is a {checkpoint.config['model_type']} model, and Marian can train and run "
            "only Marian models, such as OPUS-MT. The other engines can translate and distil with "
            "it, and `run --teacher` trains a new student on its translations."
        )
    return checkpoint
