"""The tables that `bench` prints."""

from dataclasses import asdict
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING

from unflicker.cli.terminal import print_table
from unflicker.formats.tables import Column, Table
from unflicker.pipelines.benchmark.api import UNPRUNED_NAME, BenchResults, MachineInfo

if TYPE_CHECKING:
    from unflicker.pipelines.benchmark.audio import AudioResults
    from unflicker.pipelines.benchmark.distillation import DistillationResults


def _print_machine(machine: MachineInfo) -> None:
    print(f"{machine.cpu}, {machine.core_count} cores, instruction set {machine.instruction_set}\n")


def print_results(results: BenchResults) -> None:
    _print_machine(results.machine)
    rows = results.rows
    speed_columns = [
        Column("engine", "engine"),
        Column("tokens_per_second", "tokens/s", ",.0f"),
        Column("median_ms", "median ms", ".1f"),
        Column("p99_ms", "99% ms", ".1f"),
        Column("speedup", "speedup", ".2f"),
        Column("speedup_range", "range"),
        Column("bleu", "BLEU", ".1f"),
        Column("gemm_bound_fraction", "GEMM bound", ".0%"),
        Column("settings", "settings"),
    ]
    for case in dict.fromkeys(row.case for row in rows):
        native, *baselines = (row for row in rows if row.case == case)
        records = [vars(native)]
        for row in baselines:
            speedup_range = f"{min(row.speedup_by_round):.2f} to {max(row.speedup_by_round):.2f}"
            records.append(vars(row) | {"speedup_range": speedup_range})
        warning = ", too few for a reliable result; use a longer --input"
        print(
            f"{case}: {native.sentence_count} sentences{warning * (not native.has_enough_samples)}"
        )
        print_table(Table.from_records("", "", speed_columns, records))
    min_threads = min(row.case.threads for row in rows)
    footprints = {
        (row.engine, row.case.precision): vars(row) | {"precision": row.case.precision.value}
        for row in rows
        if row.case.threads == min_threads and row.engine != UNPRUNED_NAME
    }
    footprint_columns = [
        Column("engine", "engine"),
        Column("precision", "precision"),
        Column("load_seconds", "load (s)", ".2f"),
        Column("peak_megabytes", "peak memory (MB)", ".0f"),
    ]
    bleu_reference = "the reference" if results.has_references else "unflicker's output"
    note = (
        f"BLEU is against {bleu_reference}. GEMM bound is the time of unflicker's matrix products "
        "at a full beam,\ndivided by the engine's time. An engine that does less work can exceed "
        "100%."
    )
    print_table(Table.from_records("", "", footprint_columns, list(footprints.values()), note))


def print_distillation_results(results: "DistillationResults") -> None:
    columns = [
        Column("engine", "engine"),
        Column("seconds", "seconds", ".1f"),
        Column("lines_per_second", "lines/s", ",.0f"),
        Column("speedup", "speedup", ".2f"),
        Column("bleu", "BLEU", ".1f"),
        Column("gpu_utilization", "GPU utilization", ".0%"),
    ]
    print(f"distill, beam {results.beam}: {results.line_count:,} distinct lines")
    print_table(Table.from_records("", "", columns, list(map(asdict, results.systems))))
    if training := results.training:
        utilization = training.gpu_utilization
        suffix = "" if utilization is None else f", GPU utilization {utilization:.0%}"
        print(f"training: {training.target_tokens_per_second:,.0f} target tokens/s{suffix}")


def print_audio_results(results: "AudioResults") -> None:
    _print_machine(results.machine)
    for kind, rows in groupby(results.rows, attrgetter("kind")):
        columns = [
            Column("recording", "recording"),
            Column("system", "system"),
            Column("seconds_per_second", "CPU s/s" if kind == "live" else "wall s/s", ".3f"),
            Column("speedup", "speedup", ".2f"),
            Column("word_error_rate", "WER", ".1%"),
            Column("lag_seconds", "lag (s)", ".2f"),
            Column("peak_megabytes", "MB", ".0f"),
        ]
        print(f"{kind}, recogniser {results.asr_model}, --threads {results.threads}")
        print_table(Table.from_records("", "", columns, list(map(asdict, rows))))
    if results.baseline_backend:
        print(f"faster-whisper ran with {results.baseline_backend}, and translated nothing.")
