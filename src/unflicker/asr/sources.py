"""Opens any kind of audio source as a stream of samples in Whisper's format."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from unflicker.asr.audio_conversion import AudioConverter
from unflicker.asr.media_source import MediaSource
from unflicker.asr.microphone import Microphone
from unflicker.asr.spectrogram import Samples
from unflicker.common.errors import InputError
from unflicker.decoding.asr_protocol import SAMPLE_RATE

# A path, a URL, "-", "mic" or "mic:NAME"; or mono samples at 16 kHz, in one array or in chunks.
AudioInput = str | Path | Iterable[ArrayLike]


class AudioSource(Protocol):
    name: str  # For messages.
    is_file: bool  # All of its audio exists already.

    def __iter__(self) -> Iterator[Samples]: ...

    def close(self) -> None:
        """Ask the iteration to end. Any thread may call this."""


class SampleSource:
    """Samples from a Python program: floats from -1 to 1, or 16-bit integers."""

    name = "the samples"

    def __init__(self, chunks: Iterable[ArrayLike]) -> None:
        self._chunks = [chunks] if isinstance(chunks, np.ndarray) else chunks
        self.is_file = isinstance(self._chunks, list | tuple)

    def __iter__(self) -> Iterator[Samples]:
        converter = AudioConverter()
        for chunk in self._chunks:
            samples = np.frombuffer(chunk, "<i2") if isinstance(chunk, bytes) else np.asarray(chunk)
            if samples.ndim != 1 or not (samples.dtype.kind == "f" or samples.dtype == np.int16):
                raise InputError(
                    f"audio has a chunk of {samples.dtype} with shape {samples.shape}; expected "
                    f"one-dimensional arrays of floats or int16, sampled at {SAMPLE_RATE} Hz."
                )
            for start in range(0, len(samples), SAMPLE_RATE):
                yield converter.convert_channels(
                    samples[None, start : start + SAMPLE_RATE], SAMPLE_RATE
                )

    def close(self) -> None:
        """The program owns the iterable, so there is nothing to release."""


def open_audio_source(
    audio: AudioInput, warn: Callable[[str], None], track: int | None = None
) -> AudioSource:
    """Raise InputError at once if `audio` cannot be opened."""
    if isinstance(audio, Path) or (isinstance(audio, str) and audio.partition(":")[0] != "mic"):
        return MediaSource(str(audio), warn, track)
    if track is not None:
        raise InputError("--audio-track requires a file or a stream.")
    return (
        Microphone(audio.partition(":")[2], warn) if isinstance(audio, str) else SampleSource(audio)
    )
