"""Times `distill` end to end against Marian and CTranslate2, and measures training speed."""

import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from unflicker.common.atomic_write import write_lines
from unflicker.common.devices import Devices
from unflicker.common.errors import InputError
from unflicker.common.iterables import sample_reservoir
from unflicker.common.progress import Progress
from unflicker.common.worker_processes import run_in_processes
from unflicker.decoding.options import Engine, Precision
from unflicker.formats.corpus.options import ReadOptions
from unflicker.formats.text_io import read_raw_lines
from unflicker.marian.binary import find_marian
from unflicker.marian.kernel_cache import compile_kernels
from unflicker.marian.training_log import LOG_NAME
from unflicker.metrics.quality import QualityScorer
from unflicker.models.hub import find_model
from unflicker.models.language_pair import Direction
from unflicker.models.loader import open_model
from unflicker.models.marian_checkpoint import MarianCheckpoint
from unflicker.pipelines.benchmark.bulk_baselines import (
    translate_with_ctranslate2,
    translate_with_marian,
)
from unflicker.pipelines.benchmark.gpu_utilization import UtilizationLog, record_utilization
from unflicker.pipelines.distillation.api import distill
from unflicker.pipelines.distillation.settings import DistillSettings
from unflicker.pipelines.recipe.schema import load_recipe
from unflicker.pipelines.run.api import run_recipe
from unflicker.wrappers.ctranslate2 import converter

_BLEU_SAMPLE_LINES = 5000
_TRAINING_UPDATES, _UPDATES_PER_REPORT, _VALIDATION_LINES = 60, 5, 5


@dataclass(frozen=True)
class SystemResult:
    engine: str
    seconds: float  # From the start of the process to the complete output file.
    lines_per_second: float
    speedup: float  # Of unflicker over this system.
    bleu: float  # Against the references, or else against unflicker's output.
    gpu_utilization: float | None


@dataclass(frozen=True)
class TrainingResult:
    target_tokens_per_second: float
    gpu_utilization: float | None


@dataclass(frozen=True)
class DistillationResults:
    line_count: int
    beam: int
    systems: list[SystemResult]
    training: TrainingResult | None  # None for a model that Marian cannot train.


class _UpdateTimeRecorder(Progress):
    """Records when a training reports each number of updates."""

    def __init__(self) -> None:
        self.times: dict[int, float] = {}

    def update(self, done: int, total: int | None = None, note: str = "", unit: str = "") -> None:
        if note.startswith("loss"):
            self.times.setdefault(done, time.monotonic())


@dataclass(frozen=True)
class DistillationBenchmark:
    model: Path
    devices: Devices
    baselines: Sequence[Engine]
    direction: Direction
    beam: int = DistillSettings.beam
    marian: Path | None = None

    def measure_systems(
        self, sources: Sequence[str], references: Sequence[str] | None, progress: Progress
    ) -> DistillationResults:
        """Duplicate lines are removed first, because only `distill` would skip them."""
        references_by_source = dict(zip(sources, references or sources, strict=True))
        if not (line_count := len(references_by_source)):
            raise InputError("--input has no sentence to time.")
        compile_kernels(self.devices, self.marian, progress.log_message)
        with tempfile.TemporaryDirectory() as name, record_utilization(self.devices) as utilization:
            directory = Path(name)
            write_lines(source_path := directory / "source", references_by_source)
            systems, results = dict(self._prepare_systems(source_path)), list[SystemResult]()
            for index, (engine, translate) in enumerate(systems.items()):
                progress.update(index, len(systems) + 1, engine)
                start_time = time.monotonic()
                translate(directory / engine)
                seconds = time.monotonic() - start_time
                expected = read_raw_lines(directory / "unflicker")
                pairs = zip(
                    read_raw_lines(directory / engine),
                    references_by_source.values() if references else expected,
                    strict=True,
                )
                outputs, targets = zip(
                    *sample_reservoir(pairs, _BLEU_SAMPLE_LINES, seed=1), strict=True
                )
                results.append(
                    SystemResult(
                        engine,
                        seconds,
                        line_count / seconds,
                        seconds / results[0].seconds if results else 1,
                        QualityScorer(targets).compute_bleu(outputs),
                        utilization.compute_mean(start_time, start_time + seconds),
                    )
                )
            progress.update(len(systems), len(systems) + 1, "training")
            training = self._measure_training(source_path, directory / "unflicker", utilization)
        return DistillationResults(line_count, self.beam, results, training)

    def _prepare_systems(self, source_path: Path) -> Iterator[tuple[str, Callable[[Path], object]]]:
        """Yield each system's name, and a function that translates `source_path` to a path."""
        model = open_model(self.model)
        yield (
            "unflicker",
            partial(
                distill,
                model.path,
                source_path,
                settings=DistillSettings(self.beam),
                read_options=ReadOptions.from_flags(languages=self.direction.languages),
                direction=self.direction,
                devices=self.devices,
                marian=self.marian,
            ),
        )
        if Engine.MARIAN in self.baselines:
            if type(model) is not MarianCheckpoint or model.layout.vocabulary_files:
                raise InputError(
                    f"Marian cannot read text for {self.model}. Remove marian from --against."
                )
            translate = partial(
                translate_with_marian, find_marian(self.marian, self.devices), model, source_path
            )
            yield "marian", lambda path: translate(path, self.beam, self.devices)
        if Engine.CTRANSLATE2 in self.baselines:
            converted = source_path.with_name("converted")
            converter.convert_to_ctranslate2(model, converted, Precision.FP32)
            task = partial(translate_with_ctranslate2, converted, source_path)
            arguments = self.beam, self.devices, *self.direction
            yield "ctranslate2", lambda path: [*run_in_processes([partial(task, path, *arguments)])]

    def _measure_training(
        self, source_path: Path, target_path: Path, utilization: UtilizationLog
    ) -> TrainingResult | None:
        """Fine-tune the model briefly on its own output, with the options that `run` uses."""
        if not isinstance(open_model(self.model), MarianCheckpoint):
            return None
        valid_path, gpus = source_path.with_name("valid"), self.devices.gpus
        write_lines(
            valid_path, sample_reservoir(read_raw_lines(source_path), _VALIDATION_LINES, seed=1)
        )
        write_lines(
            valid_target_path := valid_path.with_suffix(".target"), ["-"] * _VALIDATION_LINES
        )
        flags = {
            "from_model": find_model(self.model).absolute(),
            "train": [source_path, target_path],
            "valid": [valid_path, valid_target_path],
            "workdir": source_path.with_name("run"),
            "filters": False,
            "preset": "base" if gpus else "tiny",
            "fp16": bool(gpus),
            "max_updates": _TRAINING_UPDATES,
            "marian_options": {"disp-freq": _UPDATES_PER_REPORT},
            "devices": list(gpus) or "cpu",
            "threads": self.devices.threads,
            "marian": self.marian,
            "languages": self.direction.languages or None,
            "source_prefix": self.direction.source_prefix,
        }
        recipe, recorder = load_recipe(flags=flags), _UpdateTimeRecorder()
        run_recipe(recipe, recorder, last_step="teacher")
        log = (recipe.workdir / "teacher" / LOG_NAME).read_text()
        speed = statistics.median(map(float, re.findall(r" : ([\d.]+) words/s", log)))
        times = recorder.times.values()
        return TrainingResult(speed, utilization.compute_mean(min(times), max(times)))
