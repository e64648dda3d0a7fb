"""Measures two causes of flicker: reordering in the training data, and model uncertainty."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from unflicker.common import extras
from unflicker.common.errors import InputError
from unflicker.common.iterables import sample_reservoir
from unflicker.decoding.options import DEFAULT_BEAM, DecodingOptions
from unflicker.decoding.protocol import Translator
from unflicker.decoding.translate import translate_texts
from unflicker.formats.corpus.parallel import Corpus, Pair
from unflicker.metrics.erasure import FloatArray
from unflicker.metrics.monotonicity import compute_kendall_tau

if TYPE_CHECKING:
    from unflicker.wrappers.fast_align import Aligner

_ALIGNMENT_SAMPLE_PAIRS = 200_000


def _train_aligner(pairs: list[Pair]) -> "Aligner":
    # Only alignment needs the extra, so entropy can be measured without it.
    extras.TRAIN.require()
    from unflicker.wrappers.fast_align import Aligner

    return Aligner(pairs)


def train_corpus_aligner(corpus: Corpus, seed: int) -> "Aligner":
    return _train_aligner(sample_reservoir(corpus.read_pairs(), _ALIGNMENT_SAMPLE_PAIRS, seed))


def compute_taus(aligner: "Aligner", pairs: Iterable[Pair]) -> FloatArray:
    """Return Kendall's tau of each pair, or NaN for a pair with too few alignment links."""
    source_indices: Iterator[list[int]] = (
        [link for link in links if link is not None] for links in aligner.align(pairs)
    )
    return np.fromiter(map(compute_kendall_tau, source_indices), float)


def measure_monotonicity(
    corpus: Corpus, sample_size: int = _ALIGNMENT_SAMPLE_PAIRS, seed: int = 1
) -> dict[str, Any]:
    """Return the mean Kendall's tau of at most `sample_size` random pairs of `corpus`."""
    pairs = sample_reservoir(filter(all, corpus.read_pairs()), sample_size, seed)
    if not pairs:
        raise InputError(f"{corpus.source} and {corpus.target} contain no sentence pair.")
    taus = compute_taus(_train_aligner(pairs), pairs)
    defined_taus = taus[~np.isnan(taus)]
    return {
        "tau": float(defined_taus.mean()) if len(defined_taus) else None,
        "aligned_pairs": len(pairs),
        "skipped": len(pairs) - len(defined_taus),
        "seed": seed,
    }


def measure_mean_entropy(
    translator: Translator, sources: Iterable[str], beam: int = DEFAULT_BEAM
) -> dict[str, Any]:
    """Return the mean entropy in nats over the model's output tokens, including end tokens."""
    entropy_sum, token_count = 0.0, 0
    for translation in translate_texts(
        translator, sources, DecodingOptions(beam), by_sentence=False
    ):
        entropy_sum += sum(translation.entropies)
        token_count += len(translation.entropies)
    return {"entropy": entropy_sum / token_count if token_count else None, "tokens": token_count}
