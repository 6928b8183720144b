"""Listing a dataset's versions, and making another the published one."""

from dataclasses import asdict, dataclass, field, replace

from beam_tfrec import storage
from beam_tfrec.dataset.upkeep.erased import read_erased
from beam_tfrec.dataset.upkeep.history import contents_hash, read_history
from beam_tfrec.dataset.upkeep.lock import LauncherProcess, Lock
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.metadata import Version, read_pointer, read_version
from beam_tfrec.errors import DataError, RunError, UsageError, quoted
from beam_tfrec.model import Finding
from beam_tfrec.model.plain import Plain
from beam_tfrec.parallel import fetch_ahead
from beam_tfrec.storage import paths


@dataclass(frozen=True, kw_only=True)
class VersionSummary:
    """One finished version of a dataset, as `versions` lists it.

    `current` is true of the published one. If its dataset.json cannot be read, `problem` says why.

    Examples:
        >>> newest = beam_tfrec.versions("out")[-1]
        >>> print(newest.version, newest.created, newest.splits)
    """

    version: str
    path: str
    current: bool
    rolled_back: bool
    pinned: bool = False
    created: str = ""
    records: int = 0
    rejected: int = 0
    shards: int = 0
    bytes: int = 0
    """Of its shards, whether or not it shares them with other versions."""
    splits: dict[str, int] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    problem: str | None = None

    def to_dict(self) -> Plain:
        return asdict(self)


@dataclass(frozen=True, kw_only=True)
class RollbackReport:
    """The outcome of `rollback`: `version` is now the published one, in place of `previous`.

    Examples:
        >>> report = beam_tfrec.rollback("out", "v000001")
        >>> print(report.previous, report.version, report.records)
    """

    version: str
    path: str
    previous: str | None
    records: int

    def to_dict(self) -> Plain:
        return asdict(self)


@dataclass(frozen=True, kw_only=True)
class PinReport:
    """The outcome of `pin`: whether `version`, which lies in `path`, is now `pinned`.

    Examples:
        >>> report = beam_tfrec.pin("out", "v000001")
        >>> print(report.version, report.pinned)
    """

    version: str
    path: str
    pinned: bool

    def to_dict(self) -> Plain:
        return asdict(self)


def versions(path: paths.PathLike) -> list[VersionSummary]:
    """Lists the finished versions of a dataset.

    Args:
        path: The dataset's folder.

    Returns:
        A `VersionSummary` for each version, oldest first.

    Raises:
        UsageError: `path` is not a dataset's folder.

    Examples:
        >>> for summary in beam_tfrec.versions("out"):
        ...     print(summary.version, summary.records, summary.current)
    """
    root = dataset_folder(path)
    current = _named_in_pointer(root)[0]
    rolled_back, pinned = read_history(root, current).rolled_back, pinned_versions(root)

    def summarise(name: str) -> VersionSummary:
        bare = VersionSummary(
            version=name,
            path=paths.join(root, name),
            current=name == current,
            rolled_back=name in rolled_back and name != current,
            pinned=name in pinned,
        )
        try:
            metadata = read_version(bare.path).metadata
        except DataError as error:
            return replace(bare, problem=str(error))
        return replace(
            bare,
            created=metadata.created,
            records=sum(split.records for split in metadata.splits.values()),
            rejected=metadata.counts.get("rejected", 0),
            shards=len(metadata.shards),
            bytes=sum(shard.size for shard in metadata.shards),
            splits={name: split.records for name, split in metadata.splits.items()},
            findings=metadata.findings,
        )

    return list(fetch_ahead(summarise, finished_versions(root)))


def pin(path: paths.PathLike, version: str | int, *, remove: bool = False) -> PinReport:
    """Keeps `prune` and `erase` from removing a version, such as one that a model was trained on.

    Args:
        path: The dataset's folder.
        version: A version's name, such as "v000012", or its number.
        remove: Whether to take the pin away instead.

    Returns:
        A `PinReport` that says whether the version is now pinned.

    Raises:
        UsageError: The dataset has no such version.
        RunError: A build is running, or storage failed.

    Examples:
        >>> beam_tfrec.pin("out", "v000001")
        >>> beam_tfrec.pin("out", "v000001", remove=True)
    """
    root = dataset_folder(path)
    lock = Lock.take(root, LauncherProcess.here())
    try:
        name = _finished_name(root, version)
        marker = paths.join(root, layout.PINS, name)
        if remove:
            storage.withdraw(marker)
        else:
            storage.write(marker, f"{name}\n".encode())
    finally:
        lock.release()
    return PinReport(version=name, path=paths.join(root, name), pinned=not remove)


def pinned_versions(root: str) -> set[str]:
    names = (child.name for child in storage.children(paths.join(root, layout.PINS)))
    return set(filter(layout.is_version, names))


def dataset_folder(path: paths.PathLike) -> str:
    root = paths.absolute(path)
    if not any(storage.stat(paths.join(root, name)) for name in (layout.CURRENT, layout.LOCK)):
        raise UsageError(f"{root} is not a dataset's folder: it has no file CURRENT.")
    return root


def find_finished(root: str, version: str | int) -> Version:
    """Opens a finished version by its name, its number or its folder."""
    return read_version(paths.join(root, _finished_name(root, version)))


def _finished_name(root: str, version: str | int) -> str:
    name = paths.name(str(version).rstrip("/"))
    if name.removeprefix("v").isdecimal() and len(name) < 20:
        name = layout.version_name(int(name.removeprefix("v")))
    if name not in (finished := finished_versions(root)):
        listed = ", ".join(finished[-10:]) or "none"
        raise UsageError(f"{root} has no version {quoted(version)}. Its newest are: {listed}.")
    return name


def make_current(root: str, target: Version) -> RollbackReport:
    """Publishes an earlier version. It is safe to repeat after a stop at any point."""
    name, lock = paths.name(target.folder), Lock.take(root, LauncherProcess.here())
    try:
        if read_version(target.folder).digest != target.digest:
            raise RunError(f"{target.folder} changed while it was being validated. Try again.")
        if name in read_erased(root).versions:
            raise DataError(f"{name} holds records that were erased. Run `erase` again to finish.")
        previous, stamp = _named_in_pointer(root)
        _remember_abandoned(root, previous, target)
        # The link goes first, so that no stop leaves it on a version that was rolled back.
        storage.link(paths.join(root, layout.LATEST), name)
        if not storage.swap(paths.join(root, layout.CURRENT), stamp, f"{name}\n".encode()):
            raise RunError(
                f"{root}/{layout.CURRENT} was changed while this command ran. Try again."
            )
    finally:
        lock.release()
    records = sum(split.records for split in target.metadata.splits.values())
    return RollbackReport(version=name, path=target.folder, previous=previous, records=records)


def _remember_abandoned(root: str, previous: str | None, target: Version) -> None:
    """Every version after the target, up to the one that was published, is taken to be bad."""
    name = paths.name(target.folder)
    history, first = read_history(root, name), layout.version_number(name)
    for later in finished_versions(root):
        if first < layout.version_number(later) <= layout.version_number(previous or name):
            try:
                abandoned = read_version(paths.join(root, later)).metadata
            except DataError:
                continue
            history.rolled_back[later] = contents_hash(abandoned)
    good = contents_hash(target.metadata)
    history.rolled_back = {
        version: hashed for version, hashed in history.rolled_back.items() if hashed != good
    }
    history.save(root)


def finished_versions(root: str) -> list[str]:
    return [name for name in layout.versions(root) if layout.is_finished(root, name)]


def _named_in_pointer(root: str) -> tuple[str | None, str | None]:
    """A damaged CURRENT names nothing, and a rollback is how to mend it."""
    try:
        return read_pointer(root) or (None, None)
    except DataError:
        found = storage.stat(paths.join(root, layout.CURRENT))
        return None, found.stamp if found else None
