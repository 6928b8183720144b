"""Which epoch each pass over `to_torch`'s batches is, as a trainer and its workers agree on it.

A DataLoader's workers have copies of the dataset, and tell the original nothing. So they all keep
this in a small file.
"""

import fcntl
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from msgspec import Struct


class Place(Struct, frozen=True):
    epoch: int
    start: int
    """How many of its records all ranks together have used."""


class Pass(Struct):
    place: Place
    """Where it began."""
    loader: str
    """Tells the workers of one DataLoader from those of another."""
    joined: list[int]


class State(Struct):
    upcoming: Place
    latest: Pass | None = None
    """None before the first pass, and once `upcoming` has been set."""


class Passes:
    def __init__(self, first: Place) -> None:
        self._first = first
        self.folder = os.path.join(tempfile.gettempdir(), f"beam-tfrec-{uuid.uuid4().hex}")
        """For this object and its copies. It is deleted with the original."""
        weakref.finalize(self, _remove, self.folder, os.getpid())

    def read(self, rank: int) -> State:
        with self._state(rank) as state:
            return state

    def go_to(self, rank: int, place: Place) -> None:
        # A checkpoint may be loaded before the rank is known.
        self._first = place
        with self._state(rank) as state:
            state.upcoming, state.latest = place, None

    def join(self, rank: int, loader: str, process: int) -> Place:
        """Where the pass that this process is starting begins. The first to come opens it."""
        with self._state(rank) as state:
            latest = state.latest
            if latest is None or latest.loader != loader or process in latest.joined:
                latest = state.latest = Pass(state.upcoming, loader, [])
                state.upcoming = Place(latest.place.epoch + 1, 0)
            latest.joined.append(process)
            return latest.place

    def restore(self, rank: int, loader: str, place: Place) -> None:
        """For workers that were each told where their pass began."""
        with self._state(rank) as state:
            if state.latest is None or state.latest.loader != loader:
                state.latest = Pass(place, loader, [])
            state.latest.place, state.upcoming = place, Place(place.epoch + 1, 0)

    @contextmanager
    def _state(self, rank: int) -> Iterator[State]:
        os.makedirs(self.folder, 0o700, exist_ok=True)
        path = os.path.join(self.folder, f"rank-{rank}.json")
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            # This kind of lock is not handed down to a forked child.
            fcntl.lockf(file, fcntl.LOCK_EX)
            stored = file.read()
            state = msgspec.json.decode(stored, type=State) if stored else State(self._first)
            yield state
            # One write over the old bytes, so that a worker that is killed leaves a whole state.
            os.pwrite(file.fileno(), msgspec.json.encode(state).ljust(len(stored)), 0)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
