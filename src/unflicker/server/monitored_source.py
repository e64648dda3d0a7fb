"""An audio source that is silent during a room's pauses, and measures its level and position."""

import math
import time
from collections import deque
from collections.abc import Iterator

import numpy as np

from unflicker.asr.sources import AudioSource
from unflicker.asr.spectrogram import Samples
from unflicker.decoding.asr_protocol import SAMPLE_RATE
from unflicker.server.speech_time import PauseHistory

_ROUNDING_SECONDS = 0.001


class MonitoredSource:
    """The worker's reading thread iterates over it. A file is never muted: its events wait."""

    def __init__(self, source: AudioSource, history: PauseHistory) -> None:
        self._source, self._history = source, history
        self.name, self.is_file = source.name, source.is_file
        self.buffered_seconds = 0.0  # This much audio was recorded before any was sent.
        self.peak_level = 0.0
        self.started_at = self._live_origin = time.monotonic()
        self._arrivals: deque[tuple[float, float]] = deque()  # (audio time, arrival time)

    def record_arrival(self, audio_time: float) -> None:
        """Date the audio up to `audio_time` now, because the reading thread may get to it later."""
        self._arrivals.append((audio_time, time.monotonic()))

    def get_origin(self, audio_time: float) -> float:
        """Return the value that, added to `audio_time`, gives the time when that was spoken."""
        return self.started_at if audio_time < self.buffered_seconds else self._live_origin

    def __iter__(self) -> Iterator[Samples]:
        position, previous_end, arrivals = 0.0, -math.inf, self._arrivals
        for samples in self._source:
            seconds = len(samples) / SAMPLE_RATE
            position += seconds
            self.peak_level = float(np.abs(samples).max(initial=0))
            while arrivals and arrivals[0][0] < position - _ROUNDING_SECONDS:
                arrivals.popleft()
            self._live_origin = (arrivals[0][1] if arrivals else time.monotonic()) - position
            end = self.get_origin(position) + position
            start = min(end, max(end - seconds, previous_end, self.started_at))
            is_muted, previous_end = not self.is_file and self._history.find_pauses(start, end), end
            yield np.zeros_like(samples) if is_muted else samples

    def close(self) -> None:
        self._source.close()
