"""PNG, through libpng. Only Pillow gives a palette's indices."""

import ctypes

import imagecodecs

from beam_tfrec.images.decoder_support import pillow
from beam_tfrec.images.decoder_support.headers import png_header
from beam_tfrec.images.picture import Array, Picture, Request

MAGIC = rb"\x89PNG\r\n\x1a\n"
EXTENSIONS = "png"


def decode(data: bytes, request: Request) -> Picture:
    header = request.header or png_header(data)
    if request.indices and header.is_palette:
        pixels = pillow.decode(data, "Png", request).pixels
    else:
        pixels = _through_libpng(data)
        if request.indices and header.bits < 8:
            pixels = pixels // (255 // (2**header.bits - 1))
    return Picture(pixels, header.orientation, notes=("first_frame",) if header.has_frames else ())


def _through_libpng(data: bytes) -> Array:
    try:
        pixels: Array = imagecodecs.png_decode(data)
    except imagecodecs.PngError:
        # imagecodecs drops a reference to None each time that libpng fails. On Python 3.11, some
        # thousands of damaged files would free None, which aborts the process.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(None))
        raise
    return pixels
