"""AVIF, through libavif."""

import imagecodecs

from beam_tfrec.images.decoder_support import pillow
from beam_tfrec.images.picture import Picture, Request

MAGIC = rb"....ftyp(?:....){0,8}?avi[fs]"
EXTENSIONS = "avif"


def decode(data: bytes, request: Request) -> Picture:
    # Pillow reads the header and the rotation, but cuts samples to 8 bits.
    image = pillow.open_image(data, "Avif", request.max_pixels)
    pixels = imagecodecs.avif_decode(data, index=0, numthreads=1)
    peak = None
    if pixels.dtype.itemsize > 1:
        is_twelve_bit = data[data.index(b"av1C") + 6] & 0x20
        peak = 4095 if is_twelve_bit else 1023
    return Picture(pixels, pillow.orientation_of(image), peak, notes=pillow.notes_on(image))
