"""Removes old versions and abandoned work, and nothing that we did not write."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from beam_tfrec import storage
from beam_tfrec.dataset.upkeep import assigned_splits
from beam_tfrec.dataset.upkeep.history import History, read_history
from beam_tfrec.dataset.upkeep.lock import LauncherProcess, Lock, is_held
from beam_tfrec.dataset.upkeep.versions import dataset_folder, pinned_versions
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.metadata import read_pointer, read_version
from beam_tfrec.errors import DataError, Error
from beam_tfrec.parallel import fetch_ahead
from beam_tfrec.storage import indexes, paths, staging


@dataclass
class Pruning:
    """What `prune` kept and removed, or would in a dry run."""

    dry_run: bool
    kept: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    work_files: int = 0
    bytes: int = 0
    left: list[str] = field(default_factory=list)
    """Files in removed versions that are not ours."""


def prune(path: paths.PathLike, keep: int, dry_run: bool = False) -> Pruning:
    """Keeps the current version and the newest others, `keep` in all, and any that are pinned."""
    root = dataset_folder(path)
    if dry_run:
        return _prune(root, keep, Pruning(True), not is_held(root))
    lock = Lock.take(root, LauncherProcess.here())
    try:
        return _prune(root, keep, Pruning(False), True)
    finally:
        lock.release()


def _prune(root: str, keep: int, pruning: Pruning, is_idle: bool) -> Pruning:
    pointer = read_pointer(root)
    current = [pointer[0]] if pointer else []
    # A linked folder was put there by hand.
    names = [name for name in layout.versions(root) if not os.path.islink(paths.join(root, name))]
    finished = [name for name in names if layout.is_finished(root, name)]
    others = [name for name in reversed(finished) if name not in current]
    pruning.kept = sorted(
        {*current, *others[: keep - len(current)], *pinned_versions(root) & {*finished}}
    )
    history = _history_for(root, pruning.kept, current)
    doomed = _abandoned_work(root, history) if is_idle else []
    pruning.work_files = len(doomed)
    for name in names:
        if name not in pruning.kept and (is_idle or name in finished):
            own, left = version_files(paths.join(root, name))
            if own:
                pruning.removed.append(name)
            pruning.left += left
            doomed += own
    pruning.bytes = bytes_freed(doomed)
    if not pruning.dry_run:
        for name in current:
            if history != History():
                history.save(root)
            storage.link(paths.join(root, layout.LATEST), name)
        remove(root, doomed, [*(name for name in names if name not in pruning.kept), layout.SPLITS])
    return pruning


def _abandoned_work(root: str, history: History) -> list[str]:
    """Returns the files that only a running build could need."""
    files = [*work_files(root), *staging_files(root), *dead_indexes(root)]
    for folder in (root, paths.join(root, layout.WORK)):
        for child in storage.children(folder):
            target = layout.scratch_target(child.name) or ""
            if paths.relative(paths.join(folder, target), root) in layout.POINTERS_AND_REPORTS:
                files.append(paths.join(folder, child.name))
    return files + assigned_splits.unused_files(root, history.draws)


def remove(root: str, files: list[str], folders: list[str], for_good: bool = False) -> None:
    """Deletes the files, and then whatever is empty of these folders of the dataset.

    With `for_good`, each deletion is synced, so that no power cut brings a file back.
    """
    # A version stops being one before its shards go, so nobody opens half of it.
    for path in files:
        if paths.name(path) == layout.METADATA:
            storage.withdraw(path)
    delete_all(files, for_good)
    for name in folders:
        storage.remove_empty_folders(paths.join(root, name))


def _history_for(root: str, kept: list[str], current: list[str]) -> History:
    """Returns the history without the split assignments to which no rollback can return."""
    history = read_history(root, current[0] if current else None)
    if len(history.draws) > 1:
        with suppress(DataError):
            in_use = {read_version(paths.join(root, name)).metadata.draw for name in kept}
            history.draws = {name: files for name, files in history.draws.items() if name in in_use}
    return history


def bytes_freed(doomed: list[str]) -> int:
    """Returns the space freed. A file with several links counts once, if all of them go."""
    if any(map(paths.scheme, doomed[:1])):
        return sum(found.size for found in fetch_ahead(storage.stat, doomed) if found)
    names: dict[tuple[int, int], list[os.stat_result]] = defaultdict(list)
    for path in doomed:
        with suppress(OSError):
            found = os.lstat(path)
            names[found.st_dev, found.st_ino].append(found)
    return sum(links[0].st_size for links in names.values() if len(links) >= links[0].st_nlink)


def version_files(folder: str) -> tuple[list[str], list[str]]:
    """The files in a version's folder that we wrote, and the others."""
    shards: set[str] | None
    try:
        shards = {shard.file for shard in read_version(folder).metadata.shards}
    except DataError:
        # On a disk, a row table is in place before its shard, and is removed after it.
        is_ours = paths.scheme(folder) or layout.has_row_tables(folder)
        shards = None if is_ours else set()
    own: list[str] = []
    others: list[str] = []
    for path in storage.walk(folder):
        name = paths.relative(path, folder)
        is_unlisted = shards is not None and ".tfrecord" in name and name not in shards
        (own if layout.is_own_in_version(name) and not is_unlisted else others).append(path)
    return own, others


def work_files(root: str) -> list[str]:
    folder = paths.join(root, layout.WORK_SHARDS)
    names = [name for name, _ in storage.children(folder) if layout.is_own_work_shard(name)]
    return [paths.join(folder, name) for name in names]


def delete_all(files: Iterable[str], for_good: bool = False) -> None:
    """Deletes files, and row tables last, since they mark a version's folder as ours."""
    listed = list(files)
    for are_tables in (False, True):
        some = (path for path in listed if ("/meta/rows/" in path) == are_tables)
        for _ in fetch_ahead(storage.withdraw if for_good else storage.delete, some):
            pass


def staging_folder(root: str) -> str:
    return paths.join(root, layout.WORK, staging.PACKS)


def staging_files(root: str) -> list[str]:
    return list(storage.walk(staging_folder(root)))


def dead_indexes(root: str) -> list[str]:
    """Returns the indexes whose source is gone or has changed."""
    listed = list(storage.walk(paths.join(root, layout.WORK, staging.INDEXES)))
    return [
        path for path, is_dead in zip(listed, fetch_ahead(_is_dead, listed), strict=True) if is_dead
    ]


def _is_dead(index: str) -> bool:
    try:
        owner = indexes.owner_of(index)
        found = storage.stat(owner.path) if owner else None
    except Error:
        return False
    return not (owner and found and found.stamp == owner.stamp)
