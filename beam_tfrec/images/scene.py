"""A tiled TIFF, read a region at a time, so that its size does not matter."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from beam_tfrec import storage
from beam_tfrec.errors import Error, RunError
from beam_tfrec.images.decoders import tiff
from beam_tfrec.images.picture import Array, Picture, blame, cut
from beam_tfrec.images.tiles import Size, Window

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

EXTENSIONS = tuple(f".{name}" for name in tiff.EXTENSIONS.split())
# A file's own tiles or strips are its chunks. Each is decoded whole.
_MOST_BYTES_IN_A_CHUNK = 64 << 20
_SAMPLED_SPOTS, _SPOT_SIDE = 6, 128


class Scene(NamedTuple):
    size: Size
    bytes_per_pixel: int
    is_tiled: bool
    """Or it is a pyramid. One in strips is read by region only beside an image that is tiled."""


def scene_in(path: str) -> Scene | None:
    """None for a file that must be decoded whole. Raises Reject."""
    with _opened(path) as file:
        page = file.pages.first
        if not tiff.is_one_plain_picture(file) or page.tags.valueof("Orientation", 1) != 1:
            return None
        if math.prod(page.chunks) * page.dtype.itemsize > _MOST_BYTES_IN_A_CHUNK:
            return None
        tiff.check_spans(page, file.filehandle.size)
        is_tiled = page.is_tiled or file.series[0].is_pyramidal
        depth = max(page.samplesperpixel, 3)
        return Scene((page.imagelength, page.imagewidth), depth * page.dtype.itemsize, is_tiled)


class Region(NamedTuple):
    """It stands for a file's bytes, where those are too many to read."""

    path: str
    size: Size
    """Of the whole picture."""
    window: Window

    def picture(self, indices: bool = False) -> Picture:
        with _opened(self.path) as file:
            page = file.pages.first
            return tiff.interpret(Picture(_pixels(file, page, self.window)), page, indices)

    def sample(self, indices: bool = False) -> Picture:
        """Spots from all over the picture, side by side, for what must not differ by region."""
        sides = [min(_SPOT_SIDE, side) for side in self.size]
        spread = (
            np.unique(np.linspace(0, length - side, _SAMPLED_SPOTS).astype(int)).tolist()
            for length, side in zip(self.size, sides, strict=True)
        )
        with _opened(self.path) as file:
            page, corners = file.pages.first, itertools.product(*spread)
            spots = [_pixels(file, page, Window(*corner, *sides)) for corner in corners]
            return tiff.interpret(Picture(np.hstack(spots)), page, indices)


@contextmanager
def _opened(path: str) -> Iterator["TiffFile"]:
    import tifffile

    try:
        with storage.open_read(path) as stream, tifffile.TiffFile(stream, name="scene") as file:
            yield file
    except FileNotFoundError:
        raise RunError(f"{path} went missing while the build was reading it.") from None
    except Error:
        raise
    except Exception as error:
        raise blame(error, "tiff") from None


def _pixels(file: "TiffFile", page: "TiffPage", window: Window) -> Array:
    height = page.tilelength if page.is_tiled else page.rowsperstrip
    width = page.tilewidth if page.is_tiled else page.imagewidth
    down, across = -(-page.imagelength // height), -(-page.imagewidth // width)
    rows = range(window.top // height, (window.top + window.height - 1) // height + 1)
    columns = range(window.left // width, (window.left + window.width - 1) // width + 1)
    planes, depth = page.shaped[0], page.shaped[-1]
    # A sparse file leaves out the chunks that hold no data.
    pixels = np.full((*window.size, planes * depth), page.nodata, page.dtype)
    for plane, row, column in itertools.product(range(planes), rows, columns):
        index = (plane * down + row) * across + column
        if not (page.dataoffsets[index] and (length := page.databytecounts[index])):
            continue
        file.filehandle.seek(page.dataoffsets[index])
        if len(data := file.filehandle.read(length)) < length:
            raise cut()
        chunk = page.decode(data, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0]
        top, left = row * height - window.top, column * width - window.left
        part = chunk[0, max(-top, 0) : window.height - top, max(-left, 0) : window.width - left]
        place = Window(max(top, 0), max(left, 0), *part.shape[:2])
        place.of(pixels)[:, :, plane * depth : (plane + 1) * depth] = part
    return pixels
