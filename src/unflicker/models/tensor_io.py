"""Row-wise reading of Hugging Face weights in safetensors or PyTorch format.

The safetensors library cannot load bfloat16 into numpy, and PyTorch is not a dependency. Both
formats store raw bytes, so only the offset of each tensor needs to be parsed.
"""

import json
import math
import pickle
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unflicker.common.errors import InputError
from unflicker.common.limits import MAX_IN_MEMORY_BYTES

HF_WEIGHTS_NAMES = ("model.safetensors", "pytorch_model.bin")
# The keys are safetensors dtypes. A bfloat16 is read as the upper 16 bits of a float32.
_NUMPY_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I64": "<i8"}
_TORCH_STORAGE_DTYPES = {
    "DoubleStorage": "F64",
    "FloatStorage": "F32",
    "HalfStorage": "F16",
    "BFloat16Storage": "BF16",
    "LongStorage": "I64",
}


def _count_bytes(dtype: str, element_count: int) -> int:
    return element_count * np.dtype(_NUMPY_DTYPES[dtype]).itemsize


class StoredTensor(NamedTuple):
    path: Path
    offset_bytes: int
    dtype: str  # As safetensors spells it.
    shape: tuple[int, ...]
    is_column_major: bool = False

    def read(self, start: int = 0, stop: int | None = None) -> NDArray[np.float32]:
        """Return the rows `start:stop`."""
        if self.dtype not in _NUMPY_DTYPES:
            raise InputError(f"{self.path} has weights of dtype {self.dtype}; expected floats.")
        end_offset = self.offset_bytes + _count_bytes(self.dtype, math.prod(self.shape))
        if not 0 <= self.offset_bytes <= end_offset <= self.path.stat().st_size:
            raise InputError(f"{self.path} is truncated. Download or copy it again.")
        numpy_dtype, values = _NUMPY_DTYPES[self.dtype], np.empty(0)
        if self.is_column_major:
            matrix = np.memmap(self.path, numpy_dtype, "r", self.offset_bytes, self.shape, "F")
            values = np.array(matrix[start:stop], order="C")
        else:
            row_count, *row_shape = self.shape or (1,)
            rows, row_size = range(row_count)[start:stop], math.prod(row_shape)
            offset = self.offset_bytes + _count_bytes(self.dtype, rows.start * row_size)
            values = np.fromfile(self.path, numpy_dtype, len(rows) * row_size, offset=offset)
            values = values.reshape(len(rows), *row_shape)
        if self.dtype == "BF16":
            return np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
        return values.astype(np.float32, copy=False)


def _validate_sizes(values: Any) -> tuple[int, ...]:
    if not all(isinstance(value, int) and value >= 0 for value in values):
        raise ValueError("a tensor shape or offset is not a non-negative integer")
    return tuple(values)


def _index_safetensors(path: Path, file: IO[bytes]) -> dict[str, StoredTensor]:
    header_bytes = int.from_bytes(file.read(8), "little")
    if header_bytes > MAX_IN_MEMORY_BYTES:
        raise ValueError("the file has no safetensors header")
    return {
        name: StoredTensor(
            path,
            8 + header_bytes + _validate_sizes(entry["data_offsets"])[0],
            str(entry["dtype"]),
            _validate_sizes(entry["shape"]),
        )
        for name, entry in json.loads(file.read(header_bytes)).items()
        if name != "__metadata__"
    }


class _RestrictedUnpickler(pickle.Unpickler):
    """Resolves only the globals that describe tensors, so a file cannot import or run code."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.storage_dtypes: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch" and name in _TORCH_STORAGE_DTYPES:
            return _TORCH_STORAGE_DTYPES[name]
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, offset, shape, strides, *_: (storage, offset, shape, strides)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        raise ValueError(f"the pickle references {module}.{name}, which is not a float tensor type")

    def persistent_load(self, pid: Any) -> Any:
        _, dtype, storage, *_ = pid
        self.storage_dtypes[storage] = dtype
        return storage

    def index_state_dict(
        self, path: Path, state_dict: Any, get_storage_offset: Callable[[str], int]
    ) -> dict[str, StoredTensor]:
        tensors = {}
        for name, (storage, element_offset, shape, strides) in state_dict.items():
            dtype, shape = self.storage_dtypes[storage], _validate_sizes(shape)
            is_column_major = len(shape) == 2 and tuple(strides) == (1, shape[0])
            if not is_column_major and any(
                size > 1 and stride != math.prod(shape[axis + 1 :])
                for axis, (size, stride) in enumerate(zip(shape, strides, strict=True))
            ):
                raise ValueError(f"tensor {name} is not contiguous")
            offset_bytes = get_storage_offset(storage) + _count_bytes(
                dtype, *_validate_sizes([element_offset])
            )
            tensors[str(name)] = StoredTensor(path, offset_bytes, dtype, shape, is_column_major)
        return tensors


def _index_pytorch_zip(path: Path, file: IO[bytes]) -> dict[str, StoredTensor]:
    archive = zipfile.ZipFile(file)
    members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
    if any(member.compress_type != zipfile.ZIP_STORED for member in members.values()):
        raise ValueError("the archive is compressed, so PyTorch did not write it")

    def read_storage_offset(storage: str) -> int:
        # A local header ends with the lengths of the name and extra fields that precede the data.
        file.seek(members[f"data/{storage}"].header_offset + 26)
        field_lengths: tuple[int, ...] = struct.unpack("<HH", file.read(4))
        return file.tell() + sum(field_lengths)

    with archive.open(members["data.pkl"]) as pickle_file:
        unpickler = _RestrictedUnpickler(pickle_file)
        return unpickler.index_state_dict(path, unpickler.load(), read_storage_offset)


def _index_pytorch_legacy(path: Path, file: IO[bytes]) -> dict[str, StoredTensor]:
    """Parse three header pickles, the state dict, the storage keys, and then the storages."""
    for _ in range(3):
        _RestrictedUnpickler(file).load()
    unpickler = _RestrictedUnpickler(file)
    state_dict, offsets = unpickler.load(), {}
    for storage in _RestrictedUnpickler(file).load():
        element_count = int.from_bytes(file.read(8), "little")
        offsets[storage] = file.tell()
        file.seek(offsets[storage] + _count_bytes(unpickler.storage_dtypes[storage], element_count))
    return unpickler.index_state_dict(path, state_dict, offsets.__getitem__)


def read_json(path: Path, expected_type: type = dict) -> Any:
    try:
        value = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path} is not JSON: {error}") from None
    if not isinstance(value, expected_type):
        raise InputError(
            f"{path} contains a {type(value).__name__}; expected a {expected_type.__name__}."
        )
    return value


def list_weight_files(directory: Path) -> list[Path]:
    """Return the single weights file, or the shards that an index lists, or an empty list."""
    for name in HF_WEIGHTS_NAMES:
        if (directory / name).is_file():
            return [directory / name]
        if (index_path := directory / f"{name}.index.json").is_file():
            if not isinstance(weight_map := read_json(index_path).get("weight_map"), dict):
                raise InputError(f"{index_path} has no weight_map.")
            return sorted({directory / Path(str(shard)).name for shard in weight_map.values()})
    return []


def _index_weight_file(path: Path) -> dict[str, StoredTensor]:
    with path.open("rb") as file:
        if (magic := file.peek(32)).startswith(b"version https://git-lfs"):
            raise ValueError("the file is a Git LFS pointer, so run `git lfs pull`")
        if path.suffix == ".safetensors":
            return _index_safetensors(path, file)
        is_zip = magic.startswith(b"PK")
        return _index_pytorch_zip(path, file) if is_zip else _index_pytorch_legacy(path, file)


def index_tensors(directory: Path) -> dict[str, StoredTensor]:
    """Return the location of each tensor by name, without reading any tensor data."""
    tensors: dict[str, StoredTensor] = {}
    for path in list_weight_files(directory):
        try:
            tensors |= _index_weight_file(path)
        except Exception as error:  # A corrupt pickle can raise any exception type.
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"cannot read the weights in {path}: {cause}.") from None
    if not tensors:
        raise InputError(f"{directory} has no weights in {' or '.join(HF_WEIGHTS_NAMES)}.")
    return tensors
