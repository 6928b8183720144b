"""Findings against the last version: what a night changed that perhaps nobody meant."""

from collections import Counter
from collections.abc import Iterator

from beam_tfrec.building.plan.leaks import Leaks
from beam_tfrec.building.write.shard_stats import RowCounts
from beam_tfrec.dataset.metadata import Metadata
from beam_tfrec.errors import quoted
from beam_tfrec.model import Finding
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.options import Options, flag
from beam_tfrec.options.comparison import differing_options, spelled
from beam_tfrec.reports import BuildReport

# Of the rows: how many must be relabelled, or would have to be to restore the classes' shares.
_RELABELLED_SHARE = 0.3
_SHIFTED_SHARE = 0.2
# Fewer rows than this are everyday corrections, in however small a dataset.
_FEWEST_ROWS = 3


def findings(
    old: Metadata, report: BuildReport, counts: RowCounts, images: Leaks, options: Options
) -> Iterator[Finding]:
    if report.moved:
        keys = counts.changed_keys["moved"]
        is_drawn_anew = "splits" in options.guards.force or "splits" not in old.options
        advice = "" if options.order.splits and is_drawn_anew else " Check the manifests."
        yield Finding(
            "split_moved",
            f"{report.moved:,} record(s) are in another split than in {old.version}, such as "
            f"{quoted(keys[0])}. A model may now be tested on what it was trained on.{advice}",
            report.moved,
            keys,
        )
    elif images.moved:
        yield Finding(
            "split_moved",
            f"{images.moved:,} image(s) have a new key, and with it another split than in "
            f"{old.version}, such as {quoted(images.moved_rows[0])}. A model may now be tested on "
            "what it was trained on. A key column that outlasts such changes prevents this.",
            images.moved,
            images.moved_rows,
        )
    differing = differing_options(old.options, options.given)
    yield from _class_drift(old, report, counts, has_same_options=not differing)
    if differing:
        listed = ", ".join(
            f"{flag(name)} was {spelled(was)} and is {spelled(now)}"
            for name, (was, now) in list(differing.items())[:FINDING_EXAMPLES]
        )
        examples = list(map(flag, differing))[:FINDING_EXAMPLES]
        message = f"The options differ from those of {old.version}: {listed}."
        yield Finding("options_changed", message, len(differing), examples)


def _class_drift(
    old: Metadata, report: BuildReport, counts: RowCounts, has_same_options: bool
) -> Iterator[Finding]:
    was, now = Counter[str](), Counter(report.classes)
    for split in old.splits.values():
        was.update(split.class_counts or split.object_counts)
    for found in () if now else report.objects.values():
        now.update(found)
    kept, totals = report.records - report.added, (was.total(), now.total())
    many = max(_FEWEST_ROWS, _RELABELLED_SHARE * kept)
    if was and not now and old.schema.has_boxes:
        message = f"{old.version} has {totals[0]:,} object(s), and now there is none."
        yield Finding("class_drift", message, totals[0], sorted(was)[:FINDING_EXAMPLES])
    elif has_same_options and (count := counts.changes["reannotated"]) >= many:
        yield Finding(
            "class_drift",
            f"{count:,} of the {kept:,} images that {old.version} has too have other objects now. "
            "If the names of the classes were reordered, the label files must follow.",
            count,
            counts.changed_keys["reannotated"],
        )
    elif report.relabelled >= many and was:
        yield Finding(
            "class_drift",
            f"{report.relabelled:,} of the {kept:,} records that {old.version} has too have "
            "another label now. `beam-tfrec diff --rows` lists them once they are published.",
            report.relabelled,
            counts.changed_keys["relabelled"],
        )
    elif all(totals):
        shifts = {name: now[name] / totals[1] - was[name] / totals[0] for name in was | now}
        shifted = sum(map(abs, shifts.values())) / 2
        if shifted >= _SHIFTED_SHARE and shifted * min(totals) >= _FEWEST_ROWS:
            names = sorted(shifts, key=lambda it: (-abs(shifts[it]), it))[:FINDING_EXAMPLES]
            yield Finding(
                "class_drift",
                f"The shares of the classes have shifted since {old.version}: {quoted(names[0])} "
                f"went from {was[names[0]] / totals[0]:.0%} to {now[names[0]] / totals[1]:.0%}.",
                round(shifted * totals[1]),
                [name[:200] for name in names],
            )
