"""--dicom-window: spreads some of a deep image's values from black to white."""

import numpy as np
from msgspec.structs import replace

from beam_tfrec.images.picture import Array, Picture
from beam_tfrec.options.values import DicomWindow


def spread(values: Array, window: DicomWindow, function: str = "LINEAR") -> Array:
    """Maps values to the range 0 to 1, by the functions of the DICOM standard's part 3, C.11.2."""
    values, center, width = np.nan_to_num(values.astype(np.float64)), window.center, window.width
    if window.source == "minmax":
        return np.asarray((values - values.min()) / (np.ptp(values) or 1))
    if function == "SIGMOID":
        return np.asarray((1 + np.tanh(2 * (values - center) / width)) / 2)
    if function == "LINEAR":
        if width <= 1:
            return (values > center - 0.5).astype(np.float64)
        center, width = center - 0.5, width - 1
    return np.clip((values - center) / width + 0.5, 0, 1)


def windowed(picture: Picture, window: DicomWindow, dtype: str, notes: set[str]) -> Picture:
    """Applies the window to a picture.

    Grey DICOM has had its window already, and only DICOM has one in its header.
    """
    pixels = picture.pixels
    is_grey = pixels.shape[2] == 1 or picture.is_bands
    if window.source == "header" or ("dicom" in picture.notes and is_grey):
        return picture
    notes.add("windowed")
    has_nodata = picture.nodata is not None
    if has_nodata:
        missing = picture.is_nodata()
        # The mark must not stretch the range that minmax finds.
        pixels = np.where(missing, 0 if missing.all() else pixels[~missing].min(), pixels)
    if picture.has_alpha:
        opaque = picture.peak or (1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max)
        alpha = np.clip(pixels[:, :, -1:] / opaque, 0, 1)
        shown = np.dstack([spread(pixels[:, :, :-1], window), alpha])
    else:
        shown = spread(pixels, window)
    kind = np.uint16 if dtype == "uint16" else np.uint8
    levels = np.rint(shown * np.iinfo(kind).max).astype(kind)
    if has_nodata:
        levels[missing] = 0
    return replace(picture, pixels=levels, peak=None, nodata=0 if has_nodata else None)
