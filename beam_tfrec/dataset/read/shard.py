"""Reads records of one shard by their numbers, from any store, and checks each one."""

import collections
import io
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple, TypeVar

import numpy as np

from beam_tfrec import storage
from beam_tfrec.dataset.read.cache import BLOCK_BYTES, Cache
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.metadata import Shard, Version
from beam_tfrec.dataset_format.table import Entry, read_table
from beam_tfrec.errors import DataError
from beam_tfrec.images.picture import Array
from beam_tfrec.records import framing
from beam_tfrec.records.compression import inflated
from beam_tfrec.records.files import payloads
from beam_tfrec.records.framing import Buffer, Damage, Frame
from beam_tfrec.storage import paths
from beam_tfrec.storage.files import RangeFile

T = TypeVar("T")


class _Sizes(NamedTuple):
    read_bytes: int
    """A longer run takes several reads, so that the first batch need not wait for all of it."""
    gap_bytes: int
    """What is cheaper to read and throw away than to ask again after."""


_ON_A_DISK, _IN_A_BUCKET = _Sizes(256 << 10, 16 << 10), _Sizes(2 << 20, 512 << 10)


class Cursor:
    """A place in a compressed shard, which can only move forwards."""

    def __init__(self) -> None:
        self.frames: Iterator[Frame] | None = None
        self.next_record = 0


class ShardReader:
    """Threads may share it. A fault of the store is retried, and damage is a DataError."""

    def __init__(self, version: Version, shard: Shard, cache: Cache | None) -> None:
        self.shard, self.path, self.cache = shard, version.path(shard.file), cache
        self._version = version
        self.is_compressed = version.metadata.compression != "none"
        self.is_remote = bool(paths.scheme(self.path))
        self._offsets: Array | None = None
        self._locks: dict[int, threading.Lock] = {}
        """By process, since a fork may find one held."""

    def entries(self) -> Iterator[Entry]:
        table = self._version.path(layout.table_name(self.shard.file))
        return (entry for entry in read_table(table, self.shard.table_digest) if not entry.reject)

    def cuts(self, numbers: Array) -> Array:
        """Where to part these ascending numbers, so that each part is one read of a fair size."""
        record_bytes = self.shard.size / self.shard.records
        read_bytes, gap_bytes = _IN_A_BUCKET if self.is_remote or self.cache else _ON_A_DISK
        is_far = (np.diff(numbers) - 1) * record_bytes > gap_bytes
        run_firsts = np.maximum.accumulate(np.where(np.append(True, is_far), numbers, 0))
        requests = (numbers - run_firsts) * record_bytes // read_bytes
        return np.flatnonzero(is_far | (np.diff(requests) != 0)) + 1

    def read(self, numbers: Array, cursor: Cursor | None = None) -> list[bytes]:
        """The payloads of these ascending records. A `cursor` saves inflating from the start."""
        if self.is_compressed:
            return self._checked(lambda: self._inflate(numbers, cursor or Cursor()))
        return self._checked(lambda: self._cut_out(numbers))

    def _checked(self, read: Callable[[], T]) -> T:
        with suppress(Damage, FileNotFoundError):
            return read()
        if self.cache:
            self.cache.forget(self.shard)
        # Reading the whole file names the record and the fault. If it passes, the bytes were
        # damaged on their way, or the index is wrong.
        collections.deque(payloads(self.path, self.shard.records, self.shard.digest), 0)
        self._offsets = self._offsets_in_table()
        try:
            return read()
        except (Damage, FileNotFoundError) as damage:
            raise DataError(f"{self.path} reads differently each time: {damage}") from None

    def _bytes(self, offset: int, length: int) -> Buffer:
        if self.cache:
            return self.cache.read(self.path, self.shard, offset, length)
        # One byte more shows a file that is longer than it should be.
        data = storage.read_range(self.path, offset, length + (offset + length == self.shard.size))
        if len(data) != length:
            raise Damage(f"it should have {self.shard.size} bytes.")
        return data

    def _cut_out(self, numbers: Array) -> list[bytes]:
        offsets = self._known_offsets()
        starts, stops = offsets[numbers].tolist(), offsets[numbers + 1].tolist()
        first = starts[0]
        data = memoryview(self._bytes(first, stops[-1] - first))
        return [
            framing.payload_of(data[start - first : stop - first])
            for start, stop in zip(starts, stops, strict=True)
        ]

    def _inflate(self, numbers: Array, cursor: Cursor) -> list[bytes]:
        # Taken out meanwhile, so that a cursor that met a fault starts afresh.
        frames, cursor.frames = cursor.frames, None
        if frames is None or cursor.next_record > numbers[0]:
            file = io.BufferedReader(RangeFile(self.shard.size, self._bytes), BLOCK_BYTES)
            frames = framing.read_frames(inflated(file, self._version.metadata.compression))
            cursor.next_record = 0
        found = []
        for number in numbers.tolist():
            for _ in range(number + 1 - cursor.next_record):
                if (frame := next(frames, None)) is None or frame.fault:
                    raise Damage(frame.fault if frame else "it has too few records.")
            assert frame is not None
            found.append(frame.payload)
            cursor.next_record = number + 1
        if cursor.next_record < self.shard.records:
            cursor.frames = frames
        elif next(frames, None):
            raise Damage("it has too many records.")
        return found

    def _known_offsets(self) -> Array:
        """Where each record starts, and the last one ends."""
        if self._offsets is None:
            with self._locks.setdefault(os.getpid(), threading.Lock()):
                if self._offsets is None:
                    listed = self._offsets_in_index()
                    self._offsets = self._offsets_in_table() if listed is None else listed
        return self._offsets

    def _offsets_in_index(self) -> Array | None:
        """A short cut: the index is a tenth of the row table. Each frame proves its own entry."""
        path = self._version.path(layout.index_name(self.shard.file))
        try:
            text = self.cache.index(path, self.shard) if self.cache else storage.read(path)
            lengths = np.array(text.split()[1::2], np.int64)
        except (FileNotFoundError, ValueError, OverflowError):
            return None
        if len(lengths) != self.shard.records or lengths.sum() != self.shard.size:
            return None
        return _offsets_of(lengths) if lengths.min() >= framing.OVERHEAD_BYTES else None

    def _offsets_in_table(self) -> Array:
        return _offsets_of(np.array([entry.length for entry in self.entries()]))


def _offsets_of(lengths: Array) -> Array:
    offsets = np.append(0, np.cumsum(lengths))
    return offsets.astype(np.min_scalar_type(offsets[-1]))
