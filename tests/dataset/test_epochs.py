"""An epoch's order: who gets which record, resuming, mixing, and what it costs to read."""

import itertools
import os
import pickle
import shutil
import tracemalloc

import numpy as np
import pytest

from beam_tfrec import DataError, UsageError, open_dataset
from beam_tfrec.dataset.read import feed, order, reads, shard
from beam_tfrec.dataset.read.order import ShuffledOrder, Stock
from tests.support.data import ROOT, build, flip, npy, put, shards, write_csv
from tests.support.numbered import numbered, numbers, shrink_windows, variety, watch_reads

DAYS = [day for day in range(20) for _ in range(400 if day < 2 else 100)]
COMPRESSIONS = ["none", "gzip"]


@pytest.fixture(scope="module", params=COMPRESSIONS)
def small(request, tmp_path_factory):
    options = {"num_shards": 3, "compression": request.param}
    return numbered(tmp_path_factory.mktemp("small"), [0] * 23, **options).split("train")


@pytest.fixture(scope="module", params=COMPRESSIONS)
def days(request, tmp_path_factory):
    options = {"partition_by": "day", "compression": request.param}
    return numbered(tmp_path_factory.mktemp("days"), DAYS, **options).split("train")


def together(split, workers, **options):
    """What the workers get, a step at a time."""
    shares = [numbers(split.stream(it, workers, **options)) for it in range(workers)]
    assert not options["shuffle"] or len(set(map(len, shares))) == 1
    return [it for step in itertools.zip_longest(*shares) for it in step if it is not None]


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("window", [8, 1000])
def test_an_epoch_resumes_at_every_step_on_any_number_of_workers(
    small, monkeypatch, shuffle, window
):
    shrink_windows(monkeypatch, window)
    options = {"shuffle": shuffle, "seed": 1, "epoch": 2}
    whole = numbers(small.stream(**options))
    assert sorted(whole) == list(range(23))
    assert (whole == numbers(small[:])) != shuffle
    for start, workers in itertools.product(range(24), (1, 2, 5)):
        repeats = -(23 - start) % workers if shuffle else 0
        assert together(small, workers, start=start, **options) == whole[start:] + whole[:repeats]


def test_more_workers_than_records_take_equal_steps(small):
    assert sorted(together(small, 50, shuffle=True)[:23]) == list(range(23))


def test_the_order_follows_the_seed_and_the_epoch_and_nothing_else(small):
    def epoch(split=small, **options):
        return tuple(numbers(split.stream(0, 2, shuffle=True, **options)))

    assert epoch() == epoch(pickle.loads(pickle.dumps(small)), seed=0, epoch=0)
    assert len({frozenset(it) for it in (epoch(), epoch(seed=1), epoch(epoch=1))}) == 3


def test_the_order_is_that_which_saved_checkpoints_mean():
    """These were recorded when REVISION was set. If they must change, so must it."""
    found = [
        ShuffledOrder([Stock([3000] * 100, 40_000, is_compressed, 300_000)], 7, 3)
        .records_at(np.arange(150_000, 150_003))
        .tolist()
        for is_compressed in (False, True)
    ]
    assert (order.REVISION, found) == (1, [[246879, 290722, 244609], [225582, 161231, 171925]])


@pytest.mark.parametrize("seed", range(40))
def test_any_shards_give_each_record_its_quota(seed):
    rng = np.random.default_rng(seed)
    lengths = [rng.integers(0, 300, rng.integers(1, 9)) + 1 for _ in range(rng.integers(1, 4))]
    stocks = [
        Stock(it.tolist(), 4 ** int(rng.integers(4, 15)), rng.random() < 0.5, int(quota))
        for it in lengths
        for quota in [it.sum() if seed % 2 else rng.integers(1, 2000)]
    ]
    epoch, positions = ShuffledOrder(stocks, seed, seed), np.arange(sum(it.quota for it in stocks))
    windows = np.split(positions, positions[epoch.window :: epoch.window])
    drawn = np.concatenate(list(map(epoch.records_at, windows)))
    ends = np.cumsum([it.sum() for it in lengths])
    for stock, times in zip(
        stocks, np.split(np.bincount(drawn, minlength=ends[-1]), ends[:-1]), strict=True
    ):
        assert times.sum() == stock.quota
        assert np.ptp(times) <= 1


def test_partitions_are_mixed_from_the_first_batch_to_the_last(days, monkeypatch):
    shrink_windows(monkeypatch, 256)
    drawn = np.array([it["label"] for it in days.stream(shuffle=True)])
    assert sorted(drawn) == DAYS
    assert variety(drawn, 25) > 0.9
    assert all(0.2 < np.mean(quarter < 2) < 0.42 for quarter in np.split(drawn, 4))
    assert variety([it["label"] for it in days.stream(1, 2, shuffle=True)], 25) > 0.85


def test_no_record_keeps_its_place_in_the_epoch(days, monkeypatch):
    shrink_windows(monkeypatch, 256)
    places = [np.argsort(numbers(days.stream(shuffle=True, epoch=it))) for it in range(3)]
    # For two perfect shuffles it is a third.
    assert np.mean(np.abs(np.diff(places, axis=0))) / len(DAYS) > 0.25


@pytest.fixture(scope="module", params=COMPRESSIONS)
def heavy(request, tmp_path_factory):
    """40 MB in 4,000 records."""
    folder = tmp_path_factory.mktemp("heavy")
    rows = put(folder / "rows.bin", np.random.default_rng(0).bytes(4000 * 10_000))
    options = {"num_shards": 8, "compression": request.param}
    build(rows, folder / "out", binary_record="features:uint8[10000]", **options)
    return open_dataset(folder / "out").split("train")


def test_workers_read_their_own_long_runs(heavy, monkeypatch):
    monkeypatch.setattr(order, "WINDOW_BYTES", 20 << 20)
    monkeypatch.setattr(order, "_STREAMS", (16, 8))
    monkeypatch.setattr(shard, "_ON_A_DISK", shard._IN_A_BUCKET._replace(gap_bytes=0))
    sizes = watch_reads(monkeypatch)
    keys = {it["key"] for worker in range(4) for it in heavy.stream(worker, 4, shuffle=True)}
    assert len(keys) == 4000
    assert np.mean(sizes) > 30 * 10_000
    assert sum(sizes) < (2.5 if heavy.files[0].endswith(".gz") else 1.1) * 40e6


def test_memory_is_bounded_by_the_window(heavy, monkeypatch):
    monkeypatch.setattr(order, "WINDOW_BYTES", 4 << 20)
    monkeypatch.setattr(shard, "BLOCK_BYTES", 1 << 16)
    tracemalloc.start()
    try:
        assert sum(1 for _ in heavy.stream(shuffle=True)) == 4000
        assert tracemalloc.get_traced_memory()[1] < 16e6
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module", params=COMPRESSIONS)
def lopsided(request, tmp_path_factory):
    """4,000 tiny records, and then 40 of 500 kB."""
    folder = tmp_path_factory.mktemp("lopsided")
    tiny, large = (
        put(folder / f"{size}.npy", npy(np.ones(size, np.uint8))) for size in (1, 500_000)
    )
    rows = [{"key": at, "features": tiny if at < 4000 else large} for at in range(4040)]
    options = {"no_shuffle": True, "num_shards": 2, "compression": request.param}
    build(write_csv(folder / "m.csv", rows), folder / "out", array_columns="features", **options)
    return open_dataset(folder / "out").split("train")


@pytest.mark.parametrize("shuffle", [False, True])
def test_memory_is_bounded_by_bytes_where_sizes_are_mixed(lopsided, monkeypatch, shuffle):
    """Windows of the mean record's size would hold most of the large ones at once."""
    monkeypatch.setattr(feed, "_AHEAD_BYTES", 1 << 20)
    monkeypatch.setattr(order, "WINDOW_BYTES", 1 << 20)
    monkeypatch.setattr(order, "_STREAMS", (1,))
    # Each place in a compressed shard has buffers, whose bound is for far more data than this.
    monkeypatch.setattr(reads, "_MOST_CURSORS", 1)
    tracemalloc.start()
    try:
        assert sum(len(it["features"]) for it in lopsided.stream(shuffle=shuffle)) == 20_004_000
        # The peak depends on how far the threads get. With no bound on a window it is 20 MB.
        assert tracemalloc.get_traced_memory()[1] < 14e6
    finally:
        tracemalloc.stop()


def _append_a_copy(path):
    path.write_bytes(path.read_bytes() * 2)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: flip(path, path.stat().st_size // 2), "damaged"),
        (lambda path: os.truncate(path, path.stat().st_size - 5), "is cut"),
        (_append_a_copy, "expected 8 records, found 16"),
        (os.unlink, "is missing"),
    ],
)
def test_damage_is_named(small, out, harm, message):
    shutil.copytree(os.path.dirname(os.path.dirname(small.files[0])), out, symlinks=True)
    harm(shards(out)[1])
    with pytest.raises(DataError, match=f"train-00001.*{message}"):
        list(open_dataset(out).split("train").stream(shuffle=True))


def test_a_dataset_of_the_first_release_shuffles():
    split = open_dataset(ROOT / "tests/data/format-1/dataset").split("train+test")
    assert sorted(it["key"] for it in split.stream(shuffle=True)) == sorted(
        it["key"] for it in split[:]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": 24}, "at most 23, not 24"),
        ({"start": -1}, "start must be a whole number from 0"),
        ({"epoch": 1.5}, "epoch must be a whole number"),
        ({"seed": "a"}, "seed must be a whole number"),
        ({"worker": 2, "workers": 2}, "not 2 of 2"),
    ],
)
def test_a_wrong_place_is_refused_at_once(small, options, message):
    with pytest.raises(UsageError, match=message):
        small.stream(shuffle=True, **options)
