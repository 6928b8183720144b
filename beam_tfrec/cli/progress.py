"""Progress on stderr: a live bar on a terminal, and plain lines anywhere else."""

import sys
import threading
import time
from typing import TYPE_CHECKING

from beam_tfrec import events
from beam_tfrec.model.text import counted, printable

if TYPE_CHECKING:
    import rich.progress

_SECONDS_BETWEEN_LINES = 10
# Shorter waits are everyday traffic. One this long follows several refusals in a row.
_NOTABLE_WAIT_SECONDS = 4
# What each phase that knows its total counts.
_UNITS = {
    "Looking for the files": "row",
    "Making records": "row",
    "Writing": "row",
    "Validating": "record",
    "Auditing": "record",
    "Exporting": "record",
}


class Progress:
    """Shows a job's events on stderr."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._shown: set[str] = set()
        self._bar: rich.progress.Progress | None = None
        self._phase = events.Phase("")
        self._done = 0
        self._started = self._last_line = time.monotonic()

    def __call__(self, event: events.Event) -> None:
        with self._lock:
            if isinstance(event, events.Notice):
                self._warn(event.text)
            elif isinstance(event, events.Phase) and event != self._phase:
                self._begin(event)
            elif isinstance(event, events.Advance):
                self._advance(event.amount)
            elif isinstance(event, events.Submitted):
                print(event, file=sys.stderr)
            elif isinstance(event, events.Throttled) and event.seconds > _NOTABLE_WAIT_SECONDS:
                self._warn("Storage is limiting our requests. Waiting, for up to five minutes.")

    def close(self) -> None:
        with self._lock:
            if self._bar:
                self._bar.stop()
                self._bar = None

    def _warn(self, text: str) -> None:
        """Shows a warning once, though it comes both live and in the report."""
        if text not in self._shown:
            self._shown.add(text)
            print(f"warning: {printable(text)}", file=sys.stderr)

    def _begin(self, phase: events.Phase) -> None:
        self._phase, self._done = phase, 0
        self._started = self._last_line = time.monotonic()
        if not sys.stderr.isatty() and not self._bar:
            total = f": {self._counted(phase.total)}" if phase.total else ""
            print(phase.name + total, file=sys.stderr)
            return
        self._bar = self._bar or _start_bar()
        for task in self._bar.task_ids:
            self._bar.remove_task(task)
        self._task = self._bar.add_task(phase.name, total=phase.total, status="")

    def _advance(self, amount: int) -> None:
        # A shard that is tried again is counted again.
        self._done = min(self._done + amount, self._phase.total or sys.maxsize)
        if self._bar:
            self._bar.update(self._task, completed=self._done, status=self._status())
        elif time.monotonic() > self._last_line + _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            print(f"{self._phase.name}: {self._status()}", file=sys.stderr)

    def _counted(self, count: int) -> str:
        unit = _UNITS.get(self._phase.name)
        return counted(count, unit) if unit else f"{count:,}"

    def _status(self) -> str:
        rate = self._done / max(time.monotonic() - self._started, 1e-3)
        if not self._phase.total or not rate:
            return f"{self._counted(self._done)}, {rate:,.0f}/s"
        minutes, seconds = divmod(round((self._phase.total - self._done) / rate), 60)
        total = self._counted(self._phase.total)
        return f"{self._done:,} of {total}, {rate:,.0f}/s, {minutes}:{seconds:02} left"


def _start_bar() -> "rich.progress.Progress":
    from rich import console, progress

    bar = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(bar_width=28),
        progress.TextColumn("{task.fields[status]}"),
        console=console.Console(stderr=True),
        transient=True,
        refresh_per_second=5,
    )
    bar.start()
    return bar
