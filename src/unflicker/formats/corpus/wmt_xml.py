"""Reads WMT and IWSLT test sets in XML or SGML."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from lxml import etree

from unflicker.common.errors import InputError
from unflicker.formats.corpus.options import CorpusReader, ReadOptions, Row
from unflicker.formats.corpus.xml_stream import Element, get_element_text, iter_elements
from unflicker.formats.text_io import read_text


def _select_sides(document: Element, read_options: ReadOptions, location: str) -> list[Element]:
    """Return the source and first reference of the selected languages, or the only side."""
    source = document.find("src")
    references: dict[str, Element] = {}
    for reference in document.iterfind("ref"):
        references.setdefault(reference.get("lang", ""), reference)
    if source is None or not references:
        return [document if source is None else source]
    sides = [source, *references.values()]
    labels = [side.get("lang", "") for side in sides]
    return [sides[index] for index in read_options.select_language_pair(labels, location)]


def _read_rows(
    documents: Iterator[Element], has_both_sides: bool, path: Path, read_options: ReadOptions
) -> Iterator[Row]:
    seen_docids = set()
    for document in documents:
        # An SGM file repeats its documents for each additional reference.
        if (docid := document.get("docid")) and docid in seen_docids:
            continue
        seen_docids.add(docid)
        document_id = docid or document.get("id", "")
        sides = _select_sides(document, read_options, str(path))
        if len(sides) == 1 or not has_both_sides:
            texts = map(get_element_text, sides[0].iter("seg"))
            yield from (Row(text, "" if has_both_sides else text, document_id) for text in texts)
            continue
        source, target = (
            {segment.get("id"): get_element_text(segment) for segment in side.iter("seg")}
            for side in sides
        )
        # Use the segment order of <src>, even if the direction is reversed.
        for segment_id in (segment.get("id") for segment in document.iterfind("src//seg")):
            yield Row(source.get(segment_id, ""), target.get(segment_id, ""), document_id)


def _create_reader(
    documents: Iterator[Element], path: Path, read_options: ReadOptions
) -> CorpusReader:
    if (first_document := next(documents, None)) is None:
        raise InputError(f"{path} has no <doc> element. Expected a WMT or IWSLT test set.")
    labels = [
        side.get("lang", "") for side in _select_sides(first_document, read_options, str(path))
    ]
    languages = (labels[0], labels[1]) if len(labels) == 2 and all(labels) else None
    # The first document determines the direction of all others.
    read_options = replace(read_options, languages=languages)
    rows = _read_rows(chain([first_document], documents), len(labels) == 2, path, read_options)
    return CorpusReader(rows, "test set segments", len(labels) == 2, languages)


def read_xml(path: Path, read_options: ReadOptions) -> CorpusReader:
    return _create_reader(iter_elements(path, "doc"), path, read_options)


def read_sgm(path: Path, read_options: ReadOptions) -> CorpusReader:
    """Read SGML with the HTML parser, which accepts an unescaped & or < as text."""
    root = etree.HTML(read_text(path, read_options.encoding) or " ")
    return _create_reader(iter(() if root is None else root.iter("doc")), path, read_options)
