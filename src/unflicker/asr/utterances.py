"""Segments an audio stream into utterances at pauses, and drops the silence between them."""

from dataclasses import dataclass

import numpy as np

from unflicker.asr.spectrogram import Frames, Samples, SpectrogramStream
from unflicker.asr.vad import CHUNK_SECONDS, VoiceActivityDetector
from unflicker.decoding.asr_protocol import FRAMES_PER_SECOND

ENDPOINT_SECONDS = 0.4  # A pause of this length ends an utterance.

# Speech begins above the first probability, which background voices do not reach, and continues
# until it falls below the second.
_ONSET_PROBABILITY, _OFFSET_PROBABILITY = 0.75, 0.3
_MARGIN_SECONDS = 0.25  # The detector misses soft sounds at either end of an utterance.


def _to_frame_index(seconds: float) -> int:
    return round(seconds * FRAMES_PER_SECOND)


@dataclass(eq=False)
class Utterance:
    """Speech from `start` to `end`, in seconds on the audio clock. `frames` add margins."""

    start: float
    end: float
    first_frame: int
    frames: Frames

    @property
    def seconds(self) -> float:
        return len(self.frames) / FRAMES_PER_SECOND

    def drop_before(self, time: float) -> None:
        count = max(0, _to_frame_index(time) - self.first_frame)
        self.first_frame, self.frames = self.first_frame + count, self.frames[count:]
        self.start = max(self.start, time)


class UtteranceSegmenter:
    def __init__(self, mel_bins: int) -> None:
        self._spectrogram, self._detector = SpectrogramStream(mel_bins), VoiceActivityDetector()
        # The frames that are not yet part of an utterance.
        self._frames: Frames = np.zeros((0, mel_bins), np.float32)
        self._first_frame = self._chunk_count = 0
        self.open_utterance: Utterance | None = None
        self._speech_end = 0.0

    @property
    def now(self) -> float:
        return self._chunk_count * CHUNK_SECONDS

    @property
    def silence_seconds(self) -> float:
        return self.now - self._speech_end

    def push_samples(self, samples: Samples) -> list[Utterance]:
        """Return the utterances that have ended."""
        self._frames = np.concatenate([self._frames, self._spectrogram.compute_frames(samples)])
        ended = []
        for probability in self._detector.compute_probabilities(samples):
            if not self.open_utterance and probability >= _ONSET_PROBABILITY:
                self._take_frames(self.now - _MARGIN_SECONDS)
                self.open_utterance = Utterance(
                    self.now, self.now, self._first_frame, self._frames[:0]
                )
            self._chunk_count += 1
            if self.open_utterance and probability >= _OFFSET_PROBABILITY:
                self.open_utterance.end = self._speech_end = self.now
            elif self.open_utterance and self.silence_seconds >= ENDPOINT_SECONDS:
                ended += self.end_utterance()
        if self.open_utterance:
            self._extend(self.open_utterance)
        else:
            self._take_frames(self.now - _MARGIN_SECONDS)
        return ended

    def end_utterance(self) -> list[Utterance]:
        """End the open utterance and return it, if there is one."""
        utterance, self.open_utterance = self.open_utterance, None
        if utterance:
            self._extend(utterance)
        return [utterance] if utterance else []

    def _extend(self, utterance: Utterance) -> None:
        added = self._take_frames(utterance.end + _MARGIN_SECONDS)
        utterance.frames = np.concatenate([utterance.frames, added])

    def _take_frames(self, end_time: float) -> Frames:
        count = max(0, _to_frame_index(end_time) - self._first_frame)
        taken, self._frames = self._frames[:count], self._frames[count:]
        self._first_frame += len(taken)
        return taken
