"""Detects, by word overlap, two line-aligned texts that are not versions of the same content."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise
from math import log, sqrt
from statistics import fmean

from unflicker.text.tokenization import is_unspaced

_MAX_SAMPLED_LINES = 300
_MIN_RANKED_LINES = 5
_DISTRACTOR_COUNT = 10
# In unrelated texts, a line is more similar to its aligned line than to a distractor half the time.
_MIN_WIN_RATE = 0.66
# The minimum fraction of shared stems, by stem count. Texts in different languages share about 0.1
# through names and numbers, and even a very poor translation shares 0.2 with its reference.
_MIN_OVERLAP_BY_STEM_COUNT = {8: 0.08, 200: 0.14}


def _extract_stems(text: str) -> set[str]:
    """Return the first four letters of each word, or the character bigrams of unspaced text."""
    return {
        stem
        for word in re.findall(r"\w+", text.casefold())
        for stem in (map("".join, pairwise(word)) if is_unspaced(word) else [word[:4]])
    }


def _compute_win_rate(outputs: Sequence[set[str]], references: Sequence[set[str]]) -> float:
    """Return how often an output is more similar to its reference than to a distractor.

    Stems are weighted by inverse document frequency.
    """
    line_count, frequencies = len(references), Counter(chain.from_iterable(references))

    def compute_similarity(output: set[str], reference: set[str]) -> float:
        weight = sum(log(line_count / frequencies[stem]) for stem in sorted(output & reference))
        return weight / sqrt(len(reference))

    offsets = range(1, line_count, max(1, line_count // _DISTRACTOR_COUNT))
    margins = [
        compute_similarity(output, reference) - compute_similarity(output, distractor)
        for index, (output, reference) in enumerate(zip(outputs, references, strict=True))
        for offset in offsets
        if (distractor := references[(index + offset) % line_count]) != reference
    ]
    return fmean([0.5 if margin == 0 else float(margin > 0) for margin in margins] or [1])


def has_word_overlap(outputs: Sequence[str], references: Sequence[str]) -> bool:
    """Return whether `outputs` match `references` above chance, or are too short to test."""
    sample = list(zip(outputs, references, strict=True))[:: 1 + len(outputs) // _MAX_SAMPLED_LINES]
    pairs = [pair for lines in sample if all(pair := tuple(map(_extract_stems, lines)))]
    stem_count = sum(len(output) for output, _ in pairs)
    shared_count = sum(len(output & reference) for output, reference in pairs)
    if any(
        stem_count >= min_stem_count and shared_count < min_overlap * stem_count
        for min_stem_count, min_overlap in _MIN_OVERLAP_BY_STEM_COUNT.items()
    ):
        return False
    is_short = len(pairs) < _MIN_RANKED_LINES or stem_count < min(_MIN_OVERLAP_BY_STEM_COUNT)
    return is_short or _compute_win_rate(*zip(*pairs, strict=True)) >= _MIN_WIN_RATE
