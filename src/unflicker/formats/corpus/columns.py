"""Detection of the header and of the source and target columns in a table of any format."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from statistics import mode
from typing import NamedTuple

from unflicker.common.errors import InputError
from unflicker.formats.corpus.headers import (
    Heading,
    has_distinct_headings,
    is_ambiguous_code,
    parse_headings,
)
from unflicker.formats.corpus.options import CorpusReader, ReadOptions, Row
from unflicker.text.language_id import are_swapped
from unflicker.text.language_tags import find_matching_labels, is_iso_639_1_label, parse_language

SAMPLE_ROW_COUNT = 50
_MAX_TITLE_ROWS = 10
_MAX_FULL_WIDTH_TITLE_ROWS = 2  # Such a title is hard to distinguish from a sentence pair.
# Matches numbers, dates, URLs, keys such as seg_12, Tatoeba attributions and booleans.
_NON_TEXT_CELL = re.compile(
    r"[\d\W]*|\w+://\S*|(?=\S*[\d_])[!-~]*[\w]|CC-BY .*|true|false", re.I | re.A
)
_HEADING_CANDIDATE = re.compile(r"(?:\S+ ){0,2}\S*[\w)]")


class Record(NamedTuple):
    line_number: int
    cells: list[str]

    @property
    def nonempty_count(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    def get_cell(self, index: int) -> str:
        return self.cells[index].strip() if index < len(self.cells) else ""


def _is_text(cell: str) -> bool:
    if cell.isascii():
        return len(cell) > 2000 or not _NON_TEXT_CELL.fullmatch(cell)
    return any(map(str.isalpha, cell)) and not cell.startswith(("http://", "https://", "CC-BY "))


def _find_text_columns(records: Sequence[Record], width: int) -> list[int]:
    """Return the indices of text columns. Constant columns are dropped if two others remain."""
    values = [[record.get_cell(index) for record in records] for index in range(width)]
    text_columns = [index for index in range(width) if any(map(_is_text, values[index]))]
    varying_columns = [index for index in text_columns if len(set(values[index])) > 1]
    return varying_columns if len(varying_columns) >= 2 else text_columns


class _HeaderDetector:
    """Detects a table's header and columns from its first records."""

    def __init__(
        self, records: list[Record], file_name: str, read_options: ReadOptions, is_keyed: bool
    ) -> None:
        self._file_name, self._options, self._is_keyed = file_name, read_options, is_keyed
        self._records = records if is_keyed else self._strip_title(records)
        self._first_record = self._records[0]
        data_records = self._records[1:] or self._records
        self.width = len(self._first_record.cells)
        self._text_columns = _find_text_columns(data_records, self.width)
        # An untranslated column is empty, but is a candidate if it has a heading.
        empty_columns = [
            index
            for index in range(self.width)
            if not any(record.get_cell(index) for record in data_records)
        ]
        self._headings = self._parse_headings(
            self._first_record, sorted(self._text_columns + empty_columns)
        )
        self.has_header = (
            is_keyed or self._has_requested_headings(self._first_record) or self._detect_header()
        )
        if not self.has_header:
            self.width = mode(len(record.cells) for record in self._records)
            self._text_columns, self._headings = _find_text_columns(self._records, self.width), {}
        self.body = self._records[self.has_header :]

    def _parse_headings(self, record: Record, indices: Sequence[int]) -> dict[int, Heading]:
        cells = [record.get_cell(index) for index in indices]
        return dict(zip(indices, parse_headings(cells, self._options.languages or ()), strict=True))

    def _has_requested_headings(self, record: Record) -> bool:
        """Return whether `record` contains all column names passed with --columns."""
        names = {name.casefold() for name in self._options.columns or () if not name.isdecimal()}
        return bool(names) and names <= {cell.strip().casefold() for cell in record.cells}

    def _strip_title(self, records: list[Record]) -> list[Record]:
        """Drop the records above the header, or above the first record with several cells."""
        for index, record in enumerate(records[:_MAX_TITLE_ROWS]):
            if self._has_requested_headings(record) or (
                has_distinct_headings(record.cells, self._options.languages or ())
                and (index == 0 or self._is_header_below(records[index - 1], record))
            ):
                return records[index:]
        start = next(
            (index for index, record in enumerate(records) if record.nonempty_count > 1), 0
        )
        is_multi_column = 2 * sum(len(record.cells) > 1 for record in records) >= len(records)
        return records[start:] if is_multi_column else records

    def _is_header_below(self, previous: Record, record: Record) -> bool:
        """Return whether `record` is a header below a title, rather than words ("it", "es")."""
        cells = [cell.strip() for cell in record.cells]
        is_separated = (
            record.line_number > previous.line_number + 1
            or record.nonempty_count > previous.nonempty_count
        )
        if is_separated or record.line_number > _MAX_FULL_WIDTH_TITLE_ROWS + 1:
            return is_separated
        if max(map(len, cells)) > 3:
            return True
        if not self._options.languages:
            raise self._create_ambiguous_header_error(record)
        return all(find_matching_labels(language, cells) for language in self._options.languages)

    def _create_ambiguous_header_error(self, record: Record) -> InputError:
        return InputError(
            f"{self._file_name}, line {record.line_number}: {', '.join(record.cells)} may be a "
            "header or sentences. Pass the languages, source first, as in --languages en,de."
        )

    def _detect_header(self) -> bool:
        languages = [heading.language for heading in self._headings.values() if heading.language]
        if len(languages) > 1:  # "German" and "Deutsch" are a sentence pair, not a header.
            return any(not find_matching_labels(languages[0], [other]) for other in languages[1:])
        if sum(map(any, self._headings.values())) >= min(len(self._text_columns), 2) > 0:
            return True
        cells = [self._first_record.get_cell(index) for index in self._text_columns]
        if (
            not (self._options.languages or self._options.columns)
            and all(is_ambiguous_code(cell) and is_iso_639_1_label(cell) for cell in cells)
            and len(set(map(parse_language, cells))) > 1
        ):
            raise self._create_ambiguous_header_error(self._first_record)
        if not all(map(_HEADING_CANDIDATE.fullmatch, cells)):
            return False
        if any(map(any, self._headings.values())):
            return True
        # A word above a column of numbers or keys is a heading.
        return len(self._records) > 2 and any(
            _is_text(self._first_record.get_cell(index))
            and all(
                row.get_cell(index) and not _is_text(row.get_cell(index))
                for row in self._records[1:]
            )
            for index in range(len(self._first_record.cells))
        )

    def _create_column_error(self, cause: str) -> InputError:
        previews = (cell[:30] + "..." * (len(cell) > 30) for cell in self._first_record.cells[:12])
        summary = ", ".join(f"{number} {preview!r}" for number, preview in enumerate(previews, 1))
        example = ",".join(str(index + 1) for index in self._text_columns[-2:]) or "1,2"
        return InputError(
            f"{self._file_name} {cause}. Its columns start with {summary}. Select the source and "
            f"target columns by number or by heading, as in --columns {example}."
        )

    def _resolve_column(self, column: str) -> int:
        names = [cell.strip().casefold() for cell in self._first_record.cells if self.has_header]
        # The key "en" is short for "translation.en".
        indices = [index for index, name in enumerate(names) if name == column.casefold()] or [
            index for index, name in enumerate(names) if name.endswith(f".{column.casefold()}")
        ]
        if column.isdecimal() and len(column) < 9 and 1 <= int(column) <= self.width:
            return int(column) - 1
        if len(indices) != 1:
            raise self._create_column_error(
                f"has {'more than one' if indices else 'no'} column {column!r}"
            )
        return indices[0]

    def select_columns(self) -> list[int]:
        """Return the indices of the source and target columns, or of the only text column."""
        if self._options.columns:
            return list(map(self._resolve_column, self._options.columns))
        labels = {
            index: heading.language for index, heading in self._headings.items() if heading.language
        }
        source_columns, target_columns = (
            [index for index, heading in self._headings.items() if heading.role == role]
            for role in ("source", "target")
        )
        has_roles = len(source_columns) == len(target_columns) == 1
        if len(labels) > 1 and (self._options.languages or not has_roles):
            if len(set(labels.values())) < len(labels):
                raise self._create_column_error("has several columns in one language")
            selected = self._options.select_language_pair(
                list(labels.values()), self._file_name, is_ordered=not self._is_keyed
            )
            return [list(labels)[index] for index in selected]
        if has_roles:
            return source_columns + target_columns
        if len(self._text_columns) == 1 or self.width == 1:
            return self._text_columns or [0]
        if len(self._text_columns) == 2 and not (
            self._is_keyed or any(map(any, self._headings.values()))
        ):
            return self._text_columns
        raise self._create_column_error("has ambiguous source and target columns")

    def get_languages(self, indices: Sequence[int]) -> tuple[str, str] | None:
        """Return the header's language labels. Raise InputError on a --languages mismatch."""
        source, target = (self._headings.get(indices[side], Heading()).language for side in (0, -1))
        if len(indices) == 2 and (requested := self._options.languages):
            pairs = [
                (record.get_cell(indices[0]), record.get_cell(indices[1])) for record in self.body
            ]
            for index, language, label in zip(indices, requested, (source, target), strict=True):
                if label and not find_matching_labels(language, [label]):
                    raise self._create_column_error(
                        f"has {label} in column {index + 1}, expected {language}"
                    )
            codes = (parse_language(language).code for language in requested)
            if not (source and target) and are_swapped(pairs, *codes):
                raise InputError(
                    f"{self._file_name} has {requested[1]} in column {indices[0] + 1} and "
                    f"{requested[0]} in column {indices[1] + 1}, which contradicts --languages "
                    f"{','.join(requested)}. To swap them, pass "
                    f"--columns {indices[1] + 1},{indices[0] + 1}."
                )
        return (source, target) if source and target else None

    def describe_columns(self, indices: Sequence[int]) -> str:
        names = [
            f"{index + 1} ({self._first_record.get_cell(index)})"
            if self.has_header
            else str(index + 1)
            for index in indices
        ]
        header = "" if self.has_header else ", no header"
        return f"column{'s' * (len(indices) - 1)} {' and '.join(names)}{header}"


def _extract_rows(
    records: Iterator[Record], indices: list[int], width: int, file_name: str
) -> Iterator[Row]:
    for line_number, cells in records:
        if len(cells) != width:
            if any(map(str.strip, cells[width:])):
                raise InputError(
                    f"{file_name}, line {line_number}: {len(cells)} columns, expected {width}. "
                    "Check for a delimiter inside a cell."
                )
            cells += [""] * (width - len(cells))
        yield Row(cells[indices[0]], cells[indices[-1]])


def read_table(
    records: Iterator[Record], file_name: str, read_options: ReadOptions, is_keyed: bool = False
) -> CorpusReader:
    """Return a reader for `records`.

    If `is_keyed`, the first record holds the column names, and the column order is arbitrary.
    """
    records = (record for record in records if any(map(str.strip, record.cells)))
    if len(sample := list(islice(records, SAMPLE_ROW_COUNT))) <= is_keyed:
        return CorpusReader(iter(()), "an empty table")
    detector = _HeaderDetector(sample, file_name, read_options, is_keyed)
    indices = detector.select_columns()
    rows = _extract_rows(
        chain(detector.body, records), indices, max(detector.width, max(indices) + 1), file_name
    )
    return CorpusReader(
        rows, detector.describe_columns(indices), len(indices) == 2, detector.get_languages(indices)
    )
