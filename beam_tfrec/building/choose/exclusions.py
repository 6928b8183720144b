"""--exclude: the keys of a list, or of an audit's groups, and all that is made from them."""

import functools
import json
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from beam_tfrec import storage
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.metadata import Metadata
from beam_tfrec.dataset_format.order import order_hash
from beam_tfrec.errors import DataError, UsageError
from beam_tfrec.manifest.cells import normal
from beam_tfrec.manifest.text import lines_in
from beam_tfrec.model import Row
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.model.secrets import without_secrets
from beam_tfrec.options import Options
from beam_tfrec.records.files import digest_of
from beam_tfrec.storage import paths

_HEADERS = ("key", "path", "file", "filename", "image")
_FIRST_CELL = re.compile(r'"((?:[^"]|"")*)"|([^,;\t]*)')
# By a group's code: how many of its keys stay. The first of a leak is the one in train.
_KEPT = {"leak": 1, "near_leak": 1, "duplicate_image": 1, "near_duplicate": 1}
_KEPT |= {"label_conflict": 0, "blank_image": 0}
# A row's span of a video, a tile or a clip, and a generator each add one or two.
_MOST_STEPS_IN_A_KEY = 6


class Exclusions:
    """The keys of all the lists. Each worker holds them, as hashes of eight bytes."""

    def __init__(self, keys: Iterable[str]) -> None:
        hashes = array("Q")
        self._parts: dict[str, set[str]] = defaultdict(set)
        for key in keys:
            hashes.append(_hash(key))
            for source in _possible_sources(key):
                self._parts[source].add(key)
        self._hashes = np.unique(np.asarray(hashes, np.uint64))

    def __len__(self) -> int:
        return len(self._hashes)

    def _has(self, key: str) -> bool:
        wanted = np.uint64(_hash(key))
        place = self._hashes.searchsorted(wanted)
        return bool(place < len(self) and self._hashes[place] == wanted)

    def naming(self, row: Row) -> list[str]:
        """The keys that leave this row out: its own, and those of what it was made from."""
        names = {row.record_key, row.key, row.source_key}
        if row.cut_from:
            names.update(_possible_sources(row.key))
        return sorted(filter(self._has, names))

    def covers(self, key: str) -> bool:
        """Whether the record with this key is left out, by itself or with what it is a part of."""
        return any(map(self._has, (key, *_possible_sources(key))))

    def of_parts(self, key: str) -> list[str]:
        """The keys that may name a tile, a clip or a generator's record of the row with `key`."""
        return sorted(self._parts.get(key, ()))

    def outermost(self, keys: list[str]) -> tuple[str, ...]:
        """Without those that lie within another, as a tile's crop lies within the tile."""
        return tuple(key for key in keys if not any(map(self._has, _possible_sources(key))))


def exclusions_of(options: Options) -> Exclusions:
    files = tuple((path, storage.stat(path)) for path in options.choices.exclude)
    return _read(tuple((path, found and found.stamp) for path, found in files))


@functools.lru_cache(1)
def _read(stamped_paths: tuple[tuple[str, str | None], ...]) -> Exclusions:
    return Exclusions(key for path, _ in stamped_paths for key in keys_in(path))


def _hash(key: str) -> int:
    return order_hash(key, 0)


def as_bytes(keys: Iterable[str]) -> bytes:
    """Keys that have named a row, in a form that is small and joins by adding."""
    return array("Q", map(_hash, keys)).tobytes()


class Unmatched(NamedTuple):
    """The keys of --exclude that name nothing."""

    keys: int
    examples: list[str]
    are_all: bool


def unmatched(
    options: Options, matched: bytes, absent_parts: int, examples: list[str]
) -> Unmatched:
    """`absent_parts` counts the keys among `matched` whose row turned out to have no such part."""
    known, total = np.unique(np.frombuffer(matched, np.uint64)), len(exclusions_of(options))
    found = dict.fromkeys(examples)
    if len(known) < total:
        for key in (key for path in options.choices.exclude for key in keys_in(path)):
            wanted = np.uint64(_hash(key))
            if wanted not in known[known.searchsorted(wanted) :][:1]:
                found[key] = None
            if len(found) >= FINDING_EXAMPLES:
                break
    count = total - len(known) + absent_parts
    return Unmatched(count, list(found), are_all=0 < total <= count)


def digests(root: str, options: Options) -> list[str]:
    """Of the files, so that a night on which only they change is not taken for unchanged."""
    for path in options.choices.exclude:
        if path.startswith(
            (paths.join(root, layout.LATEST) + "/", paths.join(root, layout.WORK) + "/")
        ):
            raise UsageError(f"--exclude {path}: this build would replace that file. Give a copy.")
        if storage.stat(path) is None:
            raise UsageError(f"--exclude: there is no file {path}.")
    return [str(digest_of(path)) for path in options.choices.exclude]


def refuse_emptied(options: Options, published: Metadata | None) -> None:
    """An export that failed leaves an empty list, and so does a second audit that is clean."""
    if not (published and "exclude" in published.options):
        return
    given = published.options["exclude"]
    names = {paths.name(str(path)) for path in (given if isinstance(given, list) else [given])}
    for path in options.choices.exclude:
        had_keys = paths.name(path) in names and paths.name(path) not in published.empty_exclusions
        if had_keys and published.has_exclusions and is_empty(path):
            raise DataError(
                f"--exclude {path} is empty, but {published.version} excluded rows, which would "
                "come back. If something has replaced the file, restore it. Otherwise leave "
                "the option out."
            )


def is_empty(path: str) -> bool:
    return next(keys_in(path), None) is None


def keys_in(path: str) -> Iterator[str]:
    for number, line in enumerate(map(str.strip, lines_in(path, "--exclude")), 1):
        if not line.startswith('{"'):
            key = _first_cell(line, path)
            if key and not (number == 1 and key.lower() in _HEADERS):
                yield without_secrets(normal(key))
            continue
        try:
            group = json.loads(line)
            keys = list(dict.fromkeys(group["keys"]))
            yield from map(str, keys[_KEPT.get(group["code"], len(keys)) :])
        except (ValueError, LookupError, TypeError):
            raise UsageError(
                f"{path}:{number}: it is neither a key nor an audit's group."
            ) from None


def _first_cell(line: str, path: str) -> str:
    """A table may have more, such as the reason. In a plain list a comma is part of the key."""
    if not (line.startswith('"') or path.lower().endswith((".csv", ".tsv"))):
        return line
    found = _FIRST_CELL.match(line)
    assert found
    return (found[1] or "").replace('""', '"') or (found[2] or "").strip()


def _possible_sources(key: str) -> list[str]:
    """What a key may be a part of: a.png and a.png#y0_x0, among others, for a.png#y0_x0_1."""
    source, mark, part = key.rpartition("#")
    if not mark:
        return []
    inner = [f"{source}#{part[:end]}" for end, letter in enumerate(part) if letter == "_"]
    return [source, *inner[:_MOST_STEPS_IN_A_KEY]]
