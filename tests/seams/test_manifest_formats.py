"""What every manifest format and every folder layout promises. A new one needs a writer here."""

import json
import pickle
import struct

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from beam_tfrec.manifest.arguments import parse_argument
from beam_tfrec.manifest.chunks import Manifest
from beam_tfrec.manifest.find import find, scan
from beam_tfrec.manifest.folders import explain
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.manifest.formats import FORMATS, format_of
from beam_tfrec.manifest.opened import OpenManifest
from beam_tfrec.options import Options
from beam_tfrec.records import framing, wire
from tests.support.archives import pack
from tests.support.data import build, noise, put, write_csv

# Each writer lays out these three images, in this order, and returns the manifest.
ROWS = [{"path": f"{label}/{i}.png", "label": label} for i, label in enumerate(["a", "a", "b"])]


def parquet(folder):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), folder / "m", row_group_size=2)
    return folder / "m"


def workbook(folder):
    book = openpyxl.Workbook()
    for row in [ROWS[0].keys(), *(row.values() for row in ROWS)]:
        book.active.append(list(row))
    book.save(folder / "m")
    return folder / "m"


def coco(folder):
    images = [{"id": i, "file_name": row["path"]} for i, row in enumerate(ROWS)]
    return put(folder / "m", json.dumps({"images": images}))


def paired(folder):
    for number, row in enumerate(ROWS):
        put(folder / "pairs/masks" / row["path"], noise(number, depth=1))
        put(folder / "pairs/images" / row["path"], noise(number))
    return folder / "pairs"


def cvat(folder):
    images = "".join(f'<image id="{i}" name="{row["path"]}"/>' for i, row in enumerate(ROWS))
    return put(folder / "m.xml", f"<annotations>{images}</annotations>")


def label_studio(folder):
    tasks = [{"data": {"image": row["path"]}, "annotations": [{"result": []}]} for row in ROWS]
    return put(folder / "m", json.dumps(tasks))


def idx(folder):
    put(folder / "set/labels-idx1-ubyte", b"\0\0\x08\x01" + struct.pack(">I", 3) + bytes(3))
    header = b"\0\0\x08\x03" + struct.pack(">3I", 3, 2, 2)
    return put(folder / "set/images-idx3-ubyte", header + bytes(range(12)))


def described_yolo(folder):
    root = with_sidecars(".txt", "0 0.5 0.5 1 1")(folder)
    return put(root / "data.yaml", "val: images\nnames: [kite]")


def voc_list(folder):
    root = with_sidecars(".xml", "<annotation/>")(folder)
    return put(root / "ImageSets/Main/val.txt", "0\n1\n2")


def labelme_files(folder):
    for row in ROWS:
        put((folder / row["path"]).with_suffix(".json"), '{"shapes": []}')
    return folder / "*/*.json"


def with_sidecars(suffix, text):
    def write(folder):
        for number, row in enumerate(ROWS):
            put(folder / "set/images" / row["path"], noise(number))
            put((folder / "set/labels" / row["path"]).with_suffix(suffix), text)
        return put(folder / "set/classes.txt", "kite").parent

    return write


def images_in(folder):
    return [{"image": (folder / row["path"]).read_bytes(), "label": row["label"]} for row in ROWS]


def parquet_images(folder):
    table = pyarrow.Table.from_pylist(images_in(folder))
    pyarrow.parquet.write_table(table, folder / "m", row_group_size=2)
    return folder / "m"


def tfrecords(folder):
    images = [
        b"".join(wire.example(wire.blobs("image", [it["image"]]))) for it in images_in(folder)
    ]
    frames = (
        framing.header(len(it)) + it + framing.footer(framing.masked_crc([it])) for it in images
    )
    return put(folder / "m", b"".join(frames))


def webdataset(folder):
    members = {row["path"]: (folder / row["path"]).read_bytes() for row in ROWS}
    return pack(folder / "m.tar", members | {it.replace("png", "cls"): b"1" for it in members})


def dataset(folder):
    return build(write_csv(folder / "m", ROWS), folder / "out", no_shuffle=True).path


FORMAT_WRITERS = {
    "dataset": dataset,
    "tfrecords": tfrecords,
    "parquet-images": parquet_images,
    "idx": idx,
    "cvat": cvat,
    "label-studio": label_studio,
    "voc": voc_list,
    "yolo": described_yolo,
    "labelme": labelme_files,
    "binary": lambda folder: put(folder / "m", bytes(6)),
    "parquet": parquet,
    "workbook": workbook,
    "json-array": lambda folder: put(folder / "m", json.dumps(ROWS)),
    "coco": coco,
    "json-lines": lambda folder: put(folder / "m", "\n".join(map(json.dumps, ROWS))),
    "delimited": lambda folder: write_csv(folder / "m", ROWS),
}
LAYOUT_WRITERS = {
    "shards": lambda folder: idx(folder).parent,
    "voc": with_sidecars(".xml", "<annotation></annotation>"),
    "yolo": with_sidecars(".txt", "0 0.5 0.5 1 1"),
    "labelme": with_sidecars(".json", '{"shapes": []}'),
    "kitti": with_sidecars(".txt", "Kite 0 0 0 1 1 5 5 0 0 0 0 0 0 0"),
    "webdataset": webdataset,
    "listed": lambda folder: write_csv(folder / "labels.csv", ROWS).parent,
    "table-parts": lambda folder: write_csv(folder / "table/part-0.csv", ROWS).parent,
    "images": paired,
}
OPTIONS = {"binary": {"binary_record": "label:uint8,x:uint8"}}


def read(folder, write, options):
    for number, row in enumerate(ROWS):
        put(folder / row["path"], noise(number))
    found = list(find([parse_argument(f"val={write(folder)}")], options))
    parts = [part for it in pickle.loads(pickle.dumps(found)) for part in scan(it, options)]
    # Workers take the parts in any order.
    return [
        it for part in reversed(pickle.loads(pickle.dumps(parts))) for it in part.parse(options)
    ]


def assert_the_contract(folder, write, options):
    batches = read(folder / "here", write, options)
    rows = sorted((row for it in batches for row in it.rows), key=lambda row: row.origin.position)
    assert len({row.key for row in rows}) == len({row.origin.position for row in rows}) == 3
    assert {row.split for row in rows} == {"val"}
    assert all(row.path.startswith(str(folder)) and not row.rejection for row in rows)
    if rows[0].inputs.images and ":" not in rows[0].key:
        assert [row.key.rpartition("images/")[2] for row in rows] == [row["path"] for row in ROWS]
    assert any(batch.notes.detected for batch in batches)
    assert not any(batch.notes.warnings or batch.notes.findings for batch in batches)

    moved = {row.key for batch in read(folder / "elsewhere", write, options) for row in batch.rows}
    assert moved == {row.key for row in rows}


@pytest.mark.parametrize("name", FORMATS)
def test_the_contract_of_a_manifest_format(tmp_path, name):
    options, write = Options.parse(OPTIONS.get(name, {})), FORMAT_WRITERS[name]
    assert_the_contract(tmp_path, write, options)
    manifest, *_ = find([parse_argument(write(tmp_path / "here"))], options)
    with OpenManifest(manifest, options) as opened:
        assert format_of(opened) == name


@pytest.mark.parametrize("name", explain.LAYOUTS)
def test_the_contract_of_a_layout(tmp_path, name):
    options, write = Options.parse({}), LAYOUT_WRITERS[name]
    assert_the_contract(tmp_path, write, options)
    survey = FolderListing(Manifest(str(write(tmp_path / "here")), 0, None, "", True), options)
    judge = explain.FileClassifier(survey)
    assert next(it for it, own in explain.LAYOUTS.items() if own.read(survey, judge)) == name
