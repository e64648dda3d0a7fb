"""HTTP downloads for the two cases that FFmpeg gets wrong."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

import httpx2

NETWORK_TIMEOUT_SECONDS = 30.0
_REQUEST_HEADERS = {"Accept-Encoding": "identity"}


def fetch_hls_resource(url: str, _flags: int, _options: Any) -> io.BytesIO:
    """Download a playlist or segment. FFmpeg's HLS reader opens segments without its `ca_file`."""
    try:
        response = httpx2.get(url, follow_redirects=True, timeout=NETWORK_TIMEOUT_SECONDS)
    except httpx2.HTTPError as error:
        raise ConnectionError(0, str(error)) from None
    if response.is_error:
        raise ConnectionError(0, f"Server returned {response.status_code}")
    return io.BytesIO(response.content)


class _ChunkedBody(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes], connection: ExitStack) -> None:
        self._chunks, self._connection, self._pending = chunks, connection, b""

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        try:
            chunk = self._pending or next(self._chunks, b"")
        except httpx2.HTTPError as error:
            raise ConnectionError(0, str(error)) from None
        self._pending = chunk[size:]
        return chunk[:size]

    def close(self) -> None:
        self._connection.close()


def open_chunked_body(url: str) -> io.RawIOBase | None:
    """Return the body at `url` if it is chunked media. Otherwise FFmpeg should open `url` itself.

    FFmpeg takes a connection that drops between two chunks for the end of the body.
    """
    with ExitStack() as stack, suppress(httpx2.HTTPError, httpx2.InvalidURL):
        response = stack.enter_context(
            httpx2.stream(
                "GET",
                url,
                headers=_REQUEST_HEADERS,
                follow_redirects=True,
                timeout=NETWORK_TIMEOUT_SECONDS,
            )
        )
        media_type = response.headers.get("Content-Type", "").lower()
        is_playlist = "mpegurl" in media_type or "xml" in media_type
        if response.is_success and "Transfer-Encoding" in response.headers and not is_playlist:
            return _ChunkedBody(response.iter_bytes(), stack.pop_all())
    return None
