"""Marian's binary weights format (.bin), with the int8 matrices of Firefox Translations.

All numbers are little-endian. The file has:
- the version and the item count, as uint64;
- for each item, its name length, type, rank and data length, as uint64;
- the NUL-terminated names, and then the shapes as int32;
- a uint64 count of padding bytes, and that padding;
- the data of each item, which may be padded.
"""

import io
import math
import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_VERSION = 1
_MAX_ITEM_COUNT, _MAX_RANK = 100_000, 4
_PLAIN_TYPES = {0x101: "i1", 0x402: "<f2", 0x404: "<f4"}
# Mozilla's fork of Marian. Upstream Marian has other codes and layouts for its packed types.
_INTGEMM8_TYPE = 0x4101


class BinaryItem(NamedTuple):
    name: str
    type_code: int
    shape: tuple[int, ...]
    data: memoryview

    def to_array(self) -> NDArray[Any]:
        """Return the values, dequantized if necessary. Raise ValueError if they are invalid."""
        count = math.prod(self.shape)
        if self.type_code in _PLAIN_TYPES:
            return np.frombuffer(self.data, _PLAIN_TYPES[self.type_code], count).reshape(self.shape)
        if self.type_code != _INTGEMM8_TYPE:
            raise ValueError(
                f"tensor {self.name} has the type {self.type_code:#x}; expected float32, float16 "
                "or the intgemm8 of Firefox Translations"
            )
        # The int8 values are followed by their multiplier, 127 / max|weight|.
        multiplier = float(np.frombuffer(self.data, "<f4", 1, count)[0])
        if not 1e-30 < multiplier < 1e30:
            raise ValueError(f"tensor {self.name} has the quantization multiplier {multiplier}")
        values = np.frombuffer(self.data, np.int8, count) * np.float32(1 / multiplier)
        # Except for embeddings, the values are stored transposed, but the shape is not.
        if "Wemb" in self.name:
            return values.reshape(self.shape)
        return values.reshape(self.shape[::-1]).T


def parse_items(content: bytes) -> dict[str, BinaryItem]:
    """Return the items by name, without copying their data. Raise ValueError for a bad header."""
    file = io.BytesIO(content)

    def read_bytes(size: int) -> memoryview:
        if (start := file.tell()) + size > len(content):
            raise ValueError(f"it is truncated at {len(content):,} bytes")
        return memoryview(content)[start : file.seek(size, io.SEEK_CUR)]

    version, item_count = struct.unpack("<2Q", read_bytes(16))
    if version != _VERSION or item_count > _MAX_ITEM_COUNT:
        raise ValueError(f"it does not start with the header of binary format {_VERSION}")
    headers = list(struct.iter_unpack("<4Q", read_bytes(32 * item_count)))
    if any(rank > _MAX_RANK for _, _, rank, _ in headers):
        raise ValueError(f"a tensor has more than {_MAX_RANK} dimensions")
    names = [bytes(read_bytes(length)).rstrip(b"\0").decode() for length, _, _, _ in headers]
    shapes = [struct.unpack(f"<{rank}I", read_bytes(4 * rank)) for _, _, rank, _ in headers]
    read_bytes(*struct.unpack("<Q", read_bytes(8)))
    items = {}
    for name, shape, (_, type_code, _, data_length) in zip(names, shapes, headers, strict=True):
        if math.prod(shape) > data_length:
            raise ValueError(f"tensor {name} has the shape {list(shape)} but {data_length} bytes")
        items[name] = BinaryItem(name, type_code, shape, read_bytes(data_length))
    return items
