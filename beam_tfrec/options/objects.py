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
    """Detection and segmentation. COCO, Pascal VOC, YOLO and LabelMe are found unaided."""

    annotations: tuple[str, ...] | None = option(
        _kinds,
        "KIND,...",
        "what to store: boxes, masks, keypoints, semantic (default: boxes)",
        effect=Effect.CONTENT,
    )
    annotated_on: str | None = option(
        values.one_of("upright", "unturned"),
        "upright|unturned",
        "how a photo with an EXIF turn was shown while it was annotated",
        stage=Stage.DECODE,
        effect=Effect.CONTENT,
    )
    keypoint_shape: KeypointShape | None = option(
        keypoint_shape, "Kx2|Kx3|none", "the keypoints in a YOLO row (default: data.yaml's)"
    )
    box_columns: tuple[str, ...] = option(
        _box_columns,
        "A,B,C,D",
        "a table's box: four columns, one that lists four numbers, or none",
        (),
    )
    box_format: str | None = option(
        values.one_of("xyxy", "xywh", "cxcywh"),
        "xyxy|xywh|cxcywh",
        "two corners; a corner and a size; the centre and a size (default: by the columns' names)",
    )
    box_units: str | None = option(
        values.one_of("pixels", "relative"),
        "pixels|relative",
        "of a table's boxes (default: detected)",
    )
    rle_column: str | None = column("the column of Kaggle's run lengths, which become a class mask")
    rle_order: str | None = option(
        values.one_of("columns", "rows"),
        "columns|rows",
        "runs go down the columns, or along the rows",
    )
    mask_colors: str | None = path(
        "FILE", "for masks of colours: lines of R G B [name], from index 0", stage=Stage.DECODE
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
                "--rle-column needs --rle-order columns or rows, since the numbers do not show "
                'which. Where a competition says "from top to bottom, then left to right", '
                "it is columns."
            )
        if self.rle_order and not self.rle_column:
            yield "--rle-order does nothing without --rle-column."
        if self.rle_column and has_boxes:
            yield (
                "--rle-column gives the boxes itself: leave out the --box options, and add "
                "--annotations masks."
            )
        if (self.rle_column or has_boxes) and not self.stored:
            yield "--annotations none would store nothing of the columns that are named."
