"""Whole-word phrase matching in a text that grows, and the regular plurals of a phrase."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from unflicker.text.tokenization import is_unspaced

# A letter or digit of a script that has spaces between words.
_LETTER = r"[[\p{L}\p{N}\p{M}]--[\p{scx=Han}\p{scx=Hira}\p{scx=Kana}\p{Line_Break=SA}]]"
# A token is a word with its symbols (.NET, Node.js, don't, C++), or any other visible character.
# A hyphen between two words is no token, so it equals a space.
_TOKEN = (
    rf"(?:(?<![\w.])\.)?{_LETTER}+(?:[._]{_LETTER}+|(?<=[nN])'[tT]\b)*[+#]*"
    r"|(?!(?<=\w)-\w)\S\p{M}*"
)
_ASCII_MARKS = str.maketrans("\u2019\u2010\u2011", "'--")
# Each rule replaces a pattern at the end of the singular.
_DEFAULT_PLURAL_RULES = (("", "s"), ("(?<=[sxzho])", "es"), ("y", "ies"))
_PLURAL_RULES = {
    "de": (("", "s"), ("", "e"), ("e?", "en"), ("(?<=in)", "nen"), ("(?<=e[lr])", "n")),
    "es": (("", "s"), ("", "es"), ("z", "ces"), ("\u00f3n", "ones")),
    "fr": (("", "s"), ("(?<=u)", "x"), ("al", "aux")),
    "it": (("[oe]", "i"), ("a", "e"), ("(?<=[cg])o", "hi"), ("(?<=[cg])a", "he")),
    "nl": (("", "s"), ("e?", "en")),
    "pt": (("", "s"), ("", "es"), ("\u00e3o", "\u00f5es"), ("m", "ns")),
}


def generate_plurals(phrase: str, language: str) -> Iterator[str]:
    """Yield `phrase` with each regular plural ending of the ISO 639-1 code `language`."""
    for ending, plural_ending in _PLURAL_RULES.get(language, _DEFAULT_PLURAL_RULES):
        if match := re.search(f"{ending}$", phrase, re.IGNORECASE):
            yield phrase[: match.start()] + plural_ending


@cache
def _compile_token_pattern() -> Any:
    """Import `regex` lazily, so that a run without a glossary does not pay for it at startup."""
    import regex  # type: ignore[import-untyped]

    return regex.compile(_TOKEN, regex.VERSION1)


def _find_tokens(text: str) -> list[re.Match[str]]:
    return list(_compile_token_pattern().finditer(text.translate(_ASCII_MARKS)))


def compute_phrase_key(phrase: str) -> tuple[str, ...]:
    """Return the tokens of `phrase`, case-folded unless it is in capitals.

    Phrases with equal keys match the same text.
    """
    return tuple(t[0] for t in _find_tokens(phrase if phrase.isupper() else phrase.casefold()))


class Span(NamedTuple):
    text: str
    replacement: str | None = None  # None for the text between two matches.


class _TrieMatch(NamedTuple):
    end: int
    replacement: str | None  # None if no phrase matches.
    is_extensible: bool  # The keys ran out inside a longer phrase.


def _find_word_start(text: str, offset: int) -> int:
    """Return the start of the word at `offset`. In an unspaced script, any token starts one."""
    start = text.rfind(" ", 0, offset) + 1
    return offset if is_unspaced(text[start : offset + 1]) else start


@dataclass(slots=True)
class _TrieNode:
    children: dict[str, "_TrieNode"] = field(default_factory=dict)
    replacement: str | None = None

    def find_longest_match(self, keys: Sequence[str], start: int) -> _TrieMatch:
        node, end, replacement = self, start, None
        for index in range(start, len(keys)):
            if not (child := node.children.get(keys[index])):
                return _TrieMatch(end, replacement, False)
            node = child
            if node.replacement is not None:
                end, replacement = index + 1, node.replacement
        return _TrieMatch(end, replacement, bool(node.children))


class PhraseReplacer:
    """Replaces the leftmost longest phrases. Of two phrases with equal keys, the later applies.

    A phrase in capitals matches only in capitals, and any other phrase in any case. Unless a text
    `is_final`, an end that may yet become a phrase is withheld, so the result only grows as the
    text grows by whole words.
    """

    def __init__(self, replacements: Iterable[tuple[str, str]]) -> None:
        self._root = _TrieNode()
        for phrase, replacement in replacements:
            node = self._root
            for key in compute_phrase_key(phrase):
                node = node.children.setdefault(key, _TrieNode())
            node.replacement = replacement

    def split_matches(self, text: str, is_final: bool) -> list[Span]:
        """Split `text` into matches, and the spans before, between and after them."""
        tokens = _find_tokens(text) if self._root.children else []
        exact_keys = [token[0] for token in tokens]
        folded_keys = list(map(str.casefold, exact_keys))
        matches: list[tuple[int, int, str]] = []  # Character offsets and the replacement.
        index, text_end = 0, len(text)
        while index < len(tokens):
            exact = self._root.find_longest_match(exact_keys, index)
            folded = self._root.find_longest_match(folded_keys, index)
            if not is_final and (exact.is_extensible or folded.is_extensible):
                text_end = _find_word_start(text, tokens[index].start())
                while matches and matches[-1][1] > text_end:  # The match ends inside that word.
                    text_end = _find_word_start(text, matches.pop()[0])
                break
            end, replacement, _ = exact if exact.end >= folded.end else folded
            if replacement is not None:
                matches.append((tokens[index].start(), tokens[end - 1].end(), replacement))
            index = max(end, index + 1)
        spans, offset = [], 0
        for start, end, replacement in matches:
            spans += [Span(text[offset:start]), Span(text[start:end], replacement)]
            offset = end
        return [*spans, Span(text[offset:text_end].rstrip())]

    def replace_matches(self, text: str, is_final: bool) -> str:
        """An empty replacement also deletes the space and punctuation that it would leave over."""
        result, is_deleted = "", False
        for span in self.split_matches(text, is_final):
            if span.replacement is None:
                stray_marks = ("," if result else ",.!?") if is_deleted else ""
                result += span.text.lstrip(stray_marks)
            elif is_deleted := not span.replacement:
                result = result.rstrip()
            else:
                result += span.replacement
        return result.lstrip()
