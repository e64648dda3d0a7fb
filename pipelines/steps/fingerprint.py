"""Content hashes, which show whether a result is up to date with its inputs."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from unflicker.common.atomic_write import write_json
from unflicker.common.errors import InputError, UnflickerError

_CACHE_NAME = ".digests.json"
# A smaller file is fast to hash, and could change twice within the resolution of its timestamps.
_MIN_CACHED_FILE_BYTES = 1 << 20


def require_file(path: Path) -> None:
    if not path.is_file():
        cause = (
            "is not a regular file, so it cannot be reread" if path.exists() else "does not exist"
        )
        raise InputError(f"{path} {cause}.")


def compute_digest(path: Path) -> str:
    require_file(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class DigestCache:
    """Stores the digests of a run's large files, so that each is hashed only once.

    The key is the file's inode, size and timestamps, which a write changes and a move does not.
    """

    def __init__(self, workdir: Path) -> None:
        self._path = workdir / _CACHE_NAME
        self._digests: dict[str, str] = {}
        self._is_dirty = False
        with suppress(OSError, TypeError, ValueError):
            self._digests = dict(json.loads(self._path.read_bytes()))

    def get_digest(self, path: Path) -> str:
        require_file(path)
        stat = path.stat()
        if stat.st_size < _MIN_CACHED_FILE_BYTES:
            return compute_digest(path)
        key = f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        if key not in self._digests:
            self._digests[key], self._is_dirty = compute_digest(path), True
        return self._digests[key]

    def save(self) -> None:
        """Write the cache. Write errors are ignored, because they only cause rehashing."""
        if self._is_dirty:
            with suppress(OSError, UnflickerError):
                write_json(self._path, self._digests)
            self._is_dirty = False
