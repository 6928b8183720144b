"""--resize-filter bilinear: Pillow's anti-aliased triangle filter, with SIMD for 8-bit samples."""

import functools
from typing import TYPE_CHECKING

import numpy as np

from beam_tfrec.errors import UsageError
from beam_tfrec.images import extras
from beam_tfrec.images.picture import Array
from beam_tfrec.images.pixels.convert import rounded

if TYPE_CHECKING:
    from cykooz_resizer import ResizeOptions

LIBRARY = "cykooz-resizer"
_PIXEL_TYPES = {1: "U8", 2: "U8x2", 3: "U8x3", 4: "U8x4"}

Size = tuple[int, int]
Part = tuple[float, float]
"""The height and width, from the top left corner, of what is to be scaled."""


def library_version() -> str:
    if version := extras.version(LIBRARY):
        return version
    raise UsageError(
        f"--resize-filter bilinear needs {LIBRARY}, which comes ready built only for x86-64 and "
        f"macOS. With a Rust compiler, `pip install {LIBRARY}` builds it."
    )


def scaled(pixels: Array, size: Size, part: Part | None = None) -> Array:
    if pixels.dtype == np.uint8 and pixels.shape[2] in _PIXEL_TYPES:
        return _of_bytes(pixels, size, part)
    planes = [_of_floats(plane, size, part) for plane in np.moveaxis(pixels, 2, 0)]
    return rounded(np.dstack(planes), pixels.dtype)


def _of_bytes(pixels: Array, size: Size, part: Part | None) -> Array:
    import cykooz_resizer as resizer

    height, width, depth = pixels.shape
    kind = resizer.PixelType[_PIXEL_TYPES[depth]]
    target = resizer.ImageData(size[1], size[0], kind)
    source = resizer.ImageData(width, height, kind, pixels.tobytes())
    resizer.Resizer().resize(source, target, _options(part))
    # Users' code may write to the pixels.
    return np.frombuffer(bytearray(target.get_buffer()), np.uint8).reshape(*size, depth)


@functools.lru_cache(maxsize=256)
def _options(part: Part | None) -> "ResizeOptions":
    """The resizer's options. They are cached: making them takes a tenth as long as scaling."""
    import cykooz_resizer as resizer

    return resizer.ResizeOptions(
        resizer.ResizeAlg.convolution(resizer.FilterType.bilinear),
        use_alpha=False,
        crop_box=resizer.CropBox(0, 0, part[1], part[0]) if part else None,
    )


def _of_floats(plane: Array, size: Size, part: Part | None) -> Array:
    from PIL import Image

    image = Image.fromarray(plane.astype(np.float32))
    box = (0, 0, part[1], part[0]) if part else None
    return np.asarray(image.resize((size[1], size[0]), Image.Resampling.BILINEAR, box), np.float64)
