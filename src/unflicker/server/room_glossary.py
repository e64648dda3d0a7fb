"""A room's glossary: the server's file, and the entries that the operator adds while it runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from unflicker.common.errors import InputError
from unflicker.formats.glossary import Glossary, Section
from unflicker.formats.text_io import normalize_text
from unflicker.server.limits import MAX_GLOSSARY_ENTRIES
from unflicker.server.track_config import TrackConfig
from unflicker.streaming.terminology import CompiledGlossary
from unflicker.text.phrases import compute_phrase_key

_SECTIONS = {"correction": Section.CORRECTIONS, "term": Section.TERMS, "mask": Section.MASK}


@dataclass(frozen=True)
class GlossaryEntry:
    kind: Literal["correction", "term", "mask"]
    phrase: str
    replacement: str = ""  # For a term, the default is `phrase`.
    language: str | None = None  # The label of the only track to which a term applies.

    @property
    def key(self) -> tuple[object, ...]:
        return self.kind, compute_phrase_key(normalize_text(self.phrase)), self.language or None


def compile_glossaries(
    glossary: Glossary, entries: Sequence[GlossaryEntry], configs: Mapping[str, TrackConfig]
) -> dict[str, CompiledGlossary | None]:
    """Return `glossary` with `entries`, by track label. Raise InputError for an invalid entry."""
    if len(entries) > MAX_GLOSSARY_ENTRIES:
        raise InputError(f"over the limit of {MAX_GLOSSARY_ENTRIES} glossary entries per room.")
    compiled: dict[str, CompiledGlossary | None] = {}
    for label, config in configs.items():
        merged = glossary
        for entry in entries:
            is_term = entry.kind == "term"
            if not (is_term and entry.language) or entry.language == label:
                replacement = entry.replacement or (entry.phrase if is_term else "")
                merged = merged.with_entry(_SECTIONS[entry.kind], entry.phrase, replacement)
        is_empty = not (merged.corrections or merged.terms or merged.mask)
        compiled[label] = None if is_empty else config.compile_glossary(merged)
    return compiled
