"""Tar, plain or compressed: one pass that finds and hashes its members.

`tarfile` takes longer over a header than we take to decode a small image, and ends in silence at a
header that is cut or damaged.
"""

import bz2
import lzma
import posixpath
import re
from collections.abc import Iterator
from io import BufferedIOBase, BufferedReader
from typing import BinaryIO, NamedTuple

import xxhash
from isal import igzip, isal_zlib

from beam_tfrec.storage import segments
from beam_tfrec.storage.archives.members import (
    ArchiveMember,
    MemberLocation,
    MemberNames,
    Unreadable,
    add,
    as_table,
    check_limits,
    clean_name,
)

_BLOCK = 512
_ZEROS = bytes(_BLOCK)
_READ_BYTES = 1 << 20
_LONGEST_EXTENSION = 16 << 20
_MOST_LINKS_IN_A_ROW = 8
_FILES, _HARD_LINK, _SOFT_LINK, _SPARSE = b"0\x007", ord("1"), ord("2"), ord("S")
_EXTENSIONS = {ord("L"): b"path", ord("K"): b"linkpath", ord("x"): b"", ord("g"): b""}
# Manifests are read again by every build, so these stay in the index when the pack is removed.
_TEXT = re.compile(
    rb"\.(?:[ct]sv|txt|jsonl?|ndjson|xml|ya?ml|cls|names|pbtxt|xlsx)(?:\.gz)?$", re.IGNORECASE
)


class Copies(NamedTuple):
    """Where the members of a compressed tar go."""

    pack: segments.Writer
    texts: BinaryIO


class _Header(NamedTuple):
    name: bytes
    type: int
    size: int
    link: bytes


def decompressed(file: BufferedReader) -> BufferedIOBase | None:
    """Returns a stream of the plain tar, or None if the file is not compressed.

    Browsers unzip files and keep their names, so the bytes decide.
    """
    start = file.peek(10)
    if start.startswith(b"\x1f\x8b\x08"):
        unzipped: BufferedIOBase = igzip.IGzipFile(fileobj=file)
        return unzipped
    if re.match(rb"BZh\d1AY", start):
        return bz2.BZ2File(file)
    return lzma.LZMAFile(file) if start.startswith(b"\xfd7zXZ\0") else None


def check_end(file: BufferedReader, size: int) -> None:
    """Refuses a plain tar that is cut, without reading up to the cut."""
    _parse(file.read(_BLOCK), 0)
    file.seek(max(0, size - _BLOCK))
    if file.read(_BLOCK) != _ZEROS:
        raise _cut()
    file.seek(0)


def list_members(
    stream: BufferedIOBase, archive_size: int, copies: Copies | None
) -> dict[bytes, ArchiveMember]:
    members: dict[bytes, ArchiveMember] = {}
    links: dict[bytes, bytes] = {}
    reader = _Reader(stream, archive_size)
    for header in reader.headers():
        name = clean_name(header.name)
        if name and header.type in _FILES and not header.name.endswith(b"/"):
            add(members, name, _take(reader, name, header.size, copies))
            links.pop(name, None)
        elif name and header.type == _HARD_LINK and clean_name(header.link) in members:
            members[name] = members[clean_name(header.link)]
        elif name and header.type in (_HARD_LINK, _SOFT_LINK):
            base = posixpath.dirname(name) if header.type == _SOFT_LINK else b""
            links[name] = posixpath.normpath(posixpath.join(base, header.link))
    if links:
        _follow(links, members, archive_size)
    return members


def _take(reader: "_Reader", name: bytes, size: int, copies: Copies | None) -> ArchiveMember:
    place, offset, copy = MemberLocation.TAR, reader.offset, None
    if copies:
        is_text = _TEXT.search(name)
        place = MemberLocation.INDEX if is_text else MemberLocation.PACK
        copy = copies.texts if is_text else copies.pack
        offset = copy.tell()
    digest = xxhash.xxh3_64()
    for block in reader.blocks(size):
        digest.update(block)
        if copy:
            copy.write(block)
    return ArchiveMember(place, offset, size, size, digest.intdigest())


def _follow(
    links: dict[bytes, bytes], members: dict[bytes, ArchiveMember], archive_size: int
) -> None:
    """Resolves links. A link reaches only what the archive holds, and no folder above itself."""
    known = MemberNames(as_table(members))
    for name, target in links.items():
        for _ in range(_MOST_LINKS_IN_A_ROW):
            target = links.get(target, target)
        if target == b"." or name.startswith(target + b"/"):
            continue
        if known.has_folder(target + b"/"):
            for below in known.below(target + b"/"):
                members[name + below[len(target) :]] = members[below]
            check_limits(len(members), 0, archive_size)
        else:
            members[name] = known.find(target) or ArchiveMember(MemberLocation.NOWHERE, 0, 0, 0, 0)


class _Reader:
    def __init__(self, stream: BufferedIOBase, archive_size: int) -> None:
        self._stream = stream
        self._archive_size = archive_size
        self.offset = 0

    def headers(self) -> Iterator[_Header]:
        """Yields each header, also past an end mark, since tars joined with `cat` have several."""
        count, is_ended = 0, False
        extended: dict[bytes, bytes] = {}
        while block := self._read(_BLOCK):
            check_limits(count, self.offset, self._archive_size)
            if is_ended := not block.strip(b"\0"):
                continue
            header = _parse(block, self.offset - len(block))
            if header.type not in _EXTENSIONS:
                header, extended, count = _extended(header, extended), {}, count + 1
            end = self.offset + -(-header.size // _BLOCK) * _BLOCK
            check_limits(count, end, self._archive_size)
            if header.type in _EXTENSIONS:
                extended |= self._extension(header)
            else:
                yield header
            for _ in self.blocks(end - self.offset):
                pass
        if not is_ended:
            raise _cut()

    def _extension(self, header: _Header) -> dict[bytes, bytes]:
        if header.size > _LONGEST_EXTENSION:
            raise _damaged(self.offset)
        data = b"".join(self.blocks(header.size))
        if key := _EXTENSIONS[header.type]:
            return {key: _text(data)}
        fields, start = {}, 0
        while start < len(data) and data[start]:
            length = data[start : start + 20].partition(b" ")[0]
            if not length.isdigit() or int(length) <= len(length):
                raise _damaged(self.offset)
            key, _, value = data[start + len(length) + 1 : start + int(length) - 1].partition(b"=")
            fields[key], start = value, start + int(length)
        return fields

    def blocks(self, size: int) -> Iterator[bytes]:
        while size:
            if not (block := self._read(min(size, _READ_BYTES))):
                raise _cut()
            size -= len(block)
            yield block

    def _read(self, size: int) -> bytes:
        try:
            data = self._stream.read(size)
        except EOFError:
            raise _cut() from None
        except (isal_zlib.error, lzma.LZMAError, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise Unreadable(f"the archive is damaged ({error}). Copy it again.") from None
        self.offset += len(data)
        return data


def _parse(block: bytes, offset: int) -> _Header:
    if block == _ZEROS:
        return _Header(b"", 0, 0, b"")
    if offset and len(block) < _BLOCK:
        raise _cut()
    try:
        # The sum is taken with its own field as spaces.
        if _number(block[148:156]) != sum(block.translate(None, b"\0")) - sum(block[148:156]) + 256:
            raise ValueError
        kind, size = block[156], _number(block[124:136])
    except (ValueError, IndexError):
        raise _damaged(offset) from None
    name = _text(block[:100])
    if block[257:263] == b"ustar\0" and block[345]:
        name = _text(block[345:500]) + b"/" + name
    return _Header(name, kind, 0 if kind in b"123456" else size, _text(block[157:257]))


def _extended(header: _Header, fields: dict[bytes, bytes]) -> _Header:
    if header.type == _SPARSE or any(key.startswith(b"GNU.sparse") for key in fields):
        raise Unreadable("it holds a sparse file, which cannot be read. Make it without --sparse.")
    if not fields:
        return header
    size = fields.get(b"size", b"")
    return _Header(
        fields.get(b"path", header.name),
        header.type,
        int(size) if size.isdigit() and len(size) < 20 else header.size,
        fields.get(b"linkpath", header.link),
    )


def _number(field: bytes) -> int:
    """Reads a header's number, which is octal, or binary from 8 GiB on."""
    if field[0] == 0x80:
        return int.from_bytes(field[1:])
    if (number := int(_text(field).strip() or b"0", 8)) < 0:
        raise ValueError
    return number


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _cut() -> Unreadable:
    return Unreadable("the archive is cut short. Copy or download it again.")


def _damaged(offset: int) -> Unreadable:
    if not offset:
        return Unreadable("this is not a zip or tar file. It may be the error page of a download.")
    return Unreadable(f"the archive is damaged at offset {offset:,}. Copy or download it again.")
