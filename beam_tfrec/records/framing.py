"""A record on disk: its length, the length's CRC, the payload, the payload's CRC."""

import functools
import struct
from collections.abc import Iterator, Sequence
from typing import Protocol

import google_crc32c
from msgspec import Struct

Buffer = bytes | memoryview

HEADER_BYTES = 12
OVERHEAD_BYTES = 16
_LENGTH = struct.Struct("<Q")
_HEADER = struct.Struct("<QI")
_CRC = struct.Struct("<I")
# A length is trusted only this far ahead of the bytes that back it.
_READ_STEP = 64 << 20


class Readable(Protocol):
    """Anything from which bytes can be read in order."""

    def read(self, size: int, /) -> bytes: ...


class Damage(Exception):
    """The stream cannot be followed past this point."""


class Frame(Struct, gc=False):
    """One record as a TFRecord file holds it, with its CRCs."""

    offset: int
    payload: bytes
    stored_crc: int
    actual_crc: int

    @property
    def fault(self) -> str | None:
        if self.stored_crc == self.actual_crc:
            return None
        return (
            f"the record at offset {self.offset} is damaged: its CRC should be "
            f"{self.stored_crc:08x}, but its bytes give {self.actual_crc:08x}."
        )


def masked_crc(pieces: Sequence[Buffer]) -> int:
    crc = 0
    for piece in pieces:
        crc = google_crc32c.extend(crc, piece)
    return masked(crc)


def masked(crc: int) -> int:
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


@functools.lru_cache(maxsize=4096)
def header(length: int) -> bytes:
    return _HEADER.pack(length, masked_crc((_LENGTH.pack(length),)))


footer = _CRC.pack


def is_header(data: bytes) -> bool:
    return len(data) == HEADER_BYTES and header(_LENGTH.unpack_from(data)[0]) == data


def read_frames(stream: Readable, offset: int = 0) -> Iterator[Frame]:
    """The records of a stream that stands at `offset`. Callers check each frame's `fault`."""
    while head := stream.read(HEADER_BYTES):
        if len(head) < HEADER_BYTES:
            raise Damage(
                f"the file is cut at offset {offset + len(head)}, inside the header of a record."
            )
        length, stored = _HEADER.unpack(head)
        if head != header(length):
            actual = masked_crc((head[:8],))
            doubt = "" if offset else " This may not be a TFRecord file."
            raise Damage(
                f"the length field at offset {offset} is damaged: its CRC should be {stored:08x}, "
                f"but its bytes give {actual:08x}.{doubt}"
            )
        if length >= 1 << 31:
            raise Damage(f"the record at offset {offset} claims {length} bytes, over 2 GiB.")
        payload = stream.read(length) if length <= _READ_STEP else _read_in_steps(stream, length)
        tail = stream.read(4)
        if len(tail) < 4:
            end = offset + HEADER_BYTES + len(payload) + len(tail)
            raise Damage(
                f"the file is cut at offset {end}: the record at offset {offset} "
                f"should end at {offset + length + OVERHEAD_BYTES}."
            )
        yield Frame(offset, payload, _CRC.unpack(tail)[0], masked(google_crc32c.value(payload)))
        offset += length + OVERHEAD_BYTES


def payload_of(frame: memoryview) -> bytes:
    """Of exactly one record. Raises Damage."""
    payload = bytes(frame[HEADER_BYTES:-4])
    crc = footer(masked(google_crc32c.value(payload)))
    if frame[:HEADER_BYTES] != header(len(payload)) or frame[-4:] != crc:
        raise Damage("a record does not match its CRCs.")
    return payload


def _read_in_steps(stream: Readable, length: int) -> bytes:
    parts = []
    while length and (part := stream.read(min(length, _READ_STEP))):
        parts.append(part)
        length -= len(part)
    return b"".join(parts)
