"""Splits the output for a recording into the reference's segments, as OmniSTEval does.

The alignment maximizes the total token similarity, so it also pairs inflected forms of a word.
"""

import unicodedata
from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from unflicker.common.errors import InputError
from unflicker.metrics.erasure import FloatArray

# The backpointers take two bits per pair of an output token and a reference token.
_MAX_TOKEN_PAIRS = 2_000_000_000
_PUNCTUATION = frozenset(".!?,;:-()\u3002\u2014\u30fc")


def _normalize_token(token: str) -> str:
    return unicodedata.normalize("NFKC", token).lower()


class _SimilarityIndex:
    """An inverted index of `tokens`, for the Jaccard similarity of character sets."""

    def __init__(self, tokens: Sequence[str]) -> None:
        ids: dict[str, int] = {}
        self._token_ids = np.array([ids.setdefault(_normalize_token(t), len(ids)) for t in tokens])
        self._set_sizes = np.array([len(set(token)) for token in ids])
        self._is_punctuation = np.array([token in _PUNCTUATION for token in ids])
        postings: dict[str, list[int]] = {}
        for token, token_id in ids.items():
            for character in set(token):
                postings.setdefault(character, []).append(token_id)
        self._postings = {character: np.array(posting) for character, posting in postings.items()}

    def compute_similarities(self, token: str) -> FloatArray:
        """Compare `token` with each indexed token. Punctuation against a word scores -inf."""
        characters = set(token := _normalize_token(token))
        shared_counts = np.zeros(len(self._set_sizes))
        for character in characters & self._postings.keys():
            shared_counts[self._postings[character]] += 1
        similarities = shared_counts / (self._set_sizes + len(characters) - shared_counts)
        similarities[self._is_punctuation != (token in _PUNCTUATION)] = -np.inf
        return np.asarray(similarities[self._token_ids])


def _compute_backpointers(
    index: _SimilarityIndex, reference: Sequence[str], output_length: int
) -> list[NDArray[np.uint8]]:
    """Return two bit rows per reference token: where to pair it and where to skip it."""
    rows, best = [], np.zeros(output_length + 1)
    for token in reference:
        paired, skipped = best[:-1] + index.compute_similarities(token), best[1:]
        best = np.maximum.accumulate(np.append(0, np.maximum(paired, skipped)))
        rows.append(np.packbits([paired == best[1:], skipped == best[1:]], 1, bitorder="little"))
    return rows


def resegment_by_similarity(
    tokens: Sequence[str], references: Sequence[Sequence[str]]
) -> list[int]:
    """Return the number of `tokens` assigned to each of `references`."""
    if not (reference := list(chain.from_iterable(references))):
        raise InputError("all reference lines of one recording are empty.")
    if len(tokens) * len(reference) > _MAX_TOKEN_PAIRS:
        raise InputError(
            f"a recording has {len(tokens):,} output tokens and {len(reference):,} reference "
            f"tokens, whose product exceeds {_MAX_TOKEN_PAIRS:,}. Split it into shorter recordings."
        )
    if not tokens:
        return [0] * len(references)
    index = _SimilarityIndex(tokens)
    backpointers = _compute_backpointers(index, reference, len(tokens))
    alignment = np.empty(len(tokens), int)  # The reference index of each output token.
    unpaired: dict[int, list[int]] = {}
    row, column = len(reference) - 1, len(tokens) - 1
    while column >= 0:
        is_pair, is_skip = (
            backpointers[row][:, column // 8] >> column % 8 & 1 if row >= 0 else (0, 0)
        )
        if is_pair or not is_skip:
            alignment[column] = max(row, 0)
            if not is_pair and 0 <= row < len(reference) - 1:
                unpaired.setdefault(row, []).insert(0, column)
            column -= 1
        row -= bool(is_pair or is_skip)
    # Unpaired tokens attach to the preceding reference token until one is more similar to the next.
    for row, columns in unpaired.items():
        before, after = (index.compute_similarities(t)[columns] for t in reference[row : row + 2])
        alignment[columns] += np.maximum.accumulate(after > before)
    segment_indices = np.repeat(np.arange(len(references)), list(map(len, references)))
    return list(map(int, np.bincount(segment_indices[alignment], minlength=len(references))))
