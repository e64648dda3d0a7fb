"""Reads tables that are not delimited text: JSON Lines, Parquet and Excel workbooks."""

import json
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

from unflicker.common import extras
from unflicker.common.errors import InputError
from unflicker.common.limits import check_compression_ratio
from unflicker.formats.corpus.columns import SAMPLE_ROW_COUNT, Record, read_table
from unflicker.formats.corpus.options import CorpusReader, ReadOptions
from unflicker.formats.text_io import read_raw_lines, wrap_read_errors

_PARQUET_BATCH_ROWS = 1000

KeyedRow = tuple[int, dict[str, str]]  # (line number, cells by key)


def _format_cell(value: object) -> str:
    return "" if value is None or isinstance(value, list) else str(value)


def _flatten_object(values: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """Convert {"translation": {"en": ...}} to {"translation.en": ...}."""
    cells: dict[str, str] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            cells |= _flatten_object(value, f"{prefix}{key}.")
        else:
            cells[prefix + key] = _format_cell(value)
    return cells


def _read_keyed_table(
    rows: Iterator[KeyedRow], path: Path, read_options: ReadOptions
) -> CorpusReader:
    sample = list(islice(rows, SAMPLE_ROW_COUNT))
    keys = list(dict.fromkeys(key for _, cells in sample for key in cells))
    records = (
        Record(line_number, [cells.get(key, "") for key in keys])
        for line_number, cells in chain(sample, rows)
    )
    return read_table(chain([Record(0, keys)], records), str(path), read_options, is_keyed=True)


def _read_json_rows(path: Path, encoding: str) -> Iterator[KeyedRow]:
    for line_number, line in enumerate(read_raw_lines(path, encoding), 1):
        if not line.strip():
            continue
        try:
            values = json.loads(line)
            if not isinstance(values, dict):
                raise ValueError("not an object")
            cells = _flatten_object(values)
            "".join(cells.values()).encode()  # Reject lone surrogates, which JSON can escape.
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", None) or getattr(error, "reason", error)
            raise InputError(
                f"{path}, line {line_number}: {cause}. Expected one JSON object on each line."
            ) from None
        yield line_number, cells


def read_jsonl(path: Path, read_options: ReadOptions) -> CorpusReader:
    return _read_keyed_table(_read_json_rows(path, read_options.encoding), path, read_options)


def _read_parquet_rows(path: Path) -> Iterator[dict[str, str]]:
    extras.PARQUET.require()
    from pyarrow import parquet

    with wrap_read_errors(path), parquet.ParquetFile(path, pre_buffer=False) as file:
        # Skip binary columns, such as audio.
        columns = [
            column.path
            for column in file.schema
            if column.physical_type != "BYTE_ARRAY" or column.logical_type.type == "STRING"
            if not column.max_repetition_level
        ]
        for batch in file.iter_batches(_PARQUET_BATCH_ROWS, columns=columns, use_threads=False):
            yield from map(_flatten_object, batch.to_pylist())


def read_parquet(path: Path, read_options: ReadOptions) -> CorpusReader:
    return _read_keyed_table(enumerate(_read_parquet_rows(path), 1), path, read_options)


def _read_sheet_records(path: Path) -> Iterator[Record]:
    extras.EXCEL.require()
    import openpyxl

    with wrap_read_errors(path):
        with zipfile.ZipFile(path) as archive:
            check_compression_ratio(path, archive.infolist())
        # openpyxl warns about styles that saving would lose, but the workbook is read-only.
        with warnings.catch_warnings(action="ignore"):
            workbook = openpyxl.load_workbook(path, read_only=True, data_only=True)
        with closing(workbook):
            for sheet in workbook:
                sheet.reset_dimensions()  # Some programs store a wrong size.
            sheets = [
                sheet
                for sheet in workbook
                if sheet.sheet_state == "visible" and any(map(any, sheet.values))
            ]
            if len(sheets) > 1:
                raise InputError(
                    f"{path} has the sheets {', '.join(sheet.title for sheet in sheets)}. "
                    "Save the sheet with the sentences as a separate file."
                )
            for line_number, values in enumerate(sheets[0].values if sheets else (), 1):
                yield Record(line_number, list(map(_format_cell, values)))


def read_xlsx(path: Path, read_options: ReadOptions) -> CorpusReader:
    return read_table(_read_sheet_records(path), str(path), read_options)
