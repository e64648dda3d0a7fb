"""Buffered delivery of append-only captions to a sink, with retries."""

import logging
import math
import re
import time
from collections.abc import Callable, Iterable, Sequence
from threading import Condition, Thread
from typing import TypedDict

from unflicker.common.errors import InputError
from unflicker.formats.traces.trace import Update
from unflicker.wrappers.sinks.http_clients import TeamsClient, YouTubeClient, ZoomClient
from unflicker.wrappers.sinks.obs_client import ObsClient
from unflicker.wrappers.sinks.protocol import CaptionSinkClient, DeliveryError, UnsupportedTextError
from unflicker.wrappers.sinks.text_queue import TextQueue

_CLIENT_TYPES: dict[str, Callable[[str, str | None], CaptionSinkClient]] = {
    "zoom": ZoomClient,
    "teams": TeamsClient,
    "youtube": YouTubeClient,
    "obs": ObsClient,
}
_MIN_RETRY_DELAY_SECONDS, _MAX_RETRY_DELAY_SECONDS = 0.1, 1.0
# Text is stale after the first age while the sink fails, as Zoom recommends, and otherwise after
# the second, which bounds the lag of a slow sink.
MAX_RETRY_AGE_SECONDS, MAX_QUEUE_AGE_SECONDS = 5.0, 30.0
MIN_DISPLAY_SECONDS, DISPLAY_SECONDS_PER_CHARACTER = 1.0, 0.05
_logger = logging.getLogger(__name__)


class SinkStatus(TypedDict):
    """A sender's state, as `/rooms/NAME/state` returns it. The counts are in words."""

    name: str  # The kind and the language label, never the URL.
    connected: bool  # The latest attempt succeeded. It is false before the first one.
    fault: str | None  # The error of the latest attempt.
    waiting: int
    sent: int
    dropped: int  # Stale, unsupported or discarded.


def _count_words(text: str) -> int:
    return len(text.split())


class CaptionSender:
    """Delivers each word at most once and in order, from a background thread.

    The sink's URL is a secret, and is never logged.
    """

    def __init__(
        self, name: str, client: CaptionSinkClient, log_message: Callable[[str], None]
    ) -> None:
        self.name, self._client, self._log_message = name, client, log_message
        self._format = client.message_format
        self._queued_lengths: dict[int, int] = {}  # Characters queued, by open sentence id.
        self._state_changed = Condition()  # It guards the fields below.
        self._queue = TextQueue()  # A line feed ends a sentence.
        self._current_message = ""  # It has left the queue, and is being sent or retried.
        self._is_current_message_discarded = False
        self._is_line_open = False  # The text that the sink has received ends within a sentence.
        self._has_gap = False  # Text was dropped since the last delivery.
        self._next_send_time = 0.0
        self._error: str | None = None
        self._sent_word_count = self._dropped_word_count = self._unreported_word_count = 0
        Thread(target=self._run_delivery_loop, daemon=True).start()

    @property
    def status(self) -> SinkStatus:
        with self._state_changed:
            return SinkStatus(
                name=self.name,
                connected=self._sent_word_count > 0 and not self._error,
                fault=self._error,
                waiting=_count_words(self._current_message + self._queue.peek_text()),
                sent=self._sent_word_count,
                dropped=self._dropped_word_count,
            )

    def push_updates(self, updates: Iterable[Update]) -> None:
        """Queue the new text in the `updates` of an append-only captioner, without blocking."""
        new_text = ""
        for update in updates:
            display = update.display or ""
            new_text += display[self._queued_lengths.pop(update.id, 0) :]
            if update.final:
                new_text += "\n" if display else ""
            else:
                self._queued_lengths[update.id] = len(display)
        with self._state_changed:
            self._queue.append(new_text, time.monotonic())
            self._state_changed.notify_all()

    def discard_queued_text(self) -> None:
        """Drop all undelivered text. A request in progress may succeed, but is not retried."""
        with self._state_changed:
            self._count_dropped_text(self._queue.pop_older_than(math.inf))
            self._is_current_message_discarded = True
            self._state_changed.notify_all()

    def flush(self, timeout_seconds: float) -> bool:
        """Wait for the queued text. Return False after `timeout_seconds`, or if the sink failed."""
        with self._state_changed:
            is_empty = self._state_changed.wait_for(
                lambda: not self._queue and not self._current_message, timeout_seconds
            )
            return is_empty and not self._error

    def _count_dropped_text(self, text: str) -> None:
        self._dropped_word_count += _count_words(text)
        self._unreported_word_count += _count_words(text)
        self._has_gap |= bool(text)

    def _find_message_end(self, text: str) -> int:
        """Return the index after a sentence end in `text`, or the last word boundary that fits."""
        max_length = self._format.max_characters
        # A screen takes all sentences that fit, so that short ones do not each delay the rest.
        if end := (text.rfind if self._format.replaces_screen else text.find)("\n") + 1:
            return end
        if len(text) <= max_length:
            return len(text)
        return text.rfind(" ", 1) if " " in text[1:] else max_length

    def _wait_for_message(self) -> float:
        """Move text from the queue to `_current_message`, and return the time it was queued."""
        with self._state_changed:
            while True:
                now = time.monotonic()
                max_age = MAX_RETRY_AGE_SECONDS if self._error else MAX_QUEUE_AGE_SECONDS
                self._count_dropped_text(self._queue.pop_older_than(now - max_age))
                self._state_changed.notify_all()
                if not (text := self._queue.peek_text(self._format.max_characters + 1)):
                    self._state_changed.wait()
                    continue
                queued_time = send_time = self._queue.oldest_time
                if "\n" not in text and len(text) < self._format.max_characters:
                    send_time += self._format.batch_window_seconds
                if (wait_seconds := max(send_time, self._next_send_time) - now) > 0:
                    self._state_changed.wait(wait_seconds)
                    continue
                message = text[: self._find_message_end(text)]
                self._queue.remove_prefix(len(message))
                if message.strip() or (self._format.is_continuous and not self._error):
                    self._current_message, self._is_current_message_discarded = message, False
                    return queued_time
                self._has_gap = True

    def _format_current_message(self) -> str:
        if not self._format.is_continuous:
            return " ".join(self._current_message.split())
        if self._has_gap:  # Text must not appear to continue the words before the gap.
            return "\n" * self._is_line_open + self._current_message.lstrip() or "\n"
        return self._current_message

    def _set_error(self, error: DeliveryError | None) -> None:
        error_text = None if error is None else str(error)
        if error_text != self._error:
            action = "" if isinstance(error, UnsupportedTextError) else "; retrying"
            self._log_message(
                f"{self.name}: {f'{error_text}{action}' if error else 'delivery resumed'}."
            )
        self._error = error_text

    def _send_with_retries(self, message: str, deadline: float) -> bool:
        retry_delay = _MIN_RETRY_DELAY_SECONDS
        while True:
            try:
                self._client.send(message)
            except DeliveryError as error:
                self._set_error(error)
                if isinstance(error, UnsupportedTextError):
                    return False
            else:
                self._set_error(None)
                return True
            with self._state_changed:
                is_discarded = self._state_changed.wait_for(
                    lambda: self._is_current_message_discarded,
                    min(retry_delay, deadline - time.monotonic()),
                )
            if is_discarded or time.monotonic() >= deadline:
                return False
            retry_delay = min(2 * retry_delay, _MAX_RETRY_DELAY_SECONDS)

    def _run_delivery_loop(self) -> None:
        while True:
            with self._state_changed:
                deadline = self._wait_for_message() + MAX_RETRY_AGE_SECONDS
                message, self._has_gap = self._format_current_message(), False
                dropped_word_count = self._unreported_word_count
            if not (is_delivered := self._send_with_retries(message, deadline)):
                self._client.abandon_message()
            elif dropped_word_count:
                self._log_message(f"{self.name}: {dropped_word_count:,} unsent words were dropped.")
            with self._state_changed:
                if is_delivered:
                    self._record_delivery(message)
                    self._unreported_word_count -= dropped_word_count
                else:
                    self._count_dropped_text(self._current_message)
                self._current_message = ""

    def _record_delivery(self, message: str) -> None:
        self._sent_word_count += _count_words(message)
        self._is_line_open = not message.endswith("\n")
        if self._format.replaces_screen:
            reading_seconds = len(message) * DISPLAY_SECONDS_PER_CHARACTER
            self._next_send_time = time.monotonic() + max(MIN_DISPLAY_SECONDS, reading_seconds)


def start_senders(
    specifications: Sequence[str],
    languages: dict[str, str | None],
    log_message: Callable[[str], None] = _logger.warning,
    source_label: str | None = None,
) -> dict[str, list[CaptionSender]]:
    """Start a sender for each `[LABEL:]KIND=URL` in `specifications`, and return them by label.

    `languages` maps each track's label to its language. A specification without a label selects the
    only target, or the track `source_label` if there is no target.
    """
    target_labels = [label for label in languages if label != source_label] or list(languages)
    default_label = target_labels[0] if len(target_labels) == 1 else None
    senders: dict[str, list[CaptionSender]] = {label: [] for label in languages}
    for position, specification in enumerate(specifications, 1):
        match = re.fullmatch(r"(?:([\w.-]+):)?([A-Za-z]+)=(\S+)", specification.strip())
        if not match or (kind := match[2].lower()) not in _CLIENT_TYPES:
            raise InputError(
                f"--send value {position} is invalid; "
                f"expected KIND=URL, where KIND is one of {', '.join(_CLIENT_TYPES)}."
            )
        label = match[1] or default_label
        if label not in languages:
            raise InputError(
                f"--send {kind} requires a language label, one of {', '.join(languages)}, "
                f"as in --send {next(iter(languages))}:{kind}=URL"
            )
        client = _CLIENT_TYPES[kind](match[3], languages[label])
        name = kind if label == default_label else f"{kind} ({label})"
        senders[label].append(CaptionSender(name, client, log_message))
    return senders
