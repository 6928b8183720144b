"""Zip: `zipfile` reads the directory at its end, and each member is then one range."""

import struct
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from isal import isal_zlib

from beam_tfrec.storage.archives.members import (
    Member,
    Place,
    Unreadable,
    add,
    check_limits,
    clean_name,
)

HEADER = struct.Struct("<4s22xHH")
_LONGEST_HEADER = HEADER.size + 2 * 0xFFFF
_PLACES = {zipfile.ZIP_STORED: Place.ZIP_STORED, zipfile.ZIP_DEFLATED: Place.ZIP_DEFLATED}
_IS_ENCRYPTED, _IS_UTF8 = 0x1, 0x800
_BLOCK_BYTES = 1 << 20


def list_members(file: BinaryIO, archive_size: int) -> dict[bytes, Member]:
    try:
        entries = zipfile.ZipFile(file).infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error) as error:
        raise Unreadable(
            f"the zip file is cut or damaged, or is one part of several ({error}). "
            "Copy or download it again."
        ) from None
    check_limits(len(entries), sum(entry.file_size for entry in entries), archive_size)
    entries.sort(key=lambda entry: entry.header_offset)
    ends = [entry.header_offset for entry in entries[1:]] + [archive_size]
    members: dict[bytes, Member] = {}
    for entry, end in zip(entries, ends, strict=False):
        spelled = _name_of(entry)
        if (name := clean_name(spelled)) and not spelled.endswith(b"/"):
            add(members, name, _member(entry, end))
    return members


def _name_of(entry: zipfile.ZipInfo) -> bytes:
    """macOS and Linux write UTF-8 without saying so, and some Windows tools write backslashes."""
    name = entry.filename
    if not entry.flag_bits & _IS_UTF8 and not name.isascii():
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/").encode()


def _member(entry: zipfile.ZipInfo, end: int) -> Member:
    if entry.flag_bits & _IS_ENCRYPTED:
        raise Unreadable("the zip file is encrypted. Unpack it with its password first.")
    if entry.compress_type not in _PLACES:
        method = zipfile.compressor_names.get(entry.compress_type, entry.compress_type)  # type: ignore[attr-defined]
        raise Unreadable(
            f"the zip file is compressed with method {method}, and only deflate is read. "
            "Unpack it first."
        )
    room = end - entry.header_offset
    if entry.header_offset < 0 or room < HEADER.size + entry.compress_size:
        raise Unreadable("the zip file is damaged: its members overlap. Copy or download it again.")
    span = min(room, _LONGEST_HEADER + entry.compress_size)
    return Member(
        _PLACES[entry.compress_type], entry.header_offset, span, entry.file_size, entry.CRC
    )


def header_length(start: bytes) -> int:
    """Raises ValueError, like the functions below, for a member that is damaged."""
    if len(start) < HEADER.size or not start.startswith(b"PK\x03\x04"):
        raise ValueError
    return HEADER.size + int(sum(HEADER.unpack_from(start)[1:]))


def content(member: Member, fetched: bytes) -> bytes:
    start = header_length(fetched)
    if member.place == Place.ZIP_STORED:
        data = fetched[start : start + member.size]
    else:
        data = inflated_start(fetched, member.size + 1)
    if len(data) != member.size or isal_zlib.crc32(data) != member.check:
        raise ValueError
    return data


def inflated_start(fetched: bytes, length: int) -> bytes:
    """It stops at `length`, whatever the directory said of the size."""
    deflated = memoryview(fetched)[header_length(fetched) :]
    try:
        return bytes(isal_zlib.decompressobj(-15).decompress(deflated, length))
    except isal_zlib.error:
        raise ValueError from None


def inflated_blocks(member: Member, file: BinaryIO) -> Iterator[bytes]:
    file.seek(member.offset)
    file.seek(member.offset + header_length(file.read(HEADER.size)))
    inflater, size, crc = isal_zlib.decompressobj(-15), 0, 0
    while not inflater.eof:
        data = inflater.unconsumed_tail or file.read(_BLOCK_BYTES)
        try:
            block = inflater.decompress(data, _BLOCK_BYTES)
        except isal_zlib.error:
            raise ValueError from None
        size, crc = size + len(block), isal_zlib.crc32(block, crc)
        if size > member.size or not (data or block):
            raise ValueError
        yield block
    if (size, crc) != (member.size, member.check):
        raise ValueError
