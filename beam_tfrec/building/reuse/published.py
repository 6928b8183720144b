"""The published version as a build finds it, and how far it can be believed."""

from dataclasses import dataclass, field, replace

from beam_tfrec import storage
from beam_tfrec.building.reuse.shard_files import ShardFiles, has_digest
from beam_tfrec.dataset.check import validation
from beam_tfrec.dataset.check.validation import FileToCheck
from beam_tfrec.dataset.upkeep.history import History, read_history
from beam_tfrec.dataset.upkeep.last_check import (
    LastCheck,
    ShardFacts,
    Stamps,
    newer_table,
    read_last_check,
    stamps_in,
)
from beam_tfrec.dataset.upkeep.prune import version_files, work_files
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.metadata import Metadata, Shard, Version, read_pointer, read_version
from beam_tfrec.errors import DataError, command
from beam_tfrec.fields import all_field_stats
from beam_tfrec.fields.kinds.label.stats import listed_classes
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.options import Options
from beam_tfrec.records.compression import SUFFIXES
from beam_tfrec.records.files import Digest
from beam_tfrec.storage import paths


@dataclass(frozen=True)
class Published:
    """The published version. `version` is None if there is none, or --force=metadata ignores it."""

    history: History
    pointer_stamp: str | None = None
    version: Version | None = None
    last_check: LastCheck = field(default_factory=LastCheck)
    stamps: Stamps = field(default_factory=dict)
    rescued_classes: list[str] = field(default_factory=list)

    def binding_metadata(self) -> Metadata | None:
        """Returns what the next version must keep to. Raises DataError if nothing can say."""
        if self.version is None:
            return None
        metadata = self.version.metadata
        if not self.last_check.metadata_digest:
            for field_stats in all_field_stats(RecordSpec.of(metadata)):
                metadata = field_stats.with_true_ids(self.version, metadata)
        return self.history.with_retired_ids(metadata)

    def shards(self, root: str, recipe: str, options: Options) -> list[ShardFiles]:
        if self.version is None:
            return []
        version, known, running = self.version, self.last_check, options.running
        stated = version.metadata.compression

        def files_of(shard: Shard) -> ShardFiles:
            newer, facts = known.newer_tables.get(shard.file), known.facts.get(shard.file)
            if newer and not storage.stat(newer_table(root, newer)):
                newer = None
            made_by = known.recipe if newer else version.metadata.recipe
            return ShardFiles(
                version.path(shard.file),
                newer_table(root, newer) if newer else version.table_path(shard),
                shard.records,
                shard.size,
                shard.digest,
                newer or shard.table_digest,
                next(
                    (
                        compression
                        for compression, end in SUFFIXES.items()
                        if shard.file.endswith(end)
                    ),
                    stated,
                ),
                shard,
                made_by == recipe and not running.full,
                facts,
                bool(facts)
                and running.recheck == "changed"
                and known.vouches_for(shard.file, self.stamps),
            )

        return list(map(files_of, version.metadata.shards_with_tables))


def find_published(root: str, force: bool) -> Published:
    name = None
    try:
        name, stamp = read_pointer(root) or (_last_finished(root), None)
        if name is None:
            return Published(read_history(root, None))
        version = read_version(paths.join(root, name))
    except DataError as error:
        if not force:
            raise DataError(f"{error} {_ways_out(root)}") from None
        found = storage.stat(paths.join(root, layout.CURRENT))
        history = read_history(root, None)
        history.highest = max(history.highest, layout.version_number(name) if name else 0)
        classes = listed_classes(paths.join(root, name)) if name else []
        return Published(history, found and found.stamp, rescued_classes=classes or history.classes)
    known = read_last_check(root, version)
    return Published(read_history(root, name), stamp, version, known, stamps_in(version.folder))


def _last_finished(root: str) -> str | None:
    """Returns the last finished version, whose ids and splits bind the next if CURRENT is lost."""
    names = [name for name in layout.versions(root) if layout.is_finished(root, name)]
    abandoned = read_history(root, None).rolled_back if names else {}
    return next((name for name in reversed(names) if name not in abandoned), None)


def _ways_out(root: str) -> str:
    return (
        f"Go back to a sound version with `{command('rollback', root, 'VERSION')}` (`beam-tfrec "
        "versions` lists them). Or add --force=metadata, which builds a new version with the label "
        f"ids of {layout.CLASSES}."
    )


def next_version(root: str, history: History, current: Version | None, has_no_rival: bool) -> str:
    """An unfinished version gives up its name, unless its build may still be writing there."""
    names = layout.versions(root)
    highest = max(
        history.highest, layout.version_number(current.metadata.version) if current else 0
    )
    if names and (last := layout.version_number(names[-1])) > highest:
        is_free = has_no_rival and not layout.is_finished(root, names[-1])
        folder = paths.join(root, names[-1])
        is_free = is_free and not version_files(folder)[1]
        # In a bucket, our shards come before their tables, but after their claims.
        is_free = is_free and bool(
            not paths.scheme(root) or work_files(root) or layout.has_row_tables(folder)
        )
        return layout.version_name(last if is_free else last + 1)
    return layout.version_name(highest + 1)


def if_intact(files: ShardFiles, version: Version | None) -> ShardFiles | None:
    """Returns a shard, or None if damaged. It has `facts` only if `validate` would pass it."""
    shard = files.published
    if files.is_trusted or not files.records:
        return files
    if shard and version and not files.facts:
        stored = version.metadata
        found = validation.check(FileToCheck(files.file, shard, stored.schema, stored.compression))
        if not found.problems:
            return replace(files, facts=ShardFacts.of(found, _index_digest(version, shard)))
    if not files.is_intact():
        return None
    if shard and version and files.facts:
        has_table = has_digest(version.table_path(shard), shard.table_digest)
        if not has_table or _index_digest(version, shard) != files.facts.index_digest:
            return replace(files, facts=None)
    return files


def _index_digest(version: Version, shard: Shard) -> str:
    """Returns the digest of a shard's index, or "" if it has none, as when it is compressed."""
    try:
        return str(Digest(storage.read(version.path(layout.index_name(shard.file)))))
    except FileNotFoundError:
        return ""
