"""Datasets of objects: what is stored, their ids, and reading them."""

import json

import apache_beam as beam
import numpy as np
import pytest
from PIL import Image

import beam_tfrec
from beam_tfrec.errors import DataError, UsageError
from beam_tfrec.fields.reading import RecordReader
from beam_tfrec.fields.stored import Malformed
from beam_tfrec.model import Schema
from beam_tfrec.records import example
from beam_tfrec.transforms import BuildExamples, DecodeImages, ReadManifest
from tests.support import objects, pipelines
from tests.support.data import (
    build,
    current,
    encoded,
    noise,
    put,
    records,
    rejects,
    shards,
    validate,
    write_csv,
)
from tests.support.objects import SQUARE, TRIANGLE, coco_file, coco_mask, codes, picture, voc_xml

KIND = "outlined objects"


def features_of(out):
    parsed = (example.parse(it) for shard in shards(out) for it in beam_tfrec.read_records(shard))
    return {it["key"][0].decode(): it for it in parsed}


def test_every_kind_of_coco_annotation(dataset_of):
    out = dataset_of(KIND)
    first, empty = (records(out)[key] for key in ("a.jpg", "b.jpg"))
    crowd = np.zeros((20, 40), np.uint8)
    crowd[2:5, 1] = 1
    expected = [coco_mask(TRIANGLE, SQUARE), objects.blob(), crowd]
    assert np.array_equal(first["box_masks"], expected)
    assert features_of(out)["a.jpg"]["image/object/area"] == [it.sum() for it in expected]
    painted = np.select([it > 0 for it in expected[::-1]], [7, 1, 7])
    assert np.array_equal(first["mask"][:, :, 0], painted)
    points = [[[0.25, 0.25, 2], [0, 0, 0]], [[0.2, 0.9, 1], [0.4, 0.8, 2]], [[0, 0, 0]] * 2]
    assert np.allclose(first["box_keypoints"], points)
    assert (empty["box_masks"].shape, empty["box_keypoints"].shape) == ((0, 20, 40), (0, 2, 3))
    assert beam_tfrec.open_dataset(out).categories == {1: "kite", 7: "boat"}
    assert validate(out, deep=True, compare_sources=9).ok


def test_what_is_not_stored_is_named(tmp_path, out):
    manifest = objects.coco_of_every_kind(tmp_path)
    report = build(manifest, out)
    assert (codes(report), report.unused_columns) == (
        ["unused_data"] * 2,
        ["keypoints", "segmentation"],
    )
    report = build(manifest, out, annotations="masks,keypoints")
    assert (report.decoded, codes(report)) == (2, ["options_changed"])
    assert build(manifest, out, annotations="masks,keypoints").status == "unchanged"
    with pytest.raises(UsageError, match="no outlines"):
        build(coco_file(tmp_path / "boxes.json", [{}]), out, annotations="masks")


def test_a_damaged_outline_rejects_its_image(tmp_path, out):
    listed = [
        {"segmentation": {"size": [20, 40], "counts": [5, 5]}},
        {"segmentation": [[1] * 7], "image_id": 1},
    ]
    listed.append({"segmentation": [SQUARE], "image_id": 2, "bbox": None})
    manifest = coco_file(tmp_path / "m.json", listed, names=["a.jpg", "b.jpg", "c.jpg"])
    report = build(manifest, out, annotations="masks", max_rejects=2)
    assert [it["reason"] for it in rejects(report)] == ["bad_annotation"] * 2
    assert np.allclose(records(out)["c.jpg"]["boxes"], [[0.25, 0.625, 0.75, 0.875]])


@pytest.mark.parametrize(
    ("feature", "change"),
    [
        ("image/object/is_crowd", lambda it: it[1:]),
        ("image/object/mask", lambda it: it[1:]),
        ("image/object/mask", lambda it: [encoded(noise(0, 40, 20, 1)), *it[1:]]),
        ("image/object/keypoint/x", lambda it: it[1:]),
        ("image/object/keypoint/y", lambda it: [1.5, *it[1:]]),
        ("image/object/bbox/xmin", lambda it: [1.0, *it[1:]]),
    ],
)
def test_validation_holds_objects_together(dataset_of, feature, change):
    features, reader = features_of(dataset_of(KIND))["a.jpg"], RecordReader(Schema())
    reader.check(features, deep=False)
    with pytest.raises(Malformed):
        reader.check(features | {feature: change(features[feature])}, deep=False)


def test_batches_are_padded_and_follow_the_fit(tf, dataset_of):
    split = beam_tfrec.open_dataset(dataset_of(KIND)).split("train")
    (batch,) = split.to_tf(batch_size=2, ragged=False).as_numpy_iterator()
    assert sorted(batch["box_labels"].tolist()) == [[-1, -1, -1], [7, 1, 7]]
    assert (batch["box_masks"].shape, batch["box_keypoints"].shape) == (
        (2, 3, 20, 40),
        (2, 3, 2, 3),
    )
    fitted = split.to_tf(batch_size=2, ragged=False, fit="center_crop", size=(20, 28))
    (batch,) = fitted.as_numpy_iterator()
    index = batch["key"].tolist().index(b"a.jpg")
    assert np.array_equal(
        batch["box_masks"][index], split.lookup("a.jpg")["box_masks"][:2, :, 6:34]
    )
    assert np.allclose(batch["box_keypoints"][index, 1], [[0, 0, 0], [0.4, 26 / 28, 2]])


def test_a_transform_sees_and_changes_objects(tmp_path, out):
    def only_kites_mirrored(row):
        names = ("boxes", "box_labels", "box_masks")
        boxes, labels, masks = (row[name][row["box_labels"] == 1] for name in names)
        boxes = np.stack([boxes[:, 0], 1 - boxes[:, 3], boxes[:, 2], 1 - boxes[:, 1]], axis=1)
        return dict(
            zip(names, (boxes, labels, masks[:, :, ::-1]), strict=True), image=row["image"][:, ::-1]
        )

    manifest = objects.coco_of_every_kind(tmp_path)
    report = build(manifest, out, annotations="masks", transform=only_kites_mirrored)
    assert report.objects == {"train": {"kite": 1}}
    assert np.array_equal(records(out)["a.jpg"]["box_masks"], [objects.blob()[:, ::-1]])
    assert features_of(out)["a.jpg"]["image/object/class/text"] == [b"kite"]
    with pytest.raises(DataError, match="a mask for each box"):
        build(manifest, out, annotations="masks", transform=lambda row: row["image"][:9])


def test_manifests_share_ids_and_later_versions_keep_them(tmp_path, out):
    picture(tmp_path / "yolo/images/a.jpg")
    put(tmp_path / "yolo/labels/a.txt", "1 .5 .5 1 1")
    yaml = put(tmp_path / "yolo/data.yaml", "train: images\nnames: [zebra, kite]")
    xml = picture(tmp_path / "voc/b.jpg").with_suffix(".xml")
    put(xml, voc_xml(("kite", (1, 1, 9, 9), "<difficult>1</difficult>"), ("boat", (1, 1, 9, 9))))
    build([yaml, xml.parent], out)
    assert beam_tfrec.open_dataset(out).categories == {1: "zebra", 2: "kite", 3: "boat"}
    stored = {
        key: (it["box_labels"].tolist(), it["box_difficult"].tolist())
        for key, it in records(out).items()
    }
    assert stored == {"yolo/images/a.jpg": ([2], [0]), "voc/b.jpg": ([2, 3], [1, 0])}

    put(yaml, "train: images\nnames: [ant, boat]")
    assert build([yaml, xml.parent], out).decoded == 1
    assert beam_tfrec.open_dataset(out).categories == {1: "zebra", 2: "kite", 3: "boat", 4: "ant"}
    assert records(out)["yolo/images/a.jpg"]["box_labels"].tolist() == [3]
    with pytest.raises(DataError, match='"kite" would get id 1, but it has id 2 in the published'):
        build(coco_file(tmp_path / "m.json", [{}]), out)


def test_classes_orders_named_objects(tmp_path, out):
    for name in ("kite", "Boat"):
        put(picture(tmp_path / f"in/{name}.jpg").with_suffix(".xml"), voc_xml((name, (1, 1, 9, 9))))
    report = build(
        tmp_path / "in", out, classes=put(tmp_path / "c.txt", "boat\nkite"), max_rejects=1
    )
    assert 'Did you mean "boat"?' in rejects(report)[0]["detail"]
    (record,) = records(out).values()
    assert record["box_labels"].tolist() == [2] and "label" not in record


def test_voc_class_masks_have_lists_of_their_own(tmp_path, out):
    root, mask = tmp_path / "voc", Image.fromarray(np.full((20, 40), 15, np.uint8))
    mask.putpalette(noise(0, 16, 16).tobytes())
    picture(root / "JPEGImages/a.jpg")
    put(root / "SegmentationClass/a.png", encoded(mask))
    put(root / "ImageSets/Segmentation/val.txt", "a")
    build(root, tmp_path / "bare")
    assert (records(tmp_path / "bare", "val")["JPEGImages/a.jpg"]["mask"] == 15).all()
    put(root / "ImageSets/Main/train.txt", "a")
    put(root / "Annotations/a.xml", voc_xml(("person", (1, 1, 9, 9))))
    assert not build(root, out, annotations="boxes,semantic").findings
    record = records(out, "val")["JPEGImages/a.jpg"]
    assert (record["mask"] == 15).all() and len(record["boxes"]) == 1


def test_the_transforms_of_a_pipeline_join_and_number_objects(tmp_path):
    picture(tmp_path / "a.jpg")
    table = put(
        tmp_path / "m.csv", "path,label,x1,y1,x2,y2\na.jpg,kite,4,2,20,10\na.jpg,boat,5,5,9,9"
    )
    with pipelines.pipeline() as p:
        decoded = p | ReadManifest(table) | DecodeImages()
        _ = decoded | BuildExamples() | beam.Map(lambda it: put(tmp_path / "one", it).name)
    assert example.parse((tmp_path / "one").read_bytes())["image/object/class/label"] == [2, 1]


def test_model_garden_gets_numbers_for_ids_and_a_label_map(tf, tmp_path, out):
    categories = (('a "boat"', 1), ("kite", 0))
    content = json.loads(
        coco_file(tmp_path / "m.json", [{"image_id": "north"}], categories).read_text()
    )
    content["images"][0]["id"] = "north"
    report = build(put(tmp_path / "m.json", json.dumps(content)), out, schema="model-garden")
    ids = {
        key: tf.strings.to_number(it["image/source_id"][0], tf.int64)
        for key, it in features_of(out).items()
    }
    assert ids["b.jpg"] == 1 and ids["a.jpg"] > 1
    assert codes(report) == ["background_class"]
    assert (
        current(out) / "meta/label_map.pbtxt"
    ).read_text() == 'item {\n  id: 1\n  name: "a \\042boat\\042"\n}\n'


def test_boxes_that_a_transform_adds_get_numbers_for_ids(tmp_path, out):
    picture(tmp_path / "in/a.jpg")
    boxed = {"boxes": [[0, 0, 1, 1]], "box_labels": [1]}
    build(tmp_path / "in", out, schema="model-garden", transform=lambda row: row | boxed)
    assert features_of(out)["a.jpg"]["image/source_id"][0].isdigit()


def test_a_jpeg_stays_a_jpeg_for_model_garden(tmp_path, out):
    exif, photo = Image.Exif(), Image.fromarray(noise(0, 16, 24))
    exif[0x0112] = 6
    put(tmp_path / "turned.jpg", encoded(photo, "JPEG", exif=exif))
    put(tmp_path / "cmyk.jpg", encoded(photo.convert("CMYK"), "JPEG"))
    put(tmp_path / "c.png", encoded(photo))
    rows = [{"path": name, "label": 1} for name in ("turned.jpg", "cmyk.jpg", "c.png")]
    assert not build(write_csv(tmp_path / "m.csv", rows[:2]), out, schema="model-garden").findings
    report = build(write_csv(tmp_path / "m.csv", rows), out, schema="model-garden")
    formats = {key: it["image/encoded"][0][:2] for key, it in features_of(out).items()}
    assert formats == {"turned.jpg": b"\xff\xd8", "cmyk.jpg": b"\xff\xd8", "c.png": b"\x89P"}
    (finding,) = report.findings
    assert (finding.code, finding.count) == (
        "not_jpeg",
        1,
    ) and "decode_jpeg_only" in finding.message
