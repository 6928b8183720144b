"""What a dataset remembers of the records that were erased: only hashes of their keys and paths."""

import functools
import json
from array import array
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from beam_tfrec import storage
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.order import order_hash
from beam_tfrec.errors import DataError
from beam_tfrec.manifest.key_lists import possible_sources
from beam_tfrec.storage import paths


@dataclass(frozen=True)
class Erased:
    hashes: frozenset[int] = frozenset()
    versions: frozenset[str] = frozenset()
    """Those that held such a record. One is still there only if `erase` was stopped."""

    def covers(self, name: str) -> bool:
        """Whether a key or a path was erased, or is that of a part of something that was."""
        return any(order_hash(each, 0) in self.hashes for each in (name, *possible_sources(name)))

    def with_more(self, names: Iterable[str], versions: Iterable[str]) -> "Erased":
        hashes = {order_hash(name, 0) for name in names}
        return Erased(self.hashes | hashes, self.versions | set(versions))

    def as_bytes(self) -> bytes:
        return array("Q", self.hashes).tobytes()

    def save(self, root: str) -> None:
        stored = {"hashes": sorted(self.hashes), "versions": sorted(self.versions)}
        storage.write(paths.join(root, layout.ERASED), json.dumps(stored).encode())


def read_erased(root: str) -> Erased:
    found = storage.stat(path := paths.join(root, layout.ERASED))
    return _read(path, found.stamp) if found else Erased()


@functools.lru_cache(1)
def _read(path: str, stamp: str) -> Erased:
    try:
        return msgspec.json.decode(storage.read(path), type=Erased)
    except msgspec.DecodeError as error:
        raise DataError(
            f"{path} is damaged: {error}. It keeps erased records from coming back, so restore it. "
            "If their sources are gone too, you may remove it."
        ) from None
