"""Results in words."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from beam_tfrec.cli.phrases import (
    COLUMN_USES,
    LEFT_OUT,
    MOST_LINES,
    MOST_LISTED,
    NOTES,
    SKIPS,
    by_name,
    line,
    listed,
)
from beam_tfrec.model import Finding
from beam_tfrec.model.problems import AUDIT_CODES
from beam_tfrec.model.text import counted
from beam_tfrec.reports import BuildReport, ValidationReport, spell_bytes

if TYPE_CHECKING:
    # It brings pyarrow, which a build should not wait for.
    from beam_tfrec.auditing.report import AuditReport
    from beam_tfrec.exporting.report import ExportReport
    from beam_tfrec.inspection.profile import Profile


def _columns(stored: Mapping[str, str]) -> Iterator[str]:
    """A line for each use of a column, and one for all the columns that are only kept."""
    by_use: dict[str, list[str]] = {}
    for name, roles in stored.items():
        uses = (
            "stored under meta/"
            if role == f"meta/{name}"
            else COLUMN_USES.get(role, f"stored as {role}")
            for role in roles.split(", ")
        )
        by_use.setdefault("; ".join(dict.fromkeys(uses)), []).append(name)
    lines = [f"{listed(names)}: {use}" for use, names in by_use.items()]
    if len(lines) > MOST_LISTED:
        lines[MOST_LISTED:] = [f"and {counted(len(lines) - MOST_LISTED, 'more use')}"]
    for index, text in enumerate(lines):
        yield line("" if index else "columns", text)


def _ignored_columns(names: list[str]) -> str:
    return line("ignored", f"{counted(len(names), 'column')}: {listed(names)}")


def of_build(report: BuildReport, seconds: float) -> Iterator[str]:
    size = f"{counted(report.records, 'record')} in {counted(report.shards, 'shard')}"
    weight = spell_bytes(report.bytes)
    if report.status == "published":
        yield f"Published {report.path}: {size}, {weight}, validated, in {seconds:.1f} s."
    elif report.status == "unchanged":
        yield f"Unchanged: {report.path} is up to date, with {size}."
    elif not report.rows:
        return
    else:
        yield f"Dry run: a build would write {size}, about {weight} before compression."
        if report.core_hours:
            yield line(
                "cost", f"about {_spell_core_time(report.core_hours)}, on cores like this one"
            )
    # These change what is stored, so they are always shown.
    guesses = (": text in ", "The masks hold ")
    is_dry = report.status == "dry-run"
    detected = [text for text in report.detected if is_dry or any(mark in text for mark in guesses)]
    yield from (line("detected", text) for text in detected)
    parts = {"written": report.written, "rejected": report.rejected}
    parts |= {"duplicates": report.duplicates, "skipped": report.skipped}
    yield line(
        "rows",
        f"{report.rows:,} = " + " + ".join(f"{n:,} {outcome}" for outcome, n in parts.items() if n),
    )
    for index, (reason, count) in enumerate(report.skip_reasons.items()):
        yield line("" if index else "skipped", f"{counted(count, 'row')} {SKIPS[reason]}")
    for index, (reason, count) in enumerate(report.left_out.items()):
        yield line("" if index else "left out", counted(count, LEFT_OUT[reason]))
    if report.reused:
        yield line("work", f"{report.decoded:,} decoded, {report.reused:,} reused")
    kinds = ("added", "removed", "changed", "relabelled", "moved")
    changes = [f"{count:,} {kind}" for kind in kinds if (count := getattr(report, kind))]
    if changes and (report.added < report.records or report.removed):
        yield line("changes", ", ".join(changes))
    yield line("splits", by_name(report.splits) or "none")
    if report.classes:
        yield line("classes", by_name(report.classes))
    for split, classes in report.split_classes.items():
        if classes and len(report.splits) > 1:
            yield line("", f"in {split}: {by_name(classes)}")
    for index, (split, counts) in enumerate(report.objects.items()):
        yield line("" if index else "objects", f"in {split}: {by_name(counts) or 'none'}")
    if report.annotation_files.keys() - {"read"}:
        files = ", ".join(
            f"{count:,} {outcome}" for outcome, count in report.annotation_files.items()
        )
        yield line("files", f"annotation files: {files}")
    if masks := report.files.get("mask"):
        yield line("masks", f"from {counted(masks, 'file')}")
    yield from _columns(report.stored_columns)
    if report.unused_columns:
        yield _ignored_columns(report.unused_columns)
    if report.unlabelled:
        yield line("no label", counted(report.unlabelled, "row"))
    if report.rejected:
        where = f" (listed in {report.rejects_path})" if report.rejects_path else ""
        yield line("rejects", by_name(report.reject_reasons) + where)
    if report.passed_over:
        yield line("ignored", f"{counted(report.passed_over, 'file')} that no record uses")
    yield from _conversions(report.conversions)
    if report.groups_path:
        has_groups = any(finding.code in AUDIT_CODES for finding in report.findings)
        yield line("audit", f"listed in {report.groups_path}" if has_groups else "nothing found")


def _findings(findings: list[Finding]) -> Iterator[str]:
    return (f"  {finding.code}: {finding.message}" for finding in findings)


def of_audit(report: "AuditReport", page: str | None) -> Iterator[str]:
    found = counted(len(report.findings), "finding") if report.findings else "no findings"
    yield f"Audited {report.path}: {counted(report.records, 'record')}, {found}."
    yield from _findings(report.findings)
    yield line("splits", by_name(report.splits))
    if report.groups:
        yield line("groups", f"{report.groups:,}, listed in {report.groups_path}")
    if page:
        yield line("page", page)
    if report.error:
        yield report.error


def of_export(report: "ExportReport") -> Iterator[str]:
    yield (
        f"Exported {report.version} to {report.path} as {report.format}: "
        f"{counted(report.records, 'record')} in {counted(len(report.files), 'file')}, "
        f"{spell_bytes(report.bytes)}, validated."
    )
    yield line("splits", by_name(report.splits))


def _conversions(counts: Mapping[str, int]) -> Iterator[str]:
    for note, count in counts.items():
        if note in NOTES:
            yield line("note", counted(count, f"record[s] {NOTES[note]}"))
        else:
            yield line(
                "note", f"{counted(count, 'record[s] [has|have]')} {note} from your own code"
            )


def of_validation(report: ValidationReport) -> Iterator[str]:
    yield from map(str, report.problems[:MOST_LINES])
    if (more := report.problem_count - min(len(report.problems), MOST_LINES)) > 0:
        yield f"... and {more:,} more."
    yield from (f"note: {note}" for note in report.notes)
    checked = f"{counted(report.records, 'record')} in {counted(report.shards, 'shard')}"
    if report.compared:
        checked += f", {report.compared:,} compared with their sources"
    yield (
        f"Valid: {checked}."
        if report.ok
        else f"Invalid: {counted(report.problem_count, 'problem')} among {checked}."
    )


def of_profile(profile: "Profile", sheet: str | None, page: str | None) -> Iterator[str]:
    from beam_tfrec.inspection.profile import describe_extent

    yield profile.path
    yield line("storage", profile.storage)
    if profile.findings:
        yield "\nfindings:"
        yield from _findings(profile.findings)
        if profile.groups_path:
            yield line("groups", profile.groups_path)
    for name, split in profile.splits.items():
        size = f"{counted(split.records, 'record')} in {counted(split.shards, 'shard')}"
        yield f"\n{name}: {size}, {spell_bytes(split.bytes)}"
        for array, extent in split.arrays.items():
            yield line(array, describe_extent(array, extent))
        if split.classes:
            yield line("classes", by_name(split.classes))
        if split.objects:
            yield line("objects", by_name(split.objects))
        if split.mean:
            sample = (
                "all records" if split.sampled == split.records else f"{split.sampled:,} records"
            )
            yield line(
                "mean",
                ", ".join(f"{value:.5g}" for value in split.mean)
                + f"  (by channel, over {sample})",
            )
            yield line("std", ", ".join(f"{value:.5g}" for value in split.std))
    yield ""
    yield from (line("feature", f"{name}: {kind}") for name, kind in profile.features.items())
    if profile.version:
        yield line("rejects", by_name(profile.reject_reasons) or "none")
    if profile.unused_columns:
        yield _ignored_columns(profile.unused_columns)
    yield from _conversions(profile.conversions)
    yield from (line("note", note) for note in profile.notes)
    yield from (line("problem", problem) for problem in profile.problems[:MOST_LINES])
    yield from (line(title, path) for title, path in (("sheet", sheet), ("page", page)) if path)
    yield "\nTo read it with TensorFlow alone:\n"
    yield textwrap.dedent(profile.snippet).rstrip()


def _spell_core_time(hours: float) -> str:
    if hours >= 10:
        return f"{hours:,.0f} core-hours"
    in_seconds = f" ({hours * 3600:,.0f} s of one core)" if hours < 0.1 else ""
    return f"{max(hours, 0.0001):.2g} core-hours{in_seconds}"
