"""--stratify: gathers records into units, counts the units, and deals them out to the splits."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from beam_tfrec.building.choose.late import classes_by
from beam_tfrec.building.plan.apportion import Counts, Kind, apportion
from beam_tfrec.building.plan.key_ranges import PlannedRecord
from beam_tfrec.building.row_blocks import RowBlock, scatter
from beam_tfrec.dataset.upkeep.assigned_splits import SplitAssignment
from beam_tfrec.dataset_format.order import bucket_of, stratum_hash
from beam_tfrec.errors import UsageError
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.model.accumulator import Accumulator

_NO_CLASS = ""

Member = PlannedRecord | SplitAssignment
"""What is known of a unit: one of its records, or the split that its group had."""
Quotas = dict[int, Counts]
"""For each bucket, how many of its free units of each kind go to each split."""


class _Unit(NamedTuple):
    records: list[PlannedRecord]
    """Those to which the manifest gave no split."""
    kind: Kind
    split: str | None
    """One that it has already: from the manifest, or from an earlier version."""


@dataclass
class UnitCounts(Accumulator):
    free: dict[int, Counter[Kind]] = field(default_factory=dict)
    """By bucket."""
    settled: Counts = field(default_factory=dict)


def check(setup: RecordSpec) -> None:
    if setup.options.order.stratify and setup.vocabulary.type == "float":
        raise UsageError("--stratify takes classes, and these labels are floats. Leave it out.")


def _owner(record: PlannedRecord) -> str:
    return record.row.split_key


def scatter_by_owner(
    members: Iterable[Member], buckets: int
) -> Iterator[tuple[int, RowBlock[Member]]]:
    def hashed(it: Member) -> int:
        return int(it.owner) if isinstance(it, SplitAssignment) else stratum_hash(_owner(it))

    return scatter((bucket_of(hashed(it), buckets), it) for it in members)


def remembered(members: Iterable[Member]) -> list[SplitAssignment]:
    """Once the records have their splits: every group so far, and the keys that are new."""
    splits = {it.owner: it.split for it in members if isinstance(it, SplitAssignment)}
    for record in records_among(members):
        if _owner(record) != record.row.key:
            splits[stratum_hash(_owner(record))] = record.split
        if not (record.kept_split or record.row.is_known_by_place):
            splits[record.row.key] = record.split
    return sorted(map(SplitAssignment._make, splits.items()), key=repr)


def records_among(members: Iterable[Member]) -> list[PlannedRecord]:
    return [it for it in members if isinstance(it, PlannedRecord)]


class Stratifier:
    def __init__(self, setup: RecordSpec) -> None:
        self._shares = {name: share for name, share in setup.options.order.splits if share}
        self._classes_of = classes_by(setup)

    def count(self, bucket: int, members: list[Member]) -> UnitCounts:
        counts = UnitCounts({bucket: Counter()})
        for unit in self._units(members):
            if unit.split is None:
                counts.free[bucket][unit.kind] += 1
            elif unit.split in self._shares:
                counts.settled.setdefault(unit.kind, Counter())[unit.split] += 1
        return counts

    def quotas(self, counts: UnitCounts) -> Quotas:
        """Buckets are ranges of one order, so the outcome does not depend on their number."""
        free: Counter[Kind] = Counter()
        for in_bucket in counts.free.values():
            free.update(in_bucket)
        left = apportion(free, counts.settled, self._shares)
        return {
            bucket: {kind: _take(left[kind], count) for kind, count in in_bucket.items()}
            for bucket, in_bucket in sorted(counts.free.items())
        }

    def assign(self, members: list[Member], quota: Counts) -> None:
        left = {kind: Counter(splits) for kind, splits in quota.items()}
        for unit in self._units(members):
            split = unit.split or next(iter(_take(left[unit.kind], 1)))
            for record in unit.records:
                record.split = record.row.split = record.kept_split or split

    def _units(self, members: list[Member]) -> Iterator[_Unit]:
        of_groups = {it.owner: it.split for it in members if isinstance(it, SplitAssignment)}
        by_owner: dict[str, list[PlannedRecord]] = defaultdict(list)
        for record in records_among(members):
            by_owner[_owner(record)].append(record)
        for hashed, owner in sorted((stratum_hash(owner), owner) for owner in by_owner):
            records = by_owner[owner]
            if undecided := [record for record in records if not record.split]:
                known = (record.split or record.kept_split for record in records)
                classes = Counter(name for record in undecided for name in self._classes(record))
                earlier = of_groups[hashed] if of_groups.get(hashed) in self._shares else None
                split = min(filter(None, known), default=earlier)
                yield _Unit(undecided, tuple(sorted(classes.items())), split)

    def _classes(self, record: PlannedRecord) -> list[str]:
        row = record.row
        return list(row.choice.strata if row.choice else self._classes_of(row)) or [_NO_CLASS]


def _take(left: Counter[str], count: int) -> Counter[str]:
    """The next units of a kind, from the splits in order of name."""
    taken: Counter[str] = Counter()
    for split in sorted(left):
        if part := min(left[split], count - taken.total()):
            taken[split] = part
            left[split] -= part
    return taken
