"""A model directory in Marian format: weights with an embedded config, and vocabularies."""

import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray

from unflicker.common.errors import InputError
from unflicker.common.limits import check_compression_ratio
from unflicker.formats.yaml_io import parse_mapping
from unflicker.models.language_pair import Direction, read_stored_direction, write_direction
from unflicker.models.layout import ModelLayout, copy_files, read_layout
from unflicker.models.vocabulary import SubwordTokenizer, Vocabulary
from unflicker.models.vocabulary_file import read_vocabulary_file

_CONFIG_TENSOR_NAME = "special:model.yml"
# The keys that Marian and CTranslate2 expect in the config of a post-norm transformer.
POST_NORM_TRANSFORMER_CONFIG: dict[str, Any] = {
    "type": "transformer",
    "version": "v1.12.42",  # In this version, gelu is exact and not an approximation.
    "transformer-ffn-depth": 2,
    "transformer-decoder-autoreg": "self-attention",
    "transformer-preprocess": "",
    "transformer-postprocess": "dan",
    "transformer-postprocess-emb": "d",
    "transformer-no-projection": False,
    "transformer-guided-alignment-layer": "last",
}

# Valid OPUS-MT vocabularies lack fewer than 100 of their 32,000 pieces, mostly rare ones.
_MAX_MISSING_PIECE_FRACTION = 0.1
_MAX_FLOAT32 = float(np.finfo(np.float32).max)
_CORRUPT_FILE_ERRORS = (
    EOFError,
    MemoryError,  # A corrupt header may declare a huge shape.
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


class TensorReader:
    """Lazy access to a model's tensors by their Marian names."""

    def __init__(self, path: Path, names: Iterable[str], load: Callable[[str], Any]) -> None:
        self._path, self._load = path, load
        self.tensor_names = frozenset(names)

    def read_tensor(self, name: str) -> NDArray[Any]:
        if name not in self.tensor_names:
            raise InputError(f"{self._path} has no tensor {name}. The model may be incomplete.")
        with wrap_load_errors(self._path):
            return np.asarray(self._load(name))

    def read_matrix(self, name: str, row_count: int, column_count: int) -> NDArray[Any]:
        tensor = self.read_tensor(name)
        if tensor.shape != (row_count, column_count) or tensor.dtype.kind != "f":
            raise InputError(
                f"{self._path}: tensor {name} is {tensor.dtype} {list(tensor.shape)}, "
                f"but the model config requires float [{row_count}, {column_count}]."
            )
        if not -_MAX_FLOAT32 <= float(tensor.min()) <= float(tensor.max()) <= _MAX_FLOAT32:
            raise InputError(f"{self._path}: tensor {name} contains NaN or overflows float32.")
        return tensor


def write_weights(path: Path, tensors: Mapping[str, Any], config: Mapping[str, Any]) -> None:
    # Exactly one NUL terminates the config: CTranslate2 fails on the two that Marian may write.
    config_tensor = np.frombuffer(yaml.safe_dump(config).encode() + b"\0", np.int8)
    np.savez(path, **{**tensors, _CONFIG_TENSOR_NAME: config_tensor})


@contextmanager
def wrap_load_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except _CORRUPT_FILE_ERRORS as error:
        raise InputError(f"{path} is corrupt or not a Marian model: {error}") from None


class MarianCheckpoint:
    is_marian_readable = True  # Otherwise Marian needs the output of `copy_to`.

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.layout = read_layout(self.path)
        self.weights_path = self.path / self.layout.weights_file

    @property
    def files(self) -> list[Path]:
        return [self.path / name for name in self.layout.file_names]

    @contextmanager
    def open_weights(self) -> Iterator[TensorReader]:
        with self.weights_path.open("rb") as file:
            with wrap_load_errors(self.weights_path):
                archive = np.lib.npyio.NpzFile(file)
            check_compression_ratio(
                self.weights_path, archive.zip.infolist() if archive.zip else ()
            )
            yield TensorReader(self.weights_path, archive.files, archive.__getitem__)

    @cached_property
    def config(self) -> dict[str, Any]:
        """The config that Marian embeds in the weights file."""
        with self.open_weights() as weights:
            content = weights.read_tensor(_CONFIG_TENSOR_NAME).tobytes().partition(b"\0")[0]
        return parse_mapping(content, f"{self.weights_path}: {_CONFIG_TENSOR_NAME}")

    def _load_tokenizers(self) -> tuple[SubwordTokenizer, SubwordTokenizer]:
        return load_tokenizers(self.path, self.layout)

    def read_stored_direction(self) -> Direction | None:
        return read_stored_direction(self.path) or self._infer_direction()

    def _infer_direction(self) -> Direction | None:
        return None

    def load_vocabulary(self, source_prefix: str = "", languages: Sequence[str] = ()) -> Vocabulary:
        layout, (source, target) = self.layout, self._load_tokenizers()
        expected_sizes, actual_sizes = self.config.get("dim-vocabs"), [len(source), len(target)]
        if expected_sizes != actual_sizes:
            names = " and ".join(dict.fromkeys(layout.marian_vocabularies))
            raise InputError(
                f"{self.weights_path} has dim-vocabs {expected_sizes}, but the sizes from {names} "
                f"are {actual_sizes}. Use the vocabulary that the model was trained with."
            )
        if layout.vocabulary_files and (
            (missing_fraction := source.compute_missing_fraction()) > _MAX_MISSING_PIECE_FRACTION
        ):
            raise InputError(
                f"{self.path / layout.vocabulary_files[0]} lacks {missing_fraction:.0%} of the "
                f"common pieces of {layout.spm_files[0]}, so the two files do not match. Some "
                "models were published with this defect. Use another release of the model."
            )
        return Vocabulary(
            source, target, source_prefix, languages, stored_direction=self.read_stored_direction()
        )

    def _write_npz(self, path: Path) -> None:
        with self.open_weights() as weights:
            tensors = {
                name: np.ascontiguousarray(weights.read_tensor(name))
                for name in sorted(weights.tensor_names)
            }
        write_weights(path, tensors, self.config)

    def _write_model_files(self, output_directory: Path) -> ModelLayout:
        copy_files(self.path, self.layout.get_standard_names(), output_directory)
        return self.layout.to_standard()

    def copy_to(self, output_directory: Path) -> ModelLayout:
        """Write the model and its direction in Marian format, under the standard file names."""
        if direction := self.read_stored_direction():
            write_direction(output_directory, direction)
        return self._write_model_files(output_directory)


def load_tokenizers(
    directory: Path, layout: ModelLayout
) -> tuple[SubwordTokenizer, SubwordTokenizer]:
    """Return the source and target tokenizers, which are one object if they share their files."""

    @cache
    def load_tokenizer(spm_name: str, vocabulary_name: str | None) -> SubwordTokenizer:
        pieces = read_vocabulary_file(directory / vocabulary_name) if vocabulary_name else None
        return SubwordTokenizer(directory / spm_name, pieces)

    source, target = map(load_tokenizer, layout.spm_files, layout.vocabulary_files or (None, None))
    return source, target
