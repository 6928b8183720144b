"""PNG, through libpng. Only Pillow gives a palette's indices."""

import imagecodecs

from beam_tfrec.images.decoder_support import pillow
from beam_tfrec.images.decoder_support.headers import png_header
from beam_tfrec.images.picture import Picture, Request

MAGIC = rb"\x89PNG\r\n\x1a\n"
EXTENSIONS = "png"


def decode(data: bytes, request: Request) -> Picture:
    header = request.header or png_header(data)
    if request.indices and header.is_palette:
        pixels = pillow.decode(data, "Png", request).pixels
    else:
        pixels = imagecodecs.png_decode(data)
        if request.indices and header.bits < 8:
            pixels = pixels // (255 // (2**header.bits - 1))
    return Picture(pixels, header.orientation, notes=("first_frame",) if header.has_frames else ())
