"""Reads references, and aligns the sentences of a trace with their lines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, islice
from pathlib import Path
from typing import Literal, TypeVar

from unflicker.common.errors import InputError
from unflicker.formats.corpus.options import ReadOptions
from unflicker.formats.corpus.reader import CorpusSide, has_documents, read_side, require_table
from unflicker.formats.text_io import normalize_text
from unflicker.formats.traces.segments import AudioSegment, read_segments
from unflicker.formats.traces.sltev import TimedSentence, read_transcript
from unflicker.formats.traces.trace import Sentence
from unflicker.metrics.resegmentation import resegment_by_edit_distance
from unflicker.metrics.soft_resegmentation import resegment_by_similarity
from unflicker.metrics.word_overlap import has_word_overlap
from unflicker.text.tokenization import Unit, split_display_units

# One reference is a path or a list of lines. Multiple references are a list of Paths or of lists.
References = Path | str | Sequence[str] | Sequence[Path | Sequence[str]]
Line = TypeVar("Line")
ReferenceRow = tuple[str, ...]  # The non-empty references of one line.

# Resegmentation creates spurious overlap within short lines, so overlap is tested on longer chunks.
_OVERLAP_CHUNK_CHARACTERS = 400


def _list_references(references: References | None) -> Sequence[Path | Sequence[str]]:
    if references is None or isinstance(references, Path | str):
        return [] if references is None else [Path(references)]
    items = list(references)
    lines = [item for item in items if isinstance(item, str)]
    return [lines] if len(lines) == len(items) else items


@dataclass(frozen=True)
class ReferenceData:
    """The references, source timing and options with which a trace is scored."""

    references: Sequence[str] | None = None
    transcript: Sequence[TimedSentence] | None = None
    documents: Sequence[str] | None = None  # The document name of each reference line.
    resegment: bool = False
    name: str = "the reference"  # Used in error messages.
    extra_references: Sequence[Sequence[str]] = ()
    segments: Sequence[AudioSegment] | None = None
    tokenize: str | None = None  # A sacreBLEU tokenizer name, or None to choose one by script.
    trusted: bool = False  # Skip the word overlap check.

    @classmethod
    def from_files(
        cls,
        references: References | None = None,
        transcript: Path | str | None = None,
        documents: Path | str | None = None,
        resegment: bool = False,
        read_options: ReadOptions | None = None,
        segments: Path | str | None = None,
        tokenize: str | None = None,
        trusted: bool = False,
    ) -> "ReferenceData":
        if transcript and segments:
            raise InputError("--transcript and --segments are mutually exclusive.")
        items = _list_references(references)
        require_table(read_options or ReadOptions(), (x for x in items if isinstance(x, Path)))
        names = [str(item) if isinstance(item, Path) else cls.name for item in items]
        texts = [
            list(read_side(item, CorpusSide.TARGET, read_options))
            if isinstance(item, Path)
            else list(map(normalize_text, item))
            for item in items
        ]
        line_counts = list(map(len, texts))
        texts = [list(drop_extra_blank_lines(lines, min(line_counts))) for lines in texts]
        if len(set(map(len, texts))) > 1:
            details = (f"{n} has {count:,}" for n, count in zip(names, line_counts, strict=True))
            raise InputError(f"the references differ in line count: {', '.join(details)}.")
        if not documents and items and isinstance(items[0], Path) and has_documents(items[0]):
            documents = items[0]
        document_names = (
            read_side(Path(documents), CorpusSide.DOCUMENT, read_options) if documents else None
        )
        return cls(
            references=texts[0] if texts else None,
            transcript=read_transcript(Path(transcript)) if transcript else None,
            documents=None if document_names is None else list(filter(None, document_names)),
            resegment=resegment,
            name=" and ".join(dict.fromkeys(names)) or cls.name,
            extra_references=tuple(texts[1:]),
            segments=read_segments(Path(segments)) if segments else None,
            tokenize=tokenize,
            trusted=trusted,
        )

    def reject_unused_options(self) -> None:
        for name in ("segments", "tokenize", "documents", "resegment"):
            if self.references is None and getattr(self, name):
                raise InputError(f"--{name} requires --reference.")


def drop_extra_blank_lines(lines: Sequence[Line], expected_count: int) -> Sequence[Line]:
    """Drop trailing empty lines, or else all empty lines, if that leaves `expected_count`."""
    if len(lines) >= expected_count and not any(lines[expected_count:]):
        return lines[:expected_count]
    non_empty_lines = [line for line in lines if line]
    return non_empty_lines if len(non_empty_lines) == expected_count else lines


def join_by_label(texts: Sequence[str], labels: Sequence[object]) -> list[str]:
    """Join each run of consecutive `texts` with equal `labels` into one line."""
    groups = groupby(zip(labels, texts, strict=True), key=lambda pair: pair[0])
    return [" ".join(text for _, text in group if text) for _, group in groups]


@dataclass(frozen=True)
class SegmentAlignment:
    """The final outputs, split or joined into one line per reference line."""

    outputs: Sequence[str]
    rows: Sequence[ReferenceRow]
    level: Literal["sentence", "document", "resegmented"]

    def get_reference(self, index: int) -> list[str]:
        return [row[index] if index < len(row) else "" for row in self.rows]

    @property
    def references(self) -> list[str]:
        """The first reference, which is the only one used for latency, COMET and export."""
        return self.get_reference(0)

    @property
    def has_reference_overlap(self) -> bool:
        """Whether `outputs` passes the word overlap check against every reference."""
        chunk_indices: Sequence[int] = range(len(self.rows))
        if self.level == "resegmented":
            ends = list(accumulate(map(len, self.references)))
            chunk_size = min(_OVERLAP_CHUNK_CHARACTERS, 1 + ends[-1] // 6)
            chunk_indices = [end // chunk_size for end in ends]
        outputs = join_by_label(self.outputs, chunk_indices)
        return all(
            has_word_overlap(outputs, join_by_label(self.get_reference(index), chunk_indices))
            for index in range(max(map(len, self.rows)))
        )


def resegment_outputs(
    outputs: Sequence[str],
    rows: Sequence[ReferenceRow],
    unit: Unit,
    resegment: Callable[[list[str], list[Sequence[str]]], list[int]] = resegment_by_edit_distance,
) -> SegmentAlignment:
    """Concatenate `outputs`, and split the result into one line per element of `rows`."""
    tokens = [token for output in outputs for token in split_display_units(output, unit)]
    counts = resegment(tokens, [split_display_units(row[0], unit) if row else [] for row in rows])
    remaining, separator = iter(tokens), "" if unit is Unit.CHARS else " "
    lines = [separator.join(islice(remaining, count)) for count in counts]
    return SegmentAlignment(lines, rows, "resegmented")


def sort_by_recording(
    sentences: Sequence[Sentence], segments: Sequence[AudioSegment]
) -> list[Sentence]:
    """Sort `sentences` by the order in which their recordings occur in `segments`."""
    indices = {segment.recording: index for index, segment in enumerate(segments)}
    return sorted(sentences, key=lambda sentence: indices.get(str(sentence[-1].document), 0))


def _resegment_by_recording(
    sentences: Sequence[Sentence],
    rows: Sequence[ReferenceRow],
    segments: Sequence[AudioSegment],
    unit: Unit,
) -> SegmentAlignment:
    documents = [sentence[-1].document for sentence in sentences]
    recordings = [str(document) for document, _ in groupby(documents)]
    counts = {name: len(list(group)) for name, group in groupby(s.recording for s in segments)}
    is_unnamed = not isinstance(documents[0], str) and len(recordings) == len(counts) == 1
    if recordings != list(counts) and not is_unnamed:
        mismatch = ", ".join(sorted(counts.keys() ^ set(recordings))[:3]) or "their order"
        raise InputError(f"the trace and the segment file differ in their recordings: {mismatch}.")
    remaining_rows = iter(rows)
    texts = join_by_label([sentence[-1].output for sentence in sentences], documents)
    alignments = (
        resegment_outputs([text], [*islice(remaining_rows, count)], unit, resegment_by_similarity)
        for text, count in zip(texts, counts.values(), strict=True)
    )
    lines = [line for alignment in alignments for line in alignment.outputs]
    return SegmentAlignment(lines, rows, "resegmented")


def align_segments(
    sentences: Sequence[Sentence], reference_data: ReferenceData, unit: Unit
) -> SegmentAlignment | None:
    """Align the final outputs with the reference lines, or return None without references.

    A trace without times is resegmented only on request, because there a different line count
    more likely indicates the wrong reference.
    """
    if reference_data.references is None:
        return None
    lines = zip(reference_data.references, *reference_data.extra_references, strict=True)
    all_rows = [tuple(filter(None, line)) for line in lines]
    outputs = [sentence[-1].output for sentence in sentences]
    if (segments := reference_data.segments) is not None:
        rows = drop_extra_blank_lines(all_rows, len(segments))
        if len(rows) != len(segments):
            raise InputError(
                f"{reference_data.name} has {len(rows):,} lines for {len(segments):,} segments."
            )
        return _resegment_by_recording(sentences, rows, segments, unit)
    if not reference_data.resegment:
        rows = drop_extra_blank_lines(all_rows, len(outputs))
        if not any(s[-1].output or s[-1].source for s in sentences[len(rows) :]):
            rows = [*rows, *[()] * (len(outputs) - len(rows))]
        if len(rows) == len(outputs):
            return SegmentAlignment(outputs, rows, "sentence")
        if sentences[0][-1].document is not None:
            documents = join_by_label(outputs, [sentence[-1].document for sentence in sentences])
            rows = drop_extra_blank_lines(all_rows, len(documents))
            if len(rows) == len(documents):
                return SegmentAlignment(documents, rows, "document")
        if sentences[0][-1].time is None:
            raise InputError(
                f"{reference_data.name} has {len(all_rows):,} lines, but the trace has "
                f"{len(outputs):,} sentences. If only the segmentation differs, pass --resegment."
            )
    if not (rows := [row for row in all_rows if row]):
        raise InputError(f"{reference_data.name} is empty.")
    return resegment_outputs(outputs, rows, unit)
