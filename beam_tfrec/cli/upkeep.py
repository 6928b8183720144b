"""In words: the results of diff, versions, rollback and prune."""

from collections.abc import Iterator

from beam_tfrec.cli.phrases import MOST_LINES, MOST_LISTED, by_name, line
from beam_tfrec.dataset.upkeep.diff import KINDS, Difference
from beam_tfrec.dataset.upkeep.prune import Pruning
from beam_tfrec.dataset.upkeep.versions import RollbackReport, VersionSummary
from beam_tfrec.errors import quoted
from beam_tfrec.model.text import counted
from beam_tfrec.options import flag
from beam_tfrec.reports import spell_bytes


def of_difference(difference: Difference) -> Iterator[str]:
    yield f"{difference.old} -> {difference.new}"
    for kind in (*KINDS, "unchanged"):
        count, examples = difference.counts[kind], difference.examples.get(kind, [])[:3]
        more = ", ..." if count > len(examples) else ""
        yield line(kind, f"{count:,}" + (f"  ({', '.join(examples)}{more})" if examples else ""))
    shifts = sorted(difference.classes.items(), key=lambda it: -abs(it[1][1] - it[1][0]))
    for name, (old, new) in shifts[:MOST_LINES]:
        yield line("class", f"{name}: {old:,} -> {new:,} ({new - old:+,})")
    for name, sides in difference.options.items():
        was, now = ("not given" if it is None else quoted(it) for it in sides)
        yield line("option", f"{flag(name)}: {was} -> {now}")


def of_versions(versions: list[VersionSummary]) -> Iterator[str]:
    if not versions:
        yield "No build has succeeded here yet."
    for it in versions:
        state = "  (current)" if it.current else "  (rolled back)" if it.rolled_back else ""
        if it.problem:
            yield f"{it.version}  {it.problem}{state}"
            continue
        size = f"{counted(it.records, 'record')}, {spell_bytes(it.bytes)}"
        yield f"{it.version}  {it.created}  {size}{state}"
        yield line("splits", by_name(it.splits))
        if it.rejected:
            yield line("rejected", counted(it.rejected, "row"))
        yield from (line("finding", f"{found.code}: {found.message}") for found in it.findings)


def of_rollback(report: RollbackReport) -> Iterator[str]:
    instead = f", in place of {report.previous}" * (report.previous not in (None, report.version))
    yield f"{report.path} is published{instead}: {counted(report.records, 'record')}, validated."


def of_pruning(pruning: Pruning) -> Iterator[str]:
    verb = "Would remove" if pruning.dry_run else "Removed"
    versions = ", ".join(pruning.removed) or "no version"
    work = counted(pruning.work_files, "work file")
    yield f"{verb} {versions} and {work}: {spell_bytes(pruning.bytes)}."
    yield line("kept", ", ".join(pruning.kept) or "no version")
    yield from (line("not ours", path) for path in pruning.left[:MOST_LISTED])
