"""Rows that earlier rules may have misread are decoded once more, and no others are."""

import json

import numpy as np
import pytest
import tifffile

from beam_tfrec.dataset_format import provenance
from tests.support.data import build, digests, noise, put, write_csv
from tests.support.videos import write_video


def video(folder):
    write_video(folder / "a.mp4", 4)
    return write_csv(folder / "m.csv", [{"path": "a.mp4"}])


def stream(folder):
    write_video(folder / "a.ts", 4)
    return write_csv(folder / "m.csv", [{"path": "a.ts"}])


def jittery_video(folder):
    write_video(folder / "a.mp4", rate=30, milliseconds=[0, 38, 67, 104])
    return write_csv(folder / "m.csv", [{"path": "a.mp4"}])


def tiff_mask(folder):
    put(folder / "a.png", noise(0, 16, 16))
    tifffile.imwrite(folder / "b.tif", np.ones((16, 16), np.uint8))
    return write_csv(folder / "m.csv", [{"path": "a.png", "mask": "b.tif"}])


def floats(folder):
    np.save(folder / "a.npy", noise(0, 16, 16).astype(np.float32))
    return write_csv(folder / "m.csv", [{"path": "a.npy"}])


def tiff_and_png(folder):
    put(folder / "a.png", noise(0, 16, 16))
    tifffile.imwrite(folder / "b.tif", noise(1, 16, 16))
    return write_csv(folder / "m.csv", [{"path": "a.png"}, {"path": "b.tif"}])


def flow(folder):
    put(folder / "a.png", noise(0, 16, 16))
    put(folder / "a.flo", b"PIEH" + np.int32([16, 16]).tobytes() + bytes(16 * 16 * 8))
    return write_csv(folder / "m.csv", [{"path": "a.png", "f": "a.flo"}])


def one_outline_and_one_box(folder):
    images, objects = [], []
    for number, outlines in enumerate([[[1, 1, 14, 1, 1, 14]], []]):
        put(folder / f"{number}.png", noise(number, 16, 16))
        images.append({"id": number, "file_name": f"{number}.png"})
        shape = {"bbox": [1, 1, 13, 13], "segmentation": outlines}
        objects.append({"id": number, "image_id": number, "category_id": 1} | shape)
    described = {"images": images, "annotations": objects, "categories": [{"id": 1, "name": "a"}]}
    return put(folder / "coco.json", json.dumps(described))


@pytest.mark.parametrize(
    ("draw", "options", "decoded"),
    [
        (video, {"clip_frames": 2}, 0),
        (stream, {"clip_frames": 2}, 1),
        (jittery_video, {"clip_frames": 2}, 1),
        (tiff_mask, {"mask_column": "mask"}, 1),
        (floats, {"tile": 8, "dtype": "keep"}, 0),
        (floats, {"tile": 8, "dtype": "keep", "tile_keep": "nonblank"}, 1),
        (tiff_and_png, {}, 0),
        (tiff_and_png, {"resize": "shorter:8"}, 1),
        (tiff_and_png, {"tile": 8}, 1),
        (flow, {"image_columns": "f:flow"}, 0),
        (flow, {"image_columns": "f:flow", "resize": "shorter:8"}, 1),
        (one_outline_and_one_box, {"annotations": "masks"}, 0),
        (one_outline_and_one_box, {"annotations": "masks", "tile": 8}, 1),
    ],
)
def test_only_doubtful_rows_are_decoded_again(tmp_path, out, monkeypatch, draw, options, decoded):
    manifest = draw(tmp_path)
    with monkeypatch.context() as earlier:
        earlier.setattr(provenance, "RULES", 2)
        build(manifest, out, **options)
    before = digests(out)
    assert build(manifest, out, **options).decoded == decoded
    assert digests(out) == before
    assert build(manifest, out, seed=1, **options).decoded == 0
