"""Costly records are made in small tasks, and the dataset is the same as without them."""

import json
import os
import sys
from collections import Counter
from types import SimpleNamespace

import pytest

from beam_tfrec.building.derived import costly, making, samples
from beam_tfrec.building.plan import task_size
from beam_tfrec.building.plan.key_ranges import KeyRangeStats, Measurement, PlannedRecord
from tests.support.data import Photos, build, command, current, digests, put, rejects, write_csv
from tests.support.kinds import KINDS
from tests.support.small_tasks import in_small_tasks


def task_of(seconds, new, in_a_shard, workers, length=40_000):
    samples = [PlannedRecord(0, 0, "train", SimpleNamespace(key=key)) for key in "abc"]
    # One of the three was timed while the machine did something else.
    measured = dict.fromkeys("ab", Measurement(length, 1, seconds))
    measured["c"] = Measurement(length, 1, seconds + 3)
    group = ("train", "")
    stats = KeyRangeStats(new_records=Counter({group: new}), new_samples=samples, measured=measured)
    spec = SimpleNamespace(local_workers=workers)
    return task_size.records_in_a_task(spec, stats, {group: in_a_shard})


@pytest.mark.parametrize(
    ("job", "records_in_a_task"),
    [
        pytest.param((0.5, 1280, 80, 32), 5, id="a slow transform on a large machine"),
        pytest.param((0.5, 1280, 80, 2), 0, id="the same, with shards enough for a laptop"),
        pytest.param((0.5, 1280, 80, None), 4, id="the same on a cluster"),
        pytest.param((0.5, 1280, 50_000, 2), 80, id="a night within one shard"),
        pytest.param((0.06, 200, 200, 2), 13, id="large photos to small records"),
        pytest.param((0.004, 200, 200, 32), 0, id="a job of under a second"),
        pytest.param((0.004, 5000, 5000, 32, 3_000_000), 0, id="records that are slow to write"),
        pytest.param((0.0003, 1_000_000, 62_500, 32, 3000), 0, id="cheap rows"),
        pytest.param((0.004, 1_000_000, 1500, None), 0, id="short shards on a cluster"),
        pytest.param((30, 4, 4, 32), 0, id="no more rows than it would take to time them"),
    ],
)
def test_only_costly_records_of_few_shards_get_tasks(job, records_in_a_task):
    assert task_of(*job) == records_in_a_task


@pytest.fixture
def made(monkeypatch):
    """The keys of the records that tasks have staged."""
    keys, add = [], making.StagedFile.add
    monkeypatch.setattr(
        making.StagedFile, "add", lambda self, key, *rest: keys.append(key) or add(self, key, *rest)
    )
    return keys


def files_of(out):
    version = current(out)
    return digests(out), [table.read_bytes() for table in sorted(version.glob("meta/rows/*"))]


@pytest.mark.parametrize("kind", ["original", "masks", "montage", "signals", "outlined objects"])
def test_shards_and_row_tables_are_those_of_the_direct_way(tmp_path, made, kind):
    draw, options = KINDS[kind]
    manifest, options = draw(tmp_path), options | {"num_shards": 2, "audit": True}
    direct = build(manifest, tmp_path / "direct", **options)
    assert made == []
    with in_small_tasks():
        staged = build(manifest, tmp_path / "staged", **options)
    assert len(made) == staged.records
    assert files_of(tmp_path / "staged") == files_of(tmp_path / "direct")
    assert (staged.decoded, staged.reused) == (direct.decoded, direct.reused)


@pytest.mark.parametrize("stages_samples", [False, True])
def test_a_night_makes_only_new_and_changed_rows_and_keeps_its_rejects(
    tmp_path, out, made, stages_samples
):
    photos = Photos(tmp_path / "photos", 12)
    skipping = "import beam_tfrec\ndef f(row):\n if '005' in row['key']: raise beam_tfrec.SkipRow\n"
    module = put(tmp_path / "mine.py", skipping + " return row")
    options = {
        "transform": f"{module}:f",
        "code_version": "1",
        "max_rejects": 2,
        "no_shuffle": True,
    }
    build(photos.manifest, out, **options)
    photos.add(), photos.redraw("images/001.png"), photos.add(path="gone.png")
    put(photos.folder / "images/002.jpg", b"no picture")
    os.utime(photos.folder / "images/003.png", (1, 1))
    with in_small_tasks(stages_samples=stages_samples):
        night = build(photos.manifest, out, **options)
    assert sorted(made) == ["images/001.png", "images/012.jpg"]
    assert (night.decoded, night.reused, night.skipped, night.rejected) == (2, 9, 1, 2)
    clean = build(photos.manifest, tmp_path / "clean", **options)
    assert files_of(out) == files_of(tmp_path / "clean")
    assert rejects(night) == rejects(clean)


@pytest.mark.parametrize("kind", ["original", "masks", "montage", "outlined objects"])
def test_slow_samples_are_made_only_once(tmp_path, made, monkeypatch, kind):
    draw, options = KINDS[kind]
    manifest, options = draw(tmp_path), options | {"audit": True}
    direct, staged_samples = build(manifest, tmp_path / "direct", **options), []
    with in_small_tasks(stages_samples=True):
        staged = samples._staged
        monkeypatch.setattr(samples, "_staged", lambda *a: staged_samples.append(a) or staged(*a))
        report = build(manifest, tmp_path / "staged", **options)
    assert staged_samples and len(made) == len(set(made)) == report.records
    assert files_of(tmp_path / "staged") == files_of(tmp_path / "direct")
    assert (report.decoded, report.reused) == (direct.decoded, direct.reused)


def test_a_file_that_changes_after_its_sample_is_made_again_next_time(tmp_path, out, monkeypatch):
    photos, divide = Photos(tmp_path / "photos", 8), costly.divide

    def after_a_change(whole, plan):
        assert "images/001.png" in plan.made_samples
        photos.redraw("images/001.png")
        return divide(whole, plan)

    with in_small_tasks(stages_samples=True), monkeypatch.context() as patch:
        patch.setattr(costly, "divide", after_a_change)
        build(photos.manifest, out)
    assert build(photos.manifest, out).decoded == 1
    build(photos.manifest, tmp_path / "clean")
    assert digests(out) == digests(tmp_path / "clean")


def test_copies_of_a_row_do_not_share_a_staged_sample(tmp_path, made):
    photos = Photos(tmp_path / "photos", 3)
    manifest = write_csv(photos.folder / "thrice.csv", photos.rows * 3)
    build(manifest, tmp_path / "direct", duplicates="keep")
    with in_small_tasks(stages_samples=True):
        build(manifest, tmp_path / "staged", duplicates="keep")
    assert min(Counter(made).values()) >= 3
    assert files_of(tmp_path / "staged") == files_of(tmp_path / "direct")


LOADS_A_LIBRARY = """
import sys, time, types

def f(row):
    if "a_slow_library" not in sys.modules:
        time.sleep(1.5)
        sys.modules["a_slow_library"] = types.ModuleType("a_slow_library")
    return row
"""


def test_a_sample_is_timed_without_the_libraries_that_it_loads(tmp_path, out, monkeypatch):
    photos, timed = Photos(tmp_path / "photos", 4), []
    transform = f"{put(tmp_path / 'loads.py', LOADS_A_LIBRARY)}:f"
    with in_small_tasks(), monkeypatch.context() as patch:
        patch.setattr(task_size, "is_worth_staging", lambda _, found: timed.append(found.seconds))
        build(photos.manifest, out, transform=transform)
    del sys.modules["a_slow_library"]
    assert len(timed) == 4 and max(timed) < 1.5


SLOW = """
import os, pathlib, time

def f(row):
    time.sleep(0.1)
    with open(pathlib.Path(row["path"]).parents[1] / "callers", "a") as file:
        file.write(f"{os.getpid()}\\n")
    return row
"""


def test_one_shard_of_slow_rows_uses_every_worker(tmp_path, out):
    photos = Photos(tmp_path / "photos", 40)
    transform = f"--transform={put(tmp_path / 'slow.py', SLOW)}:f"
    flags = [transform, "--workers=4", "--num-shards=1", "--image-encoding=png", "--json"]
    done = command("build", photos.manifest, "--output", out, *flags)
    assert json.loads(done.stdout)["decoded"] == 40
    calls = Counter((photos.folder / "callers").read_text().split())
    # A worker's first row may be timed twice, but no sampled row is made again in a task.
    assert len(calls) == 4 and 40 <= calls.total() <= 40 + 3
    build(photos.manifest, tmp_path / "direct", num_shards=1, image_encoding="png")
    assert digests(out) == digests(tmp_path / "direct")


def test_the_check_of_a_code_version_uses_several_workers(tmp_path, out):
    photos, callers = Photos(tmp_path / "photos", 12), tmp_path / "photos/callers"
    transform = f"{put(tmp_path / 'slow.py', SLOW)}:f"
    build(photos.manifest, out, transform=transform, code_version="1")
    callers.unlink()
    flags = [f"--transform={transform}", "--code-version=1", "--workers=4", "--json"]
    done = command("build", photos.manifest, "--output", out, *flags)
    assert json.loads(done.stdout)["status"] == "unchanged"
    calls = Counter(callers.read_text().split())
    assert calls.total() == 12 and len(calls) > 1
