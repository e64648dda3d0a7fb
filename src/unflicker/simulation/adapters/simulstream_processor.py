"""A simulstream speech processor that cascades Whisper ASR and the captioner."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, ClassVar

from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError
from simulstream.server.speech_processors import SAMPLE_RATE, SpeechProcessor
from simulstream.server.speech_processors.incremental_output import IncrementalOutput

from unflicker.asr.spectrogram import Samples
from unflicker.common.errors import InputError
from unflicker.formats.asr.event import AsrEvent
from unflicker.formats.jsonl import describe_validation_error
from unflicker.metrics.erasure import count_common_prefix
from unflicker.simulation.adapters.loading import load_model_and_policy
from unflicker.streaming.sentence_decoder import caption_sentences
from unflicker.text.language_tags import is_same_language
from unflicker.text.tokenization import Unit, split_display_units

_logger = logging.getLogger("unflicker")


class _Settings(BaseModel, extra="forbid"):
    type: str
    speech_chunk_size: PositiveFloat
    model: str
    policy: str | None = None
    languages: str | None = None
    recogniser: str | None = None
    threads: PositiveInt = 1
    set: dict[str, float] = {}
    # simulstream's scorers read these two keys, to detokenize the log.
    detokenizer_type: str | None = None
    latency_unit: str | None = None


def _parse_settings(config: SimpleNamespace) -> _Settings:
    fields = {k: vars(v) if isinstance(v, SimpleNamespace) else v for k, v in vars(config).items()}
    try:
        return _Settings.model_validate(fields)
    except ValidationError as error:
        raise InputError(
            f"invalid speech processor configuration: {describe_validation_error(error)}"
        ) from None


class Processor(SpeechProcessor):  # type: ignore[misc]
    """Emits words as tokens, or characters if the policy's unit is `chars`."""

    # simulstream calls `load_model` once, and then creates one processor per client.
    _cache: ClassVar[dict[str, Any]] = {}

    @classmethod
    def load_model(cls, config: SimpleNamespace) -> None:
        if repr(config) not in cls._cache:
            settings = _parse_settings(config)
            model, policy = load_model_and_policy(
                settings.model, settings.policy, settings.languages, settings.threads, settings.set
            )
            asr_config = model.configure_asr(settings.recogniser)
            asr_config.load_model()
            cls._cache[repr(config)] = model, policy, asr_config

    def __init__(self, config: SimpleNamespace) -> None:
        super().__init__(config)
        self._model, self._policy, self._asr_config = self._cache[repr(config)]
        self.clear()

    def clear(self) -> None:
        self._transcriber = self._asr_config.create_transcriber(_logger.warning)
        self._captioner = self._model.captioner(self._policy)
        self._revisable_tokens: dict[int, list[str]] = {}  # Displayed tokens, by open sentence ID.
        self._audio_seconds = 0.0

    def _validate_language(self, language: str, expected: str | None) -> None:
        if expected and not is_same_language(language, expected):
            raise InputError(
                f"the model is loaded for {','.join(self._model.languages)}, not for {language}."
            )

    def set_source_language(self, language: str) -> None:
        self._validate_language(language, self._model.source_language)
        config = replace(self._asr_config, source_language=language)
        self._transcriber = config.create_transcriber(_logger.warning)

    def set_target_language(self, language: str) -> None:
        self._validate_language(language, self._model.target_language)

    def tokens_to_string(self, tokens: list[str]) -> str:
        """Prefix each word with a space, because clients concatenate the returned strings."""
        return "".join(t if self._policy.unit is Unit.CHARS else f" {t}" for t in tokens)

    def _list_revisable_tokens(self) -> list[str]:
        return [token for _, tokens in sorted(self._revisable_tokens.items()) for token in tokens]

    def _process_events(self, events: Iterable[AsrEvent]) -> IncrementalOutput:
        captioner, previous_tokens = self._captioner, self._list_revisable_tokens()
        for event in events:
            captioner.push_event(event)
        captioner.advance_clock(self._audio_seconds)
        self._revisable_tokens |= {
            update.id: list(split_display_units(update.display or "", self._policy.unit))
            for update in caption_sentences(captioner.take_jobs())
        }
        current_tokens = self._list_revisable_tokens()
        self._revisable_tokens = {
            sentence_id: tokens
            for sentence_id, tokens in self._revisable_tokens.items()
            if sentence_id >= captioner.first_open_sentence_id
        }
        prefix_length = count_common_prefix(previous_tokens, current_tokens)
        added, deleted = current_tokens[prefix_length:], previous_tokens[prefix_length:]
        return IncrementalOutput(
            added, self.tokens_to_string(added), deleted, self.tokens_to_string(deleted)
        )

    def _flush_events(self) -> list[AsrEvent]:
        return [*self._transcriber.flush(), AsrEvent("", True, self._audio_seconds)]

    def process_chunk(self, waveform: Samples) -> IncrementalOutput:
        self._audio_seconds += len(waveform) / SAMPLE_RATE
        # Only the last chunk is short. Flush there, because simulstream 1.0 loses the deletions of
        # `end_of_stream` when it merges them with the output of a chunk that added no tokens.
        is_last = len(waveform) < int(self.speech_chunk_size * SAMPLE_RATE)
        events = list(self._transcriber.transcribe_chunk(waveform, has_backlog=is_last))
        return self._process_events(events + self._flush_events() if is_last else events)

    def end_of_stream(self) -> IncrementalOutput:
        return self._process_events(self._flush_events())
