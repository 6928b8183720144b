"""The objects that someone marked in one image, as their manifest gives them."""

import math
from typing import Any, NamedTuple

from msgspec import Struct


class Outline(NamedTuple):
    """A polygon or some run lengths, as short text. `images/outlines.py` makes and draws them."""

    kind: str
    text: str
    height: int = 0
    """The image's height, where run lengths state it."""
    width: int = 0


class Annotation(Struct, gc=False):
    """One marked object.

    Its box is in pixels, counted from 0. A box of all zeros stands for the box around the
    outlines.
    """

    left: float
    top: float
    width: float
    height: float
    category: int | None
    """None for a class that has only a name, until all the manifests are read."""
    name: str
    is_crowd: int
    difficult: int = 0
    outlines: tuple[Outline, ...] = ()
    keypoints: tuple[float, ...] = ()
    """The x, y and visibility of each keypoint, in one flat tuple."""
    paints: str = ""
    """Either "ignore" or "background", for a region of a class mask, which is no object."""
    fill: float = 0
    """The object's stated area as a share of its box's area, where the two differ."""


def fill_of(area: float, box_area: float) -> float:
    """An area as a share of its box's, or 0 if it says no more than the box does."""
    is_stated = 0 < area < math.inf and box_area > 0
    return area / box_area if is_stated and not math.isclose(area, box_area, rel_tol=1e-5) else 0


class Details(list[Any]):
    """An object's name and whether it is a crowd, as users' code sees them in `box_details`.

    Its `fill` rides along unseen, and so stays with it when that code drops or reorders objects.
    """

    fill = 0.0

    @classmethod
    def of(cls, name: object, is_crowd: object, fill: float) -> "Details":
        details = cls([name, is_crowd])
        details.fill = fill
        return details


class Annotations(Struct, gc=False):
    """All the objects that a manifest gives for one image."""

    image_id: str
    height: int
    """The size that the manifest states for the image, or 0."""
    width: int
    objects: list[Annotation]
    left_out: int = 0
    """How many more objects the manifest had that were unusable."""
    is_relative: bool = False
    """Boxes and keypoints are in fractions of the image's sides, and not in pixels."""
    has_difficult: bool = False
    keypoints: int = 0
    """How many keypoints to store for each object."""
    is_partial: bool = False
    """Whether this is a fragment from one row of a table, yet to be joined to the image's
    others.
    """
    is_format_assumed: bool = False
    """The boxes were taken as a corner and a size, though they might be two corners."""

    @property
    def things(self) -> list[Annotation]:
        """The objects, without the regions that are only painted."""
        return [thing for thing in self.objects if not thing.paints]


class MaskColor(NamedTuple):
    """The colour by which masks show one class, and the name of that class."""

    red: int
    green: int
    blue: int
    name: str
