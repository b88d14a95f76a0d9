"""Progress and messages for people, on stderr."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

SECONDS_BETWEEN_LOG_LINES = 15


def say(text: str) -> None:
    console.print(text)


def listed(items: Sequence[str], count: int = 5) -> str:
    return ", ".join(items[:count]) + (f" and {len(items) - count} more" if len(items) > count else "")


class Bar:
    """A progress bar on a terminal; an occasional line where stderr is a file or a job's log."""

    def __init__(self, display: Progress, description: str, total: int | None) -> None:
        self._display = display
        self._task = display.add_task(description, total=total, note="")
        self._last_line = time.monotonic()

    def advance(self, steps: int = 1) -> None:
        self._display.advance(self._task, steps)
        self._write_log_line()

    def update(self, completed: int, note: str = "") -> None:
        self._display.update(self._task, completed=completed, note=note)
        self._write_log_line()

    def _write_log_line(self) -> None:
        if console.is_terminal or time.monotonic() - self._last_line < SECONDS_BETWEEN_LOG_LINES:
            return
        self._last_line = time.monotonic()
        task = self._display.tasks[0]
        count = f"{task.completed:.0f}" + (f"/{task.total:.0f}" if task.total else "")
        left = f", {task.time_remaining:.0f} s left" if task.time_remaining else ""
        print(f"{task.description}: {count}{left}  {task.fields['note']}".rstrip(), file=sys.stderr, flush=True)


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Bar]:
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=16),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as display:
        yield Bar(display, description, total)
