"""The interface of a translation engine: beam search over token ids."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from unflicker.common.iterables import batched
from unflicker.decoding.options import Capability, DecodingOptions
from unflicker.models.vocabulary import Tokens, Vocabulary

# Features of each output token, from the unbiased model, with log-probabilities in nats. An engine
# returns a prefix of these columns, possibly empty.
TOKEN_FEATURES = (
    "log_prob",
    "entropy",
    "margin",  # Log-probability minus that of the best other token.
    "end_log_prob",  # Log-probability of the end token at this position.
    "beam_share",  # Fraction of the beam's probability mass that has this prefix.
    "newest_attention",  # Attention weight on the last source word.
    "end_attention",  # Attention weight on the source end token.
    "attention_distance",  # Number of source tokens after the most attended one.
)
NO_TOKEN_FEATURES: NDArray[np.float32] = np.empty((0, 0), np.float32)


class Request(NamedTuple):
    source: Tokens  # Non-empty, without the end token.
    bias_tokens: Tokens = ()  # The previous translation, toward which the search is biased.
    displayed_prefix_length: int = 0  # Number of leading `bias_tokens` that use `shown_beta`.
    last_word_token_count: int = 0  # Number of tokens in the last word of `source`.
    # Number of leading `bias_tokens` that are forced. They start every hypothesis and do not
    # contribute to its score. Their token features may be zero.
    forced_prefix_length: int = 0
    needs_features: bool = False  # Return token features even if that takes an extra pass.
    draft: object = None  # An earlier `Result.draft`. It affects only speed, never the result.
    # The 1-based decoder layer of the attention features, clamped to the number of layers.
    # 0 selects the mean of all layers.
    attention_layer: int = 0
    needs_attention: bool = False  # Return `Hypothesis.attention`. See `Capability`.
    max_output_length: int | None = None  # In tokens, if lower than the limit of the options.


class Hypothesis(NamedTuple):
    tokens: Sequence[int]  # Without the end token.
    # One row per token, then one for the end token unless the output was truncated.
    token_features: NDArray[np.float32] = NO_TOKEN_FEATURES
    score: float = 0.0  # The ranking score: biased and length-normalized.
    # Cross-attention weights of `Request.attention_layer`, averaged over its heads: one row per row
    # of `token_features`, and one column per source token, then one for the source end token.
    attention: NDArray[np.float32] | None = None

    def get_feature(self, name: str) -> list[float]:
        """Return the feature `name` of each token, or [] if the engine does not provide it."""
        column, features = TOKEN_FEATURES.index(name), self.token_features
        return list(features[:, column].tolist()) if column < features.shape[1] else []


def log_probs_to_features(log_probs: Sequence[float]) -> NDArray[np.float32]:
    return np.array(log_probs, np.float32).reshape(-1, 1) if log_probs else NO_TOKEN_FEATURES


class Result(NamedTuple):
    hypotheses: list[Hypothesis]  # Best first.
    draft: object = None


class Translator(Protocol):
    vocabulary: Vocabulary
    capabilities: Capability

    def search(self, requests: Iterable[Request], options: DecodingOptions) -> Iterator[Result]:
        """Yield one result per request, in order.

        An engine may read `requests` far ahead of its results, and from another thread.
        """
        ...


def search_in_batches(
    requests: Iterable[Request],
    batch_size: int,
    search_batch: Callable[[list[Request]], Iterable[Result]],
) -> Iterator[Result]:
    """Stream `requests` through `search_batch`, deduplicating them within each batch."""
    for batch in batched(requests, batch_size):
        keys = [request._replace(draft=None) for request in batch]
        unique_requests = dict(zip(keys, batch, strict=True))
        results = dict(
            zip(unique_requests, search_batch(list(unique_requests.values())), strict=True)
        )
        yield from (results[key] for key in keys)
