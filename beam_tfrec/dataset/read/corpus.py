"""The records behind a `Split`: those of one or more stored splits, numbered as one."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from beam_tfrec.dataset.read.cache import Cache
from beam_tfrec.dataset.read.shard import ShardReader
from beam_tfrec.dataset_format.metadata import SplitInfo, Version
from beam_tfrec.fields.reading import RecordReader
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.images.picture import Array
from beam_tfrec.model import Schema, Values, merge_extents


@dataclass(frozen=True)
class Component:
    """One stored split, as a component of a corpus. A mix has several."""

    version: Version
    name: str
    cache: Cache | None = None
    weight: float | None = None
    """The component's share of a shuffled epoch. None if the share follows from its length."""
    new_ids: Mapping[str, Mapping[int, int]] = field(default_factory=dict)
    """For each value's name, the class ids that a mix changes, from old to new."""

    @property
    def info(self) -> SplitInfo:
        return self.version.metadata.splits[self.name]

    def __str__(self) -> str:
        return f"{self.name} of {self.version.folder}"


class Corpus:
    """The shards of one or more stored splits, whose records are numbered as one sequence."""

    def __init__(
        self,
        parts: Sequence[Component],
        schema: Schema,
        classes: Sequence[str],
        categories: Mapping[int, str],
    ) -> None:
        """The schema and the classes are those of the records as they are handed out."""
        self.parts, self.classes, self.categories = parts, classes, categories
        self.name = "+".join(part.name for part in parts)
        self.shards = [
            ShardReader(part.version, shard, part.cache)
            for part in parts
            for shard in part.info.shards
        ]
        self.part_of_shard = [n for n, part in enumerate(parts) for _ in part.info.shards]
        self.starts = np.cumsum([0, *(reader.shard.records for reader in self.shards)])
        """The number of each shard's first record, and then the length."""
        arrays = merge_extents(part.info.arrays for part in parts)
        first = RecordSpec.of(parts[0].version.metadata)
        self.record_spec = replace(first, schema=schema, arrays=arrays, records=len(self))
        self._readers = [RecordReader(part.version.metadata.schema) for part in parts]

    def __reduce__(self) -> tuple[object, ...]:
        return Corpus, (self.parts, self.record_spec.schema, self.classes, self.categories)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def with_cache(self, cache: Cache) -> "Corpus":
        """Returns a copy in which each remote component that had no cache uses this one."""
        remote = {
            n for n, reader in zip(self.part_of_shard, self.shards, strict=True) if reader.is_remote
        }
        parts = [
            replace(part, cache=part.cache or cache) if number in remote else part
            for number, part in enumerate(self.parts)
        ]
        return Corpus(parts, self.record_spec.schema, self.classes, self.categories)

    def record_spec_of(self, part: Component) -> RecordSpec:
        """Returns what decodes one component's records into values like those of the others."""
        own = part.version.metadata.schema
        schema = replace(self.record_spec.schema, name=own.name, image_encoding=own.image_encoding)
        return replace(self.record_spec, schema=schema)

    def shards_of(self, part: int) -> list[ShardReader]:
        return list(
            itertools.compress(self.shards, (owner == part for owner in self.part_of_shard))
        )

    def by_shard(self, numbers: Array) -> list[tuple[int, Array]]:
        """Returns each shard that has some of these records, with their indices in `numbers`."""
        shards = np.searchsorted(self.starts, numbers, "right") - 1
        places = np.argsort(shards, kind="stable")
        groups = np.split(places, np.flatnonzero(np.diff(shards[places])) + 1)
        return [(int(shards[group[0]]), group) for group in groups]

    def decode(self, part: int, payload: bytes) -> Values:
        values = self._readers[part].decode(payload)
        for name, table in self.id_tables[part].items():
            if name in values:
                values[name] = _renumbered(values[name], table)
        return values

    @functools.cached_property
    def id_tables(self) -> list[dict[str, Array]]:
        """For each component and each value's name, an array of the new id at each old id."""
        return [
            {
                name: np.array([ids.get(old, old) for old in range(max(ids) + 1)])
                for name, ids in part.new_ids.items()
            }
            for part in self.parts
        ]

    def unlabelled(self) -> Array:
        """Returns the numbers of the records whose label is blank, -1 or NaN."""
        found: list[int] = []
        for shard, number, start in zip(self.shards, self.part_of_shard, self.starts, strict=False):
            part = self.parts[number]
            metadata = part.version.metadata
            if metadata.counts["unlabelled"] or "-1" in part.info.class_counts:
                blanks = (None, -1) if metadata.schema.label_type == "int" else (None,)
                labels = enumerate((entry.label for entry in shard.entries()), start)
                found += (record for record, label in labels if label in blanks)
        return np.array(found, np.int64)

    def class_counts(self) -> dict[int, float]:
        """Returns the mean count of each class id in a shuffled epoch."""
        ids = {name: number for number, name in enumerate(self.classes)}
        counts = defaultdict[int, float](float)
        for part in self.parts:
            repeats = part.weight * len(self) / part.info.records if part.weight else 1
            for name, count in part.info.class_counts.items():
                counts[ids[name] if ids else int(name)] += count * repeats
        return dict(counts)


def _renumbered(ids: Array, table: Array) -> Array:
    is_listed = (ids >= 0) & (ids < len(table))
    listed = table[np.where(is_listed, ids, 0)]
    # `where` turns a scalar into an array, and the index `[()]` turns it back.
    return np.where(is_listed, listed, ids).astype(ids.dtype)[()]
