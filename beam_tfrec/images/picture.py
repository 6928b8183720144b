"""What every decoder takes and returns, and the refusals they share."""

import math
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from beam_tfrec.errors import Reject
from beam_tfrec.limits import MAX_RECORD_BYTES
from beam_tfrec.options.values import DicomWindow

Array = NDArray[Any]


class Header(NamedTuple):
    """What a JPEG or a PNG says of itself. These are the two formats that a record can hold."""

    height: int
    width: int
    depth: int
    bits: int
    orientation: int
    is_palette: bool = False
    has_frames: bool = False
    is_common: bool = True
    """False for the kinds of JPEG that TensorFlow may lack: arithmetic, lossless."""
    gaps: tuple[tuple[int, int], ...] = ()
    """Ranges of stray bytes between a JPEG's header segments."""


class Request(Struct, gc=False):
    """What a decoder is asked for, beside the file's bytes."""

    max_pixels: int
    indices: bool = False
    """For a mask: palettes are not applied, and narrow samples are not scaled."""
    header: Header | None = None
    """The file's header, if the caller has read it already."""
    reduction: int = 1
    """1, 2, 4 or 8. A decoder that can shrink by it at no cost does so."""
    window: DicomWindow | None = None
    """For DICOM: the values to spread from 0 to `white`."""
    white: int = 255
    pages: str | None = None
    """What to make of a file with several pages: "first" or "channels"."""


class Picture(Struct, gc=False):
    """A file's own samples, before any option applies."""

    pixels: Array
    """Height x width x depth: grey, grey and alpha, RGB, RGBA, or bands."""
    orientation: int = 1
    peak: int | None = None
    """The value of white, where it is not the largest of the type: 4095 for 12 bits."""
    is_bands: bool = False
    """The channels are not known to be colours and alpha."""
    notes: tuple[str, ...] = ()
    nodata: float | None = None
    """The value by which a GeoTIFF marks a sample that was not measured."""
    absent: Array | None = None
    """Height x width: true where the file leaves out a tile of colours. None if it has them all."""
    is_slide: bool = False
    """Whether the file is a microscope slide, whose ground is white."""

    @property
    def has_alpha(self) -> bool:
        return self.pixels.shape[2] in (2, 4) and not self.is_bands

    def is_nodata(self) -> Array:
        """True for each sample that has the nodata value. The picture must have such a value."""
        assert self.nodata is not None
        return np.isnan(self.pixels) if math.isnan(self.nodata) else self.pixels == self.nodata

    def __post_init__(self) -> None:
        if self.pixels.ndim == 2:
            self.pixels = self.pixels[:, :, np.newaxis]
        if self.pixels.dtype.kind == "b":
            self.pixels, self.peak = (self.pixels != 0).view(np.uint8), 1


def check_size(height: int, width: int, max_pixels: int, bytes_per_pixel: int = 1) -> None:
    """Raises Reject for a size in a header that is too large, before memory is taken for it."""
    if height <= 0 or width <= 0:
        raise damaged(f"its header gives a size of {height} x {width}")
    if height * width > max_pixels:
        raise Reject(
            "too_large",
            f"it is {height} x {width}, over the limit of {max_pixels:,} pixels. "
            "If that is right, raise --max-pixels.",
        )
    if height * width * bytes_per_pixel > MAX_RECORD_BYTES:
        raise Reject(
            "too_large",
            f"its {height} x {width} pixels take {height * width * bytes_per_pixel:,} bytes, over "
            f"the limit of {MAX_RECORD_BYTES:,}. Save it as a tiled TIFF, and give --tile.",
        )


def damaged(why: str) -> Reject:
    return Reject("damaged", f"the file is damaged: {why}. Replace it or remove its row.")


def blame(error: Exception, format: str) -> Exception:
    """What to raise for a decoder's exception."""
    # The last two describe this machine and not the file, so they must never be rejects.
    if isinstance(error, Reject | MemoryError | ImportError):
        return error
    return damaged(f"it does not decode as {format.upper()} ({error})")


def cut() -> Reject:
    return Reject("damaged", "the file is cut short. Copy or download it again.")


def upright(pixels: Array, orientation: int) -> Array:
    """Applies an EXIF orientation."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels


class Preview(NamedTuple):
    """Pixels that were decoded only to check a file. An audit need not decode them again."""

    pixels: Array
    reduction: int = 1
    notes: tuple[str, ...] = ()
