"""Where `stream` writes each caption track, and in which format."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from unflicker.common.atomic_write import open_atomic, wrap_disk_full_errors
from unflicker.common.errors import InputError
from unflicker.formats.corpus.reader import is_compressed

if TYPE_CHECKING:
    from unflicker.formats.subtitles import CaptionWriter
    from unflicker.formats.traces.trace import Update

# It takes a batch of updates, and the id of the first sentence that is still open.
WriteUpdates = Callable[[Sequence["Update"], int], None]


class CaptionFormat(StrEnum):
    TRACE = "trace"
    EVENTS = "events"
    VTT = "vtt"
    SRT = "srt"
    TXT = "txt"
    SCREEN = "screen"

    @property
    def has_cues(self) -> bool:
        return self in (CaptionFormat.SRT, CaptionFormat.VTT)

    @property
    def has_only_closed_sentences(self) -> bool:
        return self.has_cues or self is CaptionFormat.TXT

    def create_writer(
        self, offset_seconds: float, language: str | None, applies_corrections: bool
    ) -> "CaptionWriter":
        from unflicker.formats.subtitles import (
            CorrectingWriter,
            EventWriter,
            TraceWriter,
            create_subtitle_writer,
        )

        if self.has_only_closed_sentences:
            writer = create_subtitle_writer(self, offset_seconds, language)
            return CorrectingWriter(writer) if applies_corrections else writer
        return EventWriter() if self is CaptionFormat.EVENTS else TraceWriter()


_FORMAT_BY_EXTENSION = {
    ".srt": CaptionFormat.SRT,
    ".vtt": CaptionFormat.VTT,
    ".txt": CaptionFormat.TXT,
    ".jsonl": CaptionFormat.TRACE,
}


def _split_file_name(path: Path) -> tuple[str, str, str]:
    """Return the stem, the extension and the compression suffix, as in talk, .srt and .gz."""
    compression = path.suffix if is_compressed(path) else ""
    path = path.with_suffix("") if compression else path
    return path.stem, path.suffix, compression


def select_caption_format(requested: CaptionFormat | None, output: Path | None) -> CaptionFormat:
    if output is None:
        return requested or (CaptionFormat.SCREEN if sys.stdout.isatty() else CaptionFormat.TRACE)
    if output.is_dir():
        raise InputError(f"{output} is a directory; expected an output file.")
    implied = _FORMAT_BY_EXTENSION.get(_split_file_name(output)[1].lower())
    if not (caption_format := requested or implied):
        raise InputError(
            f"the format of {output} is unknown. "
            f"Use one of the extensions {', '.join(_FORMAT_BY_EXTENSION)}, or pass --to."
        )
    is_mismatch = implied and implied.has_cues and implied is not caption_format
    if is_mismatch or caption_format is CaptionFormat.SCREEN:
        raise InputError(f"--to {caption_format} cannot be written to {output}.")
    return caption_format


def assign_output_paths(output: Path | None, labels: Sequence[str]) -> dict[str, Path | None]:
    """Return the path of each track that is written, by label. None is standard output.

    Several tracks insert their labels before the extension, unless `output` already has one.
    """
    if output is None or len(labels) == 1 or output.is_relative_to("/dev") or output.is_fifo():
        return {labels[0]: output}
    stem, extension, compression = _split_file_name(output)
    for label in labels:
        if stem.casefold().endswith(f".{label.casefold()}"):
            return {label: output}
        if "/" in label:
            raise InputError(f"{label!r} in --languages cannot be part of a file name.")
    return {label: output.with_name(f"{stem}.{label}{extension}{compression}") for label in labels}


def reject_existing_captions(paths: Iterable[Path | None]) -> None:
    """Keep a restarted live command from overwriting captions whose audio no longer exists."""
    for path in paths:
        if path and path.is_file() and path.stat().st_size:
            raise InputError(
                f"{path} exists, and live captions do not overwrite a file. "
                "Remove it, or pass another name to -o."
            )


@contextmanager
def _open_in_place(path: Path) -> Iterator[TextIO]:
    from xopen import xopen

    path.parent.mkdir(parents=True, exist_ok=True)
    with wrap_disk_full_errors(path), xopen(path, "at", encoding="utf-8", threads=0) as file:
        yield file


@contextmanager
def open_caption_output(
    path: Path | None, writer: "CaptionWriter", is_live: bool
) -> Iterator[WriteUpdates]:
    """Yield a function that writes updates to `path`, or to standard output if that is None.

    If `is_live`, the file is written in place, so that it survives a crash. Otherwise it is atomic.
    """

    def write_lines(lines: Iterable[str]) -> None:
        file.writelines(f"{line}\n" for line in lines)
        file.flush()

    with _open_in_place(path) if path and is_live else open_atomic(path) as file:
        try:
            yield lambda updates, first_id: write_lines(writer.format_updates(updates, first_id))
        finally:
            write_lines(writer.finish())
