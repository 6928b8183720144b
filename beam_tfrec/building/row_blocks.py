"""Rows cross a shuffle in compressed blocks: a runner's cost is per element, not per byte."""

import itertools
import pickle
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from isal import isal_zlib
from xxhash import xxh3_128_intdigest

from beam_tfrec.storage import spill

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


BLOCK_ROWS = 250
"""The rows in a block: so few that most blocks go whole to one key range or shard, unopened."""


class RowBlock(Generic[T]):
    """A list, compressed. In a large local job it lies on a disk, and only its place travels."""

    __slots__ = ("stored",)

    def __init__(self, values: list[T]) -> None:
        pickled = pickle.dumps(values, pickle.HIGHEST_PROTOCOL)
        self.stored = spill.put(bytes(isal_zlib.compress(pickled, 1)))

    def __reduce__(self) -> tuple[object, ...]:
        """Millions may cross a shuffle, so the pickle names no more than it must."""
        return _restored, (self.stored,) if isinstance(self.stored, bytes) else (*self.stored,)

    @property
    def data(self) -> bytes:
        return self.stored if isinstance(self.stored, bytes) else self.stored.read()

    def open(self) -> list[T]:
        return list(pickle.loads(isal_zlib.decompress(self.data)))

    def hash(self) -> int:
        return xxh3_128_intdigest(self.data)


def _restored(*stored: Any) -> RowBlock[Any]:
    block: RowBlock[Any] = object.__new__(RowBlock)
    block.stored = spill.Spilled(*stored) if stored[1:] else stored[0]
    return block


def in_slices(values: list[T]) -> Iterator[list[T]]:
    return (values[start : start + BLOCK_ROWS] for start in range(0, len(values), BLOCK_ROWS))


def unpacked(blocks: Iterable[RowBlock[T]]) -> Iterator[T]:
    return itertools.chain.from_iterable(block.open() for block in blocks)


def scatter(keyed: Iterable[tuple[K, T]]) -> Iterator[tuple[K, RowBlock[T]]]:
    """Yields one block for each key, with all the values that have the key."""
    groups: dict[K, list[T]] = defaultdict(list)
    for key, value in keyed:
        groups[key].append(value)
    for key, values in groups.items():
        yield key, RowBlock(values)
