"""`find`: which versions hold a key, and its records as ordinary files."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, field

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest

from beam_tfrec import storage
from beam_tfrec.dataset.upkeep.holdings import Held, RequestedNames, named_in, wanted_names
from beam_tfrec.dataset.upkeep.versions import dataset_folder, finished_versions
from beam_tfrec.dataset_format.metadata import Version, open_version, read_pointer, read_version
from beam_tfrec.errors import UsageError
from beam_tfrec.exporting.samples import ExportedImage, ExportedSample, SampleMaker
from beam_tfrec.images.picture import Array
from beam_tfrec.model import Labels
from beam_tfrec.model.plain import Plain
from beam_tfrec.records.files import RecordCursor
from beam_tfrec.storage import paths

# Controls, what Windows forbids, bytes that are no text, our own escape, and a leading dot or dash.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f<>:"\\|?*%\ud800-\udfff]|^[.-]')
_LONGEST_NAME_BYTES = 150
_MOST_FOLDERS = 4
_SUFFIXES = {"jpg": (".jpg", ".jpeg"), "png": (".png",)}


@dataclass(frozen=True, kw_only=True)
class Match:
    """One record, or one rejected row, in one version. `query` is the name that found it."""

    query: str
    key: str
    version: str
    current: bool
    split: str
    shard: str | None
    """None for a row that gave no record. `reason` then says why."""
    offset: int | None
    label: Labels
    paths: list[str]
    reason: str | None


@dataclass
class FindReport:
    """What `find` found: the `matches`, oldest version first, and the names that were `not_found`.

    `to_dict()` gives what `--json` prints.

    Examples:
        >>> report = beam_tfrec.find("out", ["cat/1.jpg"])
        >>> print(len(report.matches), report.not_found)
    """

    matches: list[Match] = field(default_factory=list)
    not_found: list[str] = field(default_factory=list)
    """The names that no version holds."""
    written: list[str] = field(default_factory=list)
    not_written: list[str] = field(default_factory=list)
    """With `output`: the names for which the current version has no record."""

    def to_dict(self) -> Plain:
        return asdict(self)


def find(
    path: paths.PathLike,
    names: Iterable[str] | str = (),
    *,
    keys: paths.PathLike | None = None,
    output: paths.PathLike | None = None,
) -> FindReport:
    """Says which versions, splits and shards of a dataset hold some records.

    Args:
        path: The dataset's folder.
        names: What to look for. Each is a record's key, the key of the image or video that it was
            cut from, or the path of its file.
        keys: A file with more names, one on each line.
        output: A new or empty folder. The current version's matching records are written into it as
            ordinary files.

    Returns:
        A `FindReport` with the `matches`, and the names that were `not_found`.

    Raises:
        UsageError: No name is given, `path` is not a dataset, or `output` is not empty.

    Examples:
        >>> for match in beam_tfrec.find("out", ["cat/1.jpg"]).matches:
        ...     print(match.version, match.split, match.shard)
    """
    root, wanted = dataset_folder(path), wanted_names(names, keys)
    folder = _empty_folder(output, root) if output else None
    current, report, asked = (read_pointer(root) or [None])[0], FindReport(), RequestedNames(wanted)
    records: list[tuple[str, Held]] = []
    for name in finished_versions(root):
        for query, held in named_in(read_version(paths.join(root, name)), asked):
            report.matches.append(_match(query, held, name, name == current))
            if name == current and not held.entry.reject:
                records.append((query, held))
    found = {match.query for match in report.matches}
    report.not_found = [name for name in wanted if name not in found]
    if folder:
        in_current = {query for query, _ in records}
        report.not_written = [name for name in wanted if name not in in_current]
        version = read_version(paths.join(root, current)) if current else open_version(root)
        report.written = list(_write(version, [held for _, held in records], folder))
    return report


def _match(query: str, held: Held, version: str, is_current: bool) -> Match:
    entry, reject = held.entry, held.entry.reject
    return Match(
        query=query,
        key=entry.key,
        version=version,
        current=is_current,
        split=held.split,
        shard=None if reject else held.shard.file,
        offset=None if reject else entry.offset,
        label=entry.label,
        paths=list((entry.source or {}).get("paths", ())),
        reason=reject.reason if reject else None,
    )


def _empty_folder(given: paths.PathLike, root: str) -> str:
    folder = paths.absolute(given)
    if f"{paths.real(folder)}/".startswith(f"{paths.real(root)}/"):
        raise UsageError(f"--output {folder} is inside the dataset. Give a folder outside it.")
    if storage.stat(folder) or storage.children(folder, 1):
        raise UsageError(f"--output {folder} is not empty. Give a new folder.")
    return folder


def _write(version: Version, records: list[Held], folder: str) -> Iterator[str]:
    """Yields the path of each file."""
    samples, taken = SampleMaker(version.metadata, set()), _TakenNames()
    in_order = {(held.shard.file, held.entry.offset): held for held in records}
    with closing(RecordCursor()) as cursor:
        for (shard, offset), held in sorted(in_order.items()):
            sample = samples(cursor.payload(version.path(shard), offset, held.entry.key))
            described = sample.plain | {"split": held.split, "version": version.metadata.version}
            stem = safe_path(held.entry.key)
            files = dict(_files_of(sample, stem, samples.lists))
            # JSON has no NaN, which is the label of a record that has none.
            files[".json"] = msgspec.json.format(msgspec.json.encode(described), indent=1)
            stem = taken.claim(stem, files)
            for ending, data in files.items():
                storage.write(path := paths.join(folder, stem + ending), data)
                yield path


def _files_of(sample: ExportedSample, stem: str, lists: list[str]) -> Iterator[tuple[str, bytes]]:
    """The ending and the bytes of each picture and array."""
    for name, parts in sample.parts.items():
        for number, part in enumerate(parts):
            data, extension = part if isinstance(part, ExportedImage) else (_as_npy(part), "npy")
            if name != "image":
                place = f".{number}" if name in lists else ""
                yield f".{name.replace('/', '_')}{place}.{extension}", data
            elif stem.lower().endswith(_SUFFIXES.get(extension, ())):
                yield "", data
            else:
                yield f".{extension}", data


def _as_npy(array: Array) -> bytes:
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def safe_path(key: str) -> str:
    """A relative path that stays below its folder, and is the key itself if that is ordinary."""
    names = [name for name in key.split("/") if name] or ["_"]
    names = [*names[:_MOST_FOLDERS], "%2F".join(names[_MOST_FOLDERS:])]
    return "/".join(_safe_name(name) for name in names if name)


def _safe_name(name: str) -> str:
    escaped = _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", name).encode()
    if len(escaped) <= _LONGEST_NAME_BYTES:
        return escaped.decode()
    start = escaped[: _LONGEST_NAME_BYTES - 20].decode(errors="ignore")
    return f"{start}~{xxh3_64_hexdigest(escaped)}"


class _TakenNames:
    """The paths in use. Two keys may come to one path, above all on a disk that ignores case."""

    def __init__(self) -> None:
        self._files: set[str] = set()
        self._folders: set[str] = set()

    def claim(self, stem: str, endings: Iterable[str]) -> str:
        """The stem, or another like it, under which no file with these endings is there yet."""
        *folders, name = stem.split("/")
        folder = ""
        for inner in folders:
            while (folder + inner).casefold() in self._files:
                inner += "~"
            self._folders.add((folder + inner).casefold())
            folder += f"{inner}/"
        free, copy = folder + name, 1
        while any(self._is_taken(free + ending) for ending in endings):
            copy += 1
            free = f"{folder}{copy}~{name}"
        self._files.update((free + ending).casefold() for ending in endings)
        return free

    def _is_taken(self, path: str) -> bool:
        return path.casefold() in self._files or path.casefold() in self._folders
