"""`inspect`, and the page that `audit` shares with it."""

from collections.abc import Sequence

from beam_tfrec.auditing.report import AuditReport
from beam_tfrec.dataset.check.target import Target, find_target
from beam_tfrec.dataset.upkeep.overwriting import writable
from beam_tfrec.errors import UsageError, quoted
from beam_tfrec.inspection.evidence import gather
from beam_tfrec.inspection.page import PAGE_MARKS, write_page
from beam_tfrec.inspection.profile import Profile
from beam_tfrec.inspection.sampling import MOST_SAMPLES, Selection
from beam_tfrec.inspection.sheet import SHEET_MARK, write_sheet
from beam_tfrec.inspection.version_stats import stats_of
from beam_tfrec.model.problems import AUDIT_CODES
from beam_tfrec.options import values
from beam_tfrec.storage import paths


def inspect(
    path: paths.PathLike | Sequence[paths.PathLike],
    *,
    sheet: paths.PathLike | None = None,
    html: paths.PathLike | None = None,
    split: str | None = None,
    label: str | int | None = None,
    count: int | None = None,
) -> Profile:
    """Describes a dataset or TFRecord files, and can draw samples of them.

    Args:
        path: A dataset, one version of it, or TFRecord files from any tool.
        sheet: A contact sheet of samples to write, as a PNG.
        html: A page to write, with the figures and samples.
        split: The one split to look at. The default is all of them.
        label: The class to draw samples of. By default they show every class.
        count: How many samples to draw.

    Returns:
        A `Profile`, with figures for each split and a TensorFlow program that parses the records.

    Raises:
        UsageError: An argument is wrong, or there is nothing to inspect at `path`.

    Examples:
        >>> profile = beam_tfrec.inspect("out", sheet="sheet.png")
        >>> print(profile.classes, profile.snippet)
    """
    if not (patterns := paths.listed(path)):
        raise UsageError("Give a dataset or TFRecord files to inspect.")
    try:
        count = None if count is None else values.whole(1, MOST_SAMPLES)(count)
    except ValueError as error:
        raise UsageError(f"--count {quoted(count)}: {error}") from None
    sheet = sheet and writable(sheet, "--sheet", SHEET_MARK.encode())
    html = html and writable(html, "--html", *PAGE_MARKS)
    target = find_target(patterns)
    selection = Selection(split, None if label is None else str(label), count)
    profile = stats_of(target, selection, draws=bool(sheet or html))
    if sheet:
        write_sheet(profile, paths.absolute(sheet))
    elif not html and (label is not None or count):
        profile.notes.append(
            "--label and --count choose which samples to draw, so they need --sheet or --html."
        )
    if html:
        evidence = gather(target.version, profile.findings, profile.groups_path)
        write_page(profile, paths.absolute(html), evidence)
    return profile


def write_audit_page(target: Target, report: AuditReport, path: str) -> None:
    profile = stats_of(target, Selection(), draws=True, names_splits=True)
    of_the_build = [finding for finding in profile.findings if finding.code not in AUDIT_CODES]
    profile.findings = report.findings + of_the_build
    profile.audited, profile.groups_path = True, report.groups_path
    profile.problems = report.problems
    write_page(profile, path, gather(target.version, [], report.groups_path))
