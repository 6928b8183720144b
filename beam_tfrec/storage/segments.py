"""A staged pack of any size, as files of a bounded size.

A file for a bucket is first written whole to the worker's disk, so no input could be staged that
is larger than that disk. The first segment has the pack's own name, and appears last.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

from beam_tfrec.storage import files, staging_file

SEGMENT_BYTES = staging_file.FULL_BYTES


def _name(pack: str, number: int) -> str:
    return f"{pack}.{number}" if number else pack


class Writer:
    """Writes one long staging file as several segments."""

    def __init__(self, pack: str, first: BinaryIO, later: ExitStack) -> None:
        self._pack, self._file, self._later = pack, first, later
        self._size = 0

    def tell(self) -> int:
        return self._size

    def write(self, data: bytes | memoryview, /) -> None:
        rest = memoryview(data).cast("B") if data else memoryview(b"")
        while rest:
            number, used = divmod(self._size, SEGMENT_BYTES)
            if number and not used:
                self._later.close()
                self._file = self._later.enter_context(files.create(_name(self._pack, number)))
            written = self._file.write(rest[: SEGMENT_BYTES - used])
            rest, self._size = rest[written:], self._size + written


@contextmanager
def create(pack: str) -> Iterator[Writer]:
    with files.create(pack) as first, ExitStack() as later:
        yield Writer(pack, first, later)


def read_range(pack: str, offset: int, length: int) -> bytes:
    """The range must lie inside the pack. Raises FileNotFoundError if a segment has gone."""
    parts, end = [], offset + length
    while offset < end:
        number, start = divmod(offset, SEGMENT_BYTES)
        count = min(end - offset, SEGMENT_BYTES - start)
        parts.append(files.read_range(_name(pack, number), start, count))
        offset += count
    return b"".join(parts)
