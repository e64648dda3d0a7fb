"""Train the learned rule's network on simulated sentences, without references."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unflicker.common.errors import InputError
from unflicker.metrics.erasure import count_common_prefix
from unflicker.streaming.policies.learned import (
    Array,
    Network,
    compress_features,
    compute_word_features,
    get_word_keys,
)
from unflicker.streaming.policies.rules import HISTORY_LENGTH, Observation

FOLD_COUNT = 4
_HIDDEN_SIZE = 24
_MIN_EPOCHS, _MAX_EPOCHS = 8, 40
_TARGET_TRAINING_SAMPLES = 150_000  # Examples times epochs: a small set needs more epochs.
_L2_PENALTY = 0.3
_LEARNING_RATE = 0.002  # At twice this, a network trained on few sentences is overconfident.
_MAX_EMBEDDINGS = 200
_MIN_KEY_OCCURRENCES = 30
_MAX_EXAMPLES = 60_000  # More examples take longer, with little gain in accuracy.


class LabeledUpdate(NamedTuple):
    sentence_id: int
    observations: Sequence[Observation]  # The last one is the labeled update.
    start_index: int  # Index of the first output word that the rule decides on.
    safe_count: int  # Length of the output prefix that was safe to display.


@dataclass
class TrainingExamples:
    """One row per word of each partial output, in order, labeled by `is_safe`."""

    score_names: list[str]
    features: Array
    word_keys: list[tuple[str, ...]]
    sentence_ids: NDArray[np.int64]
    has_safe_prefix: NDArray[np.bool_]  # All preceding words of the output are safe.
    is_safe: NDArray[np.bool_]

    @classmethod
    def from_updates(cls, updates: Sequence[LabeledUpdate]) -> "TrainingExamples":
        if len({update.sentence_id % FOLD_COUNT for update in updates}) < 2:
            raise InputError("cannot train a display rule: too few sentences have several words.")
        score_names = list(updates[0].observations[-1].scores or {})
        features = [
            compute_word_features(u.observations, score_names, u.start_index) for u in updates
        ]
        keys = [key for u in updates for key in get_word_keys(u.observations[-1], u.start_index)]
        sentence_ids, margin = np.array(
            [
                (update.sentence_id, update.safe_count - index)
                for update in updates
                for index in range(update.start_index, len(update.observations[-1].output))
            ]
        ).T
        return cls(score_names, np.vstack(features), keys, sentence_ids, margin >= 0, margin > 0)


def build_survival_examples(
    sentences: Sequence[Sequence[Observation]],
) -> tuple[TrainingExamples, list[Observation]]:
    """Return the examples and their observations. A prefix of the final output is safe."""
    has_scores = any(observation.scores for sentence in sentences for observation in sentence)
    updates = [
        LabeledUpdate(
            sentence_id,
            sentence[max(0, end - HISTORY_LENGTH) : end],
            start_index=0,
            safe_count=count_common_prefix(observation.output, sentence[-1].output),
        )
        for sentence_id, sentence in enumerate(sentences)
        for end, observation in enumerate(sentence[:-1], 1)
        if observation.output and (observation.scores or not has_scores)
    ]
    return TrainingExamples.from_updates(updates), [update.observations[-1] for update in updates]


def _to_rounded_list(values: Array) -> Any:
    return values.astype(float).round(5).tolist()


def fit_network(examples: TrainingExamples, row_mask: NDArray[np.bool_], seed: int) -> Network:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    rows = np.flatnonzero(row_mask & examples.has_safe_prefix)
    rows = np.random.default_rng(seed).permutation(rows)[:_MAX_EXAMPLES]
    keys = [examples.word_keys[row] for row in rows]
    counts = Counter(chain.from_iterable(keys)).most_common(_MAX_EMBEDDINGS)
    columns = {key: i for i, (key, count) in enumerate(counts) if count >= _MIN_KEY_OCCURRENCES}
    indicators = np.zeros((len(rows), len(columns)), np.float32)
    for row, word_keys in enumerate(keys):
        indicators[row, [columns[key] for key in word_keys if key in columns]] = 1
    features = compress_features(examples.features[rows])
    mean, std = features.mean(axis=0), features.std(axis=0)
    std[std < 1e-3] = np.inf  # A constant feature gets zero weights.

    model = MLPClassifier(
        (_HIDDEN_SIZE,),
        alpha=_L2_PENALTY,
        batch_size=min(256, len(rows)),
        learning_rate_init=_LEARNING_RATE,
        max_iter=max(_MIN_EPOCHS, min(_MAX_EPOCHS, _TARGET_TRAINING_SAMPLES // len(rows))),
        random_state=seed,
    )
    inputs = np.hstack([(features - mean) / std, indicators])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(inputs, examples.is_safe[rows])
    input_weights, output_weights = model.coefs_
    weights, embeddings = input_weights[: len(mean)] / std[:, None], input_weights[len(mean) :]
    return Network(
        examples.score_names,
        _to_rounded_list(weights),
        _to_rounded_list(model.intercepts_[0] - mean @ weights),
        dict(zip(columns, _to_rounded_list(embeddings), strict=True)),
        _to_rounded_list(output_weights[:, 0]),
        _to_rounded_list(model.intercepts_[1][0]),
        compresses_features=True,
    )


def average_networks(networks: Sequence[Network]) -> Network:
    """Concatenate the hidden layers into one network that outputs the mean logit of `networks`."""
    keys = dict.fromkeys(chain.from_iterable(network.words for network in networks))
    return Network(
        networks[0].signals,
        [list(chain(*rows)) for rows in zip(*(n.weights for n in networks), strict=True)],
        [value for network in networks for value in network.bias],
        {key: [x for n in networks for x in n.words.get(key, [0.0] * len(n.bias))] for key in keys},
        [round(weight / len(networks), 6) for n in networks for weight in n.output_weights],
        sum(network.output_bias for network in networks) / len(networks),
        networks[0].compresses_features,
    )
