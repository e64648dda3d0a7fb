"""Segmentation of ASR events into sentences, for revisable and for append-only captions."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from enum import Enum, auto
from statistics import median

from unflicker.formats.asr.event import AsrEvent, Word
from unflicker.streaming.hypothesis_buffer import (
    REVISABLE_WORDS,
    ClosedSentence,
    HypothesisBuffer,
    SourceSegment,
    get_texts,
)
from unflicker.streaming.policies.config import Policy
from unflicker.streaming.sentence_boundaries import MAX_SENTENCE_WORDS, find_first_boundary
from unflicker.text.alignment import changes_negation_or_number, map_index
from unflicker.text.language_tags import parse_language
from unflicker.text.numbers import find_number_runs
from unflicker.text.segmentation import ends_sentence
from unflicker.text.tokenization import (
    is_sentence_terminal,
    normalize_word,
    split_words,
    strip_sentence_terminals,
)

SHORT_TIMEOUT_SECONDS, _LONG_TIMEOUT_SECONDS = 2.0, 6.0
_MIN_SENTENCE_WORDS = 4  # If a shorter one continues after a timeout, it is repeated.
_MIN_REPEAT_INTERVAL_SECONDS = 0.5  # After this, an unchanged hypothesis is a new observation.
_RECONNECT_WINDOW_SECONDS, _MAX_IDLE_CONNECTIONS = 60.0, 64


class Segmenter(ABC):
    """Queues the latest state of each changed sentence. `lookahead` words confirm a boundary."""

    def __init__(self, lookahead: int = 1, language: str | None = None) -> None:
        self._lookahead = lookahead
        self._language = parse_language(language).code if language else None
        self._buffer, self._connection = HypothesisBuffer(self._language), 0
        self._idle_buffers: dict[int, tuple[HypothesisBuffer, float]] = {}  # With the last use.
        self._time: float | None = None
        self.next_deadline: float | None = None
        self._next_id = 0  # The id of the first sentence that is not closed.
        self._open_states: dict[int, SourceSegment] = {}  # The latest state of each open sentence.
        self.queue: dict[int, SourceSegment] = {}
        self._last_speaker: str | None = None
        self._is_new_connection = False

    @property
    def first_open_sentence_id(self) -> int:
        return min([self._next_id, *self.queue])

    def take_segments(self, max_count: int | None = None) -> dict[int, SourceSegment]:
        return {key: self.queue.pop(key) for key in sorted(self.queue)[:max_count]}

    def advance_clock(self, now: float | None) -> None:
        if self.next_deadline is not None and now is not None and now >= self.next_deadline:
            self._time, self.next_deadline = self.next_deadline, None
            self._apply_timeout()

    def _apply_timeout(self) -> None:
        self.end_sentence()

    def push_event(self, event: AsrEvent) -> None:
        if event.end is None:  # Otherwise the audio times show whether there was silence.
            self.advance_clock(event.time)
        if event.connection != self._connection and event.text.strip():
            self._switch_connection(event)
        if event.connection == self._connection:
            self._time = event.time
            self._apply_event(event)
        elif event.final:
            self._idle_buffers.pop(event.connection, None)

    @abstractmethod
    def _apply_event(self, event: AsrEvent) -> None: ...

    def _switch_connection(self, event: AsrEvent) -> None:
        """Select the connection's buffer. A reconnect gets a copy of the one that it repeats."""
        previous, idle = self._buffer, self._idle_buffers
        if previous.revisable_count:
            idle[self._connection] = previous, self._time or 0
        self.end_sentence(event.time)
        since = (event.time or 0) - _RECONNECT_WINDOW_SECONDS
        repeated = (b for b, t in reversed(idle.values()) if t > since and b.is_repeated_by(event))
        buffer = idle.pop(event.connection)[0] if event.connection in idle else next(repeated, None)
        self._buffer = deepcopy(buffer) or HypothesisBuffer(self._language)
        self._idle_buffers = dict(list(idle.items())[-_MAX_IDLE_CONNECTIONS:])
        self._connection = event.connection
        self._is_new_connection |= self._next_id > 0 and buffer is not previous

    def end_sentence(self, time: float | None = None) -> None:
        self._time = self._time if time is None else time
        if self._buffer.is_unaligned:
            self._close_words(self._buffer.apply_deferred_event())
        self._close_words(len(self._buffer.open_words))
        while self._open_states:  # The words of these sentences have been deleted or merged.
            self._close_sentence(0)
        self._queue_corrections()

    def _close_words(self, count: int) -> None:
        """Close the first `count` open words, and also all words up to the last muted one."""
        words = self._buffer.open_words
        count = max([count, *(index + 1 for index, word in enumerate(words) if word.is_muted)])
        while count:
            end, _ = find_first_boundary(words[:count], self._language, self._get_min_index(), True)
            self._close_sentence(end)
            count -= end

    def _get_min_index(self) -> int:
        return 1

    def _close_sentence(self, word_count: int, captioned: list[str] | None = None) -> None:
        words = [word for word in self._buffer.open_words[:word_count] if not word.is_muted]
        sentence_id = self._next_id if len(words) == word_count else None
        self._buffer.close_sentence(word_count, sentence_id, captioned or get_texts(words))
        if words or self._open_states:
            self._queue_state(self._next_id, self._create_segment(words, final=True))
            self._open_states.pop(self._next_id, None)
            self._last_speaker = (words and words[-1].speaker) or self._last_speaker
            self._next_id, self._is_new_connection = self._next_id + 1, False

    def _queue_corrections(self) -> None:
        """Append each rewritten sentence whole. No sentence may be open."""
        for sentence in self._buffer.find_corrections():
            segment = self._create_segment(sentence.words, final=True)
            self.queue[self._next_id] = segment._replace(corrects=sentence.id, new_speaker=None)
            sentence.id, sentence.captioned = self._next_id, get_texts(sentence.words)
            self._next_id += 1

    def _create_segment(
        self, words: Sequence[Word], final: bool, previous_word: Word | None = None
    ) -> SourceSegment:
        first, last = (words[0], words[-1]) if words else (Word(""), Word(""))
        previous_speaker = previous_word.speaker if previous_word else self._last_speaker
        is_new_speaker = len({previous_speaker, first.speaker} - {None}) > 1
        return SourceSegment(
            "".join(get_texts(words)).strip(),
            final,
            self._time,
            [word.arrival for word in words] if final and self._time is not None else None,
            start=first.start,
            end=last.end,
            language=first.language,
            speaker=first.speaker,
            new_speaker=is_new_speaker or (self._is_new_connection and not previous_word) or None,
        )

    def _queue_state(
        self, sentence_id: int, segment: SourceSegment, is_forced: bool = False
    ) -> None:
        """Queue `segment` as the state of an open sentence, if that has changed."""
        old, new = (
            (state.text, state.final, state.lookahead_word_count, state.language)
            for state in (self._open_states.get(sentence_id, SourceSegment("")), segment)
        )
        if old != new or is_forced:
            self._open_states[sentence_id] = self.queue[sentence_id] = segment


class RevisableSegmenter(Segmenter):
    """Segments the revisable words anew at each event, so a final sentence may change again."""

    def _apply_event(self, event: AsrEvent) -> None:
        self._close_words(self._buffer.apply_event(event))
        if event.final:
            self.end_sentence()
        index = start = 0
        while start < len(words := self._buffer.open_words):
            window = words[start : start + MAX_SENTENCE_WORDS]
            length, min_following = find_first_boundary(window, self._language)
            end, following = start + length, len(words) - start - length
            if not start and following > REVISABLE_WORDS + self._lookahead:
                self._close_sentence(end)
                continue
            final = following >= max(min_following, self._lookahead)
            segment = self._create_segment(
                window[:length], final, words[start - 1] if start else None
            )
            segment = segment._replace(lookahead_word_count=0 if final else following)
            self._queue_state(self._next_id + index, segment)
            index, start = index + 1, end if final else len(words)
        for merged_id in list(self._open_states)[index:]:
            self._queue_state(merged_id, self._create_segment([], final=True))


class State(Enum):
    IDLE = auto()
    OPEN = auto()
    AWAITING_SILENCE = auto()
    AWAITING_CONTINUATION = auto()
    AWAITING_ALIGNMENT = auto()


class AppendOnlySegmenter(Segmenter):
    """Has one open sentence at a time. A closed sentence is only ever repeated as a correction.

    | input                                   | action              | next state            |
    |-----------------------------------------|---------------------|-----------------------|
    | partial                                 | close at boundaries | OPEN                  |
    | partial that ends with a terminal (1)   | close at boundaries | AWAITING_SILENCE      |
    | partial that is too short to be aligned | defer it            | AWAITING_ALIGNMENT    |
    | final in mid-sentence (2)               | close at boundaries | AWAITING_CONTINUATION |
    | other final, or `end_sentence()`        | close all words     | IDLE                  |
    | deadline, in an AWAITING state          | close all words     | IDLE                  |
    | deadline, in OPEN                       | queue it again      | OPEN                  |
    | rewrite of a closed sentence's end      | reopen it           | as above              |

    (1) Unless the ASR system is going to confirm it. (2) Only if it writes capitals or terminals.
    With `is_recording`, only closed sentences are queued, and no deadline applies to timed words.
    """

    def __init__(
        self, lookahead: int = 1, language: str | None = None, is_recording: bool = False
    ) -> None:
        super().__init__(REVISABLE_WORDS if is_recording else lookahead, language)
        self._is_recording, self.state = is_recording, State.IDLE
        self._changed_at: float | None = None
        self._intervals: deque[float] = deque(maxlen=9)  # Between changes of an open sentence.
        self._has_terminals = self._has_finals = self._has_partials = False
        self._reset_sentence()

    def _reset_sentence(self) -> None:
        self._committed: list[str] = []  # The open sentence's words when they were committed.
        self._decoding: list[str] = []  # Its words that are being translated.
        self._reopened = ClosedSentence(None, [], [])  # Its earlier version.

    def record_progress(self, sentence_id: int, text: str, committed_count: int | None) -> None:
        """Record how many words of `text` are committed. None means that it is being translated."""
        if sentence_id == self._next_id:
            texts = split_words(text)
            self._decoding = texts if committed_count is None else []
            self._committed += texts[self._map_end(self._committed, texts) : committed_count or 0]

    def _map_end(self, prefix: list[str], texts: list[str]) -> int:
        return map_index(prefix, texts, len(prefix), self._language)

    def _get_min_index(self) -> int:
        """A boundary among captioned words would have the words after it translated twice."""
        prefix = max(self._decoding, self._committed, get_texts(self._reopened.words), key=len)
        return self._map_end(prefix, get_texts(self._buffer.open_words[: 2 * len(prefix) + 10]))

    def _apply_event(self, event: AsrEvent) -> None:
        buffer, has_text = self._buffer, bool(event.text.strip())
        old_count = len(buffer.open_words)
        complete_count = buffer.apply_event(event)
        is_unpunctuated_end = self.state is State.AWAITING_CONTINUATION and not self._has_terminals
        if is_unpunctuated_end and _is_capitalized(buffer.open_words[old_count:]):
            complete_count = old_count
        self._has_terminals = self._has_terminals or any(
            is_sentence_terminal(word.text[-1]) for word in buffer.open_words
        )
        self._has_finals |= event.final
        self._has_partials |= has_text and not event.final
        self._close_words(complete_count)
        is_continued = self._reopen_sentence(event.final) or self.state is not State.IDLE
        if (event.final or buffer.has_new_words) and event.time is not None:
            if is_continued and self._changed_at is not None:
                self._intervals.append(event.time - self._changed_at)
            self._changed_at = event.time
        self._close_at_boundaries(self._lookahead)
        self.state = self._get_next_state(event.final, has_text)
        self.next_deadline = self._compute_deadline()
        if self.state is State.IDLE:
            self.end_sentence()

    def _apply_timeout(self) -> None:
        if self.state is State.OPEN:
            self._close_at_boundaries(lookahead=1)
        else:
            self.end_sentence()

    def _reopen_sentence(self, is_final: bool) -> bool:
        """Reopen the last sentence if it was closed too early. Return whether it only grew."""
        buffer = self._buffer
        last = buffer.sentences[-1] if buffer.sentences else self._reopened
        is_captioned = self._committed or self._decoding or self._reopened.words
        if is_captioned or last.id is None or not (last.words and last.captioned):
            return False
        old_word, word = last.captioned[-1], last.words[-1].text
        has_lost_terminal = is_sentence_terminal(old_word[-1]) and word[-1].isalnum()
        if normalize_word(old_word) == normalize_word(word):
            is_too_early = has_lost_terminal and len(last.words) < _MIN_SENTENCE_WORDS
        else:
            is_too_early = has_lost_terminal or last.needs_correction(self._language)
        is_too_early = (is_too_early and not self._open_states) or (has_lost_terminal and is_final)
        if not (is_too_early and buffer.open_words):
            return False
        self._reopened = buffer.sentences.pop()
        buffer.open_words[:0] = last.words
        return get_texts(last.words[:-1]) == last.captioned[:-1]

    def _get_next_state(self, is_final: bool, has_text: bool) -> State:
        buffer, words = self._buffer, self._buffer.open_words
        if buffer.is_unaligned:
            return State.AWAITING_ALIGNMENT
        if not words:
            return State.IDLE
        last_word = words[-1].text.strip()
        has_terminal = ends_sentence(last_word, "", words[-1].language or self._language)
        has_terminal &= not last_word.endswith(("...", "\u2026"))
        if is_final:
            marks_sentences = self._has_terminals or _is_capitalized(words)
            is_mid_sentence = has_text and marks_sentences and not has_terminal
            return State.AWAITING_CONTINUATION if is_mid_sentence else State.IDLE
        if self.state is State.AWAITING_CONTINUATION and not buffer.revisable_count:
            return self.state
        is_terminated = has_terminal and not buffer.unconfirmed_count
        return State.AWAITING_SILENCE if is_terminated else State.OPEN

    def _compute_deadline(self) -> float | None:
        is_timed = any(word.end is not None for word in self._buffer.open_words[-1:])
        awaits_confirmation = self.state is State.OPEN and self._buffer.unconfirmed_count
        if self._changed_at is None or awaits_confirmation or (is_timed and self._is_recording):
            return None
        # Until the rate of timed partials is known, their absence may be a slow ASR system.
        is_long = is_timed and not (self._has_partials and self._intervals)
        is_long |= self.state is State.AWAITING_SILENCE and self._has_finals
        timeout = _LONG_TIMEOUT_SECONDS if is_long else SHORT_TIMEOUT_SECONDS
        timeout = min(max(timeout, 1.5 * median(self._intervals or [0])), 3 * timeout)
        return round(max(self._changed_at + timeout, self._time or 0), 3)

    def _close_at_boundaries(self, lookahead: int) -> None:
        """Close each sentence whose boundary is confirmed, and queue the state of the next."""
        buffer = self._buffer
        while (stable_count := len(buffer.open_words) - buffer.unstable_count) > 0:
            min_index = self._get_min_index()
            words = buffer.open_words[: min(stable_count, min_index + MAX_SENTENCE_WORDS)]
            end, min_following = find_first_boundary(words, self._language, min_index)
            following, unconfirmed = stable_count - end, buffer.unconfirmed_count
            revisable_count = buffer.revisable_count if unconfirmed is None else unconfirmed
            confirmed_count = max(0, len(buffer.open_words) - revisable_count)
            if following < max(min_following, 0 if confirmed_count >= end else lookahead):
                self._queue_partial(words[:end], following, confirmed_count)
                return
            self._close_sentence(end)

    def _queue_partial(self, words: list[Word], following: int, confirmed_count: int) -> None:
        # A dictated number is withheld until it ends, because it is often rewritten in digits.
        texts = [word.text.strip() for word in words]
        if not following and find_number_runs(texts[-1:], self._language):
            for start, end, _ in find_number_runs(texts, self._language):
                if start + 1 < end == len(texts) and texts[start].isalpha():
                    words = words[:start]
        segment = self._create_segment(words, final=False)
        # ASR systems put a terminal after the last word, whether or not the sentence has ended.
        text = segment.text if following else strip_sentence_terminals(segment.text).strip()
        age = (self._time or 0) - (self._open_states.get(self._next_id, segment).time or 0)
        if text and not self._is_recording:
            segment = segment._replace(
                text=text, lookahead_word_count=following, confirmed_count=confirmed_count
            )
            self._queue_state(self._next_id, segment, age >= _MIN_REPEAT_INTERVAL_SECONDS)

    def _create_segment(
        self, words: Sequence[Word], final: bool, previous_word: Word | None = None
    ) -> SourceSegment:
        return super()._create_segment(words, final)._replace(corrects=self._reopened.id)

    def _close_sentence(self, word_count: int, captioned: list[str] | None = None) -> None:
        if not self._open_states:
            self._queue_corrections()
        texts = get_texts(self._buffer.open_words[:word_count])
        captioned = self._committed + texts[self._map_end(self._committed, texts) :]
        needs_correction = changes_negation_or_number(captioned, texts, self._language)
        super()._close_sentence(word_count, captioned if needs_correction else texts)
        self._reset_sentence()
        self._queue_corrections()

    def end_sentence(self, time: float | None = None) -> None:
        super().end_sentence(time)
        self._reset_sentence()
        self.state, self.next_deadline = State.IDLE, None


def _is_capitalized(words: Sequence[Word]) -> bool:
    return bool(words) and words[0].text.strip()[0].isupper()


def create_segmenter(
    policy: Policy, language: str | None = None, is_recording: bool = False
) -> Segmenter:
    if policy.append_only or is_recording:
        return AppendOnlySegmenter(policy.settle_words, language, is_recording)
    return RevisableSegmenter(policy.settle_words, language)


def segment_log(
    log: Iterable[AsrEvent], segmenter: Segmenter | None = None
) -> list[list[SourceSegment]]:
    """Return every state of every sentence, as they are if nothing is committed."""
    segmenter = segmenter or RevisableSegmenter()
    sentences: dict[int, list[SourceSegment]] = {}
    for _ in replay_log(log, segmenter):
        for sentence_id, segment in segmenter.take_segments().items():
            sentences.setdefault(sentence_id, []).append(segment)
    return list(sentences.values())


def replay_log(log: Iterable[AsrEvent], segmenter: Segmenter) -> Iterator[None]:
    """Feed `log` on its own clock. Yield before and after each event, and after the end."""
    time = None
    for event in log:
        segmenter.advance_clock(time := event.time)
        yield
        segmenter.push_event(event)
        yield
    segmenter.push_event(AsrEvent("", True, time))
    segmenter.end_sentence()
    yield
