"""DICOM: pydicom reads the file, and our own codecs its compressed pixels.

Only the pixels, and the fields that say how to read them, are looked at.
"""

import io
import logging
import re
import warnings
from typing import TYPE_CHECKING

import imagecodecs
import numpy as np

from beam_tfrec.errors import Reject
from beam_tfrec.images.decoder_support import dicom_values
from beam_tfrec.images.decoder_support.headers import jpeg_header
from beam_tfrec.images.extras import imported
from beam_tfrec.images.picture import Array, Picture, Request, check_size, cut, damaged
from beam_tfrec.images.pixels.ruin import several_pages

if TYPE_CHECKING:
    from pydicom import Dataset

MAGIC = rb".{128}DICM"
EXTENSIONS = "dcm dicom"

_SYNTAX = "1.2.840.10008.1.2."
_LOSSY_JPEG = {f"{_SYNTAX}4.{number}" for number in (50, 51)}
_LOSSLESS_JPEG = {f"{_SYNTAX}4.{number}" for number in (57, 70)}
_JPEG_LS = {f"{_SYNTAX}4.{number}" for number in (80, 81)}
_JPEG_2000 = {f"{_SYNTAX}4.{number}" for number in (90, 91, 201, 202, 203)}
_READ_BY_PYDICOM = {_SYNTAX[:-1], *(_SYNTAX + end for end in ("1", "1.99", "2", "5"))}
_COMPONENTS_CALLED_RGB = re.compile(rb"(?s)\xff[\xc0-\xc2]\0\x11.{5}\x03[Rr]..[Gg]..[Bb]")
_PIXEL_DATA = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")

# Its warnings are of header fields that we do not read, and may quote a patient's.
logging.getLogger("pydicom").setLevel(logging.CRITICAL)
warnings.filterwarnings("ignore", module=r"pydicom\.")


def decode(data: bytes, request: Request) -> Picture:
    file = imported("dicom").dcmread(io.BytesIO(data))
    if not any(name in file for name in _PIXEL_DATA):
        # Of a file that is cut inside compressed pixels, pydicom keeps no field at all.
        if "Rows" in file or not len(file):
            raise cut()
        raise Reject("not_an_image", "it is a DICOM file with no pixels, such as a report.")
    check_size(file.Rows, file.Columns, request.max_pixels, file.SamplesPerPixel * 4)
    frames = int(file.get("NumberOfFrames") or 1)
    if frames > 1 and request.pages == "channels":
        return _stacked(file, frames, request)
    if frames > 1 and not request.pages:
        raise several_pages(frames)
    samples, notes = _frame(file, 0), ("dicom", "first_frame") if frames > 1 else ("dicom",)
    if request.indices:
        return Picture(samples, notes=notes)
    picture = dicom_values.as_picture(file, samples, request)
    picture.notes += notes
    return picture


def _stacked(file: "Dataset", frames: int, request: Request) -> Picture:
    """All frames as the bands of one picture.

    They are rescaled and windowed as one tall picture, so that they stay comparable.
    """
    check_size(file.Rows, file.Columns, request.max_pixels, file.SamplesPerPixel * 4 * frames)
    groups = file.get("PerFrameFunctionalGroupsSequence") or ()
    if len({repr(group.get("PixelValueTransformationSequence")) for group in groups}) > 1:
        raise Reject("several_pages", "each frame has a rescale of its own. Use --pages first.")
    tall = np.concatenate([_frame(file, index) for index in range(frames)])
    picture = dicom_values.as_picture(file, tall, request)
    bands = np.dstack(np.split(picture.pixels, frames))
    return Picture(bands, peak=picture.peak, is_bands=True, notes=(*picture.notes, "dicom"))


def _frame(file: "Dataset", index: int) -> Array:
    """One frame's samples: grey as it is stored, and colour as RGB."""
    from pydicom import encaps, pixels

    syntax = file.file_meta.TransferSyntaxUID
    if syntax in _READ_BY_PYDICOM:
        return np.asarray(pixels.pixel_array(file, index=index))
    if syntax not in _LOSSY_JPEG | _LOSSLESS_JPEG | _JPEG_LS | _JPEG_2000:
        raise Reject(
            "unsupported_format",
            f"this DICOM file is compressed as {syntax.name}, which is not read. "
            "Decompress it first, as with gdcmconv --raw.",
        )
    frames = int(file.get("NumberOfFrames") or 1)
    frame = encaps.get_frame(file.PixelData, index, number_of_frames=frames)
    samples = _decompressed(frame, syntax, file)
    if samples.shape[:2] != (file.Rows, file.Columns):
        raise _other_size()
    # JPEG 2000 undoes its own colour transforms, which have other names.
    if file.PhotometricInterpretation in ("YBR_FULL", "YBR_FULL_422") and syntax not in _LOSSY_JPEG:
        samples = pixels.convert_color_space(samples, "YBR_FULL", "RGB")
    return _with_sign(samples, file.BitsStored) if file.PixelRepresentation else samples


def _decompressed(frame: bytes, syntax: str, file: "Dataset") -> Array:
    """Decodes a frame, after checking the size in its own header, which decides the memory."""
    if b"\xff\xd9" not in frame[-16:]:
        raise cut()
    if _size_of(frame, syntax) != (file.Rows, file.Columns):
        raise _other_size()
    if syntax in _JPEG_2000:
        return np.asarray(imagecodecs.jpeg2k_decode(frame))
    if syntax in _JPEG_LS:
        samples = np.asarray(imagecodecs.jpegls_decode(frame))
        is_planar = samples.ndim == 3 and samples.shape[:2] != (file.Rows, file.Columns)
        return np.moveaxis(samples, 0, -1) if is_planar else samples
    if file.SamplesPerPixel == 1:
        return np.asarray(imagecodecs.jpeg8_decode(frame))
    space = _color_space(frame, file) if syntax in _LOSSY_JPEG else "RGB"
    return np.asarray(imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace="RGB"))


def _color_space(frame: bytes, file: "Dataset") -> str:
    """A JPEG frame's colour space.

    Encoders leave the DICOM header as it was, so that counts only if the stream says nothing.
    """
    start = frame[: frame.find(b"\xff\xda")]
    if _COMPONENTS_CALLED_RGB.search(start):
        return "RGB"
    is_jfif = re.search(rb"(?s)\xff\xe0..JFIF\0", start)
    return "YCbCr" if is_jfif or file.PhotometricInterpretation != "RGB" else "RGB"


def _size_of(frame: bytes, syntax: str) -> tuple[int, int]:
    if syntax in _JPEG_2000:
        start = frame.index(b"\xff\x4f\xff\x51") + 8
        right, bottom, left, top = np.frombuffer(frame, ">u4", 4, start).tolist()
        return bottom - top, right - left
    if syntax in _JPEG_LS:
        height, width = np.frombuffer(frame, ">u2", 2, frame.index(b"\xff\xf7") + 5).tolist()
        return height, width
    return jpeg_header(frame)[:2]


def _with_sign(samples: Array, bits: int) -> Array:
    """Makes samples signed. Most codecs know no sign, and give two's complement in the low bits."""
    spare = 8 * samples.itemsize - bits
    return np.asarray((samples << spare).view(f"i{samples.itemsize}") >> spare)


def _other_size() -> Reject:
    return damaged("its DICOM header and its pixels differ in size")
