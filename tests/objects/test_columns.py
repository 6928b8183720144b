"""--split-by, --keep-columns, --where and --join, on every source of objects."""

import json

import pytest

from beam_tfrec import UsageError
from tests.support.data import build, put, records, rejects
from tests.support.objects import boxes_of, codes, picture, read, voc_xml

NAMES = [f"{video}/{video}_{frame}.jpg" for video in ("north", "south") for frame in range(3)]
HALVES = "train=0.5,test=0.5"


def camera_of(name):
    return name[0]


def coco(root):
    images = [
        {"id": i, "file_name": name, "camera": camera_of(name), "lux": 10 * i, "extra": {"by": "x"}}
        for i, name in enumerate(NAMES)
    ]
    boxes = [{"image_id": i, "category_id": 1, "bbox": [4, 2, 16, 8]} for i in range(len(NAMES))]
    content = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "kite"}]}
    put(root / "coco.json", json.dumps(content))


def voc(root):
    for name in NAMES:
        text = voc_xml(("kite", (5, 3, 20, 10)))
        text = text.replace("<size>", f"<camera>{camera_of(name)}</camera><size>")
        put(root / name.replace(".jpg", ".xml"), text)


def yolo(root):
    put(root / "classes.txt", "kite")
    for name in NAMES:
        put(root / name.replace(".jpg", ".txt"), "0 0.3 0.3 0.4 0.4")


def kitti(root):
    for name in NAMES:
        put(root / name.replace(".jpg", ".txt"), "kite 0 0 0 4 2 20 10 0 0 0 0 0 0 0")


def labelme(root):
    shape = {"label": "kite", "shape_type": "rectangle", "points": [[4, 2], [20, 10]]}
    for name in NAMES:
        content = {"shapes": [shape], "camera": camera_of(name)}
        put(root / name.replace(".jpg", ".json"), json.dumps(content))


def cvat(root):
    box = '<box label="kite" xtl="4" ytl="2" xbr="20" ybr="10"/>'
    images = "".join(
        f'<image id="{i}" name="{name}" camera="{camera_of(name)}">{box}</image>'
        for i, name in enumerate(NAMES)
    )
    put(root / "annotations.xml", f"<annotations><version>1.1</version>{images}</annotations>")


def label_studio(root):
    value = {"x": 10, "y": 10, "width": 40, "height": 40, "rectanglelabels": ["kite"]}
    done = [{"result": [{"type": "rectanglelabels", "value": value}]}]
    tasks = [{"data": {"image": it, "camera": camera_of(it)}, "annotations": done} for it in NAMES]
    put(root / "project.json", json.dumps(tasks))


def table(root):
    rows = (f"{name},kite,4,2,20,10,{camera_of(name)}\n" for name in NAMES)
    put(root / "boxes.csv", "image,class,xmin,ymin,xmax,ymax,camera\n" + "".join(rows))


WITH_FIELDS = [coco, voc, labelme, cvat, label_studio, table]
SOURCES = [*WITH_FIELDS, yolo, kitti]


def drawn(root, source):
    for name in NAMES:
        picture(root / name)
    source(root)
    return root


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_has_the_columns_of_its_paths(tmp_path, source):
    rows, _ = read(drawn(tmp_path, source), split_by="folder", keep_columns="path,stem")
    assert [(row.split_by, row.meta) for row in rows] == [
        (name[:5], {"path": name, "stem": name[6:-4]}) for name in NAMES
    ]
    assert {boxes_of(row)[0][0] for row in rows} == {"kite"}
    with pytest.raises(UsageError, match=r"no column .foldr.\. Did you mean .folder"):
        read(tmp_path, split_by="foldr")[1].check_columns()


@pytest.mark.parametrize("source", WITH_FIELDS)
def test_an_images_own_fields_are_columns_or_named_as_unused(tmp_path, source):
    assert "camera" in read(drawn(tmp_path, source))[1].unused_columns
    rows, notes = read(tmp_path, split_by="camera", keep_columns="camera")
    assert [(row.split_by, row.meta["camera"]) for row in rows] == [(n[0], n[0]) for n in NAMES]
    assert "camera" not in notes.unused_columns


@pytest.mark.parametrize("source", [coco, yolo, cvat, table])
def test_a_table_is_joined_to_objects(tmp_path, out, source):
    lines = (
        f"{name[6:-4]},{name[:5]}-wind,{'test' if 'so' in name else 'train'}\n"
        for name in NAMES[1:]
    )
    joined = put(tmp_path / "more.csv", "stem,weather,split\n" + "".join(lines))
    root = drawn(tmp_path / "set", source) / ("boxes.csv" if source is table else "")
    report = build(root, out, join=joined, join_on="stem", keep_columns="weather", max_rejects=1)
    assert [(it["key"], it["reason"]) for it in rejects(report)] == [(NAMES[0], "no_partner")]
    assert report.objects == {"train": {"kite": 2}, "test": {"kite": 3}}
    assert {record["meta/weather"] for record in records(out, "test").values()} == {"south-wind"}


def test_a_joined_split_must_agree_with_the_folders(tmp_path, out):
    root = drawn(tmp_path / "set/val", voc).parent
    joined = put(tmp_path / "more.csv", "name,split\n" + "".join(f"{n[6:]},test\n" for n in NAMES))
    with pytest.raises(UsageError, match="in the split val, but the joined table has it in test"):
        build(root, out, join=joined, join_on="name")
    assert build(root, out, join=joined, join_on="name", split_column="split").splits == {"test": 6}


def test_numbers_of_coco_are_compared_and_kept_as_numbers(tmp_path, out):
    build(drawn(tmp_path / "set", coco), out, where="lux>=40", keep_columns="lux,extra.by")
    assert {
        key: (record["meta/lux"], record["meta/extra.by"]) for key, record in records(out).items()
    } == {
        NAMES[4]: (40, "x"),
        NAMES[5]: (50, "x"),
    }


@pytest.mark.parametrize("source", [coco, yolo])
def test_a_layout_makes_a_column_of_a_part_of_the_name(tmp_path, source):
    rows, _ = read(drawn(tmp_path, source), layout="**/{video}_*", split_by="video")
    assert [(row.split_by, len(boxes_of(row))) for row in rows] == [(n[:5], 1) for n in NAMES]


def test_frames_that_are_parted_give_a_finding(tmp_path):
    for video in "ab":
        for frame in range(4):
            picture(tmp_path / f"set/{video}/frame_{frame}.jpg")
    options = {"splits": HALVES, "label_column": "none", "dry_run": True}
    assert "suspect_splits" in codes(build(tmp_path / "set", tmp_path / "a", **options))
    kept = build(tmp_path / "set", tmp_path / "b", split_by="folder", **options)
    assert "suspect_splits" not in codes(kept)


@pytest.mark.parametrize(
    ("form", "label", "are_frames"),
    [
        ("video{group}_{number}.jpg", "x", True),
        ("walk{group}_mp4-{number}_jpg.rf.0a1b.jpg", "x", True),
        ("MOT-0{group}/img1/{number:06}.jpg", "", True),
        ("class{group}/{number:04}.jpg", "{group}", False),
        ("bed_frame/{group}{number}.jpg", "bed_frame", False),
        ("10{group}CANON/IMG_{number:04}.jpg", "", False),
        ("video_{group}{number}.jpg", "", False),
        ("batch_{group}/{number:06}.jpg", "", False),
        ("{group}{number:05}.jpg", "", False),
    ],
)
def test_what_looks_like_frames(tmp_path, form, label, are_frames):
    from beam_tfrec.building.input_stats.recordings import parted_recordings
    from beam_tfrec.options import Options

    lines = [f"{form},{label}".format(group=g, number=n) for g in (1, 2) for n in range(6)]
    rows, _ = read(put(tmp_path / "t.csv", "\n".join(["path,label", *lines])))
    assert bool(parted_recordings(rows, Options.parse({"splits": HALVES}))) == are_frames
    assert not parted_recordings(rows, Options.parse({}))
