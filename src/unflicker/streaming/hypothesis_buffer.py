"""The current ASR hypothesis of one connection, and which of its words are already captioned."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from rapidfuzz.distance import Prefix

from unflicker.formats.asr.event import AsrEvent, Word
from unflicker.formats.asr.hallucination_filter import filter_words
from unflicker.formats.asr.word_times import create_words
from unflicker.formats.text_io import normalize_text
from unflicker.text.alignment import are_related, changes_content, map_index
from unflicker.text.tokenization import Unit, normalize_word, split_words

REVISABLE_WORDS = 100  # An ASR system may rewrite at least this many trailing words.
_MAX_WORDS, _RETAINED_WORDS = 200, 150  # A longer hypothesis is trimmed to its last words.
_MIN_COMPARABLE_WORDS = 4  # Fewer words do not show whether two hypotheses are related.
_OPEN_TAG_PATTERN = re.compile(r" [\[(][^\])]{0,24}$")


class SourceSegment(NamedTuple):
    """One state of one sentence. The fields that `Update` also has mean the same."""

    text: str
    final: bool = False
    time: float | None = None
    word_arrival_times: list[float] | None = None
    lookahead_word_count: int = 0
    start: float | None = None
    end: float | None = None
    unit: Unit | None = None  # The unit in which display rules count `text`.
    confirmed_count: int = 0  # Leading words that the ASR system will not rewrite.
    language: str | None = None
    speaker: str | None = None
    new_speaker: bool | None = None
    corrects: int | None = None


def get_texts(words: Sequence[Word]) -> list[str]:
    return [word.text for word in words]


def get_keys(words: Sequence[Word]) -> list[str]:
    return [normalize_word(word.text) for word in words]


@dataclass
class ClosedSentence:
    id: int | None  # None if the sentence must never be captioned again.
    captioned: list[str]  # The words that its caption stands for.
    words: list[Word]  # The words of the current hypothesis that are aligned with those.

    def needs_correction(self, language: str | None) -> bool:
        texts = get_texts(self.words)
        return self.id is not None and changes_content(self.captioned, texts, language)


class HypothesisBuffer:
    """Holds the filtered words in order: those of the closed `sentences`, then `open_words`.

    The last `revisable_count` of them are the current hypothesis, which each event rewrites. The
    sentence boundaries are then moved by alignment. `language` is an ISO 639-1 code.
    """

    def __init__(self, language: str | None = None) -> None:
        self._language = language
        self.sentences: list[ClosedSentence] = []
        self.open_words: list[Word] = []
        self.has_new_words = False  # In the last event.
        self._start_hypothesis()

    def _start_hypothesis(self, revisable_count: int = 0) -> None:
        self._text, self._text_offset = "", 0  # The event texts from this character on.
        self._unfiltered: list[Word] = []
        self.revisable_count, self.unstable_count = revisable_count, 0
        self.unconfirmed_count: int | None = None
        self._deferred_event: AsrEvent | None = None  # It was too short to be aligned.
        self.is_unaligned = False  # The deferred event has words that the buffer lacks.

    def apply_event(self, event: AsrEvent) -> int:
        """Apply `event`. If it starts a new hypothesis, return how many open words precede that."""
        if event.has_edit:
            return self._apply_edit(event, can_defer=not (event.final or event.muted_spans))
        self.has_new_words = False
        word_count = self.apply_deferred_event() if event.final else 0
        if event.final:
            self._start_hypothesis()
        return word_count

    def apply_deferred_event(self) -> int:
        return self._apply_edit(self._deferred_event, False) if self._deferred_event else 0

    def _apply_edit(self, event: AsrEvent, can_defer: bool) -> int:
        words = [word for sentence in self.sentences for word in sentence.words] + self.open_words
        old = words[max(0, len(words) - self.revisable_count) :]
        if earlier_count := _count_earlier_words(old, event):
            old, self._text_offset = old[earlier_count:], 0
        new, self.revisable_count = self._edit_text(event), len(old)
        same_count = Prefix.similarity(get_keys(old), get_keys(new))
        self.has_new_words = same_count < len(new)
        is_unrelated = self._is_unrelated(event, old, new, same_count)
        is_short = bool(self.open_words) and len(new) < _MIN_COMPARABLE_WORDS
        if is_unrelated and not (can_defer and is_short):
            word_count = len(self.open_words)
            self._start_hypothesis()
            return word_count + self._apply_edit(event, can_defer)

        # `new` is a version of `old[:end]`. It is truncated if it stops at one of the old words.
        end, closed_count = len(old), max(0, len(old) - len(self.open_words))
        if len(new) < end:
            end = map_index(get_texts(new), get_texts(old), len(new), self._language)
        is_truncated = end < len(old) and get_keys(new[-1:]) == get_keys(old[:end][-1:])
        if can_defer and (is_unrelated or is_truncated or (end < len(old) and end <= closed_count)):
            self._deferred_event = event
            self.is_unaligned = self.has_new_words and (is_unrelated or not self.open_words)
            return 0

        # Closed words that a final omits may be repeated at the start of the next hypothesis.
        omitted = old[end:closed_count] if is_truncated else []
        self._replace_words(words, new + omitted if new or event.is_incremental else old)
        open_tag = _OPEN_TAG_PATTERN.search(f" {self._text[-30:]}")
        self.unstable_count = len(open_tag[0].split()) if open_tag else event.unstable
        self.unconfirmed_count = event.unconfirmed
        self._deferred_event, self.is_unaligned = None, False
        if event.final:
            self._start_hypothesis(len(omitted) if new else 0)
        elif len(self._unfiltered) > _MAX_WORDS:
            self._trim_hypothesis()
        return 0

    def _edit_text(self, event: AsrEvent) -> list[Word]:
        """Apply `event` to the unfiltered text, and return the filtered words."""
        if not event.offset and len(event.text) <= self._text_offset:
            self._text_offset = 0
        self._text_offset = max(self._text_offset, event.offset - len(self._text))
        index, old = event.offset - self._text_offset, self._unfiltered
        head = self._text[: max(0, index)]
        self._text = head + event.text[max(0, -index) :]
        if index < 0 and old and (start := old[0].start) is not None:  # Skip the trimmed audio.
            event = replace(
                event, start=start, words=[w for w in event.words if (w.end or 0) > start]
            )
        texts = split_words(normalize_text(self._text))
        count = Prefix.similarity(texts, split_words(normalize_text(head))) if head else 0
        self._unfiltered = old[:count] + create_words(event, texts[count:])
        return filter_words(self._unfiltered, self._language)

    def _is_unrelated(
        self, event: AsrEvent, old: list[Word], new: list[Word], same_count: int
    ) -> bool:
        """Return whether the ASR system has started anew. Audio times decide if there are any."""
        if event.is_incremental or same_count >= min(len(old), len(new), _MIN_COMPARABLE_WORDS):
            return False
        if event.end is not None and old[0].start is not None:
            return event.end < old[0].start
        is_short = len(old) <= min(same_count + _MIN_COMPARABLE_WORDS, len(self.open_words))
        if is_short and new[0].speaker == old[-1].speaker:
            return False
        return not are_related(get_texts(old), get_texts(new[: 2 * _MAX_WORDS]), self._language)

    def _replace_words(self, words: list[Word], hypothesis: list[Word]) -> None:
        """Replace the revisable ones of `words`, and move the sentence boundaries accordingly."""
        first = len(words) - self.revisable_count
        new, self.revisable_count = words[:first] + hypothesis, len(hypothesis)
        for index in range(first, min(len(words), len(new))):
            new[index] = new[index]._replace(arrival=words[index].arrival)
        old_texts, new_texts = get_texts(words), get_texts(new)
        for sentence in self.sentences:
            count = len(sentence.words)
            end = map_index(old_texts, new_texts, count, self._language)
            sentence.words = new[:end]
            if any(word.is_muted for word in sentence.words):
                sentence.id = None
            del old_texts[:count], new_texts[:end], new[:end]
        self.open_words = new

    def _trim_hypothesis(self) -> None:
        """Finalize the oldest words, so that an event's cost is independent of the duration."""
        length = len(self._text) - len("".join(get_texts(self._unfiltered[-_RETAINED_WORDS:])))
        length = max(length, self._text.find(" ", length, length + 20))
        self._text, self._text_offset = self._text[length:], self._text_offset + length
        self._unfiltered = self._unfiltered[-len(split_words(normalize_text(self._text))) :]
        self.revisable_count = len(filter_words(self._unfiltered, self._language))
        # A rewrite of the trimmed text shifts the first retained words, which is no correction.
        for sentence in self.sentences[: self._count_sentences_before(_RETAINED_WORDS - 20) + 1]:
            sentence.id = None

    def _count_sentences_before(self, word_count: int) -> int:
        """Count the closed sentences that have none of the last `word_count` words."""
        index, word_count = len(self.sentences), word_count - len(self.open_words)
        while index and word_count > 0:
            index -= 1
            word_count -= len(self.sentences[index].words)
        return index

    def close_sentence(
        self, word_count: int, sentence_id: int | None, captioned: list[str]
    ) -> None:
        self.sentences.append(ClosedSentence(sentence_id, captioned, self.open_words[:word_count]))
        del self.open_words[:word_count]

    def find_corrections(self) -> list[ClosedSentence]:
        """Return the closed sentences whose content has changed, and drop the finalized ones."""
        corrections = [s for s in self.sentences if s.needs_correction(self._language)]
        del self.sentences[: self._count_sentences_before(self.revisable_count)]
        self.sentences = [sentence for sentence in self.sentences if sentence.words]
        return corrections

    def is_repeated_by(self, event: AsrEvent) -> bool:
        """Return whether `event` starts with this hypothesis, except perhaps for its last word."""
        old, new = get_keys(self._unfiltered), _split_keys(event.text[self._text_offset :])
        required_count = min(len(old), max(len(old) - 1, 3), 2 * _MIN_COMPARABLE_WORDS)
        return Prefix.similarity(old, new) >= max(required_count, 2)


def _split_keys(text: str) -> list[str]:
    return list(map(normalize_word, split_words(normalize_text(text[:400]))))


def _count_earlier_words(old: list[Word], event: AsrEvent) -> int:
    """Count the words that were spoken before the audio of `event`, which it does not rewrite."""
    if event.is_incremental or (start := event.start) is None:
        return 0
    count = sum(w.end is not None and ((w.start or 0) + w.end) / 2 < start for w in old)
    if not count or (count == len(old) and not old[-1].text[-1].isalnum()):
        return count
    # Audio times are inexact, so prefer an index at which the words are equal.
    keys, new_keys = get_keys(old), _split_keys(event.text)
    if count == len(old):
        return 0 if new_keys[:count] == keys else count
    matches = [index for index in range(len(old)) if keys[index : index + 2] == new_keys[:2]]
    return min(matches or [count], key=lambda index: abs(index - count))
