"""When words were spoken, and whether that was during a pause. Times are `time.monotonic()`."""

import math
from collections import deque
from dataclasses import replace
from typing import NamedTuple

from unflicker.formats.asr.event import AsrEvent
from unflicker.formats.asr.word_times import create_words
from unflicker.text.tokenization import split_words

MUTE_ALL = ((-math.inf, math.inf),)
_MAX_PAUSES = 100
_UNTIMED_LATENCY_SECONDS = 3.0
_ASSUMED_LATENCY_SECONDS, _MAX_LATENCY_SECONDS = 2.0, 10.0
_ORIGIN_WINDOW_SECONDS = 30.0  # Limits the error if a client's audio clock stalls.
_MAX_REWIND_SECONDS = 5.0  # A hypothesis that ends earlier than this has a new audio clock.


class Pause(NamedTuple):
    start: float
    end: float
    received_at: float  # Later than `start` if the request was delayed.


class PauseHistory:
    """The recent pauses of a room. Any thread may read it."""

    def __init__(self) -> None:
        self.pauses: tuple[Pause, ...] = ()

    def start_pause(self, start: float, now: float) -> None:
        self.pauses = (*self.pauses[-_MAX_PAUSES:], Pause(start, math.inf, now))

    def end_pause(self, end: float) -> None:
        *earlier, last = self.pauses
        self.pauses = (*earlier, last._replace(end=max(end, last.start)))

    def find_pauses(self, start: float, end: float) -> list[Pause]:
        """Return the pauses that overlap the interval from `start` to `end`."""
        return [pause for pause in self.pauses if pause.start <= end and start < pause.end]


class Origin(NamedTuple):
    """The bounds of the time at which an audio clock read 0."""

    earliest: float
    latest: float


class OriginEstimator:
    """Relates the audio clock of an external ASR system, whose latency is unknown, to ours.

    No word arrives before it is spoken, which gives the upper bound. The audio rarely starts before
    the connection, which gives the lower one. An event with an emission `time` has no latency.
    """

    def __init__(self, connected_at: float | None = None) -> None:
        self._connected_at = connected_at
        self._recent: deque[tuple[float, float]] = deque()  # (arrival, origin), both ascending.
        self._earliest = math.inf
        self._min_end = math.inf  # An event that ends before this has a new clock.

    def is_new_clock(self, event: AsrEvent) -> bool:
        return event.end is not None and event.end < self._min_end

    def estimate_origin(self, event: AsrEvent, now: float) -> Origin:
        assert event.end is not None
        if self.is_new_clock(event):
            self._recent.clear()
            self._earliest = math.inf
        self._min_end = event.end - (0 if event.final else _MAX_REWIND_SECONDS)
        latency = (event.time or 0) - event.end
        is_exact = event.time is not None and 0 < latency < _ORIGIN_WINDOW_SECONDS
        origin, recent = now - event.end - (latency if is_exact else 0), self._recent
        while recent and recent[-1][1] >= origin:
            recent.pop()
        recent.append((now, origin))
        while recent[0][0] < now - _ORIGIN_WINDOW_SECONDS:
            recent.popleft()
        latest, connected_at = recent[0][1], self._connected_at
        if is_exact:
            earliest = latest
        elif connected_at is not None and 0 <= latest - connected_at <= _MAX_LATENCY_SECONDS:
            earliest = connected_at
        else:
            earliest = latest - _ASSUMED_LATENCY_SECONDS
        self._earliest = min(self._earliest, earliest)
        return Origin(max(self._earliest, latest - _MAX_LATENCY_SECONDS), latest)


class SpeechTimer:
    """Dates the events of one live speaker, and mutes the words that were spoken in a pause."""

    def __init__(self, connected_at: float | None = None) -> None:
        self.origin_estimator = OriginEstimator(connected_at)
        self.time_shift = 0.0  # Converts the speaker's audio times to room times.
        self._hypothesis_started_at: float | None = None
        self._origin = 0.0  # That of the shifted audio times.
        self._spoken_until = -math.inf  # The `time` of the last event that `split_event` has seen.

    def mark_event(
        self, event: AsrEvent, history: PauseHistory, now: float, audio_origin: float | None = None
    ) -> AsrEvent:
        """Return `event` with `muted_spans`, and with the `time` when its unmuted words ended.

        `audio_origin` is given for audio that this server has muted and transcribed itself.
        """
        started_at = self._hypothesis_started_at
        if started_at is None and event.text.strip():
            started_at = now
        self._hypothesis_started_at = None if event.final else started_at
        if event.start is None or event.end is None:
            # Without audio times, an open hypothesis may still be catching up with a pause.
            earliest = max(
                now if started_at is None else started_at, now - _UNTIMED_LATENCY_SECONDS
            )
            is_muted = audio_origin is None and history.find_pauses(earliest, now)
            return replace(event, time=now, muted_spans=MUTE_ALL if is_muted else ())
        if audio_origin is None:
            earliest, latest = self.origin_estimator.estimate_origin(event, now)
        else:
            earliest = latest = audio_origin
        self._origin = latest - self.time_shift
        pauses = history.find_pauses(event.start + earliest, spoken_at := event.end + latest)
        spans = [
            (pause.start - latest + self.time_shift, end - earliest + self.time_shift)
            for pause in pauses
            if (end := pause.end if audio_origin is None else min(pause.end, pause.received_at))
            > pause.start
        ]
        spoken_at = min([spoken_at, *(pause.start for pause in pauses if pause.end > spoken_at)])
        return replace(event.shift_times(self.time_shift), time=spoken_at, muted_spans=spans)

    def split_event(self, event: AsrEvent, boundary: float) -> list[AsrEvent]:
        """If the marked `event` is the first to pass `boundary`, precede it with a partial.

        That partial has only the words that were spoken before `boundary`.
        """
        if not event.text.strip() or event.time is None:
            return [event]
        previous_time, self._spoken_until = self._spoken_until, event.time
        if not previous_time < boundary <= event.time or event.start is None or event.end is None:
            return [event]
        words = [
            word
            for word in create_words(event, split_words(event.text))
            if ((word.start or 0) + (word.end or 0)) / 2 + self._origin < boundary
        ]
        text = "".join(word.text for word in words)
        partial = replace(
            event, text=text, final=False, time=-math.inf, unstable=0, unconfirmed=None
        )
        return [partial.with_words(words), event] if words else [event]
