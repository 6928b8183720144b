"""The whole build as one graph, publishing included. docs/architecture.md walks through it."""

import functools

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSingleton

from beam_tfrec.building import state as starting
from beam_tfrec.building.input_stats.manifest_stats import ManifestStats
from beam_tfrec.building.plan.key_ranges import KeyRangeStats, needs_reordering
from beam_tfrec.building.plan.leaks import Leaks
from beam_tfrec.building.publish import commit, decision
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.write.shard_stats import RowCounts
from beam_tfrec.dataset.upkeep.lock import let_lapse
from beam_tfrec.transforms import choosing_steps as choosing
from beam_tfrec.transforms import job_steps as do
from beam_tfrec.transforms.auditing import find_groups
from beam_tfrec.transforms.beam_types import Elements
from beam_tfrec.transforms.derived import make_derived_records
from beam_tfrec.transforms.small_tasks import make_costly_records, measure_samples
from beam_tfrec.transforms.steps import ELEMENT, Merged, Steps
from beam_tfrec.transforms.users_code import UsersCode


class BuildDataset(beam.PTransform):
    """Takes batches of rows, and gives one BuildReport or fails the job."""

    def __init__(self, spec: BuildSpec) -> None:
        super().__init__()
        self._spec = spec

    def expand(self, batches: Elements) -> Elements:
        spec = self._spec
        is_dry = spec.options.running.dry_run
        on_failure = None if is_dry else functools.partial(let_lapse, spec.root, spec.launcher)
        step = Steps(batches.pipeline, on_failure, spec.area)
        code = UsersCode(step, spec.options)
        counted = batches | step(do.count_rows, spec).with_outputs("stats", main="packs")
        stats = step.merged(counted.stats, ManifestStats, is_large=True)
        states = batches.pipeline | beam.Impulse() | step.map(starting.open_build, spec, stats)
        state = AsSingleton(states)

        numbers = states | step(choosing.list_earlier)
        earlier = step.spread(numbers, choosing.scatter_previous, spec, state, tagged="images")
        stages, split_leaks = self._choose(step, counted.packs, earlier.main, states)
        if spec.options.model.code_version and not is_dry:
            states = self._check_code(step, code, states, stages)
        if spec.options.makes_records_early:
            stages.append(
                make_derived_records(step, code, spec, stages[-1].records, AsSingleton(states))
            )
        if needs_reordering(spec):
            grouped = stages[-1].records | "GroupOrder" >> beam.GroupByKey()
            stages.append(grouped | step(do.sort_key_range).with_outputs("stats", main="records"))
        plans = self._plan(step, code, states, stages, split_leaks)
        plan = AsSingleton(plans)
        slices = self._cut(step, code, stages[-1].records, state, plans)
        write = code(do.write_shard, spec, state, plan)
        shards = slices | write.with_outputs("counts", "images", "audited", main="written")
        counts = step.merged(shards.counts, RowCounts, is_large=True)
        if is_dry:
            return plans | step(do.report_dry_run, spec, state, counts)

        old_and_new = (earlier.images, shards.images) | "JoinImages" >> beam.Flatten()
        image_leaks = _leaks_among(step, old_and_new, "Images")
        audited = None
        if spec.options.audits:
            audited = find_groups(step, shards.audited, plans | step(do.count_audit_buckets))
        written = AsIter(shards.written)
        pending = plans | step.map(
            decision.decide, spec, state, ELEMENT, counts, written, image_leaks, audited
        )
        checks = step.spread(pending | step(do.list_shards, spec), do.validate_shard, state)
        return pending | step.map(commit.publish, spec, state, ELEMENT, AsIter(checks))

    def _check_code(
        self, step: Steps, code: UsersCode, states: Elements, stages: list[Elements]
    ) -> Elements:
        """Gives the state again once --code-version has passed, so no record is made before."""
        spec, chosen = self._spec, _merged_stats(step, [stage.stats for stage in stages], "Chosen")
        tasks = (
            states | step(do.list_spot_checks, spec, chosen) | "SpreadChecks" >> beam.GroupByKey()
        )
        differences = tasks | code.with_model(do.check_code_version, spec, AsSingleton(states))
        return states | step(do.refuse_stale_records, spec, AsIter(differences))

    def _plan(
        self,
        step: Steps,
        code: UsersCode,
        states: Elements,
        stages: list[Elements],
        split_leaks: list[Merged],
    ) -> Elements:
        """Gives the one Plan of the shards, from what the stages have counted."""
        spec, stats = self._spec, _merged_stats(step, [stage.stats for stage in stages], "Sorted")
        if spec.may_have_small_tasks:
            measured = measure_samples(step, code, spec, states, stats)
            stats = Merged(_joined([stats.parts, measured], "JoinMeasured"), KeyRangeStats)
        return states | code(do.make_plan, spec, stats, *split_leaks)

    def _cut(
        self, step: Steps, code: UsersCode, ranges: Elements, state: AsSingleton, plans: Elements
    ) -> Elements:
        """Takes the sorted key ranges, and gives each shard with the slices that it will hold."""
        spec, plan = self._spec, AsSingleton(plans)
        slices = [ranges | step(do.cut_key_range, plan)]
        if spec.may_have_small_tasks:
            slices = make_costly_records(step, code, spec, slices[0], state, plan)
        if spec.options.order.partition_by:
            slices.append(plans | step(do.list_carried_over))
        return _joined(slices, "JoinShards") | "GroupShards" >> beam.GroupByKey()

    def _choose(
        self, step: Steps, blocks: Elements, previous: Elements, states: Elements
    ) -> tuple[list[Elements], list[Merged]]:
        """Returns the stages that split and choose rows, and any leaks of --split-by.

        Each stage has `stats`, and `records` for the next.
        """
        spec, state = self._spec, AsSingleton(states)
        arrivals = [blocks | step(choosing.scatter_rows, spec, state), previous]
        if spec.options.order.splits:
            files = states | step(choosing.list_assignments)
            assigned = step.spread(
                files, choosing.scatter_assignments, spec, state, tagged="groups"
            )
            arrivals.append(assigned.main)
        resolve = step(choosing.resolve_key_range, spec, state)
        resolved = (
            arrivals
            | "JoinPrevious" >> beam.Flatten()
            | "GroupKeys" >> beam.GroupByKey()
            | resolve.with_outputs("stats", "members", main="records")
        )
        stages, members = [resolved], resolved.members
        if spec.folds_sources:
            grouped = resolved.records | "GroupDecoded" >> beam.GroupByKey()
            fold = step(choosing.fold_sources, spec, state)
            stages.append(grouped | fold.with_outputs("stats", main="records"))
        if spec.options.order.stratify:
            of_units = (stages[-1].records, assigned.groups) | "JoinGroups" >> beam.Flatten()
            stages.append(self._by_quota(step, choosing.STRATIFY, of_units, states))
            members = stages[-1].members
        if spec.options.choices.has_limits:
            stages.append(self._by_quota(step, choosing.LIMIT, stages[-1].records, states))
        has_owners = spec.options.order.split_by
        split_leaks = [_leaks_among(step, members, "Owners")] if has_owners else []
        return stages, split_leaks

    def _by_quota(
        self, step: Steps, rule: choosing.QuotaSteps, records: Elements, states: Elements
    ) -> Elements:
        """Counts each key range, shares out quotas from all the counts, and applies them."""
        spec, state = self._spec, AsSingleton(states)
        grouped = records | rule.group_label >> beam.GroupByKey()
        counts = step.merged(grouped | step(rule.count_key_range, spec, state), rule.counts)
        quotas = AsSingleton(states | step(rule.share_out, spec, counts))
        apply = step(rule.apply, spec, state, quotas)
        return grouped | apply.with_outputs(*rule.tags, main="records")


def _joined(collections: list[Elements], label: str) -> Elements:
    return collections | label >> beam.Flatten() if len(collections) > 1 else collections[0]


def _merged_stats(step: Steps, stats: list[Elements], name: str) -> Merged:
    return step.merged(_joined(stats, f"Join{name}Stats"), KeyRangeStats, f"Merge{name}Stats")


def _leaks_among(step: Steps, memberships: Elements, name: str) -> Merged:
    grouped = memberships | f"Group{name}" >> beam.GroupByKey()
    return step.merged(grouped | f"Compare{name}" >> step(do.find_leaks), Leaks, f"Merge{name}")
