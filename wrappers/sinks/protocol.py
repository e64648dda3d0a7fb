"""The interface of a sink client, and the errors that all clients raise."""

from contextlib import suppress
from typing import NamedTuple, Protocol
from urllib.parse import SplitResult, urlsplit

from unflicker.common.errors import InputError, UnflickerError


class DeliveryError(UnflickerError):
    """A message was not delivered. The error text never contains the URL, which is a secret."""


class UnsupportedTextError(DeliveryError):
    """The sink cannot display the message, so a retry would fail too."""


class MessageFormat(NamedTuple):
    max_characters: int
    batch_window_seconds: float = 0.0  # Nonzero for a sink that displays each message as one line.
    # The sink concatenates messages, so spaces and line feeds at their edges are significant.
    is_continuous: bool = False
    replaces_screen: bool = False  # Each message hides the previous one, which must be read first.


class CaptionSinkClient(Protocol):
    message_format: MessageFormat

    def send(self, message: str) -> None:
        """Deliver `message`. After a DeliveryError, the next call is a retry of the same one."""

    def abandon_message(self) -> None:
        """Make the next `send` a new message. The sink may have received the failed one."""


def parse_sink_url(url: str, kind: str, schemes: tuple[str, ...]) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in schemes and parts.hostname and parts.port != 0 and url.isascii():
            return parts
    raise InputError(f"--send {kind} requires a URL that starts with {schemes[0]}://")
