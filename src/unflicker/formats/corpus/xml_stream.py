"""Incremental parsing of untrusted XML of any size."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from lxml import etree

from unflicker.common.errors import InputError
from unflicker.common.limits import check_size_limit
from unflicker.formats.text_io import normalize_text, read_byte_chunks

Element = etree._Element


def _parse_elements(path: Path, tags: Sequence[str]) -> Iterator[Element]:
    """Yield the elements named in `tags`, without loading DTDs or resolving entities."""
    parser = etree.XMLPullParser(
        tag=[f"{{*}}{tag}" for tag in tags],
        resolve_entities=False,
        load_dtd=False,
        no_network=True,
    )

    def drain_elements() -> list[Element]:
        return [element for _, element in parser.read_events() if isinstance(element, Element)]

    buffered_bytes = 0
    try:
        for chunk in read_byte_chunks(path):
            check_size_limit(
                buffered_bytes := buffered_bytes + len(chunk), f"{path}, in one <{tags[-1]}>"
            )
            parser.feed(chunk)
            if elements := drain_elements():
                buffered_bytes = 0
                yield from elements
        parser.close()
    except etree.XMLSyntaxError as error:
        location = f"{path}, line {error.lineno or 1}"
        raise InputError(f"{location}: not well-formed XML: {normalize_text(error.msg)}") from None
    yield from drain_elements()


def iter_elements(path: Path, *tags: str) -> Iterator[Element]:
    """Yield the elements named in `tags`. Each is freed after use, with all preceding nodes."""
    for element in _parse_elements(path, tags):
        for entity in element.iter(etree.Entity):
            raise InputError(
                f"{path}, line {entity.sourceline}: {entity.text} is not resolved. "
                "Replace the entity with its text."
            )
        yield element
        element.clear()
        for node in chain([element], element.iterancestors()):
            while (parent := node.getparent()) is not None and node.getprevious() is not None:
                del parent[0]


def get_element_text(element: Element) -> str:
    return "".join(map(str, element.itertext()))
