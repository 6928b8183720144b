"""Checks one stored array against its stated shape, and says why it will not reshape."""

import math

from beam_tfrec.errors import Reject
from beam_tfrec.fields.stored import ITEM_SIZES, Malformed, byte_count, to_array
from beam_tfrec.images.encode import Stored
from beam_tfrec.images.formats import SNIFF_BYTES, decode, format_of, header_of, readable_format
from beam_tfrec.limits import MAX_PIXELS

_WIDER_TYPES = {2: "uint16 or float16", 4: "float32 or int32", 8: "float64 or int64"}
_TIMES = {2: "twice", 4: "four times", 8: "eight times"}


def spell(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))


def check_array(feature: str, stored: Stored, deep: bool) -> None:
    """Raises Malformed if the bytes do not fit the stated shape and format."""
    if stored.format == "raw":
        if len(stored.data) != byte_count(stored) or min(stored.shape, default=0) < 0:
            raise Malformed(
                f"{feature} has {len(stored.data)} bytes, but {spell(stored.shape) or 'one'} "
                f"{stored.dtype} needs {byte_count(stored)}.{_why(stored)}"
            )
        return
    format, shape = encoded_shape(feature, bytes(stored.data))
    if format != stored.format:
        raise Malformed(
            f"{feature} should be a {stored.format.upper()}, but is a {format.upper()}."
        )
    check_sides(feature, format, shape, stored.shape)
    if stored.shape[2] not in ((1, 3) if format == "jpeg" else (1, 3, 4)):
        raise Malformed(f"depth is {stored.shape[2]}, to which a {format.upper()} does not decode.")
    if deep:
        try:
            to_array(stored)
        except Reject as reject:
            raise Malformed(f"{feature} does not decode: {reject.rejection.detail}") from None


def encoded_shape(feature: str, data: bytes, deep: bool = False) -> tuple[str, tuple[int, ...]]:
    """An image file's format and shape, from its header where that is enough."""
    try:
        format = format_of(data)
        header = header_of(data, format, 1 << 40)
        return format, header[:3] if header and not deep else decode(data, MAX_PIXELS).pixels.shape
    except Reject as reject:
        raise Malformed(f"{feature} does not decode: {reject.rejection.detail}") from None


def check_sides(feature: str, format: str, found: tuple[int, ...], stated: tuple[int, ...]) -> None:
    if found[:2] != stated[:2]:
        swapped = " Height and width are swapped." if found[:2] == stated[1::-1] else ""
        raise Malformed(
            f"height x width is {spell(stated[:2])}, but the header of the {format.upper()} in "
            f"{feature} says {spell(found[:2])}.{swapped}"
        )


def _why(stored: Stored) -> str:
    if format := readable_format(bytes(stored.data[:SNIFF_BYTES])):
        if format == "npy":
            return " The bytes are a .npy file, header included, and not bare pixels."
        return f" The bytes are a {format.upper()} and not pixels: decode them as an image."
    if min(stored.shape, default=0) <= 0:
        return ""
    length, item_size = len(stored.data), ITEM_SIZES[stored.dtype]
    reasons = []
    if len(stored.shape) == 3:
        depth, left = divmod(length, math.prod(stored.shape[:2]) * item_size)
        if not left and 1 <= depth <= 4:
            channels = "channels" if depth > 1 else "channel"
            reasons.append(f"That length fits depth {depth} ({depth} {channels}).")
    times, left = divmod(length, byte_count(stored))
    if not left and times in _TIMES and times * item_size in _WIDER_TYPES:
        reasons.append(
            f"It is {_TIMES[times]} as long, so the type is probably "
            f"{_WIDER_TYPES[times * item_size]}."
        )
    if not reasons and len(stored.shape) == 3:
        for axis, side in enumerate(("height", "width")):
            size, left = divmod(length, byte_count(stored) // stored.shape[axis])
            if size and not left:
                reasons.append(f"That length fits {side} {size}.")
    return "".join(f" {reason}" for reason in reasons)
