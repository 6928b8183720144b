"""Changes that leave a file's size and time as they were, or that lie outside the manifest."""

import io
import os
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam_tfrec.storage import local
from tests.support.data import build, encoded, noise, put, records, rejects
from tests.support.scans import dicom
from tests.support.stamps import frozen_stamp


def bmp(seed):
    return encoded(noise(seed), "BMP")


def at_one_time(*files):
    for file in files:
        os.utime(file, (1e9, 1e9))


def swap(one, other):
    one.rename(held := one.with_name("held")), other.rename(one), held.rename(other)


@pytest.mark.parametrize("swapped", ["files", "folders"])
def test_two_files_of_one_size_and_time_are_swapped(tmp_path, out, swapped):
    files = [put(tmp_path / "set" / it / "1.bmp", bmp(i)) for i, it in enumerate(["cat", "dog"])]
    at_one_time(*files)
    build(tmp_path / "set", out)
    swap(*(it if swapped == "files" else it.parent for it in files))
    assert build(tmp_path / "set", out).changed == 2
    assert (records(out)["cat/1.bmp"]["image"] == noise(1)).all()


def test_a_moved_stamp_costs_no_decode(tmp_path, out):
    files = [put(tmp_path / "set/a.bmp", bmp(0)), put(tmp_path / "set/b.dcm", dicom(noise(1)))]
    build(tmp_path / "set", out)
    for file in files:
        put(file, file.read_bytes())
    report = build(tmp_path / "set", out)
    assert (report.status, report.decoded) == ("unchanged", 0)


def parquet(path, seeds):
    table = pa.table({"image": list(map(bmp, seeds)), "label": [f"of {it}" for it in seeds]})
    pq.write_table(table, path, compression="none", write_statistics=False)


def tar(path, seeds):
    with tarfile.open(path, "w") as archive:
        for seed in seeds:
            member = tarfile.TarInfo(f"of {seed}/1.bmp")
            member.size = len(bmp(seed))
            archive.addfile(member, io.BytesIO(bmp(seed)))


@pytest.mark.parametrize("write", [parquet, tar])
def test_a_full_build_trusts_no_index(tmp_path, out, monkeypatch, write):
    monkeypatch.setattr(local, "_size_and_stamp", frozen_stamp)
    path = tmp_path / f"set.{write.__name__}"
    write(path, [0, 1]), at_one_time(path)
    build(path, out)
    write(path, [2, 0]), at_one_time(path)
    build(path, out, full=True)
    found = {it["label_text"]: it["image"].tolist() for it in records(out).values()}
    assert found == {f"of {it}": noise(it).tolist() for it in (0, 2)}


def test_a_row_that_a_transform_failed_on_is_tried_again(photos, out, tmp_path, monkeypatch):
    source = """import os
def f(row):
    if row["key"] == "images/000.jpg" and os.environ.get("IS_FULL"):
        raise RuntimeError("CUDA out of memory")
    return row"""
    options = {"transform": f"{put(tmp_path / 'gpu.py', source)}:f", "max_rejects": 1}
    options["code_version"] = "1"
    monkeypatch.setenv("IS_FULL", "1")
    assert rejects(build(photos.manifest, out, **options))[0]["reason"] == "transform"
    assert build(photos.manifest, out, **options).status == "unchanged"
    monkeypatch.delenv("IS_FULL")
    report = build(photos.manifest, out, **options)
    assert (report.rejected, report.decoded, report.records) == (0, 1, 12)
