"""For the decoders that use Pillow. `plugin` is its name for a format, such as "WebP"."""

import importlib
import io
from typing import TYPE_CHECKING

import numpy as np

from beam_tfrec.images.decoder_support.headers import exif_orientation
from beam_tfrec.images.picture import Picture, Request, check_size

if TYPE_CHECKING:
    from PIL.Image import Image


def open_image(data: bytes, plugin: str, max_pixels: int) -> "Image":
    """Reads the header. The plugin is called directly, so that our pixel limit is the only one."""
    module = importlib.import_module(f"PIL.{plugin}ImagePlugin")
    image: Image = getattr(module, f"{plugin}ImageFile")(io.BytesIO(data))
    check_size(image.height, image.width, max_pixels)
    return image


def orientation_of(image: "Image") -> int:
    return exif_orientation(image.info.get("exif") or b"")


def notes_on(image: "Image") -> tuple[str, ...]:
    return ("first_frame",) if getattr(image, "is_animated", False) else ()


def decode(data: bytes, plugin: str, request: Request) -> Picture:
    image, indices = open_image(data, plugin, request.max_pixels), request.indices
    orientation, notes = orientation_of(image), notes_on(image)
    if image.mode == "CMYK":
        image, notes = image.convert("RGB"), (*notes, "cmyk")
    elif image.mode == "P" and not indices:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    elif image.mode == "L" and image.has_transparency_data and not indices:
        image = image.convert("LA")
    elif image.mode == "1" and not indices:
        image = image.convert("L")
    return Picture(np.asarray(image), orientation, notes=notes)
