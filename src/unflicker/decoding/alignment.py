"""Maps parts of a source text to the words of its translation, by attention and by position."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from unflicker.decoding.omissions import count_prefix_tokens
from unflicker.decoding.translate import Translation
from unflicker.models.vocabulary import Vocabulary
from unflicker.text.line_breaking import get_break_penalty, split_at_break_opportunities

FloatArray = NDArray[np.float64]

# The weight of a word's position relative to its attention. It keeps each part near the length of
# its source, so that it can be read in the same time.
_POSITION_WEIGHT = 0.2
_BREAK_PENALTY_WEIGHT = 0.25  # In characters of misplaced text, per unit of `get_break_penalty`.
_OVERFLOW_PENALTY = 15  # In characters of misplaced text, for a part that is too long.
_MIN_RELATIVE_SPAN_SCORE = 0.5  # A span includes words with this fraction of the best word's score.


def count_visible_characters(text: str) -> int:
    return sum(map(len, text.split()))


def _compute_boundaries(lengths: Iterable[int]) -> FloatArray:
    """Return the boundaries of consecutive items as fractions of their total length."""
    offsets = np.cumsum([0, *lengths], dtype=np.float64)
    return offsets / max(1.0, float(offsets[-1]))


def _compute_overlaps(boundaries: FloatArray, start: float, end: float) -> FloatArray:
    """Return the fraction of each item that lies between `start` and `end`."""
    lengths: FloatArray = np.diff(boundaries).clip(1e-9)
    return np.diff(boundaries.clip(start, end)) / lengths


def _collect_attention(
    translation: Translation, vocabulary: Vocabulary
) -> tuple[FloatArray, FloatArray, FloatArray] | None:
    """Return `(attention[target, source], target_boundaries, source_boundaries)` over tokens."""
    blocks = []
    source_lengths: list[int] = []
    target_lengths: list[int] = []
    for segment in translation.segments:
        source, hypothesis = segment.source, segment.result.hypotheses[0]
        if hypothesis.attention is None:
            return None
        prefix_length = count_prefix_tokens(vocabulary, source)
        block = hypothesis.attention[: len(hypothesis.tokens), prefix_length : len(source)]
        blocks.append((len(target_lengths), len(source_lengths), block))
        # A bare word-start token has no characters, but it is attended to as its word is.
        source_lengths += (
            max(1, count)
            for count in vocabulary.source.count_token_characters(source[prefix_length:])
        )
        target_lengths += vocabulary.target.count_token_characters(hypothesis.tokens)
    if not source_lengths or not target_lengths:
        return None
    attention = np.zeros((len(target_lengths), len(source_lengths)))
    for row, column, block in blocks:
        attention[row : row + block.shape[0], column : column + block.shape[1]] = block
    attention /= attention.sum(1, keepdims=True).clip(1e-9)
    return attention, _compute_boundaries(target_lengths), _compute_boundaries(source_lengths)


class WordAlignment:
    """Source ranges are fractions of the source's non-whitespace characters.

    Relative positions stay valid when normalization or post-processing edits a few characters.
    """

    def __init__(self, translation: Translation, vocabulary: Vocabulary) -> None:
        self.words = split_at_break_opportunities(translation.text)
        self._lengths = np.array(list(map(count_visible_characters, self.words)))
        self._boundaries = _compute_boundaries(self._lengths)
        self._attention = _collect_attention(translation, vocabulary)

    def _score_words(self, start: float, end: float) -> FloatArray:
        """Return how strongly each word belongs to the source range, from 0 to 1."""
        position_scores = _compute_overlaps(self._boundaries, start, end)
        if self._attention is None:
            return position_scores
        attention, target_boundaries, source_boundaries = self._attention
        token_scores = attention @ _compute_overlaps(source_boundaries, start, end)
        cumulative = np.cumsum([0, *token_scores * np.diff(target_boundaries)])
        word_masses = np.diff(np.interp(self._boundaries, target_boundaries, cumulative))
        attention_scores: FloatArray = word_masses / np.diff(self._boundaries).clip(1e-9)
        return (1 - _POSITION_WEIGHT) * attention_scores + _POSITION_WEIGHT * position_scores

    def partition_words(
        self, source_lengths: Sequence[int], min_starts: Sequence[int]
    ) -> list[range]:
        """Return consecutive, non-empty ranges of word indices, one for each source part.

        A range that starts before `min_starts[range.stop]` is too long, and is avoided if possible.
        If there are fewer words than parts, neighboring parts get the same word.
        """
        word_count, part_count = len(self.words), len(source_lengths)
        if word_count < part_count:
            indices = (part * word_count // part_count for part in range(part_count))
            return [range(index, index + 1) for index in indices]
        penalties = _BREAK_PENALTY_WEIGHT * np.array([0, *map(get_break_penalty, self.words)])
        # totals[end] is the best score of the parts so far if they cover the words before `end`.
        totals = np.r_[0, np.full(word_count, -np.inf)]
        start_scores_by_part = []
        for start, end in pairwise(_compute_boundaries(source_lengths)):
            scores = self._score_words(start, end)
            cumulative = np.cumsum([0, *scores * self._lengths])
            start_scores_by_part.append(start_scores := totals - cumulative - penalties)
            any_scores = np.r_[-np.inf, np.maximum.accumulate(start_scores)[:-1]]
            values = start_scores.tolist()
            fitting_scores = [
                max(values[min_start:stop], default=-np.inf)
                for stop, min_start in enumerate(min_starts)
            ]
            totals = cumulative + np.maximum(fitting_scores, any_scores - _OVERFLOW_PENALTY)
        boundaries = [word_count]
        for start_scores in reversed(start_scores_by_part):
            start_scores[: min_starts[boundaries[-1]]] -= _OVERFLOW_PENALTY
            boundaries.append(int(start_scores[: boundaries[-1]].argmax()))
        return [range(start, end) for start, end in pairwise(reversed(boundaries))]

    def find_span(self, start: float, end: float, word_indices: range) -> range:
        """Return the non-empty part of `word_indices` that best matches the source range."""
        scores = self._score_words(start, end)[word_indices.start : word_indices.stop]
        cumulative = np.cumsum([0, *scores - _MIN_RELATIVE_SPAN_SCORE * scores.max()])
        stop = 1 + int((cumulative[1:] - np.minimum.accumulate(cumulative)[:-1]).argmax())
        return word_indices[int(cumulative[:stop].argmin()) : stop]
