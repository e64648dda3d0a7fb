"""The learned display rule, which predicts whether each word will be in the final translation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from math import exp, log
from operator import mul
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, FiniteFloat

from unflicker.metrics.erasure import count_common_prefix
from unflicker.streaming.policies.rules import Observation, Words

Array = NDArray[np.float32]

_COMPARED_OUTPUT_COUNT = 3  # Number of earlier outputs that the latest one is compared with.
_MAX_DISTANCE_WORDS = 4
_MIN_GAIN_WEIGHT = 0.25  # Prevents a stall in a sentence of any length.


def _clip_distance(distance: int) -> int:
    return (
        _MAX_DISTANCE_WORDS
        if distance > _MAX_DISTANCE_WORDS
        else -_MAX_DISTANCE_WORDS
        if distance < -_MAX_DISTANCE_WORDS
        else distance
    )


def _get_padded_scores(
    observation: Observation, score_names: Sequence[str], start_index: int
) -> list[tuple[float, ...]]:
    """Return score rows from word `start_index - 1` to the end token, with zeros where missing."""
    row_count = len(observation.output) + 2 - start_index
    if not score_names:
        return [()] * row_count
    columns = [observation.get_feature(name)[max(0, start_index - 1) :] for name in score_names]
    padding = [(0.0,) * len(score_names)]
    rows = [*padding * (start_index == 0), *zip(*columns, strict=False)]
    return rows + padding * (row_count - len(rows))


def compute_word_features(
    observations: Sequence[Observation], score_names: Sequence[str], start_index: int
) -> Array:
    """Return a feature vector for each word of the latest output from `start_index` on.

    Stored policies depend on the feature order. This runs at every update, so it avoids calls.
    """
    latest = observations[-1]
    output, source, lookahead = latest.output, latest.source, latest.lookahead_word_count
    output_length, source_length = len(output), len(source)
    last_source_word = source[-1] if source else " "
    scores = _get_padded_scores(latest, score_names, start_index)
    earlier = observations[-2 : -2 - _COMPARED_OUTPUT_COUNT : -1]
    # Lengths of the common prefix with the outputs of 1, 2 and 3 updates ago.
    common_1, common_2, common_3, *_ = [
        count_common_prefix(output, observation.output) for observation in earlier
    ] + [0] * _COMPARED_OUTPUT_COUNT
    previous_output, previous_source = (
        (earlier[0].output, earlier[0].source) if earlier else ((), [])
    )
    common_source = count_common_prefix(source, previous_source)
    log_source_length = log(1 + source_length)
    update_features = (
        log_source_length,
        log(1 + output_length),
        _clip_distance(output_length - source_length),
        _clip_distance(output_length - len(previous_output)),
        _clip_distance(len(previous_output) - common_1),
        _clip_distance(source_length - common_source),
        _clip_distance(len(previous_source) - common_source),  # Words that the ASR system revised.
        log(1 + lookahead),
        log(len(last_source_word)),
        not last_source_word[-1].isalnum(),
        *scores[-1],
    )
    values: list[float] = []
    for row, index in enumerate(range(start_index, output_length)):
        word, distance_to_end = output[index], output_length - index
        values += update_features + scores[row] + scores[row + 1] + scores[row + 2]
        values += (
            1 / distance_to_end,
            log(distance_to_end),
            1 / (1 + index),
            log(1 + index) - log_source_length,
            log((source_length - index if source_length > index else 1) + lookahead),
            index < common_1,
            index < common_2,
            index < common_3,
            _clip_distance(common_1 - index),
            word in previous_output,
            log(len(word)),
            word[0].isupper(),
            not word[-1].isalnum(),
        )
    return np.array(values, np.float32).reshape(output_length - start_index, -1)


def compress_features(features: Array) -> Array:
    """Return sign(x) log(1 + |x|) of each feature, which shortens the long tails of the scores."""
    return np.copysign(np.log1p(np.abs(features)), features)


def count_features(score_names: Sequence[str]) -> int:
    observation = Observation(["a"], ["a"], {name: [0.0] for name in score_names})
    return compute_word_features([observation], score_names, 0).size


def get_word_keys(observation: Observation, start_index: int) -> list[tuple[str, ...]]:
    """Return the embedding keys for each row of `compute_word_features()`."""
    source_key = f"source {observation.source[-1].lower()}" if observation.source else ""
    return [
        (source_key, f"word {word}", f"next {next_word}")
        for word, next_word in pairwise([*observation.output[start_index:], ""])
    ]


@dataclass(frozen=True, eq=False)
class Network:
    """An MLP with one hidden ReLU layer, to which embeddings of frequent words are added."""

    signals: list[str]  # Names of the word scores among its input features.
    weights: list[list[FiniteFloat]]  # [features, hidden]
    bias: list[FiniteFloat]  # [hidden]
    words: dict[str, list[FiniteFloat]]  # Embedding by key: [hidden]
    output_weights: list[FiniteFloat]  # [hidden]
    output_bias: FiniteFloat
    compresses_features: bool = False  # The input is the result of `compress_features()`.

    def __post_init__(self) -> None:
        rows = [*self.weights, *self.words.values(), self.output_weights]
        if len(self.weights) != count_features(self.signals) or any(
            len(row) != len(self.bias) for row in rows
        ):
            raise ValueError(
                "the network's weights, bias, words and output_weights have inconsistent sizes"
            )

    @cached_property
    def _arrays(self) -> tuple[Array, Array, Array, dict[str, Array], float]:
        weights, bias, output = (
            np.array(values, np.float32)
            for values in (self.weights, self.bias, self.output_weights)
        )
        embeddings = {key: np.array(vector, np.float32) for key, vector in self.words.items()}
        # max(x + bias, 0) is max(x, -bias) + bias, which saves an addition at each update.
        return weights, -bias, output, embeddings, self.output_bias + float(bias @ output)

    def compute_logits(self, features: Array, keys: Sequence[tuple[str, ...]]) -> list[float]:
        weights, negated_bias, output, embeddings, offset = self._arrays
        inputs = compress_features(features) if self.compresses_features else features
        hidden = inputs.dot(weights)
        for index, word_keys in enumerate(keys):
            row = hidden[index]
            for key in word_keys:
                if key in embeddings:
                    row += embeddings[key]
        return [
            x + offset for x in np.maximum(hidden, negated_bias, out=hidden).dot(output).tolist()
        ]

    def compute_word_logits(
        self, observations: Sequence[Observation], start_index: int
    ) -> list[float]:
        """Return each word's logit of survival, given that all preceding words survive."""
        return self.compute_logits(
            compute_word_features(observations, self.signals, start_index),
            get_word_keys(observations[-1], start_index),
        )


@dataclass(frozen=True)
class LearnedRule:
    """Displays new words while their joint survival probability is at least `threshold`.

    With `half_gain_words`, it displays the number of words with the highest expected gain instead:
    each word gains 1 - `threshold`, and any unsafe word among them costs 1. One word then blocks
    many others only if its probability is very low. AL is a mean over sentences, in which a word of
    a long sentence has less weight, so the gain decreases with the length of the source.

    Displayed words are replaced only by words that pass the same test.
    """

    network: Network
    threshold: Annotated[float, Field(ge=0, le=1)]
    kind: Literal["learned"] = "learned"
    # The source length at which the gain of a word has fallen to half.
    half_gain_words: Annotated[FiniteFloat, Field(gt=0)] | None = None

    def _count_new_words(self, logits: Sequence[float], source_length: int) -> int:
        probabilities = accumulate((1 / (1 + exp(min(-x, 50))) for x in logits), mul)
        if self.half_gain_words is None:
            return sum(probability >= self.threshold for probability in probabilities)
        weight = max(1 / (1 + source_length / self.half_gain_words), _MIN_GAIN_WEIGHT)
        word_gain = (1 - self.threshold) * weight
        gains = [count * word_gain - (1 - p) for count, p in enumerate((1.0, *probabilities))]
        return gains.index(max(gains))

    def get_display_length(
        self, observations: Sequence[Observation], displayed: Words
    ) -> int | None:
        output, logits = observations[-1].output, observations[-1].logits
        common_length = count_common_prefix(output, displayed)
        if common_length == len(output):
            return None
        new_count = self._count_new_words(
            self.network.compute_word_logits(observations, common_length)
            if logits is None
            else logits[common_length:],
            len(observations[-1].source),
        )
        return common_length + new_count if new_count else None
