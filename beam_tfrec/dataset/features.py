"""The features of a record that hold arrays: writing them, and finding them again."""

import functools
import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from beam_tfrec.images.encode import Stored, decode_stored
from beam_tfrec.images.picture import Array
from beam_tfrec.records import wire
from beam_tfrec.records.example import Features, type_name
from beam_tfrec.records.framing import Buffer

GARDEN = "model-garden"
GARDEN_IMAGE = "image/encoded"
GARDEN_MASK = "image/segmentation/class/encoded"
BOX_SIDES = [f"image/object/bbox/{side}" for side in ("ymin", "xmin", "ymax", "xmax")]
BOX_LABELS = "image/object/class/label"

ITEM_SIZES = {
    f"{kind}{bits}": bits // 8
    for kind in ("uint", "int", "float")
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("float", 8)
} | {"bool": 1}

Found = tuple[str, str, Stored]
"""The array's name in a decoded record, the feature that holds its bytes, and the array."""


class Malformed(Exception):
    pass


def image_feature(schema_name: str, encoding: str) -> str:
    if schema_name == GARDEN:
        return GARDEN_IMAGE
    return "image_raw" if encoding == "raw" else "image_encoded"


def mask_feature(schema_name: str, encoding: str) -> str:
    if schema_name == GARDEN:
        return GARDEN_MASK
    return "mask_raw" if encoding == "raw" else "mask_encoded"


@functools.lru_cache(maxsize=1024)
def _description(
    shapes: tuple[tuple[int, ...], ...], formats: tuple[str, ...], dtype: str
) -> bytes:
    sides = zip(("height", "width", "depth"), zip(*shapes, strict=True), strict=True)
    entries = [wire.ints(name, sizes) for name, sizes in sides]
    if formats[0] != "raw":
        entries.append(wire.texts("image_format", formats))
    return b"".join([*entries, wire.texts("dtype", [dtype])])


def pack_images(images: Sequence[Stored], schema_name: str) -> list[Buffer]:
    """One image, or the views of a set."""
    first = images[0]
    data, formats, shapes, _ = zip(*images, strict=True)
    pieces = wire.blobs(image_feature(schema_name, first.format), data)
    pieces.append(_description(shapes, formats, first.dtype))
    if schema_name == GARDEN:
        sides = zip(("height", "width", "channels"), first.shape, strict=True)
        pieces += [wire.ints(f"image/{name}", [size]) for name, size in sides]
        pieces.append(wire.texts("image/format", [first.format]))
        pieces.append(wire.texts("image/key/sha256", [hashlib.sha256(first.data).hexdigest()]))
    return pieces


def pack_mask(mask: Stored, schema_name: str) -> list[Buffer]:
    pieces = wire.blobs(mask_feature(schema_name, mask.format), [mask.data])
    pieces.append(wire.texts("mask_dtype", [mask.dtype]))
    if schema_name == GARDEN:
        pieces.append(wire.texts("image/segmentation/class/format", [mask.format]))
    return pieces


def pack_array(name: str, array: Stored) -> list[Buffer]:
    return [
        *wire.blobs(name, [array.data]),
        wire.ints(f"{name}_shape", array.shape),
        wire.texts(f"{name}_dtype", [array.dtype]),
    ]


def values(features: Features, name: str, kind: type, count: int | None = 1) -> list[Any]:
    """A feature's values, which must be `count` of this kind."""
    found = features.get(name)
    if found is None:
        raise Malformed(f"it has no feature {name}.")
    if (count is not None and len(found) != count) or (found and type(found[0]) is not kind):
        raise Malformed(
            f"{name} should hold {count or 'only'} {type_name([kind()])}, "
            f"but holds {len(found)} {type_name(found) or 'values'}."
        )
    return found


def _dtype(features: Features, name: str) -> str:
    dtype: str = values(features, name, bytes)[0].decode(errors="replace")
    if dtype not in ITEM_SIZES:
        raise Malformed(f"{name} should name a NumPy type such as uint8, but is {dtype!r}.")
    return dtype


def unpack(features: Features) -> list[Found]:
    """Every array of one of our records. The record alone says what it holds."""
    found: list[Found] = []
    for feature in ("image_raw", "image_encoded", GARDEN_IMAGE):
        if feature in features:
            found += _images(features, feature)
            break
    if "mask_dtype" in features or "mask_raw" in features or "mask_encoded" in features:
        found.append(_mask(features, found))
    if not found or len(features) > 7:
        for name in [name[:-6] for name in features if name.endswith("_shape") and "/" not in name]:
            shape = tuple(values(features, f"{name}_shape", int, None))
            data = values(features, name, bytes)[0]
            found.append(
                (name, name, Stored(data, "raw", shape, _dtype(features, f"{name}_dtype")))
            )
    return found


def _images(features: Features, feature: str) -> list[Found]:
    name, count = "image", 1
    if "num_views" in features:
        name, count = "views", values(features, "num_views", int)[0]
    data = values(features, feature, bytes, count)
    heights = values(features, "height", int, count)
    widths = values(features, "width", int, count)
    depths = values(features, "depth", int, count)
    dtype = _dtype(features, "dtype")
    formats = ["raw"] * count
    if feature != "image_raw":
        formats = [
            it.decode(errors="replace") for it in values(features, "image_format", bytes, count)
        ]
    return [
        (name, feature, Stored(data[i], formats[i], (heights[i], widths[i], depths[i]), dtype))
        for i in range(count)
    ]


def _mask(features: Features, images: list[Found]) -> Found:
    if len(images) != 1:
        raise Malformed(f"it has a mask and {len(images)} images, where a mask needs one.")
    feature = next((name for name in ("mask_encoded", GARDEN_MASK) if name in features), "mask_raw")
    data = values(features, feature, bytes)[0]
    shape = (*images[0][2].shape[:2], 1)
    format = "raw" if feature == "mask_raw" else "png"
    return "mask", feature, Stored(data, format, shape, _dtype(features, "mask_dtype"))


def byte_count(stored: Stored) -> int:
    return math.prod(stored.shape) * ITEM_SIZES[stored.dtype]


def to_array(stored: Stored) -> Array:
    """A writable array of its own, as PyTorch asks."""
    if stored.format != "raw":
        return decode_stored(bytes(stored.data), stored.shape[2], stored.dtype)
    flat = np.frombuffer(stored.data, np.dtype(stored.dtype).newbyteorder("<"))
    return flat.astype(stored.dtype).reshape(stored.shape)
