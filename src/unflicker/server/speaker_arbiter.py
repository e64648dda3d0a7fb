"""Serialization of a room's concurrent speakers, without losing or duplicating words."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import count

from unflicker.formats.asr.event import AsrEvent
from unflicker.server.speech_time import MUTE_ALL, SpeechTimer

# In mid-sentence, the active speaker is preempted after this silence, or another speaker's wait.
PREEMPT_SILENCE_SECONDS, MAX_WAIT_SECONDS = 3.0, 15.0
SENTENCE_TIMEOUT_SECONDS = 300.0  # This silence ends a sentence even if no speaker is waiting.
_CONNECTION_IDS = count(1)


class Speaker:
    """One source of ASR events. While a room is paused, prerecorded events wait."""

    def __init__(self, is_prerecorded: bool = False, connected_at: float | None = None) -> None:
        self.is_prerecorded, self.connection = is_prerecorded, next(_CONNECTION_IDS)
        self.timer, self.has_spoken = SpeechTimer(connected_at), False
        self.last_sequence_number: int | None = None  # Deduplicates retried requests.
        self.pending_events: deque[AsrEvent | None] = deque()  # None is a disconnect.


class SpeakerArbiter:
    """Forwards the active speaker's events, and queues the others' until that sentence ends."""

    def __init__(
        self,
        on_event: Callable[[AsrEvent], None],
        on_sentence_end: Callable[[], None],
        clock: Callable[[], float],
    ) -> None:
        self._on_event, self._on_sentence_end, self._clock = on_event, on_sentence_end, clock
        self._active_speaker: Speaker | None = None
        self._last_text, self._text_changed_at = "", 0.0
        self._queued_at: dict[Speaker, float] = {}  # Speakers with pending events, oldest first.
        self.is_in_sentence = self.is_paused = self._has_audio_times = False

    @property
    def backlog(self) -> int:
        return sum(len(speaker.pending_events) for speaker in self._queued_at)

    def push_event(self, speaker: Speaker, event: AsrEvent) -> None:
        event, pending = replace(event, connection=speaker.connection), speaker.pending_events
        has_text = bool(event.text.strip())
        if has_text or pending or speaker is self._active_speaker:
            last = pending[-1] if pending else None
            is_partial = last and not last.final and last.muted_spans == event.muted_spans
            if is_partial and has_text and not event.is_incremental:
                pending.pop()  # It is superseded.
            self._enqueue_event(speaker, event)
        elif event.final:  # It has no words, so it interrupts nobody.
            self._on_event(event)

    def _enqueue_event(self, speaker: Speaker, event: AsrEvent | None) -> None:
        speaker.pending_events.append(event)
        self._queued_at.setdefault(speaker, self._clock())
        self.dispatch_events()

    def disconnect_speaker(self, speaker: Speaker) -> None:
        if speaker.pending_events or speaker is self._active_speaker:
            self._enqueue_event(speaker, None)

    def end_sentence(self) -> None:
        """Close the open sentence. If its speaker continues, only new words are captioned."""
        if self._active_speaker:
            self._on_sentence_end()
        self._active_speaker, self.is_in_sentence = None, False

    def set_paused(self, is_paused: bool) -> None:
        """A sentence with audio times stays open, because its last words may arrive late."""
        speaker = self._active_speaker
        if is_paused and speaker and (speaker.is_prerecorded or not self._has_audio_times):
            self.end_sentence()
        self.is_paused = is_paused
        self.dispatch_events()

    def _find_next_speaker(self) -> Speaker | None:
        return next((s for s in self._queued_at if not (self.is_paused and s.is_prerecorded)), None)

    def dispatch_events(self) -> None:
        """Forward the queued events that are due. Call this periodically to apply the timeouts."""
        while speaker := self._find_next_speaker():
            if self.is_in_sentence and self._active_speaker and self._active_speaker.pending_events:
                speaker = self._active_speaker
            elif self.is_in_sentence and self._clock() < min(
                self._text_changed_at + PREEMPT_SILENCE_SECONDS,
                self._queued_at[speaker] + MAX_WAIT_SECONDS,
            ):
                return
            self._forward_next_event(speaker)
        if self.is_in_sentence and self._clock() - self._text_changed_at > SENTENCE_TIMEOUT_SECONDS:
            self.end_sentence()

    def _forward_next_event(self, speaker: Speaker) -> None:
        event = speaker.pending_events.popleft()
        if not speaker.pending_events:
            del self._queued_at[speaker]
        # A muted event without audio times would also mute the open sentence's earlier words.
        if not event or speaker is not self._active_speaker or event.muted_spans == MUTE_ALL:
            self.end_sentence()
        if not event:
            return
        has_text = bool(event.text.strip())
        if has_text and (event.text != self._last_text or not self.is_in_sentence):
            self._last_text, self._text_changed_at = event.text, self._clock()
        self._active_speaker = speaker
        if has_text:
            self._has_audio_times = event.end is not None
        self.is_in_sentence = not event.final and (self.is_in_sentence or has_text)
        self._on_event(event)

    def flush(self) -> None:
        """Forward all events that a pause does not hold, and close the open sentence."""
        while speaker := self._find_next_speaker():
            self._forward_next_event(speaker)
        self.end_sentence()
