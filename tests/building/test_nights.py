"""A night costs what changed: partitions, --recheck changed, and files that were only touched."""

import json
import os
import random
import shutil
from collections import Counter

import pytest

from beam_tfrec import DataError, UsageError, open_dataset, storage
from beam_tfrec.building.plan.resolve import Resolver
from beam_tfrec.storage import files
from tests.support.data import Photos, build, current, digests, flip, put, shards, validate

NIGHTLY = {"partition_by": "day", "recheck": "changed"}


@pytest.fixture
def photos(tmp_path):
    photos = Photos(tmp_path / "photos", 0)
    for number in range(12):
        photos.add(day=f"day {number % 3}")
    return photos


@pytest.fixture
def requests(monkeypatch):
    """Every call to storage, as its verb and its path."""
    seen, attempt = [], files._attempt
    monkeypatch.setattr(files, "_attempt", lambda *it: seen.append(it[:2]) or attempt(*it))
    return seen


def of_shards(requests, *verbs):
    return [path for verb, path in requests if verb in verbs and path.endswith(".tfrecord")]


def test_a_new_partition_leaves_the_others_alone(photos, out, tmp_path, requests):
    build(photos.manifest, out, **NIGHTLY)
    old = {path.stat().st_ino for path in shards(out)}
    photos.add(day="day 1.5")
    requests.clear()
    report = build(photos.manifest, out, **NIGHTLY)
    assert (report.decoded, report.reused, report.added, report.shards) == (1, 12, 1, 4)
    assert len(old & {path.stat().st_ino for path in shards(out)}) == 3
    # The new shard is read back once, under the name that it has in the work folder.
    assert not of_shards(requests, "read", "open")
    (read_back,) = (path for verb, path in requests if verb == "open" and path.endswith(".records"))
    assert read_back.endswith("-train-00002.records")
    build(photos.manifest, tmp_path / "clean", partition_by="day")
    assert digests(out) == digests(tmp_path / "clean")
    assert validate(out).ok
    train, days = open_dataset(out).split("train"), {it["path"]: it["day"] for it in photos.rows}
    assert [days[it["key"]] for it in train] == sorted(days.values())
    assert all(train.lookup(key)["key"] == key for key in days)


def test_a_partition_may_have_several_shards_and_splits(photos, out):
    report = build(photos.manifest, out, partition_by="day", num_shards=2, splits="a=0.5,b=0.5")
    assert report.shards > 6
    dataset = open_dataset(out)
    for split in map(dataset.split, "ab"):
        assert all(split.lookup(it["key"])["key"] == it["key"] for it in split)


def test_tiny_partitions_get_advice_and_a_blank_one_is_a_reject(photos, out):
    photos.rows = [photos.rows[0] | {"key": i, "day": i or None} for i in range(40)]
    report = build(photos.manifest, out, partition_by="day", dry_run=True)
    assert (report.reject_reasons, "coarser column" in str(report.warnings)) == ({"blank": 1}, True)
    with pytest.raises(UsageError, match='no column "week"'):
        build(photos.manifest, out, partition_by="week")


def test_what_recheck_trusts(photos, out, requests):
    build(photos.manifest, out, **NIGHTLY)
    requests.clear()
    assert build(photos.manifest, out, **NIGHTLY).status == "unchanged"
    assert not of_shards(requests, "read", "open")

    flip(shard := shards(out)[0], 40)
    assert build(photos.manifest, out, **NIGHTLY).status == "published"
    before = (shard := shards(out)[0]).stat()
    flip(shard, 40)
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert build(photos.manifest, out, **NIGHTLY).status == "unchanged"
    assert not validate(out).ok
    assert build(photos.manifest, out, partition_by="day").status == "published"
    assert validate(out).ok


CHANGES = {
    "a picture": (lambda it: it.redraw(it.rows[0]["path"]), {"changed": 1}),
    "a label": (lambda it: it.rows[0].update(label="dog"), {"relabelled": 1}),
    "a row less": (lambda it: it.rows.pop(), {"removed": 1}),
    "a partition": (lambda it: it.rows[0].update(day="day 2"), {}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_each_change_is_noticed_counted_and_foreseen(photos, out, tmp_path, change):
    build(photos.manifest, out, **NIGHTLY)
    CHANGES[change][0](photos)
    names = ("added", "removed", "changed", "relabelled", "moved", "decoded", "reused")
    foreseen = build(photos.manifest, out, dry_run=True, **NIGHTLY).to_dict()
    report = build(photos.manifest, out, **NIGHTLY).to_dict()
    assert {name: report[name] for name in names[:5] if report[name]} == CHANGES[change][1]
    assert [foreseen[name] for name in names] == [report[name] for name in names]
    assert (report["status"], report["findings"]) == ("published", [])
    build(photos.manifest, tmp_path / "clean", partition_by="day")
    assert digests(out) == digests(tmp_path / "clean")


def test_touched_and_moved_files_are_not_decoded(photos, out, tmp_path, requests):
    photos.rows.append({"path": "absent.png", "label": "cat", "day": "day 0"})
    build(photos.manifest, out, max_rejects=1)
    for path in photos.folder.glob("images/*"):
        os.utime(path, (1, 1))
    for _ in range(2):
        report = build(photos.manifest, out, max_rejects=1)
        assert (report.status, report.version, report.decoded) == ("unchanged", "v000001", 0)
        photos.folder = shutil.move(
            photos.folder, photos.folder.with_name(f"{photos.folder.name}2")
        )
    build(photos.manifest, out, max_rejects=1)
    new = photos.add(day="day 0")["path"]
    requests.clear()
    assert build(photos.manifest, out, max_rejects=1).decoded == 1
    read = {path for verb, path in requests if verb == "read" and "/images/" in path}
    assert read == {str(photos.folder / new)}
    assert validate(out, compare_sources=13).compared == 13
    assert not (out / "_work/tables").exists()


def test_identical_shards_are_shared_even_under_full(photos, out):
    build(photos.manifest, out)
    assert build(photos.manifest, out, full=True).decoded == 12
    assert [path.stat().st_nlink for path in shards(out)] == [2]


def test_a_bucket_gets_each_shard_once_and_is_asked_by_listing(photos, s3, requests):
    def upload():
        for path in [photos.manifest, *photos.folder.glob("images/*")]:
            if path.suffix == ".csv" or not storage.stat(f"{s3}/in/images/{path.name}"):
                storage.write(f"{s3}/in/{path.relative_to(photos.folder)}", path.read_bytes())
        requests.clear()

    def night(**options):
        upload()
        return build(f"{s3}/in/manifest.csv", f"{s3}/out", **NIGHTLY, **options)

    night()
    assert Counter(of_shards(requests, "write")).total() == 3
    assert not [path for _, path in requests if path.endswith(".records")]
    photos.add(day="day 3")
    photos.rows.append({"path": "absent.png", "label": "cat", "day": "day 2.5"})
    with pytest.raises(DataError, match="1 of 14 rows"):
        night()
    assert not storage.children(f"{s3}/out/v000002")
    report = night(max_rejects=1)
    assert (report.version, report.decoded, report.shards) == ("v000002", 0, 4)
    assert not [path for _, path in requests if "/images/0" in path]
    assert len(set(of_shards(requests, "read"))) == 1
    assert validate(f"{s3}/out").ok


def test_findings_against_the_last_version(photos, out):
    def codes(**options):
        return [it.code for it in build(photos.manifest, out, dry_run=True, **options).findings]

    splits = {"splits": "train=0.5,test=0.5", "stratify": True}
    build(photos.manifest, out, **splits)
    assert codes(splits="test=50%,train=50%", stratify="yes", seed=0, max_rejects=5) == []
    assert codes(force="splits") == ["split_moved", "options_changed"]
    assert codes(resize="shorter:4", **splits) == ["options_changed"]
    for row in photos.rows:
        row["label"] = {"cat": "dog", "dog": "cat"}[row["label"]]
    assert codes(**splits) == ["class_drift"]
    with pytest.raises(DataError, match="class_drift: 12 of the 12"):
        build(photos.manifest, out, fail_on="class_drift,split_moved", **splits)
    assert current(out).name == "v000001"


def test_a_flood_of_one_class_is_drift(photos, out):
    build(photos.manifest, out)
    for _ in range(24):
        photos.add(label="dog", day="day 3")
    (finding,) = build(photos.manifest, out, dry_run=True).findings
    assert (finding.code, "50% to 17%" in finding.message) == ("class_drift", True)


@pytest.fixture
def sorted_keys(monkeypatch):
    """Those of the rows that went through the job."""
    seen, resolve = [], Resolver.resolve

    def noting(*given):
        records = resolve(*given)
        seen.extend(it.row.key for it in records)
        return records

    monkeypatch.setattr(Resolver, "resolve", noting)
    return seen


def test_an_untouched_partition_is_not_sorted_and_still_counts(photos, out, tmp_path, sorted_keys):
    options = {"splits": "train=0.5,test=0.5", "num_shards": 2, "audit": True, **NIGHTLY}
    first = build(photos.manifest, out, **options)
    photos.rows.reverse()
    shutil.copy(photos.folder / "images/000.jpg", photos.folder / "copy.jpg")
    photos.rows.insert(0, {"path": "copy.jpg", "label": "emu", "day": "day 0.5"})
    sorted_keys.clear()
    quick = build(photos.manifest, out, **options)
    assert sorted_keys == ["copy.jpg"]
    assert (quick.added, quick.removed, quick.reused, quick.shards) == (1, 0, 12, first.shards + 1)
    assert "label_conflict" in [it.code for it in quick.findings]
    clean = build(photos.manifest, tmp_path / "clean", **options)
    assert (quick.split_classes, quick.findings) == (clean.split_classes, clean.findings)
    assert digests(out) == digests(tmp_path / "clean")
    assert validate(out).ok

    photos.rows.append({"path": "images/000.jpg", "label": "cat", "day": "day 9"})
    with pytest.raises(DataError, match='jpg", but their partition is "day 9" and'):
        build(photos.manifest, out, **options)


@pytest.mark.parametrize("seed", range(2))
def test_random_nights_equal_clean_builds(photos, out, tmp_path, seed):
    rng = random.Random(seed)
    options = {"keep_columns": "size", "max_rejects": 9, "label_type": "text", **NIGHTLY}
    options["classes"] = classes = put(tmp_path / "classes.txt", "cat\ndog\n")
    manifest = photos.folder / "m.jsonl"
    edits = [
        lambda row: photos.add(day=f"day {rng.randrange(5)}"),
        lambda row: photos.rows.remove(row),
        lambda row: photos.redraw(row["path"]),
        lambda row: (photos.folder / row["path"]).unlink(missing_ok=True),
        lambda row: row.update(label="emu"),
        lambda row: put(classes, "cat\ndog\nemu\n"),
        lambda row: row.update(day="day 4"),
        lambda row: row.update(size=0.5),
        lambda row: row.update(split="test"),
    ]
    for row in photos.rows:
        row["size"] = 1
    for night, edit in enumerate([lambda row: None, *rng.sample(edits, len(edits))]):
        edit(rng.choice(photos.rows))
        put(manifest, "\n".join(map(json.dumps, photos.rows)))
        report, clean = (build(manifest, it, **options) for it in (out, tmp_path / str(night)))
        assert digests(out) == digests(tmp_path / str(night))
        assert (report.split_classes, report.rejected) == (clean.split_classes, clean.rejected)
    assert validate(out).ok
