"""What changed between two versions, from their row tables."""

import json
import os
import pickle
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple, TypeVar

from beam_tfrec import storage
from beam_tfrec.dataset.upkeep.overwriting import writable
from beam_tfrec.dataset_format.metadata import Version, open_version
from beam_tfrec.dataset_format.order import order_hash, range_of
from beam_tfrec.dataset_format.table import Entry, read_table, with_public_key
from beam_tfrec.fields.added import python_value
from beam_tfrec.fields.kinds.meta import MetaField
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.model.plain import Plain
from beam_tfrec.model.secrets import scrubbed
from beam_tfrec.options.comparison import differing_options
from beam_tfrec.records import example
from beam_tfrec.records.files import RecordCursor
from beam_tfrec.storage import paths

K = TypeVar("K")
V = TypeVar("V")

KINDS = ("added", "removed", "changed", "relabelled", "moved")
_EXAMPLES = 10
# Larger versions are first dealt into temporary files, and compared a file at a time.
_ROWS_IN_MEMORY = 50_000


@dataclass
class Difference:
    """How two versions differ, as `diff` returns it.

    `counts` has the number of rows with each kind of change, and `examples` has a few of them. One
    row can be changed, relabelled and moved at once. `to_dict()` gives what `--json` prints.

    Examples:
        >>> difference = beam_tfrec.diff("out/v000001", "out")
        >>> print(difference.counts["added"], difference.options)
    """

    old: str
    new: str
    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=lambda: {kind: [] for kind in KINDS})
    classes: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The old and the new count of each class whose count changed."""
    options: dict[str, tuple[object, object]] = field(default_factory=dict)
    """The old and the new value of each option that differs. None is the default."""

    class_ids: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The old and the new id of each class of labels whose id moved."""
    category_ids: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The same for the classes of objects and masks."""
    reused_ids: dict[int, tuple[str, str]] = field(default_factory=dict)
    """The old and the new name of each id that now means another class."""

    def note(self, kind: str, key: str) -> None:
        self.counts[kind] += 1
        if kind in self.examples:
            self.examples[kind] = sorted([*self.examples[kind], key])[:_EXAMPLES]

    def to_dict(self) -> Plain:
        return {
            "old": self.old,
            "new": self.new,
            **{kind: self.counts[kind] for kind in (*KINDS, "unchanged")},
            "examples": self.examples,
            "classes": {name: {"old": a, "new": b} for name, (a, b) in self.classes.items()},
            "options": {name: {"old": a, "new": b} for name, (a, b) in self.options.items()},
            **{
                name: {
                    key: {"old": old, "new": new} for key, (old, new) in getattr(self, name).items()
                }
                for name in ("class_ids", "category_ids", "reused_ids")
            },
        }


class _Stored(NamedTuple):
    split: str
    shard: str
    entry: Entry


def diff(
    old: paths.PathLike, new: paths.PathLike, *, rows: paths.PathLike | None = None
) -> Difference:
    """Compares two versions: their rows, their classes and the options that built them.

    Args:
        old: A version's folder. A dataset's folder stands for its published version.
        new: The version to compare it with, given in the same way.
        rows: A file to write, with a line of JSON for each row that differs.

    Returns:
        A `Difference`, with counts and examples of each kind of change.

    Raises:
        DataError: One of the versions is damaged.
        UsageError: One of the paths is not a dataset.

    Examples:
        >>> difference = beam_tfrec.diff("out/v000001", "out", rows="changes.jsonl")
        >>> print(difference.counts)
    """
    before, after = open_version(old), open_version(new)
    difference = Difference(before.folder, after.folder)
    with ExitStack() as stack:
        path = rows and writable(rows, "--rows", b'{"key": "', b'"changes": ["', b'"old": ')
        file = stack.enter_context(storage.create(path)) if path else None
        _compare(before, after, difference, file)
    was, now = before.metadata.class_counts, after.metadata.class_counts
    difference.classes = {c: (was[c], now[c]) for c in sorted(was | now) if was[c] != now[c]}
    difference.options = differing_options(before.metadata.options, after.metadata.options)
    labels = [dict(enumerate(side.metadata.classes)) for side in (before, after)]
    categories = [side.metadata.category_names for side in (before, after)]
    difference.class_ids, difference.category_ids = _moved_ids(*labels), _moved_ids(*categories)
    difference.reused_ids = _differing(*categories) | _differing(*labels)
    return difference


def _moved_ids(old: dict[int, str], new: dict[int, str]) -> dict[str, tuple[int, int]]:
    return _differing(*({name: number for number, name in side.items()} for side in (old, new)))


def _differing(old: dict[K, V], new: dict[K, V]) -> dict[K, tuple[V, V]]:
    return {key: (was, new[key]) for key, was in old.items() if new.get(key, was) != was}


def changes(old_split: str, old: Entry, split: str, new: Entry) -> list[str]:
    """Returns the ways in which a row that both versions hold differs."""
    is_relabelled = old.label != new.label
    is_changed = old.content_hash != new.content_hash
    found = {
        "changed": is_changed or (old.tags_hash != new.tags_hash and not is_relabelled),
        "relabelled": is_relabelled,
        "moved": old_split != split,
    }
    return [kind for kind, holds in found.items() if holds]


def _compare(old: Version, new: Version, difference: Difference, file: BinaryIO | None) -> None:
    records = max(old.metadata.records, new.metadata.records)
    ranges = records // _ROWS_IN_MEMORY + 1
    with closing(RecordCursor()) as in_old, closing(RecordCursor()) as in_new:
        for before, after in zip(
            _in_key_ranges(old, ranges), _in_key_ranges(new, ranges), strict=True
        ):
            for key in [*after, *(key for key in before if key not in after)]:
                was, now = before.get(key), after.get(key)
                kinds = ["added" if now else "removed"]
                if was and now:
                    kinds = changes(was.split, was.entry, now.split, now.entry)
                for kind in kinds or ["unchanged"]:
                    difference.note(kind, key[0])
                if file and kinds:
                    line = {"key": key[0], "changes": kinds}
                    sides = {
                        "old": was and _values(old, in_old, was),
                        "new": now and _values(new, in_new, now),
                    }
                    file.write(json.dumps(line | sides).encode() + b"\n")


def _in_key_ranges(version: Version, ranges: int) -> Iterator[dict[tuple[str, int], _Stored]]:
    """Yields a version's records by key and copy, one range of the keys' hashes at a time."""
    with tempfile.TemporaryDirectory(prefix="beam-tfrec-") as folder:
        for split, info in version.metadata.splits.items():
            for shard in info.shards:
                dealt: dict[int, list[_Stored]] = defaultdict(list)
                table = version.table_path(shard)
                for entry in map(with_public_key, read_table(table, shard.table_digest)):
                    if not entry.reject:
                        key_range = range_of(order_hash(entry.key, 0), ranges)
                        dealt[key_range].append(_Stored(split, shard.file, entry))
                for key_range, listed in dealt.items():
                    with open(os.path.join(folder, str(key_range)), "ab") as file:
                        pickle.dump(listed, file)
        for key_range in range(ranges):
            yield {
                (stored.entry.key, stored.entry.copy): stored
                for stored in _load(os.path.join(folder, str(key_range)))
            }


def _load(path: str) -> Iterator[_Stored]:
    with open(path, "a+b") as file:
        end = file.tell()
        file.seek(0)
        while file.tell() < end:
            yield from pickle.load(file)


def _values(version: Version, cursor: RecordCursor, stored: _Stored) -> Plain:
    """Returns what a line of `rows` says of one version. Only kept columns need the record."""
    entry, schema = stored.entry, version.metadata.schema
    values: Plain = {
        "split": stored.split,
        "label": entry.label,
        "paths": scrubbed((entry.source or {}).get("paths", [])),
        "content_hash": f"{entry.content_hash:016x}",
    }
    if schema.meta:
        features = example.parse(
            cursor.payload(version.path(stored.shard), entry.offset, entry.key)
        )
        kept = MetaField(RecordSpec(schema)).decode(features).items()
        values["meta"] = {
            name[len("meta/") :]: scrubbed(python_value(value)) for name, value in kept
        }
    return values
