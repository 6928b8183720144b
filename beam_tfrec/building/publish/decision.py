"""Once every shard is written: refuse, find nothing changed, or go on to a new version."""

import dataclasses
from collections import Counter
from collections.abc import Iterable

from beam_tfrec import events, storage
from beam_tfrec.auditing.grouping import Found
from beam_tfrec.building import findings, rejects
from beam_tfrec.building.choose.exclusions import exclusions_of
from beam_tfrec.building.plan.leaks import Leaks
from beam_tfrec.building.plan.shard_plan import Plan
from beam_tfrec.building.publish import changes, image_findings
from beam_tfrec.building.publish.pending import (
    NamedShards,
    PendingVersion,
    as_read_back,
    name_shards,
    new_metadata,
)
from beam_tfrec.building.reuse import unchanged
from beam_tfrec.building.reuse.shard_files import with_lasting_copy
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.state import BuildState, first_report
from beam_tfrec.building.write.shard import WrittenShard
from beam_tfrec.building.write.shard_stats import RowCounts
from beam_tfrec.dataset.upkeep.erased import read_erased
from beam_tfrec.dataset.upkeep.history import contents_hash
from beam_tfrec.dataset.upkeep.prune import delete_all, version_files, work_files
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.metadata import Metadata
from beam_tfrec.errors import DataError, RunError
from beam_tfrec.fields import all_field_stats
from beam_tfrec.model import Finding
from beam_tfrec.model.problems import MISSING
from beam_tfrec.model.text import counted
from beam_tfrec.parallel import fetch_ahead
from beam_tfrec.reports import BuildReport
from beam_tfrec.storage import paths


def summarise(spec: BuildSpec, state: BuildState, plan: Plan, counts: RowCounts) -> BuildReport:
    report, kept = first_report(state.stats), counts.changes["kept"]
    skipped = Counter(report.skip_reasons) + plan.skipped + counts.skipped
    left_out = counts.left_out + Counter(map_classes=state.inferred_spec.inferred.get("dropped", 0))
    report = dataclasses.replace(
        report,
        skipped=skipped.total(),
        skip_reasons=dict(sorted(skipped.items())),
        left_out=dict(sorted(left_out.items())),
        written=counts.decoded + counts.reused,
        rejected=counts.reasons.total(),
        duplicates=plan.duplicates,
        records=counts.records.total(),
        decoded=counts.decoded,
        reused=counts.reused,
        added=counts.records.total() - kept,
        removed=state.previous.metadata.records - kept if state.previous else 0,
        changed=counts.changes["changed"],
        relabelled=counts.changes["relabelled"],
        moved=counts.changes["moved"],
        unlabelled=counts.unlabelled,
        splits=dict(sorted(counts.records.items())),
        classes=counts.class_counts(),
        split_classes={split: counts.class_counts(split) for split in sorted(counts.records)},
        reject_reasons=dict(counts.reasons.most_common()),
        conversions=dict(sorted(counts.notes.items())),
        warnings=report.warnings + plan.warnings,
    )
    has_assigned_splits = bool(spec.options.order.splits) and None in state.stats.splits
    of_splits = findings.of_splits(report, spec.options, has_assigned_splits)
    report = report.with_findings([*plan.findings, *of_splits])
    for field_stats in all_field_stats(state.inferred_spec):
        report = field_stats.report_rows(report, counts.field_counts)
    report = report.with_findings(
        [*findings.of_masks(counts.notes), *findings.of_model(counts.notes)]
    )
    return report.with_findings(findings.of_model_garden(state.inferred_spec.schema, counts.notes))


def _with_changes(
    spec: BuildSpec, state: BuildState, report: BuildReport, counts: RowCounts, images: Leaks
) -> BuildReport:
    if state.previous is None:
        return report
    old = state.previous.metadata
    return report.with_findings(
        changes.findings(old, report, counts, images, state.record_spec(spec))
    )


def dry_run_report(
    spec: BuildSpec, state: BuildState, plan: Plan, counts: RowCounts
) -> BuildReport:
    report = _with_changes(spec, state, summarise(spec, state, plan, counts), counts, Leaks())
    warnings = list(report.warnings)
    if report.rejected:
        examples = rejects.describe(rejects.with_hints(counts.examples, state.known_classes))
        warnings.append(f"{counted(report.rejected, 'row')} would be rejected, such as:{examples}")
    size = plan.record_bytes * report.records
    if spec.options.model.batch_transform and report.decoded:
        warnings.append(
            "A dry run runs no model, so the estimated size and time do not include the model."
        )
    if spec.options.makes_records_early and report.decoded:
        size = round(plan.row_cost.bytes * report.written)
        warnings.append(
            "A dry run reads only a few files, so it counts each new row as one record."
        )
        # So it cannot tell whether the dataset would shrink.
        state = dataclasses.replace(state, previous=None)
    if why := _why_refused(spec, state, plan, report, counts):
        warnings.append(f"The build would be refused. {why}")
    return dataclasses.replace(
        report,
        status="dry-run",
        decoded=report.decoded if state.earlier else 0,
        shards=min(sum(plan.shards.values()), report.records),
        bytes=size,
        core_hours=plan.row_cost.core_hours(report.decoded, report.reused),
        warnings=warnings,
    )


def decide(
    spec: BuildSpec,
    state: BuildState,
    plan: Plan,
    counts: RowCounts,
    shards: Iterable[WrittenShard],
    images: Leaks,
    audited: Found | None,
) -> PendingVersion:
    assert state.lock
    state.lock.confirm()
    if state.unchanged.report:
        return PendingVersion(state.unchanged.report)
    written = sorted(shards, key=lambda shard: shard[:2])
    reject_files = [shard.rejects for shard in written if shard.rejects]
    report = dataclasses.replace(
        summarise(spec, state, plan, counts),
        shards=sum(shard.files.records > 0 for shard in written),
        bytes=sum(shard.files.size for shard in written if shard.files.records),
    )
    _check_row_totals(report, len(written), sum(plan.shards.values()))
    report = image_findings.with_image_findings(
        spec, report, images if audited is None else audited
    )
    named = name_shards(written, plan)
    try:
        metadata = new_metadata(spec, state, report, named)
    except DataError as error:
        keep_for_next_build(spec, state, named)
        spec.refuse(report, str(error), state.lock)
    is_unchanged = _is_unchanged(spec, state, report, metadata, named, reject_files, counts)
    if not is_unchanged:
        report = _with_changes(spec, state, report, counts, images)
    why = _why_refused(spec, state, plan, report, counts)
    if why := why or (None if is_unchanged else _repeats_a_rollback(spec, state, metadata)):
        if report.rejected:
            path = spec.path(layout.WORK_REJECTS)
            rejects.join_files(reject_files, path, state.known_classes)
            report = dataclasses.replace(report, rejects_path=path)
            why += rejects.describe(rejects.with_hints(counts.examples, state.known_classes))
            why += f"\nAll rejects are listed in {path}"
        why += image_findings.where_listed(report)
        keep_for_next_build(spec, state, named)
        spec.refuse(report, why, state.lock)
    if is_unchanged:
        report = dataclasses.replace(report, status="unchanged")
        return PendingVersion(report, None, named)
    events.emit(events.Phase("Validating", report.records))
    metadata = dataclasses.replace(metadata, findings=_without_excluded_keys(spec, report))
    return PendingVersion(report, metadata, named, reject_files, counts.field_counts)


def _without_excluded_keys(spec: BuildSpec, report: BuildReport) -> list[Finding]:
    """Returns the findings without excluded keys, which would obstruct a later `erase`."""
    excluded, erased = exclusions_of(spec.options), read_erased(spec.root)
    return [
        finding.without(lambda name: excluded.covers(name) or erased.covers(name))
        for finding in report.findings
    ]


def _check_row_totals(report: BuildReport, shards: int, planned_shards: int) -> None:
    """The rows were counted before the shuffles, and their outcomes after."""
    outcomes = report.written + report.rejected + report.duplicates + report.skipped
    if (outcomes, shards) != (report.rows, planned_shards):
        raise RunError(
            f"The runner lost or repeated work: {report.rows:,} rows were planned into "
            f"{planned_shards:,} shards, but {outcomes:,} came out in {shards:,}. "
            "Nothing was published. Run the build again."
        )


def _why_refused(
    spec: BuildSpec, state: BuildState, plan: Plan, report: BuildReport, counts: RowCounts
) -> str | None:
    return (
        _too_many_rejects(spec, report, counts)
        or _shrinks_too_far(spec, state, plan, report)
        or findings.refusal(report, spec.options)
    )


def _too_many_rejects(spec: BuildSpec, report: BuildReport, counts: RowCounts) -> str | None:
    limit = spec.options.guards.max_rejects
    considered = report.written + report.rejected
    if report.rejected <= limit.of(considered) and report.records:
        return None
    if not considered:
        return f"All {report.skipped:,} rows were skipped, which leaves nothing to publish."
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in report.reject_reasons.items())
    start = f"{report.rejected:,} of {considered:,} rows were rejected ({reasons})"
    if report.reject_reasons.get(MISSING) == considered:
        return f"{start}. {rejects.why_all_are_missing(counts.examples, spec.options)}"
    if not report.records:
        return f"{start}, which leaves nothing to publish."
    return f"{start}, and --max-rejects allows {limit}. Correct those rows, or raise --max-rejects."


def _shrinks_too_far(
    spec: BuildSpec, state: BuildState, plan: Plan, report: BuildReport
) -> str | None:
    if not state.previous:
        return None
    before, limit = state.previous.metadata.records, spec.options.guards.max_shrink
    lost = before - report.records - plan.chosen_out
    if lost <= limit.of(before):
        return None
    return (
        f"The dataset would shrink from {before:,} records in {state.previous.metadata.version} "
        f"to {report.records:,}, and --max-shrink allows {limit}. If you expect this, raise "
        "--max-shrink."
    )


def _repeats_a_rollback(spec: BuildSpec, state: BuildState, metadata: Metadata) -> str | None:
    names = [
        name for name, digest in state.rolled_back.items() if digest == contents_hash(metadata)
    ]
    if not names or "rollback" in spec.options.guards.force:
        return None
    return (
        f"This build would publish the same records as {names[-1]}, which was rolled back. "
        "Correct the input, or add --force=rollback."
    )


def keep_for_next_build(spec: BuildSpec, state: BuildState, named: NamedShards) -> None:
    """Keeps a refused build's shards for the next, and no older ones: they must not pile up."""
    assert state.lock
    kept = list(fetch_ahead(lambda pair: with_lasting_copy(state.folder, pair[1]), named))
    stems = {path.rpartition(".")[0] for files in kept for path in (files.file, files.table)}
    doomed = [path for path in work_files(spec.root) if path.rpartition(".")[0] not in stems]
    if not layout.is_finished(spec.root, paths.name(state.folder)):
        doomed += version_files(state.folder)[0]
    state.lock.confirm()
    delete_all(doomed)
    storage.remove_empty_folders(state.folder)


def _is_unchanged(
    spec: BuildSpec,
    state: BuildState,
    report: BuildReport,
    new: Metadata,
    named: NamedShards,
    reject_files: list[str],
    counts: RowCounts,
) -> bool:
    old = state.previous
    if old is None or spec.options.running.full or image_findings.lacks_groups(old, report):
        return False
    if not state.pointer_stamp:
        return False
    facts = {shard.file: files.facts for shard, files in named if files.facts and files.published}
    if any(shard.file not in facts for shard in new.shards):
        return False
    return unchanged.is_the_same(old, as_read_back(new, counts.field_counts, facts), reject_files)
