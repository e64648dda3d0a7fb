"""Label the words that an append-only policy could have committed as safe or unsafe.

Forced words always survive, so survival cannot be the label. Instead, each word is scored under
the complete source. Its regret is the log-probability that it loses against the model's best
tokens. A paraphrase has little regret, and a wrong anticipation of the remaining source has much.
"""

from collections.abc import Iterable, Sequence
from itertools import islice, pairwise

from unflicker.decoding.protocol import Request, Translator
from unflicker.metrics.erasure import count_common_prefix
from unflicker.models.vocabulary import WORD_START, Tokens, Vocabulary
from unflicker.streaming.append_only import CommitCandidate
from unflicker.streaming.probe import (
    SCORING_OPTIONS,
    build_scoring_request,
    get_margins,
    get_scored_boundaries,
)
from unflicker.text.tokenization import is_unspaced
from unflicker.tuning.classifier import LabeledUpdate

_MAX_REGRET_NATS = 2.0  # Below this, forcing a word had no measurable cost in BLEU on TED talks.
_MAX_SHIFT_TOKENS = 4  # Between the positions of a word in a partial and in the final output.


def _gains_suffix(vocabulary: Vocabulary, word: Tokens, start: int, final_tokens: Tokens) -> bool:
    """Return whether `final_tokens` add punctuation or an inflection to `word` near `start`.

    A committed word is displayed without that suffix, so this cannot be read from the final text.
    """
    positions = range(max(0, start - _MAX_SHIFT_TOKENS), start + _MAX_SHIFT_TOKENS + 1)
    matches = [index for index in positions if final_tokens[index : index + len(word)] == word]
    if not matches:
        return False
    end = min(matches, key=lambda index: abs(index - start)) + len(word)
    next_pieces = vocabulary.target.to_pieces(final_tokens[end : end + 1])
    return any(not piece.startswith(WORD_START) for piece in next_pieces)


def _find_first_unsafe_word(
    vocabulary: Vocabulary,
    candidate: CommitCandidate,
    margins: Sequence[float],
    final_tokens: Tokens,
) -> tuple[int, bool]:
    """Return the length of the safe prefix, and whether more `margins` could extend it."""
    tokens, words = candidate.tokens, candidate.observations[-1].output
    spans = list(pairwise(get_scored_boundaries(candidate.token_ends, candidate.committed_count)))
    for index, (start, end) in enumerate(spans, candidate.committed_count):
        if -sum(min(margin, 0) for margin in margins[start:end]) > _MAX_REGRET_NATS or (
            not is_unspaced(words[index])
            and _gains_suffix(vocabulary, tokens[start:end], start, final_tokens)
        ):
            return index, False
        if end > len(margins):
            return index, True
    return candidate.committed_count + len(spans), False


def _compute_margins(translator: Translator, requests: Iterable[Request]) -> list[list[float]]:
    results = translator.search(requests, SCORING_OPTIONS)
    return [get_margins(result.hypotheses[0]) for result in results]


def _infer_margins(tokens: Tokens, final_tokens: Tokens, final_margins: list[float]) -> list[float]:
    """Return the margins of the leading `tokens` that follow from those of the final output."""
    length = count_common_prefix(tokens, final_tokens)
    # Where a token has a large margin, any other token has at least that much regret.
    bounds = [-m for m in islice(final_margins, length, length + 1) if m > _MAX_REGRET_NATS]
    return final_margins[:length] + bounds


def label_candidates(
    translator: Translator, sentences: Iterable[tuple[int, Sequence[CommitCandidate]]]
) -> list[LabeledUpdate]:
    """Label the updates with new words. `sentences` has each sentence's id and all its candidates.

    The final output of a sentence is scored once. Only a candidate whose label does not follow from
    that is scored itself.
    """
    vocabulary = translator.vocabulary
    scorable = [
        (sentence_id, candidates, sources[0])
        for sentence_id, candidates in sentences
        if candidates[-1].tokens
        and len(sources := vocabulary.encode_segments(candidates[-1].source)) == 1
    ]
    all_final_margins = _compute_margins(
        translator, (build_scoring_request(source, c[-1].tokens, 0) for _, c, source in scorable)
    )
    labels: list[LabeledUpdate] = []
    undecided, requests = [], []
    for (sentence_id, candidates, source), final_margins in zip(
        scorable, all_final_margins, strict=True
    ):
        final_tokens = candidates[-1].tokens
        for candidate in candidates[:-1]:
            start, *ends = get_scored_boundaries(candidate.token_ends, candidate.committed_count)
            if not (ends and candidate.observations[-1].scores):
                continue
            margins = _infer_margins(candidate.tokens, final_tokens, final_margins)
            safe_count, needs_scoring = _find_first_unsafe_word(
                vocabulary, candidate, margins, final_tokens
            )
            if needs_scoring and start < ends[-1]:
                undecided.append((len(labels), candidate, final_tokens))
                requests.append(build_scoring_request(source, candidate.tokens[: ends[-1]], start))
            labels.append(
                LabeledUpdate(
                    sentence_id, candidate.observations, candidate.committed_count, safe_count
                )
            )
    for (index, candidate, final_tokens), margins in zip(
        undecided, _compute_margins(translator, requests), strict=True
    ):
        safe_count, _ = _find_first_unsafe_word(vocabulary, candidate, margins, final_tokens)
        labels[index] = labels[index]._replace(safe_count=safe_count)
    return labels
