"""Local and mounted disks."""

import errno
import fcntl
import itertools
import os
import shutil
import stat
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from beam_tfrec.errors import UsageError
from beam_tfrec.storage.store import Child, Stat, Store, TooLarge

_NO_SUCH_FILE = {errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP, errno.ENXIO}
_NOT_SUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.ENOLCK}
_STATUS = "@"
_KINDS = {stat.S_IFDIR: "a folder", stat.S_IFIFO: "a named pipe", stat.S_IFSOCK: "a socket"}


class LocalStore(Store):
    """The store for a disk."""

    attempts = 3
    faults = (OSError,)
    # After a failed fsync the kernel may drop the data and let a second fsync succeed.
    can_repeat_commit = False

    def stat(self, path: str) -> Stat:
        try:
            return Stat(*_size_and_stamp(os.stat(path), path))
        except (OSError, ValueError) as error:
            raise _as_missing(error, path) from None

    def read(self, path: str, limit: int) -> tuple[bytes, str]:
        descriptor = _open(path)
        try:
            # Stamped before it is read: a file rewritten meanwhile looks changed next time.
            size, stamp = _size_and_stamp(os.fstat(descriptor), path)
            if size > limit:
                raise TooLarge(Stat(size, stamp))
            return _read_at(descriptor, 0, size), stamp
        finally:
            os.close(descriptor)

    def read_range(self, path: str, offset: int, length: int) -> bytes:
        descriptor = _open(path)
        try:
            return _read_at(descriptor, offset, length)
        finally:
            os.close(descriptor)

    def children(self, folder: str) -> Iterator[Child]:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
            for entry in entries:
                if not entry.is_symlink():
                    yield Child(entry.name, entry.is_dir())
                elif not os.path.isdir(entry.path):
                    yield Child(entry.name, False)
                elif not _leads_up(entry.path):
                    yield Child(entry.name, True)

    def stats_in(self, folder: str, limit: int | None) -> dict[str, Stat]:
        found = {}
        for child in itertools.islice(self.children(folder), limit):
            if not child.is_folder:
                with suppress(FileNotFoundError):
                    found[child.name] = self.stat(os.path.join(folder, child.name))
        return found

    def scratch_path(self, path: str) -> str:
        folder, name = os.path.split(path)
        _make_folder(folder)
        return os.path.join(folder, f".{name}.{uuid.uuid4().hex[:12]}.tmp")

    def commit(self, scratch: str, path: str) -> None:
        _sync(scratch)
        os.replace(scratch, path)
        _sync(os.path.dirname(path))

    def clone(self, source: str, path: str) -> None:
        scratch = self.scratch_path(path)
        try:
            try:
                os.link(source, scratch)
            except OSError:
                shutil.copyfile(source, scratch)
            self.commit(scratch, path)
        finally:
            self.delete(scratch)

    def swap(self, path: str, expected: str | None, data: bytes) -> None:
        scratch = self.scratch_path(path)
        folder = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            try:
                fcntl.flock(folder, fcntl.LOCK_EX)
            except OSError as error:
                if error.errno not in {*_NOT_SUPPORTED, errno.EBADF}:
                    raise
            found = own_stamp(self.stat(path).stamp) if os.path.exists(path) else None
            if found == (expected and own_stamp(expected)):
                with open(scratch, "wb") as file:
                    file.write(data)
                self.commit(scratch, path)
        finally:
            os.close(folder)
            self.delete(scratch)

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(path)

    def sync(self, folder: str) -> None:
        _sync(folder)

    def link(self, path: str, target: str) -> None:
        scratch = self.scratch_path(path)
        try:
            os.symlink(target, scratch)
            os.replace(scratch, path)
            _sync(os.path.dirname(path))
        finally:
            self.delete(scratch)


def what_is_at(path: str) -> str | None:
    """Says what has this name in place of a regular file, such as "a named pipe", if any."""
    try:
        kind = stat.S_IFMT(os.stat(path).st_mode)
    except (OSError, ValueError):
        return "a broken link" if os.path.islink(path) else None
    return None if kind == stat.S_IFREG else _KINDS.get(kind, "a device")


def _leads_up(link: str) -> bool:
    """Whether a link's target holds any folder on the way to the link, through other links too."""
    target = Path(link).resolve()
    return any(above.resolve().is_relative_to(target) for above in Path(link).absolute().parents)


def _open(path: str) -> int:
    try:
        # Without O_NONBLOCK a named pipe would hang the worker.
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except (OSError, ValueError) as error:
        raise _as_missing(error, path) from None


def _read_at(descriptor: int, offset: int, length: int) -> bytes:
    data = os.pread(descriptor, length, offset)
    while len(data) < length:
        if not (more := os.pread(descriptor, length - len(data), offset + len(data))):
            break
        data += more
    return data


def _as_missing(error: OSError | ValueError, path: str) -> Exception:
    if isinstance(error, UnicodeEncodeError) and error.encoding != "utf-8":
        return UsageError(
            f"{path} cannot be opened under this system's {error.encoding} locale. "
            "Set PYTHONUTF8=1, or use a UTF-8 locale."
        )
    if isinstance(error, ValueError) or error.errno in _NO_SUCH_FILE:
        return FileNotFoundError(path)
    return error


def _size_and_stamp(found: os.stat_result, path: str) -> tuple[int, str]:
    """`cp -p` and unzip set a file's time, but no program can set its change time.

    Swapping two folders changes neither time of their files, and only the inode tells.
    """
    if not stat.S_ISREG(found.st_mode):
        raise FileNotFoundError(path)
    size = found.st_size
    return size, f"{size}:{found.st_mtime_ns}{_STATUS}{found.st_ctime_ns}:{found.st_ino}"


def own_stamp(stamp: str) -> str:
    """Drops the change time from a stamp, since each version's link to a shard moves it."""
    return stamp.partition(_STATUS)[0]


def _make_folder(folder: str) -> None:
    if not os.path.isdir(folder):
        _make_folder(os.path.dirname(folder))
        os.makedirs(folder, exist_ok=True)
        _sync(os.path.dirname(folder))


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _NOT_SUPPORTED:
            raise
    finally:
        os.close(descriptor)


def release_pages(path: str) -> None:
    """Drops a synced file from the page cache, so that writing pushes no input out of it."""
    if sys.platform == "linux":
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
