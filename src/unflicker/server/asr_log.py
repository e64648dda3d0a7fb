"""Validation and parsing of an ASR log that the operator page uploads for replay."""

from itertools import accumulate, islice
from pathlib import Path
from tempfile import NamedTemporaryFile

from unflicker.common.errors import InputError
from unflicker.common.limits import check_size_limit
from unflicker.formats.asr.event import AsrEvent, AsrFormat
from unflicker.formats.asr.reader import read_asr_events
from unflicker.formats.text_io import read_byte_chunks
from unflicker.server.limits import MAX_LOG_BYTES

# Any text parses in these formats, so format detection excludes them.
_LENIENT_FORMATS = (AsrFormat.PLAIN, AsrFormat.WHISPER_CPP)
_MAX_DETECTION_EVENTS = 20


def _matches_format(path: Path, asr_format: AsrFormat) -> bool:
    warnings: list[str] = []
    try:
        events = read_asr_events(path, asr_format, log_message=warnings.append)
        texts = [event.text for event in islice(events, _MAX_DETECTION_EVENTS)]
    except InputError:
        return False
    return any(texts) and not warnings and asr_format not in _LENIENT_FORMATS


def _read_events(path: Path, asr_format: AsrFormat, warnings: list[str]) -> list[AsrEvent]:
    for byte_count in accumulate(map(len, read_byte_chunks(path))):
        check_size_limit(byte_count, path, MAX_LOG_BYTES)
    detected_formats = [candidate for candidate in AsrFormat if _matches_format(path, candidate)]
    if detected_formats and asr_format not in detected_formats:
        raise InputError(
            f"{path}, line 1: not in the {asr_format} format. "
            f"It parses as {' or '.join(detected_formats)}, so select that format."
        )
    try:
        events = list(read_asr_events(path, asr_format, log_message=warnings.append))
    except InputError as error:
        raise InputError(
            f"{str(error).rstrip('.')}. Fix the line, or select the format of the ASR system."
        ) from None
    if not any(event.text for event in events):
        raise InputError(f"{path} contains no words as a {asr_format} log. Choose another file.")
    return events


def parse_uploaded_log(
    content: bytes, file_name: str, asr_format: AsrFormat
) -> tuple[list[AsrEvent], list[str]]:
    """Return `(events, warnings)` for the whole log, so that an invalid one fails before replay."""
    warnings: list[str] = []
    with NamedTemporaryFile() as file:
        Path(file.name).write_bytes(content)
        try:
            events = _read_events(Path(file.name), asr_format, warnings)
        except InputError as error:
            raise InputError(str(error).replace(file.name, file_name)) from None
        return events, [warning.replace(file.name, file_name) for warning in warnings]
