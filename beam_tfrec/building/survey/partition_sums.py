"""A sum over each partition's rows, by which the next build knows that it is untouched."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from xxhash import xxh3_128_intdigest

from beam_tfrec.limits import MAX_SHARDS
from beam_tfrec.model import Row

_ENCODER = msgspec.msgpack.Encoder(enc_hook=ascii)


class PartitionSum(NamedTuple):
    rows: int
    hash: int


PartitionSums = dict[str, PartitionSum]


def of_rows(rows: Iterable[Row]) -> PartitionSums:
    """It covers the files' stamps, and not the rows' order or lines."""
    hashes: dict[str, list[int]] = {}
    for row in rows:
        said = (row.key, row.split, row.label, row.inputs, row.meta, row.group, row.split_by)
        try:
            data = _ENCODER.encode((said, row.rejection))
        except (UnicodeEncodeError, OverflowError):
            data = ascii((said, row.rejection)).encode()
        hashes.setdefault(row.partition or "", []).append(xxh3_128_intdigest(data))
    return {name: PartitionSum(len(listed), sum(listed)) for name, listed in hashes.items()}


def merged(one: PartitionSums | None, other: PartitionSums | None) -> PartitionSums | None:
    """None if either is unknown, or there are more than a dataset can have. `one` is used up."""
    if one is None or other is None:
        return None
    for name, (rows, hashed) in other.items():
        before = one.get(name, PartitionSum(0, 0))
        one[name] = PartitionSum(before.rows + rows, before.hash + hashed)
    return one if len(one) <= MAX_SHARDS else None
