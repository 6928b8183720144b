"""--image-encoding: pixels to the bytes that a record stores, and back."""

import functools
from typing import NamedTuple

import imagecodecs
import numpy as np

from beam_tfrec.errors import Reject
from beam_tfrec.images.decoders import jpeg
from beam_tfrec.images.formats import decode_known, format_of, header_of
from beam_tfrec.images.picture import Array, Header, Preview, Request
from beam_tfrec.images.pixels import geometry, ruin
from beam_tfrec.images.pixels.convert import convert
from beam_tfrec.images.position import without_position
from beam_tfrec.options.groups import PixelOptions

_JPEG_LONGEST_SIDE = 65_500
_PNG_LONGEST_SIDE = 1_000_000
CHANNELS = {1: "gray", 3: "rgb", 4: "rgba"}


class Stored(NamedTuple):
    """An array as a record stores it: its bytes, and what is needed to decode them."""

    data: bytes | memoryview
    format: str
    """raw, jpeg or png."""
    shape: tuple[int, ...]
    dtype: str
    preview: Preview | None = None


def samples(array: Array) -> bytes | memoryview:
    """An array's bytes, row-major and little-endian, with no copy if they are so already."""
    if array.itemsize > 1:
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
    return np.ascontiguousarray(array).data.cast("B") if array.size else b""


@functools.cache
def _name_of(dtype: np.dtype[np.generic]) -> str:
    """A type's name. It is cached, since NumPy takes longer over it than storing a small image."""
    return dtype.name


def raw(array: Array) -> Stored:
    return Stored(samples(array), "raw", array.shape, _name_of(array.dtype))


def encode(pixels: Array, format: str, quality: int = 95) -> Stored:
    if format == "raw":
        return raw(pixels)
    if pixels.shape[2] == 2:
        # TensorFlow decodes to 1, 3 or 4 channels.
        pixels = pixels[:, :, [0, 0, 0, 1]]
    height, width, depth = pixels.shape
    # Reshaping also gives axes of length 1 the strides that the PNG encoder insists on.
    pixels = (
        np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("=")).ravel().reshape(pixels.shape)
    )
    dtype = _name_of(pixels.dtype)
    if format == "jpeg":
        fits = dtype == "uint8" and depth < 4 and max(height, width) <= _JPEG_LONGEST_SIDE
    else:
        fits = (
            dtype in ("uint8", "uint16") and depth < 5 and max(height, width) <= _PNG_LONGEST_SIDE
        )
    if not fits:
        raise Reject(
            "cannot_encode",
            f"{format.upper()} cannot hold {height} x {width} x {depth} {dtype}. "
            "Use --image-encoding raw.",
        )
    data = jpeg.encode(pixels, quality) if format == "jpeg" else imagecodecs.png_encode(pixels, 3)
    return Stored(data, format, pixels.shape, dtype)


def original(data: bytes, options: PixelOptions, max_pixels: int, notes: set[str]) -> Stored | None:
    """The file itself, checked, if TensorFlow decodes it to just what the options ask for."""
    format = format_of(data)
    header = header_of(data, format, max_pixels)
    if header is None or header.orientation != 1 or not header.is_common or header.gaps:
        return None
    if header.bits > 8 and options.dicom_window:
        return None
    size = header[:2]
    if options.resize and geometry.place(*size, options.resize) != (size, size):
        return None
    depth = {"gray": 1, "rgb": 3, "rgba": 4, "keep": header.depth}[options.channels]
    own_dtype = "uint16" if header.bits == 16 else "uint8"
    dtype = own_dtype if options.dtype == "keep" else options.dtype
    if format == "jpeg":
        if dtype != "uint8" or header.depth == 4 or depth == 4:
            return None
        preview = jpeg.check(data, header)
        notes.update(preview.notes)
        if depth < header.depth:
            notes.add("color_dropped")
    else:
        if _tensorflow_differs(header, depth, dtype, options) or header.has_frames:
            return None
        picture = decode_known(data, format, Request(max_pixels, header=header))
        ruin.check(picture, options)
        preview = Preview(convert(picture, options, notes)[0])
    if not options.keep_exif and (rest := without_position(data, format)) is not data:
        notes.add("position_removed")
        # Checked again, so that what is stored is what was checked.
        return original(rest, options, max_pixels, notes)
    return Stored(data, format, (*size, depth), dtype, preview)


def _tensorflow_differs(png: Header, depth: int, dtype: str, options: PixelOptions) -> bool:
    has_alpha = png.depth in (2, 4)
    return (
        depth == 2
        or (has_alpha and options.background is not None)
        # It scales when it widens, and rounds grey its own way.
        or (dtype == "uint16" and png.bits < 16)
        or (depth == 1 and png.depth > 2)
        # The alpha that it adds to a 1-bit file is 1, not 255.
        or (depth == 4 and not has_alpha and png.bits < 8)
    )


def decode_stored(data: bytes, depth: int, dtype: str) -> Array:
    """What TensorFlow gets from a record's JPEG or PNG with `channels=depth`."""
    format = format_of(data)
    header = header_of(data, format, 1 << 40)
    picture = decode_known(data, format, Request(1 << 40, header=header))
    picture.orientation = 1
    if format == "jpeg" and depth == 1 and picture.pixels.shape[2] == 3 and not picture.notes:
        return jpeg.luminance(data)
    options = PixelOptions(channels=CHANNELS.get(depth, "keep"), dtype=dtype)
    return np.require(convert(picture, options, set())[0], requirements=["C", "W"])
