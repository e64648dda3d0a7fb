"""Parse the WebSocket messages of Deepgram, AssemblyAI and OpenAI."""

from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import Field, TypeAdapter

from unflicker.common.errors import InputError
from unflicker.formats.asr.event import AsrEvent
from unflicker.formats.asr.parser import (
    IncrementalTranscript,
    JsonAsrParser,
    TimedWord,
    convert_words,
)
from unflicker.formats.jsonl import Seconds, parse_record


@dataclass
class _TypedMessage:
    type: str


_TYPED_MESSAGE = TypeAdapter(_TypedMessage)


def _create_message_error(location: str, service: str, text: str) -> InputError:
    return InputError(
        f"{location}: expected a transcript from {service}, found {text.strip()[:200]!r}."
    )


@dataclass
class _Alternative:
    transcript: str
    words: list[TimedWord] = field(default_factory=list)


@dataclass
class _Channel:
    alternatives: Annotated[list[_Alternative], Field(min_length=1)]


@dataclass
class _Results:
    channel: _Channel
    start: Seconds
    duration: Seconds
    is_final: bool = False
    speech_final: bool = False
    channel_index: list[int] = field(default_factory=list)


class DeepgramParser(JsonAsrParser):
    """`is_final` only confirms a fragment of the transcript. `speech_final` marks an endpoint."""

    _RESULTS = TypeAdapter(_Results)
    _EXAMPLE = '{"type": "Results", "channel": {"alternatives": [{"transcript": "so far"}]}, ...}'

    def __init__(self) -> None:
        super().__init__()
        self._transcript = IncrementalTranscript()
        self._audio_time, self._has_partial = 0.0, False

    def parse_object(self, location: str, text: str) -> list[AsrEvent]:
        message_type = parse_record(_TYPED_MESSAGE, location, text, self._EXAMPLE).type
        if message_type == "UtteranceEnd" and not self._has_partial:
            return [replace(self._transcript.extend("", final=True), time=self._audio_time)]
        if message_type in ("UtteranceEnd", "SpeechStarted", "Metadata", "ConfigureSuccess"):
            return []
        if message_type != "Results":
            raise _create_message_error(location, "Deepgram", text)
        results = parse_record(self._RESULTS, location, text, self._EXAMPLE)
        if any(results.channel_index[:1]):
            raise InputError(f"{location}: only channel 0 is supported. Disable `multichannel`.")
        best = results.channel.alternatives[0]
        event = (
            self._transcript.extend(f" {best.transcript}", final=results.speech_final)
            if results.is_final or results.speech_final
            else self._transcript.extend("", best.transcript)
        )
        event.time = self._audio_time = results.start + results.duration
        event.start, event.end = results.start, self._audio_time
        self._has_partial = bool(event.unconfirmed)
        return [event.with_words(convert_words(best.words))]


@dataclass
class _TurnWord(TimedWord):
    word_is_final: bool = True


@dataclass
class _Turn:
    turn_order: int
    transcript: str
    end_of_turn: bool
    turn_is_formatted: bool = False
    speaker_label: str | None = None
    words: list[_TurnWord] = field(default_factory=list)


class AssemblyAiParser(JsonAsrParser):
    """With `format_turns`, each turn ends twice. Once that is detected, the second end is used."""

    _TURN = TypeAdapter(_Turn)
    _EXAMPLE = '{"type": "Turn", "turn_order": 0, "transcript": "so far", "end_of_turn": false}'
    _NOTICE_TYPES = frozenset(
        {
            "Heartbeat",
            "LLMGatewayResponse",
            "Silence",
            "SpeakerRevision",
            "SpeechStarted",
            "Warning",
        }
    )

    def __init__(self) -> None:
        super().__init__()
        self._turn_order = -1
        self._is_open = self._formats_turns = False

    def parse_object(self, location: str, text: str) -> list[AsrEvent]:
        message_type = parse_record(_TYPED_MESSAGE, location, text, self._EXAMPLE).type
        if message_type in ("Begin", "Termination"):
            self._turn_order, self._is_open, self._formats_turns = -1, False, False
            return [AsrEvent("", final=True)]
        if message_type in self._NOTICE_TYPES:
            return []
        if message_type != "Turn":
            raise _create_message_error(location, "AssemblyAI", text)
        turn = parse_record(self._TURN, location, text, self._EXAMPLE)
        self._formats_turns |= turn.turn_is_formatted
        if turn.turn_order == self._turn_order and not self._is_open:
            return []
        final = turn.end_of_turn and (turn.turn_is_formatted or not self._formats_turns)
        event = AsrEvent(turn.transcript, final, speaker=turn.speaker_label)
        event = event.with_words(convert_words(turn.words, ticks_per_second=1000))
        if turn.words and not turn.end_of_turn and not turn.turn_is_formatted:
            # `transcript` omits the last word while that word is not final.
            event.text = " ".join(word.text for word in turn.words)
            event.unstable = int(not turn.words[-1].word_is_final)
        is_new_turn = self._is_open and turn.turn_order != self._turn_order
        self._turn_order, self._is_open = turn.turn_order, not final
        return [AsrEvent("", final=True), event] if is_new_turn else [event]


@dataclass
class _OpenAiEvent:
    type: str
    item_id: str = ""
    delta: str | None = None
    transcript: str | None = None
    audio_start_ms: Seconds | None = None
    audio_end_ms: Seconds | None = None


class OpenAiParser(JsonAsrParser):
    """Transcripts can arrive out of order, so a turn is buffered until all earlier ones end."""

    _EVENT = TypeAdapter(_OpenAiEvent)
    _TRANSCRIPTION_PREFIX = "conversation.item.input_audio_transcription."
    _EXAMPLE = f'{{"type": "{_TRANSCRIPTION_PREFIX}delta", "item_id": "item_1", "delta": "text"}}'
    # When this many turns are pending, the oldest is finalized without its complete transcript.
    _MAX_PENDING_TURNS = 4

    def __init__(self) -> None:
        super().__init__()
        self._pending_turns: dict[str, AsrEvent] = {}

    def parse_object(self, location: str, text: str) -> list[AsrEvent]:
        event = parse_record(self._EVENT, location, text, self._EXAMPLE)
        if "." not in event.type:
            raise _create_message_error(location, "OpenAI", text)
        is_input = event.type.startswith((self._TRANSCRIPTION_PREFIX, "input_audio_buffer."))
        if not is_input or not event.item_id:
            return []
        turn = self._pending_turns.setdefault(event.item_id, AsrEvent(""))
        if event.audio_start_ms is not None:
            turn.start = event.audio_start_ms / 1000
        if event.audio_end_ms is not None:
            turn.end = event.audio_end_ms / 1000
        match event.type.removeprefix(self._TRANSCRIPTION_PREFIX):
            case "delta":
                turn.text += event.delta or ""
            case "completed":
                turn.text, turn.final = event.transcript or "", True
            case "failed":
                turn.final = True
                raise _create_message_error(location, "OpenAI", text)
        return self._release_turns(self._MAX_PENDING_TURNS)

    def finish(self) -> list[AsrEvent]:
        return super().finish() + self._release_turns(1)

    def _release_turns(self, max_pending: int) -> list[AsrEvent]:
        events: list[AsrEvent] = []
        for item_id, turn in list(self._pending_turns.items()):
            if not turn.final and len(self._pending_turns) < max_pending:
                return [*events, replace(turn)] if turn.text else events
            events.append(replace(self._pending_turns.pop(item_id), final=True))
        return events
