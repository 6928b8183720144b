"""What an archive holds, in a table that is small and can be searched without being parsed."""

import bisect
import enum
import itertools
import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from beam_tfrec.errors import UsageError
from beam_tfrec.limits import FREE_EXPANSION_BYTES, MAX_EXPANSION, MAX_MEMBERS
from beam_tfrec.storage.store import Child, Stat

_COUNT = struct.Struct("<Q")
_HIDDEN = b"\0"
_MEMBER = struct.Struct("<BQQQQ")


class MemberLocation(enum.IntEnum):
    """Where and how the bytes of an archive's member are stored."""

    TAR = 0
    ZIP_STORED = 1
    ZIP_DEFLATED = 2
    PACK = 3
    INDEX = 4
    NOWHERE = 5
    """A link to something that the archive does not hold."""


class ArchiveMember(NamedTuple):
    """One file in an archive."""

    place: int
    offset: int
    span: int
    """How many bytes to fetch. In a zip they start with the member's own header."""
    size: int
    check: int
    """A zip's CRC-32, or our XXH3 of a tar's member."""

    @property
    def stat(self) -> Stat:
        """Stamps a member by its content, so that it stays unchanged in an archive made anew."""
        return Stat(self.size, f"{self.size}:{self.check:x}")


class Unreadable(Exception):
    """Why a whole archive is refused, as the end of a sentence that starts with its path."""


class DamagedMember(UsageError):
    """A member cannot be read. An image becomes a reject, and a manifest ends the build."""

    why = "its bytes do not match the archive's checksum. Copy or download the archive again."


def clean_name(name: bytes) -> bytes:
    """Returns the path at which unpacking would put a member, or nothing if it is ignored."""
    parts = [part for part in name.split(b"/") if part not in (b"", b".", b"..")]
    return b"" if b"__MACOSX" in parts else b"/".join(parts)


def add(members: dict[bytes, ArchiveMember], name: bytes, member: ArchiveMember) -> None:
    """Adds a member. An earlier one of that name stays, under a name that no path can have."""
    if name in members:
        members[b"%s%s%d" % (name, _HIDDEN, len(members))] = members[name]
    members[name] = member


def check_limits(members: int, size: int, archive_size: int) -> None:
    if members > MAX_MEMBERS:
        raise Unreadable(f"it has over {MAX_MEMBERS:,} members, which is the limit. Split it.")
    if size > FREE_EXPANSION_BYTES + MAX_EXPANSION * archive_size:
        raise Unreadable(
            f"its {archive_size:,} bytes expand to {size:,} or more, past the limit of "
            f"{MAX_EXPANSION} times its size. If you trust it, unpack it and give the folder."
        )


def as_table(members: Mapping[bytes, ArchiveMember]) -> bytes:
    """Returns a count, where each name ends, the members and the names, in order of name."""
    names, ends, end = sorted(members), bytearray(_COUNT.pack(0)), 0
    for name in names:
        ends += _COUNT.pack(end := end + len(name))
    rows = b"".join(_MEMBER.pack(*members[name]) for name in names)
    return b"".join([_COUNT.pack(len(names)), ends, rows, *names])


class MemberNames:
    """The sorted names of an archive's members. A folder is a prefix, with its last slash."""

    def __init__(self, table: bytes) -> None:
        self._table = table
        self._count: int = _COUNT.unpack_from(table)[0]
        self._rows = _COUNT.size * (self._count + 2)
        self._names = self._rows + _MEMBER.size * self._count
        self._ends = memoryview(table)[_COUNT.size : self._rows].cast("Q")

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> bytes:
        return self._table[self._names + self._ends[index] : self._names + self._ends[index + 1]]

    def find(self, name: bytes) -> ArchiveMember | None:
        index = bisect.bisect_left(self, name)
        if index == self._count or self[index] != name:
            return None
        return ArchiveMember(*_MEMBER.unpack_from(self._table, self._rows + _MEMBER.size * index))

    def hidden(self) -> Iterator[tuple[bytes, bool]]:
        """The name of each member that a later one hides, and whether their bytes differ."""
        if self._table.find(_HIDDEN, self._names) <= 0:
            return
        for name in self.below(b""):
            visible, mark, _ = name.partition(_HIDDEN)
            if mark and (earlier := self.find(name)) and (later := self.find(visible)):
                yield visible, earlier.stat != later.stat

    def has_folder(self, prefix: bytes) -> bool:
        index = bisect.bisect_left(self, prefix)
        return index < self._count and self[index].startswith(prefix)

    def below(self, prefix: bytes) -> Iterator[bytes]:
        names = map(self.__getitem__, range(bisect.bisect_left(self, prefix), self._count))
        return itertools.takewhile(lambda name: name.startswith(prefix), names)

    def children(self, prefix: bytes) -> Iterator[Child]:
        index = bisect.bisect_left(self, prefix)
        while index < self._count and (name := self[index]).startswith(prefix):
            child, slash, _ = name[len(prefix) :].partition(b"/")
            if _HIDDEN not in child:
                yield Child(child.decode("utf-8", "surrogateescape"), bool(slash))
            # "0" is the character after "/", so this skips all that the folder holds.
            index = bisect.bisect_left(self, prefix + child + b"0", index) if slash else index + 1
