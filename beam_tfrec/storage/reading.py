"""Reading and listing, where a path may lead into an archive, as in data.zip/cat/1.jpg.

An archive's own path is both a file, which has bytes, and a folder, which has children.
"""

import io
import itertools
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from beam_tfrec.storage import files, paths, staging
from beam_tfrec.storage.store import Child, Stat, TooLarge

if TYPE_CHECKING:
    from beam_tfrec.storage.archives.archive import Archive

T = TypeVar("T")

ARCHIVE_SUFFIX = re.compile(r"\.(?i:zip|tgz|tar(?:\.gz|\.bz2|\.xz)?)(?=/|$)")
# Outside a build. In a bucket, asking whether an archive has changed costs as much as a member.
_TRUSTED_SECONDS = 1
_WHOLE_IN_MEMORY_BYTES = 16 << 20


class _Seen(NamedTuple):
    found: Stat | None
    at: float


class _Known:
    """The archives that one build has met in this process."""

    def __init__(self, area: staging.Area) -> None:
        self.area = area
        self.seen: dict[str, _Seen] = {}
        self.archives: dict[str, Archive] = {}
        self.locks: dict[str, threading.Lock] = {}


_builds: list[_Known] = []
os.register_at_fork(after_in_child=_builds.clear)


def _known() -> _Known:
    area = staging.area()
    known = next((build for build in _builds if build.area == area), None)
    if known is None:
        # Two are kept, since the steps that read a manifest may have another area than the rest.
        _builds[:] = [known := _Known(area), *_builds[:1]]
    return known


def _stat_of_archive(path: str) -> Stat | None:
    """Looks at an archive once in a build. Members' checksums reveal any later change."""
    known = _known()
    seen, lasts = known.seen.get(path), _TRUSTED_SECONDS if paths.scheme(path) else 0
    if seen is None or not (known.area.launch or time.monotonic() - seen.at < lasts):
        seen = known.seen[path] = _Seen(stat(path), time.monotonic())
    return seen.found


def _archive(path: str) -> "Archive | None":
    """Opens the archive at a path. Returns None if a folder is there, or nothing is."""
    if (found := _stat_of_archive(path)) is None:
        return None
    known = _known()
    if path not in known.archives or known.archives[path].found != found:
        from beam_tfrec.storage.archives.archive import Archive, ArchiveAccess

        with known.locks.setdefault(path, threading.Lock()):
            if path not in known.archives or known.archives[path].found != found:
                known.archives[path] = Archive(
                    path, found, ArchiveAccess(stat, open_read, read_range)
                )
    return known.archives[path]


def _within(path: str) -> "tuple[Archive, str] | None":
    """The innermost archive that holds the path, and the path from there."""
    if not ARCHIVE_SUFFIX.search(path):
        return None
    for suffix in reversed(list(ARCHIVE_SUFFIX.finditer(path))):
        outer, inner = path[: suffix.end()], path[suffix.end() + 1 :]
        is_bucket = paths.parent(outer).endswith(":/")
        if outer != path and not is_bucket and (archive := _archive(outer)):
            return archive, inner
    return None


def is_archive(path: str) -> bool:
    """Whether a path has the name of an archive. Any damage shows only when it is read."""
    name = paths.name(path)
    is_named = ARCHIVE_SUFFIX.search(name) and not paths.parent(path).endswith(":/")
    return bool(is_named and _stat_of_archive(path))


def is_in_archive(path: str) -> bool:
    return _within(path) is not None


def stat(path: str) -> Stat | None:
    """The size and stamp of a file, or None if there is no such file."""
    if not (within := _within(path)):
        return files.stat(path)
    member = within[0].find(within[1])
    return member.stat if member else None


def read_stamped(path: str, limit: int = sys.maxsize) -> tuple[bytes, str]:
    if not (within := _within(path)):
        return files.read_stamped(path, limit)
    archive, name = within
    if (member := archive.find(name)) is None:
        raise FileNotFoundError(path)
    if member.size > limit:
        raise TooLarge(member.stat)
    return archive.read(name, member), member.stat.stamp


def read(path: str) -> bytes:
    return read_stamped(path)[0]


def read_range(path: str, offset: int, length: int) -> bytes:
    """Returns `length` bytes from `offset` on, or fewer at the end of the file."""
    if not (within := _within(path)):
        return files.read_range(path, offset, length) if offset else files.read_start(path, length)
    archive, name = within
    if (member := archive.find(name)) is None:
        raise FileNotFoundError(path)
    return archive.read_range(name, member, offset, length)


def open_read(path: str) -> io.BufferedReader:
    """A seekable stream of the file's bytes, never decompressed."""
    if not _within(path):
        return files.open_read(path)
    if (found := stat(path)) is None:
        raise FileNotFoundError(path)
    if found.size <= _WHOLE_IN_MEMORY_BYTES:
        return io.BufferedReader(io.BytesIO(read(path)), min(found.size + 1, 1 << 20))
    return io.BufferedReader(files.RangeFile(found.size, partial(read_range, path)), 1 << 20)


def children(folder: str, limit: int | None = None) -> list[Child]:
    """What is directly in a folder, by name. A missing folder is empty.

    A link to a folder above it is left out, since what that holds does not belong here.
    """
    return reduce_children(folder, lambda listed: sorted(set(itertools.islice(listed, limit))))


def reduce_children(folder: str, reduce: Callable[[Iterator[Child]], T]) -> T:
    """Reduces the children of a folder that is too large to hold as a list.

    The children come in any order, and from the start again after a fault.
    """
    if not (within := _within(f"{folder}/")):
        return files.reduce_children(folder, reduce)
    return reduce(within[0].children(within[1].rstrip("/")))


class HiddenMember(NamedTuple):
    """A member of an archive that a later member of the same name hides."""

    path: str
    differs: bool
    """Whether its bytes differ from those of the later member, which is the one that is read."""


def hidden_members(archive: str) -> list[HiddenMember]:
    found = _archive(archive)
    return (
        [HiddenMember(paths.join(archive, name), differs) for name, differs in found.hidden()]
        if found
        else []
    )


def archive_of(folder: str) -> str | None:
    """The innermost archive that a folder lies in, or is."""
    within = _within(f"{folder}/")
    return within[0].path if within else None


def stats_in(folder: str) -> dict[str, Stat]:
    """What `stat` gives for each file directly in a folder, by name, at the cost of a listing."""
    if not _within(f"{folder}/"):
        return files.stats_in(folder)
    found = {child.name: stat(paths.join(folder, child.name)) for child in children(folder)}
    return {name: stat_found for name, stat_found in found.items() if stat_found}
