"""Size limits above which input is rejected or split."""

from collections.abc import Iterable
from pathlib import Path
from zipfile import ZipInfo

from unflicker.common.errors import InputError

MAX_LINE_BYTES = 1 << 20
MAX_LINE_WORDS = 10_000
# Decompressed size of anything that is parsed in memory, such as subtitles or an XML element.
MAX_IN_MEMORY_BYTES = 16 << 20
MAX_YAML_BYTES = 256 << 10
MAX_COMPRESSION_RATIO = 200  # Typical ratios are 3 for text and 1 for model weights.
MAX_SECONDS = 1e13  # Above any real timestamp, and small enough that sums do not overflow.
# A longer source is split into segments, whose translations are concatenated.
MAX_SEGMENT_TOKENS = 256


def check_word_count(word_count: int, location: str) -> None:
    if word_count > MAX_LINE_WORDS:
        raise InputError(
            f"{location}: {word_count:,} words, over the limit of {MAX_LINE_WORDS:,} words in "
            "one line. Put one sentence on each line."
        )


def check_size_limit(size: int, location: object, max_bytes: int = MAX_IN_MEMORY_BYTES) -> None:
    if size > max_bytes:
        limit = f"{max_bytes >> 20} MB" if max_bytes >> 20 else f"{max_bytes >> 10} KB"
        raise InputError(
            f"{location}: over the limit of {limit} for input that is parsed in memory. "
            "Check the path. Plain-text and tabular corpora have no size limit."
        )


def check_compression_ratio(
    archive: Path, members: Iterable[ZipInfo], max_ratio: int = MAX_COMPRESSION_RATIO
) -> None:
    """Raise InputError if `members` expand to more than `max_ratio` times the `archive` size.

    The declared sizes are reliable, because zipfile never reads past them.
    """
    size = sum(member.file_size for member in members)
    if size > max_ratio * archive.stat().st_size:
        raise InputError(
            f"{archive} expands to {size:,} bytes, over {max_ratio} times its size. "
            "If you trust it, extract it manually."
        )
