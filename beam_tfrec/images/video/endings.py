"""Notices a cut in a file that states no duration, since it ends in the middle of something.

FFmpeg reads such a file up to the cut, and says nothing. No check can see a cut that falls
exactly between two parts of a format that has no mark for its end.
"""

import os
import struct
from collections.abc import Callable
from typing import BinaryIO

_GIF_EXTENSION, _GIF_IMAGE = b"!", b","
_TS_SYNC, _TS_PACKETS_CHECKED = 0x47, 4
# Zeros after a stream are padding, but for so many that may be the end of its last packet.
_TS_OWN_ZEROS = 4
# FFmpeg looks no further for the next packet. More zeros are those of an unfinished download.
_TS_MOST_PADDING = 1 << 16
# The length of a packet, and how far before its end the sync byte is: plain, M2TS, and DVB's.
_TS_LAYOUTS = ((188, 188), (192, 188), (204, 204))
_START_CODE, _PACK_START, _LONGEST_PACK = b"\0\0\x01", b"\0\0\x01\xba", 1 << 17
_SEGMENT, _CLUSTER = 0x18538067, 0x1F43B675
# Of Matroska: a cluster, its timestamp, and the two elements that hold a frame.
_WITH_FRAMES = (_CLUSTER, 0xE7, 0xA3, 0xA0)
_LONGEST_OGG_PAGE, _OGG_HEADER = 65_307, 27
_ASF_DATA = bytes.fromhex("3626b2758e66cf11a6d900aa0062ce6c")


def is_cut(path: str, format: str) -> bool:
    """Whether a video file was cut short. `format` is FFmpeg's name for its format."""
    if format not in _CHECKS:
        return False
    with open(path, "rb") as file:
        return _CHECKS[format](file, os.fstat(file.fileno()).st_size)


def _read(file: BinaryIO, place: int, count: int) -> bytes:
    file.seek(place)
    return file.read(count)


def _gif_is_cut(file: BinaryIO, size: int) -> bool:
    """A whole GIF's blocks lead to a trailer."""

    def skip_palette(flags: bytes) -> None:
        if flags and flags[0] & 0x80:
            file.seek(3 * (2 << (flags[0] & 7)), os.SEEK_CUR)

    skip_palette(file.read(13)[10:11])
    while (kind := file.read(1)) in (_GIF_EXTENSION, _GIF_IMAGE):
        if kind == _GIF_IMAGE:
            skip_palette(file.read(9)[8:])
        # An extension's label, or an image's code size.
        file.read(1)
        while length := int.from_bytes(file.read(1)):
            file.read(length)
    return not kind


def _transport_stream_is_cut(file: BinaryIO, size: int) -> bool:
    """A recorder stops after a whole packet. It may start anywhere, so count from the end."""
    start = max(size - _TS_MOST_PADDING, 0)
    filled = start + len(_read(file, start, size - start).rstrip(b"\0"))
    ends = (size, *range(filled, min(filled + _TS_OWN_ZEROS + 1, size)))
    return not any(_is_end_of_a_packet(file, end) for end in ends)


def _is_end_of_a_packet(file: BinaryIO, end: int) -> bool:
    start = max(end - 204 * _TS_PACKETS_CHECKED, 0)
    tail = _read(file, start, end - start)
    starts = (tail[-sync::-length][:_TS_PACKETS_CHECKED] for length, sync in _TS_LAYOUTS)
    return any(set(first_bytes) == {_TS_SYNC} for first_bytes in starts)


def _program_stream_is_cut(file: BinaryIO, size: int) -> bool:
    """In a whole program stream, the last pack's packets are as long as they state."""
    tail = _read(file, max(size - _LONGEST_PACK, 0), _LONGEST_PACK)
    if (place := tail.rfind(_PACK_START)) < 0:
        return False
    header = tail[place : place + 14].ljust(14, b"\0")
    is_mpeg2 = header[4] >> 6 == 1
    place += 14 + (header[13] & 7) if is_mpeg2 else 12
    while tail.startswith(_START_CODE, place) and tail[place : place + 4] > _PACK_START:
        place += 6 + int.from_bytes(tail[place + 4 : place + 6])
    return place > len(tail)


def _matroska_is_cut(file: BinaryIO, size: int) -> bool:
    """A live stream leaves the length of its segment open, and a browser those of its clusters."""
    place = 0
    while place < size:
        header = _read(file, place, 12)
        id_bytes = _ebml_width(header[:1])
        length_bytes = _ebml_width(header[id_bytes : id_bytes + 1])
        if id_bytes > 4 or length_bytes > 8:
            # This is no element. Whether frames are damaged is for the decoder to say.
            return False
        if len(header) < id_bytes + length_bytes:
            return True
        element, open_length = int.from_bytes(header[:id_bytes]), (1 << 7 * length_bytes) - 1
        length = int.from_bytes(header[id_bytes : id_bytes + length_bytes]) & open_length
        place += id_bytes + length_bytes
        if length == open_length:
            continue
        if element == _SEGMENT:
            if place + length <= size:
                return False
            continue
        place += length
        if place > size:
            return element in _WITH_FRAMES
    return False


def _ebml_width(first_byte: bytes) -> int:
    """The bytes of a number, which the zeros at its start give."""
    return 9 - first_byte[0].bit_length() if first_byte else 1


def _fragmented_mp4_is_cut(file: BinaryIO, size: int) -> bool:
    """Each fragment is a `moof` box, and then an `mdat` box with its frames."""
    place, kind, has_fragments = 0, b"", False
    while place < size:
        header = _read(file, place, 16)
        if len(header) < 8:
            return has_fragments
        length, kind = struct.unpack_from(">I4s", header)
        if length == 1:
            length = int.from_bytes(header[8:])
        if length < 8:
            # A length of 0 reaches to the end of the file, wherever that is.
            return False
        has_fragments |= kind == b"moof"
        place += length
    return kind == b"moof" or (has_fragments and kind == b"mdat" and place > size)


def _flv_is_cut(file: BinaryIO, size: int) -> bool:
    """A tag has a header of 11 bytes, and its whole length follows it in 4 more."""
    last_length = int.from_bytes(_read(file, max(size - 4, 0), 4))
    if 11 <= last_length <= size - 4:
        if int.from_bytes(_read(file, size - last_length - 3, 3)) + 11 == last_length:
            return False
    # Some programs write those lengths wrongly, so only the headers can settle it.
    place = int.from_bytes(_read(file, 5, 4)) + 4
    while place < size:
        place += 11 + int.from_bytes(_read(file, place + 1, 3)) + 4
    return place > size + 4


def _ogg_is_cut(file: BinaryIO, size: int) -> bool:
    """A whole Ogg file's last page is complete."""
    tail = _read(file, max(size - _LONGEST_OGG_PAGE, 0), _LONGEST_OGG_PAGE)
    page = tail[max(tail.rfind(b"OggS\0"), 0) :]
    if len(page) < _OGG_HEADER:
        return True
    table_end = _OGG_HEADER + page[_OGG_HEADER - 1]
    return len(page) < table_end + sum(page[_OGG_HEADER:table_end])


def _asf_is_cut(file: BinaryIO, size: int) -> bool:
    """An ASF's frames lie in one object after the header. FFmpeg drops a cut file's duration."""
    header_length = int.from_bytes(_read(file, 16, 8), "little")
    data = _read(file, min(header_length, size), 24)
    return data[:16] == _ASF_DATA and header_length + int.from_bytes(data[16:], "little") > size


_CHECKS: dict[str, Callable[[BinaryIO, int], bool]] = {
    "asf": _asf_is_cut,
    "flv": _flv_is_cut,
    "gif": _gif_is_cut,
    "matroska": _matroska_is_cut,
    "mov": _fragmented_mp4_is_cut,
    "mpeg": _program_stream_is_cut,
    "mpegts": _transport_stream_is_cut,
    "ogg": _ogg_is_cut,
}
