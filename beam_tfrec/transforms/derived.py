"""The steps in which rows become their derived records. `building/derived` has the logic."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import apache_beam as beam
from apache_beam.pvalue import AsSingleton, TaggedOutput

from beam_tfrec import events
from beam_tfrec.building.derived import making, task_plan
from beam_tfrec.building.derived.task_plan import Backlog, Task
from beam_tfrec.building.plan import key_ranges
from beam_tfrec.building.plan.key_ranges import KeyRange, KeyRangeStats, PlannedRecord
from beam_tfrec.building.row_blocks import RowBlock, in_slices, unpacked
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.state import BuildState
from beam_tfrec.building.write.record_maker import RecordMaker
from beam_tfrec.model.accumulator import Accumulator
from beam_tfrec.parallel import fetch_ahead
from beam_tfrec.transforms.beam_types import Elements, Emitted, Group
from beam_tfrec.transforms.steps import Steps
from beam_tfrec.transforms.users_code import UsersCode

_RECORDS_IN_A_BLOCK = 16_000


@dataclass
class DerivedCount(Accumulator):
    """The number of derived records in a build, which decides the number of key ranges."""

    records: int = 0


def make_derived_records(
    step: Steps, code: UsersCode, spec: BuildSpec, sources: Elements, state: AsSingleton
) -> Elements:
    """Takes rows that have their splits, and gives their `records`, by key range, and `stats`."""
    sorting = step(_find_tasks, spec, state).with_outputs("unmade", "backlog", main="made")
    found = sources | "GroupSources" >> beam.GroupByKey() | sorting
    tasks = found.unmade | step(_group_tasks, spec, step.merged(found.backlog, Backlog))
    make = code.with_model(_make_records, spec, state)
    made = (found.made, tasks | "SpreadTasks" >> beam.GroupByKey() | make)
    joining = step(_join_sources, spec).with_outputs("regions", main="records")
    joined = made | "JoinTasks" >> beam.Flatten() | joining
    records = joined.records
    if spec.options.cuts.tile:
        scenes = joined.regions | "GroupRegions" >> beam.GroupByKey() | step(_join_scene, spec)
        records = (records, scenes) | "JoinScenes" >> beam.Flatten()
    count = step.merged(records | step(_count_derived), DerivedCount)
    return records | step(_scatter_derived, count).with_outputs("stats", main="records")


def _find_tasks(
    spec: BuildSpec, group: Group[KeyRange, RowBlock[PlannedRecord]], state: BuildState
) -> Emitted:
    maker = RecordMaker(state.record_spec(spec))

    def tasks_of(record: PlannedRecord) -> list[Task]:
        state.keep_lock()
        return task_plan.tasks_of(record, maker)

    records = sorted(unpacked(group[1]), key=_rank)
    found = [task for listed in fetch_ahead(tasks_of, records) for task in listed]
    yield from map(RowBlock, in_slices([task for task in found if task.entries is not None]))
    if unmade := [task for task in found if task.entries is None]:
        yield TaggedOutput("unmade", (group[0], RowBlock(unmade)))
        has_regions = any(task.regions for task in unmade)
        yield TaggedOutput("backlog", Backlog({group[0]: len(unmade)}, has_regions))


def _group_tasks(
    spec: BuildSpec, unmade: tuple[KeyRange, RowBlock[Task]], backlog: Backlog
) -> Emitted:
    return backlog.tasks(unmade[0], unmade[1].open(), spec)


def _make_records(spec: BuildSpec, group: Group[int, RowBlock[Task]], state: BuildState) -> Emitted:
    events.emit(events.Phase("Making records"))
    in_order = sorted(unpacked(group[1]), key=lambda task: _rank(task.record))
    return map(RowBlock, in_slices(list(making.make(in_order, spec, state))))


def _rank(record: PlannedRecord) -> tuple[object, ...]:
    return record.order, record.row.key, record.copy


def _join_sources(spec: BuildSpec, made: RowBlock[Task]) -> Emitted:
    records: list[PlannedRecord] = []
    regions: dict[tuple[bytes, int], list[Task]] = defaultdict(list)
    for task in made.open():
        if task.regions:
            regions[ascii(task.record.row.key).encode(), task.record.copy].append(task)
        else:
            records += task_plan.joined([task], spec.options)
    yield from _packed(records)
    yield from (TaggedOutput("regions", (scene, RowBlock(some))) for scene, some in regions.items())


def _join_scene(spec: BuildSpec, group: Group[object, RowBlock[Task]]) -> Emitted:
    return _packed(task_plan.joined(unpacked(group[1]), spec.options))


def _packed(records: list[PlannedRecord]) -> Iterable[tuple[int, RowBlock[PlannedRecord]]]:
    for start in range(0, len(records), _RECORDS_IN_A_BLOCK):
        yield len(some := records[start : start + _RECORDS_IN_A_BLOCK]), RowBlock(some)


def _count_derived(counted: tuple[int, RowBlock[PlannedRecord]]) -> Emitted:
    yield DerivedCount(counted[0])


def _scatter_derived(counted: tuple[int, RowBlock[PlannedRecord]], count: DerivedCount) -> Emitted:
    records, stats = counted[1].open(), KeyRangeStats()
    stats.count(records)
    yield from key_ranges.scatter_by_order(records, key_ranges.count_ranges(count.records))
    yield TaggedOutput("stats", stats)
