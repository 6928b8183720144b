"""Sends a file to the decoder that reads its format exactly."""

import logging
import struct

import imagecodecs

from beam_tfrec.images import arrays, jpeg, pillow
from beam_tfrec.images.formats import format_of
from beam_tfrec.images.headers import Header, jpeg_header, png_header
from beam_tfrec.images.picture import Picture, blame, check_size

# Their warnings name no file, and whatever matters in them becomes a reject.
for _noisy in ("imagecodecs", "tifffile"):
    logging.getLogger(_noisy).setLevel(logging.CRITICAL)


def header_of(data: bytes, format: str, max_pixels: int) -> Header | None:
    """The checked header of a JPEG or a PNG."""
    if format not in ("jpeg", "png"):
        return None
    header = jpeg_header(data) if format == "jpeg" else png_header(data)
    check_size(header.height, header.width, max_pixels, header.depth * header.bits // 8)
    return header


def decode(data: bytes, max_pixels: int, indices: bool = False) -> Picture:
    """With `indices`, palettes are not applied and narrow samples are not scaled."""
    format = format_of(data)
    return decode_known(data, format, header_of(data, format, max_pixels), max_pixels, indices)


def decode_known(
    data: bytes,
    format: str,
    header: Header | None,
    max_pixels: int,
    indices: bool = False,
    reduction: int = 1,
) -> Picture:
    try:
        if header and format == "jpeg":
            return jpeg.decode(data, header, reduction)
        if header:
            return _png(data, header, max_pixels, indices)
        if format == "tiff":
            from beam_tfrec.images import tiff

            return tiff.decode(data, max_pixels, indices)
        if format == "npy":
            return arrays.array_picture(arrays.read_npy(data), max_pixels)
        if format == "pnm" and data[1] not in b"14":
            return arrays.decode_pnm(data, max_pixels)
        if format == "avif":
            return _avif(data, max_pixels)
        if format == "jpeg2000":
            return _jpeg2000(data, max_pixels)
        return pillow.decode(data, format, max_pixels, indices)
    except Exception as error:
        raise blame(error, format) from None


def _png(data: bytes, header: Header, max_pixels: int, indices: bool) -> Picture:
    if indices and header.is_palette:
        pixels = pillow.decode(data, "png", max_pixels, indices).pixels
    else:
        pixels = imagecodecs.png_decode(data)
        if indices and header.bits < 8:
            pixels = pixels // (255 // (2**header.bits - 1))
    return Picture(pixels, header.orientation, notes=("first_frame",) if header.has_frames else ())


def _avif(data: bytes, max_pixels: int) -> Picture:
    # Pillow reads the header and the rotation, but cuts samples to 8 bits.
    image = pillow.open_image(data, "avif", max_pixels)
    pixels = imagecodecs.avif_decode(data, index=0, numthreads=1)
    peak = None
    if pixels.dtype.itemsize > 1:
        is_twelve_bit = data[data.index(b"av1C") + 6] & 0x20
        peak = 4095 if is_twelve_bit else 1023
    return Picture(pixels, pillow.orientation_of(image), peak, notes=pillow.notes_on(image))


def _jpeg2000(data: bytes, max_pixels: int) -> Picture:
    fields = struct.unpack_from(">IIII16xHB", data, data.index(b"\xff\x4f\xff\x51") + 8)
    right, bottom, left, top, depth, precision = fields
    bits = (precision & 127) + 1
    check_size(bottom - top, right - left, max_pixels, depth * -(-bits // 8))
    picture = Picture(imagecodecs.jpeg2k_decode(data, planar=False), is_bands=depth > 4)
    if bits % 8 and b"pclr" not in data[:1024]:
        picture.peak = 2**bits - 1
    return picture
