"""Reads a TIFF's page by its chunks, which are its own tiles or strips."""

import itertools
from typing import TYPE_CHECKING

import imagecodecs
import numpy as np

from beam_tfrec.images.decoder_support import tiff_vendors
from beam_tfrec.images.picture import Array, cut
from beam_tfrec.images.pixels.tiles import Rectangle

if TYPE_CHECKING:
    from tifffile import TiffPage

_JPEG, _LERC = 7, 34887
_RGB, _SEPARATE_PLANES = 2, 2


def needs_our_reading(page: "TiffPage") -> bool:
    """Whether the page is of the two kinds that GDAL writes and tifffile reads differently."""
    return _has_planes_of_jpeg(page) or _has_masked_floats(page)


def _has_planes_of_jpeg(page: "TiffPage") -> bool:
    """Whether each plane is a grey JPEG. tifffile calls those RGB, which the codec refuses."""
    layout = page.compression, page.photometric, page.planarconfig
    return layout == (_JPEG, _RGB, _SEPARATE_PLANES)


def _has_masked_floats(page: "TiffPage") -> bool:
    """Whether LERC may keep NaN as a mask. tifffile drops that mask, which leaves zeros."""
    return bool(page.compression == _LERC and page.dtype.kind == "f")


def pixels_in(page: "TiffPage", window: Rectangle) -> Array:
    """A window's pixels, as height x width x samples. Only the chunks under it are read."""
    file = page.parent
    height = page.tilelength if page.is_tiled else page.rowsperstrip
    width = page.tilewidth if page.is_tiled else page.imagewidth
    down, across = -(-page.imagelength // height), -(-page.imagewidth // width)
    rows = range(window.top // height, (window.top + window.height - 1) // height + 1)
    columns = range(window.left // width, (window.left + window.width - 1) // width + 1)
    planes, depth = page.shaped[0], page.shaped[-1]
    # A sparse file leaves out the chunks that hold no data.
    pixels = np.full((*window.size, planes * depth), tiff_vendors.nodata_of(page) or 0, page.dtype)
    for plane, row, column in itertools.product(range(planes), rows, columns):
        index = (plane * down + row) * across + column
        if not (page.dataoffsets[index] and (length := page.databytecounts[index])):
            continue
        file.filehandle.seek(page.dataoffsets[index])
        if len(data := file.filehandle.read(length)) < length:
            raise cut()
        chunk = _decoded(page, data, index)
        top, left = row * height - window.top, column * width - window.left
        part = chunk[max(-top, 0) : window.height - top, max(-left, 0) : window.width - left]
        place = Rectangle(max(top, 0), max(left, 0), *part.shape[:2])
        place.of(pixels)[:, :, plane * depth : (plane + 1) * depth] = part
    return pixels


def _decoded(page: "TiffPage", data: bytes, index: int) -> Array:
    """One chunk's pixels, as height x width x samples."""
    if _has_planes_of_jpeg(page):
        return np.atleast_3d(imagecodecs.jpeg8_decode(data, tables=page.jpegtables))
    if _has_masked_floats(page):
        numbers, is_valid = imagecodecs.lerc_decode(data, masks=True)
        # Bands that differ in where they are valid come as planes, each with its own mask.
        if is_valid is not None and is_valid.ndim == 3:
            return np.moveaxis(np.where(is_valid, numbers, np.nan), 0, 2)
        if is_valid is not None:
            return np.where(is_valid[:, :, np.newaxis], np.atleast_3d(numbers), np.nan)
    chunk = page.decode(data, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0]
    return np.asarray(chunk[0])
