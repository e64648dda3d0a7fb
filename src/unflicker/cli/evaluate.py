"""The `evaluate` command."""

from typing import Annotated

from typer import Option, Typer

import unflicker
from unflicker.cli import options

app = Typer()


@app.command()
def evaluate(
    trace: options.TraceFile,
    references: options.References = None,
    raw: options.Raw = False,
    mask: options.RawOutputMask = None,
    policy: options.ReplayPolicy = None,
    sweep: Annotated[bool, Option("--sweep", help="Also score masks 0 to 10.")] = False,
    unit: options.MetricUnit = None,
    transcript: options.Transcript = None,
    segments: options.Segments = None,
    documents: options.Documents = None,
    tokenize: options.Tokenize = None,
    resegment: options.Resegment = False,
    trust_reference: options.TrustReference = False,
    comet: Annotated[bool, Option("--comet", help="Also score with COMET.")] = False,
    comet_model: Annotated[
        str | None, Option(metavar="NAME|FILE", help="Use this COMET model or checkpoint.")
    ] = None,
    as_json: options.Json = False,
    encoding: options.Encoding = "utf-8",
    languages: options.Languages = None,
    columns: options.Columns = None,
) -> None:
    """Score a trace for flicker, lag and quality.

    Example: unflicker evaluate trace.jsonl --reference test.de --mask 2
    """
    from unflicker.cli.terminal import print_metrics

    metrics = unflicker.evaluate(
        trace,
        references or None,
        raw=raw,
        mask=mask,
        policy=policy,
        sweep=sweep,
        unit=unit,
        transcript=transcript,
        segments=segments,
        documents=documents,
        tokenize=tokenize,
        trust_reference=trust_reference,
        resegment=resegment,
        comet=comet_model or comet,
        encoding=encoding,
        languages=languages,
        columns=columns,
    )
    curve = None if as_json else metrics.pop("curve", None)
    print_metrics(metrics, as_json)
    if curve:
        from unflicker.cli.results import print_curve

        print()
        print_curve("mask", curve)
