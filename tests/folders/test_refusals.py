"""Folders that cannot be explained. Every command that a refusal suggests is run."""

import pickle
import tarfile
import zipfile

import numpy as np
import pytest

from tests.support.data import build, command, encoded, noise, npy, rejects
from tests.support.objects import voc_xml
from tests.support.trees import (
    MASK,
    WHITE,
    draw,
    read_as,
    refusal,
    run_each_command,
    scene,
    way_without_labels,
)

TWO = "images/a1.jpg images/b2.jpg"
XML = voc_xml(("kite", (5, 3, 20, 10)))
DEPTH = (noise(0, 20, 40, 1, np.uint16) | 1024).astype(np.uint16)

# The files, and what the message must say.
REFUSED = {
    "an empty table": ([TWO, {"labels.csv": b""}], "is empty, which suggests a failed export"),
    "lists of the classes of each split": (
        ["ant/1.jpg bee/2.jpg cow/3.jpg", {"train.txt": "ant\nbee", "test.txt": "cow"}],
        "puts the folder cow in a split",
    ),
    "a column of yes and no for the split": (
        [TWO, {"t.csv": "image,label,is_test\na1.jpg,x,0\nb2.jpg,y,1"}],
        'If "is_test" holds splits (stores 1 in train, 1 in test; 2 with labels "x", "y"; loses nothing)',
    ),
    "a folder of tests beside classes": (["cat/1.jpg dog/2.jpg test/3.jpg"], "looks like a split"),
    "two tables with the same question": (
        [TWO, {"train.csv": "image,sex,age\na1.jpg,m,7", "valid.csv": "image,sex,age\nb2.jpg,f,8"}],
        'If "sex" is the label (stores 1 in train, 1 in valid; 2 with labels "f", "m"; loses nothing)',
    ),
    "an answer that leaves an image over": (
        [TWO, {"t.csv": 'image,bbox\na1.jpg,"[4, 2, 16, 8]"'}],
        "--box-columns bbox --box-format xywh --ignore-files images/b2.jpg",
    ),
    "two kinds of mask that are counted": (
        ["a1.jpg b2.jpg", {"a1_1stHO.png a1_2ndHO.png b2_1stHO.png b2_2ndHO.png": WHITE}],
        "--mask-column 2ndHO",
    ),
    "masks in jpeg": (["images/a.jpg", {"masks/a.jpg": WHITE}], "saved as JPEG, which blurs"),
    "boxes in a folder of each class": (
        ["Kite/k.jpg Boat/b.jpg", {"Kite/Label/k.txt Boat/Label/b.txt": "Kite 4 2 20 10"}],
        "Boat/Label/b.txt would be ignored, but it is named like the image b.jpg",
    ),
    "tracks by the number of the frame": (
        ["img1/000001.jpg", {"gt/gt.txt": "1,1,4,2,16,8,1,1,1.0"}],
        "gt/gt.txt would be ignored",
    ),
    "labels in the order of the images": (
        ["jpg/image_1.jpg jpg/image_2.jpg jpg/image_3.jpg", {"truth.txt": "7\n7\n9\n"}],
        "has a line for each image",
    ),
    "matlab": (["cat/1.jpg dog/1.jpg", {"lists.mat": b"MATLAB 5.0 MAT-file\0\1"}], "holds data"),
    "a pickle": (
        ["cat/x1.jpg dog/x2.jpg", {"a.pkl": pickle.dumps({"x1.jpg": 1})}],
        "names the image x1.jpg",
    ),
    "files with a word before the stem": (
        ["ch4/img_1.jpg ch4/img_2.jpg", {"ch4_gt/gt_img_1.txt ch4_gt/gt_img_2.txt": "1,2,3,4,go"}],
        "gt_img_1.txt would be ignored",
    ),
    "files that are numbered alike": (
        [
            "a/image_0001.jpg b/image_0001.jpg",
            {"x/a/outline_0001.dat x/b/outline_0001.dat": b"\0\1"},
        ],
        "is numbered like the images",
    ),
    "json in another form": (
        [TWO, {"via.json": {"a1.jpg99": {"filename": "a1.jpg", "regions": []}}}],
        "via.json would be ignored",
    ),
    "json that is nearly coco": (
        [TWO, {"x.json": {"images": [{"id": 1, "file_name": "a1.jpg", "tags": [1]}]}}],
        '"tags" is ignored',
    ),
    "coco's captions": (
        [
            TWO,
            {
                "c.json": {
                    "images": [{"id": 1, "file_name": "a1.jpg"}],
                    "annotations": [{"image_id": 1, "caption": "x"}],
                }
            },
        ],
        "a file of captions",
    ),
    "boxes on the line of their image": (
        [TWO, {"_annotations.txt": "a1.jpg 4,2,20,10,0 5,5,9,9,1\nb2.jpg 1,1,5,5,0"}],
        "_annotations.txt would be ignored",
    ),
    "a block of lines for each image": (
        [TWO, {"gt.txt": "a1.jpg\n1\n4 2 16 8 0\nb2.jpg\n1\n4 2 16 8 0\n"}],
        "gt.txt would be ignored",
    ),
    "a label with an unusual name": (
        [TWO, {"l.csv": "id,breed\na1,pug\nb2,chow"}],
        "--label-column breed",
    ),
    "a column for each class": (
        [TWO, {"l.csv": "id,x,y\na1,1,0\nb2,1,1"}],
        "--one-hot-columns x..y --multi-label",
    ),
    "boxes with unusual names": (
        [TWO, {"l.csv": "id,label,l,t,r,b\na1,x,4,2,20,10\nb2,x,4,2,20,10"}],
        "--box-columns l,t,r,b",
    ),
    "boxes of no stated form": (
        [TWO, {"l.csv": "id,label,x,y,w,h\na1,x,9,6,12,8\nb2,x,9,6,12,8"}],
        "--box-format xywh",
    ),
    "captions": (
        [TWO, {"captions.txt": "image,caption\na1.jpg,a kite\na1.jpg,red\nb2.jpg,a boat"}],
        "--keep-columns caption",
    ),
    "nested boxes that may be corners": (
        [
            "a.jpg",
            {
                "metadata.jsonl": {
                    "file_name": "a.jpg",
                    "objects": {"bbox": [[4, 2, 12, 8]] * 4, "category": [1] * 4},
                }
            },
        ],
        "--box-format xyxy",
    ),
    "two tables": ([TWO, {"p.csv q.csv": "id,label\na1,x\nb2,y"}], "p.csv and q.csv both list"),
    "an image that the table lacks": (
        ["train/0.png train/1.png train/2.png", {"train/metadata.csv": "file_name,label\n0.png,a"}],
        "2 images, such as train/1.png",
    ),
    "many that it lacks": (
        [" ".join(f"x/{i}.png" for i in range(9)), {"x/metadata.csv": "file_name,label\n0.png,a"}],
        "--max-rejects 8",
    ),
    "a folder that nothing annotates": (
        [TWO, "extra/c.jpg", {"xml/a1.xml xml/b2.xml": XML}],
        "the images in extra/",
    ),
    "two sets of annotations": (
        [
            TWO,
            {
                "xml/a1.xml xml/b2.xml": XML,
                "labels/a1.txt labels/b2.txt": "0 .5 .5 1 1",
                "classes.txt": "kite",
            },
        ],
        "To read the folder as YOLO",
    ),
    "classes under a letter": (
        ["k/kite/a.jpg k/kiln/a.jpg b/boat/a.jpg"],
        "--layout '*/{label}/**'",
    ),
    "domains": (
        [
            "train/art/dog/1.jpg train/art/cat/1.jpg train/photo/dog/1.jpg test/art/dog/1.jpg test/photo/dog/1.jpg"
        ],
        "--layout '{split}/*/{label}/**'",
    ),
    "parts": (["part1/a.jpg part2/b.jpg"], "named like the parts of one dataset"),
    "a split beside something else": (
        ["train/cat/a.jpg test/cat/a.jpg extra/cat/a.jpg"],
        '"extra" does not',
    ),
    "images beside something else": (["images/a.jpg thumbs/b.jpg"], '"images" is not a class name'),
    "the same scenes at two sizes": (
        [
            {
                f"{side}/{i}.png": scene(str(i), scale)
                for side, scale in (("big", 2), ("small", 1))
                for i in range(3)
            }
        ],
        "the same scenes again",
    ),
    "depth": (
        ["rgb/1.jpg rgb/2.jpg", {"z/1.png z/2.png": encoded(DEPTH[:, :, 0])}],
        "other values",
    ),
    "an array for each image": (
        ["a.jpg b.jpg", {"a.npy b.npy": npy(np.zeros(5))}],
        "--ignore-files '*.npy'",
    ),
    "masks or sketches": (
        ["photo/1.png photo/2.png", {"sketch/1.png sketch/2.png": WHITE}],
        "--mask-column sketch",
    ),
    "two kinds of mask": (["images/a.jpg", {"masks/a.png gt/a.png": MASK}], "--mask-column gt"),
    "masks with names of their own": (
        ["s1/images/s1.png s2/images/s2.png", {"s1/masks/ff.png s2/masks/ee.png": WHITE}],
        "looks like a mask",
    ),
    "points in cvat's xml": (
        [
            "a.jpg",
            {
                "a_n.xml": '<annotations><image name="a.jpg"><points label="x" points="1,2"/></image></annotations>'
            },
        ],
        "--ignore-columns points",
    ),
}


# Nothing that we read has their labels, so any command would throw those away.
WITH_NO_COMMAND = {
    "an empty table",
    "masks in jpeg",
    "tracks by the number of the frame",
    "labels in the order of the images",
    "json in another form",
    "json that is nearly coco",
    "coco's captions",
    "boxes on the line of their image",
    "a block of lines for each image",
    "files with a word before the stem",
    "points in cvat's xml",
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_cause_and_its_commands_work(tmp_path, name):
    files, expected = REFUSED[name]
    message = refusal(draw(tmp_path / "my $(set)", *files))
    assert expected in message and "\n\n" not in message
    if name in WITH_NO_COMMAND:
        assert read_as([str(tmp_path / "my $(set)"), *way_without_labels(message)])
    else:
        assert all(it["status"] == "published" for it in run_each_command(message, tmp_path))


def test_the_command_repeats_what_was_given(tmp_path, out):
    root = draw(tmp_path / "set", "cat/a.jpg dog/b.jpg", {"a.foo": "kite"})
    done = command("build", f"val={root}", "--output", out, "--resize", "crop:4x4", "--no-shuffle")
    assert (done.returncode, out.exists()) == (2, False)
    assert done.stderr.splitlines()[-1].split() == [
        *("beam-tfrec", "build", f"val={root}", "--output", str(out), "--no-shuffle"),
        *("--resize", "crop:4x4", "--ignore-files", "a.foo"),
    ]


def test_an_unlisted_image_is_a_reject_where_rejects_are_allowed(tmp_path, out):
    root = draw(
        tmp_path / "set", "a.png b.png", {"metadata.csv": "file_name,label\na.png,x", "README": "x"}
    )
    report = build(root, out, max_rejects=1)
    assert [(it["key"], it["reason"]) for it in rejects(report)] == [("b.png", "not_listed")]
    assert (report.rows, report.files) == (2, {"image": 2, "passed_over": 1, "table": 1})


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_a_member_that_a_later_one_hides_is_not_lost_in_silence(tmp_path, kind):
    def packed(name, *seeds):
        path = tmp_path / f"{name}.{kind}"
        with tarfile.open(path, "w") if kind == "tar" else zipfile.ZipFile(path, "w") as archive:
            for seed in seeds:
                file = draw(tmp_path, {"x.png": noise(seed)}) / "x.png"
                (archive.add if kind == "tar" else archive.write)(file, "cat/0.png")
        return path

    same = build(packed("same", 0, 0), tmp_path / "out")
    assert (same.rows, same.passed_over) == (1, 1)
    message = refusal(packed("other", 0, 1, 2))
    assert "2 members of an archive are hidden" in message and "such as cat/0.png" in message
    (result,) = run_each_command(message, tmp_path)
    assert (result["rows"], result["reject_reasons"]) == (3, {"hidden_member": 2})
