"""The operator's HTTP routes, all of which require write access."""

import asyncio
import secrets
from dataclasses import asdict, dataclass
from functools import partial

import segno
from pydantic import TypeAdapter
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from unflicker.formats.asr.event import AsrFormat
from unflicker.formats.jsonl import parse_record
from unflicker.formats.subtitles import format_subtitles
from unflicker.server.asr_log import parse_uploaded_log
from unflicker.server.audio_input import AudioInputManager
from unflicker.server.auth import AccessControl, is_loopback
from unflicker.server.limits import MAX_LOG_BYTES, HttpError
from unflicker.server.middleware import AdminMiddleware
from unflicker.server.request_io import (
    parse_format_parameter,
    parse_seconds_parameter,
    read_body,
    read_text_body,
)
from unflicker.server.room_glossary import GlossaryEntry
from unflicker.server.rooms import RoomManager

_UPLOAD_TIMEOUT_SECONDS = 120
_MEDIA_TYPES = {"srt": "text/plain", "vtt": "text/vtt", "txt": "text/plain"}
_ENTRY_SCHEMA = TypeAdapter(GlossaryEntry)
_EXAMPLE_ENTRY = '{"kind": "correction", "phrase": "cube control", "replacement": "kubectl"}'
_PROCESS_ID = secrets.token_hex(4)


@dataclass
class AdminRoutes:
    rooms: RoomManager
    audio_input: AudioInputManager
    access: AccessControl
    base_url: str

    def build_routes(self) -> list[BaseRoute]:
        route = partial(Route, middleware=[Middleware(AdminMiddleware, access=self.access)])
        return [
            route("/rooms/{room}/link", self._get_viewer_link),
            route("/rooms/{room}/state", self._get_state),
            route("/rooms/{room}/captions.{extension}", self._download_captions),
            route("/rooms/{room}/pause", partial(self._set_paused, True), methods=["POST"]),
            route("/rooms/{room}/resume", partial(self._set_paused, False), methods=["POST"]),
            route("/rooms/{room}/clear", self._clear_captions, methods=["POST"]),
            route("/rooms/{room}/glossary", self._get_glossary),
            route("/rooms/{room}/glossary", partial(self._edit_glossary, False), methods=["POST"]),
            route(
                "/rooms/{room}/glossary/remove",
                partial(self._edit_glossary, True),
                methods=["POST"],
            ),
            route("/rooms/{room}/log", self._parse_log, methods=["POST"]),
        ]

    async def _get_viewer_link(self, request: Request) -> Response:
        label = self.rooms.resolve_label(request.query_params.get("language"))
        access, base_url = self.access, self.base_url
        # The URL that the operator used most likely works for viewers too, unless it is loopback.
        if access.is_local or not (access.public_url or is_loopback(request.url.hostname or "")):
            base_url = str(request.base_url).rstrip("/")
        url = access.build_viewer_url(base_url, request.path_params["room"], label)
        qr_code = segno.make_qr(url, error="m").svg_data_uri(scale=4, light="white")
        return JSONResponse({"link": url, "qr": qr_code, "local": access.is_local})

    async def _get_state(self, request: Request) -> Response:
        room = self.rooms.get_room(room_name := request.path_params["room"])
        is_recording = self.rooms.store.is_recording
        return JSONResponse(
            {
                "paused": bool(room and room.arbiter.is_paused),
                "problems": room.warnings + self.audio_input.get_warnings(room) if room else [],
                "destinations": [sender.status for sender in room.senders] if room else [],
                "formats": list(AsrFormat),
                "epoch": room.state.epoch if room else None,
                "process_id": _PROCESS_ID,
                "recording": is_recording,
                "started_at": room.state.started_at if room else None,
                "download_is_partial": not is_recording or bool(room and room.state.has_gap),
                "viewers": self.rooms.count_viewers(room_name),
                "audio": self.audio_input.get_status(room),
            }
        )

    async def _download_captions(self, request: Request) -> Response:
        room_name, extension = request.path_params["room"], request.path_params["extension"]
        label = self.rooms.resolve_label(request.query_params.get("language"))
        if extension not in _MEDIA_TYPES:
            raise HttpError(404, f"unknown caption format; expected {', '.join(_MEDIA_TYPES)}")
        room = self.rooms.get_room(room_name)
        track = room.tracks[label] if room else None
        sentences = await asyncio.to_thread(track.read_all_sentences) if track else {}
        if not (final_sentences := [[update] for update in sentences.values() if update.final]):
            raise HttpError(404, f"room {room_name} has no final sentence yet")
        language = self.rooms.config.tracks[label].language
        lines = await asyncio.to_thread(
            list, format_subtitles(final_sentences, extension, language=language)
        )
        return Response("".join(f"{line}\n" for line in lines), media_type=_MEDIA_TYPES[extension])

    async def _set_paused(self, is_paused: bool, request: Request) -> Response:
        since_seconds = parse_seconds_parameter(request, "since_seconds")
        self.rooms.open_room(request.path_params["room"]).set_paused(is_paused, since_seconds)
        return await self._get_state(request)

    async def _clear_captions(self, request: Request) -> Response:
        since_seconds = parse_seconds_parameter(request, "since_seconds")
        self.rooms.open_room(request.path_params["room"]).clear_captions(since_seconds)
        return await self._get_state(request)

    async def _get_glossary(self, request: Request) -> Response:
        room_name = request.path_params["room"]
        room = self.rooms.get_room(room_name)
        state = room.state if room else self.rooms.store.load_state(room_name)
        return JSONResponse({"entries": list(map(asdict, state.glossary_entries))})

    async def _edit_glossary(self, is_removal: bool, request: Request) -> Response:
        entry = parse_record(_ENTRY_SCHEMA, "entry", await read_text_body(request), _EXAMPLE_ENTRY)
        self.rooms.open_room(request.path_params["room"]).edit_glossary(entry, is_removal)
        return await self._get_glossary(request)

    async def _parse_log(self, request: Request) -> Response:
        asr_format = parse_format_parameter(request)
        file_name = request.query_params.get("name", "the log")
        content = await read_body(request, MAX_LOG_BYTES, _UPLOAD_TIMEOUT_SECONDS)

        def build_response() -> Response:
            events, warnings = parse_uploaded_log(content, file_name, asr_format)
            return JSONResponse({"updates": list(map(asdict, events)), "warnings": warnings})

        return await asyncio.to_thread(build_response)
