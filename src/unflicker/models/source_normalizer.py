"""Truecasing and out-of-vocabulary (OOV) character substitution for source text.

Each word is normalized independently, so the normalized prefix is stable while a sentence grows.
"""

import re
import unicodedata
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache

# OPUS-MT normalized this punctuation to ASCII before training, so its vocabularies lack it.
_ASCII_PUNCTUATION = {
    character: replacement
    for replacement, characters in {
        "'": "\u2018\u2019\u201a\u201b\u2032\u2039\u203a\u02bc",
        '"': "\u201c\u201d\u201e\u201f\u00ab\u00bb\u300a\u300b\u300c\u300d\u300e\u300f",
        "-": "\u2010\u2011\u2012\u2013\u2014\u2015\u2212\u2501",
        "...": "\u2026",
        ". ": "\u3002\uff0e",
        ",": "\u3001",
        ":": "\u2236",
        "[": "\u3010",
        "]": "\u3011",
        "<": "\u3008",
        ">": "\u3009",
        "": "\u00ad\u200b\u2060\ufeff",
    }.items()
    for character in characters
}
_ASCII_LETTERS = dict(
    zip("\u00df\u00e6\u00c6\u0153\u0152\u00f0\u00d0\u00fe\u00de\u0131", "saAoOdDtTi", strict=True)
)
_SHARP_S = "\u00df"
# Models tend to copy these, so one of them replaces each OOV character that has no base letter.
_PLACEHOLDERS = "#*"
# Token frequencies include sentence-initial capitals. This penalty compensates for them.
_MARKED_FORM_PENALTY_NATS = 3
# German capitalizes nouns, so there the penalty applies only to the most frequent words.
_GERMAN_CAPITAL_PENALTY_NATS, _MIN_FREQUENT_WORD_LOG_PROB = -1, -7
_CACHE_SIZE = 1 << 16
_WORD_PATTERN = re.compile(r"[^\W\d_]+(?:['\u2019][^\W\d_]+)?")
_LETTERS_PATTERN = re.compile(r"[^\W\d_]+")
_SENTENCE_END_PATTERN = re.compile(r"(?:^|[.!?]\W*\s)\W*$")
_URL_OR_IDENTIFIER_PATTERN = re.compile(r"://|www\.|\w[_@]\w")


def has_words(text: str) -> bool:
    """Return whether `text` has more than symbols, numbers, URLs and tags like [BLANK_AUDIO]."""
    return any(
        any(map(str.isalpha, word))
        and not (word.isascii() and _URL_OR_IDENTIFIER_PATTERN.search(word))
        for word in text.split()
    )


def _get_base_letter(letter: str) -> str | None:
    with suppress(KeyError):
        base_name, has_diacritic, _ = unicodedata.name(letter, "").partition(" WITH ")
        if has_diacritic and letter.isalpha():
            return unicodedata.lookup(base_name)
    return _ASCII_LETTERS.get(letter)


def _is_all_caps(text: str) -> bool:
    """Ignore the German sharp s, and require a majority of cased letters, unlike `str.isupper`."""
    return text.replace(_SHARP_S, "").isupper() and (
        2 * sum(map(str.isupper, text)) > sum(map(str.isalpha, text))
    )


class SourceNormalizer:
    """Normalizes source text for one vocabulary, and restores OOV characters in the output."""

    def __init__(
        self,
        has_character: Callable[[str], bool],
        estimate_log_prob: Callable[[str], float],
        language: str = "",
    ) -> None:
        self._has_character = lru_cache(_CACHE_SIZE)(has_character)
        self._estimate_log_prob = estimate_log_prob
        self.language = language  # An ISO 639 code, or "" if the source language is unknown.
        self._truecase_word_cached = lru_cache(_CACHE_SIZE)(self._truecase_word)
        self._known_characters: set[str] = set()

    def _is_in_vocabulary(self, text: str) -> bool:
        """Return whether the model has every character of `text`."""
        if not self._known_characters.issuperset(text):
            self._known_characters.update(filter(self._has_character, set(text)))
            return self._known_characters.issuperset(text)
        return True

    def _truecase_word(self, word: str, is_sentence_initial: bool) -> str:
        lowercase, capital_penalty = word.lower(), _MARKED_FORM_PENALTY_NATS
        if (
            self.language == "de"
            and self._estimate_log_prob(lowercase) < _MIN_FREQUENT_WORD_LOG_PROB
        ):
            capital_penalty = _GERMAN_CAPITAL_PENALTY_NATS
        # The upper case of the German sharp s is SS.
        spellings = (
            [lowercase, lowercase.replace("ss", _SHARP_S)]
            if self._has_character(_SHARP_S)
            else [lowercase]
        )
        forms = [*([] if is_sentence_initial else spellings), *map(str.capitalize, spellings), word]

        def score_form(form: str) -> float:
            penalty = capital_penalty * (form != form.lower())
            penalty += _MARKED_FORM_PENALTY_NATS * (len(form) != len(word))
            return (
                self._estimate_log_prob(self._replace_oov(self._fold_punctuation(form))) - penalty
            )

        return max(forms, key=score_form)

    def _truecase(self, text: str) -> str:
        """Recase all-caps `text`. Token frequencies separate names and acronyms from the rest."""

        def truecase_match(match: re.Match[str]) -> str:
            context = text[max(0, match.start() - 6) : match.start()]
            return self._truecase_word_cached(match[0], bool(_SENTENCE_END_PATTERN.search(context)))

        return _WORD_PATTERN.sub(truecase_match, text) if _is_all_caps(text) else text

    @cached_property
    def _placeholder(self) -> str:
        return next(filter(self._has_character, _PLACEHOLDERS), "")

    def _fold_punctuation(self, text: str) -> str:
        return text.translate(
            {
                ord(character): _ASCII_PUNCTUATION[character]
                for character in set(text) & _ASCII_PUNCTUATION.keys()
                if not self._has_character(character)
            }
        )

    def _fold_letter(self, character: str) -> str:
        base_letter = None if self._has_character(character) else _get_base_letter(character)
        return base_letter if base_letter and self._has_character(base_letter) else character

    def _mask_foreign_word(self, match: re.Match[str]) -> str:
        """Mask only fully OOV words: an OOV letter among known ones stays <unk>, as in training."""
        is_foreign = not any(map(self._has_character, match[0]))
        return self._placeholder * len(match[0]) if is_foreign else match[0]

    def _replace_oov(self, text: str) -> str:
        """Replace OOV characters one for one, so that offsets into `text` remain valid."""
        if self._is_in_vocabulary(text):
            return text
        text = "".join(map(self._fold_letter, text))
        if not self._placeholder:
            return text
        oov_symbols = (
            character
            for character in set(text)
            if not character.isalpha() and not self._has_character(character)
        )
        text = text.translate(dict.fromkeys(map(ord, oov_symbols), self._placeholder))
        return _LETTERS_PATTERN.sub(self._mask_foreign_word, text)

    def normalize(self, source: str) -> str:
        text = self._truecase(source)
        return (
            text
            if self._is_in_vocabulary(text)
            else self._replace_oov(self._fold_punctuation(text))
        )

    def restore_characters(self, source: str, output: str) -> str:
        """Restore the OOV characters of `source` wherever `output` copied their substitutes."""
        if self._is_in_vocabulary(source):
            return output
        original = self._fold_punctuation(self._truecase(source))
        pattern = re.compile(f"{_LETTERS_PATTERN.pattern}|{re.escape(self._placeholder or '#')}+")
        # Unchanged spans are queued too, so the nth copy of a span maps to its nth occurrence.
        originals: defaultdict[str, deque[str]] = defaultdict(deque)
        for span in pattern.finditer(self._replace_oov(original)):
            originals[span[0]].append(original[span.start() : span.end()])
        return pattern.sub(
            lambda span: originals[span[0]].popleft() if originals[span[0]] else span[0], output
        )
