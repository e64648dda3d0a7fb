"""The directory through which workers share a distillation.

It has the distinct source lines in numbered `.src` files. A worker claims one by locking it, and
writes its translation atomically as `.txt`. Translating a shard is idempotent, so a lost lock only
wastes time.
"""

import json
import mmap
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from hashlib import blake2b
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import BaseFileLock, FileLock, Timeout

from unflicker.common.atomic_write import flush_to_disk, write_json, write_lines
from unflicker.common.errors import InputError, UnflickerError
from unflicker.common.iterables import batched
from unflicker.formats.text_io import read_raw_lines

_MANIFEST_NAME = "manifest.json"
_ORDER_NAME = "order.npy"  # For each input line, the index of its distinct line.
_CHUNK_LINES = 1 << 16


def create_shard_directory(output_path: Path) -> Path:
    """Create the shard directory of `output_path` unless it exists, and return its path."""
    directory = output_path.with_name(f"{output_path.name}.shards")
    if not (directory / _MANIFEST_NAME).exists() and any(directory.glob("[!.]*")):
        raise InputError(f"{directory} exists and was not created by unflicker.")
    directory.mkdir(parents=True, exist_ok=True)
    return directory


class Shards:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        manifest = json.loads((directory / _MANIFEST_NAME).read_bytes())
        total, size = manifest["distinct_lines"], manifest["settings"]["shard_size"]
        self.line_counts = [min(size, total - start) for start in range(0, total, size)]

    @classmethod
    def open(
        cls, directory: Path, settings: Mapping[str, Any], read_lines: Callable[[], Iterable[str]]
    ) -> "Shards":
        """Reuse the shards in `directory` if they match `settings`, or split `read_lines()`."""
        path = directory / _MANIFEST_NAME
        manifest = json.loads(path.read_bytes()) if path.exists() else {"settings": {}}
        changed = [name for name in settings if settings[name] != manifest["settings"].get(name)]
        if changed and any(directory.glob("[0-9]*.txt")):
            raise InputError(
                f"{directory} has shards that were translated with another {', '.join(changed)}. "
                "Restore those settings, or delete the directory."
            )
        if changed or "distinct_lines" not in manifest:
            write_json(path, {"settings": settings})
            distinct_count = _write_source_shards(directory, read_lines, settings["shard_size"])
            write_json(path, {"settings": settings, "distinct_lines": distinct_count})
        return cls(directory)

    def get_source_path(self, index: int) -> Path:
        return _get_shard_path(self.directory, index, "src")

    def _get_target_path(self, index: int) -> Path:
        return _get_shard_path(self.directory, index, "txt")

    def read_source_lines(self, index: int) -> list[str]:
        return list(read_raw_lines(self.get_source_path(index)))

    def list_missing(self) -> list[int]:
        """Return the indices of the shards that are not translated."""
        names = {path.name for path in self.directory.glob("[0-9]*.txt")}
        return [
            index
            for index in range(len(self.line_counts))
            if self._get_target_path(index).name not in names
        ]

    def count_missing_lines(self) -> int:
        return sum(self.line_counts[index] for index in self.list_missing())

    def try_claim(self, index: int) -> BaseFileLock | None:
        """Return the acquired lock, or None if the shard is translated or already claimed."""
        lock = FileLock(_get_shard_path(self.directory, index, "lock"), thread_local=False)
        try:
            lock.acquire(0)
        except Timeout:
            return None
        if self._get_target_path(index).exists():
            lock.release()
            return None
        return lock

    def write_translations(self, index: int, translations: list[str]) -> None:
        self._check_line_count(index, len(translations))
        write_lines(self._get_target_path(index), translations)

    def _check_line_count(self, index: int, line_count: int) -> None:
        if line_count != self.line_counts[index]:
            raise UnflickerError(
                f"{self._get_target_path(index)} has {line_count:,} lines, "
                f"expected {self.line_counts[index]:,}. Delete it and rerun the command."
            )

    def merge_translations(self) -> Iterator[bytes]:
        """Yield the translation of every input line in order, in chunks of whole lines."""
        if not self.line_counts:
            return
        shard_offsets = [np.zeros(1, np.int64)]
        with (self.directory / "joined").open("w+b") as file:
            for index in range(len(self.line_counts)):
                content = self._get_target_path(index).read_bytes()
                line_feeds = np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n"))
                self._check_line_count(index, len(line_feeds))
                shard_offsets.append(line_feeds + 1 + file.tell())
                file.write(content[: line_feeds[-1] + 1])
            file.flush()
            offsets = np.concatenate(shard_offsets)
            order = np.load(self.directory / _ORDER_NAME, mmap_mode="r")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
                for chunk_start in range(0, len(order), _CHUNK_LINES):
                    indices = order[chunk_start : chunk_start + _CHUNK_LINES]
                    spans = zip(
                        offsets[indices].tolist(), offsets[indices + 1].tolist(), strict=True
                    )
                    yield b"".join([text[start:end] for start, end in spans])

    def delete_directory(self) -> None:
        """Rename the directory first, so that a rerun never finds it partly deleted."""
        path_to_delete = self.directory.with_name(f".removing-{self.directory.name}")
        shutil.rmtree(path_to_delete, ignore_errors=True)
        shutil.rmtree(self.directory.rename(path_to_delete), ignore_errors=True)


def _get_shard_path(directory: Path, index: int, extension: str) -> Path:
    return directory / f"{index:06}.{extension}"


def _write_source_shards(
    directory: Path, read_lines: Callable[[], Iterable[str]], shard_size: int
) -> int:
    """Write the distinct lines in order of first occurrence, and return their count."""
    digests = bytearray()
    for chunk in batched(read_lines(), _CHUNK_LINES):
        digests += b"".join([blake2b(line.encode(), digest_size=16).digest() for line in chunk])
    _, first_indices, inverse = np.unique(
        np.frombuffer(digests, "V16"), return_index=True, return_inverse=True
    )
    is_first = np.zeros(len(inverse), bool)
    is_first[first_indices] = True
    np.save(directory / _ORDER_NAME, (np.cumsum(is_first) - 1)[first_indices][inverse])
    flush_to_disk(directory / _ORDER_NAME)
    for index, lines in enumerate(batched(compress(read_lines(), is_first.tobytes()), shard_size)):
        write_lines(_get_shard_path(directory, index, "src"), lines)
    return len(first_indices)
