"""Another image of a record, such as depth or flow. It covers the same ground as the main one."""

import math
import re
import struct

import numpy as np

from beam_tfrec.errors import Reject
from beam_tfrec.images import geometry
from beam_tfrec.images.convert import convert
from beam_tfrec.images.formats import decode, format_of
from beam_tfrec.images.geometry import Placement
from beam_tfrec.images.load import Loaded
from beam_tfrec.images.picture import Array, Picture, check_size, cut, damaged
from beam_tfrec.images.scene import Region
from beam_tfrec.model.text import counted
from beam_tfrec.options import Options
from beam_tfrec.options.groups import PixelOptions

EXTENSIONS = (".flo", ".pfm")
"""Of the formats that only such an image can have."""
_PFM_HEADER = re.compile(rb"P([Ff])\s+(\d{1,9})\s+(\d{1,9})\s+(-?)[\d.eE+-]{1,30} *\r?\n")
AS_IT_IS = PixelOptions(channels="keep", dtype="keep")


def load_named(data: bytes | Region, kind: str, image: Loaded, options: Options) -> Array:
    """With its own type and channels, turned and resized as the image was. Raises Reject."""
    picture = data.picture() if isinstance(data, Region) else _decode(data, kind, options)
    if kind == "flow":
        picture = Picture(_as_flow(picture.pixels), picture.orientation, is_bands=True)
    if picture.orientation == 1:
        picture.orientation = _turn_of(picture.pixels, image, options.objects.annotated_on)
    pixels = convert(picture, AS_IT_IS, set())[0]
    if kind == "flow":
        pixels = _turned_vectors(pixels, picture.orientation)
    size = data.size if isinstance(data, Region) else pixels.shape[:2]
    multiple = multiple_of(size, image.source_size)
    if image.placement is None:
        return pixels
    return _resized(pixels, kind, image.placement, multiple, options)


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
        return Picture(_floats(data, 12, (height, width, 2), "<f4", limit), is_bands=True)
    if found := _PFM_HEADER.match(data):
        shape = (int(found[3]), int(found[2]), 3 if found[1] == b"F" else 1)
        # Its rows run upwards, and the sign of its scale gives the order of the bytes.
        pixels = _floats(data, found.end(), shape, "<f4" if found[4] else ">f4", limit)[::-1]
        # It has no room for two channels, so a flow comes with an empty third.
        return Picture(pixels[:, :, :2] if kind == "flow" else pixels, is_bands=True)
    if kind != "photo" and format_of(data) == "jpeg":
        raise Reject("wrong_dtype", f"it is a JPEG, which blurs {kind}. Save it as PNG or TIFF.")
    return decode(data, limit, indices=kind == "values", pages=options.pixels.pages)


def _floats(data: bytes, start: int, shape: tuple[int, int, int], dtype: str, limit: int) -> Array:
    check_size(shape[0], shape[1], limit, 4 * shape[2])
    if (spare := len(data) - start - 4 * math.prod(shape)) < 0:
        raise cut()
    if spare > len(b"\r\n"):
        raise damaged(f"it has {spare:,} bytes more than its header says")
    return np.frombuffer(data, dtype, math.prod(shape), start).astype(np.float32).reshape(shape)


def _as_flow(pixels: Array) -> Array:
    """Pixels to the right, pixels down, and where the file has it, 1 for a valid pixel."""
    if pixels.dtype == np.uint16 and pixels.shape[2] == 3:
        # KITTI's.
        vectors = (pixels[:, :, :2].astype(np.float32) - 32768) / 64
        return np.dstack([vectors, pixels[:, :, 2] > 0]).astype(np.float32)
    if pixels.dtype.kind != "f" or pixels.shape[2] not in (2, 3):
        some_channels = counted(pixels.shape[2], "channel")
        raise Reject(
            "wrong_dtype",
            f"{some_channels} of {pixels.dtype} are no flow, though they may be a "
            "picture of one. Give .flo, PFM, KITTI's 16-bit PNG, or floats in TIFF or .npy.",
        )
    return pixels.astype(np.float32)


def _turn_of(pixels: Array, image: Loaded, annotated_on: str | None) -> int:
    """For a file with no EXIF turn of its own, beside a photo that has one."""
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


def _turned_vectors(flow: Array, orientation: int) -> Array:
    if orientation == 1:
        return flow
    vectors = flow[:, :, 1::-1] if orientation > 4 else flow[:, :, :2]
    signs = [-1 if orientation in turns else 1 for turns in ((2, 3, 6, 7), (3, 4, 7, 8))]
    return np.dstack([vectors * np.array(signs, np.float32), flow[:, :, 2:]])


def _resized(
    pixels: Array, kind: str, placement: Placement, multiple: int, options: Options
) -> Array:
    """Its corner is a multiple of the image's, so that the two stay aligned on whole pixels."""
    scaled = (placement.scaled[0] * multiple, placement.scaled[1] * multiple)
    check_size(*scaled, options.guards.max_pixels, pixels.shape[2] * pixels.itemsize)
    factors = np.divide(scaled, pixels.shape[:2])
    if kind == "photo":
        filter = options.pixels.resize_filter
        pixels = geometry.resize_image(pixels, Placement(scaled, scaled), 0, filter)
    else:
        pixels = geometry.resize_mask(pixels, Placement(scaled, scaled), 0)
    if kind == "flow":
        pixels = scaled_flow(pixels, factors)
    return geometry.on_canvas(pixels, placement, 0, multiple)


def scaled_flow(flow: Array, factors: Array) -> Array:
    """`factors` are down and across. A vector is across and down."""
    return flow * np.array([factors[1], factors[0], 1], np.float32)[: flow.shape[-1]]
