"""The `translate` command."""

import sys
from itertools import chain
from typing import Annotated

from typer import Option, Typer

import unflicker
from unflicker.cli import options
from unflicker.common.atomic_write import open_atomic
from unflicker.common.errors import InputError
from unflicker.decoding.options import DEFAULT_BEAM, DecodingOptions, Precision
from unflicker.formats.corpus.options import ReadOptions
from unflicker.formats.corpus.reader import read_side, require_table
from unflicker.formats.subtitles.paths import get_subtitle_format

app = Typer()


def _warn_of_truncation(locations: list[str]) -> None:
    if locations:
        print(
            f"warning: {len(locations):,} translations reached the length limit and "
            f"may be truncated, the first in {locations[0]}. "
            "Check the source, or raise --max-length-factor.",
            file=sys.stderr,
        )


@app.command()
def translate(
    model: options.OptionalModel = None,
    source: options.Input = None,
    output: options.Output = None,
    beam: options.Beam = DEFAULT_BEAM,
    n_best: Annotated[
        int | None,
        Option(metavar="N", help="Print N hypotheses per line, as `LINE ||| TEXT ||| SCORE`."),
    ] = None,
    normalize: Annotated[
        float, Option(metavar="POWER", help="Divide scores by the length raised to POWER.")
    ] = 1,
    max_length_factor: Annotated[
        float,
        Option(
            metavar="FACTOR", help="Limit each output to FACTOR times its source's token count."
        ),
    ] = DecodingOptions.max_length_factor,
    guards: Annotated[
        bool, Option(help="Write compound numbers in digits, and translate what the model omits.")
    ] = True,
    engine: options.EngineOption = None,
    source_prefix: options.SourcePrefix = "",
    precision: options.PrecisionOption = Precision.INT8,
    prune: Annotated[bool, Option(help=options.PRUNE_HELP)] = True,
    threads: options.Threads = None,
    devices: options.DevicesOption = None,
    marian: options.MarianBuild = None,
    encoding: options.Encoding = "utf-8",
    languages: options.Languages = None,
    columns: options.Columns = None,
) -> None:
    """Translate text, one output line per input line, or subtitles with the same cues.

    With -i and -o both naming .srt or .vtt files, the cues keep their times and markup.

    Example: echo "A man is reading." | unflicker translate ende/student
    """
    if writes_subtitles := bool(get_subtitle_format(output)):
        if not get_subtitle_format(source):
            raise InputError(
                f"{output} is a subtitle file, so --input must be an .srt or .vtt file, "
                "which has the cue times. For one line per input line, write to a .txt file."
            )
        if n_best is not None:
            raise InputError(f"--n-best cannot be written to the subtitle file {output}.")
    decoding_options = DecodingOptions(
        beam,
        1 if n_best is None else n_best,
        normalize=normalize,
        max_length_factor=max_length_factor,
        prune=prune,
    )
    loaded_model = unflicker.load(
        model,
        languages,
        engine=engine,
        precision=precision,
        threads=threads,
        devices=devices,
        source_prefix=source_prefix,
        marian=marian,
    )
    options.validate_output_path(output, loaded_model.directory, source)
    read_options = ReadOptions.from_flags(encoding, languages, columns)
    require_table(read_options, [source])
    if source and output and writes_subtitles:
        summary = loaded_model.translate_subtitles(
            source, output, encoding=encoding, guards=guards, **vars(decoding_options)
        )
        _warn_of_truncation([f"the cue at {time}" for time in summary.truncated_cue_times])
        return
    lines = read_side(source, read_options=read_options)
    # On a terminal, translate each line immediately instead of waiting for a full batch.
    batches = ([line] for line in lines) if source is None and sys.stdin.isatty() else [lines]
    translations = chain.from_iterable(
        loaded_model.translate_each(batch, guards=guards, **vars(decoding_options))
        for batch in batches
    )
    truncated_locations: list[str] = []
    with open_atomic(output) as file:
        for index, translation in enumerate(translations):
            if translation.capped:
                truncated_locations.append(f"line {index + 1:,}")
            if n_best is None:
                file.write(f"{translation.text}\n")
            else:
                hypotheses = translation.get_n_best(loaded_model.translator.vocabulary)
                file.writelines(
                    f"{index} ||| {text} ||| {score:.6f}\n" for text, score in hypotheses
                )
    _warn_of_truncation(truncated_locations)
