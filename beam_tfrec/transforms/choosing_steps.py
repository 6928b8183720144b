"""The steps that join rows to their earlier entries, give them splits, and choose among them."""

from typing import NamedTuple

from apache_beam.pvalue import TaggedOutput

from beam_tfrec.building.choose import late, limits
from beam_tfrec.building.choose.limits import KindCounts, Quota
from beam_tfrec.building.derived import spot_check
from beam_tfrec.building.plan import key_ranges, leaks, sources, stratify, task_size
from beam_tfrec.building.plan.key_ranges import (
    HashedRows,
    KeyRangeStats,
    PlannedRecord,
    TakenKey,
)
from beam_tfrec.building.plan.resolve import Resolver
from beam_tfrec.building.plan.stratify import Member, Quotas, Stratifier, UnitCounts
from beam_tfrec.building.reuse import earlier_entries
from beam_tfrec.building.reuse.earlier_entries import PreviousEntry
from beam_tfrec.building.row_blocks import RowBlock, scatter, unpacked
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.state import BuildState
from beam_tfrec.building.write import downloads
from beam_tfrec.dataset.upkeep import assigned_splits
from beam_tfrec.dataset.upkeep.assigned_splits import SplitAssignment
from beam_tfrec.dataset_format.order import order_hash, range_of
from beam_tfrec.model import Row
from beam_tfrec.model.accumulator import Accumulator
from beam_tfrec.transforms.beam_types import Emitted, Group
from beam_tfrec.transforms.encodable import encodable
from beam_tfrec.transforms.steps import Step


class Arrival(NamedTuple):
    """What reaches a key range: new rows, earlier entries, taken keys or assignments."""

    rows: RowBlock[Row] | None = None
    previous: RowBlock[PreviousEntry] | None = None
    taken: RowBlock[TakenKey] | None = None
    assignments: RowBlock[SplitAssignment] | None = None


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
    for key_range, block in earlier_entries.scatter_entries(
        number, files, entries, spec.options, state.range_count
    ):
        yield key_range, Arrival(previous=block)
    if state.previous and len(state.previous.metadata.splits) > 1:
        for keyed in leaks.scatter_memberships(
            earlier_entries.images_in(files, entries), state.range_count
        ):
            yield TaggedOutput("images", keyed)


def list_assignments(state: BuildState) -> Emitted:
    return enumerate(() if state.unchanged.report else state.assignment_rule.files)


def scatter_assignments(spec: BuildSpec, file: str, state: BuildState) -> Emitted:
    assignments, seed = assigned_splits.load(spec.root, file), spec.options.order.seed
    keyed = (
        (order_hash(assignment.owner, seed), assignment)
        for assignment in assignments
        if isinstance(assignment.owner, str)
    )
    for key_range, block in scatter(
        (range_of(hashed, state.range_count), assignment) for hashed, assignment in keyed
    ):
        yield key_range, Arrival(assignments=block)
    groups = (assignment for assignment in assignments if isinstance(assignment.owner, int))
    for by_owner in stratify.scatter_by_owner(groups, state.range_count):
        yield TaggedOutput("groups", by_owner)


def scatter_rows(spec: BuildSpec, blocks: list[HashedRows], state: BuildState) -> Emitted:
    if state.unchanged.report:
        return
    state.keep_lock()
    if not (spec.options.order.stratify or spec.options.choices.exclude or state.new_choices):
        # Only these need to meet the rows that are left out.
        blocks = [block for block in blocks if not block.are_skipped]
    seed, rule = spec.options.order.seed, state.key_rule(spec.options)
    blocks, taken = key_ranges.without_untouched(blocks, seed, rule, state.unchanged.partitions)
    for key_range, block in key_ranges.scatter_by_key(blocks, seed, state.range_count):
        yield key_range, Arrival(rows=block)
    for key_range, keys in key_ranges.scatter_keys(taken, seed, state.range_count):
        yield key_range, Arrival(taken=keys)


def resolve_key_range(spec: BuildSpec, group: Group[int, Arrival], state: BuildState) -> Emitted:
    state.keep_lock()
    key_range, arrivals = group[0], list(group[1])
    resolver = Resolver(state.record_spec(spec), state.assignment_rule)
    records = resolver.resolve(
        unpacked(arrival.rows for arrival in arrivals if arrival.rows),
        unpacked(arrival.previous for arrival in arrivals if arrival.previous),
        unpacked(arrival.assignments for arrival in arrivals if arrival.assignments),
    )
    assigned_splits.save(state.lock, f"keys-{key_range}", resolver.remembered)
    resolver.check_taken(records, unpacked(arrival.taken for arrival in arrivals if arrival.taken))
    if spec.folds_sources:
        yield from sources.scatter_by_source(records, state.range_count)
    else:
        yield from _resolved(spec, state, key_range, records, resolver.stats)
    yield TaggedOutput("stats", resolver.stats)
    for keyed in leaks.scatter_memberships(resolver.memberships, state.range_count):
        yield TaggedOutput("members", keyed)


def fold_sources(
    spec: BuildSpec, group: Group[int, RowBlock[PlannedRecord]], state: BuildState
) -> Emitted:
    stats = KeyRangeStats()
    yield from _resolved(spec, state, group[0], sources.fold(unpacked(group[1])), stats)
    yield TaggedOutput("stats", stats)


def _resolved(
    spec: BuildSpec,
    state: BuildState,
    key_range: int,
    records: list[PlannedRecord],
    stats: KeyRangeStats,
) -> Emitted:
    if spec.options.order.stratify:
        return stratify.scatter_by_owner(records, state.range_count)
    return _with_splits(spec, state, key_range, records, stats)


def _with_splits(
    spec: BuildSpec,
    state: BuildState,
    key_range: int,
    records: list[PlannedRecord],
    stats: KeyRangeStats,
) -> Emitted:
    """Only now are rows chosen by their splits, so that no choice can move one."""
    if spec.options.choices.are_given:
        records = late.choose(records, state.record_spec(spec), stats)
    if spec.options.choices.has_limits:
        return limits.scatter_by_choice(records, state.range_count)
    return _chosen(spec, state, key_range, records, stats)


def _chosen(
    spec: BuildSpec,
    state: BuildState,
    key_range: int,
    records: list[PlannedRecord],
    stats: KeyRangeStats,
) -> Emitted:
    if spec.folds_sources:
        records = sources.unfold(records)
    if spec.options.model.code_version and state.lock:
        stats.spot_checks = spot_check.candidates(records, state.lock.run, spec.options)
    downloads.download_for(records, key_range, spec, state)
    if spec.may_have_small_tasks:
        task_size.mark_new(records, spec.options, stats)
    if not spec.options.makes_records_early:
        stats.count(records)
    if key_ranges.needs_reordering(spec):
        return key_ranges.scatter_by_order(records, state.range_count)
    return [(key_range, key_ranges.sort_key_range(key_range, records, stats))]


def count_units(spec: BuildSpec, group: Group[int, RowBlock[Member]], state: BuildState) -> Emitted:
    yield Stratifier(state.record_spec(spec)).count(group[0], list(unpacked(group[1])))


def share_out(spec: BuildSpec, state: BuildState, counts: UnitCounts) -> Emitted:
    yield encodable(Stratifier(state.record_spec(spec)).quotas(counts))


def assign_splits(
    spec: BuildSpec, group: Group[int, RowBlock[Member]], state: BuildState, quotas: Quotas
) -> Emitted:
    state.keep_lock()
    key_range, members = group[0], list(unpacked(group[1]))
    Stratifier(state.record_spec(spec)).assign(members, quotas[key_range])
    assigned_splits.save(state.lock, f"dealt-{key_range}", stratify.remembered(members))
    records = stratify.records_among(members)
    owned = (
        membership
        for record in records
        if not record.row.skipped_by
        for membership in leaks.memberships_of(record.row, record.split)
    )
    for keyed in leaks.scatter_memberships(owned, state.range_count):
        yield TaggedOutput("members", keyed)
    yield from _with_splits(spec, state, key_range, records, stats := KeyRangeStats())
    yield TaggedOutput("stats", stats)


def count_kinds(
    spec: BuildSpec, group: Group[int, RowBlock[PlannedRecord]], state: BuildState
) -> Emitted:
    yield limits.count(group[0], unpacked(group[1]), state.record_spec(spec))


def share_limits(spec: BuildSpec, _: BuildState, counts: KindCounts) -> Emitted:
    yield encodable(limits.quotas(counts, spec.options.choices))


def apply_limits(
    spec: BuildSpec,
    group: Group[int, RowBlock[PlannedRecord]],
    state: BuildState,
    quotas: dict[int, Quota],
) -> Emitted:
    state.keep_lock()
    key_range, stats = group[0], KeyRangeStats()
    records = limits.choose(unpacked(group[1]), quotas[key_range], state.record_spec(spec), stats)
    yield from _chosen(spec, state, key_range, records, stats)
    yield TaggedOutput("stats", stats)


class QuotaSteps(NamedTuple):
    """A rule that needs the counts of all key ranges before it can act on any one of them."""

    group_label: str
    """The label of the shuffle that brings each key range's records together."""
    count_key_range: Step
    """Counts one key range's records, in an accumulator of the type `counts`."""
    counts: type[Accumulator]
    share_out: Step
    """Turns the merged counts into a quota for each key range."""
    apply: Step
    """Holds one key range to its quota. It emits the records, and the outputs in `tags`."""
    tags: tuple[str, ...]


STRATIFY = QuotaSteps(
    group_label="GroupUnits",
    count_key_range=count_units,
    counts=UnitCounts,
    share_out=share_out,
    apply=assign_splits,
    tags=("stats", "members"),
)
"""The steps of --stratify. Their `members` say which split each group went to."""

LIMIT = QuotaSteps(
    group_label="GroupChoices",
    count_key_range=count_kinds,
    counts=KindCounts,
    share_out=share_limits,
    apply=apply_limits,
    tags=("stats",),
)
"""The steps of --max-per-class and --sample."""
