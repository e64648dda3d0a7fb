"""Parse the vendor-independent formats: unflicker's JSON Lines, and plain text."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError, WrapValidator
from rapidfuzz import fuzz
from rapidfuzz.distance import LCSseq

from unflicker.common.errors import InputError
from unflicker.formats.asr.event import AsrEvent, AsrFormat
from unflicker.formats.asr.parser import AsrParser, TimedWord, convert_words
from unflicker.formats.jsonl import JSON_OBJECT, Seconds, parse_record
from unflicker.text.alignment import is_other_sentence
from unflicker.text.segmentation import ends_sentence, split_sentences
from unflicker.text.tokenization import split_words


def _validate_metadata(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except ValidationError:
        return None


_IGNORE_INVALID = WrapValidator(_validate_metadata)


@dataclass
class _JsonLine:
    text: str
    final: bool = False
    is_final: bool = False
    time: Seconds | None = None
    start: Seconds | None = None
    end: Seconds | None = None
    words: Annotated[list[TimedWord] | None, _IGNORE_INVALID] = None
    speaker: Annotated[int | str | None, _IGNORE_INVALID] = None
    language: Annotated[str | None, _IGNORE_INVALID] = None
    lang: Annotated[str | None, _IGNORE_INVALID] = None


class JsonLinesParser(AsrParser):
    """Rejects unknown keys, because they may mark the text as a delta or as final."""

    _LINE = TypeAdapter(_JsonLine)
    _EXAMPLE = '{"text": "the sentence so far", "final": false}'
    # Metadata that does not change how `text` is interpreted.
    _IGNORED_KEYS = frozenset({"confidence", "id", "tokens"})
    _FORMAT_MARKER_KEYS = (
        ("emission_time", AsrFormat.SIMULSTREAMING),
        ("segment", AsrFormat.SHERPA_ONNX),
        ("buffer_transcription", AsrFormat.WHISPERLIVEKIT),
        ("channel", AsrFormat.DEEPGRAM),
        ("turn_order", AsrFormat.ASSEMBLYAI),
        ("event_id", AsrFormat.OPENAI),
        ("partial", AsrFormat.VOSK),
        ("result", AsrFormat.VOSK),
    )

    def parse_line(self, location: str, line: str) -> list[AsrEvent]:
        keys = parse_record(JSON_OBJECT, location, line, self._EXAMPLE).keys()
        if unknown_keys := keys - _JsonLine.__annotations__.keys() - self._IGNORED_KEYS:
            hint = next(
                (
                    f"Try --format {name}."
                    for key, name in self._FORMAT_MARKER_KEYS
                    if key in unknown_keys
                ),
                f"Remove it, or choose another --format. Expected a line like {self._EXAMPLE}",
            )
            raise InputError(
                f"{location}: the key {min(unknown_keys)[:40]!r} is unknown, and may change "
                f'the meaning of "text". {hint}'
            )
        record = parse_record(self._LINE, location, line, self._EXAMPLE)
        event = AsrEvent(record.text, record.final or record.is_final, record.time)
        event.start, event.end = record.start, record.end
        event.speaker = None if record.speaker is None else str(record.speaker)
        event.language = record.language or record.lang
        return [event.with_words(convert_words(record.words or ()))]


class PlainTextParser(AsrParser):
    """Each line is a hypothesis of the sentence. A blank or unrelated line ends the sentence."""

    _MAX_COMPARED_CHARACTERS = 400

    def __init__(self) -> None:
        self._previous_line = ""

    def parse_line(self, location: str, line: str) -> list[AsrEvent]:
        previous_line, self._previous_line = (
            self._previous_line,
            line.strip()[: self._MAX_COMPARED_CHARACTERS].lower(),
        )
        is_new_sentence = bool(previous_line) and self._starts_new_sentence(
            previous_line, self._previous_line
        )
        return [AsrEvent("", final=True), AsrEvent(line)] if is_new_sentence else [AsrEvent(line)]

    def parse_blank_line(self) -> list[AsrEvent]:
        previous_line, self._previous_line = self._previous_line, ""
        return [AsrEvent("", final=True)] if previous_line else []

    @staticmethod
    def _starts_new_sentence(previous_line: str, line: str) -> bool:
        # `split_words` needs no unit, so both lines are counted alike even if the script changes.
        old_words, new_words = (
            [word.strip(" .,!?") for word in split_words(text)] for text in (previous_line, line)
        )
        common_count = LCSseq.similarity(old_words, new_words[: len(old_words) + 2])
        if 2 * len(new_words) <= len(old_words) - common_count:
            return True
        if ends_sentence(previous_line.split()[-1], ""):
            return 2 * common_count < len(old_words) or (
                len(split_sentences(previous_line)) == 1
                and is_other_sentence(split_words(previous_line), split_words(line), None)
            )
        # ASR often revises a first word entirely; a revised phrase stays similar in spelling.
        is_revised = (
            len(old_words) == 1 or fuzz.ratio(previous_line, line[: len(previous_line)]) >= 70
        )
        return not is_revised and 2 * common_count < min(len(old_words), len(new_words))
