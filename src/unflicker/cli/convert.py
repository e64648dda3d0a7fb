"""The `convert` command."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Context, Option, Typer

from unflicker.cli import options
from unflicker.common.atomic_write import require_writable, write_lines
from unflicker.common.errors import InputError
from unflicker.formats.corpus.options import ReadOptions

app = Typer()


class ExportFormat(StrEnum):
    SRT = "srt"
    VTT = "vtt"
    TXT = "txt"
    SLTEV = "sltev"
    SIMULEVAL = "simuleval"


def _write_subtitles(
    trace_path: Path,
    export_format: ExportFormat,
    output: Path | None,
    offset: float,
    languages: str | None,
) -> None:
    from unflicker.formats.subtitles import format_subtitles
    from unflicker.formats.traces.detect import read_any_trace

    require_writable(output, [trace_path])
    sentences = read_any_trace(trace_path).sentences
    language_pair = ReadOptions.from_flags(languages=languages).languages
    language = language_pair[1] if language_pair else None
    finals = [sentence[-1] for sentence in sentences]
    if export_format is not ExportFormat.TXT:
        if any(update.time is None and update.start is None for update in finals):
            raise InputError(f"{trace_path} has no timestamps for subtitles. Use --to txt.")
        if len({update.document for update in finals}) > 1:
            raise InputError(f"{trace_path} has several recordings; subtitles require one.")
    write_lines(output, format_subtitles(sentences, export_format, offset, language))


@app.command()
def convert(
    context: Context,
    trace: options.TraceFile,
    to: Annotated[ExportFormat, Option(case_sensitive=False, help="Write this format.")],
    output: Annotated[
        Path | None,
        Option(
            "-o",
            "--output",
            metavar="FILE|DIR",
            help="Write to FILE, or into DIR for sltev and simuleval. [default: standard output]",
        ),
    ] = None,
    offset: options.Offset = 0,
    references: options.References = None,
    raw: options.Raw = False,
    mask: options.RawOutputMask = None,
    policy: options.ReplayPolicy = None,
    unit: options.MetricUnit = None,
    transcript: options.Transcript = None,
    resegment: options.Resegment = False,
    trust_reference: options.TrustReference = False,
    encoding: options.Encoding = "utf-8",
    languages: options.Languages = None,
    columns: options.Columns = None,
) -> None:
    """Write a trace as subtitles or a transcript, or for SLTev's or SimulEval's scorer.

    Example: unflicker convert talk.jsonl --to srt -o talk.srt
    """
    from unflicker.evaluation.evaluate import apply_display_policy, open_trace
    from unflicker.evaluation.export import SLTEV_FILE_NAMES, export_simuleval, export_sltev
    from unflicker.evaluation.references import ReferenceData
    from unflicker.formats.traces import simuleval

    if offset and to not in (ExportFormat.SRT, ExportFormat.VTT):
        raise InputError("--offset requires --to srt or vtt.")
    if to not in (ExportFormat.SLTEV, ExportFormat.SIMULEVAL):
        for option in context.command.params:
            value = context.params.get(name := option.name or "")
            is_set = value not in (None, (), [], option.default)
            if is_set and name not in ("trace", "to", "output", "offset", "languages"):
                raise InputError(f"{option.opts[0]} requires --to sltev or simuleval.")
        _write_subtitles(trace, to, output, offset, languages)
        return
    if output is None:
        raise InputError(f"--to {to} writes several files. Pass a directory with -o.")
    if len(references := references or []) > 1:
        raise InputError(f"--to {to} accepts one --reference, got {len(references)}.")
    inputs = [trace, trace / simuleval.FILE_NAMES[0], *references, transcript]
    for name in SLTEV_FILE_NAMES if to is ExportFormat.SLTEV else simuleval.FILE_NAMES:
        require_writable(output / name, inputs)
    reference_data = ReferenceData.from_files(
        references or None,
        transcript,
        None,
        resegment,
        ReadOptions.from_flags(encoding, languages, columns),
        trusted=trust_reference,
    )
    scorer, texts, _ = apply_display_policy(
        *open_trace(trace, reference_data), unit, raw, mask, policy
    )
    if to is ExportFormat.SIMULEVAL:
        export_simuleval(scorer, texts, output)
    elif blank_count := export_sltev(scorer, texts, output):
        print(
            f"warning: the display becomes empty {blank_count:,} times. SLTev's format cannot "
            "represent that, so it may underestimate flicker.",
            file=sys.stderr,
        )
