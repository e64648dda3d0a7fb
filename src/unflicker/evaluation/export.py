"""Exports a trace in the input formats of SLTev and SimulEval."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress, pairwise
from pathlib import Path

from unflicker.common.atomic_write import write_lines
from unflicker.common.errors import InputError
from unflicker.evaluation.scorer import Scorer
from unflicker.evaluation.timing import detect_source_unit
from unflicker.formats.traces.simuleval import Instance, write_instances
from unflicker.formats.traces.sltev import (
    TICKS_PER_SECOND,
    format_slt_lines,
    format_transcript_lines,
)
from unflicker.formats.traces.trace import Sentence
from unflicker.text.tokenization import count_units

SLTEV_FILE_NAMES = ("system.slt", "source.OStt", "reference.OSt")

DisplayedTexts = Iterable[Sequence[str]]  # Per sentence, the displayed text after each update.


def _build_timed_sentences(
    sentences: Sequence[Sentence], texts: DisplayedTexts
) -> Iterator[Sentence]:
    """Replace the outputs with `texts`. An untimed trace gets one tick per source word."""
    word_offset, unit = 0, detect_source_unit(sentences)
    for sentence, displays in zip(sentences, texts, strict=True):
        updates = []
        for update, display in zip(sentence, displays, strict=True):
            time, start = update.time, sentence[0].time
            if time is None:
                start = word_offset / TICKS_PER_SECOND
                time = (word_offset + count_units(update.source, unit)) / TICKS_PER_SECOND
            start = start if update.start is None else update.start
            end = time if update.end is None else update.end
            updates.append(replace(update, output=display, time=time, start=start, end=end))
        word_offset += count_units(sentence[-1].source, unit)
        updates[-1].final = True  # SLTev would drop a sentence without a final update.
        yield updates


def export_sltev(scorer: Scorer, texts: DisplayedTexts, directory: Path) -> int:
    """Write SLTev's files. Return the count of updates that clear the display, which it omits."""
    sentences = list(_build_timed_sentences(scorer.sentences, texts))
    clear_count = sum(bool(a.output) and not b.output for s in sentences for a, b in pairwise(s))
    has_output = [bool(sentence[-1].output) for sentence in sentences]
    sentences = list(compress(sentences, has_output))
    system_path, source_path, reference_path = (directory / name for name in SLTEV_FILE_NAMES)
    write_lines(system_path, chain.from_iterable(map(format_slt_lines, sentences)))
    if any(sentence[-1].source for sentence in sentences):
        write_lines(source_path, chain.from_iterable(map(format_transcript_lines, sentences)))
    if alignment := scorer.alignment:
        lines, is_by_sentence = alignment.references, alignment.level == "sentence"
        write_lines(reference_path, compress(lines, has_output) if is_by_sentence else lines)
    return clear_count


def export_simuleval(scorer: Scorer, texts: DisplayedTexts, directory: Path) -> None:
    """Write each token with its finalization delay, since SimulEval does not support revisions."""
    if (delays := scorer.compute_word_delays(scorer.tokenize_displays(texts))) is None:
        raise InputError("SimulEval requires the source text: pass --transcript.")
    if scorer.alignment is None or scorer.reference_lengths is None:
        raise InputError("SimulEval requires a --reference with one line per source sentence.")
    sources = (
        [" ".join(sentence.words) for sentence in transcript]
        if (transcript := scorer.reference_data.transcript)
        else [sentence[-1].source for sentence in scorer.sentences]
    )
    lengths = delays.source_lengths.astype(int).tolist()
    outputs, references = (
        [" ".join(scorer.tokenize(line)) for line in lines]
        for lines in (scorer.alignment.outputs, scorer.alignment.references)
    )
    delay_lists = (token_delays.tolist() for token_delays in delays.split_by_sentence())
    write_instances(directory, map(Instance, sources, outputs, delay_lists, references, lengths))
