"""Search for the append-only policy with the lowest lag, by learning which words to commit.

Decoding dominates the cost, so each stage simulates its own slice of the sentences.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unflicker.streaming.append_only import CommitCandidate
from unflicker.streaming.policies.config import MAX_CONTINUATION_CHARACTERS, Policy
from unflicker.streaming.policies.learned import LearnedRule, Network
from unflicker.streaming.policies.rules import FinalOnlyRule
from unflicker.streaming.sentence_decoder import SentenceCaptioner
from unflicker.streaming.simulator import simulate_sentences
from unflicker.text.tokenization import split_source_units
from unflicker.tuning.classifier import FOLD_COUNT, LabeledUpdate, TrainingExamples, fit_network
from unflicker.tuning.commit_labels import label_candidates
from unflicker.tuning.constraints import Trial, TuningConstraints
from unflicker.tuning.thresholds import CrossFitEnsemble, convert_logit, to_threshold
from unflicker.tuning.trials import DevSet, SimulationResult, estimate_bleu_loss

# The (start, end) of each stage's slice, as fractions of the sentences.
_STEADY_SLICE, _AGGRESSIVE_SLICE = (0, 1 / 6), (1 / 6, 1 / 2)
_TRIAL_SLICES = (1 / 2, 2 / 3), (2 / 3, 5 / 6), (5 / 6, 1)
_MIN_SLICE_SENTENCES = 100  # The slices of a small set overlap.

_AGGRESSIVE_LOGIT = 1.75  # A threshold of 0.85.
_CANDIDATE_LOGITS = np.linspace(0, 5.5, 111)  # Thresholds from 0.5 to 0.996.
# The typical change per logit of the threshold in log(distance from the offline output).
_PRIOR_LOG_DISTANCE_SLOPE = -0.3
_SLOPE_PRIOR_WEIGHT = 20  # In sentences.
# On speech, ASR revisions cause much of the distance from the offline output, and cost little BLEU.
# They cause nearly all of it under `steady`.
_SPEECH_LOSS_SCALE, _STEADY_SPEECH_LOSS_SCALE = 0.25, 0.15
_SENTENCE_BLEU_STD = 11  # Over sqrt(sentence count), the standard error of a measured BLEU loss.
_LOSS_SCALE_PRIOR_STD = 0.5


class _ThresholdSample(NamedTuple):
    logit: float
    simulation: SimulationResult


def _get_slice(dev_set: DevSet, start_fraction: float, end_fraction: float) -> slice:
    count = len(dev_set.sentences)
    end = max(round(count * end_fraction), _MIN_SLICE_SENTENCES)
    start = max(0, min(round(count * start_fraction), min(end, count) - _MIN_SLICE_SENTENCES))
    return slice(start - start % FOLD_COUNT, end)  # Each sentence stays in its fold.


def _compute_half_gain_words(dev_set: DevSet) -> float | None:
    """Return half the mean source length, or None if lag is not a mean over sentences."""
    if dev_set.lag_metric != "al":
        return None
    lengths = [len(split_source_units(s[-1].text, s[-1].unit)) for s in dev_set.sentences]
    return round(float(np.mean(lengths)) / 2, 1)


def _simulate_and_label(
    dev_set: DevSet, indices: slice, policy: Policy
) -> tuple[SimulationResult, list[LabeledUpdate]]:
    subset = dev_set.select_sentences(indices)
    candidates: dict[int, list[CommitCandidate]] = defaultdict(list)

    def collect_candidate(captioner: SentenceCaptioner) -> None:
        if candidate := captioner.commit_candidate:
            candidates[indices.start + captioner.latest_update.id].append(candidate)

    trace = simulate_sentences(
        subset.translator, subset.sentences, policy, keep_scores=True, on_update=collect_candidate
    )
    simulation = SimulationResult(subset, policy, list(trace))
    return simulation, label_candidates(subset.translator, candidates.items())


def _fit_bleu_loss_scale(dev_set: DevSet, simulations: Sequence[SimulationResult]) -> float:
    """Return this model's BLEU loss as a multiple of `estimate_bleu_loss()`.

    A loss near `max_bleu_loss` is below the noise of BLEU, so selecting trials by measured loss
    would select noise. The fit is therefore dominated by the `simulations` whose loss is large, and
    extrapolated by the distance from the offline translation, which has little variance.
    """
    if dev_set.reference_scorer is None:
        return _SPEECH_LOSS_SCALE if dev_set.is_speech else 1
    estimated = np.array([estimate_bleu_loss(s.distance) for s in simulations])
    measured = [s.dev_set.measure_bleu_loss(s.final_outputs) or 0 for s in simulations]
    weights = estimated * [len(s.trace) / _SENTENCE_BLEU_STD**2 for s in simulations]
    prior_precision = _LOSS_SCALE_PRIOR_STD**-2  # Shrinks the scale toward 1.
    precision = float(weights @ estimated) + prior_precision
    scale = (float(weights @ measured) + prior_precision) / precision
    # As with `max_flicker`, add a margin of one standard error.
    return max(scale, 0) + 1 / math.sqrt(precision)


def _fit_line(
    samples: Sequence[_ThresholdSample], values: Sequence[float], prior_slope: float
) -> np.polynomial.Polynomial:
    """Return the least-squares line of `values` against the logit, with its slope regularized."""
    weights = np.array([len(sample.simulation.trace) for sample in samples])
    logits = np.array([sample.logit for sample in samples])
    mean_logit, mean_value = (np.average(x, weights=weights) for x in (logits, values))
    deviations = logits - mean_logit
    slope = (weights * deviations @ values + _SLOPE_PRIOR_WEIGHT * prior_slope) / (
        weights @ deviations**2 + _SLOPE_PRIOR_WEIGHT
    )
    return np.polynomial.Polynomial([mean_value - slope * mean_logit, slope])


def _select_logit(
    samples: Sequence[_ThresholdSample], loss_scale: float, max_bleu_loss: float
) -> tuple[float, float]:
    """Return the lowest logit within `max_bleu_loss`, else the highest, and its predicted loss."""
    log_distances = [math.log(max(sample.simulation.distance, 1)) for sample in samples]
    line = _fit_line(samples, log_distances, _PRIOR_LOG_DISTANCE_SLOPE)
    for logit in _CANDIDATE_LOGITS:
        if (loss := loss_scale * estimate_bleu_loss(math.exp(line(logit)))) <= max_bleu_loss:
            break
    return float(logit), loss


def _score_slices(dev_set: DevSet, simulations: Sequence[SimulationResult]) -> Trial:
    """Return the trial of the last of `simulations`, with BLEU comparable across slices."""
    trial = simulations[-1].score_recorded_displays()
    loss = dev_set.bleu_loss_scale * estimate_bleu_loss(simulations[-1].distance)
    if not (scorer := dev_set.reference_scorer):
        return trial._replace(bleu_loss=loss)
    measured = [s.dev_set.measure_bleu_loss(s.final_outputs) or 0 for s in simulations]
    bleu = scorer.compute_bleu(dev_set.offline_outputs) - float(np.mean(measured))
    return trial._replace(bleu_loss=loss, bleu=bleu)


def search_append_only_policies(
    dev_set: DevSet, constraints: TuningConstraints, seed: int
) -> Iterator[Trial]:
    """Train on the updates of `steady` and of an aggressive initial rule, then fit a threshold."""
    base = dev_set.base_policy
    continuation = dev_set.most_frequent_bigram[:MAX_CONTINUATION_CHARACTERS]
    probing = replace(base, probe_continuation=continuation)
    half_gain_words = _compute_half_gain_words(dev_set)

    def create_rule(network: Network, logit: float) -> LearnedRule:
        return LearnedRule(network, to_threshold(logit), half_gain_words=half_gain_words)

    steady, labels = _simulate_and_label(dev_set, _get_slice(dev_set, *_STEADY_SLICE), probing)
    examples = TrainingExamples.from_updates(labels)
    initial_network = fit_network(examples, np.ones(len(examples.word_keys), bool), seed)
    aggressive_indices = _get_slice(dev_set, *_AGGRESSIVE_SLICE)
    aggressive, aggressive_labels = _simulate_and_label(
        dev_set,
        aggressive_indices,
        replace(probing, display=create_rule(initial_network, _AGGRESSIVE_LOGIT)),
    )
    labels += aggressive_labels
    examples = TrainingExamples.from_updates(labels)
    ensemble = CrossFitEnsemble(examples, seed)
    dev_set.bleu_loss_scale = _fit_bleu_loss_scale(dev_set, [steady, aggressive])
    steady_trial = _score_slices(dev_set, [steady])._replace(policy=base)
    if dev_set.is_speech and dev_set.reference_scorer is None:
        steady_loss = _STEADY_SPEECH_LOSS_SCALE * estimate_bleu_loss(steady.distance)
        steady_trial = steady_trial._replace(bleu_loss=steady_loss)
    yield steady_trial

    samples = [_ThresholdSample(_AGGRESSIVE_LOGIT, aggressive)]
    logit, loss = _select_logit(samples, dev_set.bleu_loss_scale, constraints.max_bleu_loss)
    trial_labels: list[LabeledUpdate] = []
    for fractions in _TRIAL_SLICES:
        indices = _get_slice(dev_set, *fractions)
        rule = create_rule(ensemble.network, logit)
        if indices.start + FOLD_COUNT <= aggressive_indices.stop:  # It has training sentences.
            simulation = ensemble.simulate_rule(dev_set.select_sentences(indices), probing, rule)
        else:
            policy = replace(probing, display=rule)
            simulation, new_labels = _simulate_and_label(dev_set, indices, policy)
            trial_labels += new_labels
        samples.append(_ThresholdSample(logit, simulation))
        logit, loss = _select_logit(samples, dev_set.bleu_loss_scale, constraints.max_bleu_loss)
    rule = create_rule(ensemble.network, logit)
    if trial_labels:
        final = CrossFitEnsemble(TrainingExamples.from_updates(labels + trial_labels), seed).network
        rule = create_rule(final, convert_logit(logit, ensemble.network, final, examples))
    lags = [sample.simulation.score_recorded_displays().lag for sample in samples]
    yield _score_slices(dev_set, [sample.simulation for sample in samples[1:]])._replace(
        policy=replace(probing, display=rule),
        lag=float(_fit_line(samples, lags, prior_slope=0)(logit)),
        bleu_loss=loss,
    )
    if min(loss, steady_trial.bleu_loss) > constraints.max_bleu_loss:
        final_only = replace(base, display=FinalOnlyRule())
        yield dev_set.simulate_policy(final_only, keep_scores=False).score_recorded_displays()
