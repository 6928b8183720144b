"""One row on its way to a shard, and decoding it."""

import time
from collections.abc import Sequence

from msgspec import Struct

from beam_tfrec.building.write import row_files
from beam_tfrec.building.write.record_maker import Content
from beam_tfrec.building.write.row_files import RowFiles
from beam_tfrec.building.write.shard_reuse import Matches
from beam_tfrec.building.write.shard_rows import ShardRow, ShardRows
from beam_tfrec.building.write.shard_stats import ShardStats
from beam_tfrec.dataset import provenance
from beam_tfrec.errors import Reject
from beam_tfrec.model import Rejection
from beam_tfrec.model.plain import Plain
from beam_tfrec.options.opened_files import OpenedFile

# A shard is in a random order, so its first records are a fair sample.
TIMED_DECODES = 200


class Outcome(Struct, gc=False):
    """One row on its way to a shard. In the end it has `content` or a `rejection`."""

    row: ShardRow
    matches: Matches
    source: Plain
    rejection: Rejection | None
    files: RowFiles | None = None
    content: Content | None = None
    source_hash: int = 0
    files_hash: int = 0
    opened: Sequence[OpenedFile] = ()
    is_decoded: bool = False
    is_plain: bool = False
    """Its one input is a whole file on a disk."""


def weigh(outcome: Outcome) -> int:
    return outcome.content.length if outcome.content else outcome.files.size if outcome.files else 0


def hash_of_files(outcome: Outcome, files: RowFiles) -> int:
    refs = outcome.row.record.row.inputs.files()
    contents = [data for ref in refs if isinstance(data := files.data.get(ref), bytes)]
    return provenance.files_hash(outcome.source, contents) if 0 < len(contents) == len(refs) else 0


def decode_files(outcome: Outcome, files: RowFiles, rows: ShardRows, stats: ShardStats) -> None:
    row, is_timed = outcome.row.record.row, len(stats.decode_micros) < TIMED_DECODES
    started = time.perf_counter_ns() if is_timed else 0
    stats.bytes_read += files.size
    try:
        outcome.content, outcome.is_decoded = rows.maker.content(row, files), True
        if is_timed:
            stats.decode_micros.append((time.perf_counter_ns() - started) // 1000)
    except Reject as reject:
        outcome.rejection = reject.rejection
    fate = row_files.Fate.of(outcome.content.notes if outcome.content else (), outcome.rejection)
    stamps = files.stamps[fate.vouched_for(row.inputs) :]
    outcome.source_hash = row_files.source_hash(outcome.source, row.inputs, stamps, fate)
    outcome.files_hash = provenance.with_libraries(outcome.files_hash, fate.libraries)
    outcome.opened = rows.maker.opened_for(row)
    outcome.files = None
