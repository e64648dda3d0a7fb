"""ASGI middleware for access control, and the exception handler."""

import json
from contextlib import suppress
from dataclasses import dataclass

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketClose, WebSocketDisconnect

from unflicker.common.errors import InputError
from unflicker.server.auth import AccessControl
from unflicker.server.limits import HttpError
from unflicker.server.request_io import send_with_timeout
from unflicker.server.rooms import validate_room_name


@dataclass
class OriginMiddleware:
    """Validates the Host and Origin headers of every request and WebSocket."""

    app: ASGIApp
    access: AccessControl

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self.access.validate_host_and_origin(HTTPConnection(scope))
        except HttpError as error:
            response = JSONResponse({"error": str(error)}, error.status_code)
            # Closing a WebSocket before it is accepted responds with 403.
            await (response if scope["type"] == "http" else WebSocketClose())(scope, receive, send)
        else:
            with suppress(WebSocketDisconnect):  # Also covers sending from `handle_error`.
                await self.app(scope, receive, send)


@dataclass
class AdminMiddleware:
    """Requires write access and a valid `room` path parameter on the route that it wraps."""

    app: ASGIApp
    access: AccessControl

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.access.authorize_writer(HTTPConnection(scope))
        validate_room_name(scope["path_params"]["room"])
        await self.app(scope, receive, send)


async def handle_error(connection: HTTPConnection, error: Exception) -> Response | None:
    """Report `error` as a JSON response, or as the last message of an accepted WebSocket."""
    status_code = getattr(error, "status_code", 400 if isinstance(error, InputError) else 500)
    if not isinstance(connection, WebSocket):
        return JSONResponse({"error": str(error)}, status_code)
    await send_with_timeout(connection, json.dumps({"error": str(error), "status": status_code}))
    reason = str(error).encode()[:100].decode(errors="ignore")  # A close frame holds 123 bytes.
    await connection.close(WS_1008_POLICY_VIOLATION, reason)
    return None
