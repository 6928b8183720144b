"""`audit`."""

import dataclasses
from collections.abc import Sequence

from beam_tfrec import events, storage
from beam_tfrec.auditing.report import AuditReport
from beam_tfrec.dataset.check.target import Target, find_target
from beam_tfrec.dataset.upkeep.overwriting import writable
from beam_tfrec.errors import DataError, UsageError
from beam_tfrec.inspection.commands import write_audit_page
from beam_tfrec.inspection.page import PAGE_MARKS
from beam_tfrec.jobs.running import result_folder, result_of, warn
from beam_tfrec.model.problems import AUDIT_CODES
from beam_tfrec.model.text import counted
from beam_tfrec.options import Options
from beam_tfrec.runners import flags
from beam_tfrec.runners.engine import Engine
from beam_tfrec.storage import paths
from beam_tfrec.transforms.auditing import AuditInto

DEFAULT_GROUPS = "audit-groups.jsonl"


class AuditFailed(DataError):
    """An audit has a finding that --fail-on names."""

    def __init__(self, report: AuditReport) -> None:
        super().__init__(report.error)
        self.report: AuditReport = report  # type: ignore[assignment]


def audit(
    path: paths.PathLike | Sequence[paths.PathLike],
    *,
    html: paths.PathLike | None = None,
    groups: paths.PathLike | None = None,
    fail_on: str | Sequence[str] | None = None,
    workers: int | None = None,
    pipeline_options: flags.GivenOptions = None,
) -> AuditReport:
    """Looks for leaks, duplicates, near copies, label conflicts, and blank and tiny images.

    Args:
        path: A dataset, one version of it, or TFRecord files from any tool.
        html: A page to write, which shows what was found.
        groups: The file that gets every group of images that is found. The default is
            audit-groups.jsonl in the working folder.
        fail_on: The codes of the findings that should raise an error.
        workers: How many processes a local job uses. The default is one for each core.
        pipeline_options: Beam's options: a list of flags, a dict or a `PipelineOptions`.

    Returns:
        An `AuditReport` with the findings.

    Raises:
        DataError: There is a finding that `fail_on` names, or a record that cannot be read. The
            files are written first, and the error has the report as its `report`.
        UsageError: An argument is wrong.
        RunError: Storage or the runner failed.

    Examples:
        >>> report = beam_tfrec.audit("out", html="audit.html")
        >>> for finding in report.findings:
        ...     print(finding.code, finding.message)
    """
    options = Options.parse({"fail_on": fail_on, "workers": workers})
    if options.guards.fail_on and not set(options.guards.fail_on) & set(AUDIT_CODES):
        raise UsageError(f"--fail-on names none of an audit's findings: {', '.join(AUDIT_CODES)}.")
    if not (patterns := paths.listed(path)):
        raise UsageError("Give a dataset or TFRecord files to audit.")
    engine = Engine(flags.pipeline_options(pipeline_options), options.running.workers)
    warnings = warn(engine, list(map(paths.absolute, patterns)))
    target = find_target(patterns)
    html = html and writable(html, "--html", *PAGE_MARKS)
    groups_path = writable(groups or DEFAULT_GROUPS, "--groups", b'{"code": "', b'"keys": [')
    report = _run(engine, target, groups_path, bool(groups))
    error = _why_failed(report, options.guards.fail_on)
    report = dataclasses.replace(report, warnings=warnings + report.warnings, error=error)
    if html:
        events.emit(events.Phase("Drawing the page"))
        write_audit_page(target, report, paths.absolute(html))
    if error:
        raise AuditFailed(report)
    return report


def _run(engine: Engine, target: Target, groups_path: str, is_asked_for: bool) -> AuditReport:
    with result_folder(engine) as folder:
        result, groups = paths.join(folder, "report.json"), paths.join(folder, "groups.jsonl")
        job = AuditInto(target, result, groups)
        report = AuditReport.from_dict(result_of(engine, job, result, "audited"))
        # An earlier audit's groups must not pass for this one's.
        if not (report.groups or is_asked_for or storage.stat(groups_path)):
            return report
        storage.copy(groups, groups_path)
    return dataclasses.replace(report, groups_path=groups_path)


def _why_failed(report: AuditReport, fail_on: Sequence[str]) -> str | None:
    if report.problems:
        listed = "".join(f"\n  {problem}" for problem in report.problems[:5])
        some_problems = counted(report.problem_count, "problem")
        return f"The audit is incomplete, since it met {some_problems}:{listed}"
    fatal = [finding.code for finding in report.findings if finding.code in fail_on]
    if not fatal:
        return None
    return f"--fail-on refuses {counted(len(fatal), 'finding')}: {', '.join(fatal)}."
