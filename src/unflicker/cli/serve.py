"""The `serve` command."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from unflicker.cli import options
from unflicker.common.errors import InputError
from unflicker.decoding.options import Precision
from unflicker.text.language_tags import parse_language, split_language_labels

if TYPE_CHECKING:
    from unflicker.api.model import Model
    from unflicker.server.track_config import TrackConfig

app = typer.Typer()


def _parse_model_arguments(arguments: list[str]) -> dict[str, Path]:
    """Map labels to paths for `[LABEL=]MODEL` arguments.

    The default label is the last component of the path, or the last two if that is ambiguous.
    """
    models = [
        (match[1], Path(match[2]))
        if (match := re.fullmatch(r"([\w-]+)=(.+)", argument)) and not Path(argument).exists()
        else (None, Path(argument))
        for argument in arguments
    ]
    for depth in (1, 2):
        paths = {label or "-".join(path.resolve().parts[-depth:]): path for label, path in models}
        if len(paths) == len(models):
            return paths
    raise InputError("two models have the same name. Label them, as in de=ende/student.")


def _load_models(
    arguments: list[str], languages: str | tuple[str, ...] | None, **load_options: Any
) -> dict[str, "Model"]:
    """Return one model per target, by label.

    A target in `languages` is labelled with its code, unless its model has an explicit label.
    """
    from unflicker.api.loading import load_targets

    if not arguments:
        return {m.languages[1]: m for m in load_targets(None, languages, **load_options)}
    codes, paths = split_language_labels(languages), _parse_model_arguments(arguments)
    has_model_per_target = len(codes) == 1 + len(paths)
    if len(paths) > 1 and len(codes) > 2 and not has_model_per_target:
        raise InputError("pass one model for all targets of --languages, or one for each.")
    models: dict[str, Model] = {}
    for index, (label, path) in enumerate(paths.items()):
        model_codes = (codes[0], codes[1 + index]) if has_model_per_target else codes
        targets = load_targets(path, model_codes, **load_options)
        is_label_explicit = arguments[index].startswith(f"{label}=")
        if is_label_explicit and len(targets) > 1:
            raise InputError(f"{label} cannot label several targets; their codes are the labels.")
        use_code = len(targets) > 1 or (has_model_per_target and not is_label_explicit)
        models |= {model.languages[1] if use_code else label: model for model in targets}
    return models


def _prepare_target(model: "Model", policy: str | None) -> "TrackConfig":
    """Build and warm up a target, so that a missing direction or an unusable policy fails now."""
    from unflicker.server.track_config import TrackConfig
    from unflicker.streaming.terminology import find_copied_names

    model.translator.vocabulary.require_direction()
    config = TrackConfig(model, model.resolve_policy(policy), model.target_language)
    captioner = config.create_captioner()
    for text in ("A", "A small", "A small test"):
        captioner.update(text)
    find_copied_names(model.translator)  # It is cached, so glossary edits do not run the model.
    return config


@app.command()
def serve(
    models: Annotated[
        list[str] | None,
        Argument(
            metavar="MODEL",
            help="One model per target, optionally as LABEL=MODEL. "
            "[default: OPUS-MT for --languages]",
        ),
    ] = None,
    languages: Annotated[
        str | None,
        Option(metavar="SRC[,TGT...]", help="Source and any target languages, as in en,de,fr."),
    ] = None,
    audio: options.Audio = None,
    asr_model: options.AsrModelOption = None,
    audio_track: options.AudioTrack = None,
    spoken_language: options.SpokenLanguage = "auto",
    send: options.Send = None,
    glossary: options.GlossaryFile = None,
    policy: options.PolicyOption = None,
    host: Annotated[
        str,
        Option(
            metavar="ADDRESS",
            help="Bind address. Unless it is loopback, writing requires the token, and reading "
            "requires the room's key.",
        ),
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="TCP port; 0 selects a free one.")] = 8000,
    public_url: Annotated[
        str | None, Option(help="External URL of the server or its reverse proxy.")
    ] = None,
    token: Annotated[
        str | None,
        Option(
            envvar="UNFLICKER_TOKEN",
            help="Token for write access. [default: a stored one, unless the server is local]",
        ),
    ] = None,
    open_rooms: Annotated[
        bool, Option("--open-rooms", help="Allow reading a room without its key.")
    ] = False,
    record: Annotated[
        Path | None,
        Option(metavar="DIR", help="Record each room in DIR, and restore it from there."),
    ] = None,
    open_browser: Annotated[
        bool, Option("--open", help="Open the operator page in a browser.")
    ] = False,
    max_rooms: Annotated[int, Option(min=1, help="Maximum number of rooms.")] = 100,
    max_viewers: Annotated[int, Option(min=1, help="Maximum viewers over all rooms.")] = 1000,
    max_rate: Annotated[float, Option(min=1, help="Maximum messages per second per room.")] = 50,
    engine: options.EngineOption = None,
    source_prefix: options.SourcePrefix = "",
    precision: options.PrecisionOption = Precision.INT8,
    threads: options.Threads = None,
    devices: options.DevicesOption = None,
) -> None:
    """Serve live captions of audio or ASR text over HTTP and WebSocket.

    --audio and --send apply to the room "main".

    Example: unflicker serve google-t5/t5-small --languages en,de --audio mic --open
    """
    import webbrowser

    from unflicker.api.loading import resolve_language_options
    from unflicker.asr.config import AsrConfig
    from unflicker.common.devices import Devices
    from unflicker.formats.glossary import Glossary, read_glossary
    from unflicker.server.app import create_listening_socket, run_server
    from unflicker.server.audio_input import AudioInputManager
    from unflicker.server.auth import AccessControl
    from unflicker.server.recording import RoomStore, get_state_directory
    from unflicker.server.room import RoomConfig
    from unflicker.server.rooms import MAIN_ROOM, RoomManager
    from unflicker.server.track_config import UNKNOWN_SOURCE_LABEL, TrackConfig

    access = AccessControl.from_options(host, public_url, token, open_rooms)
    store = RoomStore(record, is_recording=True) if record else None
    models_by_label = _load_models(
        models or [],
        **resolve_language_options(policy, languages, source_prefix),
        engine=engine,
        precision=precision,
        threads=threads,
        devices=devices,
        live=True,
    )
    tracks = {label: _prepare_target(model, policy) for label, model in models_by_label.items()}
    first_model = next(iter(models_by_label.values()), None)
    labels = first_model.languages if first_model else split_language_labels(languages)
    source_language = parse_language(labels[0]) if labels else None
    source_label = labels[0] if labels and labels[0] not in tracks else UNKNOWN_SOURCE_LABEL
    if source_label in tracks:
        raise InputError(f"the label {source_label} is reserved. Choose another, as in de=MODEL.")
    tracks[source_label] = TrackConfig(None, language=source_language)
    config = RoomConfig(tracks, read_glossary(glossary) if glossary else Glossary(), max_rate)
    asr_devices = first_model.devices if first_model else Devices.parse(devices or "cpu", threads)
    asr_config = AsrConfig(asr_model, asr_devices, source_language, spoken_language)
    if audio or asr_model:
        asr_config.load_model()
    # Listen only once the models are loaded: a request that waited would have a stale timestamp.
    listener = create_listening_socket(host, port)
    pause_directory = get_state_directory() / f"port-{listener.getsockname()[1]}"
    store = store or RoomStore(pause_directory, is_recording=False)
    rooms = RoomManager(config, store, max_rooms, max_viewers)
    if send:
        from unflicker.wrappers.sinks.sender import start_senders

        track_languages = {label: track.language for label, track in tracks.items()}
        senders = start_senders(send, {**track_languages}, source_label=source_label)
        for label in filter(senders.get, senders):
            tracks[label].policy.require_append_only("--send")
        rooms.open_room(MAIN_ROOM).attach_senders(senders)
    audio_input = AudioInputManager(asr_config, audio, audio_track)

    def print_urls(listening_url: str, base_url: str) -> None:
        operator_url = f"{base_url}/#token={access.token}" if access.token else f"{base_url}/"
        viewer_url = (
            f"{base_url}/view" if access.is_local else access.build_viewer_url(base_url, MAIN_ROOM)
        )
        print(
            f"Listening on {listening_url}\nSpeak at {operator_url}\nWatch at {viewer_url}",
            file=sys.stderr,
            flush=True,
        )
        if open_browser:
            webbrowser.open(operator_url)

    run_server(rooms, audio_input, access, listener, print_urls)
