"""The clocks of a trace, which assign each update a time in source words or in seconds."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from unflicker.common.errors import InputError
from unflicker.formats.traces.segments import AudioSegment
from unflicker.formats.traces.sltev import TimedSentence
from unflicker.formats.traces.trace import Sentence
from unflicker.metrics.erasure import FloatArray, IntArray, compute_running_max
from unflicker.metrics.latency import Delays
from unflicker.text.tokenization import Unit, count_units, detect_unit

# Without rounding, a float error could put a token emitted at the end of its audio before that end.
_SECONDS_DECIMALS = 9


def detect_source_unit(sentences: Sequence[Sentence]) -> Unit:
    return detect_unit(sentence[-1].source for sentence in sentences)


def compute_word_clock(
    sentences: Sequence[Sentence], sentence_indices: IntArray
) -> FloatArray | None:
    """Return each update's source length, made non-decreasing and capped at the final length."""
    unit = detect_source_unit(sentences)
    lengths = np.array([count_units(u.source, unit) for u in chain.from_iterable(sentences)], float)
    if not lengths.any():
        return None
    final_lengths = np.array([count_units(sentence[-1].source, unit) for sentence in sentences])
    return compute_running_max(lengths, sentence_indices).clip(max=final_lengths[sentence_indices])


def compute_seconds_clock(
    sentences: Sequence[Sentence], sentence_indices: IntArray
) -> FloatArray | None:
    times = [update.time for update in chain.from_iterable(sentences)]
    if None not in times:
        return compute_running_max(np.array(times, float), sentence_indices)
    if any(time is not None for time in times):
        raise InputError('only some updates of the trace have a "time"; expected all or none.')
    return None


def compute_completion_times(
    sentences: Sequence[Sentence], arrival_times: FloatArray | None
) -> FloatArray | None:
    """Return when each update completes, given one first-in, first-out worker per document."""
    updates = list(chain.from_iterable(sentences))
    if arrival_times is None or all(update.compute_seconds is None for update in updates):
        return None
    end_times = np.empty(len(updates))
    busy_until: dict[object, float] = {}
    for index in np.argsort(arrival_times, kind="stable").tolist():
        update = updates[index]
        start_time = max(arrival_times[index], busy_until.get(update.document, -np.inf))
        end_times[index] = busy_until[update.document] = start_time + (update.compute_seconds or 0)
    return end_times


def infer_word_times(sentences: Sequence[Sentence]) -> list[list[float]] | None:
    """Return, per sentence of a timed trace, the time at which each source word was spoken."""
    word_times, unit = [], detect_source_unit(sentences)
    # An unfinished sentence has no `word_arrival_times`, but must use the same clock as the others.
    uses_arrival_times = any(sentence[-1].word_arrival_times for sentence in sentences)
    for sentence in sentences:
        last = sentence[-1]
        if not (times := list(last.word_arrival_times or ())):
            for update in sentence:
                word_count = min(count_units(update.source, unit), count_units(last.source, unit))
                time = update.time if uses_arrival_times or update.end is None else update.end
                times += [time or 0.0] * (word_count - len(times))
        word_times.append(times)
    return word_times if any(word_times) else None


@dataclass(frozen=True)
class AudioSpans:
    """The audio interval of each sentence, in seconds, for traces without source words."""

    starts: FloatArray
    durations: FloatArray
    remaining_seconds: FloatArray | None = None  # From each start to the end of its recording.

    @classmethod
    def from_segments(cls, segments: Sequence[AudioSegment]) -> "AudioSpans":
        ends = {s.recording: s.end for s in sorted(segments, key=lambda segment: segment.end)}
        rows = [(s.offset, s.duration, ends[s.recording] - s.offset) for s in segments]
        return cls(*np.array(rows).round(_SECONDS_DECIMALS).T)

    @classmethod
    def from_sentences(cls, sentences: Sequence[Sentence]) -> "AudioSpans | None":
        starts, ends = np.array([(s[-1].start, s[-1].end) for s in sentences], float).T
        durations = (ends - starts).round(_SECONDS_DECIMALS)
        return None if np.isnan(durations).any() else cls(starts, durations)

    def to_relative_delays(self, delays: Delays) -> Delays:
        """Return `delays`, which are in seconds, relative to the start of each sentence."""
        token_delays = delays.token_delays - self.starts[delays.sentence_indices]
        return Delays(token_delays.round(_SECONDS_DECIMALS), delays.output_lengths, self.durations)

    def interpolate_word_times(self, word_counts: IntArray) -> list[list[float]]:
        """Return `word_counts` evenly spaced times per span, of which the last is its end."""
        return [
            np.linspace(start, start + duration, count + 1)[1:].tolist()
            for start, duration, count in zip(self.starts, self.durations, word_counts, strict=True)
        ]


def convert_to_word_delays(delays: Delays, transcript: Sequence[TimedSentence]) -> Delays:
    """Convert `delays` from seconds to words of each token's sentence in `transcript`."""
    word_counts = [
        np.searchsorted(sentence.word_end_times, times + 1e-9, side="right")
        for sentence, times in zip(transcript, delays.split_by_sentence(), strict=True)
    ]
    source_lengths = np.array([len(sentence.word_end_times) for sentence in transcript], float)
    return Delays(np.concatenate(word_counts).astype(float), delays.output_lengths, source_lengths)


def compute_token_lags(delays: Delays, word_times: Sequence[Sequence[float]]) -> FloatArray:
    """Return, per token, the seconds since the source word at the same relative position."""
    counts = np.array([len(times) for times in word_times])
    times = np.fromiter(chain(chain.from_iterable(word_times), [np.nan]), float)
    source_lengths = counts[delays.sentence_indices]
    output_lengths = delays.output_lengths[delays.sentence_indices]
    positions = -(-(delays.positions + 1) * source_lengths // output_lengths) - 1
    indices = (np.cumsum(counts) - counts)[delays.sentence_indices] + positions
    return np.asarray(delays.token_delays - times[np.where(source_lengths > 0, indices, -1)])
