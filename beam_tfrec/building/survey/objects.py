"""What is settled for the objects of a whole dataset: their ids, and what each of them has."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from beam_tfrec.building.survey.labels import look_alikes, read_classes
from beam_tfrec.dataset.metadata import Metadata
from beam_tfrec.errors import DataError, UsageError, quoted
from beam_tfrec.fields.categories import Categories
from beam_tfrec.fields.object_features import ObjectCounts
from beam_tfrec.limits import MAX_CLASSES
from beam_tfrec.manifest.parts import ManifestNotes
from beam_tfrec.model import GARDEN, Finding, MaskColor, Row, Schema
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.options import Options
from beam_tfrec.reports import BuildReport

_BACKGROUND = re.compile(r"_*background_*", re.IGNORECASE)


@dataclass
class ObjectStats:
    """Of the objects of some rows. It merges in any order."""

    images: int = 0
    """The rows that have annotations, even if those hold no object."""
    classes: Counter[tuple[int | None, str]] = field(default_factory=Counter)
    """By id and name. A class that is known only by its name has no id yet."""
    keypoints: int = 0
    has_difficult: bool = False
    outlined: int = 0
    bare: int = 0
    """Objects with no outline, in rows that have no file for their class mask."""
    bare_keys: list[str] = field(default_factory=list)

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if (annotations := row.inputs.annotations) is None or row.rejection:
                continue
            objects = annotations.things
            self.images += 1
            self.classes.update([(it.category, it.name) for it in objects])
            counts = (len(it.keypoints) // 3 for it in objects)
            self.keypoints = max(self.keypoints, annotations.keypoints, *counts)
            self.has_difficult |= annotations.has_difficult
            outlined = sum(bool(it.outlines) for it in objects)
            self.outlined += outlined
            if outlined < len(objects) and not row.inputs.expects_mask:
                self.bare += len(objects) - outlined
                self.bare_keys = sorted({*self.bare_keys, row.key})[:FINDING_EXAMPLES]

    def merge(self, other: "ObjectStats") -> None:
        self.images += other.images
        self.classes.update(other.classes)
        if len(self.classes) > MAX_CLASSES:
            raise UsageError(f"The objects have more than {MAX_CLASSES:,} different classes.")
        self.keypoints = max(self.keypoints, other.keypoints)
        self.has_difficult |= other.has_difficult
        self.outlined += other.outlined
        self.bare += other.bare
        self.bare_keys = sorted({*self.bare_keys, *other.bare_keys})[:FINDING_EXAMPLES]

    def check(self, options: Options, inputs: set[str]) -> None:
        """Refuses to store what the manifests do not have."""
        wanted = options.objects.annotations
        if not wanted or not inputs:
            return
        if "annotations" not in inputs and not (wanted == ("semantic",) and "mask" in inputs):
            lacking = "objects"
        elif "keypoints" in wanted and self.classes and not self.keypoints:
            lacking = "keypoints"
        elif not self.outlined and (self.classes if "masks" in wanted else self.bare):
            lacking = "outlines" if options.objects.needs_outlines else ""
        else:
            lacking = ""
        if lacking:
            raise UsageError(f"--annotations {','.join(wanted)}: the manifests have no {lacking}.")


def choose_categories(
    stats: ObjectStats,
    notes: ManifestNotes,
    options: Options,
    previous: Metadata | None,
    colors: list[MaskColor],
) -> Categories:
    """Ids that a manifest gives stay. Named classes keep their earlier ids, or get the next."""
    if not (stats.images or notes.categories):
        named = {index: it.name for index, it in enumerate(colors) if it.name}
        return Categories(named, colors=colors)
    earlier = previous.category_names if previous else {}
    given = _given_ids(stats, notes)
    used = sorted(name for number, name in stats.classes if number is None)
    listed = [name for _, names in sorted(notes.class_lists.items()) for name in names]
    file = options.labels.classes if used or listed else None
    # LabelMe's labels.txt starts with a line that is no class.
    if by_line := [it for it in read_classes(file) if it != "__ignore__"] if file else []:
        first = 0 if _BACKGROUND.fullmatch(by_line[0]) else 1
        given = _united(given, dict(enumerate(by_line, first)))
        listed = used = []
    names = earlier | given
    _refuse_moved_ids(earlier, given, {*used, *listed})
    known = set(names.values())
    new = [name for name in dict.fromkeys([*listed, *used]) if name not in known]
    names |= enumerate(new, max([0, *names]) + 1)
    keypoints = stats.keypoints if "keypoints" in options.objects.stored else 0
    in_order = dict(sorted(names.items()))
    return Categories(in_order, file, by_line, keypoints, stats.has_difficult, colors)


def _given_ids(stats: ObjectStats, notes: ManifestNotes) -> dict[int, str]:
    """A table's bare numbers take the names that another manifest has for them."""
    in_rows = sorted((number, name) for number, name in stats.classes if number is not None)
    return dict(in_rows) | notes.categories


def _united(given: dict[int, str], listed: dict[int, str]) -> dict[int, str]:
    for number in sorted(given.keys() & listed.keys()):
        if given[number] != listed[number]:
            raise UsageError(
                f"--classes gives {quoted(listed[number])} the id {number}, which a manifest "
                f"gives to {quoted(given[number])}. Put the file in the order of those ids."
            )
    return given | listed


def _refuse_moved_ids(earlier: dict[int, str], given: dict[int, str], named: set[str]) -> None:
    """A manifest may give a class a new name, but not a name another id."""
    ids = {name: number for number, name in given.items()}
    kept = {name for number, name in earlier.items() if given.get(number) == name}
    for number, name in earlier.items():
        has_moved = name in ids or (name in named and number in given)
        if has_moved and name not in kept:
            raise DataError(
                f"The class {quoted(name)} has id {number} in the published version, and would get "
                "another. Give it that id again, or build into a new folder."
            )


def findings(
    stats: ObjectStats, categories: Categories, options: Options, inputs: set[str]
) -> Iterator[Finding]:
    wanted, names = options.objects, categories.names
    ids = {name: number for number, name in names.items()}
    counts = Counter[int | None]()
    for (number, name), count in stats.classes.items():
        counts[ids.get(name) if number is None else number] += count
    if counts[0] and (options.storage.schema == GARDEN or "semantic" in wanted.stored):
        yield Finding(
            "background_class",
            f"{counts[0]:,} object(s) are of category 0, {quoted(names[0])}. Trainers and class "
            "masks take 0 for the background, so it will not be learnt. Number the classes from 1.",
            counts[0],
            [names[0]],
        )
    if "semantic" in wanted.stored and (count := counts[ignored := options.kinds.ignore_index]):
        yield Finding(
            "suspect_labels",
            f"The class {quoted(names[ignored])} has the id {ignored}, which in a class mask "
            "means a pixel to ignore. Give another --ignore-index.",
            count,
            [names[ignored]],
        )
    if wanted.mask_colors and "mask" not in inputs:
        message = "--mask-colors changed nothing: no row has a mask file."
        yield Finding("ignored_option", message, 1, ["--mask-colors"])
    if options.labels.classes and stats.classes and not categories.file:
        message = "--classes changed nothing: the objects have ids of their own."
        yield Finding("ignored_option", message, 1, ["--classes"])
    if stats.bare and wanted.needs_outlines:
        yield Finding(
            "missing_annotations",
            f"{stats.bare:,} object(s) have a box and no outline, so they cover no pixel of a "
            f"mask. One is in {quoted(stats.bare_keys[0])}.",
            stats.bare,
            stats.bare_keys,
        )
    in_use = Counter(name for number, name in names.items() if counts[number])
    if twice := sorted(name for name, count in in_use.items() if count > 1):
        yield Finding(
            "suspect_labels",
            f"Objects called {quoted(twice[0])} have several ids. If they are one class, give "
            "them one id in every manifest.",
            len(twice),
            twice[:FINDING_EXAMPLES],
        )
    for message in list(look_alikes(list(in_use), set(in_use)))[:10]:
        yield Finding("suspect_labels", message)


def untrained(report: BuildReport) -> Iterator[Finding]:
    """A small split often lacks a rare object, but a class that train lacks cannot be learnt."""
    if "train" in report.splits:
        trained = report.objects.get("train", {})
        if lacking := sorted(
            {it for found in report.objects.values() for it in found} - {*trained}
        ):
            message = (
                f"train has no object of {len(lacking):,} class(es), such as {quoted(lacking[0])}."
            )
            yield Finding("class_missing", message, len(lacking), lacking[:FINDING_EXAMPLES])


def by_name(counts: Mapping[int, int], names: Mapping[int, str]) -> dict[str, int]:
    named = Counter[str]()
    for number, count in sorted(counts.items()):
        named[names.get(number, str(number))] += count
    return dict(named)


def with_stored_counts(report: BuildReport, metadata: Metadata, is_new: bool) -> BuildReport:
    """A crop or a --transform makes them differ from the manifests' counts.

    An earlier version may be from before they were stored.
    """
    counts = {name: split.object_counts for name, split in metadata.splits.items()}
    are_known = metadata.schema.has_boxes and (is_new or any(counts.values()))
    return dataclasses.replace(report, objects=counts) if are_known else report


def as_planned(schema: Schema, categories: Categories, options: Options) -> Schema:
    """What validation will hold every record to. Under a --transform, see `as_read_back`."""
    stored = options.objects.stored
    if not schema.has_boxes or "boxes" not in stored or options.pixels.transform:
        return dataclasses.replace(schema, has_boxes=False)
    return dataclasses.replace(
        schema,
        has_box_masks="masks" in stored,
        keypoints=categories.keypoints,
        has_difficult=categories.has_difficult,
    )


def as_read_back(schema: Schema, counted: ObjectCounts) -> Schema:
    """A --transform may add or take away any part, so only the records can tell."""
    return dataclasses.replace(
        schema,
        has_boxes="boxes" in counted.records,
        has_box_masks="box_masks" in counted.records,
        keypoints=max(counted.keypoints, default=0),
        has_difficult="box_difficult" in counted.records,
    )


def unevenness(counted: ObjectCounts, records: int) -> str | None:
    """Why no reader could parse all of the records alike, if that is so."""
    for name, count in counted.records.items():
        if count < records:
            return (
                f"{count:,} of {records:,} records have {name}. Have the transform give every row "
                f"{'boxes and box_labels' if name == 'boxes' else name}, empty where it has no "
                "objects."
            )
    if len(counted.keypoints) > 1:
        return (
            f"Some objects have {min(counted.keypoints)} keypoints and others "
            f"{max(counted.keypoints)}. Have the transform give each the same number."
        )
    return None
