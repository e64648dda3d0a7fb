"""Windows of audio for Whisper, the timed words in them, and how a window advances."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from unflicker.asr.utterances import Utterance
from unflicker.models.vocabulary import Tokens
from unflicker.text.tokenization import is_sentence_terminal

# Finalized audio of at least this length stays in a window, and its words are forced. A cut that is
# off by a word, as Whisper's word times can be, then neither loses nor repeats one.
_MIN_OVERLAP_SECONDS, _MAX_OVERLAP_SECONDS = 1.0, 2.5
# Audio that has had no word for this long is music or noise, and all but its end is dropped.
_MAX_WORDLESS_SECONDS = 8


class WhisperWord(NamedTuple):
    text: str  # It begins with a space if the language writes one there.
    start: float  # In seconds on the audio clock.
    end: float
    tokens: Tokens
    probabilities: tuple[float, ...]  # One per token.


def join_tokens(words: Sequence[WhisperWord]) -> Tokens:
    return tuple(token for word in words for token in word.tokens)


def sum_seconds(utterances: Sequence[Utterance]) -> float:
    return sum(utterance.seconds for utterance in utterances)


class Window(NamedTuple):
    """Utterances that are transcribed together, without the silence between them."""

    utterances: Sequence[Utterance]
    forced_words: Sequence[WhisperWord] = ()  # Finalized words at its start.
    draft_words: Sequence[WhisperWord] = ()  # Their continuation in the previous partial.
    is_partial: bool = False  # Its last utterance has not ended.

    def find_utterance(self, word: WhisperWord) -> Utterance:
        """Whisper stretches a word back over a pause, so only its end identifies its utterance."""
        onsets = [utterance.start for utterance in self.utterances[1:]]
        return self.utterances[bisect_left(onsets, word.end - 0.05)]

    def advance(
        self, words: Sequence[WhisperWord], time: float
    ) -> tuple[Sequence[WhisperWord], "Window"]:
        """Finalize the `words` that end by `time`. Return them, and the window without their audio.

        The first utterance that remains is shortened in place.
        """
        count = sum(word.end <= time for word in words)
        forced = [*self.forced_words, *words[:count]]
        finalized_end = forced[-1].end if forced else self.utterances[0].start

        def rate_cut(index: int) -> tuple[bool, bool, bool, int]:
            previous, word = forced[index - 1 : index + 1]
            is_near = word.start > finalized_end - _MAX_OVERLAP_SECONDS
            follows_pause = not previous.text[-1:].isalnum() or word.start - previous.end > 0.2
            return is_near, is_sentence_terminal(previous.text[-1:]), follows_pause, index

        latest_cut = finalized_end - _MIN_OVERLAP_SECONDS
        candidates = (index for index in range(1, len(forced)) if forced[index].start <= latest_cut)
        index = max(candidates, key=rate_cut, default=0)
        cut_time = (forced[index - 1].end + forced[index].start) / 2 if index else 0
        if time - finalized_end > _MAX_WORDLESS_SECONDS:
            index, cut_time = len(forced), time - _MAX_OVERLAP_SECONDS
        *earlier, last = self.utterances
        utterances = [*(utterance for utterance in earlier if utterance.end > cut_time), last]
        utterances[0].drop_before(cut_time)
        return words[:count], Window(utterances, forced[index:], words[count:], self.is_partial)
