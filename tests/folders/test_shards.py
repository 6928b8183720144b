"""Folders of Parquet and TFRecords. Hugging Face's own library says what a repository holds."""

import numpy as np
import pytest

import beam_tfrec
from tests.manifest.test_packed import hugging_face, write_examples
from tests.support.data import build, encoded, noise, put, records
from tests.support.objects import codes, read
from tests.support.trees import draw, refusal, run_each_command

TWO_CONFIGS = """---
configs:
- config_name: en
  data_files:
  - split: train
    path: en/a-*
  - split: held_out
    path: ["en/b.parquet"]
- config_name: fr
  data_dir: fr
{}---
A card.
"""
CONFIG_FILES = "en/a-0 en/a-1 en/b fr/train fr/dev"
# The shards without their extension, the README, and the rows of each split.
REPOSITORIES = {
    "converted by the hub": (
        "default/partial-train/0000 default/partial-validation/0000 default/partial-test/0000",
        None,
        {"train": 1, "validation": 1, "test": 1},
    ),
    "other words": ("train evaluation val", None, {"train": 1, "test": 1, "validation": 1}),
    "whole names": (
        " ".join(
            f"data/{it}-00000-of-00001"
            for it in ("train", "train_unlabeled", "id_test", "ood_test", "val")
        ),
        None,
        {"train": 1, "train_unlabeled": 1, "id_test": 1, "ood_test": 1, "val": 1},
    ),
    "folders before files": (
        "my_train/test-0 my_train/x-0 testing/a",
        None,
        {"train": 2, "test": 1},
    ),
    "no splits": ("a b/c", None, {"train": 2}),
    "a default configuration": (
        CONFIG_FILES,
        TWO_CONFIGS.format("  default: true\n"),
        {"train": 1, "validation": 1},
    ),
    "one configuration": (
        "x/1 x/2 y/1",
        "---\nconfigs:\n- config_name: only\n  data_files:\n  - {split: fit, path: 'x/*'}\n  - {split: score, path: 'y/**'}\n---",
        {"fit": 2, "score": 1},
    ),
}


def repository(root, shards, readme):
    for number, name in enumerate(shards.split()):
        hugging_face(root / f"{name}.parquet", [number % 2], first=number)
    if readme:
        put(root / "README.md", readme)
    return root


def counts(rows):
    splits = [row.split or "train" for row in rows]
    return {name: splits.count(name) for name in splits}


@pytest.mark.parametrize("name", REPOSITORIES)
def test_the_splits_of_a_repository(tmp_path, name):
    *files, expected = REPOSITORIES[name]
    assert counts(read(repository(tmp_path, *files))[0]) == expected


@pytest.mark.readers
def test_those_are_the_splits_that_datasets_gives(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    import datasets

    for number, (*files, expected) in enumerate(REPOSITORIES.values()):
        root = repository(tmp_path / f"r{number}", *files)
        assert datasets.load_dataset(str(root), cache_dir=str(tmp_path / "c")).num_rows == expected
    with pytest.raises(ValueError, match="Config name is missing"):
        datasets.load_dataset(
            str(repository(tmp_path / "two", CONFIG_FILES, TWO_CONFIGS.format("")))
        )


@pytest.mark.readers
def test_objects_as_datasets_writes_them(tmp_path, out):
    import datasets

    objects = {"bbox": datasets.List(datasets.List(datasets.Value("float32"), length=4))}
    objects["category"] = datasets.List(datasets.ClassLabel(names=["boat", "kite"]))
    features = datasets.Features({"image": datasets.Image(), "objects": objects})
    row = {
        "image": {"bytes": encoded(noise(0, 20, 40))},
        "objects": {"bbox": [[20, 2, 16, 8]], "category": [1]},
    }
    datasets.Dataset.from_list([row], features).to_parquet(
        tmp_path / "r/data/train-00000-of-00001.parquet"
    )
    assert build(tmp_path / "r", out).objects == {"train": {"kite": 1}}
    assert np.allclose(next(iter(records(out).values()))["boxes"], [[0.1, 0.5, 0.5, 0.9]])


def test_several_configurations_need_a_choice(tmp_path):
    root = repository(tmp_path / "r", CONFIG_FILES, TWO_CONFIGS.format(""))
    english, french = run_each_command(refusal(root), tmp_path)
    assert english["splits"] == {"held_out": 1, "train": 2}
    assert french["splits"] == {"train": 1, "validation": 1}


def test_a_shard_with_no_split_among_others_is_not_guessed_at(tmp_path):
    root = repository(tmp_path / "r", "train test extra", None)
    trained, left_out = run_each_command(refusal(root), tmp_path)
    assert (trained["splits"], left_out["splits"]) == (
        {"test": 1, "train": 2},
        {"test": 1, "train": 1},
    )


def test_a_loose_image_does_not_hide_the_shards(tmp_path):
    root = draw(repository(tmp_path, "data/train-00000-of-00001", None), "assets/teaser.png")
    rows, notes = read(root)
    assert ([it.key for it in rows], codes(notes)) == (
        ["train-00000-of-00001.parquet:1"],
        ["unused_data"],
    )
    put(root / "README.md", '<img src="assets/teaser.png">')
    assert (read(root)[1].findings, read(root)[1].files) == ([], {"shard": 1, "passed_over": 2})


def test_shards_beside_many_images_or_their_labels_are_refused(tmp_path):
    root = repository(tmp_path / "r", "data/train-00000-of-00001", None)
    draw(root, " ".join(f"{name}/{i}.png" for name in ("cat", "dog") for i in range(6)))
    assert [it["rows"] for it in run_each_command(refusal(root), tmp_path / "a")] == [1, 12]
    root = draw(repository(tmp_path / "s", "a", None), {"labels.csv": "id,label\n1,x"})
    assert "labels.csv would be ignored" in refusal(root)
    assert run_each_command(refusal(root), tmp_path / "b")[0]["rows"] == 1


def detection_record(name, **more):
    named = {"image/filename": name, "image/source_id": name, "image/format": b"png"}
    return {"image/encoded": encoded(noise(name[0], 20, 40)), **named, **more}


BOX = {
    f"image/object/bbox/{side}": it
    for side, it in {"xmin": 0.25, "ymin": 0.25, "xmax": 0.5, "ymax": 0.5}.items()
}
KITE = BOX | {"image/object/class/label": 1, "image/object/class/text": b"kite"}


def test_the_object_detection_api(tf, tmp_path, out):
    (root := tmp_path / "set").mkdir()
    write_examples(
        tf, root / "train.record", [detection_record(b"a", **KITE), detection_record(b"b")]
    )
    write_examples(tf, root / "test.record", [detection_record(b"c")])
    put(root / "label_map.pbtxt", "item { id: 1 name: 'kite' }")
    report = build(root, out)
    assert (report.splits, report.objects["train"]) == ({"test": 1, "train": 2}, {"kite": 1})
    assert len(read(f"train={root}/train.record", f"test={root}/test.record")[0]) == 3
    write_examples(
        tf, root / "train.record", [detection_record(b"a", **KITE) | {"image/encoded": b""}]
    )
    assert "the record holds no image" in read(root / "train.record")[0][0].rejection.detail


def test_boxes_that_start_late_in_a_file_are_not_lost(tf, tmp_path):
    examples = [detection_record(b"a")] * 30 + [detection_record(b"b", **KITE)]
    path = write_examples(tf, tmp_path / "a.record", examples)
    assert "a.record:31: this image has objects" in refusal(path)
    assert len(read(path, annotations="boxes")[0][30].inputs.annotations.objects) == 1


def test_shards_with_no_extension(tf, tmp_path, out):
    (root := tmp_path / "set").mkdir()
    for number, split in enumerate(("train", "validation"), 1):
        example = {"image/encoded": encoded(noise(number)), "image/class/label": number, **BOX}
        example |= {"image/class/text": b"kite", "image/object/bbox/label": number}
        write_examples(tf, root / f"{split}-00000-of-00001", [example])
    report = build(root, out)
    (record,) = beam_tfrec.open_dataset(out).split("validation")
    assert (record["label"], record["boxes"].tolist()) == (2, [[0.25, 0.25, 0.5, 0.5]])
    assert any("image/class/text" in it.examples for it in report.findings)
