"""The objects that someone marked in one image, as their manifest gives them."""

import math
from typing import Any, NamedTuple

from msgspec import Struct


class Outline(NamedTuple):
    """A polygon or some run lengths, as short text. `images/outlines.py` makes and draws them."""

    kind: str
    text: str
    height: int = 0
    """Of the image, where run lengths state it."""
    width: int = 0


class Annotation(Struct, gc=False):
    """The box is in pixels, counted from 0. One of all zeros is the box around the outlines."""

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
    """The x, y and visibility of each."""
    paints: str = ""
    """Either "ignore" or "background", for a region of a class mask, which is no object."""
    fill: float = 0
    """Its stated area as a share of its box's, where the two differ."""


def fill_of(area: float, box_area: float) -> float:
    """0 for an area that says no more than the box does."""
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
    image_id: str
    height: int
    """The size that the manifest states for the image, or 0."""
    width: int
    objects: list[Annotation]
    left_out: int = 0
    """How many more were unusable."""
    is_relative: bool = False
    """Boxes and keypoints are in fractions of the image's sides, and not in pixels."""
    has_difficult: bool = False
    keypoints: int = 0
    """How many to store for each object."""
    is_partial: bool = False
    """From one row of a table. The image's other rows are yet to be joined to it."""
    is_format_assumed: bool = False
    """The boxes were taken as a corner and a size, though they might be two corners."""

    @property
    def things(self) -> list[Annotation]:
        """The objects, without the regions that are only painted."""
        return [it for it in self.objects if not it.paints]


class MaskColor(NamedTuple):
    red: int
    green: int
    blue: int
    name: str
