"""The word error rate of a transcript, ignoring case, punctuation and English fillers."""

import re

from rapidfuzz.distance import Levenshtein

from unflicker.text.word_lists import FILLERS

# Captions keep the added three, which can also be words or units.
_FILLERS = FILLERS["en"] | {"ah", "eh", "mm"}


def _normalize_words(text: str) -> list[str]:
    words = re.findall(r"[\w']+", text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
    return [word for word in words if word not in _FILLERS]


def count_word_errors(hypothesis: str, reference: str) -> tuple[int, int]:
    """Return the edit distance in words, and the number of reference words."""
    reference_words = _normalize_words(reference)
    return Levenshtein.distance(_normalize_words(hypothesis), reference_words), len(reference_words)
