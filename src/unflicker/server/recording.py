"""The files from which a room is restored: its state, and with `--record` a trace per track.

Writes are synchronous, so a request that has been answered survives the death of the process.
"""

import logging
import os
import re
import secrets
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout
from pydantic import TypeAdapter

from unflicker.common.atomic_write import require_writable
from unflicker.common.errors import InputError
from unflicker.formats.traces.detect import read_any_trace
from unflicker.formats.traces.trace import Update, format_header
from unflicker.server.room_glossary import GlossaryEntry

# After this much downtime, a room starts a new recording, and keeps only its glossary.
MAX_DOWNTIME_SECONDS = 6 * 3600
_STATE_BLOCK_BYTES = 4096
_TRACE_NAME_PATTERN = re.compile(r"([\w-]+)\.(\d{8}-\d{6})\..+\.jsonl")
_open_private = partial(os.open, mode=0o600)
_logger = logging.getLogger(__name__)


@dataclass
class RoomState:
    """The field names are the keys of the state file. It contains no speech."""

    recording_id: str = field(default_factory=lambda: time.strftime("%Y%m%d-%H%M%S"))
    epoch: str = field(default_factory=lambda: secrets.token_hex(4))  # Sentence ids are per epoch.
    started_at: float = field(default_factory=time.time)  # The Unix time of room time 0.
    paused_at: float | None = None  # A Unix time.
    clear_count: int = 0
    cleared_until: float = -1  # Sentences that had arrived by this room time are hidden.
    first_visible_ids: dict[str, int] = field(default_factory=dict)  # By track label.
    glossary_entries: list[GlossaryEntry] = field(default_factory=list)
    sequence_numbers: dict[str, int] = field(default_factory=dict)  # The latest, by speaker id.
    # The word count of the open ASR hypothesis, and a checksum of its first words.
    open_hypothesis: tuple[int, int] | None = None
    has_unwritten_text: bool = False
    has_gap: bool = False  # Text may be missing, as after a crash on a full disk.


_STATE_ADAPTER = TypeAdapter(RoomState)


def get_state_directory() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "unflicker"


def _describe_write_error(path: Path, error: OSError, previous_error: str | None) -> str:
    message = f"cannot write {path}: {error.strerror}. This is retried every second."
    if message != previous_error:
        _logger.error("%s", message)
    return message


class StateFile:
    """Is padded and overwritten in place, so that a pause can be stored on a full disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.error: str | None = None

    def read_state(self) -> RoomState | None:
        """Return a paused state if the file is damaged, because it may have recorded a pause."""
        if not os.access(self.path, os.F_OK):  # Also if its directory is inaccessible.
            return None
        try:
            return _STATE_ADAPTER.validate_json(self.path.read_bytes())
        except (OSError, ValueError):
            _logger.error("%s is damaged, so its room starts anew, and paused.", self.path)
            return RoomState(paused_at=time.time(), has_gap=True)

    def write_state(self, state: RoomState | None) -> None:
        """Delete the file if `state` is None."""
        try:
            if state:
                self._overwrite_content(_STATE_ADAPTER.dump_json(state))
            elif os.access(self.path, os.F_OK):
                self.path.unlink()
            self.error = None
        except OSError as error:
            self.error = _describe_write_error(self.path, error, self.error)

    def _overwrite_content(self, content: bytes) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with os.fdopen(_open_private(self.path, os.O_RDWR | os.O_CREAT), "r+b") as file:
            size = file.seek(0, os.SEEK_END)
            if size < len(content):
                try:
                    size += file.write(b" " * (len(content) + _STATE_BLOCK_BYTES))
                    file.flush()
                except OSError:
                    if not self.path.read_bytes().strip():
                        self.path.unlink()
                    raise
            file.seek(0)
            file.write(content.ljust(size))


class TraceRecorder:
    """Appends whole lines to a trace. While that fails, it buffers each sentence's last update."""

    def __init__(self, path: Path, header: Mapping[str, Any]) -> None:
        self.path, self._header = path, format_header(header)
        self._unwritten_updates: dict[int, Update] = {}
        self.error: str | None = None

    def read_sentences(self) -> dict[int, Update]:
        """Return the last update of each recorded sentence, by id."""
        if not self.path.exists() or self.path.read_bytes().count(b"\n") < 2:
            return {}
        return {updates[-1].id: updates[-1] for updates in read_any_trace(self.path).sentences}

    def remove_truncated_line(self) -> None:
        if self.path.exists() and not (content := self.path.read_bytes()).endswith(b"\n"):
            os.truncate(self.path, content.rfind(b"\n") + 1)

    def write_updates(self, updates: Iterable[Update] = ()) -> None:
        self._unwritten_updates.update((update.id, update) for update in updates)
        if not self._unwritten_updates:
            return
        try:
            with open(self.path, "ab", buffering=0, opener=_open_private) as file:
                for update in list(self._unwritten_updates.values()):
                    size = file.tell()
                    lines = [update.to_json()] if size else [self._header, update.to_json()]
                    content = "".join(f"{line}\n" for line in lines).encode()
                    try:
                        while content:
                            content = content[file.write(content) :]
                    except OSError:
                        file.truncate(size)
                        raise
                    del self._unwritten_updates[update.id]
            self.error = None
        except OSError as error:
            self.error = _describe_write_error(self.path, error, self.error)


class RoomStore:
    """A directory of rooms. Unless `is_recording`, it stores nothing but which rooms are paused."""

    def __init__(self, directory: Path, is_recording: bool) -> None:
        self._directory, self.is_recording = directory, is_recording
        self.lock: BaseFileLock | None = None
        if is_recording:
            require_writable(directory, is_directory=True)
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                self.lock = FileLock(directory / ".lock", timeout=0, mode=0o600)
                self.lock.acquire()
            except Timeout:
                raise InputError(f"another server is recording to {directory}.") from None

    def get_state_file(self, room_name: str) -> StateFile:
        return StateFile(self._directory / f".{room_name}.state")

    def get_trace_path(self, room_name: str, recording_id: str, label: str) -> Path:
        return self._directory / f"{room_name}.{recording_id}.{label}.jsonl"

    def list_recent_rooms(self) -> list[str]:
        """Return the names of the rooms that can be resumed, the most recently saved first."""
        paths = [*self._directory.glob(".*.state"), *self._list_traces("*")]
        paths = sorted(filter(_is_recent, paths), key=os.path.getmtime, reverse=True)
        return list(dict.fromkeys(path.name.lstrip(".").split(".")[0] for path in paths))

    def _list_traces(self, room_name: str) -> list[Path]:
        paths = self._directory.glob(f"{room_name}.*.jsonl")
        return sorted(path for path in paths if _TRACE_NAME_PATTERN.fullmatch(path.name))

    def load_state(self, room_name: str) -> RoomState:
        """Return the state from which the room continues, which is new if none is stored."""
        state_file = self.get_state_file(room_name)
        if state := state_file.read_state():
            if not _is_recent(state_file.path):
                return RoomState(glossary_entries=state.glossary_entries)
            if state.has_unwritten_text:  # Viewers may have seen ids that will now be reused.
                state.epoch, state.has_gap = RoomState().epoch, True
            return state if self.is_recording else RoomState(paused_at=state.paused_at)
        for path in filter(_is_recent, self._list_traces(room_name)[-1:]):
            recording_id = path.name.split(".")[1]
            started_at = time.mktime(time.strptime(recording_id, "%Y%m%d-%H%M%S"))
            return RoomState(recording_id, started_at=started_at, has_gap=True)
        return RoomState()


def _is_recent(path: Path) -> bool:
    return time.time() - path.stat().st_mtime < MAX_DOWNTIME_SECONDS
