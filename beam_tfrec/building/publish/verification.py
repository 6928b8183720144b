"""Puts one shard of a pending version in its place, and reads it back from there."""

from collections.abc import Iterator
from typing import NamedTuple

from beam_tfrec import events, storage
from beam_tfrec.building.publish.pending import PendingVersion
from beam_tfrec.building.reuse.shard_files import ShardFiles
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.state import BuildState
from beam_tfrec.dataset.check import validation
from beam_tfrec.dataset.check.checks import FileCheck
from beam_tfrec.dataset.check.validation import FileToCheck
from beam_tfrec.dataset.upkeep.last_check import ShardFacts
from beam_tfrec.dataset_format import layout, table
from beam_tfrec.errors import RunError
from beam_tfrec.fields import all_field_stats
from beam_tfrec.fields.field_stats import FieldCounts
from beam_tfrec.records.files import Digest
from beam_tfrec.storage import paths


class VerifiedShard(NamedTuple):
    """What was found in a shard once it was in its place in the new version."""

    check: FileCheck
    facts: ShardFacts | None = None
    stamp: str | None = None
    """The file's stamp from before it was read, so that publishing can tell it is unchanged."""


def shards_to_verify(
    spec: BuildSpec, pending: PendingVersion
) -> Iterator[tuple[FileToCheck, ShardFiles]]:
    if metadata := pending.metadata:
        for shard, files in pending.files:
            path = paths.join(spec.root, metadata.version, shard.file)
            yield FileToCheck(path, shard, metadata.schema, metadata.compression), files


def verify_shard(state: BuildState, task: FileToCheck, files: ShardFiles) -> VerifiedShard:
    """Copies and never moves, so that a build killed here still has its finished shards."""
    assert task.shard and state.lock
    state.lock.confirm()
    folder, name = state.folder, task.shard.file
    if storage.stat(paths.join(folder, layout.METADATA)):
        raise RunError(f"{folder} is finished already.")
    storage.clone(files.table, paths.join(folder, layout.table_name(name)))
    if not files.records:
        return VerifiedShard(FileCheck(name, is_shard=False))
    # Linking moves a file's change time, which is all that tells of a write that kept its time.
    unlinked = storage.stat(files.file) if files.read_back else None
    if files.file != task.path:
        storage.clone(files.file, task.path)
    found, index = storage.stat(task.path), paths.join(folder, layout.index_name(name))
    stamp = found.stamp if found else None
    if _needs_no_reading(state, files) and found and found.size == files.size:
        assert files.published and state.previous
        if task.compression == "none":
            storage.clone(state.previous.path(layout.index_name(files.published.file)), index)
        events.emit(events.Advance(files.records))
        return VerifiedShard(FileCheck(name, files.records), files.facts, stamp)
    early = files.read_back
    if (
        early
        and unlinked
        and (early.stamp, state.inferred_spec.schema) == (unlinked.stamp, task.schema)
    ):
        if task.compression == "none":
            storage.clone(early.index_file, index)
        events.emit(events.Advance(files.records))
        validation.check_table_of(task, check := FileCheck(name, files.records))
        return VerifiedShard(check, early.facts, stamp)
    check, lengths = validation.check_own(task)
    check.contents, index_digest = None, ""
    if task.compression == "none" and not check.problems:
        storage.write(index, text := table.index_text(lengths))
        index_digest = str(Digest(text))
    return VerifiedShard(check, ShardFacts.of(check, index_digest), stamp)


def _needs_no_reading(state: BuildState, files: ShardFiles) -> bool:
    """Whether a shard's last validation holds. The schema must be the same as it was then."""
    if not (files.is_trusted and state.previous):
        return False
    # What a --transform adds is known only from the shards, and so is in no planned schema.
    old = planned = state.previous.metadata.schema
    for field_stats in all_field_stats(state.inferred_spec):
        planned = field_stats.describe_schema(planned, FieldCounts(), 0)
    return state.inferred_spec.schema in (old, planned)
