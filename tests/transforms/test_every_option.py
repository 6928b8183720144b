"""For every option, a chain of our transforms gives what `build` gives, or cannot be made."""

import hashlib
import json

import imagecodecs
import numpy as np
import pytest
import tifffile
from openpyxl import Workbook

from beam_tfrec import UsageError, open_dataset
from beam_tfrec.options import DEFINITIONS
from beam_tfrec.transforms import DecodeImages, ReadManifest, WriteDataset
from tests.manifest.test_packed import write_examples
from tests.support import kinds
from tests.support.data import build, digests, encoded, noise, put, write_csv
from tests.support.objects import coco_of_every_kind
from tests.support.parts import HALVES, MODEL
from tests.support.pipelines import pipeline
from tests.support.web import web_site

OWN_CODE = """
from beam_tfrec import SkipRow


def darken(row):
    if row["key"] == "5.png":
        raise SkipRow
    return row["image"] // (2 if row["split"] == "train" else 3)
"""


def table(folder):
    rows = []
    for number in range(18):
        put(folder / f"{number}.png", noise(number, 16, 24, 4 if number == 1 else 3))
        put(folder / f"m{number}.png", noise(number, 16, 24, 1) % 2 * 255)
        cells = {
            "label": ("ant", "ant", "bee", "cat")[number % 4],
            "id": number,
            "seg": f"m{number}.png",
        }
        cells |= {
            "patient": f"p{number // 2}",
            "day": number // 9,
            "tags": "a;b"[: 1 + number % 2 * 2],
        }
        cells |= {"a": number % 2, "b": 1 - number % 2, "fold": ("train", "val")[number % 2]}
        rows.append({"path": f"{number}.png"} | cells)
    put(folder / "own.py", HALVES + MODEL + OWN_CODE)
    put(folder / "keys.txt", "3.png\n4.png")
    put(folder / "tiles.txt", "3.png\n4.png#y0_x8")
    put(folder / "map.csv", "bee,ant\ncat,")
    put(folder / "classes.txt", "cat\nbee\nant\ndog")
    put(folder / "colors.txt", "255 255 255 sky\n0 0 0 ground")
    write_csv(folder / "more.csv", [{"id": number, "age": 9 + number} for number in range(18)])
    return write_csv(folder / "m.csv", rows)


def untidy(folder):
    manifest = table(folder)
    put(folder / "2.png", b"damaged")
    return put(manifest, manifest.read_text() + manifest.read_text().splitlines()[-1])


def scenes(folder):
    """Boxes of named classes, and images that have none."""
    table(folder)
    rows = [
        {"path": f"{number}.png", "label": ("ant", "bee", "cat")[(number + x) % 3]}
        | {"xmin": x, "ymin": 1, "xmax": x + 5, "ymax": 7}
        for number in range(12)
        for x in (1, 17)[: 1 + number % 2]
    ]
    rows += [{"path": f"{number}.png"} for number in range(12, 16)]
    return write_csv(folder / "boxes.csv", rows)


def deep(folder):
    tifffile.imwrite(folder / "a.tif", noise(0, 2, 8, 9, np.uint16), photometric="minisblack")
    put(folder / "b.png", imagecodecs.png_encode(noise(1, 8, 9, 1, np.uint16)))
    return write_csv(folder / "m.csv", [{"path": "a.tif"}, {"path": "b.png"}])


def workbook(folder):
    table(folder)
    book = Workbook()
    sheet = book.create_sheet("rows")
    sheet.append(["path", "label"]), sheet.append(["0.png", "a"])
    book.save(folder / "m.xlsx")
    return folder / "m.xlsx"


def runs(folder):
    table(folder)
    return write_csv(folder / "runs.csv", [{"path": "0.png", "runs": "3 5 40 2"}])


def yolo(folder):
    put(folder / "in/images/a.png", noise(0))
    put(folder / "in/labels/a.txt", "0 0.5 0.5 0.4 0.4 0.5 0.5 0.6 0.6")
    put(folder / "in/data.yaml", "train: images\nnames: [cat]")
    return folder / "in"


def folders(folder):
    for number in range(4):
        put(folder / f"in/{'ab'[number % 2]}/{number}.png", noise(number))
    return folder / "in"


def links(folder):
    pictures = {f"/{number}.png": encoded(noise(number)) for number in range(3)}
    SITE[0].pages = pictures
    rows = [
        {"url": SITE[0].url + page, "sum": hashlib.sha256(data).hexdigest()}
        for page, data in pictures.items()
    ]
    return write_csv(folder / "m.csv", rows)


def foreign_records(folder):
    import tensorflow as tf

    shape = {"height": 8, "width": 10, "depth": 3}
    examples = [{"x": noise(number, dtype=np.uint16).tobytes(), **shape} for number in range(2)]
    return write_examples(tf, folder / "a.tfrecord", examples)


SITE = []


@pytest.fixture(scope="module", autouse=True)
def _site():
    with web_site() as site:
        SITE[:] = [site]
        yield


URLS = {"allow_private_urls": True, "ignore_robots": True, "url_connections": 2, "url_retries": 0}
URLS |= {"url_host_connections": 1, "url_timeout": 30, "url_max_size": "1MB", "url_hash": "sha256"}
SPLITS = {"splits": "train=0.5,test=0.5"}
TILES = {"tile": 8}
CLIPS = {"clip_frames": 2, "clips": "all"}
DARKEN = {"transform": "FOLDER/own.py:darken"}
# The input, the options under test, and others that every transform is given.
CASES = [
    (table, {"path_column": "seg", "label_column": "patient", "key_column": "id"}, {}),
    (table, {"split_column": "fold", "checksum_column": "id", "header": True}, {}),
    (table, {"path_template": "m{id}.png", "image_root": "FOLDER", "delimiter": ","}, {}),
    (table, {"manifest_encoding": "utf-8", "zip_encoding": "cp437", "ignore_columns": "seg"}, {}),
    (table, {"replace_prefix": "FOLDER/1.png=FOLDER/2.png", "label_pattern": "(.).*"}, {}),
    (table, {"keep_columns": "id:int,patient"}, {}),
    (table, {"join": "FOLDER/more.csv", "join_on": "id"}, {"keep_columns": "age"}),
    (table, {"one_hot_columns": "a,b"}, {}),
    (workbook, {"sheet_name": "rows"}, {}),
    (folders, {"layout": "{label}/{n}.png", "ignore_files": "*/3.png"}, {}),
    (table, {"classes": "FOLDER/classes.txt"}, {}),
    (scenes, {"classes": "FOLDER/classes.txt"}, {}),
    (table, {"label_type": "float"}, {"label_column": "id"}),
    (table, {"label_type": "text"}, {"label_column": "id"}),
    (table, {"multi_label": True, "label_separator": ";"}, {"label_column": "tags"}),
    (table, {"where": ["day=1", "label!=ant"]}, {}),
    (table, {"where": ["stem!=3", "key!=4.png", "split=test"]}, SPLITS | TILES),
    (scenes, {"where": "label=bee"}, TILES),
    (table, {"exclude": "FOLDER/keys.txt"}, {}),
    (table, {"exclude": "FOLDER/tiles.txt"}, TILES),
    (table, {"map_classes": "FOLDER/map.csv"}, {}),
    (scenes, {"map_classes": "FOLDER/map.csv"}, {}),
    (table, {"max_per_class": 2}, SPLITS | TILES),
    (scenes, {"sample": 5}, TILES | {"tile_keep": "annotated"}),
    (table, {"sample": "50%"}, SPLITS | DARKEN),
    (kinds.videos, {"sample": 1}, CLIPS),
    (table, {"channels": "gray", "dtype": "float32"}, {}),
    (table, {"channels": "rgba"}, {}),
    (table, {"dtype": "uint16"}, {}),
    (table, {"background": "white", "keep_exif": True}, {}),
    (deep, {"dicom_window": "minmax", "pages": "first"}, {}),
    (table, {"resize": "pad:9x9", "resize_filter": "bilinear"}, {"mask_column": "seg"}),
    (scenes, {"resize": "crop:9x9"}, {}),
    (table, {"resize": "shorter:8"}, TILES),
    (table, DARKEN | {"code_version": "1"}, SPLITS),
    (table, {"transform": "FOLDER/own.py:halves"}, SPLITS | {"stratify": True}),
    (table, SPLITS, DARKEN),
    (table, {"tile": 10, "tile_overlap": 2, "tile_edges": "pad"}, {"no_shuffle": True}),
    (scenes, TILES | {"tile_keep": "annotated"}, {}),
    (kinds.videos, CLIPS | {"clip_fps": 5, "short_videos": "loop"}, {}),
    (table, {"batch_transform": "FOLDER/own.py:embed", "batch_size": 4}, {}),
    (table, {"image_encoding": "jpeg", "quality": 70, "compression": "gzip"}, {}),
    (table, {"image_encoding": "original"}, {}),
    (table, {"schema": "model-garden"}, {"image_encoding": "png"}),
    (scenes, {"schema": "model-garden"}, {"image_encoding": "jpeg"}),
    (table, {"mask_column": "seg"}, {}),
    (table, {"mask_template": "m{id}.png", "mask_colors": "FOLDER/colors.txt"}, {}),
    (table, {"ignore_index": 7}, {"mask_column": "seg", "resize": "pad:9x9"}),
    (kinds.sets, {"group_by": "object"}, {}),
    (kinds.sets, {"combine": "montage"}, {"group_by": "object", "resize": "pad:24x24"}),
    (kinds.signals, {"binary_record": "label:int32,x:float32[10]", "binary_header": 44}, {}),
    (kinds.arrays, {"array_columns": "scan", "feature_columns": "f*"}, {}),
    (
        kinds.arrays,
        {"image_shape": "1x2", "feature_columns": "f2,f1"},
        {"channels": "keep", "dtype": "keep"},
    ),
    (table, {"image_columns": "depth=seg:values"}, {"resize": "shorter:8"}),
    (
        coco_of_every_kind,
        {"annotations": "masks,keypoints,semantic", "annotated_on": "unturned"},
        {},
    ),
    (
        scenes,
        {"box_columns": "xmin,ymin,xmax,ymax", "box_format": "xyxy", "box_units": "pixels"},
        {},
    ),
    (runs, {"rle_column": "runs", "rle_order": "rows"}, {}),
    (table, SPLITS, {}),
    (table, SPLITS | {"split_by": "patient"}, {}),
    (table, SPLITS | {"stratify": True}, {}),
    (scenes, SPLITS | {"stratify": True}, TILES | {"tile_keep": "annotated"}),
    (table, {"key_prefix": "1=x1"}, SPLITS),
    (table, {"partition_by": "day"}, {}),
    (table, {"num_shards": 3, "seed": 5}, TILES),
    (table, {"shard_size": "5KB", "no_shuffle": True}, {}),
    (untidy, {"max_rejects": 1, "duplicates": "keep"}, {"num_shards": 3}),
    (table, {"duplicates": "merge", "max_pixels": 999, "max_shrink": "1%"}, {}),
    (
        table,
        {"fail_on": "leak", "force": "splits", "audit": True, "recheck": "changed", "full": True},
        {},
    ),
    (yolo, {"keypoint_shape": "2x2"}, {"annotations": "keypoints"}),
    (links, URLS, {"checksum_column": "sum"}),
    (foreign_records, {"tfrecord_features": "image=x", "tfrecord_dtype": "uint16"}, {}),
    (table, {"workers": 1, "dry_run": False}, {}),
]


def test_every_option_has_a_case():
    tested = {name for _, options, _ in CASES for name in options}
    assert DEFINITIONS.keys() - tested == set()


def chain(p, manifest, out, first, last):
    rows = p | ReadManifest(manifest, **first)
    if "max_rejects" in last:
        rows, _ = rows | DecodeImages(rejects=True, **first)
    else:
        rows = rows | DecodeImages(**first)
    return rows | WriteDataset(out, **last)


def is_impossible(options):
    """One set of options may be given to all the transforms, but for these."""
    needs_final_splits = "transform" in options and "stratify" in options
    return "workers" in options or options.get("image_encoding") == "original" or needs_final_splits


@pytest.mark.long
@pytest.mark.parametrize(
    ("draw", "tested", "others"), CASES, ids=[",".join(case[1]) for case in CASES]
)
def test_a_chain_is_the_build_or_is_refused(tmp_path, draw, tested, others):
    manifest = draw(tmp_path)
    tested, others = json.loads(json.dumps([tested, others]).replace("FOLDER", str(tmp_path)))
    options = others | tested
    build(manifest, tmp_path / "built", **options)
    built = open_dataset(tmp_path / "built")
    for place, first in (("everywhere", options), ("last", others)):
        p, out = pipeline(), tmp_path / place
        try:
            chain(p, manifest, out, first, options)
        except UsageError:
            assert place == "last" or is_impossible(options)
            continue
        p.run().wait_until_finish()
        assert digests(out) == digests(tmp_path / "built"), place
        assert open_dataset(out).classes == built.classes
        assert open_dataset(out).categories == built.categories
