"""From annotations, as their manifest gives them, to objects on the stored image."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from beam_tfrec.errors import Reject, quoted
from beam_tfrec.fields.loading import Loading
from beam_tfrec.images import geometry, outlines
from beam_tfrec.images.load import Loaded
from beam_tfrec.images.picture import Array, upright
from beam_tfrec.model import Annotation, Annotations


class ObjectGeometry:
    """One image's objects follow its EXIF turn, then its resize. Raises Reject."""

    def __init__(
        self, annotations: Annotations, image: Loaded, annotated_on: str | None, notes: set[str]
    ) -> None:
        self._annotations, self._image, self._notes = annotations, image, notes
        self._turn = _turn_of(annotations, image, annotated_on, notes)
        height, width = image.source_size
        self._size = (width, height) if self._turn > 4 else (height, width)
        """Of the picture on which they were drawn."""
        self._units = (1, 1) if annotations.is_relative else self._size

    def boxes(self) -> tuple[Array, list[Annotation]]:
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
        kept = [it for it, stays in zip(objects, is_kept, strict=True) if stays]
        return boxes[is_kept].astype(np.float32), kept

    def masks(self, objects: list[Annotation]) -> Iterator[Array]:
        """One at a time, since a hundred of them can be far larger than the image."""
        return (self._as_stored(self._drawn(it), 0) for it in objects)

    def class_mask(self, ignore_index: int) -> Array:
        """Each pixel has the class of the last object that covers it, or 0."""
        objects = self._annotations.objects
        classes = [0, ignore_index, *(it.category or 0 for it in objects)]
        is_narrow = min(classes) >= 0 and max(classes) < 256
        painted = np.zeros(self._size, np.uint8 if is_narrow else np.int64, order="F")
        for it in objects:
            painted[self._drawn(it).view(bool)] = (
                ignore_index if it.paints == "ignore" else it.category or 0
            )
        return self._as_stored(painted, ignore_index)[:, :, np.newaxis]

    def keypoints(self, objects: list[Annotation]) -> Array:
        """N x K x 3: y, x and visibility. A point that is not on the image is all zeros."""
        points = np.zeros((len(objects), self._annotations.keypoints, 3))
        for row, it in zip(points, objects, strict=True):
            row[: len(it.keypoints) // 3] = np.reshape(it.keypoints, (-1, 3))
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

    def _corners(self, it: Annotation) -> tuple[float, ...]:
        if it.width or not it.outlines:
            return it.top, it.left, it.top + it.height, it.left + it.width
        mask = self._drawn(it)
        rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
        return (rows[0], columns[0], rows[-1] + 1, columns[-1] + 1) if rows.size else (0, 0, 0, 0)

    def _drawn(self, it: Annotation) -> Array:
        try:
            return outlines.draw(it.outlines, self._size)
        except ValueError as fault:
            raise Reject(
                "bad_annotation", f"an object of class {quoted(it.name)}: {fault}."
            ) from None

    def _as_stored(self, mask: Array, fill: int) -> Array:
        mask, placement = upright(mask, self._turn), self._image.placement
        if placement is None:
            return mask
        return geometry.resize_mask(mask[:, :, np.newaxis], placement, fill)[:, :, 0]


@contextmanager
def geometry_of(loading: Loading, annotated_on: str | None) -> Iterator[ObjectGeometry]:
    """For a row that has an image and annotations. Any reject names the image."""
    assert loading.inputs.annotations and loading.image
    try:
        yield ObjectGeometry(
            loading.inputs.annotations, loading.image, annotated_on, loading.record.notes
        )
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
    """As `upright`, for pairs of y and x from 0 to 1."""
    places = places[..., ::-1] if orientation > 4 else places
    return np.where([orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)], 1 - places, places)


def _is_inside(places: Array, margin: Array) -> Array:
    return np.asarray(((places >= -margin) & (places <= 1 + margin)).all(axis=-1))


def _is_visible(boxes: Array) -> Array:
    return np.asarray((boxes[:, 2:] > boxes[:, :2]).all(axis=1))
