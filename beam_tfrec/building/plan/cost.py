"""For a dry run: how much work the build would be, from making the records of a few rows here."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from beam_tfrec.building.derived.scenes import regions_of
from beam_tfrec.building.plan.key_ranges import PlannedRecord
from beam_tfrec.building.write import row_files
from beam_tfrec.building.write.record_maker import RecordMaker
from beam_tfrec.errors import Reject
from beam_tfrec.model import Row

_MOST_ROWS = 16
# A dry run must stay quick, though one row may be a long video.
_ENOUGH_SECONDS = 5
# Beside making it: a record is planned, written, synced and read back. See docs/performance.md.
_SECONDS_FOR_A_RECORD = 150e-6
_SECONDS_FOR_A_BYTE = 2e-9


class RowCost(NamedTuple):
    """The mean cost of one row that must be decoded."""

    seconds: float = 0
    records: float = 1
    bytes: float = 0

    def core_hours(self, decoded: int, reused: int) -> float:
        writing = seconds_to_write(self.records, self.bytes)
        return (decoded * self.seconds + (decoded + reused) * writing) / 3600


def seconds_to_write(records: float, size: float) -> float:
    return records * _SECONDS_FOR_A_RECORD + size * _SECONDS_FOR_A_BYTE


def measure(samples: Iterable[PlannedRecord], maker: RecordMaker) -> RowCost:
    """Times a few rows. A model is not run, since the machine with its GPU may be another."""
    costs: list[RowCost] = []
    deadline = time.monotonic() + _ENOUGH_SECONDS
    rows = [
        record.row for record in samples if not (record.derived_from and record.derived_from.number)
    ]
    for row in rows[:_MOST_ROWS]:
        try:
            costs.append(_cost_of(row, maker))
        except Reject:
            continue
        if time.monotonic() > deadline:
            break
    # The first row also pays for loading the codecs.
    costs = costs[1:] or costs
    return RowCost(*(sum(values) / len(costs) for values in zip(*costs, strict=True)))


def _cost_of(row: Row, maker: RecordMaker) -> RowCost:
    """Times one row. The middle region of a scene stands for all of them. Raises Reject."""
    regions = regions_of(row, maker.options) or [{}]
    files = row_files.fetch(row.inputs, maker.options, regions[len(regions) // 2])
    started = time.perf_counter()
    lengths = [maker.encode(record).length for record in maker.records(row, files, [])]
    seconds = time.perf_counter() - started
    if maker.options.makes_records_early:
        # Such records are written to a staging file before they are written to a shard.
        seconds += seconds_to_write(len(lengths), sum(lengths))
    of_a_region = (seconds, len(lengths), sum(lengths))
    return RowCost(*(len(regions) * value for value in of_a_region))
