"""Lets the disk store a long file while the cores make more of it, so its last sync is short."""

import ctypes
import io
import os
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_EVERY_BYTES = 4 << 20
_SYNC_FILE_RANGE_WRITE = 2


class WrittenBehind(io.FileIO):
    """A new file. It must still be synced once it is closed."""

    def __init__(self, path: str) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._last: Future[None] | None = None
        self._waiting_bytes = 0
        super().__init__(path, "wb")

    def write(self, data: "ReadableBuffer") -> int:
        written = super().write(data)
        self._waiting_bytes += written
        if self._waiting_bytes > _EVERY_BYTES and (not self._last or self._last.done()):
            self._finish_last()
            self._last, self._waiting_bytes = self._thread.submit(_send, self.fileno()), 0
        return written

    def close(self) -> None:
        try:
            self._finish_last()
        finally:
            self._thread.shutdown()
            super().close()

    def _finish_last(self) -> None:
        """Raises the last sync's fault. Linux reports lost data once, so later syncs would pass."""
        last, self._last = self._last, None
        if last:
            last.result()


def _send(descriptor: int) -> None:
    # A disk has a device of its own. A mounted bucket has none, and uploads all at every sync.
    if os.major(os.fstat(descriptor).st_dev):
        os.fsync(descriptor)
    elif sys.platform == "linux":
        start, whole = ctypes.CDLL(None).sync_file_range, ctypes.c_int64(0)
        start(descriptor, whole, whole, _SYNC_FILE_RANGE_WRITE)
