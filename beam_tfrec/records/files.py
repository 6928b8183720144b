"""Writing and reading whole TFRecord files."""

import io
import os
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, BinaryIO, Generic, TypeVar

import google_crc32c
import xxhash

from beam_tfrec import storage
from beam_tfrec.errors import DataError, UsageError
from beam_tfrec.records import framing
from beam_tfrec.records.compression import Deflater, detect, inflated
from beam_tfrec.records.framing import Buffer, Damage, Frame
from beam_tfrec.storage import paths

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

T = TypeVar("T")

JOIN_BELOW_BYTES = 1 << 15


class Digest:
    """The size and hash of a file's bytes as they are stored."""

    def __init__(self, data: bytes = b"") -> None:
        self._hash = xxhash.xxh3_128(data)
        self.size = len(data)

    def update(self, data: Buffer) -> None:
        self._hash.update(data)
        self.size += len(data)

    def __str__(self) -> str:
        return f"xxh3-128:{self._hash.hexdigest()}"


class RecordWriter:
    """Frames records into a file. A record comes in pieces, so that pixels are not copied."""

    def __init__(self, file: BinaryIO, compression: str) -> None:
        self._file = file
        self._deflater = None if compression == "none" else Deflater(compression, self._store)
        self._write = self._deflater.write if self._deflater else self._store
        self.digest = Digest()
        self.records = 0
        self.offset = 0
        """Where the next record starts, before compression."""

    def write(self, pieces: Sequence[Buffer]) -> int:
        """Appends one record and returns its CRC."""
        length = sum(map(len, pieces))
        if length < JOIN_BELOW_BYTES:
            payload = b"".join(pieces)
            crc = framing.masked(google_crc32c.value(payload))
            self._write(b"".join((framing.header(length), payload, framing.footer(crc))))
        else:
            crc = framing.masked_crc(pieces)
            for piece in (framing.header(length), *pieces, framing.footer(crc)):
                self._write(piece)
        self.records += 1
        self.offset += length + framing.OVERHEAD_BYTES
        return crc

    def finish(self) -> None:
        if self._deflater:
            self._deflater.finish()

    def _store(self, data: Buffer) -> None:
        self.digest.update(data)
        self._file.write(data)


class _Digesting(io.RawIOBase):
    def __init__(self, file: io.BufferedReader, digest: Digest) -> None:
        self._file = file
        self._digest = digest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        count = self._file.readinto(buffer)
        self._digest.update(memoryview(buffer)[:count])
        return count


class RecordFile:
    """An open TFRecord file, read forwards. Its compression is known from its bytes."""

    def __init__(self, file: str | io.BufferedReader, digest: Digest | None = None) -> None:
        """`file` is a path, or a stream at its start. `digest` is fed every byte that is read."""
        self._file = storage.open_read(file) if isinstance(file, str) else file
        self.compression = detect(self._file.peek(framing.HEADER_BYTES))
        self._stored = (
            io.BufferedReader(_Digesting(self._file, digest), 1 << 16) if digest else self._file
        )
        self._content = inflated(self._stored, self.compression)
        self.offset = 0

    def __enter__(self) -> "RecordFile":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def drain(self) -> None:
        """Reads to the end, which completes the digest."""
        while self._stored.read(1 << 20):
            pass

    def frames(self) -> Iterator[Frame]:
        return framing.read_frames(self._content)

    def can_reach(self, offset: int) -> bool:
        return self.compression == "none" or offset >= self.offset

    def frame_at(self, offset: int) -> Frame:
        """The record at an offset that `can_reach` allows."""
        if self.compression == "none":
            self._file.seek(offset)
        else:
            while skipped := self._content.read(min(offset - self.offset, 1 << 20)):
                self.offset += len(skipped)
        frame = next(framing.read_frames(self._content, offset), None)
        if frame is None:
            raise Damage(f"the file is cut: it ends before the record at offset {offset}.")
        self.offset = offset + len(frame.payload) + framing.OVERHEAD_BYTES
        return frame


def digest_of(path: str) -> Digest:
    digest = Digest()
    with RecordFile(path, digest) as file:
        file.drain()
    return digest


class SharedIterator(Generic[T]):
    """An iterator that threads can share: each value is handed out once."""

    def __init__(self, values: Iterator[T]) -> None:
        self._values = values
        self._lock = threading.Lock()

    def __iter__(self) -> "SharedIterator[T]":
        return self

    def __next__(self) -> T:
        with self._lock:
            return next(self._values)


def _missing(path: str) -> DataError:
    return DataError(f"{path} is missing. If its version was pruned, open the dataset again.")


def payloads(path: str, records: int | None = None, digest: str | None = None) -> Iterator[bytes]:
    """A file's records in order. Raises DataError unless it is whole, and is as it is described.

    Only `records` can reveal a file that was cut between two records.
    """
    count, found = 0, Digest() if digest else None
    try:
        with RecordFile(path, found) as file:
            for frame in file.frames():
                if frame.stored_crc != frame.actual_crc:
                    raise Damage(frame.fault)
                if records is None or count < records:
                    yield frame.payload
                count += 1
            file.drain()
    except FileNotFoundError:
        raise _missing(path) from None
    except Damage as damage:
        raise DataError(f"{path}, record {count}: {damage}") from None
    if records not in (None, count):
        raise DataError(f"{path}: expected {records} records, found {count}.")
    if digest and digest != str(found):
        raise DataError(f"{path}: expected the digest {digest}, found {found}.")


def read_frame(path: str, offset: int, length: int) -> Frame:
    """Reads one record of an uncompressed file in one request. Raises Damage."""
    data = storage.read_range(path, offset, length)
    frame = next(framing.read_frames(io.BytesIO(data), offset), None)
    if frame is None:
        raise Damage("the file is cut before this record.")
    return frame


class RecordCursor(threading.local):
    """Reads single records by their offsets. A walk forwards through a file reads it once.

    Each thread keeps up to `most_open_files` of its own, the ones that it used last.
    """

    def __init__(self, most_open_files: int = 1) -> None:
        self._most_open_files = most_open_files
        # By process too: a fork must not move the file position that it shares with its parent.
        self._open: dict[tuple[str, int], RecordFile] = {}

    def position(self, path: str) -> int | None:
        """The offset at which the cursor stands in a file, or None if that file is not open."""
        file = self._open.get((path, os.getpid()))
        return file.offset if file else None

    def frame(self, path: str, offset: int) -> Frame:
        """Raises Damage or FileNotFoundError. The caller checks the frame's CRC."""
        owner = path, os.getpid()
        # It is taken out meanwhile, so that a file which met a fault is opened afresh.
        file = self._open.pop(owner, None)
        if file and not file.can_reach(offset):
            file.close()
            file = None
        if file is None:
            if len(self._open) == self._most_open_files:
                self._open.pop(next(iter(self._open))).close()
            file = RecordFile(path)
        try:
            frame = file.frame_at(offset)
        except BaseException:
            file.close()
            raise
        self._open[owner] = file
        return frame

    def payload(self, path: str, offset: int, number: int | str) -> bytes:
        """Returns the checked bytes of a record, or raises a DataError that names its `number`."""
        try:
            frame = self.frame(path, offset)
            if frame.fault:
                raise Damage(frame.fault)
        except FileNotFoundError:
            raise _missing(path) from None
        except Damage as damage:
            raise DataError(f"{path}, record {number}: {damage}") from None
        return frame.payload

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


def read_records(path: paths.PathLike) -> Iterator[bytes]:
    """Reads the records of a TFRecord file from any tool, without TensorFlow.

    Args:
        path: The file, on a disk or in a bucket. It may be compressed.

    Returns:
        An iterator over the bytes of each record. Threads may share it.

    Raises:
        DataError: While iterating, if the file is cut short or a record fails either of its CRCs.
        UsageError: There is no such file.

    Examples:
        >>> sizes = [len(record) for record in beam_tfrec.read_records("any.tfrecord")]
    """
    file = paths.absolute(path)
    if storage.stat(file) is None:
        raise UsageError(f"There is no file {file}.")
    return SharedIterator(payloads(file))
