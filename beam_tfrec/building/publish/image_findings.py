"""What a build finds in its images: leaks always, and with --audit all the rest."""

import dataclasses

from beam_tfrec import storage
from beam_tfrec.auditing import findings
from beam_tfrec.auditing.grouping import Found
from beam_tfrec.building.plan.leaks import Leaks
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.metadata import Version
from beam_tfrec.model import Finding
from beam_tfrec.model.problems import AUDIT_CODES, FINDING_EXAMPLES
from beam_tfrec.reports import BuildReport


def with_image_findings(spec: BuildSpec, report: BuildReport, seen: Leaks | Found) -> BuildReport:
    """An audit's groups go to the work folder, where they outlast a refusal."""
    if isinstance(seen, Leaks):
        return report.with_findings([_leak(seen)] if seen.count else [])
    groups = findings.in_order(seen.all_groups())
    findings.write_groups(path := spec.path(layout.WORK_AUDIT_GROUPS), groups)
    return dataclasses.replace(report.with_findings(findings.findings_of(groups)), groups_path=path)


def _leak(leaks: Leaks) -> Finding:
    listed = "; ".join(leak.description for leak in leaks.examples)
    keys = [key for pair in leaks.pairs for key in pair][:FINDING_EXAMPLES]
    message = f"{findings.meaning('leak', leaks.repeats)}: {listed}."
    return Finding("leak", message, leaks.repeats, keys)


def where_listed(report: BuildReport) -> str:
    """Returns a line for the end of a refusal, which says where an audit's groups are listed."""
    has_groups = report.groups_path and any(
        finding.code in AUDIT_CODES for finding in report.findings
    )
    return (
        f"\nEverything that the audit found is listed in {report.groups_path}" if has_groups else ""
    )


def lacks_groups(version: Version, report: BuildReport) -> bool:
    """A build without --audit can carry over every fingerprint, and yet list no groups."""
    return bool(report.groups_path) and not storage.stat(version.path(layout.AUDIT_GROUPS))
