"""Knows a file's format from its first bytes, and sends it to that decoder."""

import re

from beam_tfrec.errors import Reject
from beam_tfrec.images.decoder_support.headers import jpeg_header, png_header
from beam_tfrec.images.decoders import DECODERS
from beam_tfrec.images.picture import Header, Picture, Request, blame, check_size

SNIFF_BYTES = 256
# Files of formats that are not read are images too: they become rejects, and are not passed over.
EXTENSIONS = [name for decoder in DECODERS.values() for name in decoder.EXTENSIONS.split()]
EXTENSIONS += ["jxl"]

_NOT_READ = {
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "OpenEXR": rb"\x76\x2f\x31\x01",
    "Photoshop": rb"8BPS",
    "PDF": rb"%PDF",
    "SVG": rb"\s*(?:<\?xml[^<]*(?:<![^<]*)*)?<svg",
}
_VIDEO = re.compile(rb"....ftyp|RIFF....AVI |\x1a\x45\xdf\xa3", re.DOTALL)
_NOT_IMAGES = {
    "an HTML page, perhaps the error page of a download": rb"(?i:(?:\xef\xbb\xbf)?\s*<[!a-z])",
    "a Git LFS pointer: run `git lfs pull`": rb"version https://git-lfs",
    "an archive: unpack it first": rb"PK\x03\x04|\x1f\x8b\x08",
}
_READABLE = re.compile(
    b"|".join(b"(?P<%s>%s)" % (name.encode(), decoder.MAGIC) for name, decoder in DECODERS.items()),
    re.DOTALL,
)


def readable_format(data: bytes) -> str | None:
    found = _READABLE.match(data)
    return found.lastgroup if found else None


def looks_like_an_image(start: bytes) -> bool:
    """Whether the first bytes are those of an image, for a file whose name does not say."""
    return readable_format(start) is not None


def format_of(data: bytes) -> str:
    """The name of a format that we read; anything else is a reject that says what it is."""
    if name := readable_format(data):
        return name
    if not data:
        raise Reject("empty", "the file is empty. Copy or download it again.")
    if other := _first_match(_NOT_READ, data):
        raise Reject(
            "unsupported_format",
            f"it is a {other} file, which is not read. Convert it to PNG, TIFF or .npy first.",
        )
    if _VIDEO.match(data):
        raise Reject("unsupported_format", "it is a video. To store clips, give --clip-frames N.")
    what = _first_match(_NOT_IMAGES, data) or f"no known image format: it starts {data[:12]!r}"
    raise Reject("not_an_image", f"it is {what}.")


def _first_match(magics: dict[str, bytes], data: bytes) -> str | None:
    start = data[:SNIFF_BYTES]
    return next((name for name, magic in magics.items() if re.match(magic, start, re.DOTALL)), None)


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
    """Decodes any file. With `indices`, palettes are not applied nor narrow samples scaled."""
    format = format_of(data)
    header = header_of(data, format, max_pixels)
    return decode_known(data, format, Request(max_pixels, indices, header, pages=pages))


def decode_known(data: bytes, format: str, request: Request) -> Picture:
    try:
        return DECODERS[format].decode(data, request)
    except Exception as error:
        raise blame(error, format) from None
