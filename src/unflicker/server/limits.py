"""Resource limits of the server, and the error that rejects a request."""

import time
from itertools import islice
from typing import Any

from unflicker.common.errors import UnflickerError

MAX_MESSAGE_BYTES = 64 << 10
MAX_LOG_BYTES = 16 << 20  # Of an uploaded ASR log, both before and after decompression.
MAX_BACKLOG_SENTENCES = 500  # Per room, in the speaker queues and the captioner together.
MAX_NAMED_SPEAKERS = 1000  # Beyond this, the least recently used speaker is evicted.
MAX_GLOSSARY_ENTRIES = 200  # Added by the operator, per room.
MAX_MICROPHONES = 8
MAX_AUDIO_BACKLOG_SECONDS = 600  # Untranscribed audio per microphone.
MAX_STORED_SENTENCES = 5000  # Kept for download, per room and target language.
MAX_BATCH_SENTENCES_PER_ROOM = 2  # Keeps a long paste in one room from delaying the others.
ROOM_IDLE_TIMEOUT_SECONDS = 600  # After this, a room may be evicted for a new one.
CLIENT_TIMEOUT_SECONDS = 10


def drop_oldest_items(items: dict[Any, Any], max_count: int) -> None:
    for key in list(islice(items, max(0, len(items) - max_count))):
        del items[key]


class HttpError(UnflickerError):
    def __init__(self, status_code: int, message: str) -> None:
        super().__init__(message)
        self.status_code = status_code


class RateLimiter:
    """A token bucket that gains `rate` tokens per second and holds `2 * rate`."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._tokens, self._refilled_at = 2 * rate, time.monotonic()

    def consume_token(self) -> None:
        now = time.monotonic()
        self._tokens = min(2 * self._rate, self._tokens + (now - self._refilled_at) * self._rate)
        self._refilled_at = now
        if self._tokens < 1:
            raise HttpError(429, f"over the limit of {self._rate:g} messages per second per room")
        self._tokens -= 1
