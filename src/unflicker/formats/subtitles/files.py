"""Reads and writes SRT and WebVTT files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from webvtt import Caption, WebVTT
from webvtt.errors import WebVTTError

from unflicker.common.errors import InputError
from unflicker.formats.subtitles.markup import (
    SRT_OVERRIDE_BLOCK,
    WORD_JOINER,
    StyledText,
    extract_override_blocks,
    format_markup,
    insert_word_joiners,
    parse_markup,
)
from unflicker.formats.text_io import normalize_text, read_text

# This also matches a mistyped timing line, so that it is reported instead of becoming cue text.
_TIMING_LINE = re.compile(r"\s*\d+:(?:.*-->|\d+:\d+[,.]\d+\s*[-\u2013\u2014]*\s*>)")
_SRT_ONLY_MARKUP = re.compile(rf"</?s>|(?!\{{\\an\d\}}){SRT_OVERRIDE_BLOCK.pattern}", re.IGNORECASE)
# YouTube's scrolling captions use transition cues of 10 ms.
_MIN_READABLE_CUE_MS = 50


@dataclass
class SubtitleFile:
    """The cues' `lines` are markup in `format_name`, which is "srt" or "vtt"."""

    document: WebVTT
    format_name: str
    was_scrolling: bool = False  # The cues were reduced to the lines that each one adds.

    def parse_cue_text(self, cue: Caption) -> StyledText:
        return parse_markup(cue.raw_text, self.format_name)

    def set_cue_text(self, cue: Caption, text: StyledText) -> None:
        prefix = extract_override_blocks(cue.raw_text) if self.format_name == "srt" else ""
        cue.raw_text = prefix + format_markup(text, self.format_name)


def _convert_srt_syntax(lines: list[str]) -> Iterator[str]:
    """Yield the lines of a WebVTT file with the same cues.

    The library's own SRT parser discards cue numbers, coordinates, font faces and empty cues.
    """
    yield "WEBVTT"
    indices = [index for index, line in enumerate(lines) if line.strip()]
    # In a file without cue numbers, a number before an empty line is text.
    has_numbers, follows_number = lines[indices[0]].strip().isdecimal(), False
    for index, next_index in pairwise([*indices, indices[-1]]):
        line = lines[index]
        is_timing = bool(_TIMING_LINE.match(line))
        is_number = (
            line.strip().isdecimal()
            and bool(_TIMING_LINE.match(lines[next_index]))
            and (has_numbers or next_index == index + 1)
        )
        if is_number or (is_timing and not follows_number) or index == indices[0]:
            yield ""
        if is_timing:
            yield line.replace(",", ".")
        else:
            yield line.strip().replace("-->", f"--{WORD_JOINER}>")
        follows_number = is_number


def _separate_webvtt_cues(lines: list[str]) -> Iterator[str]:
    """Yield `lines` with an empty line before each cue number, where editors may omit it."""
    for line, next_line in pairwise([*lines, ""]):
        if line.strip().isdecimal() and _TIMING_LINE.match(next_line):
            yield ""
        yield line


def _find_line_number(lines: list[str], block: list[str]) -> int:
    """Return the line number of `block`, whose lines may have been converted from SRT."""

    def normalize_line(line: str) -> str:
        return line.strip().replace(",", ".").replace(WORD_JOINER, "")

    key = normalize_line(next(filter(_TIMING_LINE.match, block), block[0]))
    return next((index for index, line in enumerate(lines, 1) if normalize_line(line) == key), 1)


def _parse_document(text: str, path: Path, format_name: str) -> WebVTT:
    if not text.strip():
        return WebVTT()
    lines = re.split("\r\n|\r|\n", text)
    example = "00:00:01,000 --> 00:00:02,000".replace(",", "," if format_name == "srt" else ".")
    hint = f"Expected cues with timing lines such as {example}."
    convert_lines = _convert_srt_syntax if format_name == "srt" else _separate_webvtt_cues
    try:
        document = WebVTT.from_string("\n".join(convert_lines(lines)).lstrip())
    except WebVTTError:
        raise InputError(f"{path} is not VTT: it does not start with WEBVTT. {hint}") from None
    # The library skips an invalid block, which would lose text.
    for issue in document.parse_issues:
        if "".join(issue.lines).strip():
            line_number = _find_line_number(lines, issue.lines)
            raise InputError(
                f"{path}, line {line_number}: Invalid cue block: {lines[line_number - 1][:80]!r} "
                f"is not {format_name.upper()}. {hint}"
            )
    return document


def _split_plain_lines(file: SubtitleFile, cue: Caption) -> list[str]:
    return list(map(normalize_text, file.parse_cue_text(cue).text.split("\n")))


def _is_scrolling(file: SubtitleFile) -> bool:
    return any(
        cue.end_in_milliseconds - cue.start_in_milliseconds < _MIN_READABLE_CUE_MS
        and _split_plain_lines(file, cue)[0] == _split_plain_lines(file, previous)[-1] != ""
        for previous, cue in pairwise(file.document.captions)
    )


def _remove_repeated_lines(file: SubtitleFile) -> Iterator[Caption]:
    """Yield each scrolling cue that adds a line, without a top line that repeats the last one."""
    last_line = None
    for cue in file.document.captions:
        lines = _split_plain_lines(file, cue)
        if new_lines := list(filter(None, lines[1:] if lines[0] == last_line else lines)):
            last_line = new_lines[-1]
            file.set_cue_text(cue, StyledText.from_text("\n".join(new_lines)))
            yield cue


def read_subtitle_file(path: Path, format_name: str, encoding: str = "utf-8") -> SubtitleFile:
    """Raise InputError, with the line number, for text that belongs to no valid cue."""
    file = SubtitleFile(_parse_document(read_text(path, encoding), path, format_name), format_name)
    if _is_scrolling(file):
        file.document.captions, file.was_scrolling = list(_remove_repeated_lines(file)), True
    return file


def format_cue(cue: Caption, format_name: str) -> list[str]:
    """Return the lines of `cue`, which has an identifier, and the empty line that ends it."""
    timing = f"{cue.start} --> {cue.end}"
    timing = timing.replace(".", ",") if format_name == "srt" else timing
    return [str(cue.identifier), f"{timing} {cue.settings}".strip(), *cue.lines, ""]


def _format_srt(cues: list[Caption]) -> str:
    for number, cue in enumerate(cues, 1):
        cue.identifier = cue.identifier or str(number)
    return "".join(f"{line}\n" for cue in cues for line in format_cue(cue, "srt"))


def _convert_to_webvtt(file: SubtitleFile) -> str:
    cues = [cue for cue in file.document.captions if file.parse_cue_text(cue).text.strip()]
    if not cues:
        return WebVTT().content
    for cue in cues:
        cue.raw_text = _SRT_ONLY_MARKUP.sub("", cue.raw_text)
    numbered_cues = [Caption(cue.start, cue.end, cue.lines) for cue in cues]
    document = WebVTT.from_string(_format_srt(numbered_cues), format="srt")
    for converted_cue, cue in zip(document.captions, cues, strict=True):
        converted_cue.identifier = cue.identifier
    return document.content.replace(WORD_JOINER, "")


def _convert_to_srt(file: SubtitleFile) -> str:
    for cue in file.document.captions:  # The library unescapes text without making it inert.
        file.set_cue_text(cue, insert_word_joiners(file.parse_cue_text(cue)))
    return file.document.to_string("srt", keep_formatting=True)


def format_subtitle_file(file: SubtitleFile, format_name: str) -> str:
    """Return `file` in `format_name`. A conversion to the other format modifies `file`."""
    if format_name == file.format_name:
        return (
            file.document.content if format_name == "vtt" else _format_srt(file.document.captions)
        )
    return _convert_to_webvtt(file) if format_name == "vtt" else _convert_to_srt(file)
