"""--stratify: gathers records into units, counts the units, and deals them out to the splits."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from beam_tfrec.building.apportion import Counts, Kind, apportion
from beam_tfrec.building.buckets import PlannedRecord
from beam_tfrec.building.packing import Pack, scatter
from beam_tfrec.dataset.metadata import Metadata
from beam_tfrec.dataset.order import bucket_of, stratum_hash
from beam_tfrec.errors import DataError, Reject, UsageError
from beam_tfrec.fields.vocabulary import Vocabulary
from beam_tfrec.options import Options

_NO_CLASS = ""

Quotas = dict[int, Counts]
"""For each bucket, how many of its free units of each kind go to each split."""


class _Unit(NamedTuple):
    records: list[PlannedRecord]
    """Those to which the manifest gave no split."""
    kind: Kind
    split: str | None
    """One that it has already: from the manifest, or from the last version."""


@dataclass
class UnitCounts:
    """It merges in any order."""

    free: dict[int, Counter[Kind]] = field(default_factory=dict)
    """By bucket."""
    settled: Counts = field(default_factory=dict)

    def merge(self, other: "UnitCounts") -> None:
        self.free |= other.free
        for kind, splits in other.settled.items():
            self.settled.setdefault(kind, Counter()).update(splits)


def check(options: Options, vocabulary: Vocabulary, previous: Metadata | None) -> None:
    order = options.order
    if order.stratify and vocabulary.type == "float":
        raise UsageError("--stratify takes classes, and these labels are floats. Leave it out.")
    if previous and previous.is_stratified and order.splits and not order.stratify:
        if not options.guards.force:
            raise DataError(
                f"The splits of {previous.version} were drawn with --stratify, and without it rows "
                "would move between them. Give --stratify, or --force to draw them anew."
            )


def _owner(record: PlannedRecord) -> str:
    return record.row.split_by or record.row.key


def scatter_by_owner(
    records: list[PlannedRecord], buckets: int
) -> Iterator[tuple[int, Pack[PlannedRecord]]]:
    return scatter((bucket_of(stratum_hash(_owner(it)), buckets), it) for it in records)


class Stratifier:
    def __init__(self, options: Options, vocabulary: Vocabulary) -> None:
        self._shares = {name: share for name, share in options.order.splits if share}
        self._kept_splits = () if options.guards.force else self._shares
        self._vocabulary = vocabulary

    def count(self, bucket: int, records: Iterable[PlannedRecord]) -> UnitCounts:
        counts = UnitCounts({bucket: Counter()})
        for unit in self._units(records):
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

    def assign(self, records: list[PlannedRecord], quota: Counts) -> None:
        left = {kind: Counter(splits) for kind, splits in quota.items()}
        for unit in self._units(records):
            split = unit.split or next(iter(_take(left[unit.kind], 1)))
            for record in unit.records:
                record.split = record.row.split = self._earlier_split(record) or split

    def _units(self, records: Iterable[PlannedRecord]) -> Iterator[_Unit]:
        by_owner: dict[str, list[PlannedRecord]] = defaultdict(list)
        for record in records:
            by_owner[_owner(record)].append(record)
        for owner in sorted(by_owner, key=lambda owner: (stratum_hash(owner), owner)):
            members = by_owner[owner]
            if undecided := [record for record in members if not record.split]:
                known = (record.split or self._earlier_split(record) for record in members)
                classes = Counter(name for record in undecided for name in self._classes(record))
                yield _Unit(
                    undecided,
                    tuple(sorted(classes.items())),
                    min(filter(None, known), default=None),
                )

    def _earlier_split(self, record: PlannedRecord) -> str | None:
        earlier = record.published
        return earlier.split if earlier and earlier.split in self._kept_splits else None

    def _classes(self, record: PlannedRecord) -> list[str]:
        row, classes = record.row, []
        with suppress(Reject):
            classes = [it.name or str(it.value) for it in self._vocabulary.classes_of(row.label)]
        if not classes and row.inputs.annotations:
            classes = sorted({it.name for it in row.inputs.annotations.things})
        return classes or [_NO_CLASS]


def _take(left: Counter[str], count: int) -> Counter[str]:
    """The next units of a kind, from the splits in order of name."""
    taken: Counter[str] = Counter()
    for split in sorted(left):
        if part := min(left[split], count - taken.total()):
            taken[split] = part
            left[split] -= part
    return taken
