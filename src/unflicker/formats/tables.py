"""Result tables, with CSV and LaTeX export."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

_INTERVAL_SEPARATOR = " to "
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_LATEX_ESCAPES = str.maketrans(
    {symbol: f"\\{symbol}" for symbol in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # After \\, LaTeX would parse [ and * as its options.
        "*": "{*}",
        "\n": " ",
        "\t": " ",
    }
)
# Characters that pdfLaTeX supports without a package: ASCII, common accented letters, and quotes.
_PDFLATEX_CHARACTER = re.compile(
    "[ -~]|[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]"
    "|[ßæÆøØœŒłŁ“”\u2018\u2019\u2013\u2014]"
)


def _replace_unsupported_character(character: str) -> str:
    decomposed = unicodedata.normalize("NFD", character)
    is_in_range = ord(character) < 0x180 or len(decomposed) == 1
    return (
        character
        if is_in_range and _PDFLATEX_CHARACTER.fullmatch(decomposed)
        else f"(U+{ord(character):04X})"
    )


def _escape_latex(text: str) -> str:
    """Escape `text`, with a pdfLaTeX fallback that shows unsupported characters as code points."""
    escaped = "".join(filter(str.isprintable, text.translate(_LATEX_ESCAPES)))
    fallback = "".join(map(_replace_unsupported_character, escaped))
    return (
        fallback if fallback == escaped else rf"\ifdefined\Umathcode {escaped}\else {fallback}\fi"
    )


def _escape_formula(text: str) -> str:
    return f"'{text}" if text.lstrip().startswith(_FORMULA_PREFIXES) else text


class Column(NamedTuple):
    key: str
    heading: str
    number_format: str | None = None  # None for a text column.
    is_interval: bool = False

    def format_value(self, value: Any) -> str:
        if value is None:
            return ""
        if self.number_format is None:
            return str(value)
        if isinstance(value, list | tuple):
            return _INTERVAL_SEPARATOR.join(map(self.format_value, value))
        return format(value, self.number_format)

    @property
    def csv_headings(self) -> list[str]:
        suffixes = (" low", " high") if self.is_interval else ("",)
        return [_escape_formula(self.heading + suffix) for suffix in suffixes]

    def format_csv_cells(self, cell: str) -> Sequence[str]:
        if self.number_format is None:
            return [_escape_formula(cell)]
        numbers = cell.partition(_INTERVAL_SEPARATOR)[::2] if self.is_interval else [cell]
        return [number.removeprefix("+") for number in numbers]


@dataclass(frozen=True)
class Table:
    name: str  # Stem of the exported file names.
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]
    note: str = ""

    @classmethod
    def from_records(
        cls,
        name: str,
        title: str,
        columns: Sequence[Column],
        records: Sequence[dict[str, Any]],
        note: str = "",
    ) -> "Table":
        """Build a table from `records`, omitting the columns that have no value in any record."""
        used_columns = [
            column
            for column in columns
            if any(record.get(column.key) is not None for record in records)
        ]
        rows = [
            [column.format_value(record.get(column.key)) for column in used_columns]
            for record in records
        ]
        return cls(name, title, used_columns, rows, note)

    def to_csv(self) -> str:
        """Return CSV text. An interval is split into two numeric columns."""
        writer = csv.writer(buffer := io.StringIO(), lineterminator="\n")
        writer.writerow(heading for column in self.columns for heading in column.csv_headings)
        for row in self.rows:
            cells = zip(self.columns, row, strict=True)
            writer.writerow(
                part for column, cell in cells for part in column.format_csv_cells(cell)
            )
        return buffer.getvalue()

    def to_latex(self) -> str:
        """Return a `tabular` environment that uses the booktabs package."""

        def format_row(cells: Sequence[str]) -> str:
            return " & ".join(map(_escape_latex, cells)) + r" \\"

        alignment = "".join("r" if column.number_format else "l" for column in self.columns)
        header_lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
        header_lines += [format_row([column.heading for column in self.columns]), r"\midrule"]
        return "\n".join(
            [*header_lines, *map(format_row, self.rows), r"\bottomrule", r"\end{tabular}", ""]
        )
