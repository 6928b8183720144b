"""Live news from a job for whoever shows progress. Results never depend on it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Phase(NamedTuple):
    """A phase of the job has begun. Each of its tasks may announce it, and the first counts."""

    name: str
    total: int | None = None


class Advance(NamedTuple):
    """Some more of the current phase's work is done."""

    amount: int


class Notice(NamedTuple):
    """A line to show to the user while a job runs."""

    text: str


class Activity(NamedTuple):
    """What a worker has begun, so that it can be named if the worker dies."""

    name: str


class Throttled(NamedTuple):
    """A store has asked for fewer requests, and one of them is about to wait this long."""

    seconds: float


class Submitted(NamedTuple):
    """A job now runs on a service, and no longer depends on this process."""

    job_id: str
    console: str
    cancel_command: str

    def __str__(self) -> str:
        return (
            f"Submitted job {self.job_id}\n  watch:  {self.console}\n"
            f"  cancel: {self.cancel_command}"
        )


Event = Phase | Advance | Notice | Activity | Throttled | Submitted
Listener = Callable[[Event], None]

listeners: list[Listener] = []


def emit(event: Event) -> None:
    for listener in listeners:
        listener(event)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    listeners.append(listener)
    try:
        yield
    finally:
        listeners.remove(listener)


class Meter:
    """Counts finished work, and reports it a few times a second."""

    def __init__(self) -> None:
        self._count = 0
        self._due = time.monotonic()

    def __enter__(self) -> "Meter":
        return self

    def __exit__(self, *_: object) -> None:
        emit(Advance(self._count))

    def advance(self, amount: int = 1) -> bool:
        """True when it has reported: a good moment for other periodic work."""
        self._count += amount
        if (now := time.monotonic()) < self._due:
            return False
        emit(Advance(self._count))
        self._count, self._due = 0, now + 0.2
        return True
