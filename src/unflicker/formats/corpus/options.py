"""The types shared by all corpus readers, and the options that control reading."""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from unflicker.common.errors import InputError
from unflicker.text.language_tags import find_matching_labels, split_language_labels


class Row(NamedTuple):
    """A sentence pair. In a monolingual file, `source` and `target` are the same text."""

    source: str
    target: str
    document: str = ""


class CorpusReader(NamedTuple):
    """The rows of an opened file, with a user-facing `description` of how they are read."""

    rows: Iterator[Row]
    description: str
    has_both_sides: bool = True
    languages: tuple[str, str] | None = None  # The file's source and target language labels.


@dataclass(frozen=True)
class ReadOptions:
    encoding: str = "utf-8"  # Ignored for XML, Parquet and xlsx, which declare their encoding.
    languages: tuple[str, str] | None = None  # (source, target)
    columns: tuple[str, ...] | None = None  # Table headings or 1-based column numbers.

    def __post_init__(self) -> None:
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise InputError(
                f"--encoding {self.encoding} is unknown. Try cp1252 or utf-16."
            ) from None

    @classmethod
    def from_flags(
        cls,
        encoding: str = "utf-8",
        languages: str | Sequence[str] | None = None,
        columns: str | int | Sequence[str | int] | None = None,
    ) -> "ReadOptions":
        """Build options from sequences, or from command-line strings such as "en,de"."""
        names = split_language_labels(languages)
        if names and len(names) != 2:
            raise InputError(f"--languages is {languages!r}; expected two, as in en,de.")
        return cls(encoding, (names[0], names[1]) if names else None, split_column_names(columns))

    def to_settings(self) -> dict[str, Any]:
        """Return the fields as a dict. Unset `columns` is omitted to keep stored fingerprints."""
        return {name: value for name, value in asdict(self).items() if name != "columns" or value}

    def __repr__(self) -> str:
        # Stored distillation fingerprints contain this string, including the former class name.
        fields = (f"{name}={value!r}" for name, value in self.to_settings().items())
        return f"Reading({', '.join(fields)})"

    def select_language_pair(
        self, labels: Sequence[str], location: str, is_ordered: bool = True
    ) -> tuple[int, int]:
        """Return the indices of the source and target languages in `labels`.

        If `is_ordered` and `languages` is unset, exactly two labels are taken as source and target.
        """
        if self.languages is None and len(labels) == 2 and is_ordered:
            return 0, 1
        matches = [find_matching_labels(name, labels) for name in self.languages or ()]
        if list(map(len, matches)) != [1, 1] or matches[0] == matches[1]:
            raise self.create_language_error(labels, location)
        return matches[0][0], matches[1][0]

    def create_language_error(self, labels: Sequence[str], location: str) -> InputError:
        mismatch = (
            f", and {','.join(self.languages)} does not select two of them"
            if self.languages
            else ""
        )
        return InputError(
            f"{location} has the languages {', '.join(labels)}{mismatch}. "
            f"Select two, source first: --languages {','.join(labels[:2])}"
        )


def split_column_names(columns: str | int | Sequence[str | int] | None) -> tuple[str, ...] | None:
    """Split "3,4" or "English,German" into one or two distinct column names."""
    if columns is None:
        return None
    raw_names = str(columns).split(",") if isinstance(columns, str | int) else columns
    names = tuple(str(name).strip() for name in raw_names)
    if len(names) not in (1, 2) or not all(names) or len(set(names)) < len(names):
        raise InputError(
            f"--columns is {columns!r}; expected the source and target columns, "
            "as in 3,4 or English,German, or a single column."
        )
    return names
