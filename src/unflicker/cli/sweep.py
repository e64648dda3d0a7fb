"""The `sweep` command."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

import unflicker
from unflicker.cli import options
from unflicker.decoding.options import Precision

app = Typer()


@app.command()
def sweep(
    model: options.OptionalModel = None,
    *,
    source: Annotated[
        Path,
        Option(
            "-i", "--input", metavar="FILE", help="Read a test set, or an ASR log with --format."
        ),
    ],
    output_directory: options.OutputDirectory,
    vary: Annotated[
        str, Option(metavar="NAME=A,B...", help="Vary this setting, such as k, beta or threshold.")
    ],
    policy: options.PolicyOption = None,
    references: options.References = None,
    log_format: options.LogFormat = None,
    tokenize: options.Tokenize = None,
    trust_reference: options.TrustReference = False,
    engine: options.EngineOption = None,
    source_prefix: options.SourcePrefix = "",
    precision: options.PrecisionOption = Precision.INT8,
    guards: options.PolicyGuards = None,
    threads: options.Threads = None,
    devices: options.DevicesOption = None,
    as_json: options.Json = False,
    encoding: options.Encoding = "utf-8",
    languages: options.Languages = None,
    columns: options.Columns = None,
) -> None:
    """Simulate a policy at several values of a setting, into a directory for `report`.

    Example: unflicker sweep ende/student -i test.en --policy wait-k --vary k=1,3,5 -o wait-k
    """
    from unflicker.api.loading import resolve_language_options
    from unflicker.cli.results import print_curve
    from unflicker.cli.terminal import TerminalProgress, print_metrics
    from unflicker.common.atomic_write import require_writable
    from unflicker.evaluation.references import ReferenceData
    from unflicker.formats.corpus.options import ReadOptions
    from unflicker.formats.corpus.reader import is_plain_text, require_table
    from unflicker.simulation import sweep

    setting, values = sweep.parse_setting(vary)
    require_writable(output_directory, is_directory=True)
    require_table(
        ReadOptions.from_flags(encoding, languages, columns), [source, *(references or ())]
    )
    # The source and the references are read separately, and only a table accepts `columns`.
    read_options = ReadOptions.from_flags(
        encoding, languages, None if all(map(is_plain_text, references or ())) else columns
    )
    reference_data = ReferenceData.from_files(
        references or None, read_options=read_options, tokenize=tokenize, trusted=trust_reference
    )
    reference_data.reject_unused_options()
    loaded_model = unflicker.load(
        model,
        **resolve_language_options(policy, languages, source_prefix),
        engine=engine,
        precision=precision,
        threads=threads,
        devices=devices,
    )
    curve = sweep.run_sweep(
        loaded_model,
        source,
        policy,
        setting,
        values,
        output_directory,
        reference_data,
        TerminalProgress(log_task_duration=False),
        format=log_format,
        guards=guards,
        encoding=encoding,
        columns=None if is_plain_text(source) else columns,
    )
    if as_json:
        print_metrics({"curve": curve}, as_json)
    else:
        print_curve(setting, curve)
