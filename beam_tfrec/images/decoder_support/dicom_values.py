"""What a DICOM file's samples mean: its rescale, then any window, then which end is white."""

from typing import TYPE_CHECKING

import numpy as np

from beam_tfrec.errors import Reject
from beam_tfrec.images.picture import Array, Picture, Request
from beam_tfrec.images.pixels.window import spread
from beam_tfrec.options.values import DicomWindow

if TYPE_CHECKING:
    from pydicom import Dataset


def as_picture(file: "Dataset", samples: Array, request: Request) -> Picture:
    from pydicom import pixels

    samples = samples.astype(samples.dtype.newbyteorder("="), copy=False)
    kind = file.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        colors = pixels.apply_color_lut(samples, file)
        # A table of 16 bits often holds values of 8.
        return Picture(colors.astype(np.uint8) if colors.max() < 256 else colors)
    if samples.ndim == 3:
        return Picture(samples, peak=_peak(file, samples))
    is_inverted = kind == "MONOCHROME1"
    if request.window:
        shown = _windowed(file, _rescaled(file, samples), request.window)
        levels = np.rint((1 - shown if is_inverted else shown) * request.white)
        return Picture(levels.astype(np.min_scalar_type(request.white)))
    if is_inverted:
        samples = _mirrored(file, samples)
    values = _rescaled(file, samples)
    notes = ("inverted",) if is_inverted else ()
    if values is samples:
        return Picture(samples, peak=_peak(file, samples), notes=notes)
    return Picture(values, notes=(*notes, "rescaled"))


def _peak(file: "Dataset", samples: Array) -> int | None:
    is_narrow = samples.dtype.kind == "u" and file.BitsStored < 8 * samples.itemsize
    return 2 ** int(file.BitsStored) - 1 if is_narrow else None


def _mirrored(file: "Dataset", samples: Array) -> Array:
    """Inverts samples within their possible range, so that every file of a kind turns alike."""
    if samples.dtype.kind == "u":
        return np.asarray(2 ** int(file.BitsStored) - 1 - samples, samples.dtype)
    return -samples if samples.dtype.kind == "f" else ~samples


def _rescaled(file: "Dataset", samples: Array) -> Array:
    """Applies the file's rescale.

    The type depends on the header alone: whole numbers stay whole, and none is clipped.
    """
    from pydicom import pixels

    if file.get("ModalityLUTSequence"):
        return np.asarray(pixels.apply_modality_lut(samples, file))
    fields = _fields_of_first_frame(file, "PixelValueTransformationSequence")
    slope, intercept = _number(fields, "RescaleSlope", 1), _number(fields, "RescaleIntercept", 0)
    if (slope, intercept) == (1, 0):
        return samples
    values = samples.astype(np.float64) * slope + intercept
    if samples.dtype.kind == "f" or not (slope.is_integer() and intercept.is_integer()):
        return values.astype(np.float32)
    span = 2 ** int(file.BitsStored)
    low = -span // 2 if samples.dtype.kind == "i" else 0
    ends = [end * slope + intercept for end in (low, low + span - 1)]
    for dtype in (np.int16, np.int32):
        if np.iinfo(dtype).min <= min(ends) and max(ends) <= np.iinfo(dtype).max:
            return values.astype(dtype)
    return values


def _windowed(file: "Dataset", values: Array, window: DicomWindow) -> Array:
    if window.source != "header":
        return spread(values, window)
    fields = _fields_of_first_frame(file, "FrameVOILUTSequence")
    center, width = _number(fields, "WindowCenter", 0), _number(fields, "WindowWidth", 0)
    if width <= 0:
        return _looked_up(file, np.nan_to_num(values.astype(np.float64)))
    return spread(
        values, DicomWindow("given", center, width), fields.get("VOILUTFunction") or "LINEAR"
    )


def _looked_up(file: "Dataset", values: Array) -> Array:
    from pydicom import pixels

    if not file.get("VOILUTSequence"):
        raise Reject(
            "no_window",
            "its DICOM header gives no window. Give --dicom-window CENTER,WIDTH or minmax.",
        )
    bits = file.VOILUTSequence[0].LUTDescriptor[2]
    levels = np.asarray(pixels.apply_voi(values.astype(np.int64), file))
    return np.asarray(np.clip(levels / (2**bits - 1), 0, 1))


def _fields_of_first_frame(file: "Dataset", sequence: str) -> "Dataset":
    """The first frame's fields. An enhanced file keeps them with each frame, or once for all."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if file.get(groups) and (found := file[groups][0].get(sequence)):
            fields: Dataset = found[0]
            return fields
    return file


def _number(fields: "Dataset", name: str, default: float) -> float:
    """The number in a field, or the first where it has several."""
    if name not in fields or fields[name].is_empty:
        return float(default)
    return float(fields[name].value[0] if fields[name].VM > 1 else fields[name].value)
