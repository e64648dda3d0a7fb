"""One room: its clock, its caption tracks, and the state that its operator controls."""

import json
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from unflicker.common.errors import InputError
from unflicker.formats.asr.event import AsrEvent
from unflicker.formats.glossary import Glossary
from unflicker.server import limits
from unflicker.server.caption_track import Viewer
from unflicker.server.limits import RateLimiter
from unflicker.server.recording import RoomStore
from unflicker.server.resumption import (
    find_untranslated_text,
)
from unflicker.server.room_glossary import GlossaryEntry, compile_glossaries
from unflicker.server.room_recorder import RoomRecorder
from unflicker.server.speaker_arbiter import Speaker, SpeakerArbiter
from unflicker.server.speech_time import PauseHistory
from unflicker.server.track_config import TrackConfig
from unflicker.streaming.sentence_decoder import caption_sentences
from unflicker.streaming.terminology import CompiledGlossary
from unflicker.wrappers.sinks.sender import CaptionSender

EMPTY_MESSAGE = json.dumps(
    {"epoch": None, "first": 0, "clear_count": 0, "idle_seconds": None, "paused": False}
    | {"sentences": []}
)
_NOTICE_DURATION_SECONDS, _MAX_NOTICES = 60, 10
_AUDIO_TIME_TOLERANCE_SECONDS = 1
_logger = logging.getLogger(__name__)


@dataclass
class RoomConfig:
    """The settings that all rooms share."""

    tracks: dict[str, TrackConfig]  # By label. The source track is last.
    glossary: Glossary
    max_messages_per_second: float

    def __post_init__(self) -> None:
        self.source_label = list(self.tracks)[-1]
        self.compiled_glossaries = compile_glossaries(self.glossary, [], self.tracks)


class Room:
    def __init__(
        self,
        name: str,
        config: RoomConfig,
        store: RoomStore,
        on_work_available: Callable[[], None],
        on_display_change: Callable[[str], None],
    ) -> None:
        """Create the room, or restore it from `store`. `on_display_change` gets a track's label."""
        self.name, self._config = name, config
        self._on_work_available, self._on_display_change = on_work_available, on_display_change
        self.rate_limiter = RateLimiter(config.max_messages_per_second)
        self.pin_count = 0  # Attached audio sources and sinks, which prevent eviction.
        self.last_used_at = time.monotonic()
        self._notices: dict[str, float] = {}  # The monotonic time at which each expires.
        self.recorder = RoomRecorder(name, store, config.tracks)
        self.state, self.tracks = self.recorder.state, self.recorder.tracks
        self._source_track = self.tracks[config.source_label]
        if error := self.recorder.load_error:
            self.post_notice(f"the recording cannot be resumed, so a new one starts: {error}")
        updates = [update for track in self.tracks.values() for update in track.sentences.values()]
        self._has_input = bool(updates)
        last_time = max([self.state.cleared_until, *(update.time or 0 for update in updates)])
        elapsed_seconds = max(time.time() - self.state.started_at, last_time + 0.001)
        self._clock_origin = time.monotonic() - elapsed_seconds
        self._last_audio_end = max((u.end or u.time or 0.0 for u in updates), default=0.0)
        self._cleared_at = -math.inf  # A monotonic time.
        self._is_cleared_speech = False  # The latest words were spoken before `_cleared_at`.
        self.arbiter = SpeakerArbiter(
            self._forward_event, self._end_sentence, lambda: self.elapsed_seconds
        )
        self.pause_history = PauseHistory()
        if (paused_at := self.state.paused_at) is not None:
            _logger.warning("room %s is still paused.", name)
            self._apply_pause(True, max(0, time.time() - paused_at))
        self._restore_glossary()
        self._translate_restored_text(last_time if updates else -1)
        self.recorder.save_state()

    def _restore_glossary(self) -> None:
        """Apply the stored entries. Omit the terms if the current models cannot carry them."""
        entries = self.state.glossary_entries
        try:
            self._apply_glossary(entries)
        except InputError as error:
            self.post_notice(f"the room's stored terms are not applied: {error}")
            self._apply_glossary([entry for entry in entries if entry.kind != "term"])

    def _translate_restored_text(self, restored_until: float) -> None:
        """Queue the end of the transcript, whose translation a crash has interrupted."""
        transcript = list(self._source_track.sentences.values())
        for track in self.tracks.values():
            track.restored_until = restored_until
            if track.config.model:
                for event in find_untranslated_text(transcript, list(track.sentences.values())):
                    track.captioner.push_event(event)
                    track.captioner.end_sentence()

    @property
    def hotwords(self) -> Sequence[str]:
        glossaries = filter(None, (track.captioner.glossary for track in self.tracks.values()))
        return list(dict.fromkeys(word for glossary in glossaries for word in glossary.hotwords))

    @property
    def elapsed_seconds(self) -> float:
        return round(time.monotonic() - self._clock_origin, 3)

    @property
    def backlog(self) -> int:
        return self.arbiter.backlog + max(track.captioner.backlog for track in self.tracks.values())

    @property
    def is_busy(self) -> bool:
        return any(track.is_busy for track in self.tracks.values())

    @property
    def is_evictable(self) -> bool:
        return time.monotonic() - self.last_used_at >= limits.ROOM_IDLE_TIMEOUT_SECONDS and not (
            self.pin_count
            or self.arbiter.is_paused
            or self.arbiter.is_in_sentence
            or self.arbiter.backlog
            or self.is_busy
            or self.recorder.write_error
        )

    @property
    def warnings(self) -> list[str]:
        warnings = [error] if (error := self.recorder.write_error) else []
        for label, track in self.tracks.items():
            if track.failure_count:
                warnings.append(f"{label}: translation has failed and is being retried")
            if track.is_truncated and not track.recorder:
                limit = limits.MAX_STORED_SENTENCES
                warnings.append(f"{label}: downloads contain only the last {limit:,} sentences")
        return warnings + [text for text, end in self._notices.items() if time.monotonic() < end]

    @property
    def senders(self) -> list[CaptionSender]:
        return [sender for track in self.tracks.values() for sender in track.senders]

    def start_audio_clock(self, buffered_seconds: float = 0) -> float:
        """Return the room time of a new audio source that started `buffered_seconds` ago.

        If it is the room's first input, reset the room's clock and return 0.
        """
        if self._has_input:
            return max(0, self.elapsed_seconds - buffered_seconds)
        self._has_input, self._clock_origin = True, time.monotonic() - buffered_seconds
        self.state.started_at = time.time() - buffered_seconds
        self._set_cleared_until(-1)
        return 0.0

    def attach_senders(self, senders_by_label: Mapping[str, Sequence[CaptionSender]]) -> None:
        self.pin_count += 1
        for label, senders in senders_by_label.items():
            self.tracks[label].senders = senders

    def post_notice(self, notice: str, is_permanent: bool = False) -> None:
        """Log `notice`, and include it in `warnings` for a minute, or permanently."""
        duration_seconds = math.inf if is_permanent else _NOTICE_DURATION_SECONDS
        self._notices[notice] = time.monotonic() + duration_seconds
        if len(self._notices) > _MAX_NOTICES:
            del self._notices[min(self._notices, key=self._notices.__getitem__)]
        _logger.warning("%s", notice)

    def set_paused(self, is_paused: bool, since_seconds: float = 0) -> None:
        if is_paused != self.arbiter.is_paused:
            self.state.paused_at = time.time() - since_seconds if is_paused else None
            self.recorder.save_state()
            self._apply_pause(is_paused, since_seconds)
            self._notify_all_viewers()

    def _apply_pause(self, is_paused: bool, since_seconds: float) -> None:
        now = time.monotonic()
        if is_paused:
            self.pause_history.start_pause(now - since_seconds, now)
        else:
            self.pause_history.end_pause(now - since_seconds)
        self.arbiter.set_paused(is_paused)

    def clear_captions(self, since_seconds: float = 0) -> None:
        """Hide everything that has been spoken, also if it still awaits ASR or translation."""
        self.arbiter.end_sentence()
        self._cleared_at = time.monotonic() - since_seconds
        self.state.clear_count += 1
        for label, track in self.tracks.items():
            track.clear_display()
            self.state.first_visible_ids[label] = track.first_visible_id
        self._set_cleared_until(self._get_event_time())
        self._notify_all_viewers()

    def _set_cleared_until(self, room_time: float) -> None:
        self.state.cleared_until = room_time
        for track in self.tracks.values():
            track.cleared_until = room_time
        self.recorder.save_state()

    def _notify_all_viewers(self) -> None:
        for label in self.tracks:
            self._on_display_change(label)

    def _apply_glossary(self, entries: list[GlossaryEntry]) -> None:
        config = self._config
        compiled: dict[str, CompiledGlossary | None] = config.compiled_glossaries
        if entries:
            compiled = compile_glossaries(config.glossary, entries, config.tracks)
        for label, track in self.tracks.items():
            track.captioner.glossary = compiled[label]

    def edit_glossary(self, entry: GlossaryEntry, is_removal: bool = False) -> None:
        """Add, replace or remove `entry`. If that raises InputError, nothing has changed."""
        if entry.language and entry.language not in self.tracks:
            raise InputError(f"unknown language; expected one of {', '.join(self.tracks)}")
        entries = [other for other in self.state.glossary_entries if other.key != entry.key]
        entries += [] if is_removal else [entry]
        self._apply_glossary(entries)
        self.state.glossary_entries = entries
        self.recorder.save_state()
        if entry.kind == "mask" and not is_removal:  # An open sentence keeps its old glossary.
            self.arbiter.end_sentence()

    def _get_event_time(self) -> float:
        """Return the room time, but always one that is later than the last Clear."""
        return max(self.elapsed_seconds, round(self.state.cleared_until + 0.001, 3))

    def push_event(
        self, speaker: Speaker, event: AsrEvent, audio_origin: float | None = None
    ) -> None:
        """Accept an event. For `audio_origin`, see `SpeechTimer.mark_event`."""
        timer, now = speaker.timer, time.monotonic()
        if speaker.is_prerecorded:
            event = replace(event.shift_times(timer.time_shift), time=None)
        else:
            if audio_origin is None and timer.origin_estimator.is_new_clock(event):
                timer.time_shift = self._compute_time_shift(event)
            event = timer.mark_event(event, self.pause_history, now, audio_origin)
        if not speaker.has_spoken and event.text.strip():
            speaker.has_spoken = True
            if prefix := self.recorder.take_repeated_prefix(event):
                self.arbiter.push_event(speaker, prefix)
        for part in timer.split_event(event, self._cleared_at):
            self.arbiter.push_event(speaker, part)

    def _compute_time_shift(self, event: AsrEvent) -> float:
        """Return the offset for a new audio clock, so that it does not precede earlier captions."""
        start, end = event.start or 0, event.end or 0
        if end >= self._last_audio_end - _AUDIO_TIME_TOLERANCE_SECONDS:
            return 0.0
        return round(max(self.elapsed_seconds - end, self._last_audio_end - start), 3)

    def _forward_event(self, event: AsrEvent) -> None:
        """`event.time` is when the words were spoken, or None if they are prerecorded."""
        if event.text.strip():
            is_cleared = event.time is not None and event.time < self._cleared_at
            if self._is_cleared_speech and not is_cleared:
                self._end_sentence()
            self._has_input, self._is_cleared_speech = True, is_cleared
            self._last_audio_end = max(self._last_audio_end, event.end or 0)
        arrival_time = self._get_event_time()
        if self._is_cleared_speech:
            self._set_cleared_until(arrival_time)
        for track in self.tracks.values():
            track.captioner.push_event(replace(event, time=arrival_time))
        self._process_jobs()
        self.recorder.record_hypothesis(event, self._source_track)

    def _end_sentence(self) -> None:
        for track in self.tracks.values():
            track.captioner.end_sentence(self._get_event_time())
        self._process_jobs()
        self.recorder.record_hypothesis(None, self._source_track)

    def _process_jobs(self) -> None:
        """Publish and record the source track now, and request the translation of the others."""
        while jobs := self._source_track.get_due_jobs():
            self._source_track.apply_updates(caption_sentences(jobs))
            self._on_display_change(self._config.source_label)
        if self.is_busy:
            self._on_work_available()

    def process_timeouts(self) -> None:
        """Handle speaker changes, silence endpoints, and retries of translation and recording."""
        self.arbiter.dispatch_events()
        for track in self.tracks.values():
            deadline = track.captioner.next_deadline
            # Only a final update has the arrival times by which cleared words are hidden.
            if (
                self._is_cleared_speech
                and deadline is not None
                and deadline <= self.elapsed_seconds
            ):
                track.captioner.end_sentence(deadline)
            track.captioner.advance_clock(self.elapsed_seconds)
        self._process_jobs()
        self.recorder.flush_if_due()

    def build_message(self, label: str, viewer: Viewer | None = None) -> str:
        track = self.tracks[label]
        changed_at = track.display_changed_at
        fields = {
            "epoch": self.state.epoch,
            "first": track.first_visible_id,
            "clear_count": self.state.clear_count,
            "idle_seconds": None
            if changed_at is None
            else round(max(0, self.elapsed_seconds - changed_at), 1),
            "paused": self.arbiter.is_paused,
        } | ({"meter": track.metrics.get_scores()} if track.metrics else {})
        sentences = track.format_sentences(self.state.epoch, viewer)
        return f'{json.dumps(fields)[:-1]}, "sentences": {sentences}}}'
