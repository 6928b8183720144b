"""The options for objects, and for masks that are not files of class indices."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from beam_tfrec.limits import MAX_KEYPOINTS
from beam_tfrec.options import values
from beam_tfrec.options.define import Effect, Stage, column, option, path

_KINDS = ("boxes", "masks", "keypoints", "semantic")


class KeypointShape(NamedTuple):
    """The value of --keypoint-shape: how many points each object has, and their numbers."""

    points: int
    numbers: int
    """How many numbers each point has: x and y, and perhaps its visibility."""


def _kinds(value: object) -> tuple[str, ...]:
    if str(value).lower() == "none":
        return ()
    named = set(map(values.one_of(*_KINDS), values.names(value)))
    if named & {"masks", "keypoints"}:
        named.add("boxes")
    return tuple(kind for kind in _KINDS if kind in named)


def _box_columns(value: object) -> tuple[str, ...]:
    if len(names := values.names(value)) not in (1, 4):
        raise ValueError("expected four columns, as in xmin,ymin,xmax,ymax, or one that lists them")
    return names


def keypoint_shape(value: object) -> KeypointShape:
    spelled = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    if spelled.lower() == "none":
        return KeypointShape(0, 0)
    found = re.fullmatch(r"([1-9]\d{0,5}) ?[x,] ?([23])", spelled.lower())
    if not found or int(found[1]) > MAX_KEYPOINTS:
        raise ValueError(
            f"expected up to {MAX_KEYPOINTS:,} points and 2 or 3 numbers for each, as in 17x3"
        )
    return KeypointShape(int(found[1]), int(found[2]))


@dataclass(frozen=True)
class ObjectOptions:
    """Detection and segmentation. COCO, Pascal VOC, YOLO and LabelMe are detected."""

    annotations: tuple[str, ...] | None = option(
        _kinds,
        "KIND,...",
        "The kinds of annotation to store: boxes, masks (one for each object), keypoints or "
        "semantic (one mask of classes). Default: boxes.",
        effect=Effect.CONTENT,
    )
    annotated_on: str | None = option(
        values.one_of("upright", "unturned"),
        "upright|unturned",
        "How the labelling tool showed photos that have an EXIF orientation: turned upright, or "
        "unturned, as the file stores them.",
        stage=Stage.DECODE,
        effect=Effect.CONTENT,
    )
    keypoint_shape: KeypointShape | None = option(
        keypoint_shape,
        "Kx2|Kx3|none",
        "The number of keypoints in a YOLO row, and how many numbers each has, as in 17x3. "
        "Default: kpt_shape in data.yaml.",
    )
    box_columns: tuple[str, ...] = option(
        _box_columns,
        "A,B,C,D",
        "The columns of a table that hold a box, as in 'xmin,ymin,xmax,ymax'. You can also give "
        "one column that lists four numbers, or none.",
        (),
    )
    box_format: str | None = option(
        values.one_of("xyxy", "xywh", "cxcywh"),
        "xyxy|xywh|cxcywh",
        "What a box's four numbers mean: two corners (xyxy), the top left corner and a size "
        "(xywh), or the centre and a size (cxcywh). Default: detected from the columns' names.",
    )
    box_units: str | None = option(
        values.one_of("pixels", "relative"),
        "pixels|relative",
        "Whether a table's boxes are in pixels, or in fractions of the image's size. Default: "
        "detected.",
    )
    rle_column: str | None = column(
        "The column of run-length encoded masks, as Kaggle writes them. They are stored as a mask "
        "of classes."
    )
    rle_order: str | None = option(
        values.one_of("columns", "rows"),
        "columns|rows",
        "Whether the runs of --rle-column go down the image's columns or along its rows.",
    )
    mask_colors: str | None = path(
        "FILE",
        "For masks in colour, a file with one line for each class: 'R G B', and optionally a "
        "name. The first line is class 0.",
        stage=Stage.DECODE,
    )

    @property
    def stored(self) -> tuple[str, ...]:
        """The kinds of annotation to store. Masks and keypoints bring their boxes."""
        if self.annotations is None:
            return ("semantic",) if self.rle_column else ("boxes",)
        return self.annotations

    @property
    def needs_outlines(self) -> bool:
        return "masks" in self.stored or "semantic" in self.stored

    def contradictions(self) -> Iterator[str]:
        has_boxes = self.box_columns not in ((), ("none",)) or self.box_format or self.box_units
        if self.rle_column and not self.rle_order:
            yield (
                "--rle-column needs --rle-order columns or --rle-order rows, because the numbers "
                'do not show the order. If a competition says "from top to bottom, then left to '
                'right", give columns.'
            )
        if self.rle_order and not self.rle_column:
            yield "--rle-order does nothing without --rle-column."
        if self.rle_column and has_boxes:
            yield (
                "--rle-column gives the boxes itself: remove the --box options, and add "
                "--annotations masks."
            )
        if (self.rle_column or has_boxes) and not self.stored:
            yield "--annotations none would store nothing of the columns that are named."
