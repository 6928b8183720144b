"""Cuts the blocks that say where a photo was taken out of a JPEG or a PNG, with no recoding."""

import itertools
import re
import struct
from collections.abc import Iterator

import numpy as np

from beam_tfrec.images.decoder_support.headers import exif_tags

_GPS_TAG = 0x8825
# As XMP, a drone's XMP and MP4 spell it.
_MARKS = (b"GPSLat", b"GPSCoord", b"GpsLat", b":Latitude", b"\xa9xyz", b"location.ISO6709")
_OTHER_PICTURES, _START_OF_SCAN = 0xE2, 0xDA
# EXIF and XMP, Photoshop's, and comments.
_OF_METADATA = (0xE1, 0xED, 0xFE)
_MOST_EXIF_BLOCKS = 8
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
# ImageMagick keeps a photo's EXIF in such a chunk, compressed and spelled in hexadecimal.
_PACKED_PROFILE = re.compile(rb"Raw profile type (?:exif|APP1|xmp)|XML:com\.adobe\.xmp\0\x01")


def without_position(data: bytes, format: str) -> bytes:
    """The file without its position, or the very same object if it holds none.

    The file's header must have been found sound.
    """
    return _of_jpeg(data) if format == "jpeg" else _of_png(data)


def _of_jpeg(data: bytes) -> bytes:
    segments = list(_segments(data))
    doomed = [
        (start, end)
        for marker, start, end in segments
        if marker in _OF_METADATA and _tells(data[start:end])
    ]
    # Phones put a second picture or a film after the first one's end, with the position again.
    picture_end = _end_of_picture(data, segments[-1][2])
    if not (doomed or (0 < picture_end < len(data) and _tells(data[picture_end:]))):
        return data
    doomed += [
        (start, end)
        for marker, start, end in segments
        if marker == _OTHER_PICTURES and data.startswith(b"MPF", start + 4)
    ]
    return _cut(data[:picture_end] if picture_end else data, sorted(doomed))


def _end_of_picture(data: bytes, start: int) -> int:
    """The offset just past the first end marker, or 0.

    `find` would add a ninth to checking a photo.
    """
    scan = np.frombuffer(data, np.uint8)[start:]
    is_marker = (scan[:-1] == 0xFF) & (scan[1:] == 0xD9)
    first = int(is_marker.argmax()) if is_marker.size else 0
    return start + first + 2 if is_marker[first : first + 1].any() else 0


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each segment of a JPEG, up to the pixels."""
    start, marker = 2, 0
    while marker != _START_OF_SCAN and start + 4 <= len(data):
        if (marker := data[start + 1]) == 0xFF:
            start += 1
        else:
            end = start + 2 + int.from_bytes(data[start + 2 : start + 4])
            yield marker, start, end
            start = end


def _of_png(data: bytes) -> bytes:
    doomed, start = [], 8
    while start + 12 <= len(data):
        length, name = struct.unpack_from(">I4s", data, start)
        if name == b"eXIf" or name in _TEXT_CHUNKS:
            body = data[start + 8 : start + 8 + length]
            if _PACKED_PROFILE.match(body) or _tells(body):
                doomed.append((start, start + length + 12))
        start += length + 12
    return _cut(data, doomed) if doomed else data


def _tells(block: bytes) -> bool:
    """Whether a block holds a position. EXIF may lie at any depth in it, as in Photoshop's."""
    for found in itertools.islice(re.finditer(rb"II\*\0|MM\0\*", block), _MOST_EXIF_BLOCKS):
        exif = block[found.start() : found.start() + (1 << 16)]
        # A camera with no fix writes only the first tag there, which is a version.
        if (place := exif_tags(exif).get(_GPS_TAG)) and exif_tags(exif, place).keys() - {0}:
            return True
    return any(mark in block for mark in _MARKS)


def _cut(data: bytes, spans: list[tuple[int, int]]) -> bytes:
    starts, ends = [0, *(end for _, end in spans)], [*(start for start, _ in spans), len(data)]
    return b"".join(data[start:end] for start, end in zip(starts, ends, strict=True))
