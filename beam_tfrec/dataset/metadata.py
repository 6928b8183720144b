"""dataset.json, and finding the version that a path means."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from beam_tfrec import storage
from beam_tfrec.dataset import layout
from beam_tfrec.errors import DataError, UsageError, quoted
from beam_tfrec.storage import paths

FORMAT_VERSION = 1

T = TypeVar("T")


@dataclass(frozen=True)
class Shard:
    file: str
    records: int
    size: int
    digest: str
    table_digest: str


@dataclass(frozen=True)
class Extent:
    """What one array (the image, say) is like across many records."""

    records: int
    dtypes: list[str]
    smallest: list[int] | None
    """The least size along each axis; None if the number of axes varies."""
    largest: list[int] | None

    @classmethod
    def of(cls, records: int, dtypes: Iterable[str], shapes: Iterable[Any]) -> "Extent":
        distinct = list(shapes)
        if None in distinct or len(set(map(len, distinct))) > 1:
            return cls(records, sorted(set(dtypes)), None, None)
        axes = list(zip(*distinct, strict=True))
        return cls(records, sorted(set(dtypes)), list(map(min, axes)), list(map(max, axes)))

    def __add__(self, other: "Extent") -> "Extent":
        shapes = [self.smallest, self.largest, other.smallest, other.largest]
        return Extent.of(self.records + other.records, self.dtypes + other.dtypes, shapes)

    @property
    def shape(self) -> list[int | None] | None:
        """The sizes that all records share, with None for those that vary."""
        if self.smallest is None or self.largest is None:
            return None
        return [a if a == b else None for a, b in zip(self.smallest, self.largest, strict=True)]


def merge_extents(many: Iterable[Mapping[str, Extent]]) -> dict[str, Extent]:
    merged: dict[str, Extent] = {}
    for extents in many:
        for name, extent in extents.items():
            merged[name] = merged[name] + extent if name in merged else extent
    return dict(sorted(merged.items()))


@dataclass(frozen=True)
class MetaColumn:
    type: str
    is_list: bool
    has_blanks: bool


@dataclass(frozen=True)
class Schema:
    name: str = "default"
    image_encoding: str | None = None
    label_type: str | None = None
    multi_label: bool = False
    has_boxes: bool = False
    ignore_index: int = 255
    meta: dict[str, MetaColumn] = field(default_factory=dict)


@dataclass(frozen=True)
class SplitInfo:
    records: int
    arrays: dict[str, Extent]
    class_counts: dict[str, int]
    shards: list[Shard]


@dataclass(frozen=True)
class Metadata:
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
    options: dict[str, Any]
    libraries: dict[str, str]
    recipe: str
    """A hash of all that decides a record's content, besides its files."""
    counts: dict[str, int]
    reject_reasons: dict[str, int]
    conversions: dict[str, int]
    splits: dict[str, SplitInfo]
    rejected_shards: list[Shard]
    """Ranges in which every row was rejected. They have a row table and no file."""

    @property
    def shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]

    def to_json(self) -> bytes:
        return json.dumps(dataclasses.asdict(self), indent=1).encode() + b"\n"


class Version(NamedTuple):
    folder: str
    metadata: Metadata

    def path(self, name: str) -> str:
        return paths.join(self.folder, name)


def _make(kind: type[T], values: Mapping[str, Any], **parts: Any) -> T:
    """Fields that a later release added are ignored."""
    known = {field.name for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in values.items() if name in known} | parts)


def _shard(values: Mapping[str, Any]) -> Shard:
    if not layout.is_own_in_version(values["file"] if values["records"] else layout.METADATA):
        raise ValueError(f"{quoted(values['file'])} is not the name of a shard")
    return _make(Shard, values)


def _split(values: Mapping[str, Any]) -> SplitInfo:
    arrays = {name: _make(Extent, extent) for name, extent in values["arrays"].items()}
    return _make(SplitInfo, values, arrays=arrays, shards=list(map(_shard, values["shards"])))


def read_version(folder: str) -> Version:
    path = paths.join(folder, layout.METADATA)
    try:
        values = json.loads(storage.read(path))
        if values["format_version"] > FORMAT_VERSION:
            raise UsageError(
                f"{path} has format version {values['format_version']}, and this release reads "
                f"up to {FORMAT_VERSION}. Upgrade beam_tfrec."
            )
        meta = {name: _make(MetaColumn, it) for name, it in values["schema"]["meta"].items()}
        metadata = _make(
            Metadata,
            values,
            schema=_make(Schema, values["schema"], meta=meta),
            splits={name: _split(split) for name, split in values["splits"].items()},
            rejected_shards=list(map(_shard, values["rejected_shards"])),
        )
    except FileNotFoundError:
        raise DataError(f"{path} is missing: the version is unfinished, or was pruned.") from None
    except UsageError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(f"{path} is damaged: {type(error).__name__}: {error}.") from None
    return Version(folder, metadata)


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


def find_version(path: str) -> Version | None:
    """The version at `path`, or the published one if `path` is a dataset's folder."""
    if pointer := read_pointer(path):
        return read_version(paths.join(path, pointer[0]))
    is_ours = storage.stat(paths.join(path, layout.METADATA)) and not _is_foreign(path)
    if is_ours or layout.has_row_tables(path):
        # `latest` moves on; a reader stays with the version that it opened.
        return read_version(paths.real(path))
    if storage.is_folder(paths.join(path, layout.WORK)):
        raise UsageError(f"{path} has no published version: no build into it has succeeded yet.")
    return None


def _is_foreign(path: str) -> bool:
    return b'"format_version"' not in storage.read(paths.join(path, layout.METADATA))


def open_version(path: paths.PathLike) -> Version:
    folder = paths.absolute(path)
    if (version := find_version(folder)) is None:
        raise UsageError(f"{folder} is not a dataset: it has neither CURRENT nor dataset.json.")
    return version
