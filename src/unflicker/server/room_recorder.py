"""Restores a room's state and tracks from a `RoomStore`, and keeps the stored copy current."""

import time
from collections.abc import Mapping
from dataclasses import replace

from unflicker.common.errors import InputError
from unflicker.formats.asr.event import AsrEvent
from unflicker.server.caption_track import CaptionTrack
from unflicker.server.limits import drop_oldest_items
from unflicker.server.recording import RoomState, RoomStore, TraceRecorder
from unflicker.server.resumption import find_repeated_prefix, summarize_hypothesis
from unflicker.server.track_config import TrackConfig

_SAVE_INTERVAL_SECONDS, _RETRY_INTERVAL_SECONDS = 60, 1
_MAX_STORED_SEQUENCE_NUMBERS = 16


class RoomRecorder:
    def __init__(
        self, room_name: str, store: RoomStore, configs: Mapping[str, TrackConfig]
    ) -> None:
        """If the recording is unreadable, set `load_error` and start another beside it."""
        self._room_name, self._store, self.is_recording = room_name, store, store.is_recording
        self._state_file, self._saved_at = store.get_state_file(room_name), time.monotonic()
        self.state = store.load_state(room_name)
        self.load_error: Exception | None = None
        try:
            self.tracks = self._load_tracks(configs)
        except (InputError, OSError) as error:
            paused_at, entries = self.state.paused_at, self.state.glossary_entries
            self.state = RoomState(paused_at=paused_at, glossary_entries=entries, has_gap=True)
            self.state.recording_id += f"-{self.state.epoch}"
            self.tracks, self.load_error = self._load_tracks(configs), error
        self._restored_hypothesis = self.state.open_hypothesis
        self._latest_event: AsrEvent | None = None  # The latest to change the open hypothesis.

    def _load_tracks(self, configs: Mapping[str, TrackConfig]) -> dict[str, CaptionTrack]:
        tracks = {label: CaptionTrack(config) for label, config in configs.items()}
        for label, track in tracks.items():
            track.first_visible_id = self.state.first_visible_ids.get(label, 0)
            track.cleared_until = self.state.cleared_until
            if self.is_recording:
                path = self._store.get_trace_path(self._room_name, self.state.recording_id, label)
                track.recorder = TraceRecorder(path, track.config.build_trace_header())
                track.restore_sentences()
        return tracks

    @property
    def _trace_error(self) -> str | None:
        recorders = (track.recorder for track in self.tracks.values())
        return next((recorder.error for recorder in recorders if recorder and recorder.error), None)

    @property
    def write_error(self) -> str | None:
        return self._trace_error or self._state_file.error

    def save_state(self) -> None:
        self._saved_at = time.monotonic()
        if self.is_recording:
            self.state.has_unwritten_text = bool(self._trace_error)
            self._state_file.write_state(self.state)
        elif (paused_at := self.state.paused_at) is None:
            self._state_file.write_state(None)
        else:
            self._state_file.write_state(RoomState(paused_at=paused_at))

    def flush(self) -> None:
        for track in self.tracks.values():
            if track.recorder:
                track.recorder.write_updates()
        self.save_state()

    def flush_if_due(self) -> None:
        """Retry failed writes. Also renew the state file, whose age is the server's downtime."""
        interval = _RETRY_INTERVAL_SECONDS if self.write_error else _SAVE_INTERVAL_SECONDS
        is_state_stale = self.state.has_unwritten_text != bool(self._trace_error)
        if is_state_stale or time.monotonic() - self._saved_at > interval:
            self.flush()

    def record_sequence_number(self, speaker_id: str, sequence_number: int) -> None:
        if self.is_recording:
            numbers = self.state.sequence_numbers
            numbers.pop(speaker_id, None)
            numbers[speaker_id] = sequence_number
            drop_oldest_items(numbers, _MAX_STORED_SEQUENCE_NUMBERS)
            self.save_state()

    def record_hypothesis(self, event: AsrEvent | None, source_track: CaptionTrack) -> None:
        """Call this once `source_track` has captioned `event`, or with None at a sentence end."""
        latest = self._latest_event
        if event is None:
            latest = latest and replace(latest, unstable=0)
        elif event.text.strip() or (
            event.final and latest and latest.connection == event.connection
        ):
            latest = event
        if latest and self.is_recording:
            self._latest_event = latest
            self.state.open_hypothesis = summarize_hypothesis(latest, source_track.sentences)
            self.save_state()

    def take_repeated_prefix(self, event: AsrEvent) -> AsrEvent | None:
        """Return the words of `event` that were captioned before the restart, at most once."""
        summary = self._restored_hypothesis
        if summary and (prefix := find_repeated_prefix(event, summary)):
            self._restored_hypothesis = None
            return prefix
        return None
