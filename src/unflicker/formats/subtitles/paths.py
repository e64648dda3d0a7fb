"""Detects a subtitle format from a file name, without loading the libraries that parse it."""

from pathlib import Path

from unflicker.formats.corpus.reader import is_compressed


def get_subtitle_format(path: Path | None) -> str | None:
    """Return "srt" or "vtt" for a path such as film.srt or film.vtt.gz, and otherwise None."""
    if path is None:
        return None
    extension = (path.with_suffix("") if is_compressed(path) else path).suffix.lower()
    return extension[1:] if extension in (".srt", ".vtt") else None
