"""Request parsing and WebSocket I/O, with size limits and timeouts."""

import asyncio
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.websockets import WebSocket, WebSocketDisconnect

from unflicker.common.errors import InputError, parse_enum
from unflicker.common.limits import MAX_SECONDS
from unflicker.formats.asr.event import AsrFormat
from unflicker.server.limits import CLIENT_TIMEOUT_SECONDS, MAX_MESSAGE_BYTES, HttpError

_SECONDS_SCHEMA = TypeAdapter[float](Annotated[float, Field(ge=0, le=MAX_SECONDS)])


async def accept_websocket(socket: WebSocket) -> None:
    """Complete the handshake. Call this before authorization, so that browsers see the error."""
    await socket.accept("unflicker" if "unflicker" in socket.scope["subprotocols"] else None)


async def send_with_timeout(socket: WebSocket, text: str) -> None:
    """Send `text`. Raise WebSocketDisconnect if that blocks for `CLIENT_TIMEOUT_SECONDS`."""
    try:
        await asyncio.wait_for(socket.send_text(text), CLIENT_TIMEOUT_SECONDS)
    except TimeoutError:
        raise WebSocketDisconnect(reason="send timed out") from None


async def read_body(request: Request, max_bytes: int, timeout_seconds: float) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(timeout_seconds):
            async for chunk in request.stream():
                body += chunk
                if len(body) > max_bytes:
                    limit = f"{max_bytes >> 20} MB" if max_bytes >> 20 else f"{max_bytes >> 10} KB"
                    raise HttpError(413, f"the request body exceeds the limit of {limit}")
    except (TimeoutError, ClientDisconnect):
        raise HttpError(408, "the request body is incomplete") from None
    return bytes(body)


async def read_text_body(request: Request) -> str:
    try:
        return str(await read_body(request, MAX_MESSAGE_BYTES, CLIENT_TIMEOUT_SECONDS), "utf-8-sig")
    except UnicodeDecodeError:
        raise HttpError(400, "the request body is not valid UTF-8") from None


def parse_format_parameter(connection: HTTPConnection) -> AsrFormat:
    return parse_enum("format", connection.query_params.get("format", "jsonl"), AsrFormat)


def parse_seconds_parameter(connection: HTTPConnection, name: str) -> float:
    try:
        return _SECONDS_SCHEMA.validate_python(connection.query_params.get(name, 0))
    except ValidationError:
        raise InputError(f"{name} must be a non-negative number of seconds.") from None


def parse_integer_parameter(connection: HTTPConnection, name: str) -> int | None:
    value = connection.query_params.get(name)
    if value is not None and (not value.isdecimal() or len(value) > 18):
        raise InputError(f"{name} is {value[:20]!r}; expected a non-negative integer.")
    return None if value is None else int(value)
