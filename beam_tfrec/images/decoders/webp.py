"""WebP, through Pillow."""

from beam_tfrec.images.decoder_support import pillow
from beam_tfrec.images.picture import Picture, Request

MAGIC = rb"RIFF....WEBP"
EXTENSIONS = "webp"


def decode(data: bytes, request: Request) -> Picture:
    return pillow.decode(data, "WebP", request)
