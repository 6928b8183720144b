"""Findings against the last version: what has changed that perhaps nobody meant."""

from collections.abc import Iterator
from itertools import islice

from beam_tfrec.building.plan.leaks import Leaks
from beam_tfrec.building.write.shard_stats import RowCounts
from beam_tfrec.dataset_format.metadata import Metadata
from beam_tfrec.errors import quoted
from beam_tfrec.fields import all_field_stats
from beam_tfrec.fields.field_stats import VersionChange
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.model import Finding
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.model.text import counted
from beam_tfrec.options import flag
from beam_tfrec.options.comparison import differing_options, spelled
from beam_tfrec.reports import BuildReport


def findings(
    old: Metadata, report: BuildReport, counts: RowCounts, images: Leaks, record_spec: RecordSpec
) -> Iterator[Finding]:
    options = record_spec.options
    if report.moved:
        keys = counts.changed_keys["moved"]
        is_assigned_anew = "splits" in options.guards.force or "splits" not in old.options
        advice = "" if options.order.splits and is_assigned_anew else " Check the manifests."
        some_records = counted(report.moved, "record[s] [is|are]")
        yield Finding(
            "split_moved",
            f"{some_records} in another split than in {old.version}, such as "
            f"{quoted(keys[0])}. A model may now be tested on what it was trained on.{advice}",
            report.moved,
            keys,
        )
    elif images.moved:
        some_images = counted(images.moved, "image[s] [has|have]")
        yield Finding(
            "split_moved",
            f"{some_images} a new key, and so a different split than in {old.version}, such as "
            f"{quoted(images.moved_rows[0])}. A model may now be tested on what it was trained "
            "on. To prevent this, give --key-column a column that stays the same when files are "
            "renamed.",
            images.moved,
            images.moved_rows,
        )
    differing = differing_options(old.options, options.given)
    version_change = VersionChange(old, report, counts.changes, counts.changed_keys, not differing)
    yield from islice(
        (
            finding
            for field_stats in all_field_stats(record_spec)
            for finding in field_stats.drift(version_change)
        ),
        1,
    )
    if differing:
        listed = ", ".join(
            f"{flag(name)} was {spelled(was)} and is {spelled(now)}"
            for name, (was, now) in list(differing.items())[:FINDING_EXAMPLES]
        )
        examples = list(map(flag, differing))[:FINDING_EXAMPLES]
        message = f"The options differ from those of {old.version}: {listed}."
        yield Finding("options_changed", message, len(differing), examples)
