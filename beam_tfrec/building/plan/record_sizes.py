"""How large records will be, from a sample. A clean build and a rerun get the same answer."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from beam_tfrec import events
from beam_tfrec.building.plan.key_ranges import KeyRangeStats, Measurement, PlannedRecord
from beam_tfrec.building.write import row_files
from beam_tfrec.building.write.record_maker import Content, RecordMaker
from beam_tfrec.building.write.row_files import RowFiles
from beam_tfrec.errors import Reject
from beam_tfrec.options import Options
from beam_tfrec.parallel import fetch_ahead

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


def sample_for_sizes(stats: KeyRangeStats, options: Options) -> list[PlannedRecord]:
    """Returns the records that must be measured before the shards can be counted."""
    if not _needs_sizes(options):
        return []
    for_advice = sorted(stats.samples)[:_PARTITIONS_FOR_ADVICE]
    partitions = sorted({*_sized_partitions(stats, options), *for_advice})
    return [record for partition in partitions for record in stats.samples.get(partition, ())]


def record_sizes(stats: KeyRangeStats, maker: RecordMaker) -> RecordSizes:
    """Measures the sample, as far as no earlier step has, and returns its means."""
    if not _needs_sizes(maker.options):
        return RecordSizes({})
    sample = sample_for_sizes(stats, maker.options)
    unmeasured = [record for record in sample if record.row.key not in stats.measured]
    measured = stats.measured | dict(_measure(unmeasured, maker))
    lengths: dict[str, list[int]] = defaultdict(list)
    new_bytes = file_bytes = 0
    for record in sample:
        found = measured[record.row.key]
        if found.length:
            lengths[record.row.partition or ""].append(found.length)
        if found.length and found.file_bytes:
            new_bytes, file_bytes = new_bytes + found.length, file_bytes + found.file_bytes
    return RecordSizes(
        {name: _mean(lengths[name]) for name in _sized_partitions(stats, maker.options)},
        _mean([length for listed in lengths.values() for length in listed]),
        new_bytes / file_bytes if file_bytes else 0,
    )


def _measure(
    records: Iterable[PlannedRecord], maker: RecordMaker
) -> Iterator[tuple[str, Measurement]]:
    """Yields each record's key and measurement. A record is made only if no build has made it."""

    def look(record: PlannedRecord) -> tuple[PlannedRecord, int | RowFiles]:
        return record, length_or_files(record, maker.options)

    for record, found in fetch_ahead(look, records, lambda looked: _weigh(looked[1])):
        if isinstance(found, int):
            yield record.row.key, Measurement(found)
        else:
            content = content_of(record, found, maker)
            yield record.row.key, Measurement(content.length if content else 0, found.size)


def _needs_sizes(options: Options) -> bool:
    needs_growth = options.storage.image_encoding == "raw" or options.running.dry_run
    return bool(needs_growth or options.order.partition_by or not options.order.num_shards)


def _sized_partitions(stats: KeyRangeStats, options: Options) -> set[str]:
    totals = Counter[tuple[str, str]]()
    for counts in stats.counts.values():
        totals.update(counts)
    return {
        partition
        for (_, partition), records in totals.items()
        if not partition or options.order.shard_size or records >= _FEWEST_WORTH_MEASURING
    }


def _mean(lengths: list[int]) -> int:
    return sum(lengths) // max(len(lengths), 1) + _LABEL_AND_KEY_BYTES


def length_or_files(record: PlannedRecord, options: Options) -> int | RowFiles:
    """Returns the length of a record that is made already, or else the files to make it from."""
    if record.made or options.makes_records_early:
        return record.made.entry.content_length if record.made else 0
    for previous in record.previous:
        if row_files.is_current(previous.entry, record.row, options):
            return previous.entry.content_length
    return row_files.fetch(record.row.inputs, options)


def content_of(record: PlannedRecord, files: RowFiles, maker: RecordMaker) -> Content | None:
    """Makes a sampled record. Returns None if its row is rejected."""
    events.emit(events.Activity(f"measuring {record.row.key}, to size the shards"))
    try:
        return maker.content(record.row, files)
    except Reject:
        return None


def _weigh(found: int | RowFiles) -> int:
    return found.size if isinstance(found, RowFiles) else 0
