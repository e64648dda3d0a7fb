"""Progress reporting for long-running tasks."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")


class Progress:
    """A no-op progress reporter. The CLI subclasses it to draw progress bars."""

    @contextmanager
    def start_task(self, name: str) -> Iterator[None]:
        yield

    def update(self, done: int, total: int | None = None, note: str = "", unit: str = "") -> None:
        """Report the current task's progress. With a `unit`, its rate is displayed too."""

    def log_message(self, message: str) -> None:
        """Report `message` to the user."""

    def track_items(
        self, items: Iterable[Item], total: int | None = None, update_interval: int = 100
    ) -> Iterator[Item]:
        for index, item in enumerate(items):
            if not index % update_interval:
                self.update(index, total)
            yield item


class LogProgress(Progress):
    """Prints messages to standard error, which Slurm redirects to the job log."""

    def log_message(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)
