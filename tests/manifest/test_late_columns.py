"""A column whose first value comes after the rows that chose the columns' parts."""

import io
import json
import tarfile

import pytest

from beam_tfrec import DataError, UsageError
from beam_tfrec.manifest.chunks import CHUNK_ROWS
from beam_tfrec.manifest.tables.header import SAMPLE_RECORDS
from tests.support.data import build, encoded, noise, put, write_csv

IMAGE = encoded(noise(0))


def table(folder, late, **every_row):
    put(folder / "a.png", IMAGE)
    rows = [{"key": key, "path": "a.png"} | every_row for key in range(SAMPLE_RECORDS + 5)]
    return write_csv(folder / "m.csv", [*rows, {"key": "late", "path": "a.png"} | every_row | late])


def shard(folder, late, every_sample):
    members = {f"{n:02}.{end}": data for n in range(60) for end, data in every_sample.items()}
    with tarfile.open(folder / "a.tar", "w") as tar:
        for name, data in (members | {f"59.{end}": data for end, data in late.items()}).items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return folder / "a.tar"


def unused(report):
    return [finding.examples for finding in report.findings if finding.code == "unused_data"]


def test_late_splits_do_not_go_to_train(tmp_path, out):
    manifest = table(tmp_path, {"set": "test"}, label="a")
    with pytest.raises(UsageError, match="--split-column set"):
        build(manifest, out)
    assert build(manifest, out, split_column="set").splits["test"] == 1


@pytest.mark.parametrize(
    ("name", "part"), [("ml_use", "split"), ("key", "key"), ("category", "label")]
)
def test_a_late_field_of_json_stops_the_build(tmp_path, out, name, part):
    rows = [{"path": "a.png"}] * (CHUNK_ROWS // 5) + [{"path": "a.png", name: "test"}]
    with pytest.raises(UsageError, match=f"--{part}-column {name}"):
        build(put(tmp_path / "m.json", json.dumps(rows)), out)


@pytest.mark.parametrize("late", [{"mask": "b.png"}, {"caption": "a dog"}, {"breed": "pug"}])
def test_late_data_that_is_not_stored_is_a_finding(tmp_path, out, late):
    assert unused(build(table(tmp_path, late), out, dry_run=True)) == [list(late)]


def test_other_late_cells_are_no_finding(tmp_path, out):
    late = {"set": "B", "notes": "blurred", "caption": "a dog"}
    manifest = table(tmp_path, late, label="a")
    assert unused(build(manifest, out, ignore_columns="caption", dry_run=True)) == []


def test_the_late_labels_of_a_webdataset_are_not_lost(tmp_path, out):
    tar = shard(tmp_path, {"cls": b"3"}, {"png": IMAGE, "txt": b"a dog"})
    with pytest.raises(UsageError, match="--label-column cls"):
        build(tar, out, keep_columns="txt")
    assert build(tar, out, keep_columns="txt", label_column="cls").unlabelled == 59


def test_the_late_mask_of_a_webdataset_is_a_finding(tmp_path, out):
    tar = shard(tmp_path, {"seg.png": IMAGE}, {"png": IMAGE, "cls": b"3"})
    assert unused(build(tar, out)) == [["seg.png"]]


def test_a_late_box_in_fractions_is_not_taken_for_pixels(tmp_path, out):
    box = {"label": "a", "xmin": 0.1, "ymin": 0.1, "xmax": 1.01, "ymax": 0.9}
    with pytest.raises(DataError, match="--box-units"):
        build(table(tmp_path, box), out)
