"""Decodes JPEG strictly: lenient decoders return a damaged file with half its pixels wrong."""

import re

import simplejpeg

from beam_tfrec.errors import Reject
from beam_tfrec.images.decoder_support import pillow
from beam_tfrec.images.decoder_support.headers import jpeg_header
from beam_tfrec.images.picture import Array, Header, Picture, Preview, Request, blame, cut, damaged

MAGIC = rb"\xff\xd8\xff"
EXTENSIONS = "jpg jpeg jpe jfif"
_END = b"\xff\xd9"
_PREVIEW_SIDE = 32
_COLOR_SPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}
# Complaints about the header that say nothing of the pixels. They end a strict decode early.
_HEADER_QUIRKS = re.compile(
    r"Invalid SOS parameters|unknown JFIF revision|Unknown Adobe color|bad ICC marker"
    r"|Could not determine subsampling"
)


def decode(data: bytes, request: Request) -> Picture:
    header = request.header or jpeg_header(data)
    if header.bits != 8 or header.depth not in _COLOR_SPACES:
        raise Reject(
            "unsupported_format",
            f"it is a JPEG with {header.depth} channels of {header.bits} bits, which is not read. "
            "Convert it to PNG or TIFF first.",
        )
    for start, end in reversed(header.gaps):
        data = data[:start] + data[end:]
    try:
        pixels = _strict(data, header, _COLOR_SPACES[header.depth], request.reduction)
    except (ValueError, KeyError) as complaint:
        # A KeyError is simplejpeg meeting a kind of subsampling that it has no name for.
        if isinstance(complaint, ValueError) and not _HEADER_QUIRKS.search(str(complaint)):
            raise cut() if "Premature end" in str(complaint) else damaged(str(complaint)) from None
        if data.rfind(_END) < data.rfind(b"\xff\xda"):
            raise cut() from None
        return _through_pillow(data, header, "unchecked_jpeg")
    # Pillow knows which CMYK files store their inks inverted.
    return (
        _through_pillow(data, header) if header.depth == 4 else Picture(pixels, header.orientation)
    )


def _through_pillow(data: bytes, header: Header, *notes: str) -> Picture:
    picture = pillow.decode(data, "Jpeg", Request(header.height * header.width))
    return Picture(picture.pixels, header.orientation, notes=(*picture.notes, *notes))


def check(data: bytes, header: Header) -> Preview:
    """Decodes every coefficient into the smallest grey picture that an audit can still use."""
    side = min(header.height, header.width)
    reduction = next((factor for factor in (8, 4, 2) if side >= factor * _PREVIEW_SIDE), 1)
    try:
        return Preview(_strict(data, header, "GRAY", reduction), reduction)
    except (ValueError, KeyError):
        try:
            picture = decode(data, Request(header.height * header.width, header=header))
        except Exception as error:
            raise blame(error, "jpeg") from None
    return Preview(picture.pixels, notes=picture.notes)


def luminance(data: bytes) -> Array:
    """The grey that TensorFlow gets from a colour JPEG, without a round trip through RGB."""
    try:
        grey: Array = simplejpeg.decode_jpeg(data, "GRAY", strict=False)
    except (ValueError, KeyError) as error:
        raise blame(error, "jpeg") from None
    return grey


def _strict(data: bytes, header: Header, color_space: str, reduction: int) -> Array:
    # On a side of a few pixels, several scales give one size, and the decoder may pick another.
    reduces = reduction > 1 and min(header.height, header.width) >= 8 * reduction
    height = -(-header.height // reduction) if reduces else 0
    width = -(-header.width // reduction) if reduces else 0

    def run(candidate: bytes) -> Array:
        pixels: Array = simplejpeg.decode_jpeg(
            candidate, color_space, min_height=height, min_width=width
        )
        return pixels

    try:
        return run(data)
    except ValueError as complaint:
        if "extraneous bytes before marker 0xd9" not in str(complaint):
            raise
        # Zeros before the end marker are padding. Other left-over bytes are how damage shows.
        scan = data[: data.find(_END, _main_scan(data))].rstrip(b"\0")
        for zeros_of_the_scan in range(3):
            try:
                return run(scan + bytes(zeros_of_the_scan) + _END)
            except ValueError:
                continue
        raise


def _main_scan(data: bytes) -> int:
    """Where the first scan starts, past any thumbnail that has an end marker of its own."""
    position = 2
    while position + 4 < len(data) and data[position + 1] != 0xDA:
        is_fill = data[position + 1] == 0xFF
        position += 1 if is_fill else 2 + int.from_bytes(data[position + 2 : position + 4])
    return position


def encode(pixels: Array, quality: int) -> bytes:
    is_grey = pixels.shape[2] == 1
    return bytes(
        simplejpeg.encode_jpeg(
            pixels, quality, "GRAY" if is_grey else "RGB", "Gray" if is_grey else "420", False
        )
    )
