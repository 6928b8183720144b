"""From annotations, as their manifest gives them, to objects on the stored image."""

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from beam_tfrec.errors import Reject, quoted
from beam_tfrec.fields.loading import Loading
from beam_tfrec.images import outlines
from beam_tfrec.images.load import Loaded
from beam_tfrec.images.outlines import Runs
from beam_tfrec.images.picture import Array, upright
from beam_tfrec.images.pixels import geometry
from beam_tfrec.images.pixels.tiles import Rectangle
from beam_tfrec.model import Annotation, Annotations

# Fewer pixels tell an object's shape worse than its box does, and a resize may lose them all.
_FEWEST_PIXELS_OF_AN_OUTLINE = 16


class ObjectFragment(NamedTuple):
    """What a tile shows of an object."""

    number: int
    """The object's index among those that are `visible`."""
    box: Array
    """Top, left, bottom and right, in the tile's pixels."""
    share: float
    """How much the tile shows of the object's outline, or of its box if it has none."""
    fill: float
    """The stated area as a share of the box's area, or 0, as in `Annotation.fill`."""
    mask: Array | None


class ObjectGeometry:
    """One image's objects follow its EXIF turn, then its resize, then any tile. Raises Reject."""

    def __init__(
        self, annotations: Annotations, image: Loaded, annotated_on: str | None, notes: set[str]
    ) -> None:
        self._annotations, self._image, self._notes = annotations, image, notes
        self._turn = _turn_of(annotations, image, annotated_on, notes)
        height, width = image.source_size
        self._size = (width, height) if self._turn > 4 else (height, width)
        """The height and width of the picture on which the annotations were drawn."""
        self._units = (1, 1) if annotations.is_relative else self._size
        self._runs: dict[int, list[Runs]] = {}

    @functools.cached_property
    def visible(self) -> tuple[Array, list[Annotation]]:
        """The objects that can be seen, with their boxes from 0 to 1."""
        objects = self._annotations.things
        corners = np.array(list(map(self._corners, objects)), float).reshape(-1, 4)
        whole = corners / np.tile(self._units, 2)
        boxes: Array = np.clip(whole, 0, 1)
        if self._annotations.left_out or not _is_visible(boxes).all():
            self._notes.add("bad_box")
        # Rounding alone takes a box up to a pixel past the edge.
        if (np.abs(whole - boxes) * np.tile(self._size, 2) > 1).any():
            if self._annotations.is_format_assumed:
                raise Reject(
                    "bad_annotation",
                    "taken as a corner and a size, a box passes the edge of the image. Say how "
                    "boxes are meant: --box-format xyxy (two corners) or --box-format xywh.",
                )
            self._notes.add("box_clipped")
        if self._turn != 1:
            ends = _turned(boxes[:, :2], self._turn), _turned(boxes[:, 2:], self._turn)
            boxes = np.hstack([np.minimum(*ends), np.maximum(*ends)])
        if self._image.placement:
            before, boxes = boxes, geometry.move_boxes(boxes, self._image.placement)
            if (_is_visible(before) & ~_is_visible(boxes)).any():
                self._notes.add("box_cropped_out")
        is_kept = _is_visible(boxes)
        kept = [thing for thing, stays in zip(objects, is_kept, strict=True) if stays]
        return boxes[is_kept], kept

    def in_tile(self, tile: Rectangle, with_masks: bool) -> list[ObjectFragment]:
        """The fragment that a tile shows of each `visible` object whose box it touches."""
        corner = np.tile(tile[:2], 2)
        clipped = np.clip(self._pixel_boxes, corner, corner + np.tile(tile.size, 2))
        touched = np.flatnonzero(_is_visible(clipped))
        shares = _areas(clipped[touched]) / _areas(self._pixel_boxes[touched])
        fragments = []
        for index, box, share in zip(
            touched.tolist(), clipped[touched] - corner, shares.tolist(), strict=True
        ):
            annotation = self.visible[1][index]
            mask = self.mask_in(annotation, tile) if with_masks else None
            fragment = ObjectFragment(index, box, share, annotation.fill, mask)
            if share < 1 and annotation.outlines:
                fragment = self._by_its_outline(fragment, annotation, tile)
            fragments.append(fragment)
        return fragments

    def _by_its_outline(
        self, fragment: ObjectFragment, annotation: Annotation, tile: Rectangle
    ) -> ObjectFragment:
        """Fits a fragment to its outline, since a clipped box may hold little of the object."""
        area = self.area_of(annotation)
        if not area or (fragment.mask is None and area < _FEWEST_PIXELS_OF_AN_OUTLINE):
            return fragment
        mask = self.mask_in(annotation, tile) if fragment.mask is None else fragment.mask
        if not (share := np.count_nonzero(mask) / area):
            return fragment._replace(share=0)
        rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
        around = np.array([rows[0], columns[0], rows[-1] + 1, columns[-1] + 1])
        # Where the two agree to a pixel, the given side is the finer.
        box = np.where(np.abs(around - fragment.box) < 1, fragment.box, around)
        box = box if _is_visible(box[np.newaxis])[0] else around
        # Its stated area shrinks as its outline does.
        whole_area, box_area = _areas(np.stack([self._pixel_boxes[fragment.number], box]))
        fill = fragment.fill * whole_area * share / box_area
        return ObjectFragment(fragment.number, box, share, fill, fragment.mask)

    @functools.cached_property
    def _pixel_boxes(self) -> Array:
        """The `visible` boxes in pixels.

        They are rounded, so that a box which ends where a tile starts does not touch it.
        """
        return np.asarray(np.round(self.visible[0] * np.tile(self._image.size, 2), 6))

    def mask_in(self, thing: Annotation, tile: Rectangle) -> Array:
        """An object's mask in a tile.

        Only the tile's pixels are drawn, since a whole scene's would not fit in memory.
        """
        mask, (rows, columns) = np.zeros(tile.size, np.uint8), self._under(tile)
        for runs in self._runs_of(thing):
            runs.paint(mask.T if self._turn > 4 else mask, rows, columns)
        return mask

    def area_of(self, thing: Annotation) -> float:
        """The area of an object's outlines, in pixels of the resized image."""
        placement = self._image.placement
        scale = math.prod(placement.scaled) / math.prod(self._size) if placement else 1
        return scale * sum(runs.area() for runs in self._runs_of(thing))

    def _under(self, tile: Rectangle) -> tuple[Array, Array]:
        """The rows and columns of the annotated picture that a tile shows. Padding is -1."""
        size, lines = self._image.source_size, []
        placement = self._image.placement or geometry.Placement(size, size)
        for axis, flips in enumerate(((3, 4, 7, 8), (2, 3, 6, 7))):
            on_canvas = tile[axis] + np.arange(tile.size[axis])
            places, scaled = on_canvas - placement.corner[axis], placement.scaled[axis]
            is_real = (places >= 0) & (places < scaled) & (on_canvas < placement.canvas[axis])
            line = geometry.nearest(places, size[axis], scaled)
            line = size[axis] - 1 - line if self._turn in flips else line
            lines.append(np.where(is_real, line, -1))
        return (lines[1], lines[0]) if self._turn > 4 else (lines[0], lines[1])

    def masks(self, objects: list[Annotation]) -> Iterator[Array]:
        """Yields one mask at a time, since a hundred of them can be far larger than the image."""
        return (self._as_stored(self._drawn(thing), 0) for thing in objects)

    def class_mask(self, ignore_index: int, tile: Rectangle | None = None) -> Array:
        """A mask in which each pixel has the class of the last object that covers it, or 0."""
        objects = self._annotations.objects
        classes = [0, ignore_index, *self._classes]
        dtype = np.uint8 if min(classes) >= 0 and max(classes) < 256 else np.int64
        painted = np.zeros(tile.size if tile else self._size, dtype, order="F")
        if tile:
            objects = self._near(tile)
        for thing in objects:
            covered = self.mask_in(thing, tile) if tile else self._drawn(thing)
            index = ignore_index if thing.paints == "ignore" else thing.category or 0
            painted[covered.view(bool)] = index
        if tile is None:
            return self._as_stored(painted, ignore_index)[:, :, np.newaxis]
        rows, columns = self._under(tile)[:: -1 if self._turn > 4 else 1]
        painted[rows < 0], painted[:, columns < 0] = ignore_index, ignore_index
        return painted[:, :, np.newaxis]

    @functools.cached_property
    def _classes(self) -> set[int]:
        return {thing.category or 0 for thing in self._annotations.objects}

    def _near(self, tile: Rectangle) -> list[Annotation]:
        """The objects whose outlines may reach into the tile."""
        rows, columns = self._under(tile)
        low = [min(line[line >= 0], default=0) for line in (rows, columns)]
        is_near = (self._bounds[:, :2] <= (rows.max(), columns.max())) & (self._bounds[:, 2:] > low)
        return [self._annotations.objects[index] for index in np.flatnonzero(is_near.all(axis=1))]

    @functools.cached_property
    def _bounds(self) -> Array:
        return np.array(list(map(self._bounds_of, self._annotations.objects))).reshape(-1, 4)

    def keypoints(self, objects: list[Annotation]) -> Array:
        """N x K x 3: y, x and visibility. A point that is not on the image is all zeros."""
        points = np.zeros((len(objects), self._annotations.keypoints, 3))
        for row, thing in zip(points, objects, strict=True):
            row[: len(thing.keypoints) // 3] = np.reshape(thing.keypoints, (-1, 3))
        places = points[:, :, [1, 0]] / self._units
        is_seen = (points[:, :, 2] > 0) & _is_inside(places, 1 / np.array(self._size))
        places = _turned(np.clip(places, 0, 1), self._turn)
        if self._image.placement:
            places = geometry.move_points(places, self._image.placement)
            is_seen &= _is_inside(places, np.zeros(2))
        if (is_seen != (points[:, :, 2] > 0)).any():
            self._notes.add("keypoint_outside")
        points[:, :, :2], points[~is_seen] = places, 0
        return points.astype(np.float32)

    def _corners(self, thing: Annotation) -> tuple[float, ...]:
        if thing.width or not thing.outlines:
            return thing.top, thing.left, thing.top + thing.height, thing.left + thing.width
        return self._bounds_of(thing)

    def _bounds_of(self, thing: Annotation) -> tuple[int, ...]:
        found = [bounds for runs in self._runs_of(thing) if (bounds := runs.bounds())]
        tops, lefts, bottoms, rights = zip(*found or [(0, 0, 0, 0)], strict=True)
        return min(tops), min(lefts), max(bottoms), max(rights)

    def _drawn(self, thing: Annotation) -> Array:
        return outlines.union(self._runs_of(thing), self._size)

    def _runs_of(self, thing: Annotation) -> list[Runs]:
        try:
            if id(thing) not in self._runs:
                self._runs[id(thing)] = [
                    outlines.runs_in(outline, self._size) for outline in thing.outlines
                ]
            return self._runs[id(thing)]
        except ValueError as fault:
            raise Reject(
                "bad_annotation", f"an object of class {quoted(thing.name)}: {fault}."
            ) from None

    def _as_stored(self, mask: Array, fill: int) -> Array:
        mask, placement = upright(mask, self._turn), self._image.placement
        if placement is None:
            return mask
        return geometry.resize_mask(mask[:, :, np.newaxis], placement, fill)[:, :, 0]


@contextmanager
def geometry_of(loading: Loading, annotated_on: str | None) -> Iterator[ObjectGeometry]:
    """The geometry of a row that has an image and annotations. Any reject names the image."""
    assert loading.inputs.annotations and loading.image
    try:
        if "objects" not in loading.kept:
            loading.kept["objects"] = ObjectGeometry(
                loading.inputs.annotations, loading.image, annotated_on, loading.record.notes
            )
        yield loading.kept["objects"]
    except Reject as reject:
        raise Reject(*reject.rejection[:2], loading.record.row.path or "") from None


def _turn_of(
    annotations: Annotations, image: Loaded, annotated_on: str | None, notes: set[str]
) -> int:
    """The EXIF orientation that the annotations must follow: 1 if they are upright already."""
    stated, size = (annotations.height, annotations.width), image.source_size
    unturned = size[::-1] if image.orientation > 4 else size
    if stated == size != unturned:
        return 1
    if not all(stated) or stated == size:
        if image.orientation != 1 and annotations.objects and not annotated_on:
            notes.add("taken_as_upright")
    elif stated != unturned or not annotated_on:
        # Some tools state the file's size and show the upright picture, so the size is no proof.
        advice = (
            "The photo has an EXIF turn. Say how it was shown while it was annotated: "
            "--annotated-on unturned or --annotated-on upright."
            if stated == unturned
            else "Correct the annotations or the file."
        )
        raise Reject(
            "wrong_size",
            "its boxes are for an image of {} x {}, but upright it is {} x {}. {}".format(
                *stated, *size, advice
            ),
        )
    return image.orientation if annotated_on == "unturned" else 1


def _turned(places: Array, orientation: int) -> Array:
    """Turns pairs of y and x, from 0 to 1, as `upright` turns pixels."""
    places = places[..., ::-1] if orientation > 4 else places
    return np.where([orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)], 1 - places, places)


def _is_inside(places: Array, margin: Array) -> Array:
    return np.asarray(((places >= -margin) & (places <= 1 + margin)).all(axis=-1))


def _areas(boxes: Array) -> Array:
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))


def _is_visible(boxes: Array) -> Array:
    return np.asarray((boxes[:, 2:] > boxes[:, :2]).all(axis=1))
