"""The decoder seam: one module for each image format, each with the library that reads it exactly.

To add a format, write a module that fits `Decoder`, and name it in DECODERS.
"""

import logging
from typing import Protocol

from beam_tfrec.images.decoders import (
    avif,
    bmp,
    dicom,
    gif,
    heic,
    jpeg,
    jpeg2000,
    npy,
    png,
    pnm,
    tiff,
    webp,
)
from beam_tfrec.images.picture import Picture, Request


class Decoder(Protocol):
    """What the module of one image format must have."""

    MAGIC: bytes
    """A regular expression for the first bytes of such a file."""
    EXTENSIONS: str
    """File extensions, with spaces between.

    They tell which cells name images, and never choose a decoder.
    """

    def decode(self, data: bytes, request: Request) -> Picture:
        """The file's own samples, unturned. It checks the size before it takes the memory.

        Any exception but a Reject, a MemoryError or an ImportError means that the file is damaged.
        """


DECODERS: dict[str, Decoder] = {
    # DICOM's preamble may hold anything, a TIFF header included.
    "dicom": dicom,
    "jpeg": jpeg,
    "png": png,
    "gif": gif,
    "webp": webp,
    "bmp": bmp,
    "tiff": tiff,
    "avif": avif,
    "heic": heic,
    "jpeg2000": jpeg2000,
    "pnm": pnm,
    "npy": npy,
}

# Their warnings name no file, and whatever matters in them becomes a reject.
for _noisy in ("imagecodecs", "tifffile"):
    logging.getLogger(_noisy).setLevel(logging.CRITICAL)
