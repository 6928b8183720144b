"""A version that has its shards and is yet to be published, and its dataset.json."""

import dataclasses
import datetime
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from beam_tfrec.building.plan.shard_plan import Plan
from beam_tfrec.building.reuse.shard_files import ShardFiles
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.state import BuildState
from beam_tfrec.building.survey import objects
from beam_tfrec.building.write.shard import WrittenShard
from beam_tfrec.dataset import layout, tfds
from beam_tfrec.dataset.last_check import ShardFacts
from beam_tfrec.dataset.metadata import COUNTS, FORMAT_VERSION, Metadata, Shard, SplitInfo
from beam_tfrec.fields import added
from beam_tfrec.fields.object_features import ObjectCounts
from beam_tfrec.images import extras
from beam_tfrec.model import merge_extents
from beam_tfrec.model.secrets import scrubbed
from beam_tfrec.reports import BuildReport
from beam_tfrec.storage import paths

NamedShards = list[tuple[Shard, ShardFiles]]


class PendingVersion(NamedTuple):
    """With no `metadata`, the published version stays, and `files` are its shards."""

    report: BuildReport
    metadata: Metadata | None = None
    files: NamedShards = []  # noqa: RUF012 - never changed
    reject_files: list[str] = []  # noqa: RUF012
    has_hidden_inputs: bool = False


def name_shards(written: list[WrittenShard], plan: Plan) -> NamedShards:
    """A range in which every row was rejected has no file, and takes no number."""
    filled: dict[str, list[WrittenShard]] = defaultdict(list)
    names = []
    for it in written:
        if it.files.records:
            filled[it.split].append(it)
        else:
            names.append((f"{it.split}-{it.number:05d}-rejected", it))
    for split, listed in filled.items():
        for number, it in enumerate(listed):
            names.append((layout.shard_name(split, number, len(listed), it.files.compression), it))

    def described(name: str, split: str, number: int, files: ShardFiles) -> Shard:
        partition = plan.partitions[split][number] if plan.partitions else None
        return Shard(name, files.records, files.size, files.digest, files.table_digest, partition)

    return [(described(name, it.split, it.number, it.files), it.files) for name, it in names]


def new_metadata(
    spec: BuildSpec, state: BuildState, report: BuildReport, named: NamedShards
) -> Metadata:
    """Its shapes come later, once validation has read them back."""
    assert state.lock
    options, key_rule = spec.options, state.key_rule(spec.options)
    meta = added.columns(report.conversions, report.records) | state.schema.meta
    splits = {
        name: SplitInfo(records, {}, report.split_classes[name], [], report.objects.get(name, {}))
        for name, records in report.splits.items()
    }
    for shard in (shard for shard, _ in named if shard.records):
        splits[shard.file.partition("-")[0]].shards.append(shard)
    return Metadata(
        format_version=FORMAT_VERSION,
        version=paths.name(state.folder),
        created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        run=state.lock.run,
        schema=dataclasses.replace(state.schema, meta=meta),
        compression=options.storage.compression,
        seed=None if options.order.no_shuffle else options.order.seed,
        classes=state.vocabulary.classes,
        categories={str(number): name for number, name in state.categories.names.items()},
        options={name: scrubbed(it) for name, it in options.given.items()},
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
        tfds_form=tfds.FORM,
        draw=state.draw.name,
        mask_colors=state.categories.colors,
    )


def as_read_back(metadata: Metadata, facts: Mapping[str, ShardFacts]) -> Metadata:
    """With the shapes and the objects that validation found in each shard."""
    schema = objects.as_read_back(metadata.schema, _object_counts(metadata.shards, facts))
    splits = {}
    for name, split in metadata.splits.items():
        arrays = merge_extents(facts[shard.file].extents for shard in split.shards)
        splits[name] = dataclasses.replace(split, arrays=arrays)
        if schema.has_boxes:
            counts = objects.by_name(
                _object_counts(split.shards, facts).classes, metadata.category_names
            )
            splits[name] = dataclasses.replace(splits[name], object_counts=counts)
    return dataclasses.replace(metadata, splits=splits, schema=schema)


def why_unreadable(metadata: Metadata, facts: Mapping[str, ShardFacts]) -> str | None:
    """Each record may be sound, and yet no reader could parse them all alike."""
    if {"image", "views"} <= {name for it in facts.values() for name in it.extents}:
        return "Some records hold one image and others hold views. Make them all one kind."
    return objects.unevenness(_object_counts(metadata.shards, facts), metadata.records)


def _object_counts(shards: list[Shard], facts: Mapping[str, ShardFacts]) -> ObjectCounts:
    found = (facts[shard.file] for shard in shards)
    return sum((it.objects for it in found if it.object_parts), ObjectCounts())
