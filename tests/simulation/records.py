"""The records that one source should give, as the manual describes them.

Nothing here comes from the product's code. Boxes are in pixels of the stored image.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from tests.simulation import inputs
from tests.simulation.inputs import FRAME_RATE, MASK_COLORS, Box, Source

IGNORED = 255


@dataclass(frozen=True)
class Record:
    key: str
    source: Source
    arrays: dict[str, np.ndarray]
    """Each ends in height, width and depth."""
    boxes: tuple[Box, ...]
    made_from: tuple[str, ...] = ()
    """The keys of the image, tile or clip that it is a part of."""
    values: dict[str, object] = field(default_factory=dict)

    @property
    def main(self):
        return "frames" if "frames" in self.arrays else "image"

    @property
    def size(self):
        return self.arrays[self.main].shape[-3:-1]

    def part(self, name, **values):
        key = f"{self.key}_{name}" if self.made_from else f"{self.key}#{name}"
        values = self.values | {"source_key": self.source.name} | values
        return replace(self, key=key, made_from=(*self.made_from, self.key), values=values)


def records_of(source, kind, settings):
    """The classes of `source` are mapped already. A mask of colours holds their lines."""
    whole = _resized(_loaded(source, kind, settings), settings.resize)
    if kind.is_video:
        records = list(_clips(whole, settings))
    elif settings.tile:
        records = list(_tiles(whole, kind, settings))
    else:
        records = [whole]
    records = [made for record in records for made in _transformed(record, settings)]
    if settings.has_model:
        records = [_with_embedding(record, settings) for record in records]
    return records


def mask_class(value, kind, settings):
    """The name or number that a value of a mask has after --map-classes. None if it is ignored."""
    if value == IGNORED:
        return None
    name = list(MASK_COLORS)[value] if kind.masks == "colors" else str(value)
    return dict(settings.class_map).get(name, name) or None


def _gray(pixels):
    if pixels.ndim == 4:
        return np.stack([_gray(frame) for frame in pixels])
    return np.asarray(Image.fromarray(pixels).convert("L"))[:, :, np.newaxis]


def _loaded(source, kind, settings):
    pixels = inputs.frames_of(source) if kind.is_video else inputs.pixels_of(source)
    if settings.channels == "gray":
        pixels = _gray(pixels)
    arrays = {"frames" if kind.is_video else "image": pixels}
    if kind.masks:
        mask = inputs.mask_of(source, kind.masks)
        arrays["mask"] = mask // 255 if kind.masks == "white" else mask
    if "depth_map" in settings.named_images:
        arrays["depth_map"] = inputs.depth_of(source)
    if "large" in settings.named_images:
        arrays["large"] = inputs.large_photo_of(source)
    return Record(source.name, source, arrays, source.boxes)


def _scaled(record, height, width):
    down, across = height / record.size[0], width / record.size[1]
    arrays = {
        name: array[..., :: round(1 / down), :: round(1 / across), :]
        for name, array in record.arrays.items()
    }
    boxes = tuple(
        Box(box.name, box.top * down, box.left * across, box.bottom * down, box.right * across)
        for box in record.boxes
    )
    return replace(record, arrays=arrays, boxes=boxes)


def _area(box):
    return max(box.bottom - box.top, 0) * max(box.right - box.left, 0)


def _window(record, top, left, height, width, least_share=0.0):
    """What lies outside the image is padding. A box stays if `least_share` of it is inside."""
    arrays, margin = {}, 64
    for name, array in record.arrays.items():
        times = array.shape[-3] // record.size[0]
        around = [(0, 0)] * (array.ndim - 3) + [(margin, margin), (margin, margin), (0, 0)]
        padded = np.pad(array, around, constant_values=IGNORED if name == "mask" else 0)
        shifted = padded[..., margin + top * times :, margin + left * times :, :]
        arrays[name] = shifted[..., : height * times, : width * times, :].copy()
    boxes = []
    for box in record.boxes:
        corner = max(box.top - top, 0), max(box.left - left, 0)
        inside = Box(box.name, *corner, min(box.bottom - top, height), min(box.right - left, width))
        if _area(inside) > 0 and _area(inside) / _area(box) >= least_share:
            boxes.append(inside)
    return replace(record, arrays=arrays, boxes=tuple(boxes))


def _resized(record, resize):
    if not resize:
        return record
    mode, size = resize.split(":")
    wanted = [int(side) for side in size.split("x")]
    if mode == "stretch":
        return _scaled(record, *wanted)
    side = min(record.size) if mode in ("shorter", "crop") else max(record.size)
    height, width = (length * wanted[0] // side for length in record.size)
    record = _scaled(record, height, width)
    if mode in ("shorter", "longer"):
        return record
    return _window(record, (height - wanted[0]) // 2, (width - wanted[1]) // 2, *wanted)


def _tile_starts(length, side, settings):
    starts = list(range(0, length - side + 1, side - settings.tile_overlap))
    if settings.tile_edges == "drop" or (starts and starts[-1] + side == length):
        return starts
    if not starts:
        return [0]
    if settings.tile_edges == "shift":
        return [*starts, length - side]
    return [*starts, starts[-1] + side - settings.tile_overlap]


def _tiles(record, kind, settings):
    height, width = settings.tile
    for top in _tile_starts(record.size[0], height, settings):
        for left in _tile_starts(record.size[1], width, settings):
            tile = _window(record, top, left, height, width, least_share=0.1)
            unpadded = record.arrays["image"][top : top + height, left : left + width]
            if settings.tile_keep == "nonblank" and (unpadded == unpadded[0, 0]).all():
                continue
            if settings.tile_keep == "annotated" and not _is_annotated(tile, kind, settings):
                continue
            yield tile.part(f"y{top}_x{left}", **{"tile/y": top, "tile/x": left})


def _is_annotated(tile, kind, settings):
    values = np.unique(tile.arrays["mask"]) if kind.masks else []
    return bool(tile.boxes) or any(value and mask_class(value, kind, settings) for value in values)


def _clips(record, settings):
    frames, step = record.arrays["frames"], FRAME_RATE // settings.clip_fps
    length = settings.clip_frames * step
    starts = {
        "first": [0],
        "center": [(len(frames) - length) // 2],
        "all": range(0, len(frames) - length + 1, length),
    }
    for number, start in enumerate(starts[settings.clips]):
        microseconds = start * 1_000_000 // FRAME_RATE
        clip = record.part(str(number), **{"clip/start/timestamp": microseconds})
        yield replace(clip, arrays={"frames": frames[start : start + length : step]})


def _transformed(record, settings):
    if settings.transform == "brighten":
        if record.key.startswith("1."):
            return []
        pixels = record.arrays[record.main] // 2 + 20 * settings.amount
        return [replace(record, arrays=record.arrays | {record.main: pixels})]
    if settings.transform == "both_ways":
        width = record.size[1]
        arrays = {name: np.flip(array, -2) for name, array in record.arrays.items()}
        boxes = [
            replace(box, left=width - box.right, right=width - box.left) for box in record.boxes
        ]
        return [record.part("0"), replace(record.part("1"), arrays=arrays, boxes=tuple(boxes))]
    return [record]


def _with_embedding(record, settings):
    embedding = np.array([record.arrays[record.main].mean(), 10 * settings.amount])
    return replace(record, values=record.values | {"embedding": embedding})
