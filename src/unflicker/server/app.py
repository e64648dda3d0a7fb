"""Startup and graceful shutdown of the caption server."""

import asyncio
import resource
import signal
import socket
import struct
from collections.abc import Callable
from contextlib import suppress

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from unflicker.common.errors import InputError, UnflickerError
from unflicker.server.admin_routes import AdminRoutes
from unflicker.server.audio_input import AudioInputManager
from unflicker.server.auth import AccessControl
from unflicker.server.limits import MAX_MESSAGE_BYTES
from unflicker.server.middleware import OriginMiddleware, handle_error
from unflicker.server.rooms import MAIN_ROOM, TICK_SECONDS, RoomManager
from unflicker.server.routes import ClientRoutes

_SECURITY_HEADERS = [
    ("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'self'"),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "same-origin"),
    ("Cache-Control", "no-store"),
]


class _WebSocketProtocol(WebSocketsSansIOProtocol):
    async def run_asgi(self) -> None:
        """Reset a stalled connection. uvicorn would wait for its send buffer to drain for ever."""
        await super().run_asgi()
        if self.transport.get_write_buffer_size():
            connection = self.transport.get_extra_info("socket")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.transport.abort()


class _CaptionServer(uvicorn.Server):
    def __init__(
        self, config: uvicorn.Config, rooms: RoomManager, audio_input: AudioInputManager
    ) -> None:
        super().__init__(config)
        self._rooms, self._audio_input = rooms, audio_input

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Deliver the pending captions before closing the viewers' connections."""
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second Ctrl-C exits immediately.
        await self._audio_input.shutdown()
        await self._rooms.shutdown()
        await asyncio.sleep(TICK_SECONDS)
        await super().shutdown(sockets)


def create_listening_socket(host: str, port: int) -> socket.socket:
    """A `port` of 0 selects a free port."""
    # Each viewer uses a file descriptor, and the usual soft limit is 1,024.
    with suppress(ValueError):
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_server(
    rooms: RoomManager,
    audio_input: AudioInputManager,
    access: AccessControl,
    listener: socket.socket,
    on_ready: Callable[[str, str], None],
) -> None:
    """Serve until SIGINT or SIGTERM.

    `on_ready` is called with the listening URL and the base URL of links.
    """
    host = socket.gethostname() if access.host in ("0.0.0.0", "::") else access.host
    listening_url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    base_url = (access.public_url or listening_url).rstrip("/")
    app = Starlette(
        routes=[
            *ClientRoutes(rooms, audio_input, access).build_routes(),
            *AdminRoutes(rooms, audio_input, access, base_url).build_routes(),
        ],
        middleware=[Middleware(OriginMiddleware, access=access)],
        exception_handlers={UnflickerError: handle_error},  # type: ignore[dict-item]
    )
    config = uvicorn.Config(
        app,
        headers=_SECURITY_HEADERS,
        lifespan="off",
        ws=_WebSocketProtocol,
        ws_max_size=MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=3,
    )
    server = _CaptionServer(config, rooms, audio_input)

    async def main() -> None:
        if audio_input.source:
            audio_input.start_source(rooms.open_room(MAIN_ROOM))
        # After a graceful shutdown, uvicorn re-raises the signal for the previous handler.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: setattr(server, "should_exit", True))
        on_ready(listening_url, base_url)
        async with rooms.run_background_tasks():
            await server.serve([listener])

    asyncio.run(main())
