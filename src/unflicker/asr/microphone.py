"""Audio that is pushed as it is recorded: by a local microphone, or by a browser."""

from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any

import numpy as np

from unflicker.asr.audio_conversion import AudioConverter
from unflicker.asr.spectrogram import Samples
from unflicker.common.errors import InputError, require_range

_SAMPLE_BYTES = 2


class PcmQueue:
    """`push` only enqueues, so it suits an audio callback or an event loop. Iteration converts."""

    name, is_file = "the microphone's audio", False

    def __init__(self, sample_rate: int) -> None:
        require_range("the sample rate", sample_rate, 8000, 384_000)
        self._sample_rate, self.pushed_seconds = sample_rate, 0.0
        self._chunks: SimpleQueue[bytes | None] = SimpleQueue()

    def push(self, pcm: bytes) -> None:
        """Add 16-bit little-endian mono samples, in chunks of any size."""
        self._chunks.put(pcm)
        self.pushed_seconds += len(pcm) / _SAMPLE_BYTES / self._sample_rate

    def close(self) -> None:
        self._chunks.put(None)

    def __iter__(self) -> Iterator[Samples]:
        converter, pending = AudioConverter(), b""
        for chunk in iter(self._chunks.get, None):
            pending += chunk
            samples = np.frombuffer(pending, "<i2", len(pending) // _SAMPLE_BYTES)
            pending = pending[samples.nbytes :]
            yield converter.convert_channels(samples[None], self._sample_rate)


class Microphone(PcmQueue):
    """The default input, or the one with the index or the part of a name in `device`."""

    def __init__(self, device: str, warn: Callable[[str], None]) -> None:
        try:
            import sounddevice
        except OSError:
            raise InputError(
                "a microphone needs PortAudio. On Debian and Ubuntu, install libportaudio2."
            ) from None
        try:
            self._stream = sounddevice.RawInputStream(
                device=int(device) if device.isdecimal() else device or None,
                channels=1,
                dtype="int16",
                callback=self._enqueue,
            )
        except (sounddevice.PortAudioError, ValueError) as error:
            names = [d["name"] for d in sounddevice.query_devices() if d["max_input_channels"]]
            advice = f"Choose among {names} as mic:NAME" if names else "None is connected"
            raise InputError(f"cannot open the microphone: {error}. {advice}.") from None
        super().__init__(round(self._stream.samplerate))
        self._warn, self._has_overflowed = warn, False

    def _enqueue(self, pcm: Any, _frame_count: int, _time: Any, status: Any) -> None:
        self._has_overflowed |= status.input_overflow
        self.push(bytes(pcm))

    def __iter__(self) -> Iterator[Samples]:
        with self._stream:
            for samples in super().__iter__():
                if self._has_overflowed:
                    self._has_overflowed = False
                    self._warn("the microphone's buffer overflowed, so some audio is lost.")
                yield samples
