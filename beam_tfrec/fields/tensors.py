"""The TensorFlow ops that fields share. This imports TensorFlow, so fields import it on use."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from beam_tfrec.model import Extent

Tensor: TypeAlias = tf.Tensor
Tensors = dict[str, Tensor]

# A JPEG's colours are smoothed across neighbours, so the rim of a part decoded alone differs.
_RIM_PIXELS = 2
_LEAST_PART_SIDE = 16


def common_type(extent: Extent) -> tf.DType:
    return tf.as_dtype(np.result_type(*extent.dtypes))


def decode_array(
    data: Tensor, shape: Tensor, dtype: Tensor | None, extent: Extent, is_raw: bool
) -> Tensor:
    """Decodes a stored array.

    An op's type and channels are fixed in the graph, so each that occurs gets a branch.
    """
    static = extent.shape
    depths = [0] if is_raw or not static else [static[2]] if static[2] else [1, 3, 4]
    kinds = list(itertools.product(extent.dtypes, depths))

    def decode(name: str, depth: int) -> Tensor:
        if is_raw:
            values = tf.io.decode_raw(data, tf.as_dtype(name))
        elif name == "uint16" or depth == 4:
            values = tf.io.decode_png(data, depth, tf.as_dtype(name))
        else:
            # This op reads PNG too. Its default method differs from other decoders by 21 levels.
            values = tf.io.decode_jpeg(data, depth, dct_method="INTEGER_ACCURATE")
        return tf.cast(tf.reshape(values, shape), common_type(extent))

    if len(kinds) == 1:
        return tf.ensure_shape(decode(*kinds[0]), static)
    index = _index(dtype, extent.dtypes) * len(depths) + (0 if is_raw else _index(shape[2], depths))
    branches = [functools.partial(decode, *kind) for kind in kinds]
    return tf.ensure_shape(tf.switch_case(index, branches), static)


def _index(value: Tensor, choices: Sequence[str] | Sequence[int]) -> Tensor:
    if len(choices) == 1:
        return 0
    return tf.argmax(tf.equal(value, tf.constant(choices, value.dtype)), output_type=tf.int32)


@dataclass(frozen=True)
class TensorFit:
    """`fit.Fit` in TensorFlow's ops. Tests hold the two to the same result."""

    mode: str
    size: tuple[int, int]
    only_crops: bool
    """Whether the mode is a crop and no image is too small for it.

    Each op saved counts, beside so quick a decode.
    """
    draw: Tensor = 0
    """Two random numbers, for a random crop."""

    def image(self, pixels: Tensor) -> Tensor:
        """Fits an image of height x width x depth, or a stack of frames that all go the same
        way.
        """
        return self.follow(pixels, tf.shape(pixels)[-3:-1], nearest=False, fill=0)

    def decoded_image(
        self,
        data: Tensor,
        shape: Tensor,
        dtype: Tensor | None,
        extent: Extent,
        encoding: str | None,
    ) -> Tensor:
        """Decodes an image and fits it. A short cut decodes only the kept part of a JPEG."""

        def whole() -> Tensor:
            return self.image(decode_array(data, shape, dtype, extent, encoding == "raw"))

        def part() -> Tensor:
            image_size = tf.cast(shape[:2], tf.int32)
            corner = self._scaled_size_and_corner(image_size)[1]
            first = tf.maximum(corner - _RIM_PIXELS, 0)
            end = tf.minimum(corner + [side + _RIM_PIXELS for side in self.size], image_size)
            window = tf.concat([first, end - first], 0)
            pixels = tf.io.decode_and_crop_jpeg(data, window, depth, dct_method="INTEGER_ACCURATE")
            return tf.slice(pixels, tf.pad(corner - first, [[0, 1]]), [*self.size, depth])

        depth = (extent.shape or [None])[-1]
        is_usual = extent.dtypes == ["uint8"] and depth in (1, 3)
        is_worth_it = is_usual and self.only_crops and min(self.size) >= _LEAST_PART_SIDE
        if is_worth_it and encoding == "original":
            return tf.cond(tf.strings.substr(data, 0, 1) == b"\xff", part, whole)
        return part() if is_worth_it and encoding == "jpeg" else whole()

    def mask(self, indices: Tensor, ignore_index: int) -> Tensor:
        return self.follow(indices, tf.shape(indices)[-3:-1], nearest=True, fill=ignore_index)

    def follow(
        self, pixels: Tensor, image_size: Tensor, nearest: bool, fill: float, multiple: int = 1
    ) -> Tensor:
        """Places an array, whose sides are `multiple` times the image's, over the same region.

        The result is `multiple` times `size`. With `nearest`, no two samples are averaged.
        """
        scaled, corner = self._scaled_size_and_corner(tf.cast(image_size, tf.int32))
        if multiple > 1:
            scaled, corner = scaled * multiple, corner * multiple
        height, width = (side * multiple for side in self.size)
        dtype, stacked = pixels.dtype, len(pixels.shape) - 3
        shape = [*pixels.shape[:-3], height, width, pixels.shape[-1]]
        if self.only_crops:
            sides = [*[-1] * stacked, height, width, -1]
            return tf.ensure_shape(tf.slice(pixels, tf.pad(corner, [[stacked, 1]]), sides), shape)
        if self.mode in ("resize", "pad") and nearest:
            pixels = tf.cast(tf.image.resize(pixels, scaled, "nearest"), dtype)
        elif self.mode in ("resize", "pad"):
            pixels = tf.image.resize(pixels, scaled, antialias=True)
            pixels = tf.cast(tf.round(pixels) if dtype.is_integer else pixels, dtype)
        pixels = pixels[..., corner[0] : corner[0] + height, corner[1] : corner[1] + width, :]
        if self.mode != "resize":
            missing = tf.constant([height, width]) - tf.shape(pixels)[-3:-1]
            padding = [*[[0, 0]] * stacked, [0, missing[0]], [0, missing[1]], [0, 0]]
            pixels = tf.pad(pixels, padding, constant_values=tf.constant(fill, dtype))
        return tf.ensure_shape(pixels, shape)

    def true_size(self, image_size: Tensor) -> Tensor:
        """The height and width of the part of the fitted image that is not padding."""
        scaled = self._scaled_size_and_corner(tf.cast(image_size, tf.int32))[0]
        return tf.cast(tf.minimum(scaled, self.size), tf.int64)

    def scale(self, image_size: Tensor) -> Tensor:
        """The factors, down and across, by which the image is scaled."""
        image_size = tf.cast(image_size, tf.int32)
        return tf.cast(self._scaled_size_and_corner(image_size)[0] / image_size, tf.float32)

    def boxes(self, boxes: Tensor, image_size: Tensor) -> Tensor:
        """Normalised boxes on the fitted image, and clipped to it."""
        corners = self._moved(tf.reshape(boxes, [-1, 2]), image_size)
        return tf.clip_by_value(tf.reshape(corners, [-1, 4]), 0, 1)

    def keypoints(self, points: Tensor, image_size: Tensor) -> Tensor:
        """Moves points of y, x and visibility. One that is off the fitted image becomes zeros."""
        places, visibility = self._moved(points[..., :2], image_size), points[..., 2:]
        is_inside = tf.reduce_all((places >= 0) & (places <= 1), axis=-1, keepdims=True)
        return tf.where(is_inside & (visibility > 0), tf.concat([places, visibility], -1), 0.0)

    def _moved(self, places: Tensor, image_size: Tensor) -> Tensor:
        moves = self._scaled_size_and_corner(image_size)
        scale, shift = (tf.cast(pair / tf.constant(self.size), tf.float32) for pair in moves)
        return places * scale - shift

    def _scaled_size_and_corner(self, size: Tensor) -> tuple[Tensor, Tensor]:
        target, origin = tf.constant(self.size), tf.zeros([2], tf.int32)
        if self.mode == "resize":
            return target, origin
        if self.mode == "pad":
            scale = tf.minimum(tf.reduce_min(target / size), 1)
            scaled = tf.cast(tf.round(tf.cast(size, tf.float64) * scale), tf.int32)
            return tf.maximum(scaled, 1), origin
        if self.mode == "center_crop":
            return size, tf.maximum(size - target, 0) // 2
        return size, tf.cast(self.draw, tf.int32) % tf.maximum(size - (target - 1), 1)
