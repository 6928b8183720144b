"""What a picture looks like, as far as telling masks and copies from photos needs."""

from typing import NamedTuple

import numpy as np

from beam_tfrec import storage
from beam_tfrec.errors import Reject
from beam_tfrec.images.formats import decode_known, format_of, header_of
from beam_tfrec.images.picture import Array, Request, upright

_MOST_BYTES, _MOST_PIXELS = 64 << 20, 50_000_000
_SAMPLED_ROWS = 256
_THUMBNAIL_SIDE = 16
_MOST_VALUES_OF_A_MASK = 64


class Look(NamedTuple):
    """The traits of one decoded picture that tell a mask or a copy from a photo."""

    size: tuple[int, int]
    is_grey: bool
    is_deep: bool
    """The picture has more than 8 bits, as a map of depths has."""
    is_flat: bool
    """The picture is a few areas of one value each, as a mask is."""
    is_busy: bool
    """Most pixels differ from their neighbours, as in a photo."""
    has_indices: bool
    """The picture is flat, and so dark that it can only be meant for a program."""
    thumbnail: Array
    """A small grey copy, with a mean of 0 and a length of 1. All zeros for a blank picture."""

    def likeness(self, other: "Look") -> float:
        """How alike the two pictures are, from -1 to 1."""
        return float(self.thumbnail @ other.thumbnail)


def look_at(path: str) -> Look | None:
    """The traits of a picture, or None if it cannot be decoded, which the build reports later."""
    try:
        data = storage.read_stamped(path, _MOST_BYTES)[0]
        header = header_of(data, format := format_of(data), _MOST_PIXELS)
        reduction = 8 if header and format == "jpeg" and min(header[:2]) >= 512 else 1
        picture = decode_known(data, format, Request(_MOST_PIXELS, False, header, reduction))
    except (Reject, FileNotFoundError, storage.TooLarge, storage.DamagedMember):
        return None
    height, width = header[:2] if header else picture.pixels.shape[:2]
    size = (width, height) if picture.orientation > 4 else (height, width)
    return _look_of(upright(picture.pixels, picture.orientation), size, format == "jpeg")


def _look_of(pixels: Array, size: tuple[int, int], is_lossy: bool) -> Look:
    is_deep = pixels.itemsize > 1
    pixels = pixels[:: -(-len(pixels) // _SAMPLED_ROWS), :, : 3 if pixels.shape[2] > 2 else 1]
    pixels = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    tolerance = 8 if is_lossy else 0
    is_grey = bool(np.ptp(pixels, axis=2).max() <= tolerance)
    codes = pixels @ np.array([1, 256, 65536][: pixels.shape[2]], np.float64)
    same = float((codes[:, 1:] == codes[:, :-1]).mean()) if size[1] > 1 else 0.0
    values = len(np.unique(codes))
    if is_lossy:
        # JPEG leaves a ripple at every edge, so only a black and white picture can be told.
        ends = (pixels < 32).mean(), (pixels > 223).mean()
        is_flat = is_grey and min(ends) > 0 and sum(ends) > 0.95 and same > 0.5
    else:
        # In a small picture, the edges alone are a large share of the pixels.
        is_flat = 1 < values <= _MOST_VALUES_OF_A_MASK and same > min(0.85, 1 - 3 / size[1])
    has_indices = bool(is_flat and is_grey and pixels[pixels != 255].max(initial=0) in range(1, 40))
    thumbnail = _thumbnail(pixels.mean(axis=2, dtype=np.float64))
    return Look(size, is_grey, is_deep, bool(is_flat), same < 0.6, has_indices, thumbnail)


def _thumbnail(grey: Array) -> Array:
    import cv2

    small = cv2.resize(grey, (_THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA).ravel()
    small -= small.mean()
    length = np.linalg.norm(small)
    return np.asarray(small / length if length > 1e-3 else small * 0)
