"""Parallel corpora: two line-aligned files, or one file that contains both sides."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from unflicker.common.errors import InputError
from unflicker.common.iterables import batched
from unflicker.formats.corpus.options import ReadOptions
from unflicker.formats.corpus.reader import (
    CorpusSide,
    has_both_sides,
    is_plain_text,
    read_both_sides,
    read_side,
)
from unflicker.formats.text_io import read_raw_lines, zip_aligned_lines

Pair = tuple[str, str]


@dataclass(frozen=True)
class Corpus:
    source: Path
    target: Path
    read_options: ReadOptions = field(default_factory=ReadOptions)

    def __iter__(self) -> Iterator[Path]:
        return iter((self.source, self.target))

    @property
    def is_single_file(self) -> bool:
        return self.source.resolve() == self.target.resolve()

    @property
    def has_target(self) -> bool:
        """False if `source` and `target` are the same monolingual file."""
        return not self.is_single_file or has_both_sides(self.source, self.read_options)

    def require_two_sides(self) -> None:
        """Raise InputError for a single monolingual file, or for two different bilingual files."""
        if not self.has_target:
            raise InputError(
                f"{self.source} holds one side only, so each sentence would be its own "
                "translation. Pass the other side's file too, or a table such as a .tsv."
            )
        if not self.is_single_file and all(
            has_both_sides(path, self.read_options) for path in self
        ):
            for path in self:  # An unreadable file raises a more specific error here.
                next(read_side(path, read_options=self.read_options), None)
            raise InputError(
                f"{self.source} and {self.target} each hold both sides, so they are two corpora "
                "and not the two sides of one. Pass each of them twice."
            )

    def read_pairs(self) -> Iterator[Pair]:
        if self.is_single_file and not is_plain_text(self.source):
            return read_both_sides(self.source, self.read_options)

        def read_sentences(side: int) -> Iterator[str]:
            return read_side((self.source, self.target)[side], CorpusSide(side), self.read_options)

        return zip_aligned_lines(read_sentences, self.source, self.target)

    def read_raw_pairs(self) -> Iterator[Pair]:
        """Read pairs without normalization, for files written by `write_pairs`."""
        return zip(*map(read_raw_lines, self), strict=True)

    def write_pairs(self, pairs: Iterable[Pair]) -> int:
        """Write `pairs` to `source` and `target`, and return their count."""
        pair_count = 0
        with (
            self.source.open("w", encoding="utf-8") as source_file,
            self.target.open("w", encoding="utf-8") as target_file,
        ):
            for batch in batched(pairs, 500):
                source_file.write("\n".join([pair[0] for pair in batch]) + "\n")
                target_file.write("\n".join([pair[1] for pair in batch]) + "\n")
                pair_count += len(batch)
        return pair_count


def get_corpus_paths(directory: Path, name: str) -> Corpus:
    return Corpus(directory / f"{name}.src", directory / f"{name}.tgt")
