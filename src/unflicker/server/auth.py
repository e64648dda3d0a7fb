"""Access control: Host and Origin validation, the write token and per-room read keys."""

import base64
import hashlib
import hmac
import ipaddress
import os
import re
import secrets
import socket
from dataclasses import dataclass
from functools import cached_property, partial
from urllib.parse import SplitResult, urlencode, urlsplit

from filelock import FileLock
from starlette.requests import HTTPConnection

from unflicker.common.errors import InputError
from unflicker.server.limits import HttpError
from unflicker.server.recording import get_state_directory

# Browsers cannot set WebSocket headers, and a query string would appear in proxy logs.
_TOKEN_SUBPROTOCOL_PREFIX = "token."
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


def _parse_ip_address(hostname: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(hostname)
    except ValueError:
        return None


def is_loopback(hostname: str) -> bool:
    ip_address = _parse_ip_address(hostname)
    return ip_address.is_loopback if ip_address else hostname == "localhost"


def _split_url(url: str) -> SplitResult:
    """Return the components of `url`, all empty if it is malformed."""
    try:
        return urlsplit(url)
    except ValueError:
        return urlsplit("")


def _is_proxied(connection: HTTPConnection) -> bool:
    return any(header in connection.headers for header in _PROXY_HEADERS)


def _has_credential(connection: HTTPConnection, secret: str) -> bool:
    subprotocols = connection.scope.get("subprotocols", ())
    credentials = [
        connection.headers.get("authorization", "").removeprefix("Bearer "),
        *(subprotocol.removeprefix(_TOKEN_SUBPROTOCOL_PREFIX) for subprotocol in subprotocols),
    ]
    return any(secrets.compare_digest(value.encode(), secret.encode()) for value in credentials)


def _load_default_token() -> str:
    """Return the user's stored token, which is generated once, so that links survive a restart."""
    path = get_state_directory() / "token"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (
            FileLock(path.with_suffix(".lock")),
            open(path, "a+", encoding="utf-8", opener=partial(os.open, mode=0o600)) as file,
        ):
            if not path.read_bytes().strip():
                print(secrets.token_urlsafe(18), file=file, flush=True)
            return path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise InputError(
            f"cannot store a token in {path}: {error.strerror}. Set UNFLICKER_TOKEN instead."
        ) from None


@dataclass(frozen=True)
class AccessControl:
    host: str  # The bind address.
    public_url: str | None = None  # The external base URL, possibly that of a reverse proxy.
    token: str | None = None
    open_rooms: bool = False  # If true, reading a room requires no key.

    @classmethod
    def from_options(
        cls, host: str, public_url: str | None, token: str | None, open_rooms: bool = False
    ) -> "AccessControl":
        """Validate the options, and default to the stored `token` unless the server is local."""
        if public_url and not _split_url(public_url).hostname:
            raise InputError(
                f"--public-url is {public_url!r}; expected https://captions.example.org"
            )
        if not token and (public_url or not is_loopback(host)):
            token = _load_default_token()
        if token and not re.fullmatch(r"[A-Za-z0-9._~-]+", token):
            raise InputError("the token may contain only letters, digits and . _ ~ -")
        return cls(host, public_url, token or None, open_rooms)

    @property
    def is_local(self) -> bool:
        return is_loopback(self.host) and not self.public_url

    @cached_property
    def _master_key(self) -> bytes:
        """The scrypt hash of `token`, so that a room key does not reveal a weak token cheaply."""
        return hashlib.scrypt(str(self.token).encode(), salt=b"unflicker", n=1 << 14, r=8, p=1)

    def derive_room_key(self, room_name: str) -> str | None:
        """Return the read key, or None if none is required.

        It depends only on `token` and `room_name`, so links stay valid across restarts.
        """
        if self.open_rooms or self.token is None:
            return None
        digest = hmac.digest(self._master_key, room_name.encode(), "sha256")
        return base64.urlsafe_b64encode(digest[:18]).decode()

    def build_viewer_url(self, base_url: str, room_name: str, label: str | None = None) -> str:
        query = urlencode({"room": room_name} | ({"language": label} if label else {}))
        key = self.derive_room_key(room_name)
        return f"{base_url}/view?{query}#key={key}" if key else f"{base_url}/view?{query}"

    def validate_host_and_origin(self, connection: HTTPConnection) -> None:
        """Reject cross-origin requests and DNS rebinding with HttpError 403."""
        host, public_url = connection.headers.get("host", ""), _split_url(self.public_url or "")
        hostname = _split_url(f"//{host}").hostname or ""
        is_own_address = not is_loopback(self.host) and (
            _parse_ip_address(hostname) or hostname in (self.host, socket.gethostname().lower())
        )
        if not (is_own_address or is_loopback(hostname) or hostname == public_url.hostname):
            raise HttpError(403, "unknown Host header; pass the server's URL as --public-url")
        origin, allowed_netlocs = connection.headers.get("origin"), {host, public_url.netloc} - {""}
        if origin is not None and _split_url(origin).netloc not in allowed_netlocs:
            raise HttpError(403, "the Origin header does not match this server")

    def authorize_reader(self, connection: HTTPConnection, room_name: str) -> None:
        if self.open_rooms or (self.is_local and not _is_proxied(connection)):
            return
        if self.token is None:
            raise HttpError(403, "reading through a proxy requires --public-url")
        if not (
            _has_credential(connection, self.token)
            or _has_credential(connection, str(self.derive_room_key(room_name)))
        ):
            raise HttpError(401, "this room is private; ask the speaker for its link")

    def authorize_writer(self, connection: HTTPConnection) -> None:
        if self.token is None and _is_proxied(connection):
            raise HttpError(403, "writing through a proxy requires --public-url")
        if self.token is not None and not _has_credential(connection, self.token):
            raise HttpError(401, "writing requires the server's token")
