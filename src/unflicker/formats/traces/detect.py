"""Reads a trace in any supported format, which is detected from the first line."""

import logging
from itertools import chain, islice
from pathlib import Path

from unflicker.common.errors import InputError
from unflicker.common.limits import MAX_LINE_BYTES
from unflicker.formats.jsonl import JSON_OBJECT, LocatedLines, parse_record, read_located_lines
from unflicker.formats.text_io import wrap_read_errors
from unflicker.formats.traces import simuleval, simulstream
from unflicker.formats.traces.sltev import read_slt
from unflicker.formats.traces.trace import EXAMPLE_LINE, Trace, format_header, read_trace

_logger = logging.getLogger(__name__)


def is_simuleval_directory(path: Path) -> bool:
    return (path / simuleval.FILE_NAMES[0]).is_file()


def _read_complete_lines(path: Path) -> LocatedLines:
    """Omit the last line of an unflicker trace if a full disk or a crash has truncated it."""
    lines, header_prefix = read_located_lines(path), format_header({})[:-1].encode()
    if not path.is_file():
        return lines
    with wrap_read_errors(path), path.open("rb") as file:
        if not (line := file.readline(MAX_LINE_BYTES)).startswith(header_prefix):
            return lines
        line_count = 1
        for line in iter(lambda: file.readline(MAX_LINE_BYTES), b""):
            line_count += not line.isspace()
    if line_count > 1 and not line.endswith(b"\n") and not _is_json(line):
        _logger.warning("%s is truncated, so its last line is ignored.", path)
        return islice(lines, line_count - 1)
    return lines


def _is_json(line: bytes) -> bool:
    try:
        JSON_OBJECT.validate_json(line)
    except ValueError:
        return False
    return True


def _parse_any_trace(path: Path, long_form: bool) -> Trace:
    lines = _read_complete_lines(path)
    if not (first_line := next(lines, None)):
        return Trace([])
    location, line = first_line
    lines = chain([first_line], lines)
    if line.split()[0].upper() in ("P", "C"):
        if ".ostt" in path.name.lower():
            raise InputError(f"{path} is a transcript. Pass it with --transcript.")
        return read_slt(lines)
    keys = parse_record(JSON_OBJECT, location, line, EXAMPLE_LINE).keys()
    if keys & simuleval.FORMAT_MARKER_KEYS:
        return simuleval.read_instances(lines, long_form)
    if keys & simulstream.FORMAT_MARKER_KEYS and not keys & {"format", "output"}:
        return simulstream.read_simulstream(lines)
    return read_trace(lines)


def read_any_trace(path: Path, long_form: bool = False) -> Trace:
    """Read an unflicker trace, SLTev .slt file, simulstream log, or SimulEval log or directory.

    If `long_form` is true, each SimulEval instance is a whole recording.
    """
    if is_simuleval_directory(path):
        path /= simuleval.FILE_NAMES[0]
    if not (trace := _parse_any_trace(path, long_form)).sentences:
        raise InputError(f"{path} contains no updates. Expected lines like {EXAMPLE_LINE}")
    return trace
