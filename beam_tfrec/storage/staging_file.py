"""The file in which a step keeps bytes for a later step, so that they cross no shuffle."""

import math
import time
from contextlib import ExitStack

from beam_tfrec.storage import files

FULL_BYTES = 256 << 20
"""A file for a bucket is first written whole to the worker's disk, so its size has a bound."""


class StagingFile(ExitStack):
    """A new file, which is stored when it is closed, and dropped if its `with` block raises.

    The caller writes to `stream`, and goes on to another file once this one `is_full`.
    """

    def __init__(self, path: str, most_seconds: float = math.inf) -> None:
        """The file is full after `most_seconds` too, which bounds what a killed build loses."""
        super().__init__()
        self.path = path
        self.stream = self.enter_context(files.create(path))
        self._deadline = time.monotonic() + most_seconds

    @property
    def is_full(self) -> bool:
        return self.stream.tell() > FULL_BYTES or time.monotonic() > self._deadline
