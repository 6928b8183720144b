"""Counts of objects, for the report and for dataset.json, and the map of their classes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.metadata import Metadata, SplitInfo, Version
from beam_tfrec.errors import quoted
from beam_tfrec.fields.field_stats import (
    FieldCounts,
    FieldStats,
    VersionChange,
    differing_counts,
    stored_ids,
)
from beam_tfrec.fields.kinds.objects.features import (
    DIFFICULT,
    KEYPOINTS,
    LABELS,
    MASKS,
    NAMES,
    keypoints_of_each,
)
from beam_tfrec.model import Finding, Row, Schema
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.model.text import counted
from beam_tfrec.records.example import Features, text
from beam_tfrec.records.wire import utf8
from beam_tfrec.reports import BuildReport

# The field's counts are of the records with each of these values, of the objects of each class as
# "object/ID", and of the records whose objects have N keypoints as "keypoints/N".
_COUNTED_VALUES = {
    "boxes": LABELS,
    "box_masks": MASKS,
    "box_keypoints": KEYPOINTS[0],
    "box_difficult": DIFFICULT,
}


def _numbered(prefix: str, counts: FieldCounts) -> dict[int, int]:
    return {
        int(name[len(prefix) :]): count for name, count in counts.items() if name.startswith(prefix)
    }


class ObjectStats(FieldStats):
    """Counts objects by class, writes the label map, and reports missing classes and drift."""

    def _by_class(self, counts: FieldCounts) -> dict[str, int]:
        return self.record_spec.categories.counted(_numbered("object/", counts))

    def with_true_ids(self, version: Version, metadata: Metadata) -> Metadata:
        """The metadata with the classes that the records hold.

        If a sample shows one class to be wrong, all the records are read.
        """

        def named(is_sample: bool) -> dict[str, str]:
            pairs = stored_ids(version, LABELS, NAMES, is_sample)
            return {str(number): text(name) for number, name in pairs if name}

        stated, sampled = metadata.categories, named(True) if metadata.schema.has_boxes else {}
        if all(stated.get(number, name) == name for number, name in sampled.items()):
            return metadata
        found = named(False)
        unused = {number: name for number, name in stated.items() if name not in found.values()}
        return replace(metadata, categories=unused | found)

    def count_row(self, row: Row) -> list[str]:
        found = row.inputs.annotations
        return [f"object/{thing.category or 0}" for thing in found.things] if found else []

    def report_rows(self, report: BuildReport, splits: Mapping[str, FieldCounts]) -> BuildReport:
        """Adds the objects' counts, and a finding for classes that train lacks.

        A small split often lacks a rare object, but a class that train lacks is not learnt.
        """
        if "annotations" not in (self.record_spec.inputs or ()):
            return report
        counts = {name: self._by_class(splits.get(name, FieldCounts())) for name in report.splits}
        report = replace(report, objects=counts)
        used = {name for by_class in counts.values() for name in by_class}
        if not (lacking := sorted(used.difference(counts.get("train", used)))):
            return report
        some_classes = counted(len(lacking), "class[es]")
        message = f"The train split has no object of {some_classes}, such as {quoted(lacking[0])}."
        finding = Finding("class_missing", message, len(lacking), lacking[:FINDING_EXAMPLES])
        return report.with_findings([finding])

    def drift(self, version_change: VersionChange) -> Iterator[Finding]:
        old, report = version_change.old, version_change.report
        was = sum((Counter(split.object_counts) for split in old.splits.values()), Counter())
        now = sum(map(Counter, report.objects.values()), Counter[str]())
        if was and not (now or report.classes) and old.schema.has_boxes:
            message = (
                f"{old.version} has {counted(was.total(), 'object')}, but the new version has none."
            )
            yield Finding("class_drift", message, was.total(), sorted(was)[:FINDING_EXAMPLES])
        if (
            report.objects
            and version_change.has_same_options
            and version_change.has_many("same_image")
        ):
            yield Finding(
                "class_drift",
                f"{version_change.changes['same_image']:,} of the "
                f"{version_change.changes['kept']:,} images that were also in {old.version} have "
                "different objects now. If you reordered the class names, update the ids in the "
                "label files too.",
                version_change.changes["same_image"],
                version_change.keys["same_image"],
            )
        if not report.classes:
            yield from version_change.shift(was, now)

    def count_record(self, features: Features) -> list[str]:
        if LABELS not in features:
            return []
        counted = [name for name, feature in _COUNTED_VALUES.items() if feature in features]
        counted += [f"object/{number}" for number in features[LABELS]]
        return [*counted, f"keypoints/{n}"] if (n := keypoints_of_each(features)) else counted

    def why_unreadable(self, found: FieldCounts, records: int) -> str | None:
        for name in (name for name in _COUNTED_VALUES if 0 < found[name] < records):
            return (
                f"{found[name]:,} of {records:,} records have {name}. Make the transform give "
                f"every row {'boxes and box_labels' if name == 'boxes' else name}, with empty "
                "values if the row has no objects."
            )
        if len(keypoints := _numbered("keypoints/", found)) > 1:
            return (
                f"Some objects have {min(keypoints)} keypoints and others {max(keypoints)}. Make "
                "the transform give each object the same number."
            )
        return None

    def describe_schema(self, schema: Schema, found: FieldCounts, records: int) -> Schema:
        return replace(
            schema,
            has_boxes="boxes" in found,
            has_box_masks="box_masks" in found,
            keypoints=max(_numbered("keypoints/", found), default=0),
            has_difficult="box_difficult" in found,
        )

    def describe_split(
        self, split: SplitInfo, planned: FieldCounts, found: FieldCounts
    ) -> SplitInfo:
        """Adds the objects' counts. Those only painted into a mask are counted from the rows."""
        return replace(split, object_counts=self._by_class(found if "boxes" in found else planned))

    def side_files(self, metadata: Metadata) -> dict[str, bytes]:
        """The label map. The Object Detection API refuses an id below 1, so those are left out."""
        items = (
            b'item {\n  id: %d\n  name: "%s"\n}\n' % (number, _escaped(name))
            for number, name in sorted(metadata.category_names.items())
            if number > 0
        )
        return {layout.LABEL_MAP: b"".join(items)} if metadata.categories else {}

    def report_version(self, report: BuildReport, metadata: Metadata) -> BuildReport:
        """Reports the stored counts, which a crop or a --transform changes from the manifests'."""
        counts = {name: split.object_counts for name, split in metadata.splits.items()}
        return replace(report, objects=counts) if metadata.schema.has_boxes else report

    def miscounts(self, split: SplitInfo, found: FieldCounts) -> list[str]:
        """Compares the objects' counts, if there are any: the first release stored none."""
        if not (split.object_counts and self.record_spec.schema.has_boxes):
            return []
        return differing_counts("object_counts", split.object_counts, self._by_class(found))


def _escaped(name: str) -> bytes:
    return b"".join(
        b"\\%03o" % byte if byte < 32 or byte in b'"\\\x7f' else bytes([byte])
        for byte in utf8(name)
    )
