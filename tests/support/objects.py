"""Annotations as labelling tools write them. Images are 40 wide and 20 high."""

import json

import numpy as np

from beam_tfrec.images import outlines
from beam_tfrec.manifest.arguments import parse_argument
from beam_tfrec.manifest.chunks import ManifestNotes
from beam_tfrec.manifest.find import find, scan
from beam_tfrec.options import Options
from tests.support.data import put, smooth

HEIGHT, WIDTH = 20, 40
TRIANGLE = [4.3, 2.2, 20.1, 3.7, 9.9, 15.4]
SQUARE = [25, 5, 35, 5, 35, 15, 25, 15]


def picture(path):
    return put(path, smooth(HEIGHT, WIDTH))


def coco_mask(*polygons, size=(HEIGHT, WIDTH)):
    from pycocotools import mask

    return mask.decode(mask.merge(mask.frPyObjects(list(polygons), *size)))


def coco_file(path, annotations, categories=(("kite", 1), ("boat", 7)), names=("a.jpg", "b.jpg")):
    for name in names:
        picture(path.parent / name)
    size = {"height": HEIGHT, "width": WIDTH}
    content = {
        "images": [{"id": i, "file_name": name, **size} for i, name in enumerate(names)],
        "annotations": [
            {"id": i, "image_id": 0, "category_id": categories[-1][1], "bbox": [4, 2, 16, 8], **it}
            for i, it in enumerate(annotations)
        ],
        "categories": [{"id": number, "name": name} for name, number in categories],
    }
    return put(path, json.dumps(content, indent=1))


def blob():
    mask = np.zeros((HEIGHT, WIDTH), np.uint8, order="F")
    mask[3:9, 30:38] = mask[12, 31] = 1
    return mask


def coco_of_every_kind(folder):
    """a.jpg has two polygons, packed run lengths and plain ones. b.jpg has no object."""
    from pycocotools import mask

    size = [HEIGHT, WIDTH]
    packed = {"size": size, "counts": mask.encode(blob())["counts"].decode()}
    annotations = [
        {
            "segmentation": [TRIANGLE, SQUARE],
            "bbox": [4, 2, 31, 14],
            "keypoints": [10, 5, 2, 0, 0, 0],
        },
        {
            "segmentation": packed,
            "bbox": [30, 3, 8, 10],
            "category_id": 1,
            "keypoints": [36, 4, 1, 32, 8, 2],
        },
        {
            "segmentation": {"size": size, "counts": [22, 3, 775]},
            "bbox": [1, 2, 1, 3],
            "iscrowd": 1,
        },
    ]
    return coco_file(folder / "coco.json", annotations)


def voc_xml(*objects, filename="x.jpg", size=(HEIGHT, WIDTH)):
    """Each object is its name, its corners, and any more XML."""
    listed = "".join(
        f"<object>{''.join(more)}<name>{name}</name>\n<bndbox><xmin>{box[0]}</xmin><ymin>{box[1]}</ymin>"
        f"<xmax>{box[2]}</xmax><ymax>{box[3]}</ymax></bndbox></object>\n"
        for name, box, *more in objects
    )
    return (
        f"<annotation>\n<filename>{filename}</filename><path>C:\\elsewhere\\{filename}</path>\n"
        f"<size><width>{size[1]}</width><height>{size[0]}</height></size>\n{listed}</annotation>\n"
    )


def read(*manifests, **keywords):
    """The rows by key, and the notes, with no pipeline."""
    options, rows, notes = Options.parse(keywords), [], ManifestNotes()
    for manifest in find(list(map(parse_argument, manifests)), options):
        for batch in (it for part in scan(manifest, options) for it in part.parse(options)):
            rows += batch.rows
            notes.merge(batch.notes)
    return rows, notes


def boxes_of(row):
    """Each object's name, left, top, width and height."""
    return [
        (it.name, *(round(side, 6) for side in (it.left, it.top, it.width, it.height)))
        for it in row.inputs.annotations.objects
    ]


def codes(result):
    return [finding.code for finding in result.findings]


def drawn_mask(parts, size):
    return outlines.union([outlines.runs_in(it, size) for it in parts], size)
