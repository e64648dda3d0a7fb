"""Where the first sentence of a live transcript ends."""

from collections.abc import Sequence
from itertools import accumulate

from unflicker.formats.asr.event import Word
from unflicker.text.segmentation import find_sentence_ends
from unflicker.text.tokenization import normalize_word
from unflicker.text.word_lists import CONJUNCTIONS

# A shorter gap between the audio times of two words is a breath. The second limit applies if the
# ASR system writes capitals, and the word after the gap has none.
_MIN_SILENCE_SECONDS, _MIN_MID_SENTENCE_SILENCE_SECONDS = 1.5, 3.0
# A sentence is cut at the first clause boundary after the soft limit, or else at the hard limit.
_MIN_CLAUSE_WORDS, _SOFT_LIMIT_WORDS, _HARD_LIMIT_WORDS = 6, 40, 60
_UNSPACED_LETTER_WEIGHT = 0.4  # In words.
MAX_SENTENCE_WORDS = 200  # Exceeds the hard limit in every script.
_CLAUSE_MARKS = tuple(",;:\u2013\u2014\u060c\u3001\uff0c\uff1b")


def _is_forced_boundary(first: Word, previous: Word, word: Word) -> bool:
    """Return whether a silence or a change of label separates `previous` from `word`."""
    gap = 0 if previous.end is None or word.start is None else word.start - previous.end
    if gap >= _MIN_SILENCE_SECONDS and (first.text.islower() or not word.text.islower()):
        return True
    return (
        gap >= _MIN_MID_SENTENCE_SILENCE_SECONDS
        or previous.is_muted != word.is_muted
        or (word.speaker is not None and previous.speaker not in (None, word.speaker))
        or (word.language is not None and previous.language not in (None, word.language))
    )


def find_first_boundary(
    words: Sequence[Word], language: str | None, min_index: int = 1, is_complete: bool = False
) -> tuple[int, int]:
    """Return the end index of the first sentence, and how many words must follow it.

    The index is at least `min_index`, and is `len(words)` if there is no boundary. `is_complete`
    states that the last of `words` ends a sentence.
    """
    words, min_index = words[: min_index + MAX_SENTENCE_WORDS], max(1, min_index)
    texts, language = [word.text for word in words], (words and words[0].language) or language
    end = next((i for i in find_sentence_ends(texts, language) if i >= min_index), len(words))
    forced = (
        i for i in range(min_index, end) if _is_forced_boundary(words[0], words[i - 1], words[i])
    )
    if (end := next(forced, end)) <= _SOFT_LIMIT_WORDS:
        return end, 1
    lengths = list(accumulate(1 if t[0] == " " else _UNSPACED_LETTER_WEIGHT for t in texts[:end]))
    conjunctions = CONJUNCTIONS.get(language or "en", ())
    last_index = end - _MIN_CLAUSE_WORDS if is_complete or end < len(words) else end - 1
    for index in range(max(min_index, _SOFT_LIMIT_WORDS), last_index + 1):
        is_clause_boundary = (
            texts[index - 1].endswith(_CLAUSE_MARKS) or normalize_word(texts[index]) in conjunctions
        )
        if lengths[index - 1] >= (_SOFT_LIMIT_WORDS if is_clause_boundary else _HARD_LIMIT_WORDS):
            return index, _MIN_CLAUSE_WORDS
    return end, 1
