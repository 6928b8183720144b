"""Brings a record's NumPy values to one size. `TensorFit` does the same with TensorFlow's ops."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from beam_tfrec.errors import UsageError, quoted, suggest
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.images import extras
from beam_tfrec.images.picture import Array
from beam_tfrec.images.pixels import bilinear, geometry
from beam_tfrec.images.pixels.convert import rounded

_MODES = ("random_crop", "center_crop", "pad", "resize")
_PICTURES = ("image", "views", "frames")
"""The arrays whose last three axes are height, width and depth, and that set a default size."""

Size = tuple[int, int]


@dataclass(frozen=True)
class ArrayFit:
    """Scales, crops and pads one record's image to a size. Its other values go the same way."""

    mode: str
    size: Size
    only_crops: bool
    """Whether the mode is a crop and no image is too small for it, so that nothing is padded."""
    draw: tuple[int, int] = (0, 0)
    """Two random numbers, for a random crop."""

    @classmethod
    def of(
        cls, record_spec: RecordSpec, mode: str | None, size: Sequence[int] | None
    ) -> "ArrayFit | None":
        """The fit that a loader's `fit` and `size` ask for, or None if neither is given."""
        if mode is None and size is None:
            return None
        if (mode := mode or "resize") not in _MODES:
            raise UsageError(
                f"fit must be one of {', '.join(_MODES)}, not "
                f"{quoted(mode)}.{suggest(mode, _MODES)}"
            )
        extent = next(
            (record_spec.arrays[name] for name in _PICTURES if name in record_spec.arrays), None
        )
        if extent is None or extent.smallest is None or extent.largest is None:
            raise UsageError("fit and size are for images, and this split has none.")
        crops, smallest = mode.endswith("crop"), extent.smallest[-3:-1]
        if size is None:
            size = smallest if crops else extent.largest[-3:-1]
        if not _is_size(size):
            raise UsageError(
                f"size must be a height and a width, as in size=(224, 224), not {size}."
            )
        only_crops = crops and smallest[0] >= size[0] and smallest[1] >= size[1]
        return cls(mode, (int(size[0]), int(size[1])), only_crops)

    def image(self, pixels: Array) -> Array:
        """Fits an image of height x width x depth, or a stack of frames that all go the same
        way.
        """
        return self.follow(pixels, pixels.shape[-3:-1], nearest=False, fill=0)

    def mask(self, indices: Array, ignore_index: int) -> Array:
        return self.follow(indices, indices.shape[-3:-1], nearest=True, fill=ignore_index)

    def follow(
        self,
        pixels: Array,
        image_size: Sequence[int],
        nearest: bool,
        fill: float,
        multiple: int = 1,
    ) -> Array:
        """Places an array, whose sides are `multiple` times the image's, over the same region.

        The result is `multiple` times `size`. With `nearest`, no two samples are averaged.
        """
        scaled, corner = self._scaled_size_and_corner(image_size)
        top, left, height, width = (side * multiple for side in (*corner, *self.size))
        pixels = _scaled(pixels, (scaled[0] * multiple, scaled[1] * multiple), nearest)
        visible = pixels[..., top : top + height, left : left + width, :]
        if visible.shape[-3:-1] == (height, width):
            return visible
        canvas = np.full((*pixels.shape[:-3], height, width, pixels.shape[-1]), fill, pixels.dtype)
        canvas[..., : visible.shape[-3], : visible.shape[-2], :] = visible
        return canvas

    def true_size(self, image_size: Sequence[int]) -> Array:
        """The height and width of the part of the fitted image that is not padding."""
        return np.minimum(self._scaled_size_and_corner(image_size)[0], self.size).astype(np.int64)

    def scale(self, image_size: Sequence[int]) -> Array:
        """The factors, down and across, by which the image is scaled."""
        scaled, _ = self._scaled_size_and_corner(image_size)
        return np.asarray(np.divide(scaled, image_size), np.float32)

    def boxes(self, boxes: Array, image_size: Sequence[int]) -> Array:
        """Normalised boxes on the fitted image, and clipped to it."""
        corners: Array = np.clip(self._moved(boxes.reshape(-1, 2), image_size), 0, 1)
        return corners.reshape(-1, 4)

    def keypoints(self, points: Array, image_size: Sequence[int]) -> Array:
        """Moves points of y, x and visibility. One that is off the fitted image becomes zeros."""
        places, visibility = self._moved(points[..., :2], image_size), points[..., 2:]
        is_inside = ((places >= 0) & (places <= 1)).all(axis=-1, keepdims=True)
        moved = np.concatenate([places, visibility], -1)
        return np.where(is_inside & (visibility > 0), moved, np.float32(0))

    def _moved(self, places: Array, image_size: Sequence[int]) -> Array:
        moves = self._scaled_size_and_corner(image_size)
        scale, shift = (np.divide(pair, self.size).astype(np.float32) for pair in moves)
        return np.asarray(places * scale - shift)

    def _scaled_size_and_corner(self, image_size: Sequence[int]) -> tuple[Size, Size]:
        height, width = image_size
        if self.mode == "resize":
            return self.size, (0, 0)
        if self.mode == "pad":
            scale = min(self.size[0] / height, self.size[1] / width, 1)
            return (max(round(height * scale), 1), max(round(width * scale), 1)), (0, 0)
        spare_rows, spare_columns = max(height - self.size[0], 0), max(width - self.size[1], 0)
        if self.mode == "center_crop":
            return (height, width), (spare_rows // 2, spare_columns // 2)
        corner = self.draw[0] % (spare_rows + 1), self.draw[1] % (spare_columns + 1)
        return (height, width), corner


def _is_size(size: object) -> bool:
    return (
        isinstance(size, tuple | list)
        and len(size) == 2
        and all(isinstance(side, int | np.integer) and side > 0 for side in size)
    )


def _scaled(pixels: Array, size: Size, nearest: bool) -> Array:
    """Scales with the same filters as TensorFlow: pixel centres, or an anti-aliased triangle."""
    if pixels.shape[-3:-1] == size:
        return pixels
    if pixels.ndim > 3:
        frames = np.empty((len(pixels), *size, pixels.shape[-1]), pixels.dtype)
        for number, frame in enumerate(pixels):
            frames[number] = _scaled(frame, size, nearest)
        return frames
    if nearest:
        return geometry.resize_mask(pixels, geometry.Placement(size, size), 0)
    if _can_scale_bytes():
        return bilinear.scaled(pixels, size)
    return rounded(bilinear.scaled(pixels.astype(np.float32), size), pixels.dtype)


@functools.cache
def _can_scale_bytes() -> bool:
    return bool(extras.version(bilinear.LIBRARY))
