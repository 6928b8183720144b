"""The lock, prune and diff."""

import dataclasses
import os
import time

import pytest

from beam_tfrec import RunError
from beam_tfrec.dataset.upkeep import diff, lock
from beam_tfrec.dataset.upkeep.lock import LauncherProcess, Lock
from beam_tfrec.dataset.upkeep.prune import prune
from tests.support.data import build, put, python, validate


def test_a_second_build_stops_and_so_does_prune(photos, out):
    build(photos.manifest, out)
    held = Lock.take(str(out), LauncherProcess.here())
    work = put(out / f"_work/shards/{held.run}-train-00000.records", b"x")
    with pytest.raises(RunError, match=f"Another build is running .*process {os.getpid()}"):
        build(photos.manifest, out)
    with pytest.raises(RunError, match="Another build"):
        prune(out, 1)
    assert prune(out, 1, dry_run=True).work_files == 0
    assert work.exists()
    held.confirm()


def test_a_dead_builds_lock_needs_no_cleaning(photos, out):
    python(
        "import sys; from beam_tfrec.dataset.upkeep.lock import *\n"
        "Lock.take(sys.argv[1], LauncherProcess.here())",
        out,
    )
    assert build(photos.manifest, out).version == "v000001"


def test_another_machines_lock_lapses_and_its_holder_is_fenced(out, monkeypatch):
    first = Lock.take(
        str(out), dataclasses.replace(LauncherProcess.here(), machine="elsewhere", pid=2**22 + 1)
    )
    with pytest.raises(RunError, match="lapses within 15 minutes"):
        Lock.take(str(out), LauncherProcess.here())
    later = time.time() + lock.LEASE_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert not Lock.take(str(out), LauncherProcess.here()).has_no_rival
    with pytest.raises(RunError, match="taken over"):
        first.confirm()


def test_a_build_that_lost_its_lock_does_not_publish(photos, out):
    def steal(row):
        (out / "_work/lock").unlink(missing_ok=True)
        Lock.take(str(out), LauncherProcess.here())
        return row

    with pytest.raises(RunError, match="taken over"):
        build(photos.manifest, out, transform=steal)
    assert not (out / "CURRENT").exists()


def test_prune_removes_only_what_is_old_and_ours(photos, out):
    for _ in range(4):
        photos.add()
        build(photos.manifest, out)
    put(out / "CURRENT", "v000002\n")
    abandoned = [
        "v000005/train-00000-of-00001.tfrecord",
        "v000005/meta/rows/train-00000-of-00001.jsonl.gz",
        "_work/shards/0123456789ab-train-00000.rows",
    ]
    abandoned += [".CURRENT.0123456789ab.tmp"]
    theirs = ["notes.txt", "v000001/meta/notes.txt", "v000001/mine-00000-of-00001.tfrecord"]
    theirs += ["v000009/mine.txt", "_work/shards/mine.txt"]
    for name in abandoned + theirs:
        put(out / name, b"x")
    before = set(out.rglob("*"))
    rehearsal = prune(out, 2, dry_run=True)
    assert set(out.rglob("*")) == before
    pruning = prune(out, 2)
    assert dataclasses.replace(rehearsal, dry_run=False) == pruning
    assert (pruning.kept, pruning.removed) == (
        ["v000002", "v000004"],
        ["v000001", "v000003", "v000005"],
    )
    assert all((out / name).exists() for name in theirs)
    assert not any(
        (out / name).exists() for name in [*abandoned, "v000003", "v000001/dataset.json"]
    )
    assert validate([out, out / "v000004"]).ok


@pytest.mark.parametrize("rows_in_a_pass", [5, 1000])
def test_diff(photos, out, monkeypatch, rows_in_a_pass):
    monkeypatch.setattr(diff, "_ROWS_IN_MEMORY", rows_in_a_pass)
    build(photos.manifest, out)
    new = photos.add(label="ant")
    photos.redraw("images/000.jpg")
    os.utime(photos.folder / "images/004.jpg", (1, 1))
    photos.rows[1]["label"], photos.rows[3]["split"] = "cat", "test"
    del photos.rows[2]
    build(photos.manifest, out)
    found = diff.diff(out / "v000001", out).to_dict()
    assert found["examples"] == {
        "added": [new["path"]],
        "removed": ["images/002.jpg"],
        "changed": ["images/000.jpg"],
        "relabelled": ["images/001.png"],
        "moved": ["images/003.png"],
    }
    assert found["unchanged"] == 8
    assert found["classes"] == {"ant": {"old": 0, "new": 1}, "dog": {"old": 6, "new": 5}}


@pytest.mark.parametrize("moved", ["started", "since_boot"])
def test_a_step_of_the_clock_does_not_make_a_launcher_seem_dead(moved):
    here = LauncherProcess.here()
    stepped = dataclasses.replace(here, **{moved: getattr(here, moved) - 3600})
    assert stepped.is_alive()
    assert not dataclasses.replace(here, started=1, since_boot=-9).is_alive()
