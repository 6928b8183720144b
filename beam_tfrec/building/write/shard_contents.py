"""The content of each record of a shard, in order: fetched ahead and decoded, or found again."""

import itertools
from collections.abc import Iterator
from contextlib import closing

from beam_tfrec.building.reuse.earlier_entries import PreviousRecords
from beam_tfrec.building.write import lone_images, row_files
from beam_tfrec.building.write.outcome import Outcome, decode_files, hash_of_files, weigh
from beam_tfrec.building.write.record_maker import Content
from beam_tfrec.building.write.row_files import RowFiles
from beam_tfrec.building.write.shard_reuse import Matches
from beam_tfrec.building.write.shard_rows import ShardRow, ShardRows
from beam_tfrec.building.write.shard_stats import ShardStats
from beam_tfrec.dataset import provenance
from beam_tfrec.images.formats import format_of
from beam_tfrec.images.position import without_position
from beam_tfrec.options import Options
from beam_tfrec.parallel import fetch_ahead, in_runs, map_ahead, runs_of
from beam_tfrec.records import example, wire

# Below this size of record, threads spend more time on the interpreter's lock than they save.
_THREADS_PAY_ABOVE_BYTES = 16_000


def outcomes(rows: ShardRows, matches: list[Matches], stats: ShardStats) -> Iterator[list[Outcome]]:
    """Each stage works through a run of rows before the next takes them."""
    if rows.maker.takes_lone_images and _has_small_records(rows) and not rows.state.earlier:
        return lone_images.outcomes(rows, stats)
    return _of_any_rows(rows, matches, stats)


def _of_any_rows(
    rows: ShardRows, matches: list[Matches], stats: ShardStats
) -> Iterator[list[Outcome]]:
    options = rows.spec.options

    def start(row: ShardRow, matched: Matches) -> Outcome:
        return Outcome(row, matched, provenance.source_of(row.record.row, options), row.rejection)

    def fetch(outcome: Outcome) -> Outcome:
        if not (outcome.rejection or outcome.matches):
            outcome.files = row_files.fetch(outcome.row.record.row.inputs, options)
        return outcome

    def decode(outcome: Outcome) -> Outcome:
        if outcome.files and not _has_known_bytes(outcome, outcome.files):
            decode_files(outcome, outcome.files, rows, stats)
        return outcome

    started = in_runs(map(start, rows, matches or itertools.repeat(())))
    fetched = in_runs(fetch_ahead(fetch, started, weigh), weigh)
    with closing(PreviousRecords(rows.state.earlier)) as previous:

        def complete(outcome: Outcome) -> Outcome:
            if not (outcome.content or outcome.rejection or _reuse(outcome, previous, options)):
                files = row_files.fetch(outcome.row.record.row.inputs, options)
                outcome.files_hash = hash_of_files(outcome, files)
                decode_files(outcome, files, rows, stats)
            return outcome

        decoded = map_ahead(decode, fetched, _decode_threads(rows), weigh)
        yield from runs_of(map(complete, decoded), weigh)


def _has_small_records(rows: ShardRows) -> bool:
    return 0 < rows.plan.record_bytes < _THREADS_PAY_ABOVE_BYTES


def _decode_threads(rows: ShardRows) -> int:
    """With fewer shards than cores, threads use the rest. Users' code gets no threads."""
    if _has_small_records(rows) or rows.spec.options.pixels.transform:
        return 1
    to_write = sum(rows.plan.shards.values()) - len(rows.plan.carried_over)
    return -(-(rows.spec.local_workers or 1) // to_write)


def _has_known_bytes(outcome: Outcome, files: RowFiles) -> bool:
    """Files that were only touched or moved match an earlier record after all."""
    outcome.files_hash = hashed = hash_of_files(outcome, files)
    record = outcome.row.record
    if not (record.previous and hashed):
        return False
    for index, previous in enumerate(record.previous):
        fate = row_files.Fate.of(previous.entry.notes, None)
        if previous.entry.files_hash == provenance.with_libraries(hashed, fate.libraries):
            stamps = files.stamps[len(record.row.inputs.checksums) :]
            now = row_files.source_hash(outcome.source, record.row.inputs, stamps, fate)
            outcome.matches, outcome.source_hash = (*outcome.matches, index), now
    if outcome.matches:
        outcome.files = None
    return bool(outcome.matches)


def _reuse(outcome: Outcome, records: PreviousRecords, options: Options) -> bool:
    """False if no earlier record can be read: its shard is damaged, or too costly to seek in."""
    for previous in map(outcome.row.record.previous.__getitem__, outcome.matches):
        old = previous.entry
        if old.reject:
            outcome.rejection = old.reject
        elif (data := records.content(previous)) is not None:
            if provenance.may_hold_a_position(old.revision, options) and _holds_a_position(data):
                continue
            outcome.content = Content(
                [data], len(data), old.content_hash, old.image_hash, old.notes, old.fingerprints
            )
        else:
            continue
        outcome.source_hash = outcome.source_hash or old.source_hash
        outcome.files_hash, outcome.opened = old.files_hash, old.opened
        return True
    return False


def _holds_a_position(content: memoryview) -> bool:
    features = example.parse(b"".join(wire.example([content])))
    files = next((features[it] for it in ("image_encoded", "image/encoded") if it in features), [])
    return any(without_position(it, format_of(it)) is not it for it in map(bytes, files))
