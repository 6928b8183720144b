"""A dataset inside a project is the same dataset, at once or by the first command."""

import pytest

from tests.folders.test_read_unaided import CLASSES, LAYOUTS, XML, YOLO
from tests.folders.test_shards import repository
from tests.support.data import build, digests, npy
from tests.support.objects import read
from tests.support.trees import (
    MASK,
    commands_in,
    described,
    draw,
    refusal,
    rows_at_once_or_by_the_first_command,
    run_each_command,
)

WEIGHTS = b"\x80\x02\x8a\x0a\0\1"
PROJECTS = {
    "a detector": [
        "runs/detect/train/results.png runs/detect/train/train_batch0.jpg",
        "runs/detect/val/confusion_matrix.png runs/detect/predict/a.jpg docs/fig1.png",
        {
            "README.md": "# Kites\n![](docs/fig1.png)",
            "train.py src/model.py": "import torch",
            "requirements.txt": "torch",
            "runs/detect/train/weights/best.pt": WEIGHTS,
            "runs/detect/train/args.yaml": "data: data.yaml\nepochs: 3",
            "runs/detect/train/results.csv": "epoch,a,b,c\n1,.5,.4,.3\n2,.4,.3,.2\n",
            "runs/detect/predict/labels/a.txt": YOLO,
        },
    ],
    "a notebook": [
        "loss_curve.png plots/accuracy.png plots/roc.png runs/exp1/0.png runs/exp2/0.png",
        {
            "README.md": "Run it.",
            "explore.ipynb": "{}",
            "model.pth": WEIGHTS,
            "history.csv": "loss,a,b,c\n.9,.5,.4,.3\n.8,.4,.3,.2\n.7,.3,.2,.1\n",
            "runs/exp1/events.out.tfevents.17.host": b"\x18\0\0\0\0\0\0\0",
        },
    ],
}
DATASETS = {name: files for name, (files, _) in LAYOUTS.items()}
DATASETS["classes"] = [CLASSES]
DATASETS["no labels"] = ["1.jpg 2.jpg 3.jpg"]


def contents(rows, root):
    """All but the keys, which start at the folder that was given."""
    return {
        row.path.removeprefix(str(root)): (
            row.split,
            row.label,
            row.inputs.mask and row.inputs.mask.path.removeprefix(str(root)),
            row.inputs.annotations,
            row.rejection,
        )
        for row in rows
    }


@pytest.mark.parametrize(
    ("place", "project"),
    [("data", "a detector"), ("kites_v2", "a notebook"), ("", "a detector"), ("", "a notebook")],
)
def test_a_project_holds_the_same_dataset(tmp_path, project, place):
    differing = {}
    for number, (name, files) in enumerate(DATASETS.items()):
        root = draw(tmp_path / str(number) / place, *files)
        alone = read(root)[0]
        within = rows_at_once_or_by_the_first_command(
            draw(tmp_path / str(number), *PROJECTS[project])
        )
        if contents(within, root) != contents(alone, root):
            differing[name] = contents(within, root)
    assert not differing


def test_the_first_command_gives_the_same_shards(tmp_path):
    build(draw(tmp_path / "p/data", CLASSES), tmp_path / "alone")
    run_each_command(refusal(draw(tmp_path / "p", *PROJECTS["a detector"])), tmp_path)
    assert digests(tmp_path / "0") == digests(tmp_path / "alone")


@pytest.mark.parametrize("project", PROJECTS)
def test_shards_in_a_project(tmp_path, project):
    repository(tmp_path / "data", "train test", None)
    draw(tmp_path, *PROJECTS[project], " ".join(f"plots/epoch{n}.png" for n in range(12)))
    (_, words), *_ = commands_in(refusal(tmp_path))
    assert words[0] == str(tmp_path / "data")


NO_PART_OF_IT = {
    "plots that a program writes": ["curves/loss.png curves/precision.png", {"a.py": "curves/"}],
    "results": ["results/1.jpg", {"train.py": ""}],
    "weights": ["exp7/1.jpg", {"exp7/last.ckpt": WEIGHTS}],
    "a loose picture": ["7.jpg", {"train.py": ""}],
    "numbered pictures that a program writes": [
        "heat/epoch_1.png heat/epoch_2.png",
        {"train.py": 'save(f"heat/epoch_{n}.png")'},
    ],
    "a picture beside a readme": ["overview.png", {"README.txt": "Hello"}],
    "one that it shows by its address": [
        "1.png",
        {"README.md": '<img src="https://example.com/x/y/blob/main/1.png?raw=true">'},
    ],
}


@pytest.mark.parametrize("name", NO_PART_OF_IT)
def test_a_projects_pictures_are_no_samples(tmp_path, name):
    rows = rows_at_once_or_by_the_first_command(draw(tmp_path, CLASSES, *NO_PART_OF_IT[name]))
    assert {row.key: row.label for row in rows} == {it: it[:3] for it in CLASSES.split()}


def test_a_folder_beside_images_and_masks_is_no_class(tmp_path):
    draw(tmp_path, "set/imgs/a.png other/1.png", {"set/masks/a.png": MASK, "train.py": ""})
    (row,) = rows_at_once_or_by_the_first_command(tmp_path)
    assert (row.key, row.label, bool(row.inputs.mask)) == ("imgs/a.png", None, True)


@pytest.mark.parametrize(
    "others",
    [
        ["gradcam/1.png test_samples/2.jpg"],
        ["app/static/1.png app/uploads/2.jpg"],
        [{"predictions.csv": "file,guess\n" + "".join(f"{it},cat\n" for it in CLASSES.split())}],
    ],
)
def test_the_folder_that_explains_itself_best_is_the_dataset(tmp_path, others):
    draw(tmp_path / "pets", CLASSES)
    rows = rows_at_once_or_by_the_first_command(draw(tmp_path, {"train.py": ""}, *others))
    assert [row.label for row in rows] == ["cat", "cat", "dog", "dog"]


def test_a_loose_image_among_classes_gives_a_finding(tmp_path):
    (finding,) = read(draw(tmp_path, CLASSES, "cover.png"))[1].findings
    assert (finding.code, finding.examples) == ("suspect_labels", ["cover.png"])


def test_a_models_predictions_are_no_labels(tmp_path):
    predictions = {"out/best.pt": WEIGHTS, "out/p.csv": "image,label\n1.jpg,x\n2.jpg,y"}
    assert "seems to be a project" in refusal(draw(tmp_path, "data/1.jpg data/2.jpg", predictions))


ONE_WEAK_SIGN = {
    "a class with a project's name": [CLASSES, "docs/1.jpg", {"README.md": "Three classes."}],
    "a script in a class": [CLASSES, {"cat/rename.py": "cat/"}],
    "a class of titled pictures": [CLASSES, "owl/snowy.png owl/barn.png", {"README.md": "Hi"}],
    "a class that a program names": [CLASSES, "owl/1.jpg", {"try.py": 'show("owl/1.jpg")'}],
    "a class with folders": [CLASSES, "owl/a/1.jpg owl/b/1.jpg", {"train.py": ""}],
    "a large class of many patients": [
        "well/p1/1.jpg well/p2/1.jpg well/p3/1.jpg sick/p4/1.jpg",
        {"a.py": ""},
    ],
    "a dataset called samples": ["samples/cat/1.jpg samples/dog/1.jpg", {"train.py": ""}],
    "weights beside photos": ["1.jpg 2.jpg", {"model.pt": WEIGHTS}],
    "a setting that names an image": [CLASSES, {"config.yaml": "try_on: cat/1.jpg"}],
    "a setting with an image's number": [
        "kite1.jpg kite2.jpg kite3.jpg",
        {"kite1.xml kite2.xml kite3.xml": XML, "p.config": "negatives_per_image: 3\nimage: 2"},
    ],
    "a cache of labels": [
        "images/a.jpg",
        {"labels/a.txt": YOLO, "classes.txt": "kite", "labels.cache": npy({"a": 1})},
    ],
}


@pytest.mark.parametrize("name", ONE_WEAK_SIGN)
def test_one_weak_sign_refuses_nothing(tmp_path, name):
    files = ONE_WEAK_SIGN[name]
    photos = {photo for listed in files if isinstance(listed, str) for photo in listed.split()}
    assert described(draw(tmp_path, *files))[0].keys() == photos
