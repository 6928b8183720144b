"""The formats that Pillow reads exactly: BMP, GIF, WebP, bitmaps, and any palette's indices."""

import importlib
import io
from typing import Any

import numpy as np

from beam_tfrec.images.headers import exif_orientation
from beam_tfrec.images.picture import Picture, check_size

_PLUGINS = {
    "avif": "Avif",
    "bmp": "Bmp",
    "gif": "Gif",
    "jpeg": "Jpeg",
    "jpeg2000": "Jpeg2K",
    "png": "Png",
    "pnm": "Ppm",
    "webp": "WebP",
}


def open_image(data: bytes, format: str, max_pixels: int) -> Any:
    """Reads the header. The plugin is called directly, so that our pixel limit is the only one."""
    name = _PLUGINS[format]
    plugin = importlib.import_module(f"PIL.{name}ImagePlugin")
    image = getattr(plugin, f"{name}ImageFile")(io.BytesIO(data))
    check_size(image.height, image.width, max_pixels)
    return image


def orientation_of(image: Any) -> int:
    return exif_orientation(image.info.get("exif") or b"")


def notes_on(image: Any) -> tuple[str, ...]:
    return ("first_frame",) if getattr(image, "is_animated", False) else ()


def decode(data: bytes, format: str, max_pixels: int, indices: bool = False) -> Picture:
    image = open_image(data, format, max_pixels)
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
