"""Parse the output of the streaming front ends of Whisper."""

import re
from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter
from rapidfuzz import fuzz

from unflicker.common.errors import InputError
from unflicker.formats.asr.event import AsrEvent
from unflicker.formats.asr.hallucination_filter import blank_non_speech_tags
from unflicker.formats.asr.parser import (
    AsrParser,
    IncrementalTranscript,
    JsonAsrParser,
    parse_timed_line,
)
from unflicker.formats.jsonl import Seconds, parse_record
from unflicker.formats.text_io import normalize_text
from unflicker.text.tokenization import is_unspaced

_TIMESTAMP_PATTERN = r"\d{1,6}:\d\d:\d\d(?:\.\d+)?"


def _parse_timestamp(timestamp: str) -> float:
    hours, minutes, seconds = map(float, timestamp.split(":"))
    return 3600 * hours + 60 * minutes + seconds


@dataclass
class _Fragment:
    emission_time: Seconds
    text: str = ""
    is_final: bool = False
    start: Seconds | None = None
    end: Seconds | None = None


class WhisperStreamingParser(AsrParser):
    """Each line appends confirmed text. SimulStreaming writes the same format, or JSON."""

    _FRAGMENT = TypeAdapter(_Fragment)
    _EXAMPLE = '{"text": " new words", "is_final": false, "emission_time": 1.5}'
    _LEADING_TIMES = re.compile(r"\s*(\d+)(\.\d*)?\s+(\d+)\s+\d+(?:\s|$)")

    def __init__(self) -> None:
        self._transcript = IncrementalTranscript()
        self._layout = self._last_character = ""
        self._has_leading_spaces = False

    def parse_line(self, location: str, line: str) -> list[AsrEvent]:
        if line.lstrip().startswith("{"):
            fragment = parse_record(self._FRAGMENT, location, line, self._EXAMPLE)
            event = self._transcript.extend(fragment.text, final=fragment.is_final)
            return [
                replace(event, time=fragment.emission_time, start=fragment.start, end=fragment.end)
            ]
        layout = self._layout or self._detect_layout(line)
        (*emitted, start, end), text = parse_timed_line(location, line.rstrip(), layout)
        self._layout = layout
        # Most backends write a space before each new word, so a fragment without one continues the
        # last word. The other backends never write that space.
        self._has_leading_spaces |= text.startswith(" ")
        is_joined = self._has_leading_spaces or is_unspaced(self._last_character + text[:1])
        self._last_character = text[-1:] or self._last_character
        event = self._transcript.extend(text if is_joined else f" {text}")
        return [replace(event, time=emitted[0] if emitted else end, start=start, end=end)]

    def _detect_layout(self, line: str) -> str:
        """Detect the emission time, which servers omit: it is fractional or later than `end`."""
        match = self._LEADING_TIMES.match(line)
        has_emission = match and (match[2] or float(match[1]) > float(match[3]))
        return "emitted begin end text" if has_emission else "begin end text"


class WhisperCppParser(AsrParser):
    """whisper-stream redraws a line until it is confirmed. A line that ends in CR is partial.

    With `--step 0` it instead writes timestamped segments of overlapping windows.
    """

    _ERASE_LINE = "\x1b[2K"
    _WINDOW = re.compile(r"### Transcription \d+ (?:START \| t0 = (\d{1,12}) ms|END)")
    _SEGMENT = re.compile(rf"\[({_TIMESTAMP_PATTERN}) --> ({_TIMESTAMP_PATTERN})\](.*)")

    def __init__(self) -> None:
        self._transcript = IncrementalTranscript()
        self._partial = ""
        self._window_start = self._last_segment_end = 0.0

    def parse_line(self, location: str, line: str) -> list[AsrEvent]:
        if self._ERASE_LINE in line:
            return self._parse_redrawn_line(line)
        if window := self._WINDOW.match(line):
            self._window_start = float(window[1] or 0) / 1000
            return [] if window[1] else [self._transcript.extend("", final=True)]
        if segment := self._SEGMENT.match(line):
            start, end = (self._window_start + _parse_timestamp(segment[i]) for i in (1, 2))
            if start + end < 2 * self._last_segment_end:  # Mostly in the previous window.
                return []
            self._last_segment_end = end
            return [replace(self._transcript.extend(f" {segment[3]}"), start=start, end=end)]
        if line.strip() == "[Start speaking]":
            self._last_segment_end = 0.0
            return [self._transcript.extend("", final=True)]
        raise InputError(f"{location}: expected whisper-stream's output, found {line[:60]!r}.")

    def _parse_redrawn_line(self, line: str) -> list[AsrEvent]:
        events = []
        for partial in map(str.strip, line.replace(self._ERASE_LINE, "").split("\r")):
            if partial and partial != self._partial:
                self._partial = partial
                events.append(self._transcript.extend("", partial))
        if not line.endswith("\r"):
            is_silence = not blank_non_speech_tags(self._partial).strip()
            confirmed = "" if is_silence else f" {self._partial}"
            events.append(self._transcript.extend(confirmed, final=is_silence))
            self._partial = ""
        return events


@dataclass
class _LiveKitLine:
    text: str | None = None
    speaker: int = 0
    start: Seconds | str = 0
    end: Seconds | str = 0


@dataclass
class _LiveKitMessage:
    type: str = ""
    error: str = ""
    lines: list[_LiveKitLine] | None = None
    buffer_diarization: str = ""
    buffer_transcription: str = ""
    # With `?mode=diff`, these fields replace `lines`.
    lines_pruned: int = 0
    n_lines: int = 0
    new_lines: list[_LiveKitLine] = field(default_factory=list)


class WhisperLiveKitParser(JsonAsrParser):
    """Each message repeats the recent transcript, regrouped and without its oldest words.

    The new text is whatever follows the best match of the previous transcript's suffix.
    """

    _MESSAGE = TypeAdapter(_LiveKitMessage)
    _EXAMPLE = '{"lines": [{"text": "confirmed"}], "buffer_transcription": "partial"}'
    _SILENCE_SPEAKER_ID = -2
    _MAX_MATCHED_CHARACTERS = 200

    def __init__(self) -> None:
        super().__init__()
        self._transcript = IncrementalTranscript()
        self._transcript_lines: list[_LiveKitLine] = []
        self._confirmed = self._partial = ""
        self._last_end = 0.0
        self._is_open = False

    def parse_object(self, location: str, text: str) -> list[AsrEvent]:
        message = parse_record(self._MESSAGE, location, text, self._EXAMPLE)
        if message.error:
            raise InputError(f"{location}: WhisperLiveKit reports {message.error[:200]!r}.")
        if message.type in ("config", "ready_to_stop"):
            partial, self._confirmed, self._partial, self._last_end = self._partial, "", "", 0.0
            return [self._transcript.extend(f" {partial}".rstrip(), final=True)]
        if message.type == "vocabulary":
            return []
        if message.type == "diff":
            retained_count = message.n_lines - len(message.new_lines)
            message.lines = (
                self._transcript_lines[message.lines_pruned :][:retained_count] + message.new_lines
            )
        if message.lines is None:
            raise InputError(
                f'{location}: missing key "lines". Expected a line like {self._EXAMPLE}'
            )
        self._transcript_lines = message.lines
        speech_lines = [line for line in self._transcript_lines if line.text]
        texts = [*(line.text or "" for line in speech_lines), message.buffer_diarization]
        fragment = self._extract_new_text(normalize_text(" ".join(texts)))
        partial = message.buffer_transcription.strip()
        is_endpoint = not partial and any(
            line.speaker == self._SILENCE_SPEAKER_ID for line in self._transcript_lines[-1:]
        )
        if not fragment and partial == self._partial and not (is_endpoint and self._is_open):
            return []
        self._partial, self._is_open = partial, not is_endpoint
        event = self._transcript.extend(fragment, partial, is_endpoint)
        if fragment and speech_lines:
            start, end = map(self._parse_time, (speech_lines[-1].start, speech_lines[-1].end))
            event.start, event.end, self._last_end = min(max(start, self._last_end), end), end, end
        return [event]

    def _extract_new_text(self, confirmed: str) -> str:
        previous, self._confirmed = self._confirmed, confirmed
        if previous and confirmed.startswith(previous):
            return confirmed[len(previous) :]
        previous_suffix, suffix = previous[-self._MAX_MATCHED_CHARACTERS :], confirmed[-4000:]
        match = (
            fuzz.partial_ratio_alignment(previous_suffix, suffix, score_cutoff=80)
            if previous_suffix
            else None
        )
        return suffix[match.dest_end :] if match else f" {confirmed}".rstrip()

    def _parse_time(self, time: float | str) -> float:
        if isinstance(time, str):
            return (
                _parse_timestamp(time) if re.fullmatch(_TIMESTAMP_PATTERN, time) else self._last_end
            )
        return time
