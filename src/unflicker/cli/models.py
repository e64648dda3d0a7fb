"""Commands that import and export models, and check the installation."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from unflicker.cli import options
from unflicker.decoding.options import Precision

app = typer.Typer()

OutputDirectory = Annotated[
    Path, Option("-o", "--output", metavar="DIR", help="Write the model to the new directory DIR.")
]


@app.command("import")
def import_(
    origin: Annotated[
        str,
        Argument(
            metavar="MODEL",
            help="Import this OPUS-MT zip, MarianMT or Firefox directory, or Hub name.",
        ),
    ],
    output_directory: OutputDirectory,
) -> None:
    """Convert an OPUS-MT or Firefox model to a directory that Marian can also read.

    Example: unflicker import opus-2020-02-26.zip -o opus-en-de
    """
    from unflicker.pipelines.model_conversion import import_model

    import_model(origin, output_directory)


@app.command()
def export(
    model: options.Model,
    output_directory: OutputDirectory,
    precision: Annotated[
        Precision, Option(case_sensitive=False, help="Store the weights in this precision.")
    ] = Precision.FP32,
) -> None:
    """Convert a model to CTranslate2, preserving its scores.

    Example: unflicker export ende/student -o student-ct2
    """
    from unflicker.pipelines.model_conversion import export_model

    export_model(model, output_directory, precision)


@app.command()
def doctor(marian: options.MarianBuild = None) -> None:
    """Report what is installed, and test training and decoding on each GPU.

    Example: unflicker doctor
    """
    from unflicker.pipelines.doctor import run_diagnostics

    has_failure = False
    for subject, message, is_failure in run_diagnostics(marian):
        print(f"{subject}: {'FAILED: ' * is_failure}{message}", flush=True)
        has_failure |= is_failure
    raise typer.Exit(int(has_failure))
