"""The `stream` command."""

import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option, Typer

from unflicker.cli import options
from unflicker.cli.caption_output import (
    CaptionFormat,
    assign_output_paths,
    open_caption_output,
    reject_existing_captions,
    select_caption_format,
)
from unflicker.common.atomic_write import require_writable
from unflicker.common.devices import Devices
from unflicker.common.errors import InputError, UnflickerError
from unflicker.decoding.options import Precision
from unflicker.formats.asr.event import AsrFormat
from unflicker.formats.corpus.options import ReadOptions
from unflicker.text.language_tags import parse_language, split_language_labels

if TYPE_CHECKING:
    from unflicker.api.model import Model
    from unflicker.asr.worker import AsrWorker
    from unflicker.formats.glossary import Glossary
    from unflicker.formats.traces.trace import Update
    from unflicker.streaming.captioner import Captioner
    from unflicker.streaming.policies.config import Policy
    from unflicker.wrappers.sinks.sender import CaptionSender

app = Typer()

_SINK_FLUSH_TIMEOUT_SECONDS = 10

_Batches = Iterable[list[list["Update"]]]  # Each batch has one list of updates for each track.


@dataclass
class _Track:
    label: str
    language: str | None
    policy: "Policy"
    model: "Model | None" = None  # None for the source language.
    senders: list["CaptionSender"] = field(default_factory=list)

    def create_captioner(
        self, source_language: str | None, glossary: "Glossary | None", is_recording: bool
    ) -> "Captioner":
        from unflicker.streaming.captioner import Captioner
        from unflicker.streaming.terminology import CompiledGlossary

        translator = self.model.translator if self.model else None
        compiled = CompiledGlossary(glossary, self.language, translator) if glossary else None
        return Captioner(
            translator,
            self.policy,
            source_language,
            compiled_glossary=compiled,
            is_recording=is_recording,
        )


@contextmanager
def _stop_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` on the first SIGINT or SIGTERM, to flush pending captions. A second kills."""
    received_signals: list[int] = []

    def handle_signal(signal_number: int, _frame: object) -> None:
        received_signals.append(signal_number)
        signal.signal(signal_number, signal.SIG_DFL)
        stop()

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, handle_signal)
    yield
    if received_signals:
        raise Exit(128 + received_signals[0])


def _print_warning(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr, flush=True)


def _build_tracks(
    models: Sequence["Model"], source_label: str | None, policy: str | None, **overrides: Any
) -> list[_Track]:
    """Return a track for each model, and then one for `source_label`, unless a target has it."""
    from unflicker.streaming.policies.config import STEADY, resolve_policy

    tracks = {}
    for model in models:
        label = model.languages[1] if model.languages else model.name
        model_policy = model.resolve_policy(policy, **overrides)
        tracks[label] = _Track(label, model.target_language, model_policy, model)
    if source_label and source_label not in tracks:
        source_policy = STEADY if models else resolve_policy(policy or STEADY, None, **overrides)
        tracks[source_label] = _Track(source_label, parse_language(source_label), source_policy)
    return list(tracks.values())


def _attach_senders(tracks: Sequence[_Track], specifications: Sequence[str]) -> None:
    from unflicker.wrappers.sinks.sender import start_senders

    source_label = None if tracks[-1].model else tracks[-1].label
    languages = {track.label: track.language for track in tracks}
    senders = start_senders(specifications, languages, _print_warning, source_label)
    for track in tracks:
        track.senders = senders[track.label]
        if track.senders:
            track.policy.require_append_only("--send")


def _select_used_tracks(tracks: Sequence[_Track], paths: dict[str, Path | None]) -> list[_Track]:
    """Return the tracks that have an output or a sink. Any other target is an InputError."""
    used_tracks = [track for track in tracks if track.label in paths or track.senders]
    for track in tracks:
        if track.model and track not in used_tracks:
            [(label, path)] = paths.items()
            raise InputError(
                f"the target {track.label} has no output, because {path or 'standard output'} "
                f"takes only {label}. For one file per language, pass a name without a language, "
                "as in -o talk.srt."
            )
    return used_tracks


@contextmanager
def _flush_senders_on_exit(tracks: Sequence[_Track]) -> Iterator[None]:
    try:
        yield
    finally:
        timed_out = [
            sender.name
            for track in tracks
            for sender in track.senders
            if not sender.flush(_SINK_FLUSH_TIMEOUT_SECONDS)
        ]
    if timed_out:
        raise UnflickerError(f"timed out sending the last captions to {' and '.join(timed_out)}.")


def _forward_to_sinks(batches: _Batches, tracks: Sequence[_Track]) -> _Batches:
    for batch in batches:
        for track, updates in zip(tracks, batch, strict=True):
            for sender in track.senders:
                sender.push_updates(updates)
        yield batch


@contextmanager
def _track_progress(batches: _Batches, worker: "AsrWorker") -> Iterator[_Batches]:
    from unflicker.asr.media_source import MediaSource
    from unflicker.cli.terminal import TerminalProgress

    assert isinstance(worker.source, MediaSource)
    total_seconds = round(worker.source.duration_seconds) or None
    progress = TerminalProgress(log_task_duration=False)

    def generate_batches() -> _Batches:
        for batch in batches:
            if ends := [update.end for update in batch[0] if update.end]:
                progress.update(round(max(ends)), total_seconds, "seconds of audio")
            yield batch

    with progress.start_task("transcribe"):
        progress.update(0, total_seconds, "seconds of audio")
        yield generate_batches()


@app.command()
def stream(
    model: options.OptionalModel = None,
    source: Annotated[
        Path | None,
        Option(
            "-i",
            "--input",
            metavar="FILE",
            help="Read ASR output from FILE. [default: standard input]",
        ),
    ] = None,
    input_format: Annotated[
        AsrFormat | None,
        Option("--format", case_sensitive=False, help="Read this format. [default: jsonl]"),
    ] = None,
    audio: options.Audio = None,
    asr_model: options.AsrModelOption = None,
    audio_track: options.AudioTrack = None,
    spoken_language: options.SpokenLanguage = "auto",
    output: Annotated[
        Path | None,
        Option(
            "-o",
            "--output",
            metavar="FILE",
            help="Write one file per language, the source included: talk.srt becomes talk.en.srt "
            "and talk.de.srt. [default: the first target, to standard output]",
        ),
    ] = None,
    to: Annotated[
        CaptionFormat | None,
        Option(
            case_sensitive=False,
            help="Write this format. [default: by the extension of --output; "
            "without it, screen on a terminal, else trace]",
        ),
    ] = None,
    offset: options.Offset = 0,
    send: options.Send = None,
    glossary: options.GlossaryFile = None,
    policy: options.PolicyOption = None,
    beam: options.PolicyBeam = None,
    beta: options.Beta = None,
    bias_mask: options.BiasMask = None,
    mask: Annotated[
        int | None,
        Option(metavar="N", help="Hide the last N words of unfinished output, and no others."),
    ] = None,
    engine: options.EngineOption = None,
    source_prefix: options.SourcePrefix = "",
    precision: options.PrecisionOption = Precision.INT8,
    prune: options.PolicyPrune = None,
    threads: options.Threads = None,
    devices: options.DevicesOption = None,
    languages: Annotated[
        str | None,
        Option(
            metavar="SRC[,TGT...]",
            help="Set the source and the target languages, as in en,de,fr. "
            "A source alone, without MODEL, gives captions in that language.",
        ),
    ] = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Caption audio or ASR output, live or from a recording.

    The default policy is the model's policy.json if it exists, and otherwise steady. An audio file
    is translated in whole sentences.

    Example: unflicker stream google-t5/t5-small --languages en,de --audio talk.mp4 -o talk.srt
    """
    from unflicker.api.loading import load_targets, resolve_language_options
    from unflicker.asr.config import AsrConfig
    from unflicker.formats.asr.reader import read_asr_events
    from unflicker.formats.glossary import read_glossary
    from unflicker.streaming.event_reader import (
        BufferedEventReader,
        stream_responses,
        stream_updates,
    )

    to = select_caption_format(to, output)
    if audio and (source or input_format):
        raise InputError("--audio cannot be combined with --input or --format.")
    if not audio and (asr_model or audio_track or spoken_language != "auto"):
        raise InputError("--recogniser, --audio-track and --spoken-language require --audio.")
    if offset and not to.has_cues:
        raise InputError("--offset requires --to srt or --to vtt.")
    parsed_glossary = read_glossary(glossary) if glossary else None
    language_options = resolve_language_options(policy, languages, source_prefix)
    models = load_targets(
        model,
        **language_options,
        engine=engine,
        precision=precision,
        threads=threads,
        devices=devices,
        live=True,
    )
    labels = models[0].languages if models else split_language_labels(languages)
    source_label = labels[0] if labels else None
    source_language = parse_language(source_label) if source_label else None
    tracks = _build_tracks(
        models,
        source_label,
        policy,
        mask=mask,
        beam=beam,
        beta=beta,
        bias_mask=bias_mask,
        prune=prune,
    )
    paths = assign_output_paths(output, [track.label for track in tracks])
    inputs = [Path(name) for name in (audio, policy, glossary) if name and "://" not in str(name)]
    for path in paths.values():
        require_writable(path, [source or Path("/dev/stdin"), *inputs])
        for loaded_model in models:
            options.validate_output_path(path, loaded_model.directory, source)
    if send:
        _attach_senders(tracks, send)
    tracks = _select_used_tracks(tracks, paths)
    with _flush_senders_on_exit(tracks), ExitStack() as stack:
        worker = None
        if audio:
            config = AsrConfig(
                asr_model,
                models[0].devices if models else Devices.parse(devices or "cpu", threads),
                source_language,
                spoken_language,
                parsed_glossary.hotwords if parsed_glossary else (),
            )
            worker = stack.enter_context(config.open_worker(audio, _print_warning, audio_track))
            is_live = not worker.source.is_file
        else:
            is_live = not source or (source.exists() and not source.is_file())
        if is_live:
            reject_existing_captions(paths.values())
        is_log_file = not (is_live or audio)
        # A trace of a log shows how its captions would have developed, so it stays incremental.
        is_recording = to.has_only_closed_sentences if is_log_file else not is_live
        captioners = [
            track.create_captioner(source_language, parsed_glossary, is_recording)
            for track in tracks
        ]
        input_format, encoding = input_format or AsrFormat.JSONL, ReadOptions(encoding).encoding
        reader = BufferedEventReader(
            worker or read_asr_events(source, input_format, encoding, _print_warning)
        )
        outputs = {
            index: stack.enter_context(
                open_caption_output(
                    paths[track.label],
                    to.create_writer(offset, track.language, is_log_file),
                    is_live,
                )
            )
            for index, track in enumerate(tracks)
            if track.label in paths
        }
        stack.enter_context(_stop_on_signals(worker.stop if worker else reader.stop))
        # With JSON Lines in and a trace out, each input line gets exactly one output line.
        is_request_response = (to, input_format) == (CaptionFormat.TRACE, AsrFormat.JSONL) and not (
            audio or send or output
        )
        batches: _Batches = (
            ([[response]] for response in stream_responses(captioners[0], reader))
            if is_request_response
            else _forward_to_sinks(stream_updates(captioners, reader), tracks)
        )
        if to is CaptionFormat.SCREEN:
            from unflicker.cli.terminal import display_live_captions

            display_live_captions(batch[0] for batch in batches)
            return
        if worker and not is_live and (output or not sys.stdout.isatty()):
            batches = stack.enter_context(_track_progress(batches, worker))
        for batch in batches:
            for index, write_updates in outputs.items():
                write_updates(batch[index], captioners[index].first_open_sentence_id)
    if output and output not in paths.values():
        print(f"Wrote {', '.join(map(str, paths.values()))}.", file=sys.stderr)
