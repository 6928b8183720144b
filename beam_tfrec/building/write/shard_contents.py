"""The content of each record of a shard, in order: fetched ahead and decoded, or found again."""

import itertools
import time
from collections.abc import Iterable, Iterator
from contextlib import closing

from msgspec import Struct

from beam_tfrec.building.parts.making import made_again
from beam_tfrec.building.parts.staged import read_staged
from beam_tfrec.building.reuse.earlier_entries import PreviousRecords
from beam_tfrec.building.write import row_files
from beam_tfrec.building.write.record_maker import Content, RecordMaker
from beam_tfrec.building.write.row_files import HashScope, RowFiles
from beam_tfrec.building.write.shard_reuse import Matches
from beam_tfrec.building.write.shard_rows import ShardRow, ShardRows
from beam_tfrec.building.write.shard_stats import ShardStats
from beam_tfrec.dataset_format import provenance
from beam_tfrec.errors import Reject
from beam_tfrec.images.formats import format_of
from beam_tfrec.images.position import without_position
from beam_tfrec.model import Rejection
from beam_tfrec.model.plain import Plain
from beam_tfrec.options import Options
from beam_tfrec.parallel import fetch_ahead, in_runs, map_on_spare_cores, runs_of
from beam_tfrec.records import example, wire

# If files and records are both smaller, threads lose more to the interpreter's lock than they save.
_THREADS_PAY_ABOVE_BYTES = 16_000
# A shard is in a random order, so its first records are a fair sample.
_TIMED_DECODES = 200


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
    is_decoded: bool = False


def _weigh(outcome: Outcome) -> int:
    return outcome.content.length if outcome.content else outcome.files.size if outcome.files else 0


def outcomes(rows: ShardRows, matches: list[Matches], stats: ShardStats) -> Iterator[list[Outcome]]:
    """The one loop that makes records. Each stage works through a run of rows before the next."""
    options = rows.spec.options

    def fetch(matched: tuple[ShardRow, Matches]) -> Outcome:
        record, rejection = matched[0].record, matched[0].rejection
        outcome = Outcome(*matched, provenance.source_of(record.row, options), rejection)
        if not (rejection or matched[1]):
            files = _read(outcome, options)
            if record.previous:
                _match_by_bytes(outcome, files)
        return outcome

    def decode(outcome: Outcome) -> Outcome:
        if outcome.files:
            _decode(outcome, outcome.files, rows.maker, stats)
        return outcome

    def reuse(outcome: Outcome) -> Outcome:
        if not (outcome.content or outcome.rejection or _reuse(outcome, previous, options)):
            _decode(outcome, _read(outcome, options), rows.maker, stats)
        return outcome

    matched = zip(rows, matches or itertools.repeat(()), strict=False)
    if options.makes_parts:
        yield from runs_of(_parts(rows, matched), _weigh)
        return
    fetched = in_runs(fetch_ahead(fetch, matched, _weigh), _weigh)
    decoded = (
        map_on_spare_cores(decode, fetched, _weigh)
        if _suits_threads(rows)
        else map(decode, fetched)
    )
    with closing(PreviousRecords(rows.state.earlier)) as previous:
        yield from runs_of(map(reuse, decoded) if rows.state.earlier else decoded, _weigh)


def _parts(rows: ShardRows, matched: Iterable[tuple[ShardRow, Matches]]) -> Iterator[Outcome]:
    """Records that were made before they had their place: staged, or in an earlier shard."""

    def fetch(matched: tuple[ShardRow, Matches]) -> Outcome:
        part, outcome = matched[0].record.part, Outcome(*matched, {}, matched[0].rejection)
        if part:
            made = part.entry
            outcome.source, outcome.rejection = made.source or {}, made.reject
            outcome.source_hash, outcome.files_hash = made.source_hash, made.files_hash
            outcome.is_decoded = part.staged is not None
            if part.staged and not made.reject:
                outcome.content = Content.of(made, read_staged(part.staged, made))
        return outcome

    with closing(PreviousRecords(rows.state.earlier)) as previous:
        for outcome in fetch_ahead(fetch, matched, _weigh):
            record = outcome.row.record
            if record.part and not (outcome.content or outcome.rejection):
                made = record.part.entry
                same = (it for it in record.previous if it.entry.content_hash == made.content_hash)
                data = next(filter(None, map(previous.content, same)), None)
                outcome.is_decoded = data is None
                outcome.content = (
                    Content.of(made, data) if data else made_again(record.part, rows.maker)
                )
            yield outcome


def _read(outcome: Outcome, options: Options) -> RowFiles:
    inputs = outcome.row.record.row.inputs
    outcome.files = files = row_files.fetch(inputs, options)
    outcome.files_hash = row_files.files_hash(outcome.source, inputs, files)
    return files


def _decode(outcome: Outcome, files: RowFiles, maker: RecordMaker, stats: ShardStats) -> None:
    row, is_timed = outcome.row.record.row, len(stats.decode_micros) < _TIMED_DECODES
    started = time.perf_counter_ns() if is_timed else 0
    stats.bytes_read += files.size
    try:
        outcome.content, outcome.is_decoded = maker.content(row, files), True
        if is_timed:
            stats.decode_micros.append((time.perf_counter_ns() - started) // 1000)
    except Reject as reject:
        outcome.rejection = reject.rejection
    notes = outcome.content.notes if outcome.content else ()
    outcome.source_hash, outcome.files_hash = row_files.hashes_of(
        outcome.source, row.inputs, files, outcome.files_hash, notes, outcome.rejection
    )
    outcome.files = None


def _suits_threads(rows: ShardRows) -> bool:
    """Users' code gets no threads."""
    is_tiny = 0 < max(rows.plan.record_bytes, rows.plan.file_bytes) < _THREADS_PAY_ABOVE_BYTES
    return not (is_tiny or rows.spec.options.pixels.transform)


def _match_by_bytes(outcome: Outcome, files: RowFiles) -> None:
    """Files that were only touched or moved match an earlier record after all."""
    record, hashed = outcome.row.record, outcome.files_hash
    for index, previous in enumerate(record.previous if hashed else ()):
        scope = HashScope.of(previous.entry.notes, None)
        if previous.entry.files_hash == provenance.with_libraries(hashed, scope.libraries):
            stamps = files.stamps[len(record.row.inputs.checksums) :]
            now = row_files.source_hash(outcome.source, record.row.inputs, stamps, scope)
            outcome.matches, outcome.source_hash = (*outcome.matches, index), now
    if outcome.matches:
        outcome.files = None


def _reuse(outcome: Outcome, records: PreviousRecords, options: Options) -> bool:
    """False if no earlier record can be read: its shard is damaged, or too costly to seek in."""
    for previous in map(outcome.row.record.previous.__getitem__, outcome.matches):
        old = previous.entry
        if old.reject:
            outcome.rejection = old.reject
        elif (data := records.content(previous)) is not None:
            if provenance.may_hold_a_position(old.revision, options) and _holds_a_position(data):
                continue
            outcome.content = Content.of(old, data)
        else:
            continue
        outcome.source_hash = outcome.source_hash or old.source_hash
        outcome.files_hash = old.files_hash
        return True
    return False


def _holds_a_position(content: memoryview) -> bool:
    features = example.parse(b"".join(wire.example([content])))
    files = next((features[it] for it in ("image_encoded", "image/encoded") if it in features), [])
    return any(without_position(it, format_of(it)) is not it for it in map(bytes, files))
