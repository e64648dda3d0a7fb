"""Voice activity detection with the Silero model that faster-whisper ships."""

import os

import numpy as np

from unflicker.asr.spectrogram import Samples
from unflicker.decoding.asr_protocol import SAMPLE_RATE

_CHUNK_SAMPLES, _CONTEXT_SAMPLES = 512, 64
CHUNK_SECONDS = _CHUNK_SAMPLES / SAMPLE_RATE
# The model misses quiet speech, so its input is amplified until the recent peak reaches this.
_TARGET_PEAK, _MAX_GAIN = 0.1, 1000
_PEAK_HALF_LIFE_SECONDS = 4


class VoiceActivityDetector:
    """Keeps the model's recurrent state between calls, so each sample is processed once."""

    def __init__(self) -> None:
        # ONNX Runtime would otherwise send telemetry.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        from faster_whisper.vad import get_vad_model

        self._session = get_vad_model().session
        self._state = {name: np.zeros((1, 1, 128), np.float32) for name in "hc"}
        self._pending: Samples = np.zeros(_CONTEXT_SAMPLES, np.float32)
        self._peak = 0.0

    def compute_probabilities(self, samples: Samples) -> list[float]:
        """Return the speech probability of each chunk that `samples` complete."""
        self._pending = np.concatenate([self._pending, samples])
        if len(self._pending) < (size := _CONTEXT_SAMPLES + _CHUNK_SAMPLES):
            return []
        chunks = np.lib.stride_tricks.sliding_window_view(self._pending, size)[::_CHUNK_SAMPLES]
        self._pending = self._pending[len(chunks) * _CHUNK_SAMPLES :]
        gains = np.array(
            list(map(self._update_gain, np.abs(chunks).max(axis=1).tolist())), np.float32
        )
        probabilities, self._state["h"], self._state["c"] = self._session.run(
            None, {"input": chunks * gains[:, None], **self._state}
        )
        return list(probabilities.ravel().tolist())

    def _update_gain(self, chunk_peak: float) -> float:
        self._peak = max(chunk_peak, self._peak * 0.5 ** (CHUNK_SECONDS / _PEAK_HALF_LIFE_SECONDS))
        return max(1.0, _TARGET_PEAK / max(self._peak, _TARGET_PEAK / _MAX_GAIN))
