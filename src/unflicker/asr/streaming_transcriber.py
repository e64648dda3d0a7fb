"""Streaming ASR: decides which window of the audio Whisper transcribes, and when.

Live, the current window is transcribed again at intervals, as a partial hypothesis, and slides
forward once it is long. With a backlog, as in a file, there are no partials, and long windows are
transcribed in batches.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from unflicker.asr.speaker_transcriber import Passage, SpeakerTranscriber
from unflicker.asr.spectrogram import Samples
from unflicker.asr.utterances import Utterance, UtteranceSegmenter
from unflicker.asr.windows import WhisperWord, Window, sum_seconds
from unflicker.decoding.asr_protocol import SAMPLE_RATE
from unflicker.formats.asr.event import AsrEvent, Word
from unflicker.formats.asr.parser import IncrementalTranscript
from unflicker.text.tokenization import is_sentence_terminal

PARTIAL_INTERVAL_SECONDS = 1.0
_MAX_LIVE_WINDOW_SECONDS, _MAX_BACKLOG_WINDOW_SECONDS = 9, 22
# A batch is transcribed once it has this much speech, or once no speech has followed for this long.
_BATCH_SECONDS, _MAX_BATCH_SILENCE_SECONDS = 80, 20
# Words this close to the end of the audio may still change, and are not finalized.
_UNSTABLE_SECONDS = 1.5
# A shorter pause is only a breath, unless Whisper is confident that a sentence has ended.
_MAX_BREATH_SECONDS, _MIN_SENTENCE_END_PROBABILITY = 1.2, 0.6
_MAX_PARTIAL_SILENCE_SECONDS = 0.1


def _ends_sentence(words: Sequence[WhisperWord]) -> bool:
    """Whisper closes even half a sentence, but with an ellipsis or less probable last tokens."""
    return any(
        is_sentence_terminal(word.text[-1:])
        and not word.text.endswith("..")
        and math.prod(word.probabilities[-2:]) >= _MIN_SENTENCE_END_PROBABILITY
        for word in words[-1:]
    )


class StreamingTranscriber:
    """Has no clock but the audio's, and holds under two minutes of spectrogram."""

    def __init__(self, speaker: SpeakerTranscriber, mel_bins: int) -> None:
        self._speaker, self._segmenter = speaker, UtteranceSegmenter(mel_bins)
        self._batch: list[Window] = []
        self._window = Window([])  # It includes the open utterance.
        self._transcribed_until = 0.0
        self._partial: Passage | None = None  # Set if the window has ended, and this is its text.
        self._transcript = IncrementalTranscript()
        self._last_event_time = 0.0
        self._is_open = False  # An event has followed the last endpoint.

    def transcribe_chunk(self, samples: Samples, has_backlog: bool = False) -> Iterator[AsrEvent]:
        for start in range(0, len(samples), SAMPLE_RATE):
            ended = self._segmenter.push_samples(samples[start : start + SAMPLE_RATE])
            self._extend_window(ended)
            if sum_seconds(self._window.utterances) > _MAX_BACKLOG_WINDOW_SECONDS:
                yield from self._split_window()
            if self._segmenter.silence_seconds > _MAX_BATCH_SILENCE_SECONDS:
                yield from self.flush()
        if not has_backlog:
            yield from self._transcribe_batch()
            yield from self._transcribe_live()

    def flush(self) -> Iterator[AsrEvent]:
        """Finalize everything, because the audio has ended or stalled."""
        self._extend_window(self._segmenter.end_utterance())
        if self._window.utterances:
            self._move_to_batch(len(self._window.utterances))
        yield from self._transcribe_batch()
        yield from self._emit_missing_endpoint()

    def _emit_missing_endpoint(self) -> Iterator[AsrEvent]:
        if self._is_open:
            yield self._create_event(Passage((), ""), self._last_event_time, is_endpoint=True)

    def _create_event(
        self,
        finalized: Passage,
        time: float,
        partial_words: Sequence[WhisperWord] = (),
        is_endpoint: bool = False,
    ) -> AsrEvent:
        """Return an event that replaces the previous partial hypothesis."""
        confirmed, partial = (
            "".join(word.text for word in words) for words in (finalized.words, partial_words)
        )
        event = self._transcript.extend(confirmed, partial, is_endpoint)
        self._last_event_time, self._is_open = (
            max(self._last_event_time, round(time, 3)),
            not is_endpoint,
        )
        words = [*finalized.words, *partial_words]
        event = replace(event, time=self._last_event_time, language=finalized.language or None)
        return event.with_words(
            [Word(word.text, round(word.start, 3), round(word.end, 3)) for word in words]
        )

    def _extend_window(self, ended: list[Utterance]) -> None:
        utterances, open_utterance = self._window.utterances, self._segmenter.open_utterance
        added = [u for u in (*ended, open_utterance) if u and u not in utterances]
        self._window = self._window._replace(
            utterances=[*utterances, *added], is_partial=bool(open_utterance)
        )
        if added or ended:
            self._partial = None

    def _move_to_batch(self, utterance_count: int) -> None:
        window, self._partial = self._window, None
        self._batch.append(
            window._replace(utterances=window.utterances[:utterance_count], is_partial=False)
        )
        self._window = Window(window.utterances[utterance_count:], is_partial=window.is_partial)

    def _split_window(self) -> Iterator[AsrEvent]:
        """Split at the longest pause in the window's second half, or else between two words."""
        utterances = self._window.utterances
        onsets = [*(utterance.start for utterance in utterances[1:]), self._segmenter.now]

        def rate_split(count: int) -> tuple[bool, float]:
            is_late = sum_seconds(utterances[:count]) > _MAX_BACKLOG_WINDOW_SECONDS / 2
            return is_late, onsets[count - 1] - utterances[count - 1].end

        if ended_count := len(utterances) - self._window.is_partial:
            self._move_to_batch(max(range(1, ended_count + 1), key=rate_split))
        if not ended_count or sum(sum_seconds(w.utterances) for w in self._batch) > _BATCH_SECONDS:
            yield from self._transcribe_batch()
        if not ended_count:
            passages = list(self._speaker.transcribe_finals([self._window]))
            words = [word for passage in passages for word in passage.words]
            yield self._advance_window(Passage(words, passages[-1].language if passages else ""))

    def _transcribe_batch(self) -> Iterator[AsrEvent]:
        batch, self._batch = self._batch, []
        for passage in self._speaker.transcribe_finals(batch) if batch else ():
            if passage.words:
                is_endpoint = _ends_sentence(passage.words)
                yield self._create_event(passage, passage.words[-1].end, is_endpoint=is_endpoint)

    def _transcribe_live(self) -> Iterator[AsrEvent]:
        window, now = self._window, self._segmenter.now
        silence_seconds = self._segmenter.silence_seconds
        if not window.utterances:
            if silence_seconds >= _MAX_BREATH_SECONDS:
                yield from self._emit_missing_endpoint()
            return
        if window.is_partial:
            waited_seconds = now - max(self._transcribed_until, window.utterances[-1].start)
            # In a pause, a partial would only delay the transcription at the endpoint.
            if (
                waited_seconds < PARTIAL_INTERVAL_SECONDS
                or silence_seconds > _MAX_PARTIAL_SILENCE_SECONDS
            ):
                return
        elif self._partial:
            if silence_seconds >= _MAX_BREATH_SECONDS:
                yield self._finalize_window(self._partial)
            return
        self._transcribed_until = now
        passage = self._speaker.transcribe_partial(window)
        if passage is None:
            if not window.is_partial:
                yield from self.flush()
        elif not window.is_partial and _ends_sentence(passage.words):
            yield self._finalize_window(passage)
        else:
            if sum_seconds(window.utterances) > _MAX_LIVE_WINDOW_SECONDS:
                yield self._advance_window(passage)
            else:
                self._window = window._replace(draft_words=passage.words)
                yield self._create_event(passage._replace(words=()), now, passage.words)
            self._partial = (
                None if window.is_partial else passage._replace(words=self._window.draft_words)
            )

    def _finalize_window(self, passage: Passage) -> AsrEvent:
        self._window, self._partial = Window([]), None
        return self._create_event(passage, self._segmenter.now, is_endpoint=True)

    def _advance_window(self, passage: Passage) -> AsrEvent:
        stable_until = self._window.utterances[-1].end - _UNSTABLE_SECONDS
        finalized, self._window = self._window.advance(passage.words, stable_until)
        return self._create_event(
            passage._replace(words=finalized), self._segmenter.now, self._window.draft_words
        )
