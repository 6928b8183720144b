"""--max-per-class and --sample: the first rows of each split, in the order of their keys' hash.

Key ranges divide that order. Each counts its rows, and gets its share of every quota.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from beam_tfrec.building.choose.late import classes_by
from beam_tfrec.building.plan.key_ranges import KeyRangeStats, PlannedRecord
from beam_tfrec.building.row_blocks import RowBlock, scatter
from beam_tfrec.dataset_format.order import choice_hash, range_of
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.model.accumulator import Accumulator
from beam_tfrec.options.choices import ChoiceOptions


class Kind(NamedTuple):
    """A split and a set of classes. Rows of one kind are interchangeable."""

    split: str
    classes: tuple[str, ...]


@dataclass
class KindCounts(Accumulator):
    """The number of rows of each kind in each key range."""

    by_key_range: dict[int, Counter[Kind]] = field(default_factory=dict)


class Quota(NamedTuple):
    """How many of one key range's rows each limit takes."""

    kinds: Counter[Kind]
    splits: Counter[str]


def scatter_by_choice(
    records: list[PlannedRecord], range_count: int
) -> Iterator[tuple[int, RowBlock[PlannedRecord]]]:
    return scatter(
        (range_of(choice_hash(record.row.key), range_count), record) for record in records
    )


def _with_kinds(
    records: Iterable[PlannedRecord], record_spec: RecordSpec
) -> Iterator[tuple[PlannedRecord, Kind]]:
    """Pairs each record with its kind. Rows that have no class count as one class."""
    classes_of, has_cap = classes_by(record_spec), record_spec.options.choices.max_per_class
    for record in records:
        classes = sorted(classes_of(record.row)) if has_cap else ()
        yield record, Kind(record.split, tuple(classes) or ("",))


def count(key_range: int, records: Iterable[PlannedRecord], record_spec: RecordSpec) -> KindCounts:
    return KindCounts({key_range: Counter(kind for _, kind in _with_kinds(records, record_spec))})


def quotas(counts: KindCounts, options: ChoiceOptions) -> dict[int, Quota]:
    totals = Counter[Kind]()
    for in_range in counts.by_key_range.values():
        totals.update(in_range)
    kinds = _capped(totals, options.max_per_class) if options.max_per_class else totals
    splits = _by_split(kinds)
    if sample := options.sample:
        splits = Counter(
            {name: math.ceil(round(sample.of(rows), 6)) for name, rows in splits.items()}
        )
    found = {}
    for key_range, in_range in sorted(counts.by_key_range.items()):
        own = in_range & kinds
        found[key_range] = Quota(own, _by_split(own) & splits)
        kinds.subtract(own)
        splits.subtract(found[key_range].splits)
    return found


def _by_split(kinds: Counter[Kind]) -> Counter[str]:
    splits = Counter[str]()
    for kind, rows in kinds.items():
        splits[kind.split] += rows
    return splits


def _capped(totals: Counter[Kind], most: int) -> Counter[Kind]:
    """A row counts for all of its classes. Rare ones choose first, while the common have room."""
    rows: dict[str, Counter[str]] = defaultdict(Counter)
    for (split, classes), number in totals.items():
        rows[split].update(dict.fromkeys(classes, number))

    def urgency(kind: Kind) -> tuple[int, int, Kind]:
        return min(rows[kind.split][name] for name in kind.classes), len(kind.classes), kind

    taken, used = Counter[Kind](), Counter[tuple[str, str]]()
    for kind in sorted(totals, key=urgency):
        room = most - max(used[kind.split, name] for name in kind.classes)
        taken[kind] = min(totals[kind], room)
        used.update({(kind.split, name): taken[kind] for name in kind.classes})
    return taken


def choose(
    records: Iterable[PlannedRecord], quota: Quota, record_spec: RecordSpec, stats: KeyRangeStats
) -> list[PlannedRecord]:
    kinds, splits, chosen = quota.kinds.copy(), quota.splits.copy(), []
    in_order = sorted(
        records, key=lambda record: (choice_hash(record.row.key), record.row.key, record.copy)
    )
    for record, kind in _with_kinds(in_order, record_spec):
        kinds[kind] -= 1
        if kinds[kind] >= 0:
            splits[kind.split] -= 1
        if kinds[kind] >= 0 and splits[kind.split] >= 0:
            chosen.append(record)
        else:
            option = "max_per_class" if kinds[kind] < 0 else "sample"
            stats.skip(record, option, (option,))
    return chosen
