"""Commands that run a recipe."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from unflicker.cli import options, slurm_options
from unflicker.common import extras
from unflicker.marian.presets import PresetName

if TYPE_CHECKING:
    from unflicker.pipelines.recipe.schema import Recipe

app = typer.Typer()
_MODEL_KEYS = ("from_model", "teacher")


@app.command()
def demo(
    workdir: Annotated[Path, Option(metavar="DIR", help="Write all outputs to DIR.")] = Path(
        "unflicker-demo"
    ),
    marian: options.MarianBuild = None,
) -> None:
    """Run the complete pipeline on a small synthetic corpus, in a few minutes.

    Example: unflicker demo
    """
    extras.TRAIN.require()
    from unflicker.cli.results import print_side_by_side, print_summaries
    from unflicker.cli.terminal import TerminalProgress
    from unflicker.pipelines.demo import TITLE, create_demo_recipe, find_contrasting_sentence
    from unflicker.pipelines.run.api import run_recipe

    recipe = create_demo_recipe(workdir, marian)
    run_recipe(recipe, TerminalProgress())
    print(f"\n{TITLE}\n")
    print_summaries(workdir / "report")
    print_side_by_side(*find_contrasting_sentence(recipe))
    _print_next_steps(recipe)


def _print_next_steps(recipe: "Recipe") -> None:
    from unflicker.cli.results import print_report_path
    from unflicker.pipelines.run.context import Run
    from unflicker.pipelines.run.tuning_steps import format_serving_recommendation

    if recommendation := format_serving_recommendation(Run(recipe), recipe.workdir):
        print(recommendation)
    print_report_path(recipe.workdir / "report")


def _make_absolute(value: Any) -> Any:
    """Resolve a flag's paths from the working directory, not from the recipe's directory."""
    if isinstance(value, tuple):
        return [path.absolute() for path in value]
    return value.absolute() if isinstance(value, Path) else value


def _load_recipe(arguments: list[str], flags: dict[str, Any]) -> "Recipe":
    from unflicker.marian.binary import parse_flags
    from unflicker.pipelines.recipe.schema import load_recipe
    from unflicker.pipelines.recipe.sections import resolve_model_path
    from unflicker.pipelines.run.stored import read_stored_recipe

    # Accept Marian's syntax, --devices 0 1.
    while flags["devices"] and arguments and arguments[0].isdecimal():
        flags["devices"] += f",{arguments.pop(0)}"
    path = Path(arguments.pop(0)) if arguments and not arguments[0].startswith("-") else None
    models = {key: flags[key] and resolve_model_path(flags[key], Path()) for key in _MODEL_KEYS}
    flags = {name: _make_absolute(value) for name, value in flags.items()} | models
    flags["marian_options"] = parse_flags(arguments)
    resumes = not path and not flags["train"] and flags["workdir"]
    return load_recipe(path, flags, read_stored_recipe(flags["workdir"]) if resumes else None)


def _name_test_sets(tests: list[tuple[Path, Path]]) -> dict[str, Any]:
    names = [source.name.partition(".")[0] for source, _ in tests]
    if len(tests) == 1 or len(set(names)) < len(names) or not all(map(str.isalnum, names)):
        names = ["test", *(f"test{number}" for number in range(2, len(tests) + 1))]
    return dict(zip(names, map(_make_absolute, tests), strict=False))


def _print_dry_run(recipe: "Recipe", last_step: str) -> None:
    from unflicker.cli.terminal import TerminalProgress
    from unflicker.pipelines.run.api import dry_run

    result = dry_run(recipe, last_step, TerminalProgress())
    for source, pair_count in result.pair_counts.items():
        print(f"{source}: {pair_count:,} pairs")
    for step in result.steps:
        print(f"{step.name}: {step.state}")
        if step.command:
            print(f"    {shlex.join(step.command)}")
    required_gb, free_gb = result.required_disk_bytes / 1e9, result.free_disk_bytes / 1e9
    print(f"Disk: about {required_gb:.1f} GB needed, excluding downloads; {free_gb:.1f} GB free.")


def _run_and_print(recipe: "Recipe", last_step: str) -> None:
    from unflicker.cli.terminal import TerminalProgress
    from unflicker.pipelines.run.api import run_recipe

    run_recipe(recipe, TerminalProgress(), last_step)
    if last_step == "report":
        from unflicker.cli.results import print_summaries

        print_summaries(recipe.workdir / "report")
        _print_next_steps(recipe)
    else:
        print(recipe.workdir / last_step)


def _create_recipe_command(default_last_step: str) -> Callable[..., None]:
    def run_recipe_command(
        arguments: Annotated[
            list[str] | None,
            Argument(
                metavar="RECIPE.yml|MARIAN_OPTION",
                help="Run this recipe, with flags overriding its keys, and pass unlisted flags to "
                "Marian. With only --workdir, resume the recipe that is stored there.",
            ),
        ] = None,
        train: Annotated[
            list[tuple[Path, Path]] | None,
            Option(
                metavar="SRC TGT",
                help="Train on this corpus. Pass a file with both sides twice. May be repeated.",
            ),
        ] = None,
        valid: Annotated[
            tuple[Path, Path] | None,
            Option(metavar="SRC TGT", help="Validate and tune on this development set."),
        ] = None,
        test: Annotated[
            list[tuple[Path, Path]] | None,
            Option(metavar="SRC TGT", help="Evaluate on this test set. May be repeated."),
        ] = None,
        workdir: Annotated[
            Path | None, Option(metavar="DIR", help="Write all outputs to the run directory DIR.")
        ] = None,
        preset: Annotated[
            PresetName | None,
            Option(case_sensitive=False, help="Set the model size. [default: base]"),
        ] = None,
        from_model: Annotated[
            Path | None,
            Option(
                "--from",
                metavar="MODEL",
                help="Fine-tune the teacher from MODEL on --train, and the student from the "
                "teacher. MODEL is a Marian or OPUS-MT directory, or a Hugging Face name.",
            ),
        ] = None,
        teacher: Annotated[
            Path | None,
            Option(
                metavar="MODEL",
                help="Use MODEL, of any family, as the teacher, and train a new Marian student of "
                "--preset on its translations.",
            ),
        ] = None,
        train_source: Annotated[
            list[Path] | None,
            Option(
                metavar="SRC",
                help="With --teacher or --from, train the student on this monolingual text.",
            ),
        ] = None,
        source_prefix: Annotated[
            str | None,
            Option(metavar="TEXT", help="With --teacher or --from, prepend TEXT to every source."),
        ] = None,
        fp16: Annotated[
            bool | None, Option("--fp16/--no-fp16", help="Train in half precision, on GPUs.")
        ] = None,
        encoding: Annotated[
            str | None,
            Option(metavar="NAME", help="Read text files in this encoding. [default: utf-8]"),
        ] = None,
        languages: options.Languages = None,
        columns: options.Columns = None,
        max_updates: Annotated[
            int | None, Option(metavar="N", help="Train each model for at most N updates.")
        ] = None,
        vocabulary_size: Annotated[
            int | None, Option(metavar="N", help="Limit the vocabulary to N subword tokens.")
        ] = None,
        seed: Annotated[
            int | None, Option(metavar="N", help="Seed all random choices with N. [default: 1]")
        ] = None,
        devices: options.DevicesOption = None,
        threads: options.Threads = None,
        marian: options.MarianBuild = None,
        slurm: slurm_options.Slurm = False,
        partition: slurm_options.Partition = None,
        gpus: slurm_options.Gpus = None,
        cpus: slurm_options.Cpus = None,
        minutes: slurm_options.Minutes = None,
        workers: slurm_options.Workers = None,
        sbatch: slurm_options.Sbatch = None,
        until: Annotated[str, Option(metavar="STEP", help="Stop after STEP.")] = default_last_step,
        dry_run: Annotated[
            bool, Option("--dry-run", help="Only run the checks, and print the steps and commands.")
        ] = False,
    ) -> None:
        flags = {
            "train": [
                *map(_make_absolute, train or []),
                *({"source": path.absolute()} for path in train_source or []),
            ],
            "from_model": from_model,
            "teacher": teacher,
            "source_prefix": source_prefix,
            "fp16": fp16,
            "encoding": encoding,
            "languages": languages,
            "columns": columns,
            "valid": valid,
            "test": _name_test_sets(test or []),
            "workdir": workdir,
            "preset": preset,
            "max_updates": max_updates,
            "vocabulary_size": vocabulary_size,
            "seed": seed,
            "devices": devices,
            "threads": threads,
            "marian": marian,
            "slurm": slurm_options.parse_slurm_flags(
                slurm,
                sbatch,
                partition=partition,
                gpus=gpus,
                cpus=cpus,
                minutes=minutes,
                workers=workers,
            ),
        }
        recipe = _load_recipe(list(arguments or []), flags)
        (_print_dry_run if dry_run else _run_and_print)(recipe, until)

    return run_recipe_command


_EXAMPLE_FLAGS = (
    "--train train.en train.de --valid dev.en dev.de --test test.en test.de --workdir ende"
)
for _name, _last_step, _summary, _example in (
    ("run", "report", "Train a teacher and a student, and report their flicker", _EXAMPLE_FLAGS),
    (
        "prepare",
        "teacher-data",
        "Clean a corpus, and build its vocabulary and prefix pairs",
        _EXAMPLE_FLAGS,
    ),
    ("train", "teacher", "Train the teacher, or with --until student both", "--workdir ende"),
):
    app.command(
        _name,
        help=f"{_summary}. Rerun to resume.\n\nExample: unflicker {_name} {_example}",
        context_settings={"ignore_unknown_options": True},
    )(_create_recipe_command(_last_step))


@app.command()
def status(
    workdir: Annotated[Path, Argument(metavar="DIR", help="Inspect the run directory DIR.")],
    as_json: options.Json = False,
) -> None:
    """Show the state of each step of a run.

    Example: unflicker status ende
    """
    from unflicker.cli.terminal import format_duration, print_rows
    from unflicker.common.atomic_write import write_json
    from unflicker.pipelines.run import api

    steps = api.get_status(workdir)
    if as_json:
        write_json(None, [step.to_json() for step in steps])
        return
    rows = [
        (
            step.name,
            step.state,
            "" if step.seconds is None else format_duration(step.seconds),
            step.describe_metrics(),
        )
        for step in steps
    ]
    print_rows(["step", "state", "time", "result"], rows)
