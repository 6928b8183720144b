"""Keeps what a local job shuffles on a disk, since Beam's embedded engine holds it in memory.

Each worker appends to a file of its own, and only the places cross the shuffle. The files lie in
the workers' temporary folder, so they outlast a worker that dies, and go with the job.
"""

import os
import threading
import uuid
from typing import NamedTuple

from beam_tfrec.errors import RunError

# A small job never touches the disk.
KEPT_BYTES = 4 << 20


class Spilled(NamedTuple):
    """Where some bytes lie in a worker's temporary file."""

    path: str
    offset: int
    length: int

    def read(self) -> bytes:
        with open(self.path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), self.length, self.offset)


class _File:
    def __init__(self, folder: str) -> None:
        self.path = os.path.join(folder, uuid.uuid4().hex[:8])
        self.file = open(self.path, "wb")  # noqa: SIM115 - it lasts as long as the process
        self.lock = threading.Lock()
        self.kept = 0


_own: _File | None = None


def begin(folder: str) -> None:
    """Lets this process spill into `folder`, which all its fellow workers must be able to read."""
    global _own
    _own = _File(folder)


def put(data: bytes) -> bytes | Spilled:
    if _own is None:
        return data
    with _own.lock:
        if _own.kept + len(data) <= KEPT_BYTES:
            _own.kept += len(data)
            return data
        try:
            offset = _own.file.tell()
            _own.file.write(data)
            _own.file.flush()
        except OSError as error:
            raise RunError(
                f"Could not write {_own.path}: {error.strerror}. A local job keeps its rows there "
                "while it sorts them. Set TMPDIR to a folder with more room."
            ) from None
    return Spilled(_own.path, offset, len(data))
