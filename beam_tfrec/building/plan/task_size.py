"""Decides whether new records are made in small tasks, or by the shards that hold them.

One worker writes a shard, so a job with few shards uses few workers. Small tasks spread the making
of records over all workers, at the price of writing each record twice. The choice rests on timings,
and so may differ between runs. It changes no byte of the dataset.
"""

import math
import statistics
from collections import Counter
from collections.abc import Mapping

from beam_tfrec.building.plan.cost import seconds_to_write
from beam_tfrec.building.plan.key_ranges import KeyRangeStats, PlannedRecord, ShardGroup
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.write import row_files
from beam_tfrec.options import Options
from beam_tfrec.parallel import fetch_ahead

# A record is costly if making it takes this many times as long as writing it.
_COSTLY = 5
# With this many shards for each worker, or more, the workers end nearly together.
_ENOUGH_SHARDS_FOR_A_WORKER = 4
TASKS_FOR_A_WORKER = 8
# A job does not know the size of its cluster, which may also grow.
_WORKERS_OF_A_CLUSTER = 1000
# Each task stores three files, which takes longer in a bucket than on a disk.
_SHORTEST_LOCAL_TASK_SECONDS, _SHORTEST_CLUSTER_TASK_SECONDS = 0.25, 2
# A shard that would make fewer than this many of the shortest tasks is not worth dividing.
_FEWEST_TASKS_OF_A_SHARD = 4


def mark_new(records: list[PlannedRecord], options: Options, stats: KeyRangeStats) -> None:
    """Sets `is_new` on the records that this build must make, and counts them into `stats`."""

    def is_new(record: PlannedRecord) -> bool:
        row, entries = record.row, (old.entry for old in record.previous)
        return not (
            row.rejection or any(row_files.is_current(old, row, options) for old in entries)
        )

    for record, answer in zip(records, fetch_ahead(is_new, records), strict=True):
        record.is_new = answer
    new = [record for record in records if record.is_new]
    counts = Counter((record.split, record.row.partition or "") for record in new)
    stats.merge(KeyRangeStats(new_records=counts, new_samples=new))


def sample_for_timing(stats: KeyRangeStats) -> list[PlannedRecord]:
    """Returns the new records to time. If there are hardly any others, none is worth timing."""
    return stats.new_samples if stats.new_records.total() > 2 * len(stats.new_samples) else []


def records_in_a_task(
    spec: BuildSpec, stats: KeyRangeStats, records_in_a_shard: Mapping[ShardGroup, int]
) -> int:
    """Returns the number of new records that one task makes, or 0 if the shards make their own."""
    timed = [stats.measured[record.row.key] for record in sample_for_timing(stats)]
    if not timed:
        return 0
    # The first record that a worker makes also pays for loading libraries, so the mean is too high.
    seconds = statistics.median(found.seconds for found in timed)
    is_costly = seconds >= _COSTLY * seconds_to_write(1, max(found.length for found in timed))
    workers = spec.local_workers or _WORKERS_OF_A_CLUSTER
    shortest = (
        _SHORTEST_LOCAL_TASK_SECONDS if spec.local_workers else _SHORTEST_CLUSTER_TASK_SECONDS
    )
    share_of_a_worker = stats.new_records.total() / workers
    # At worst, all the new records of a shard group lie in as few shards as can hold them.
    in_one_shard = max(
        min(new, records_in_a_shard[group]) for group, new in stats.new_records.items()
    )
    has_few_shards = in_one_shard * _ENOUGH_SHARDS_FOR_A_WORKER > share_of_a_worker
    has_long_shard = in_one_shard * seconds >= _FEWEST_TASKS_OF_A_SHARD * shortest
    if not (is_costly and has_few_shards and has_long_shard):
        return 0
    return max(1, round(shortest / seconds), math.floor(share_of_a_worker / TASKS_FOR_A_WORKER))
