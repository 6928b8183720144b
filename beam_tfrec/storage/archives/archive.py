"""One archive as it is now: its listing, made once and shared through staging, and its members."""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from beam_tfrec import events
from beam_tfrec.errors import RunError, UsageError
from beam_tfrec.model.splits import split_of_folder
from beam_tfrec.storage import files, indexes, paths, segments, staging
from beam_tfrec.storage.archives import tars, zips
from beam_tfrec.storage.archives.members import (
    ArchiveMember,
    DamagedMember,
    MemberLocation,
    MemberNames,
    Unreadable,
    as_table,
)
from beam_tfrec.storage.store import Child, Stat

# Listing a zip with fewer members takes no longer than saving and loading its index.
_WORTH_AN_INDEX = 10_000
_SNIFFED_BYTES = 4096
# Enough deflated bytes to hold that many, and a header.
_FETCHED_TO_SNIFF = 1 << 18


class ArchiveAccess(NamedTuple):
    """How to reach the archive's own bytes, which may lie in another archive."""

    stat: Callable[[str], Stat | None]
    open: Callable[[str], io.BufferedReader]
    range: Callable[[str, int, int], bytes]


class Archive:
    """A zip or tar file, read as a folder."""

    def __init__(self, path: str, found: Stat, reading: ArchiveAccess) -> None:
        self.path, self.found, self._reading = path, found, reading
        self._area = area = staging.area()
        self._pack, self._index = area.pack(path, found.stamp), area.index_file(path)
        self._owner = indexes.Owner(path, found.stamp, area.recipe + (area.zip_encoding or ""))
        self._members = MemberNames(indexes.load(self._index, self._owner) or self._list())
        self._wrappers = list(self._lone_folders())

    def find(self, name: str) -> ArchiveMember | None:
        member = self._members.find(self._spelled(name))
        return member if member and member.place != MemberLocation.NOWHERE else None

    def children(self, folder: str) -> Iterator[Child]:
        return self._members.children(self._spelled(folder) + b"/" if folder else b"")

    def hidden(self) -> Iterator[tuple[str, bool]]:
        for name, differs in self._members.hidden():
            yield name.decode("utf-8", "surrogateescape"), differs

    def _spelled(self, name: str) -> bytes:
        """Returns a name as stored. A path may leave out folders that wrap the whole archive."""
        spelled = name.encode("utf-8", "surrogateescape")
        if self._wrappers and not spelled.startswith(self._wrappers[0]):
            first = spelled.partition(b"/")[0]
            for wrapper in (b"", *self._wrappers):
                if self._members.find(wrapper + first) or self._members.has_folder(
                    wrapper + first + b"/"
                ):
                    return wrapper + spelled
        return spelled

    def _lone_folders(self) -> Iterator[bytes]:
        prefix = b""
        for _ in range(8):
            shown = (
                child for child in self._members.children(prefix) if not child.name.startswith(".")
            )
            if (only := next(shown, None)) is None or not only.is_folder or next(shown, None):
                return
            # A split's files must not also seem to lie at the top, where they would be read twice.
            is_namesake = paths.name(self.path).startswith(f"{only.name}.")
            if split_of_folder(only.name) and not is_namesake:
                return
            prefix += only.name.encode("utf-8", "surrogateescape") + b"/"
            yield prefix

    def read(self, name: str, member: ArchiveMember) -> bytes:
        with self._checked(name):
            data = self._fetch(member, 0, member.span)
            if member.place in (MemberLocation.ZIP_STORED, MemberLocation.ZIP_DEFLATED):
                return zips.content(member, data)
            if xxh3_64_intdigest(data) != member.check and member.place != MemberLocation.TAR:
                # Our copy is at fault, since the hash was taken from the archive.
                files.delete(self._pack)
                data = self._restaged(member, 0, member.span)
            if xxh3_64_intdigest(data) != member.check:
                raise ValueError
            return data

    def read_range(self, name: str, member: ArchiveMember, offset: int, length: int) -> bytes:
        if (length := min(length, member.size - offset)) <= 0:
            return b""
        with self._checked(name):
            if member.place == MemberLocation.ZIP_STORED:
                offset += zips.header_length(self._fetch(member, 0, zips.HEADER.size))
            if member.place != MemberLocation.ZIP_DEFLATED:
                return self._fetch(member, offset, length)
            if offset + length <= _SNIFFED_BYTES:
                start = self._fetch(member, 0, min(member.span, _FETCHED_TO_SNIFF))
                return zips.inflated_start(start, offset + length)[offset:]
            return self._inflated_range(member, offset, length)

    def _inflated_range(self, member: ArchiveMember, offset: int, length: int) -> bytes:
        """Deflate cannot be sought in, so a member that is read in pieces is staged."""
        pack = self._area.pack(self.path, self.found.stamp, member.offset)
        with suppress(FileNotFoundError):
            return segments.read_range(pack, offset, length)
        with staging.alone(pack):
            with suppress(FileNotFoundError):
                return segments.read_range(pack, offset, length)
            with self._reading.open(self.path) as file, segments.create(pack) as copy:
                for block in zips.inflated_blocks(member, file):
                    copy.write(block)
        return segments.read_range(pack, offset, length)

    def _fetch(self, member: ArchiveMember, offset: int, length: int) -> bytes:
        if member.place not in (MemberLocation.PACK, MemberLocation.INDEX):
            return self._reading.range(self.path, member.offset + offset, length)
        try:
            return self._from_copy(member, offset, length)
        except FileNotFoundError:
            return self._restaged(member, offset, length)

    def _from_copy(self, member: ArchiveMember, offset: int, length: int) -> bytes:
        if member.place == MemberLocation.PACK:
            return segments.read_range(self._pack, member.offset + offset, length)
        return files.read_range(self._index, member.offset + offset, length)

    def _restaged(self, member: ArchiveMember, offset: int, length: int) -> bytes:
        with staging.alone(self._pack):
            with suppress(FileNotFoundError):
                if files.stat(self._pack):
                    return self._from_copy(member, offset, length)
            self._list_tar()
        return self._from_copy(member, offset, length)

    @contextmanager
    def _checked(self, name: str) -> Iterator[None]:
        try:
            yield
        except UsageError:
            raise
        except ValueError:
            self._check_unchanged()
            raise DamagedMember(f"{self.path}/{name}: {DamagedMember.why}") from None

    def _check_unchanged(self) -> None:
        if self._reading.stat(self.path) != self.found:
            raise RunError(f"{self.path} was replaced while it was being read. Try again.")

    def _list(self) -> bytes:
        if self._reading.range(self.path, 0, 4) in (b"PK\x03\x04", b"PK\x05\x06", b"PK\x07\x08"):
            return self._list_zip()
        with staging.alone(self._pack):
            return indexes.load(self._index, self._owner) or self._list_tar()

    def _list_zip(self) -> bytes:
        with self._opened() as file:
            members = zips.list_members(file, self.found.size, self._area.zip_encoding)
        table = as_table(members)
        if len(members) >= _WORTH_AN_INDEX:
            with files.create(self._index) as index:
                indexes.finish(index, self._owner, table)
        return table

    def _list_tar(self) -> bytes:
        """Lists a tar. Its staging file is in place before the index that points into it."""
        with self._opened() as file, ExitStack() as outputs:
            stream, copies = tars.decompressed(file), None
            if stream is None:
                tars.check_end(file, self.found.size)
            index = outputs.enter_context(files.create(self._index))
            if stream:
                copies = tars.Copies(outputs.enter_context(segments.create(self._pack)), index)
            table = as_table(tars.list_members(stream or file, self.found.size, copies))
            self._check_unchanged()
            indexes.finish(index, self._owner, table)
        return table

    @contextmanager
    def _opened(self) -> Iterator[io.BufferedReader]:
        events.emit(events.Activity(f"reading {self.path}"))
        with self._reading.open(self.path) as file:
            try:
                yield file
            except Unreadable as why:
                raise UsageError(f"{self.path}: {why}") from None
