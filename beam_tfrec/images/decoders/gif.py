"""GIF, through Pillow."""

from beam_tfrec.images.decoder_support import pillow
from beam_tfrec.images.picture import Picture, Request

MAGIC = rb"GIF8[79]a"
EXTENSIONS = "gif"


def decode(data: bytes, request: Request) -> Picture:
    return pillow.decode(data, "Gif", request)
