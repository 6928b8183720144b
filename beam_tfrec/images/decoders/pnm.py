"""PBM, PGM and PPM."""

import math
import re

import numpy as np

from beam_tfrec.images.decoder_support import pillow
from beam_tfrec.images.picture import Picture, Request, check_size, cut, damaged

MAGIC = rb"P[1-6]\s+[#\d]"
EXTENSIONS = "pbm pgm ppm pnm"
_PNM_HEADER = re.compile(rb"P([2356])" + rb"(?:\s|#[^\r\n]*+)++(\d{1,10})" * 3 + rb"\s")


def decode(data: bytes, request: Request) -> Picture:
    """Decodes a file. Grey and colour samples stay as they are; other readers rescale them."""
    if data[1] in b"14":
        return pillow.decode(data, "Ppm", request)
    found = _PNM_HEADER.match(data)
    if not found or not 0 < int(found[4]) < 65536:
        raise damaged("its PNM header cannot be read")
    kind, width, height, peak = map(int, found.groups())
    check_size(height, width, request.max_pixels)
    shape = (height, width, 3 if kind in (3, 6) else 1)
    dtype = np.dtype(">u2" if peak > 255 else "u1")
    body = memoryview(data)[found.end() :]
    if kind < 4:
        values = np.array(re.sub(rb"#[^\r\n]*", b"", body).split()).astype(np.uint32)
    else:
        values = np.frombuffer(body, dtype, len(body) // dtype.itemsize)
    if values.size < math.prod(shape):
        raise cut()
    pixels = values[: math.prod(shape)].reshape(shape)
    if pixels.max() > peak:
        raise damaged(f"it has samples above its stated maximum of {peak}")
    is_full_range = peak in (255, 65535)
    return Picture(pixels.astype(dtype.newbyteorder("=")), peak=None if is_full_range else peak)
