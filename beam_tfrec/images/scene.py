"""A tiled TIFF, read a region at a time, so that its size does not matter."""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from beam_tfrec import storage
from beam_tfrec.errors import Error, Reject, RunError
from beam_tfrec.images.decoder_support import tiff_chunks
from beam_tfrec.images.decoders import tiff
from beam_tfrec.images.picture import Picture, blame
from beam_tfrec.images.pixels.tiles import Rectangle, Size
from beam_tfrec.model import Rejection

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

EXTENSIONS = tuple(f".{name}" for name in tiff.EXTENSIONS.split())
# A file's own tiles or strips are its chunks. Each is decoded whole.
_MOST_BYTES_IN_A_CHUNK = 64 << 20
_SAMPLED_SPOTS, _SPOT_SIDE = 6, 128


class Scene(NamedTuple):
    """What the header says of a TIFF that can be read a region at a time."""

    size: Size
    bytes_per_pixel: int
    is_tiled: bool
    """Whether it is tiled or a pyramid.

    A file in strips is read by region only beside an image that is tiled.
    """
    has_pages_as_channels: bool

    def region(self, path: str, window: Rectangle) -> "Region":
        return Region(path, self.size, window, self.has_pages_as_channels)


def scene_in(path: str, pages: str | None = "first") -> Scene | None:
    """The scene in a file, or None if the file must be decoded whole.

    `pages` is as --pages. Raises Reject.
    """
    with _opened(path) as file:
        first = file.pages.first
        chosen = tiff.pages_of_scene(file, pages)
        if not chosen or first.tags.valueof("Orientation", 1) != 1:
            return None
        for page in chosen:
            if math.prod(page.chunks) * page.dtype.itemsize > _MOST_BYTES_IN_A_CHUNK:
                return None
            tiff.check_spans(page, file.filehandle.size)
        depth = max(sum(page.samplesperpixel for page in chosen), 3)
        size = first.imagelength, first.imagewidth
        return Scene(size, depth * first.dtype.itemsize, _is_tiled(file), len(chosen) > 1)


def is_tiff(path: str) -> bool:
    return bool(re.match(tiff.MAGIC, storage.read_range(path, 0, 4)))


def is_tiled(path: str) -> bool:
    """Whether a file is a tiled TIFF or a pyramid. False if it does not open as a TIFF."""
    try:
        with _opened(path) as file:
            return _is_tiled(file)
    except Reject:
        return False


def _is_tiled(file: "TiffFile") -> bool:
    return bool(file.pages.first.is_tiled or file.series[0].is_pyramidal)


class Region(NamedTuple):
    """A rectangle of a scene. It stands for the file's bytes, where those are too many to read."""

    path: str
    size: Size
    """The height and width of the whole picture."""
    window: Rectangle
    has_pages_as_channels: bool = False
    rejection: Rejection | None = None
    """What is known to be wrong with the file. Reading the region raises it."""

    def picture(self, indices: bool = False) -> Picture:
        def read(page: "TiffPage") -> Picture:
            picture = Picture(tiff_chunks.pixels_in(page, self.window))
            return tiff.interpret(picture, page, indices, (self.window.top, self.window.left))

        return self._of_its_pages(read)

    def sample(self, indices: bool = False) -> Picture:
        """Spots from all over the picture, side by side, for what must not differ by region."""
        sides = [min(_SPOT_SIDE, side) for side in self.size]
        spread = (
            np.unique(np.linspace(0, length - side, _SAMPLED_SPOTS).astype(int)).tolist()
            for length, side in zip(self.size, sides, strict=True)
        )
        windows = [Rectangle(*corner, *sides) for corner in itertools.product(*spread)]

        def read(page: "TiffPage") -> Picture:
            spots = [tiff_chunks.pixels_in(page, window) for window in windows]
            return tiff.interpret(Picture(np.hstack(spots)), page, indices)

        return self._of_its_pages(read)

    def _of_its_pages(self, read: Callable[["TiffPage"], Picture]) -> Picture:
        if self.rejection:
            raise Reject(*self.rejection)
        with _opened(self.path) as file:
            if not self.has_pages_as_channels:
                return read(file.pages.first)
            pages = tiff.pages_of_scene(file, "channels") or []
            return tiff.as_bands([read(page) for page in pages])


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
