"""The file layout of a model directory."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

import yaml

from unflicker.common.atomic_write import write_lines
from unflicker.common.errors import InputError
from unflicker.formats.text_io import read_byte_chunks
from unflicker.formats.yaml_io import parse_mapping

WEIGHTS_NAME = "model.npz"
VOCABULARY_NAME = "vocab.spm"
DECODER_CONFIG_NAME = "decoder.yml"
POLICY_NAME = "policy.json"
CONFIG_NAME = "config.json"  # Hugging Face and CTranslate2 both use this name.
CTRANSLATE2_WEIGHTS_NAME = "model.bin"
# Older versions of CTranslate2 wrote one token per line instead of JSON.
CTRANSLATE2_VOCABULARY_GLOBS = ("*vocabulary.json", "*vocabulary.txt")
# Some OPUS-MT releases have a plain-text vocabulary for each language, with one piece per line.
PLAIN_VOCABULARY_NAMES = ("src.vocab", "trg.vocab")
# Firefox Translations' files are published compressed, next to lex.*.bin and qualityModel.*.bin.
_COMPRESSION_SUFFIXES = (".gz", ".zst")
_BINARY_WEIGHTS_PATTERN = re.compile(r"model(\..+)?\.bin")
_SPM_PATTERN = re.compile(r".*\.spm")
_MAX_DECOMPRESSION_RATIO = 20  # Weights and vocabularies expand by a factor of 1 to 3.

FilePair = tuple[str, str]  # (source, target). The names are equal if the file is shared.


def _get_standard_pair(files: FilePair, shared_name: str, extension: str) -> FilePair:
    is_shared = files[0] == files[1]
    return (
        (shared_name, shared_name) if is_shared else (f"source.{extension}", f"target.{extension}")
    )


class ModelLayout(NamedTuple):
    """The file names of a Marian model, relative to its directory."""

    weights_file: str = WEIGHTS_NAME
    spm_files: FilePair = (VOCABULARY_NAME, VOCABULARY_NAME)  # SentencePiece models.
    vocabulary_files: FilePair | None = None  # If present, these define the token ids.

    @property
    def file_names(self) -> list[str]:
        return list(
            dict.fromkeys([self.weights_file, *self.spm_files, *(self.vocabulary_files or ())])
        )

    @property
    def has_binary_weights(self) -> bool:
        return not self.weights_file.endswith(".npz")

    @property
    def marian_vocabularies(self) -> FilePair:
        return self.vocabulary_files or self.spm_files

    def to_standard(self) -> "ModelLayout":
        """Return the same layout with the file names that unflicker writes."""
        if vocabulary_files := self.vocabulary_files:
            vocabulary_files = (
                PLAIN_VOCABULARY_NAMES
                if vocabulary_files[0].endswith(PLAIN_VOCABULARY_NAMES)
                else _get_standard_pair(vocabulary_files, "vocab.yml", "vocab.yml")
            )
        spm_files = _get_standard_pair(self.spm_files, VOCABULARY_NAME, "spm")
        return ModelLayout(WEIGHTS_NAME, spm_files, vocabulary_files)

    def get_standard_names(self) -> dict[str, str]:
        return dict(zip(self.file_names, self.to_standard().file_names, strict=True))

    def write_decoder_config(self, directory: Path) -> None:
        """Write the config with which `marian decode -c decoder.yml` runs the model."""
        files = {"models": [self.weights_file], "vocabs": list(self.marian_vocabularies)}
        write_lines(
            directory / DECODER_CONFIG_NAME, [yaml.safe_dump({"relative-paths": True, **files})]
        )


def read_model_file(path: Path) -> bytes:
    """Return the content of `path`, decompressed if its suffix is .gz or .zst."""
    if path.suffix not in _COMPRESSION_SUFFIXES:
        return path.read_bytes()
    chunks, remaining_bytes = [], _MAX_DECOMPRESSION_RATIO * path.stat().st_size
    for chunk in read_byte_chunks(path):
        if (remaining_bytes := remaining_bytes - len(chunk)) < 0:
            raise InputError(
                f"{path} expands to over {_MAX_DECOMPRESSION_RATIO} times its size. "
                "If you trust it, decompress it manually."
            )
        chunks.append(chunk)
    return b"".join(chunks)


def copy_files(input_directory: Path, new_names: dict[str, str], output_directory: Path) -> None:
    """Copy each file to its new name, and decompress it if that lacks the compression suffix."""
    for old_name, new_name in new_names.items():
        old_path, new_path = input_directory / old_name, output_directory / new_name
        if old_path.suffix in _COMPRESSION_SUFFIXES and new_path.suffix != old_path.suffix:
            new_path.write_bytes(read_model_file(old_path))
        else:
            shutil.copyfile(old_path, new_path)


def _filter_names(names: Sequence[str], pattern: re.Pattern[str]) -> list[str]:
    """Return the `names` that match without a compression suffix, preferring uncompressed ones."""
    matches: dict[str, str] = {}
    for name in sorted(names):
        stem = name.rpartition(".")[0] if name.endswith(_COMPRESSION_SUFFIXES) else name
        if pattern.fullmatch(stem):
            matches.setdefault(stem, name)
    return list(matches.values())


def _infer_file_pair(names: Sequence[str]) -> FilePair | None:
    """Return one shared file, or two files whose names identify the source and the target."""
    if len(names) == 1:
        return names[0], names[0]
    sources = [name for name in names if "source" in name or "src" in name]
    targets = [name for name in names if "target" in name or "trg" in name or "tgt" in name]
    return (sources[0], targets[0]) if len(sources) == len(targets) == 1 else None


def _parse_decoder_config(content: bytes, path: Path) -> tuple[list[str], list[str]]:
    """Return the base names of `models` and `vocabs`, whose paths are often another machine's."""
    config = parse_mapping(content, path)
    try:
        models, vocabularies = (
            [PurePath(entry).name for entry in config[key]] for key in ("models", "vocabs")
        )
    except (KeyError, TypeError):
        raise InputError(f"{path} does not list `models` and `vocabs`.") from None
    if len(models) > 1:
        raise InputError(f"{path} lists an ensemble of {len(models)} models. Keep only one.")
    return models, vocabularies


def find_layout(names: Sequence[str], decoder_config: bytes | None, path: Path) -> ModelLayout:
    """Infer the layout of the directory or archive `path` from its file `names` and decoder.yml."""
    listed_models, listed_vocabularies = (
        _parse_decoder_config(decoder_config, path / DECODER_CONFIG_NAME)
        if decoder_config
        else ([], [])
    )
    npz_names = [name for name in names if name.endswith(".npz") and "optimizer" not in name]
    weights_names = npz_names or _filter_names(names, _BINARY_WEIGHTS_PATTERN)
    preferred_names = [name for name in (*listed_models, WEIGHTS_NAME) if name in weights_names]
    if not preferred_names and len(weights_names) > 1:
        raise InputError(
            f"{path} has several models (found {', '.join(sorted(weights_names))}). Keep each "
            f"in its own directory, or list one under `models` in {DECODER_CONFIG_NAME}."
        )
    if not weights_names:
        raise InputError(
            f"{path / WEIGHTS_NAME} does not exist, nor other .npz or model*.bin weights. "
            "For an OPUS-MT zip, run `unflicker import`."
        )

    def select_pair(suffix: str | tuple[str, ...], candidates: Sequence[str]) -> FilePair | None:
        listed = [name for name in listed_vocabularies if name.endswith(suffix) and name in names]
        return (listed[0], listed[-1]) if listed else _infer_file_pair(candidates)

    spm_names = _filter_names(names, _SPM_PATTERN)
    spm_files = select_pair(".spm", [VOCABULARY_NAME] if VOCABULARY_NAME in names else spm_names)
    if spm_files is None:
        raise InputError(
            f"{path / VOCABULARY_NAME} does not exist, nor source.spm and target.spm. "
            "A model needs its SentencePiece files; BPE models are not supported."
        )
    layout = ModelLayout((preferred_names or weights_names)[0], spm_files)
    if any(name.endswith(".spm") for name in listed_vocabularies):
        return layout
    yaml_names = [name for name in names if name.endswith(".yml") and "vocab" in name]
    plain_names = [name for name in names if name.endswith(PLAIN_VOCABULARY_NAMES)]
    if len(plain_names) > 1 and not any(name.endswith(".yml") for name in listed_vocabularies):
        vocabulary_files = select_pair(PLAIN_VOCABULARY_NAMES, plain_names)
    else:
        vocabulary_files = select_pair(".yml", yaml_names)
    if (yaml_names or plain_names) and not vocabulary_files:
        raise InputError(
            f"{path} has ambiguous vocabulary files: {', '.join(yaml_names + plain_names)}. "
            f"List the source and the target under `vocabs` in {DECODER_CONFIG_NAME}."
        )
    return layout._replace(vocabulary_files=vocabulary_files)


def read_layout(directory: Path) -> ModelLayout:
    names = [path.name for path in directory.glob("*") if path.is_file()]
    config = (
        (directory / DECODER_CONFIG_NAME).read_bytes() if DECODER_CONFIG_NAME in names else None
    )
    return find_layout(names, config, directory)


def find_spm_files(directory: Path) -> FilePair | None:
    """Return the SentencePiece file names of a Hugging Face or CTranslate2 model."""
    return _infer_file_pair(
        [path.name for pattern in ("*.spm", "*.model") for path in directory.glob(pattern)]
    )


def list_ctranslate2_vocabularies(directory: Path) -> list[Path]:
    json_paths, text_paths = (list(directory.glob(glob)) for glob in CTRANSLATE2_VOCABULARY_GLOBS)
    return json_paths or text_paths


def is_ctranslate2_model(directory: Path) -> bool:
    return (directory / CTRANSLATE2_WEIGHTS_NAME).is_file() and (directory / CONFIG_NAME).is_file()
