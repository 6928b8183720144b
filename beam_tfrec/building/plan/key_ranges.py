"""How rows travel: in buckets that are ranges of their final order, so sorting each sorts all."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from beam_tfrec.building.input_stats.keys import KeyRule, KeySamples
from beam_tfrec.building.reuse.earlier_entries import PreviousEntry
from beam_tfrec.building.row_blocks import RowBlock, in_slices, scatter
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.dataset_format.order import bucket_of, order_hash
from beam_tfrec.dataset_format.table import DerivedFrom, Entry
from beam_tfrec.model import Position, Row
from beam_tfrec.model.accumulator import Accumulator, by_key, smallest
from beam_tfrec.model.problems import SKIPPED

ROWS_IN_A_BUCKET = 16_000
SPOT_CHECKS = 32
_MOST_BUCKETS = 1 << 16
_SAMPLED_RECORDS = 16
_SAMPLED_IN_A_PARTITION = 2

Bucket = int | Position
"""A range of hashes or, under --no-shuffle, of a manifest's rows."""
ShardGroup = tuple[str, str]
"""A split, and a value of --partition-by or "". Each lane is cut into shards of its own."""
TakenKey = tuple[str, str]
"""A record's key, and the untouched partition that holds it."""


class DerivedRecord(Struct, gc=False):
    """A record that is made already, or the rejection of its source."""

    entry: Entry
    """As the row table will have it. Its offset, length and CRC are those in `staged`."""
    staged: str | None
    """The file that this build has put it in. Otherwise it is in an earlier shard."""
    source: RowBlock[Row]
    """To make it again, if that shard cannot be read."""

    def is_like(self, other: Entry) -> bool:
        own = self.entry
        made = (own.source_hash, own.content_hash, own.reject, own.part)
        return made == (other.source_hash, other.content_hash, other.reject, other.part)


class PlannedRecord(Struct, gc=False):
    """A row, or the rows of a set, with its split and its place in the order settled."""

    order: int | Position
    copy: int
    """Above 0 for the repeats that --duplicates keep stores."""
    split: str
    """Empty while it waits for --stratify."""
    row: Row
    previous: tuple[PreviousEntry, ...] = ()
    kept_split: str | None = None
    """The one in which its key was published, for --stratify."""
    part: DerivedRecord | None = None
    members: "Sequence[PlannedRecord]" = ()
    """The records that it stands for, while they are folded: see `sources`."""

    @property
    def part_of(self) -> DerivedFrom | None:
        return self.part.entry.part if self.part else None


class SpotCheck(NamedTuple):
    """A row that may be made again, to see whether --code-version still holds."""

    is_touched: bool
    rank: int
    record: PlannedRecord

    def priority(self) -> tuple[bool, int]:
        return self.is_touched, self.rank


class HashedRows(NamedTuple):
    """Rows whose keys' hashes lie from `low` to `high`."""

    low: int
    high: int
    rows: RowBlock[Row]
    are_skipped: bool = False


class SortedRecords(NamedTuple):
    """Some records that follow each other in one lane."""

    lane: ShardGroup
    length: int
    records: RowBlock[PlannedRecord]


@dataclass
class KeyRangeStats(Accumulator):
    """What the plan of the shards needs to know of all buckets."""

    counts: dict[Bucket, dict[ShardGroup, int]] = field(default_factory=dict)
    """The records of each bucket."""
    rows: int = 0
    duplicates: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    unpublished: Counter[tuple[str, ...]] = field(default_factory=Counter)
    """The published records whose rows are skipped now, by the choices that skip them."""
    excluded_keys: bytes = b""
    """The keys of --exclude that name a row, or seem to name a part of one: see `exclusions`."""
    absent_derived: int = 0
    """How many of those name a part that their row does not give."""
    absent_derived_keys: list[str] = smallest()
    conflicts: int = 0
    conflict_examples: list[str] = smallest()
    moved_rows: list[str] = smallest()
    """Examples of rows that a new value of --split-by would take to another split."""
    unlike_duplicates: int = 0
    """Rows that collapsed although their unstored cells differ."""
    unlike_keys: list[str] = smallest()
    spot_checks: list[SpotCheck] = smallest(SPOT_CHECKS, SpotCheck.priority)
    keys: KeySamples = field(default_factory=KeySamples)
    samples: dict[str, list[PlannedRecord]] = by_key(lambda a, b: _sample(a + b))
    """By partition, so that the shards of one do not depend on the rows of another."""

    def add_conflict(self, example: str) -> None:
        self.merge(KeyRangeStats(conflicts=1, conflict_examples=[example]))

    def skip(self, record: PlannedRecord, option: str, choices: tuple[str, ...]) -> None:
        self.skipped[option] += len(record.row.origins)
        self.unpublished[choices] += len(published_keys(record.previous))

    def count(self, records: list[PlannedRecord]) -> None:
        """Also adds them to the samples."""
        self.rows += sum(1 + len(record.row.joined) for record in records)
        by_partition: dict[str, list[PlannedRecord]] = defaultdict(list)
        for record in records:
            if record.part and record.row.inputs.without_parts:
                self._count_absent_parts(record.row.inputs.without_parts, record.part.entry)
            if not (
                record.row.rejection or record.copy or (record.part and record.part.entry.reject)
            ):
                by_partition[record.row.partition or ""].append(record)
        self.merge(KeyRangeStats(samples={name: _sample(it) for name, it in by_partition.items()}))

    def _count_absent_parts(self, excluded: tuple[str, ...], entry: Entry) -> None:
        """A source's first entry counts its excluded parts, unless it is rejected or unread."""
        is_rejected = entry.reject and entry.reject.reason != SKIPPED
        if (
            entry.part
            and entry.source_hash
            and not (entry.part.number or entry.copy or is_rejected)
        ):
            if absent := len(excluded) - (entry.part.left_out or {}).get("exclude", 0):
                # Where some of the keys did name a part, the row table does not say which.
                example = excluded[0] if absent == len(excluded) else f"{entry.row_key}#..."
                self.merge(KeyRangeStats(absent_derived=absent, absent_derived_keys=[example]))


def published_keys(previous: Iterable[PreviousEntry]) -> list[str]:
    """Of the records that the published version has among these entries."""
    return [old.entry.key for old in previous if old.split and not old.entry.reject]


def _sample(records: list[PlannedRecord]) -> list[PlannedRecord]:
    """By a hash with no seed, so that the size of shards does not depend on the seed."""
    count = _SAMPLED_IN_A_PARTITION if records[0].row.partition else _SAMPLED_RECORDS
    return heapq.nsmallest(count, records, lambda it: order_hash(it.row.key, 0))


def blocks_by_hash(rows: list[Row], seed: int, are_skipped: bool = False) -> list[HashedRows]:
    """Rows are packed before the number of buckets is known, so in order of their hashes."""
    hashes = [order_hash(row.group or row.key, seed) for row in rows]
    return [
        HashedRows(
            hashes[part[0]],
            hashes[part[-1]],
            RowBlock([rows[index] for index in part]),
            are_skipped,
        )
        for part in in_slices(sorted(range(len(rows)), key=hashes.__getitem__))
    ]


def without_untouched(
    packs: list[HashedRows], seed: int, rule: KeyRule, untouched: Collection[str]
) -> tuple[list[HashedRows], list[TakenKey]]:
    """The rows to go on with, under their final keys, and the keys of the others."""
    if not (rule.changes_keys or untouched):
        return packs, []
    rows = [row for hashed in packs for row in hashed.rows.open()]
    if rule.changes_keys:
        rule.apply(rows)
    taken = [
        (row.record_key, row.partition or "")
        for row in rows
        if row.partition in untouched and not row.skipped_by
    ]
    return blocks_by_hash([it for it in rows if it.partition not in untouched], seed), taken


def scatter_keys(
    keys: list[TakenKey], seed: int, buckets: int
) -> Iterator[tuple[int, RowBlock[TakenKey]]]:
    return scatter((bucket_of(order_hash(it[0], seed), buckets), it) for it in keys)


def scatter_by_key(
    packs: list[HashedRows], seed: int, buckets: int
) -> Iterator[tuple[int, RowBlock[Row]]]:
    for low, high, pack, _ in packs:
        if bucket_of(low, buckets) == bucket_of(high, buckets):
            yield bucket_of(low, buckets), pack
        else:
            rows = pack.open()
            yield from scatter(
                (bucket_of(order_hash(it.record_key, seed), buckets), it) for it in rows
            )


def bucket_count(rows: int) -> int:
    return min(_MOST_BUCKETS, max(rows // ROWS_IN_A_BUCKET, min(8, rows // 1000 + 1)))


def needs_reordering(spec: BuildSpec) -> bool:
    """Whether records must meet in other buckets than those of their keys' hashes."""
    options = spec.options
    order, keeps_copies = options.order, options.guards.duplicates == "keep"
    has_moved = order.stratify or options.choices.has_limits or options.makes_records_early
    return order.no_shuffle or keeps_copies or has_moved or spec.folds_sources


def scatter_by_order(
    records: list[PlannedRecord], buckets: int
) -> Iterator[tuple[Bucket, RowBlock[PlannedRecord]]]:
    def bucket(order: int | Position) -> Bucket:
        if isinstance(order, int):
            return bucket_of(order, buckets)
        return order[0], order[1], order[2] // ROWS_IN_A_BUCKET

    return scatter((bucket(record.order), record) for record in records)


def _rank(record: PlannedRecord) -> tuple[int | Position, str, int, int]:
    """Under --no-shuffle the parts of a source share its place, and follow their numbers."""
    if part := record.part and record.part_of:
        return record.order, part.source, record.copy, part.number
    return record.order, record.row.key, record.copy, 0


def sort_bucket(
    bucket: Bucket, records: Iterable[PlannedRecord], stats: KeyRangeStats
) -> list[SortedRecords]:
    """Sorts a bucket's records, and counts them into `stats`."""
    by_shard_group: dict[ShardGroup, list[PlannedRecord]] = defaultdict(list)
    for record in sorted(records, key=_rank):
        by_shard_group[record.split, record.row.partition or ""].append(record)
    stats.counts[bucket] = {lane: len(listed) for lane, listed in by_shard_group.items()}
    return [
        SortedRecords(lane, len(part), RowBlock(part))
        for lane, listed in by_shard_group.items()
        for part in in_slices(listed)
    ]
