"""Parses table headings into each column's language and role (source or target)."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from unflicker.text.language_tags import is_iso_639_1_label, parse_language

_ROLES = {
    **dict.fromkeys(("source", "src", "original", "input"), "source"),
    **dict.fromkeys(("target", "tgt", "trg", "translation", "translated"), "target"),
    **dict.fromkeys(("reference", "ref", "output"), "target"),
}
_GENERIC_WORDS = ("text", "texts", "sentence", "sentences", "segment", "string")
# A region or a script may follow a language: pt-BR, eng_Latn, Chinese (Simplified).
_LANGUAGE_LABEL = re.compile(
    r"([^-_()\s]+)(?:[-_](?:[a-z]{2}|[a-z]{4}|\d{3}))*(?: ?\([\w ]+\))?", re.I
)
_MAX_HEADING_CHARACTERS = 40


class Heading(NamedTuple):
    language: str | None = None
    role: str | None = None


def is_ambiguous_code(cell: str) -> bool:
    """Return whether `cell` could be either a word or a language code, like "No" or "It"."""
    return len(cell) <= 3 and cell.istitle()


def _split_heading(cell: str) -> tuple[str, str | None]:
    """Return `(label, role)` for a heading such as "text_de" or "Source (English)"."""
    if len(cell) > _MAX_HEADING_CHARACTERS:
        return "", None
    tokens = re.split(r"([\W_]+|\d+$)", cell)
    words = [token.lower() for token in tokens]
    label = "".join(
        token
        for token, word in zip(tokens, words, strict=True)
        if word not in _ROLES and word not in _GENERIC_WORDS
    )
    if label == cell:
        return label, None
    role = next((_ROLES[word] for word in words if word in _ROLES), "source")
    label = re.sub(r"^[\W_]*\((.*)\)$", r"\1", label).strip(" _-.:")
    # With a final period, as in "Text.", the cell is a sentence.
    return ("", None) if cell.endswith(".") else (label, role)


def parse_headings(cells: Sequence[str], requested_languages: Sequence[str]) -> list[Heading]:
    """Return a `Heading` for each of `cells`.

    `requested_languages` are recognized even if ISO 639-1 lacks them or they look like words.
    """
    requested_codes = {parse_language(language).code for language in requested_languages}
    headings = []
    for label, role in map(_split_heading, cells):
        is_language = _LANGUAGE_LABEL.fullmatch(label) and (
            parse_language(label).code in requested_codes
            or (not is_ambiguous_code(label) and is_iso_639_1_label(label))
        )
        language = label if is_language else None
        # A role with any other label, as in "source_url", denotes a metadata column.
        headings.append(Heading(language, role if language or not label.strip("12") else None))
    return headings


def has_distinct_headings(cells: Sequence[str], requested_languages: Sequence[str]) -> bool:
    """Return whether `cells` contain two distinct headings. "German" and "Deutsch" are equal."""
    headings = parse_headings([cell.strip() for cell in cells], requested_languages)
    distinct_headings = {
        (language and parse_language(language).code, role)
        for language, role in filter(any, headings)
    }
    return len(distinct_headings) > 1
