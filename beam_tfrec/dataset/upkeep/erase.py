"""`erase`: removes every version and work file that holds some records, and keeps them out.

A version is never rewritten, so one that holds such a record goes whole. What is to go is written
down first. After a stop at any point the dataset is valid, and the same command finishes the work.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from beam_tfrec import storage
from beam_tfrec.dataset.check import consistency
from beam_tfrec.dataset.upkeep import assigned_splits, prune
from beam_tfrec.dataset.upkeep.erased import Erased, contents_of, read_erased
from beam_tfrec.dataset.upkeep.history import read_history
from beam_tfrec.dataset.upkeep.holdings import (
    RequestedNames,
    entries_in,
    files_of,
    keys_of,
    named_in,
    wanted_names,
)
from beam_tfrec.dataset.upkeep.lock import LauncherProcess, Lock
from beam_tfrec.dataset.upkeep.versions import dataset_folder, finished_versions, pinned_versions
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.metadata import Version, read_pointer, read_version
from beam_tfrec.dataset_format.table import Entry, search_table
from beam_tfrec.errors import DataError, UsageError, command, quoted
from beam_tfrec.model.plain import Plain
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.model.text import counted
from beam_tfrec.options.choices import condition
from beam_tfrec.records.files import digest_of
from beam_tfrec.storage import paths

_PLACE = re.compile(r"\.\w[\w-]*:\d+(#\d+)?$")
_NEAR_MATCH = re.compile(r"Did you mean (.*)\?$")


@dataclass
class EraseReport:
    """What `erase` removed, or with `dry_run` would remove.

    `removed` and `kept` name versions. `to_dict()` gives what `--json` prints.

    Examples:
        >>> beam_tfrec.build("train.csv", "out", exclude="request.txt")
        >>> report = beam_tfrec.erase("out", keys="request.txt", dry_run=True)
        >>> print(report.removed, report.kept, report.bytes)
    """

    dry_run: bool
    keys: int
    removed: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    work_files: int = 0
    bytes: int = 0
    left: list[str] = field(default_factory=list)
    """Files in removed versions that are not ours. They stay, whatever they hold."""

    def to_dict(self) -> Plain:
        return asdict(self)


def erase(
    path: paths.PathLike,
    names: Iterable[str] | str = (),
    *,
    keys: paths.PathLike | None = None,
    dry_run: bool = False,
) -> EraseReport:
    """Removes every version and work file that holds some keys, and keeps those keys out for good.

    Build with `exclude` first, so that the current version no longer holds them.

    Args:
        path: The dataset's folder.
        names: The keys to erase.
        keys: A file with more keys, one on each line.
        dry_run: Whether only to report what would be removed.

    Returns:
        An `EraseReport` of what was removed and what was kept.

    Raises:
        DataError: The current version or a pinned one holds one of the keys. Nothing is changed.
        UsageError: The dataset never held one of the keys.
        RunError: A build is running, or storage failed.

    Examples:
        >>> beam_tfrec.build("train.csv", "out", exclude="request.txt")
        >>> report = beam_tfrec.erase("out", keys="request.txt")
        >>> print(report.removed)
    """
    root, wanted = dataset_folder(path), wanted_names(names, keys)
    if dry_run:
        return _erase(root, wanted, None)
    lock = Lock.take(root, LauncherProcess.here())
    try:
        return _erase(root, wanted, lock)
    finally:
        lock.release()


@dataclass
class _Traces:
    """All by which the records could be known again."""

    names: set[str] = field(default_factory=set)
    """Keys, and the paths of files that gave nothing else."""
    contents: set[int] = field(default_factory=set)
    places: dict[str, set[int]] = field(default_factory=dict)
    """The images that each key has meant, of the keys that are only a place in a file."""

    def add(self, name: str, entry: Entry) -> None:
        source, is_a_key = entry.source or {}, name in keys_of(entry)
        is_inside_a_file = not source.get("paths") or source.keys() & {"is_packed", "offset"}
        if is_inside_a_file and _PLACE.search(entry.row_key):
            images = self.places.setdefault(entry.row_key, set())
            images.add(entry.files_hash or entry.image_hash)
        elif is_a_key:
            self.names |= {name, entry.row_key}
            if not (is_inside_a_file or "span" in source):
                self.names.update(source["paths"])
        else:
            # The key of a set, or one from a column, may go on without this file.
            self.names.add(path := paths.absolute(name))
            if path.endswith(f"/{entry.row_key}"):
                self.names.add(entry.row_key)
        if entry.length and "span" not in source:
            self.contents |= _contents_of(entry)


def _contents_of(entry: Entry) -> set[int]:
    return contents_of(entry.files_hash, entry.image_hash, entry.part is not None)


def _erase(root: str, wanted: list[str], lock: Lock | None) -> EraseReport:
    current, before = (read_pointer(root) or [None])[0], read_erased(root)
    traces = _trace(root, wanted, before)
    erased, holders = before.with_more(traces.names, traces.contents, traces.places), {}
    for name in finished_versions(root):
        if lock:
            lock.keep()
        if held := _held_by(paths.join(root, name), erased):
            holders[name] = held
    _refuse_what_must_stay(root, holders, current)
    erased = erased.with_more(versions=holders)

    report = EraseReport(dry_run=lock is None, keys=len(wanted), removed=list(holders))
    report.kept = [name for name in finished_versions(root) if name not in holders]
    history = read_history(root, current)
    doomed = [*_work_files(root), *assigned_splits.unused_files(root, history.draws)]
    report.work_files = len(doomed)
    # A version that is unfinished has no list of what it holds.
    gone = [name for name in layout.versions(root) if name not in report.kept]
    for name in gone:
        own, left = prune.version_files(paths.join(root, name))
        doomed, report.left = doomed + own, report.left + left
    report.bytes = prune.bytes_freed(doomed)
    if lock:
        lock.confirm()
        erased.save(root)
        history.save(root)
        if current:
            storage.link(paths.join(root, layout.LATEST), current)
        prune.remove(root, doomed, [*gone, layout.SPLITS, layout.WORK], for_good=True)
        for file in (file for files in history.draws.values() for file in files):
            assigned_splits.forget(root, file, erased.covers)
    return report


def _trace(root: str, wanted: list[str], before: Erased) -> _Traces:
    """Raises UsageError for a name that nothing holds, or that cannot be erased by itself."""
    traces, unknown = _Traces(), {name for name in wanted if not before.knows(name)}
    # A place that was erased before may hold another row by now.
    names = RequestedNames(name for name in wanted if name in unknown or before.covers(name))
    for name, entry in _entries_named(root, names):
        if entry.part and name.startswith(f"{entry.row_key}#"):
            raise UsageError(
                f"{quoted(name)} is only a part of {quoted(entry.row_key)}, whose file would "
                "still be named. Exclude and erase the key of the whole image or video instead."
            )
        unknown.discard(name)
        traces.add(name, entry)
    if unknown:
        # The versions that held a key may have been pruned.
        for files in read_history(root, None).draws.values():
            dealt = {drawn.owner for file in files for drawn in assigned_splits.load(root, file)}
            traces.names.update(name for name in unknown if name in dealt)
    if listed := [name for name in wanted if name in unknown and name not in traces.names]:
        raise UsageError(
            f"No version holds {counted(len(listed), 'key')}: "
            f"{', '.join(map(quoted, listed[:FINDING_EXAMPLES]))}. Nothing was erased. Correct the "
            "list. If the versions that held a key have all been pruned, take it off the list, and "
            "keep it in --exclude."
        )
    for place, images in traces.places.items():
        if len(images - {0}) > 1:
            raise UsageError(
                f"{quoted(place)} is only a row's position in its file, and means different rows "
                "in different versions. Nothing was erased. Prune the versions in which it means "
                "another row, and give the table a key column."
            )
    return traces


def _entries_named(root: str, names: RequestedNames) -> Iterator[tuple[str, Entry]]:
    """In every version, and in what a refused or stopped build has left."""
    for version in finished_versions(root):
        # A version that cannot be read is removed, since it may hold anything.
        with suppress(DataError):
            for name, held in named_in(read_version(paths.join(root, version)), names):
                yield name, held.entry
    for table in (path for path in prune.work_files(root) if path.endswith(".rows")):
        for entry in search_table(table, str(digest_of(table)), names.may_be_in):
            yield from ((name, entry) for name in names.naming(entry))


def _held_by(folder: str, erased: Erased) -> set[str]:
    """The keys under which a version holds something to erase. One is empty if it cannot tell."""
    try:
        version = read_version(folder)
        held = set(filter(erased.covers, _mentioned_by(version)))
        for _, entry in entries_in(version):
            is_a_copy = entry.length and not erased.contents.isdisjoint(_contents_of(entry))
            if is_a_copy or any(map(erased.covers, keys_of(entry) | files_of(entry))):
                held.add(entry.row_key)
    except DataError:
        return {""}
    return held


def _mentioned_by(version: Version) -> Iterator[str]:
    """What findings, rejects and options name, which may be a row that the version lacks."""
    for finding in version.metadata.findings:
        yield from finding.names
    for line in consistency.reject_lines(version):
        yield from _NEAR_MATCH.findall(line.get("detail", ""))
    given = version.metadata.options.get("where", [])
    conditions = given if isinstance(given, list) else [given]
    for text in conditions:
        if (found := condition(str(text))).column in ("key", "path"):
            yield from (*found.values, *map(paths.absolute, filter(None, found.values)))


def _refuse_what_must_stay(root: str, holders: dict[str, set[str]], current: str | None) -> None:
    pinned = pinned_versions(root)
    for name, held in sorted(holders.items(), key=lambda pair: pair[0] != current):
        if name == current:
            why = "is the published version"
            advice = (
                "Build with those keys in --exclude first. A copy under another key counts too. "
                "If --where names the keys, remove that condition, and add --full."
            )
        elif name in pinned:
            why, advice = "is pinned", f"Run `{command('pin', root, name, '--remove')}` first."
        elif os.path.islink(paths.join(root, name)):
            why, advice = "is a link to another folder", "Remove that folder and the link first."
        else:
            continue
        examples = ", ".join(map(quoted, sorted(held)[:FINDING_EXAMPLES]))
        what = "is damaged, so it may hold any key" if "" in held else f"holds {examples}"
        raise DataError(f"Nothing was erased: {name} {why}, and {what}. {advice}")


def _work_files(root: str) -> list[str]:
    """All but the lock. A build makes again what it needs of them."""
    lock = paths.join(root, layout.LOCK)
    listed = storage.walk(paths.join(root, layout.WORK))
    return [path for path in listed if not path.startswith(lock)]
