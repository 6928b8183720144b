"""The split of every key and group that was ever assigned one, for rows that leave and come back.

A split that follows from a key's hash needs no record. The others are kept in `splits/RUN/`, which
each build writes whole. history.json names the folder that counts, so it outlasts a rollback and a
prune.
"""

import json
from collections.abc import Callable, Collection
from typing import NamedTuple

from isal import igzip, isal_zlib

from beam_tfrec import storage
from beam_tfrec.dataset.upkeep.lock import Lock
from beam_tfrec.dataset_format import layout
from beam_tfrec.errors import DataError
from beam_tfrec.storage import paths


class SplitAssignment(NamedTuple):
    """The split that one key or one group was assigned."""

    owner: str | int
    """A key, or the `stratum_hash` of a value of --split-by, which may be a patient's number.

    Where a key is only a place in a file, the hash of the image's bytes is such a value.
    """
    split: str


def save(lock: Lock | None, name: str, assignments: Collection[SplitAssignment]) -> None:
    """Writes one file of a run's assignments. A dry run has no lock, and saves nothing."""
    if lock and assignments:
        lock.confirm()
        _write(paths.join(lock.root, layout.SPLITS, lock.run, f"{name}.json.gz"), assignments)


def _write(path: str, assignments: Collection[SplitAssignment]) -> None:
    storage.write(path, igzip.compress(json.dumps(list(assignments)).encode(), 1, mtime=0))


def forget(root: str, file: str, is_erased: Callable[[str], bool]) -> None:
    assignments = load(root, file)
    kept = [one for one in assignments if isinstance(one.owner, int) or not is_erased(one.owner)]
    if len(kept) < len(assignments):
        _write(paths.join(root, layout.SPLITS, file), kept)


def load(root: str, file: str) -> list[SplitAssignment]:
    path = paths.join(root, layout.SPLITS, file)
    try:
        return [SplitAssignment(*pair) for pair in json.loads(igzip.decompress(storage.read(path)))]
    except (OSError, EOFError, ValueError, TypeError, isal_zlib.error):
        raise DataError(
            f"{path} is missing or damaged. It holds the splits of rows that have left the "
            "dataset. Restore it, or draw all splits again with --force=splits."
        ) from None


def files_of(root: str, run: str) -> list[str]:
    """Returns the files that one run wrote, as history.json names them."""
    names = (child.name for child in storage.children(paths.join(root, layout.SPLITS, run)))
    return sorted(f"{run}/{name}" for name in names if name.endswith(".json.gz"))


def unused_files(root: str, in_use: dict[str, list[str]]) -> list[str]:
    """Returns the files of builds that did not publish, or that a later build has replaced."""
    folder, kept = (
        paths.join(root, layout.SPLITS),
        {file for files in in_use.values() for file in files},
    )
    names = {path: paths.relative(path, folder) for path in storage.walk(folder)}
    return [path for path, name in names.items() if name not in kept and layout.is_own_split(name)]
