"""Spelled-out numbers: conversion to digits, and comparison with numbers written in digits.

text2num parses them. It also converts "hundreds", "a million" and "thirty second timeout", so this
module selects the conversions that keep the value.

Each `language` is an ISO 639-1 code. In a language outside `_GRAMMARS`, only digits are recognized.
"""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from text_to_num import alpha2digit, find_numbers  # type: ignore[import-untyped]

_NO_MATCH = "(?!)"


class _Grammar(NamedTuple):
    conjunction: str  # Joins the parts of a number, and also the bounds of a range.
    range_prepositions: tuple[str, ...]
    decimal_word: str
    decimal_mark: str = ","
    article: str | None = None  # Means 1 before "hundred" or "thousand".
    zero_word: str | None = None  # Means 0 between two numbers.
    # Matches the previous word and the words that text2num wrongly accepts as one number.
    invalid_pattern: str = _NO_MATCH
    year_pattern: str = _NO_MATCH  # Matches adjacent numbers that are a year, and not an estimate.


_ENGLISH_INVALID_PATTERN = r"\S* .*(ty and |s\b)|(at|this|that) one point"
_ENGLISH_YEAR_PATTERN = r"1[7-9] (2[1-9]|[3-9]\d|0 \d)|20 ([12]\d|0 \d)"
_GRAMMARS = {
    "da": _Grammar("og", ("mellem",), "komma"),
    "de": _Grammar("und", ("zwischen",), "komma"),
    "en": _Grammar(
        "and",
        ("between",),
        "point",
        ".",
        "a",
        "oh",
        _ENGLISH_INVALID_PATTERN,
        _ENGLISH_YEAR_PATTERN,
    ),
    "es": _Grammar("y", ("entre",), "coma"),
    "fr": _Grammar("et", ("entre",), "virgule"),
    "it": _Grammar("e", ("tra", "fra"), "virgola"),
    "nl": _Grammar("en", ("tussen",), "komma"),
    "pt": _Grammar("e", ("entre",), "v\u00edrgula"),
}
_MILLION = 1_000_000
# Number words up to 20 are frequent in training data, and many have other meanings.
_MIN_CONVERTED_VALUE = 21
# The suffix is punctuation, or the rest of an English compound such as "forty-two-year-old".
_WORD_PATTERN = re.compile(r"(\W*)([A-Za-z]{3,5}ty-[a-z]+(?=-)|.*\w|)(.*)", re.DOTALL)
# Digits with separators, and perhaps an ordinal or plural suffix.
_DIGITS_PATTERN = re.compile(r"([0-9](?:[0-9.,:/-]{0,24}[0-9])?)[^\W\d_]{0,3}")


class NumberRun(NamedTuple):
    """Adjacent numbers, such as a year or a phone number, at `words[start:end]`."""

    start: int
    end: int
    key: str  # Their digits, concatenated. A decimal mark is ".".


class _Word(NamedTuple):
    """A word with its surrounding punctuation. It implements text2num's `Token` protocol."""

    prefix: str
    core: str
    suffix: str

    def text(self) -> str:
        return self.core.lower()

    def nt_separated(self, previous: "_Word") -> bool:
        return bool(previous.suffix or self.prefix)

    def not_a_number_part(self) -> bool:
        return False


class _Number(NamedTuple):
    start: int
    end: int
    digits: str
    value: float | None = None  # Set only for a spelled-out cardinal.


@lru_cache(1 << 14)
def _parse_word(word: str) -> _Word:
    match = _WORD_PATTERN.fullmatch(word)
    assert match
    return _Word(*match.groups())


@lru_cache(1 << 14)
def _parse_cardinal(word: _Word, language: str) -> float | None:
    numbers = find_numbers([word], language, 0)
    return numbers[0].value if numbers and not numbers[0].is_ordinal else None


def _is_scale_word(word: _Word, language: str) -> bool:
    value = _parse_cardinal(word, language) or 0
    return value >= 100 and f"{value:.0f}".rstrip("0") == "1"


def _find_numbers(words: Sequence[_Word], language: str) -> list[_Number]:
    """Return the numbers in `words`, spelled out or in digits, in order."""
    grammar = _GRAMMARS.get(language)
    numbers = [
        _Number(index, index + 1, match[1])
        for index, word in enumerate(words)
        if (match := _DIGITS_PATTERN.fullmatch(word.core))
    ]
    if not grammar:
        return numbers
    for number in find_numbers(words, language, 0):
        start = number.start
        if start and words[start - 1].text() == grammar.article and not words[start - 1].suffix:
            start -= _is_scale_word(words[start], language)
        digits = re.sub("[^0-9.,]", "", number.text).rstrip(".")
        numbers.append(
            _Number(start, number.end, digits, None if number.is_ordinal else number.value)
        )
    return sorted(numbers)


def _group_runs(words: Sequence[_Word], language: str) -> Iterator[list[_Number]]:
    """Yield each group of numbers that no other word or punctuation separates."""
    zero_word = _GRAMMARS[language].zero_word if language in _GRAMMARS else None
    run: list[_Number] = []
    for number in _find_numbers(words, language):
        if run:
            gap = range(run[-1].end, number.start)
            if words[number.start].nt_separated(words[number.start - 1]) or any(
                words[i].text() != zero_word or words[i].nt_separated(words[i - 1]) for i in gap
            ):
                yield run
                run = []
            else:
                run += [_Number(index, index + 1, "0") for index in gap]
        run.append(number)
    if run:
        yield run


def _compute_run_key(run: Sequence[_Number], words: Sequence[_Word], language: str) -> str:
    decimal_mark = _GRAMMARS[language].decimal_mark if language in _GRAMMARS else "."
    parts: list[str] = []
    for number in run:
        digits = re.sub(f"[^0-9{decimal_mark}]", "", number.digits).replace(decimal_mark, ".")
        is_multiplier = (
            number.value
            and number.end == number.start + 1
            and _is_scale_word(words[number.start], language)
        )
        if is_multiplier and parts and parts[-1].count(".") <= 1:  # As in "2.5 million".
            digits = f"{(Decimal(parts.pop()) * Decimal(digits)).normalize():f}"
        parts.append(digits)
    return "".join(parts)


def find_number_runs(words: Sequence[str], language: str | None) -> list[NumberRun]:
    """Return the runs of numbers in `words`. A `language` of None is read as English.

    A spelled-out run and its digits have equal keys: "twenty twenty four" and "2024", or
    "five five five one two" and "555-12". Punctuation between two words ends a run.
    """
    parsed, language = list(map(_parse_word, words)), language or "en"
    return [
        NumberRun(run[0].start, run[-1].end, _compute_run_key(run, parsed, language))
        for run in _group_runs(parsed, language)
    ]


def _is_ambiguous(span: Sequence[_Word], previous_word: str, language: str) -> bool:
    """Return whether `span`, which text2num reads as one number, may be something else."""
    grammar, texts = _GRAMMARS[language], [word.text() for word in span]
    return bool(
        re.match(grammar.invalid_pattern, " ".join([previous_word, *texts]))
        or (previous_word in grammar.range_prepositions and grammar.conjunction in texts)
        # A name, as in "Twenty One Pilots". German capitalizes its decimal word.
        or any(word.core.istitle() and word.text() != grammar.decimal_word for word in span[1:])
    )


def _convert_number(number: _Number, words: Sequence[_Word], language: str) -> str | None:
    """Return `number` in digits, or None if it is ambiguous or models translate its words well."""
    if number.value is None:
        return None
    grammar, span = _GRAMMARS[language], words[number.start : number.end]
    scale, scale_word = 1.0, ""
    # "27 million" is easier to copy and to read than "27000000".
    if len(span) > 1 and (last_value := _parse_cardinal(span[-1], language) or 0) >= _MILLION:
        scale, scale_word, span = last_value, f" {span[-1].core}", span[:-1]
    if _is_ambiguous(span, words[number.start - 1].text() if number.start else "", language):
        return None
    if grammar.decimal_mark in number.digits:
        # In some languages, text2num appends the zeros of a scale word to the fraction.
        fraction = takewhile(lambda word: word.text() != grammar.decimal_word, reversed(span))
        if any(_is_scale_word(word, language) for word in fraction):
            return None
        return number.digits.removesuffix(f"{scale:.0f}"[1:]) + scale_word
    value, limit = number.value / scale, 1000 if scale_word else _MILLION
    digits = f"{value:.0f}"
    is_round = len(digits.replace("0", "")) < 2
    if is_round or not value.is_integer() or not _MIN_CONVERTED_VALUE <= value < limit:
        return None
    return digits + scale_word


def _convert_run(run: Sequence[_Number], words: Sequence[_Word], language: str) -> list[_Number]:
    """Return the numbers to replace in `run`, each with its replacement as `digits`."""
    digits = [number.digits for number in run]
    if (
        run[0].value
        and run[-1].value
        and re.fullmatch(_GRAMMARS[language].year_pattern, " ".join(digits))
    ):
        return [_Number(run[0].start, run[-1].end, "".join(digits))]
    is_scaled_decimal = (
        len(run) == 2
        and _GRAMMARS[language].decimal_mark in digits[0]
        and run[1].end == run[1].start + 1
        and (run[1].value or 0) >= _MILLION
    )
    if is_scaled_decimal:  # As in "two point five million", whose scale word stays.
        run = run[:1]
    # text2num reads "two hundred and three hundred" as 203 and 100.
    if len(run) > 1 and any(number.value is None or number.value >= 100 for number in run):
        return []
    return [
        number._replace(digits=replacement)
        for number in run
        if (replacement := _convert_number(number, words, language))
    ]


def convert_numbers_to_digits(text: str, language: str | None) -> str:
    """Write the compound cardinals of `text` ("ninety-four"), its decimals and years in digits.

    Ordinals, round integers and integers up to 20 stay as they are.
    """
    if not language or language not in _GRAMMARS:
        return text
    unhyphenated = text.replace("-", " ")
    if alpha2digit(unhyphenated, language, _MIN_CONVERTED_VALUE - 1) == unhyphenated:
        return text  # Most text has no candidate, and needs only this one call.
    output = text.split()
    words = list(map(_parse_word, output))
    numbers = [
        n for run in _group_runs(words, language) for n in _convert_run(run, words, language)
    ]
    for start, end, digits, _ in reversed(numbers):
        output[start:end] = [words[start].prefix + digits + words[end - 1].suffix]
    return " ".join(output)


def remove_unfinished_number(text: str, language: str | None) -> str:
    """Return `text` without a trailing spelled-out number whose value more words may change."""
    if not language or language not in _GRAMMARS:
        return text
    grammar, words = _GRAMMARS[language], text.split(" ")
    connectors = (grammar.conjunction, grammar.decimal_word, grammar.zero_word)
    tail: list[_Word] = []
    for word in map(_parse_word, reversed(words)):
        if word.suffix or not (
            _parse_cardinal(word, language) is not None or word.text() in connectors
        ):
            break
        tail.append(word)
    # A year is two numbers. Earlier ones are final, so dictated digits do not stall a caption.
    numbers = _find_numbers(tail[::-1], language)[-2:] if tail else []
    return " ".join(words[: len(words) - len(tail) + numbers[0].start]) if numbers else text
