"""Reads simulstream's metrics log: the tokens added to and deleted from each stream's output."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from unflicker.common.errors import InputError
from unflicker.common.limits import check_word_count
from unflicker.formats.jsonl import JSON_OBJECT, LocatedLines, Seconds, parse_record
from unflicker.formats.text_io import normalize_text
from unflicker.formats.traces.segments import get_recording_name
from unflicker.formats.traces.trace import Sentence, Trace, Update
from unflicker.text.segmentation import ends_sentence

FORMAT_MARKER_KEYS = frozenset({"model_loading_time", "metadata", "generated_tokens"})
_EXAMPLE_LINE = (
    '{"id": 0, "total_audio_processed": 2.0, "computation_time": 0.5, '
    '"generated_tokens": ["Hallo"], "deleted_tokens": []}'
)
_WORD_START_MARKER = "\u2581"
_MAX_SENTENCE_TOKENS = 200  # Output without punctuation is split at this length.


@dataclass
class Emission:
    id: int | str
    total_audio_processed: Seconds
    computation_time: Seconds
    generated_tokens: list[str]
    deleted_tokens: list[str] = field(default_factory=list)


_EMISSION_ADAPTER = TypeAdapter(Emission)


def _read_streams(lines: LocatedLines) -> dict[int | str, list[tuple[str, Emission]]]:
    """Group emissions by recording name if the names are unique, else by stream id."""
    streams: dict[int | str, list[tuple[str, Emission]]] = {}
    recording_names: dict[str, str] = {}
    for location, line in lines:
        fields = parse_record(JSON_OBJECT, location, line, _EXAMPLE_LINE)
        if "generated_tokens" in fields or not fields.keys() & FORMAT_MARKER_KEYS:
            emission = parse_record(_EMISSION_ADAPTER, location, line, _EXAMPLE_LINE)
            streams.setdefault(emission.id, []).append((location, emission))
        elif isinstance(metadata := fields.get("metadata"), dict) and "wav_name" in metadata:
            recording_names[str(fields.get("id"))] = get_recording_name(str(metadata["wav_name"]))
    named_streams = {
        recording_names.get(str(stream_id), stream_id): emissions
        for stream_id, emissions in streams.items()
    }
    return named_streams if len(named_streams) == len(streams) else streams


def _replay_emissions(
    emissions: list[tuple[str, Emission]],
) -> Iterator[tuple[Emission, int, list[str]]]:
    """Yield `(emission, retained_count, tokens)`, where `tokens` is the output after it."""
    tokens: list[str] = []
    for location, emission in emissions:
        retained_count = len(tokens) - len(emission.deleted_tokens)
        if retained_count < 0 or tokens[retained_count:] != emission.deleted_tokens:
            raise InputError(f"{location}: deleted_tokens is not a suffix of the current output.")
        tokens[retained_count:] = emission.generated_tokens
        yield emission, retained_count, tokens


def detokenize(tokens: list[str], uses_subwords: bool) -> str:
    return normalize_text(
        "".join(tokens).replace(_WORD_START_MARKER, " ") if uses_subwords else " ".join(tokens)
    )


def _find_sentence_starts(emissions: list[tuple[str, Emission]], uses_subwords: bool) -> list[int]:
    """Return the token index of each sentence start that no deletion crosses.

    The log has no sentence boundaries, and scoring a whole stream takes quadratic time. Splitting
    at these indices changes neither erasure nor delays.
    """
    crossed_boundaries: set[int] = set()
    for emission, retained_count, tokens in _replay_emissions(emissions):  # noqa: B007
        crossed_boundaries.update(
            range(retained_count + 1, retained_count + len(emission.deleted_tokens))
        )
    starts = [0]
    for index in range(1, len(tokens)):
        if index in crossed_boundaries or (
            uses_subwords and not tokens[index].startswith(_WORD_START_MARKER)
        ):
            continue
        word = detokenize(tokens[max(index - 8, 0) : index], uses_subwords).rpartition(" ")[2]
        next_word = detokenize([tokens[index]], uses_subwords)
        if index - starts[-1] >= _MAX_SENTENCE_TOKENS or ends_sentence(word, next_word):
            starts.append(index)
    return starts


def build_sentences(
    emissions: list[tuple[str, Emission]], document: int | str, split_sentences: bool = True
) -> list[Sentence]:
    uses_subwords = any(
        token.startswith(_WORD_START_MARKER)
        for _, emission in emissions
        for token in emission.generated_tokens
    )
    starts = _find_sentence_starts(emissions, uses_subwords) if split_sentences else [0]
    ends: list[int | None] = [*starts[1:], None]
    sentences: list[Sentence] = [[] for _ in starts]
    for (location, _), (emission, retained_count, tokens) in zip(
        emissions, _replay_emissions(emissions), strict=True
    ):
        first_index = bisect_right(starts, retained_count) - 1
        compute_seconds = emission.computation_time
        for index in range(first_index, max(first_index + 1, bisect_left(starts, len(tokens)))):
            sentence_tokens = tokens[starts[index] : ends[index]]
            check_word_count(len(sentence_tokens), location)
            audio_seconds, output = (
                emission.total_audio_processed,
                detokenize(sentence_tokens, uses_subwords),
            )
            sentences[index].append(
                Update(
                    0,
                    "",
                    output,
                    time=audio_seconds,
                    compute_seconds=compute_seconds,
                    document=document,
                )
            )
            compute_seconds = 0
    return sentences


def finalize_sentences(sentences: list[Sentence]) -> list[Sentence]:
    """Assign sequential ids to `sentences`, and mark the last update of each as final."""
    for sentence_id, sentence in enumerate(sentences):
        for update in sentence:
            update.id = sentence_id
        sentence[-1].final = True
    return sentences


def read_simulstream(lines: LocatedLines) -> Trace:
    streams = _read_streams(lines).items()
    return Trace(
        finalize_sentences(
            [
                sentence
                for name, emissions in streams
                for sentence in build_sentences(emissions, name)
            ]
        )
    )
