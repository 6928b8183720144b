"""--resize: one placement, which an image, its mask and its boxes all follow."""

import functools
from types import ModuleType
from typing import NamedTuple

import numpy as np

from beam_tfrec.images.picture import Array
from beam_tfrec.images.pixels import bilinear
from beam_tfrec.images.pixels.convert import rounded
from beam_tfrec.options.values import Resize

_OPENCV_TYPES = (np.uint8, np.uint16, np.int16, np.float32, np.float64)


class Placement(NamedTuple):
    """Scale to `scaled`, then centre that on a canvas, which crops or pads it."""

    scaled: tuple[int, int]
    canvas: tuple[int, int]

    @property
    def corner(self) -> tuple[int, int]:
        """Where the scaled image's top left corner lies on the canvas."""
        (height, width), (canvas_height, canvas_width) = self
        return int((canvas_height - height) / 2), int((canvas_width - width) / 2)


def place(height: int, width: int, resize: Resize) -> Placement:
    target = (resize.height, resize.width)
    if resize.mode == "stretch":
        return Placement(target, target)
    scales = (resize.height / height, resize.width / width)
    scale = max(scales) if resize.mode in ("shorter", "crop") else min(scales)
    scaled = (max(1, round(height * scale)), max(1, round(width * scale)))
    return Placement(scaled, target if resize.is_fixed else scaled)


def jpeg_reduction(full: tuple[int, int], scaled: tuple[int, int]) -> int:
    """The most that a JPEG decoder may shrink, leaving a proper filter twice the final size."""
    spare = min(full[0] / scaled[0], full[1] / scaled[1]) / 2
    return next((factor for factor in (8, 4, 2) if factor <= spare), 1)


def resize_image(
    pixels: Array, placement: Placement, fill: Array | int, filter: str = "area"
) -> Array:
    if pixels.shape[:2] != placement.scaled and filter == "bilinear":
        pixels = bilinear.scaled(pixels, placement.scaled)
    return on_canvas(_scaled(pixels, *placement.scaled), placement, fill)


def finish_reduction(
    pixels: Array, full: tuple[int, int], reduction: int, scaled: tuple[int, int], filter: str
) -> Array:
    """Shrinks a JPEG that its decoder has reduced from the size `full`.

    The last row and column stand for fewer pixels than the rest. Scaling by the true factors, and
    not to a size, keeps the picture from drifting against its mask.
    """
    if filter == "bilinear":
        return bilinear.scaled(pixels, scaled, (full[0] / reduction, full[1] / reduction))
    down, across = (new * reduction / old for new, old in zip(scaled, full, strict=True))
    cv2 = opencv()
    shrunk = cv2.resize(pixels, None, fx=across, fy=down, interpolation=cv2.INTER_AREA)
    return np.atleast_3d(np.asarray(shrunk))[: scaled[0], : scaled[1]]


def resize_mask(mask: Array, placement: Placement, ignore_index: int) -> Array:
    """Resizes by nearest neighbour between pixel centres; OpenCV's is off by half a pixel."""
    rows, columns = (
        nearest(np.arange(new), old, new)
        for old, new in zip(mask.shape[:2], placement.scaled, strict=True)
    )
    return on_canvas(mask[rows][:, columns], placement, ignore_index)


def nearest(places: Array, old: int, new: int) -> Array:
    """Which of `old` pixels in a line lie under these of `new`."""
    return np.asarray((2 * places + 1) * old // (2 * new))


def move_boxes(boxes: Array, placement: Placement) -> Array:
    """Moves normalised [ymin, xmin, ymax, xmax] rows onto the canvas, and clips them to it."""
    moved: Array = np.clip(move_points(boxes.reshape(-1, 2, 2), placement), 0, 1)
    return moved.reshape(-1, 4)


def move_points(points: Array, placement: Placement) -> Array:
    """Moves normalised pairs of y and x onto the canvas, which they may leave."""
    return np.asarray((points * placement.scaled + placement.corner) / placement.canvas)


@functools.cache
def opencv() -> ModuleType:
    import cv2

    # Workers already fill the cores.
    cv2.setNumThreads(1)
    module: ModuleType = cv2
    return module


def _scaled(pixels: Array, height: int, width: int) -> Array:
    old_height, old_width, depth = pixels.shape
    if (old_height, old_width) == (height, width):
        return pixels
    if pixels.dtype.type not in _OPENCV_TYPES:
        return rounded(_scaled(pixels.astype(np.float64), height, width), pixels.dtype)
    if depth > 4:
        return np.dstack(
            [_scaled(pixels[:, :, i : i + 4], height, width) for i in range(0, depth, 4)]
        )
    if (height - old_height) * (width - old_width) < 0:
        # OpenCV averages areas only when neither side grows.
        return _scaled(
            _scaled(pixels, min(height, old_height), min(width, old_width)), height, width
        )
    cv2 = opencv()
    shrinks = height <= old_height and width <= old_width
    method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR_EXACT
    scaled: Array = cv2.resize(np.ascontiguousarray(pixels), (width, height), interpolation=method)
    return scaled.reshape(height, width, depth)


def on_canvas(pixels: Array, placement: Placement, fill: Array | int, multiple: int = 1) -> Array:
    if multiple == 1 and pixels.shape[:2] == placement.scaled == placement.canvas:
        return pixels
    top, left, height, width = (side * multiple for side in (*placement.corner, *placement.canvas))
    visible = pixels[max(0, -top) :, max(0, -left) :][:height, :width]
    if visible.shape[:2] == (height, width):
        return visible
    canvas = np.empty((height, width, pixels.shape[2]), pixels.dtype)
    canvas[:] = fill
    canvas[top : top + visible.shape[0], left : left + visible.shape[1]] = visible
    return canvas
