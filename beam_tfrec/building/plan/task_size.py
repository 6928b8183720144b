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
from beam_tfrec.building.plan.key_ranges import (
    KeyRangeStats,
    MadeRecord,
    Measurement,
    PlannedRecord,
    ShardGroup,
)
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
# A sampled record is staged, and not made again, if it takes this share of the shortest task.
_WORTH_A_FILE = 1 / 16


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
    seconds = statistics.median(found.seconds for found in timed)
    is_costly = _is_costly(seconds, max(found.length for found in timed))
    workers, shortest = spec.local_workers or _WORKERS_OF_A_CLUSTER, _shortest_task(spec)
    share_of_a_worker = records_to_make(stats) / workers
    # At worst, all the new records of a shard group lie in as few shards as can hold them.
    in_one_shard = max(
        min(new, records_in_a_shard[group]) for group, new in stats.new_records.items()
    )
    has_few_shards = in_one_shard * _ENOUGH_SHARDS_FOR_A_WORKER > share_of_a_worker
    has_long_shard = in_one_shard * seconds >= _FEWEST_TASKS_OF_A_SHARD * shortest
    if not (is_costly and has_few_shards and has_long_shard):
        return 0
    return max(1, round(shortest / seconds), math.ceil(share_of_a_worker / TASKS_FOR_A_WORKER))


def made_samples(stats: KeyRangeStats) -> dict[str, MadeRecord]:
    return {key: found.made for key, found in stats.measured.items() if found.made}


def records_to_make(stats: KeyRangeStats) -> int:
    return stats.new_records.total() - len(made_samples(stats))


def is_worth_staging(spec: BuildSpec, found: Measurement) -> bool:
    """Whether a sampled record would take longer to make again than to keep in a file."""
    is_slow = found.seconds >= _WORTH_A_FILE * _shortest_task(spec)
    return is_slow and _is_costly(found.seconds, found.length)


def _is_costly(seconds: float, length: int) -> bool:
    return seconds >= _COSTLY * seconds_to_write(1, length)


def _shortest_task(spec: BuildSpec) -> float:
    return _SHORTEST_LOCAL_TASK_SECONDS if spec.local_workers else _SHORTEST_CLUSTER_TASK_SECONDS
