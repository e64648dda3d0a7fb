"""Steps that tune a policy and simulate its lag-flicker curve, and the choice of model to serve."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from unflicker.common.atomic_write import write_bytes
from unflicker.common.errors import InputError
from unflicker.common.iterables import sample_reservoir
from unflicker.models.layout import POLICY_NAME
from unflicker.pipelines.run.context import Run
from unflicker.pipelines.run.directories import RunModel
from unflicker.pipelines.run.result_steps import write_test_trace
from unflicker.pipelines.steps.fingerprint import compute_fingerprint
from unflicker.pipelines.steps.step import Step, StepMetrics
from unflicker.streaming.policies.config import Policy, read_policy, write_policy
from unflicker.streaming.policies.learned import LearnedRule
from unflicker.tuning.constraints import TuningConstraints
from unflicker.tuning.tune import MAX_SENTENCES, tune_policy

_REVISABLE_THRESHOLDS = (0.1, 0.3, 0.6, 0.85, 0.95)
# A word that cannot be retracted needs a higher confidence.
_APPEND_ONLY_THRESHOLDS = (0.7, 0.85, 0.95, 0.98)


def _compute_signature(policy: Policy) -> str:
    """Return the "made_by" value of a policy file, which an edit of any setting invalidates."""
    return f"run, {compute_fingerprint(policy.to_summary())[:12]}"


def _is_unedited(policy_path: Path) -> bool:
    try:
        return _compute_signature(read_policy(policy_path)).encode() in policy_path.read_bytes()
    except InputError:
        return False


def _install_default_policy(run: Run, model: RunModel, policy_path: Path) -> None:
    """Copy `policy_path` to `model`, unless the user has written or edited the policy there."""
    default_path = model / POLICY_NAME
    if default_path.exists() and not _is_unedited(default_path):
        run.progress.log_message(
            f"{model.policy.name}: keeping {default_path}, which you wrote or edited; "
            f"the new policy is in {model.policy.path}."
        )
    else:
        write_bytes(default_path, policy_path.read_bytes())


def create_policy_step(run: Run, model: RunModel, constraints: TuningConstraints) -> Step:
    recipe, name = run.recipe, model.policy.name

    def write_tuned_policy(directory: Path) -> StepMetrics:
        pairs = sample_reservoir(run.clean.valid.read_pairs(), MAX_SENTENCES, recipe.seed)
        sources, references = zip(*pairs, strict=True)
        base_policy = Policy(recipe.simulate.beam, unit=run.select_unit(references).display_unit)
        translator = run.load_translator(model)
        try:
            result = tune_policy(
                translator, sources, constraints, references, base_policy, recipe.seed, run.progress
            )
        except InputError as error:  # A small development set must not prevent the report.
            run.progress.log_message(f"{name}: not tuned, because {error}")
            return {}
        if result.nearest_feasible_limit is not None:
            run.progress.log_message(
                f"{name}: no policy satisfies {constraints.option_name} {constraints.limit:g}; "
                f"using the nearest feasible limit, {result.nearest_feasible_limit:g}."
            )
        if warning := result.summary.get("too_little_data"):
            run.progress.log_message(f"{name}: {warning}")
        metadata = {"made_by": _compute_signature(result.policy)} | result.summary
        write_policy(directory / POLICY_NAME, result.policy, metadata)
        _install_default_policy(run, model, directory / POLICY_NAME)
        return {"policy": str(result.policy), "tuning": result.summary}

    inputs = [*run.clean.valid, *run.get_model_files(model)]
    settings = {
        "tune": asdict(constraints),
        "beam": recipe.simulate.beam,
        "unit": recipe.unit,
        "seed": recipe.seed,
        **run.translator_settings,
    }
    return Step(name, inputs, settings, write_tuned_policy, version=2)


def _generate_threshold_variants(policy: Policy) -> Iterator[Policy]:
    """Yield `policy`, and then copies of it with other thresholds."""
    yield policy
    if isinstance(rule := policy.display, LearnedRule):
        for threshold in _APPEND_ONLY_THRESHOLDS if policy.append_only else _REVISABLE_THRESHOLDS:
            if threshold != rule.threshold:
                yield replace(policy, display=replace(rule, threshold=threshold))


def create_tuned_traces_step(run: Run, test_name: str, model: RunModel) -> Step:
    def write_traces(directory: Path) -> StepMetrics:
        if model.policy.metrics:
            translator = run.load_translator(model)
            policies = _generate_threshold_variants(read_policy(model.policy / POLICY_NAME))
            for index, policy in enumerate(policies):
                write_test_trace(
                    run, test_name, model, translator, policy, directory / f"{index}.jsonl"
                )
        return {}

    corpus = run.recipe.test[test_name]
    inputs = [
        run.get_corpus_files(corpus).source,
        *run.get_model_files(model),
        model.policy.record_path,
    ]
    settings = run.translator_settings | run.get_read_settings(corpus)
    settings["aligned_by"] = corpus.aligned_by
    return Step(
        model.get_tuned_traces_directory(test_name).name, inputs, settings, write_traces, version=2
    )


def read_tuning_summaries(run: Run) -> dict[RunModel, dict[str, Any]]:
    """Return the tuning summary of each model that was tuned successfully."""
    return {
        model: metrics["tuning"]
        for model in run.models_to_tune
        if (metrics := model.policy.metrics)
    }


def select_model_to_serve(run: Run) -> tuple[RunModel, str] | None:
    """Return the tuned teacher or student, by development set scores, and the reason."""
    constraints = run.recipe.tune
    scores = {model: summary["search"] for model, summary in read_tuning_summaries(run).items()}
    if not constraints or len(scores) < 2:
        return None
    key, objective_name = ("ne", "flicker") if constraints.max_flicker is None else ("al", "lag")
    worse, better = sorted(scores, key=lambda model: scores[model]["bleu"])
    if scores[better]["bleu"] - scores[worse]["bleu"] > constraints.max_bleu_loss:
        comparison = f"{scores[better]['bleu']:.1f} against {scores[worse]['bleu']:.1f}"
        return better, f"the higher BLEU ({comparison})"
    better, worse = sorted([better, worse], key=lambda model: scores[model][key])
    comparison = f"{scores[better][key]:.2f} against {scores[worse][key]:.2f}"
    return better, f"about the same BLEU and no more {objective_name} ({comparison})"


def format_serving_recommendation(run: Run, workdir: Path) -> str | None:
    """Return a sentence that recommends a model, with the command that serves it from `workdir`."""
    if not (selection := select_model_to_serve(run)):
        return None
    model, reason = selection
    command = shlex.join(["unflicker", "serve", str(workdir / model.name)])
    return f"On the development set, the tuned {model.name} has {reason}. Serve it with: {command}"
