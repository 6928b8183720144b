import itertools
import os
import subprocess
import sys

import pytest

from beam_tfrec import RunError, storage
from beam_tfrec.building.plan import shard_plan
from beam_tfrec.records.files import RecordWriter
from beam_tfrec.storage.local import LocalStore
from tests.support.data import ROOT, build, digests, put


@pytest.mark.long
@pytest.mark.parametrize(
    ("mode", "scene", "fewest_steps"),
    [
        ("stop", "night", 30),
        ("fail", "night", 30),
        ("stop", "partitions", 30),
        ("stop", "rollback", 6),
    ],
)
def test_a_fault_at_any_step_harms_nothing_and_the_rerun_is_clean(
    tmp_path, mode, scene, fewest_steps
):
    command = [sys.executable, "-m", "tests.support.faults", mode, scene, tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    before_publishing, after = map(int, done.stdout.split())
    assert before_publishing > fewest_steps
    assert after > 3


def test_everything_is_synced_before_the_pointer_moves(photos, out, monkeypatch):
    fsync, replace = os.fsync, os.replace
    synced, unsynced_at_publishing = set(), []

    def note_sync(descriptor):
        synced.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    def note_replace(source, target):
        if target.endswith("CURRENT"):
            needed = [out, out / "v000001", *(out / "v000001").rglob("*"), source]
            unsynced_at_publishing.append([it for it in needed if os.stat(it).st_ino not in synced])
        replace(source, target)
        synced.discard(os.stat(os.path.dirname(target)).st_ino)

    monkeypatch.setattr(os, "fsync", note_sync)
    monkeypatch.setattr(os, "replace", note_replace)
    build(photos.manifest, out, num_shards=2)
    assert unsynced_at_publishing == [[]]


@pytest.mark.parametrize("failures", [2, 99])
def test_a_failing_disk_is_retried_and_never_gives_a_reject(photos, out, monkeypatch, failures):
    read, left = LocalStore.read, [failures]

    def flaky(self, path, limit):
        if path.endswith("003.png") and left[0]:
            left[0] -= 1
            raise PermissionError(13, "Permission denied")
        return read(self, path, limit)

    monkeypatch.setattr(LocalStore, "read", flaky)
    if failures == 2:
        assert build(photos.manifest, out, max_rejects="100%").written == 12
    else:
        with pytest.raises(RunError, match=r"Could not read .*003.png: Permission denied"):
            build(photos.manifest, out, max_rejects="100%")
        assert storage.stat(str(out / "CURRENT")) is None


@pytest.mark.parametrize("copies", [0, 2])
def test_a_runner_that_loses_or_repeats_rows_publishes_nothing(photos, out, monkeypatch, copies):
    place = shard_plan.cut_key_range

    def faulty(*arguments):
        first, *others = place(*arguments)
        return [first] * copies + others

    monkeypatch.setattr(shard_plan, "cut_key_range", faulty)
    with pytest.raises(RunError, match="lost or repeated work: 12 rows were planned into 2"):
        build(photos.manifest, out, num_shards=2)
    assert not (out / "CURRENT").exists()


def test_a_write_that_fails_once_starts_its_shard_again(photos, out, tmp_path, monkeypatch):
    put(photos.folder / "images/000.jpg", b"")
    build(photos.manifest, tmp_path / "clean", max_rejects=1)
    write, calls = RecordWriter.write, itertools.count()

    def flaky(self, pieces):
        if next(calls) == 9:
            raise OSError(5, "Input/output error")
        return write(self, pieces)

    monkeypatch.setattr(RecordWriter, "write", flaky)
    report = build(photos.manifest, out, max_rejects=1)
    assert next(calls) == 10 + 11
    assert (report.written, report.rejected, report.classes) == (11, 1, {"cat": 5, "dog": 6})
    assert digests(out) == digests(tmp_path / "clean")
