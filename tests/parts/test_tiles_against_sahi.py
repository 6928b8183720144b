"""SAHI cuts the same COCO file, and must find the same tiles, objects and boxes."""

import json

import numpy as np
import pytest
from pycocotools import mask as coco

from beam_tfrec import read_records
from beam_tfrec.records import example
from tests.support.data import build, noise, put, shards

pytestmark = pytest.mark.readers

HEIGHT, WIDTH, TILE = 300, 380, 100


def objects_of(seed, has_outlines):
    """Turned ships, and concave hooks. Each has a class of its own, to tell its pieces by."""
    draw = np.random.default_rng(seed)
    ship = np.array([[-60, -8], [60, -8], [60, 8], [-60, 8]])
    hook = np.array([[-40, -40], [40, -40], [40, -22], [-22, -22], [-22, 40], [-40, 40]])
    for number in range(1, 21):
        angle, centre = draw.uniform(0, 2 * np.pi), draw.uniform(65, [WIDTH - 65, HEIGHT - 65])
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        # SAHI rounds corners to whole pixels.
        corners = ((ship if number % 2 else hook) @ turn + centre).round()
        outline = corners.ravel().tolist()
        box = [*corners.min(axis=0), *np.ptp(corners, axis=0)]
        area = coco.area(coco.frPyObjects([outline], HEIGHT, WIDTH))[0]
        yield {
            "id": number,
            "image_id": 1,
            "category_id": number,
            "bbox": box,
            "segmentation": [outline] if has_outlines else [],
            "area": float(area if has_outlines else box[2] * box[3]),
        }


def as_sahis(objects):
    from sahi.utils.coco import CocoAnnotation

    return [CocoAnnotation.from_coco_annotation_dict(found, "thing") for found in objects]


def sahis_pieces(image, wholes):
    """By a tile's corner and a class. Slivers are among them, for their shares to be known."""
    from sahi.slicing import slice_image

    sizes = {"slice_height": TILE, "slice_width": TILE}
    overlaps = {"overlap_height_ratio": 0.2, "overlap_width_ratio": 0.2}
    sliced = slice_image(str(image), wholes, min_area_ratio=1e-6, **sizes, **overlaps)
    return {
        (top, left): {piece.category_id: piece for piece in tile.annotations}
        for (left, top), tile in zip(sliced.starting_pixels, sliced.coco_images, strict=True)
    }


def corners_of(piece):
    left, top, width, height = piece.bbox
    return np.array([left, top, left + width, top + height])


def holds(outer, inner, slack):
    return (outer[:2] <= inner[:2] + slack).all() and (outer[2:] >= inner[2:] - slack).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("has_outlines", "annotations"), [(False, "boxes"), (True, "boxes"), (True, "masks")]
)
def test_objects_on_tiles_are_sahis(tmp_path, out, seed, has_outlines, annotations):
    image = put(tmp_path / "a.png", noise(0, HEIGHT, WIDTH))
    objects = list(objects_of(seed, has_outlines))
    described = {
        "images": [{"id": 1, "file_name": "a.png", "height": HEIGHT, "width": WIDTH}],
        "annotations": objects,
        "categories": [{"id": number, "name": f"c{number}"} for number in range(1, 21)],
    }
    manifest = put(tmp_path / "coco.json", json.dumps(described))
    build(manifest, out, tile=TILE, tile_overlap=20, annotations=annotations)
    wholes, compared = as_sahis(objects), 0
    theirs = sahis_pieces(image, wholes)
    for features in (example.parse(data) for path in shards(out) for data in read_records(path)):
        top, left = features["tile/y"][0], features["tile/x"][0]
        pieces, labels = theirs.pop((top, left)), list(features["image/object/class/label"])
        shares = {label: piece.area / wholes[label - 1].area for label, piece in pieces.items()}
        # We count pixels where SAHI measures polygons, so about a tenth may go either way.
        assert {label for label, share in shares.items() if share > 0.11} <= set(labels)
        assert all(shares[label] > 0.09 for label in labels)
        for index, label in enumerate(labels):
            sides = (f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax"))
            box = np.array([features[side][index] for side in sides]) * TILE
            # A sliver along the tile's edge may be too thin to cover a pixel. It must not be
            # missed once it reaches a whole pixel into the tile.
            inset = [left + 1, top + 1, left + TILE - 1, top + TILE - 1]
            inner = corners_of(wholes[label - 1].get_sliced_coco_annotation(inset)) + 1
            outer = corners_of(pieces[label])
            assert holds(outer, box, 1.01) and holds(box, inner, 1.5)
            assert has_outlines or np.allclose(box, outer, atol=1e-3)
            area = features["image/object/area"][index]
            assert area == pytest.approx(pieces[label].area, rel=0.1)
            compared += 1
    assert not theirs and compared > 40
