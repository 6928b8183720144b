"""Rows cross a shuffle in compressed packs: a runner's cost is for each element, not each byte."""

import pickle
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, TypeVar

from isal import isal_zlib

K = TypeVar("K", bound=Hashable)


def pack(values: list[Any]) -> bytes:
    return bytes(isal_zlib.compress(pickle.dumps(values, pickle.HIGHEST_PROTOCOL), 1))


def unpack(packed: bytes) -> list[Any]:
    values: list[Any] = pickle.loads(isal_zlib.decompress(packed))
    return values


def scatter(keyed: Iterable[tuple[K, Any]]) -> Iterator[tuple[K, bytes]]:
    groups: dict[K, list[Any]] = defaultdict(list)
    for key, value in keyed:
        groups[key].append(value)
    for key, values in groups.items():
        yield key, pack(values)
