"""Another image of a record, such as depth or flow. It covers the same ground as the main one."""

import math
import re
import struct
from typing import NamedTuple

import numpy as np

from beam_tfrec.errors import Reject
from beam_tfrec.images import flow
from beam_tfrec.images.formats import decode, format_of
from beam_tfrec.images.load import Loaded
from beam_tfrec.images.picture import Array, Picture, check_size, cut, damaged
from beam_tfrec.images.pixels import geometry, nodata
from beam_tfrec.images.pixels.convert import convert
from beam_tfrec.images.pixels.geometry import Placement
from beam_tfrec.images.scene import Region
from beam_tfrec.options import Options
from beam_tfrec.options.groups import PixelOptions

EXTENSIONS = (".flo", ".pfm", ".dpt")
"""The extensions of the formats that only a named image can have."""
_PFM_HEADER = re.compile(rb"P([Ff])\s+(\d{1,9})\s+(\d{1,9})\s+(-?)[\d.eE+-]{1,30} *\r?\n")
AS_IT_IS = PixelOptions(channels="keep", dtype="keep")


class Named(NamedTuple):
    """A named image once it is loaded."""

    pixels: Array
    padding: Array | int
    """One pixel of padding: its file's mark for no data, or zeros."""


def load_named(
    data: bytes | Region, column_kind: str, image: Loaded, options: Options, notes: set[str]
) -> Named:
    """Loads an image in its own type and channels, placed like the main one. Raises Reject.

    `column_kind` may end in an encoding, as flow-kitti does.
    """
    kind, _, encoding = column_kind.partition("-")
    picture = data.picture() if isinstance(data, Region) else _decode(data, kind, options)
    if kind == "flow":
        stored_size = data.size if isinstance(data, Region) else picture.pixels.shape[:2]
        vectors = flow.from_samples(picture.pixels, encoding, stored_size)
        picture = Picture(vectors, picture.orientation, is_bands=True)
    if picture.orientation == 1:
        picture.orientation = _turn_of(picture.pixels, image, options.objects.annotated_on)
    if kind == "disparity":
        _check_disparity(picture)
    pixels = convert(picture, AS_IT_IS, set())[0]
    if kind == "flow":
        pixels = flow.turned(pixels, picture.orientation)
    size = data.size if isinstance(data, Region) else pixels.shape[:2]
    multiple = multiple_of(size, image.source_size)
    missing, mark = nodata.missing_in(picture), nodata.mark_of(picture, AS_IT_IS)
    if missing is not None:
        notes.add("nodata")
    if kind == "disparity" and options.pixels.resize:
        # Also where this image has the size already, so that all the records have one type.
        pixels = pixels.astype(np.float32)
    padding = 0 if mark is None else mark
    if placement := image.placement:
        scaled = (placement.scaled[0] * multiple, placement.scaled[1] * multiple)
        check_size(*scaled, options.guards.max_pixels, pixels.shape[2] * pixels.itemsize)
        if kind == "photo" and missing is not None and mark is not None:
            pixels = nodata.scaled(pixels, missing, mark, scaled, options.pixels.resize_filter)
        pixels = _scaled(pixels, kind, scaled, mark, options)
        # Its corner is a multiple of the image's, so that the two stay aligned on whole pixels.
        pixels = geometry.on_canvas(pixels, placement, padding, multiple)
    return Named(pixels, padding)


def _check_disparity(picture: Picture) -> None:
    if (depth := picture.pixels.shape[2]) != 1:
        raise Reject(
            "wrong_channels",
            f"it has {depth} channels, and a disparity is one number. Save it as PFM or .npy.",
        )
    if picture.orientation > 4:
        raise Reject(
            "wrong_size",
            "a disparity runs along the rows, and its photo's EXIF turn would make those columns. "
            "Save the pair with no turn.",
        )


def multiple_of(size: tuple[int, ...], image_size: tuple[int, ...]) -> int:
    if not (multiple := _multiple(size, image_size)):
        advice = "Save it at the image's size, or at a whole multiple of that"
        if _multiple(image_size, size):
            advice = "Make the smaller one the main image"
        sides = "it is {} x {}, but its upright image is {} x {}".format(*size, *image_size)
        raise Reject("wrong_size", f"{sides}. {advice}.")
    return multiple


def _multiple(size: tuple[int, ...], image_size: tuple[int, ...]) -> int:
    multiple = size[0] // image_size[0]
    return multiple if size == (image_size[0] * multiple, image_size[1] * multiple) else 0


def _decode(data: bytes, kind: str, options: Options) -> Picture:
    limit = options.guards.max_pixels
    if data.startswith(b"PIEH") and len(data) >= 12:
        width, height = struct.unpack_from("<ii", data, 4)
        # Sintel's .dpt depth has the mark of .flo, and one number for each pixel.
        depth = 1 if kind != "flow" and len(data) == 12 + 4 * height * width else 2
        return Picture(_floats(data, 12, (height, width, depth), "<f4", limit), is_bands=True)
    if found := _PFM_HEADER.match(data):
        shape = (int(found[3]), int(found[2]), 3 if found[1] == b"F" else 1)
        # Its rows run upwards, and the sign of its scale gives the order of the bytes.
        pixels = _floats(data, found.end(), shape, "<f4" if found[4] else ">f4", limit)[::-1]
        # It has no room for two channels, so a flow comes with an empty third.
        return Picture(pixels[:, :, :2] if kind == "flow" else pixels, is_bands=True)
    if kind != "photo" and format_of(data) == "jpeg":
        raise Reject("wrong_dtype", f"it is a JPEG, which blurs {kind}. Save it as PNG or TIFF.")
    is_measured = kind in ("values", "disparity")
    return decode(data, limit, indices=is_measured, pages=options.pixels.pages)


def _floats(data: bytes, start: int, shape: tuple[int, int, int], dtype: str, limit: int) -> Array:
    check_size(shape[0], shape[1], limit, 4 * shape[2])
    if (spare := len(data) - start - 4 * math.prod(shape)) < 0:
        raise cut()
    if spare > len(b"\r\n"):
        raise damaged(f"it has {spare:,} bytes more than its header says")
    return np.frombuffer(data, dtype, math.prod(shape), start).astype(np.float32).reshape(shape)


def _turn_of(pixels: Array, image: Loaded, annotated_on: str | None) -> int:
    """The EXIF turn to give a file that has none of its own, beside a photo that has one."""
    if image.orientation == 1:
        return 1
    height, width = image.source_size
    if image.orientation > 4 and height != width:
        return image.orientation if _multiple(pixels.shape[:2], (width, height)) else 1
    if not annotated_on:
        raise Reject(
            "wrong_size",
            "its photo has an EXIF turn, and its size does not show whether it has been turned "
            "too. Say which it matches: --annotated-on unturned or --annotated-on upright.",
        )
    return image.orientation if annotated_on == "unturned" else 1


def _scaled(
    pixels: Array, kind: str, size: tuple[int, int], mark: Array | None, options: Options
) -> Array:
    if kind == "photo":
        return geometry.resize_image(pixels, Placement(size, size), 0, options.pixels.resize_filter)
    nearest = geometry.resize_mask(pixels, Placement(size, size), 0)
    scaled = with_lengths_scaled(nearest, kind, np.divide(size, pixels.shape[:2]))
    return (
        scaled if mark is None else np.where(nearest == mark, nearest, scaled).astype(scaled.dtype)
    )


def with_lengths_scaled(pixels: Array, kind: str, factors: Array) -> Array:
    """Scales the values of flow and disparity, which are in pixels, by `factors` down and
    across.
    """
    if kind == "flow":
        return flow.scaled(pixels, factors)
    if kind == "disparity":
        return pixels.astype(np.float32) * np.float32(factors[1])
    return pixels
