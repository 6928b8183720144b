"""Where each record of a shard lies, and the CRC that it has in the version that was opened.

A record's own CRCs show only that it is whole. The records of another shard pass them too. The row
table has the CRC of every record, and `dataset.json` has the table's digest, so these tie each
record to its version.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from beam_tfrec.dataset_format.metadata import Shard, Version
from beam_tfrec.dataset_format.table import read_table, table_lines
from beam_tfrec.errors import DataError
from beam_tfrec.images.picture import Array
from beam_tfrec.records import framing
from beam_tfrec.records.files import payloads


class Listing(NamedTuple):
    """The offset and the CRC of each record of one shard."""

    offsets: Array
    """Where each record starts, and where the last one ends, before any compression."""
    crcs: Array
    """The CRCs are masked, as in the last four bytes of each record."""

    @classmethod
    def of(cls, packed: bytes) -> "Listing":
        """Unpacks the result of `packed_listing`."""
        lengths, crcs = np.frombuffer(packed, "<u4").reshape(-1, 2).T
        offsets = np.append(0, np.cumsum(lengths, dtype=np.int64))
        return cls(offsets.astype(np.min_scalar_type(offsets[-1])), crcs.copy())


class _StartOfEntry(msgspec.Struct, array_like=True, gc=False):
    """The first members of `table.Entry`. The others are most of a table, and are skipped."""

    key: msgspec.Raw
    copy: Any
    source_hash: Any
    tags_hash: Any
    offset: int
    length: int
    crc: int


def packed_listing(version: Version, shard: Shard) -> bytes:
    """Returns the length and the CRC of each record, in a form that the cache can keep."""
    table = version.table_path(shard)
    try:
        return _packed(_in_table(table, shard.table_digest))
    except DataError:
        # The shard's digest proves as much as its table does, at the price of reading it whole.
        records = payloads(version.path(shard.file), shard.records, shard.digest)
        return _packed(
            (len(payload) + framing.OVERHEAD_BYTES, framing.masked_crc([payload]))
            for payload in records
        )


def _in_table(path: str, digest: str) -> list[tuple[int, int]]:
    lines = table_lines(path, digest)
    decode = msgspec.json.Decoder(list[_StartOfEntry]).decode
    try:
        pairs = [(entry.length, entry.crc) for line in lines for entry in decode(line)]
    except msgspec.DecodeError:
        # A table may hold NaN, or a name that is no UTF-8, which only the slower parser takes.
        pairs = [(entry.length, entry.crc) for entry in read_table(path, digest)]
    # A reject has an entry, and no record.
    return [(length, crc) for length, crc in pairs if length]


def _packed(pairs: Iterable[tuple[int, int]]) -> bytes:
    return np.array(list(pairs), "<u4").tobytes()
