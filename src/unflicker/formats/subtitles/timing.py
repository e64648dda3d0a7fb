"""Schedules sentences as cues that can be read in time and stay close to the speech."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

from unflicker.formats.subtitles.layout import split_into_cues
from unflicker.text.line_breaking import measure_width

MAX_COLUMNS_PER_SECOND = 20
MIN_CUE_MS, MAX_CUE_MS = 1000, 7000
# A cue may delay those after it by MAX_DELAY_MS, if one of the next few makes up for the delay.
MAX_DELAY_MS, _MAX_DELAYED_CUES = 1000, 6


class TimedText(NamedTuple):
    start_ms: int
    end_ms: int
    text: str
    # False for arrival times, which only approximate the speech, so reading time takes precedence.
    has_audio_times: bool = True
    has_new_speaker: bool = False


def _compute_reading_ms(text: str) -> int:
    return max(MIN_CUE_MS, measure_width(text) * 1000 // MAX_COLUMNS_PER_SECOND + 1)


def _join_sentences(sentences: Sequence[TimedText]) -> str:
    """Start each speaker's turn with a dialogue dash, if there are several."""
    first, *others = sentences
    dash = "- " if any(sentence.has_new_speaker for sentence in others) else ""
    turns = (dash * sentence.has_new_speaker + sentence.text for sentence in others)
    return " ".join([dash + first.text, *turns])


def _split_sentence(sentence: TimedText) -> Iterator[TimedText]:
    """Yield the cues of `sentence`, assuming a constant speech rate."""
    texts = split_into_cues(sentence.text)
    offsets = [0, *accumulate(max(1, measure_width(text)) for text in texts)]
    duration_ms = max(0, sentence.end_ms - sentence.start_ms)
    times = (sentence.start_ms + duration_ms * offset // offsets[-1] for offset in offsets)
    for text, (start_ms, end_ms) in zip(texts, pairwise(times), strict=True):
        yield TimedText(start_ms, end_ms, text, sentence.has_audio_times)


class CueScheduler:
    """Turns a stream of sentences into non-overlapping cues.

    A cue that outlasts its speech is buffered until the sentences after it show whether it fits.
    """

    def __init__(self) -> None:
        self._short_sentences: list[TimedText] = []  # The next sentence may join these.
        self._pending_cues: deque[TimedText] = deque()  # With the times of their speech.
        self._previous_end_ms = 0

    def add_sentence(self, sentence: TimedText) -> list[TimedText]:
        """Return the cues whose times are now final."""
        group = self._short_sentences
        if group and not 0 <= sentence.start_ms - group[0].start_ms < MIN_CUE_MS:
            self._merge_short_sentences()
        group.append(sentence)
        # Pasted sentences arrive at the same time, but only short ones are quick replies.
        is_full = not sentence.has_audio_times and (
            _compute_reading_ms(" ".join(member.text for member in group)) > MIN_CUE_MS
        )
        if is_full or sentence.end_ms - group[0].start_ms >= MIN_CUE_MS:
            self._merge_short_sentences()
        return list(self._pop_cues(is_finished=False))

    def finish(self) -> list[TimedText]:
        self._merge_short_sentences()
        return list(self._pop_cues(is_finished=True))

    def _merge_short_sentences(self) -> None:
        if group := self._short_sentences:
            merged = group[0]._replace(
                end_ms=max(sentence.end_ms for sentence in group),
                text=_join_sentences(group),
            )
            # A negative offset may move a cue entirely before time 0.
            self._pending_cues.extend(
                cue for cue in _split_sentence(merged) if cue.start_ms >= 0 or cue.end_ms > 0
            )
            group.clear()

    def _can_extend_to(self, end_ms: int, is_finished: bool) -> bool | None:
        """Return whether later cues stay readable and catch up, or None until that is known."""
        later_cues = list(islice(self._pending_cues, 1, _MAX_DELAYED_CUES + 2))
        for cue in later_cues:
            if not 0 < (delay_ms := end_ms - cue.start_ms) <= MAX_DELAY_MS:
                return delay_ms <= 0
            end_ms += _compute_reading_ms(cue.text)
            if end_ms <= cue.end_ms:
                return True
        if len(later_cues) > _MAX_DELAYED_CUES:
            return False
        if is_finished or (self._short_sentences and end_ms <= self._short_sentences[0].start_ms):
            return True
        return None

    def _pop_cues(self, is_finished: bool) -> Iterator[TimedText]:
        while self._pending_cues:
            cue = self._pending_cues[0]
            start_ms = max(cue.start_ms, self._previous_end_ms)
            end_ms = max(cue.end_ms, start_ms + _compute_reading_ms(cue.text))
            if end_ms > cue.end_ms and cue.has_audio_times:
                if (can_extend := self._can_extend_to(end_ms, is_finished)) is None:
                    return
                if not can_extend:
                    end_ms = max(cue.end_ms, self._pending_cues[1].start_ms, start_ms + MIN_CUE_MS)
            self._pending_cues.popleft()
            self._previous_end_ms = min(end_ms, start_ms + MAX_CUE_MS)
            yield cue._replace(start_ms=start_ms, end_ms=self._previous_end_ms)
