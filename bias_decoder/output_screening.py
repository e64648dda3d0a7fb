"""Calibrates and caches the low-rank estimate with which the decoder screens its output layer.

For decoder states h with mean m and covariance R R', and output embeddings E, the logits E h are
estimated as E m + (E R U)(U' R^-1 (h - m)), where U holds the top right singular vectors of E R.
That is the estimate of its rank with the least squared error over such states.
"""

import os
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from unflicker.bias_decoder import _native
from unflicker.bias_decoder.architecture import Architecture
from unflicker.common.atomic_write import open_atomic
from unflicker.common.errors import UnflickerError
from unflicker.models.vocabulary import Tokens

_CACHE_VERSION = 1
_RANK = 128
# In a smaller output layer, the estimate would cost about as much as it saves.
_MIN_WIDTH, _MIN_VOCABULARY_SIZE = 3 * _RANK, 16_000
# The covariance comes from few states, so it is shrunk toward its diagonal.
_SHRINKAGE = 0.05
_BLOCK_TOKENS = 4096
# Candidates are within a range of the largest estimate, in nats, up to a limit on their number.
# Real input is harder than the held-out states, so that limit has a minimum. Whisper is calibrated
# without any speech, and always takes as many candidates as its limit allows.
_TEXT_LOGIT_RANGE, _MIN_TEXT_CANDIDATES = 12, 1024
_AUDIO_LOGIT_RANGE, _MIN_AUDIO_CANDIDATES = 64, 2048
_RANDOM_SAMPLE_COUNT, _RANDOM_SAMPLE_LENGTH = 40, 10
# The candidate count is this multiple of the rank that this quantile of held-out tokens reach.
_CANDIDATE_MARGIN, _RANK_QUANTILE = 4, 0.99
_MAX_CANDIDATE_FRACTION = 1 / 8


class DecodedSample(NamedTuple):
    states: NDArray[np.float32]  # [steps, width]
    tokens: Sequence[int]  # A token that is probable in each state.

    @classmethod
    def from_hypotheses(cls, hypotheses: Sequence["_native._Hypothesis"]) -> "DecodedSample":
        """Take each distinct state once, with its second best token, which is harder to find."""
        steps = {
            tuple(tokens[:step]): (states[step], other_token)
            for tokens, _, _, other_tokens, _, states in hypotheses
            for step, other_token in enumerate(other_tokens)
            if states is not None and other_token >= 0
        }
        step_states, step_tokens = zip(*steps.values(), strict=True)
        return cls(np.array(step_states), step_tokens)


def generate_calibration_tokens(
    encode: Callable[[str], Tokens], vocabulary_size: int
) -> Iterator[Tokens]:
    """Yield the built-in English sentences, then random tokens, which suit any language."""
    text = Path(__file__).with_name("calibration_text.txt").read_text("utf-8")
    yield from map(encode, text.splitlines())
    rng = random.Random(1)
    for _ in range(_RANDOM_SAMPLE_COUNT):
        # Token ids are ordered by frequency, so this distribution follows Zipf's law.
        yield tuple(int(vocabulary_size ** rng.random()) for _ in range(_RANDOM_SAMPLE_LENGTH))


def _iterate_embeddings(
    decoder: _native.Decoder, vocabulary_size: int
) -> Iterator[tuple[NDArray[np.float32], NDArray[np.float32]]]:
    for first in range(0, vocabulary_size, _BLOCK_TOKENS):
        yield decoder.get_output_weights(first, min(_BLOCK_TOKENS, vocabulary_size - first))


def _fit_estimate(
    decoder: _native.Decoder, vocabulary_size: int, states: NDArray[np.float32]
) -> dict[str, NDArray[Any]]:
    mean, covariance = states.mean(axis=0), np.cov(states, rowvar=False)
    variances = covariance.diagonal() + 1e-6 * covariance.diagonal().mean()
    root = np.linalg.cholesky(covariance + _SHRINKAGE * np.diag(variances))
    gram = sum(weights.T @ weights for weights, _ in _iterate_embeddings(decoder, vocabulary_size))
    eigenvalues, eigenvectors = np.linalg.eigh(root.T @ gram @ root)
    # Both factors are quantized per row, so each takes the square root of a singular value.
    basis, scales = eigenvectors[:, -_RANK:], eigenvalues[-_RANK:].clip(min=1e-12) ** 0.25
    projection = np.linalg.solve(root.T, basis * scales).T
    expansion = (root @ basis / scales).astype(np.float32)
    blocks = [
        ((weights @ expansion).astype(np.float16), weights @ mean + bias)
        for weights, bias in _iterate_embeddings(decoder, vocabulary_size)
    ]
    estimator, estimator_bias = map(np.concatenate, zip(*blocks, strict=True))
    return {
        "projection.weight": projection.astype(np.float32),
        "projection.bias": (-projection @ mean).astype(np.float32)[None],
        "estimator.weight": estimator,
        "estimator.bias": estimator_bias[None],
    }


def _count_candidates(tensors: dict[str, NDArray[Any]], held_out: DecodedSample) -> int:
    coordinates = held_out.states @ tensors["projection.weight"].T + tensors["projection.bias"]
    weights, bias = tensors["estimator.weight"], tensors["estimator.bias"][0]
    tokens = list(held_out.tokens)
    thresholds = (coordinates * weights[tokens]).sum(axis=1) + bias[tokens]
    blocks = (slice(first, first + _BLOCK_TOKENS) for first in range(0, len(bias), _BLOCK_TOKENS))
    ranks = sum(
        (coordinates @ weights[block].T + bias[block] > thresholds[:, None]).sum(axis=1)
        for block in blocks
    )
    return round(_CANDIDATE_MARGIN * float(np.quantile(ranks, _RANK_QUANTILE)))


def _calibrate(
    decoder: _native.Decoder, vocabulary_size: int, samples: Sequence[DecodedSample]
) -> dict[str, NDArray[Any]]:
    """Fit on most `samples`, and choose the candidate count on the others."""
    held_out = samples[::5]
    states = np.vstack([sample.states for index, sample in enumerate(samples) if index % 5])
    tensors = _fit_estimate(decoder, vocabulary_size, states)
    held_out_states = np.vstack([sample.states for sample in held_out])
    held_out_tokens = [token for sample in held_out for token in sample.tokens]
    candidate_count = _count_candidates(tensors, DecodedSample(held_out_states, held_out_tokens))
    return tensors | {"candidate_count": np.array(candidate_count)}


def _get_cache_path(model_files: Sequence[Path], direction: object) -> Path:
    files = [(path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in model_files]
    key = sha256(repr((_CACHE_VERSION, files, direction)).encode()).hexdigest()[:32]
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache_directory / "unflicker" / "output-screens" / f"{key}.npz"


def load_output_screen(
    decoder: _native.Decoder,
    architecture: Architecture,
    model_files: Sequence[Path],
    direction: object,
    decode_samples: Callable[[], Sequence[DecodedSample]],
) -> _native.OutputScreen | None:
    """Return the cached screen, or calibrate one. Return None if screening would not pay."""
    vocabulary_size = architecture.target_vocabulary
    if architecture.width < _MIN_WIDTH or vocabulary_size < _MIN_VOCABULARY_SIZE:
        return None
    path = _get_cache_path(model_files, direction)
    try:
        with np.load(path) as archive:
            tensors: dict[str, NDArray[Any]] = dict(archive)
    except (OSError, EOFError, ValueError, BadZipFile):
        tensors = _calibrate(decoder, vocabulary_size, decode_samples())
        # Without a writable cache, each process calibrates for itself.
        with suppress(OSError, UnflickerError), open_atomic(path) as file:
            np.savez(file.buffer, allow_pickle=False, **tensors)
    min_candidates = _MIN_AUDIO_CANDIDATES if architecture.mel_bins else _MIN_TEXT_CANDIDATES
    max_candidates = max(min_candidates, int(tensors["candidate_count"]))
    if max_candidates > _MAX_CANDIDATE_FRACTION * vocabulary_size:
        return None

    def read_tensor(name: str, _rows: int, _columns: int, first: int, count: int) -> NDArray[Any]:
        return tensors[name][first : first + count]

    logit_range = _AUDIO_LOGIT_RANGE if architecture.mel_bins else _TEXT_LOGIT_RANGE
    return _native.OutputScreen(decoder, read_tensor, _RANK, max_candidates, logit_range)
