"""Parse the results of Vosk and sherpa-onnx, which derive from Kaldi."""

from dataclasses import dataclass, field

from pydantic import TypeAdapter

from unflicker.common.errors import InputError
from unflicker.formats.asr.event import AsrEvent
from unflicker.formats.asr.parser import JsonAsrParser, TimedWord, convert_words
from unflicker.formats.jsonl import Seconds, parse_record


@dataclass
class _VoskResult:
    partial: str | None = None
    text: str | None = None
    partial_result: list[TimedWord] = field(default_factory=list)
    result: list[TimedWord] = field(default_factory=list)
    alternatives: list["_VoskResult"] = field(default_factory=list)
    # Vosk never writes these keys. They indicate a format in which "text" need not be final.
    final: bool | None = None
    is_final: bool | None = None
    segment: int | None = None


class VoskParser(JsonAsrParser):
    _RESULT = TypeAdapter(_VoskResult)
    _EXAMPLE = '{"partial": "so far"} or {"text": "final"}'

    def parse_object(self, location: str, text: str) -> list[AsrEvent]:
        record = parse_record(self._RESULT, location, text, self._EXAMPLE)
        best = record.alternatives[0] if record.alternatives else record
        transcript = best.partial if best.text is None else best.text
        if transcript is None or {record.final, record.is_final, record.segment} != {None}:
            raise InputError(f"{location}: not a Vosk result. Expected a line like {self._EXAMPLE}")
        words = convert_words(best.result or best.partial_result)
        return [AsrEvent(transcript, best.text is not None).with_words(words)]


@dataclass
class _SherpaResult:
    text: str
    segment: int | None = None
    is_final: bool | None = None
    start_time: Seconds = 0
    timestamps: list[Seconds] = field(default_factory=list)
    emission_time: Seconds | None = None  # Indicates SimulStreaming, whose `text` is a delta.


class SherpaOnnxParser(JsonAsrParser):
    """The Python server omits `is_final`, so a segment also ends when the next one begins."""

    _RESULT = TypeAdapter(_SherpaResult)
    _EXAMPLE = '{"text": "so far", "segment": 0, "is_final": false}'

    def __init__(self) -> None:
        super().__init__()
        self._open_segment: int | None = None

    def parse_object(self, location: str, text: str) -> list[AsrEvent]:
        if text.strip() == "Done!":
            return [AsrEvent("", final=True)]
        record = parse_record(self._RESULT, location, text, self._EXAMPLE)
        if (record.segment is None and record.is_final is None) or record.emission_time is not None:
            raise InputError(
                f"{location}: not a sherpa-onnx result. Expected a line like {self._EXAMPLE}"
            )
        event = AsrEvent(record.text, bool(record.is_final))
        if record.timestamps:
            event.start, event.end = (record.start_time + record.timestamps[i] for i in (0, -1))
        is_new_segment = self._open_segment not in (None, record.segment)
        self._open_segment = None if event.final else record.segment
        return [AsrEvent("", final=True), event] if is_new_segment else [event]
