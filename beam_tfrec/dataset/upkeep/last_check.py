"""What the last build learnt about the published version, for the next build to go on from.

It lies in the work folder, and counts only for the very dataset.json that it names. Without it a
build reads and checks more, and gives the same result.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from beam_tfrec import storage
from beam_tfrec.dataset.check.checks import FileCheck
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.metadata import Version
from beam_tfrec.model import Extent
from beam_tfrec.model.plain import Plain
from beam_tfrec.storage import paths

Stamps = dict[str, str]
"""The stamps of the files in a version, by their names there."""


@dataclass(frozen=True)
class ShardFacts:
    """What validation found in a sound shard. These facts hold for any file with its digest."""

    extents: dict[str, Extent]
    index_digest: str
    census: dict[str, int]

    @classmethod
    def of(cls, check: FileCheck, index_digest: str) -> "ShardFacts":
        return cls(check.extents, index_digest, dict(check.census))


@dataclass(frozen=True)
class LastCheck:
    """What a build leaves for the next one, so that it can skip what has not changed."""

    metadata_digest: str = ""
    recipe: str = ""
    """The recipe of the row tables. With `newer_tables`, it may not be the version's own."""
    facts: dict[str, ShardFacts] = field(default_factory=dict)
    stamps: Stamps = field(default_factory=dict)
    newer_tables: dict[str, str] = field(default_factory=dict)
    """By shard, the digest of a table with later stamps or paths of the same records' files."""
    inputs_hash: str | None = None
    """The hash of all that the build was given. The same inputs again would give `report`."""
    report: Plain = field(default_factory=dict)
    partitions: dict[str, str] = field(default_factory=dict)
    """For each partition, a hash of all that decided its shards."""

    def save(self, root: str) -> None:
        data = json.dumps(msgspec.to_builtins(self, str_keys=True), separators=(",", ":"))
        storage.write(paths.join(root, layout.LAST_CHECK), data.encode())

    def vouches_for(self, shard: str, now: Stamps) -> bool:
        """Whether a shard, its table and its index are as they were when it was validated."""
        names = (shard, layout.table_name(shard), layout.index_name(shard))
        return shard in now and all(self.stamps.get(name) == now.get(name) for name in names)


def read_last_check(root: str, version: Version) -> LastCheck:
    with suppress(FileNotFoundError, ValueError, msgspec.ValidationError, RecursionError):
        values = json.loads(storage.read(paths.join(root, layout.LAST_CHECK)))
        found = msgspec.convert(values, LastCheck, str_keys=True)
        if found.metadata_digest == version.digest:
            return found
    return LastCheck(recipe=version.metadata.recipe)


def newer_table(root: str, digest: str) -> str:
    return paths.join(root, layout.NEWER_TABLES, f"{digest.rpartition(':')[2]}.rows")


def stamps_in(folder: str) -> Stamps:
    """Returns the stamps of a version's shards, tables and indexes, from three listings."""
    return {
        f"{inner}{name}": storage.own_stamp(found.stamp)
        for inner in ("", "meta/rows/", "meta/index/")
        for name, found in storage.stats_in(paths.join(folder, inner).rstrip("/")).items()
    }
