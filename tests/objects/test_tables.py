"""Tables with a row for each box, or for each run of pixels."""

import json

import numpy as np
import pytest

from beam_tfrec.building.rejects import RejectLine, describe
from beam_tfrec.errors import DataError, UsageError
from tests.support.data import build, digests, noise, put, records, rejects
from tests.support.objects import boxes_of, codes, picture, read

PIXELS, FRACTIONS = ("kite", 4, 2, 16, 8), ("kite", 0.1, 0.1, 0.4, 0.4)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,40,20,kite,4,2,20,10", {}, PIXELS),
        ("image;name;X Min;Y Min;X Max;Y Max\na.jpg;kite;0,1;0,1;0,5;0,5", {}, FRACTIONS),
        ("a.jpg,4,2,20,10,kite\nb.jpg,,,,,", {}, PIXELS),
        ("ImageID,Source,LabelName,XMin,XMax,YMin,YMax\na,x,kite,0.1,0.5,0.1,0.5", {}, FRACTIONS),
        ("TRAINING,a.jpg,kite,0.1,0.1,,,0.5,0.5,,", {}, FRACTIONS),
        ("a.jpg,kite,0.1,0.1,0.5,0.1,0.5,0.5,0.1,0.5", {}, FRACTIONS),
        (
            "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\nkite,4,2,16,8,a.jpg",
            {},
            PIXELS,
        ),
        ("path,label,x_center,y_center,width,height\na.jpg,kite,.3,.3,.4,.4", {}, FRACTIONS),
        ("path,label,x,y,width,height\na.jpg,kite,4,2,16,8", {"box_format": "xywh"}, PIXELS),
        ("path,label,a,b,c,d\na.jpg,kite,2,4,10,20", {"box_columns": "b,a,d,c"}, PIXELS),
        ('path,label,bbox\na.jpg,kite,"[4.0, 2.0, 16.0, 8.0]"', {"box_format": "xywh"}, PIXELS),
        (
            '{"path": "a.jpg", "label": "kite", "bbox": [4, 2, 20, 10]}',
            {"box_format": "xyxy"},
            PIXELS,
        ),
    ],
)
def test_the_forms_of_a_box_table(tmp_path, text, options, expected):
    rows, notes = read(put(tmp_path / "m", text), **options)
    assert (rows[0].key, rows[0].label, boxes_of(rows[0])) == ("a.jpg", None, [expected])
    assert rows[0].inputs.annotations.is_relative == (expected is FRACTIONS)
    assert not any(row.rejection for row in rows) and not notes.findings


@pytest.mark.parametrize(("size", "stated"), [("40,20", 40), ("16,8", 0)])
def test_width_and_height_may_be_the_boxs(tmp_path, size, stated):
    text = f"path,label,xmin,ymin,xmax,ymax,width,height\na.jpg,kite,4,2,20,10,{size}"
    (row,), _ = read(put(tmp_path / "m", text))
    assert (boxes_of(row), row.inputs.annotations.width) == ([PIXELS], stated)


def test_vertex_ais_json_lines(tmp_path):
    boxes = [{"displayName": "kite", "xMax": 0.5, "yMin": "0.25", "yMax": 1}] * 2
    use = {"dataItemResourceLabels": {"aiplatform.googleapis.com/ml_use": "test"}}
    lines = [
        {"imageGcsUri": "b.jpg", "boundingBoxAnnotations": []},
        {"imageGcsUri": "a.jpg", "boundingBoxAnnotations": boxes, **use},
    ]
    rows, notes = read(put(tmp_path / "m", "".join(f"{json.dumps(it)}\n" for it in lines)))
    kite = ("a.jpg", "test", [("kite", 0, 0.25, 0.5, 0.75)])
    assert [(it.key, it.split, boxes_of(it)) for it in rows] == [("b.jpg", None, []), kite, kite]
    assert rows[1].inputs.annotations.is_relative and not notes.findings


def test_box_columns_that_are_kept_or_unclear(tmp_path):
    table = put(tmp_path / "m", "path,label,x,y,w,h\na.jpg,kite,4,2,16,8")
    with pytest.raises(UsageError, match="--box-format xywh"):
        read(table)
    for options in ({"keep_columns": "x,y,w,h"}, {"box_columns": "none"}):
        assert read(table, **options)[0][0].label == "kite"
    corners = put(tmp_path / "m", "path,label,x1,y1,x2,y2\na.jpg,kite,4,2,20,10")
    assert not read(corners, annotations="none")[1].findings


@pytest.mark.parametrize(
    "bad",
    ["kite,4,2,,10", "kite,4,2,x,10", ",4,2,20,10", 'kite,"1,200",2,1300,10', "kite,.1,.1,.5,.5"],
)
def test_a_bad_box_is_a_reject_with_its_line(tmp_path, bad):
    rows, _ = read(
        put(tmp_path / "m", f"path,label,x1,y1,x2,y2\na.jpg,kite,4,2,20,10\nb.jpg,{bad}")
    )
    assert rows[1].rejection.reason == "bad_annotation" and "line 3" in rows[1].rejection.detail


def test_the_rows_of_an_image_meet_in_any_order(tmp_path, out):
    lines = ["a.jpg,boat,20,10,40,20", "b.jpg,kite,0,0,10,10", "c.jpg,,,,,", "a.jpg,kite,4,2,20,10"]
    for name in "abc":
        picture(tmp_path / f"{name}.jpg")
    header = "filename,class,xmin,ymin,xmax,ymax"
    report = build(put(tmp_path / "m.csv", "\n".join([header, *lines, lines[0]])), out)
    assert (report.rows, report.written, report.duplicates, report.records) == (5, 4, 1, 3)
    assert (report.objects, codes(report)) == ({"train": {"boat": 1, "kite": 2}}, [])
    stored = records(out)
    assert np.allclose(stored["a.jpg"]["boxes"], [[0.1, 0.1, 0.5, 0.5], [0.5, 0.5, 1, 1]])
    assert stored["a.jpg"]["box_labels"].tolist() == [2, 1]
    assert stored["c.jpg"]["boxes"].shape == (0, 4) and "label" not in stored["c.jpg"]
    build(put(tmp_path / "m.csv", "\n".join([header, *lines[::-1]])), tmp_path / "again")
    assert digests(out) == digests(tmp_path / "again")


def test_open_images_takes_its_names_from_a_second_table(tmp_path, out):
    picture(tmp_path / "00ab.jpg")
    table = "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\n00ab,/m/01,0.1,0.5,0.2,0.6,-1"
    names = put(tmp_path / "names.csv", "/m/01,Kite\n/m/02,Boat")
    joining = {"join": names, "join_on": "LabelName=1", "label_column": "names.2"}
    assert build(put(tmp_path / "m.csv", table), out, **joining).objects == {"train": {"Kite": 1}}
    assert np.allclose(records(out)["00ab.jpg"]["boxes"], [[0.2, 0.1, 0.6, 0.5]])


@pytest.mark.parametrize(("order", "layout"), [("columns", "F"), ("rows", "C")])
def test_kaggle_run_lengths(tmp_path, out, order, layout):
    for name in "abcd":
        put(tmp_path / f"{name}.jpg", noise(0, 12, 16))
    text = "ImageId,ClassId,EncodedPixels\na.jpg,1,1 3 13 3\nb.jpg,1,\n"
    text += "c.jpg,1,190 9\nd.jpg,1,9 3 2 3\na.jpg,4,50 4"
    report = build(
        put(tmp_path / "m.csv", text),
        out,
        rle_column="EncodedPixels",
        rle_order=order,
        max_rejects=2,
    )
    expected = np.zeros(12 * 16, int)
    expected[0:3], expected[12:15], expected[49:53] = 1, 1, 4
    stored = records(out)
    assert np.array_equal(
        stored["a.jpg"]["mask"][:, :, 0], expected.reshape((12, 16), order=layout)
    )
    assert not stored["b.jpg"]["mask"].any() and "boxes" not in stored["b.jpg"]
    details = {it["key"]: it["detail"] for it in rejects(report)}
    assert "past the end" in details["c.jpg"] and "go backwards" in details["d.jpg"]


def test_run_lengths_as_instances(tmp_path, out):
    put(tmp_path / "a.jpg", noise(0, 10, 10))
    table = put(tmp_path / "m.csv", "ImageId,EncodedPixels\na.jpg,12 3 22 1")
    with pytest.raises(UsageError, match="--rle-column EncodedPixels"):
        read(table, mask_column="EncodedPixels")
    with pytest.raises(UsageError, match="--rle-order"):
        read(table, rle_column="EncodedPixels")
    build(table, out, rle_column="EncodedPixels", rle_order="columns", annotations="masks")
    assert np.allclose(records(out)["a.jpg"]["boxes"], [[0.1, 0.1, 0.4, 0.3]])


def test_masks_of_colours_and_the_lines_to_paste(tmp_path, out):
    put(tmp_path / "a.png", noise(0, 12, 16))
    put(
        tmp_path / "mask.png", np.repeat(np.uint8([[[255, 0, 255]] * 16, [[255, 0, 0]] * 16]), 6, 0)
    )
    table = put(tmp_path / "m.csv", "image,mask\na.png,mask.png")
    with pytest.raises(DataError, match="--mask-colors:\n255 0 0\n255 0 255\n"):
        build(table, out, mask_column="mask")
    for text, top in (
        ("255 0 0\n255 0 255 sky", 1),
        ("name,r,g,b\nsky,255,0,255\nroad,255,0,0", 0),
    ):
        build(table, out, mask_column="mask", mask_colors=put(tmp_path / "colors.txt", text))
        assert records(out)["a.png"]["mask"][[0, -1], 0, 0].tolist() == [top, 1 - top]
    with pytest.raises(DataError, match=r"lacks\.\nAdd them:\n255 0 255\n"):
        build(table, out, mask_column="mask", mask_colors=put(tmp_path / "colors.txt", "255 0 0"))


def test_masks_of_different_colours_get_one_list_to_paste(tmp_path, out):
    for name, color in (("a", [200, 0, 0]), ("b", [0, 90, 0])):
        put(tmp_path / f"{name}.png", noise(0, 1, 2))
        put(tmp_path / f"{name}-m.png", np.uint8([[color, [0, 0, 9]]]))
    table = put(tmp_path / "m.csv", "image,mask\na.png,a-m.png\nb.png,b-m.png")
    with pytest.raises(DataError) as refusal:
        build(table, out, mask_column="mask")
    _, pasted = str(refusal.value).partition("\nAll rejects")[0].split("--mask-colors:\n")
    assert pasted == "0 0 9\n0 90 0\n200 0 0"
    report = build(table, out, mask_column="mask", mask_colors=put(tmp_path / "c.txt", pasted))
    assert report.written == 2


@pytest.mark.parametrize("end", ["1", "x"])
def test_numbers_that_run_together_are_not_taken_for_colours(end):
    """A pattern that could divide them into colours would try every way to do so."""
    numbers = "1 1 " + "111 1 " * 40 + end
    line = RejectLine("k", None, None, "unknown_label", f"a. b:\n{numbers}", None)
    assert describe([line]) == f"\n  k: a. b:\\n{numbers}"


def test_merged_columns_are_in_the_order_of_the_boxes(tmp_path, out):
    put(tmp_path / "a.png", noise(0, 20, 20))
    lines = [f"a.png,{left},1,{left + 2},5,cat,{score}" for left, score in ((9, 1), (1, 7), (5, 3))]
    table = put(tmp_path / "m.csv", "\n".join(["path,xmin,ymin,xmax,ymax,label,score", *lines]))
    build(table, out, keep_columns="score:int", duplicates="merge")
    (record,) = records(out).values()
    assert (record["boxes"][:, 1] * 20).round().tolist() == [1, 5, 9]
    assert record["meta/score"].tolist() == [7, 3, 1]
