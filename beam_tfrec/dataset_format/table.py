"""A shard's row table: for each row, where its record lies and what it was made from."""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from isal import igzip
from msgspec import Struct
from msgspec.structs import astuple, replace

from beam_tfrec import storage
from beam_tfrec.errors import DataError
from beam_tfrec.images.fingerprint import Fingerprint
from beam_tfrec.model import CutFrom, Labels, Rejection
from beam_tfrec.model.plain import Plain
from beam_tfrec.model.secrets import without_secrets
from beam_tfrec.records.compression import Deflater
from beam_tfrec.records.files import Digest

_ENTRIES_IN_A_LINE = 1_000
_BUFFER_BYTES = 1 << 20


class DerivedFrom(NamedTuple):
    """How a derived record, such as a tile or a clip, relates to the row that it was made from."""

    source: str
    """The key of the parent row."""
    piece: str
    """The region of the source that it was made with, until all the regions have been joined."""
    number: int
    total: int
    """How many entries that region has. If fewer are found, the region is made again."""
    cut_from: CutFrom | None = None
    left_out: dict[str, int] | None = None
    """On the first entry alone: the tiles and objects that were not stored, by reason."""


class Entry(Struct, frozen=True, array_like=True, gc=False):
    """One row's line in a row table, stored as a JSON array. New fields go at the end."""

    key: str
    copy: int
    """Above 0 for the repeats that --duplicates keep stores."""
    source_hash: int
    """A hash of the row's files as they were: their paths, and their stamps or checksums."""
    tags_hash: int
    """A hash of the features that come from the manifest alone: key, label, meta."""
    offset: int = 0
    length: int = 0
    """The record's length with its framing, or 0 for a reject."""
    crc: int = 0
    content_length: int = 0
    """The features made from files come first in a record, and take this many bytes."""
    content_hash: int = 0
    image_hash: int = 0
    notes: Sequence[str] = ()
    reject: Rejection | None = None
    label: Labels = None
    """The label as people know it: by name, where a class has one."""
    source: Plain | None = None
    """See `provenance`."""
    fingerprints: Sequence[Fingerprint] = ()
    """One for each image, from a build with --audit."""
    files_hash: int = 0
    """A hash of the files' bytes, or 0. It shows when a file was only touched or moved."""
    revision: int = 1
    """The revision of the rules that made the record: see `provenance.RULES`."""
    unused: Sequence[object] = ()
    """It holds the place of a column that some published tables have."""
    part: DerivedFrom | None = None

    @property
    def row_key(self) -> str:
        return self.part.source if self.part else self.key


_MEMBERS_OF_AN_ENTRY = len(Entry.__struct_fields__)


class TableWriter:
    """Writes a row table. Each line holds many entries, which is far quicker than one."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._deflater = Deflater("gzip", self._data.extend)
        self._entries: list[Entry] = []

    def extend(self, entries: list[Entry]) -> None:
        self._entries += entries
        while len(self._entries) >= _ENTRIES_IN_A_LINE:
            self._end_line()

    def _end_line(self) -> None:
        self._deflater.write(_as_json(self._entries[:_ENTRIES_IN_A_LINE]) + b"\n")
        del self._entries[:_ENTRIES_IN_A_LINE]

    def save(self, path: str) -> str:
        """Writes the table and returns its digest."""
        self._end_line()
        self._deflater.finish()
        storage.write(path, bytes(self._data))
        return str(Digest(bytes(self._data)))


def _as_json(entries: list[Entry]) -> bytes:
    """Uses msgspec, which is five times as fast, unless there is NaN or a name that is no UTF-8."""
    may_hold_nan = [
        entry for entry in entries if type(entry.label) is float or "row" in (entry.source or ())
    ]
    if not may_hold_nan:
        with suppress(UnicodeEncodeError):
            return msgspec.json.Encoder(enc_hook=_plain).encode(entries)
    arrays = list(map(astuple, entries))
    return json.dumps(arrays, separators=(",", ":"), check_circular=False).encode()


def _plain(value: str | float) -> str | float:
    """For subclasses, such as a path that knows how it was spelled, and NumPy's floats."""
    return float(value) if isinstance(value, float) else str(value)


def check_table(path: str, digest: str) -> bytes:
    try:
        data = storage.read(path)
    except FileNotFoundError:
        raise DataError(f"the row table {path} is missing.") from None
    if (found := str(Digest(data))) != digest:
        raise DataError(f"the row table {path} is damaged: expected {digest}, found {found}.")
    return data


def read_table(path: str, digest: str, with_sources: bool = True) -> Iterator[Entry]:
    """Yields a row table's entries. Their sources are most of a table, and reuse needs none."""
    source = Entry.__struct_fields__.index("source")
    for line in table_lines(path, digest):
        for values in json.loads(line):
            if not with_sources:
                values[source] = None
            yield _as_entry(values)


def search_table(path: str, digest: str, may_matter: Callable[[bytes], bool]) -> Iterator[Entry]:
    """Yields at least the entries whose JSON `may_matter`. It is asked about whole lines first."""
    for line in filter(may_matter, table_lines(path, digest)):
        try:
            each = map(bytes, msgspec.json.decode(line, type=list[msgspec.Raw]))
        except msgspec.DecodeError:
            # Only the json module takes NaN, or a name that is not UTF-8.
            yield from map(_as_entry, json.loads(line))
        else:
            yield from map(_as_entry, map(json.loads, filter(may_matter, each)))


def table_lines(path: str, digest: str) -> Iterator[bytes]:
    """Yields a table's lines. Each is a JSON array of many entries."""
    compressed = io.BytesIO(check_table(path, digest))
    with io.BufferedReader(igzip.IGzipFile(fileobj=compressed), _BUFFER_BYTES) as lines:
        yield from lines


def _as_entry(values: list[Any]) -> Entry:
    entry = Entry(*values[:_MEMBERS_OF_AN_ENTRY])
    if entry.part:
        entry = replace(entry, part=DerivedFrom(*entry.part))
    if prints := entry.fingerprints:
        entry = replace(entry, fingerprints=list(map(Fingerprint._make, prints)))
    return replace(entry, reject=Rejection(*entry.reject)) if entry.reject else entry


def with_public_key(entry: Entry) -> Entry:
    """Removes any secret that an early release left in a key, so that it matches today's row."""
    if entry.revision > 1 or "://" not in entry.key:
        return entry
    return replace(entry, key=",".join(map(without_secrets, re.split(",(?=http)", entry.key))))


def index_text(lengths: Iterable[int]) -> bytes:
    """The `offset size` lines that NVIDIA DALI and the tfrecord package read."""
    lines, offset = [], 0
    for length in lengths:
        lines.append(b"%d %d\n" % (offset, length))
        offset += length
    return b"".join(lines)
