"""Ordinary records that are made in small tasks, because they are costly and the shards are few.

They have their places already, so a task is a short slice of a shard. `plan.task_size` decides
whether a build has such tasks.
"""

import itertools
import math
from collections.abc import Iterator

from beam_tfrec.building.derived import making
from beam_tfrec.building.derived.task_plan import Task, is_usable
from beam_tfrec.building.plan.key_ranges import MadeRecord, PlannedRecord
from beam_tfrec.building.plan.shard_plan import Plan, ShardSlice
from beam_tfrec.building.row_blocks import RowBlock, in_slices, unpacked
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.state import BuildState
from beam_tfrec.building.write import row_files
from beam_tfrec.building.write.record_maker import RecordMaker


def divide(whole: ShardSlice, plan: Plan) -> Iterator[ShardSlice]:
    """Cuts a slice into tasks, which have nearly equal numbers of records to make."""
    records = list(unpacked(whole.blocks))
    to_make = [
        index
        for index, record in enumerate(records)
        if record.is_new and record.row.key not in plan.made_samples
    ]
    tasks = math.ceil(len(to_make) / plan.records_in_a_task)
    cuts = [to_make[number * len(to_make) // tasks] for number in range(1, tasks)]
    for number, (start, end) in enumerate(itertools.pairwise([0, *cuts, len(records)])):
        yield ShardSlice(whole.key_range, _in_blocks(records[start:end]), number)


def with_records_made(
    shard_slice: ShardSlice, spec: BuildSpec, state: BuildState, plan: Plan
) -> ShardSlice:
    """Makes and stages a slice's new records, and returns the slice with those marked as made."""
    records, maker = list(unpacked(shard_slice.blocks)), RecordMaker(state.record_spec(spec))
    tasks = []
    for record in records:
        if not (record.is_new and is_usable(record.row, maker)):
            continue
        sample = None if record.copy else plan.made_samples.get(record.row.key)
        if sample and row_files.is_current(sample.entry, record.row, spec.options):
            record.made = sample
        else:
            tasks.append(Task(record, is_derived=False))
    if tasks:
        for task in making.make(tasks, spec, state):
            if task.entries:
                task.record.made = MadeRecord(task.entries[0], task.staged)
    return shard_slice._replace(blocks=_in_blocks(records))


def _in_blocks(records: list[PlannedRecord]) -> list[RowBlock[PlannedRecord]]:
    return [RowBlock(some) for some in in_slices(records)]
