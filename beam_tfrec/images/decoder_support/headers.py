"""The headers of JPEG and PNG. Asking Pillow costs more than decoding a small image."""

import functools
import struct
from contextlib import suppress

from beam_tfrec.images.picture import Header, cut, damaged

_JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_BARE_MARKERS = {0x00, 0x01, *range(0xD0, 0xD9)}
_PNG_DEPTHS = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}
_PNG_CHUNK = struct.Struct(">I4s")
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_PNG_HEADER = struct.Struct(">4sIIBB")


def jpeg_header(data: bytes) -> Header:
    frame = None
    orientation = None
    gaps = []
    position = 2
    try:
        while True:
            if data[position] != 0xFF:
                gaps.append((position, position := data.index(0xFF, position)))
            marker = data[position + 1]
            if marker == 0xFF or marker in _JPEG_BARE_MARKERS:
                position += 1 if marker == 0xFF else 2
                continue
            if marker in (0xDA, 0xD9):
                break
            end = position + 2 + (data[position + 2] << 8 | data[position + 3])
            if marker in _JPEG_FRAME_MARKERS and frame is None:
                frame = (marker, *struct.unpack_from(">BHHB", data, position + 4))
            elif marker == 0xE1 and not orientation and data.startswith(b"Exif\0", position + 4):
                orientation = exif_orientation(data[position + 10 : end])
            position = end
    except (IndexError, ValueError, struct.error):
        raise cut() from None
    if frame is None:
        raise damaged("its JPEG header gives no size")
    marker, bits, height, width, depth = frame
    return Header(
        height, width, depth, bits, orientation or 1, False, False, marker <= 0xC2, tuple(gaps)
    )


def png_header(data: bytes) -> Header:
    """Walks every chunk, since EXIF may follow the pixels and a cut file has no last chunk."""
    # Small files mostly have one chunk of pixels and no other, and share their first bytes.
    if data[33:41] == _PNG_CHUNK.pack(max(0, len(data) - 57), b"IDAT") and data[-12:] == _PNG_END:
        return _bare_png_header(data[:33])
    return _walk_png(data)


@functools.lru_cache(maxsize=256)
def _bare_png_header(start: bytes) -> Header:
    return _walk_png(start + _PNG_END)


def _walk_png(data: bytes) -> Header:
    orientation = 1
    has_frames = has_transparency = False
    position = 8
    try:
        first, width, height, bits, color_type = _PNG_HEADER.unpack_from(data, 12)
        if first != b"IHDR" or color_type not in _PNG_DEPTHS:
            raise damaged("its PNG header is not valid")
        while (chunk := _PNG_CHUNK.unpack_from(data, position))[1] != b"IEND":
            length, name = chunk
            if name == b"eXIf":
                orientation = exif_orientation(data[position + 8 : position + 8 + length])
            elif name == b"tRNS":
                has_transparency = color_type < 4
            elif name == b"acTL":
                has_frames = int.from_bytes(data[position + 8 : position + 12]) > 1
            position += length + 12
    except struct.error:
        raise cut() from None
    if position + 12 > len(data):
        raise cut()
    depth = _PNG_DEPTHS[color_type]
    if has_transparency:
        depth += 1
    return Header(height, width, depth, bits, orientation, color_type == 3, has_frames)


def exif_orientation(exif: bytes) -> int:
    """The orientation in an EXIF block. Like viewers, we take a broken block as upright."""
    value = exif_tags(exif.removeprefix(b"Exif\0\0")).get(0x0112, 1)
    return value if 1 <= value <= 8 else 1


def exif_tags(exif: bytes, directory: int | None = None) -> dict[int, int]:
    """Each tag of a directory, by default the first, with its value if that is one number."""
    order, tags = "<" if exif[:2] == b"II" else ">", dict[int, int]()
    with suppress(struct.error):
        start = directory or struct.unpack_from(order + "I", exif, 4)[0]
        (count,) = struct.unpack_from(order + "H", exif, start)
        for entry in range(start + 2, start + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", exif, entry)
            form = order + ("I" if kind in (4, 13) else "H")
            tags.setdefault(tag, struct.unpack_from(form, exif, entry + 8)[0])
    return tags
