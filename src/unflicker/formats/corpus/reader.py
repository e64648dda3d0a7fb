"""Reads sentences from a corpus file, selecting the format by its suffix."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from pathlib import Path

from unflicker.common.errors import InputError
from unflicker.common.limits import (
    MAX_LINE_BYTES,
    MAX_LINE_WORDS,
    check_size_limit,
    check_word_count,
)
from unflicker.formats.corpus.options import CorpusReader, ReadOptions, Row
from unflicker.formats.text_io import normalize_text, read_byte_chunks, read_lines
from unflicker.text.language_tags import find_matching_labels

_COMPRESSION_SUFFIXES = (".gz", ".xz", ".zst", ".bz2")
_DOCUMENT_SUFFIXES = (".xml", ".sgm", ".sgml")
_TABLE_SUFFIXES = (".tsv", ".csv", ".xlsx", ".jsonl", ".json", ".parquet", ".zip")
_XLIFF_SUFFIXES = (".xlf", ".xliff", ".sdlxliff", ".mqxliff")
_BILINGUAL_SUFFIXES = (*_TABLE_SUFFIXES, ".tmx", *_XLIFF_SUFFIXES)
_SUBTITLE_SUFFIXES = (".srt", ".vtt")


class CorpusSide(IntEnum):
    SOURCE = 0
    TARGET = 1
    DOCUMENT = 2


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in (*_COMPRESSION_SUFFIXES, ".zip", ".xlsx", ".parquet")


def _get_format_suffix(path: Path) -> str:
    return (
        path.with_suffix("") if path.suffix.lower() in _COMPRESSION_SUFFIXES else path
    ).suffix.lower()


def _is_tab_separated_txt(path: Path) -> bool:
    """Return whether `path` is a .txt file in which most of the first lines contain a tab."""
    if _get_format_suffix(path) != ".txt" or not path.is_file():
        return False
    lines = list(filter(None, map(bytes.strip, next(read_byte_chunks(path), b"").splitlines())))
    tabbed_count = sum(b"\t" in line for line in lines)
    return tabbed_count > 1 and 2 * tabbed_count > len(lines)


def is_plain_text(path: Path) -> bool:
    is_structured = _get_format_suffix(path) in (
        *_BILINGUAL_SUFFIXES,
        *_DOCUMENT_SUFFIXES,
        *_SUBTITLE_SUFFIXES,
    )
    return not is_structured and not _is_tab_separated_txt(path)


def has_documents(path: Path) -> bool:
    return _get_format_suffix(path) in _DOCUMENT_SUFFIXES


def has_both_sides(path: Path, read_options: ReadOptions | None = None) -> bool:
    if is_plain_text(path) or _get_format_suffix(path) in _SUBTITLE_SUFFIXES:
        return False
    if not path.is_file():  # A pipe can be read only once.
        return _get_format_suffix(path) in _BILINGUAL_SUFFIXES
    try:
        return open_corpus_reader(path, read_options or ReadOptions()).has_both_sides
    except InputError:  # Reading the file reports the cause later, such as ambiguous languages.
        return True


def require_table(read_options: ReadOptions, paths: Iterable[Path | None]) -> None:
    """Raise InputError if --columns is set but none of `paths` is a table."""
    tables = (
        path
        for path in paths
        if path and (_get_format_suffix(path) in _TABLE_SUFFIXES or _is_tab_separated_txt(path))
    )
    if read_options.columns and not any(tables):
        raise InputError(
            f"--columns is for tables ({', '.join(_TABLE_SUFFIXES)} or tab-separated .txt), "
            "and no input is one."
        )


def open_corpus_reader(path: Path, read_options: ReadOptions) -> CorpusReader:
    """Detect the layout of `path` from its beginning, and return a reader of its raw rows."""
    if is_plain_text(path):
        lines = read_lines(path, read_options.encoding)
        return CorpusReader((Row(line, line) for line in lines), "lines", has_both_sides=False)
    # Import lazily, so that plain text does not load the other formats' libraries.
    from unflicker.formats.corpus import archives, datasets, delimited, tmx_xliff, wmt_xml

    if (suffix := _get_format_suffix(path)) in _SUBTITLE_SUFFIXES:
        from unflicker.formats.corpus.subtitles import read_subtitles

        return read_subtitles(path, read_options, suffix[1:])
    readers = {
        ".csv": delimited.read_csv,
        ".xlsx": datasets.read_xlsx,
        ".parquet": datasets.read_parquet,
        ".zip": archives.read_zip,
        ".tmx": tmx_xliff.read_tmx,
        ".xml": wmt_xml.read_xml,
        **dict.fromkeys((".tsv", ".txt"), delimited.read_delimited),
        **dict.fromkeys((".jsonl", ".json"), datasets.read_jsonl),
        **dict.fromkeys((".sgm", ".sgml"), wmt_xml.read_sgm),
        **dict.fromkeys(_XLIFF_SUFFIXES, tmx_xliff.read_xliff),
    }
    return readers[suffix](path, read_options)


def _normalize_sentence(text: str, path: Path, sentence_number: int) -> str:
    text = normalize_text(text)
    if "\0" in text:
        raise InputError(f"{path}, sentence {sentence_number}: a NUL character is not allowed.")
    if len(text) > MAX_LINE_WORDS:
        check_size_limit(len(text), f"{path}, sentence {sentence_number}", MAX_LINE_BYTES)
        check_word_count(text.count(" ") + 1, f"{path}, sentence {sentence_number}")
    return text


def read_side(
    path: Path | None, side: CorpusSide = CorpusSide.SOURCE, read_options: ReadOptions | None = None
) -> Iterator[str]:
    """Return the normalized sentences of `side`. A monolingual file serves as either side."""
    read_options = read_options or ReadOptions()
    # A file of document ids is read as whole lines, even if they contain tabs as in WMT's files.
    if (
        path is None
        or is_plain_text(path)
        or (side is CorpusSide.DOCUMENT and not has_documents(path))
    ):
        return read_lines(path, read_options.encoding)
    rows, _, _, labels = open_corpus_reader(path, read_options)
    if labels and read_options.languages and side is not CorpusSide.DOCUMENT:
        actual, expected = labels[side], read_options.languages[side]
        if not find_matching_labels(expected, [actual]):
            raise InputError(
                f"{path} is in {actual}, "
                f"but --languages sets the {side.name.lower()} to {expected}."
            )
    return (
        _normalize_sentence(row[side], path, sentence_number)
        for sentence_number, row in enumerate(rows, 1)
    )


def read_both_sides(path: Path, read_options: ReadOptions) -> Iterator[tuple[str, str]]:
    """Yield normalized `(source, target)` pairs in a single pass over `path`."""
    for sentence_number, row in enumerate(open_corpus_reader(path, read_options).rows, 1):
        yield (
            _normalize_sentence(row.source, path, sentence_number),
            _normalize_sentence(row.target, path, sentence_number),
        )
