"""Formats a stream of sentences as SRT or WebVTT cues."""

from collections.abc import Iterable, Iterator

from webvtt import Caption, Timestamp

from unflicker.formats.subtitles.files import format_cue
from unflicker.formats.subtitles.layout import wrap_cue_text
from unflicker.formats.subtitles.markup import StyledText, format_markup
from unflicker.formats.subtitles.timing import CueScheduler, TimedText
from unflicker.formats.traces.trace import Update


class CueStream:
    """Times are the ASR system's audio timestamps if present, else the word arrival times."""

    def __init__(self, format_name: str, offset_seconds: float, language: str | None) -> None:
        self._format_name, self._language = format_name, language
        self._offset_seconds = offset_seconds
        self._header_lines = ["WEBVTT", ""] if format_name == "vtt" else []
        self._scheduler = CueScheduler()
        self._cue_count = 0

    def _get_timed_text(self, update: Update) -> TimedText:
        arrival_times = update.word_arrival_times or [update.time or 0.0]
        start = arrival_times[0] if update.start is None else update.start
        end = arrival_times[-1] if update.end is None else update.end
        start_ms, end_ms = (round(1000 * (time + self._offset_seconds)) for time in (start, end))
        return TimedText(
            # Only a negative offset removes cues. A negative timestamp counts as 0.
            max(0, start_ms) if self._offset_seconds >= 0 else start_ms,
            end_ms,
            " ".join(update.displayed_text.split()),
            has_audio_times=update.end is not None,
            has_new_speaker=bool(update.new_speaker),
        )

    def _format_cues(self, cues: Iterable[TimedText]) -> Iterator[str]:
        header_lines, self._header_lines = self._header_lines, []
        yield from header_lines
        for cue in cues:
            self._cue_count += 1
            text = wrap_cue_text(StyledText.from_text(cue.text), self._language)
            start, end = map(Timestamp.from_milliseconds, (cue.start_ms, cue.end_ms))
            markup = format_markup(text, self._format_name)
            yield from format_cue(
                Caption(start, end, markup, str(self._cue_count)), self._format_name
            )

    def format_sentences(self, updates: Iterable[Update]) -> Iterator[str]:
        sentences = (sentence for sentence in map(self._get_timed_text, updates) if sentence.text)
        return self._format_cues(
            [cue for sentence in sentences for cue in self._scheduler.add_sentence(sentence)]
        )

    def finish(self) -> Iterator[str]:
        return self._format_cues(self._scheduler.finish())
