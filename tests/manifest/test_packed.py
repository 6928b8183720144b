"""Images inside Parquet, TFRecords, tars and our own datasets, each written by its own library."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import beam_tfrec
from beam_tfrec import DataError, UsageError, sources
from beam_tfrec.images.formats import decode
from beam_tfrec.manifest.arguments import parse_argument
from beam_tfrec.manifest.chunks import ManifestNotes
from beam_tfrec.manifest.embedded.parquet_files import ParquetImageColumn
from beam_tfrec.manifest.find import find, scan
from beam_tfrec.options import Options
from tests.support.archives import files_in, pack
from tests.support.data import (
    build,
    current,
    digests,
    encoded,
    flip,
    noise,
    put,
    records,
    rejects,
    shards,
)
from tests.support.kinds import KINDS
from tests.support.objects import picture, voc_xml


def read(*arguments, **options):
    options, rows, notes = Options.parse(options), [], ManifestNotes()
    for manifest in find([parse_argument(it) for it in arguments], options):
        for batch in (it for part in scan(manifest, options) for it in part.parse(options)):
            rows += batch.rows
            notes.merge(batch.notes)
    return rows, notes


def pixels(ref):
    return decode(sources.read(ref).data, 10**6).pixels


def hugging_face(path, labels, names=("zebra", "1.10", "unused", "ant"), first=0, **columns):
    images = [{"bytes": encoded(noise(first + i)), "path": "a.png"} for i in range(len(labels))]
    features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    table = pa.table({"image": images, "label": labels} | columns)
    table = table.replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": features}})}
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=2)
    return path


def test_a_hugging_face_repository(tmp_path, out, monkeypatch):
    hugging_face(tmp_path / "hf/data/train-00000-of-00001.parquet", [3, 0, 1, 3, 0])
    hugging_face(tmp_path / "hf/data/test-00000-of-00001.parquet", [-1, -1], first=5)
    put(tmp_path / "hf/README.md", "A card")
    report = build(tmp_path / "hf", out)
    assert (report.splits, report.unlabelled, report.findings) == ({"test": 2, "train": 5}, 2, [])
    assert beam_tfrec.open_dataset(out).classes == ["zebra", "1.10", "unused", "ant"]
    for line, label in enumerate([3, 0, 1, 3, 0], 1):
        record = records(out)[f"train-00000-of-00001.parquet:{line}"]
        assert record["label"] == label and (record["image"] == noise(line - 1)).all()
    assert not (out / "_work/staged").exists()

    reads, entries = [], ParquetImageColumn.entries
    monkeypatch.setattr(ParquetImageColumn, "entries", lambda *it: reads.append(1) or entries(*it))
    assert (build(tmp_path / "hf/data/*.parquet", out).status, reads) == ("unchanged", [])
    before = digests(out)
    flip(shards(out)[0], 50)
    assert (build(tmp_path / "hf", out).status, reads, digests(out)) == ("published", [1], before)


def test_parquet_columns(tmp_path):
    masks = [encoded(noise(9, depth=1)), None]
    path = hugging_face(tmp_path / "m.parquet", [0, 1], ("crane", "crane"), outline=masks)
    rows, notes = read(path)
    assert [row.label for row in rows] == notes.class_names == ["crane", "crane (1)"]
    assert [(it.code, it.examples) for it in notes.findings] == [("unused_data", ["outline"])]
    rows, notes = read(path, mask_column="outline", label_type="int")
    assert (pixels(rows[0].inputs.mask) == noise(9, depth=1)).all() and not rows[1].inputs.mask
    assert ([row.label for row in rows], notes.findings) == ([0, 1], [])
    with pytest.raises(UsageError, match="holds images, so it cannot be the label"):
        read(path, label_column="outline")
    with pytest.raises(UsageError, match=r"parquet:2: the label is \"4\", but the file names 4"):
        read(hugging_face(path, [0, 4]))

    put(tmp_path / "a.png", noise(7))
    cells = [{"bytes": None, "path": "a.png"}, None, {"bytes": encoded(noise(1)), "path": None}]
    pq.write_table(pa.table({"image": cells}), path)
    rows, _ = read(path)
    assert (pixels(rows[0].inputs.images[0]) == noise(7)).all() and rows[1].rejection
    assert (pixels(rows[2].inputs.images[0]) == noise(1)).all()
    pq.write_table(pa.table({"path": ["a.png"], "label": [0], "small": [encoded(noise(1))]}), path)
    assert read(path)[0][0].path == str(tmp_path / "a.png")


def test_rows_with_one_key_must_hold_one_image(tmp_path, out):
    for name, first in (("a", 0), ("b", 0), ("c", 1)):
        hugging_face(tmp_path / f"{name}.parquet", [0], first=first, key=["same"])
    table = pa.concat_tables(pq.read_table(tmp_path / f"{name}.parquet") for name in "abc")
    pq.write_table(table[:2], tmp_path / "m.parquet")
    assert build(tmp_path / "m.parquet", out).duplicates == 1
    pq.write_table(table, tmp_path / "m.parquet")
    with pytest.raises(DataError, match="share the key"):
        build(tmp_path / "m.parquet", out)


def write_examples(tf, path, examples, compression=""):
    def feature(values):
        values = values if isinstance(values, list) else [values]
        kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[type(values[0])]
        return {kind: {"value": values}}

    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for example in examples:
            features = {"feature": {name: feature(it) for name, it in example.items()}}
            writer.write(tf.train.Example(features=features).SerializeToString())
    return path


SIZE = {"height": 8, "width": 10}
LAYOUTS = {
    "tutorial": (lambda tf, it: {"image_raw": it.tobytes(), **SIZE, "depth": 3}, {}),
    "slim": (lambda tf, it: {"image/encoded": encoded(it), "image/format": b"png"}, {}),
    "numbers": (lambda tf, it: {"image": it.ravel().tolist(), "shape": [8, 10, 3]}, {}),
    "tensor": (lambda tf, it: {"image": tf.io.serialize_tensor(it).numpy(), **SIZE}, {}),
    "named": (
        lambda tf, it: {"x": it.astype("<f4").tobytes(), "tall": 8},
        {"tfrecord_features": "image=x,height=tall,width=10", "tfrecord_dtype": "float32"},
    ),
}


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_anyones_tfrecords(tf, tmp_path, layout, compression):
    make, options = LAYOUTS[layout]
    examples = [make(tf, noise(i)) | {"image/class/label": i, "id": b"x%d" % i} for i in range(3)]
    path = write_examples(tf, tmp_path / "cifar-val.tfrecord-00000-of-00001", examples, compression)
    rows, notes = read(path, key_column="id", **options)
    assert [(it.key, it.label, it.split) for it in rows] == [(f"x{i}", i, "val") for i in range(3)]
    assert all((pixels(row.inputs.images[0]) == noise(i)).all() for i, row in enumerate(rows))
    assert (notes.findings, notes.unused_columns) == ([], set())


def test_what_is_sound_in_a_damaged_file_is_saved(tf, tmp_path, out):
    examples = [{"image_raw": noise(i).tobytes(), **SIZE, "label": i} for i in range(6)]
    examples[3]["height"] = 9
    path = write_examples(tf, tmp_path / "old", examples)
    flip(path, path.read_bytes().index(noise(1).tobytes()))
    put(path, path.read_bytes()[:-20])
    report = build(path, out, max_rejects=3)
    found = sorted((it["line"], it["reason"]) for it in rejects(report))
    assert found == [(2, "damaged"), (4, "wrong_shape"), (6, "damaged")]
    assert all((records(out)[f"old:{i + 1}"]["image"] == noise(i)).all() for i in (0, 2, 4))


def test_the_boxes_and_mask_of_a_foreign_record_follow_a_resize(tf, tmp_path, out):
    corners = {"ymin": 0.25, "xmin": 0.0, "ymax": 0.75, "xmax": 0.5}
    example = {f"image/object/bbox/{side}": value for side, value in corners.items()}
    example |= {"image/object/class/label": 7, "image/object/class/text": b"cat"}
    example |= {"image/encoded": encoded(noise(0, 8, 16))}
    example["image/segmentation/class/encoded"] = encoded(np.full((8, 16), 7, np.uint8))
    build(write_examples(tf, tmp_path / "a.record", [example]), out, resize="pad:8x8")
    (record,) = records(out).values()
    assert record["boxes"].tolist() == [[0.375, 0, 0.625, 0.5]]
    assert (record["box_labels"].tolist(), record["mask"][:, 0, 0].tolist()) == (
        [7],
        [255] * 2 + [7] * 4 + [255] * 2,
    )


@pytest.mark.parametrize("kind", KINDS)
def test_our_own_dataset_comes_out_as_it_went_in(dataset_of, out, kind):
    source = dataset_of(kind)
    given = json.loads((current(source) / "dataset.json").read_text())["options"]
    same = {name: given[name] for name in ("compression", "schema", "annotations") if name in given}
    encoding = (
        "raw"
        if given.get("image_encoding", "raw") == "raw" and "schema" not in same
        else "original"
    )
    build(source, out, num_shards=2, image_encoding=encoding, **same)
    assert digests(out) == digests(source)


def test_only_what_changed_in_our_dataset_is_decoded_again(photos, tmp_path, out):
    source = tmp_path / "source"
    build(photos.manifest, source)
    build(source, out, resize="crop:4x4")
    photos.add(label="ant")
    build(photos.manifest, source)
    assert build(source, out, resize="crop:4x4").decoded == 1
    assert beam_tfrec.open_dataset(out).classes == ["cat", "dog", "ant"]

    loose = shutil.copy(shards(source)[0], tmp_path)
    assert {(it.label, it.meta["label_text"]) for it in read(loose)[0]} == {
        (0, "cat"),
        (1, "dog"),
        (2, "ant"),
    }
    first = int((current(source) / "meta/index/train-00000-of-00001.idx").read_text().split()[1])
    put(shards(source)[0], shards(source)[0].read_bytes()[:first])
    assert [bool(row.rejection) for row in read(source)[0]] == [False] + [True] * 12


def test_webdataset(tmp_path, out):
    for name, first in (("train-000.tar", 0), ("val-000.tar", 3)):
        members = {}
        for i in range(3):
            members[f"{i}.{'PNG' if i else 'png'}"] = encoded(noise(first + i))
            members |= {f"{i}.cls": b"%d\n" % i, f"{i}.txt": f"né {i}".encode()}
            members[f"{i}.json"] = b'{"age": %d, "url": "x.jpg"}' % i
        pack(tmp_path / name, members | {"9.cls": b"1", "8.png": b"", "8.json": b"{"})
    report = build(tmp_path / "*.tar", out, keep_columns="txt,age", max_rejects=4)
    assert report.reject_reasons == {"blank": 2, "damaged": 2}
    assert (report.findings, report.unused_columns) == ([], ["url"])
    record = records(out, "val")["val-000/2.PNG"]
    assert (record["label"], record["meta/txt"], record["meta/age"]) == (2, "né 2", 2)
    assert (record["image"] == noise(5)).all()


def test_archives_have_the_keys_of_the_folders_that_they_unpack_to(tmp_path):
    def described(*arguments):
        return [(row.key, row.label, row.split) for row in read(*arguments)[0]]

    for name in ("train/cat/1.png", "train/dog/2.png", "train/dog/README.txt", "val/cat/3.png"):
        put(tmp_path / "pets" / name, noise(0))
    files = files_in(tmp_path / "pets")
    wrapped = {f"x/pets/{name}": data for name, data in files.items()} | {"__MACOSX/x/._a.png": b""}
    for name, members in (("bare.tar", files), ("wrapped.zip", wrapped)):
        assert described(pack(tmp_path / name, members)) == described(tmp_path / "pets")
    assert described(pack(tmp_path / "one.zip", {"cat/1.png": b""})) == [("cat/1.png", "cat", None)]

    pack(tmp_path / "train.tgz", {name: it for name, it in files.items() if "train" in name})
    pack(tmp_path / "val.zip", files_in(tmp_path / "pets/val"))
    assert described(f"a={tmp_path}/train.tgz", f"b={tmp_path}/val.zip") == described(
        f"a={tmp_path}/pets/train", f"b={tmp_path}/pets/val"
    )


def test_a_lone_split_in_an_archive_is_read_once(tmp_path):
    members = {"test/metadata.csv": b"file_name,label\na.png,cat", "test/a.png": encoded(noise(0))}
    rows, _ = read(pack(tmp_path / "pets.zip", members))
    assert [(row.key, row.split, row.label) for row in rows] == [("test/a.png", "test", "cat")]


BOX = [[4, 2], [20, 10]]
SHAPES = [{"label": "kite", "points": BOX, "shape_type": "rectangle"}]
OBJECT_LAYOUTS = {
    "voc": {
        "Annotations/a.xml": voc_xml(("kite", (5, 3, 20, 10)), filename="a.jpg"),
        "ImageSets/Main/val.txt": "a",
        "JPEGImages/a.jpg": None,
    },
    "yolo": {
        "data.yaml": "val: images/val\nnames: [kite]",
        "labels/val/a.txt": "0 .3 .3 .4 .4",
        "images/val/a.jpg": None,
    },
    # In a tar, these two look like WebDataset's samples.
    "flat-yolo": {"classes.txt": "kite", "a.txt": "0 .3 .3 .4 .4", "a.jpg": None},
    "labelme": {"a.json": json.dumps({"shapes": SHAPES}), "a.jpg": None},
}


@pytest.mark.parametrize("layout", OBJECT_LAYOUTS)
def test_objects_inside_an_archive(tmp_path, layout):
    def described(manifest):
        return [(row.key, row.split, row.inputs.annotations) for row in read(manifest)[0]]

    for name, text in OBJECT_LAYOUTS[layout].items():
        put(tmp_path / "set" / name, text) if text else picture(tmp_path / "set" / name)
    files, expected = files_in(tmp_path / "set"), described(tmp_path / "set")
    assert [it.name for it in expected[0][2].objects] == ["kite"]
    wrapped = {f"set/{name}": data for name, data in files.items()}
    for name in ("a.zip", "a.tar.gz"):
        assert described(pack(tmp_path / name, files)) == expected
        assert described(pack(tmp_path / f"wrapped-{name}", wrapped)) == expected


def test_a_list_of_images_is_a_set_of_views(tmp_path):
    lists = [[{"bytes": encoded(noise(i)), "path": None} for i in range(count)] for count in (2, 0)]
    pq.write_table(pa.table({"images": lists}), tmp_path / "m.parquet")
    pair, empty = read(tmp_path / "m.parquet")[0]
    assert [pixels(it).tolist() for it in pair.inputs.images] == [noise(i).tolist() for i in (0, 1)]
    assert pair.inputs.is_set and empty.rejection.reason == "blank"


def test_a_tfds_version_has_its_class_names_beside_it(tf, tmp_path):
    examples = [{"image": encoded(noise(0)), "label": label} for label in (1, -1)]
    write_examples(tf, tmp_path / "toy-test.tfrecord-00000-of-00001", examples)
    put(tmp_path / "label.labels.txt", "rose\ndaisy\n")
    put(tmp_path / "more.csv", "a,b")
    rows, notes = read(tmp_path)
    assert [(row.label, row.split) for row in rows] == [("daisy", "test"), (None, "test")]
    assert notes.class_names == ["rose", "daisy"]
    assert [(it.code, it.examples) for it in notes.findings] == [("unused_data", ["more.csv"])]


def test_a_tfrecord_whose_length_is_spelled_as_gzip_starts(tf, tmp_path):
    def write(padding):
        example = {"image": encoded(noise(0)), "padding": bytes(padding)}
        return write_examples(tf, tmp_path / "a.tfrecord", [example])

    path = write(500_000 + 0x088B1F + 16 - write(500_000).stat().st_size)
    assert path.read_bytes().startswith(b"\x1f\x8b\x08")
    assert (pixels(read(path)[0][0].inputs.images[0]) == noise(0)).all()
