"""The step that builds a run's report from its traces and step records."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

from unflicker.evaluation.evaluate import compute_comet_scores
from unflicker.evaluation.references import ReferenceData
from unflicker.formats.traces.detect import read_any_trace
from unflicker.marian.training_log import TrainingLog
from unflicker.pipelines.corpus.held_out import read_pairs_with_documents
from unflicker.pipelines.report import measure, page, schema
from unflicker.pipelines.run.context import Run
from unflicker.pipelines.run.directories import RunModel
from unflicker.pipelines.run.result_steps import SEARCH_MODES, get_trace_path
from unflicker.pipelines.run.tuning_steps import (
    format_serving_recommendation,
    read_tuning_summaries,
)
from unflicker.pipelines.steps.step import Step, StepDirectory, StepMetrics
from unflicker.wrappers.comet import find_checkpoint


def _evaluate_systems(run: Run, test_name: str) -> Iterator[measure.EvaluatedSystem]:
    corpus = run.recipe.test[test_name]
    files = run.get_corpus_files(corpus)
    pairs, documents = zip(*read_pairs_with_documents(files, corpus.documents_path), strict=True)
    references = [target for _, target in pairs]
    reference_data = ReferenceData(
        references, documents=documents if corpus.documents_path else None, name=str(files.target)
    )
    unit = run.select_unit(references)
    for search, model in product(SEARCH_MODES, run.models):
        traces = [read_any_trace(get_trace_path(model, test_name, search))]
        baseline = None if model == run.teacher else f"teacher, {search}"
        system = measure.evaluate_system(
            f"{model.name}, {search}", traces, reference_data, unit, baseline
        )
        scores = (
            {"entropy": model.get_traces_directory(test_name).metrics["entropy"]}
            if search == "plain"
            else {}
        )
        if comet := run.recipe.comet:
            scores |= compute_comet_scores(system.scorer, comet.model, comet.qe_model)
        system.result = system.result.model_copy(update=scores)
        yield system
    for model in read_tuning_summaries(run):
        yield measure.evaluate_system(
            f"{model.name}, tuned",
            list(
                map(
                    read_any_trace,
                    sorted(model.get_tuned_traces_directory(test_name).path.glob("*.jsonl")),
                )
            ),
            reference_data,
            unit,
            baseline=f"{model.name}, biased",
            allow_mask_curve=False,
        )


def _list_model_steps(run: Run, model: RunModel) -> list[StepDirectory]:
    """Return the step directories whose metrics describe `model`."""
    tau_steps = [model.tau] if model in run.models_with_tau else []
    return [*tau_steps, *([model.data] if model in run.trained_models else []), model]


def _build_results(run: Run, title: str, tests: dict[str, schema.TestSetResults]) -> schema.Results:
    models = [
        {"name": model.name}
        | {
            key: value
            for step in _list_model_steps(run, model)
            for key, value in step.metrics.items()
        }
        for model in run.models
    ]
    dropped = [
        schema.DroppedPairs(
            step=step.name,
            reason=reason,
            pairs=count,
            examples=step.metrics.get("dropped_examples", {}).get(reason, []),
        )
        for step in (run.clean, *(model.data for model in run.trained_models))
        for reason, count in step.metrics["dropped"].items()
    ]
    return schema.Results.model_validate(
        {
            "title": title,
            "tests": tests,
            "models": models,
            "training": {
                model.name: TrainingLog(model.path).get_curves() for model in run.trained_models
            },
            "dropped": dropped,
            "repaired": run.clean.metrics.get("repaired", 0),
            "tuning": {
                model.name: summary for model, summary in read_tuning_summaries(run).items()
            },
            "serve": format_serving_recommendation(run, Path(run.workdir.name)),
            "bias_mask": run.bias_mask.metrics if run.recipe.simulate.bias_mask == "auto" else None,
        }
    )


def create_report_step(run: Run) -> Step:
    recipe = run.recipe
    title = recipe.title or f"unflicker: {recipe.workdir.name}"

    def check_comet_checkpoints() -> None:
        for corpus in recipe.test.values():
            if comet := recipe.comet:
                find_checkpoint(comet.model if corpus.aligned_by == "sentence" else comet.qe_model)

    def execute(directory: Path) -> StepMetrics:
        systems = {name: list(_evaluate_systems(run, name)) for name in recipe.test}
        tests = {name: measure.build_test_set_results(systems[name]) for name in recipe.test}
        page.write_report(directory, _build_results(run, title, tests), systems)
        return {}

    steps = [run.clean, *(step for model in run.models for step in _list_model_steps(run, model))]
    if recipe.simulate.bias_mask == "auto":
        steps.append(run.bias_mask)
    for model in run.models_to_tune:
        steps += [model.policy, *map(model.get_tuned_traces_directory, recipe.test)]
    inputs = [
        *(step.record_path for step in steps),
        *(get_trace_path(*key) for key in product(run.models, recipe.test, SEARCH_MODES)),
        *(run.get_corpus_files(corpus).target for corpus in recipe.test.values()),
        *(corpus.documents for corpus in recipe.test.values() if corpus.documents),
    ]
    settings = (
        recipe.model_dump(mode="json", include={"unit", "comet"})
        | run.get_read_settings(*recipe.test.values())
        | {"title": title, "tests": list(recipe.test)}
    )
    return Step(
        run.report.name,
        inputs,
        settings,
        execute,
        version=2,
        check_preconditions=check_comet_checkpoints,
    )
