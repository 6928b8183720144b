"""Sends a file to the decoder of its format."""

from beam_tfrec.images.decoders import DECODERS
from beam_tfrec.images.formats import format_of
from beam_tfrec.images.headers import jpeg_header, png_header
from beam_tfrec.images.picture import Header, Picture, Request, blame, check_size


def header_of(data: bytes, format: str, max_pixels: int) -> Header | None:
    """The checked header of a JPEG or a PNG."""
    if format not in ("jpeg", "png"):
        return None
    header = jpeg_header(data) if format == "jpeg" else png_header(data)
    check_size(header.height, header.width, max_pixels, header.depth * header.bits // 8)
    return header


def decode(
    data: bytes, max_pixels: int, indices: bool = False, pages: str | None = None
) -> Picture:
    """With `indices`, palettes are not applied and narrow samples are not scaled."""
    format = format_of(data)
    header = header_of(data, format, max_pixels)
    return decode_known(data, format, Request(max_pixels, indices, header, pages=pages))


def decode_known(data: bytes, format: str, request: Request) -> Picture:
    try:
        return DECODERS[format].decode(data, request)
    except Exception as error:
        raise blame(error, format) from None
