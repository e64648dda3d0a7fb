"""The names of a run's step directories, through which steps find each other's outputs."""

from dataclasses import dataclass
from pathlib import Path

from unflicker.formats.corpus.parallel import Corpus, get_corpus_paths
from unflicker.pipelines.steps.step import StepDirectory

_STUDENT_NAME = "student"


@dataclass(frozen=True)
class DataDirectory(StepDirectory):
    """A step directory with a training corpus and a validation corpus."""

    @property
    def train(self) -> Corpus:
        return get_corpus_paths(self.path, "train")

    @property
    def valid(self) -> Corpus:
        return get_corpus_paths(self.path, "valid")


@dataclass(frozen=True)
class RunModel(StepDirectory):
    """A model's directory, with accessors for the directories of its data and its evaluation."""

    # With monotonicity control, the stratum whose tag was used to generate the training targets.
    stratum: int | None = None

    @property
    def targets(self) -> DataDirectory:
        return DataDirectory(self.path.with_name(f"{self.name}-targets"))

    @property
    def data(self) -> DataDirectory:
        return DataDirectory(self.path.with_name(f"{self.name}-data"))

    @property
    def tau(self) -> StepDirectory:
        return StepDirectory(self.path.with_name(f"{self.name}-tau"))

    def get_traces_directory(self, test_name: str) -> StepDirectory:
        return StepDirectory(self.path.with_name(f"traces-{test_name}-{self.name}"))

    @property
    def policy(self) -> StepDirectory:
        return StepDirectory(self.path.with_name(f"{self._tuning_prefix}policy"))

    def get_tuned_traces_directory(self, test_name: str) -> StepDirectory:
        return StepDirectory(self.path.with_name(f"traces-{test_name}-{self._tuning_prefix}tuned"))

    @property
    def _tuning_prefix(self) -> str:
        """Empty for the student, whose tuning steps keep the names of release 0.1.0."""
        return "" if self.name == _STUDENT_NAME else f"{self.name}-"


class RunDirectories:
    def __init__(self, workdir: Path) -> None:
        self.workdir = workdir
        self.clean = DataDirectory(workdir / "clean")
        self.vocabulary = StepDirectory(workdir / "vocabulary")
        self.strata = StepDirectory(workdir / "strata")
        self.original = RunModel(workdir / "original")  # The teacher is fine-tuned from this copy.
        self.teacher = RunModel(workdir / "teacher")
        self.tagged_teacher = RunModel(workdir / "tagged-teacher")
        self.student = RunModel(workdir / _STUDENT_NAME)
        self.bias_mask = StepDirectory(workdir / "bias-mask")
        self.report = StepDirectory(workdir / "report")

    def get_download_directory(self, dataset_id: str) -> StepDirectory:
        return StepDirectory(self.workdir / f"download-{dataset_id}")

    def get_controlled_student(self, stratum: int) -> RunModel:
        return RunModel(self.workdir / f"mono-{stratum}", stratum)
