"""What slide scanners and GDAL mean by a TIFF, beyond what its standard tags say."""

import math
import struct
from typing import TYPE_CHECKING

import numpy as np

from beam_tfrec.images.picture import Array

if TYPE_CHECKING:
    from tifffile import TiffPage

APERIO_YCBCR = 33003
"""A compression: JPEG 2000 of YCbCr, whatever the page's photometric tag says."""
_GDAL_NODATA = 42113
# A JPEG 2000 stream starts with these two markers. The steps of its components follow their sizes.
_CODESTREAM, _SECOND_COMPONENTS_STEPS = b"\xff\x4f\xff\x51", 46
_YCBCR_BOX = b"colr\x01\0\0" + struct.pack(">I", 18)
_HEADER_BYTES = 512


def nodata_of(page: "TiffPage") -> float | None:
    """The page's nodata value, or None. tifffile's own `nodata` is 0 for no tag, and for the
    lowest float32 or the highest int16.
    """
    try:
        value = float(str(page.tags.valueof(_GDAL_NODATA)).replace(",", "."))
    except ValueError:
        return None
    if page.dtype.kind == "f":
        limit = float(np.finfo(page.dtype).max)
        # Programs print the lowest float with too few digits, which may put it out of range.
        value = min(max(value, -limit), limit) if math.isfinite(value) else value
        return float(page.dtype.type(value))
    if page.dtype.kind == "b" or not value.is_integer():
        return None
    limits = np.iinfo(page.dtype)
    return int(value) if limits.min <= value <= limits.max else None


def is_slide(page: "TiffPage") -> bool:
    return bool(page.is_svs or page.is_philips or page.is_ndpi or page.is_scn or page.is_bif)


def holds_ycbcr(page: "TiffPage") -> bool:
    """Whether the page's decoded samples are still YCbCr.

    The codec converts them only if their chroma is subsampled, or if a JP2 box names them so.
    """
    if page.compression != APERIO_YCBCR or page.samplesperpixel != 3 or page.dtype != np.uint8:
        return False
    spans = zip(page.dataoffsets, page.databytecounts, strict=True)
    if (offset := next((start for start, length in spans if start and length), None)) is None:
        return False
    page.parent.filehandle.seek(offset)
    boxes, _, stream = page.parent.filehandle.read(_HEADER_BYTES).partition(_CODESTREAM)
    is_subsampled = stream[_SECOND_COMPONENTS_STEPS - len(_CODESTREAM) :][:1] > b"\x01"
    return not (is_subsampled or _YCBCR_BOX in boxes)


def from_ycbcr(pixels: Array) -> Array:
    from PIL import Image

    size = pixels.shape[1], pixels.shape[0]
    return np.array(Image.frombytes("YCbCr", size, pixels.tobytes()).convert("RGB"))


def absent_in(page: "TiffPage", rows: range, columns: range) -> Array | None:
    """True for each of these pixels whose tile the file leaves out, or None if there is none."""
    if not page.is_tiled:
        return None
    across = -(-page.imagewidth // page.tilewidth)
    tile_rows = np.arange(rows.start, rows.stop) // page.tilelength
    tile_columns = np.arange(columns.start, columns.stop) // page.tilewidth
    indexes = np.unique(tile_rows)[:, np.newaxis] * across + np.unique(tile_columns)
    is_stored = [page.dataoffsets[index] and page.databytecounts[index] for index in indexes.flat]
    is_absent = np.reshape(is_stored, indexes.shape) == 0
    if not is_absent.any():
        return None
    return np.asarray(is_absent[np.ix_(tile_rows - tile_rows[0], tile_columns - tile_columns[0])])
