"""Transcribes one speaker's windows: follows their language, and checks Whisper's output."""

from collections.abc import Callable, Iterator, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from unflicker.asr.model import Task, Transcript, WhisperAsrModel, find_repeated_ngrams
from unflicker.asr.utterances import Utterance
from unflicker.asr.windows import WhisperWord, Window, join_tokens, sum_seconds

_MAX_HOTWORD_TOKENS = 100
_MAX_NO_SPEECH_PROBABILITY = 0.6  # As in Whisper's own decoding.
_MIN_CONFIDENCE = 0.4
_MAX_REPEATED_FRACTION = 0.5  # Speakers repeat phrases too, but a loop has little else.
_MIN_CHARACTERS_PER_SECOND = 3
_MIN_SPLIT_SECONDS = 6
# Whisper often detects a speaker's accent in place of their language. The language is therefore in
# doubt only if the transcript is improbable too, and changes only if that improves the transcript.
_MAX_DOUBTFUL_LANGUAGE_PROBABILITY, _MAX_DOUBTFUL_CONFIDENCE = 0.15, 0.55
_MIN_CONFIDENCE_GAIN = 1.4
_MIN_LANGUAGE_DETECTION_SECONDS = 2


class Passage(NamedTuple):
    words: Sequence[WhisperWord]
    language: str  # Whisper's code for the language of the text.


def _compute_confidence(words: Sequence[WhisperWord]) -> float:
    """Return the geometric mean of the token probabilities, or 0 without any."""
    return geometric_mean([p + 1e-9 for word in words for p in word.probabilities]) if words else 0


def _compute_repeated_fraction(transcript: Transcript) -> float:
    tokens = join_tokens(transcript.words)
    return len(find_repeated_ngrams(tokens)) / max(1, len(tokens))


def _is_hallucinated(transcript: Transcript) -> bool:
    """Whisper answers background noise with improbable words, or with one phrase repeated."""
    return transcript.no_speech_probability > _MAX_NO_SPEECH_PROBABILITY and (
        _compute_confidence(transcript.words) < _MIN_CONFIDENCE
        or _compute_repeated_fraction(transcript) > _MAX_REPEATED_FRACTION
    )


def _is_garbled(
    utterance: Utterance, forced_words: Sequence[WhisperWord], words: Sequence[WhisperWord]
) -> bool:
    character_count = sum(len(word.text) for word in (*forced_words, *words))
    return character_count < _MIN_CHARACTERS_PER_SECOND * (utterance.end - utterance.start - 1) or (
        utterance.seconds >= _MIN_LANGUAGE_DETECTION_SECONDS
        and _compute_confidence(words) < _MIN_CONFIDENCE
    )


class SpeakerTranscriber:
    """Languages are Whisper's codes. `source_language` is the one that the translator expects.

    Without `spoken_language`, `source_language` is assumed until Whisper is confident of another.
    """

    def __init__(
        self,
        model: WhisperAsrModel,
        source_language: str | None,
        spoken_language: str | None,
        hotwords: Sequence[str],
        warn: Callable[[str], None],
    ) -> None:
        self._model, self._source_language, self._warn = model, source_language, warn
        self._follows_language = spoken_language is None and model.vocabulary.is_multilingual
        hotword_tokens = model.vocabulary.encode(f" {', '.join(hotwords)}.") if hotwords else ()
        self._task = Task("en", hotword_tokens=hotword_tokens[:_MAX_HOTWORD_TOKENS])
        self._set_language(spoken_language or source_language or "en")

    def _set_language(self, language: str) -> None:
        translates = self._source_language == "en" and language != "en"
        self._task = self._task._replace(language=language, translates=translates)

    def _create_passage(self, words: Sequence[WhisperWord]) -> Passage:
        return Passage(words, "en" if self._task.translates else self._task.language)

    def transcribe_partial(self, window: Window) -> Passage | None:
        """Return None while it is uncertain that the window has speech in the current language."""
        [transcript] = self._model.transcribe_windows([window], self._task)
        transcript = self._follow_language(window, transcript)
        is_short = sum_seconds(window.utterances) < _MIN_LANGUAGE_DETECTION_SECONDS
        if transcript.no_speech_probability > _MAX_NO_SPEECH_PROBABILITY or (
            is_short and self._is_language_uncertain(transcript)
        ):
            return None
        return self._create_passage(transcript.words)

    def transcribe_finals(self, windows: Sequence[Window]) -> Iterator[Passage]:
        """Yield a passage for each utterance that has speech, or several for a long one."""
        batch_task = self._task
        transcripts = self._model.transcribe_windows(windows, batch_task)
        for window, transcript in zip(windows, transcripts, strict=True):
            if self._task != batch_task:
                yield from self.transcribe_finals([window])
            elif len(window.utterances) > 1:
                yield from self._check_utterances(window, transcript)
            else:
                yield from self._complete_utterance(
                    window, self._follow_language(window, transcript)
                )

    def _check_utterances(self, window: Window, transcript: Transcript) -> Iterator[Passage]:
        """Repeat separately an utterance that Whisper has skipped or garbled among others."""
        is_other_language = transcript.likeliest_language != self._task.language
        is_rejected = (
            transcript.is_truncated
            or self._is_language_uncertain(transcript)
            or (is_other_language and self._is_source_language(transcript))
        )
        for utterance in window.utterances:
            forced_words, words = (
                [word for word in candidates if window.find_utterance(word) is utterance]
                for candidates in (window.forced_words, transcript.words)
            )
            # A garbled utterance may have taken words from the next, so the rest is repeated too.
            is_rejected = is_rejected or _is_garbled(utterance, forced_words, words)
            if is_rejected:
                yield from self.transcribe_finals([Window([utterance], forced_words)])
            elif not _is_hallucinated(transcript):
                yield self._create_passage(words)

    def _complete_utterance(self, window: Window, transcript: Transcript) -> Iterator[Passage]:
        """Continue a transcript that reached the token limit, from half way through its window."""
        [utterance] = window.utterances
        if transcript.is_truncated and (seconds := utterance.seconds) > _MIN_SPLIT_SECONDS:
            words, rest = window.advance(transcript.words, utterance.start + seconds / 2)
            yield self._create_passage(words)
            if utterance.seconds < seconds:
                yield from self.transcribe_finals([rest._replace(draft_words=())])
            else:
                yield self._create_passage(rest.draft_words)
        elif not _is_hallucinated(transcript):
            yield self._create_passage(transcript.words)

    def _is_language_uncertain(self, transcript: Transcript) -> bool:
        probability = transcript.language_probabilities.get(self._task.language, 0)
        return (
            self._follows_language
            and probability < _MAX_DOUBTFUL_LANGUAGE_PROBABILITY
            and _compute_confidence(transcript.words) < _MAX_DOUBTFUL_CONFIDENCE
        )

    def _is_source_language(self, transcript: Transcript) -> bool:
        return self._follows_language and transcript.likeliest_language == self._source_language

    def _is_better_language(self, language: str, window: Window, transcript: Transcript) -> bool:
        if sum_seconds(window.utterances) < _MIN_LANGUAGE_DETECTION_SECONDS:
            return False
        [trial] = self._model.transcribe_windows([Window(window.utterances)], Task(language))
        gain = _compute_confidence(trial.words) - _MIN_CONFIDENCE_GAIN * _compute_confidence(
            transcript.words
        )
        return gain > 0 and not _compute_repeated_fraction(trial)

    def _follow_language(self, window: Window, transcript: Transcript) -> Transcript:
        """Return `transcript`, or a new one if the speaker has changed language."""
        language = transcript.likeliest_language
        has_changed = language != self._task.language and (
            self._is_source_language(transcript)
            or (
                self._is_language_uncertain(transcript)
                and self._is_better_language(language, window, transcript)
            )
        )
        if not has_changed:
            return transcript
        self._set_language(language)
        if language == self._source_language:
            self._warn(f"the speaker has returned to the source language, {language}.")
        elif self._source_language:
            action = (
                "translated into English by Whisper"
                if self._task.translates
                else "shown as transcribed"
            )
            self._warn(
                f"the speaker's language is now {language}, not {self._source_language}, so this "
                f"speech is {action}. "
                f"If that is wrong, pass --spoken-language {self._source_language}."
            )
        return self._model.transcribe_windows([window._replace(draft_words=())], self._task)[0]
