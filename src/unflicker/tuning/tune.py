"""Select a policy on one split of the development data, and evaluate it on a held-out split."""

import math
import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from unflicker.common import extras
from unflicker.common.errors import InputError
from unflicker.common.progress import Progress
from unflicker.decoding.protocol import Translator
from unflicker.evaluation.evaluate import compute_summary
from unflicker.evaluation.references import drop_extra_blank_lines
from unflicker.evaluation.stalls import compute_stall_metrics
from unflicker.streaming.policies.config import STEADY, Policy, write_policy
from unflicker.streaming.simulator import SimulationSource, detect_corpus_unit, get_source_states
from unflicker.tuning.append_only_search import search_append_only_policies
from unflicker.tuning.constraints import Trial, TuningConstraints
from unflicker.tuning.revisable_search import search_revisable_policies
from unflicker.tuning.trials import DevSet

MIN_SENTENCES = 20
RECOMMENDED_SENTENCES = 500
_MIN_INTERVAL_SENTENCES = 30  # With fewer, the bootstrap underestimates the uncertainty.
MAX_SENTENCES = 2000  # More sentences take longer, with little gain.
_HELD_OUT_FRACTION = 0.2


@dataclass(frozen=True)
class TuningResult:
    policy: Policy
    summary: dict[str, Any]  # The policy's metrics; also stored in the policy file.
    # If the requested limit is infeasible, the limit that `policy` meets.
    nearest_feasible_limit: float | None

    def save(self, path: Path | str) -> None:
        write_policy(path, self.policy, self.summary)


def _has_text(source: SimulationSource) -> bool:
    return bool(source.strip()) if isinstance(source, str) else any(s.text for s in source)


def _summarize_trial(trial: Trial, lag_metric: str) -> dict[str, Any]:
    return {
        "policy": str(trial.policy),
        "ne": trial.flicker,
        lag_metric: trial.lag,
        "bleu_loss": trial.bleu_loss,
    }


def tune_policy(
    translator: Translator,
    sources: Sequence[SimulationSource],
    constraints: TuningConstraints,
    references: Sequence[str] | None = None,
    base_policy: Policy | None = None,
    seed: int = 1,
    progress: Progress | None = None,
) -> TuningResult:
    """Return the best policy under `constraints`, with the beam and unit of `base_policy`."""
    extras.TRAIN.require()
    references = references and drop_extra_blank_lines(references, len(sources))
    if references is not None and len(references) != len(sources):
        raise InputError(
            f"there are {len(sources):,} sentences, but {len(references):,} references."
        )
    nonempty_indices = [index for index, source in enumerate(sources) if _has_text(source)]
    if len(nonempty_indices) < MIN_SENTENCES:
        raise InputError(
            f"tuning requires at least {MIN_SENTENCES} non-empty sentences; "
            f"got {len(nonempty_indices)}."
        )
    source_unit = detect_corpus_unit(sources)
    first_state = get_source_states(sources[nonempty_indices[0]], source_unit)[0]
    lag_metric = constraints.get_lag_metric(is_timed=first_state.time is not None)
    base_policy = base_policy or Policy()
    if constraints.is_append_only:
        base_policy = replace(STEADY, beam=base_policy.beam, unit=base_policy.unit)
    direction = translator.vocabulary.direction
    base_policy = replace(
        base_policy, languages=direction.languages, source_prefix=direction.source_prefix
    )
    sampled_indices = random.Random(seed).sample(
        nonempty_indices, min(len(nonempty_indices), MAX_SENTENCES)
    )
    held_out_count = round(len(sampled_indices) * _HELD_OUT_FRACTION)
    held_out, search_set = (
        DevSet(
            translator,
            [get_source_states(sources[index], source_unit) for index in indices],
            [references[index] for index in indices] if references else None,
            base_policy,
            lag_metric,
        )
        for indices in (sampled_indices[:held_out_count], sampled_indices[held_out_count:])
    )

    search = (
        search_append_only_policies if constraints.is_append_only else search_revisable_policies
    )
    trials = sorted(
        (progress or Progress()).track_items(
            search(search_set, constraints, seed), update_interval=1
        ),
        key=constraints.get_sort_key,
    )
    best = trials[0]
    best_by_rule = {trial.policy.display.kind: trial for trial in reversed(trials)}

    held_out.bleu_loss_scale = search_set.bleu_loss_scale
    validation = held_out.simulate_policy(best.policy, keep_scores=False)
    metrics = compute_summary(validation.scorer, validation.displays, "")
    # A stall in seconds can span sentences, so it is measured on the whole log, in order.
    full_set = replace(
        held_out,
        sentences=[get_source_states(sources[index], source_unit) for index in nonempty_indices],
    )
    stall_simulation = (
        full_set.simulate_policy(best.policy, keep_scores=False)
        if lag_metric == "lag_seconds"
        else validation
    )
    loss = held_out.measure_bleu_loss(validation.final_outputs)
    metric_names = ("ne", "ne_interval", lag_metric, f"{lag_metric}_interval", "sentences")
    summary: dict[str, Any] = {
        "budget": {name: value for name, value in asdict(constraints).items() if value is not None},
        "lag": lag_metric,
        "bleu_loss_judged_by": "references" if references else "the unbiased translation",
        "search": _summarize_trial(best, lag_metric)
        | {"sentences": len(search_set.sentences), "bleu": best.bleu},
        "held_out": {name: metrics[name] for name in metric_names}
        | {"bleu_loss": validation.bleu_loss if loss is None else loss}
        | compute_stall_metrics(stall_simulation.scorer, stall_simulation.displays),
        "best_of_each_rule": [
            _summarize_trial(t, lag_metric)
            for t in sorted(best_by_rule.values(), key=constraints.get_sort_key)
        ],
    }
    if len(sampled_indices) < RECOMMENDED_SENTENCES:
        summary["too_little_data"] = (
            f"These scores are based on {len(sampled_indices)} sentences, {held_out_count} of them "
            f"held out, and may be unreliable. Tune on at least {RECOMMENDED_SENTENCES}."
        )
    if held_out_count < _MIN_INTERVAL_SENTENCES:
        summary["held_out"] |= dict.fromkeys(("ne_interval", f"{lag_metric}_interval"))
    achieved = constraints.get_constrained_value(best)
    nearest_limit = math.ceil(achieved * 100) / 100 if achieved > constraints.limit else None
    return TuningResult(best.policy, summary, nearest_limit)
