"""Zip: `zipfile` reads the directory at its end, and each member is then one range."""

import struct
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from isal import isal_zlib

from beam_tfrec.model.text import is_misread
from beam_tfrec.storage.archives.members import (
    ArchiveMember,
    MemberLocation,
    Unreadable,
    add,
    check_limits,
    clean_name,
)

HEADER = struct.Struct("<4s22xHH")
_LONGEST_HEADER = HEADER.size + 2 * 0xFFFF
_PLACES = {
    zipfile.ZIP_STORED: MemberLocation.ZIP_STORED,
    zipfile.ZIP_DEFLATED: MemberLocation.ZIP_DEFLATED,
}
_IS_ENCRYPTED, _IS_UTF8 = 0x1, 0x800
_UNICODE_PATH = 0x7075
_BLOCK_BYTES = 1 << 20


def list_members(
    file: BinaryIO, archive_size: int, encoding: str | None
) -> dict[bytes, ArchiveMember]:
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
    members: dict[bytes, ArchiveMember] = {}
    for entry, end, text in zip(entries, ends, _names(entries, encoding), strict=False):
        # Some Windows tools write backslashes.
        spelled = text.replace("\\", "/").encode()
        if (name := clean_name(spelled)) and not spelled.endswith(b"/"):
            add(members, name, _member(entry, end))
    return members


def _names(entries: list[zipfile.ZipInfo], encoding: str | None) -> list[str]:
    """Decodes the names. macOS and Linux write unmarked UTF-8, and Windows its own code page."""
    stated = list(map(_stated_name, entries))
    unmarked = (entry for entry, name in zip(entries, stated, strict=True) if name is None)
    written = b"\0".join(entry.orig_filename.encode("cp437") for entry in unmarked)
    if (text := _decoded(written, encoding)) is None:
        raise Unreadable(
            f"the names in the zip file are not in {encoding or 'UTF-8'}. Name their encoding "
            "with --zip-encoding, such as cp932 (Japanese), gbk, cp949, cp866 or cp850."
        )
    decoded = iter(text.split("\0"))
    return [next(decoded) if name is None else name for name in stated]


def _decoded(names: bytes, encoding: str | None) -> str | None:
    with suppress(UnicodeError):
        return names.decode(encoding or "utf-8")
    # The format's own default, which is right for Western names.
    return None if encoding or is_misread(text := names.decode("cp437")) else text


def _stated_name(entry: zipfile.ZipInfo) -> str | None:
    if entry.flag_bits & _IS_UTF8 or entry.orig_filename.isascii():
        return entry.filename
    # Info-ZIP's Unicode Path field, which zipfile reads only from Python 3.12 on.
    start = struct.pack("<BI", 1, isal_zlib.crc32(entry.orig_filename.encode("cp437")))
    extra = entry.extra
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<HH", extra)
        if kind == _UNICODE_PATH and extra[4:9] == start:
            return extra[9 : 4 + length].decode(errors="replace")
        extra = extra[4 + length :]
    return None


def _member(entry: zipfile.ZipInfo, end: int) -> ArchiveMember:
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
    return ArchiveMember(
        _PLACES[entry.compress_type], entry.header_offset, span, entry.file_size, entry.CRC
    )


def header_length(start: bytes) -> int:
    """Raises ValueError, like the functions below, for a member that is damaged."""
    if len(start) < HEADER.size or not start.startswith(b"PK\x03\x04"):
        raise ValueError
    return HEADER.size + int(sum(HEADER.unpack_from(start)[1:]))


def content(member: ArchiveMember, fetched: bytes) -> bytes:
    start = header_length(fetched)
    if member.place == MemberLocation.ZIP_STORED:
        data = fetched[start : start + member.size]
    else:
        data = inflated_start(fetched, member.size + 1)
    if len(data) != member.size or isal_zlib.crc32(data) != member.check:
        raise ValueError
    return data


def inflated_start(fetched: bytes, length: int) -> bytes:
    """Inflates at most `length` bytes, whatever size the zip's directory states."""
    deflated = memoryview(fetched)[header_length(fetched) :]
    try:
        return bytes(isal_zlib.decompressobj(-15).decompress(deflated, length))
    except isal_zlib.error:
        raise ValueError from None


def inflated_blocks(member: ArchiveMember, file: BinaryIO) -> Iterator[bytes]:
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
