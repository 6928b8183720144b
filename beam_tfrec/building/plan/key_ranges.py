"""How rows travel: in key ranges, which divide their final order, so sorting each sorts all."""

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
from beam_tfrec.dataset_format.order import order_hash, range_of
from beam_tfrec.dataset_format.table import DerivedFrom, Entry
from beam_tfrec.model import Position, Row
from beam_tfrec.model.accumulator import Accumulator, by_key, smallest
from beam_tfrec.model.problems import SKIPPED

ROWS_IN_A_KEY_RANGE = 16_000
SPOT_CHECKS = 32
_MOST_KEY_RANGES = 1 << 16
_SAMPLED_RECORDS = 16
_SAMPLED_IN_A_PARTITION = 2
_TIMED_RECORDS = 3

KeyRange = int | Position
"""A key range: a range of hashes or, under --no-shuffle, of a manifest's rows."""
ShardGroup = tuple[str, str]
"""A split, and a value of --partition-by or "". Each group is cut into shards of its own."""
TakenKey = tuple[str, str]
"""A record's key, and the untouched partition that holds it."""


class MadeRecord(Struct, gc=False):
    """A record that is made already, or the rejection of its source."""

    entry: Entry
    """The entry as the row table will have it. Its offset, length and CRC are those in `staged`."""
    staged: str | None
    """The file that this build has put it in. Otherwise it is in an earlier shard."""
    parent: RowBlock[Row] | None = None
    """A derived record's row, to make the record again if its earlier shard cannot be read."""

    def is_like(self, other: Entry) -> bool:
        own = self.entry
        made = (own.source_hash, own.content_hash, own.reject, own.part)
        return made == (other.source_hash, other.content_hash, other.reject, other.part)


class PlannedRecord(Struct, gc=False):
    """A row, or the rows of a set, with its split and its place in the order decided."""

    order: int | Position
    copy: int
    """The number of the copy: above 0 for the repeats that --duplicates keep stores."""
    split: str
    """The record's split, which is empty while it waits for --stratify."""
    row: Row
    previous: tuple[PreviousEntry, ...] = ()
    kept_split: str | None = None
    """The split in which its key was published, for --stratify."""
    made: MadeRecord | None = None
    members: "Sequence[PlannedRecord]" = ()
    """The records that it stands for, while they are folded: see `sources`."""
    is_new: bool = False
    """No earlier record fits the row. It is known only in a build that may have small tasks."""

    @property
    def derived_from(self) -> DerivedFrom | None:
        return self.made.entry.part if self.made else None


class Measurement(NamedTuple):
    """What was learnt of one sampled record."""

    length: int
    """The bytes of its content, or 0 if the row was rejected."""
    file_bytes: int = 0
    """The bytes that were read to make it. It is 0 for a record that was made already."""
    seconds: float = 0
    """The time that it took to make, if it was timed."""
    made: MadeRecord | None = None
    """Where the record waits for its shard, if it was slow to make."""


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
    """Some records that follow each other in one shard group."""

    shard_group: ShardGroup
    length: int
    records: RowBlock[PlannedRecord]


def sample_rank(record: PlannedRecord) -> int:
    """Samples go by a hash with no seed, so that the size of shards does not depend on the seed."""
    return order_hash(record.row.key, 0)


@dataclass
class KeyRangeStats(Accumulator):
    """What the plan of the shards needs to know of all key ranges."""

    counts: dict[KeyRange, dict[ShardGroup, int]] = field(default_factory=dict)
    """The number of records in each key range, by shard group."""
    rows: int = 0
    duplicates: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    unpublished: Counter[tuple[str, ...]] = field(default_factory=Counter)
    """The published records whose rows are skipped now, by the choices that skip them."""
    excluded_keys: bytes = b""
    """The keys of --exclude that name a row, or seem to name a derived record: see `exclusions`."""
    absent_derived: int = 0
    """How many of `excluded_keys` name a derived record that their row does not give."""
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
    """Sampled records by partition, so that one's shards do not depend on another's rows."""
    new_records: Counter[ShardGroup] = field(default_factory=Counter)
    """The number of records that are `is_new`, in each shard group."""
    new_samples: list[PlannedRecord] = smallest(_TIMED_RECORDS, sample_rank)
    """A few records that are `is_new`, by which to tell how costly they all are to make."""
    measured: dict[str, Measurement] = by_key(lambda a, b: a if a.length >= b.length else b)
    """The sampled records that were measured ahead of the plan, by key."""

    def add_conflict(self, example: str) -> None:
        self.merge(KeyRangeStats(conflicts=1, conflict_examples=[example]))

    def skip(self, record: PlannedRecord, option: str, choices: tuple[str, ...]) -> None:
        self.skipped[option] += len(record.row.origins)
        self.unpublished[choices] += len(published_keys(record.previous))

    def count(self, records: list[PlannedRecord]) -> None:
        """Counts the rows of these records, and adds the records to the samples."""
        self.rows += len(records) + sum([len(record.row.joined) for record in records])
        by_partition: dict[str, list[PlannedRecord]] = defaultdict(list)
        for record in records:
            if record.made and record.row.inputs.without_parts:
                self._count_absent_derived(record.row.inputs.without_parts, record.made.entry)
            if not (
                record.row.rejection or record.copy or (record.made and record.made.entry.reject)
            ):
                by_partition[record.row.partition or ""].append(record)
        self.merge(
            KeyRangeStats(
                samples={name: _sample(in_partition) for name, in_partition in by_partition.items()}
            )
        )

    def _count_absent_derived(self, excluded: tuple[str, ...], entry: Entry) -> None:
        """Counts excluded keys that name no derived record. A source's first entry can tell."""
        is_rejected = entry.reject and entry.reject.reason != SKIPPED
        if (
            entry.part
            and entry.source_hash
            and not (entry.part.number or entry.copy or is_rejected)
        ):
            if absent := len(excluded) - (entry.part.left_out or {}).get("exclude", 0):
                # Where some of the keys did name a record, the row table does not say which.
                example = excluded[0] if absent == len(excluded) else f"{entry.row_key}#..."
                self.merge(KeyRangeStats(absent_derived=absent, absent_derived_keys=[example]))


def published_keys(previous: Iterable[PreviousEntry]) -> list[str]:
    """Returns the keys of the records that the published version has among these entries."""
    return [old.entry.key for old in previous if old.split and not old.entry.reject]


def _sample(records: list[PlannedRecord]) -> list[PlannedRecord]:
    count = _SAMPLED_IN_A_PARTITION if records[0].row.partition else _SAMPLED_RECORDS
    return heapq.nsmallest(count, records, sample_rank)


def blocks_by_hash(rows: list[Row], seed: int, are_skipped: bool = False) -> list[HashedRows]:
    """Puts rows into blocks in order of their hashes, since the key ranges are not yet known."""
    hashes = [order_hash(row.group or row.key, seed) for row in rows]
    return [
        HashedRows(
            hashes[indexes[0]],
            hashes[indexes[-1]],
            RowBlock([rows[index] for index in indexes]),
            are_skipped,
        )
        for indexes in in_slices(sorted(range(len(rows)), key=hashes.__getitem__))
    ]


def without_untouched(
    blocks: list[HashedRows], seed: int, rule: KeyRule, untouched: Collection[str]
) -> tuple[list[HashedRows], list[TakenKey]]:
    """Returns the rows to go on with, under their final keys, and the keys of the others."""
    if not (rule.changes_keys or untouched):
        return blocks, []
    rows = [row for hashed in blocks for row in hashed.rows.open()]
    if rule.changes_keys:
        rule.apply(rows)
    taken = [
        (row.record_key, row.partition or "")
        for row in rows
        if row.partition in untouched and not row.skipped_by
    ]
    return blocks_by_hash([row for row in rows if row.partition not in untouched], seed), taken


def scatter_keys(
    keys: list[TakenKey], seed: int, range_count: int
) -> Iterator[tuple[int, RowBlock[TakenKey]]]:
    return scatter((range_of(order_hash(taken[0], seed), range_count), taken) for taken in keys)


def scatter_by_key(
    blocks: list[HashedRows], seed: int, range_count: int
) -> Iterator[tuple[int, RowBlock[Row]]]:
    for low, high, block, _ in blocks:
        if range_of(low, range_count) == range_of(high, range_count):
            yield range_of(low, range_count), block
        else:
            rows = block.open()
            yield from scatter(
                (range_of(order_hash(row.record_key, seed), range_count), row) for row in rows
            )


def count_ranges(rows: int) -> int:
    return min(_MOST_KEY_RANGES, max(rows // ROWS_IN_A_KEY_RANGE, min(8, rows // 1000 + 1)))


def needs_reordering(spec: BuildSpec) -> bool:
    """Whether records must meet in other key ranges than those of their keys' hashes."""
    options = spec.options
    order, keeps_copies = options.order, options.guards.duplicates == "keep"
    has_moved = order.stratify or options.choices.has_limits or options.makes_records_early
    return order.no_shuffle or keeps_copies or has_moved or spec.folds_sources


def scatter_by_order(
    records: list[PlannedRecord], range_count: int
) -> Iterator[tuple[KeyRange, RowBlock[PlannedRecord]]]:
    def key_range_of(order: int | Position) -> KeyRange:
        if isinstance(order, int):
            return range_of(order, range_count)
        return order[0], order[1], order[2] // ROWS_IN_A_KEY_RANGE

    return scatter((key_range_of(record.order), record) for record in records)


def _rank(record: PlannedRecord) -> tuple[int | Position, str, int, int]:
    """Under --no-shuffle, derived records share their parent's place and follow their numbers."""
    if derived_from := record.made and record.derived_from:
        return record.order, derived_from.source, record.copy, derived_from.number
    return record.order, record.row.key, record.copy, 0


def sort_key_range(
    key_range: KeyRange, records: Iterable[PlannedRecord], stats: KeyRangeStats
) -> list[SortedRecords]:
    """Sorts a key range's records, and counts them into `stats`."""
    by_shard_group: dict[ShardGroup, list[PlannedRecord]] = defaultdict(list)
    for record in sorted(records, key=_rank):
        by_shard_group[record.split, record.row.partition or ""].append(record)
    stats.counts[key_range] = {
        shard_group: len(listed) for shard_group, listed in by_shard_group.items()
    }
    return [
        SortedRecords(shard_group, len(some), RowBlock(some))
        for shard_group, listed in by_shard_group.items()
        for some in in_slices(listed)
    ]
