"""Simulate and score policies on development sentences."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from unflicker.common.errors import InputError
from unflicker.decoding.protocol import Translator
from unflicker.evaluation.scorer import Scorer
from unflicker.evaluation.timing import detect_source_unit
from unflicker.formats.traces.trace import Sentence
from unflicker.metrics.erasure import Displays
from unflicker.metrics.quality import QualityScorer
from unflicker.streaming.hypothesis_buffer import SourceSegment
from unflicker.streaming.policies.config import Policy, Rule
from unflicker.streaming.policies.replay import (
    DisplayState,
    create_observation,
    get_recorded_displays,
)
from unflicker.streaming.policies.rules import DynamicMaskRule, Observation
from unflicker.streaming.simulator import simulate_sentences
from unflicker.text.tokenization import is_unspaced, split_source_units
from unflicker.tuning.constraints import Trial

# A biased output at this BLEU distance from the offline output loses about 1 BLEU against
# references, and the loss is cubic in the distance. See docs/tuning.md.
_DISTANCE_AT_ONE_BLEU_LOSS = 40


def estimate_bleu_loss(distance: float) -> float:
    """Return the BLEU loss of forced decoding at `distance`, as fitted on Multi30k models."""
    return (distance / 27) ** 4


@dataclass
class DevSet:
    translator: Translator
    sentences: Sequence[Sequence[SourceSegment]]
    references: Sequence[str] | None
    base_policy: Policy  # Trials are variants of this policy.
    lag_metric: str
    bleu_loss_scale: float = 1.0  # This model's BLEU loss as a multiple of estimate_bleu_loss().

    def simulate_policy(self, policy: Policy, keep_scores: bool = True) -> "SimulationResult":
        trace = simulate_sentences(self.translator, self.sentences, policy, keep_scores)
        return SimulationResult(self, policy, list(trace))

    def select_sentences(self, indices: slice) -> "DevSet":
        references = self.references and self.references[indices]
        subset = replace(self, sentences=self.sentences[indices], references=references)
        subset.offline_outputs = self.offline_outputs[indices]
        return subset

    @property
    def is_speech(self) -> bool:
        return self.sentences[0][-1].time is not None

    @cached_property
    def most_frequent_bigram(self) -> str:
        """The source text's most frequent pair of units, as a guess at any continuation."""
        sources = (split_source_units(s[-1].text, s[-1].unit) for s in self.sentences)
        bigrams = Counter(bigram for units in sources for bigram in pairwise(units))
        if not bigrams:
            return DynamicMaskRule().continuations[0]
        [(bigram, _)] = bigrams.most_common(1)
        return ("" if all(map(is_unspaced, bigram)) else " ").join(bigram)

    @cached_property
    def offline_outputs(self) -> list[str]:
        """The translations of the complete sentences, without bias or forced prefix."""
        sources = [states[-1:] for states in self.sentences]
        policy = Policy(self.base_policy.beam, beta=0)
        return [update.output for [update] in simulate_sentences(self.translator, sources, policy)]

    @cached_property
    def _offline_scorer(self) -> QualityScorer:
        return QualityScorer(self.offline_outputs)

    @cached_property
    def reference_scorer(self) -> QualityScorer | None:
        return QualityScorer(self.references) if self.references else None

    def compute_distance(self, outputs: Sequence[str]) -> float:
        """Return 100 minus the BLEU of `outputs` against `offline_outputs`."""
        if outputs == self.offline_outputs:
            return 0.0
        return max(0.0, 100 - self._offline_scorer.compute_bleu(outputs))

    def measure_bleu_loss(self, outputs: Sequence[str]) -> float | None:
        """Return the BLEU of `offline_outputs` minus that of `outputs`; None without references."""
        if not (scorer := self.reference_scorer):
            return None
        return scorer.compute_bleu(self.offline_outputs) - scorer.compute_bleu(outputs)

    def compute_bleu_loss(self, outputs: Sequence[str]) -> float:
        """Return the loss that is compared with `max_bleu_loss`."""
        distance = self.compute_distance(outputs)
        if self.base_policy.append_only:
            return self.bleu_loss_scale * estimate_bleu_loss(distance)
        estimated = (distance / _DISTANCE_AT_ONE_BLEU_LOSS) ** 3
        measured = self.measure_bleu_loss(outputs)
        # The measurement is noisy, so the estimate provides a lower bound.
        return estimated if measured is None else max(measured, estimated / 3)


@dataclass
class SimulationResult:
    """A trace, on which any display rule that does not affect decoding can be replayed."""

    dev_set: DevSet
    policy: Policy
    trace: list[Sentence]

    @cached_property
    def final_outputs(self) -> list[str]:
        return [sentence[-1].output for sentence in self.trace]

    @cached_property
    def distance(self) -> float:
        return self.dev_set.compute_distance(self.final_outputs)

    @cached_property
    def bleu_loss(self) -> float:
        return self.dev_set.compute_bleu_loss(self.final_outputs)

    @cached_property
    def bleu(self) -> float | None:
        scorer = self.dev_set.reference_scorer
        return scorer.compute_bleu(self.final_outputs) if scorer else None

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.trace, unit=self.policy.unit)

    @cached_property
    def observations(self) -> list[list[Observation]]:
        units = self.policy.unit, detect_source_unit(self.trace)
        return [[create_observation(update, *units) for update in s] for s in self.trace]

    @cached_property
    def displays(self) -> Displays:
        return self.scorer.tokenize_displays(get_recorded_displays(self.trace))

    def score_rule(self, rule: Rule, displays: Displays) -> Trial:
        """Return the trial of `rule`, given the `displays` that it produces on the trace."""
        scores = self.scorer.score_displays(displays)
        flicker, lag = scores["ne"].value, scores[self.dev_set.lag_metric].value
        if flicker is None or lag is None:
            raise InputError("the model's translation of every sentence is empty.")
        erasures, lengths = scores["ne"]
        error = math.sqrt(np.sum((erasures - flicker * lengths) ** 2)) / float(lengths.sum())
        return Trial(
            replace(self.policy, display=rule), flicker, lag, self.bleu_loss, error, self.bleu
        )

    def score_recorded_displays(self) -> Trial:
        return self.score_rule(self.policy.display, self.displays)

    def replay_rule(self, rule: Rule) -> Trial:
        texts = (
            list(map(DisplayState(rule, self.policy.unit).apply_update, sentence, observations))
            for sentence, observations in zip(self.trace, self.observations, strict=True)
        )
        return self.score_rule(rule, self.scorer.tokenize_displays(texts))
