"""The step that makes one shard: from an earlier attempt or shard, or by writing it."""

from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from beam_tfrec import events, sources, storage
from beam_tfrec.building.reuse.shard_files import ShardFiles, load_receipt
from beam_tfrec.building.write import shard_reuse
from beam_tfrec.building.write.entries import entry_without_record
from beam_tfrec.building.write.read_back import with_read_back
from beam_tfrec.building.write.shard_rows import ShardRow, ShardRows
from beam_tfrec.building.write.shard_stats import ShardStats
from beam_tfrec.building.write.shard_writer import write_shard
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.table import Entry, read_table
from beam_tfrec.errors import DataError
from beam_tfrec.model import Inputs, Rejection
from beam_tfrec.model.problems import MISSING
from beam_tfrec.parallel import fetch_ahead


class WrittenShard(NamedTuple):
    """A shard of the new version. Its files may be an earlier shard's, unchanged."""

    split: str
    number: int
    files: ShardFiles
    rejects: str | None
    """The file that lists the shard's rejects, if it has any."""


def build_shard(rows: ShardRows) -> tuple[WrittenShard, ShardStats]:
    """Safe to repeat: every attempt writes the same bytes under the same names."""
    spec, state, split, number = rows.spec, rows.state, rows.split, rows.number
    assert state.lock
    if rows.plan.records_in_a_task:
        events.emit(events.Phase("Writing", rows.plan.rows))
    if (earlier := rows.plan.carried_over.get((split, number))) is not None:
        return _carry_over(rows, state.earlier[earlier])
    state.lock.confirm()
    events.emit(events.Activity(f"writing shard {rows.name}"))
    stem = spec.path(f"{layout.WORK_SHARDS}/{state.lock.run}-{split}-{number:05d}")
    if files := load_receipt(spec.root, stem, state.recipe, must_be_full=False):
        files, stats = _shared(rows, files), _stats_of_earlier_attempt(rows, files)
    elif identical := shard_reuse.find_identical(rows, matches := shard_reuse.find_matches(rows)):
        files, stats = _shared(rows, identical[0]), identical[1]
        events.emit(
            events.Advance(stats.counts.reused + stats.counts.skipped.total() + len(stats.rejects))
        )
    else:
        files, stats = write_shard(rows, matches, stem)
        files = with_read_back(rows, files, stem)
    rejects = f"{stem}.rejects" if stats.rejects else None
    if rejects:
        storage.write(rejects, b"".join(line.to_json() for line in stats.rejects))
    return WrittenShard(split, number, files, rejects), stats


def _carry_over(rows: ShardRows, files: ShardFiles) -> tuple[WrittenShard, ShardStats]:
    assert files.facts
    rows.state.keep_lock()
    stats, entries = rows.new_stats(), read_table(files.table, files.table_digest, False)
    try:
        stats.add_untouched(rows.split, entries, files.facts.census)
    except DataError as error:
        raise DataError(f"{error} Build once with --recheck all, which mends it.") from None
    return WrittenShard(rows.split, rows.number, files, None), stats


def _shared(rows: ShardRows, files: ShardFiles) -> ShardFiles:
    """A shard from the work folder gives way to a published one with the same bytes."""
    twin = None if files.published else shard_reuse.published_twin(rows, files.digest)
    return replace(twin, table=files.table, table_digest=files.table_digest) if twin else files


def _stats_of_earlier_attempt(rows: ShardRows, files: ShardFiles) -> ShardStats:
    stats = rows.new_stats()
    for outcome, entry in zip(rows, read_table(files.table, files.table_digest), strict=True):
        record = outcome.record
        was_known = any(old.entry.source_hash == entry.source_hash for old in record.previous)
        stats.add(record, entry, outcome.label, is_decoded=not was_known)
    return stats


def shard_field_counts(rows: ShardRows) -> ShardStats:
    """Counts the rows for a dry run, as far as can be done without reading a file."""
    stats = rows.new_stats()
    with events.Meter() as meter:
        outcomes = rows.with_matches(shard_reuse.find_matches(rows))
        for outcome, entry in fetch_ahead(lambda outcome: (outcome, _foreseen(outcome)), outcomes):
            stats.add(outcome.record, entry, outcome.label, is_decoded=not entry.source_hash)
            meter.advance(len(outcome.record.row.origins))
    stats.images, stats.audited = [], []
    return stats


def _foreseen(outcome: ShardRow) -> Entry:
    record = outcome.record
    if record.made:
        entry = record.made.entry
    elif outcome.matches and not outcome.rejection:
        entry = record.previous[outcome.matches[0]].entry
    else:
        entry = entry_without_record(record, outcome.rejection or _missing_file(record.row.inputs))
    return structs.replace(entry, tags_hash=outcome.tags_hash, label=outcome.label)


def _missing_file(inputs: Inputs) -> Rejection | None:
    for index, ref in enumerate(inputs.files()):
        if sources.stamp(ref) is None:
            view = index if index < len(inputs.images) else 0
            return Rejection(MISSING, "there is no such file.", ref.path, view)
    return None
