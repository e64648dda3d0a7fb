"""Converts audio of any format, channel count and sample rate to Whisper's."""

import av
import numpy as np

from unflicker.asr.spectrogram import Samples
from unflicker.decoding.asr_protocol import SAMPLE_RATE

_CORRELATION_HALF_LIFE_SECONDS = 2
_INVERTED_CORRELATION = -0.5


class AudioConverter:
    """The format may change from one frame to the next.

    FFmpeg's own downmix drops channels by a guessed layout, and cancels those in opposite phase.
    """

    def __init__(self) -> None:
        self._format: tuple[int, int] | None = None

    def convert_frame(self, frame: av.AudioFrame) -> Samples:
        values, channel_count = frame.to_ndarray(), frame.layout.nb_channels
        channels = values if frame.format.is_planar else values.reshape(-1, channel_count).T
        return self.convert_channels(channels, frame.sample_rate)

    def convert_channels(self, channels: np.ndarray, sample_rate: int) -> Samples:
        """`channels` is [channels, samples], as floats or as integers of any width."""
        if (audio_format := (len(channels), sample_rate)) != self._format:
            self._format, self._resampler = (
                audio_format,
                av.AudioResampler("flt", "mono", SAMPLE_RATE),
            )
            self._covariance = np.zeros((len(channels), len(channels)))
        if channels.dtype.kind in "iu":
            full_scale = 2.0 ** (8 * channels.itemsize - 1)
            channels = channels / full_scale - (channels.dtype.kind == "u")
        channels = np.nan_to_num(channels, posinf=0, neginf=0)
        mono = channels[0] if len(channels) == 1 else self._mix_channels(channels, sample_rate)
        samples = np.ascontiguousarray(mono, np.float32)
        if sample_rate == SAMPLE_RATE or not len(samples):
            return samples
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate = sample_rate
        parts = [part.to_ndarray()[0] for part in self._resampler.resample(frame)]
        return np.concatenate([samples[:0], *parts], dtype=np.float32)

    def _mix_channels(self, channels: np.ndarray, sample_rate: int) -> np.ndarray:
        """Average the channels, after negating those in opposite phase to the loudest."""
        decay = 0.5 ** (channels.shape[1] / sample_rate / _CORRELATION_HALF_LIFE_SECONDS)
        self._covariance = decay * self._covariance + channels @ channels.T
        energies = self._covariance.diagonal()
        loudest = energies.argmax()
        is_inverted = self._covariance[loudest] < _INVERTED_CORRELATION * np.sqrt(
            energies * energies[loudest]
        )
        # The first channel keeps its sign, even if another becomes the loudest.
        signs = np.where(is_inverted == is_inverted[0], 1, -1)
        return np.asarray(signs @ channels / len(channels))
