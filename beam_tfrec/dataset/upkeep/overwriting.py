"""The files that a command is told to write. None replaces a file that it did not write."""

from beam_tfrec import storage
from beam_tfrec.dataset_format import layout
from beam_tfrec.errors import UsageError
from beam_tfrec.storage import local, paths

_START_BYTES = 1 << 16


def writable(given: paths.PathLike, option: str, *marks: bytes) -> str:
    """Returns the absolute path, or raises UsageError if a file of someone else is there.

    A file that `option` wrote is known by the `marks`, which all occur near its start.
    """
    path = paths.absolute(given)
    if not paths.scheme(path) and (other := local.what_is_at(path)):
        raise UsageError(f"{option}: {path} is {other}. Give the name of a file.")
    if not (found := storage.stat(path)):
        return path
    folder = paths.parent(paths.real(path))
    if any(layout.has_row_tables(parent) for parent in (folder, folder.removesuffix("/meta"))):
        raise UsageError(f"{option}: {path} is part of a version, which never changes.")
    start = storage.read_range(path, 0, _START_BYTES) if found.size else b""
    if start and not all(mark in start for mark in marks):
        raise UsageError(
            f"{option}: {path} exists, and {option} did not write it. Give another name, or "
            "remove it."
        )
    return path
