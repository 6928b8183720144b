"""Operations on one file, sent to the right store and retried."""

import io
import itertools
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, BinaryIO, TypeVar

from beam_tfrec.errors import RunError
from beam_tfrec.storage import paths, retry
from beam_tfrec.storage.clients import local, store_of
from beam_tfrec.storage.store import Child, Stat, Store, TooLarge
from beam_tfrec.storage.write_behind import WrittenBehind

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

T = TypeVar("T")

_REMOTE_BUFFER_BYTES = 8 << 20


def _attempt(verb: str, path: str, action: Callable[[Store], T], repeat: bool = True) -> T:
    store = store_of(path)
    return retry.retried(store, verb, path, partial(action, store), repeat)


def stat(path: str) -> Stat | None:
    """The size and stamp of a file, or None if there is no such file."""
    try:
        return _attempt("look up", path, lambda store: store.stat(path))
    except FileNotFoundError:
        return None


def read_stamped(path: str, limit: int = sys.maxsize) -> tuple[bytes, str]:
    return _attempt("read", path, lambda store: store.read(path, limit))


def read(path: str) -> bytes:
    return read_stamped(path)[0]


def read_range(path: str, offset: int, length: int) -> bytes:
    """Returns `length` bytes from `offset` on, or fewer at the end of the file."""
    return _attempt("read", path, lambda store: store.read_range(path, offset, length))


def read_start(path: str, length: int) -> bytes:
    return _attempt("read", path, lambda store: store.read_start(path, length))


def open_read(path: str) -> io.BufferedReader:
    """A seekable stream of the file's bytes, never decompressed."""
    found = stat(path)
    if found is None:
        raise FileNotFoundError(path)
    if paths.scheme(path):
        return io.BufferedReader(_remote_file(path, found), _REMOTE_BUFFER_BYTES)
    return _attempt("open", path, lambda _: io.BufferedReader(io.FileIO(path), 1 << 16))


def reduce_children(folder: str, reduce: Callable[[Iterator[Child]], T]) -> T:
    """Reduces the children of a folder that is too large to hold as a list.

    The children come in any order, and from the start again after a fault.
    """
    return _attempt("list", folder, lambda store: reduce(store.children(folder)))


def stats_in(folder: str, limit: int | None = None) -> dict[str, Stat]:
    """What `stat` gives for each file directly in a folder, by name, at the cost of a listing."""
    return _attempt("list", folder, lambda store: store.stats_in(folder, limit))


@contextmanager
def create(path: str) -> Iterator[BinaryIO]:
    """A file to write, which appears whole and durable when the block ends, or not at all."""
    scratch = _attempt("create", path, lambda store: store.scratch_path(path))
    try:
        raw = io.FileIO(scratch, "wb") if paths.scheme(path) else WrittenBehind(scratch)
        # Large writes let Linux cache in large pages, which takes a quarter less of its time.
        with io.BufferedWriter(raw, 1 << 21) as file:
            yield file
        repeat = store_of(path).can_repeat_commit
        _attempt("write", path, lambda store: store.commit(scratch, path), repeat)
    except OSError as fault:
        raise retry.failure("write", path, fault) from fault
    finally:
        with suppress(OSError):
            os.unlink(scratch)


def write(path: str, data: bytes) -> None:
    with create(path) as file:
        file.write(data)


def copy(source: str, path: str) -> None:
    """Copies through this process, so the stores may differ, and `source` may change later."""
    with open_read(source) as original, create(path) as file:
        shutil.copyfileobj(original, file)


def clone(source: str, path: str) -> None:
    """Gives a file a second name: by a hard link on a disk, or a copy within a bucket."""
    _attempt("write", path, lambda store: store.clone(source, path))


def swap(path: str, expected: str | None, data: bytes, repeat: bool = True) -> bool:
    """Writes the file if its stamp is still `expected`, and tells whether it now holds `data`.

    Without `repeat`, the first fault is final.
    """
    repeat = repeat and store_of(path).can_repeat_commit
    _attempt("write", path, lambda store: store.swap(path, expected, data), repeat)
    # Reading back also settles a write whose answer was lost.
    with suppress(FileNotFoundError):
        return read(path) == data
    return False


def delete(path: str) -> None:
    _attempt("delete", path, lambda store: store.delete(path))


def withdraw(path: str) -> None:
    """Deletes a file that vouches for others. It cannot come back after they have gone."""
    delete(path)
    if not paths.scheme(path):
        with suppress(FileNotFoundError):
            _attempt("delete", path, lambda _: local.sync(paths.parent(path)), repeat=False)


def link(path: str, target: str) -> None:
    """Points a symbolic link at `target`, where the storage has such links.

    Anything else of that name is someone's own, and stays.
    """
    if not paths.scheme(path) and (os.path.islink(path) or not os.path.lexists(path)):
        with suppress(OSError):
            local.link(path, target)


def remove_empty_folders(folder: str) -> None:
    if not paths.scheme(folder):
        for path, _, _ in os.walk(folder, topdown=False):
            with suppress(OSError):
                os.rmdir(path)


class RangeFile(io.RawIOBase):
    """A file that is read by `read(offset, length)`."""

    def __init__(self, size: int, read: Callable[[int, int], bytes | memoryview]) -> None:
        self._size, self._read, self._position = size, read, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        space = memoryview(buffer)
        length = min(len(space), self._size - self._position)
        data = self._read(self._position, length) if length > 0 else b""
        space[: len(data)] = data
        self._position += len(data)
        return len(data)


def _remote_file(path: str, found: Stat) -> RangeFile:
    """An object read in ranges, so that a broken connection costs one range."""
    requests = itertools.count()

    def read_whole(store: Store) -> bytes:
        with suppress(TooLarge):
            return store.read_as_stored(path, found.size)
        return b""

    def read(offset: int, length: int) -> bytes:
        # Stores give a checksum for a whole object, and none for a range.
        is_whole = length == found.size
        data = _attempt("read", path, read_whole) if is_whole else read_range(path, offset, length)
        ends_a_series = next(requests) and offset + length == found.size
        if len(data) != length or (ends_a_series and stat(path) != found):
            raise RunError(f"{path} was replaced while it was being read. Try again.")
        return data

    return RangeFile(found.size, read)
