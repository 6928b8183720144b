"""Inflates a PNG's pixels with libdeflate, which is at least twice as fast as libpng's zlib.

libdeflate takes a few invalid codes that zlib refuses, if the checksum of the pixels still holds.
So this is no way to check a file that will be stored as it is, for TensorFlow to decode.
"""

import struct

import imagecodecs
from isal.isal_zlib import adler32, crc32

from beam_tfrec.images.picture import Header

# A smaller image gains no time, and a larger one would cost too much memory for its copies.
_FEWEST_BYTES, _MOST_BYTES = 4 << 10, 16 << 20
_SIGNATURE_BYTES = 8
_CHUNK_START = struct.Struct(">I4s")
_CRC_OF_NAME = crc32(b"IDAT")
_ZLIB_START, _WIDEST_WINDOW = b"\x78\x01", 1 << 15
_BLOCK_START, _LONGEST_BLOCK = struct.Struct("<?HH"), 0xFFFF


def uncompressed(data: bytes, header: Header) -> bytes:
    """Returns the same PNG, with pixels that are not compressed if that will save time.

    A file with a fault comes back as it is, for libpng to describe.
    The `header` must be this file's, since reading it has shown that no chunk is cut.
    """
    # Each row starts with a byte that names its filter. A palette's rows are shorter than this.
    most_bytes = header.height * (1 + (header.width * header.depth * header.bits + 7) // 8)
    if not _FEWEST_BYTES <= most_bytes <= _MOST_BYTES:
        return data
    start = _SIGNATURE_BYTES
    length, name = _CHUNK_START.unpack_from(data, start)
    while name not in (b"IDAT", b"IEND"):
        start += length + 12
        length, name = _CHUNK_START.unpack_from(data, start)
    end, pieces = start, []
    while name == b"IDAT":
        pieces.append(data[end + 8 : end + 8 + length])
        end += length + 12
        if crc32(pieces[-1], _CRC_OF_NAME).to_bytes(4) != data[end - 4 : end]:
            return data
        length, name = _CHUNK_START.unpack_from(data, end)
    stream = b"".join(pieces)
    # Only zlib refuses a stream that looks further back than the window in its first byte.
    if not stream or 256 << (stream[0] >> 4) < min(most_bytes, _WIDEST_WINDOW):
        return data
    try:
        stored = _stored(imagecodecs.deflate_decode(stream, out=most_bytes))
    except imagecodecs.DeflateError:
        return data
    chunk_start, crc = _CHUNK_START.pack(len(stored), b"IDAT"), crc32(stored, _CRC_OF_NAME)
    return b"".join((data[:start], chunk_start, stored, crc.to_bytes(4), data[end:]))


def _stored(rows: bytes) -> bytes:
    """Returns a zlib stream that holds `rows` as they are. zlib's own level 0 is slower."""
    pieces = [_ZLIB_START]
    for start in range(0, len(rows), _LONGEST_BLOCK):
        block, is_last = rows[start : start + _LONGEST_BLOCK], start + _LONGEST_BLOCK >= len(rows)
        pieces += _BLOCK_START.pack(is_last, len(block), len(block) ^ 0xFFFF), block
    pieces.append(adler32(rows).to_bytes(4))
    return b"".join(pieces)
