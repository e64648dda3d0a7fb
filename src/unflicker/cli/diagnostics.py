"""Commands that measure the causes of flicker."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import unflicker
from unflicker.cli import options
from unflicker.decoding.options import DEFAULT_BEAM, Precision
from unflicker.formats.corpus.options import ReadOptions
from unflicker.formats.corpus.reader import read_side, require_table

app = typer.Typer()


@app.command()
def monotonicity(
    source: Annotated[
        Path, Argument(metavar="SRC", help="Read the source side, or both sides, from SRC.")
    ],
    target: Annotated[
        Path | None,
        Argument(metavar="TGT", help="Read the target side from TGT, unless SRC has both sides."),
    ] = None,
    sample: Annotated[
        int, Option(min=1, metavar="N", help="Sample N pairs if the corpus is larger.")
    ] = 200_000,
    seed: Annotated[int, Option(metavar="N", help="Seed the sample with N.")] = 1,
    as_json: options.Json = False,
    encoding: options.Encoding = "utf-8",
    languages: options.Languages = None,
    columns: options.Columns = None,
) -> None:
    """Measure the monotonicity of a corpus's word alignments, as Kendall's tau.

    Example: unflicker monotonicity train.en train.de
    """
    from unflicker.cli.terminal import print_metrics
    from unflicker.formats.corpus.parallel import Corpus
    from unflicker.pipelines import diagnostics

    read_options = ReadOptions.from_flags(encoding, languages, columns)
    require_table(read_options, [source, target])
    corpus = Corpus(source, target or source, read_options)
    corpus.require_two_sides()
    print_metrics(diagnostics.measure_monotonicity(corpus, sample, seed), as_json)


@app.command()
def entropy(
    models: Annotated[
        list[Path],
        Argument(
            metavar="MODEL",
            help="Measure these models. Entropies are comparable only with a shared vocabulary.",
        ),
    ],
    source: options.Input = None,
    beam: options.Beam = DEFAULT_BEAM,
    precision: options.PrecisionOption = Precision.INT8,
    threads: options.Threads = None,
    source_prefix: options.SourcePrefix = "",
    as_json: options.Json = False,
    encoding: options.Encoding = "utf-8",
    languages: options.Languages = None,
    columns: options.Columns = None,
) -> None:
    """Measure each model's mean entropy per output token, in nats.

    Example: unflicker entropy ende/teacher ende/student -i test.en
    """
    from unflicker.cli.terminal import print_metrics
    from unflicker.pipelines.diagnostics import measure_mean_entropy

    read_options = ReadOptions.from_flags(encoding, languages, columns)
    require_table(read_options, [source])
    sources, results = list(read_side(source, read_options=read_options)), {}
    for model in models:
        translator = unflicker.load(
            model,
            languages,
            engine="native",
            precision=precision,
            threads=threads,
            source_prefix=source_prefix,
        ).translator
        results[str(model)] = measure_mean_entropy(translator, sources, beam)
    print_metrics(
        results if as_json else {name: result["entropy"] for name, result in results.items()},
        as_json,
    )
