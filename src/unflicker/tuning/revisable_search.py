"""Search over bias, display rule and threshold for the best revisable policy."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

from unflicker.decoding.options import Capability
from unflicker.streaming.policies.config import Policy, Rule
from unflicker.streaming.policies.learned import LearnedRule
from unflicker.streaming.policies.rules import (
    DynamicMaskRule,
    FinalOnlyRule,
    FixedMaskRule,
    LocalAgreementRule,
    NonRetractingMaskRule,
)
from unflicker.tuning.classifier import build_survival_examples
from unflicker.tuning.constraints import Trial, TuningConstraints
from unflicker.tuning.thresholds import CrossFitEnsemble, bisect_setting, to_logit, to_threshold
from unflicker.tuning.trials import DevSet, SimulationResult

# (beta, bias_mask), from the strongest bias to the weakest.
_BIAS_SETTINGS = ((0.25, 0), (0.25, 1), (0.25, 2), (0.25, 4), (0.1, 6), (0.1, 10), (0.0, 10))
_DISPLAYED_PREFIX_BETAS = (0.6, 0.4)  # Higher values cost BLEU and remove little more flicker.
_MAX_MASK_WORDS = 15


def _search_mask(
    simulation: SimulationResult, create_rule: Callable[[int], Rule], constraints: TuningConstraints
) -> Iterator[Trial]:
    middle = (_MAX_MASK_WORDS + 1) / 2
    return bisect_setting(
        lambda mask: simulation.replay_rule(create_rule(max(0, int(mask)))),
        constraints,
        start=middle,
        max_step=middle / 2,
        trial_count=5,
    )


def _search_simple_rules(
    simulation: SimulationResult, constraints: TuningConstraints
) -> Iterator[Trial]:
    for mask in range(_MAX_MASK_WORDS + 1):
        yield simulation.score_rule(
            FixedMaskRule(mask), simulation.scorer.get_masked_displays(mask)
        )
    yield simulation.replay_rule(FinalOnlyRule())
    yield from _search_mask(simulation, NonRetractingMaskRule, constraints)
    for update_count in (2, 3):
        yield from _search_mask(simulation, partial(LocalAgreementRule, update_count), constraints)


def _search_dynamic_mask(
    simulation: SimulationResult, constraints: TuningConstraints
) -> Iterator[Trial]:
    """Try dynamic masks whose continuation is the most frequent bigram of the source text."""
    continuations = (simulation.dev_set.most_frequent_bigram,)
    with_probes = simulation.dev_set.simulate_policy(
        replace(simulation.policy, display=DynamicMaskRule(continuations)), keep_scores=False
    )
    return _search_mask(with_probes, partial(DynamicMaskRule, continuations), constraints)


def _fit_survival_ensemble(simulation: SimulationResult, seed: int) -> CrossFitEnsemble:
    """Fit an ensemble, and store its out-of-fold logits in `simulation.observations`."""
    examples, observations = build_survival_examples(simulation.observations)
    ensemble = CrossFitEnsemble(examples, seed)
    logits = iter(ensemble.compute_out_of_fold_logits().tolist())
    for observation in observations:
        observation.logits = list(islice(logits, len(observation.output)))
    return ensemble


def _run_threshold_trial(
    ensemble: CrossFitEnsemble, dev_set: DevSet, policy: Policy, logit: float
) -> Trial:
    rule = LearnedRule(ensemble.network, to_threshold(logit))
    return ensemble.simulate_rule(dev_set, policy, rule).score_recorded_displays()


def _search_learned_rule(
    simulation: SimulationResult, constraints: TuningConstraints, seed: int
) -> Generator[Trial, None, bool]:
    """Yield trials, and return True if every `shown_beta` exceeded `max_bleu_loss`."""
    ensemble = _fit_survival_ensemble(simulation, seed)

    def replay_threshold(logit: float) -> Trial:
        return simulation.replay_rule(LearnedRule(ensemble.network, to_threshold(logit)))

    trials = list(
        bisect_setting(replay_threshold, constraints, start=0, max_step=4, trial_count=10)
    )
    yield from trials
    if Capability.DISPLAYED_PREFIX_BIAS not in simulation.dev_set.translator.capabilities:
        return False
    rule = min(trials, key=constraints.get_sort_key).policy.display
    assert isinstance(rule, LearnedRule)
    for beta in _DISPLAYED_PREFIX_BETAS:
        policy = replace(simulation.policy, shown_beta=beta)
        run_trial = partial(_run_threshold_trial, ensemble, simulation.dev_set, policy)
        violation_count = 0
        for trial in bisect_setting(
            run_trial, constraints, start=to_logit(rule.threshold), max_step=0.8, trial_count=5
        ):
            yield trial
            violation_count += trial.bleu_loss > constraints.max_bleu_loss
            if violation_count == 2:  # A single violation may be due to a low threshold.
                break
        else:
            return False
    return True


def search_revisable_policies(
    dev_set: DevSet, constraints: TuningConstraints, seed: int
) -> Iterator[Trial]:
    """Try each display rule under the strongest bias whose BLEU loss meets `constraints`."""
    simulations = (
        dev_set.simulate_policy(replace(dev_set.base_policy, beta=beta, bias_mask=bias_mask))
        for beta, bias_mask in _BIAS_SETTINGS
    )
    feasible = (s for s in simulations if s.bleu_loss <= constraints.max_bleu_loss)
    strongest = next(feasible)
    yield from _search_simple_rules(strongest, constraints)
    yield from _search_dynamic_mask(strongest, constraints)
    needs_weaker_bias = yield from _search_learned_rule(strongest, constraints, seed)
    if needs_weaker_bias and (weaker := next(feasible, None)):
        yield from _search_learned_rule(weaker, constraints, seed)
