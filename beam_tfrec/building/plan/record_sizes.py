"""How large records will be, from a sample. A clean build and a rerun get the same answer."""

from collections import Counter, defaultdict
from typing import NamedTuple

from beam_tfrec import events
from beam_tfrec.building.plan.key_ranges import PlannedRecord, ShardGroup
from beam_tfrec.building.write import row_files
from beam_tfrec.building.write.record_maker import RecordMaker
from beam_tfrec.building.write.row_files import RowFiles
from beam_tfrec.errors import Reject
from beam_tfrec.options import Options
from beam_tfrec.parallel import fetch_ahead, map_on_spare_cores

_LABEL_AND_KEY_BYTES = 80
# A partition with fewer records is one shard, so only enough are measured to give advice.
_FEWEST_WORTH_MEASURING = 128
_PARTITIONS_FOR_ADVICE = 8


class RecordSizes(NamedTuple):
    """The mean bytes of a record, for each partition and for all of them."""

    by_partition: dict[str, int]
    mean: int = 0
    growth: float = 0
    """How many times larger than their files new records are."""


def measure_records(
    samples: dict[str, list[PlannedRecord]],
    totals: Counter[ShardGroup],
    maker: RecordMaker,
    options: Options,
) -> RecordSizes:
    order = options.order
    needs_growth = options.storage.image_encoding == "raw" or options.running.dry_run
    if order.num_shards and not (needs_growth or order.partition_by):
        return RecordSizes({})
    sized = {
        partition
        for (_, partition), records in totals.items()
        if not partition or order.shard_size or records >= _FEWEST_WORTH_MEASURING
    }
    chosen = sorted({*sized, *sorted(samples)[:_PARTITIONS_FOR_ADVICE]})
    records = [sampled for partition in chosen for sampled in samples.get(partition, ())]
    lengths: dict[str, list[int]] = defaultdict(list)
    new_bytes = file_bytes = 0
    looked = fetch_ahead(lambda record: _length_or_files(record, options), records, _weigh)

    def measure(pair: tuple[PlannedRecord, int | RowFiles]) -> tuple[int, int | RowFiles]:
        record, found = pair
        return found if isinstance(found, int) else _length_of(record, found, maker), found

    pairs = zip(records, looked, strict=True)
    # Users' code gets no threads.
    measured = (
        map(measure, pairs)
        if options.has_users_code
        else map_on_spare_cores(measure, pairs, lambda pair: _weigh(pair[1]))
    )
    for record, (length, found) in zip(records, measured, strict=True):
        if length:
            lengths[record.row.partition or ""].append(length)
        if length and isinstance(found, RowFiles):
            new_bytes, file_bytes = new_bytes + length, file_bytes + found.size
    return RecordSizes(
        {partition: _mean(lengths[partition]) for partition in sized},
        _mean([length for listed in lengths.values() for length in listed]),
        new_bytes / file_bytes if file_bytes else 0,
    )


def _mean(lengths: list[int]) -> int:
    return sum(lengths) // max(len(lengths), 1) + _LABEL_AND_KEY_BYTES


def _length_or_files(record: PlannedRecord, options: Options) -> int | RowFiles:
    """Returns the length of a record that is made already, or else the files to make it from."""
    if record.made or options.makes_records_early:
        return record.made.entry.content_length if record.made else 0
    for previous in record.previous:
        if row_files.is_current(previous.entry, record.row, options):
            return previous.entry.content_length
    return row_files.fetch(record.row.inputs, options)


def _length_of(record: PlannedRecord, files: RowFiles, maker: RecordMaker) -> int:
    events.emit(events.Activity(f"measuring {record.row.key}, to size the shards"))
    try:
        return maker.content(record.row, files).length
    except Reject:
        return 0


def _weigh(found: int | RowFiles) -> int:
    return found.size if isinstance(found, RowFiles) else 0
