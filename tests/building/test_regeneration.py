import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from beam_tfrec import DataError, open_dataset
from beam_tfrec.building import state
from beam_tfrec.building.reuse import earlier_entries
from beam_tfrec.dataset.upkeep.diff import diff
from beam_tfrec.storage.clients import local
from tests.support.data import (
    Photos,
    build,
    command,
    current,
    digests,
    flip,
    pillow_pixels,
    put,
    records,
    shards,
    validate,
)

FORMAT_1 = Path(__file__).parents[1] / "data/format-1"


def assert_equals_a_clean_build(photos, out, **options):
    clean = out.with_name("clean")
    shutil.rmtree(clean, ignore_errors=True)
    build(photos.manifest, clean, classes=current(out) / "meta/classes.txt", **options)
    assert digests(out) == digests(clean)


@pytest.fixture
def images_read(monkeypatch):
    names, read = set(), local.read

    def spy(path, *arguments):
        names.update([path.rpartition("/")[2]] if "/images/" in path else [])
        return read(path, *arguments)

    monkeypatch.setattr(local, "read", spy)
    return names


def test_nothing_changed_reads_no_image_and_makes_no_version(photos, out, images_read):
    build(photos.manifest, out)
    assert len(images_read) == 12
    images_read.clear()
    photos.rows.reverse()
    report = build(photos.manifest, out)
    assert (report.status, report.version, report.decoded, report.reused) == (
        "unchanged",
        "v000001",
        0,
        12,
    )
    assert not images_read
    assert not (out / "v000002").exists()
    assert build(photos.manifest, out, full=True).decoded == 12


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_only_new_and_changed_images_are_read(photos, out, images_read, compression):
    build(photos.manifest, out, compression=compression, num_shards=2)
    photos.redraw("images/000.jpg")
    photos.rows[1]["label"] = "ant"
    del photos.rows[2]
    new = photos.add()
    images_read.clear()
    report = build(photos.manifest, out, compression=compression, num_shards=5)
    assert (report.decoded, report.reused) == (2, 10)
    assert images_read == {"000.jpg", Path(new["path"]).name}
    assert open_dataset(out).classes == ["cat", "dog", "ant"]
    assert_equals_a_clean_build(photos, out, compression=compression, num_shards=5)
    build(photos.manifest, out, full=True)
    assert open_dataset(out).classes == ["cat", "dog", "ant"]


@pytest.mark.parametrize("seed", range(4))
def test_random_edits_over_generations_equal_clean_builds(tmp_path, out, seed):
    rng = random.Random(seed)
    photos = Photos(tmp_path / "photos", 25)
    homes = {}
    for _ in range(5):
        options = {
            "splits": "train=0.7,test=0.3",
            "max_rejects": "100%",
            "compression": rng.choice(["none", "none", "gzip", "zlib"]),
            **rng.choice([{"num_shards": rng.randint(1, 6)}, {"shard_size": "2KB"}]),
            **rng.choice([{}, {}, {"seed": 5}, {"no_shuffle": True}, {"duplicates": "keep"}]),
        }
        report = build(photos.manifest, out, **options)
        assert report.rows == report.decoded + report.reused + report.rejected + report.duplicates
        assert report.reused > 8 or not homes
        assert_equals_a_clean_build(photos, out, **options)
        for split in open_dataset(out).splits:
            assert all(homes.setdefault(key, split) == split for key in records(out, split))
        for _ in range(rng.randint(0, 7)):
            row = rng.choice(photos.rows)
            rng.choice(
                [
                    lambda row: photos.add(label=rng.choice(["ant", "bee", "cat"])),
                    lambda row: photos.redraw(row["path"]),
                    lambda row: row.update(label=rng.choice(["ant", "dog"])),
                    lambda row: photos.rows.remove(row),
                    lambda row: photos.rows.append(row),
                    lambda row: put(photos.folder / row["path"], b"broken"),
                    lambda row: (photos.folder / row["path"]).unlink(missing_ok=True),
                    lambda row: rng.shuffle(photos.rows),
                ]
            )(row)


def test_a_checksum_column_stands_for_the_files_stamp(photos, out):
    photos.rows = [row | {"md5": "a"} for row in photos.rows]
    build(photos.manifest, out, checksum_column="md5")
    os.utime(photos.folder / "images/000.jpg", (1, 1))
    assert build(photos.manifest, out, checksum_column="md5").status == "unchanged"
    photos.redraw(photos.rows[3]["path"])
    assert build(photos.manifest, out, checksum_column="md5").status == "unchanged"
    photos.rows[3]["md5"] = "b"
    assert build(photos.manifest, out, checksum_column="md5").decoded == 1


def test_options_and_libraries_invalidate_reuse(photos, out, monkeypatch):
    build(photos.manifest, out)
    assert build(photos.manifest, out).decoded == 0
    assert build(photos.manifest, out, resize="shorter:5").decoded == 12
    versions = state.library_versions() | {"simplejpeg": "99"}
    monkeypatch.setattr(state, "library_versions", lambda: versions)
    assert build(photos.manifest, out, resize="shorter:5").decoded == 12


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("damage", ["flip", "cut", "delete", "table"])
def test_a_damaged_old_shard_is_rebuilt_from_the_sources(photos, out, compression, damage):
    build(photos.manifest, out, num_shards=2, compression=compression)
    before, shard = digests(out), shards(out)[0]
    if damage == "flip":
        flip(shard, 200)
    elif damage == "cut":
        os.truncate(shard, 900)
    elif damage == "delete":
        shard.unlink()
    else:
        flip(current(out) / "meta/rows/train-00000-of-00002.jsonl.gz", 30)
    report = build(photos.manifest, out, num_shards=2, compression=compression)
    assert (report.version, digests(out)) == ("v000002", before)
    assert 1 <= report.decoded <= 6


def test_rejects_are_tried_again_when_their_files_change(photos, out, images_read):
    (photos.folder / "images/000.jpg").unlink()
    put(photos.folder / "images/001.png", b"broken")
    with pytest.raises(DataError):
        build(photos.manifest, out)
    images_read.clear()
    report = build(photos.manifest, out, max_rejects=2)
    assert (report.decoded, report.reused, report.rejected, images_read) == (0, 10, 2, set())
    photos.redraw("images/000.jpg")
    photos.redraw("images/001.png")
    report = build(photos.manifest, out)
    assert (report.decoded, report.rejected) == (2, 0)
    assert os.listdir(out / "_work/shards") == []


def test_a_much_smaller_dataset_is_refused(photos, out):
    build(photos.manifest, out)
    del photos.rows[5:]
    with pytest.raises(
        DataError, match="from 12 records in v000001 to 5, and --max-shrink allows 50%"
    ):
        build(photos.manifest, out)
    assert build(photos.manifest, out, max_shrink="60%").records == 5


def test_a_reader_keeps_its_version(photos, out):
    build(photos.manifest, out)
    readers = [open_dataset(path).split("train") for path in (out, out / "latest")]
    photos.add()
    build(photos.manifest, out)
    assert [len(list(reader)) for reader in readers] == [12, 12]
    assert os.readlink(out / "latest") == "v000002"


def test_format_version_1_opens_and_regenerates(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "copy")
    out = folder / "dataset"
    assert validate(out, deep=True).ok
    stored = records(out) | records(out, "test")
    assert sorted((key, it["label_text"], it["label"]) for key, it in stored.items()) == [
        (f"{i}.png", *[("cat", 0), ("dog", 1)][i % 2]) for i in range(8)
    ]
    assert all(
        np.array_equal(it["image"], pillow_pixels(folder / key)) for key, it in stored.items()
    )
    assert open_dataset(out).split("train").lookup(key := next(iter(stored)))["key"] == key
    before = digests(out)
    options = {
        "splits": "train=0.6,test=0.4",
        "num_shards": 2,
        "max_rejects": 1,
        "keep_columns": "age:int",
    }
    assert build(folder / "manifest.csv", out, **options).status == "unchanged"
    assert build(folder / "manifest.csv", out, full=True, **options).version == "v000002"
    assert digests(out) == before
    assert diff(out / "v000001", out).counts == {"unchanged": 8}


def test_a_change_in_what_a_transform_imports_changes_the_records(photos, out):
    put(photos.folder / "crop.py", "from sizes import TOP\ndef f(row): return row['image'][:TOP]")
    for setting, height in (("TOP=2", 2), ("TOP = 3", 3)):
        put(photos.folder / "sizes.py", setting)
        words = ["build", photos.manifest, "--output", out, "--transform=crop:f"]
        assert command(*words, cwd=photos.folder).returncode == 0
        assert {len(it["image"]) for it in records(out).values()} == {height}


def test_losing_the_label_column_refuses_the_build(photos, out):
    build(photos.manifest, out)
    photos.rows = [{"path": it["path"], "lable": it["label"], "x": 1} for it in photos.rows]
    with pytest.raises(DataError, match="No row has a label, but the rows of v000001 have"):
        build(photos.manifest, out)


def test_records_are_decoded_again_when_seeking_to_them_would_cost_too_much(
    tmp_path, out, monkeypatch
):
    photos = Photos(tmp_path / "photos", 80)
    build(photos.manifest, out, compression="gzip")
    assert build(photos.manifest, out, compression="gzip", seed=1).decoded == 0
    monkeypatch.setattr(earlier_entries, "_FREE_SKIP_BYTES", 0)
    report = build(photos.manifest, out, compression="gzip", seed=2)
    assert 0 < report.decoded < 80
    assert_equals_a_clean_build(photos, out, compression="gzip", seed=2)
