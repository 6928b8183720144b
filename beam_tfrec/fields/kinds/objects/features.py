"""Objects as they lie in a record, under TensorFlow's own names."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import imagecodecs
import numpy as np

from beam_tfrec.fields.diagnosis import check_sides, encoded_shape
from beam_tfrec.fields.stored import Malformed, values
from beam_tfrec.images.picture import Array
from beam_tfrec.model import Schema, Values
from beam_tfrec.records import wire
from beam_tfrec.records.example import Features
from beam_tfrec.records.framing import Buffer

SIDES = [f"image/object/bbox/{side}" for side in ("ymin", "xmin", "ymax", "xmax")]
LABELS = "image/object/class/label"
MASKS = "image/object/mask"
KEYPOINTS = [f"image/object/keypoint/{part}" for part in ("y", "x", "visibility")]
DIFFICULT = "image/object/difficult"
_AREAS = "image/object/area"
NAMES = "image/object/class/text"
CROWDS = "image/object/is_crowd"


class PackedMask(NamedTuple):
    """One object's mask as a PNG, with the number of pixels that it covers."""

    png: bytes
    area: int


def pack_mask(mask: Array) -> PackedMask:
    """Encodes a mask as a PNG of 0 and 1, since Model Garden applies no threshold."""
    pixels = np.ascontiguousarray(mask, np.uint8).ravel().reshape(mask.shape)
    # For long runs of one value, this is both the quickest and the smallest.
    png = imagecodecs.png_encode(
        pixels, 1, strategy=imagecodecs.PNG.STRATEGY.RLE, filter=imagecodecs.PNG.FILTER.NONE
    )
    return PackedMask(png, int(np.count_nonzero(pixels)))


def encode(given: Values) -> Iterator[Buffer]:
    boxes, details = given["boxes"], given["box_details"]
    pixel_count = math.prod(given["image"].shape[:2])
    areas = ((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) * pixel_count).tolist()
    stated = [
        getattr(detail, "fill", 0) * area for detail, area in zip(details, areas, strict=True)
    ]
    if "box_masks" in given:
        masks = [
            mask if isinstance(mask, PackedMask) else pack_mask(mask) for mask in given["box_masks"]
        ]
        areas = [mask.area or area for mask, area in zip(masks, areas, strict=True)]
        yield from wire.blobs(MASKS, [mask.png for mask in masks])
    yield from map(wire.floats, SIDES, boxes.T.tolist())
    yield wire.ints(LABELS, given["box_labels"].tolist())
    # Rounded, since the boxes' float32 would put an area of 1024 on either side of COCO's bound.
    areas = [
        float(f"{stated_area:.6g}") or area for stated_area, area in zip(stated, areas, strict=True)
    ]
    yield wire.floats(_AREAS, areas)
    yield wire.texts(NAMES, [name for name, _ in details])
    yield wire.ints(CROWDS, [is_crowd for _, is_crowd in details])
    if "box_difficult" in given:
        yield wire.ints(DIFFICULT, given["box_difficult"].tolist())
    if "box_keypoints" in given:
        down, across, visibility = given["box_keypoints"].reshape(-1, 3).T.tolist()
        yield from map(wire.floats, KEYPOINTS[:2], (down, across))
        yield wire.ints(KEYPOINTS[2], map(int, visibility))


def decode(features: Features, schema: Schema) -> Values:
    labels = np.array(features[LABELS], np.int64)
    boxes = np.array([features[side] for side in SIDES], np.float32).T.copy()
    found: Values = {"boxes": boxes, "box_labels": labels}
    if CROWDS in features:
        found["box_crowds"] = np.array(features[CROWDS], np.int64)
    if MASKS in features:
        found["box_masks"] = masks = np.empty((len(labels), *_image_size(features)), np.uint8)
        for index, png in enumerate(features[MASKS]):
            masks[index] = imagecodecs.png_decode(png)
    if KEYPOINTS[0] in features:
        points = np.array([features[name] for name in KEYPOINTS], np.float32).T.copy()
        count = keypoints_of_each(features) or schema.keypoints
        found["box_keypoints"] = points.reshape(len(labels), count, 3)
    if DIFFICULT in features:
        found["box_difficult"] = np.array(features[DIFFICULT], np.int64)
    return found


def check(features: Features, schema: Schema) -> None:
    """Raises Malformed if a record's objects disagree with each other or with the schema."""
    count = len(values(features, LABELS, int, None))
    top, left, bottom, right = (_fractions(features, side, count) for side in SIDES)
    if any(low > high for low, high in zip(top + left, bottom + right, strict=True)):
        raise Malformed("a box's ymin or xmin is greater than its ymax or xmax.")
    if _AREAS in features:
        values(features, _AREAS, float, count)
    if NAMES in features:
        values(features, NAMES, bytes, count)
    if CROWDS in features:
        values(features, CROWDS, int, count)
    if schema.has_difficult or DIFFICULT in features:
        values(features, DIFFICULT, int, count)
    if schema.has_box_masks or MASKS in features:
        for png in values(features, MASKS, bytes, count):
            format, shape = encoded_shape(MASKS, png)
            check_sides(MASKS, format, shape, _image_size(features))
            if (format, shape[2]) != ("png", 1):
                raise Malformed(f"{MASKS} should hold PNGs of one channel.")
    if schema.keypoints or KEYPOINTS[0] in features:
        total = count * (schema.keypoints or keypoints_of_each(features))
        for name in KEYPOINTS[:2]:
            _fractions(features, name, total)
        if not set(values(features, KEYPOINTS[2], int, total)) <= {0, 1, 2}:
            raise Malformed(f"{KEYPOINTS[2]} should hold only 0, 1 and 2.")


def _fractions(features: Features, name: str, count: int) -> list[float]:
    found = values(features, name, float, count)
    if not all(0 <= value <= 1 for value in found):
        raise Malformed(f"{name} should be from 0 to 1, but has {', '.join(map(str, found))}.")
    return found


def _image_size(features: Features) -> tuple[int, int]:
    return values(features, "height", int)[0], values(features, "width", int)[0]


def keypoints_of_each(features: Features) -> int:
    return len(features.get(KEYPOINTS[0], ())) // max(len(features[LABELS]), 1)
