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
from beam_tfrec.fields.setup import Setup
from beam_tfrec.images.picture import Array
from beam_tfrec.model import Schema, Values, merge_extents


@dataclass(frozen=True)
class Part:
    """One stored split."""

    version: Version
    name: str
    cache: Cache | None = None
    weight: float | None = None
    """Its share of a shuffled epoch, if that does not follow from its length."""
    new_ids: Mapping[str, Mapping[int, int]] = field(default_factory=dict)
    """By a value's name, the class ids that are others in a mix."""

    @property
    def info(self) -> SplitInfo:
        return self.version.metadata.splits[self.name]

    def __str__(self) -> str:
        return f"{self.name} of {self.version.folder}"


class Corpus:
    def __init__(
        self,
        parts: Sequence[Part],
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
        self.starts = np.cumsum([0, *(it.shard.records for it in self.shards)])
        """The number of each shard's first record, and then the length."""
        arrays = merge_extents(part.info.arrays for part in parts)
        first = Setup.of(parts[0].version.metadata)
        self.setup = replace(first, schema=schema, arrays=arrays, records=len(self))
        self._readers = [RecordReader(part.version.metadata.schema) for part in parts]

    def __reduce__(self) -> tuple[object, ...]:
        return Corpus, (self.parts, self.setup.schema, self.classes, self.categories)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def with_cache(self, cache: Cache) -> "Corpus":
        """For the parts that lie in a bucket and have none."""
        remote = {n for n, it in zip(self.part_of_shard, self.shards, strict=True) if it.is_remote}
        parts = [
            replace(part, cache=part.cache or cache) if number in remote else part
            for number, part in enumerate(self.parts)
        ]
        return Corpus(parts, self.setup.schema, self.classes, self.categories)

    def setup_of(self, part: Part) -> Setup:
        """To decode one part's records into values like those of all the others."""
        own = part.version.metadata.schema
        schema = replace(self.setup.schema, name=own.name, image_encoding=own.image_encoding)
        return replace(self.setup, schema=schema)

    def shards_of(self, part: int) -> list[ShardReader]:
        return list(itertools.compress(self.shards, (it == part for it in self.part_of_shard)))

    def by_shard(self, numbers: Array) -> list[tuple[int, Array]]:
        """For each shard that has some of these records: its number, and where in `numbers`."""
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
        """For each part, by a value's name: the new id at each old one."""
        return [
            {
                name: np.array([ids.get(old, old) for old in range(max(ids) + 1)])
                for name, ids in part.new_ids.items()
            }
            for part in self.parts
        ]

    def unlabelled(self) -> Array:
        """The numbers of the records whose label is -1 or NaN, as a manifest may also have said."""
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
        """By id, as a shuffled epoch has them on average."""
        ids = {name: number for number, name in enumerate(self.classes)}
        counts = defaultdict[int, float](float)
        for part in self.parts:
            repeats = part.weight * len(self) / part.info.records if part.weight else 1
            for name, count in part.info.class_counts.items():
                counts[ids[name] if ids else int(name)] += count * repeats
        return dict(counts)


def _renumbered(ids: Array, table: Array) -> Array:
    is_listed = (ids >= 0) & (ids < len(table))
    # The index gives a single number back as one, where `where` makes an array.
    return np.where(is_listed, table[ids * is_listed], ids).astype(ids.dtype)[()]
