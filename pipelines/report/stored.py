"""Read a report directory: its results.json, and the files that the report generated."""

from collections.abc import Callable, Collection
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from unflicker.common.errors import InputError
from unflicker.formats.jsonl import JSON_OBJECT, describe_validation_error
from unflicker.pipelines.report.migrations import list_legacy_file_stems, migrate_results
from unflicker.pipelines.report.schema import Manifest, Results

PAGE_NAME = "index.html"
RESULTS_NAME = "results.json"
FORMAT_NAME, FORMAT_VERSION = "unflicker-results", 1
_EXTENSIONS = (".csv", ".tex", ".svg", ".pdf")

Parsed = TypeVar("Parsed", bound=Manifest)


def find_results(path: Path) -> Path | None:
    """Return the results file for `path`: a run directory, a report directory or that file."""
    for candidate in (path / "report" / RESULTS_NAME, path / RESULTS_NAME, path):
        if candidate.is_file():
            with candidate.open("rb") as file:
                return candidate if f'"{FORMAT_NAME}"'.encode() in file.read(200) else None
    return None


def _parse_file(path: Path, parse: Callable[[dict[str, Any]], Parsed]) -> Parsed:
    try:
        document = JSON_OBJECT.validate_json(path.read_bytes())
        if (version := document.get("version")) != FORMAT_VERSION:
            raise InputError(f"{path} has version {version}; expected version {FORMAT_VERSION}.")
        return parse(document)
    except ValidationError as error:
        cause = describe_validation_error(error)
        raise InputError(f"{path} is invalid: {cause}. Delete and regenerate it.") from None


def read_results(path: Path) -> Results:
    return _parse_file(path, migrate_results)


def list_generated_files(directory: Path) -> set[str]:
    """Return the file names of the tables and figures of the existing report in `directory`."""
    if not find_results(directory / RESULTS_NAME):
        return set()
    manifest = _parse_file(directory / RESULTS_NAME, Manifest.model_validate)
    names = set(
        manifest.files or map("".join, product(list_legacy_file_stems(manifest), _EXTENSIONS))
    )
    return {p.name for p in directory.iterdir() if p.name in names and p.suffix in _EXTENSIONS}


def reject_overwriting_user_files(directory: Path, file_names: Collection[str] = ()) -> None:
    """Raise InputError if the page, results.json or `file_names` would replace a user's file."""
    if not find_results(directory / RESULTS_NAME):
        file_names = [PAGE_NAME, RESULTS_NAME, *file_names]
    for path in map(directory.joinpath, sorted(set(file_names) - list_generated_files(directory))):
        if path.exists():
            raise InputError(f"{path} is not from a report. Choose another output directory.")
