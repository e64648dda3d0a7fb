"""Detects development and test sentences, so that no model is trained on them."""

import re
from collections.abc import Iterable, Iterator
from itertools import repeat
from pathlib import Path

from unflicker.common.errors import InputError
from unflicker.formats.corpus.parallel import Corpus, Pair
from unflicker.formats.corpus.reader import CorpusSide, read_side
from unflicker.text.segmentation import split_sentences

_ASCII_NOT_ALPHANUMERIC = bytes(byte for byte in range(128) if not chr(byte).isalnum())
_NON_ASCII_PUNCTUATION = re.compile(
    "[\u00a0-\u00bf\u2000-\u206f\u3000-\u3003\uff01-\uff0f\uff1a-\uff1f]"
)
# A shorter sentence, such as "Thank you.", does not identify a document.
_MIN_DOCUMENT_OVERLAP_WORDS = 8


def compute_dedup_key(text: str) -> bytes:
    """Return a key that is equal for texts that differ only in case, spacing or punctuation."""
    key = text.casefold().encode().translate(None, _ASCII_NOT_ALPHANUMERIC)
    # These are the UTF-8 lead bytes of the pattern's characters, and are much faster to search for.
    if 0xC2 in key or 0xE2 in key or 0xE3 in key or 0xEF in key:
        key = _NON_ASCII_PUNCTUATION.sub("", key.decode()).encode()
    return key or text.encode()


class HeldOutIndex:
    """An index of the sentences of the development and test sets."""

    def __init__(self) -> None:
        # For the source and the target side, the drop reason by dedup key.
        self._drop_reasons: tuple[dict[bytes, str], dict[bytes, str]] = ({}, {})

    def add_pairs(self, pairs: Iterable[Pair], set_name: str, are_documents: bool = False) -> None:
        for pair in pairs:
            for reasons, text in zip(self._drop_reasons, pair, strict=True):
                for sentence in {text, *(split_sentences(text) if are_documents else ())} - {""}:
                    reasons.setdefault(compute_dedup_key(sentence), f"overlaps {set_name}")

    def get_drop_reason(self, source: str, target: str) -> str | None:
        """Return a reason that names the held-out set with `source` or `target`, or None."""
        by_source, by_target = self._drop_reasons
        return by_source.get(compute_dedup_key(source)) or by_target.get(compute_dedup_key(target))

    def find_contaminated_documents(self, corpus: Corpus, documents_path: Path | None) -> set[str]:
        """Return the names of the documents that share a long sentence with the held-out data."""
        return {
            name
            for pair, name in (
                read_pairs_with_documents(corpus, documents_path) if documents_path else ()
            )
            if name and pair[0].count(" ") + 1 >= _MIN_DOCUMENT_OVERLAP_WORDS
            if self.get_drop_reason(*pair)
        }


def read_pairs_with_documents(
    corpus: Corpus, documents_path: Path | None
) -> Iterator[tuple[Pair, str]]:
    """Yield each pair with its document name, which is empty without `documents_path`."""
    names = (
        read_side(documents_path, CorpusSide.DOCUMENT, corpus.read_options)
        if documents_path
        else repeat("")
    )
    for line_number, pair in enumerate(corpus.read_pairs(), 1):
        name = next(names, None)
        if name is None and any(pair):
            raise InputError(
                f"{documents_path} ends before line {line_number:,} of {corpus.source}."
            )
        yield pair, name or ""
    if documents_path and any(names):
        raise InputError(f"{documents_path} has more lines than {corpus.source}.")
