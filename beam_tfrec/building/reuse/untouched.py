"""Partitions that are just as the last build left them. Their rows go no further than parsing.

Only their keys travel, to meet any new row that claims one. Their shards are carried over, and are
accounted for from their row tables.
"""

import dataclasses
from collections import defaultdict
from typing import NamedTuple

from beam_tfrec.building.reuse.published import Published
from beam_tfrec.building.reuse.shard_files import ShardFiles
from beam_tfrec.building.reuse.unchanged import hash_with_options
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.survey.manifest_stats import ManifestStats
from beam_tfrec.fields.categories import Categories
from beam_tfrec.fields.vocabulary import Vocabulary

Untouched = dict[str, list[int]]
"""By partition, its shards in order, as indexes into the build's earlier shards."""


class Settings(NamedTuple):
    """All that decides a partition's shards, besides its rows."""

    vocabulary: Vocabulary
    categories: Categories
    others: object

    def hashes(self, spec: BuildSpec, stats: ManifestStats) -> dict[str, str]:
        """Of each partition. New classes do not count, since they take new ids."""
        unlisted = (
            dataclasses.replace(self.vocabulary, classes=[]),
            dataclasses.replace(self.categories, names={}),
        )
        shared = hash_with_options(spec, unlisted, self.others)
        sums = (stats.partition_sums or {}).items()
        return {name: f"{shared}:{it.rows}:{it.hash:x}" for name, it in sums}


def find(
    spec: BuildSpec,
    published: Published,
    shards: list[ShardFiles],
    stats: ManifestStats,
    settings: Settings,
) -> Untouched:
    if not (stats.partition_sums and _rows_stand_alone(spec, stats)):
        return {}
    if not (published.version and _keeps_ids(published, settings)):
        return {}
    by_partition: Untouched = defaultdict(list)
    for number, files in enumerate(shards):
        if files.published and files.published.partition:
            by_partition[files.published.partition].append(number)
    now, before = settings.hashes(spec, stats), published.last_check.partitions
    return {
        name: numbers
        for name, numbers in by_partition.items()
        if name in now
        and now[name] == before.get(name)
        and all(shards[it].is_trusted and shards[it].is_reusable for it in numbers)
        # Rejects, repeats and sets are accounted for by their lines, which may have moved.
        and sum(shards[it].records for it in numbers) == stats.partition_sums[name].rows
    }


def _rows_stand_alone(spec: BuildSpec, stats: ManifestStats) -> bool:
    """Whether a row's split and place can be settled, and checked, without the other partitions."""
    order = spec.options.order
    may_leak = order.split_by and set(stats.splits) != {None}
    is_drawn_anew = "splits" in spec.options.guards.force
    depends = order.stratify or order.no_shuffle or may_leak or is_drawn_anew
    return not (depends or spec.options.running.dry_run)


def _keeps_ids(published: Published, settings: Settings) -> bool:
    assert published.version
    old = published.version.metadata
    return (
        settings.vocabulary.classes[: len(old.classes)] == old.classes
        and old.category_names.items() <= settings.categories.names.items()
    )
