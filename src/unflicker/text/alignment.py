"""Alignment and comparison of two ASR hypotheses of the same speech.

Words are compared by key: without case and punctuation, and with numbers in digits. A `language`
is an ISO 639-1 code, and None is read as English.
"""

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise
from string import ascii_lowercase

from rapidfuzz.distance import Levenshtein, Prefix
from rapidfuzz.fuzz import partial_ratio

from unflicker.text.numbers import find_number_runs
from unflicker.text.tokenization import is_sentence_terminal, normalize_word
from unflicker.text.word_lists import FUNCTION_WORDS, NEGATIONS

_SEPARATOR_PATTERN = re.compile(r"(?<!\d)\W|\W(?!\d)")  # One between two digits changes a number.
_MIN_RELATED_PERCENT = 60  # Unrelated sentences of one language share about 50% of their letters.
_CONTEXT_WORDS = 30  # The words after a boundary that are compared, and that may be inserted.
_MIN_CONTENT_BYTES, _MIN_STEM_LETTERS, _MAX_SUFFIX_LETTERS = 3, 4, 3


def compute_keys(words: Sequence[str], language: str | None) -> list[str]:
    """Return one key per word. A number of several words has its digits in the first key."""
    keys = list(map(normalize_word, words))
    for start, end, digits in find_number_runs([word.strip() for word in words], language):
        keys[start:end] = [digits, *[""] * (end - start - 1)]
    return keys


def map_index(old: Sequence[str], new: Sequence[str], index: int, language: str | None) -> int:
    """Return the boundary in `new` that minimizes the edit distance on both sides of `index`."""
    if old[:index] == new[:index]:
        return index
    skip = Prefix.similarity(*(list(map(normalize_word, w[: index + 1])) for w in (old, new)))
    if skip > index or skip == len(old):
        return index
    left = "".join(compute_keys(old[skip:index], language))
    right = "".join(compute_keys(old[index : index + _CONTEXT_WORDS], language))
    keys = compute_keys(new[skip : index + 2 * _CONTEXT_WORDS], language)
    # A sentence's terminal is worth half of its last word, in which letters match by chance.
    terminal_bonus = (
        len(normalize_word(old[index - 1])) // 2 * is_sentence_terminal(old[index - 1][-1])
    )

    def compute_cost(count: int) -> tuple[int, bool, int]:
        cost = Levenshtein.distance(left, "".join(keys[:count]))
        # The last words of `new` may be new speech, which has no counterpart in `right`.
        cost += Levenshtein.distance(right, "".join(keys[count:])[: len(right)])
        if count and is_sentence_terminal(new[skip + count - 1][-1]):
            cost -= terminal_bonus
        is_inside_number = keys[count : count + 1] == [""]
        return cost, is_inside_number, abs(skip + count - index)

    return skip + min(range(len(keys) + 1), key=compute_cost)


def are_related(old: Sequence[str], new: Sequence[str], language: str | None) -> bool:
    """Return whether the shorter hypothesis resembles a part of the longer one."""
    old_text, new_text = (" ".join(compute_keys(words, language)) for words in (old, new))
    return partial_ratio(old_text, new_text) >= _MIN_RELATED_PERCENT


def changes_negation_or_number(
    old: Sequence[str], new: Sequence[str], language: str | None
) -> bool:
    def summarize_keys(keys: list[str]) -> tuple[int, str]:
        negations = NEGATIONS.get(language or "en", frozenset())
        numbers = (key.rstrip(ascii_lowercase) for key in keys if key[:1].isdigit())
        return sum(key in negations for key in keys), "".join(numbers)

    if len({_SEPARATOR_PATTERN.sub("", "".join(words).lower()) for words in (old, new)}) == 1:
        return False
    return len({summarize_keys(compute_keys(words, language)) for words in (old, new)}) > 1


def _adds_content_word(old: Sequence[str], new: Sequence[str], language: str | None) -> bool:
    """Return whether `new` has a content word that `old` lacks, in any inflection or spacing."""
    old_keys, new_keys = (compute_keys(words, language) for words in (old, new))
    old_text, starts = "".join(old_keys), list(accumulate(map(len, old_keys), initial=0))
    split_keys = {second for first, second in pairwise(new_keys) if first + second in old_keys}
    ignored = split_keys | FUNCTION_WORDS.get(language or "en", frozenset())
    stems = (
        key[: max(_MIN_STEM_LETTERS, len(key) - _MAX_SUFFIX_LETTERS)]
        for key in new_keys
        if len(key.encode()) >= _MIN_CONTENT_BYTES and key not in ignored and not key[0].isdigit()
    )
    return not all(any(old_text.startswith(stem, start) for start in starts) for stem in stems)


def changes_content(old: Sequence[str], new: Sequence[str], language: str | None) -> bool:
    """Return whether `new` changes a negation or number of `old`, or adds a content word.

    A sliding window that has dropped the first words of `old` changes nothing.
    """
    if not new or old == new or (len(new) < len(old) - 1 and old[-len(new) :][1:] == new[1:]):
        return False
    return changes_negation_or_number(old, new, language) or _adds_content_word(old, new, language)


def is_other_sentence(old: Sequence[str], new: Sequence[str], language: str | None) -> bool:
    """Return whether `new` lacks a number or content word of the complete sentence `old`.

    If `new` is longer, the last two words do not count: `old` may have been a partial hypothesis.
    """
    count, new_keys = len(old) - 2 * (len(new) > len(old)), compute_keys(new, language)
    lost_keys = [key for key in compute_keys(old, language)[:count] if key not in new_keys]
    return any(key[:1].isdigit() for key in lost_keys) or _adds_content_word(
        new, lost_keys, language
    )
