"""Glossary files: ASR corrections, fixed term translations, and words to mask."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from unicodedata import category

import yaml

from unflicker.common.errors import InputError, parse_enum
from unflicker.common.limits import MAX_YAML_BYTES
from unflicker.formats.text_io import normalize_text, read_text
from unflicker.formats.yaml_io import parse_mapping
from unflicker.text.language_tags import LanguageTag, find_matching_labels, parse_language
from unflicker.text.phrases import compute_phrase_key

_ANY_LANGUAGE = LanguageTag()
_DEFAULT_KEY = "default"  # In a file, the key of `_ANY_LANGUAGE` among a term's languages.
# Word processors replace the quotes of YAML by these.
_CURLY_QUOTED_PATTERN = re.compile("\u201c([^\u201d]*)\u201d")
MAX_ENTRY_CHARACTERS = 200  # Of a phrase or replacement passed to `Glossary.with_entry`.


class Section(StrEnum):
    CORRECTIONS = "corrections"
    TERMS = "terms"
    MASK = "mask"


def _is_phrase(text: str) -> bool:
    return any(map(str.isalnum, text))


def _parse_entry_text(name: str, raw_text: str, allow_empty: bool = False) -> str:
    text = normalize_text(raw_text)
    if len(text) > MAX_ENTRY_CHARACTERS:
        raise InputError(f"the {name} is over the limit of {MAX_ENTRY_CHARACTERS} characters.")
    if not (allow_empty or _is_phrase(text)):
        raise InputError(f"the {name} must contain a letter or a digit.")
    if any(category(character) in ("Cc", "Cs") for character in text):
        raise InputError(f"the {name} contains a control character or invalid Unicode.")
    return text


def _find_equivalent(phrase: str, phrases: Iterable[str]) -> str | None:
    key = compute_phrase_key(phrase)
    return next((other for other in phrases if compute_phrase_key(other) == key), None)


@dataclass(frozen=True, eq=False)
class Glossary:
    corrections: dict[str, str] = field(default_factory=dict)
    # Maps each term to its translations by language.
    terms: dict[str, dict[LanguageTag, str]] = field(default_factory=dict)
    mask: list[str] = field(default_factory=list)

    @property
    def hotwords(self) -> list[str]:
        """The words toward which the ASR model is biased."""
        return list(dict.fromkeys([*self.terms, *filter(None, self.corrections.values())]))

    def with_entry(
        self, section: str, phrase: str, replacement: str = "", language: str | None = None
    ) -> "Glossary":
        """Return a copy with one more entry, which replaces any entry for the same `phrase`.

        `language` restricts a term to one target, and keeps the term's other translations.
        """
        section, phrase = (
            parse_enum("section", section, Section),
            _parse_entry_text("phrase", phrase),
        )
        if section is Section.MASK:
            return replace(self, mask=list(dict.fromkeys([*self.mask, phrase])))
        replacement = _parse_entry_text("replacement", replacement, section is Section.CORRECTIONS)
        if section is Section.CORRECTIONS:
            phrase = _find_equivalent(phrase, self.corrections) or phrase
            return replace(self, corrections=self.corrections | {phrase: replacement})
        tag = parse_language(language) if language else _ANY_LANGUAGE
        if language and not tag.is_known:
            raise InputError(f"{language} is not a known language.")
        phrase = _find_equivalent(phrase, self.terms) or phrase
        other_translations = self.terms.get(phrase, {}) if language else {}
        return replace(self, terms=self.terms | {phrase: other_translations | {tag: replacement}})

    def get_terms(self, target: str | None) -> dict[str, str]:
        if target is None and any(
            translations.keys() - {_ANY_LANGUAGE} for translations in self.terms.values()
        ):
            raise InputError(
                "the glossary has per-language terms. Set the target with --languages."
            )
        tag = parse_language(target or "").with_default_script()
        return {
            term: translations[language]
            for term, translations in self.terms.items()
            if (language := _select_language(list(translations), tag)) in translations
        }


def _select_language(languages: list[LanguageTag], target: LanguageTag) -> LanguageTag:
    """Return the best of `languages` for `target`. A term for `de-CH` does not apply to `de`."""
    candidates = [tag for tag in languages if tag.script or tag.region in ("", target.region)]
    indices = find_matching_labels(target, candidates)
    return candidates[indices[0]] if indices else _ANY_LANGUAGE


class _NodeParser:
    """Parses YAML nodes, which have line numbers and do not convert `no` to a boolean."""

    def __init__(self, file_name: object) -> None:
        self._file_name = file_name

    def create_error(self, node: yaml.Node, message: str) -> InputError:
        return InputError(f"{self._file_name}, line {node.start_mark.line + 1}: {message}")

    def parse_text(self, node: yaml.Node, allow_empty: bool = False) -> str:
        if isinstance(node, yaml.ScalarNode):
            match = None if node.style else _CURLY_QUOTED_PATTERN.fullmatch(node.value)
            text = normalize_text(match[1] if match else node.value)
            if allow_empty or _is_phrase(text):
                return text
        raise self.create_error(node, "expected a word or a phrase.")

    def parse_entries(
        self, node: yaml.Node, compute_key: Callable[[str], Hashable] = str.casefold
    ) -> Iterator[tuple[str, yaml.Node]]:
        if node.value and not isinstance(node, yaml.MappingNode):
            raise self.create_error(node, "expected a mapping like `phrase: other phrase`.")
        seen_keys = set()
        for key, value in node.value:
            name = self.parse_text(key)
            if (comparison_key := compute_key(name)) in seen_keys:
                raise self.create_error(key, f"{name} is repeated.")
            seen_keys.add(comparison_key)
            yield name, value

    def parse_translations(self, node: yaml.Node) -> dict[LanguageTag, str]:
        if not isinstance(node, yaml.MappingNode):
            return {_ANY_LANGUAGE: self.parse_text(node)}
        translations = {}
        for name, value in self.parse_entries(node):
            is_default = name.lower() == _DEFAULT_KEY
            language = _ANY_LANGUAGE if is_default else parse_language(name)
            if not (is_default or language.is_known):
                raise self.create_error(value, f"{name} is not a known language.")
            translations[language] = self.parse_text(value)
        return translations


def parse_glossary(text: str, file_name: object) -> Glossary:
    parser, glossary = _NodeParser(file_name), Glossary()
    text = text.replace("\u00a0", " ").replace("\t", "    ")  # YAML takes neither for a space.
    parse_mapping(text, file_name)  # Rejects invalid YAML and enforces the size limits.
    root = yaml.compose(text, yaml.SafeLoader)
    assert root
    for section, node in parser.parse_entries(root):
        if section.lower() == Section.CORRECTIONS:
            glossary.corrections.update(
                (phrase, parser.parse_text(value, allow_empty=True))
                for phrase, value in parser.parse_entries(node, compute_phrase_key)
            )
        elif section.lower() == Section.TERMS:
            glossary.terms.update(
                (term, parser.parse_translations(value))
                for term, value in parser.parse_entries(node, compute_phrase_key)
            )
        elif section.lower() != Section.MASK:
            raise parser.create_error(
                node, f"unknown key {section}. Expected corrections, terms or mask."
            )
        elif node.value and not isinstance(node, yaml.SequenceNode):
            raise parser.create_error(node, "expected a list, as in `mask: [one, another]`.")
        else:
            glossary.mask.extend(map(parser.parse_text, node.value))
    return glossary


def read_glossary(path: Path | str) -> Glossary:
    return parse_glossary(read_text(Path(path), max_bytes=MAX_YAML_BYTES), path)


def format_glossary(glossary: Glossary) -> str:
    """Return the YAML from which `parse_glossary` restores `glossary`."""
    terms = {
        term: translations[_ANY_LANGUAGE]
        if list(translations) == [_ANY_LANGUAGE]
        else {str(tag) or _DEFAULT_KEY: text for tag, text in translations.items()}
        for term, translations in glossary.terms.items()
    }
    sections = {"corrections": glossary.corrections, "terms": terms, "mask": glossary.mask}
    return yaml.safe_dump(sections, allow_unicode=True, sort_keys=False, default_style='"')
