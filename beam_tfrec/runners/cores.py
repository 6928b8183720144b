"""How many cores each busy local worker may use: all of them, once the others have run dry."""

import mmap
import os

_FILE = "cores"


class CoreShare:
    """One byte, which the launcher writes and its workers read."""

    def __init__(self, folder: str) -> None:
        with open(os.path.join(folder, _FILE), "a+b", buffering=0) as file:
            if not file.tell():
                file.write(b"\x01")
            self._byte = mmap.mmap(file.fileno(), 1)

    def divide(self, workers: int, busy: int) -> None:
        self._byte[0] = min(255, -(-workers // max(1, busy)))

    def get(self) -> int:
        return self._byte[0]
