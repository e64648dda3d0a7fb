"""Reads TSV and CSV files, detecting the delimiter and the quoting style."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from unflicker.common.errors import InputError
from unflicker.common.limits import MAX_IN_MEMORY_BYTES, MAX_LINE_BYTES, check_size_limit
from unflicker.formats.corpus.columns import SAMPLE_ROW_COUNT, Record, read_table
from unflicker.formats.corpus.headers import has_distinct_headings, parse_headings
from unflicker.formats.corpus.options import CorpusReader, ReadOptions
from unflicker.formats.text_io import TextSource, read_raw_lines

_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')
# Text never contains NUL, so this delimiter makes each row a single cell.
_NO_DELIMITER = "\0"


def _parse_csv(lines: Iterable[str], delimiter: str, file_name: str) -> Iterator[Record]:
    csv.field_size_limit(MAX_LINE_BYTES)
    first_line_number, row_size = 1, 0

    def iter_limited_lines() -> Iterator[str]:
        nonlocal row_size
        for line in lines:
            if (row_size := row_size + len(line) + 1) > MAX_IN_MEMORY_BYTES:
                check_size_limit(row_size, f"{file_name}, the row from line {first_line_number}")
            yield f"{line}\n"

    reader = csv.reader(
        iter_limited_lines(), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        for cells in reader:
            yield Record(first_line_number, cells)
            first_line_number, row_size = reader.line_num + 1, 0
    except csv.Error as error:
        raise InputError(
            f"{file_name}, line {first_line_number}: {error}. Check for an unpaired quotation mark."
        ) from None


def _parse_tsv(lines: Iterable[str], all_quoted: bool, file_name: str) -> Iterator[Record]:
    """Yield a record per line. Quotation marks are literal, except for spreadsheet quoting."""

    def unquote_cell(cell: str) -> str:
        is_escaped = (all_quoted or '""' in cell[1:-1]) and _QUOTED_CELL.fullmatch(cell)
        return cell[1:-1].replace('""', '"') if is_escaped else cell

    for line_number, line in enumerate(lines, 1):
        cells = line.split("\t")
        if len(cells) == 1 and line.count('"') % 2:
            raise InputError(
                f"{file_name}, line {line_number}: a line break inside a cell. Save it as CSV."
            )
        yield Record(line_number, list(map(unquote_cell, cells)) if '"' in line else cells)


def _detect_delimiter(sample: list[str]) -> str:
    """Return the delimiter that splits at least half of the rows into the same column count."""
    lines = [line[:10_000].replace("\r", " ") for line in sample if line.strip()]

    def compute_consistency(delimiter: str) -> float:
        quote = None if delimiter == "\t" else '"'
        rows = list(csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True))
        width_counts = Counter(len(row) for row in rows if len(row) > 1)
        return max(width_counts.values()) / len(rows) if width_counts else 0

    if compute_consistency(best_delimiter := max("\t;,", key=compute_consistency)) < 0.5:
        return _NO_DELIMITER
    # Below a single heading such as "text", commas are text, unless that heading is a title.
    first_line, second_line, *_ = [*(line.replace('"', "") for line in lines), ""]
    has_single_heading = any(parse_headings([first_line.strip()], ())[0])
    is_one_column = has_single_heading and not has_distinct_headings(
        second_line.split(best_delimiter), ()
    )
    return _NO_DELIMITER if is_one_column else best_delimiter


def _parse_records(lines: Iterator[str], file_name: str, expects_tabs: bool) -> Iterator[Record]:
    sample = list(islice(lines, SAMPLE_ROW_COUNT))
    if sample and re.fullmatch("sep=.", sample[0]):  # Excel's delimiter declaration.
        sample[0] = ""
    has_tabs = expects_tabs and any("\t" in line for line in sample)
    delimiter = "\t" if has_tabs else _detect_delimiter(sample)
    if delimiter == "\t" or (delimiter == _NO_DELIMITER and expects_tabs):
        cells = [cell for line in sample if "\t" in line for cell in line.split("\t") if cell]
        return _parse_tsv(chain(sample, lines), all(map(_QUOTED_CELL.fullmatch, cells)), file_name)
    return _parse_csv(
        (line.replace("\r", " ") for line in chain(sample, lines)), delimiter, file_name
    )


def read_delimited(
    path: TextSource, read_options: ReadOptions, expects_tabs: bool = True
) -> CorpusReader:
    records = _parse_records(read_raw_lines(path, read_options.encoding), str(path), expects_tabs)
    return read_table(records, str(path), read_options)


def read_csv(path: TextSource, read_options: ReadOptions) -> CorpusReader:
    return read_delimited(path, read_options, expects_tabs=False)
