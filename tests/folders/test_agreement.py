"""Names find their images by one rule, content comes before names, and two sources must agree."""

import json
import random

import pytest

import beam_tfrec
from beam_tfrec.manifest import label_map
from tests.folders.test_read_unaided import CLASSES, CVAT, IN_FRACTIONS, KITE, XML, YOLO
from tests.support.data import build, put
from tests.support.objects import coco_file, codes, read, voc_xml
from tests.support.trees import commands_in, described, draw, read_as, refusal

# How the labels spell a stem, and how the image does.
SPELLINGS = [
    ("7", "007"),
    ("img_007", "img_7"),
    ("3fa9c2d1-a1", "a1"),
    ("a1", "3fa9c2d1-a1"),
    ("my%20kite1", "my kite1"),
    ("3fa9c2d1-my_kite1", "my kite1"),
    ("my kite1", "my_kite1"),
]


def formats(stem):
    """The files of each, and what they say of the image."""
    image = {"id": 1, "file_name": f"/far/{stem}.jpg"}
    box = {"image_id": 1, "category_id": 1, "bbox": [4, 2, 16, 8]}
    coco = {"images": [image], "annotations": [box], "categories": [{"id": 1, "name": "kite"}]}
    yield {"t.csv": f"image,label\n{stem}.jpg,x"}, "x"
    yield {"c.json": json.dumps(coco)}, KITE
    yield (
        {
            "a.xml": CVAT.replace("a.jpg", f"{stem}.jpg").split('<image id="1"')[0]
            + "</annotations>"
        },
        KITE,
    )
    yield {f"boxes/{stem}.xml": XML}, KITE
    yield {f"labels/{stem}.txt": YOLO, "classes.txt": "kite"}, IN_FRACTIONS
    yield (
        {f"labels/{stem}.txt": YOLO, "d.yaml": "train: images\nnames: [kite]"},
        f"train {IN_FRACTIONS}",
    )


@pytest.mark.parametrize(("written", "stored"), SPELLINGS)
def test_every_format_finds_its_image_by_one_rule(tmp_path, written, stored):
    for number, (files, expected) in enumerate(formats(written)):
        root, image = tmp_path / str(number), f"images/{stored}.jpg"
        put(root / image, (draw(tmp_path, "x.jpg") / "x.jpg").read_bytes())
        for name, content in files.items():
            put(root / name, content)
        assert described(root)[0] == {image: expected}, files


def test_an_exact_name_wins_and_two_dates_are_two_names(tmp_path):
    table = "image,label\n1.jpg,a\n01.jpg,b\n20260101-x.jpg,c\n20260102-x.jpg,d"
    rows, _ = read(draw(tmp_path, "i/1.jpg i/01.jpg i/20260101-x.jpg", {"t.csv": table}))
    assert [row.key for row in rows] == [
        "i/1.jpg",
        "i/01.jpg",
        "i/20260101-x.jpg",
        "20260102-x.jpg",
    ]


@pytest.mark.parametrize("ids", ["2 0 1", "002 000 001"])
def test_the_numbers_of_rows_are_no_ids(tmp_path, ids):
    lines = [f"{row},{id},{'xyz'[int(id)]}" for row, id in enumerate(ids.split())]
    root = draw(tmp_path, "000.png 001.png 002.png", {"t.csv": "\n".join([",id,label", *lines])})
    assert described(root)[0] == {"000.png": "x", "001.png": "y", "002.png": "z"}


def test_label_studios_csv(tmp_path):
    table = (
        "choice,id,image\nkite,1,/data/upload/1/3fa9c2d1-a.jpg\nboat,2,/data/local-files/?d=x/b.jpg"
    )
    root = draw(tmp_path, "images/a.jpg images/b.jpg", {"export.csv": table})
    assert described(root, label_column="choice")[0] == {
        "images/a.jpg": "kite",
        "images/b.jpg": "boat",
    }


@pytest.mark.parametrize("start", ["./data", "/home/far/project/data"])
def test_a_description_whose_paths_start_at_the_projects_top(tmp_path, start):
    files = {
        "config/d.yaml": f"train: {start}/images/train\nnames: [kite]",
        "data/labels/train/a.txt": YOLO,
    }
    root = draw(tmp_path, "data/images/train/a.jpg", files)
    assert described(root)[0] == {"data/images/train/a.jpg": f"train {IN_FRACTIONS}"}


@pytest.mark.parametrize("scenes", [1, 25])
def test_a_table_that_is_named_like_its_image(tmp_path, scenes):
    for stem in (f"test_{number}" for number in range(scenes)):
        table = f"image_path,xmin,ymin,xmax,ymax,label\n{stem}.jpg,4,2,20,10,kite"
        draw(tmp_path, f"{stem}.jpg", {f"{stem}.csv": table})
    assert list(described(tmp_path)[0].values()) == [KITE] * scenes


@pytest.mark.parametrize("name", ["license-plates.csv", "index.dat", "truth"])
def test_a_table_by_any_name(tmp_path, name):
    root = draw(tmp_path, "a.jpg b.jpg", {name: "image,label\na.jpg,x\nb.jpg,y"})
    assert described(root)[0] == {"a.jpg": "x", "b.jpg": "y"}


def table_of(labels):
    return {
        "t.csv": "\n".join(
            ["image,label", *map(",".join, zip(CLASSES.split(), labels.split(), strict=True))]
        )
    }


@pytest.mark.parametrize("labels", ["cat cat dog dog", "Cat Cat Dog Dog", "7 7 3 3", "a b c a"])
def test_a_table_that_agrees_with_the_folders_or_says_something_else(tmp_path, labels):
    assert " ".join(described(draw(tmp_path, CLASSES, table_of(labels)))[0].values()) == labels


@pytest.mark.parametrize("labels", ["cat dog dog dog", "dog dog cat cat", "0 1 1 1"])
def test_a_table_that_contradicts_the_folders(tmp_path, labels):
    message = refusal(draw(tmp_path, CLASSES, table_of(labels)))
    given = [
        " ".join(str(row.label) for row in read_as(words)) for _, words in commands_in(message)
    ]
    assert "does not agree with its folder" in message
    assert given[:2] == [labels, "cat cat dog dog"]


def test_one_split_in_folders_and_another_in_a_list(tmp_path):
    root = draw(tmp_path, "train/cat/1.jpg train/dog/2.jpg val/3.jpg", {"val.txt": "3.jpg dog"})
    assert list(described(root)[0].values()) == ["val dog", "train cat", "train dog"]
    draw(root, {"val.txt": "3.jpg 1"})
    assert 'gives val/3.jpg the label "1"' in refusal(root)


def test_a_training_list_with_test_images_gives_a_finding(tmp_path):
    root = draw(tmp_path, "train/a.jpg test/b.jpg", {"train.txt": "train/a.jpg 0\ntest/b.jpg 1"})
    assert codes(read(root)[1]) == ["suspect_splits"]


def pbtxt(**ids):
    return "".join(
        f"item {{\n  id: {number}\n  name: '{name}'\n}}\n" for name, number in ids.items()
    )


def kite_and_boat(root, **more):
    boat = voc_xml(("boat", (5, 3, 20, 10)))
    return draw(
        root, "images/a.jpg images/b.jpg", {"images/a.xml": XML, "images/b.xml": boat}, more
    )


@pytest.mark.parametrize("boat", [2, 9])
def test_a_label_map_gives_the_ids(tmp_path, out, boat):
    build(kite_and_boat(tmp_path / "set", **{"map.pbtxt": pbtxt(kite=1, boat=boat)}), out)
    assert beam_tfrec.open_dataset(out).categories == {1: "kite", boat: "boat"}


def test_a_published_dataset_keeps_its_ids_until_it_is_told(tmp_path, out):
    build(root := kite_and_boat(tmp_path / "set"), out)
    file = put(root / "map.pbtxt", pbtxt(kite=1, boat=2))
    assert build(root, out).status == "unchanged"
    build(root, out, classes=file, force="classes")
    assert beam_tfrec.open_dataset(out).categories == {1: "kite", 2: "boat"}


def test_a_label_map_must_agree(tmp_path):
    coco_file(tmp_path / "coco/c.json", [{}])
    assert read(draw(tmp_path / "coco", {"m.pbtxt": pbtxt(kite=1, boat=7)}))[0]
    message = refusal(draw(tmp_path / "coco", {"m.pbtxt": pbtxt(kite=1, boat=2)}))
    assert 'give "boat" the id 7, and not 2' in message
    assert 'does not have the class "boat"' in refusal(
        kite_and_boat(tmp_path / "a", **{"m.pbtxt": pbtxt(kite=1)})
    )
    assert not read(kite_and_boat(tmp_path / "b", **{"m.pbtxt": pbtxt(car=1)}))[1].class_lists


@pytest.mark.parametrize("content", [{"dog": 0, "cat": 1}, {"1": "cat", "0": "dog"}])
def test_a_map_in_json_orders_folders_of_classes(tmp_path, content):
    assert read(draw(tmp_path, CLASSES, {"ids.json": content}))[1].class_names == ["dog", "cat"]


def test_a_label_map_is_parsed_as_protobuf_would():
    text = """# made up { id: 5
    item { name: "/m/1" id: 2 display_name: "caf\\303\\251 \\"x\\"" keypoints { id: 0 label: "y" } }
    item: { id: 1, name: 'a } b'; }"""
    assert label_map.from_pbtxt(text) == {1: "a } b", 2: 'café "x"'}
    rng, whole = random.Random(0), 0
    for _ in range(500):
        start = rng.randrange(len(text))
        damaged = text[:start] + rng.choice(["", "{", "}", '"', "\\", "9"]) + text[start + 1 :]
        try:
            found = label_map.from_pbtxt(damaged)
        except ValueError:
            continue
        whole += 1
        assert all(number >= 0 and name for number, name in found.items())
    assert whole > 100
