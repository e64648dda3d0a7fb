"""Reads and writes SimulEval's instances.log, the input of `--score-only` and OmniSTEval."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field, TypeAdapter

from unflicker.common.atomic_write import write_lines
from unflicker.common.errors import InputError
from unflicker.common.limits import check_word_count
from unflicker.formats.jsonl import LocatedLines, Seconds, parse_record
from unflicker.formats.text_io import normalize_text
from unflicker.formats.traces.segments import get_recording_name
from unflicker.formats.traces.simulstream import (
    Emission,
    build_sentences,
    detokenize,
    finalize_sentences,
)
from unflicker.formats.traces.trace import Sentence, Trace, Update
from unflicker.text.tokenization import Unit, split_source_units

FILE_NAMES = ("instances.log", "config.yaml")
FORMAT_MARKER_KEYS = frozenset({"prediction", "delays"})
_EXAMPLE_LINE = (
    '{"index": 0, "prediction": "Ein Mann", "delays": [1, 2], "source": "A man", '
    '"source_length": 2}'
)
_AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a")
_MS_PER_SECOND = 1000

_SourceOffset = Annotated[Seconds, Field(ge=0)]  # In words for text, milliseconds for speech.


@dataclass
class _LoggedInstance:
    prediction: str
    delays: list[_SourceOffset]
    source: str | list[str]  # For speech, a list of audio metadata that starts with the path.
    source_length: _SourceOffset
    index: int | None = None
    elapsed: list[_SourceOffset] = field(default_factory=list)
    reference: str | None = None
    prediction_spm: list[str] | None = None

    @property
    def audio_path(self) -> str | None:
        if isinstance(self.source, list):
            return "".join(self.source[:1])
        is_file = self.source.lower().endswith(_AUDIO_SUFFIXES)
        return self.source if is_file and len(self.source.split()) != self.source_length else None

    @property
    def is_character_level(self) -> bool:
        return not self.prediction_spm and len(self.prediction.split()) != len(self.delays)

    def split_tokens(self, location: str) -> list[str]:
        """Return one token per delay, with a SentencePiece marker at the start of each word."""
        tokens = self.prediction_spm or [f"\u2581{word}" for word in self.prediction.split()]
        if self.is_character_level:
            tokens = [character for word in tokens for character in (word[:2], *word[2:])]
        if len(tokens) != len(self.delays):
            raise InputError(
                f"{location}: {len(self.delays)} delays match neither the word count nor the "
                "character count of the prediction."
            )
        if any(current < previous for previous, current in pairwise(self.delays)):
            raise InputError(f"{location}: delays must be non-decreasing.")
        return tokens

    @property
    def token_counts_by_delay(self) -> dict[float, int]:
        """The number of tokens emitted up to and including each delay."""
        return {delay: count for count, delay in enumerate(self.delays, 1)}

    def build_emissions(self, location: str) -> list[Emission]:
        """Return an emission per distinct delay. `elapsed` is delay plus cumulative compute."""
        tokens = self.split_tokens(location)
        token_counts = self.token_counts_by_delay or {self.source_length: 0}
        has_elapsed = len(self.elapsed) == len(self.delays) and any(self.elapsed)
        cumulative_ms = [
            self.elapsed[count - 1] - delay if has_elapsed else 0
            for delay, count in token_counts.items()
        ]
        compute_times = (
            current - previous
            for previous, current in pairwise(accumulate(cumulative_ms, max, initial=0.0))
        )
        return [
            Emission(
                0,
                delay / _MS_PER_SECOND,
                compute_ms / _MS_PER_SECOND,
                tokens[start_index:end_index],
            )
            for delay, compute_ms, (start_index, end_index) in zip(
                token_counts, compute_times, pairwise([0, *token_counts.values()]), strict=True
            )
        ]


_INSTANCE_ADAPTER = TypeAdapter(_LoggedInstance)


@dataclass
class TraceWithReferences(Trace):
    """A trace that includes the references from its log."""

    references: list[str] | None = None


def _convert_text_instance(location: str, instance: _LoggedInstance) -> Sentence:
    source = normalize_text(str(instance.source))
    words, tokens = source.split(), instance.split_tokens(location)
    check_word_count(max(len(words), len(tokens)), location)
    if len(words) != instance.source_length:
        words = split_source_units(source, Unit.CHARS)
    if len(words) != instance.source_length or not set(instance.delays) <= set(
        range(len(words) + 1)
    ):
        raise InputError(
            f"{location}: source_length and delays must count the {len(words)} words of the "
            "source, unless the source is an audio path."
        )
    token_counts = instance.token_counts_by_delay | {len(words): len(tokens)}
    return [
        Update(0, " ".join(words[: int(delay)]), detokenize(tokens[:count], uses_subwords=True))
        for delay, count in token_counts.items()
    ]


def _convert_speech_instance(
    location: str, instance: _LoggedInstance, document: str, is_single_sentence: bool
) -> list[Sentence]:
    emissions = [(location, emission) for emission in instance.build_emissions(location)]
    sentences = build_sentences(emissions, document, split_sentences=not is_single_sentence)
    for update in (update for sentence in sentences for update in sentence):
        update.compute_seconds = update.compute_seconds if any(instance.elapsed) else None
    if is_single_sentence:
        sentences[0][-1].start, sentences[0][-1].end = 0, instance.source_length / _MS_PER_SECOND
    return sentences


def read_instances(lines: LocatedLines, long_form: bool = False) -> TraceWithReferences:
    """Read each instance as a sentence, or as a whole recording if `long_form` is true."""
    instances: dict[int, tuple[str, _LoggedInstance]] = {}
    for position, (location, line) in enumerate(lines):
        instance = parse_record(_INSTANCE_ADAPTER, location, line, _EXAMPLE_LINE)
        if (index := position if instance.index is None else instance.index) in instances:
            raise InputError(f"{location}: duplicate instance {index}. Expected one run per log.")
        instances[index] = location, instance
    sorted_instances = [instances[index] for index in sorted(instances)]
    sentences: list[Sentence] = []
    for position, (location, instance) in enumerate(sorted_instances):
        if instance.audio_path is None:
            sentences.append(_convert_text_instance(location, instance))
        else:
            document = get_recording_name(instance.audio_path) if long_form else str(position)
            sentences += _convert_speech_instance(
                location, instance, document, is_single_sentence=not long_form
            )
    references = [normalize_text(instance.reference or "") for _, instance in sorted_instances]
    header = (
        {"unit": Unit.CHARS.value}
        if any(instance.is_character_level for _, instance in sorted_instances)
        else {}
    )
    return TraceWithReferences(
        finalize_sentences(sentences),
        header,
        references if any(references) and not long_form else None,
    )


class Instance(NamedTuple):
    source: str
    prediction: str
    delays: Sequence[float]  # One per prediction token, in source words.
    reference: str
    source_length: int


def write_instances(directory: Path, instances: Iterable[Instance]) -> None:
    records = (
        {
            "index": index,
            **instance._asdict(),
            "elapsed": [0] * len(instance.delays),
            "prediction_length": len(instance.delays),
        }
        for index, instance in enumerate(instances)
    )
    log_path, config_path = (directory / name for name in FILE_NAMES)
    write_lines(log_path, (json.dumps(record, ensure_ascii=False) for record in records))
    write_lines(config_path, ["source_type: text", "target_type: text"])
