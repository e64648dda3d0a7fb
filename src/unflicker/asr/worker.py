"""The stoppable thread that transcribes one audio source, for `stream`, `serve` and Python."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from queue import SimpleQueue
from threading import Thread
from typing import Self

import numpy as np

from unflicker.asr.backlog import AudioBacklog
from unflicker.asr.sources import AudioSource
from unflicker.asr.spectrogram import Samples
from unflicker.asr.streaming_transcriber import StreamingTranscriber
from unflicker.decoding.asr_protocol import SAMPLE_RATE
from unflicker.formats.asr.event import AsrEvent

_MIN_CHUNK_SECONDS, _MAX_CHUNK_SECONDS = 0.06, 4
_MAX_LIVE_BACKLOG_SECONDS = 1  # With more, partial hypotheses are skipped.
_STALL_SECONDS = 3  # A source that sends nothing for this long ends its utterance.
_DELAY_WARNING_SECONDS = 3
_NO_SPEECH_WARNING_SECONDS = 30


class AsrWorker:
    """Iterate over it for the events, or pass a callback to `start`.

    A file is transcribed as fast as possible. Any other source is read by a second thread, so that
    a slow transcriber delays its audio but loses none.
    """

    def __init__(
        self,
        source: AudioSource,
        transcriber: StreamingTranscriber,
        warn: Callable[[str], None],
        warn_of_delay: Callable[[str], None] | None = None,
    ) -> None:
        self.source, self._transcriber, self._warn = source, transcriber, warn
        self._warn_of_delay = warn_of_delay or warn
        self.transcribed_seconds = 0.0
        self.error: Exception | None = None  # Why the events ended before the audio did.
        self._backlog = AudioBacklog()
        self._thread: Thread | None = None
        self._is_stopping = self._has_speech = self._has_warned_of_no_speech = False
        self._received_seconds = self._reported_delay = 0.0
        self.started_at: float | None = None  # When the audio started; by default, first arrived.

    def start(self, on_event: Callable[[AsrEvent | None], object]) -> None:
        """Call `on_event` from the worker's thread with each event, and finally with None."""
        self._thread = Thread(target=self._run, args=[on_event], daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """End the audio here, and finalize its last words. A long backlog is dropped.

        Any thread or signal handler may call this.
        """
        self._is_stopping = True
        self._backlog.close()
        self.source.close()

    def join(self) -> None:
        if self._thread:
            self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.stop()
        self.join()

    def __iter__(self) -> Iterator[AsrEvent]:
        events: SimpleQueue[AsrEvent | None] = SimpleQueue()
        self.start(events.put)
        with self:
            yield from iter(events.get, None)
        if self.error:
            raise self.error

    def _run(self, on_event: Callable[[AsrEvent | None], object]) -> None:
        try:
            events = self._transcribe_file() if self.source.is_file else self._transcribe_stream()
            for event in events:
                self._has_speech |= bool(event.text)
                on_event(replace(event, time=round(max(event.time or 0, self._get_live_time()), 3)))
            if not (self._is_stopping or self.error):
                self._warn_if_no_speech()
        except Exception as error:
            self.error = error
        finally:
            self.stop()
            self._backlog.discard()
            on_event(None)

    def _read_source(self) -> Iterator[Samples]:
        """An error ends the audio, and is raised once that has been transcribed."""
        try:
            for samples in self.source:
                if self._is_stopping:
                    return
                yield samples
        except Exception as error:
            self.error = error

    def _transcribe_chunk(self, samples: Samples, has_backlog: bool) -> Iterator[AsrEvent]:
        yield from self._transcriber.transcribe_chunk(samples, has_backlog)
        self.transcribed_seconds += len(samples) / SAMPLE_RATE

    def _transcribe_file(self) -> Iterator[AsrEvent]:
        chunks, sample_count = [np.zeros(0, np.float32)], 0
        for samples in self._read_source():
            chunks.append(samples)
            if (sample_count := sample_count + len(samples)) >= _MAX_CHUNK_SECONDS * SAMPLE_RATE:
                yield from self._transcribe_chunk(np.concatenate(chunks), has_backlog=True)
                chunks, sample_count = chunks[:1], 0
        yield from self._transcribe_chunk(np.concatenate(chunks), has_backlog=True)
        yield from self._transcriber.flush()

    def _fill_backlog(self) -> None:
        try:
            for samples in self._read_source():
                self.started_at = self.started_at or time.monotonic()
                self._backlog.write(samples)
                self._received_seconds += len(samples) / SAMPLE_RATE
                self._report_delay()
        except OSError as error:
            self.error = error
        finally:
            self._backlog.close()

    def _transcribe_stream(self) -> Iterator[AsrEvent]:
        # This thread may block in the source for ever, so it is not joined.
        Thread(target=self._fill_backlog, daemon=True).start()
        backlog, is_finished = self._backlog, False
        while not is_finished:
            samples = backlog.read(_MIN_CHUNK_SECONDS, _MAX_CHUNK_SECONDS, _STALL_SECONDS)
            is_finished = backlog.is_closed and (self._is_stopping or not backlog.seconds)
            has_backlog = backlog.is_closed or backlog.seconds >= _MAX_LIVE_BACKLOG_SECONDS
            yield from self._transcribe_chunk(samples, has_backlog)
            if is_finished or len(samples) < _MIN_CHUNK_SECONDS * SAMPLE_RATE:
                yield from self._transcriber.flush()
            if not has_backlog and self._get_live_time() > _NO_SPEECH_WARNING_SECONDS:
                self._warn_if_no_speech()

    def _get_live_time(self) -> float:
        """Return the speaker's position in the audio, which advances no faster than real time."""
        elapsed_seconds = time.monotonic() - self.started_at if self.started_at else 0
        return min(self._received_seconds, elapsed_seconds)

    @property
    def delay_seconds(self) -> float:
        """How far the transcription is behind the speaker. It is 0 for a file."""
        return max(0.0, self._get_live_time() - self.transcribed_seconds)

    @property
    def delay_warning(self) -> str | None:
        if (delay := self.delay_seconds) <= _DELAY_WARNING_SECONDS:
            return None
        return (
            f"transcription is {delay:.0f} s behind the speaker. No audio is lost, but "
            "captions are late. Close other programs, choose a smaller --recogniser, "
            "or give it more --threads."
        )

    def _report_delay(self) -> None:
        """The reading thread calls this, so it works even if the transcribing thread is blocked."""
        delay = self.delay_seconds
        if delay > 2 * self._reported_delay and (warning := self.delay_warning):
            self._reported_delay = delay
            self._warn_of_delay(warning)
        elif self._reported_delay and delay < _MAX_LIVE_BACKLOG_SECONDS:
            self._reported_delay = 0
            self._warn_of_delay("transcription has caught up.")

    def _warn_if_no_speech(self) -> None:
        if not (self._has_speech or self._has_warned_of_no_speech):
            self._has_warned_of_no_speech = True
            self._warn(
                f"found no speech in {self.transcribed_seconds:.0f} s of {self.source.name}."
            )
