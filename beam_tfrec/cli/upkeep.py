"""In words: the results of the commands that look after a dataset's versions."""

from collections import defaultdict
from collections.abc import Iterator

from beam_tfrec.cli.phrases import MOST_LINES, MOST_LISTED, by_name, line
from beam_tfrec.dataset.upkeep.diff import KINDS, Difference
from beam_tfrec.dataset.upkeep.erase import EraseReport
from beam_tfrec.dataset.upkeep.prune import Pruning
from beam_tfrec.dataset.upkeep.versions import PinReport, RollbackReport, VersionSummary
from beam_tfrec.errors import quoted
from beam_tfrec.exporting.found import FindReport, Match
from beam_tfrec.model.text import counted
from beam_tfrec.options import flag
from beam_tfrec.options.comparison import spelled
from beam_tfrec.reports import spell_bytes


def of_difference(difference: Difference) -> Iterator[str]:
    yield f"{difference.old} -> {difference.new}"
    for kind in (*KINDS, "unchanged"):
        count, examples = difference.counts[kind], difference.examples.get(kind, [])[:3]
        more = ", ..." if count > len(examples) else ""
        yield line(kind, f"{count:,}" + (f"  ({', '.join(examples)}{more})" if examples else ""))
    shifts = sorted(difference.classes.items(), key=lambda item: -abs(item[1][1] - item[1][0]))
    for name, (old, new) in shifts[:MOST_LINES]:
        yield line("class", f"{name}: {old:,} -> {new:,} ({new - old:+,})")
    moved = [*difference.class_ids.items(), *difference.category_ids.items()]
    if moved or difference.reused_ids:
        yield line(
            "ids",
            "Class ids have changed, so a model trained on one version does not fit the other.",
        )
    for name, (old, new) in moved[:MOST_LINES]:
        yield line("", f"{quoted(name)} had id {old}, and now has id {new}")
    for number, names in list(difference.reused_ids.items())[:MOST_LINES]:
        yield line("", f"id {number} was {quoted(names[0])}, and is now {quoted(names[1])}")
    for name, sides in difference.options.items():
        was, now = map(spelled, sides)
        yield line("option", f"{flag(name)}: {was} -> {now}")


def of_versions(versions: list[VersionSummary]) -> Iterator[str]:
    if not versions:
        yield "No build has succeeded here yet."
    for summary in versions:
        state = (
            "  (current)" if summary.current else "  (rolled back)" if summary.rolled_back else ""
        )
        if summary.pinned:
            state += "  (pinned)"
        if summary.problem:
            yield f"{summary.version}  {summary.problem}{state}"
            continue
        size = f"{counted(summary.records, 'record')}, {spell_bytes(summary.bytes)}"
        yield f"{summary.version}  {summary.created}  {size}{state}"
        yield line("splits", by_name(summary.splits))
        if summary.rejected:
            yield line("rejected", counted(summary.rejected, "row"))
        yield from (line("finding", f"{found.code}: {found.message}") for found in summary.findings)


def of_rollback(report: RollbackReport) -> Iterator[str]:
    instead = (
        "" if report.previous in (None, report.version) else f", in place of {report.previous}"
    )
    yield f"{report.path} is published{instead}: {counted(report.records, 'record')}, validated."


def of_pruning(pruning: Pruning | EraseReport) -> Iterator[str]:
    verb = "Would remove" if pruning.dry_run else "Removed"
    versions = ", ".join(pruning.removed) or "no version"
    work = counted(pruning.work_files, "work file")
    yield f"{verb} {versions} and {work}: {spell_bytes(pruning.bytes)}."
    yield line("kept", ", ".join(pruning.kept) or "no version")
    yield from (line("not ours", path) for path in pruning.left[:MOST_LISTED])


def of_erasing(report: EraseReport) -> Iterator[str]:
    yield from of_pruning(report)
    if not report.dry_run:
        yield line("erased", f"{counted(report.keys, 'key')}, which no build will bring back")


def of_pin(report: PinReport) -> Iterator[str]:
    yield f"{report.path} is pinned." if report.pinned else f"{report.path} is not pinned."


def of_found(report: FindReport) -> Iterator[str]:
    by_key: dict[str, list[Match]] = defaultdict(list)
    for match in report.matches:
        by_key[match.key].append(match)
    for key, matches in sorted(by_key.items()):
        yield key
        for match in matches:
            place = (
                f"{match.shard} at byte {match.offset:,}"
                if match.shard
                else f"no record: {match.reason}"
            )
            yield line(
                match.version, f"{match.split}  {place}{'  (current)' if match.current else ''}"
            )
    yield from (f"No version holds {quoted(name)}." for name in report.not_found)
    for name in report.not_written:
        if name not in report.not_found:
            yield f"The published version has no record of {quoted(name)}, so none was written."
    if report.written:
        yield f"Wrote {counted(len(report.written), 'file')}, such as {report.written[0]}"
