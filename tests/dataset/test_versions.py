"""Seeing a dataset's versions, and going back to one."""

import json
import os

import pytest

import beam_tfrec
from beam_tfrec import DataError, RunError, UsageError, diff, open_dataset, storage, versions
from beam_tfrec.dataset.upkeep import diff as diffing
from beam_tfrec.dataset.upkeep.lock import LauncherProcess, Lock
from beam_tfrec.dataset.upkeep.prune import prune
from tests.support.data import IN_PROCESS, Photos, build, command, flip, put


def rollback(out, version):
    return beam_tfrec.rollback(out, version, pipeline_options=IN_PROCESS)


@pytest.fixture
def photos(tmp_path, out):
    """Two versions. The second has a class that it should not have."""
    photos = Photos(tmp_path / "photos", 4)
    build(photos.manifest, out)
    photos.add(label="junk")
    build(photos.manifest, out)
    return photos


def test_the_commands(photos, out):
    done = command("rollback", out, "v000001", "--json", *IN_PROCESS)
    assert (done.returncode, json.loads(done.stdout)["previous"]) == (0, "v000002")
    assert (open_dataset(out).version, os.readlink(out / "latest")) == ("v000001", "v000001")
    listed = json.loads(command("versions", out, "--json").stdout)
    facts = [
        (it["version"], it["records"], it["current"], it["rolled_back"])
        for it in listed["versions"]
    ]
    assert facts == [("v000001", 4, True, False), ("v000002", 5, False, True)]
    assert listed["versions"][0]["bytes"] == next(out.glob("v000001/*.tfrecord")).stat().st_size
    assert "(rolled back)" in command("versions", out).stdout


def test_a_rolled_back_version_is_not_published_again(photos, out):
    rollback(out, 1)
    prune(out, 1)
    with pytest.raises(DataError, match=r"same records as v000002.*--force"):
        build(photos.manifest, out)
    junk = photos.rows.pop()
    assert build(photos.manifest, out).status == "unchanged"
    photos.rows.append(junk)
    assert build(photos.manifest, out, force="rollback").version == "v000003"


@pytest.mark.parametrize("by_hand", [False, True])
def test_names_and_class_ids_are_never_used_twice(photos, out, by_hand):
    put(out / "CURRENT", "v000001\n") if by_hand else rollback(out, 1)
    prune(out, 1)
    photos.rows[-1]["label"] = "cat"
    assert build(photos.manifest, out).version == "v000003"
    photos.add(label="ant")
    build(photos.manifest, out)
    assert open_dataset(out).classes == ["cat", "dog", "junk", "ant"]


def test_what_rollback_refuses(photos, out):
    with pytest.raises(UsageError, match="v000001, v000002"):
        rollback(out, "v7")
    lock = Lock.take(str(out), LauncherProcess.here())
    with pytest.raises(RunError, match="holds the lock"):
        rollback(out, 1)
    lock.release()
    flip(next(out.glob("v000001/*.tfrecord")), 30)
    with pytest.raises(DataError, match="nothing was changed"):
        rollback(out, 1)
    assert [it.current for it in versions(out)] == [False, True]


@pytest.mark.parametrize("rows_in_memory", [2, 1000])
def test_diff_lists_rows_and_options(tmp_path, out, monkeypatch, rows_in_memory):
    monkeypatch.setattr(diffing, "_ROWS_IN_MEMORY", rows_in_memory)
    photos = Photos(tmp_path, 0)
    for age in range(6):
        photos.add(age=age)
    build(photos.manifest, out, keep_columns="age:int")
    gone, new = photos.rows.pop(), photos.add(age=9)
    photos.rows[0]["label"], photos.rows[1]["age"] = "dog", 50
    build(photos.manifest, out, keep_columns="age:int", compression="gzip")
    difference = diff(out / "v000001", out, rows=tmp_path / "rows.jsonl")
    assert difference.options == {"compression": (None, "gzip")}
    lines = map(json.loads, (tmp_path / "rows.jsonl").read_text().splitlines())
    found = {
        it["key"]: (
            it["changes"],
            *(side and (side["label"], side["meta"]["age"]) for side in (it["old"], it["new"])),
        )
        for it in lines
    }
    assert found == {
        "images/000.jpg": (["relabelled"], ("cat", 0), ("dog", 0)),
        "images/001.png": (["changed"], ("dog", 1), ("dog", 50)),
        gone["path"]: (["removed"], ("dog", 5), None),
        new["path"]: (["added"], None, ("cat", 9)),
    }


def test_prune_promises_only_the_bytes_that_it_frees(photos, out):
    def used():
        files = (path.lstat() for path in out.glob("v*/**/*") if path.is_file())
        return sum({it.st_ino: it.st_size for it in files}.values())

    for _ in range(2):
        build(photos.manifest, out, full=True)
    before, promised = used(), prune(out, 1, dry_run=True).bytes
    prune(out, 1)
    assert promised == before - used()


@pytest.mark.parametrize("step", ["link", "swap"])
def test_a_rollback_that_stops_half_way_never_leaves_latest_on_the_bad_version(
    photos, out, monkeypatch, step
):
    build(photos.manifest, out)
    photos.add()
    build(photos.manifest, out)
    original = getattr(storage, step)

    def and_then_stop(path, *arguments):
        done = original(path, *arguments)
        if path.endswith(("latest", "CURRENT")):
            raise KeyboardInterrupt
        return done

    monkeypatch.setattr(storage, step, and_then_stop)
    with pytest.raises(KeyboardInterrupt):
        rollback(out, 1)
    assert (out / "latest").resolve().name == "v000001"
