"""--exclude: the keys of a list, or of an audit's groups, and all that is made from them."""

import functools
from array import array
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from beam_tfrec import storage
from beam_tfrec.building.input_stats.keys import KeyRule
from beam_tfrec.dataset.upkeep.erased import Erased
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.metadata import Metadata
from beam_tfrec.dataset_format.order import order_hash
from beam_tfrec.errors import DataError, UsageError
from beam_tfrec.images.picture import Array
from beam_tfrec.manifest.key_lists import keys_in, possible_sources
from beam_tfrec.model import Row
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.options import Options
from beam_tfrec.records.files import digest_of
from beam_tfrec.storage import paths


class Exclusions:
    """The keys of all the lists. Each worker holds them, as hashes of eight bytes."""

    def __init__(self, keys: Iterable[str]) -> None:
        hashes = array("Q")
        self._derived_keys: dict[str, set[str]] = defaultdict(set)
        for key in keys:
            hashes.append(_hash(key))
            for source in possible_sources(key):
                self._derived_keys[source].add(key)
        self._hashes = np.asarray(hashes, np.uint64)
        if hashes:
            # Its first call loads a large part of NumPy, which most builds never need.
            self._hashes = np.unique(self._hashes)

    def __len__(self) -> int:
        return len(self._hashes)

    def among(self, hashes: Array) -> Array:
        """Returns those of the given hashes of keys that are excluded, sorted."""
        return np.intersect1d(self._hashes, hashes)

    def _has(self, key: str) -> bool:
        wanted = np.uint64(_hash(key))
        place = self._hashes.searchsorted(wanted)
        return bool(place < len(self) and self._hashes[place] == wanted)

    def naming(self, row: Row) -> list[str]:
        """Returns the keys that leave this row out: its own, and those of its parents."""
        names = {row.record_key, row.key, row.source_key}
        if row.cut_from:
            names.update(possible_sources(row.key))
        return sorted(filter(self._has, names))

    def covers(self, key: str) -> bool:
        """Whether the record with this key is left out, by its own key or by a parent's."""
        return any(map(self._has, (key, *possible_sources(key))))

    def of_parts(self, key: str) -> list[str]:
        """Returns the keys that may name a derived record of the row with `key`."""
        return sorted(self._derived_keys.get(key, ()))

    def outermost(self, keys: list[str]) -> tuple[str, ...]:
        """Returns the keys that lie within no other excluded key, as a crop lies within a tile."""
        return tuple(key for key in keys if not any(map(self._has, possible_sources(key))))


def exclusions_of(options: Options) -> Exclusions:
    files = tuple((path, storage.stat(path)) for path in options.choices.exclude)
    return _read(tuple((path, found and found.stamp) for path, found in files))


@functools.lru_cache(1)
def _read(stamped_paths: tuple[tuple[str, str | None], ...]) -> Exclusions:
    return Exclusions(key for path, _ in stamped_paths for key in keys_in(path))


def _hash(key: str) -> int:
    return order_hash(key, 0)


def as_bytes(keys: Iterable[str]) -> bytes:
    """Returns keys that have named a row, in a form that is small and joins by adding."""
    return array("Q", map(_hash, keys)).tobytes()


class Unmatched(NamedTuple):
    """The keys of --exclude that name nothing."""

    keys: int
    examples: list[str]
    are_all: bool


def unmatched(
    options: Options, matched: bytes, absent_derived: int, examples: list[str]
) -> Unmatched:
    """`absent_derived` counts the keys among `matched` whose row gave no such record."""
    if not options.choices.exclude:
        return Unmatched(0, [], are_all=False)
    listed = exclusions_of(options)
    known, total = listed.among(np.frombuffer(matched, np.uint64)), len(listed)
    found = dict.fromkeys(examples)
    if len(known) < total:
        for key in (key for path in options.choices.exclude for key in keys_in(path)):
            wanted = np.uint64(_hash(key))
            if wanted not in known[known.searchsorted(wanted) :][:1]:
                found[key] = None
            if len(found) >= FINDING_EXAMPLES:
                break
    count = total - len(known) + absent_derived
    return Unmatched(count, list(found), are_all=0 < total <= count)


def digests(root: str, options: Options) -> list[str]:
    """Returns the digests of the --exclude files, so that a change to them alone is noticed."""
    for path in options.choices.exclude:
        if path.startswith(
            (paths.join(root, layout.LATEST) + "/", paths.join(root, layout.WORK) + "/")
        ):
            raise UsageError(
                f"--exclude {path}: this build would replace that file. Copy it to another "
                "folder, and give the copy."
            )
        if storage.stat(path) is None:
            raise UsageError(f"--exclude: there is no file {path}.")
    return [str(digest_of(path)) for path in options.choices.exclude]


def refuse_emptied(options: Options, published: Metadata | None) -> None:
    """Refuses a list that has become empty, as after a failed export or a clean second audit."""
    if not (published and "exclude" in published.options):
        return
    given = published.options["exclude"]
    given_paths = given if isinstance(given, list) else [given]
    names = {paths.name(str(path)) for path in given_paths}
    for path in options.choices.exclude:
        had_keys = paths.name(path) in names and paths.name(path) not in published.empty_exclusions
        if had_keys and published.has_exclusions and is_empty(path):
            raise DataError(
                f"--exclude {path} is empty, but {published.version} excluded rows, which would "
                "come back. If something has replaced the file, restore it. Otherwise remove "
                "--exclude."
            )


def is_empty(path: str) -> bool:
    return next(keys_in(path), None) is None


def without_erased(rows: list[Row], erased: Erased, rule: KeyRule) -> list[Row]:
    """Drops erased rows as soon as they are read, so that no later step can note their keys."""
    renamed = [replace(row) for row in rows]
    rule.apply(renamed)

    def is_erased(row: Row) -> bool:
        names = {row.key, row.record_key, row.source_key, *(ref.path for ref in row.inputs.images)}
        if row.cut_from:
            names.update(possible_sources(row.key))
        return any(map(erased.covers, names))

    return [row for row, as_stored in zip(rows, renamed, strict=True) if not is_erased(as_stored)]
