"""Streams one shard to storage, then its row table, then its receipt.

On a disk it goes to the work folder, from which a link is free. In a bucket a copy is not, so it
goes straight into the unfinished version.
"""

from contextlib import suppress
from dataclasses import replace

from beam_tfrec import events, storage
from beam_tfrec.building.reuse.shard_files import ShardFiles, save_receipt
from beam_tfrec.building.write.entries import entry_without_record, write_record
from beam_tfrec.building.write.shard_contents import outcomes
from beam_tfrec.building.write.shard_reuse import published_twin
from beam_tfrec.building.write.shard_rows import Matches, ShardRow, ShardRows
from beam_tfrec.building.write.shard_stats import ShardStats
from beam_tfrec.dataset.upkeep.erased import Erased, contents_of, read_erased
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.table import Entry, TableWriter
from beam_tfrec.errors import RunError, WriteError
from beam_tfrec.model import Rejection
from beam_tfrec.model.problems import ERASED, SKIPPED
from beam_tfrec.records.files import RecordWriter
from beam_tfrec.storage import paths


def write_shard(
    rows: ShardRows, matches: list[Matches], stem: str
) -> tuple[ShardFiles, ShardStats]:
    """A stream cannot be repeated from the middle, so a failed write starts the shard again."""
    try:
        return _write(rows, matches, stem)
    except WriteError:
        storage.back_off(1)
    return _write(rows, matches, stem)


class _NotNeeded(Exception):
    """Leaves the block that would store the new file."""


def _write(rows: ShardRows, matches: list[Matches], stem: str) -> tuple[ShardFiles, ShardStats]:
    options, table, stats = rows.spec.options, TableWriter(), rows.new_stats()
    erased = read_erased(rows.spec.root)
    is_in_place = bool(paths.scheme(stem))
    path = paths.join(rows.state.folder, rows.name) if is_in_place else f"{stem}.records"
    with suppress(_NotNeeded), storage.create(path) as file, events.Meter() as meter:
        writer = RecordWriter(file, options.storage.compression)
        for run in outcomes(rows, matches, stats):
            if erased.contents:
                _skip_erased(run, erased)
            entries = [_append(writer, outcome) for outcome in run]
            table.extend(entries)
            for outcome, entry in zip(run, entries, strict=True):
                stats.add(outcome.record, entry, outcome.label, outcome.is_decoded)
                # The stages that are ahead of this loop still hold the outcome.
                outcome.content = None
            if meter.advance(sum([1 + len(outcome.record.row.joined) for outcome in run])):
                rows.state.keep_lock()
        writer.finish()
        digest = str(writer.digest)
        if (twin := published_twin(rows, digest)) or not writer.records:
            raise _NotNeeded
        _claim(rows, stem, digest if is_in_place else None)
    table_path = f"{stem}.rows"
    files = ShardFiles(
        path,
        table_path,
        writer.records,
        writer.digest.size,
        digest,
        table.save(table_path),
        options.storage.compression,
    )
    if twin:
        files = replace(twin, table=table_path, table_digest=files.table_digest)
    save_receipt(rows.spec.root, stem, files, rows.state.recipe, options.running.full)
    return files, stats


def _skip_erased(run: list[ShardRow], erased: Erased) -> None:
    """An erased image that comes under a new name is known only once it has been read."""
    for outcome in run:
        if content := outcome.content:
            is_derived = outcome.record.derived_from is not None
            if erased.contents & contents_of(outcome.files_hash, content.image_hash, is_derived):
                outcome.content, outcome.rejection = None, Rejection(SKIPPED, ERASED)


def _claim(rows: ShardRows, stem: str, digest: str | None) -> None:
    """No attempt may put other bytes in a version than the first did, however late it comes.

    Claims are removed only once the version is finished, so the look at that must come second.
    """
    assert rows.state.lock
    if digest and not storage.swap(f"{stem}.claim", None, digest.encode()):
        raise RunError(
            f"A file of {rows.name} changed between two attempts at it. Run the build again."
        )
    if digest and storage.stat(paths.join(rows.state.folder, layout.METADATA)):
        raise RunError(f"{rows.state.folder} is finished already.")
    rows.state.lock.confirm()


def _append(writer: RecordWriter, outcome: ShardRow) -> Entry:
    record, source = outcome.record, outcome.source
    if outcome.content is None:
        return entry_without_record(
            record,
            outcome.rejection,
            source_hash=outcome.source_hash,
            tags_hash=outcome.tags_hash,
            part=record.derived_from,
        )
    # Values from the manifest would double the dataset's size, and have no file to check.
    if not source or "record" in source or "features" in source:
        source = None
    return write_record(
        writer,
        record.row.key,
        record.copy,
        outcome.content,
        outcome.manifest_features,
        source_hash=outcome.source_hash,
        files_hash=outcome.files_hash,
        tags_hash=outcome.tags_hash,
        label=outcome.label,
        source=source,
        part=record.derived_from,
    )
