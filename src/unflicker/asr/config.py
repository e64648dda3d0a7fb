"""The settings of speech recognition. Heavy modules are imported when it is first used."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

from unflicker.common import extras
from unflicker.common.devices import Devices

if TYPE_CHECKING:
    from unflicker.asr.model import WhisperAsrModel
    from unflicker.asr.sources import AudioInput, AudioSource
    from unflicker.asr.streaming_transcriber import StreamingTranscriber
    from unflicker.asr.worker import AsrWorker

AUTO_LANGUAGE = "auto"
_MIN_THREADS_FOR_SMALL = 4
_load_lock = Lock()


@lru_cache(maxsize=1)
def _load_model(name: str, devices: Devices) -> "WhisperAsrModel":
    extras.SPEECH.require()
    from unflicker.asr.model import WhisperAsrModel

    return WhisperAsrModel(name, devices)


def get_default_asr_model(devices: Devices) -> str:
    """whisper-small keeps up on two cores, but would leave little of them to other programs."""
    return "small" if devices.gpus or devices.threads >= _MIN_THREADS_FOR_SMALL else "base"


@dataclass(frozen=True)
class AsrConfig:
    model: str | Path | None  # A size, a Hugging Face name, a directory, or None for the default.
    devices: Devices
    source_language: str | None = None  # The language that the translator expects.
    spoken_language: str = AUTO_LANGUAGE
    hotwords: Sequence[str] = ()  # Terms whose spelling the model should prefer.

    def load_model(self) -> "WhisperAsrModel":
        """Return the model, which is loaded once. Raise InputError if it lacks the language."""
        with _load_lock:
            model = _load_model(
                str(self.model or get_default_asr_model(self.devices)), self.devices
            )
        self._get_language_codes(model)
        return model

    def _get_language_codes(self, model: "WhisperAsrModel") -> tuple[str | None, str | None]:
        source, spoken = self.source_language, self.spoken_language
        return (
            model.get_language_code(source) if source else None,
            None if spoken.lower() == AUTO_LANGUAGE else model.get_language_code(spoken),
        )

    def create_transcriber(self, warn: Callable[[str], None]) -> "StreamingTranscriber":
        model = self.load_model()
        from unflicker.asr.speaker_transcriber import SpeakerTranscriber
        from unflicker.asr.streaming_transcriber import StreamingTranscriber

        speaker = SpeakerTranscriber(model, *self._get_language_codes(model), self.hotwords, warn)
        return StreamingTranscriber(speaker, model.engine.mel_bins)

    def create_worker(
        self,
        source: "AudioSource",
        warn: Callable[[str], None],
        warn_of_delay: Callable[[str], None] | None = None,
    ) -> "AsrWorker":
        from unflicker.asr.worker import AsrWorker

        return AsrWorker(source, self.create_transcriber(warn), warn, warn_of_delay)

    def open_worker(
        self, audio: "AudioInput", warn: Callable[[str], None], track: int | None = None
    ) -> "AsrWorker":
        """Load the model before `audio` is opened, so that a live source does not have to wait."""
        self.load_model()
        from unflicker.asr.sources import open_audio_source

        return self.create_worker(open_audio_source(audio, warn, track), warn)
