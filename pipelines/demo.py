"""A complete run on a synthetic corpus, which takes a few minutes on a laptop."""

from itertools import islice
from pathlib import Path

from unflicker.common.atomic_write import require_writable
from unflicker.common.devices import count_cpu_cores
from unflicker.common.errors import InputError
from unflicker.evaluation.scorer import Scorer
from unflicker.formats.corpus.parallel import get_corpus_paths
from unflicker.formats.traces.detect import read_any_trace
from unflicker.formats.traces.trace import Sentence
from unflicker.marian.binary import MarianOptions
from unflicker.metrics.erasure import count_erased_tokens
from unflicker.pipelines.corpus.synthetic import generate_synthetic_pairs
from unflicker.pipelines.recipe.schema import Recipe, load_recipe
from unflicker.pipelines.run.context import Run
from unflicker.pipelines.run.result_steps import get_trace_path
from unflicker.pipelines.run.stored import read_stored_recipe
from unflicker.pipelines.run.tuning_steps import select_model_to_serve
from unflicker.pipelines.steps.step import lock_directory
from unflicker.streaming.policies.replay import replace_outputs_with_displays

TITLE = "unflicker demo, on synthetic English-German data"
_SPLIT_SIZES = {"train": 6000, "valid": 400, "test": 300}
_MARIAN_OPTIONS: MarianOptions = {
    "enc-depth": 2,
    "dec-depth": 2,
    "dim-emb": 64,
    "transformer-dim-ffn": 128,
    "learn-rate": 0.004,
    "lr-warmup": 150,
    "lr-decay-inv-sqrt": 150,
    "exponential-smoothing": 0.02,
    "mini-batch-words": 600,
    "valid-freq": 300,
}
_MAX_TRAINING_UPDATES = 900
_MAX_THREADS = 4  # The batches are too small for more threads.
_MAX_EXAMPLE_UPDATES = 11


def create_demo_recipe(workdir: Path, marian: Path | None = None) -> Recipe:
    """Write the synthetic corpus to `workdir`, and return a recipe that trains on it."""
    require_writable(workdir, is_directory=True)
    if (stored_recipe := read_stored_recipe(workdir)) and stored_recipe.title != TITLE:
        raise InputError(f"{workdir} contains another run. Use another --workdir for the demo.")
    pairs = iter(generate_synthetic_pairs(sum(_SPLIT_SIZES.values())))
    directory = workdir / "synthetic-corpus"
    directory.mkdir(parents=True, exist_ok=True)
    corpora = {split: get_corpus_paths(directory, split) for split in _SPLIT_SIZES}
    with lock_directory(workdir):
        for split, corpus in corpora.items():
            corpus.write_pairs(islice(pairs, _SPLIT_SIZES[split]))
    settings = {
        "title": TITLE,
        "workdir": workdir,
        "preset": "tiny",
        "vocabulary_size": 400,
        "max_updates": _MAX_TRAINING_UPDATES,
        "marian_options": _MARIAN_OPTIONS,
        "marian": marian,
        "devices": "cpu",
        "threads": min(count_cpu_cores(), _MAX_THREADS),
    }
    return load_recipe(flags={split: list(corpus) for split, corpus in corpora.items()} | settings)


def find_contrasting_sentence(recipe: Recipe) -> tuple[Sentence, Sentence, str]:
    """Find the short test sentence on which tuning most reduces the plain teacher's erasure.

    Return the teacher's updates, the updates of the recommended tuned model, and that model's name.
    """
    run, [test_name] = Run(recipe), recipe.test
    model, _ = select_model_to_serve(run) or (run.student, "")
    paths = (
        get_trace_path(run.teacher, test_name, "plain"),
        model.get_tuned_traces_directory(test_name) / "0.jsonl",
    )
    plain, tuned = (
        Scorer(replace_outputs_with_displays(read_any_trace(path).sentences)) for path in paths
    )
    plain_erasure, tuned_erasure = (
        count_erased_tokens(scorer.get_masked_displays(0)) for scorer in (plain, tuned)
    )
    best_index = max(
        (
            index
            for index, updates in enumerate(plain.sentences)
            if len(updates) <= _MAX_EXAMPLE_UPDATES
        ),
        key=lambda index: plain_erasure[index] - 3 * tuned_erasure[index],
    )
    return plain.sentences[best_index], tuned.sentences[best_index], model.name
