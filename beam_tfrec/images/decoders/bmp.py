"""BMP, through Pillow."""

from beam_tfrec.images.decoder_support import pillow
from beam_tfrec.images.picture import Picture, Request

MAGIC = rb"BM.{12}[\x0c-\x7c]\0\0\0"
EXTENSIONS = "bmp dib"


def decode(data: bytes, request: Request) -> Picture:
    return pillow.decode(data, "Bmp", request)
