"""CVAT, Label Studio, nested objects, and the corners of LabelMe, YOLO and COCO."""

import io
import json
import random
import tracemalloc

import numpy as np
import pytest
import tifffile

import beam_tfrec
from beam_tfrec import DataError, UsageError
from beam_tfrec.images import outlines
from beam_tfrec.manifest.objects import rules
from beam_tfrec.model import Annotations
from tests.objects.test_layouts import labelme, yolo
from tests.support.data import build, noise, put, records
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
)

CVAT = """<annotations><version>1.1</version>
<meta><task><labels><label><name>kite</name></label><label><name>boat</name></label></labels></task></meta>
<image id="0" name="a.jpg" subset="Validation" width="40" height="20">
  <polygon label="boat" points="4.3,2.2;20.1,3.7;9.9,15.4" z_order="1"/>
  <box label="kite" xtl="10" ytl="8" xbr="20" ybr="12" rotation="90">
  <attribute name="new">1</attribute></box>
  <ellipse label="kite" cx="30" cy="10" rx="5" ry="3"/>
  <mask label="boat" rle="1, 2, 2, 1" left="3" top="4" width="3" height="2"/>
  <tag label="sunny"/>
</image></annotations>"""


def test_cvat_shapes(tmp_path):
    picture(tmp_path / "images/Validation/a.jpg")
    put(tmp_path / "annotations.xml", CVAT)
    (row,), notes = read(tmp_path, annotations="masks")
    assert (row.key, row.split, row.label) == ("images/Validation/a.jpg", "validation", "sunny")
    assert boxes_of(row)[:3] == [
        ("kite", 13, 5, 4, 10),
        ("kite", 25, 7, 10, 6),
        ("boat", 3, 4, 3, 2),
    ]
    *_, mask, polygon = (drawn_mask(it.outlines, (20, 40)) for it in row.inputs.annotations.objects)
    assert np.argwhere(mask).tolist() == [[4, 4], [4, 5], [5, 5]]
    assert np.array_equal(polygon, coco_mask(TRIANGLE))
    assert (notes.class_lists, notes.unused_columns) == ({0: ["kite", "boat"]}, {"new"})
    assert codes(read(tmp_path)[1]) == ["unused_data"]


def test_cvat_tracks_are_refused(tmp_path):
    file = put(
        tmp_path / "a.xml", '<annotations><version>1.1</version>\n<track id="0"/></annotations>'
    )
    with pytest.raises(UsageError, match=r"a\.xml:2: these are the tracks of a video"):
        read(file)


def tasks(*annotations):
    return json.dumps([{"data": {"image": "a.jpg"}, "annotations": list(annotations)}])


SIZE = {"original_width": 40, "original_height": 20}
TURNED = {"x": 50, "y": 10, "width": 25, "height": 20, "rotation": 90, "rectanglelabels": ["kite"]}
POLYGON = {"points": [[10, 10], [50, 10], [50, 50]], "polygonlabels": ["boat"]}
SHAPES = [
    {"type": "rectanglelabels", "value": TURNED, **SIZE},
    {"type": "polygonlabels", "value": POLYGON},
    {"type": "rectangle", "id": "r", "value": {"x": 0, "y": 0, "width": 50, "height": 50}},
    {"type": "labels", "id": "r", "value": {"labels": ["sun"]}},
]


def test_label_studio_shapes(tmp_path):
    picture(tmp_path / "a.jpg")
    cancelled = {"result": [], "was_cancelled": True}
    (row,), _ = read(put(tmp_path / "p.json", tasks(cancelled, {"result": SHAPES})))
    assert boxes_of(row) == [
        ("kite", 0.4, 0.1, 0.1, 0.5),
        ("boat", 0.1, 0.1, 0.4, 0.4),
        ("sun", 0, 0, 0.5, 0.5),
    ]
    (row,), _ = read(put(tmp_path / "p.json", tasks({"result": SHAPES}, {"result": []})))
    assert "has 2 annotations" in row.rejection.detail
    with pytest.raises(UsageError, match='"brushlabels" cannot be stored'):
        read(put(tmp_path / "p.json", tasks({"result": [{"type": "brushlabels"}]})))


NESTED = '{"file_name": "a.jpg", "objects": {"bbox": [[20, 10, 40, 20]], "category": [1]}}'
CREATE_ML = '[{"image": "a.jpg", "annotations": [{"label": "x", "coordinates": '
CREATE_ML += '{"x": 12, "y": 6, "width": 16, "height": 8}}]}]'


@pytest.mark.parametrize(
    ("name", "sound"),
    [
        ("a.xml", CVAT),
        ("a.json", tasks({"result": SHAPES})),
        ("a.jsonl", NESTED),
        ("b.json", CREATE_ML),
    ],
)
def test_any_damage_gives_a_row_a_reject_or_a_refusal(tmp_path, name, sound):
    picture(tmp_path / "a.jpg")
    rng, read_whole = random.Random(0), 0
    for _ in range(300):
        data = bytearray(sound.encode())
        for _ in range(rng.randint(1, 2)):
            start = rng.randrange(len(data))
            data[start : start + rng.randrange(3)] = rng.choice(
                [b"", b"e999", b"-", b'"', b"9", b"[]", b"null"]
            )
        try:
            rows, _ = read(put(tmp_path / name, bytes(data)), annotations="masks")
        except UsageError:
            continue
        sound_rows = [it for it in rows if it.inputs.annotations and not it.rejection]
        assert all(np.isfinite(box[1:]).all() for row in sound_rows for box in boxes_of(row))
        read_whole += bool(sound_rows)
    assert read_whole > 10


def test_nested_boxes_that_pass_the_edge_were_not_meant_so(tmp_path, out):
    picture(tmp_path / "set/a.jpg")
    put(tmp_path / "set/metadata.jsonl", NESTED)
    with pytest.raises(DataError, match="--box-format xyxy"):
        build(tmp_path / "set", out)
    build(tmp_path / "set", out, box_format="xyxy", box_columns="objects")
    assert records(out)["a.jpg"]["boxes"].tolist() == [[0.5, 0.5, 1, 1]]


@pytest.mark.parametrize("has_list", [False, True])
def test_labelme_paints_its_two_special_classes(tmp_path, out, has_list):
    picture(tmp_path / "set/a.jpg")
    labelme(
        tmp_path / "set/a.json",
        ("kite", "rectangle", [4, 2, 20, 10], {}),
        ("_background_", "rectangle", [8, 4, 12, 8], {}),
        ("__ignore__", "rectangle", [30, 0, 40, 10], {}),
    )
    listed = put(tmp_path / "labels.txt", "__ignore__\n_background_\nboat\nkite\n")
    report = build(
        tmp_path / "set", out, annotations="boxes,semantic", classes=listed if has_list else None
    )
    kite, expected = 1 + has_list, np.zeros((20, 40, 1))
    expected[2:10, 4:20], expected[4:8, 8:12], expected[:10, 30:] = kite, 0, 255
    record = records(out)["a.jpg"]
    assert (record["mask"] == expected).all() and record["box_labels"].tolist() == [kite]
    assert (report.objects, report.findings) == ({"train": {"kite": 1}}, [])


def test_an_oriented_box_may_have_a_corner_outside(tmp_path, out):
    label = "0 -0.03 0.5 0.2 0.1 0.5 0.5 0.2 0.9"
    build(yolo(tmp_path / "set", "train: images/train\nnc: 1", {"train/a": label}), out)
    assert np.allclose(records(out)["images/train/a.jpg"]["boxes"], [[0.1, 0, 0.9, 0.5]])


def test_the_bands_of_a_multispectral_export_are_pages(tmp_path, out):
    bands = noise(0, 20, 40, 10)
    with tifffile.TiffWriter(buffer := io.BytesIO()) as file:
        for band in np.moveaxis(bands, 2, 0):
            file.write(band, metadata=None)
    put(tmp_path / "set/images/a.tiff", buffer.getvalue())
    put(tmp_path / "set/labels/a.txt", "0 .5 .5 1 1")
    put(tmp_path / "set/data.yaml", "train: images\nnc: 1\nchannels: 10")
    with pytest.raises(DataError, match=r"10 bands.*--channels keep"):
        build(tmp_path / "set", out)
    build(tmp_path / "set", out, channels="keep")
    assert (records(out)["images/a.tiff"]["image"] == bands).all()


def test_replace_prefix_serves_every_format(tmp_path):
    for name in ("images", "others"):
        picture(tmp_path / name / "a.jpg")
    put(tmp_path / "labels/a.txt", "0 .5 .5 1 1")
    put(tmp_path / "train.txt", "/far/a.jpg")
    coco = coco_file(tmp_path / "x/coco.json", [{}], names=["a.jpg"]).read_text()
    files = [
        put(tmp_path / "coco.json", coco.replace("a.jpg", "/far/a.jpg")),
        put(tmp_path / "data.yaml", "train: train.txt\nnc: 1"),
        put(tmp_path / "cvat.xml", CVAT.replace("a.jpg", "/far/a.jpg")),
        put(tmp_path / "studio.json", tasks({"result": SHAPES}).replace("a.jpg", "/far/a.jpg")),
        labelme(tmp_path / "b.json", imagePath="/far/a.jpg"),
    ]
    for file in files:
        (row,), _ = read(file, replace_prefix="/far=images")
        assert row.path == f"{tmp_path}/images/a.jpg", file


def test_a_lone_coco_file_has_the_split_of_its_name(tmp_path, out):
    file = coco_file(tmp_path / "set/instances_val2017.json", [{}])
    build(file, out)
    assert list(beam_tfrec.open_dataset(out).splits) == ["val"]
    assert {row.split for row in read(file, splits="a=0.5,b=0.5")[0]} == {None}


def test_a_panoptic_file_is_no_set_of_empty_images(tmp_path):
    content = json.loads(coco_file(tmp_path / "p.json", []).read_text())
    content["annotations"] = [{"image_id": 0, "file_name": "a.png", "segments_info": []}]
    with pytest.raises(UsageError, match="this is a panoptic file"):
        read(put(tmp_path / "p.json", json.dumps(content)))


def cvat(*images):
    """Each is a subset, and the shapes of its a.jpg."""
    listed = (
        f'<image id="{place}" name="a.jpg" subset="{name}" width="40" height="20">{shapes}</image>'
        for place, (name, shapes) in enumerate(images)
    )
    return f"<annotations><version>1.1</version>{''.join(listed)}</annotations>"


def cvat_box(label, group=0):
    return f'<box label="{label}" xtl="2" ytl="1" xbr="30" ybr="18" group_id="{group}"/>'


def test_a_cvat_group_is_one_object(tmp_path):
    picture(tmp_path / "a.jpg")
    shapes = "".join(
        f'<polygon label="car" points="{",".join(map(str, corners))}" group_id="1"/>'
        for corners in (TRIANGLE, SQUARE)
    )
    shapes += cvat_box("car", 1) + cvat_box("driver", 1) + cvat_box("car") + cvat_box("car")
    (row,), _ = read(put(tmp_path / "x.xml", cvat(("", shapes))), annotations="masks")
    assert boxes_of(row) == [
        ("car", 2, 1, 33, 17),
        *((name, 2, 1, 28, 17) for name in ("driver", "car", "car")),
    ]
    mask = drawn_mask(row.inputs.annotations.objects[0].outlines, (20, 40))
    assert np.array_equal(mask, coco_mask(TRIANGLE, SQUARE))


@pytest.mark.parametrize("given", ["", "annotations.xml"])
def test_two_subsets_of_a_cvat_project_may_share_a_name(tmp_path, given):
    picture(tmp_path / "images/Train/a.jpg"), picture(tmp_path / "images/Test/a.jpg")
    put(tmp_path / "annotations.xml", cvat(("Train", cvat_box("kite")), ("Test", cvat_box("boat"))))
    assert [(row.key, row.split, boxes_of(row)[0][0]) for row in read(tmp_path / given)[0]] == [
        ("images/Train/a.jpg", "train", "kite"),
        ("images/Test/a.jpg", "test", "boat"),
    ]


def test_a_patch_has_the_runs_of_the_whole_mask():
    rng = np.random.default_rng(0)
    for _ in range(300):
        top, left = rng.integers(0, 3, 2)
        patch = rng.random((rng.integers(1, 5 - top), rng.integers(1, 6 - left))) < 0.7
        whole = np.zeros((4, 5), bool)
        whole[top : top + patch.shape[0], left : left + patch.shape[1]] = patch
        found = rules.outline_of_patch(patch, top, left, Annotations("", 4, 5, []))
        assert found == outlines.runs_of(whole)


def test_a_small_mask_takes_no_memory_for_its_large_image(tmp_path):
    mask = '<mask label="kite" rle="0, 16" left="10" top="10" width="4" height="4"/>'
    text = cvat(("", mask)).replace('width="40" height="20"', 'width="6000" height="7000"')
    tracemalloc.start()
    (row,), _ = read(put(tmp_path / "x.xml", text), annotations="masks")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert boxes_of(row) == [("kite", 10, 10, 4, 4)] and peak < 6000 * 7000 / 2


def test_label_studios_questions_stay_apart(tmp_path):
    def task(image, **answers):
        result = [
            {"type": "choices", "from_name": question, "value": {"choices": [answer]}}
            for question, answer in answers.items()
        ]
        return {"data": {"image": image}, "annotations": [{"result": result}]}

    listed = [task("a.jpg", wet="Yes", dark="No"), task("b.jpg", wet="No", dark="Yes")]
    file = put(tmp_path / "p.json", json.dumps(listed))
    for options in ({}, {"multi_label": True}):
        with pytest.raises(UsageError, match='several questions: "wet", "dark"'):
            read(file, **options)
    assert [row.label for row in read(file, label_column="dark")[0]] == ["No", "Yes"]
    assert [row.label for row in read(file, ignore_columns="dark")[0]] == ["Yes", "No"]
    with pytest.raises(UsageError, match='Did you mean "dark"'):
        read(file, label_column="darc")[1].check_columns()
    put(file, json.dumps([task("a.jpg", wet="Yes"), task("b.jpg", dark="Yes")]))
    with pytest.raises(UsageError, match="several questions"):
        read(file)
