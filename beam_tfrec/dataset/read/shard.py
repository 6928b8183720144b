"""Reads records of one shard by their numbers, and checks that each belongs to its version."""

import collections
import io
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from beam_tfrec import storage
from beam_tfrec.dataset.read.cache import BLOCK_BYTES, Cache
from beam_tfrec.dataset.read.listing import Listing, packed_listing
from beam_tfrec.dataset_format.metadata import Shard, Version, read_version
from beam_tfrec.dataset_format.table import Entry, read_table
from beam_tfrec.errors import DataError
from beam_tfrec.images.picture import Array
from beam_tfrec.records import framing
from beam_tfrec.records.files import RecordFile, payloads
from beam_tfrec.records.framing import Buffer, Damage
from beam_tfrec.storage import paths
from beam_tfrec.storage.files import RangeFile

_ReadBytes = Callable[[int, int], Buffer]
"""Gives so many bytes of the shard, from an offset."""


class _Sizes(NamedTuple):
    read_bytes: int
    """A longer run takes several reads, so that the first batch need not wait for all of it."""
    gap_bytes: int
    """What is cheaper to read and throw away than to ask again after."""


_ON_A_DISK, _IN_A_BUCKET = _Sizes(256 << 10, 16 << 10), _Sizes(2 << 20, 512 << 10)
_NOT_OF_THIS_VERSION = "a record is not the one that the row table lists."


class Cursor:
    """A place in a compressed shard, which can only move forwards."""

    def __init__(self) -> None:
        self.file: RecordFile | None = None
        self.next_record = 0


class ShardReader:
    """Threads may share it. A fault of the store is retried, and damage is a DataError."""

    def __init__(self, version: Version, shard: Shard, cache: Cache | None) -> None:
        self.shard, self.path, self.cache = shard, version.path(shard.file), cache
        self._version = version
        self.is_compressed = version.metadata.compression != "none"
        self.is_remote = bool(paths.scheme(self.path))
        self._listing: Listing | None = None
        self._locks: dict[int, threading.Lock] = {}
        """By process, since a fork may find one held."""

    @property
    def listing(self) -> Listing:
        if self._listing is None:
            with self._locks.setdefault(os.getpid(), threading.Lock()), self._naming_a_rebuild():
                if self._listing is None:
                    load = partial(packed_listing, self._version, self.shard)
                    packed = self.cache.listing(self.shard, load) if self.cache else load()
                    self._listing = Listing.of(packed)
        return self._listing

    def entries(self) -> Iterator[Entry]:
        table = self._version.table_path(self.shard)
        with self._naming_a_rebuild():
            entries = read_table(table, self.shard.table_digest)
            yield from (entry for entry in entries if not entry.reject)

    def lengths(self, numbers: Array) -> Array:
        """The bytes of each of these records, before any compression."""
        offsets = self.listing.offsets
        return np.asarray(offsets[numbers + 1] - offsets[numbers], np.int64)

    def cuts(self, numbers: Array) -> Array:
        """Where to part these ascending numbers, so that each part is one read of a fair size."""
        read_bytes, gap_bytes = _IN_A_BUCKET if self.is_remote or self.cache else _ON_A_DISK
        starts = self.listing.offsets[numbers].astype(np.int64)
        is_far = np.diff(starts) - self.lengths(numbers[:-1]) > gap_bytes
        run_starts = np.maximum.accumulate(np.where(np.append(True, is_far), starts, 0))
        requests = (starts - run_starts) // read_bytes
        return np.flatnonzero(is_far | (np.diff(requests) != 0)) + 1

    def read(self, numbers: Array, cursor: Cursor | None = None) -> list[bytes]:
        """The payloads of these ascending records. A `cursor` saves inflating from the start."""
        read: Callable[[_ReadBytes], list[bytes]] = partial(self._cut_out, numbers)
        if self.is_compressed:
            read = partial(self._inflate, numbers, cursor or Cursor())
        with suppress(Damage, FileNotFoundError):
            if self.cache:
                return read(partial(self.cache.read, self.path, self.shard))
            return read(self._stored_bytes)
        if self.cache:
            self.cache.forget(self.shard)
        # Reading the whole file names the record and the fault. If it passes, the bytes were
        # damaged on their way, or the reader of a spoilt copy has put them into the cache.
        with self._naming_a_rebuild():
            collections.deque(payloads(self.path, self.shard.records, self.shard.digest), 0)
        try:
            return read(self._stored_bytes)
        except (Damage, FileNotFoundError) as damage:
            raise DataError(f"{self.path} reads differently each time: {damage}") from None

    @contextmanager
    def _naming_a_rebuild(self) -> Iterator[None]:
        """What looks like damage may be a sound dataset that has taken this one's place."""
        try:
            yield
        except DataError as error:
            if not _is_replaced(self._version):
                raise
            raise DataError(
                f"{self._version.folder} was built again after it was opened, and holds other "
                f"records now. Open it again. {error}"
            ) from None

    def _stored_bytes(self, offset: int, length: int) -> Buffer:
        # One byte more shows a file that is longer than it should be.
        is_last = offset + length == self.shard.size
        data = storage.read_range(self.path, offset, length + 1 if is_last else length)
        if len(data) != length:
            raise Damage(f"the shard should have {self.shard.size} bytes.")
        return data

    def _cut_out(self, numbers: Array, read_bytes: _ReadBytes) -> list[bytes]:
        offsets, crcs = self.listing
        starts, stops = offsets[numbers].tolist(), offsets[numbers + 1].tolist()
        first = starts[0]
        data = memoryview(read_bytes(first, stops[-1] - first))
        frames = [
            data[start - first : stop - first] for start, stop in zip(starts, stops, strict=True)
        ]
        if b"".join([frame[-4:] for frame in frames]) != crcs[numbers].tobytes():
            raise Damage(_NOT_OF_THIS_VERSION)
        return list(map(framing.payload_of, frames))

    def _inflate(self, numbers: Array, cursor: Cursor, read_bytes: _ReadBytes) -> list[bytes]:
        offsets, crcs = self.listing.offsets[numbers].tolist(), self.listing.crcs[numbers].tolist()
        # Taken out meanwhile, so that a cursor that met a fault starts afresh.
        file, cursor.file = cursor.file, None
        if file is None or cursor.next_record > numbers[0]:
            file = RecordFile(
                io.BufferedReader(RangeFile(self.shard.size, read_bytes), BLOCK_BYTES)
            )
            cursor.next_record = 0
        found: list[bytes] = []
        frame = None
        for offset, crc in zip(offsets, crcs, strict=True):
            # The same record may be asked for twice in a row.
            if frame is None or frame.offset != offset:
                frame = file.frame_at(offset)
            if frame.fault or frame.stored_crc != crc:
                raise Damage(frame.fault or _NOT_OF_THIS_VERSION)
            found.append(frame.payload)
        cursor.next_record = int(numbers[-1]) + 1
        if cursor.next_record < self.shard.records:
            cursor.file = file
        elif next(file.frames(), None):
            raise Damage("the shard has too many records.")
        return found


def _is_replaced(version: Version) -> bool:
    try:
        return read_version(version.folder).metadata.run != version.metadata.run
    except DataError:
        return False
