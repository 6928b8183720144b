"""The steps that spread the making of costly records over all workers.

`building/plan/task_size.py` decides, and `building/derived/costly.py` has the logic.
"""

import apache_beam as beam
from apache_beam.pvalue import AsSingleton, TaggedOutput

from beam_tfrec.building.derived import costly, samples
from beam_tfrec.building.plan import record_sizes, task_size
from beam_tfrec.building.plan.key_ranges import KeyRangeStats, PlannedRecord
from beam_tfrec.building.plan.shard_plan import Plan, ShardId, ShardSlice
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.state import BuildState
from beam_tfrec.transforms.beam_types import Elements, Emitted, Group
from beam_tfrec.transforms.steps import Merged, Steps
from beam_tfrec.transforms.users_code import UsersCode


def measure_samples(
    step: Steps, code: UsersCode, spec: BuildSpec, states: Elements, stats: Merged
) -> Elements:
    """Gives KeyRangeStats with the sampled records' measurements, each from any worker."""
    listed = states | step(_list_samples, spec, stats) | "SpreadSamples" >> beam.GroupByKey()
    return listed | code(_measure_sample, spec, AsSingleton(states))


def make_costly_records(
    step: Steps,
    code: UsersCode,
    spec: BuildSpec,
    slices: Elements,
    state: AsSingleton,
    plan: AsSingleton,
) -> list[Elements]:
    """Takes the slices of shards. Gives them back, with their new records made if the plan asks."""
    divided = slices | step(_divide_slice, plan).with_outputs("tasks", main="undivided")
    tasks = divided.tasks | "SpreadSlices" >> beam.GroupByKey()
    return [divided.undivided, tasks | code(_make_costly_records, spec, state, plan)]


def _list_samples(spec: BuildSpec, _: BuildState, stats: KeyRangeStats) -> Emitted:
    sample = record_sizes.sample_for_sizes(stats, spec.options) + task_size.sample_for_timing(stats)
    return enumerate({record.row.key: record for record in sample}.values())


def _measure_sample(
    spec: BuildSpec, group: Group[int, PlannedRecord], state: BuildState
) -> Emitted:
    measured = {record.row.key: samples.measure(record, spec, state) for record in group[1]}
    yield KeyRangeStats(measured=measured)


def _divide_slice(of_a_shard: tuple[ShardId, ShardSlice], plan: Plan) -> Emitted:
    shard, whole = of_a_shard
    if not plan.records_in_a_task:
        yield of_a_shard
        return
    for short in costly.divide(whole, plan):
        yield TaggedOutput("tasks", (f"{shard} {short.key_range} {short.number}", (shard, short)))


def _make_costly_records(
    spec: BuildSpec, group: Group[str, tuple[ShardId, ShardSlice]], state: BuildState, plan: Plan
) -> Emitted:
    for shard, shard_slice in group[1]:
        yield shard, costly.with_records_made(shard_slice, spec, state, plan)
