"""The `simulate` command."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

import unflicker
from unflicker.cli import options
from unflicker.decoding.options import Precision

app = Typer()


@app.command()
def simulate(
    model: options.OptionalModel = None,
    source: options.Input = None,
    output: options.Output = None,
    log_format: options.LogFormat = None,
    policy: options.PolicyOption = None,
    beam: options.PolicyBeam = None,
    beta: options.Beta = None,
    bias_mask: options.BiasMask = None,
    engine: options.EngineOption = None,
    source_prefix: options.SourcePrefix = "",
    precision: options.PrecisionOption = Precision.INT8,
    prune: options.PolicyPrune = None,
    guards: options.PolicyGuards = None,
    scores: Annotated[
        bool, Option(help="Record the token features that a learned policy needs.")
    ] = True,
    threads: options.Threads = None,
    devices: options.DevicesOption = None,
    encoding: options.Encoding = "utf-8",
    languages: options.Languages = None,
    columns: options.Columns = None,
) -> None:
    """Retranslate each sentence after every word, or replay an ASR log, and write the trace.

    Example: unflicker simulate ende/student -i test.en -o trace.jsonl
    """
    from unflicker.api.loading import resolve_language_options
    from unflicker.cli.terminal import TerminalProgress

    loaded_model = unflicker.load(
        model,
        **resolve_language_options(policy, languages, source_prefix),
        engine=engine,
        precision=precision,
        threads=threads,
        devices=devices,
    )
    options.validate_output_path(
        output, loaded_model.directory, source, Path(policy) if policy else None
    )
    progress = TerminalProgress(log_task_duration=False)
    with progress.start_task("simulate"):
        loaded_model.simulate_into(
            output,
            source,
            policy,
            format=log_format,
            scores=scores,
            encoding=encoding,
            columns=columns,
            progress=progress,
            beam=beam,
            beta=beta,
            bias_mask=bias_mask,
            prune=prune,
            guards=guards,
        )
