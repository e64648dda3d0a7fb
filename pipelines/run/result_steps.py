"""Steps that select the bias mask, simulate the test sets and measure monotonicity."""

import json
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path

from unflicker.common.atomic_write import write_json
from unflicker.common.iterables import sample_reservoir
from unflicker.decoding.protocol import Translator
from unflicker.formats.traces.trace import write_trace
from unflicker.pipelines.diagnostics import measure_mean_entropy, measure_monotonicity
from unflicker.pipelines.recipe.sections import CorpusSpec
from unflicker.pipelines.run.context import Run
from unflicker.pipelines.run.directories import RunModel
from unflicker.pipelines.steps.step import Step, StepMetrics
from unflicker.streaming.policies.config import Policy
from unflicker.streaming.simulator import build_trace_header, simulate_sentences
from unflicker.text.segmentation import split_sentences
from unflicker.tuning.bias_mask import choose_bias_mask, sweep_bias_mask

SEARCH_MODES = ("plain", "biased")
_SELECTED_BIAS_MASK_NAME = "choice.json"
# This sample size resolves differences of a few tenths of a BLEU point.
_SWEEP_SAMPLE_PAIRS = 1100


def create_bias_mask_step(run: Run) -> Step:
    """Return the step that selects the bias mask on the development set, not on a test set."""
    recipe, models = run.recipe, [run.teacher, run.student]

    def select_bias_mask(directory: Path) -> StepMetrics:
        pairs = sample_reservoir(run.clean.valid.read_pairs(), _SWEEP_SAMPLE_PAIRS, recipe.seed)
        policy = recipe.simulate.create_policy(bias_mask=0)
        unit = run.select_unit([target for _, target in pairs])
        sweeps = {
            model.name: sweep_bias_mask(run.load_translator(model), pairs, policy, unit)
            for model in run.progress.track_items(models, len(models), update_interval=1)
        }
        bias_mask = choose_bias_mask(sweeps.values())
        write_json(directory / _SELECTED_BIAS_MASK_NAME, bias_mask)
        return {"bias_mask": bias_mask, "sweeps": sweeps}

    inputs = [*run.clean.valid, *chain.from_iterable(map(run.get_model_files, models))]
    settings = asdict(recipe.simulate) | {"unit": recipe.unit, "seed": recipe.seed}
    return Step(
        run.bias_mask.name, inputs, settings | run.translator_settings, select_bias_mask, version=2
    )


def _get_bias_mask(run: Run) -> int:
    if (bias_mask := run.recipe.simulate.bias_mask) != "auto":
        return bias_mask
    return int(json.loads((run.bias_mask / _SELECTED_BIAS_MASK_NAME).read_bytes()))


def _read_test_sentences(run: Run, corpus: CorpusSpec) -> list[tuple[str, int | None]]:
    """Return each source sentence, with its document index if `corpus` is aligned by document."""
    lines = [source for source, _ in run.get_corpus_files(corpus).read_pairs()]
    if corpus.aligned_by == "sentence":
        return [(line, None) for line in lines]
    return [
        (sentence, index) for index, line in enumerate(lines) for sentence in split_sentences(line)
    ]


def get_trace_path(model: RunModel, test_name: str, search_mode: str) -> Path:
    return model.get_traces_directory(test_name) / f"{search_mode}.jsonl"


def write_test_trace(
    run: Run, test_name: str, model: RunModel, translator: Translator, policy: Policy, path: Path
) -> None:
    sources, documents = zip(*_read_test_sentences(run, run.recipe.test[test_name]), strict=True)
    sentences = run.progress.track_items(
        simulate_sentences(translator, sources, policy), len(sources)
    )
    updates = (
        replace(update, document=document)
        for sentence, document in zip(sentences, documents, strict=True)
        for update in sentence
    )
    write_trace(
        path, updates, build_trace_header(model.name, run.recipe.simulate.precision, policy)
    )


def create_traces_step(run: Run, test_name: str, model: RunModel) -> Step:
    corpus, simulation = run.recipe.test[test_name], run.recipe.simulate

    def write_traces(directory: Path) -> StepMetrics:
        translator = run.load_translator(model)
        biased_policy = simulation.create_policy(_get_bias_mask(run))
        policies = biased_policy.with_overrides(beta=0), biased_policy
        for search_mode, policy in zip(SEARCH_MODES, policies, strict=True):
            path = directory / get_trace_path(model, test_name, search_mode).name
            write_test_trace(run, test_name, model, translator, policy, path)
        return measure_mean_entropy(
            translator, (source for source, _ in _read_test_sentences(run, corpus)), simulation.beam
        )

    sweep_outputs = (
        [run.bias_mask / _SELECTED_BIAS_MASK_NAME] if simulation.bias_mask == "auto" else []
    )
    inputs = [run.get_corpus_files(corpus).source, *run.get_model_files(model), *sweep_outputs]
    settings = asdict(simulation) | run.translator_settings | run.get_read_settings(corpus)
    settings["aligned_by"] = corpus.aligned_by
    return Step(
        model.get_traces_directory(test_name).name, inputs, settings, write_traces, version=2
    )


def create_monotonicity_step(run: Run, model: RunModel) -> Step:
    corpus, seed = run.get_training_corpus(model), run.recipe.seed
    return Step(
        model.tau.name, corpus, {"seed": seed}, lambda _: measure_monotonicity(corpus, seed=seed)
    )
