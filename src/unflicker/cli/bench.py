"""The `bench` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from unflicker.cli import options
from unflicker.common import extras
from unflicker.common.errors import InputError
from unflicker.decoding.options import DEFAULT_BEAM, DecodingOptions, Engine, Precision
from unflicker.formats.corpus.options import ReadOptions

app = typer.Typer()


def _parse_choices(flag: str, value: str, choices: tuple[str, ...]) -> list[str]:
    items = value.lower().replace(",", " ").split()
    for item in items:
        if item not in choices:
            raise InputError(f"{flag} has {item!r}; expected any of {','.join(choices)}.")
    return list(dict.fromkeys(items))


@app.command()
def bench(
    model: options.OptionalModel = None,
    *,
    source: Annotated[
        Path | None,
        Option("-i", "--input", metavar="FILE", help="Read representative sentences from FILE."),
    ] = None,
    audio: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Time captions from this recording instead. May be repeated."),
    ] = None,
    asr_model: options.AsrModelOption = None,
    against: Annotated[
        str,
        Option(
            metavar="ENGINES",
            help="Also time these baselines: ctranslate2,marian; with --audio, faster-whisper.",
        ),
    ] = "",
    reference: Annotated[
        Path | None,
        Option(metavar="FILE", help="Compute BLEU against FILE. [default: unflicker's output]"),
    ] = None,
    full: Annotated[
        bool, Option("--full", help="Time every combination, and search without pruning.")
    ] = False,
    cases: Annotated[
        str | None,
        Option(
            metavar="KINDS",
            help="Time these workloads: live,steady,streams,simulate,bulk. [default: live,bulk] "
            "With --audio: live,file.",
        ),
    ] = None,
    beam: Annotated[
        list[int] | None, Option(metavar="N", help="Time beam size N. May be repeated.")
    ] = None,
    precision: Annotated[
        Precision | None, Option(case_sensitive=False, help="Time this precision.")
    ] = None,
    threads: Annotated[
        list[int] | None, Option(min=1, metavar="N", help="Time N threads. May be repeated.")
    ] = None,
    seconds: Annotated[
        float,
        Option(
            min=0,
            metavar="N",
            help="Measure for about N seconds, or longer to reach the minimum sample size.",
        ),
    ] = 90,
    rounds: Annotated[
        int, Option(min=1, metavar="N", help="Split each sample into N interleaved rounds.")
    ] = 3,
    avx2: Annotated[bool, Option("--avx2", help="Restrict every engine to AVX2.")] = False,
    devices: Annotated[
        str | None,
        Option(
            help="Time `distill` end to end on the whole input, and training, on these devices: "
            "GPU numbers such as 0,1, auto or cpu."
        ),
    ] = None,
    marian: options.MarianBuild = None,
    as_json: options.Json = False,
    encoding: options.Encoding = "utf-8",
    languages: options.Languages = None,
    columns: options.Columns = None,
    source_prefix: options.SourcePrefix = "",
) -> None:
    """Benchmark a model on this machine, and compare it with other engines.

    Example: unflicker bench google-t5/t5-small --languages en,de -i test.en --against ctranslate2
    """
    from unflicker.cli import bench_tables
    from unflicker.cli.terminal import TerminalProgress
    from unflicker.common.atomic_write import write_json
    from unflicker.common.devices import Devices, count_cpu_cores
    from unflicker.formats.corpus.parallel import Corpus
    from unflicker.formats.corpus.reader import require_table
    from unflicker.models.default_model import select_model
    from unflicker.models.language_pair import Direction
    from unflicker.pipelines.benchmark.api import BenchSettings, run_benchmark
    from unflicker.pipelines.benchmark.cases import DEFAULT_KINDS, KINDS, list_cases

    read_options = ReadOptions.from_flags(encoding, languages, columns)
    model = select_model(model, read_options.languages or ())
    progress = TerminalProgress(log_task_duration=False)
    if audio:
        extras.SPEECH.require()
        from unflicker.asr.config import get_default_asr_model
        from unflicker.pipelines.benchmark.audio import AUDIO_KINDS, run_audio_benchmark
        from unflicker.pipelines.benchmark.audio_systems import AudioSetup

        if (
            source
            or reference
            or full
            or beam
            or precision
            or source_prefix
            or len(threads or ()) > 1
        ):
            raise InputError(
                "--audio times one configuration. It accepts one --threads, and no --input, "
                "--reference, --full, --beam, --precision or --source-prefix."
            )
        asr_devices = Devices.parse(devices or "cpu", threads[0] if threads else 1)
        with progress.start_task("bench"):
            audio_results = run_audio_benchmark(
                AudioSetup(
                    model, languages, asr_model or get_default_asr_model(asr_devices), asr_devices
                ),
                audio,
                _parse_choices("--cases", cases, AUDIO_KINDS) if cases else AUDIO_KINDS,
                bool(_parse_choices("--against", against, ("faster-whisper",))),
                avx2,
                progress,
            )
        if as_json:
            write_json(None, asdict(audio_results))
        else:
            bench_tables.print_audio_results(audio_results)
        return
    if not source or asr_model:
        raise InputError("pass either --input, or --audio with an optional --recogniser.")
    baselines = list(map(Engine, _parse_choices("--against", against, ("ctranslate2", "marian"))))
    selected_cases = list_cases(
        _parse_choices("--cases", cases, KINDS) if cases else KINDS if full else DEFAULT_KINDS,
        [DecodingOptions(size).beam for size in beam or ((1, 4, 8) if full else (DEFAULT_BEAM,))],
        [precision] if precision else [Precision.INT8, Precision.FP32][: 2 if full else 1],
        threads or ((1, count_cpu_cores()) if full else (1,)),
        include_unbiased=full,
    )
    require_table(read_options, [source, reference])
    pairs = [
        pair for pair in Corpus(source, reference or source, read_options).read_pairs() if pair[0]
    ]
    sources = [pair[0] for pair in pairs]
    references = [pair[1] for pair in pairs] if reference else None
    if devices:
        from unflicker.pipelines.benchmark.distillation import DistillationBenchmark

        if cases or full or avx2 or precision or len(beam or ()) > 1 or len(threads or ()) > 1:
            raise InputError(
                "--devices times one configuration. It accepts one --beam and one --threads, "
                "and no --cases, --full, --avx2 or --precision."
            )
        benchmark = DistillationBenchmark(
            model,
            Devices.parse(devices, threads[0] if threads else None),
            baselines,
            Direction(read_options.languages or (), source_prefix),
            beam[0] if beam else DistillationBenchmark.beam,
            marian,
        )
        with progress.start_task("bench"):
            distillation_results = benchmark.measure_systems(sources, references, progress)
        if as_json:
            write_json(None, asdict(distillation_results))
        else:
            bench_tables.print_distillation_results(distillation_results)
        return
    settings = BenchSettings(
        baselines, selected_cases, seconds, rounds, avx2, marian, languages, source_prefix, full
    )
    with progress.start_task("bench"):
        results = run_benchmark(model, sources, references, settings, progress)
    if as_json:
        write_json(None, results.to_json())
    else:
        bench_tables.print_results(results)
