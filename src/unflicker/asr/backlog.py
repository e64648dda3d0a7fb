"""The queue of audio between a live source and its transcriber."""

from tempfile import SpooledTemporaryFile
from threading import Condition

import numpy as np

from unflicker.asr.spectrogram import Samples
from unflicker.decoding.asr_protocol import SAMPLE_RATE

_SAMPLE_BYTES = np.dtype(np.float32).itemsize
_MAX_MEMORY_SECONDS, _MAX_SECONDS = 30, 3600


class AudioBacklog:
    """Holds up to an hour of audio, beyond half a minute of it in an unnamed temporary file."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_MAX_MEMORY_SECONDS * SAMPLE_RATE * _SAMPLE_BYTES)  # noqa: SIM115
        self._changed = Condition()
        self._read_index = self._sample_count = 0
        self.is_closed = False

    @property
    def seconds(self) -> float:
        return self._sample_count / SAMPLE_RATE

    def write(self, samples: Samples) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.seconds < _MAX_SECONDS or self.is_closed)
            if not self.is_closed:
                self._file.seek((self._read_index + self._sample_count) * _SAMPLE_BYTES)
                self._file.write(samples.tobytes())
                self._sample_count += len(samples)
                self._changed.notify_all()

    def read(self, min_seconds: float, max_seconds: float, timeout_seconds: float) -> Samples:
        """Return less than `min_seconds` of audio only after the timeout, or once closed."""
        with self._changed:
            self._changed.wait_for(
                lambda: self.seconds >= min_seconds or self.is_closed, timeout_seconds
            )
            count = min(self._sample_count, round(max_seconds * SAMPLE_RATE))
            self._file.seek(self._read_index * _SAMPLE_BYTES)
            self._sample_count -= count
            self._read_index = self._read_index + count if self._sample_count else 0
            self._changed.notify_all()
            return np.frombuffer(self._file.read(count * _SAMPLE_BYTES), np.float32)

    def close(self) -> None:
        """Ignore further writes. What was written can still be read."""
        with self._changed:
            self.is_closed = True
            self._changed.notify_all()

    def discard(self) -> None:
        with self._changed:
            self.close()
            self._file.close()
