"""One room's captions in one language, for viewers, sinks and the recording."""

import asyncio
import json
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

from unflicker.formats.traces.trace import Update
from unflicker.server.limits import (
    MAX_BATCH_SENTENCES_PER_ROOM,
    MAX_STORED_SENTENCES,
    drop_oldest_items,
)
from unflicker.server.live_metrics import RunningMetrics
from unflicker.server.recording import TraceRecorder
from unflicker.server.track_config import TrackConfig
from unflicker.streaming.sentence_decoder import CaptionJob
from unflicker.wrappers.sinks.sender import CaptionSender

_MAX_MESSAGE_SENTENCES, _MAX_HISTORY_SENTENCES = 8, 200
_MESSAGE_FIELDS = ("id", "source", "output", "display", "final", "corrects", "language")
_MIN_RETRY_DELAY_SECONDS, _MAX_ATTEMPTS = 0.1, 6


class Viewer:
    """A subscriber. It gets the current state, not a queue, so a slow one uses no extra memory."""

    def __init__(self, include_metrics: bool, include_history: bool) -> None:
        self.include_metrics, self.include_history = include_metrics, include_history
        self.epoch, self.version = "", 0  # Of the last message that was built for it.
        self.needs_update = asyncio.Event()
        self.needs_update.set()


def _get_last_arrival_time(update: Update) -> float:
    return max(update.word_arrival_times or [update.time or 0.0])


class CaptionTrack:
    """All times are on the room's clock."""

    def __init__(self, config: TrackConfig, recorder: TraceRecorder | None = None) -> None:
        self.config, self.recorder = config, recorder
        self.captioner = config.create_captioner()
        self.senders: Sequence[CaptionSender] = ()
        self.metrics: RunningMetrics | None = None
        self.sentences: dict[int, Update] = {}  # The latest update, by sentence id.
        self.first_visible_id = 0
        self.cleared_until = -1.0  # Sentences that had arrived by this time are hidden.
        self.restored_until = -1.0  # Those that had arrived by this time are too old for sinks.
        self.display_changed_at: float | None = None
        self.failure_count = 0  # Consecutive failures of `_pending_jobs`.
        self._pending_jobs: list[CaptionJob] = []
        self._retry_at = 0.0
        self._id_offset = 0  # The number of restored sentences, which the captioner has not seen.
        self._version = 0
        # The recent sentences that viewers may see, in ascending version order.
        self._sentence_versions: dict[int, int] = {}
        self._sentence_cache: dict[int | None, str] = {}  # By `since_version`.

    @property
    def is_busy(self) -> bool:
        return bool(self._pending_jobs or self.captioner.backlog)

    @property
    def is_truncated(self) -> bool:
        return bool(self.sentences) and 0 not in self.sentences

    def read_all_sentences(self) -> dict[int, Update]:
        """Return `sentences` with the older ones from the recording. Any thread may call this."""
        sentences = self.sentences.copy()
        if self.recorder and sentences and 0 not in sentences:
            return self.recorder.read_sentences() | sentences
        return sentences

    def restore_sentences(self) -> None:
        """Load the recording, and finalize each sentence that it leaves open."""
        assert self.recorder
        self.recorder.remove_truncated_line()
        sentences = self.recorder.read_sentences()
        finalized = [
            replace(update, display=self._get_final_display(update), final=True)
            for update in sentences.values()
            if not update.final
        ]
        self.recorder.write_updates(finalized)
        sentences.update((update.id, update) for update in finalized)
        self._store_updates(sentences.values())
        self._id_offset = max(sentences, default=-1) + 1

    def _get_final_display(self, update: Update) -> str:
        is_extension = update.output.startswith(update.displayed_text)
        can_replace = is_extension or not self.config.policy.append_only
        return update.output if can_replace else update.displayed_text

    def get_due_jobs(self) -> list[CaptionJob]:
        """Return the same jobs until `apply_updates` is called, but only one after a failure."""
        if not self._pending_jobs and self.captioner.backlog:
            self._pending_jobs = self.captioner.take_jobs(MAX_BATCH_SENTENCES_PER_ROOM)
        if not self.failure_count:
            return self._pending_jobs
        return self._pending_jobs[:1] if time.monotonic() >= self._retry_at else []

    def record_failure(self) -> bool:
        """Schedule a retry, or after `_MAX_ATTEMPTS` skip the first job and return True."""
        self._retry_at = time.monotonic() + _MIN_RETRY_DELAY_SECONDS * 2**self.failure_count
        self.failure_count += 1
        if is_skipped := self.failure_count >= _MAX_ATTEMPTS:
            self.apply_updates(self.captioner.skip_jobs(self._pending_jobs[:1]))
        return is_skipped

    def apply_updates(self, updates: Sequence[Update]) -> None:
        """Publish the results of the due jobs."""
        self._pending_jobs, self.failure_count = self._pending_jobs[len(updates) :], 0
        if offset := self._id_offset:
            updates = [
                replace(
                    u,
                    id=u.id + offset,
                    corrects=None if u.corrects is None else u.corrects + offset,
                )
                for u in updates
            ]
        visible = self._store_updates(updates)
        for sender in self.senders:
            sender.push_updates(
                u for u in visible if _get_last_arrival_time(u) > self.restored_until
            )
        if self.recorder:
            self.recorder.write_updates(updates)
        if self.metrics:
            self.metrics.add_updates(updates)

    def _store_updates(self, updates: Iterable[Update]) -> list[Update]:
        """Return those of `updates` that are not hidden."""
        self._version, self._sentence_cache, visible = self._version + 1, {}, []
        for update in updates:
            previous, self.sentences[update.id] = self.sentences.get(update.id), update
            if update.corrects is None and _get_last_arrival_time(update) <= self.cleared_until:
                self.first_visible_id = max(self.first_visible_id, update.id + 1)
            if self._find_original_id(update) >= self.first_visible_id:
                visible.append(update)
                self._sentence_versions.pop(update.id, None)
                self._sentence_versions[update.id] = self._version
                if update.display != (previous.display if previous else ""):
                    self.display_changed_at = update.time
        drop_oldest_items(self._sentence_versions, _MAX_HISTORY_SENTENCES)
        drop_oldest_items(self.sentences, MAX_STORED_SENTENCES)
        return visible

    def _find_original_id(self, update: Update) -> int:
        """Return the id of the first version of a sentence that may have been corrected."""
        while update.corrects is not None and update.corrects < update.id:
            update = self.sentences.get(update.corrects) or Update(update.corrects, "", "")
        return update.id

    def clear_display(self) -> None:
        """Hide the current sentences from viewers and sinks. Downloads still contain them."""
        recent = (self.sentences[sentence_id] for sentence_id in self._sentence_versions)
        line_ends = [replace(update, final=True) for update in recent if not update.final]
        self.first_visible_id = max(self.sentences, default=-1) + 1
        self._sentence_versions, self._sentence_cache = {}, {}
        for sender in self.senders:
            sender.discard_queued_text()
            sender.push_updates(line_ends)

    def format_sentences(self, epoch: str, viewer: Viewer | None) -> str:
        """Return the latest sentences as a JSON array.

        With `viewer.include_history`, return those changed since `viewer.version`, and advance it.
        """
        since_version = None
        if viewer and viewer.include_history:
            since_version = viewer.version if viewer.epoch == epoch else 0
            viewer.epoch, viewer.version = epoch, self._version
        if since_version not in self._sentence_cache:
            self._sentence_cache[since_version] = json.dumps(
                [
                    {field: getattr(self.sentences[i], field) for field in _MESSAGE_FIELDS}
                    | {"new_speaker": bool(self.sentences[i].new_speaker)}
                    for i in self._select_sentence_ids(since_version)
                    if i >= self.first_visible_id
                ]
            )
        return self._sentence_cache[since_version]

    def _select_sentence_ids(self, since_version: int | None) -> list[int]:
        versions = self._sentence_versions
        if since_version is None:
            return sorted(versions)[-_MAX_MESSAGE_SENTENCES:]
        return sorted(takewhile(lambda i: versions[i] > since_version, reversed(versions)))
