"""Score the uncommitted words of a translation under another source.

A probe appends a guessed continuation to the source prefix. A word that is likely only because the
source ends there then loses probability. Tuning scores the same words under the complete source.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import copysign, exp, log1p

from unflicker.decoding.options import DecodingOptions
from unflicker.decoding.protocol import Hypothesis, Request
from unflicker.models.vocabulary import Tokens

# With beta 1, the search follows `Request.bias_tokens` and returns their unbiased features.
SCORING_OPTIONS = DecodingOptions(beam=1, beta=1)
MAX_SCORED_WORDS = 8  # Per update. A rule rarely commits more.
_MAX_MARGIN_NATS = 8.0


def get_scored_boundaries(token_ends: Sequence[int], committed_count: int) -> list[int]:
    """Return the token offset of each word to score, followed by the end of the last one."""
    return [0, *token_ends][committed_count : committed_count + MAX_SCORED_WORDS + 1]


def build_scoring_request(source: Tokens, tokens: Tokens, start_index: int) -> Request:
    """Return a request, for `SCORING_OPTIONS`, that scores `tokens` from `start_index` on."""
    return Request(
        source,
        tokens,
        forced_prefix_length=start_index,
        needs_features=True,
        max_output_length=len(tokens),
    )


def get_margins(hypothesis: Hypothesis) -> list[float]:
    """Return each token's margin, or its lower bound, the log-probability, if there is none."""
    return hypothesis.get_feature("margin") or hypothesis.get_feature("log_prob")


def compute_probe_scores(
    probe: Hypothesis, token_ends: Sequence[int], committed_count: int, log_probs: Sequence[float]
) -> dict[str, list[float]]:
    """Return scores in the layout of `log_probs`, the word scores without the continuation.

    A word that `probe` did not score gets zeros, which means a probability of zero.
    """
    token_log_probs, margins = probe.get_feature("log_prob"), get_margins(probe)
    entropies = probe.get_feature("entropy")
    rows = [(0.0, 0.0, 0.0, 0.0)] * len(log_probs)
    spans = pairwise(get_scored_boundaries(token_ends, committed_count))
    for index, (start, end) in enumerate(spans, committed_count):
        if start < end <= len(token_log_probs):
            log_prob = sum(token_log_probs[start:end])
            drop = log_probs[index] - log_prob
            rows[index] = (
                exp(log_prob),
                copysign(log1p(abs(drop)), drop),
                max(-_MAX_MARGIN_NATS, min(*margins[start:end], _MAX_MARGIN_NATS)),
                entropies[start] if entropies else 0.0,
            )
    names = "probe_probability", "probe_drop", "probe_margin", "probe_entropy"
    return {
        name: [round(value, 3) for value in column]
        for name, column in zip(names, zip(*rows, strict=True), strict=True)
    }
