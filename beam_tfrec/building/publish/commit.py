"""Confirms that a pending version is whole, and only then moves the pointer.

A runner may repeat this step at any time, even after the job's end. So it deletes only what it
listed while the lock was its own, and once the run has published it changes nothing.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from contextlib import suppress

from beam_tfrec import storage
from beam_tfrec.building import rejects
from beam_tfrec.building.publish.decision import keep_for_next_build
from beam_tfrec.building.publish.pending import PendingVersion, as_read_back, why_unreadable
from beam_tfrec.building.publish.verification import VerifiedShard
from beam_tfrec.building.reuse.shard_files import has_digest
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.state import BuildState
from beam_tfrec.dataset.check import consistency, validation
from beam_tfrec.dataset.side_files import side_files
from beam_tfrec.dataset.upkeep import assigned_splits
from beam_tfrec.dataset.upkeep.history import read_history
from beam_tfrec.dataset.upkeep.last_check import (
    LastCheck,
    Stamps,
    newer_table,
    read_last_check,
    stamps_in,
)
from beam_tfrec.dataset.upkeep.prune import (
    delete_all,
    staging_files,
    staging_folder,
    version_files,
    work_files,
)
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.metadata import Metadata, Version, read_version
from beam_tfrec.errors import RunError
from beam_tfrec.fields import all_field_stats
from beam_tfrec.parallel import fetch_ahead
from beam_tfrec.records.files import Digest
from beam_tfrec.reports import BuildReport, Problem
from beam_tfrec.storage import paths


def publish(
    spec: BuildSpec, state: BuildState, pending: PendingVersion, shards: Iterable[VerifiedShard]
) -> BuildReport:
    assert state.lock
    if state.lock.has_published():
        return _final_report(spec, state, pending)
    state.lock.confirm()
    verified = {shard.check.name: shard for shard in shards}
    if pending.metadata:
        _finish_version(spec, state, pending, pending.metadata, verified)
        _remember_splits(spec, state, pending.metadata.version)
        _move_pointer(spec, state, pending.metadata.version)
    elif state.previous and state.assignment_rule.is_binding and not state.assignment_rule.files:
        _remember_splits(spec, state, state.previous.metadata.version)
    report = _final_report(spec, state, pending)
    storage.link(spec.path(layout.LATEST), report.version or "")
    # The version is out. What cannot be noted or tidied now, the next build will.
    with suppress(RunError, FileNotFoundError):
        if not state.unchanged.report:
            _note_for_next_build(spec, state, pending, verified, report)
        _tidy(spec, state, report)
    spec.save_report(report)
    state.lock.release(has_published=True)
    return report


def _final_report(spec: BuildSpec, state: BuildState, pending: PendingVersion) -> BuildReport:
    report, is_new = pending.report, pending.metadata is not None
    folder = state.previous.folder if state.previous and not is_new else state.folder
    metadata = read_version(folder).metadata
    for field_stats in all_field_stats(state.inferred_spec):
        report = field_stats.report_version(report, metadata)
    return dataclasses.replace(
        report,
        status="published" if is_new else "unchanged",
        version=paths.name(folder),
        path=folder,
        rejects_path=paths.join(folder, layout.REJECTS) if report.rejected else None,
        groups_path=paths.join(folder, layout.AUDIT_GROUPS) if report.groups_path else None,
    )


def _finish_version(
    spec: BuildSpec,
    state: BuildState,
    pending: PendingVersion,
    metadata: Metadata,
    verified: dict[str, VerifiedShard],
) -> None:
    """dataset.json comes last. Refuses if anything is wrong."""
    assert state.lock
    folder = state.folder
    if layout.is_finished(spec.root, metadata.version):
        if read_version(folder).metadata.run != metadata.run:
            raise RunError(f"Another build has written {folder}. Run this build again.")
        return
    if unchecked := {shard.file for shard in metadata.shards} - verified.keys():
        raise RunError(f"The runner lost the validation of {min(unchecked)}. Run the build again.")
    _remove_leftovers(state, metadata, bool(pending.report.groups_path))
    in_place = validation.as_check("", _absent_or_stray(folder, metadata, verified))
    result = validation.summarise([*(shard.check for shard in verified.values()), in_place])
    facts = {name: shard.facts for name, shard in verified.items() if shard.facts}
    if why := why_unreadable(metadata, facts) if result.ok else validation.describe_failure(result):
        keep_for_next_build(spec, state, pending.files)
        spec.refuse(pending.report, why, state.lock)
    path = paths.join(folder, layout.REJECTS)
    digest = rejects.join_files(pending.reject_files, path, state.known_classes)
    metadata = as_read_back(metadata, pending.field_counts, facts)
    if pending.report.groups_path:
        # No clone: every build has its groups under one name, and a store may skip a repeated copy.
        storage.copy(pending.report.groups_path, paths.join(folder, layout.AUDIT_GROUPS))
    for name, data in (files := side_files(metadata)).items():
        storage.write(paths.join(folder, name), data)
    digests = {name: str(Digest(data)) for name, data in files.items()}
    metadata = dataclasses.replace(metadata, rejects_digest=digest, side_digests=digests)
    state.lock.confirm()
    storage.write(paths.join(folder, layout.METADATA), metadata.to_json())


def _names_in(metadata: Metadata) -> Iterator[str]:
    """Yields the names of a version's shards, row tables and indexes."""
    for shard in metadata.shards_with_tables:
        yield layout.table_name(shard.file)
        if shard.records:
            yield shard.file
        if shard.records and metadata.compression == "none":
            yield layout.index_name(shard.file)


def _remove_leftovers(state: BuildState, metadata: Metadata, has_groups: bool) -> None:
    """Removes the files of a build that had this version's name, and never finished."""
    assert state.lock
    needed = {*_names_in(metadata), layout.METADATA, layout.REJECTS}
    needed |= side_files(dataclasses.replace(metadata, compression="gzip")).keys()
    if metadata.compression == "none":
        needed |= {layout.TFDS_INFO, *([layout.TFDS_LABELS] if metadata.classes else [])}
    if has_groups:
        needed.add(layout.AUDIT_GROUPS)
    own, _ = version_files(state.folder)
    if doomed := [path for path in own if paths.relative(path, state.folder) not in needed]:
        state.lock.confirm()
        delete_all(doomed)


def _absent_or_stray(
    folder: str, metadata: Metadata, verified: dict[str, VerifiedShard]
) -> Iterator[Problem]:
    stamps, stats = stamps_in(folder), storage.stats_in(folder)
    for name in _names_in(metadata):
        if name not in stamps and not any(shard.check.problems for shard in verified.values()):
            yield Problem(shard=name, message="the file disappeared after it was written.")
    for shard in metadata.shards:
        # A repeated attempt may have stored the same bytes again.
        if shard.file in stats and stats[shard.file].stamp != verified[shard.file].stamp:
            if not has_digest(paths.join(folder, shard.file), shard.digest):
                yield Problem(
                    shard=shard.file, message="the file has changed since it was validated."
                )
    yield from consistency.strays(folder, [shard.file for shard in metadata.shards])


def _remember_splits(spec: BuildSpec, state: BuildState, version: str) -> None:
    """Saves the assignment before the pointer moves, so that every published split is on record."""
    assert state.lock
    if files := assigned_splits.files_of(spec.root, state.lock.run):
        history = read_history(spec.root, version)
        history.draws.pop(state.assignment_rule.name, None)
        history.draws[state.assignment_rule.name] = files
        state.lock.confirm()
        history.save(spec.root)


def _move_pointer(spec: BuildSpec, state: BuildState, version: str) -> None:
    assert state.lock
    state.lock.confirm()
    if not storage.swap(spec.path(layout.CURRENT), state.pointer_stamp, f"{version}\n".encode()):
        raise RunError(
            f"{spec.path(layout.CURRENT)} was changed during this build. Run the build again."
        )


def _note_for_next_build(
    spec: BuildSpec,
    state: BuildState,
    pending: PendingVersion,
    verified: dict[str, VerifiedShard],
    report: BuildReport,
) -> None:
    newer: dict[str, str] = {}
    if pending.metadata:
        version = read_version(state.folder)
        facts = {name: shard.facts for name, shard in verified.items() if shard.facts}
        stamps: Stamps = stamps_in(state.folder)
        stamps |= {
            name: storage.own_stamp(shard.stamp) for name, shard in verified.items() if shard.stamp
        }
    else:
        assert state.previous
        version, stamps = state.previous, state.stamps
        facts = {shard.file: files.facts for shard, files in pending.files if files.facts}
        newer = _keep_newer_tables(spec, state, version, pending)
    known = LastCheck(
        version.digest,
        state.recipe,
        facts,
        stamps,
        newer,
        state.unchanged.inputs_hash,
        report.to_dict(),
        state.unchanged.partition_hashes,
    )
    known.save(spec.root)


def _keep_newer_tables(
    spec: BuildSpec, state: BuildState, version: Version, pending: PendingVersion
) -> dict[str, str]:
    """A version never changes, so the files' new stamps and paths are kept beside it."""
    stored = version.metadata
    own = {listed.file: listed.table_digest for listed in stored.shards_with_tables}
    newer = [
        (shard, files)
        for shard, files in pending.files
        if shard.table_digest != own[shard.file] or state.recipe != stored.recipe
    ]
    copies = {newer_table(spec.root, shard.table_digest): files.table for shard, files in newer}
    new = [(source, copy) for copy, source in copies.items() if source != copy]
    for _ in fetch_ahead(lambda pair: storage.clone(*pair), new):
        pass
    return {shard.file: shard.table_digest for shard, _ in newer}


def _tidy(spec: BuildSpec, state: BuildState, report: BuildReport) -> None:
    assert state.lock and report.path
    known = read_last_check(spec.root, read_version(report.path))
    lists = (layout.WORK_REJECTS, layout.WORK_AUDIT_GROUPS, layout.PROGRESS)
    needed = {newer_table(spec.root, digest) for digest in known.newer_tables.values()}
    doomed = [*work_files(spec.root), *map(spec.path, lists), *staging_files(spec.root)]
    doomed += set(storage.walk(spec.path(layout.NEWER_TABLES))) - needed
    if storage.is_folder(spec.path(layout.SPLITS)):
        doomed += assigned_splits.unused_files(
            spec.root, read_history(spec.root, report.version).draws
        )
    if not layout.is_finished(spec.root, paths.name(state.folder)):
        doomed += version_files(state.folder)[0]
    state.lock.confirm()
    delete_all(doomed)
    for folder in (layout.NEWER_TABLES, layout.SPLITS, paths.name(state.folder)):
        storage.remove_empty_folders(spec.path(folder))
    storage.remove_empty_folders(staging_folder(spec.root))
