"""The definitions of a word and of a sentence mark, and the units in which text is counted.

A corpus or trace has one `Unit`, which `detect_unit` chooses. ASR output may change script at any
word, so it is split by `split_words`, which needs no unit.
"""

import re
from collections.abc import Iterable, Sequence
from enum import StrEnum
from functools import cache, lru_cache
from typing import Any

# A letter of Chinese or Japanese, or of a script that is broken by dictionary, such as Thai.
_UNSPACED_LETTER = r"[\p{L}&&[\p{scx=Han}\p{scx=Hira}\p{scx=Kana}\p{Line_Break=SA}]]"
# A sentence terminal that no space follows. The full-width period is also a decimal mark.
_WIDE_TERMINAL = r"[\p{Sentence_Break=STerm}&&[\p{ea=W}\p{ea=F}\p{ea=H}]]"
_WORD = (
    rf" ?(?=[^ ])(?:[\p{{Ps}}\p{{Pi}}\"]{{0,9}}{_UNSPACED_LETTER}"
    rf"[^ \p{{L}}\p{{N}}\p{{Ps}}\p{{Pi}}{_WIDE_TERMINAL}]{{0,20}}"
    rf"|[^ {_UNSPACED_LETTER}{_WIDE_TERMINAL}]{{0,100}})"
    rf"(?:{_WIDE_TERMINAL}{{1,9}}[\p{{Pe}}\p{{Pf}}]{{0,9}})?"
)
_LATIN_WORD_PATTERN = re.compile(" ?[^ ]{1,100}")
_NON_LATIN_PATTERN = re.compile("[^\0-\u036f\u2000-\u206f\u20ac]")


class Unit(StrEnum):
    WORDS = "words"  # Split at spaces.
    MOSES = "moses"  # Moses tokens, as SLTev counts.
    CHARS = "chars"  # Characters other than spaces, for Japanese and Chinese.

    @property
    def display_unit(self) -> "Unit":
        """The unit that a display rule shows or hides, which is never a part of a word."""
        return Unit.WORDS if self is Unit.MOSES else self


@cache
def _compile_pattern(pattern: str) -> Any:
    """Import `regex` lazily, so that Latin text does not pay for it at startup."""
    import regex  # type: ignore[import-untyped]

    return regex.compile(pattern, regex.VERSION1)


@cache
def is_sentence_terminal(character: str) -> bool:
    """Return whether `character` has Unicode's Sentence_Terminal property."""
    if character.isascii():
        return character in (".", "!", "?")
    return bool(_compile_pattern(r"\p{Sentence_Terminal}").match(character))


def strip_sentence_terminals(text: str) -> str:
    """Return `text` without its trailing sentence terminals and ellipses."""
    end = len(text)
    while end and (is_sentence_terminal(text[end - 1]) or text[end - 1] == "\u2026"):
        end -= 1
    return text[:end]


def split_words(text: str) -> list[str]:
    """Split normalized `text` into words, each with its punctuation and its leading space.

    In an unspaced script, each letter is a word. The first word always has a leading space, and
    `"".join` restores the text. A run of over 100 characters is split.
    """
    pattern = _compile_pattern(_WORD) if _NON_LATIN_PATTERN.search(text) else _LATIN_WORD_PATTERN
    return list(pattern.findall(f" {text}"))


@lru_cache(1 << 14)
def normalize_word(word: str) -> str:
    """Return `word` in lower case, without punctuation and spaces."""
    return "".join(filter(str.isalnum, word.lower()))


def is_unspaced(text: str) -> bool:
    """Return whether most words of `text` are in an unspaced script, and it is not tokenized."""
    if not _NON_LATIN_PATTERN.search(text) or text.count(" ") * 5 >= len(text):
        return False
    remainder, letter_count = _compile_pattern(_UNSPACED_LETTER).subn(" ", text)
    return bool(letter_count > sum(any(map(str.isalpha, word)) for word in remainder.split()))


def detect_unit(texts: Iterable[str]) -> Unit:
    """Return `CHARS` if most non-empty `texts` are unspaced, otherwise `WORDS`."""
    votes = sum(1 if is_unspaced(text) else -1 for text in texts if text)
    return Unit.CHARS if votes > 0 else Unit.WORDS


def detect_pair_units(pairs: Sequence[tuple[str, str]]) -> list[Unit]:
    """Return the units of the source side and of the target side."""
    return [detect_unit(pair[side] for pair in pairs) for side in (0, 1)]


def split_display_units(text: str, unit: Unit) -> Sequence[str]:
    return text.replace(" ", "") if unit is Unit.CHARS else text.split()


def split_source_units(text: str, unit: Unit | None = None) -> list[str]:
    """Split `text` in the `unit` of its corpus. Only for an isolated text may `unit` be None."""
    return list(split_display_units(text, unit or detect_unit([text])))


def mask_suffix(text: str, count: int, unit: Unit = Unit.WORDS) -> str:
    """Return `text` without its last `count` characters if `unit` is `CHARS`, or else words."""
    if not count:
        return text
    if unit is Unit.CHARS:
        indices = [index for index, character in enumerate(text) if character != " "]
        return text[: indices[-count]].rstrip() if count < len(indices) else ""
    return " ".join(text.split()[:-count])


def take_prefix(text: str, count: int, unit: Unit) -> str:
    """Return the first `count` units of normalized `text`."""
    if unit is Unit.CHARS:
        return mask_suffix(text, max(0, len(text) - text.count(" ") - count), unit)
    return " ".join(text.split(" ", count)[:count])


def count_units(text: str, unit: Unit) -> int:
    """Return the length of normalized `text` in `unit`."""
    space_count = text.count(" ")
    return len(text) - space_count if unit is Unit.CHARS else space_count + bool(text)
