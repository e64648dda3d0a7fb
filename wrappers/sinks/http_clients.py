"""Clients for the HTTP caption APIs of Zoom, Teams and YouTube."""

import logging
import time
from datetime import UTC, datetime
from urllib.parse import SplitResult

import httpx2

from unflicker.text.language_tags import parse_language
from unflicker.wrappers.sinks.protocol import DeliveryError, MessageFormat, parse_sink_url

# Teams has no sequence numbers, so a retry after a premature timeout would duplicate a caption.
TIMEOUT_SECONDS, TEAMS_TIMEOUT_SECONDS = 3.0, 20.0
logging.getLogger("httpx2").setLevel(logging.WARNING)  # At INFO it logs the secret URLs.


def _send_request(
    url: SplitResult, timeout_seconds: float, body: str | None = None, **parameters: object
) -> bytes:
    """POST `body`, or GET if it is None, and return up to 1,024 bytes of the response.

    The query of `url` is signed, so `parameters` are merged into it without re-encoding it.
    A redirect is an error, because following it would turn a POST into a GET and lose `body`.
    """
    fields = [field for field in url.query.split("&") if field.partition("=")[0] not in parameters]
    fields += (f"{name}={value}" for name, value in parameters.items())
    try:
        with httpx2.stream(
            "GET" if body is None else "POST",
            url._replace(query="&".join(filter(None, fields))).geturl(),
            content=body,
            headers={"Content-Type": "text/plain"},  # YouTube rejects a charset parameter.
            timeout=timeout_seconds,
        ) as response:
            if not response.is_success:
                raise DeliveryError(f"received HTTP {response.status_code}")
            return next(response.iter_bytes(1024), b"")
    except httpx2.TimeoutException:
        raise DeliveryError("request timed out") from None
    # ImportError: the environment names a SOCKS proxy, and httpx2[socks] is not installed.
    except (httpx2.HTTPError, httpx2.InvalidURL, ImportError, OSError, ValueError) as error:
        raise DeliveryError(f"connection failed ({type(error).__name__})") from None


def _get_zoom_locale(language: str) -> str | None:
    """Return a code and a region, such as de-DE. Zoom's documentation spells Japanese as jp."""
    tag = parse_language(language).maximize()
    return f"{'jp' if tag.code == 'ja' else tag.code}-{tag.region}" if tag.is_known else None


class ZoomClient:
    message_format = MessageFormat(500, is_continuous=True)

    def __init__(self, url: str, language: str | None) -> None:
        self._url = parse_sink_url(url, "zoom", ("https", "http"))
        locale = _get_zoom_locale(language) if language else None
        url_has_locale = any(field.startswith("lang=") for field in self._url.query.split("&"))
        self._parameters = {"lang": locale} if locale and not url_has_locale else {}
        self._sequence_number: int | None = None  # Of the last delivered or abandoned message.

    def send(self, message: str) -> None:
        if self._sequence_number is None:  # Another client may have sent captions before.
            sequence_url = self._url._replace(path=f"{self._url.path.rstrip('/')}/seq")
            response = _send_request(sequence_url, TIMEOUT_SECONDS).strip()
            self._sequence_number = int(response) if response.isdigit() else 0
        _send_request(
            self._url, TIMEOUT_SECONDS, message, seq=self._sequence_number + 1, **self._parameters
        )
        self._sequence_number += 1

    def abandon_message(self) -> None:
        if self._sequence_number is not None:
            self._sequence_number += 1


class TeamsClient:
    message_format = MessageFormat(100, batch_window_seconds=2.0)

    def __init__(self, url: str, language: str | None) -> None:
        self._url = parse_sink_url(url, "teams", ("https", "http"))

    def send(self, message: str) -> None:
        _send_request(self._url, TEAMS_TIMEOUT_SECONDS, message)

    def abandon_message(self) -> None:
        """Teams has no sequence numbers, so there is no state to update."""


class YouTubeClient:
    message_format = MessageFormat(500)

    def __init__(self, url: str, language: str | None) -> None:
        self._url = parse_sink_url(url, "youtube", ("https", "http"))
        self._sequence_number = int(time.time())  # Keeps increasing across restarts.

    def send(self, message: str) -> None:
        timestamp = datetime.now(UTC).replace(tzinfo=None).isoformat(timespec="milliseconds")
        _send_request(
            self._url, TIMEOUT_SECONDS, f"{timestamp}\n{message}\n", seq=self._sequence_number + 1
        )
        self._sequence_number += 1

    def abandon_message(self) -> None:
        self._sequence_number += 1
