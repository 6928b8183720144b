"""The steps of the graph in `job`. They turn Beam's elements into calls of `building`, and back.

The steps that give rows their splits, and choose among them, are in `choosing_steps`.
"""

import functools
from collections import Counter
from collections.abc import Iterable

from apache_beam.metrics import Metrics
from apache_beam.pvalue import TaggedOutput

from beam_tfrec.auditing.grouping import bucket_count
from beam_tfrec.building.choose import early, exclusions
from beam_tfrec.building.choose.early import EarlyChoices
from beam_tfrec.building.derived import making, spot_check
from beam_tfrec.building.input_stats.file_stamps import stamp_files
from beam_tfrec.building.input_stats.keys import KeyRule
from beam_tfrec.building.input_stats.manifest_stats import ManifestStats
from beam_tfrec.building.input_stats.recordings import parted_recordings
from beam_tfrec.building.plan import key_ranges, leaks, shard_plan
from beam_tfrec.building.plan.key_ranges import (
    KeyRange,
    KeyRangeStats,
    PlannedRecord,
    SortedRecords,
    SpotCheck,
)
from beam_tfrec.building.plan.leaks import Leaks, Membership
from beam_tfrec.building.plan.shard_plan import Plan, ShardId, ShardSlice
from beam_tfrec.building.publish import decision
from beam_tfrec.building.publish.pending import PendingVersion
from beam_tfrec.building.publish.verification import shards_to_verify, verify_shard
from beam_tfrec.building.reuse import unchanged
from beam_tfrec.building.reuse.shard_files import ShardFiles
from beam_tfrec.building.row_blocks import RowBlock, unpacked
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.state import BuildState
from beam_tfrec.building.write import shard
from beam_tfrec.building.write.shard_rows import ShardRows
from beam_tfrec.building.write.shard_stats import RowCounts, ShardStats
from beam_tfrec.dataset.check.validation import FileToCheck
from beam_tfrec.dataset.upkeep.erased import read_erased
from beam_tfrec.dataset_format.metadata import published_if_sound
from beam_tfrec.manifest.chunks import Batch
from beam_tfrec.model import Row
from beam_tfrec.transforms import lineage
from beam_tfrec.transforms.auditing import scatter_items
from beam_tfrec.transforms.beam_types import Emitted, Group

METRICS = "beam_tfrec"


def count_rows(spec: BuildSpec, batch: Batch) -> Emitted:
    Metrics.counter(METRICS, "rows").inc(len(batch.rows) + batch.notes.skipped)
    for row in batch.rows:
        row.drop_secrets()
    skipped, choices, rows_read = list[Row](), EarlyChoices(), len(batch.rows)
    if (erased := read_erased(spec.root)).hashes:
        rule = KeyRule.of(published_if_sound(spec.root), spec.options)
        batch = Batch(exclusions.without_erased(batch.rows, erased, rule), batch.notes)
    erased_rows = rows_read - len(batch.rows)
    if spec.options.choices.are_given:
        wanted, skipped, choices = early.choose(batch.rows, spec.options)
        batch = Batch(wanted, batch.notes)
    batch.notes.findings += parted_recordings(batch.rows, spec.options)
    stamped, stats = stamp_files(spec, batch.rows), ManifestStats.of(batch)
    choices.skipped += Counter(erased=erased_rows)
    stats.choices, stats.erasures_seen = choices, {len(erased.hashes)}
    stats.add_skipped(skipped)
    stats.look_at_files(batch.rows, spec.options, functools.partial(published_if_sound, spec.root))
    blocks = key_ranges.blocks_by_hash(batch.rows, spec.options.order.seed)
    blocks += key_ranges.blocks_by_hash(skipped, spec.options.order.seed, are_skipped=True)
    stats.rows_hash = sum(hashed.rows.hash() for hashed in blocks) if stamped.is_complete else None
    if spec.options.order.partition_by:
        stats.partition_hashes = unchanged.hash_partitions(batch.rows)
    stats.has_unseen_files, stats.has_urls = stamped.has_unseen, stamped.has_urls
    yield TaggedOutput("stats", stats)
    if blocks:
        yield blocks


def list_spot_checks(spec: BuildSpec, _: BuildState, stats: KeyRangeStats) -> Emitted:
    return enumerate(spot_check.in_tasks(stats.spot_checks, spec.options))


def check_code_version(
    spec: BuildSpec, group: Group[int, list[SpotCheck]], state: BuildState
) -> Emitted:
    for checks in group[1]:
        if difference := spot_check.first_difference(checks, spec, state):
            yield difference


def refuse_stale_records(spec: BuildSpec, state: BuildState, differences: Iterable[str]) -> Emitted:
    spot_check.refuse_stale_records(differences, spec, state)
    yield state


def sort_key_range(group: Group[KeyRange, RowBlock[PlannedRecord]]) -> Emitted:
    key_range, stats = group[0], KeyRangeStats()
    yield key_range, key_ranges.sort_key_range(key_range, unpacked(group[1]), stats)
    yield TaggedOutput("stats", stats)


def find_leaks(group: Group[int, RowBlock[Membership]]) -> Emitted:
    yield leaks.find_leaks(group[1])


def make_plan(
    spec: BuildSpec, state: BuildState, stats: KeyRangeStats, split_leaks: Leaks | None = None
) -> Emitted:
    yield shard_plan.make_plan(spec, state, stats, split_leaks or Leaks())


def cut_key_range(sorted_range: tuple[KeyRange, list[SortedRecords]], plan: Plan) -> Emitted:
    return shard_plan.cut_key_range(*sorted_range, plan)


def list_carried_over(plan: Plan) -> Emitted:
    return ((shard, ShardSlice(0, [])) for shard in plan.carried_over)


def write_shard(
    spec: BuildSpec, group: Group[ShardId, ShardSlice], state: BuildState, plan: Plan
) -> Emitted:
    rows = ShardRows(spec, state, plan, *group, making.made_again)
    if spec.options.running.dry_run:
        stats = shard.shard_field_counts(rows)
    else:
        written, stats = shard.build_shard(rows)
        yield written
        _update_metrics(stats, written.files)
    yield TaggedOutput("counts", stats.counts)
    for keyed in leaks.scatter_memberships(stats.images, state.image_range_count(plan.records)):
        yield TaggedOutput("images", keyed)
    for items in scatter_items(stats.audited, bucket_count(plan.records)):
        yield TaggedOutput("audited", items)


def count_audit_buckets(plan: Plan) -> Emitted:
    yield bucket_count(plan.records)


def _update_metrics(stats: ShardStats, files: ShardFiles) -> None:
    """Updates Beam's metrics, for dashboards only: a runner may count a retried shard twice."""
    counts = {f"rejected_{reason}": count for reason, count in stats.counts.reasons.items()}
    counts |= {"decoded": stats.counts.decoded, "reused": stats.counts.reused}
    counts |= {"bytes_read": stats.bytes_read, "bytes_written": files.size}
    for name, count in counts.items():
        Metrics.counter(METRICS, name).inc(count)
    Metrics.distribution(METRICS, "shard_bytes").update(files.size)
    decode_time = Metrics.distribution(METRICS, "decode_microseconds")
    for micros in stats.decode_micros:
        decode_time.update(micros)


def report_dry_run(spec: BuildSpec, plan: Plan, state: BuildState, counts: RowCounts) -> Emitted:
    spec.save_report(report := decision.dry_run_report(spec, state, plan, counts))
    yield report


def list_shards(spec: BuildSpec, pending: PendingVersion) -> Emitted:
    lineage.report_sinks(spec.root)
    return enumerate(shards_to_verify(spec, pending))


def validate_shard(staged: tuple[FileToCheck, ShardFiles], state: BuildState) -> Emitted:
    yield verify_shard(state, *staged)
