"""unflicker's trace format: every update of every sentence, as JSON Lines."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, FiniteFloat, NonNegativeInt, TypeAdapter, with_config

from unflicker.common.atomic_write import write_lines
from unflicker.common.errors import InputError
from unflicker.common.limits import MAX_LINE_WORDS, check_word_count
from unflicker.formats.jsonl import JSON_OBJECT, LocatedLines, Seconds, parse_record
from unflicker.formats.text_io import normalize_text

FORMAT = "unflicker-trace"
VERSION = 1
EXAMPLE_LINE = '{"id": 0, "source": "A man", "output": "Ein Mann", "final": false}'


# The keys of format version 1 that differ from the field names of `Update`.
_STORED_KEYS = {
    "compute_seconds": "compute",
    "word_arrival_times": "arrivals",
    "lookahead_word_count": "following",
    "probe_translations": "guesses",
}


def _get_stored_key(field_name: str) -> str:
    return _STORED_KEYS.get(field_name, field_name)


@with_config(ConfigDict(alias_generator=_get_stored_key))
@dataclass(slots=True)
class Update:
    id: int  # Sentence id.
    source: str  # Source prefix received so far.
    output: str  # Full translation of `source`, before any display policy.
    final: bool = False
    display: str | None = None  # Displayed text, if a policy was applied.
    time: Seconds | None = None  # Arrival time of the update.
    compute_seconds: Seconds | None = None  # Processing time after `time`.
    start: Seconds | None = None  # `start` and `end` delimit the audio of `source`.
    end: Seconds | None = None
    word_arrival_times: list[Seconds] | None = None  # First arrival time of each source word.
    # Number of words received after the end of the sentence, before its boundary was fixed.
    lookahead_word_count: NonNegativeInt | None = None
    document: int | str | None = None
    # For each token feature, one value per output word, and optionally one for the end of sentence.
    scores: dict[str, list[FiniteFloat]] | None = None
    # Translations of `source` extended with predicted next words.
    probe_translations: list[str] | None = None
    corrects: int | None = None  # Id of an earlier sentence that this one repeats, corrected.
    speaker: str | None = None  # The ASR system's label.
    new_speaker: bool | None = None  # The speaker or the connection has changed.
    language: str | None = None  # The language of `source`, only if it is displayed untranslated.

    @property
    def displayed_text(self) -> str:
        return self.output if self.display is None else self.display

    def to_dict(self) -> dict[str, Any]:
        return {_get_stored_key(name): getattr(self, name) for name in self.__dataclass_fields__}

    def to_json(self) -> str:
        fields = {key: value for key, value in self.to_dict().items() if value is not None}
        return json.dumps(fields, ensure_ascii=False)


# A sentence's updates in order. The last is final, unless the trace ends mid-sentence.
Sentence = list[Update]


@dataclass
class Trace:
    sentences: list[Sentence]
    header: dict[str, Any] = field(default_factory=dict)

    def save(self, path: Path | str) -> None:
        write_trace(Path(path), chain.from_iterable(self.sentences), self.header)


_UPDATE_ADAPTER = TypeAdapter(Update)


def format_header(settings: Mapping[str, Any]) -> str:
    return json.dumps({"format": FORMAT, "version": VERSION, **settings}, ensure_ascii=False)


def write_trace(path: Path | None, updates: Iterable[Update], settings: Mapping[str, Any]) -> None:
    write_lines(path, chain([format_header(settings)], map(Update.to_json, updates)))


def _read_header(lines: LocatedLines) -> tuple[dict[str, Any], LocatedLines]:
    for location, line in lines:
        header = parse_record(JSON_OBJECT, location, line, EXAMPLE_LINE)
        if "format" not in header:
            return {}, chain([(location, line)], lines)
        if (header["format"], header.get("version")) != (FORMAT, VERSION):
            raise InputError(
                f"{location}: format {header['format']!r}, version {header.get('version')!r}. "
                f"This release reads {FORMAT!r}, version {VERSION}."
            )
        # Reports repeat the header in strict JSON, which has no NaN.
        return json.loads(json.dumps(header), parse_constant=lambda _: None), lines
    return {}, lines


def _is_chronological(update: Update, previous: Update) -> bool:
    return update.time is not None and previous.time is not None and update.time >= previous.time


def read_trace(lines: LocatedLines) -> Trace:
    """Return a trace with sentences sorted by id. Their updates may be interleaved in `lines`."""
    header, lines = _read_header(lines)
    sentences: dict[int, Sentence] = {}
    last_locations: dict[int, str] = {}
    for location, line in lines:
        update = parse_record(_UPDATE_ADAPTER, location, line, EXAMPLE_LINE)
        update.source, update.output = normalize_text(update.source), normalize_text(update.output)
        if len(line) > MAX_LINE_WORDS:
            check_word_count(max(update.source.count(" "), update.output.count(" ")) + 1, location)
        sentence = sentences.setdefault(update.id, [])
        # An ASR system may reopen a sentence. Without a header or times, assume a reused id.
        is_reused = not header and sentence and not _is_chronological(update, sentence[-1])
        if is_reused and sentence[-1].final:
            raise InputError(
                f"{location}: sentence {update.id} has already had its final update. "
                "Sentence ids must be unique."
            )
        sentence.append(update)
        last_locations[update.id] = location
    # A recording may end mid-sentence, so the last non-empty sentence need not be final.
    last_id = max(
        (sentence_id for sentence_id, updates in sentences.items() if updates[-1].output), default=0
    )
    for sentence_id, sentence in sentences.items():
        if not sentence[-1].final and sentence_id < last_id:
            raise InputError(
                f"{last_locations[sentence_id]}: sentence {sentence_id} ends without "
                '"final": true. Only the last sentence may be left open.'
            )
    return Trace([sentences[sentence_id] for sentence_id in sorted(sentences)], header)
