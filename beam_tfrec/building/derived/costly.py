"""Ordinary records that are made in small tasks, because they are costly and the shards are few.

They have their places already, so a task is a short slice of a shard. `plan.task_size` decides
whether a build has such tasks.
"""

from collections.abc import Iterator

from beam_tfrec.building.derived import making
from beam_tfrec.building.derived.task_plan import Task, is_usable
from beam_tfrec.building.plan.key_ranges import MadeRecord, PlannedRecord
from beam_tfrec.building.plan.shard_plan import ShardSlice
from beam_tfrec.building.row_blocks import RowBlock, in_slices, unpacked
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.state import BuildState
from beam_tfrec.building.write.record_maker import RecordMaker


def divide(whole: ShardSlice, records_in_a_task: int) -> Iterator[ShardSlice]:
    """Cuts a slice into shorter ones, each with at most that many new records."""
    records: list[PlannedRecord] = []
    number = new_records = 0
    for record in unpacked(whole.blocks):
        if record.is_new and new_records == records_in_a_task:
            yield ShardSlice(whole.key_range, _in_blocks(records), number)
            records, number, new_records = [], number + 1, 0
        records.append(record)
        if record.is_new:
            new_records += 1
    yield ShardSlice(whole.key_range, _in_blocks(records), number)


def with_records_made(shard_slice: ShardSlice, spec: BuildSpec, state: BuildState) -> ShardSlice:
    """Makes and stages a slice's new records, and returns the slice with those marked as made."""
    records, maker = list(unpacked(shard_slice.blocks)), RecordMaker(state.record_spec(spec))
    tasks = [
        Task(record, is_derived=False)
        for record in records
        if record.is_new and is_usable(record.row, maker)
    ]
    if not tasks:
        return shard_slice
    for task in making.make(tasks, spec, state):
        if task.entries:
            task.record.made = MadeRecord(task.entries[0], task.staged)
    return shard_slice._replace(blocks=_in_blocks(records))


def _in_blocks(records: list[PlannedRecord]) -> list[RowBlock[PlannedRecord]]:
    return [RowBlock(some) for some in in_slices(records)]
