"""Rules for objects that are the same in every format."""

import cmath
import math
from collections.abc import Sequence

import numpy as np

from beam_tfrec.errors import Advice, quoted
from beam_tfrec.images import outlines
from beam_tfrec.images.picture import Array
from beam_tfrec.manifest.cells import normal
from beam_tfrec.manifest.chunks import Manifest, ManifestNotes
from beam_tfrec.model import Annotation, Annotations, Finding, Labels, Outline
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.options import Options, flag
from beam_tfrec.storage import paths

_MOST_WARNINGS = 10
_FOR_TABLES = ("group_by", "mask_column", "mask_template", "label_pattern", "one_hot_columns")
OUTLINES_UNSTORED = (
    "Objects have outlines, which are left out: only their boxes are stored. Add --annotations "
    "masks for a mask of each object, or --annotations boxes,semantic for one mask of classes."
)
KEYPOINTS_UNSTORED = (
    "Objects have keypoints, which are left out. To store them, add --annotations keypoints."
)
LATE_OBJECTS = "this image has objects, and the first had none. Give --annotations boxes."
_LEFT_OUT = (
    "Objects that have no usable box or class are left out. The warnings name the first few."
)


class Damaged(Exception):
    """An annotation file, or one image's part of it, that cannot be read."""

    def __init__(self, line: int | None, why: str) -> None:
        self.line, self.why = line, why


class Remarks:
    """Gathers what some rows leave unstored, into their notes."""

    def __init__(self, notes: ManifestNotes) -> None:
        self.notes = notes
        self._keys: dict[str, list[str]] = {}

    def unstored(self, name: str, message: str, key: str) -> None:
        self.notes.unused_columns.add(name)
        self.report(message, key)

    def report(self, message: str, key: str) -> None:
        self._keys.setdefault(message, []).append(key)

    def leave_out(self, annotations: Annotations, place: str, what: str, why: str) -> None:
        annotations.left_out += 1
        self.report(_LEFT_OUT, place)
        if len(self.notes.warnings) < _MOST_WARNINGS:
            self.notes.warnings.append(f"{place}: {what} is left out: {why}.")

    def add(self, annotations: Annotations, new: Annotation, place: str, what: str = "") -> None:
        """Adds the object if its box can be used."""
        if why := fault_of(new, annotations):
            self.leave_out(annotations, place, what or f"a {quoted(new.name)}", why)
        else:
            annotations.objects.append(new)

    def finish(self) -> ManifestNotes:
        for message, keys in self._keys.items():
            examples = sorted(set(keys))[:FINDING_EXAMPLES]
            self.notes.findings.append(Finding("unused_data", message, len(keys), examples))
        return self.notes


def fault_of(box: Annotation, image: Annotations) -> str | None:
    if box.outlines and (box.left, box.top, box.width, box.height) == (0, 0, 0, 0):
        return None
    if (
        not math.isfinite(box.left + box.top + box.width + box.height)
        or min(box.width, box.height) <= 0
    ):
        return f"its box is {box.width:g} wide and {box.height:g} high"
    height, width = (1, 1) if image.is_relative else (image.height, image.width)
    is_past_the_end = box.left >= (width or math.inf) or box.top >= (height or math.inf)
    if is_past_the_end or box.left + box.width <= 0 or box.top + box.height <= 0:
        return "its box lies outside the image"
    return None


def around(coordinates: Sequence[float], name: str) -> Annotation:
    """The object whose box just holds these points, given as x, y, x, y ..."""
    across, down = coordinates[::2], coordinates[1::2]
    left, top = min(across), min(down)
    return Annotation(left, top, max(across) - left, max(down) - top, None, name, 0)


def outlined(corners: Sequence[float], name: str, is_relative: bool = False) -> Annotation:
    """The object inside a polygon. Raises Damaged."""
    found = around(corners, name)
    try:
        found.outlines = (
            (outlines.relative_polygon if is_relative else outlines.polygon)(corners),
        )
    except ValueError as fault:
        raise Damaged(None, str(fault)) from None
    return found


def outline_of_patch(patch: Array, top: int, left: int, image: Annotations) -> Outline:
    """The run lengths of a small mask that lies inside an image, which is itself never drawn."""
    bordered = np.pad(patch.T.astype(bool), ((0, 0), (1, 1)))
    columns, rows = np.nonzero(bordered[:, 1:] != bordered[:, :-1])
    edges, counts = np.unique((left + columns) * image.height + top + rows, return_counts=True)
    # A run that ends at the foot of one column and starts at the head of the next goes on.
    pixels = image.height * image.width
    edges = edges[(counts == 1) & (edges < pixels)]
    runs = np.diff(edges, prepend=0, append=pixels)
    return outlines.coco_runs(runs.tolist(), image.height, image.width)


def rotated(corners: Sequence[float], x: float, y: float, degrees: float) -> list[float]:
    """The corners, turned clockwise about x, y, as an image shows it."""
    turn = cmath.rect(1, math.radians(degrees))
    points = (
        complex(a - x, b - y) * turn for a, b in zip(corners[::2], corners[1::2], strict=True)
    )
    return [number for point in points for number in (x + point.real, y + point.imag)]


def image_key(path: str, manifest: Manifest) -> str:
    """Images often lie in a folder beside the annotations, and a key must survive their moving."""
    root = manifest.key_root
    if not path.startswith(f"{root}/"):
        root = paths.common_folder([root, paths.parent(path)])
    return normal(paths.relative(path, root))


def own_split(split: str | None, manifest: Manifest, options: Options) -> str | None:
    """The split of rows to which a layout gives `split`."""
    if split is None or options.columns.split_column == "none":
        return manifest.split
    if manifest.split not in (None, split):
        raise manifest.error(
            None,
            f"the file names its own split, {split}, but was given as {manifest.split}=. Remove "
            f"{manifest.split}= from the command, or give --split-column none.",
        )
    return split


def table_options(options: Options) -> list[str]:
    """The options that were given, and that only a table can serve."""
    return [name for name in _FOR_TABLES if name in options.given]


def check_options(manifest: Manifest, options: Options, format: str) -> None:
    for name in table_options(options):
        raise manifest.error(
            None,
            f"{flag(name)} cannot be used with {format} annotations. To read a folder for its "
            "images alone, give --annotations none.",
        )
    if not options.objects.stored:
        raise manifest.error(None, f"--annotations none would store nothing of this {format} file.")


def label_among(tags: list[str], manifest: Manifest, line: int, options: Options) -> Labels:
    """The label of a whole image, from the tags that a tool gave it."""
    if options.columns.label_column == "none":
        return None
    if options.labels.multi_label:
        return list(dict.fromkeys(tags))
    if len(set(tags)) > 1:
        advice = [Advice("To store them all", ["--multi-label"])]
        raise manifest.error(line, "the image has several labels. Add --multi-label.", advice)
    return next(iter(tags), None)


def refuse_unstorable(
    manifest: Manifest, line: int, kind: str, remarks: Remarks, options: Options
) -> None:
    """Raises for a kind of annotation that no record can hold, unless it is ignored."""
    remarks.notes.unused_columns.add(kind)
    if kind not in options.tables.ignore_columns:
        listed = ",".join([*options.tables.ignore_columns, kind])
        raise manifest.error(
            line,
            f"annotations of the kind {quoted(kind)} cannot be stored. To leave them out, name "
            "their kind in --ignore-columns.",
            [Advice(f"To leave out each {quoted(kind)}", ["--ignore-columns", listed])],
        )
