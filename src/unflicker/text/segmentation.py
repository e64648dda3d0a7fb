"""Sentence boundary detection.

sentencex knows each language's marks and abbreviations. It is called for one candidate boundary at
a time, without quotation marks, so that a boundary is stable while a transcript grows. An ambiguous
period is no boundary, because two joined sentences translate better than two fragments.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

import sentencex

from unflicker.text.language_tags import parse_language
from unflicker.text.tokenization import split_words

_OPENING = "([\u00ab\u201e\u300c\u300e\uff08"
_CLOSING = ")]\u00bb\u201d\u2019\u300d\u300f\uff09"
_QUOTES = _OPENING + _CLOSING + "\"'\u201c\u2018"
# These languages write "the 3rd" as "3.", which sentencex detects only before a German month.
_DOTTED_ORDINAL_LANGUAGES = frozenset(
    {"bs", "cs", "da", "de", "et", "fi", "hr", "hu", "is", "lv"}
    | {"nn", "no", "pl", "sk", "sl", "sr", "tr"}
)
_ORDINAL_PATTERN = re.compile(r"(?:\d{1,3}\.)+")
# sentencex reads these pronouns as an initial, as Maine and as Michigan.
_PRONOUNS = ("I.", "me.", "mich.")
# The first letters of the Japanese particles that attach a quotation to its reporting verb.
_QUOTATIVES = ("\u3068", "\u3063")


def _is_sentencex_boundary(language: str, context: str, next_word: str) -> bool:
    last_sentence = sentencex.segment(language, f"{context} {next_word}")[-1]
    return bool(last_sentence.strip() == next_word)


@lru_cache(maxsize=4096)
def _is_boundary(previous_word: str, word: str, next_word: str, language: str | None) -> bool:
    if word in _OPENING or (word[-1] in _CLOSING and next_word.startswith(_QUOTATIVES)):
        return False
    previous_word, word, next_word = (
        text.strip(_QUOTES).replace("\u2026", "...")
        for text in (previous_word, word, "A" if next_word in _OPENING else next_word)
    )
    if not next_word or (word.endswith(".") and next_word[0].isdigit()):
        return False
    if word in _PRONOUNS and previous_word[-1:].islower() and not next_word.endswith("."):
        return True
    codes = [parse_language(language).code if language else "en"]
    # After "U.S.", sentencex splits only before a word that often starts an English sentence.
    may_be_german = not language and next_word[0].isupper()
    if may_be_german and not _is_sentencex_boundary("en", "the U.S.", next_word):
        codes.append("de")
    return all(
        not (code in _DOTTED_ORDINAL_LANGUAGES and _ORDINAL_PATTERN.fullmatch(word))
        and _is_sentencex_boundary(code, f"{previous_word} {word}", next_word)
        for code in codes
    )


def find_sentence_ends(words: Sequence[str], language: str | None = None) -> Iterator[int]:
    """Yield the end index of each sentence that another follows. `words` are from `split_words`.

    If `language` is None, the rules are those of English, but German ordinals and abbreviations are
    no boundaries. The marks of other scripts count in every language.
    """
    start = 0
    for index in range(1, len(words)):
        if words[index - 1][-1].isalnum():
            continue
        word, next_word = words[index - 1].lstrip(), words[index].lstrip()
        # Without a space, only a mark such as the ideographic full stop is a boundary.
        if next_word == words[index] and word.rstrip(_QUOTES + "\u2026")[-1:].isascii():
            continue
        # If this sentence starts with a capital, so would the next.
        if next_word[0].islower() and words[start].lstrip(_QUOTES + " ")[:1].isupper():
            continue
        previous_word = words[index - 2].lstrip() if index > 1 else ""
        if _is_boundary(previous_word, word, next_word, language):
            yield (start := index)


def ends_sentence(word: str, next_word: str, language: str | None = None) -> bool:
    """Return whether a boundary follows `word`, without more context. `next_word` may be empty."""
    return bool(word) and any(find_sentence_ends([" A", word, f" {next_word or 'A'}"], language))


def split_sentences(text: str, language: str | None = None) -> list[str]:
    """Split `text` into sentences, and collapse their whitespace."""
    words = split_words(" ".join(text.split()))
    ends = list(find_sentence_ends(words, language))
    return ["".join(words[a:b]).strip() for a, b in zip([0, *ends], [*ends, None], strict=True)]
