"""The `tune` command."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

import unflicker
from unflicker.cli import options
from unflicker.decoding.options import DEFAULT_BEAM, Precision
from unflicker.text.tokenization import Unit

app = Typer()


@app.command()
def tune(
    model: options.OptionalModel = None,
    *,
    output: Annotated[
        Path, Option("-o", "--output", metavar="POLICY", help="Write the policy to this file.")
    ],
    source: options.Input = None,
    reference: Annotated[
        Path | None, Option(metavar="FILE", help="Measure the BLEU loss against this reference.")
    ] = None,
    max_flicker: Annotated[
        float | None, Option(metavar="NE", help="Limit flicker to NE erased words per final word.")
    ] = None,
    max_lag: Annotated[
        float | None, Option(metavar="AL", help="Limit the lag to AL source words.")
    ] = None,
    max_lag_seconds: Annotated[
        float | None, Option(metavar="SECONDS", help="Limit the lag on an ASR log to SECONDS.")
    ] = None,
    max_bleu_loss: Annotated[
        float, Option(metavar="BLEU", help="Limit the BLEU loss against unbiased translation.")
    ] = 0.3,
    log_format: options.LogFormat = None,
    unit: Annotated[
        Unit,
        Option(
            case_sensitive=False, help="Count in this unit. Use chars for Japanese and Chinese."
        ),
    ] = Unit.WORDS,
    beam: options.Beam = DEFAULT_BEAM,
    seed: Annotated[
        int, Option(metavar="N", help="Seed the data split and the search with N.")
    ] = 1,
    engine: options.EngineOption = None,
    source_prefix: options.SourcePrefix = "",
    precision: options.PrecisionOption = Precision.INT8,
    threads: options.Threads = None,
    devices: options.DevicesOption = None,
    as_json: options.Json = False,
    encoding: options.Encoding = "utf-8",
    languages: options.Languages = None,
    columns: options.Columns = None,
) -> None:
    """Find the policy with the least flicker under a lag limit, or vice versa.

    Example: unflicker tune ende/student -i dev.en --reference dev.de --max-lag 3 -o policy.json
    """
    from unflicker.cli.terminal import TerminalProgress, print_metrics, print_table
    from unflicker.pipelines.report import run_tables, schema

    loaded_model = unflicker.load(
        model,
        languages,
        engine=engine,
        precision=precision,
        threads=threads,
        devices=devices,
        source_prefix=source_prefix,
    )
    options.validate_output_path(output, loaded_model.directory, source, reference)
    progress = TerminalProgress(log_task_duration=False)
    with progress.start_task("policies tried"):
        result = loaded_model.tune(
            source,
            reference,
            format=log_format,
            unit=unit,
            beam=beam,
            seed=seed,
            encoding=encoding,
            columns=columns,
            progress=progress,
            max_flicker=max_flicker,
            max_lag=max_lag,
            max_lag_seconds=max_lag_seconds,
            max_bleu_loss=max_bleu_loss,
        )
    result.save(output)
    if as_json:
        print_metrics(result.summary, as_json)
    else:
        for table in run_tables.build_tuning_tables(schema.TuningSummary(**result.summary)):
            print(table.title)
            print_table(table)
