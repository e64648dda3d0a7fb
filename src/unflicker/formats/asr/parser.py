"""Base classes and helpers for the parsers of ASR output formats."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from unflicker.common.errors import InputError
from unflicker.common.limits import MAX_LINE_BYTES, MAX_SECONDS
from unflicker.formats.asr.event import AsrEvent, Word
from unflicker.formats.jsonl import Seconds
from unflicker.text.tokenization import split_words

# An audio timestamp that decreases by more than this indicates a restart of the ASR system.
RESTART_THRESHOLD_SECONDS = 30


class AsrParser(ABC):
    """A stateful parser of one stream. It remains usable after raising InputError for a line."""

    @abstractmethod
    def parse_line(self, location: str, line: str) -> list[AsrEvent]:
        """Parse a non-blank `line`. `location` is the prefix of error messages."""

    def parse_blank_line(self) -> list[AsrEvent]:
        return []

    def finish(self) -> list[AsrEvent]:
        """Return the events that are still buffered at the end of the stream."""
        return []


class JsonAsrParser(AsrParser):
    """Parses single-line JSON objects, and multi-line objects whose first line is only "{"."""

    _JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?')

    def __init__(self) -> None:
        self._start_location = ""
        self._lines: list[str] = []
        self._depth = self._size = 0

    @abstractmethod
    def parse_object(self, location: str, text: str) -> list[AsrEvent]: ...

    def parse_line(self, location: str, line: str) -> list[AsrEvent]:
        if line.rstrip() == "{":
            unclosed_location = self._start_location
            self._start_location, self._lines, self._depth, self._size = location, [line], 1, 0
            self._reject_unclosed_object(unclosed_location)
            return []
        if not self._start_location:
            return self.parse_object(location, line)
        if line[0] not in ' \t"{}[]':
            raise InputError(
                f"{location}: expected the rest of a JSON object, found {line[:60]!r}."
            )
        without_strings = self._JSON_STRING.sub("", line)
        self._depth += without_strings.count("{") - without_strings.count("}")
        self._size += len(line)
        self._lines.append(line)
        if self._depth > 0 and self._size <= MAX_LINE_BYTES:
            return []
        location, self._start_location = self._start_location, ""
        return self.parse_object(location, " ".join(self._lines))

    def finish(self) -> list[AsrEvent]:
        self._reject_unclosed_object(self._start_location)
        return []

    @staticmethod
    def _reject_unclosed_object(location: str) -> None:
        if location:
            raise InputError(f"{location}: the JSON object that starts here is never closed.")


@dataclass
class TimedWord:
    start: Seconds
    end: Seconds
    word: str = ""
    text: str = ""  # Another name of `word`.
    speaker: int | str | None = None


def convert_words(words: Sequence[TimedWord], ticks_per_second: int = 1) -> list[Word]:
    return [
        Word(
            word.word or word.text,
            word.start / ticks_per_second,
            word.end / ticks_per_second,
            None if word.speaker is None else str(word.speaker),
        )
        for word in words
    ]


def parse_timed_line(location: str, line: str, layout: str) -> tuple[list[float], str]:
    """Return the leading timestamps of `line` in seconds, and its text with leading spaces."""
    time_pattern = r"\s+".join([r"(\d+(?:\.\d*)?)"] * (len(layout.split()) - 1))
    if match := re.fullmatch(rf"\s*{time_pattern}(?:\s(.*))?", line, re.S):
        *milliseconds, text = match.groups("")
        seconds = [float(number) / 1000 for number in milliseconds]
        if sum(seconds) <= MAX_SECONDS:
            return seconds, text
    raise InputError(f"{location}: expected `{layout}` in milliseconds, found {line[:60]!r}.")


class IncrementalTranscript:
    """Converts confirmed fragments, each followed by a partial hypothesis, into events."""

    def __init__(self) -> None:
        self._confirmed_length = 0

    def extend(self, confirmed: str, partial: str = "", final: bool = False) -> AsrEvent:
        """Return an event that replaces the previous partial hypothesis.

        If `confirmed` has no leading space, it continues the last confirmed word.
        """
        offset, partial = self._confirmed_length, partial.strip()
        self._confirmed_length = 0 if final else offset + len(confirmed)
        text, count = f"{confirmed} {partial}" if partial else confirmed, len(split_words(partial))
        return AsrEvent(text, final, offset=offset, is_incremental=True, unconfirmed=count)
