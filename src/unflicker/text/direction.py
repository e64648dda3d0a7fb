"""The base direction of bidirectional text."""

import unicodedata

from unflicker.text.language_tags import parse_language

LEFT_TO_RIGHT_MARK, RIGHT_TO_LEFT_MARK = "\u200e", "\u200f"
_RIGHT_TO_LEFT_SCRIPTS = ("Adlm", "Arab", "Hebr", "Nkoo", "Rohg", "Syrc", "Thaa")


def _has_right_to_left_letter(word: str) -> bool:
    return any(unicodedata.bidirectional(character) in ("R", "AL") for character in word)


def select_direction_mark(text: str, language: str | None) -> str:
    """Return the mark of the base direction of `text`, or "" if it has no right-to-left letter.

    A player infers the direction from a line's first letter, which is wrong if that belongs to a
    foreign name. Without a known `language`, the majority of words decides.
    """
    if text.isascii() or not _has_right_to_left_letter(text):
        return ""
    if language and (script := parse_language(language).maximize().script):
        is_right_to_left = script in _RIGHT_TO_LEFT_SCRIPTS
    else:
        words = [word for word in text.split() if any(map(str.isalpha, word))]
        is_right_to_left = 2 * sum(map(_has_right_to_left_letter, words)) >= len(words)
    return RIGHT_TO_LEFT_MARK if is_right_to_left else LEFT_TO_RIGHT_MARK
