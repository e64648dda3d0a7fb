"""Continuation of speech across a restart, without repeating or losing words."""

import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from unflicker.formats.asr.event import AsrEvent
from unflicker.formats.traces.trace import Update
from unflicker.server.speech_time import MUTE_ALL
from unflicker.text.tokenization import normalize_word, split_words

_MAX_CHECKSUM_WORDS = 8


def _compute_checksum(words: Sequence[str], word_count: int) -> int:
    """Cover the first few of `word_count` words. The last of four or more may be an ASR error."""
    prefix = words[: min(word_count - (word_count >= 4), _MAX_CHECKSUM_WORDS)]
    return zlib.crc32(" ".join(map(normalize_word, prefix)).encode()) & 0xFFFF


def summarize_hypothesis(event: AsrEvent, transcript: dict[int, Update]) -> tuple[int, int] | None:
    """Return how many words of a partial `transcript` covers, and a checksum of the first ones.

    The text itself is not stored, because it may have been spoken in a pause.
    """
    last = next(reversed(transcript.values()), None)
    lookahead_count = (last.lookahead_word_count or 0) if last else 0
    words = split_words(event.text)
    word_count = len(words) - event.unstable - lookahead_count
    return (
        None
        if event.final or word_count < 1
        else (word_count, _compute_checksum(words, word_count))
    )


def find_repeated_prefix(event: AsrEvent, summary: tuple[int, int]) -> AsrEvent | None:
    """Return a muted event with the words of the summarized hypothesis, if `event` repeats them."""
    words, (word_count, checksum) = split_words(event.text), summary
    if _compute_checksum(words, word_count) != checksum:
        return None
    text = "".join(words[:word_count]).lstrip()
    return AsrEvent(
        text, offset=event.offset, is_incremental=event.is_incremental, muted_spans=MUTE_ALL
    )


def find_untranslated_text(
    transcript: Sequence[Update], translations: Sequence[Update]
) -> Iterator[AsrEvent]:
    """Yield a final event for each part of `transcript` that follows `translations`."""
    index = 0  # In the concatenated sources of `transcript`.
    if last := next((update for update in reversed(translations) if update.source), None):
        arrived = (u for u in transcript if min(u.word_arrival_times or [0]) <= (last.time or 0))
        index = "".join(f"{u.source} " for u in arrived).rfind(last.source)
        if index < 0:
            return
        index += len(last.source)
    for update in transcript:
        text, index = update.source[max(0, index) :], index - len(update.source) - 1
        if len(text) < len(update.source):
            text, update = re.sub(r"^\W+", "", text), replace(update, start=None, end=None)
        if text:
            time = max(update.word_arrival_times or [update.time or 0])
            yield AsrEvent(text, True, time, update.start, update.end, language=update.language)
