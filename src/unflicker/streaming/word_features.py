"""Aggregate the token features of a translation into scores of its display words."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

from unflicker.decoding.protocol import TOKEN_FEATURES
from unflicker.decoding.translate import Translation
from unflicker.models.vocabulary import Vocabulary
from unflicker.streaming.policies.rules import Words

# A feature that is not listed takes the value of the word's first token.
_AGGREGATORS: dict[str, Callable[[Sequence[float]], float]] = {
    "log_prob": sum,
    "attention_distance": min,
}


def find_token_ends(vocabulary: Vocabulary, tokens: Sequence[int], words: Words) -> list[int]:
    """Return the number of `tokens` up to the end of each of `words`."""
    offsets = [0, *accumulate(vocabulary.target.count_token_characters(tokens))]
    return [bisect_left(offsets, end, 0, len(tokens)) for end in accumulate(map(len, words))]


def _aggregate_features(token_rows: list[list[float]]) -> list[float]:
    return [
        _AGGREGATORS[name](values) if name in _AGGREGATORS else values[0]
        for name, values in zip(TOKEN_FEATURES, zip(*token_rows, strict=True), strict=False)
    ]


def compute_word_scores(
    translation: Translation, token_ends: Sequence[int]
) -> dict[str, list[float]] | None:
    """Return each feature's value for every word, followed by its value for the end token.

    Values are rounded, so that a policy makes the same decisions live and on a stored trace.
    """
    rows: list[list[float]] = []
    token_count = 0
    for segment in translation.segments:
        best = segment.result.hypotheses[0]
        if not len(best.token_features):
            return None
        rows[token_count:] = best.token_features.tolist()  # Overwrites the previous end token.
        token_count += len(best.tokens)
    if not token_ends:
        return None
    word_rows = []
    for start, end in pairwise([0, *token_ends, len(rows)]):
        token_rows = rows[start:end] or [rows[min(start, len(rows) - 1)]]
        word_rows.append(token_rows[0] if len(token_rows) == 1 else _aggregate_features(token_rows))
    return {
        name: [round(value, 3) for value in column]
        for name, column in zip(TOKEN_FEATURES, zip(*word_rows, strict=True), strict=False)
    }
