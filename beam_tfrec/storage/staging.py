"""Where a build keeps its copies of input that cannot be read by range.

A pack holds such bytes, and goes when the build publishes. An index says what a source holds, and
stays, so that a later build need not read an unchanged source. Either can be made again.
"""

import fcntl
import functools
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from typing import NamedTuple, TypeVar

from xxhash import xxh3_128_hexdigest

from beam_tfrec.storage import paths

T = TypeVar("T")

PACKS = "staged"
INDEXES = "indexes"


class Area(NamedTuple):
    """Where a build stages input that cannot be read at an offset, and by which rules."""

    folder: str
    launch: str = ""
    """What a process knows of an archive holds for one launch."""
    recipe: str = ""
    """The recipe of the build's records. An index from another says nothing about their reuse."""
    is_eager: bool = False
    """Packs are written while their source is first read. Otherwise only when one is asked for."""
    starts_afresh: bool = False
    """Under --full, nothing counts that another launch left."""
    zip_encoding: str | None = None
    """The encoding of names in zip files that do not state one."""

    def pack(self, *identity: object) -> str:
        identity += (self.launch,) * self.starts_afresh
        return paths.join(self.folder, PACKS, f"{_digest(identity)}.pack")

    def index_file(self, *identity: object) -> str:
        return paths.join(self.folder, INDEXES, f"{_digest(identity)}.index")


_area: ContextVar[Area | None] = ContextVar("area", default=None)
_locks: dict[str, threading.Lock] = {}
os.register_at_fork(after_in_child=_locks.clear)


def area() -> Area:
    """Returns the running build's area, or else a temporary one that goes with the process."""
    chosen = _area.get() or Area("")
    return chosen if chosen.folder else chosen._replace(folder=_temporary_folder().name)


def run_in(
    chosen: Area | None, step: Callable[..., Iterable[T]], *arguments: object
) -> Iterator[T]:
    """Yields what `step` does. Only its own code stages in `chosen`, and not its caller's."""
    context = copy_context()
    context.run(_area.set, chosen)
    values = iter(context.run(step, *arguments))
    while True:
        try:
            value = context.run(next, values)
        except StopIteration:
            return
        yield value


@contextmanager
def alone(file: str) -> Iterator[None]:
    """Keeps threads, and on a disk processes, from all making one file. It only saves work."""
    with _locks.setdefault(file, threading.Lock()), ExitStack() as stack:
        if not paths.scheme(file):
            with suppress(OSError):
                os.makedirs(paths.parent(file), exist_ok=True)
                fcntl.flock(stack.enter_context(open(f"{file}.lock", "w")), fcntl.LOCK_EX)
        yield


@functools.cache
def _temporary_folder() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="beam-tfrec-staged-")


def _digest(identity: tuple[object, ...]) -> str:
    """Hashes what identifies a source, so that no name from the input becomes a path of ours."""
    return xxh3_128_hexdigest(ascii(identity).encode())
