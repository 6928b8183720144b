"""In a user's pipeline, tiles, clips and crops arrive as rows, where a build has yet to cut them.

A build deals out and chooses whole images and videos. So the records of each source are folded
into one that stands for it, go through those steps as that, and are then unfolded. No rule about
splits or choices needs to know of pipelines.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from beam_tfrec.building.plan.key_ranges import PlannedRecord
from beam_tfrec.building.row_blocks import RowBlock, scatter
from beam_tfrec.dataset_format.order import order_hash, range_of
from beam_tfrec.model import Choice, Label, Row


def scatter_by_source(
    records: list[PlannedRecord], range_count: int
) -> Iterator[tuple[int, RowBlock[PlannedRecord]]]:
    return scatter(
        (range_of(order_hash(_source(record.row), 0), range_count), record) for record in records
    )


def _source(row: Row) -> str:
    """Returns the key of the row that was decoded."""
    return row.decoded_from or row.record_key


def fold(records: Iterable[PlannedRecord]) -> list[PlannedRecord]:
    by_source: dict[tuple[str, int, str], list[PlannedRecord]] = defaultdict(list)
    for record in sorted(records, key=lambda record: record.row.key):
        by_source[_source(record.row), record.copy, record.split].append(record)
    return [_stand_in(key, members) for (key, _, _), members in by_source.items()]


def _stand_in(key: str, records: list[PlannedRecord]) -> PlannedRecord:
    first, rows = records[0], [record.row for record in records]
    if len(records) == 1 and first.row.key == key:
        return first
    wanted = [record for record in records if not record.row.skipped_by]
    origins = [origin for record in wanted for origin in record.row.origins]
    inputs = first.row.inputs.with_bulk_of(each.inputs for each in rows)
    row = replace(first.row, key=key, label=_labels(rows), inputs=inputs)
    row.joined = tuple(origins[1:])
    if first.row.choice:
        strata = {name for each in rows if each.choice for name in each.choice.strata}
        in_order = first.row.choice.strata if row.label is not None else ()
        row.choice = Choice(
            skipped_by=() if wanted else first.row.skipped_by,
            strata=tuple(dict.fromkeys([*in_order, *sorted(strata)])),
        )
    return replace(
        first,
        row=row,
        previous=tuple(old for record in wanted for old in record.previous),
        kept_split=min(filter(None, (record.kept_split for record in records)), default=None),
        members=wanted,
    )


def _labels(rows: list[Row]) -> Label | list[Label] | None:
    """A user's step may have given each crop a label of its own."""
    if all(row.label == rows[0].label for row in rows):
        return rows[0].label
    lists = (row.label if isinstance(row.label, list) else [row.label] for row in rows)
    return list(dict.fromkeys(label for listed in lists for label in listed if label is not None))


def unfold(records: list[PlannedRecord]) -> list[PlannedRecord]:
    """Replaces each stand-in by its records. A record that was published keeps its own split."""
    unfolded: list[PlannedRecord] = []
    for record in records:
        for member in record.members:
            member.split = member.row.split = member.split or member.kept_split or record.split
            member.row.choice = None
        unfolded += record.members or [record]
    return unfolded
