"""Training from a bucket, with and without a cache."""

import fcntl
import itertools
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from beam_tfrec import DataError, RunError, UsageError, open_dataset, storage
from beam_tfrec.dataset.read import cache
from tests.support.data import build, flip, npy, put, write_csv
from tests.support.numbered import watch_reads
from tests.support.servers import wait_for

RECORD_BYTES, RECORDS = 50_000, 100


@pytest.fixture(scope="module")
def rows():
    return np.random.default_rng(0).integers(0, 256, (RECORDS, RECORD_BYTES), np.uint8)


@pytest.fixture(scope="module")
def built(rows, tmp_path_factory):
    """Two shards of one size, and three blocks each."""
    folder = tmp_path_factory.mktemp("rows")
    cells = [
        {"key": f"{n:03}", "features": put(folder / f"{n}.npy", npy(it))}
        for n, it in enumerate(rows)
    ]
    manifest = write_csv(folder / "m.csv", cells)
    for compression in ("none", "gzip"):
        options = {"num_shards": 2, "compression": compression}
        build(manifest, folder / compression, array_columns="features", **options)
    return folder


def upload(folder, root):
    for file in (it for it in (folder / "v000001").rglob("*") if it.is_file()):
        storage.write(f"{root}/{file.relative_to(folder / 'v000001')}", file.read_bytes())
    return root


@pytest.fixture
def root(built, s3):
    return upload(built / "none", s3)


def assert_an_epoch(split, rows, **options):
    found = {int(it["key"]): it["features"] for it in split.stream(shuffle=True, **options)}
    assert np.array_equal([found[number] for number in range(RECORDS)], rows)


def shard_requests(server):
    """For a shard's bytes, or for its row table."""
    return [it for it in server.requests if it[0] == "GET" and "/train-" in it[1]]


def blocks_in(folder):
    return sorted(it for it in Path(folder).rglob("*") if it.is_file() and it.name.isdigit())


def test_every_store_feeds_tensorflow_and_the_cache(store, built, rows, tmp_path, tf):
    root = upload(built / "none", store.root)
    (batch,) = open_dataset(root).split("train").to_tf(batch_size=RECORDS)
    assert np.array_equal(batch["features"], rows[list(map(int, batch["key"].numpy()))])
    assert_an_epoch(open_dataset(root, cache=tmp_path).split("train"), rows)
    store.reset()
    assert_an_epoch(open_dataset(root, cache=tmp_path).split("train"), rows, epoch=1)
    assert shard_requests(store) == []


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("is_cached", [False, True])
def test_faults_of_the_store_are_retried(
    built, rows, s3, s3_server, tmp_path, compression, is_cached
):
    root = upload(built / compression, s3)
    faults = iter([503, "drop", 500, "drop"])
    s3_server.fault = lambda method, path: next(faults, None) if ".tfrecord" in path else None
    assert_an_epoch(open_dataset(root, cache=tmp_path if is_cached else None).split("train"), rows)
    assert next(faults, None) is None


def test_a_store_that_stays_down_ends_the_epoch(root, s3_server, tmp_path):
    split = open_dataset(root, cache=tmp_path).split("train")
    s3_server.fault = lambda method, path: 500
    with pytest.raises(RunError, match="Could not read"):
        list(split.stream(shuffle=True))


def test_a_shard_with_sound_records_of_another_is_told_by_its_digest(root, rows, tmp_path):
    split = open_dataset(root, cache=tmp_path).split("train")
    first, second = map(storage.read, split.files)
    assert len(first) == len(second)
    storage.write(split.files[0], second)
    for _ in range(2):
        with pytest.raises(DataError, match=r"train-00000.*expected the digest"):
            list(open_dataset(root, cache=tmp_path).split("train").stream(shuffle=True))
    storage.write(split.files[0], first)
    assert_an_epoch(split, rows)


def test_damage_in_the_store_is_not_kept(root, rows, tmp_path):
    split = open_dataset(root, cache=tmp_path).split("train")
    sound = storage.read(split.files[0])
    storage.write(split.files[0], sound[:1000] + bytes(100) + sound[1100:])
    with pytest.raises(DataError, match=r"record 0: .* CRC"):
        split[0]
    storage.write(split.files[0], sound)
    assert_an_epoch(split, rows)


def test_damage_in_the_cache_is_only_a_miss(root, rows, tmp_path, monkeypatch):
    assert_an_epoch(open_dataset(root, cache=tmp_path).split("train"), rows)
    blocks, sizes = blocks_in(tmp_path), watch_reads(monkeypatch)
    flip(blocks[0], 500)
    os.truncate(blocks[1], 0)
    blocks[3].write_bytes(blocks[4].read_bytes())
    (tmp_path / "beam_tfrec-cache/size").write_text("?")
    assert_an_epoch(open_dataset(root, cache=tmp_path).split("train"), rows)
    assert len(sizes) == 3


@pytest.mark.parametrize("limit", [600, 3_000_000])
def test_the_cache_keeps_to_its_bound_and_to_its_own_files(
    root, rows, tmp_path, monkeypatch, limit
):
    own, sizes, replace = put(tmp_path / "mine/0", "kept"), [0], Path.replace

    def measured(scratch, file):
        sizes.append(sum(it.stat().st_size for it in [scratch, *blocks_in(file.parents[1])]))
        return replace(scratch, file)

    monkeypatch.setattr(Path, "replace", measured)
    split = open_dataset(root, cache=tmp_path, cache_bytes=limit).split("train")
    for epoch in range(2):
        assert_an_epoch(split, rows, epoch=epoch)
    assert limit / 2 < max(sizes) <= limit
    assert own.read_text() == "kept"


READER = """
import sys, beam_tfrec
split = beam_tfrec.open_dataset(sys.argv[1], cache=sys.argv[2]).split("train")
print(len(list(split.stream(shuffle=True))))
"""


def reader(root, folder):
    return subprocess.Popen([sys.executable, "-c", READER, root, folder], stdout=subprocess.PIPE)


def test_the_processes_of_a_host_download_each_block_once(root, s3_server, tmp_path):
    s3_server.reset()
    readers = [reader(root, tmp_path) for _ in range(3)]
    assert [int(it.communicate(timeout=120)[0]) for it in readers] == [RECORDS] * 3
    assert len(shard_requests(s3_server)) == 2 * (3 + 1)


def test_a_reader_killed_while_it_downloads_holds_nobody_up(
    root, rows, s3_server, tmp_path, monkeypatch
):
    asked, killed = itertools.count(), threading.Event()

    def stall(method, path):
        if ".tfrecord" in path and next(asked) >= 2:
            killed.wait(120)

    s3_server.fault = stall
    with reader(root, tmp_path) as process:
        try:
            wait_for(lambda: len(blocks_in(tmp_path)) == 2 and list(tmp_path.rglob("*.part")))
        finally:
            process.kill()
            killed.set()
    monkeypatch.setattr(cache, "PATIENCE_SECONDS", float("inf"))
    assert_an_epoch(open_dataset(root, cache=tmp_path).split("train"), rows)
    assert (len(blocks_in(tmp_path)), list(tmp_path.rglob("*.part"))) == (6, [])


def test_a_lock_that_is_never_freed_is_passed_by(root, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "PATIENCE_SECONDS", 0.02)
    with open(put(tmp_path / "beam_tfrec-cache/size", "")) as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert_an_epoch(open_dataset(root, cache=tmp_path).split("train"), rows)


def test_a_full_disk_is_a_warning(root, rows, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "replace", full)
    with pytest.warns(UserWarning, match="No space left"):
        assert_an_epoch(open_dataset(root, cache=tmp_path).split("train"), rows)


def test_a_cache_that_cannot_be_is_refused(built, tmp_path):
    for options, message in [
        ({"cache": put(tmp_path / "file", "")}, "cannot be written"),
        ({"cache": "s3://bucket/cache"}, "a folder on this host"),
        ({"cache": tmp_path, "cache_bytes": "10GB"}, "a size such as"),
        ({"cache_bytes": 10}, "Give the cache's folder too"),
    ]:
        with pytest.raises(UsageError, match=message):
            open_dataset(built / "none", **options)


@pytest.mark.readers
def test_a_data_loaders_workers_share_their_downloads_with_no_cache(root, s3_server):
    from torch.utils.data import DataLoader

    batches = open_dataset(root).split("train").to_torch(batch_size=4, shuffle=True)
    s3_server.reset()
    keys = [key for it in DataLoader(batches, None, num_workers=2) for key in it["key"]]
    assert sorted(map(int, keys)) == list(range(RECORDS))
    assert len(shard_requests(s3_server)) == 2 * (3 + 1)
