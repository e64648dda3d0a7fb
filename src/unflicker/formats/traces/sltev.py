"""Reads and writes SLTev's timed transcripts (.OStt) and timed system output (.slt)."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from unflicker.common.errors import InputError
from unflicker.common.limits import MAX_SECONDS, check_word_count
from unflicker.formats.jsonl import LocatedLines, read_located_lines
from unflicker.formats.text_io import normalize_text
from unflicker.formats.traces.trace import Sentence, Trace, Update

TICKS_PER_SECOND = 100  # SLTev timestamps are in centiseconds.
TRANSCRIPT_LAYOUT = "P|C begin end text"


class TimedLine(NamedTuple):
    final: bool
    seconds: list[float]
    text: str


@dataclass
class TimedSentence:
    words: list[str]
    start: float
    word_end_times: list[float]  # End time of each word, in seconds.


def parse_timed_line(location: str, line: str, layout: str) -> TimedLine:
    time_count = len(layout.split()) - 2
    status, *fields = normalize_text(line).split(" ", time_count + 1)
    try:
        seconds = [float(field) / TICKS_PER_SECOND for field in fields[:time_count]]
    except ValueError:
        seconds = []
    if (
        status.upper() not in ("P", "C")
        or len(seconds) < time_count
        or not sum(map(abs, seconds)) <= MAX_SECONDS
    ):
        raise InputError(f"{location}: expected `{layout}`, found {line[:60]!r}.")
    text = "".join(fields[time_count:])
    check_word_count(text.count(" ") + 1, location)
    return TimedLine(status.upper() == "C", seconds, text)


def _read_sentences(lines: LocatedLines, layout: str) -> Iterator[list[TimedLine]]:
    sentence: list[TimedLine] = []
    for location, line in lines:
        sentence.append(parse_timed_line(location, line, layout))
        if sentence[-1].final:
            yield sentence
            sentence = []
    if sentence:
        raise InputError(f"{location}: the last sentence has no C line. Is the file truncated?")


def read_slt(lines: LocatedLines) -> Trace:
    sentences = [
        [
            Update(sentence_id, "", text, final, time=display_time, start=start, end=end)
            for final, (display_time, start, end), text in sentence
        ]
        for sentence_id, sentence in enumerate(
            _read_sentences(lines, "P|C display_time begin end text")
        )
    ]
    return Trace(sentences)


def read_transcript(path: Path) -> list[TimedSentence]:
    """Read a timed transcript, interpolating word times linearly between consecutive lines."""
    transcript = []
    for lines in _read_sentences(read_located_lines(path), TRANSCRIPT_LAYOUT):
        words, start = lines[-1].text.split(), lines[0].seconds[0]
        times: list[float] = []
        for line in lines:
            new_word_count = min(len(line.text.split()), len(words)) - len(times)
            previous_time = times[-1] if times else start
            duration = max(line.seconds[1] - previous_time, 0)
            times += [
                previous_time + duration * (index + 1) / new_word_count
                for index in range(new_word_count)
            ]
        transcript.append(TimedSentence(words, start, times))
    return transcript


def _format_line(update: Update, timestamps: Iterable[float | None], text: str) -> str:
    ticks = (f"{round((seconds or 0) * TICKS_PER_SECOND, 4):.15g}" for seconds in timestamps)
    return " ".join(["C" if update.final else "P", *ticks, text])


def format_slt_lines(sentence: Sentence) -> Iterator[str]:
    """Return .slt lines, omitting empty outputs, which prevent SLTev from scoring the file."""
    return (
        _format_line(update, (update.time, update.start, update.end), update.output)
        for update in sentence
        if update.output
    )


def format_transcript_lines(sentence: Sentence) -> Iterator[str]:
    return (
        _format_line(update, (update.start, update.end), update.source)
        for update in sentence
        if update.source
    )
