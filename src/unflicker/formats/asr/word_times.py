"""Assignment of an event's audio times, speaker and language to the words of its text."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from unflicker.formats.asr.event import AsrEvent, Word
from unflicker.text.language_tags import parse_language
from unflicker.text.tokenization import split_words

_Span = tuple[float | None, float | None, str | None]  # Start, end and speaker.


@lru_cache(maxsize=64)
def _parse_language_code(label: str) -> str | None:
    """Return None for a label such as "auto" or "und", which names no language."""
    code = parse_language(label).code if any(map(str.isalpha, label)) else ""
    return code if len(code) in (2, 3) and code not in ("und", "mul", "unk") else None


def _split_evenly(part: Word | AsrEvent, count: int) -> list[_Span]:
    start, end = part.start, part.end
    if start is None or end is None or count < 2:
        return [(start, end, part.speaker)] * count
    times = [round(start + (end - start) * index / count, 3) for index in range(count + 1)]
    return [(start, end, part.speaker) for start, end in pairwise(times)]


def create_words(event: AsrEvent, texts: Sequence[str]) -> list[Word]:
    """Return a word for each of `texts`. Words that are timed together get equal durations."""
    spans = [
        span
        for part in event.words
        for span in _split_evenly(part, len(split_words(part.text.strip())) if part.text else 1)
    ] or _split_evenly(event, len(texts))
    language = _parse_language_code(event.language[:40]) if event.language else None
    words, arrival, count = [], event.time or 0.0, len(texts)
    for index, text in enumerate(texts):
        start, _, speaker = spans[index * len(spans) // count]
        _, end, _ = spans[((index + 1) * len(spans) - 1) // count]
        time = arrival if start is None or end is None else (start + end) / 2
        is_muted = bool(event.muted_spans) and any(a <= time < b for a, b in event.muted_spans)
        words.append(Word(text, start, end, speaker or event.speaker, language, arrival, is_muted))
    return words
