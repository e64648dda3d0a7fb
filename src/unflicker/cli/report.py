"""The `report` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Typer

from unflicker.cli import options
from unflicker.formats.corpus.options import ReadOptions

app = Typer()


@app.command()
def report(
    traces: Annotated[
        list[Path],
        Argument(
            metavar="TRACE",
            help="The first trace is the baseline. A directory of traces is one curve. "
            "Run directories are joined as seeds.",
        ),
    ],
    output_directory: options.OutputDirectory,
    references: options.References = None,
    raw: options.Raw = False,
    unit: options.MetricUnit = None,
    transcript: options.Transcript = None,
    segments: options.Segments = None,
    documents: options.Documents = None,
    tokenize: options.Tokenize = None,
    resegment: options.Resegment = False,
    trust_reference: options.TrustReference = False,
    encoding: options.Encoding = "utf-8",
    languages: options.Languages = None,
    columns: options.Columns = None,
) -> None:
    """Compare traces in one HTML page, with tables and figures for a paper.

    Example: unflicker report teacher.jsonl student.jsonl --reference test.de -o report
    """
    from unflicker.cli.results import print_report_path, print_summaries
    from unflicker.evaluation.references import ReferenceData
    from unflicker.pipelines.report.from_traces import write_report_from_paths

    reference_data = ReferenceData.from_files(
        references or None,
        transcript,
        documents,
        resegment,
        ReadOptions.from_flags(encoding, languages, columns),
        segments,
        tokenize,
        trust_reference,
    )
    write_report_from_paths(traces, output_directory, reference_data, unit, raw)
    print_summaries(output_directory)
    print_report_path(output_directory)
