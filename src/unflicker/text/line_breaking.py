"""Line breaking by Unicode's rules (UAX #14), with widths in terminal columns."""

import math
import re
from itertools import accumulate, pairwise

from icu4py.breakers import CharacterBreaker, LineBreaker, WordBreaker
from rich.cells import cell_len

from unflicker.text.tokenization import strip_sentence_terminals

_KANA = re.compile("[\u3041-\u30ff]")
_MAX_PHRASE_ANALYSIS_CHARACTERS = 2000  # ICU's analysis takes quadratic time.
_CLOSERS = "\"')]\u00ab\u00bb\u201c\u201d\u2019\u300d\u300f\uff09 "
_CLAUSE_MARKS = tuple(",;:\u2013\u2014\u060c\u061b\u3001\uff0c\uff1a\uff1b")
# Penalties are in columns: a break moves this far from the balanced position to avoid one.
_CLAUSE_PENALTY, _WORD_PENALTY, _COMPOUND_PENALTY = 2, 12, 30
_EXTRA_PART_PENALTY = 6


def measure_width(text: str) -> int:
    """Return the width in columns: 2 for an East Asian wide character, 0 for a combining mark."""
    return cell_len(text)


def split_at_break_opportunities(text: str) -> list[str]:
    """Split `text` wherever a line may end. Each part keeps its trailing spaces.

    UAX #14 also allows a break inside a Chinese or Korean word, so only word boundaries are kept.
    Japanese is split into phrases, which keeps a particle with its word.
    """
    has_phrases = len(text) <= _MAX_PHRASE_ANALYSIS_CHARACTERS and _KANA.search(text)
    locale = "ja@lb=strict;lw=phrase" if has_phrases else "und@lb=strict"
    ends = set(accumulate(map(len, LineBreaker(text, locale))))
    if not text.isascii():
        ends &= set(accumulate(map(len, WordBreaker(text, "und"))))
    return [text[start:end] for start, end in pairwise([0, *sorted(ends)])]


def get_break_penalty(word: str) -> int:
    """Return the penalty for a break after `word`, a part from `split_at_break_opportunities`."""
    if word.endswith(("-", "/")) or word == "- ":  # A dialogue dash stays with its word.
        return _COMPOUND_PENALTY
    word = word.rstrip(_CLOSERS)
    if strip_sentence_terminals(word) != word:
        return 0
    return _CLAUSE_PENALTY if word.endswith(_CLAUSE_MARKS) else _WORD_PENALTY


class _Paragraph:
    """The words of a text, with the greedy line breaks that start from each word index."""

    def __init__(self, text: str, max_width: int) -> None:
        self.words = [
            part
            for word in split_at_break_opportunities(text)
            for part in (
                CharacterBreaker(word, "und")
                if measure_width(word.rstrip()) > max_width
                else [word]
            )
        ]
        self._offsets = [0, *accumulate(map(measure_width, self.words))]
        end = word_count = len(self.words)
        self.line_ends = [word_count] * (word_count + 1)
        self.remaining_line_counts = [0] * (word_count + 1)
        for start in reversed(range(word_count)):
            while end > start + 1 and self.measure_range(start, end) > max_width:
                end -= 1
            self.line_ends[start] = end
            self.remaining_line_counts[start] = 1 + self.remaining_line_counts[end]

    def measure_range(self, start: int, end: int) -> int:
        return self._offsets[end] - self._offsets[start] - self.words[end - 1].endswith(" ")

    def find_part_end(self, start: int, lines_per_part: int) -> int:
        part_count = math.ceil(self.remaining_line_counts[start] / lines_per_part)
        max_end = start
        for _ in range(lines_per_part):
            max_end = self.line_ends[max_end]
        if part_count == 1:
            return max_end
        balanced_width = self.measure_range(start, len(self.words)) / part_count
        extra_part_penalty = math.inf if lines_per_part == 1 else _EXTRA_PART_PENALTY

        def compute_cost(end: int) -> float:
            adds_part = self.remaining_line_counts[end] > (part_count - 1) * lines_per_part
            return (
                abs(self.measure_range(start, end) - balanced_width) / lines_per_part
                + get_break_penalty(self.words[end - 1])
                + (extra_part_penalty if adds_part else 0)
            )

        return min(range(start + 1, max_end + 1), key=compute_cost)


def split_balanced(text: str, max_width: int, lines_per_part: int = 1) -> list[str]:
    """Split `text` into parts of similar width, each of which fits in `lines_per_part` lines.

    Sentence and clause ends are preferred. `text` has single spaces and no line feed. The parts
    keep their trailing spaces, so that their concatenation is `text`.
    """
    if measure_width(text) <= max_width:
        return [text] if text else []
    paragraph, boundaries = _Paragraph(text, max_width), [0]
    while boundaries[-1] < len(paragraph.words):
        boundaries.append(paragraph.find_part_end(boundaries[-1], lines_per_part))
    return ["".join(paragraph.words[start:end]) for start, end in pairwise(boundaries)]
