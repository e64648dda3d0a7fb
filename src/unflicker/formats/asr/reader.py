"""Read ASR output incrementally, line by line."""

import codecs
import logging
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from unflicker.common.errors import InputError
from unflicker.common.limits import MAX_LINE_BYTES, check_size_limit, check_word_count
from unflicker.formats.asr import cloud_services, elitr, generic, kaldi, whisper
from unflicker.formats.asr.event import AsrEvent, AsrFormat
from unflicker.formats.asr.parser import RESTART_THRESHOLD_SECONDS, AsrParser
from unflicker.formats.text_io import describe_source, read_byte_chunks, read_raw_lines

_LOG = logging.getLogger(__name__)
# ANSI color codes and NUL padding, either raw or JSON-escaped.
_COLOR_OR_NUL = re.compile(r"(?:\x1b|(?<!\\)\\u001[bB])\[[\d;]*m|\x00|(?<!\\)\\u0000")
_PARSER_FACTORIES: dict[AsrFormat, Callable[[], AsrParser]] = {
    AsrFormat.JSONL: generic.JsonLinesParser,
    AsrFormat.PLAIN: generic.PlainTextParser,
    AsrFormat.VOSK: kaldi.VoskParser,
    AsrFormat.SHERPA_ONNX: kaldi.SherpaOnnxParser,
    AsrFormat.WHISPER_STREAMING: whisper.WhisperStreamingParser,
    AsrFormat.SIMULSTREAMING: whisper.WhisperStreamingParser,
    AsrFormat.WHISPER_CPP: whisper.WhisperCppParser,
    AsrFormat.WHISPERLIVEKIT: whisper.WhisperLiveKitParser,
    AsrFormat.ONLINE_TEXT_FLOW: partial(elitr.SpanParser, "begin end text"),
    AsrFormat.MT_WRAPPER: partial(elitr.SpanParser, "arrival begin end text"),
    AsrFormat.OSTT: elitr.OsttParser,
    AsrFormat.DEEPGRAM: cloud_services.DeepgramParser,
    AsrFormat.ASSEMBLYAI: cloud_services.AssemblyAiParser,
    AsrFormat.OPENAI: cloud_services.OpenAiParser,
}


class LineParser:
    """Parses one stream's lines into events, with monotonic times."""

    def __init__(self, asr_format: AsrFormat) -> None:
        self._parser = _PARSER_FACTORIES[asr_format]()
        # Responses to JSONL input echo its timestamps, so those must not be adjusted.
        self._adjusts_timestamps = asr_format is not AsrFormat.JSONL
        self._offset = self._last_end = self._last_time = 0.0

    def __call__(self, location: str, line: str) -> list[AsrEvent]:
        """Parse `line`. An InputError, prefixed with `location`, leaves the parser usable."""
        line = _COLOR_OR_NUL.sub("", line)
        events = (
            self._parser.parse_line(location, line)
            if line.strip()
            else self._parser.parse_blank_line()
        )
        for event in events:
            if event.is_incremental:  # A whole hypothesis has no word limit.
                check_word_count(len(event.text.split()), location)
        return list(map(self._adjust_timestamps, events))

    def finish(self) -> list[AsrEvent]:
        """Return the events that are still buffered at the end of the stream."""
        return list(map(self._adjust_timestamps, self._parser.finish()))

    def _adjust_timestamps(self, event: AsrEvent) -> AsrEvent:
        if not self._adjusts_timestamps:
            return event
        if event.end is not None:
            if event.end + self._offset < self._last_end - RESTART_THRESHOLD_SECONDS:
                self._offset = max(self._last_end, self._last_time)
            self._last_end = event.end + self._offset
        event = event.shift_times(self._offset)
        if event.time is not None:
            event.time = self._last_time = max(event.time + self._offset, self._last_time)
        return event


class _ParseErrorTracker:
    """Skips invalid lines of a stream, but rejects a file that is in another format.

    An invalid line that does not resemble an ASR result is a stray line, such as a log message. One
    that does is corrupt and may have contained words, so it raises an error at the end.
    """

    _RESULT_PREFIX = re.compile(r'\s*(?:[{}"]|(?:[PCpc]\s+)?\d[\d.]*\s+\d)')
    _MAX_STRAY_LINES, _MAX_WARNINGS = 100, 10

    def __init__(self, log_message: Callable[[str], None], is_live: bool) -> None:
        self._log_message, self._is_live = log_message, is_live
        self._valid_count = self._invalid_count = 0
        self._pending_warnings: list[str] = []
        self._first_stray_error: InputError | None = None
        self._first_corrupt_error: InputError | None = None

    def record_valid_line(self) -> None:
        self._valid_count += 1
        self._flush_warnings()

    def record_invalid_line(self, line: str, error: InputError) -> None:
        self._invalid_count += 1
        if self._RESULT_PREFIX.match(line):
            if not self._valid_count:
                raise error
            self._first_corrupt_error = self._first_corrupt_error or error
        else:
            self._first_stray_error = self._first_stray_error or error
            if not self._valid_count and self._invalid_count > self._MAX_STRAY_LINES:
                raise self._first_stray_error
        if self._invalid_count <= self._MAX_WARNINGS:
            is_last = self._invalid_count == self._MAX_WARNINGS
            suffix = " Further warnings are suppressed." if is_last else ""
            self._pending_warnings.append(f"skipped {error}{suffix}")
        if self._valid_count or self._is_live:
            self._flush_warnings()

    def raise_deferred_error(self) -> None:
        if self._first_corrupt_error:
            raise InputError(f"{self._first_corrupt_error} Its words are missing.")
        if self._first_stray_error and (
            not self._valid_count
            or self._invalid_count > max(self._valid_count, self._MAX_STRAY_LINES)
        ):
            raise self._first_stray_error

    def _flush_warnings(self) -> None:
        while self._pending_warnings:
            self._log_message(self._pending_warnings.pop(0))


def _read_terminal_lines(path: Path | None, encoding: str) -> Iterator[tuple[int, str]]:
    """Yield numbered lines, including the unterminated last line each time it is redrawn."""
    line_number, partial_line = 1, ""
    # whisper-stream splits its output between tokens, which can be inside a multi-byte character.
    for chunk in codecs.iterdecode(read_byte_chunks(path), encoding, "ignore"):
        *lines, partial_line = (partial_line + chunk.replace("\ufeff", "")).split("\n")
        yield from enumerate((line.rstrip("\r") for line in lines), line_number)
        line_number += len(lines)
        check_size_limit(
            len(partial_line), f"{describe_source(path)}, line {line_number}", MAX_LINE_BYTES
        )
        if (erase_index := partial_line.rfind("\x1b[2K")) >= 0:
            yield line_number, partial_line + "\r"
            partial_line = partial_line[erase_index:]
    yield line_number, partial_line


def read_asr_events(
    path: Path | None,
    asr_format: AsrFormat,
    encoding: str = "utf-8",
    log_message: Callable[[str], None] = _LOG.warning,
) -> Iterator[AsrEvent]:
    """Read `path`, or standard input if it is None. Report skipped lines to `log_message`."""
    parser, source_name = LineParser(asr_format), describe_source(path)
    errors = _ParseErrorTracker(log_message, is_live=path is None or not path.is_file())
    lines = (
        _read_terminal_lines(path, encoding)
        if asr_format is AsrFormat.WHISPER_CPP
        else enumerate(read_raw_lines(path, encoding), 1)
    )
    for line_number, line in lines:
        try:
            events = parser(f"{source_name}, line {line_number}", line)
        except InputError as error:
            errors.record_invalid_line(line, error)
            continue
        if events or line.rstrip().endswith("}"):
            errors.record_valid_line()
        yield from events
    yield from parser.finish()
    errors.raise_deferred_error()
