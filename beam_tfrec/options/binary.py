"""The layout of a fixed-length binary record, as --binary-record spells it."""

import math
import re
from typing import NamedTuple

from beam_tfrec.errors import suggest
from beam_tfrec.limits import MAX_FILE_BYTES
from beam_tfrec.options.values import array_name

_TYPES = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
_TYPES += ["float16", "float32", "float64"]
_FIELD = re.compile(r"(\w+):([<>]?)([a-z]+\d*)(?:\[(\d+(?:,\d+)*)\])?(chw|hwc)?")
_USUAL_DEPTHS = (1, 3, 4)
PADDING = "_"


class BinarySegment(NamedTuple):
    """One named segment of a binary record: its type, its shape and where it starts."""

    name: str
    dtype: str
    """NumPy's spelling, with the byte order: <f4."""
    shape: tuple[int, ...]
    offset: int
    planar: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape) * int(self.dtype[2:])


class BinaryLayout(NamedTuple):
    """The segments of a fixed-length binary record, in order."""

    parts: tuple[BinarySegment, ...]

    @property
    def size(self) -> int:
        return sum(segment.size for segment in self.parts)

    def part(self, name: str) -> BinarySegment | None:
        return next((segment for segment in self.parts if segment.name == name), None)


def binary_layout(value: object) -> BinaryLayout:
    segments: list[BinarySegment] = []
    for spelled in re.split(r",(?![^\[]*\])", str(value).replace(" ", "")):
        segment = _segment(spelled, offset=sum(segment.size for segment in segments))
        if segment.name != PADDING and any(segment.name == other.name for other in segments):
            raise ValueError(f'two fields are called "{segment.name}"')
        segments.append(segment)
    layout = BinaryLayout(tuple(segments))
    if all(segment.name in ("label", PADDING) for segment in segments):
        raise ValueError("the layout needs a field other than the label")
    if layout.size > MAX_FILE_BYTES:
        raise ValueError(f"a record may have {MAX_FILE_BYTES:,} bytes, not {layout.size:,}")
    return layout


def _segment(spelled: str, offset: int) -> BinarySegment:
    found = _FIELD.fullmatch(spelled)
    if not found:
        raise ValueError(
            f'"{spelled}" is not a valid field: write label:int32 or features:float32[10]'
        )
    name, order, kind, sizes, axes = found.groups()
    if kind not in _TYPES:
        raise ValueError(
            f'"{kind}" is not a known type: use {", ".join(_TYPES)}.{suggest(kind, _TYPES)}'
        )
    shape = tuple(map(int, sizes.split(","))) if sizes else ()
    if 0 in shape:
        raise ValueError(f'"{spelled}" holds no values')
    if name not in ("label", "image", PADDING):
        array_name(name)
    dtype = f"{order or '<'}{kind[0]}{int(kind.lstrip('floatuin')) // 8}"
    return BinarySegment(
        name, dtype, shape, offset, name == "image" and _is_planar(spelled, shape, axes)
    )


def _is_planar(spelled: str, shape: tuple[int, ...], axes: str | None) -> bool:
    if len(shape) not in (2, 3):
        raise ValueError(f'"{spelled}" needs a height and a width, as in image:uint8[3,32,32]')
    if len(shape) == 2 or axes:
        return len(shape) == 3 and axes == "chw"
    if (shape[0] in _USUAL_DEPTHS) == (shape[2] in _USUAL_DEPTHS):
        raise ValueError(f"say where the channels are: {spelled}chw or {spelled}hwc")
    return shape[0] in _USUAL_DEPTHS
