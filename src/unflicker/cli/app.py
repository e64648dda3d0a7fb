"""The `unflicker` program. Commands import heavy modules lazily, for a fast start-up."""

import io
import os
import signal
import sys
from typing import Annotated, NoReturn

import typer

import unflicker
from unflicker.cli import (
    bench,
    convert,
    diagnostics,
    distill,
    evaluate,
    models,
    report,
    run,
    serve,
    simulate,
    stream,
    sweep,
    translate,
    tune,
)
from unflicker.common.errors import InputError, UnflickerError

# In the order in which --help lists them.
_COMMAND_MODULES = (
    run,
    distill,
    translate,
    simulate,
    tune,
    stream,
    serve,
    evaluate,
    report,
    convert,
    sweep,
    diagnostics,
    bench,
    models,
)

app = typer.Typer(
    help="Steady live captions from retranslation. Start with `unflicker demo`.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for module in _COMMAND_MODULES:
    app.add_typer(module.app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"unflicker {unflicker.__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def _handle_sigterm(signal_number: int, _frame: object) -> NoReturn:
    """Unwind as on Ctrl-C, so that Marian saves a checkpoint and temporary files are removed."""
    raise SystemExit(128 + signal_number)


def _exit_with_error(message: object, exit_code: int) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(exit_code)


def _reject_repeated_direction_options(arguments: list[str]) -> None:
    """Otherwise the last value would apply silently, and captions get the wrong language."""
    for option in ("--source-prefix", "--languages"):
        if sum(argument.partition("=")[0] == option for argument in arguments) > 1:
            raise InputError(
                f"{option} is given twice, but applies to all models. "
                "To serve several targets, list them together: --languages en,de,fr"
            )


def main() -> None:
    signal.signal(signal.SIGTERM, _handle_sigterm)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    # numpy's threads would only compete with the decoder's, and slow the start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        _reject_repeated_direction_options(sys.argv[1:])
        app()
    except InputError as error:
        _exit_with_error(error, 2)
    except UnflickerError as error:
        _exit_with_error(error, 1)
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else error, 1)
    except MemoryError:
        _exit_with_error("out of memory.", 1)
