"""Line-based text input, with decompression, decoding and normalization."""

import codecs
import os
import sys
import unicodedata
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedIOBase
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple, cast

from unflicker.common.errors import InputError
from unflicker.common.limits import (
    MAX_IN_MEMORY_BYTES,
    MAX_LINE_BYTES,
    MAX_LINE_WORDS,
    check_size_limit,
    check_word_count,
)

_CHUNK_BYTES = 1 << 16
_OTHER_WHITESPACE = [
    char for char in map(chr, range(0x3001)) if char.isspace() and char not in " \n"
]


class ZipMember(NamedTuple):
    """A file inside a zip archive."""

    archive: Path
    name: str

    def __str__(self) -> str:
        return f"{self.archive}: {self.name}"


TextSource = Path | ZipMember | None  # None is standard input.

# This handler maps undecodable bytes to NUL, which is rejected later with its line number.
codecs.register_error("unflicker-nul", lambda error: ("\0", getattr(error, "end", 0)))


def describe_source(path: TextSource) -> str:
    return "standard input" if path is None else str(path)


@contextmanager
def wrap_read_errors(path: TextSource) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each of xopen's decompressors has its own exception types.
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {describe_source(path)}: {cause}") from None


def _open_binary(path: TextSource) -> BufferedIOBase:
    if path is None:
        # A thread that is blocked on sys.stdin.buffer would abort the interpreter's shutdown.
        return os.fdopen(sys.stdin.fileno(), "rb", closefd=False)
    if isinstance(path, ZipMember):
        with zipfile.ZipFile(path.archive) as archive:  # The member keeps the file open.
            return cast(BufferedIOBase, archive.open(path.name))
    from xopen import xopen

    return cast(BufferedIOBase, xopen(path, "rb", threads=0)) if path.is_file() else path.open("rb")


def read_byte_chunks(path: TextSource) -> Iterator[bytes]:
    """Yield the decompressed bytes of `path` as soon as they are available."""
    with wrap_read_errors(path), _open_binary(path) as file:
        yield from iter(partial(file.read1, _CHUNK_BYTES), b"")


def _read_utf8_chunks(path: TextSource, encoding: str) -> Iterator[bytes]:
    if codecs.lookup(encoding).name == "utf-8":
        yield from read_byte_chunks(path)
        return
    with wrap_read_errors(path):  # UTF-16 without a BOM raises despite the error handler.
        yield from map(
            str.encode, codecs.iterdecode(read_byte_chunks(path), encoding, "unflicker-nul")
        )


def _read_byte_blocks(path: TextSource, encoding: str) -> Iterator[bytes]:
    """Yield blocks of complete lines, without the last line feed, or an over-long line's prefix.

    Only a line feed ends a line, so that other separators cannot misalign parallel files. A file
    without any line feed is split at carriage returns.
    """
    remainder, has_line_feed = b"", False
    for chunk in _read_utf8_chunks(path, encoding):
        lines, line_feed, remainder = (remainder + chunk).rpartition(b"\n")
        if line_feed:
            has_line_feed = True
            yield lines
        if len(remainder) > MAX_LINE_BYTES + 1:
            break
    if has_line_feed or len(remainder) > MAX_LINE_BYTES:
        yield from filter(None, [remainder])
    elif remainder.removeprefix(codecs.BOM_UTF8):
        yield remainder.removesuffix(b"\r").replace(b"\r", b"\n")


def _read_text_blocks(path: TextSource, encoding: str | None) -> Iterator[tuple[int, str]]:
    """Yield `(first_line_number, text)` per block. Lines before an invalid one are yielded."""
    line_number = 1
    for block in _read_byte_blocks(path, encoding or "utf-8"):
        if len(block) > MAX_LINE_BYTES and len(block.partition(b"\n")[0].rstrip()) > MAX_LINE_BYTES:
            raise InputError(
                f"{describe_source(path)}, line {line_number}: over the limit of 1 MB in one line. "
                "Put one sentence on each line, ended by a line feed."
            )
        try:
            # A NUL is valid UTF-8, but in text it indicates UTF-16 or a binary file.
            text = block.replace(b"\0", b"\xff").decode()
        except UnicodeDecodeError as error:
            valid_lines, line_feed, _ = block[: error.start].rpartition(b"\n")
            if line_feed:
                yield line_number, valid_lines.decode().replace("\ufeff", "")
            line_number += block.count(b"\n", 0, error.start)
            hint = ", or pass its encoding, as in --encoding cp1252 or utf-16" if encoding else ""
            raise InputError(
                f"{describe_source(path)}, line {line_number}: "
                f"not {(encoding or 'utf-8').upper()} text. Save it as UTF-8{hint}."
            ) from None
        yield line_number, text.replace("\ufeff", "")
        line_number += block.count(b"\n") + 1


def _read_raw_blocks(path: TextSource, encoding: str | None) -> Iterator[str]:
    for _, text in _read_text_blocks(path, encoding):
        yield text.replace("\r\n", "\n").removesuffix("\r") if "\r" in text else text


def read_raw_lines(path: TextSource, encoding: str | None = None) -> Iterator[str]:
    """Return an iterator over the unnormalized lines of `path`.

    `encoding` is None for a format that is always UTF-8; errors then do not suggest --encoding.
    """
    return chain.from_iterable(text.split("\n") for text in _read_raw_blocks(path, encoding))


def read_text(path: Path, encoding: str | None = None, max_bytes: int = MAX_IN_MEMORY_BYTES) -> str:
    """Return the whole text of `path`. Raise InputError if its size exceeds `max_bytes`."""
    blocks, size = [], 0
    for text in _read_raw_blocks(path, encoding):
        check_size_limit(size := size + len(text) + 1, path, max_bytes)
        blocks.append(text)
    return "\n".join(blocks)


def normalize_text(text: str) -> str:
    """Apply NFC normalization, and collapse whitespace to single spaces between words."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def _read_normalized_blocks(path: TextSource, encoding: str) -> Iterator[list[str]]:
    """Yield lists of lines as `normalize_text` would return them, but faster for clean text."""
    for first_line_number, text in _read_text_blocks(path, encoding):
        text = unicodedata.normalize("NFC", text)
        for space in _OTHER_WHITESPACE:
            text = text.replace(space, " ")
        while "  " in text:
            text = text.replace("  ", " ")
        lines = list(map(str.strip, text.split("\n")))
        if max(map(len, lines)) > MAX_LINE_WORDS:
            for line_number, line in enumerate(lines, first_line_number):
                check_word_count(
                    line.count(" ") + 1, f"{describe_source(path)}, line {line_number}"
                )
        yield lines


def read_lines(path: TextSource, encoding: str = "utf-8") -> Iterator[str]:
    """Return an iterator over the normalized lines of `path`, including empty lines."""
    return chain.from_iterable(_read_normalized_blocks(path, encoding))


def zip_aligned_lines(
    read_side: Callable[[int], Iterator[str]], source: TextSource, target: TextSource
) -> Iterator[tuple[str, str]]:
    """Yield line pairs from `read_side(0)` and `read_side(1)`.

    Raise InputError if a non-empty line follows the end of the shorter side.
    """
    pairs = zip_longest(read_side(0), read_side(1))
    for line_number, (source_line, target_line) in enumerate(pairs, 1):
        if source_line is not None and target_line is not None:
            yield source_line, target_line
        elif source_line or target_line:
            longer_count = line_number + sum(1 for _ in pairs)
            shorter_count = sum(1 for _ in read_side(0 if source_line is None else 1))
            source_count, target_count = (
                (shorter_count, longer_count)
                if source_line is None
                else (longer_count, shorter_count)
            )
            raise InputError(
                f"{source} has {source_count:,} lines but {target} has {target_count:,}: "
                f"line {line_number:,} is unpaired. The two sides must be aligned line by line."
            )
