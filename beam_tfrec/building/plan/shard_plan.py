"""Chooses the number of shards, and cuts the order into that many nearly equal ranges."""

import functools
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from beam_tfrec import events, storage
from beam_tfrec.building import findings
from beam_tfrec.building.choose import exclusions
from beam_tfrec.building.plan import cost, task_size
from beam_tfrec.building.plan.cost import RowCost
from beam_tfrec.building.plan.kept_splits import REDRAW
from beam_tfrec.building.plan.key_ranges import (
    KeyRange,
    KeyRangeStats,
    MadeRecord,
    PlannedRecord,
    ShardGroup,
    SortedRecords,
)
from beam_tfrec.building.plan.leaks import Leaks
from beam_tfrec.building.plan.record_sizes import RecordSizes, record_sizes
from beam_tfrec.building.reuse.shard_files import ShardFiles
from beam_tfrec.building.row_blocks import RowBlock, scatter
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.state import BuildState, first_report
from beam_tfrec.building.write.record_maker import RecordMaker
from beam_tfrec.dataset.upkeep.erased import read_erased
from beam_tfrec.dataset_format import layout
from beam_tfrec.errors import quoted
from beam_tfrec.limits import MAX_SHARDS
from beam_tfrec.model import Finding
from beam_tfrec.model.text import counted
from beam_tfrec.options import Options
from beam_tfrec.options.groups import OrderOptions
from beam_tfrec.reports import spell_bytes

DEFAULT_SHARD_BYTES = 128_000_000
_MOST_ROWS_IN_A_SHARD = 100_000
_FEWEST_ROWS_IN_A_SHARD = 128
_SHARDS_OF_A_SMALL_JOB = 16
_MANY_SHARDS = 32
_TINY_SHARD_BYTES = 1_000_000
_BLOATED = 4


ShardId = tuple[str, int]
"""A split and a number. A plain tuple, since runners group by its encoded bytes."""


class ShardSlice(NamedTuple):
    """The records that one key range gives to a shard."""

    key_range: KeyRange
    blocks: list[RowBlock[PlannedRecord]]
    number: int = 0
    """Its place among the slices of that key range and shard, if small tasks have divided them."""


class ShardGroupPlan(NamedTuple):
    """How many records and shards one shard group has."""

    records: int
    shards: int
    first: int
    """The number of its first shard within the split."""


@dataclass(frozen=True)
class Plan:
    """The shards of a build, and where each key range's records go in them."""

    starts: dict[KeyRange, dict[ShardGroup, int]] = field(default_factory=dict)
    """For each key range and shard group, how many of the group's records come before the range."""
    shard_groups: dict[ShardGroup, ShardGroupPlan] = field(default_factory=dict)
    shards: dict[str, int] = field(default_factory=dict)
    """The number of shards in each split."""
    partitions: dict[str, list[str]] = field(default_factory=dict)
    """Under --partition-by, the partition of each shard of a split."""
    record_bytes: int = 0
    """The mean size of the sampled records, or 0."""
    rows: int = 0
    records_in_a_task: int = 0
    """The number of new records that one small task makes, or 0 if the shards make their own."""
    duplicates: int = 0
    warnings: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    carried_over: dict[ShardId, int] = field(default_factory=dict)
    """The shards of untouched partitions, each with its index among the earlier shards."""
    skipped: Counter[str] = field(default_factory=Counter)
    chosen_out: int = 0
    """The published records that go only by choices which the last version did not have."""
    row_cost: RowCost = field(default_factory=RowCost)
    """The cost of making a row's records. It is measured only in a dry run."""
    made_samples: dict[str, MadeRecord] = field(default_factory=dict)
    """The sampled records that small tasks need not make again, by key."""

    @functools.cached_property
    def records(self) -> int:
        return sum(shard_group.records for shard_group in self.shard_groups.values())

    def shard_of(self, shard_group: ShardGroup, rank: int) -> ShardId:
        records, shards, first = self.shard_groups[shard_group]
        return shard_group[0], first + rank * shards // records


def make_plan(spec: BuildSpec, state: BuildState, range_stats: KeyRangeStats, leaks: Leaks) -> Plan:
    if state.unchanged.report:
        return Plan()
    _refuse_contradictions(spec, state, range_stats, leaks)
    starts, totals, options = {}, Counter[ShardGroup](), spec.options
    unmatched = exclusions.unmatched(
        options,
        range_stats.excluded_keys + read_erased(spec.root).as_bytes(),
        range_stats.absent_derived,
        range_stats.absent_derived_keys,
    )
    # A list that the last version had too may name only rows that have since been deleted.
    if unmatched.are_all and not (state.previous and "exclude" in state.previous.metadata.options):
        spec.refuse(first_report(state.stats), findings.about_unmatched(unmatched), state.lock)
    for key_range, counts in sorted(range_stats.counts.items()):
        starts[key_range] = {shard_group: totals[shard_group] for shard_group in counts}
        totals.update(counts)
    sizes = record_sizes(range_stats, RecordMaker(state.record_spec(spec)))
    kept = _untouched_shard_groups(state)
    if kept:
        sizes = _with_untouched(
            sizes, totals, [state.earlier[number] for number in state.untouched_shards]
        )
        totals.update(
            {
                shard_group: sum(state.earlier[number].records for number in kept[shard_group])
                for shard_group in kept
            }
        )
    if not totals:
        why = "All rows were skipped, which leaves nothing to publish."
        spec.refuse(first_report(state.stats), why, state.lock)
    shard_groups, shards, partitions = {}, Counter[str](), defaultdict[str, list[str]](list)
    carried_over: dict[ShardId, int] = {}
    for shard_group, records in sorted(totals.items()):
        (split, partition), earlier = shard_group, kept.get(shard_group, [])
        size = sizes.by_partition.get(partition, 0)
        count = len(earlier) or shard_count(records, size, options.order)
        carried_over |= {
            (split, number): index for number, index in enumerate(earlier, shards[split])
        }
        shard_groups[shard_group] = ShardGroupPlan(records, count, shards[split])
        shards[split] += count
        if options.order.partition_by:
            partitions[split] += [partition] * count
    if max(shards.values()) > MAX_SHARDS:
        why = (
            f"A split would have over {MAX_SHARDS:,} shards. Give --partition-by a coarser column."
        )
        spec.refuse(first_report(state.stats), why, state.lock)
    warnings = list(_advice(options, state, sizes, totals, shards.total()))
    in_a_shard = {name: -(-group.records // group.shards) for name, group in shard_groups.items()}
    in_a_task = task_size.records_in_a_task(spec, range_stats, in_a_shard)
    _announce(spec, state, range_stats.rows, shards.total(), warnings)
    if in_a_task:
        events.emit(events.Phase("Making records", task_size.records_to_make(range_stats)))
    else:
        events.emit(
            events.Phase("Writing" if state.lock else "Looking for the files", range_stats.rows)
        )
    collapsed = findings.of_collapsed_rows(
        range_stats.unlike_duplicates, range_stats.unlike_keys, first_report(state.stats)
    )
    return Plan(
        starts,
        shard_groups,
        dict(shards),
        dict(partitions),
        sizes.mean,
        range_stats.rows,
        in_a_task,
        range_stats.duplicates,
        warnings,
        [*collapsed, *findings.of_exclusions(unmatched), *findings.of_parted_sources(leaks)],
        carried_over,
        range_stats.skipped,
        sum(
            count
            for causes, count in range_stats.unpublished.items()
            if {*causes} <= state.new_choices
        ),
        _row_cost(spec, state, range_stats),
        task_size.made_samples(range_stats),
    )


def _row_cost(spec: BuildSpec, state: BuildState, range_stats: KeyRangeStats) -> RowCost:
    if not spec.options.running.dry_run:
        return RowCost()
    samples = (record for _, listed in sorted(range_stats.samples.items()) for record in listed)
    return cost.measure(samples, RecordMaker(state.record_spec(spec)))


def _untouched_shard_groups(state: BuildState) -> dict[ShardGroup, list[int]]:
    shard_groups: dict[ShardGroup, list[int]] = defaultdict(list)
    for partition, numbers in state.unchanged.partitions.items():
        for number in numbers:
            shard_groups[state.earlier[number].split or "", partition].append(number)
    return dict(shard_groups)


def _with_untouched(
    sizes: RecordSizes, totals: Counter[ShardGroup], untouched: list[ShardFiles]
) -> RecordSizes:
    size = sizes.mean * totals.total() + sum(files.size for files in untouched)
    return sizes._replace(mean=size // (totals.total() + sum(files.records for files in untouched)))


def _advice(
    options: Options,
    state: BuildState,
    sizes: RecordSizes,
    totals: Counter[ShardGroup],
    shards: int,
) -> Iterator[str]:
    size, is_raw = sizes.mean * totals.total(), state.inferred_spec.schema.image_encoding == "raw"
    if sizes.growth >= _BLOATED and is_raw:
        yield (
            f"Raw pixels will take about {spell_bytes(size)}, {sizes.growth:.0f} times the size of "
            "their files. --image-encoding original keeps them small."
        )
    if options.order.partition_by and shards >= _MANY_SHARDS and size < shards * _TINY_SHARD_BYTES:
        yield (
            f"{len({partition for _, partition in totals}):,} partitions make {shards:,} tiny "
            f"shards, of about {spell_bytes(size / shards)} each, which are slow to read. Give "
            "--partition-by a coarser column, such as the month in place of the day."
        )


def _announce(
    spec: BuildSpec, state: BuildState, rows: int, shards: int, warnings: list[str]
) -> None:
    for warning in warnings:
        events.emit(events.Notice(warning))
    if state.lock and spec.local_workers is None:
        state.lock.confirm()
        news = {"launch": spec.launcher.id, "run": state.lock.run, "rows": rows, "shards": shards}
        news["warnings"] = state.stats.notes.warnings + warnings
        storage.write(spec.path(layout.PROGRESS), json.dumps(news).encode())


def _refuse_contradictions(
    spec: BuildSpec, state: BuildState, range_stats: KeyRangeStats, leaks: Leaks
) -> None:
    if range_stats.conflicts:
        listed = "".join(f"\n  {example}" for example in range_stats.conflict_examples)
        option = "--group-by" if spec.options.kinds.group_by else "--key-column"
        merging = ""
        if spec.options.guards.duplicates != "merge" and option == "--key-column":
            merging = (
                "If an image has several labels or values, --duplicates merge makes one record "
                "with lists. "
            )
        some_rows = counted(range_stats.conflicts, "row[s] [disagrees|disagree]")
        spec.refuse(
            first_report(state.stats),
            f"{some_rows} with another row that has the same key. "
            f"{merging}Where one is wrong, correct or remove it, or choose another {option}."
            f"{listed}",
            state.lock,
        )
    if state.previous and (why := range_stats.keys.why_refused(state.previous.metadata)):
        spec.refuse(first_report(state.stats), why, state.lock)
    listed = "".join(f"\n  {quoted(value)}: {rows}." for rows, value in leaks.examples)
    if range_stats.moved_rows or (leaks.count and set(state.stats.splits) == {None}):
        listed = "".join(f"\n  {row}" for row in range_stats.moved_rows) or listed
        spec.refuse(
            first_report(state.stats),
            "Rows keep the splits in which they were published, but some now have a value of "
            f"--split-by that belongs to another split, or is written in two ways, as 17 and "
            f"17.0 are. Correct those rows, or remove them. {REDRAW}{listed}",
            state.lock,
        )
    if leaks.count:
        some_values = counted(leaks.count, "value[s] of --split-by [is|are]")
        spec.refuse(
            first_report(state.stats),
            f"The given splits leak: {some_values} in two splits. "
            f"Correct them, or assign splits anew with --splits and --split-column none.{listed}",
            state.lock,
        )


def shard_count(records: int, record_bytes: int, order: OrderOptions) -> int:
    """Returns the number of shards. It never depends on the machine, so neither do the shards."""
    if order.num_shards:
        wanted = order.num_shards
    elif order.shard_size:
        wanted = math.ceil(records * record_bytes / order.shard_size)
    elif order.partition_by:
        by_size = math.ceil(records * record_bytes / DEFAULT_SHARD_BYTES)
        wanted = max(by_size, math.ceil(records / _MOST_ROWS_IN_A_SHARD))
    else:
        wanted = max(
            math.ceil(records * record_bytes / DEFAULT_SHARD_BYTES),
            math.ceil(records / _MOST_ROWS_IN_A_SHARD),
            min(_SHARDS_OF_A_SMALL_JOB, records // _FEWEST_ROWS_IN_A_SHARD),
        )
        # Such counts divide evenly among workers, and stay the same as a dataset grows a little.
        wanted = 1 << (wanted - 1).bit_length() if wanted < 8 else -(-wanted // 8) * 8
    return max(1, min(wanted, records, MAX_SHARDS))


def cut_key_range(
    key_range: KeyRange, runs: list[SortedRecords], plan: Plan
) -> Iterator[tuple[ShardId, ShardSlice]]:
    """Cuts a sorted key range into the slices that belong to each shard."""
    ranks = dict(plan.starts[key_range])
    slices: dict[ShardId, list[RowBlock[PlannedRecord]]] = defaultdict(list)
    for shard_group, length, block in runs:
        first = ranks[shard_group]
        ranks[shard_group] += length
        if plan.shard_of(shard_group, first) == plan.shard_of(shard_group, first + length - 1):
            slices[plan.shard_of(shard_group, first)].append(block)
            continue
        ranked = enumerate(block.open(), first)
        for shard, some in scatter(
            (plan.shard_of(shard_group, rank), record) for rank, record in ranked
        ):
            slices[shard].append(some)
    return ((shard, ShardSlice(key_range, blocks)) for shard, blocks in slices.items())
