"""The set of named rooms, and the loop that translates their sentences in batches."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import partial

from unflicker.server import limits
from unflicker.server.caption_track import Viewer
from unflicker.server.limits import HttpError
from unflicker.server.live_metrics import RunningMetrics
from unflicker.server.recording import RoomStore
from unflicker.server.room import EMPTY_MESSAGE, Room, RoomConfig
from unflicker.server.speaker_arbiter import Speaker
from unflicker.streaming.sentence_decoder import CaptionJob, caption_sentences

MAIN_ROOM = "main"
TICK_SECONDS = 0.1
_logger = logging.getLogger(__name__)


def _is_room_name(text: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", text))


def validate_room_name(room_name: str) -> None:
    if not _is_room_name(room_name):
        raise HttpError(400, "a room name must be 1 to 64 letters, digits, - and _")


@contextmanager
def _log_room_error(room_name: str) -> Iterator[None]:
    """Keep an exception in one room from ending the loops that all rooms share."""
    try:
        yield
    except Exception:
        _logger.exception("room %s has failed to process an update.", room_name)


class RoomManager:
    """Not thread-safe: use it from the event loop. Only decoding runs in other threads."""

    def __init__(
        self, config: RoomConfig, store: RoomStore, max_rooms: int, max_viewers: int
    ) -> None:
        self.config, self.store = config, store
        self._max_rooms, self._max_viewers = max_rooms, max_viewers
        self._rooms: dict[str, Room] = {}
        # Viewers and speakers are stored outside their room, which they may precede and outlive.
        self._viewers: dict[tuple[str, str], set[Viewer]] = {}  # By room name and label.
        self._speakers: dict[tuple[str, str], Speaker] = {}  # By room name and speaker id.
        self._work_available = {
            label: asyncio.Event() for label, track in config.tracks.items() if track.model
        }
        self._is_stopping = False
        recent_names = [name for name in store.list_recent_rooms() if _is_room_name(name)]
        self._stored_names = set(recent_names)  # These are restored on demand.
        for room_name in recent_names[:max_rooms]:
            self.open_room(room_name)

    @property
    def counts(self) -> dict[str, int]:
        return {"rooms": len(self._rooms), "viewers": sum(map(len, self._viewers.values()))}

    def get_room(self, room_name: str) -> Room | None:
        """Return the room if it is open or can be restored."""
        validate_room_name(room_name)
        if room_name in self._stored_names:
            return self.open_room(room_name)
        return self._rooms.get(room_name)

    def count_viewers(self, room_name: str) -> int:
        return sum(len(self._viewers.get((room_name, label), ())) for label in self.config.tracks)

    def open_room(self, room_name: str) -> Room:
        """Return the room, creating it if necessary, and reset its idle timeout."""
        if self._is_stopping:
            raise HttpError(503, "the server is stopping")
        validate_room_name(room_name)
        if room_name not in self._rooms:
            if len(self._rooms) >= self._max_rooms:
                self._evict_idle_room()
            notify_viewers = partial(self._notify_viewers, room_name)
            self._rooms[room_name] = Room(
                room_name, self.config, self.store, self._signal_work_available, notify_viewers
            )
            self._stored_names.discard(room_name)
        self._rooms[room_name].last_used_at = time.monotonic()
        return self._rooms[room_name]

    def _evict_idle_room(self) -> None:
        if not (candidates := [name for name, room in self._rooms.items() if room.is_evictable]):
            raise HttpError(503, f"at the limit of {self._max_rooms} rooms")
        room = self._rooms.pop(min(candidates, key=lambda name: self._rooms[name].last_used_at))
        if self.store.is_recording:
            self._stored_names.add(room.name)

    def admit_message(self, room_name: str) -> Room:
        """Open the room for one message. Raise HttpError 429 at its rate or backlog limit."""
        room = self.open_room(room_name)
        room.rate_limiter.consume_token()
        if room.backlog > limits.MAX_BACKLOG_SENTENCES:
            raise HttpError(
                429, f"over the limit of {limits.MAX_BACKLOG_SENTENCES} pending sentences"
            )
        return room

    def get_speaker(self, room_name: str, speaker_id: str, is_prerecorded: bool) -> Speaker:
        """Return or create the speaker of HTTP requests, which no connection identifies."""
        speaker = self._speakers.pop((room_name, speaker_id), None) or Speaker(is_prerecorded)
        self._speakers[room_name, speaker_id] = speaker
        limits.drop_oldest_items(self._speakers, limits.MAX_NAMED_SPEAKERS)
        return speaker

    def resolve_label(self, label: str | None) -> str:
        """Return `label` if it names a track, or by default the first track's label."""
        labels = self.config.tracks
        if label and label not in labels:
            raise HttpError(404, f"unknown language; expected one of {', '.join(labels)}")
        return label or next(iter(labels))

    def build_message(self, room_name: str, label: str, viewer: Viewer | None = None) -> str:
        room = self._rooms.get(room_name)
        return room.build_message(label, viewer) if room else EMPTY_MESSAGE

    @contextmanager
    def subscribe_viewer(self, room_name: str, label: str, viewer: Viewer) -> Iterator[None]:
        validate_room_name(room_name)
        if self.counts["viewers"] >= self._max_viewers:
            raise HttpError(503, f"at the limit of {self._max_viewers} viewers")
        viewers = self._viewers.setdefault((room_name, label), set())
        viewers.add(viewer)
        try:
            yield
        finally:
            viewers.remove(viewer)
            if not viewers:
                del self._viewers[room_name, label]

    def _notify_viewers(self, room_name: str, label: str) -> None:
        for viewer in self._viewers.get((room_name, label), ()):
            viewer.needs_update.set()

    def _signal_work_available(self) -> None:
        for event in self._work_available.values():
            event.set()

    async def _translate_batch(
        self, label: str, jobs_by_room: Mapping[str, list[CaptionJob]]
    ) -> None:
        tracks = {room_name: self._rooms[room_name].tracks[label] for room_name in jobs_by_room}
        try:
            jobs = [job for room_jobs in jobs_by_room.values() for job in room_jobs]
            updates = iter(await asyncio.to_thread(caption_sentences, jobs))
        except Exception as error:
            _logger.error("translation into %s failed: %r", label, error)
            for room_name, track in tracks.items():
                if track.record_failure():
                    self._rooms[room_name].post_notice(
                        f"{label}: a sentence could not be translated, so it is displayed in the "
                        "source language. See the server log."
                    )
                    self._notify_viewers(room_name, label)
            return
        for room_name, track in tracks.items():
            viewers = self._viewers.get((room_name, label), ())
            needs_metrics = any(viewer.include_metrics for viewer in viewers)
            track.metrics = (track.metrics or RunningMetrics()) if needs_metrics else None
            with _log_room_error(room_name):
                track.apply_updates([next(updates) for _ in jobs_by_room[room_name]])
            self._notify_viewers(room_name, label)

    async def _run_translation_loop(self, label: str) -> None:
        """Batch the due jobs of all rooms. Retry each failed room in a batch of its own."""
        while await self._work_available[label].wait():
            self._work_available[label].clear()
            tracks = {name: room.tracks[label] for name, room in self._rooms.items()}
            due = {name: jobs for name, track in tracks.items() if (jobs := track.get_due_jobs())}
            retries = [{name: due.pop(name)} for name in list(due) if tracks[name].failure_count]
            for batch in filter(None, [due, *retries]):
                await self._translate_batch(label, batch)
                self._work_available[label].set()

    async def _run_timer_loop(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            for room in self._rooms.values():
                with _log_room_error(room.name):
                    room.process_timeouts()

    @asynccontextmanager
    async def run_background_tasks(self) -> AsyncIterator[None]:
        """Run the timer and translation loops. An exception in one cancels the `with` body."""
        async with asyncio.TaskGroup() as group:
            translation_loops = map(self._run_translation_loop, self._work_available)
            tasks = list(map(group.create_task, [self._run_timer_loop(), *translation_loops]))
            yield
            for task in tasks:
                task.cancel()

    async def shutdown(self) -> None:
        """Finalize all open sentences, and wait until they are translated and sent to the sinks."""
        self._is_stopping = True
        for room in self._rooms.values():
            room.arbiter.flush()
        deadline = time.monotonic() + limits.CLIENT_TIMEOUT_SECONDS
        while any(room.is_busy for room in self._rooms.values()) and time.monotonic() < deadline:
            await asyncio.sleep(TICK_SECONDS)
        for room in self._rooms.values():
            room.recorder.flush()
        for sender in (sender for room in self._rooms.values() for sender in room.senders):
            if not await asyncio.to_thread(sender.flush, deadline - time.monotonic()):
                _logger.warning("the last captions did not reach %s.", sender.name)
