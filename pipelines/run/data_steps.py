"""Steps that prepare training data."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, repeat
from pathlib import Path

from unflicker.common import extras
from unflicker.common.atomic_write import write_lines
from unflicker.common.errors import InputError, UnflickerError
from unflicker.common.iterables import sample_reservoir
from unflicker.decoding.options import DecodingOptions
from unflicker.formats.corpus.options import ReadOptions
from unflicker.formats.corpus.parallel import Corpus, Pair
from unflicker.formats.corpus.reader import require_table
from unflicker.formats.text_io import read_lines
from unflicker.metrics.monotonicity import assign_strata
from unflicker.models.layout import VOCABULARY_NAME
from unflicker.models.marian_checkpoint import load_tokenizers
from unflicker.models.vocabulary import SubwordTokenizer, Vocabulary
from unflicker.pipelines.corpus.cleaning import Cleaner, describe_drop_counts
from unflicker.pipelines.corpus.held_out import HeldOutIndex
from unflicker.pipelines.corpus.overview import describe_corpora
from unflicker.pipelines.corpus.prefixes import generate_prefix_pairs
from unflicker.pipelines.diagnostics import compute_taus, train_corpus_aligner
from unflicker.pipelines.recipe.sections import CorpusSpec
from unflicker.pipelines.run.context import STRATA, Run, format_stratum_tag
from unflicker.pipelines.run.directories import DataDirectory, RunModel
from unflicker.pipelines.steps.step import Step, StepMetrics
from unflicker.wrappers import mtdata
from unflicker.wrappers.sentencepiece import train_vocabulary

_VOCABULARY_SAMPLE_PAIRS = 500_000
_PAIRS_PER_PROGRESS_UPDATE = 10_000
_TAGS_NAME = "tags.txt"
# Up to 8 words four times in a row, or up to 8 characters six times in a row.
_REPETITION = re.compile(r"(?:^| )((?:\S+ ){1,8})\1{3}|(\S{1,8})\2{5}")


def create_download_step(run: Run, corpus: CorpusSpec) -> Step:
    files = run.get_corpus_files(corpus)

    def download_corpus(directory: Path) -> StepMetrics:
        assert corpus.mtdata
        assert run.recipe.languages
        output = Corpus(directory / files.source.name, directory / files.target.name)
        mtdata.download_corpus(corpus.mtdata, run.recipe.languages, output)
        return {}

    name, settings = files.source.parent.name, {"languages": run.recipe.languages}
    return Step(name, [], settings, download_corpus, check_preconditions=extras.MTDATA.require)


def _check_corpora(run: Run) -> None:
    """Validate the local corpora, and log the format, direction and first pair of each."""
    recipe = run.recipe
    corpora = {
        f"train {number}" if len(recipe.train) > 1 else "train": corpus
        for number, corpus in enumerate(recipe.train, 1)
    }
    corpora["valid"] = recipe.valid
    corpora |= {
        name if name == "test" else f"test {name}": corpus for name, corpus in recipe.test.items()
    }
    corpora = {name: corpus for name, corpus in corpora.items() if corpus.source}
    for corpus in corpora.values():
        if corpus not in run.monolingual_corpora:
            run.get_corpus_files(corpus).require_two_sides()
        if corpus.columns:
            require_table(recipe.get_read_options(corpus), corpus.files)
    require_table(
        ReadOptions(columns=recipe.columns),
        [path for corpus in corpora.values() if not corpus.columns for path in corpus.files],
    )
    files = {name: run.get_corpus_files(corpus) for name, corpus in corpora.items()}
    for line in describe_corpora(files, recipe.languages):
        run.progress.log_message(line)


def create_clean_step(run: Run) -> Step:
    recipe = run.recipe

    def clean_corpora(directory: Path) -> StepMetrics:
        output, valid, held_out = (
            DataDirectory(directory),
            run.get_corpus_files(recipe.valid),
            HeldOutIndex(),
        )
        held_out.add_pairs(valid.read_pairs(), "the development set")
        for name, test in recipe.test.items():
            pairs = list(run.get_corpus_files(test).read_pairs())
            if not any(map(all, pairs)):
                raise InputError(
                    f"test set {run.get_corpus_files(test).source} has no sentence pair."
                )
            held_out.add_pairs(
                pairs,
                "the test set" if name == "test" else f"test set {name}",
                test.aligned_by == "document",
            )
        if not (valid_count := output.valid.write_pairs(filter(all, valid.read_pairs()))):
            raise InputError(f"{valid.source} and {valid.target} contain no sentence pair.")

        cleaner = Cleaner(held_out, use_filters=recipe.filters, threads=run.thread_count)
        corpora = [(run.get_corpus_files(corpus), corpus.documents_path) for corpus in recipe.train]
        pair_count = output.train.write_pairs(
            run.progress.track_items(
                cleaner.clean_corpora(corpora), update_interval=_PAIRS_PER_PROGRESS_UPDATE
            )
        )
        summary = f"Dropped: {describe_drop_counts(cleaner.drop_counts)}."
        if not pair_count:
            hint = " Set `filters: false` in a recipe to disable filtering." * recipe.filters
            raise InputError(f"no training pair is left. {summary}{hint}")
        if cleaner.repaired_count:
            summary += f" Repaired: {cleaner.repaired_count:,}."
        run.progress.log_message(f"clean: kept {pair_count:,} pairs. {summary}")
        return {"pairs": pair_count, "valid_pairs": valid_count, **cleaner.metrics}

    inputs = [
        path
        for corpus in recipe.corpora
        for path in (*run.get_corpus_files(corpus), *filter(None, [corpus.documents_path]))
    ]
    settings = run.get_read_settings(*recipe.corpora) | {
        "corpora": len(recipe.train),
        "tests": {name: test.aligned_by for name, test in recipe.test.items()},
        "filters": recipe.filters or None,  # None matches a record of release 0.1.0.
    }
    return Step(
        run.clean.name,
        inputs,
        settings,
        clean_corpora,
        version=2,
        check_preconditions=partial(_check_corpora, run),
        corpus_size_factor=1,
    )


def create_vocabulary_step(run: Run) -> Step:
    size, seed = run.recipe.vocabulary_size or run.preset.vocabulary_size, run.recipe.seed
    corpus = run.get_training_corpus(run.student if run.recipe.teacher else run.teacher)

    def build_vocabulary(directory: Path) -> StepMetrics:
        pairs = sample_reservoir(corpus.read_raw_pairs(), _VOCABULARY_SAMPLE_PAIRS, seed)
        # The tags are always included, so that enabling monotonicity control retrains no model.
        train_vocabulary(
            list(chain.from_iterable(pairs)),
            directory,
            size,
            run.thread_count,
            list(map(format_stratum_tag, STRATA)),
        )
        return {"pieces": len(SubwordTokenizer(directory / VOCABULARY_NAME))}

    return Step(
        run.vocabulary.name, corpus, {"vocabulary_size": size, "seed": seed}, build_vocabulary
    )


def create_strata_step(run: Run) -> Step:
    corpus, seed = run.clean.train, run.recipe.seed

    def write_stratum_tags(directory: Path) -> StepMetrics:
        pairs = run.progress.track_items(corpus.read_pairs(), run.clean.metrics["pairs"])
        taus = compute_taus(train_corpus_aligner(corpus, seed), pairs)
        strata = (STRATA[index] for index in assign_strata(taus, len(STRATA), seed))
        write_lines(directory / _TAGS_NAME, map(format_stratum_tag, strata))
        return {}

    return Step(run.strata.name, corpus, {"seed": seed}, write_stratum_tags)


def _has_repetition(text: str) -> bool:
    return bool(_REPETITION.search(f"{text} "))


def detect_degenerate_output(
    source: str, output: str, tokenizers: tuple[SubwordTokenizer, SubwordTokenizer]
) -> str | None:
    """Return the reason to drop the teacher's `output`, or None if it is usable."""
    if not output:
        return "empty translation"
    if _has_repetition(output) and not _has_repetition(source):
        return "looping translation"
    factor, (source_tokenizer, target_tokenizer) = DecodingOptions.max_length_factor, tokenizers
    # Each source word is at least one token, so most outputs are too short to need tokenizing.
    is_truncated = len(output) + 1 >= factor * (source.count(" ") + 2) and (
        len(target_tokenizer.encode(output)) >= factor * (len(source_tokenizer.encode(source)) + 1)
    )
    return "cut-off translation" if is_truncated else None


class _TrainingPairProcessor:
    """Detects pairs that cannot be trained on, and converts pairs to Marian's input format."""

    def __init__(self, run: Run, is_distilled: bool) -> None:
        self._tokenizers = load_tokenizers(run.vocabulary_directory.path, run.layout)
        self._vocabulary = Vocabulary(*self._tokenizers, run.direction.source_prefix)
        self._needs_tokenization = run.layout.vocabulary_files is not None
        self._source_prefix = f"{run.direction.source_prefix} ".lstrip()
        self._max_tokens = int(str(run.training_options["max-length"]))
        self._is_distilled = is_distilled
        self._may_lack_references = bool(run.monolingual_corpora) and not is_distilled

    def get_drop_reason(self, pair: Pair) -> str | None:
        if self._may_lack_references and pair[0] == pair[1]:
            return "no reference"
        if self._is_distilled and (reason := detect_degenerate_output(*pair, self._tokenizers)):
            return reason
        if self._is_too_long(pair[0], 0) or self._is_too_long(pair[1], 1):
            return f"longer than {self._max_tokens} pieces"
        return None

    def _is_too_long(self, text: str, side: int) -> bool:
        # A text has at most one more token than characters, and the end token counts too.
        may_be_too_long = len(text) + 2 > self._max_tokens
        return may_be_too_long and len(self._tokenizers[side].encode(text)) >= self._max_tokens

    def format_pairs(self, pairs: Iterable[Pair]) -> Iterable[Pair]:
        if self._needs_tokenization:
            return map(self._tokenize_pair, pairs)
        prefix = self._source_prefix
        return ((prefix + source, target) for source, target in pairs) if prefix else pairs

    def _tokenize_pair(self, pair: Pair) -> Pair:
        source_tokenizer, target_tokenizer = self._tokenizers
        source_ids = chain.from_iterable(self._vocabulary.encode_segments(pair[0]))
        return (
            " ".join(source_tokenizer.to_pieces(source_ids)),
            " ".join(target_tokenizer.to_pieces(target_tokenizer.encode(pair[1]))),
        )


def create_training_data_step(run: Run, model: RunModel) -> Step:
    """Return the step that writes the corpus of `model`, with prefix pairs, for Marian."""
    name, recipe, corpus = model.data.name, run.recipe, run.get_training_corpus(model)
    tags_path = run.strata / _TAGS_NAME if model == run.tagged_teacher else None

    def write_training_data(directory: Path) -> StepMetrics:
        aligner = (
            train_corpus_aligner(corpus, recipe.seed) if recipe.prefixes.cut == "aligned" else None
        )
        processor = _TrainingPairProcessor(run, is_distilled=model in run.students)
        output, input_count = DataDirectory(directory), run.clean.metrics["pairs"]
        drop_counts: Counter[str] = Counter()

        def augment_pairs(
            pairs: Iterable[Pair], tags: Iterable[str], drop_unusable: bool
        ) -> Iterator[Pair]:
            prefixes = generate_prefix_pairs(pairs, recipe.prefixes.share, recipe.seed, aligner)
            for (pair, prefix_pair), tag in zip(prefixes, tags, strict=False):
                if drop_unusable and (reason := processor.get_drop_reason(pair)):
                    drop_counts[reason] += 1
                    continue
                yield tag + pair[0], pair[1]
                if prefix_pair:
                    yield tag + prefix_pair[0], prefix_pair[1]

        tags = (f"{tag} " for tag in read_lines(tags_path)) if tags_path else repeat("")
        pairs = run.progress.track_items(
            corpus.read_raw_pairs(), input_count, _PAIRS_PER_PROGRESS_UPDATE
        )
        line_count = output.train.write_pairs(
            processor.format_pairs(augment_pairs(pairs, tags, drop_unusable=True))
        )
        # The middle stratum represents typical text, so a tagged model is validated with its tag.
        valid_tag = f"{format_stratum_tag(STRATA[len(STRATA) // 2])} " if tags_path else ""
        pairs = augment_pairs(run.clean.valid.read_pairs(), repeat(valid_tag), drop_unusable=False)
        output.valid.write_pairs(processor.format_pairs(pairs))

        kept_count, summary = input_count - drop_counts.total(), describe_drop_counts(drop_counts)
        if model in run.students and 2 * kept_count < input_count:
            raise UnflickerError(
                f"the teacher is undertrained: most of its {input_count:,} translations are "
                f"unusable ({summary}). Increase --max-updates to train it further."
            )
        if not kept_count:
            raise InputError(f"{name}: no pair is left. Dropped: {summary}.")
        if drop_counts:
            run.progress.log_message(f"{name}: dropped {summary}.")
        return {
            "pairs": kept_count,
            "prefix_pairs": line_count - kept_count,
            "dropped": drop_counts,
        }

    inputs = [*corpus, *run.clean.valid, *run.vocabulary_files, *filter(None, [tags_path])]
    settings = {
        "prefixes": recipe.prefixes.model_dump(),
        "seed": recipe.seed,
        "max-length": run.training_options["max-length"],
    }
    if source_prefix := run.direction.source_prefix:
        settings["source_prefix"] = source_prefix
    return Step(name, inputs, settings, write_training_data, corpus_size_factor=1.5)
