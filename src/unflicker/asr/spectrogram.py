"""Whisper's log-mel spectrogram, computed incrementally."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from unflicker.decoding.asr_protocol import FRAMES_PER_SECOND, SAMPLE_RATE

Samples = NDArray[np.float32]  # One channel, from -1 to 1.
Frames = NDArray[np.float32]  # [frames, mel bins], as log10 of the power.

_HOP_SAMPLES, _WINDOW_SAMPLES = SAMPLE_RATE // FRAMES_PER_SECOND, 400
_DYNAMIC_RANGE = 8  # Whisper clips values that are further below the peak.
# Speech peaks at about 1 to 2. Whisper degrades on much quieter audio, so that is amplified.
_MIN_PEAK = 0.0


class SpectrogramStream:
    """Frame n is centred on the sample at n / FRAMES_PER_SECOND seconds."""

    def __init__(self, mel_bins: int) -> None:
        from faster_whisper.feature_extractor import FeatureExtractor

        self._filters = FeatureExtractor(mel_bins).mel_filters
        self._window = np.hanning(_WINDOW_SAMPLES + 1)[:-1].astype(np.float32)
        self._pending: Samples = np.zeros(_WINDOW_SAMPLES // 2, np.float32)

    def compute_frames(self, samples: Samples) -> Frames:
        """Return the frames that `samples` complete."""
        self._pending = np.concatenate([self._pending, samples])
        if len(self._pending) < _WINDOW_SAMPLES:
            return np.zeros((0, len(self._filters)), np.float32)
        windows = sliding_window_view(self._pending, _WINDOW_SAMPLES)[::_HOP_SAMPLES]
        self._pending = self._pending[len(windows) * _HOP_SAMPLES :]
        power = np.abs(np.fft.rfft(windows * self._window)) ** 2
        # Unlike the @ operator, einsum does not wake BLAS threads, which would spin between calls.
        mel_power = np.einsum("tf,mf->tm", power, self._filters)
        return np.asarray(np.log10(mel_power.clip(min=1e-20)), np.float32)


def normalize_frames(frames: Frames, padded_length: int) -> Frames:
    """Return Whisper's input for `frames` followed by silence."""
    gain = max(0.0, _MIN_PEAK - (peak := float(frames.max())))
    floor = peak - _DYNAMIC_RANGE
    features = np.full((padded_length, frames.shape[1]), floor, np.float32)
    np.maximum(frames, floor, out=features[: len(frames)])
    return (features + np.float32(gain + 4)) / np.float32(4)
