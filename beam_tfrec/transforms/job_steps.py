"""The steps of the graph in `job`. Each is a thin shell over a plain function of `building`."""

import functools
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from apache_beam.metrics import Metrics
from apache_beam.pvalue import TaggedOutput

from beam_tfrec.auditing.grouping import Found, bucket_count
from beam_tfrec.building import state as starting
from beam_tfrec.building.choose import early, exclusions, late, limits
from beam_tfrec.building.choose.early import EarlyChoices
from beam_tfrec.building.choose.limits import KindCounts, Quota
from beam_tfrec.building.packs import Pack, scatter, unpacked
from beam_tfrec.building.parts import making, spot_check
from beam_tfrec.building.plan import buckets, leaks, shard_plan, sources, stratify
from beam_tfrec.building.plan.buckets import (
    Bucket,
    BucketStats,
    HashedRows,
    PlannedRecord,
    SortedRecords,
    TakenKey,
)
from beam_tfrec.building.plan.leaks import Leaks, Membership
from beam_tfrec.building.plan.resolve import Resolver
from beam_tfrec.building.plan.shard_plan import Plan, ShardId, ShardPiece
from beam_tfrec.building.plan.stratify import Member, Quotas, Stratifier, UnitCounts
from beam_tfrec.building.publish import commit, decision
from beam_tfrec.building.publish.pending import PendingVersion
from beam_tfrec.building.publish.verification import VerifiedShard, shards_to_verify, verify_shard
from beam_tfrec.building.reuse import earlier_entries, unchanged
from beam_tfrec.building.reuse.earlier_entries import PreviousEntry
from beam_tfrec.building.reuse.shard_files import ShardFiles
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.state import BuildState
from beam_tfrec.building.survey.file_stamps import stamp_files
from beam_tfrec.building.survey.keys import KeyRule
from beam_tfrec.building.survey.manifest_stats import ManifestStats
from beam_tfrec.building.survey.recordings import parted_recordings
from beam_tfrec.building.write import downloads, shard
from beam_tfrec.building.write.shard import WrittenShard
from beam_tfrec.building.write.shard_rows import ShardRows
from beam_tfrec.building.write.shard_stats import RowCounts, ShardStats
from beam_tfrec.dataset.check.validation import FileToCheck
from beam_tfrec.dataset.upkeep import drawn_splits
from beam_tfrec.dataset.upkeep.drawn_splits import Drawn
from beam_tfrec.dataset.upkeep.erased import read_erased
from beam_tfrec.dataset_format.metadata import published_if_sound
from beam_tfrec.dataset_format.order import bucket_of, order_hash
from beam_tfrec.manifest.parts import Batch
from beam_tfrec.model import Row
from beam_tfrec.transforms.auditing import scatter_items
from beam_tfrec.transforms.beam_types import Emitted, Group

METRICS = "beam_tfrec"


class Arrival(NamedTuple):
    """What reaches a bucket: new rows, earlier entries, or keys: taken or drawn."""

    rows: Pack[Row] | None = None
    previous: Pack[PreviousEntry] | None = None
    taken: Pack[TakenKey] | None = None
    drawn: Pack[Drawn] | None = None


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
    packs = buckets.pack_by_hash(batch.rows, spec.options.order.seed)
    packs += buckets.pack_by_hash(skipped, spec.options.order.seed, are_skipped=True)
    stats.rows_hash = sum(it.rows.hash() for it in packs) if stamped.is_complete else None
    if spec.options.order.partition_by:
        stats.partition_hashes = unchanged.hash_partitions(batch.rows)
    stats.has_unseen_files = stamped.has_unseen
    yield TaggedOutput("stats", stats)
    if packs:
        yield packs


def open_build(spec: BuildSpec, _: bytes, stats: ManifestStats) -> Emitted:
    yield starting.open_build(spec, stats)


def list_earlier(state: BuildState) -> Emitted:
    return (
        (number, number)
        for number in range(len(state.earlier))
        if number not in state.untouched_shards
    )


def scatter_previous(spec: BuildSpec, number: int, state: BuildState) -> Emitted:
    state.keep_lock()
    files = state.earlier[number]
    entries = earlier_entries.entries_of(files)
    for bucket, pack in earlier_entries.scatter_entries(
        number, files, entries, spec.options, state.buckets
    ):
        yield bucket, Arrival(previous=pack)
    if state.previous and len(state.previous.metadata.splits) > 1:
        for keyed in leaks.scatter_memberships(
            earlier_entries.images_in(files, entries), state.buckets
        ):
            yield TaggedOutput("images", keyed)


def list_drawn(state: BuildState) -> Emitted:
    return enumerate(() if state.unchanged.report else state.draw.files)


def scatter_drawn(spec: BuildSpec, file: str, state: BuildState) -> Emitted:
    drawn, seed = drawn_splits.load(spec.root, file), spec.options.order.seed
    keyed = ((order_hash(it.owner, seed), it) for it in drawn if isinstance(it.owner, str))
    for bucket, pack in scatter((bucket_of(hashed, state.buckets), it) for hashed, it in keyed):
        yield bucket, Arrival(drawn=pack)
    groups = (it for it in drawn if isinstance(it.owner, int))
    for by_owner in stratify.scatter_by_owner(groups, state.buckets):
        yield TaggedOutput("groups", by_owner)


def scatter_rows(spec: BuildSpec, packs: list[HashedRows], state: BuildState) -> Emitted:
    if state.unchanged.report:
        return
    state.keep_lock()
    if not (spec.options.order.stratify or spec.options.choices.exclude or state.new_choices):
        # Only these need to meet the rows that are left out.
        packs = [pack for pack in packs if not pack.are_skipped]
    seed, rule = spec.options.order.seed, state.key_rule(spec.options)
    packs, taken = buckets.without_untouched(packs, seed, rule, state.unchanged.partitions)
    for bucket, pack in buckets.scatter_by_key(packs, seed, state.buckets):
        yield bucket, Arrival(rows=pack)
    for bucket, keys in buckets.scatter_keys(taken, seed, state.buckets):
        yield bucket, Arrival(taken=keys)


def resolve_bucket(spec: BuildSpec, group: Group[int, Arrival], state: BuildState) -> Emitted:
    state.keep_lock()
    bucket, arrivals = group[0], list(group[1])
    resolver = Resolver(state.setup(spec), state.draw)
    records = resolver.resolve(
        unpacked(it.rows for it in arrivals if it.rows),
        unpacked(it.previous for it in arrivals if it.previous),
        unpacked(it.drawn for it in arrivals if it.drawn),
    )
    drawn_splits.save(state.lock, f"keys-{bucket}", resolver.remembered)
    resolver.check_taken(records, unpacked(it.taken for it in arrivals if it.taken))
    if spec.folds_sources:
        yield from sources.scatter_by_source(records, state.buckets)
    else:
        yield from _resolved(spec, state, bucket, records, resolver.stats)
    yield TaggedOutput("stats", resolver.stats)
    for keyed in leaks.scatter_memberships(resolver.memberships, state.buckets):
        yield TaggedOutput("members", keyed)


def fold_sources(
    spec: BuildSpec, group: Group[int, Pack[PlannedRecord]], state: BuildState
) -> Emitted:
    stats = BucketStats()
    yield from _resolved(spec, state, group[0], sources.fold(unpacked(group[1])), stats)
    yield TaggedOutput("stats", stats)


def _resolved(
    spec: BuildSpec,
    state: BuildState,
    bucket: int,
    records: list[PlannedRecord],
    stats: BucketStats,
) -> Emitted:
    if spec.options.order.stratify:
        return stratify.scatter_by_owner(records, state.buckets)
    return _with_splits(spec, state, bucket, records, stats)


def _with_splits(
    spec: BuildSpec,
    state: BuildState,
    bucket: int,
    records: list[PlannedRecord],
    stats: BucketStats,
) -> Emitted:
    """Only now are rows chosen by their splits, so that no choice can move one."""
    if spec.options.choices.are_given:
        records = late.choose(records, state.setup(spec), stats)
    if spec.options.choices.has_limits:
        return limits.scatter_by_choice(records, state.buckets)
    return _chosen(spec, state, bucket, records, stats)


def _chosen(
    spec: BuildSpec,
    state: BuildState,
    bucket: int,
    records: list[PlannedRecord],
    stats: BucketStats,
) -> Emitted:
    if spec.folds_sources:
        records = sources.unfold(records)
    if spec.options.model.code_version and state.lock:
        stats.spot_checks = spot_check.candidates(records, state.lock.run, spec.options)
    downloads.download_for(records, bucket, spec, state)
    if not spec.options.makes_parts:
        stats.count(records)
    if buckets.needs_reordering(spec):
        return buckets.scatter_by_order(records, state.buckets)
    return [(bucket, buckets.sort_bucket(bucket, records, stats))]


def count_units(spec: BuildSpec, group: Group[int, Pack[Member]], state: BuildState) -> Emitted:
    yield Stratifier(state.setup(spec)).count(group[0], list(unpacked(group[1])))


def share_out(spec: BuildSpec, state: BuildState, counts: UnitCounts) -> Emitted:
    yield Stratifier(state.setup(spec)).quotas(counts)


def assign_splits(
    spec: BuildSpec, group: Group[int, Pack[Member]], state: BuildState, quotas: Quotas
) -> Emitted:
    state.keep_lock()
    bucket, members = group[0], list(unpacked(group[1]))
    Stratifier(state.setup(spec)).assign(members, quotas[bucket])
    drawn_splits.save(state.lock, f"dealt-{bucket}", stratify.remembered(members))
    records = stratify.records_among(members)
    owned = (
        membership
        for record in records
        if not record.row.skipped_by
        for membership in leaks.memberships_of(record.row, record.split)
    )
    for keyed in leaks.scatter_memberships(owned, state.buckets):
        yield TaggedOutput("members", keyed)
    yield from _with_splits(spec, state, bucket, records, stats := BucketStats())
    yield TaggedOutput("stats", stats)


def count_kinds(
    spec: BuildSpec, group: Group[int, Pack[PlannedRecord]], state: BuildState
) -> Emitted:
    yield limits.count(group[0], unpacked(group[1]), state.setup(spec))


def share_limits(spec: BuildSpec, _: BuildState, counts: KindCounts) -> Emitted:
    yield limits.quotas(counts, spec.options.choices)


def apply_limits(
    spec: BuildSpec,
    group: Group[int, Pack[PlannedRecord]],
    state: BuildState,
    quotas: dict[int, Quota],
) -> Emitted:
    state.keep_lock()
    bucket, stats = group[0], BucketStats()
    records = limits.choose(unpacked(group[1]), quotas[bucket], state.setup(spec), stats)
    yield from _chosen(spec, state, bucket, records, stats)
    yield TaggedOutput("stats", stats)


def check_code_version(spec: BuildSpec, state: BuildState, stats: BucketStats) -> Emitted:
    spot_check.refuse_stale_records(stats.spot_checks, spec, state)
    yield state


def sort_bucket(group: Group[Bucket, Pack[PlannedRecord]]) -> Emitted:
    bucket, stats = group[0], BucketStats()
    yield bucket, buckets.sort_bucket(bucket, unpacked(group[1]), stats)
    yield TaggedOutput("stats", stats)


def find_leaks(group: Group[int, Pack[Membership]]) -> Emitted:
    yield leaks.find_leaks(group[1])


def make_plan(
    spec: BuildSpec, state: BuildState, stats: BucketStats, split_leaks: Leaks | None = None
) -> Emitted:
    yield shard_plan.make_plan(spec, state, stats, split_leaks or Leaks())


def cut_bucket(bucket: tuple[Bucket, list[SortedRecords]], plan: Plan) -> Emitted:
    return shard_plan.cut_bucket(*bucket, plan)


def list_carried_over(plan: Plan) -> Emitted:
    return ((shard, ShardPiece(0, [])) for shard in plan.carried_over)


def write_shard(
    spec: BuildSpec, group: Group[ShardId, ShardPiece], state: BuildState, plan: Plan
) -> Emitted:
    rows = ShardRows(spec, state, plan, *group, making.made_again)
    if spec.options.running.dry_run:
        stats = shard.survey_shard(rows)
    else:
        written, stats = shard.build_shard(rows)
        yield written
        _update_metrics(stats, written.files)
    yield TaggedOutput("counts", stats.counts)
    for keyed in leaks.scatter_memberships(stats.images, state.image_buckets(plan.records)):
        yield TaggedOutput("images", keyed)
    for items in scatter_items(stats.audited, bucket_count(plan.records)):
        yield TaggedOutput("audited", items)


def count_audit_buckets(plan: Plan) -> Emitted:
    yield bucket_count(plan.records)


def _update_metrics(stats: ShardStats, files: ShardFiles) -> None:
    """For dashboards only: a runner may count a retried shard twice."""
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


def decide(
    spec: BuildSpec,
    plan: Plan,
    state: BuildState,
    counts: RowCounts,
    written: Iterable[WrittenShard],
    images: Leaks,
    audited: Found | None = None,
) -> Emitted:
    yield decision.decide(spec, state, plan, counts, written, images, audited)


def list_shards(spec: BuildSpec, pending: PendingVersion) -> Emitted:
    return enumerate(shards_to_verify(spec, pending))


def validate_shard(staged: tuple[FileToCheck, ShardFiles], state: BuildState) -> Emitted:
    yield verify_shard(state, *staged)


def publish(
    spec: BuildSpec, pending: PendingVersion, state: BuildState, verified: Iterable[VerifiedShard]
) -> Emitted:
    yield commit.publish(spec, state, pending, verified)
