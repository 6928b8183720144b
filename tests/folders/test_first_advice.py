"""The first command of a refusal is the right one. Every command is run, and checked."""

import struct

import numpy as np
import pytest

from beam_tfrec.manifest.folders.advice import trials
from tests.folders.test_read_unaided import CVAT, XML, YOLO
from tests.folders.test_refusals import DEPTH
from tests.support.data import encoded, put, records
from tests.support.trees import (
    MASK,
    commands_in,
    draw,
    read_as,
    refusal,
    run_each_command,
    scene,
    way_without_labels,
)

RANGES = encoded(DEPTH[:, :, 0])
FLOW = b"PIEH" + struct.pack("<ii", 40, 20) + np.tile(np.float32([2, -1]), 800).tobytes()


def scaled(*forms):
    """Three scenes, by each form of name and scale."""
    return {form.format(n): scene(str(n), scale) for form, scale in forms for n in range(3)}


TINY = {f"train/{name}/{name}_boxes.txt": f"{name}_0.JPEG\t1\t2\t30\t12" for name in ("n01", "n02")}
TINY["val/val_annotations.txt"] = "val_0.JPEG\tn02\t0\t3\t20\t19\nval_1.JPEG\tn01\t5\t2\t33\t12"
PAIRS = ["rgb/a.jpg rgb/b.jpg", {"depth/a.png depth/b.png": RANGES}]

# The files, what follows the output in the first command, and what its brackets say.
FIRST = {
    "a question, and then a missing image": (
        ["x/a.jpg x/b.jpg", {"t.csv": "file,craft\na.jpg,kite\nb.jpg,boat\nc.jpg,kite"}],
        "--label-column craft --max-rejects 1",
        'stores 2 in train; 2 with labels "boat", "kite"; loses 1 reject',
    ),
    "a stray file of another format": (
        ["a.jpg b.jpg c.jpg", {"a.xml b.xml": XML, "c.txt": YOLO, "classes.txt": "kite"}],
        "--ignore-files c.jpg --ignore-files c.txt",
        "stores 2 in train; 2 with boxes; loses the boxes of 1 image; the data in c.txt; 1 ignored image",
    ),
    "a stray annotation among classes": (
        ["cat/1.jpg cat/2.jpg dog/3.jpg dog/4.jpg", {"cat/1.xml": XML}],
        "--ignore-files cat/1.xml",
        'stores 4 in train; 4 with labels "cat", "dog"; loses the boxes of 1 image; the data in cat/1.xml',
    ),
    "folders that could pass for classes": (
        [
            "raw/a.jpg raw/b.jpg other/c.jpg",
            {
                "annotations.xml": CVAT.replace('"/>\n', '"/>').replace(
                    '20"/></ann',
                    '20"><box label="x" xtl="1" ytl="1" xbr="5" ybr="5"/></image></ann',
                )
            },
        ],
        "--ignore-files other",
        "stores 2 in train; 2 with boxes; loses 1 ignored image",
    ),
    "a polyline among boxes": (
        [
            "a.jpg b.jpg",
            {"x.xml": CVAT.replace("<box", '<polyline label="x" points="1,2;3,4"/><box')},
        ],
        "--ignore-columns polyline",
        'stores 2 in train; 1 with boxes; loses the data in "polyline"',
    ),
    "tiny imagenet": (
        [
            "train/n01/images/n01_0.JPEG train/n02/images/n02_0.JPEG",
            "val/images/val_0.JPEG val/images/val_1.JPEG test/images/test_0.JPEG",
            TINY,
        ],
        "--box-columns none",
        'stores 2 in train, 2 in val, 1 in test; 4 with labels "n01", "n02"; loses',
    ),
    "boxes that cannot be corners": (
        [
            "a.jpg b.jpg",
            {
                "t.csv": 'image,bbox\na.jpg,"[1, 1, 9, 9]"\na.jpg,"[20, 9, 5, 5]"\nb.jpg,"[1, 1, 9, 9]"'
            },
        ],
        "--box-columns bbox --box-format xywh",
        "stores 2 in train; 2 with boxes; loses nothing",
    ),
    "lists whose numbers stand for the folders": (
        [
            "x/Row/1.jpg x/Row/2.jpg x/Sail/3.jpg x/Sail/4.jpg",
            {
                "trainlist01.txt": "Row/1.jpg 1\nSail/3.jpg 2",
                "testlist01.txt": "Row/2.jpg\nSail/4.jpg",
            },
        ],
        "--label-column folder",
        'stores 2 in test, 2 in train; 4 with labels "Row", "Sail"; loses nothing',
    ),
    "a smaller copy with a suffix": (
        [scaled(("HR/000{}.png", 2), ("LR/000{}x2.png", 1))],
        "--image-columns hr=HR:photo",
        "stores 3 in train; 3 with other images; loses nothing",
    ),
    "div2k": (
        [
            scaled(("D_train_HR/000{}.png", 2), ("D_train_LR_bicubic/X2/000{}x2.png", 1)),
            scaled(("D_valid_HR/080{}.png", 2), ("D_valid_LR_bicubic/X2/080{}x2.png", 1)),
        ],
        "--layout D_{split}_LR_bicubic/X2/{id}x2.png --image-columns hr=D_{split}_HR/{id}.png:photo",
        "stores 3 in train, 3 in valid; 6 with other images; loses nothing",
    ),
    "colour, depth and classes": (
        [
            "RGB/1.png RGB/2.png",
            {"Depth/1.png Depth/2.png": RANGES, "SemSeg/1.png SemSeg/2.png": MASK},
        ],
        "--image-columns depth=Depth:values --mask-column SemSeg",
        "stores 2 in train; 2 with masks; 2 with other images; loses nothing",
    ),
    "a scale after a word": (
        [
            {f"GT/{name}.png": scene(name, 2) for name in ("owl", "moth", "pier")},
            {f"small/X2/{name}x2.png": scene(name) for name in ("owl", "moth", "pier")},
        ],
        "--layout small/X2/{id}x2.png --image-columns gt=GT/{id}.png:photo",
        "stores 3 in train; 3 with other images; loses nothing",
    ),
    "a grey twin of each photo": (
        ["day/1.png day/2.png", {f"heat/{n}.png": scene(f"heat{n}")[:, :, 0] for n in (1, 2)}],
        "--image-columns heat=heat:photo",
        "stores 2 in train; 2 with other images; loses nothing",
    ),
    "pairs inside classes": (
        ["mug/rgb/1.jpg can/rgb/2.jpg", {"mug/depth/1.png can/depth/2.png": RANGES}],
        "--image-columns depth=depth:values --layout {label}/**",
        'stores 2 in train; 2 with labels "can", "mug"; 2 with other images; loses nothing',
    ),
    "pairs that a table lists": (
        [*PAIRS, {"t.csv": "image,depth,label\nrgb/a.jpg,depth/a.png,x\nrgb/b.jpg,depth/b.png,y"}],
        "--image-columns depth=depth:values",
        'stores 2 in train; 2 with labels "x", "y"; 2 with other images; loses nothing',
    ),
    "a label among columns that are none": (
        [
            "a.jpg b.jpg c.jpg",
            {
                "t.csv": "file,rater,made,took,mood\n"
                "a.jpg,1,mon,1.5,sad\nb.jpg,1,tue,2.5,sad\nc.jpg,1,wed,3.5,glad"
            },
        ],
        "--label-column mood",
        'stores 3 in train; 3 with labels "glad", "sad"; loses nothing',
    ),
    "boxes beside a table of something else": (
        ["a.jpg b.jpg", {"x.xml": CVAT, "t.csv": "file,site\na.jpg,north\nb.jpg,south"}],
        "--ignore-files t.csv",
        "stores 2 in train; 1 with boxes; loses the data in t.csv",
    ),
    "a stereo pair": (
        ["left/1.png right/1.png", {"disparity/1.png": RANGES}],
        "--image-columns disparity=disparity:disparity,right=right:photo",
        "stores 1 in train; 1 with other images; loses nothing",
    ),
    "depth beside its photo": (
        [
            "training/a.color.jpg testing/b.color.jpg",
            {"training/a.depth.png testing/b.depth.png": RANGES},
        ],
        "--layout {split}/{id}.color.jpg --image-columns depth={split}/{id}.depth.png:values",
        "stores 1 in test, 1 in train; 2 with other images; loses nothing",
    ),
    "flow beside two photos": (
        ["a_img1.png a_img2.png b_img1.png b_img2.png", {"a_flow.flo b_flow.flo": FLOW}],
        "--layout {id}_img1.png --image-columns img2={id}_img2.png:photo,flow={id}_flow.flo:flow",
        "stores 2 in train; 2 with other images; loses nothing",
    ),
}


@pytest.mark.parametrize("name", FIRST)
def test_the_first_command(tmp_path, name):
    files, flags, result = FIRST[name]
    message = refusal(draw(tmp_path / "set", *files))
    description, words = commands_in(message)[0]
    assert (" ".join(words[3:]), f"({result}" in description) == (flags, True), message
    run_each_command(message, tmp_path)


@pytest.mark.parametrize("form", ["{}", "{}.jpg", "rgb/{}.jpg"])
def test_pairs_keep_the_labels_of_a_table(tmp_path, form):
    table = f"id,label\n{form.format('a')},x\n{form.format('b')},y"
    message = refusal(draw(tmp_path / "set", *PAIRS, {"labels.csv": table}))
    run_each_command(message, tmp_path)
    stored = records(tmp_path / "0")
    assert {key: (record["label_text"], "depth" in record) for key, record in stored.items()} == {
        "rgb/a.jpg": ("x", True),
        "rgb/b.jpg": ("y", True),
    }


def test_grey_pictures_with_other_names_are_a_class(tmp_path):
    greys = {f"xray/{n}.png": scene(f"xray{n}")[:, :, 0] for n in (1, 2, 4)}
    rows = read_as([str(draw(tmp_path, "skin/1.png skin/2.png skin/3.png", greys))])
    assert sorted(row.label for row in rows) == ["skin"] * 3 + ["xray"] * 3


def test_no_command_throws_the_labels_of_one_split_away(tmp_path):
    labels = {"val.json": {"v1.jpg": "cat", "v2.jpg": "dog"}}
    draw(tmp_path, "train/cat/1.jpg train/dog/2.jpg val/v1.jpg val/v2.jpg", labels)
    assert not commands_in(message := refusal(tmp_path))
    assert way_without_labels(message) == ["--ignore-files", "val.json"]


def test_masks_that_are_stored_are_not_called_unread(tmp_path):
    pairs = "/far/train/s_1.png /far/trainannot/s_1.png"
    masks = {"trainannot/s_1.png valannot/s_2.png": MASK, "train.txt": pairs}
    message = refusal(draw(tmp_path, "train/s_1.png val/s_2.png", masks))
    assert [line.split()[0] for line in message.splitlines() if "(PROBLEM)" in line] == ["val/"]


def test_only_one_fold_of_lists_is_read(tmp_path):
    lists = {"trainlist01.txt testlist02.txt": "a/1.jpg\nb/3.jpg"}
    lists["testlist01.txt trainlist02.txt"] = "a/2.jpg\nb/4.jpg"
    message = refusal(draw(tmp_path, "a/1.jpg a/2.jpg b/3.jpg b/4.jpg", lists))
    rows = read_as(commands_in(message)[0][1])
    assert sorted(row.key for row in rows if row.split == "train") == ["a/1.jpg", "b/3.jpg"]
    assert len(rows) == 4


def test_a_join_is_tried_too(tmp_path):
    joined = put(tmp_path / "more.csv", "name,label\na.jpg,x\nb.jpg,y")
    root = draw(tmp_path / "set", "a.jpg b.jpg c.jpg", {"a.foo": "?"})
    message = refusal(root, join=str(joined), join_on="name")
    assert '2 with labels "x", "y"; loses the data in a.foo; 1 reject' in message
    run_each_command(message, tmp_path)


def test_in_a_large_folder_too_no_command_throws_the_labels_away(tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "_MOST_IMAGES", 1)
    root = draw(tmp_path, "a.jpg b.jpg", {"t.csv": "file,craft\na.jpg,kite\nb.jpg,boat"})
    description, words = commands_in(refusal(root))[0]
    assert "not tried" in description and words[3:] == ["--label-column", "craft"]
    draw(root, {"t.csv": '<x a="a.jpg"/><x a="b.jpg"/>'})
    assert way_without_labels(refusal(root)) == ["--ignore-files", "t.csv"]


def test_folders_of_frames_are_no_videos(tmp_path):
    root = draw(tmp_path, "row/r1/0.jpg row/r1/1.jpg sail/s1/0.jpg")
    assert "--clip-frames needs video files" in refusal(root, clip_frames=2)
    rows = read_as([str(root), "--layout", "{label}/{clip}/*", "--group-by", "clip"])
    assert [(row.group, row.label) for row in rows] == [
        ("r1", "row"),
        ("r1", "row"),
        ("s1", "sail"),
    ]
