"""Search over the threshold of a learned rule, with cross-validation."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from unflicker.formats.traces.trace import Sentence
from unflicker.streaming.policies.config import Policy
from unflicker.streaming.policies.learned import LearnedRule, Network
from unflicker.streaming.simulator import simulate_sentences
from unflicker.tuning.classifier import FOLD_COUNT, TrainingExamples, average_networks, fit_network
from unflicker.tuning.constraints import Trial, TuningConstraints
from unflicker.tuning.trials import DevSet, SimulationResult


def to_threshold(logit: float) -> float:
    return round(1 / (1 + math.exp(-logit)), 4)


def to_logit(threshold: float) -> float:
    return math.log(max(threshold, 1e-4) / max(1 - threshold, 1e-4))


def convert_logit(logit: float, old: Network, new: Network, examples: TrainingExamples) -> float:
    """Return the logit above which `new` scores as many `examples` as `old` does above `logit`."""
    old_logits, new_logits = (
        np.array(network.compute_logits(examples.features, examples.word_keys))
        for network in (old, new)
    )
    quantile = np.mean(old_logits < logit)
    # As a difference, this also holds for a `logit` outside the range of `old_logits`.
    return logit + float(np.quantile(new_logits, quantile) - np.quantile(old_logits, quantile))


def bisect_setting(
    run_trial: Callable[[float], Trial],
    constraints: TuningConstraints,
    start: float,
    max_step: float,
    trial_count: int,
) -> Iterator[Trial]:
    """Yield the trials of a bisection over a setting whose higher values increase lag."""
    low, high, setting = -math.inf, math.inf, start
    for _ in range(trial_count):
        yield (trial := run_trial(setting))
        if constraints.needs_higher_threshold(trial):
            low, setting = setting, min(setting + max_step, (setting + high) / 2)
        else:
            high, setting = setting, max(setting - max_step, (setting + low) / 2)


class CrossFitEnsemble:
    """One network per fold of the sentences, trained on the other folds and evaluated on it.

    `network` is their average, which the tuned policy stores.
    """

    def __init__(self, examples: TrainingExamples, seed: int) -> None:
        self._examples, self._row_folds = examples, examples.sentence_ids % FOLD_COUNT
        self._networks = [
            fit_network(examples, self._row_folds != fold, seed + fold)
            for fold in range(FOLD_COUNT)
        ]
        self.network = average_networks(self._networks)

    def compute_out_of_fold_logits(self) -> NDArray[np.float64]:
        examples, logits = self._examples, np.empty(len(self._row_folds))
        for fold, network in enumerate(self._networks):
            if len(rows := np.flatnonzero(self._row_folds == fold)):
                keys = [examples.word_keys[row] for row in rows]
                logits[rows] = network.compute_logits(examples.features[rows], keys)
        return logits

    def simulate_rule(self, dev_set: DevSet, policy: Policy, rule: LearnedRule) -> SimulationResult:
        """Simulate `rule` on training sentences, each with the network that excludes it."""
        trace: list[Sentence] = [[] for _ in dev_set.sentences]
        for fold, network in enumerate(self._networks):
            fold_policy = replace(policy, display=replace(rule, network=network))
            trace[fold::FOLD_COUNT] = simulate_sentences(
                dev_set.translator, dev_set.sentences[fold::FOLD_COUNT], fold_policy
            )
        return SimulationResult(dev_set, replace(policy, display=rule), trace)
