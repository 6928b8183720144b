"""Operations on one file, sent to the right store and retried."""

import io
import itertools
import os
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, TypeVar

from beam_tfrec.errors import RunError, UsageError, WriteError
from beam_tfrec.storage import paths
from beam_tfrec.storage.local import LocalStore
from beam_tfrec.storage.store import Child, Stat, Store

T = TypeVar("T")

FIRST_BACKOFF_SECONDS = 0.25
_REMOTE_BUFFER_BYTES = 8 << 20

_local = LocalStore()
_settings: dict[str, Any] = {}
# Making a client takes longer than fetching an image, so a process keeps one for each store.
_clients: dict[str, Store] = {}
_clients_lock = threading.Lock()
os.register_at_fork(after_in_child=_clients.clear)


def configure(settings: Mapping[str, Any]) -> None:
    """Sets how this process reaches S3, from Beam's --s3_* options."""
    with _clients_lock:
        if settings != _settings:
            _settings.clear()
            _settings.update(settings)
            _clients.pop("s3", None)


def _store(path: str) -> Store:
    scheme = paths.scheme(path)
    if not scheme:
        return _local
    with _clients_lock:
        if scheme not in _clients:
            _clients[scheme] = _connect(scheme, path)
        return _clients[scheme]


def _connect(scheme: str, path: str) -> Store:
    try:
        if scheme == "s3":
            from beam_tfrec.storage.s3 import S3Store

            return S3Store(_settings)
        if scheme == "gs":
            from beam_tfrec.storage.gcs import GcsStore

            return GcsStore()
    except ImportError:
        extra = "aws" if scheme == "s3" else "gcp"
        raise UsageError(
            f"{path}: {scheme}:// paths need the {extra} extra. "
            f'Install it: pip install "beam_tfrec[{extra}]"'
        ) from None
    raise UsageError(
        f"{path}: {scheme}:// paths are not supported. Copy the files to a disk, S3 or GCS first."
    )


def _attempt(verb: str, path: str, action: Callable[[Store], T], repeat: bool = True) -> T:
    store = _store(path)
    attempt = 1
    while True:
        try:
            return action(store)
        except FileNotFoundError:
            raise
        except store.faults as fault:
            if attempt == store.attempts or not repeat or not store.is_transient(fault):
                raise _failure(verb, path, fault) from fault
        back_off(attempt)
        attempt += 1


def back_off(attempt: int) -> None:
    time.sleep(FIRST_BACKOFF_SECONDS * 2 ** (attempt - 1) * random.uniform(0.5, 1))


def _failure(verb: str, path: str, fault: Exception) -> RunError:
    kind = WriteError if verb == "write" and not paths.scheme(path) else RunError
    return kind(f"Could not {verb} {path}: {getattr(fault, 'strerror', None) or fault}")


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
    """Fewer than `length` bytes only at the end of the file."""
    return _attempt("read", path, lambda store: store.read_range(path, offset, length))


def open_read(path: str) -> io.BufferedReader:
    """A seekable stream of the file's bytes, never decompressed."""
    found = stat(path)
    if found is None:
        raise FileNotFoundError(path)
    if paths.scheme(path):
        return io.BufferedReader(_RemoteFile(path, found), _REMOTE_BUFFER_BYTES)
    return _attempt("open", path, lambda _: io.BufferedReader(io.FileIO(path), 1 << 16))


def children(folder: str, limit: int | None = None) -> list[Child]:
    """What is directly in a folder, by name. A missing folder is empty."""

    def collect(store: Store) -> list[Child]:
        # Consoles make an object named like the folder itself, which has an empty name here.
        named = (child for child in store.children(folder) if child.name)
        return sorted(set(itertools.islice(named, limit)))

    return _attempt("list", folder, collect)


@contextmanager
def create(path: str) -> Iterator[BinaryIO]:
    """A file to write, which appears whole and durable when the block ends, or not at all."""
    scratch = _attempt("create", path, lambda store: store.scratch_path(path))
    try:
        with open(scratch, "wb", buffering=1 << 18) as file:
            yield file
        repeat = _store(path).can_repeat_commit
        _attempt("write", path, lambda store: store.commit(scratch, path), repeat)
    except OSError as fault:
        raise _failure("write", path, fault) from fault
    finally:
        with suppress(OSError):
            os.unlink(scratch)


def write(path: str, data: bytes) -> None:
    with create(path) as file:
        file.write(data)


def clone(source: str, path: str) -> None:
    """A hard link on a disk, a copy within an object store."""
    _attempt("write", path, lambda store: store.clone(source, path))


def swap(path: str, expected: str | None, data: bytes) -> bool:
    """Writes the file if its stamp is still `expected`, and tells whether it now holds `data`."""
    repeat = _store(path).can_repeat_commit
    _attempt("write", path, lambda store: store.swap(path, expected, data), repeat)
    # Reading back also settles a write whose answer was lost.
    with suppress(FileNotFoundError):
        return read(path) == data
    return False


def delete(path: str) -> None:
    _attempt("delete", path, lambda store: store.delete(path))


def link(path: str, target: str) -> None:
    """Points a symbolic link at `target`, where the storage has such links."""
    if not paths.scheme(path):
        with suppress(OSError):
            _local.link(path, target)


def remove_empty_folders(folder: str) -> None:
    if not paths.scheme(folder):
        for path, _, _ in os.walk(folder, topdown=False):
            with suppress(OSError):
                os.rmdir(path)


class _RemoteFile(io.RawIOBase):
    """An object read in ranges, so that a broken connection costs one range."""

    def __init__(self, path: str, found: Stat) -> None:
        self._path = path
        self._found = found
        self._position = 0
        self._requests = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._found.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._found.size - self._position)
        if length <= 0:
            return 0
        data = read_range(self._path, self._position, length)
        self._position += length
        self._requests += 1
        ends_a_series = self._position == self._found.size and self._requests > 1
        if len(data) != length or (ends_a_series and stat(self._path) != self._found):
            raise RunError(f"{self._path} was replaced while it was being read. Try again.")
        buffer[:length] = data
        return length
