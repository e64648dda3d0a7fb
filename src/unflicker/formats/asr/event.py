"""The format-independent representation of ASR output."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple


class AsrFormat(StrEnum):
    JSONL = "jsonl"
    PLAIN = "plain"
    VOSK = "vosk"
    WHISPER_STREAMING = "whisper-streaming"
    ONLINE_TEXT_FLOW = "online-text-flow"
    MT_WRAPPER = "mt-wrapper"
    OSTT = "ostt"
    SIMULSTREAMING = "simulstreaming"
    WHISPER_CPP = "whisper-cpp"
    WHISPERLIVEKIT = "whisperlivekit"
    SHERPA_ONNX = "sherpa-onnx"
    DEEPGRAM = "deepgram"
    ASSEMBLYAI = "assemblyai"
    OPENAI = "openai"


class Word(NamedTuple):
    """A word as `split_words` returns it, with its punctuation and its leading space."""

    text: str
    start: float | None = None  # `start` and `end` are audio times.
    end: float | None = None
    speaker: str | None = None
    language: str | None = None  # An ISO 639-1 code.
    arrival: float = 0.0  # When a word first had this index in the hypothesis.
    is_muted: bool = False


@dataclass(slots=True)
class AsrEvent:
    """An edit of the hypothesis, the transcript since the last final. Times are in seconds."""

    text: str  # Replaces the hypothesis from character `offset` on.
    final: bool = False  # An endpoint: this hypothesis is complete, and the next starts empty.
    time: float | None = None  # Arrival time.
    start: float | None = None  # `start` and `end` are the audio times of `text`.
    end: float | None = None
    words: Sequence[Word] = ()  # The parts of `text`, if the ASR system gives a time for each.
    speaker: str | None = None
    language: str | None = None
    offset: int = 0
    # The format states which text is replaced. Otherwise an empty `text` is no edit, and `text`
    # may be the start of a new hypothesis that no final has announced.
    is_incremental: bool = False
    unstable: int = 0  # Number of trailing words that may be incomplete.
    unconfirmed: int | None = None  # Number of trailing words that a later event will confirm.
    connection: int = 0  # Each connection has its own hypothesis.
    muted_spans: Sequence[tuple[float, float]] = ()  # Words spoken in these are never captioned.

    @property
    def has_edit(self) -> bool:
        return self.is_incremental or bool(self.text.strip())

    def shift_times(self, seconds: float) -> "AsrEvent":
        """Return a copy with `seconds` added to every audio time."""

        def shift(time: float | None) -> float | None:
            return None if time is None else time + seconds

        words = [word._replace(start=shift(word.start), end=shift(word.end)) for word in self.words]
        return replace(self, start=shift(self.start), end=shift(self.end), words=words)

    def with_words(self, words: Sequence[Word]) -> "AsrEvent":
        """Return a copy with `words` and their time span, unless `words` is empty."""
        return (
            replace(self, words=words, start=words[0].start, end=words[-1].end) if words else self
        )
