"""A small input of every kind, with the options that build it."""

import json

import imagecodecs
import numpy as np

from tests.support.data import Photos, noise, npy, put, write_csv
from tests.support.objects import coco_of_every_kind
from tests.support.videos import write_video

SET_SIZES = (1, 3, 7, 2)


def mask_for(index, height, width):
    return np.random.default_rng(index).choice(np.array([0, 1, 15], np.uint8), (height, width, 1))


def photos(folder):
    return Photos(folder, 6).manifest


def masks(folder):
    rows = []
    for i in range(4):
        mask = mask_for(i, 10 + i, 14)
        put(folder / f"{i}.png", np.dstack([mask * 10] * 3))
        put(folder / f"mask{i}.png", mask)
        rows.append({"path": f"{i}.png", "mask": f"mask{i}.png"})
    return write_csv(folder / "m.csv", rows)


def sets(folder):
    rows = []
    for view in range(max(SET_SIZES)):
        for number in [number for number, size in enumerate(SET_SIZES) if view < size]:
            name = f"{number}/{9 - view}.png"
            put(folder / name, noise(10 * number + view, 12 + view, 14) // 2 + 127 * (number % 2))
            rows.append({"path": name, "label": number % 2, "object": f"o{number}"})
    return write_csv(folder / "m.csv", rows)


def signals(folder):
    epochs = np.zeros(40, [("label", "<i4"), ("features", "<f4", 10)])
    epochs["label"] = np.arange(40) % 2
    epochs["features"] = np.random.default_rng(0).normal(
        epochs["label"][:, None] * 2.0, 1, (40, 10)
    )
    return put(folder / "epochs.bin", epochs.tobytes())


def arrays(folder):
    for i in range(4):
        put(folder / f"{i}.npy", npy(np.arange(24 * (i + 1), dtype=">i2").reshape(i + 1, 2, 3, 4)))
    return write_csv(
        folder / "m.csv",
        [{"scan": f"{i}.npy", "label": i / 2, "f1": i, "f2": -i} for i in range(4)],
    )


def boxes(folder):
    for i in range(3):
        put(folder / f"{i}.png", noise(i, 20, 40))
    listed = [
        (0, [10, 5, 20, 10]),
        (0, [0, 0, 4, 4]),
        (1, [5, 5, 0, 3]),
        (1, [30, 0, 20, 20]),
        (9, [0, 0, 1, 1]),
    ]
    coco = {
        "images": [{"id": i, "file_name": f"{i}.png", "height": 20, "width": 40} for i in range(3)],
        "annotations": [
            {
                "id": number,
                "image_id": image,
                "bbox": box,
                "category_id": 18,
                "segmentation": [[1, 2]],
            }
            for number, (image, box) in enumerate(listed)
        ],
        "categories": [{"id": 18, "name": "dog"}],
    }
    return put(folder / "coco.json", json.dumps(coco))


def videos(folder):
    for number, label in enumerate(("run", "walk")):
        write_video(folder / f"in/{label}/a.mp4", 6, first=10 * number)
    return folder / "in"


def mixed(folder):
    """Depths, types and blanks that differ from record to record."""
    rows = []
    for i, (depth, dtype) in enumerate([(1, np.uint8), (3, np.uint16), (4, np.uint8)]):
        put(folder / f"{i}.png", imagecodecs.png_encode(noise(i, 8, 9 + i, depth, dtype)))
        rows.append({"path": f"{i}.png", "labels": "a b c"[: 2 * i], "age": i or "", "site": "x"})
    return write_csv(folder / "m.csv", rows)


_MIXED = {"channels": "keep", "dtype": "keep", "multi_label": True, "keep_columns": "age:int,site"}
RELEASED_KINDS = {
    "raw": (photos, {}),
    "original": (photos, {"image_encoding": "original", "compression": "gzip"}),
    "original grey": (photos, {"image_encoding": "original", "channels": "gray"}),
    "jpeg": (photos, {"image_encoding": "jpeg", "resize": "crop:8x8"}),
    "uniform": (photos, {"resize": "pad:9x9", "dtype": "float32"}),
    "masks": (masks, {"mask_column": "mask"}),
    "garden masks": (masks, {"mask_column": "mask", "schema": "model-garden"}),
    "views": (sets, {"group_by": "object"}),
    "png views": (sets, {"group_by": "object", "image_encoding": "png", "resize": "stretch:6x6"}),
    "montage": (sets, {"group_by": "object", "combine": "montage", "resize": "pad:24x24"}),
    "signals": (signals, {"binary_record": "label:int32,features:float32[10]"}),
    "arrays": (arrays, {"array_columns": "scan", "feature_columns": "f*"}),
    "boxes": (boxes, {"schema": "model-garden"}),
    "mixed raw": (mixed, _MIXED),
    "mixed png": (mixed, _MIXED | {"image_encoding": "png"}),
}
KINDS = RELEASED_KINDS | {
    "tiles": (photos, {"tile": "8x8"}),
    "depth": (masks, {"image_columns": "depth=mask:values,copy=path:photo", "path_column": "path"}),
    "png depth": (masks, {"image_columns": "depth=mask:values", "image_encoding": "png"}),
    "clips": (videos, {"clip_frames": 3, "clips": "all", "resize": "shorter:12"}),
    "jpeg clips": (videos, {"clip_frames": 2, "image_encoding": "jpeg"}),
    "outlined objects": (coco_of_every_kind, {"annotations": "masks,keypoints,semantic"}),
}
