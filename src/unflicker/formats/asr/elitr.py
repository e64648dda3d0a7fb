"""Parse the ELITR project's formats: online-text-flow, mt-wrapper and SLTev's transcripts."""

import re
from typing import NamedTuple

from unflicker.common.errors import InputError
from unflicker.formats.asr.event import AsrEvent, Word
from unflicker.formats.asr.parser import RESTART_THRESHOLD_SECONDS, AsrParser, parse_timed_line
from unflicker.formats.text_io import normalize_text
from unflicker.formats.traces import sltev
from unflicker.text.tokenization import split_words


class OsttParser(AsrParser):
    def parse_line(self, location: str, line: str) -> list[AsrEvent]:
        final, (start, end), text = sltev.parse_timed_line(location, line, sltev.TRANSCRIPT_LAYOUT)
        return [AsrEvent(text, final, end, start=start, end=end)]


class _Span(NamedTuple):
    start: float
    end: float
    words: list[str]

    @property
    def text(self) -> str:
        return "".join(self.words)


class SpanParser(AsrParser):
    """Each line replaces the text from its start time on. "..." marks an unstable last word."""

    _CLITIC = re.compile(r" (?='(?:m|s|t|d|re|ve|ll)\b|n't\b)")
    _MAX_STORED_SPANS = 200

    def __init__(self, layout: str) -> None:
        self._layout = layout
        self._spans: list[_Span] = []
        self._latest_time = self._last_start = 0.0
        self._unstable_count = self._length = 0  # `_length` counts the hypothesis's characters.

    def parse_line(self, location: str, line: str) -> list[AsrEvent]:
        (*arrival, start, end), text = parse_timed_line(location, line, self._layout)
        if end < start:
            raise InputError(
                f"{location}: end {end:g} s is before begin {start:g} s. Expected `{self._layout}`."
            )
        text = normalize_text(text.replace("<br>", " "))
        words = split_words(self._CLITIC.sub("", text.removesuffix("...")))
        words[:1] = [self._CLITIC.sub("", word) for word in words[:1]]
        events = []
        if self._has_restarted(start, end, words):
            events.append(AsrEvent("", True, self._latest_time))
            self._spans, self._latest_time, self._length = [], 0.0, 0
        self._latest_time, self._last_start = max(self._latest_time, *arrival or [end]), start

        replaced_spans: list[_Span] = []
        while self._spans and (self._spans[-1].end > start or self._spans[-1].start >= start):
            replaced_spans.insert(0, self._spans.pop())
        old_words = [word for span in replaced_spans for word in span.words]
        new_spans, retained_count = [_Span(start, end, words)], 0
        if replaced_spans and (first := replaced_spans[0]).start < start:
            retained_count = round(
                len(first.words) * (start - first.start) / (first.end - first.start)
            )
            new_spans.insert(0, _Span(first.start, start, first.words[:retained_count]))
        remaining_words = (
            old_words[retained_count + len(words) :]
            if replaced_spans and end < replaced_spans[-1].end
            else []
        )
        if remaining_words:
            # The line confirms a prefix and the next line repeats the rest, so keep the rest.
            new_spans.append(_Span(end, replaced_spans[-1].end, remaining_words))
        else:
            self._unstable_count = int(bool(words) and text.endswith("..."))
        self._spans = [*self._spans[-self._MAX_STORED_SPANS :], *new_spans]
        text, offset = "".join(s.text for s in new_spans), self._length - len("".join(old_words))
        self._length = offset + len(text)
        event = AsrEvent(text, time=self._latest_time, offset=offset, is_incremental=True)
        event.unstable = self._unstable_count
        return [*events, event.with_words([Word(s.text, s.start, s.end) for s in new_spans])]

    def _has_restarted(self, start: float, end: float, words: list[str]) -> bool:
        """Detect a large decrease of `start`, or unrelated `words` at the oldest span's time."""
        return start < self._last_start - RESTART_THRESHOLD_SECONDS or (
            end <= self._last_start
            and start < self._spans[0].end
            and set(words).isdisjoint(self._spans[0].words)
        )
