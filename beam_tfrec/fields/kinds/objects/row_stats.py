"""What is inferred for the objects of a whole dataset: their ids, and what each of them has."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from beam_tfrec.errors import UsageError, quoted
from beam_tfrec.fields.class_ids import ClassIds, look_alikes, read_classes
from beam_tfrec.fields.class_map import ClassMap, class_map
from beam_tfrec.fields.kinds.mask_colors import with_new_ids
from beam_tfrec.fields.record_spec import AllRows, RecordSpec, RowStats
from beam_tfrec.limits import MAX_CLASSES
from beam_tfrec.manifest.tables.nested_objects import (
    are_likely_corners,
    has_an_area_either_way,
    may_be_corners,
)
from beam_tfrec.model import GARDEN, Finding, Row
from beam_tfrec.model.accumulator import joined_by, smallest
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.model.text import counted
from beam_tfrec.options import Options

_BACKGROUND = re.compile(r"_*background_*", re.IGNORECASE)


@dataclass
class ObjectRowStats(RowStats):
    """Row stats for objects: their classes, and whether they have outlines and keypoints."""

    classes: Counter[tuple[int | None, str]] = field(default_factory=Counter)
    """The number of objects by class id and name. A class known only by name has no id yet."""
    keypoints: int = joined_by(max, int)
    has_difficult: bool = False
    outlined: int = 0
    bare: int = 0
    """The number of objects with no outline, in rows that have no file for their class mask."""
    bare_keys: list[str] = smallest()
    of_skipped_rows: set[tuple[int | None, str]] = field(default_factory=set)
    """The classes of skipped rows, which get their ids as if no row had been skipped."""
    assumed: Counter[bool] = field(default_factory=Counter)
    """The boxes that were taken as a corner and a size, by whether they could be two corners."""

    def add_skipped(self, rows: list[Row]) -> None:
        for row in rows:
            if row.inputs.annotations and not row.rejection:
                things = row.inputs.annotations.things
                self.of_skipped_rows.update((thing.category, thing.name) for thing in things)

    def add(self, rows: list[Row]) -> None:
        for row in rows:
            if (annotations := row.inputs.annotations) is None or row.rejection:
                continue
            objects = annotations.things
            self.classes.update([(thing.category, thing.name) for thing in objects])
            if annotations.is_format_assumed:
                boxes = ((box.left, box.top, box.width, box.height) for box in objects)
                self.assumed.update(
                    may_be_corners(*box) for box in boxes if has_an_area_either_way(*box)
                )
            counts = (len(thing.keypoints) // 3 for thing in objects)
            self.keypoints = max(self.keypoints, annotations.keypoints, *counts)
            self.has_difficult |= annotations.has_difficult
            outlined = sum(1 for thing in objects if thing.outlines)
            self.outlined += outlined
            if outlined < len(objects) and not row.inputs.expects_mask:
                self.bare += len(objects) - outlined
                self.bare_keys = sorted({*self.bare_keys, row.key})[:FINDING_EXAMPLES]

    def merge(self, other: "ObjectRowStats") -> None:
        super().merge(other)
        if len(self.classes) > MAX_CLASSES:
            raise UsageError(f"The objects have more than {MAX_CLASSES:,} different classes.")

    def check(self, whole: AllRows) -> None:
        """Refuses to store what the manifests do not have."""
        whole.refuse_a_mix("annotations", "boxes")
        if are_likely_corners(self.assumed[True], self.assumed.total()):
            raise UsageError(
                "Nearly all the boxes could be two corners, or a corner and a size. Say which: "
                "--box-format xyxy (two corners) or --box-format xywh."
            )
        options, inputs, wanted = whole.options, whole.inputs, whole.options.objects.annotations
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

    def infer(self, record_spec: RecordSpec, whole: AllRows) -> RecordSpec:
        stored, schema = whole.options.objects.stored, record_spec.schema
        if "annotations" not in whole.inputs and not whole.notes.categories:
            record_spec = _with_classes_mapped(record_spec, whole, record_spec.categories)
            if whole.previous and "map_classes" in whole.previous.options:
                # Without the map that numbered them, the masks' classes would get other ids.
                record_spec.categories.refuse_moves(whole.previous.category_names)
            return record_spec
        keypoints = self.keypoints if "keypoints" in stored else 0
        # Validation holds every record to the schema, and a --transform may change any part.
        if "annotations" in whole.inputs and "boxes" in stored and not whole.options.has_users_code:
            schema = replace(schema, has_boxes=True, has_box_masks="masks" in stored)
            schema = replace(schema, keypoints=keypoints, has_difficult=self.has_difficult)
        inferred = {**record_spec.inferred, "objects": (keypoints, self.has_difficult)}
        record_spec = replace(record_spec, schema=schema, inferred=inferred)
        if whole.options.choices.map_classes:
            # The manifests' own classes, to which earlier versions and --classes do not speak.
            own = whole._replace(
                previous=None, published=None, options=whole.options.changed(classes=None)
            )
            if (
                mapped := _with_classes_mapped(record_spec, whole, self._categories(own))
            ) is not record_spec:
                new_ids = mapped.inferred.get("new ids", {})
                dropped = sum(
                    count
                    for (number, name), count in self.classes.items()
                    if new_ids.get(name if number is None else number, 0) is None
                )
                return replace(mapped, inferred={**mapped.inferred, "dropped": dropped})
        return replace(record_spec, categories=self._categories(whole))

    def _categories(self, whole: AllRows) -> ClassIds:
        """The objects' classes.

        Ids that a manifest gives stay. Named classes keep their earlier ids, or get the next.
        """
        notes, earlier = whole.notes, whole.previous.category_names if whole.previous else {}
        # A table's bare numbers take the names that another manifest has for them.
        classes = self.classes.keys() | self.of_skipped_rows
        in_rows = sorted((number, name) for number, name in classes if number is not None)
        given = ClassIds(dict(in_rows) | notes.categories)
        listed = [name for _, names in sorted(notes.class_lists.items()) for name in names]
        wanted = [*listed, *sorted(name for number, name in classes if number is None)]
        if wanted and (file := whole.options.labels.classes):
            given, wanted = _with_file(given.names, file), []
        given.refuse_moves(earlier, set(wanted))
        table = replace(given, names=earlier | given.names).with_names(wanted, 1)
        # The classes of abandoned versions come back only if something names them.
        retired = earlier.keys() - (whole.published.category_names if whole.published else ())
        named = {*(name for _, name in classes), *notes.categories.values(), *listed}
        names = {
            number: name
            for number, name in table.names.items()
            if number not in retired or name in named
        }
        return replace(table, names=names)

    def findings(self, record_spec: RecordSpec, whole: AllRows) -> Iterator[Finding]:
        return _findings(self, record_spec, whole.options)


def _with_classes_mapped(record_spec: RecordSpec, whole: AllRows, own: ClassIds) -> RecordSpec:
    """Applies --map-classes. Changes nothing if the map names no class of objects or masks."""
    mapping, has_masks = class_map(whole.options), "mask" in whole.inputs
    if mapping and has_masks and not own.names:
        cells = [cell for pair in mapping.new.items() for cell in pair if cell]
        word = next((cell for cell in cells if not cell.isdecimal()), None)
        if not word:
            return _with_numbers_mapped(record_spec, whole, mapping)
        if not (record_spec.vocabulary.type or "annotations" in whole.inputs):
            raise UsageError(
                f"--map-classes has {quoted(word)}, but the classes in these masks have numbers "
                "and no names. Write numbers, or name the classes with --mask-colors."
            )
    # A map that has numbered the classes goes on doing so, though all that it names have gone.
    was_mapped = whole.published and "map_classes" in whole.published.options
    is_for_these = own.names and was_mapped
    if not (
        mapping and (is_for_these or mapping.new.keys() & {*own.ids, *record_spec.categories.ids})
    ):
        return record_spec
    earlier, file = (
        whole.previous.category_names if whole.previous else {},
        whole.options.labels.classes,
    )
    known = _with_file({}, file) if file and not record_spec.vocabulary.type else ClassIds(earlier)
    table, new_ids = mapping.renumbered(own.names, known)
    table.refuse_moves(earlier)
    by_name = {name: new_ids[number] for number, name in own.names.items()}
    of_colors = record_spec.categories.names
    record_spec = replace(
        record_spec,
        categories=table,
        inferred={**record_spec.inferred, "new ids": new_ids | by_name},
    )
    if not has_masks:
        return record_spec
    if _masks_hold(own.names, of_colors, whole):
        return with_new_ids(record_spec, new_ids, are_all=True)
    if of_colors:
        return with_new_ids(record_spec, mapping.renumbered(of_colors, ClassIds())[1], are_all=True)
    message = (
        "--map-classes changed the classes of the objects, but not the masks, whose values have "
        "no names. To map the masks too, name each value with --mask-colors."
    )
    whole.notes.findings.append(Finding("ignored_option", message, 1, ["--map-classes"]))
    return record_spec


def _with_numbers_mapped(record_spec: RecordSpec, whole: AllRows, mapping: ClassMap) -> RecordSpec:
    if record_spec.vocabulary.type:
        message = (
            "--map-classes changed these numbers in the masks as well as in the labels. If the "
            "numbers mean something else in the masks, name the masks' values with --mask-colors."
        )
        whole.notes.findings.append(Finding("suspect_labels", message, 1, ["--map-classes"]))
    new_ids = {int(old): int(new) if new else None for old, new in mapping.new.items()}
    return with_new_ids(record_spec, new_ids, are_all=False)


def _masks_hold(classes: dict[int, str], of_colors: dict[int, str], whole: AllRows) -> bool:
    """Whether the values in mask files are known to be the ids of these classes.

    They are if the masks' colours have the same names in the same order, or if the classes are
    bare numbers, which the user gave. Ids that we made up for names say nothing of a mask.
    """
    if of_colors:
        # A list of classes often leaves the background out.
        return of_colors | {0: ""} == classes | {0: ""}
    are_numbers = all(name == str(number) for number, name in classes.items())
    return are_numbers or whole.notes.masks_hold_categories or "annotations" not in whole.inputs


def _with_file(given: dict[int, str], file: str) -> ClassIds:
    # LabelMe's labels.txt starts with a line that is no class.
    if not (lines := [line for line in read_classes(file) if line != "__ignore__"]):
        raise UsageError(f"{file} names no class. Write one class name on each line.")
    table = ClassIds.listed(file, lines, 0 if _BACKGROUND.fullmatch(lines[0]) else 1)
    for number in sorted(given.keys() & table.names.keys()):
        if given[number] != table.names[number]:
            raise UsageError(
                f"--classes gives {quoted(table.names[number])} the id {number}, which a manifest "
                f"gives to {quoted(given[number])}. Put the file in the order of those ids."
            )
    return replace(table, names=given | table.names)


def _findings(
    stats: ObjectRowStats, record_spec: RecordSpec, options: Options
) -> Iterator[Finding]:
    categories, new_ids = record_spec.categories, record_spec.inferred.get("new ids", {})
    wanted, names = options.objects, categories.names
    counts = Counter[int | None]()
    for (number, name), count in stats.classes.items():
        own = categories.ids.get(name) if number is None else number
        counts[new_ids.get(name if number is None else number, own)] += count
    if counts[0] and (options.storage.schema == GARDEN or "semantic" in wanted.stored):
        some_objects = counted(counts[0], "object[s] [is|are]")
        yield Finding(
            "background_class",
            f"{some_objects} of category 0, {quoted(names[0])}. Trainers and class masks treat 0 "
            "as the background, so a model will not learn this class. Number the classes from 1.",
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
    if options.labels.classes and stats.classes and not categories.file:
        message = "--classes changed nothing: the objects have ids of their own."
        yield Finding("ignored_option", message, 1, ["--classes"])
    if stats.bare and wanted.needs_outlines:
        some_objects = counted(
            stats.bare, "object[s] [has|have] a box and no outline, so [it covers|they cover]"
        )
        yield Finding(
            "missing_annotations",
            f"{some_objects} no pixel of a mask. One is in {quoted(stats.bare_keys[0])}.",
            stats.bare,
            stats.bare_keys,
        )
    in_use = Counter(name for number, name in names.items() if counts[number])
    if twice := sorted(name for name, count in in_use.items() if name and count > 1):
        yield Finding(
            "suspect_labels",
            f"Objects called {quoted(twice[0])} have several ids. If they are one class, give "
            "them one id in every manifest.",
            len(twice),
            twice[:FINDING_EXAMPLES],
        )
    for message in list(look_alikes(list(in_use), set(in_use)))[:10]:
        yield Finding("suspect_labels", message)
