"""Features as they lie in a record: what a reader asks for, and the arrays that it finds."""

import math
from typing import NamedTuple, TypeVar

import numpy as np

from beam_tfrec.images.encode import Stored, decode_stored
from beam_tfrec.images.picture import Array
from beam_tfrec.records.example import Features, text, type_name

T = TypeVar("T", bytes, int, float)

ITEM_SIZES = {
    f"{kind}{bits}": bits // 8
    for kind in ("uint", "int", "float")
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("float", 8)
} | {"bool": 1}


class FeatureSpec(NamedTuple):
    """How a reader must parse one feature."""

    type: str
    """int, float or text."""
    is_list: bool = False
    """True also for a value that some records lack: a list of one or none needs no default."""
    is_steps: bool = False
    """Whether it is a feature list of a SequenceExample, with one value in each step."""


class StoredArray(NamedTuple):
    """One array as it was found in a record, not yet decoded."""

    name: str
    """The array's name in a decoded record."""
    feature: str
    """The feature that holds its bytes."""
    stored: Stored

    @property
    def is_frame(self) -> bool:
        """Whether this is a frame of a clip, and not a plain array that is called frames."""
        return self.name == "frames" != self.feature


Shapes = tuple[tuple[str, str, tuple[int, ...]], ...]
"""The name, type and shape of each array in a record."""


def shapes_of(arrays: list[StoredArray]) -> Shapes:
    shapes = [(name, stored.dtype, stored.shape) for name, _, stored in arrays]
    if arrays and arrays[0].name == "views":
        views = sum(1 for array in arrays if array.name == "views")
        shapes.append(("num_views", "int64", (views,)))
    if arrays and arrays[0].is_frame:
        count = sum(1 for array in arrays if array.is_frame)
        shapes[:count] = [("frames", shapes[0][1], (count, *shapes[0][2]))]
    return tuple(shapes)


class Malformed(Exception):
    """A record's features are not what they should be. The message says how."""


def values(features: Features, name: str, kind: type[T], count: int | None = 1) -> list[T]:
    """A feature's values, which must be `count` of this kind."""
    found = features.get(name)
    if found is None:
        raise Malformed(f"it has no feature {name}.")
    if (count is not None and len(found) != count) or (found and not _is_of(found[0], kind)):
        raise Malformed(
            f"{name} should hold {count or 'only'} {type_name([kind()])}, "
            f"but holds {len(found)} {type_name(found) or 'values'}."
        )
    return found


def _is_of(value: object, kind: type) -> bool:
    return type(value) is kind or (kind is bytes and isinstance(value, memoryview))


def dtype_in(features: Features, name: str) -> str:
    dtype = values(features, name, bytes)[0].decode(errors="replace")
    if dtype not in ITEM_SIZES:
        raise Malformed(f"{name} should name a NumPy type such as uint8, but is {dtype!r}.")
    return dtype


def decode_plain(features: Features, name: str, spec: FeatureSpec) -> object:
    """A feature that holds no array, as text or as NumPy numbers."""
    found = features[name]
    if spec.type == "text":
        return list(map(text, found)) if spec.is_list else text(found[0])
    array = np.array(found, np.float32 if spec.type == "float" else np.int64)
    return array if spec.is_list else array[0]


def byte_count(stored: Stored) -> int:
    return math.prod(stored.shape) * ITEM_SIZES[stored.dtype]


def to_array(stored: Stored) -> Array:
    """Decodes into a writable array with memory of its own, as PyTorch asks."""
    if stored.format != "raw":
        return decode_stored(bytes(stored.data), stored.shape[2], stored.dtype)
    flat = np.frombuffer(stored.data, np.dtype(stored.dtype).newbyteorder("<"))
    return flat.astype(stored.dtype).reshape(stored.shape)
