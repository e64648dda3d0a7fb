"""The size of a cue, and the layout of its text in lines."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

from unflicker.formats.subtitles.markup import StyledText, join_styled
from unflicker.text.direction import select_direction_mark
from unflicker.text.line_breaking import measure_width, split_balanced

MAX_LINE_COLUMNS, MAX_CUE_LINES = 42, 2


def split_into_cues(text: str) -> list[str]:
    return [part.strip() for part in split_balanced(text, MAX_LINE_COLUMNS, MAX_CUE_LINES)]


def find_min_cue_starts(words: Sequence[str]) -> list[int]:
    """Return, for each `end`, the lowest `start` for which `words[start:end]` fit in one cue."""
    offsets = [0, *accumulate(map(measure_width, words))]
    line_starts = [0] + [
        bisect_left(offsets, offset - word.endswith(" ") - MAX_LINE_COLUMNS)
        for offset, word in zip(offsets[1:], words, strict=True)
    ]
    starts = line_starts
    for _ in range(MAX_CUE_LINES - 1):
        starts = [line_starts[start] for start in starts]
    return starts


def _split_lines(text: StyledText) -> Iterator[StyledText]:
    for paragraph in re.finditer(r"\S(?:.*\S)?", text.text):
        start = paragraph.start()
        for line in split_balanced(paragraph[0], MAX_LINE_COLUMNS):
            yield text[start : start + len(line)].strip()
            start += len(line)


def wrap_cue_text(text: StyledText, language: str | None) -> StyledText:
    """Add line breaks to those in `text`, and enclose bidirectional lines in direction marks.

    The final mark keeps punctuation at the end of a line in players with a fixed base direction.
    """
    mark = select_direction_mark(text.text, language)
    lines = (
        StyledText(
            mark + line.text + mark,
            line.styles[: len(mark)] + line.styles + line.styles[len(line) - len(mark) :],
        )
        for line in _split_lines(text)
        if line
    )
    return join_styled(lines, "\n")
