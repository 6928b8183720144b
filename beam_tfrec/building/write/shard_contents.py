"""The content of each record of a shard, in order: fetched ahead and decoded, or found again."""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import partial

from beam_tfrec.building.plan.key_ranges import MadeRecord
from beam_tfrec.building.reuse.earlier_entries import PreviousRecords, content_in
from beam_tfrec.building.write import row_files
from beam_tfrec.building.write.record_maker import Content, RecordMaker
from beam_tfrec.building.write.row_files import RowHashes
from beam_tfrec.building.write.shard_rows import Matches, ShardRow, ShardRows
from beam_tfrec.building.write.shard_stats import ShardStats
from beam_tfrec.dataset_format import provenance
from beam_tfrec.dataset_format.table import Entry
from beam_tfrec.errors import Reject, RunError
from beam_tfrec.images.formats import format_of
from beam_tfrec.images.position import without_position
from beam_tfrec.options import Options
from beam_tfrec.parallel import fetch_ahead, in_runs, runs_of
from beam_tfrec.records import example, wire
from beam_tfrec.records.files import read_frame
from beam_tfrec.records.framing import Damage

# A shard is in a random order, so its first records are a fair sample.
_TIMED_DECODES = 200


def _weigh(outcome: ShardRow) -> int:
    return outcome.content.length if outcome.content else outcome.files.size if outcome.files else 0


def outcomes(
    rows: ShardRows, matches: list[Matches], stats: ShardStats
) -> Iterator[list[ShardRow]]:
    """The one loop that makes records. Each stage works through a run of rows before the next."""
    options = rows.spec.options

    def fetch(outcome: ShardRow) -> ShardRow:
        outcome.source = provenance.source_of(outcome.record.row, options)
        if outcome.record.made:
            _take_made(outcome, outcome.record.made)
        elif not (outcome.rejection or outcome.matches):
            _read(outcome, options)
        return outcome

    def reuse(outcome: ShardRow) -> ShardRow:
        if not (outcome.content or outcome.rejection or _reuse(outcome, previous, options)):
            _read(outcome, options, may_match=False)
            _decode(rows.maker, stats, outcome)
        return outcome

    matched = rows.with_matches(matches)
    if options.makes_records_early:
        yield from runs_of(_derived(rows, matched), _weigh)
        return
    fetched = in_runs(fetch_ahead(fetch, matched, _weigh), _weigh)
    decoded = map(partial(_decode, rows.maker, stats), fetched)
    with closing(PreviousRecords(rows.state.earlier)) as previous:
        yield from runs_of(map(reuse, decoded) if rows.state.earlier else decoded, _weigh)


def _derived(rows: ShardRows, matched: Iterable[ShardRow]) -> Iterator[ShardRow]:
    """Finds the records that were made before they had their place: staged, or in a shard."""

    def fetch(outcome: ShardRow) -> ShardRow:
        if made := outcome.record.made:
            outcome.source = made.entry.source
            _take_made(outcome, made)
        return outcome

    with closing(PreviousRecords(rows.state.earlier)) as previous:
        for outcome in fetch_ahead(fetch, matched, _weigh):
            record = outcome.record
            if record.made and not (outcome.content or outcome.rejection):
                made = record.made.entry
                same = (
                    old for old in record.previous if old.entry.content_hash == made.content_hash
                )
                data = next(filter(None, map(previous.content, same)), None)
                outcome.is_decoded = data is None
                if data:
                    outcome.content = Content.of(made, data)
                else:
                    outcome.content = rows.make_again(record.made, rows.maker)
            yield outcome


def _take_made(outcome: ShardRow, made: MadeRecord) -> None:
    """Gives a row what a task found for it, with its content if that is in a staging file."""
    entry = made.entry
    outcome.rejection, outcome.is_decoded = entry.reject, made.staged is not None
    outcome.source_hash, outcome.files_hash = entry.source_hash, entry.files_hash
    if made.staged and not entry.reject:
        outcome.content = Content.of(entry, _staged_content(made.staged, entry))


def _staged_content(path: str, entry: Entry) -> memoryview:
    with suppress(Damage, FileNotFoundError):
        content = content_in(read_frame(path, entry.offset, entry.length), entry)
        if content is not None:
            return content
    raise RunError(f"{path} changed while the build was reading it. Run the build again.")


def _read(outcome: ShardRow, options: Options, may_match: bool = True) -> None:
    """Reads the row's files. If they were only touched or moved, it finds their earlier record."""
    assert outcome.source is not None
    inputs = outcome.record.row.inputs
    outcome.files = row_files.fetch(inputs, options)
    outcome.hashes = hashes = RowHashes(outcome.source, inputs, outcome.files)
    if not may_match:
        return
    for index, old in enumerate(outcome.record.previous):
        if hashes.has_same_bytes(old.entry):
            outcome.matches, outcome.files = (*outcome.matches, index), None
            outcome.source_hash, _ = hashes.for_entry(old.entry.notes, old.entry.reject)


def _decode(maker: RecordMaker, stats: ShardStats, outcome: ShardRow) -> ShardRow:
    """Turns the files that `_read` left into content or a rejection, and lets go of them."""
    files, hashes = outcome.files, outcome.hashes
    if not (files and hashes):
        return outcome
    is_timed = len(stats.decode_micros) < _TIMED_DECODES
    started = time.perf_counter_ns() if is_timed else 0
    stats.bytes_read += files.size
    try:
        outcome.content, outcome.is_decoded = maker.content(outcome.record.row, files), True
        if is_timed:
            stats.decode_micros.append((time.perf_counter_ns() - started) // 1000)
    except Reject as reject:
        outcome.rejection = reject.rejection
    notes = outcome.content.notes if outcome.content else ()
    outcome.source_hash, outcome.files_hash = hashes.for_entry(notes, outcome.rejection)
    outcome.files = None
    return outcome


def _reuse(outcome: ShardRow, records: PreviousRecords, options: Options) -> bool:
    """Takes an earlier outcome. False if its shard is damaged, or too costly to seek in."""
    for previous in map(outcome.record.previous.__getitem__, outcome.matches):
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
    files = next(
        (features[name] for name in ("image_encoded", "image/encoded") if name in features), []
    )
    return any(without_position(data, format_of(data)) is not data for data in map(bytes, files))
