"""Reads translation memories and localization files: TMX, XLIFF 1.2 and XLIFF 2."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path

from lxml import etree

from unflicker.common.errors import InputError
from unflicker.formats.corpus.options import CorpusReader, ReadOptions, Row
from unflicker.formats.corpus.xml_stream import Element, get_element_text, iter_elements
from unflicker.text.language_tags import find_matching_labels, parse_language

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
# Standalone inline elements, such as a line break or an image, which separate words.
_PLACEHOLDER_TAGS = ("{*}ph", "{*}x")
# Inline formatting codes of the original document, which may occur inside a word.
_FORMATTING_TAGS = ("{*}bpt", "{*}ept", "{*}it", "{*}ut")


def _extract_text(element: Element | None) -> str:
    if element is None:
        return ""
    if len(element):
        for placeholder in element.iter(*_PLACEHOLDER_TAGS):
            if not (tail := placeholder.tail or "").startswith(tuple(".,;:!?)")):
                placeholder.tail = f" {tail}"
        etree.strip_elements(element, *_PLACEHOLDER_TAGS, *_FORMATTING_TAGS, with_tail=False)
    return get_element_text(element)


def _get_variants(unit: Element) -> dict[str, Element]:
    variants: dict[str, Element] = {}
    for variant in unit.iterfind("{*}tuv"):
        variants.setdefault(variant.get(_XML_LANG) or variant.get("lang", ""), variant)
    return variants


def _read_tmx_rows(
    units: Iterator[Element], languages: tuple[str, str], location: str, read_options: ReadOptions
) -> Iterator[Row]:
    """Yield a row per unit. If a unit lacks one of `languages`, that side is empty."""
    seen_labels: dict[str, None] = {}

    @lru_cache(maxsize=1000)
    def select_labels(labels: tuple[str, ...]) -> list[str | None]:
        seen_labels.update(dict.fromkeys(labels))
        matches = [find_matching_labels(language, labels) for language in languages]
        has_unselected_label = not read_options.languages and sum(map(len, matches)) < len(labels)
        if (
            has_unselected_label
            or max(map(len, matches)) > 1
            or (matches[0] and matches[0] == matches[1])
        ):
            raise read_options.create_language_error(list(seen_labels), location)
        return [labels[indices[0]] if indices else None for indices in matches]

    for unit in units:
        variants = _get_variants(unit)
        source, target = (
            "" if label is None else _extract_text(variants[label].find("{*}seg"))
            for label in select_labels(tuple(variants))
        )
        yield Row(source, target)
    if not all(find_matching_labels(language, list(seen_labels)) for language in languages):
        raise read_options.create_language_error(list(seen_labels), location)


def read_tmx(path: Path, read_options: ReadOptions) -> CorpusReader:
    elements = iter_elements(path, "header", "tu")
    source_language = ""
    for element in elements:
        if etree.QName(element).localname == "tu":
            break
        source_language = element.get("srclang", "")
    else:
        return CorpusReader(iter(()), "an empty translation memory")
    if not (languages := read_options.languages):
        labels = list(_get_variants(element))
        source_indices = find_matching_labels(source_language, labels)
        # The order of a unit's variants is arbitrary, so the header must declare the source.
        if len(labels) != 2 or len(source_indices) != 1:
            raise read_options.create_language_error(labels, str(path))
        languages = labels[source_indices[0]], labels[1 - source_indices[0]]
        codes = parse_language(languages[0]).code, parse_language(languages[1]).code
        if codes[0] != codes[1]:
            languages = codes
    rows = _read_tmx_rows(chain([element], elements), languages, str(path), read_options)
    return CorpusReader(rows, "translation units", languages=languages)


def _get_xliff_languages(unit: Element) -> tuple[str, str]:
    """Return the language labels declared on <file> (XLIFF 1.2) or <xliff> (XLIFF 2)."""
    for ancestor in unit.iterancestors("{*}file", "{*}xliff"):
        if source := ancestor.get("source-language") or ancestor.get("srcLang"):
            return source, ancestor.get("target-language") or ancestor.get("trgLang", "")
    return "", ""


def read_xliff(path: Path, read_options: ReadOptions) -> CorpusReader:
    units = iter_elements(path, "segment", "trans-unit")
    if (first_unit := next(units, None)) is None:
        raise InputError(f"{path} has no <trans-unit> or <segment> element. Expected XLIFF.")
    labels = _get_xliff_languages(first_unit)
    # An untranslated file may omit the target language.
    resolved_labels = [
        label or language
        for label, language in zip(labels, read_options.languages or labels, strict=True)
    ]
    source_index, target_index = read_options.select_language_pair(resolved_labels, str(path))

    def iter_rows() -> Iterator[Row]:
        for unit in chain([first_unit], units):
            if (unit_labels := _get_xliff_languages(unit)) != labels:
                raise InputError(
                    f"{path}, line {unit.sourceline}: {' to '.join(unit_labels)} follows "
                    f"{' to '.join(labels)}. Save each language pair as a separate file."
                )
            texts = _extract_text(unit.find("{*}source")), _extract_text(unit.find("{*}target"))
            yield Row(texts[source_index], texts[target_index])

    languages = resolved_labels[source_index], resolved_labels[target_index]
    return CorpusReader(
        iter_rows(), "translation units", languages=languages if all(resolved_labels) else None
    )
