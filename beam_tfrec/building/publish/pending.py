"""A version that has its shards and is yet to be published, and its dataset.json."""

import dataclasses
import datetime
import functools
import importlib.metadata
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from beam_tfrec.building.choose import exclusions
from beam_tfrec.building.plan.shard_plan import Plan
from beam_tfrec.building.reuse.shard_files import ShardFiles
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.state import BuildState
from beam_tfrec.building.write.shard import WrittenShard
from beam_tfrec.dataset.upkeep.last_check import ShardFacts
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.metadata import COUNTS, FORMAT_VERSION, Metadata, Shard, SplitInfo
from beam_tfrec.errors import DataError
from beam_tfrec.fields import added, all_field_stats, field_names
from beam_tfrec.fields.class_map import class_map
from beam_tfrec.fields.field_stats import FieldCounts
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.images import extras
from beam_tfrec.model import merge_extents
from beam_tfrec.model.accumulator import combined
from beam_tfrec.model.problems import NO_IMAGE
from beam_tfrec.model.secrets import scrubbed
from beam_tfrec.reports import BuildReport
from beam_tfrec.storage import paths

NamedShards = list[tuple[Shard, ShardFiles]]


class PendingVersion(NamedTuple):
    """A version to publish. With no `metadata`, the published one stays, with `files` as shards."""

    report: BuildReport
    metadata: Metadata | None = None
    files: NamedShards = []  # noqa: RUF012 - never changed
    reject_files: list[str] = []  # noqa: RUF012
    field_counts: Mapping[str, FieldCounts] = {}
    """The field counts of each split's rows."""


def name_shards(written: list[WrittenShard], plan: Plan) -> NamedShards:
    """Names the shards. One in which every row was rejected has no file, and takes no number."""
    filled: dict[str, list[WrittenShard]] = defaultdict(list)
    names = []
    for shard in written:
        if shard.files.records:
            filled[shard.split].append(shard)
        else:
            names.append((f"{shard.split}-{shard.number:05d}-rejected", shard))
    for split, listed in filled.items():
        for number, shard in enumerate(listed):
            names.append(
                (layout.shard_name(split, number, len(listed), shard.files.compression), shard)
            )

    def described(name: str, split: str, number: int, files: ShardFiles) -> Shard:
        partition = plan.partitions[split][number] if plan.partitions else None
        return Shard(name, files.records, files.size, files.digest, files.table_digest, partition)

    return [
        (described(name, shard.split, shard.number, shard.files), shard.files)
        for name, shard in names
    ]


def new_metadata(
    spec: BuildSpec, state: BuildState, report: BuildReport, named: NamedShards
) -> Metadata:
    """Returns the new version's metadata. Its shapes come once validation has read them back."""
    assert state.lock
    options, key_rule = spec.options, state.key_rule(spec.options)
    meta = added.columns(report.conversions, report.records) | state.inferred_spec.schema.meta
    schema = dataclasses.replace(state.inferred_spec.schema, meta=meta)
    if imageless := report.conversions.get(NO_IMAGE):
        if imageless < report.records:
            raise DataError(
                f"--batch-transform removed the image from {imageless:,} of {report.records:,} "
                "records. Make it keep the image in all records, or in none."
            )
        schema = dataclasses.replace(schema, image_encoding=None)
    splits = {
        name: SplitInfo(records, {}, report.split_classes[name], [])
        for name, records in report.splits.items()
    }
    for shard in (shard for shard, _ in named if shard.records):
        splits[shard.file.partition("-")[0]].shards.append(shard)
    return Metadata(
        format_version=FORMAT_VERSION,
        version=paths.name(state.folder),
        created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        run=state.lock.run,
        schema=schema,
        compression=options.storage.compression,
        seed=None if options.order.no_shuffle else options.order.seed,
        classes=state.inferred_spec.vocabulary.classes,
        categories={
            str(number): name for number, name in state.inferred_spec.categories.names.items()
        },
        options={name: scrubbed(value) for name, value in options.given.items()},
        libraries=state.libraries | extras.installed(report.conversions),
        recipe=state.recipe,
        counts={name: getattr(report, name) for name in COUNTS},
        reject_reasons=report.reject_reasons,
        conversions=report.conversions,
        splits=splits,
        rejected_shards=[shard for shard, _ in named if not shard.records],
        findings=report.findings,
        unused_columns=report.unused_columns,
        has_relative_keys=key_rule.are_relative,
        key_prefixes=dict(key_rule.prefixes),
        is_stratified=options.order.stratify,
        draw=state.assignment_rule.name,
        skip_reasons=report.skip_reasons,
        excluded_parts=report.left_out.get("exclude", 0),
        empty_exclusions=[
            paths.name(path) for path in options.choices.exclude if exclusions.is_empty(path)
        ],
        class_map_hash=mapping.hash if (mapping := class_map(options)) else "",
        decisions=dict(state.inferred_spec.decisions),
        release=importlib.metadata.version("beam_tfrec"),
    )


def as_read_back(
    metadata: Metadata, planned: Mapping[str, FieldCounts], facts: Mapping[str, ShardFacts]
) -> Metadata:
    """Returns the metadata with the shapes and the counts that validation found in each shard."""
    schema, splits, all_stats = metadata.schema, {}, all_field_stats(RecordSpec.of(metadata))
    for name, split in metadata.splits.items():
        arrays = merge_extents(facts[shard.file].extents for shard in split.shards)
        of_rows, found = planned.get(name, FieldCounts()), _field_counts_of(split.shards, facts)
        splits[name] = dataclasses.replace(split, arrays=arrays)
        for field_stats in all_stats:
            splits[name] = field_stats.describe_split(splits[name], of_rows, found)
    found = _field_counts_of(metadata.shards, facts)
    for field_stats in all_stats:
        schema = field_stats.describe_schema(schema, found, metadata.records)
    return dataclasses.replace(metadata, splits=splits, schema=schema)


def why_unreadable(metadata: Metadata, facts: Mapping[str, ShardFacts]) -> str | None:
    """Each record may be sound, and yet no reader could parse them all alike."""
    if {"image", "views"} <= {
        name for found_in_shard in facts.values() for name in found_in_shard.extents
    }:
        return (
            "Some records hold one image and others hold views. All records must be of the same "
            "kind."
        )
    if "batch_transform" in metadata.options:
        extents = merge_extents(facts[shard.file].extents for shard in metadata.shards)
        for name in sorted(extents.keys() - field_names()):
            if extents[name].records < metadata.records:
                return (
                    f"Only {extents[name].records:,} of {metadata.records:,} records have the "
                    f"array {name}, so no loader could batch them. Make --batch-transform give it "
                    "to every row, or skip the other rows."
                )
    found, all_stats = (
        _field_counts_of(metadata.shards, facts),
        all_field_stats(RecordSpec.of(metadata)),
    )
    return next(
        filter(None, (stats.why_unreadable(found, metadata.records) for stats in all_stats)), None
    )


def _field_counts_of(shards: list[Shard], facts: Mapping[str, ShardFacts]) -> FieldCounts:
    return functools.reduce(combined, (facts[shard.file].census for shard in shards), FieldCounts())
