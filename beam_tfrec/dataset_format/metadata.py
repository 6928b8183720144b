"""dataset.json, and finding the version that a path means."""

import dataclasses
import json
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from beam_tfrec import storage
from beam_tfrec.dataset_format import layout
from beam_tfrec.errors import DataError, UsageError, command, quoted
from beam_tfrec.model import Extent, Finding, Schema
from beam_tfrec.records.files import Digest
from beam_tfrec.storage import paths

FORMAT_VERSION = 1
COUNTS = ("rows", "written", "rejected", "duplicates", "skipped", "records", "unlabelled")


@dataclass(frozen=True)
class Shard:
    """What dataset.json says of one shard."""

    file: str
    records: int
    size: int
    digest: str
    table_digest: str
    partition: str | None = None
    """The value that the shard's rows have for --partition-by."""


@dataclass(frozen=True)
class SplitInfo:
    """What dataset.json says of one split."""

    records: int
    arrays: dict[str, Extent]
    class_counts: dict[str, int]
    shards: list[Shard]
    object_counts: dict[str, int] = dataclasses.field(default_factory=dict)
    """The number of objects, by the name of their class."""


@dataclass(frozen=True)
class Metadata:
    """The contents of dataset.json."""

    format_version: int
    version: str
    created: str
    run: str
    schema: Schema
    compression: str
    seed: int | None
    """None if the records are in the manifest's order."""
    classes: list[str]
    categories: dict[str, str]
    options: dict[str, object]
    libraries: dict[str, str]
    recipe: str
    """A hash of all that decides a record's content, besides its files."""
    counts: dict[str, int]
    reject_reasons: dict[str, int]
    conversions: dict[str, int]
    splits: dict[str, SplitInfo]
    rejected_shards: list[Shard]
    """Ranges in which every row was rejected. They have a row table and no file."""
    findings: list[Finding] = dataclasses.field(default_factory=list)
    unused_columns: list[str] = dataclasses.field(default_factory=list)
    has_relative_keys: bool = False
    """False for a dataset begun when ../images/a.jpg got its absolute path as its key."""
    key_prefixes: dict[str, str] = dataclasses.field(default_factory=dict)
    """Every --key-prefix so far, so that each need be given only once."""
    is_stratified: bool = False
    rejects_digest: str | None = None
    side_digests: dict[str, str] = dataclasses.field(default_factory=dict)
    """The digests of the small files that follow from this one. Earlier releases stored none."""
    draw: str = ""
    """Names the rule that assigned the splits. Versions of one rule keep each other's splits."""
    skip_reasons: dict[str, int] = dataclasses.field(default_factory=dict)
    excluded_parts: int = 0
    """The tiles and clips that --exclude left out."""
    empty_exclusions: list[str] = dataclasses.field(default_factory=list)
    """The names of the files of --exclude that held no key."""
    class_map_hash: str = ""
    """A hash of the lines of --map-classes, to tell when they have been edited."""
    decisions: dict[str, str] = dataclasses.field(default_factory=dict)
    """By a field's name: what the rows' files have shown, which later versions keep to."""
    release: str = ""
    """The release of beam_tfrec that wrote it, or empty before 2.0.0. No decision depends on it."""

    @property
    def has_exclusions(self) -> bool:
        return bool(self.skip_reasons.get("exclude") or self.excluded_parts)

    @property
    def shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]

    @property
    def records(self) -> int:
        return sum(shard.records for shard in self.shards)

    @property
    def shards_with_tables(self) -> list[Shard]:
        """The shards, and then those that have only a row table, as none of their rows was kept."""
        return [*self.shards, *self.rejected_shards]

    @property
    def category_names(self) -> dict[int, str]:
        """The classes of objects, by id."""
        return {int(number): name for number, name in self.categories.items()}

    @property
    def class_counts(self) -> Counter[str]:
        return sum((Counter(split.class_counts) for split in self.splits.values()), Counter())

    def to_json(self) -> bytes:
        return json.dumps(dataclasses.asdict(self), indent=1).encode() + b"\n"


class Version(NamedTuple):
    """A version's folder, with its dataset.json."""

    folder: str
    metadata: Metadata
    digest: str = ""
    """The digest of the version's dataset.json."""

    def path(self, name: str) -> str:
        return paths.join(self.folder, name)

    def table_path(self, shard: Shard) -> str:
        return self.path(layout.table_name(shard.file))


class _FormatOnly(msgspec.Struct):
    format_version: int


def read_version(folder: str) -> Version:
    path = paths.join(folder, layout.METADATA)
    try:
        values = json.loads(data := storage.read(path))
        if (format_version := msgspec.convert(values, _FormatOnly).format_version) > FORMAT_VERSION:
            raise UsageError(
                f"{path} has format version {format_version}, and this release reads "
                f"up to {FORMAT_VERSION}. Upgrade beam_tfrec."
            )
        # Fields that a later release added are ignored.
        metadata = msgspec.convert(values, Metadata)
        if lacking := set(COUNTS) - metadata.counts.keys():
            raise ValueError(f"counts has no {min(lacking)}")
        if not all(number.removeprefix("-").isdecimal() for number in metadata.categories):
            raise ValueError("the ids in categories are not all whole numbers")
        if not layout.is_version(metadata.version):
            raise ValueError(f"{quoted(metadata.version)} is not the name of a version")
        for shard in metadata.shards_with_tables:
            if shard.records and not layout.is_own_in_version(shard.file):
                raise ValueError(f"{quoted(shard.file)} is not the name of a shard")
    except FileNotFoundError:
        raise DataError(f"{path} is missing: the version is unfinished, or was pruned.") from None
    except UsageError:
        raise
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise DataError(f"{path} is damaged: {error}.") from None
    return Version(folder, metadata, str(Digest(data)))


def read_pointer(root: str) -> tuple[str, str] | None:
    """The name in CURRENT, and the file's stamp."""
    path = paths.join(root, layout.CURRENT)
    try:
        data, stamp = storage.read_stamped(path)
    except FileNotFoundError:
        return None
    if not layout.is_version(name := data.decode(errors="replace").strip()):
        raise DataError(f"{path} should name a version such as v000001, not {quoted(name)}.")
    return name, stamp


def published_if_sound(root: str) -> Metadata | None:
    """Returns the published dataset.json if it can be read. A later step reports any damage."""
    with suppress(DataError):
        if pointer := read_pointer(root):
            return read_version(paths.join(root, pointer[0])).metadata
    return None


def find_version(path: str) -> Version | None:
    """The version at `path`, or the published one if `path` is a dataset's folder."""
    if pointer := read_pointer(path):
        return read_version(paths.join(path, pointer[0]))
    if _is_described(path) or layout.has_row_tables(path):
        # `latest` moves on; a reader stays with the version that it opened.
        return read_version(paths.real(path))
    if finished := [name for name in layout.versions(path) if layout.is_finished(path, name)]:
        raise UsageError(
            f"{path} has no {layout.CURRENT}, which names the published version. Build again, or "
            f"run `{command('rollback', path, finished[-1])}`."
        )
    if storage.is_folder(paths.join(path, layout.WORK)):
        raise UsageError(f"{path} has no published version: no build into it has succeeded yet.")
    return None


def _is_described(folder: str) -> bool:
    """Other tools write a dataset.json too. Ours starts with its format's version."""
    path = paths.join(folder, layout.METADATA)
    return bool(storage.stat(path)) and b'"format_version"' in storage.read_range(path, 0, 64)


def is_dataset(folder: str) -> bool:
    """Whether a folder that may be anyone's is a dataset of ours, or a version of one."""
    with suppress(DataError):
        if storage.stat(paths.join(folder, layout.CURRENT)) and read_pointer(folder):
            return True
    return _is_described(folder)


def open_version(path: paths.PathLike) -> Version:
    folder = paths.absolute(path)
    if (version := find_version(folder)) is None:
        raise UsageError(f"{folder} is not a dataset: it has neither CURRENT nor dataset.json.")
    return version
