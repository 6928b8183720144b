"""The usual names and forms of an image in anyone's tf.train.Example."""

import math
import re

import numpy as np

from beam_tfrec.images.encode import Stored
from beam_tfrec.images.formats import SNIFF_BYTES, readable_format
from beam_tfrec.records.example import Features

_PREFIX = r"(?:(?:train|val|test)/)?(?:(?:image|img)[/_.]?)?"
_NAMES = {
    role: re.compile(pattern, re.IGNORECASE)
    for role, pattern in {
        "image": r"(?:(?:train|val|test)/)?(?:(?:raw|encoded)_)?(?:image|img)s?"
        r"(?:[/_.]?(?:raw|encoded|bytes|data|string|jpe?g|png))?|encoded|pixels|jpe?g|png",
        "height": _PREFIX + r"(?:height|h|rows)",
        "width": _PREFIX + r"(?:width|w|cols|columns)",
        "depth": _PREFIX + r"(?:depth|c|d|(?:n|num)?_?channels?)",
        "shape": _PREFIX + r"shape",
        "dtype": _PREFIX + r"dtype",
    }.items()
}
_NOT_THE_IMAGE = re.compile(r"mask|segment|label|annot", re.IGNORECASE)


def is_ours(features: Features) -> bool:
    if not {"key", "dtype"} <= features.keys():
        return False
    has_image = "image_raw" in features or "image_format" in features
    has_array = any(
        f"{name}_shape" in features and f"{name}_dtype" in features for name in features
    )
    return (has_image and {"height", "width", "depth"} <= features.keys()) or has_array


def find_names(features: Features) -> dict[str, str]:
    filled = {name: values for name, values in sorted(features.items()) if values}
    kinds = {"image": (bytes, int, float), "dtype": (bytes,)}
    names: dict[str, str] = {}
    for role, pattern in _NAMES.items():
        for name, values in filled.items():
            is_lone_number = role == "image" and len(values) == 1 and type(values[0]) is not bytes
            if pattern.fullmatch(name) and type(values[0]) in kinds.get(role, (int,)):
                if not is_lone_number:
                    names.setdefault(role, name)
    if "image" not in names:
        for name, values in filled.items():
            if type(values[0]) is bytes and not _NOT_THE_IMAGE.search(name):
                is_sized = name in ("data", "raw") and {"height", "shape"} & names.keys()
                if is_sized or readable_format(values[0][:SNIFF_BYTES]) in ("jpeg", "png"):
                    names.setdefault("image", name)
    return names


def with_depth(shape: tuple[int, ...], samples: int) -> tuple[int, ...]:
    """The shape with a depth added if it has none. A record that states no depth is grey or RGB."""
    if len(shape) != 2:
        return shape
    return (*shape, 1 if samples == math.prod(shape) else 3)


def serialized_tensor(data: bytes, shape: tuple[int, ...]) -> Stored | None:
    """Decodes what tf.io.serialize_tensor writes: a type, a shape, and last the bytes."""
    dtypes = {1: "float32", 2: "float64", 3: "int32", 4: "uint8", 9: "int64", 17: "uint16"}
    if len(data) < 4 or data[0] != 0x08 or data[2] != 0x12 or data[1] not in dtypes:
        return None
    length = math.prod(shape) * np.dtype(dtypes[data[1]]).itemsize
    if not 0 < len(data) - length - data[3] - 4 <= 6 or min(shape) <= 0:
        return None
    return Stored(data[-length:], "raw", shape, dtypes[data[1]])
