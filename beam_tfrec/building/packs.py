"""Rows cross a shuffle in compressed packs: a runner's cost is for each element, not each byte."""

import itertools
import pickle
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from isal import isal_zlib
from msgspec import Struct
from msgspec.structs import astuple
from xxhash import xxh3_128_intdigest

from beam_tfrec.storage import spill

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


PACK_ROWS = 250
"""Small enough that most packs go whole to one bucket or shard, unopened."""
_FEWEST_WORTH_IT = 8


class Pack(Generic[T]):
    """A list, compressed. In a large local job it lies on a disk, and only its place travels."""

    __slots__ = ("stored",)

    def __init__(self, values: list[T]) -> None:
        pickled = pickle.dumps(_as_columns(values), pickle.HIGHEST_PROTOCOL)
        self.stored = spill.put(bytes(isal_zlib.compress(pickled, 1)))

    def __reduce__(self) -> tuple[object, ...]:
        """Millions may cross a shuffle, so the pickle names no more than it must."""
        return _restored, (self.stored,) if isinstance(self.stored, bytes) else (*self.stored,)

    @property
    def data(self) -> bytes:
        return self.stored if isinstance(self.stored, bytes) else self.stored.read()

    def open(self) -> list[T]:
        return list(_from_columns(pickle.loads(isal_zlib.decompress(self.data))))

    def hash(self) -> int:
        return xxh3_128_intdigest(self.data)


def _restored(*stored: Any) -> Pack[Any]:
    pack: Pack[Any] = object.__new__(Pack)
    pack.stored = spill.Spilled(*stored) if stored[1:] else stored[0]
    return pack


def in_slices(values: list[T]) -> Iterator[list[T]]:
    return (values[start : start + PACK_ROWS] for start in range(0, len(values), PACK_ROWS))


def unpacked(packs: Iterable[Pack[T]]) -> Iterator[T]:
    return itertools.chain.from_iterable(pack.open() for pack in packs)


def scatter(keyed: Iterable[tuple[K, T]]) -> Iterator[tuple[K, Pack[T]]]:
    groups: dict[K, list[T]] = defaultdict(list)
    for key, value in keyed:
        groups[key].append(value)
    for key, values in groups.items():
        yield key, Pack(values)


class _Columns(NamedTuple):
    """Many values of one type, with a column for each member. It pickles several times as fast."""

    kind: type[Any]
    members: list["_Columns | Sequence[object]"]


def _as_columns(values: Sequence[Any]) -> _Columns | Sequence[object]:
    """Values that are not all Structs or tuples of one type and length stay as they are."""
    if len(values) < _FEWEST_WORTH_IT or not _has_members(first := values[0]):
        return values
    kind = type(first)
    if set(map(type, values)) != {kind}:
        return values
    if isinstance(first, Struct):
        values = list(map(astuple, values))
    elif set(map(len, values)) != {len(first)}:
        return values
    return _Columns(kind, list(map(_as_columns, zip(*values, strict=True))))


def _has_members(value: object) -> bool:
    """A plain tuple of plain values pickles quickly as it is."""
    if type(value) is tuple:
        return any(isinstance(member, Struct) for member in value)
    return isinstance(value, Struct | tuple)


def _from_columns(columns: _Columns | Sequence[Any]) -> Sequence[Any]:
    if not isinstance(columns, _Columns):
        return columns
    members = list(map(_from_columns, columns.members))
    if issubclass(columns.kind, Struct):
        return list(map(columns.kind, *members))
    return list(map(partial(tuple.__new__, columns.kind), zip(*members, strict=True)))
