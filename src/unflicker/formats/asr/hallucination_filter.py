"""Removal of what is not part of the speech: non-speech tags, repetition loops and fillers."""

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise
from operator import eq

from unflicker.formats.asr.event import Word
from unflicker.text.numbers import find_number_runs
from unflicker.text.tokenization import is_sentence_terminal, normalize_word
from unflicker.text.word_lists import FILLERS

_SOUND = (
    r"(?:music|applau[sd]|laugh|chuckl|cheer|clap|cough|sigh|silence|noise|inaudible|static|beep"
    r"|unintelligible|indistinct|crosstalk|chatter|blank_audio|no[ _]speech|unk|wind|footstep"
    r"|clears throat|door (?:open|clos|slamm?)|(?:speak\w* (?:in )?(?:a )?)?foreign language"
    r"|musi[kq]|música|hudba|potlesk|aplauso|gelächter|rires|音[楽乐樂]|拍手|掌声|笑)"
    r"(?:e|e?s|ed|p?ing|ter)?"
)
_MODIFIER = r"(?:audience|crowd|background|upbeat|soft|gentle|dramatic|loud|play(?:s|ing)|blowing)"
_TAG_PATTERN = re.compile(
    rf"(?:[\[(*\uff08] ?(?:{_MODIFIER} ){{0,2}}{_SOUND}(?: (?:{_MODIFIER}|{_SOUND})){{0,2}} ?"
    r"[\])*\uff09]|<\|\w{1,30}\|>|<unk>|[\u2669-\u266c]+)[.,]*",
    re.IGNORECASE,
)
_MAX_LOOP_PHRASE_WORDS = 16
# A run is a loop if it is faster than speech or, without audio times, if it has this many copies.
_MAX_WORDS_PER_SECOND, _MIN_FAST_LOOP_WORDS, _MIN_UNTIMED_LOOP_COPIES = 9, 6, 12


def blank_non_speech_tags(text: str) -> str:
    """Replace each known tag, such as `[BLANK_AUDIO]`, with as many spaces."""
    return _TAG_PATTERN.sub(lambda match: " " * len(match[0]), text)


def _remove_tags(words: list[Word]) -> list[Word]:
    text = "".join(word.text for word in words)
    if (blanked := blank_non_speech_tags(text)) == text:
        return words
    spans = pairwise(accumulate((len(word.text) for word in words), initial=0))
    texts = (blanked[start:end].rstrip() for start, end in spans)
    return [word._replace(text=text) for word, text in zip(words, texts, strict=True) if text]


def _is_loop(run: Sequence[Word], phrase_length: int, language: str | None) -> bool:
    start, end = run[0].start, run[-1].end
    numbers = find_number_runs([word.text.strip() for word in run[:phrase_length]], language)
    if sum(number.end - number.start for number in numbers) == phrase_length:
        return False
    if start is None or end is None or end <= start:
        return len(run) >= _MIN_UNTIMED_LOOP_COPIES * phrase_length
    return len(run) >= max(_MIN_FAST_LOOP_WORDS, _MAX_WORDS_PER_SECOND * (end - start))


def _remove_loops(words: list[Word], language: str | None) -> list[Word]:
    """Keep only the first copy of each phrase that repeats more often than is plausible."""
    keys = [normalize_word(word.text) for word in words]
    removed: set[int] = set()
    max_length = (len(keys) - len(set(keys))) // 2  # Three copies have two duplicates of each word.
    for length in range(1, min(_MAX_LOOP_PHRASE_WORDS, max_length) + 1):
        for match in re.finditer(b"\1{%d,}" % (2 * length), bytes(map(eq, keys, keys[length:]))):
            start, end = match.start(), match.end() + length
            if _is_loop(words[start:end], length, language):
                # An incomplete last copy is the start of the next phrase, if anything follows.
                remainder = (end - start) % length if end < len(keys) else 0
                removed.update(range(start + length, end - remainder))
    return [word for index, word in enumerate(words) if index not in removed]


def _remove_fillers(words: list[Word], language: str | None) -> list[Word]:
    """Remove each filler with its commas. Its capital or sentence terminal moves to a neighbor."""
    result: list[Word] = []
    needs_capital = False
    for word in words:
        text = word.text.strip()
        fillers = FILLERS.get(word.language or language or "", ())
        if text.rstrip(",.?!\u2026").lower() not in fillers or text.isupper():
            if needs_capital and text.islower():
                word = word._replace(text=f" {text.capitalize()}")
            result.append(word)
            needs_capital = False
        elif not result or is_sentence_terminal(result[-1].text[-1]):
            needs_capital |= text[0].isupper()
        else:
            previous = result[-1].text
            if not text[-1].isalpha() and previous.strip(" ,"):
                is_terminal = is_sentence_terminal(text[-1]) and text[-2].isalpha()
                previous = previous.rstrip(",") + text[-1] * is_terminal
            # The filler's audio must not count as silence.
            result[-1] = result[-1]._replace(text=previous, end=word.end)
    return result


def filter_words(words: list[Word], language: str | None) -> list[Word]:
    """Return `words` without tags, loops and fillers. `language` is an ISO 639-1 code."""
    return _remove_fillers(_remove_loops(_remove_tags(words), language), language)
