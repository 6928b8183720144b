"""The start of a build: checks the rows as a whole, takes the lock, and finds what to reuse."""

import dataclasses
import functools
from collections import Counter
from dataclasses import dataclass

from xxhash import xxh3_64_hexdigest

from beam_tfrec import events, sources, storage
from beam_tfrec.building import findings, rejects
from beam_tfrec.building.choose import exclusions
from beam_tfrec.building.choose.early import EarlyChoices
from beam_tfrec.building.input_stats.keys import KeyRule
from beam_tfrec.building.input_stats.manifest_stats import SAMPLED_ROWS, ManifestStats
from beam_tfrec.building.libraries import library_versions
from beam_tfrec.building.plan import stratify
from beam_tfrec.building.plan.kept_splits import AssignmentRule, find_assignment_rule
from beam_tfrec.building.plan.key_ranges import count_ranges
from beam_tfrec.building.reuse import unchanged
from beam_tfrec.building.reuse.published import Published, find_published, next_version
from beam_tfrec.building.reuse.shard_files import ShardFiles, unpublished_shards
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.dataset.upkeep.erased import read_erased
from beam_tfrec.dataset.upkeep.last_check import Stamps
from beam_tfrec.dataset.upkeep.lock import Lock
from beam_tfrec.dataset_format import layout, provenance
from beam_tfrec.dataset_format.metadata import Metadata, Version, published_if_sound
from beam_tfrec.errors import DataError, RunError
from beam_tfrec.fields.class_ids import ClassIds
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.model import Rejection
from beam_tfrec.model.problems import MISSING
from beam_tfrec.options import Options
from beam_tfrec.options.comparison import new_choices
from beam_tfrec.parallel import fetch_ahead
from beam_tfrec.reports import BuildReport


@dataclass(frozen=True)
class BuildState:
    """What the job learns as it starts. Every later step has it as a side input."""

    lock: Lock | None
    """The dataset's lock, or None in a dry run."""
    stats: ManifestStats
    inferred_spec: RecordSpec
    """The record spec without its options, whose --transform may be one that no coder can send."""
    previous: Version | None
    pointer_stamp: str | None
    earlier: list[ShardFiles]
    libraries: dict[str, str]
    recipe: str
    folder: str
    """The folder of the version to be written."""
    rolled_back: dict[str, str]
    stamps: Stamps
    """The stamps of the published version's files, from before any of them was checked."""
    unchanged: unchanged.Unchanged
    assignment_rule: AssignmentRule
    new_choices: set[str]
    """The choices of rows that the published version was not built with."""

    @functools.cached_property
    def untouched_shards(self) -> set[int]:
        return {number for numbers in self.unchanged.partitions.values() for number in numbers}

    @functools.cached_property
    def published_by_digest(self) -> dict[str, ShardFiles]:
        return {files.digest: files for files in self.earlier if files.published and files.records}

    @property
    def range_count(self) -> int:
        """The number of key ranges. It allows for earlier entries, which may outnumber the rows."""
        rows = self.stats.rows + self.stats.choices.skipped.total()
        return count_ranges(max(rows, self._earlier_records))

    @functools.cached_property
    def _earlier_records(self) -> int:
        return self.previous.metadata.records if self.previous else 0

    def image_range_count(self, records: int) -> int:
        """The number of key ranges for images. Earlier ones were sent before any new count."""
        return self.range_count if self.previous else count_ranges(records)

    @property
    def can_reuse(self) -> bool:
        return any(files.is_reusable for files in self.earlier)

    @property
    def known_classes(self) -> ClassIds:
        """The classes to suggest for an unknown label, be it an image's or an object's."""
        return (
            self.inferred_spec.vocabulary.table
            if self.inferred_spec.vocabulary.type
            else self.inferred_spec.categories
        )

    def record_spec(self, spec: BuildSpec) -> RecordSpec:
        """Returns the record spec with the build's options put back."""
        return dataclasses.replace(self.inferred_spec, options=spec.options)

    def key_rule(self, options: Options) -> KeyRule:
        return KeyRule.of(self.previous.metadata if self.previous else None, options)

    def keep_lock(self) -> None:
        if self.lock:
            self.lock.keep()


def first_report(stats: ManifestStats) -> BuildReport:
    """Returns a report of all that the manifests alone tell. Later steps add to it."""
    notes = stats.notes
    skipped = stats.choices.skipped + Counter(discard=notes.skipped)
    return BuildReport(
        status="failed",
        rows=stats.rows + skipped.total(),
        skipped=skipped.total(),
        skip_reasons=dict(sorted(skipped.items())),
        passed_over=notes.passed_over,
        files=dict(sorted(notes.files.items())),
        annotation_files=dict(sorted(notes.annotation_files.items())),
        detected=notes.detected,
        warnings=notes.warnings,
        stored_columns=dict(sorted(notes.stored_columns.items())),
        unused_columns=sorted(notes.unused_columns - notes.stored_columns.keys()),
    ).with_findings(notes.findings)


def open_build(spec: BuildSpec, stats: ManifestStats) -> BuildState:
    """Nothing is written, and no lock is taken, for manifests that cannot be understood."""
    options = spec.options
    _check_rows(spec, stats)
    excluded = exclusions.digests(spec.root, options)
    libraries = library_versions()
    run = xxh3_64_hexdigest(f"{spec.launcher.id} {stats.nonce}".encode())[:12]
    lock = None if options.running.dry_run else Lock.take(spec.root, spec.launcher, run)
    try:
        if stats.erasures_seen - {len(read_erased(spec.root).hashes)}:
            raise RunError("Records were erased while the manifests were being read. Build again.")
        published = find_published(spec.root, "metadata" in options.guards.force)
        binding_metadata = published.binding_metadata()
        record_spec = _infer_record_spec(options, stats, published, binding_metadata)
        stratify.check(record_spec)
        exclusions.refuse_emptied(options, published.version and published.version.metadata)
        assignment_rule = find_assignment_rule(
            options, binding_metadata, published.history, run, None in stats.splits
        )
    except DataError as error:
        spec.refuse(first_report(stats), str(error), lock)
    report = _with_first_findings(spec, stats, record_spec, lock)
    recipe = provenance.recipe(options, libraries, record_spec.schema)
    if options.has_users_code and not options.model.code_version:
        recipe = provenance.for_one_run(recipe, run)
    has_no_rival = bool(lock and lock.has_no_rival)
    folder = spec.path(next_version(spec.root, published.history, published.version, has_no_rival))
    shards = published.shards(spec.root, recipe, options)
    is_local = spec.local_workers is not None
    same = unchanged.find(published, shards, stats, record_spec, recipe, report, is_local, excluded)
    if not same.report:
        # The published shards come first, so that an unchanged dataset is seen to be one.
        target = folder if lock else None
        shards += unpublished_shards(spec.root, recipe, options.running.full, run, target)
    return BuildState(
        lock,
        dataclasses.replace(
            stats,
            row_stats={},
            sample=[],
            partitions=Counter(),
            partition_hashes=Counter(),
            choices=EarlyChoices(stats.choices.skipped),
        ),
        dataclasses.replace(record_spec, options=RecordSpec().options),
        published.version,
        published.pointer_stamp,
        [] if same.report else shards,
        libraries,
        recipe,
        folder,
        published.history.rolled_back,
        published.stamps,
        same,
        assignment_rule,
        new_choices(published.version.metadata.options, options) if published.version else set(),
    )


def _infer_record_spec(
    options: Options, stats: ManifestStats, published: Published, binding_metadata: Metadata | None
) -> RecordSpec:
    if "classes" in options.guards.force:
        return stats.infer_record_spec(options)
    stats.notes.class_names = published.rescued_classes + stats.notes.class_names
    return stats.infer_record_spec(
        options, binding_metadata, published.version and published.version.metadata
    )


def _with_first_findings(
    spec: BuildSpec, stats: ManifestStats, record_spec: RecordSpec, lock: Lock | None
) -> BuildReport:
    """Returns the first report. Findings that need no image can refuse the build already."""
    stats.notes.findings += [*spec.findings, *stats.findings(record_spec)]
    if spec.options.has_users_code and not (spec.options.model.code_version or spec.is_decoded):
        stats.notes.warnings.append(
            "Every build runs your code on all rows. To reuse its records, give --code-version 1, "
            "and raise that whenever the code, or anything that it reads, changes."
        )
    report = first_report(stats)
    for warning in report.warnings:
        events.emit(events.Notice(warning))
    if lock and (why := findings.refusal(report, spec.options)):
        spec.refuse(report, why, lock)
    return report


def _check_rows(spec: BuildSpec, stats: ManifestStats) -> None:
    notes = stats.notes
    stats.check(
        spec.options, published_if_sound(spec.root) if spec.options.choices.are_given else None
    )
    if not stats.rows:
        why = f"all {notes.skipped} rows are marked DISCARD" if notes.skipped else "it is empty"
        if notes.passed_over:
            why = f"none of its {notes.passed_over} files is an image"
        if stats.choices.skipped:
            why = (
                f"all are skipped. {' '.join(finding.message for finding in notes.findings)}".strip(
                    " ."
                )
            )
        spec.refuse(first_report(stats), f"The input has no rows to build from: {why}.")
    if spec.is_on_other_machines and stats.local_path:
        notes.warnings.append(
            f"{stats.local_path} is a local path. Every worker must see the same file there."
        )
    if stats.rows > 4 * SAMPLED_ROWS and len(stats.sample) == SAMPLED_ROWS:
        _look_for_sampled_images(spec, stats)


def _look_for_sampled_images(spec: BuildSpec, stats: ManifestStats) -> None:
    """Stops in seconds when the images are not where the manifest says."""
    is_tolerated = spec.options.guards.max_rejects.of(stats.rows) > 0.9 * stats.rows
    images = [row.inputs.images[0] for row in stats.sample]
    if spec.options.running.dry_run or is_tolerated or any(fetch_ahead(sources.stamp, images)):
        return
    missing = (Rejection(MISSING, "there is no such file.", image.path) for image in images)
    found = (next(rejects.lines_for(*pair)) for pair in zip(stats.sample, missing, strict=True))
    lines = list(rejects.with_hints(found))
    path = spec.path(layout.WORK_REJECTS)
    storage.write(path, b"".join(line.to_json() for line in lines))
    spec.refuse(
        dataclasses.replace(
            first_report(stats),
            rejected=len(lines),
            reject_reasons={MISSING: len(lines)},
            rejects_path=path,
        ),
        f"None of {len(lines)} images sampled from the {stats.rows:,} rows exists. "
        f"{rejects.why_all_are_missing(lines, spec.options)}{rejects.describe(lines[:3])}",
    )
