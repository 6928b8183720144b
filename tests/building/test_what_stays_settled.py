"""Splits and ids outlast damage and new keys. Where they cannot, the build says so."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam_tfrec import DataError, UsageError, open_dataset
from tests.support.data import build, current, encoded, noise, put, records, validate

SPLITS = {"splits": "train=0.5,test=0.5"}


def edit_metadata(out, **changes):
    path = current(out) / "dataset.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def splits_by_label(out):
    dataset = open_dataset(out)
    return {int(it["label"]): name for name in dataset.splits for it in dataset.split(name)}


def write_parquet(path, numbers):
    rows = [{"image": {"bytes": encoded(noise(it)), "path": None}, "label": it} for it in numbers]
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def write_yolo(folder, names):
    for number in range(4):
        put(folder / f"images/{number}.png", noise(number))
        put(folder / f"labels/{number}.txt", f"{number % 2} .5 .5 .5 .5")
    return put(folder / "classes.txt", "\n".join(names)).parent


def test_an_image_in_parquet_keeps_its_split_wherever_its_row_is(tmp_path, out):
    build(write_parquet(tmp_path / "a-0-of-1.parquet", range(12)), out, **SPLITS)
    before = splits_by_label(out)
    build(write_parquet(tmp_path / "a-0-of-2.parquet", range(2, 14)), out, **SPLITS)
    assert all(splits_by_label(out)[label] == before[label] for label in range(2, 12))
    assert set(before.values()) == {"train", "test"}


@pytest.mark.parametrize("audit", [False, True])
def test_images_that_change_their_split_under_new_keys_are_found(photos, out, audit):
    build(photos.manifest, out, audit=audit, **SPLITS)
    for row in photos.rows:
        row["key"] = f"new {row['path'][7:10]}"
    with pytest.raises(DataError, match=r"split_moved: \d+ images have a new key"):
        build(photos.manifest, out, audit=audit, fail_on="split_moved", **SPLITS)


def test_lost_row_tables_move_no_row(photos, out):
    build(photos.manifest, out, stratify=True, **SPLITS)
    for _ in range(12):
        photos.add()
    build(photos.manifest, out, stratify=True, **SPLITS)
    before = records(out, "test").keys()
    shutil.rmtree(current(out) / "meta/rows")
    with pytest.raises(DataError, match="split_moved: 12 record"):
        build(photos.manifest, out, fail_on="split_moved", force="splits")
    report = build(photos.manifest, out, stratify=True, fail_on="all", **SPLITS)
    assert (report.status, report.changed, report.added) == ("published", 0, 0)
    assert records(out, "test").keys() == before


def test_a_lost_pointer_moves_no_id(photos, out):
    build(photos.manifest, out)
    photos.add(label="ant")
    build(photos.manifest, out)
    (out / "CURRENT").unlink()
    with pytest.raises(UsageError, match=r"has no CURRENT.*rollback .* v000002"):
        validate(out)
    assert build(photos.manifest, out).decoded == 0
    assert open_dataset(out).classes == ["cat", "dog", "ant"]


def test_a_rerun_mends_a_wrong_compression(photos, out):
    build(photos.manifest, out)
    edit_metadata(out, compression="gzip")
    assert build(photos.manifest, out).version == "v000002"
    assert validate(out).ok


def test_edited_categories_are_not_adopted(tmp_path, out):
    build(folder := write_yolo(tmp_path / "in", "ab"), out)
    edit_metadata(out, categories={"1": "b", "2": "a"})
    build(folder, out)
    assert open_dataset(out).categories == {1: "a", 2: "b"}
    assert records(out)["images/0.png"]["box_labels"].tolist() == [1]


def test_classes_reorders_the_names_of_a_yolo_export(tmp_path, out):
    folder = write_yolo(tmp_path / "wrapper/in", ["zebra", "ant"]).parent
    build(folder, out, classes=put(tmp_path / "c.txt", "ant\nzebra"))
    (number,) = records(out)["images/0.png"]["box_labels"]
    assert (number, open_dataset(out).categories[number]) == (2, "zebra")


def test_objects_that_change_or_vanish_are_drift(tmp_path, out):
    build(folder := write_yolo(tmp_path / "in", "ab"), out)
    with pytest.raises(DataError, match="class_drift: 4 of the 4 images"):
        build(write_yolo(folder, "ba"), out, fail_on="class_drift")
    for path in folder.glob("labels/*"):
        path.write_text("")
    with pytest.raises(DataError, match="but the new version has none"):
        build(folder, out, fail_on="class_drift")


def test_two_names_for_one_split_are_a_finding(photos, out):
    photos.rows[0]["split"] = photos.rows[1]["split"] = "TRAINING"
    (finding,) = build(photos.manifest, out, dry_run=True).findings
    assert (finding.code, finding.examples) == ("suspect_splits", ["train", "training"])


def test_sources_are_compared_where_they_now_are(photos, out):
    build(photos.manifest, out)
    photos.folder = shutil.move(photos.folder, photos.folder.with_name("moved"))
    assert build(photos.manifest, out).status == "unchanged"
    report = validate(out, compare_sources=12)
    assert (report.ok, report.compared) == (True, 12)
