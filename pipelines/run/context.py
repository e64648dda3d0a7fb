"""The configuration that the steps of a run share, derived from its recipe."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from unflicker.api.loading import load
from unflicker.common.devices import Devices, count_cpu_cores
from unflicker.common.errors import InputError
from unflicker.common.progress import Progress
from unflicker.decoding.protocol import Translator
from unflicker.formats.corpus.parallel import Corpus
from unflicker.marian.binary import MarianOptions, find_marian
from unflicker.marian.presets import PRESETS, Preset, build_fine_tuning_options
from unflicker.models.hub import find_model
from unflicker.models.language_pair import Direction
from unflicker.models.layout import ModelLayout, is_ctranslate2_model
from unflicker.models.loader import list_copied_files, open_marian_model, open_model
from unflicker.models.marian_checkpoint import MarianCheckpoint
from unflicker.pipelines.corpus.overview import infer_languages
from unflicker.pipelines.recipe.schema import Recipe
from unflicker.pipelines.recipe.sections import CorpusSpec
from unflicker.pipelines.run.directories import RunDirectories, RunModel
from unflicker.pipelines.steps.step import StepDirectory
from unflicker.text.tokenization import Unit, detect_unit
from unflicker.wrappers.ctranslate2.translator import load_vocabulary
from unflicker.wrappers.slurm import SlurmSettings

# Quintiles of the training pairs, from the most monotonic to the least.
STRATA = (1, 2, 3, 4, 5)


def format_stratum_tag(stratum: int) -> str:
    return f"<mono{stratum}>"


class Run(RunDirectories):
    def __init__(self, recipe: Recipe, progress: Progress | None = None) -> None:
        super().__init__(recipe.workdir)
        self.recipe = recipe
        self.progress = progress or Progress()

    def get_corpus_files(self, corpus: CorpusSpec) -> Corpus:
        """Return the paths of `corpus` after any download. Both are equal for a single file."""
        if corpus.source:
            return Corpus(
                corpus.source, corpus.target or corpus.source, self.recipe.get_read_options(corpus)
            )
        directory = self.get_download_directory(str(corpus.mtdata))
        return Corpus(directory / "corpus.src.gz", directory / "corpus.tgt.gz")

    def get_read_settings(self, *corpora: CorpusSpec) -> dict[str, Any]:
        """Return the read options of `corpora` as step settings."""
        return {
            "reading": [
                self.get_corpus_files(corpus).read_options.to_settings() for corpus in corpora
            ]
        }

    @cached_property
    def monolingual_corpora(self) -> list[CorpusSpec]:
        return list(filter(self.recipe.is_monolingual, self.recipe.train))

    @property
    def students(self) -> list[RunModel]:
        return [
            self.student,
            *map(self.get_controlled_student, STRATA if self.recipe.monotonicity_control else ()),
        ]

    @property
    def models(self) -> list[RunModel]:
        """The models that the report compares."""
        return [self.teacher, *self.students]

    @property
    def trained_models(self) -> list[RunModel]:
        return [model for model in self.models if model != self.pretrained_copy]

    @property
    def models_to_tune(self) -> list[RunModel]:
        return [self.student, self.teacher] if self.recipe.tune else []

    def select_unit(self, references: Sequence[str]) -> Unit:
        return self.recipe.unit or detect_unit(references)

    @property
    def models_with_tau(self) -> list[RunModel]:
        return self.students if self.monolingual_corpora or self.recipe.teacher else self.models

    def get_training_corpus(self, model: RunModel) -> Corpus:
        """Return the cleaned sources with the references, or with a student's distilled targets."""
        target_directory = model.targets if model in self.students else self.clean
        return Corpus(self.clean.train.source, target_directory.train.target)

    @cached_property
    def pretrained_copy(self) -> RunModel | None:
        """The run's copy of the pretrained model. It is the teacher, unless that is fine-tuned."""
        recipe = self.recipe
        if not recipe.from_model:
            return self.teacher if recipe.teacher else None
        has_references = len(self.monolingual_corpora) < len(recipe.train)
        return self.original if has_references and recipe.fine_tune_teacher else self.teacher

    @cached_property
    def pretrained_directory(self) -> Path | None:
        """The directory of --from or --teacher, or the run's copy if the original was deleted."""
        if not ((model := self.recipe.pretrained_model) and self.pretrained_copy):
            return None
        try:
            return find_model(model)
        except InputError:
            if model.exists() or not self.pretrained_copy.record_path.exists():
                raise
            return self.pretrained_copy.path

    @cached_property
    def base_checkpoint(self) -> MarianCheckpoint | None:
        """The Marian model of --from, whose architecture and vocabulary the run keeps."""
        directory = self.pretrained_directory
        return open_marian_model(directory) if directory and self.recipe.from_model else None

    @cached_property
    def teacher_direction(self) -> Direction:
        """The recipe's direction, completed and validated by the pretrained model if any."""
        languages, prefix = self.recipe.languages or (), self.recipe.source_prefix
        if not (directory := self.pretrained_directory):
            return Direction(languages)
        if is_ctranslate2_model(directory):
            return load_vocabulary(directory, prefix, languages).direction
        return open_model(directory).load_vocabulary(prefix, languages).direction

    @property
    def direction(self) -> Direction:
        """The direction of the models that the run trains. A new model needs no source prefix."""
        direction = self.teacher_direction
        return direction if self.base_checkpoint else Direction(direction.languages)

    def infer_trained_direction(self) -> Direction:
        """Return `direction`, or else the languages of the corpora, to store with a model.

        Inferred languages are no step setting, so that earlier run directories stay up to date.
        """
        base = self.base_checkpoint
        if any(self.direction) or (base and base.load_vocabulary().is_multilingual):
            return self.direction
        corpora = map(self.get_corpus_files, (self.recipe.valid, *self.recipe.train))
        pairs = (infer_languages(corpus) for corpus in corpora if corpus.has_target)
        return Direction(next(filter(None, pairs), ()))

    @property
    def layout(self) -> ModelLayout:
        """The layout of every model that the run trains."""
        return self.base_checkpoint.layout.to_standard() if self.base_checkpoint else ModelLayout()

    def get_model_files(self, model: RunModel) -> list[Path]:
        if model == self.pretrained_copy and self.pretrained_directory:
            return [model / name for name in list_copied_files(self.pretrained_directory)]
        return [model / name for name in self.layout.file_names]

    @property
    def vocabulary_directory(self) -> StepDirectory:
        copy = self.pretrained_copy
        return copy if copy and self.base_checkpoint else self.vocabulary

    @property
    def vocabulary_files(self) -> list[Path]:
        return [self.vocabulary_directory / name for name in self.layout.file_names[1:]]

    @property
    def translator_settings(self) -> dict[str, str]:
        """The step settings on which `load_translator` depends."""
        return {
            "precision": self.recipe.simulate.precision.value,
            "source_prefix": self.teacher_direction.source_prefix,
        }

    def load_translator(self, model: RunModel) -> Translator:
        """Load `model` on the CPU."""
        languages, prefix = (
            self.teacher_direction if model == self.pretrained_copy else self.direction
        )
        return load(
            model.path,
            languages,
            precision=self.recipe.simulate.precision,
            devices="cpu",
            threads=self.thread_count,
            source_prefix=prefix,
        ).translator

    @property
    def preset(self) -> Preset:
        return PRESETS[self.recipe.preset]

    @cached_property
    def training_options(self) -> MarianOptions:
        """The Marian options that determine the trained model, independent of the hardware."""
        options = self.preset.options | {"seed": self.recipe.seed}
        if self.base_checkpoint:
            options = build_fine_tuning_options(options, self.base_checkpoint.config)
        if self.recipe.fp16:
            # Marian then clips a gradient that overflows. With check-gradient-nan it would silently
            # skip the update, and with its fixed loss scale possibly every later one.
            options["fp16"] = True
        user_options = self.recipe.marian_options
        if user_options.keys() & {"after-epochs", "after-batches"}:
            options.pop("after", None)
        if max_updates := self.recipe.max_updates:
            options["after"] = f"{max_updates}u"
        return options | user_options

    @property
    def thread_count(self) -> int:
        """The number of threads for steps that run on the local CPU."""
        return self.recipe.threads or count_cpu_cores()

    @property
    def slurm(self) -> SlurmSettings | None:
        return self.recipe.slurm and self.recipe.slurm.with_devices(self.recipe.devices)

    @cached_property
    def devices(self) -> Devices:
        """The devices for training and distillation. On Slurm, those that each job requests."""
        if self.slurm:
            return self.slurm.get_job_devices()
        return Devices.parse(self.recipe.devices, self.recipe.threads)

    @cached_property
    def marian_command(self) -> list[str]:
        return find_marian(self.recipe.marian, None if self.slurm else self.devices)
