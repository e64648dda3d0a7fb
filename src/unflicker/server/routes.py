"""The routes for ASR clients, viewers and static files, as described in docs/server.md."""

import asyncio
import json
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, TypeAdapter
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.websockets import WebSocket

from unflicker.common.errors import InputError
from unflicker.decoding.asr_protocol import SAMPLE_RATE
from unflicker.formats.asr.event import AsrEvent, AsrFormat
from unflicker.formats.asr.reader import LineParser
from unflicker.formats.jsonl import parse_record
from unflicker.server.audio_input import AudioInputManager
from unflicker.server.auth import AccessControl
from unflicker.server.caption_track import Viewer
from unflicker.server.limits import MAX_AUDIO_BACKLOG_SECONDS
from unflicker.server.request_io import (
    accept_websocket,
    parse_format_parameter,
    parse_integer_parameter,
    read_text_body,
    send_with_timeout,
)
from unflicker.server.rooms import RoomManager
from unflicker.server.speaker_arbiter import Speaker
from unflicker.server.track_config import describe_tracks

_PAGE_PATHS = {"index.html": "/", "view.html": "/view"}
_HEARTBEAT_SECONDS = 4


@dataclass
class _UntimedAsrEvent:
    text: str
    final: bool = False
    speaker: str | None = None
    language: str | None = None
    offset: NonNegativeInt = 0
    is_incremental: bool = False
    unstable: NonNegativeInt = 0
    unconfirmed: NonNegativeInt | None = None


@dataclass
class _BufferDeclaration:
    buffered_seconds: Annotated[float, Field(ge=0, le=MAX_AUDIO_BACKLOG_SECONDS)]


_BUFFER_SCHEMA = TypeAdapter(_BufferDeclaration)
_SCRIPT_SCHEMA = TypeAdapter(list[_UntimedAsrEvent])


async def _get_static_file(path: Path, _request: Request) -> Response:
    return FileResponse(path)


@dataclass
class ClientRoutes:
    rooms: RoomManager
    audio_input: AudioInputManager
    access: AccessControl

    @cached_property
    def _tracks(self) -> list[dict[str, Any]]:
        return describe_tracks(self.rooms.config.tracks)

    def build_routes(self) -> list[BaseRoute]:
        return [
            Route("/health", self._get_health),
            Route("/rooms/{room}", self._get_captions),
            Route("/rooms/{room}", self._post_event, methods=["POST"]),
            Route("/rooms/{room}/script", self._post_script, methods=["POST"]),
            WebSocketRoute("/rooms/{room}/speak", self._receive_events),
            WebSocketRoute("/rooms/{room}/sound", self._receive_audio),
            WebSocketRoute("/rooms/{room}/watch", self._stream_captions),
            *(
                Route(_PAGE_PATHS.get(path.name, f"/{path.name}"), partial(_get_static_file, path))
                for path in Path(__file__).with_name("static").iterdir()
            ),
        ]

    async def _get_health(self, _request: Request) -> Response:
        languages = {"languages": list(self.rooms.config.tracks), "tracks": self._tracks}
        return JSONResponse({"status": "ok", **languages, **self.rooms.counts})

    async def _get_captions(self, request: Request) -> Response:
        self.access.authorize_reader(request, room_name := request.path_params["room"])
        label = self.rooms.resolve_label(request.query_params.get("language"))
        return Response(self.rooms.build_message(room_name, label), media_type="application/json")

    async def _post_event(self, request: Request) -> Response:
        self.access.authorize_writer(request)
        events = LineParser(AsrFormat.JSONL)("message", await read_text_body(request))
        return self._push_events(request, events, is_prerecorded=False)

    async def _post_script(self, request: Request) -> Response:
        """Accept the operator page's typed or replayed text, as a JSON list of events."""
        self.access.authorize_writer(request)
        records = parse_record(
            _SCRIPT_SCHEMA, "message", await read_text_body(request), '[{"text": "A man"}]'
        )
        events = [AsrEvent(**asdict(record)) for record in records]
        return self._push_events(request, events, is_prerecorded=True)

    def _push_events(
        self, request: Request, events: Sequence[AsrEvent], is_prerecorded: bool
    ) -> Response:
        room_name, speaker_id = request.path_params["room"], request.query_params.get("speaker", "")
        sequence_number = parse_integer_parameter(request, "number")
        room = self.rooms.admit_message(room_name)
        speaker = self.rooms.get_speaker(room_name, speaker_id, is_prerecorded)
        if sequence_number is not None and (
            sequence_number == speaker.last_sequence_number
            or sequence_number == room.state.sequence_numbers.get(speaker_id)
        ):
            events = []
        speaker.last_sequence_number = sequence_number
        for event in events:
            room.push_event(speaker, event)
        if sequence_number is not None:
            room.recorder.record_sequence_number(speaker_id, sequence_number)
        epoch = {"epoch": room.state.epoch} if is_prerecorded else {}
        return JSONResponse({"accepted": len(events), **epoch}, 202)

    async def _receive_events(self, socket: WebSocket) -> None:
        await accept_websocket(socket)
        self.access.authorize_writer(socket)
        speaker = Speaker(connected_at=time.monotonic())
        parser = LineParser(parse_format_parameter(socket))
        room = self.rooms.admit_message(room_name := socket.path_params["room"])
        try:
            while (message := await socket.receive())["type"] == "websocket.receive":
                room = self.rooms.admit_message(room_name)
                text = message.get("text") or (message.get("bytes") or b"").decode(errors="replace")
                try:
                    for event in parser("message", text):
                        room.push_event(speaker, event)
                except InputError as error:
                    await send_with_timeout(socket, json.dumps({"error": str(error)}))
        finally:
            room = self.rooms.get_room(room_name) or room
            with suppress(InputError):  # Truncated JSON cannot be reported after a disconnect.
                for event in parser.finish():
                    room.push_event(speaker, event)
            room.arbiter.disconnect_speaker(speaker)

    async def _receive_audio(self, socket: WebSocket) -> None:
        await accept_websocket(socket)
        self.access.authorize_writer(socket)
        sample_rate = parse_integer_parameter(socket, "rate")
        async with self.audio_input.open_microphone(
            self.rooms.admit_message(socket.path_params["room"]),
            SAMPLE_RATE if sample_rate is None else sample_rate,
        ) as microphone:
            await send_with_timeout(socket, '{"ready": true}')
            while (message := await socket.receive())["type"] == "websocket.receive":
                if message.get("bytes") is None:
                    example = '{"buffered_seconds": 2.5}'
                    record = parse_record(_BUFFER_SCHEMA, "text message", message["text"], example)
                    microphone.start_clock(record.buffered_seconds)
                else:
                    microphone.push_audio(message["bytes"])

    async def _stream_captions(self, socket: WebSocket) -> None:
        await accept_websocket(socket)
        room_name, query = socket.path_params["room"], socket.query_params
        self.access.authorize_reader(socket, room_name)
        label = self.rooms.resolve_label(query.get("language"))
        viewer = Viewer(include_metrics="meter" in query, include_history="history" in query)
        with self.rooms.subscribe_viewer(room_name, label, viewer):
            # Viewers only read, so any incoming message is treated as a disconnect.
            disconnect = asyncio.ensure_future(socket.receive())
            disconnect.add_done_callback(lambda _: viewer.needs_update.set())
            timeout_seconds = _HEARTBEAT_SECONDS if "heartbeat" in query else None
            try:
                while True:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(viewer.needs_update.wait(), timeout_seconds)
                    if disconnect.done():
                        return
                    viewer.needs_update.clear()
                    await send_with_timeout(
                        socket, self.rooms.build_message(room_name, label, viewer)
                    )
            finally:
                disconnect.cancel()
