"""Resolution of a path or a Hugging Face model name to a local model directory."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from unflicker.common.errors import InputError
from unflicker.models.hf_checkpoint import validate_model_type
from unflicker.models.language_pair import DIRECTION_NAME
from unflicker.models.layout import (
    CONFIG_NAME,
    CTRANSLATE2_VOCABULARY_GLOBS,
    CTRANSLATE2_WEIGHTS_NAME,
    POLICY_NAME,
    find_spm_files,
    list_ctranslate2_vocabularies,
)
from unflicker.models.tensor_io import HF_WEIGHTS_NAMES, list_weight_files, read_json

_REPOSITORY_NAME_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# A mirror may set HF_HUB_ETAG_TIMEOUT to years, but epoll rejects more than 2^31 milliseconds.
_MAX_TIMEOUT_SECONDS = 1_000_000
MODEL_METADATA_GLOBS = (
    CONFIG_NAME,
    DIRECTION_NAME,
    POLICY_NAME,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "*vocab.json",
    *CTRANSLATE2_VOCABULARY_GLOBS,
    "*.spm",
    "*.model",
)


class RepositoryMissingError(InputError):
    """The Hub does not distinguish a repository that does not exist from a private one."""


def _has_weights(directory: Path) -> bool:
    return all(
        map(Path.is_file, list_weight_files(directory) or [directory / CTRANSLATE2_WEIGHTS_NAME])
    )


def _find_cached_snapshot(name: str) -> Path | None:
    """Read the cache's documented layout directly, because the Hub client is slow to import."""
    from huggingface_hub.constants import HF_HUB_CACHE

    repository = Path(HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
    ref_path = repository / "refs" / "main"
    return repository / "snapshots" / ref_path.read_text().strip() if ref_path.is_file() else None


def _download_snapshot(name: str, globs: Sequence[str]) -> Path:
    from huggingface_hub import constants, snapshot_download
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    try:
        return Path(snapshot_download(name, allow_patterns=list(globs), ignore_patterns="*/*"))
    except GatedRepoError:
        raise InputError(
            f"{name} is a gated model. Accept its terms on its Hugging Face page, "
            "and run `hf auth login`."
        ) from None
    except RepositoryNotFoundError:
        raise RepositoryMissingError(
            f"{name} is neither a directory nor a public Hugging Face model. Check the spelling, "
            "or run `hf auth login` if the model is private."
        ) from None
    except Exception as error:  # The Hub client also propagates its HTTP library's exceptions.
        cause = " ".join(str(error).split())
        raise InputError(f"{name} is not a directory, and its download failed: {cause}") from None


def find_model_directory(
    model: Path | str, metadata_globs: Sequence[str], has_metadata: Callable[[Path], bool]
) -> Path:
    """Return `model` if it is a directory, else its cached snapshot, else a new download.

    The files that match `metadata_globs` are downloaded first. `has_metadata` returns whether they
    are complete, and may raise InputError to reject the model before its weights are downloaded.
    """
    path, name = Path(model), str(model)
    if path.is_dir():
        return path
    if path.exists():
        raise InputError(f"{path} is a file. Pass a model directory, or `unflicker import` a zip.")
    if not _REPOSITORY_NAME_PATTERN.fullmatch(name) or name.endswith(".zip"):
        raise InputError(
            f"{name} does not exist. Pass a model directory, or a Hugging Face model as OWNER/NAME."
        )
    if (
        (directory := _find_cached_snapshot(name))
        and _has_weights(directory)
        and has_metadata(directory)
    ):
        return directory
    if path.parent.is_dir():  # A mistyped path must not download an unrelated model.
        raise InputError(
            f"the directory {path.parent} has no {path.name}. To download the Hugging Face model "
            f"{name}, load it once from another working directory."
        )
    directory = _download_snapshot(name, metadata_globs)
    if not has_metadata(directory):
        raise InputError(f"{name} has no {CONFIG_NAME} or no vocabulary.")
    # A repository often has the same weights in several formats. Download only the first.
    for weights_name in (*HF_WEIGHTS_NAMES, CTRANSLATE2_WEIGHTS_NAME):
        if not _has_weights(directory):
            shard_glob = weights_name.replace(".", "-*-of-*.")
            directory = _download_snapshot(
                name, [weights_name, f"{weights_name}.index.json", shard_glob]
            )
    return directory


def _has_translation_metadata(directory: Path) -> bool:
    if not (directory / CONFIG_NAME).is_file():
        return False
    if not list_ctranslate2_vocabularies(directory):  # A CTranslate2 config has no model_type.
        validate_model_type(read_json(directory / CONFIG_NAME), directory)
    return find_spm_files(directory) is not None


def find_model(model: Path | str) -> Path:
    """Return the directory of the translation model `model`, downloading it if necessary."""
    return find_model_directory(model, MODEL_METADATA_GLOBS, _has_translation_metadata)
