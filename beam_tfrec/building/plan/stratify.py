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
from beam_tfrec.dataset_format.order import range_of, stratum_hash
from beam_tfrec.errors import UsageError
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.model.accumulator import Accumulator

_NO_CLASS = ""

Member = PlannedRecord | SplitAssignment
"""What is known of a unit: one of its records, or the split that its group had."""
Quotas = dict[int, Counts]
"""For each key range, how many of its free units of each kind go to each split."""


class _Unit(NamedTuple):
    records: list[PlannedRecord]
    """The unit's records to which the manifest gave no split."""
    kind: Kind
    split: str | None
    """A split that the unit has already: from the manifest, or from an earlier version."""


@dataclass
class UnitCounts(Accumulator):
    """The units of each kind: those that need a split, and those that have one."""

    free: dict[int, Counter[Kind]] = field(default_factory=dict)
    """The units that need a split, by key range."""
    assigned: Counts = field(default_factory=dict)


def check(record_spec: RecordSpec) -> None:
    if record_spec.options.order.stratify and record_spec.vocabulary.type == "float":
        raise UsageError(
            "--stratify takes classes, and these labels are floats. Remove --stratify."
        )


def _owner(record: PlannedRecord) -> str:
    return record.row.split_key


def scatter_by_owner(
    members: Iterable[Member], range_count: int
) -> Iterator[tuple[int, RowBlock[Member]]]:
    def hashed(member: Member) -> int:
        return (
            int(member.owner)
            if isinstance(member, SplitAssignment)
            else stratum_hash(_owner(member))
        )

    return scatter((range_of(hashed(member), range_count), member) for member in members)


def remembered(members: Iterable[Member]) -> list[SplitAssignment]:
    """Returns the assignments to save, once records have splits: all groups, and the new keys."""
    splits = {
        member.owner: member.split for member in members if isinstance(member, SplitAssignment)
    }
    for record in records_among(members):
        if _owner(record) != record.row.key:
            splits[stratum_hash(_owner(record))] = record.split
        if not (record.kept_split or record.row.is_known_by_place):
            splits[record.row.key] = record.split
    return sorted(map(SplitAssignment._make, splits.items()), key=repr)


def records_among(members: Iterable[Member]) -> list[PlannedRecord]:
    return [member for member in members if isinstance(member, PlannedRecord)]


class Stratifier:
    """Assigns splits so that each has its share of every class."""

    def __init__(self, record_spec: RecordSpec) -> None:
        self._shares = {name: share for name, share in record_spec.options.order.splits if share}
        self._classes_of = classes_by(record_spec)

    def count(self, key_range: int, members: list[Member]) -> UnitCounts:
        counts = UnitCounts({key_range: Counter()})
        for unit in self._units(members):
            if unit.split is None:
                counts.free[key_range][unit.kind] += 1
            elif unit.split in self._shares:
                counts.assigned.setdefault(unit.kind, Counter())[unit.split] += 1
        return counts

    def quotas(self, counts: UnitCounts) -> Quotas:
        """Returns each key range's quota. The outcome does not depend on the ranges' number."""
        free: Counter[Kind] = Counter()
        for in_range in counts.free.values():
            free.update(in_range)
        left = apportion(free, counts.assigned, self._shares)
        return {
            key_range: {kind: _take(left[kind], count) for kind, count in in_range.items()}
            for key_range, in_range in sorted(counts.free.items())
        }

    def assign(self, members: list[Member], quota: Counts) -> None:
        left = {kind: Counter(splits) for kind, splits in quota.items()}
        for unit in self._units(members):
            split = unit.split or next(iter(_take(left[unit.kind], 1)))
            for record in unit.records:
                record.split = record.row.split = record.kept_split or split

    def _units(self, members: list[Member]) -> Iterator[_Unit]:
        of_groups = {
            member.owner: member.split for member in members if isinstance(member, SplitAssignment)
        }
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
    """Takes the next units of a kind, from the splits in order of name."""
    taken: Counter[str] = Counter()
    for split in sorted(left):
        if share := min(left[split], count - taken.total()):
            taken[split] = share
            left[split] -= share
    return taken
