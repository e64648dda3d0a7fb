"""The loops that caption a live stream of ASR events without falling behind it."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from queue import Empty, SimpleQueue
from threading import Semaphore, Thread

from unflicker.formats.asr.event import AsrEvent
from unflicker.formats.traces.trace import Update
from unflicker.streaming.captioner import Captioner
from unflicker.streaming.segmenters import SHORT_TIMEOUT_SECONDS
from unflicker.streaming.sentence_decoder import caption_sentences

_MAX_BUFFERED_EVENTS = 1024
_MAX_BACKLOG_SENTENCES = 16  # Buffered events are consumed until this many await translation.


class ReadStatus(Enum):
    TIMEOUT = auto()
    END = auto()


class BufferedEventReader:
    """Reads `source` ahead in a thread, so that a caller can peek, and wait with a timeout."""

    def __init__(self, source: Iterable[AsrEvent]) -> None:
        self._queue: SimpleQueue[AsrEvent | ReadStatus | Exception] = SimpleQueue()
        self._next: AsrEvent | ReadStatus | Exception | None = None
        self._capacity = Semaphore(_MAX_BUFFERED_EVENTS)
        self._start_time = time.monotonic()
        Thread(target=self._read_source, args=(source,), daemon=True).start()

    def _read_source(self, source: Iterable[AsrEvent]) -> None:
        try:
            for event in source:
                self._capacity.acquire()
                self._queue.put(event)
            self.stop()
        except Exception as error:
            self._queue.put(error)

    @property
    def elapsed_seconds(self) -> float:
        return round(time.monotonic() - self._start_time, 3)

    def stop(self) -> None:
        """End the stream after the buffered events. A signal handler may call this."""
        self._queue.put(ReadStatus.END)

    def peek_event(self, timeout: float | None = None) -> AsrEvent | ReadStatus:
        if self._next is None:
            try:
                self._next = self._queue.get(timeout=timeout)
            except Empty:
                return ReadStatus.TIMEOUT
        return ReadStatus.END if isinstance(self._next, Exception) else self._next

    def take_event(self, timeout: float | None = None) -> AsrEvent | ReadStatus:
        if isinstance(event := self.peek_event(timeout), AsrEvent):
            self._next = None
            self._capacity.release()
        return event

    def raise_source_error(self) -> None:
        """Raise the exception that ended `source`, if any."""
        if isinstance(self._next, Exception):
            raise self._next


def stream_responses(captioner: Captioner, reader: BufferedEventReader) -> Iterator[Update]:
    """Yield a response to every final, and to every partial whose successor is not yet buffered.

    The response to a final in mid-sentence waits for the next event, which may continue it.
    """
    while isinstance(event := reader.take_event(), AsrEvent):
        captioner.push_event(event)
        if event.final and captioner.is_awaiting_continuation:
            following = reader.peek_event(SHORT_TIMEOUT_SECONDS)
            if not isinstance(following, AsrEvent):
                captioner.end_sentence()
            elif following.time is not None:
                captioner.advance_clock(following.time)
        final, following = (
            event.final and not captioner.is_awaiting_continuation,
            reader.peek_event(0),
        )
        if following is ReadStatus.END and not event.final:  # This is the last response.
            captioner.end_sentence()
        if event.final or not isinstance(following, AsrEvent):
            response = captioner.build_response(event.text, final)
            compute_seconds = None if event.time is None else response.compute_seconds or 0.0
            yield replace(response, time=event.time, compute_seconds=compute_seconds)
    reader.raise_source_error()


def stream_updates(
    captioners: Sequence[Captioner], reader: BufferedEventReader
) -> Iterator[list[list[Update]]]:
    """Yield each captioner's changed sentences, whenever the buffered events have been consumed.

    An event without a time gets the seconds since the start. The end closes the last sentence.
    """
    now = clock_offset = 0.0  # `clock_offset` converts the reader's clock to that of the events.
    while True:
        deadline = min((d for c in captioners if (d := c.next_deadline) is not None), default=None)
        timeout = None if deadline is None else deadline - clock_offset - reader.elapsed_seconds
        event = reader.take_event(timeout and max(0, timeout))
        if event is ReadStatus.END:
            break
        if isinstance(event, AsrEvent):
            now = reader.elapsed_seconds if event.time is None else event.time
            clock_offset = now - reader.elapsed_seconds
        for captioner in captioners:
            if isinstance(event, AsrEvent):
                captioner.push_event(replace(event, time=now))
            elif deadline is not None:
                captioner.advance_clock(deadline)
        backlog = max(captioner.backlog for captioner in captioners)
        if not isinstance(reader.peek_event(0), AsrEvent) or backlog >= _MAX_BACKLOG_SENTENCES:
            yield [caption_sentences(captioner.take_jobs()) for captioner in captioners]
    for captioner in captioners:
        captioner.push_event(AsrEvent("", True, now))
    yield [caption_sentences(captioner.take_jobs()) for captioner in captioners]
    reader.raise_source_error()
