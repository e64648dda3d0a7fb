"""Detection of source words that a translation omits, from cross-attention.

The coverage of a source token is the attention that all output tokens pay to it, divided by the
mean over the source, which makes it independent of the length ratio of the two languages.
The deficit of a span of tokens is the sum of `_MIN_COVERAGE - coverage`.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from unflicker.decoding.protocol import Hypothesis
from unflicker.models.language_pair import PREFIX_TAG_PATTERN
from unflicker.models.vocabulary import WORD_START, Tokens, Vocabulary
from unflicker.text.tokenization import is_unspaced

Attention = NDArray[np.float32]  # [output tokens, source tokens]

# An omitted token has a coverage of 0.1 to 0.2, in the mean over all layers and heads.
_MIN_COVERAGE = 0.5
# Idioms ("all of a sudden") and compounds leave short gaps inside a complete translation.
_MIN_INNER_DEFICIT, _MIN_TRAILING_DEFICIT = 2.5, 0.8
# The first words of an omitted clause get some attention, and may include its negation.
_MAX_CLAUSE_LOOKBACK_WORDS = 4
# An output token is aligned with its most attended source token, and any that has this share.
_MIN_ALIGNED_SHARE = 0.25
_INITIALISM_PATTERN = re.compile(rf"{WORD_START}(?:[^\W\d_]\.){{2,}}")
# Models invent text for some fragments. Its mean log-probability per token is lower than this.
_MIN_SPAN_LOG_PROB = -1.0
_INNER_STOP_PATTERN = re.compile(f"[.!?]{WORD_START}")


def count_prefix_tokens(vocabulary: Vocabulary, source: Tokens) -> int:
    """Return the length of the task prefix of `source`, or of the tag that its line began with."""
    pieces = enumerate(vocabulary.source.to_pieces(source[:2]), 1)
    tag_end = next((end for end, piece in pieces if PREFIX_TAG_PATTERN.fullmatch(piece)), 0)
    prefix = vocabulary.prefix_tokens
    return max(tag_end, len(prefix) if source[: len(prefix)] == prefix else 0)


def _compute_deficits(pieces: Sequence[str], attention: Attention) -> list[float]:
    # Rows are renormalized, because the task prefix and the end token take much of the attention.
    coverage = (1 / (attention.sum(axis=1) + 1e-9)) @ attention
    deficits: list[float] = (_MIN_COVERAGE - coverage * (len(coverage) / len(attention))).tolist()
    # An initialism such as "p.m." has many tokens, and often no word of its own in the output.
    if matches := list(_INITIALISM_PATTERN.finditer("".join(pieces))):
        piece_ends = list(accumulate(map(len, pieces)))
        for match in matches:
            start, end = (bisect_right(piece_ends, offset) for offset in match.span())
            deficits[start:end] = (min(0.0, deficit) for deficit in deficits[start:end])
    return deficits


def _find_max_subarray(values: Sequence[float]) -> tuple[float, int, int]:
    """Return `(sum, start, end)` of the slice with the largest sum (Kadane's algorithm)."""
    best, total, start = (0.0, 0, 0), 0.0, 0
    for end, value in enumerate(values, 1):
        total += value
        if total <= 0:
            total, start = 0.0, end
        elif total > best[0]:
            best = total, start, end
    return best


def _find_text_end(pieces: Sequence[str]) -> int:
    """Return the index after the last piece that is not punctuation."""
    ends = range(len(pieces), 0, -1)
    return next((end for end in ends if any(map(str.isalnum, pieces[end - 1]))), 0)


def _find_uncovered_span(pieces: Sequence[str], attention: Attention) -> tuple[int, int] | None:
    """Return a span of whole words whose deficit is over the threshold."""
    deficits = _compute_deficits(pieces, attention)
    max_deficit, start, end = _find_max_subarray(deficits)
    if max_deficit < _MIN_TRAILING_DEFICIT:
        return None
    text_end = _find_text_end(pieces)
    word_starts = [
        index
        for index, piece in enumerate(pieces[:text_end])
        if not index or piece.startswith(WORD_START) or is_unspaced(piece)
    ]
    sums = [0.0, *accumulate(deficits)]
    trailing_start = min(word_starts, key=sums.__getitem__, default=0)
    # One word of many tokens ("o'clock") can reach the threshold although it was translated.
    is_one_word = [trailing_start] == word_starts[-1:]
    if not is_one_word and sums[text_end] - sums[trailing_start] >= _MIN_TRAILING_DEFICIT:
        start, end = trailing_start, len(pieces)
    elif max_deficit >= _MIN_INNER_DEFICIT and start < text_end:
        end = [*word_starts, len(pieces)][bisect_left(word_starts, end)]
    else:
        return None
    candidates = word_starts[: bisect_right(word_starts, start)][-_MAX_CLAUSE_LOOKBACK_WORDS - 1 :]
    clause_starts = (
        index
        for index in reversed(candidates)
        if (not pieces[index - 1][-1].isalnum() if index else end < len(pieces))
    )
    return next(clause_starts, candidates[-1]), end


def _find_span_after_stop(pieces: Sequence[str], attention: Attention) -> tuple[int, int] | None:
    """Return the words after a full stop, if no output token is aligned with any of them.

    Models stop at the full stop of an abbreviation ("approx. 2 kg"). The last output tokens then
    spread enough attention over the next few words to hide their deficit.
    """
    if not _INNER_STOP_PATTERN.search("".join(pieces)):
        return None
    text_end, peaks = _find_text_end(pieces), attention.argmax(axis=1)
    is_aligned = attention >= _MIN_ALIGNED_SHARE * attention.sum(axis=1, keepdims=True)
    attended = np.append(peaks, is_aligned.nonzero()[1])
    for start in range(attended[attended < text_end].max(initial=0) + 1, text_end):
        if _INNER_STOP_PATTERN.fullmatch(pieces[start - 1][-1] + pieces[start][0]):
            return start, len(pieces)
    return None


def find_omission(vocabulary: Vocabulary, source: Tokens, hypothesis: Hypothesis) -> slice | None:
    """Return a span of whole words of `source` that `hypothesis` did not attend to, or None.

    The span never includes the prefix of `source`, and never all of its text.
    """
    if hypothesis.attention is None:
        return None
    offset = count_prefix_tokens(vocabulary, source)
    pieces = vocabulary.source.to_pieces(source[offset:])
    # The output's final punctuation attends to whatever source text remains.
    row_count = _find_text_end(vocabulary.target.to_pieces(hypothesis.tokens))
    attention = hypothesis.attention[:row_count, offset : len(source)]
    if not attention.size:
        return None
    span = _find_uncovered_span(pieces, attention) or _find_span_after_stop(pieces, attention)
    if not span or span == (0, len(pieces)):
        return None
    return slice(offset + span[0], offset + span[1])


def is_hallucination(hypothesis: Hypothesis) -> bool:
    """Return whether the model was too unsure of `hypothesis`, its translation of a span."""
    return bool(np.mean(hypothesis.get_feature("log_prob") or [0]) < _MIN_SPAN_LOG_PROB)
