"""Transcription of audio into rooms, with one ASR worker per source and a shared model."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from unflicker.asr.config import AsrConfig
from unflicker.common.errors import InputError, UnflickerError
from unflicker.formats.asr.event import AsrEvent
from unflicker.server.limits import (
    CLIENT_TIMEOUT_SECONDS,
    MAX_AUDIO_BACKLOG_SECONDS,
    MAX_MICROPHONES,
    HttpError,
)
from unflicker.server.room import Room
from unflicker.server.rooms import TICK_SECONDS
from unflicker.server.speaker_arbiter import Speaker

if TYPE_CHECKING:
    from unflicker.asr.microphone import PcmQueue
    from unflicker.asr.sources import AudioSource

_BACKPRESSURE_SENTENCES = 16  # Events wait while their room's backlog is at least this.
_logger = logging.getLogger(__name__)


def _create_notifier(room: Room) -> Callable[[str], None]:
    """Return a function with which any thread can post a notice to `room`."""
    loop = asyncio.get_running_loop()

    def post_notice(notice: str) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(room.post_notice, notice)

    return post_notice


class _Transcription:
    """Runs an ASR worker on `source`, and forwards its events to `room`."""

    def __init__(self, config: AsrConfig, source: "AudioSource", room: Room) -> None:
        from unflicker.server.monitored_source import MonitoredSource

        self.room, self.source = room, MonitoredSource(source, room.pause_history)
        config = replace(config, hotwords=room.hotwords)
        # A delay is only logged, because `get_warnings` gives the page its current value.
        self.worker = config.create_worker(self.source, _create_notifier(room), _logger.warning)
        self._speaker = Speaker(is_prerecorded=source.is_file)
        self._events: asyncio.Queue[AsrEvent | None] = asyncio.Queue()
        room.pin_count += 1
        self.task = asyncio.create_task(self._forward_events())
        loop = asyncio.get_running_loop()
        self.worker.start(lambda event: loop.call_soon_threadsafe(self._events.put_nowait, event))

    def start_clock(self, buffered_seconds: float = 0) -> None:
        """Declare that the audio started `buffered_seconds` ago."""
        self.source.buffered_seconds = buffered_seconds
        self.source.started_at = self.worker.started_at = time.monotonic() - buffered_seconds
        self._speaker.timer.time_shift = self.room.start_audio_clock(buffered_seconds)

    @property
    def delay_seconds(self) -> float:
        return 0.0 if self.task.done() else round(self.worker.delay_seconds, 1)

    async def _forward_events(self) -> None:
        room = self.room
        while event := await self._events.get():
            while room.backlog >= _BACKPRESSURE_SENTENCES:
                await asyncio.sleep(TICK_SECONDS)
            room.push_event(self._speaker, event, self.source.get_origin(event.end or 0))
        room.arbiter.disconnect_speaker(self._speaker)
        room.pin_count -= 1


class MicrophoneInput:
    """Accepts the PCM audio of one WebSocket."""

    def __init__(self, queue: "PcmQueue", transcription: _Transcription) -> None:
        self._queue, self._transcription, self._has_started = queue, transcription, False

    def start_clock(self, buffered_seconds: float = 0) -> None:
        if self._has_started:
            raise InputError("buffered_seconds must be the first message.")
        self._has_started = True
        self._transcription.start_clock(buffered_seconds)

    def push_audio(self, pcm: bytes) -> None:
        if self._transcription.task.done():
            raise HttpError(503, "the ASR worker has stopped")
        transcribed_seconds = self._transcription.worker.transcribed_seconds
        if self._queue.pushed_seconds - transcribed_seconds > MAX_AUDIO_BACKLOG_SECONDS:
            raise HttpError(
                429, f"over the limit of {MAX_AUDIO_BACKLOG_SECONDS} seconds of buffered audio"
            )
        if not self._has_started:
            self.start_clock()
        self._queue.push(pcm)
        self._transcription.source.record_arrival(self._queue.pushed_seconds)


class AudioInputManager:
    """`source` is the server's own input: a file, a stream or the local microphone."""

    def __init__(
        self, config: AsrConfig, source: str | None = None, track: int | None = None
    ) -> None:
        self._config, self.source, self._track = config, source, track
        self._own_transcription: _Transcription | None = None  # That of `source`.
        self._transcriptions: set[_Transcription] = set()  # Those that are running.
        self._is_stopping = False

    def start_source(self, room: Room) -> None:
        """Start transcribing `source`. Raise InputError if it cannot be opened."""
        from unflicker.asr.sources import open_audio_source

        assert self.source
        source = open_audio_source(self.source, _create_notifier(room), self._track)
        self._own_transcription = self._start_transcription(source, room)
        self._own_transcription.start_clock()

    @asynccontextmanager
    async def open_microphone(self, room: Room, sample_rate: int) -> AsyncIterator[MicrophoneInput]:
        """Audio that is buffered at exit is still transcribed."""
        await asyncio.to_thread(self._config.load_model)
        from unflicker.asr.microphone import PcmQueue

        if len(self._transcriptions - {self._own_transcription}) >= MAX_MICROPHONES:
            raise HttpError(503, f"at the limit of {MAX_MICROPHONES} microphones")
        queue = PcmQueue(sample_rate)
        try:
            yield MicrophoneInput(queue, self._start_transcription(queue, room))
        finally:
            queue.close()

    def _start_transcription(self, source: "AudioSource", room: Room) -> _Transcription:
        self._transcriptions.add(transcription := _Transcription(self._config, source, room))
        transcription.task.add_done_callback(lambda _: self._report_end(transcription))
        return transcription

    def _report_end(self, transcription: _Transcription) -> None:
        self._transcriptions.remove(transcription)
        room, is_own = transcription.room, transcription is self._own_transcription
        if error := transcription.worker.error:
            cause = error if isinstance(error, UnflickerError) else repr(error)
            room.post_notice(f"Audio input has stopped: {cause}", is_permanent=is_own)
        elif is_own and not self._is_stopping:
            room.post_notice("--audio has ended.", is_permanent=True)

    def get_status(self, room: Room | None) -> dict[str, Any] | None:
        """Return the state of the server's own input, if `room` has it."""
        if not (own := self._own_transcription) or own.room is not room:
            return None
        is_active = not own.task.done()
        return {
            "name": own.source.name,
            "active": is_active,
            "level": round(min(1.0, own.source.peak_level), 3) if is_active else 0.0,
            "delay_seconds": own.delay_seconds,
        }

    def get_warnings(self, room: Room) -> list[str]:
        workers = (t.worker for t in self._transcriptions if t.room is room and not t.task.done())
        slowest = max(workers, key=lambda worker: worker.delay_seconds, default=None)
        return [warning] if slowest and (warning := slowest.delay_warning) else []

    async def shutdown(self) -> None:
        """Stop all sources, after some time for transcribing the buffered microphone audio."""
        self._is_stopping = True
        if self._own_transcription:
            self._own_transcription.worker.stop()
        for transcription in self._transcriptions:
            transcription.source.close()
        if tasks := [transcription.task for transcription in self._transcriptions]:
            await asyncio.wait(tasks, timeout=CLIENT_TIMEOUT_SECONDS)
        for transcription in list(self._transcriptions):
            transcription.task.cancel()
            transcription.worker.stop()
            await asyncio.to_thread(transcription.worker.join)
