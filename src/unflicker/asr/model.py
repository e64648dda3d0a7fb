"""A Whisper model: transcribes windows of utterances into timed words, with any engine."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unflicker.asr.spectrogram import normalize_frames
from unflicker.asr.windows import WhisperWord, Window, join_tokens
from unflicker.common.devices import Devices
from unflicker.common.errors import InputError
from unflicker.decoding.asr_protocol import (
    FRAMES_PER_SECOND,
    MAX_WINDOW_SECONDS,
    AsrEngine,
    AsrRequest,
    AsrResult,
)
from unflicker.models.layout import is_ctranslate2_model
from unflicker.models.vocabulary import Tokens
from unflicker.models.whisper_checkpoint import WhisperVocabulary, find_whisper_model
from unflicker.text.language_tags import parse_language
from unflicker.text.tokenization import is_unspaced

# Whisper was trained on 30 s windows. With less silence after the speech it often repeats itself.
_PADDING_SECONDS, _MIN_WINDOW_SECONDS = 2, 5
# A runaway repetition stops at this rate, which the full window doubles.
_MAX_TOKENS_PER_SECOND, _MIN_TOKEN_LIMIT = 12, 12
# The last words of a partial are guesses from part of their audio, and get no bias.
_BIAS_MASK_SECONDS = 0.5
_NGRAM_LENGTH, _MIN_NGRAM_SECONDS = 3, 0.1
# Whisper has no Serbo-Croatian, and writes Croatian in the Latin script that such models expect.
_WHISPER_LANGUAGE_CODES = {"jv": "jw", "sh": "hr"}


class Task(NamedTuple):
    language: str  # Whisper's code for the spoken language.
    translates: bool = False  # Use Whisper's own translation into English.
    hotword_tokens: Tokens = ()


class Transcript(NamedTuple):
    words: list[WhisperWord]  # After the window's forced words.
    is_truncated: bool
    no_speech_probability: float
    language_probabilities: dict[str, float]  # Of the task's language and the likeliest other.

    @property
    def likeliest_language(self) -> str:
        return max(self.language_probabilities, key=self.language_probabilities.__getitem__)


def find_repeated_ngrams(tokens: Sequence[int]) -> list[int]:
    """Return the start index of each n-gram that has occurred before."""
    first_indices: dict[Tokens, int] = {}
    return [
        index
        for index in range(len(tokens) - _NGRAM_LENGTH + 1)
        if first_indices.setdefault(tuple(tokens[index : index + _NGRAM_LENGTH]), index) < index
    ]


def _has_unspoken_repetition(request: AsrRequest, result: AsrResult) -> bool:
    """A repetition that nobody spoke has no audio of its own, so it aligns to almost no time."""
    times = result.token_times
    return any(
        times[index + _NGRAM_LENGTH] - times[index] < _MIN_NGRAM_SECONDS
        for index in find_repeated_ngrams(result.tokens)
        if index >= len(request.forced_tokens)
    )


class WhisperAsrModel:
    """Any number of transcribers may share it."""

    def __init__(self, name: str | Path, devices: Devices) -> None:
        self.name, directory = str(name), find_whisper_model(name)
        self.vocabulary = WhisperVocabulary(directory)
        self.engine: AsrEngine
        if devices.gpus or is_ctranslate2_model(directory):
            from unflicker.wrappers.whisper.engine import FasterWhisper

            self.engine = FasterWhisper(directory, self.vocabulary, devices)
        else:
            from unflicker.bias_decoder.whisper import NativeWhisper

            self.engine = NativeWhisper(directory, self.vocabulary, devices.threads)

    def get_language_code(self, language: str) -> str:
        """Return Whisper's code for `language`. Raise InputError if this model lacks it."""
        code = parse_language(language).code
        code = _WHISPER_LANGUAGE_CODES.get(code, code)
        if code not in (supported := self.vocabulary.language_tokens):
            raise InputError(
                f"the recogniser {self.name} does not support the language {language!r}, "
                f"only {', '.join(supported)}."
            )
        return code

    def transcribe_windows(self, windows: Sequence[Window], task: Task) -> list[Transcript]:
        """Encode only the audio that exists, and repeat with the full 30 s where that fails."""
        requests = [self._build_request(window, task) for window in windows]
        results = self.engine.transcribe_batch(requests)
        transcripts = []
        for window, request, result in zip(windows, requests, results, strict=True):
            if result.is_truncated or _has_unspoken_repetition(request, result):
                retry = self._build_request(window, task, uses_full_window=True)
                [result] = self.engine.transcribe_batch([retry])
            probabilities = result.first_token_probabilities
            languages = self.vocabulary.language_tokens.items()
            transcripts.append(
                Transcript(
                    list(self._build_words(window, result)),
                    result.is_truncated,
                    probabilities.get(self.vocabulary.no_speech_token, 0),
                    {task.language: 0.0}
                    | {
                        code: probabilities[token]
                        for code, token in languages
                        if token in probabilities
                    },
                )
            )
        return transcripts

    def _build_request(
        self, window: Window, task: Task, uses_full_window: bool = False
    ) -> AsrRequest:
        frames = np.concatenate([utterance.frames for utterance in window.utterances])
        seconds = len(frames) / FRAMES_PER_SECOND
        padded_seconds = min(
            max(_MIN_WINDOW_SECONDS, seconds + _PADDING_SECONDS), MAX_WINDOW_SECONDS
        )
        padded_length = (
            round(
                (MAX_WINDOW_SECONDS if uses_full_window else padded_seconds) * FRAMES_PER_SECOND / 2
            )
            * 2
        )
        forced_tokens = join_tokens(window.forced_words)
        draft_words = [
            word
            for word in window.draft_words
            if word.end <= window.draft_words[-1].end - _BIAS_MASK_SECONDS
        ]
        token_limit = _MIN_TOKEN_LIMIT + round(_MAX_TOKENS_PER_SECOND * seconds)
        return AsrRequest(
            normalize_frames(frames, padded_length),
            len(frames),
            self.vocabulary.build_context(task.hotword_tokens),
            self.vocabulary.build_task(task.language, task.translates),
            len(forced_tokens) + token_limit * (1 + uses_full_window),
            forced_tokens,
            () if uses_full_window else join_tokens(draft_words),
        )

    def _build_words(self, window: Window, result: AsrResult) -> Iterator[WhisperWord]:
        frames = np.concatenate(
            [u.first_frame + np.arange(len(u.frames)) for u in window.utterances]
        )
        indices = np.rint(np.multiply(result.token_times, FRAMES_PER_SECOND)).astype(int)
        times = (frames[indices.clip(max=len(frames) - 1)] / FRAMES_PER_SECOND).tolist()
        start = len(join_tokens(window.forced_words))
        words: list[WhisperWord] = []
        for text, token_count in self.vocabulary.decode_pieces(result.tokens[start:]):
            end = start + token_count
            if not words or text.startswith(" ") or is_unspaced(text):
                words.append(WhisperWord("", times[start], times[end], (), ()))
            word = words[-1]
            words[-1] = WhisperWord(
                word.text + text,
                word.start,
                # Whisper aligns punctuation with the pause that follows it.
                times[end] if any(map(str.isalnum, text)) else word.end,
                (*word.tokens, *result.tokens[start:end]),
                (*word.probabilities, *result.token_probabilities[start:end]),
            )
            start = end
        for word in words:
            utterance = window.find_utterance(word)
            start_time, end_time = (
                min(max(t, utterance.start), utterance.end) for t in (word.start, word.end)
            )
            yield word._replace(start=start_time, end=end_time)
