"""Samples that a GeoTIFF marks as not measured. They must not be mixed into those that were."""

import math
from collections.abc import Sequence

import numpy as np

from beam_tfrec.images.picture import Array, Picture, upright
from beam_tfrec.images.pixels import geometry
from beam_tfrec.images.pixels.convert import convert, rounded
from beam_tfrec.images.pixels.geometry import Placement
from beam_tfrec.model import MaskColor
from beam_tfrec.options.groups import PixelOptions

# Less than this of a new pixel's weight is the rounding of the filter.
_LEAST_WEIGHT = 1e-6


def missing_in(picture: Picture) -> Array | None:
    """True for each sample of the upright picture that is marked. None if no sample is."""
    if picture.nodata is None:
        return None
    missing = picture.is_nodata()
    return upright(missing, picture.orientation) if missing.any() else None


def unlabelled_in(mask: Picture, colors: Sequence[MaskColor]) -> Array | None:
    """True for each pixel of the upright mask that has no class. None if all have one.

    A nodata of 0 is the background, which programs mark so that it is drawn transparent.
    One that is among `colors` has been given a class.
    """
    if not mask.nodata or any(color[:3] == (mask.nodata,) * 3 for color in colors):
        return None
    missing = missing_in(mask)
    return None if missing is None else np.asarray(missing.all(axis=2, keepdims=True))


def mark_of(picture: Picture, options: PixelOptions) -> Array | None:
    """What a pixel with no data is stored as, if the picture has such a value."""
    if picture.nodata is None:
        return None
    pixel = np.full_like(picture.pixels[:1, :1], picture.nodata)
    marked = Picture(pixel, peak=picture.peak, is_bands=picture.is_bands)
    return np.asarray(convert(marked, options, set())[0][0, 0])


def scaled(pixels: Array, missing: Array, mark: Array, size: tuple[int, int], filter: str) -> Array:
    """Resizes as GDAL does: each band's new samples are averages of its measured ones alone."""
    if pixels.shape[:2] == size:
        return pixels
    if missing.shape != pixels.shape:
        # --channels has mixed or repeated the bands.
        missing = np.broadcast_to(missing.all(axis=2, keepdims=True), pixels.shape)
    # When it grows, the measured ground must not spread over the rest.
    least_weight = 0.5 if math.prod(size) > math.prod(pixels.shape[:2]) else _LEAST_WEIGHT

    def resized(plane: Array) -> Array:
        samples = plane.astype(np.float64)[:, :, np.newaxis]
        return geometry.resize_image(samples, Placement(size, size), 0, filter)[:, :, 0]

    result = np.empty((*size, pixels.shape[2]), pixels.dtype)
    for band in range(pixels.shape[2]):
        is_measured = ~missing[:, :, band]
        weights = resized(is_measured)
        sums = resized(np.where(is_measured, pixels[:, :, band], 0))
        averages = rounded(sums / np.maximum(weights, _LEAST_WEIGHT), pixels.dtype)
        result[:, :, band] = np.where(weights >= least_weight, averages, mark[band])
    return result
