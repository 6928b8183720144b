"""The hashes by which an audit knows an image, and its near copies, without its pixels.

Row tables keep them from one build to the next, so how they are made is part of the format.
"""

import math
from typing import NamedTuple

import numpy as np
import xxhash

from beam_tfrec.images.decoder_support.headers import jpeg_header
from beam_tfrec.images.decoders import jpeg
from beam_tfrec.images.encode import Stored, decode_stored
from beam_tfrec.images.picture import Array, Preview
from beam_tfrec.images.pixels.geometry import opencv

PATTERN_BYTES = 32
_SIDE = 32
_BLANK_LEVELS = 2
"""How far apart the 8-bit samples of one colour can be after JPEG."""
_LEAST_SIDE = 8
# Symmetry leaves many waves at zero, give or take rounding. They must not count as present.
_LEAST_STRENGTH = 0.05
_LEAST_BITS = 24
_RESIZABLE = tuple(map(np.dtype, ("uint8", "uint16", "float32")))

_FREQUENCIES = np.hypot(*np.mgrid[:_SIDE, :_SIDE]).ravel()
_WAVES = np.argsort(_FREQUENCIES, kind="stable")[1 : 1 + 8 * PATTERN_BYTES]
# In photos a wave's strength falls with its frequency. This evens them out.
_WEIGHTS = _FREQUENCIES[_WAVES].astype(np.float32)


class Fingerprint(NamedTuple):
    """What an audit keeps of one image. Row tables store it as an array in this order."""

    digest: int
    """A hash that is equal for identical images."""
    pattern: str
    """In hex, a bit for each of the 256 longest waves of the grey image's DCT: is it positive?

    Empty if the image has too little in it to be told from others.
    """
    pixels: int
    is_blank: bool
    contrast: int = 0
    """The strength of the pattern's waves: about 400 in a photo, and under 50 in a clear sky."""

    @classmethod
    def of_arrays(cls, digest: int) -> "Fingerprint":
        """The fingerprint of a record with no image, which matches only identical records."""
        return cls(digest, "", 0, False)


def fingerprint(image: Array | Stored, source_size: tuple[int, int] | None = None) -> Fingerprint:
    """An image's fingerprint.

    `source_size` is its size before any resizing, since enlarging adds no pixels worth the
    name.
    """
    size = image.shape[:2]
    grey = _thumbnail(_preview(image) if isinstance(image, Stored) else Preview(image), size)
    is_blank = bool(grey.max() - grey.min() <= _BLANK_LEVELS) and is_one_colour(image)
    data = image.data if isinstance(image, Stored) else np.ascontiguousarray(image).data
    pattern, contrast = ("", 0.0) if is_blank or min(size) < _LEAST_SIDE else _pattern(grey)
    if pattern and image.dtype != "uint8":
        # Other types have no usual range, and have not been through JPEG.
        contrast *= 255 / float(grey.max() - grey.min())
    return Fingerprint(
        xxhash.xxh3_64_intdigest(data, size[0] << 32 | size[1]),
        pattern,
        min(math.prod(size), math.prod(source_size or size)),
        is_blank,
        round(contrast),
    )


def _preview(image: Stored) -> Preview:
    if image.preview:
        return image.preview
    if image.format == "jpeg":
        return jpeg.check(data := bytes(image.data), jpeg_header(data))
    return Preview(_pixels(image))


def _pixels(image: Array | Stored) -> Array:
    if isinstance(image, Stored):
        return decode_stored(bytes(image.data), image.shape[2], image.dtype)
    return image


def _thumbnail(preview: Preview, size: tuple[int, ...]) -> Array:
    """A small grey square.

    Each cell is the mean of a grid of samples, which costs far less than the mean of all its
    pixels.
    """
    cv2, pixels = opencv(), preview.pixels
    pixels = pixels[:, :, :3] if pixels.shape[2] >= 3 else pixels[:, :, :1]
    if pixels.dtype not in _RESIZABLE:
        pixels = pixels.astype(np.float32)
    longest = max(pixels.shape[:2])
    grid = _SIDE * (8 if longest > 1024 else min(4, -(-longest // _SIDE)))
    # A reduced JPEG ends in part of a pixel, so its scale comes from the full size.
    down, across = (grid * preview.reduction / side for side in size)
    samples = cv2.resize(pixels, None, fx=across, fy=down)[:grid, :grid]
    if samples.ndim == 3:
        samples = cv2.cvtColor(samples, cv2.COLOR_RGB2GRAY)
    if samples.dtype.kind == "f":
        samples = np.nan_to_num(samples, posinf=0, neginf=0)
    grey: Array = cv2.resize(
        samples.astype(np.float32), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA
    )
    return grey


def is_one_colour(image: Array | Stored) -> bool:
    """Whether the image is blank. Every pixel counts, since one star on black is a picture."""
    pixels = _pixels(image)
    allowed = _BLANK_LEVELS if pixels.dtype == np.uint8 else 0
    channels = (pixels[:, :, index] for index in range(pixels.shape[2]))
    return all(_is_level(channel, allowed) for channel in channels)


def _is_level(samples: Array, allowed: int) -> bool:
    lowest, highest = float(samples.min()), float(samples.max())
    if math.isnan(highest):
        return bool(np.isnan(samples).all())
    return highest <= lowest + allowed


def _pattern(grey: Array) -> tuple[str, float]:
    cv2 = opencv()
    waves = cv2.dct(grey - grey[0, 0]).ravel()[_WAVES] * _WEIGHTS
    contrast = cv2.norm(waves) / math.sqrt(len(waves))
    bits = waves > _LEAST_STRENGTH * contrast
    if np.count_nonzero(bits) < _LEAST_BITS:
        return "", 0
    return np.packbits(bits).tobytes().hex(), contrast
