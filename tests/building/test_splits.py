"""Splits that can be trusted: stratified ones, and keys that stay when the project moves."""

import json
import random
import shutil
from collections import Counter

import pytest

from beam_tfrec import DataError, open_dataset
from beam_tfrec.building.plan.apportion import apportion
from tests.support.data import Photos, build, current, digests, noise, put, write_csv

SHARES = {"train": 0.8, "val": 0.1, "test": 0.1}


def homes(out):
    dataset = open_dataset(out)
    return {record["key"]: name for name in dataset.splits for record in dataset.split(name)}


def rows_by_class(counts):
    rows = Counter()
    for kind, splits in counts.items():
        for name, size in kind:
            rows.update({(name, split): size * count for split, count in splits.items()})
    return rows


@pytest.mark.parametrize("rows", [1, 2, 3, 7, 10, 15, 999, 10**7 + 3])
def test_a_class_gets_its_shares_as_nearly_as_whole_rows_allow(rows):
    (placed,) = apportion({(("a", 1),): rows}, {}, SHARES).values()
    assert placed.total() == rows
    if 3 <= rows < 10:
        assert placed == {"train": rows - 2, "val": 1, "test": 1}
    else:
        assert all(abs(placed[split] - rows * share) < 1 for split, share in SHARES.items())


@pytest.mark.parametrize("seed", range(5))
def test_groups_and_several_labels_are_balanced_too(seed):
    rng = random.Random(seed)
    names = [
        ["common"] * rng.randint(1, 5) + ["middling"] * (i % 4 == 0) + ["rare"] * (i < 3)
        for i in range(200)
    ]
    rows = rows_by_class(
        apportion(Counter(tuple(sorted(Counter(it).items())) for it in names), {}, SHARES)
    )
    for name in ("common", "middling"):
        total = sum(it.count(name) for it in names)
        assert all(abs(rows[name, split] - total * share) <= 1 for split, share in SHARES.items())
    assert [rows["rare", split] for split in SHARES] == [1, 1, 1]


@pytest.fixture
def table(tmp_path):
    put(tmp_path / "a.png", noise(0, 2, 2))

    def table(labels, patients=None):
        rows = [
            {"key": f"k{i}", "path": "a.png", "label": it, "patient": i % (patients or 9999)}
            for i, it in enumerate(labels)
        ]
        random.Random(len(rows)).shuffle(rows)
        return write_csv(tmp_path / "m.csv", rows)

    return table


def test_later_versions_keep_their_splits_and_restore_the_shares(table, out):
    labels = ["cat"] * 2000 + ["dog"] * 47 + ["ant"] * 3
    report = build(table(labels), out, splits=SHARES, stratify=True)
    assert (
        report.split_classes["val"]
        == report.split_classes["test"]
        == {"ant": 1, "cat": 200, "dog": 5}
    )
    assert "class_missing" not in [it.code for it in report.findings]
    before = homes(out)
    report = build(
        table(labels + ["ant"] * 7), out, splits=SHARES, stratify=True, resize="crop:1x1"
    )
    assert homes(out).items() > before.items()
    assert [report.split_classes[name]["ant"] for name in SHARES] == [8, 1, 1]
    with pytest.raises(DataError, match="--stratify"):
        build(table(labels), out, splits=SHARES)


def test_stratified_groups_stay_whole(table, out):
    labels = ["rare" if i % 40 < 4 else "common" for i in range(120)]
    options = {"splits": "train=0.75,test=0.25", "stratify": True, "split_by": "patient"}
    for more in (0, 30):
        report = build(table(labels + ["common"] * more, patients=40), out, **options)
        assert len({(int(key[1:]) % 40, split) for key, split in homes(out).items()}) == 40
        assert report.split_classes["test"]["rare"] == 3


def test_without_it_a_missing_class_is_a_finding(table, out):
    manifest = table(["cat"] * 40 + ["dog"] * 40 + ["ant"])
    found = build(manifest, out, splits="a=0.5,b=0.5", dry_run=True).findings
    assert [(it.code, it.examples, "--stratify" in it.message) for it in found] == [
        ("class_missing", ["ant"], True)
    ]
    found = build(manifest, out, splits="a=0.99,b=0.01", split_by="label", dry_run=True).findings
    assert [it.code for it in found] == ["suspect_labels", "class_missing"]


@pytest.fixture
def project(tmp_path):
    photos = Photos(tmp_path / "project", 20)
    write_csv(
        photos.folder / "meta/m.csv", [row | {"path": f"../{row['path']}"} for row in photos.rows]
    )
    return photos.folder


def test_keys_do_not_depend_on_where_the_project_lies(project, out, tmp_path):
    build(project / "meta/m.csv", out, splits="a=0.5,b=0.5")
    build(
        project.rename(tmp_path / "renamed") / "meta/m.csv",
        tmp_path / "again",
        splits="a=0.5,b=0.5",
    )
    assert digests(out) == digests(tmp_path / "again")
    assert "../images/000.jpg" in homes(out)


def test_a_dataset_with_absolute_keys_keeps_them_or_refuses(project, out, tmp_path):
    """As the first release built it: absolute keys, and no word of them in dataset.json."""
    manifest, options = project / "meta/m.csv", {"splits": "a=0.5,b=0.5"}
    whole = put(manifest.with_name("whole.csv"), manifest.read_text().replace("..", str(project)))
    build(whole, out, **options)
    before, metadata = homes(out), json.loads((current(out) / "dataset.json").read_text())
    del metadata["has_relative_keys"]
    put(current(out) / "dataset.json", json.dumps(metadata))
    assert build(manifest, out, **options).status == "unchanged"

    moved = shutil.move(project, tmp_path / "renamed") / "meta/m.csv"
    prefix = f"{tmp_path}/renamed/={project}/"
    with pytest.raises(DataError, match=f"--key-prefix {prefix}"):
        build(moved, out, **options)
    build(moved, out, key_prefix=prefix, **options)
    build(moved, out, **options)
    assert homes(out) == before
