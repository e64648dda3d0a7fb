"""Writers of a caption stream: traces, online-text-flow events, transcripts, SRT and WebVTT."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from unflicker.common.errors import InputError
from unflicker.common.limits import MAX_SECONDS

if TYPE_CHECKING:  # Reading a subtitle file must not load pydantic.
    from unflicker.formats.traces.trace import Sentence, Update


class CaptionWriter(Protocol):
    def format_updates(
        self, updates: Sequence[Update], first_open_sentence_id: int
    ) -> Iterator[str]:
        """Return the output lines for `updates`. Ids below `first_open_sentence_id` are closed."""

    def finish(self) -> Iterator[str]:
        """Return the lines that were buffered for lookahead. Call it after the last update."""


class TraceWriter:
    def format_updates(
        self, updates: Sequence[Update], first_open_sentence_id: int
    ) -> Iterator[str]:
        return (update.to_json() for update in updates)

    def finish(self) -> Iterator[str]:
        return iter(())


class _BufferedWriter:
    """Buffers each sentence's latest update until the sentence is closed."""

    def __init__(self) -> None:
        self._latest_updates: dict[int, Update] = {}

    def _pop_closed_updates(
        self, updates: Sequence[Update], first_open_sentence_id: int
    ) -> list[Update]:
        self._latest_updates.update((update.id, update) for update in updates)
        return [
            self._latest_updates.pop(sentence_id)
            for sentence_id in sorted(self._latest_updates)
            if sentence_id < first_open_sentence_id
        ]

    def finish(self) -> Iterator[str]:
        return iter(())


class EventWriter(_BufferedWriter):
    """Writes online-text-flow events, `100n 100n+state text` for sentence n.

    The state is 1 (incoming), 10 (expected) or 100 (complete).
    """

    def format_updates(
        self, updates: Sequence[Update], first_open_sentence_id: int
    ) -> Iterator[str]:
        def format_event(update: Update, state: int) -> str:
            base = 100 * (update.id + 1)
            return f"{base} {base + state} {update.display}".strip()

        yield from (
            format_event(update, 100)
            for update in self._pop_closed_updates(updates, first_open_sentence_id)
        )
        # An event invalidates all later sentences in online-text-flow, so those are sent again.
        first_updated_id = min((update.id for update in updates), default=math.inf)
        for sentence_id, update in sorted(self._latest_updates.items()):
            if sentence_id >= first_updated_id:
                yield format_event(update, 10 if update.final else 1)


class TranscriptWriter(_BufferedWriter):
    """Writes one line per closed sentence."""

    def format_updates(
        self, updates: Sequence[Update], first_open_sentence_id: int
    ) -> Iterator[str]:
        return (
            update.displayed_text
            for update in self._pop_closed_updates(updates, first_open_sentence_id)
            if update.displayed_text
        )


class CueWriter(_BufferedWriter):
    """Writes closed sentences as subtitles in `format_name`, which is "srt" or "vtt"."""

    def __init__(self, format_name: str, offset_seconds: float, language: str | None) -> None:
        # This loads ICU and the WebVTT library, which the other writers do not need.
        from unflicker.formats.subtitles.cue_stream import CueStream

        super().__init__()
        self._stream = CueStream(format_name, offset_seconds, language)

    def format_updates(
        self, updates: Sequence[Update], first_open_sentence_id: int
    ) -> Iterator[str]:
        return self._stream.format_sentences(
            self._pop_closed_updates(updates, first_open_sentence_id)
        )

    def finish(self) -> Iterator[str]:
        return self._stream.finish()


class CorrectingWriter(_BufferedWriter):
    """Defers all output to `finish`, so that a correction replaces the sentence it corrects.

    Without audio times, it may instead be a new sentence that is similar, so both are kept.
    """

    def __init__(self, writer: CaptionWriter) -> None:
        super().__init__()
        self._writer = writer
        self._sentences: dict[int, Update] = {}  # By the id of their first version.
        self._first_ids: dict[int | None, int] = {}  # By the id of each version.

    def format_updates(
        self, updates: Sequence[Update], first_open_sentence_id: int
    ) -> Iterator[str]:
        for update in self._pop_closed_updates(updates, first_open_sentence_id):
            corrected_id = None if update.start is None else update.corrects
            first_id = self._first_ids[update.id] = self._first_ids.get(corrected_id, update.id)
            if previous := self._sentences.get(first_id):
                self._sentences[first_id] = replace(
                    update, id=first_id, new_speaker=previous.new_speaker
                )
            else:
                self._sentences[first_id] = update
        return iter(())

    def finish(self) -> Iterator[str]:
        for sentence_id, update in self._sentences.items():
            yield from self._writer.format_updates([update], sentence_id + 1)
        yield from self._writer.finish()


def create_subtitle_writer(
    format_name: str, offset_seconds: float = 0, language: str | None = None
) -> CaptionWriter:
    """Return a writer of "srt", "vtt" or "txt". `language` selects the text's base direction."""
    if not abs(offset_seconds) <= MAX_SECONDS:
        raise InputError(f"--offset is {offset_seconds}; expected seconds up to {MAX_SECONDS:g}.")
    if format_name == "txt":
        return TranscriptWriter()
    return CueWriter(format_name, offset_seconds, language)


def format_subtitles(
    sentences: Iterable[Sentence],
    format_name: str,
    offset_seconds: float = 0,
    language: str | None = None,
) -> Iterator[str]:
    """Yield the lines of `sentences` in `format_name`: "srt", "vtt" or "txt"."""
    writer = CorrectingWriter(create_subtitle_writer(format_name, offset_seconds, language))
    for sentence in sentences:
        last_update = sentence[-1]
        if not last_update.word_arrival_times and last_update.time is not None:
            last_update = replace(
                last_update, word_arrival_times=[sentence[0].time or 0.0, last_update.time]
            )
        yield from writer.format_updates([last_update], last_update.id + 1)
    yield from writer.finish()
