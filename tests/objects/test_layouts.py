"""Pascal VOC, YOLO, LabelMe and exports of COCO, from their files to rows."""

import base64
import json
import random
import shutil

import numpy as np
import pytest

from beam_tfrec import sources
from beam_tfrec.errors import UsageError
from tests.support.data import encoded, noise, put
from tests.support.objects import (
    SQUARE,
    TRIANGLE,
    boxes_of,
    coco_file,
    coco_mask,
    codes,
    drawn_mask,
    picture,
    read,
    voc_xml,
)

KITE = ("kite", (5, 3, 20, 10))


def splits(rows):
    return {row.key: row.split for row in rows}


@pytest.fixture
def voc(tmp_path):
    root = tmp_path / "VOCdevkit/VOC2012"
    for name in "abc":
        picture(root / f"JPEGImages/{name}.jpg")
        put(root / f"Annotations/{name}.xml", voc_xml(KITE))
    lists = {
        "train": "a\n",
        "val": "b\r\n",
        "trainval": "a\nb\n",
        "test": "c",
        "kite_train": "a  1\n",
    }
    for name, text in lists.items():
        put(root / f"ImageSets/Main/{name}.txt", text)
    return root


def test_voc_has_its_own_splits(voc):
    rows, notes = read(voc)
    assert splits(rows) == {
        "JPEGImages/a.jpg": "train",
        "JPEGImages/b.jpg": "val",
        "JPEGImages/c.jpg": "test",
    }
    assert boxes_of(rows[0]) == [("kite", 4, 2, 16, 8)]
    assert not notes.findings
    assert len(read(voc.parent)[0]) == 3
    assert splits(read(f"train={voc}/ImageSets/Main/trainval.txt")[0]).keys() == {
        "JPEGImages/a.jpg",
        "JPEGImages/b.jpg",
    }
    with pytest.raises(UsageError, match="--split-column none"):
        read(f"train={voc}")


def test_a_glob_of_xml_gives_the_keys_of_the_folder(voc):
    put(voc / "Annotations/b.xml", "")
    rows, _ = read(voc / "Annotations/*.xml")
    assert [row.key for row in rows if not row.rejection] == [
        "JPEGImages/a.jpg",
        "JPEGImages/c.jpg",
    ]
    assert len(rows) == 3


def test_an_export_inside_the_only_folder(voc, tmp_path):
    shutil.copytree(voc, tmp_path / "outer/mine")
    archive = shutil.make_archive(tmp_path / "export", "zip", tmp_path / "outer")
    for manifest in (archive, tmp_path / "outer"):
        rows, notes = read(manifest)
        assert splits(rows)["JPEGImages/b.jpg"] == "val"
        assert boxes_of(rows[0]) == [("kite", 4, 2, 16, 8)] and not notes.findings


def test_xml_files_may_be_named_like_splits(tmp_path):
    for name in ("train_01", "test_01"):
        put(picture(tmp_path / f"{name}.jpg").with_suffix(".xml"), voc_xml(KITE))
    assert len(read(tmp_path / "*.xml")[0]) == 2


def test_what_voc_leaves_out_is_named(voc):
    put(voc / "ImageSets/Main/test.txt", "")
    picture(voc / "JPEGImages/new.jpg")
    picture(voc / "SegmentationClass/a.png")
    with pytest.raises(UsageError, match="No file lists or annotates 2 image"):
        read(voc)
    rows, notes = read(voc, max_rejects=2)
    assert [(row.key, row.rejection.reason) for row in rows if row.rejection] == [
        ("JPEGImages/c.jpg", "not_listed"),
        ("JPEGImages/new.jpg", "not_listed"),
    ]
    assert "--annotations boxes,semantic" in notes.findings[0].message


def test_voc_as_people_write_it(tmp_path):
    hand = "<part><name>hand</name><bndbox><xmin>9</xmin></bndbox></part><difficult>1</difficult>"
    text = voc_xml(("猫", (0, "1.5", 20.5, 10), hand), filename="renamed", size=(0, 0))
    put(tmp_path / "a.xml", f'<?xml version="1.0" encoding="GBK"?>{text}'.encode("gbk"))
    put(tmp_path / "b.xml", text.encode("utf-16"))
    picture(tmp_path / "a.png")
    picture(tmp_path / "renamed.jpg")
    rows, notes = read(tmp_path)
    assert [row.key for row in rows] == ["a.png", "renamed.jpg"]
    assert [boxes_of(row) for row in rows] == [[("猫", 0, 0.5, 20.5, 9.5)]] * 2
    assert rows[0].inputs.annotations.objects[0].difficult == 1
    assert "part" in notes.unused_columns


@pytest.mark.parametrize(
    ("text", "line", "why"),
    [
        (voc_xml(KITE)[:-30], 5, "not valid XML"),
        (voc_xml(KITE, ("kite", (1, 1, "?", 4))), 7, '<xmax> should be a number, not "?"'),
        ('<!DOCTYPE a [<!ENTITY b "kite">]>' + voc_xml(("&b;", KITE[1])), 1, "DOCTYPE"),
        ("<annotation>" + "<a>" * 200, 1, "past the limit"),
    ],
)
def test_damaged_xml_is_a_reject_with_its_place(voc, text, line, why):
    file = put(voc / "Annotations/b.xml", text)
    (row,) = [row for row in read(voc)[0] if row.rejection]
    assert (row.place, row.rejection.reason) == (f"{file}:{line}", "bad_annotation")
    assert why in row.rejection.detail


def test_folders_of_classes_with_xml_stay_classes(tmp_path):
    for name in ("car", "train"):
        put(picture(tmp_path / name / "a.jpg").with_suffix(".xml"), voc_xml(KITE))
    assert [(row.label, len(boxes_of(row))) for row in read(tmp_path)[0]] == [
        ("car", 1),
        ("train", 1),
    ]


def yolo(root, yaml, labels, layout="images/{}"):
    for name, text in labels.items():
        split, stem = name.split("/")
        image = picture(root / layout.format(split) / f"{stem}.jpg")
        if text is not None:
            put(root / layout.format(split).replace("images", "labels") / f"{image.stem}.txt", text)
    return put(root / "data.yaml", yaml)


def test_yolo_as_ultralytics_writes_it(tmp_path):
    yaml = (
        "path: ../datasets/mine\ntrain: images/train\nval: [images/val]\ntest:\n"
        f"names:\n  1: no\n  0: kite\ndownload: touch {tmp_path}/ran\n"
    )
    labels = {
        "train/a.rf.1": "1 0.3 0.3 0.4 0.4\r\n\n",
        "train/b": "",
        "train/c": None,
        "val/d": "0 .5 .5 1 1",
    }
    rows, notes = read(yolo(tmp_path, yaml, labels))
    assert [row.split for row in rows] == ["train", "train", "train", "val"]
    assert list(map(boxes_of, rows)) == [
        [("no", 0.1, 0.1, 0.4, 0.4)],
        [],
        [],
        [("kite", 0, 0, 1, 1)],
    ]
    assert notes.annotation_files == {"read": 2, "empty": 1, "missing": 1}
    assert (codes(notes), notes.class_lists) == (["missing_annotations"], {0: ["kite", "no"]})
    assert not (tmp_path / "ran").exists()


def test_yolo_as_roboflow_writes_it(tmp_path):
    yaml = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    yaml += "nc: 1\nnames: ['kite']\n"
    picture(tmp_path / "train/images/of-another-export.jpg")
    yolo(tmp_path / "export", yaml, {"train/a": "0 .5 .5 1 1", "valid/b": ""}, "{}/images")
    rows, notes = read(tmp_path / "export")
    assert splits(rows) == {"train/images/a.jpg": "train", "valid/images/b.jpg": "val"}
    assert not notes.findings


def test_yolo_outlines_and_poses(tmp_path):
    fractions = (np.reshape(TRIANGLE, (-1, 2)) / [40, 20]).ravel()
    file = yolo(
        tmp_path, "train: images/train\nnc: 1", {"train/a": "0 " + " ".join(map(str, fractions))}
    )
    assert codes(read(file)[1]) == ["unused_data"]
    (found,) = read(file, annotations="masks")[0][0].inputs.annotations.objects
    assert np.array_equal(drawn_mask(found.outlines, (20, 40)), coco_mask(TRIANGLE))

    yolo(
        tmp_path,
        "train: images/train\nnc: 1\nkpt_shape: [2, 2]",
        {"train/a": "0 .5 .5 1 1 .25 .75 0 0"},
    )
    (found,) = read(file, annotations="keypoints")[0][0].inputs.annotations.objects
    assert (found.width, found.keypoints) == (1, (0.25, 0.75, 2, 0, 0, 0))
    file.unlink()
    with pytest.raises(UsageError, match="--classes"):
        read(tmp_path)
    put(tmp_path / "classes.txt", "kite")
    with pytest.raises(UsageError, match="--keypoint-shape"):
        read(tmp_path)
    assert boxes_of(read(tmp_path, keypoint_shape="2x2")[0][0]) == [("kite", 0, 0, 1, 1)]


@pytest.mark.parametrize(
    ("yaml", "label", "why"),
    [
        ("train: images/train\nnc: 2\nnames: [a]", "", "nc is 2"),
        ("train: images/train\nnames: [a, a]", "", "two classes"),
        ("train: images/train\nnames: {1: a}", "", "from 0"),
        ("train: gone\nnames: [a]", "", "--image-root"),
        ("train: images/train\nnames: [a", "", "data.yaml:2: this is not valid YAML"),
        ("train: images/train\nnames: [a]", None, "none of the 1 images has a label file"),
    ],
)
def test_yolo_that_cannot_be_understood(tmp_path, yaml, label, why):
    with pytest.raises(UsageError, match=why):
        read(yolo(tmp_path, yaml, {"train/a": label}))


@pytest.mark.parametrize(
    "bad", ["1 .5 .5 .1 .1", "0 20 10 4 4", "0 .5 .5 .1 .1 .9", "0 .5 .5 nan .1", "a"]
)
def test_a_bad_yolo_row_is_a_reject_with_its_line(tmp_path, bad):
    (row,), _ = read(
        yolo(tmp_path, "train: images/train\nnc: 1", {"train/a": f"0 .5 .5 1 1\n{bad}"})
    )
    assert (row.place, row.rejection.reason) == (
        f"{tmp_path}/labels/train/a.txt:2",
        "bad_annotation",
    )


def test_captions_beside_images_are_not_yolo(tmp_path):
    put(picture(tmp_path / "a.jpg").with_suffix(".txt"), "2 dogs and 1 cat")
    with pytest.raises(
        UsageError, match=r"a\.txt would be ignored, but it is named like the image"
    ):
        read(tmp_path)


def labelme(path, *shapes, **more):
    listed = [
        {"label": label, "shape_type": kind, "points": np.reshape(points, (-1, 2)).tolist(), **rest}
        for label, kind, points, rest in shapes
    ]
    content = {
        "version": "5.4",
        "flags": {},
        "shapes": listed,
        "imagePath": f"..\\old\\{path.stem}.jpg",
    }
    return put(path, json.dumps(content | {"imageHeight": 20, "imageWidth": 40} | more, indent=2))


def test_labelme_shapes(tmp_path):
    picture(tmp_path / "a.jpg")
    patch = base64.b64encode(encoded(np.eye(2, dtype=np.uint8)[:, :, None] * 255)).decode()
    labelme(
        tmp_path / "a.json",
        ("kite", None, TRIANGLE, {"group_id": 1}),
        ("boat", "rectangle", [20, 10, 4, 2], {}),
        ("kite", "polygon", SQUARE, {"group_id": 1}),
        ("sun", "circle", [10, 10, 13, 14], {}),
        ("spot", "mask", [3, 4, 4, 5], {"mask": patch}),
        ("nose", "point", [1, 1], {}),
    )
    (row,), notes = read(tmp_path, annotations="masks")
    assert boxes_of(row)[1:] == [("boat", 4, 2, 16, 8), ("sun", 5, 5, 10, 10), ("spot", 3, 4, 2, 2)]
    kite, boat, sun, spot = (
        drawn_mask(it.outlines, (20, 40)) for it in row.inputs.annotations.objects
    )
    assert np.array_equal(kite, coco_mask(TRIANGLE, SQUARE))
    assert (boat.sum(), np.argwhere(spot).tolist()) == (16 * 8, [[4, 3], [5, 4]])
    assert abs(int(sun.sum()) - np.pi * 25) < 5
    assert (row.key, notes.unused_columns, codes(notes)) == ("a.jpg", {"point"}, ["unused_data"])


def test_labelme_in_any_order_and_with_an_unknown_shape(tmp_path):
    picture(tmp_path / "a.jpg")
    content = json.loads(labelme(tmp_path / "a.json", ("kite", "cuboid", SQUARE, {})).read_text())
    put(tmp_path / "a.json", json.dumps({"checked": True, **dict(reversed(content.items()))}))
    (row,), _ = read(tmp_path)
    assert 'unknown type "cuboid"' in row.rejection.detail


def test_the_image_inside_a_labelme_file_wins(tmp_path):
    picture(tmp_path / "a.jpg")
    inside = encoded(noise(0, 20, 40))
    (row,), _ = read(labelme(tmp_path / "a.json", imageData=base64.b64encode(inside).decode()))
    assert (row.key, sources.read(row.inputs.images[0]).data) == ("a.jpg", inside)


def test_exports_of_coco(tmp_path):
    for split in ("train", "valid"):
        coco_file(tmp_path / f"roboflow/{split}/_annotations.coco.json", [{}], names=["a.jpg"])
        file = coco_file(tmp_path / f"coco/{split}2017/x", [{}], names=["a.jpg"])
        put(tmp_path / f"coco/annotations/instances_{split}2017.json", file.read_text())
        file.unlink()
    assert splits(read(tmp_path / "roboflow")[0]) == {
        "train/a.jpg": "train",
        "valid/a.jpg": "valid",
    }
    assert splits(read(tmp_path / "coco")[0]) == {
        "train2017/a.jpg": "train",
        "valid2017/a.jpg": "valid",
    }
    assert (
        read(tmp_path / "coco/annotations/instances_train2017.json")[0][0].key == "train2017/a.jpg"
    )


def test_a_coco_file_of_any_name_speaks_for_its_folder(tmp_path):
    file = coco_file(tmp_path / "images/x", [{}]).rename(tmp_path / "result.json")
    put(tmp_path / "notes.json", '{"year": 2020}')
    rows, _ = read(tmp_path)
    assert (rows[0].key, boxes_of(rows[0])) == ("images/a.jpg", [("boat", 4, 2, 16, 8)])
    put(tmp_path / "older.json", file.read_text())
    with pytest.raises(UsageError, match=r"older\.json and result\.json both list"):
        read(tmp_path)


@pytest.mark.parametrize("suffix", [".xml", ".txt", ".json"])
def test_any_damage_to_a_file_gives_a_row_or_a_reject(tmp_path, suffix):
    sound = {
        ".xml": voc_xml(KITE, KITE),
        ".txt": "0 .5 .5 .2 .2\n0 .1 .1 .5 .1 .5 .5\n",
        ".json": labelme(
            tmp_path / "x", ("a", "circle", [5, 5, 7, 7], {}), ("b", None, SQUARE, {})
        ).read_text(),
    }[suffix].encode()
    (tmp_path / "x").unlink()
    draw = random.Random(0)
    put(tmp_path / "classes.txt", "kite")
    for number in range(400):
        data = bytearray(sound)
        for _ in range(draw.randrange(4) if number else 0):
            start = draw.randrange(len(data))
            data[start : start + draw.randrange(6)] = draw.choice(
                [b"", b"e999", b"-", b'"', b"<", b"\xff", b"\0", b"[]"]
            )
        put(tmp_path / f"{number:03}{suffix}", bytes(data))
        put(tmp_path / f"{number:03}.jpg", b"")
    rows, _ = read(tmp_path, annotations="masks")
    assert len(rows) == 400
    assert 50 < sum(row.rejection is not None for row in rows) < 350
    assert all(np.isfinite(box[1:]).all() for row in rows for box in boxes_of(row))


def test_yolo_as_cvat_writes_it(tmp_path):
    put(picture(tmp_path / "obj_train_data/a.jpg").with_suffix(".txt"), "0 .5 .5 1 1")
    put(tmp_path / "obj.names", "kite\n")
    (row,), notes = read(tmp_path)
    assert (row.split, boxes_of(row), notes.findings) == ("train", [("kite", 0, 0, 1, 1)], [])


def test_folders_of_classes_with_a_data_yaml_stay_classes(tmp_path):
    picture(tmp_path / "train/kite/a.jpg")
    put(tmp_path / "data.yaml", "train: train\nnames: [kite]")
    assert read(tmp_path)[0][0].label == "kite"
