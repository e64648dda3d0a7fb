"""Starts an engine's worker process, and lists the configurations that might be its fastest."""

import os
import pickle
import platform
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import product
from pathlib import Path

from unflicker.bias_decoder.loading import INSTRUCTION_SET_VARIABLE, list_instruction_sets
from unflicker.common.errors import InputError, UnflickerError
from unflicker.common.subprocesses import spawn_supervised
from unflicker.decoding.options import Engine, Precision
from unflicker.marian.binary import find_marian
from unflicker.marian.commands import run_marian
from unflicker.models.loader import open_model
from unflicker.models.marian_checkpoint import MarianCheckpoint
from unflicker.pipelines.benchmark.cases import STREAM_COUNT, Case
from unflicker.pipelines.benchmark.engine_worker import EngineSetup, TimingOptions, TimingResponse
from unflicker.wrappers.ctranslate2 import converter

AVX2_ENVIRONMENT = {
    INSTRUCTION_SET_VARIABLE: "avx2",
    "CT2_FORCE_CPU_ISA": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
}
_WORKER_SCRIPT = "from unflicker.pipelines.benchmark.engine_worker import main; main()"


class EngineProcess(ExitStack):
    """The client of a worker process, which is terminated when this context exits."""

    def __init__(self, setup: EngineSetup) -> None:
        super().__init__()
        self.setup = setup
        self.name = "unflicker" if setup.engine is Engine.NATIVE else setup.engine.value
        self.name += " (GPU)" if setup.gpus else ""
        process = self.enter_context(
            spawn_supervised(
                [sys.executable, "-c", _WORKER_SCRIPT],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                environment=os.environ | setup.environment,
            )
        )
        assert process.stdin
        assert process.stdout
        self._requests = self.enter_context(os.fdopen(process.stdin.fileno(), "wb", closefd=False))
        self._responses = self.enter_context(
            os.fdopen(process.stdout.fileno(), "rb", closefd=False)
        )
        pickle.dump(setup, self._requests)

    def measure_case(
        self, case: Case, sources: Sequence[str], options: TimingOptions
    ) -> TimingResponse:
        try:
            pickle.dump((case, list(sources), options), self._requests)
            self._requests.flush()
            response = pickle.load(self._responses)
        except (EOFError, BrokenPipeError):
            raise UnflickerError(f"{self.name} {self.setup.label} crashed on: {case}") from None
        if isinstance(response, TimingResponse):
            return response
        raise response

    def supports_case(self, case: Case) -> bool:
        # Marian has no biased search and cannot translate one line at a time.
        return case.precision is self.setup.precision and (
            self.setup.engine is not Engine.MARIAN or case.kind == "bulk"
        )

    def list_candidate_options(self, case: Case) -> list[TimingOptions]:
        if self.setup.engine is Engine.NATIVE:
            return [TimingOptions()]
        if case.is_one_stream:
            return [TimingOptions(parallel_batches=False)]
        if case.kind == "streams":
            return [
                TimingOptions(max(1, STREAM_COUNT // case.threads)),
                TimingOptions(STREAM_COUNT, parallel_batches=False),
            ]
        candidates = list(map(TimingOptions, (256, 64, 1024) if self.setup.gpus else (16, 32, 64)))
        if case.threads > 1 and self.setup.engine is Engine.CTRANSLATE2:
            candidates.append(TimingOptions(64, parallel_batches=False))
        return candidates


def list_ctranslate2_backends(environment: Mapping[str, str]) -> list[dict[str, str]]:
    """Return the environment variables of each CPU backend that `environment` leaves open."""
    if platform.machine() != "x86_64":
        return [{}]
    can_use_avx512 = (
        "avx512-vnni" in list_instruction_sets() and "CT2_FORCE_CPU_ISA" not in environment
    )
    instruction_sets = [{}, {"CT2_FORCE_CPU_ISA": "AVX512"}] if can_use_avx512 else [{}]
    return [{"CT2_USE_MKL": use_mkl} | isa for use_mkl, isa in product("01", instruction_sets)]


def format_variables(variables: Mapping[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in variables.items())


def _generate_ctranslate2_setups(base: EngineSetup, directory: Path) -> Iterator[EngineSetup]:
    stored_precision = Precision.FP32 if base.gpus else base.precision
    converted_model = directory / f"ctranslate2-{stored_precision.value}"
    if not converted_model.exists():
        converter.convert_to_ctranslate2(open_model(base.model), converted_model, stored_precision)
    base = replace(base, converted_model=converted_model)
    for variables in [{}] if base.gpus else list_ctranslate2_backends(base.environment):
        yield replace(
            base, label=format_variables(variables), environment=base.environment | variables
        )


def _generate_marian_setups(base: EngineSetup, directory: Path) -> Iterator[EngineSetup]:
    if type(open_model(base.model)) is not MarianCheckpoint:
        raise InputError(f"Marian cannot run {base.model}. Remove marian from --against.")
    if base.gpus or base.precision is Precision.FP32:
        yield base
        return
    yield replace(base, label="packed8")
    weights_path, converted_model = directory / "marian.npz", directory / "intgemm8.bin"
    weights_path.symlink_to(MarianCheckpoint(base.model).weights_path.absolute())
    arguments = "-f", str(weights_path), "-t", str(converted_model), "-g", "intgemm8"
    run_marian(find_marian(base.marian), "convert", *arguments)
    yield replace(base, label="intgemm8", converted_model=converted_model)


def list_candidate_setups(base: EngineSetup, directory: Path) -> list[EngineSetup]:
    """Return the variants of `base`, and write their converted models to `directory`."""
    if base.engine is Engine.CTRANSLATE2:
        return list(_generate_ctranslate2_setups(base, directory))
    return (
        list(_generate_marian_setups(base, directory)) if base.engine is Engine.MARIAN else [base]
    )
