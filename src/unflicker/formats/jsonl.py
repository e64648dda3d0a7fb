"""Reading of JSON Lines, validated against a record type."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from unflicker.common.errors import InputError
from unflicker.common.limits import MAX_SECONDS
from unflicker.formats.text_io import describe_source, read_raw_lines

Record = TypeVar("Record")
# Pairs of (location, line), where the location is the prefix for error messages.
LocatedLines = Iterator[tuple[str, str]]

Seconds = Annotated[float, Field(ge=-MAX_SECONDS, le=MAX_SECONDS, allow_inf_nan=False)]

JSON_OBJECT = TypeAdapter(dict[str, Any])


def describe_validation_error(error: ValidationError) -> str:
    return "; ".join(
        ": ".join(filter(None, [".".join(map(str, detail["loc"])), detail["msg"]]))
        for detail in error.errors()
    )


def read_located_lines(path: Path | None) -> LocatedLines:
    """Yield `(location, line)` for each non-blank line of `path`."""
    name = describe_source(path)
    for line_number, line in enumerate(read_raw_lines(path), 1):
        if line and not line.isspace():
            yield f"{name}, line {line_number}", line


def parse_record(adapter: TypeAdapter[Record], location: str, line: str, example: str) -> Record:
    try:
        return adapter.validate_json(line)
    except ValidationError as error:
        cause = describe_validation_error(error).replace("at line 1 column", "at column")
        raise InputError(f"{location}: {cause}. Expected a line like {example}") from None
