"""What a dataset remembers of the records that were erased: only hashes."""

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
from beam_tfrec.storage import paths


@dataclass(frozen=True)
class Erased:
    """The contents of erased.json."""

    hashes: frozenset[int] = frozenset()
    """The hashes of keys and paths. A build drops such a row as soon as it has read it."""
    contents: frozenset[int] = frozenset()
    """Row tables' hashes of files and of pixels, which know an image under any name."""
    places: frozenset[int] = frozenset()
    """The hashes of keys that are only a place in a file, and so may come to mean another row."""
    versions: frozenset[str] = frozenset()
    """The versions that held an erased record. One remains only if `erase` was stopped."""

    def covers(self, name: str) -> bool:
        return order_hash(name, 0) in self.hashes

    def knows(self, name: str) -> bool:
        return self.covers(name) or order_hash(name, 0) in self.places

    def with_more(
        self,
        names: Iterable[str] = (),
        contents: Iterable[int] = (),
        places: Iterable[str] = (),
        versions: Iterable[str] = (),
    ) -> "Erased":
        return Erased(
            self.hashes | {order_hash(name, 0) for name in names},
            self.contents | set(contents),
            self.places | {order_hash(place, 0) for place in places},
            self.versions | set(versions),
        )

    def as_bytes(self) -> bytes:
        return array("Q", self.hashes).tobytes()

    def save(self, root: str) -> None:
        stored = {name: sorted(values) for name, values in vars(self).items()}
        storage.write(paths.join(root, layout.ERASED), json.dumps(stored).encode())


def contents_of(files_hash: int, image_hash: int, is_a_part: bool) -> set[int]:
    """Returns the hashes by which an erased record's image is known again.

    A tile's pixels may well be another tile's, as when both are blank, so only its file counts.
    """
    return {files_hash, 0 if is_a_part else image_hash} - {0}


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
