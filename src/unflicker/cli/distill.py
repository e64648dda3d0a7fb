"""The `distill` command."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from unflicker.cli import options, slurm_options
from unflicker.decoding.options import Engine
from unflicker.formats.corpus.options import ReadOptions
from unflicker.pipelines.distillation.settings import DistillSettings, Similarity

app = typer.Typer()


@app.command()
def distill(
    model: options.OptionalModel = None,
    *,
    source: Annotated[
        Path,
        Option(
            "-i", "--input", metavar="FILE", help="Translate FILE, which has one sentence per line."
        ),
    ],
    target: Annotated[
        Path,
        Option(
            "-o",
            "--output",
            metavar="FILE",
            help="Write to FILE. Until it is complete, keep finished shards in FILE.shards/.",
        ),
    ],
    beam: options.Beam = DistillSettings.beam,
    engine: Annotated[
        Engine | None,
        Option(
            case_sensitive=False, help="Use this engine. [default: marian on GPUs, else native]"
        ),
    ] = None,
    precision: options.PrecisionOption = DistillSettings.precision,
    shard_size: Annotated[
        int, Option(min=1, metavar="N", help="Put N lines in each shard.")
    ] = DistillSettings.shard_size,
    batch_tokens: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            help="Put N source tokens in a batch of Marian or CTranslate2. "
            "[default: from the GPU's free memory, or timed trials]",
        ),
    ] = None,
    processes: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            help="Run N worker processes per GPU, or on the CPU in total. "
            "[default: from the hardware, or timed trials]",
        ),
    ] = None,
    interpolate: Annotated[
        Similarity | None,
        Option(
            case_sensitive=False,
            help="Select the hypothesis most similar to --reference by this metric.",
        ),
    ] = None,
    reference: Annotated[
        Path | None, Option(metavar="FILE", help="Read the references of --interpolate from FILE.")
    ] = None,
    devices: options.DevicesOption = None,
    threads: options.Threads = None,
    marian: options.MarianBuild = None,
    source_prefix: options.SourcePrefix = "",
    slurm: slurm_options.Slurm = False,
    partition: slurm_options.Partition = None,
    gpus: slurm_options.Gpus = None,
    cpus: slurm_options.Cpus = None,
    minutes: slurm_options.Minutes = None,
    workers: slurm_options.Workers = None,
    sbatch: slurm_options.Sbatch = None,
    encoding: options.Encoding = "utf-8",
    languages: options.Languages = None,
    columns: options.Columns = None,
) -> None:
    """Translate a corpus for knowledge distillation. Rerun the command to resume.

    Example: unflicker distill ende/teacher -i train.en -o distilled.de
    """
    from unflicker.cli.terminal import TerminalProgress
    from unflicker.models.default_model import select_model
    from unflicker.models.language_pair import Direction
    from unflicker.pipelines.distillation import api
    from unflicker.wrappers.slurm import SlurmSettings

    flags = slurm_options.parse_slurm_flags(
        slurm, sbatch, partition=partition, gpus=gpus, cpus=cpus, minutes=minutes, workers=workers
    )
    read_options = ReadOptions.from_flags(encoding, languages, columns)
    model = select_model(model, read_options.languages or ())
    progress = TerminalProgress()
    with progress.start_task("distill"):
        api.distill(
            model,
            source,
            target,
            DistillSettings(
                beam, shard_size, interpolate, engine, precision, batch_tokens, processes
            ),
            reference=reference,
            read_options=read_options,
            direction=Direction(read_options.languages or (), source_prefix),
            slurm=None if flags is None else SlurmSettings(**flags),
            progress=progress,
            devices=devices or "auto",
            threads=threads,
            marian=marian,
        )
