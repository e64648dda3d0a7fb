"""Progress on standard error and tables on standard output."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from itertools import zip_longest
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.live import Live
from rich.table import Table as RichTable
from rich.text import Text

from unflicker.common.atomic_write import write_json
from unflicker.common.progress import Progress
from unflicker.formats.tables import Table
from unflicker.formats.traces.trace import Update

_LOG_INTERVAL_SECONDS = 30
_UNBOUNDED_WIDTH = 10_000


def _create_console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:  # Do not wrap lines in a log.
        console.width = _UNBOUNDED_WIDTH
    return console


def format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class TerminalProgress(Progress):
    """Progress bars on a terminal, and periodic log lines otherwise.

    With `log_task_duration`, the duration of each finished task is logged.
    """

    def __init__(self, log_task_duration: bool = True) -> None:
        self._console = _create_console(stderr=True)
        self._log_task_duration = log_task_duration
        self._last_log_time = 0.0
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(20),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.fields[note]}", markup=False),
            progress.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
            redirect_stdout=False,
            refresh_per_second=2,
            speed_estimate_period=300,
        )

    @contextmanager
    def start_task(self, name: str) -> Iterator[None]:
        start_time = self._last_log_time = time.monotonic()
        task_id = self._bars.add_task(name, total=None, note="")
        try:
            with nullcontext() if self._bars.disable else self._bars:
                yield
        finally:
            self._bars.remove_task(task_id)
        if self._log_task_duration:
            self.log_message(f"{name}: done in {format_duration(time.monotonic() - start_time)}")

    def update(self, done: int, total: int | None = None, note: str = "", unit: str = "") -> None:
        if not self._bars.tasks:
            return
        task = self._bars.tasks[-1]
        if unit and task.speed:
            note = f"{task.speed:,.0f} {unit} per second"
        if not task.completed or done < task.completed:
            # Work done before a resume must not count toward the speed.
            self._bars.reset(task.id, total=total, completed=done, note=note)
        self._bars.update(task.id, completed=done, total=total, note=note)
        if self._bars.disable and time.monotonic() - self._last_log_time > _LOG_INTERVAL_SECONDS:
            self._last_log_time = time.monotonic()
            remaining_seconds = task.time_remaining
            parts = [
                f"{done:,} of {total:,}" if total else f"{done:,}",
                note.strip(),
                f"{format_duration(remaining_seconds)} left"
                if remaining_seconds is not None
                else "",
            ]
            self.log_message(f"{task.description}: {', '.join(filter(None, parts))}")

    def log_message(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)


def print_rows(
    headings: Sequence[str], rows: Sequence[Sequence[str | Text]], numeric: Sequence[bool] = ()
) -> None:
    table = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading, is_numeric in zip_longest(headings, numeric):
        table.add_column(Text(heading), justify="right" if is_numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in row))
    _create_console().print(table)


def print_table(table: Table) -> None:
    numeric = [column.number_format is not None for column in table.columns]
    print_rows([column.heading for column in table.columns], table.rows, numeric)
    print(f"{table.note}\n" if table.note else "")


def print_metrics(metrics: Mapping[str, Any], as_json: bool) -> None:
    """Print `metrics` as JSON, or one per line under their JSON keys."""
    if as_json:
        write_json(None, metrics)
        return

    def format_value(value: Any) -> str:
        if isinstance(value, list | tuple):
            return " to ".join(map(format_value, value))
        return f"{value:.4f}" if isinstance(value, float) else str(value)

    width = max(map(len, metrics))
    for name, value in metrics.items():
        if value is not None:
            print(f"{name:<{width}}  {format_value(value)}")


def display_live_captions(batches: Iterable[Sequence[Update]]) -> None:
    """Redraw the captions of the last two sentences in place, and print older ones above."""
    recent_captions: dict[int, str] = {}
    with Live(console=_create_console(), auto_refresh=False) as live:
        for updates in batches:
            recent_captions.update((update.id, update.display or "") for update in updates)
            for sentence_id in sorted(recent_captions)[:-2]:
                if text := recent_captions.pop(sentence_id):
                    live.console.print(Text(text))
            live.update(
                Text("\n".join(text for _, text in sorted(recent_captions.items()))), refresh=True
            )
