"""The list of a dataset's classes: its file, whether the records bear it out, and its drift."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from beam_tfrec import storage
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.metadata import Metadata, Version
from beam_tfrec.errors import DataError
from beam_tfrec.fields.field_stats import FieldStats, VersionChange, stored_ids
from beam_tfrec.model import Finding
from beam_tfrec.records.example import text
from beam_tfrec.records.wire import utf8
from beam_tfrec.storage import paths


class LabelStats(FieldStats):
    """Writes the file of classes, checks them against the records, and reports their drift."""

    def with_true_ids(self, version: Version, metadata: Metadata) -> Metadata:
        is_text = metadata.schema.label_type == "text"
        return replace(metadata, classes=_true_classes(version)) if is_text else metadata

    def drift(self, version_change: VersionChange) -> Iterator[Finding]:
        old, report = version_change.old, version_change.report
        if (was := old.class_counts) and version_change.has_many("relabelled"):
            yield Finding(
                "class_drift",
                f"{report.relabelled:,} of the {version_change.changes['kept']:,} records that "
                f"were also in {old.version} have a different label now. After the version is "
                "published, `beam-tfrec diff --rows` lists them.",
                report.relabelled,
                version_change.keys["relabelled"],
            )
        yield from version_change.shift(was, Counter(report.classes))

    def side_files(self, metadata: Metadata) -> dict[str, bytes]:
        """The file of classes, one a line.

        Line breaks are spelled out as in Python, and no two lines are alike.
        """
        lines, taken = [], set(metadata.classes)
        for number, name in enumerate(metadata.classes):
            line = name
            if name.splitlines() != [name]:
                line = "".join(
                    char if char.splitlines() == [char] else ascii(char)[1:-1] for char in name
                )
                while line in taken:
                    line += f" ({number})"
                taken.add(line)
            lines.append(f"{line}\n")
        return {layout.CLASSES: utf8("".join(lines))} if lines else {}


def listed_classes(folder: str) -> list[str]:
    try:
        return text(storage.read(paths.join(folder, layout.CLASSES))).splitlines()
    except FileNotFoundError:
        return []


def misnamed(classes: list[str], pairs: Iterable[tuple[int, bytes]]) -> list[tuple[int, bytes]]:
    """The ids and names from records that a list of classes contradicts."""
    return sorted(
        (number, name)
        for number, name in pairs
        if number >= 0 and (number >= len(classes) or utf8(classes[number]) != name)
    )


def _true_classes(version: Version) -> list[str]:
    stated, listed = version.metadata.classes, listed_classes(version.folder)
    pairs = set(stored_ids(version, "label", "label_text"))
    if fitting := [classes for classes in (stated, listed) if not misnamed(classes, pairs)]:
        # Of two that fit, one may have lost classes that are not in use.
        return listed if len(fitting) == 2 and listed[: len(stated)] == stated else fitting[0]
    names = {number: text(name) for number, name in pairs if number >= 0}
    if names.keys() == set(range(len(names))) and len(names) >= max(len(stated), len(listed)):
        return [name for _, name in sorted(names.items())]
    raise DataError(
        f"The classes in {version.path(layout.METADATA)} and {layout.CLASSES} do not match the "
        "records. Write the right names into the second file, one on each line, or return to a "
        "valid version with `beam-tfrec rollback`."
    )
