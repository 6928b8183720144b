import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from beam_tfrec import DataError, UsageError, open_dataset, read_records
from tests.support.data import Photos, build, current, flip, pillow_pixels, python, shards
from tests.support.kinds import KINDS


@pytest.fixture(scope="module", params=["none", "gzip"])
def built(request, tmp_path_factory):
    photos = Photos(tmp_path_factory.mktemp("photos"), 31)
    build(photos.manifest, photos.folder / "out", num_shards=4, compression=request.param)
    return photos, pickle.loads(pickle.dumps(open_dataset(photos.folder / "out").split("train")))


def keys(records):
    return [record["key"] for record in records]


def test_a_split_is_a_sequence(built):
    photos, split = built
    in_order = keys(split)
    assert len(split) == len(set(in_order)) == 31
    assert keys(split[i] for i in np.array([30, 0, 17, 16, -1])) == [
        in_order[i] for i in (30, 0, 17, 16, -1)
    ]
    assert keys(split[5:12:3]) == in_order[5:12:3]
    assert np.array_equal(split[9]["image"], pillow_pixels(photos.folder / in_order[9]))
    with pytest.raises(IndexError):
        split[31]


def test_lookup_by_key(built):
    photos, split = built
    assert [split.lookup(row["path"])["label_text"] for row in photos.rows] == [
        row["label"] for row in photos.rows
    ]
    with pytest.raises(KeyError):
        split.lookup("absent")


def test_workers_and_threads_get_each_record_once(built):
    _, split = built
    shares = [keys(split.stream(worker, 3)) for worker in range(3)]
    assert list(map(len, shares)) == [11, 10, 10]
    assert shares == [keys(split)[worker::3] for worker in range(3)]
    with ThreadPoolExecutor(4) as pool:
        assert sorted(
            key for share in pool.map(keys, [iter(split)] * 4) for key in share
        ) == sorted(keys(split))
        assert keys(pool.map(split.__getitem__, range(31))) == keys(split)


def test_damage_is_an_error_and_never_a_shorter_epoch(dataset_of, out):
    shutil.copytree(dataset_of("raw"), out, symlinks=True)
    split, (first, second) = open_dataset(out).split("train"), shards(out)
    flip(second, 50)
    with pytest.raises(DataError, match="CRC"):
        split[3]
    os.truncate(first, len(next(read_records(first))) + 16)
    with pytest.raises(DataError, match="expected 3 records, found 1"):
        list(split)


def test_mistakes_are_named(dataset_of, tmp_path):
    with pytest.raises(UsageError, match='Did you mean "train"'):
        open_dataset(dataset_of("raw")).split("trian")
    with pytest.raises(UsageError, match="not a dataset"):
        open_dataset(tmp_path)


LOADERS = """
import sys
sys.modules["tensorflow"] = None
import beam_tfrec, grain, torch

split = beam_tfrec.open_dataset(sys.argv[1]).split("train")
expected = sorted(record["key"] for record in split)
batches = list(torch.utils.data.DataLoader(split, 2, shuffle=True, num_workers=2))
assert batches[0]["image"].shape == (2, 8, 8, 3) and batches[0]["label"].dtype == torch.int64
assert sorted(key for batch in batches for key in batch["key"]) == expected
shuffled = grain.MapDataset.source(split).shuffle(seed=1).to_iter_dataset()
assert sorted(record["key"] for record in shuffled) == expected
assert "apache_beam" not in sys.modules
print(len(expected))
"""


@pytest.mark.readers
def test_pytorch_and_grain_need_neither_tensorflow_nor_beam(dataset_of):
    assert python(LOADERS, dataset_of("jpeg")).strip() == "6"


# The tfrecord package's protos clash with TensorFlow's, so it gets a process of its own.
TFRECORD = """
import sys
from tfrecord.reader import tfrecord_loader

for part in range(3):
    for row in tfrecord_loader(*sys.argv[1:], {"key": "byte"}, shard=(part, 3)):
        print(bytes(row["key"]).decode())
"""


def test_the_tfrecord_package_seeks_by_our_index(dataset_of):
    out = dataset_of("raw")
    index = current(out) / "meta/index/train-00000-of-00002.idx"
    assert (
        python(TFRECORD, shards(out)[0], index).split()
        == keys(open_dataset(out).split("train"))[:3]
    )


@pytest.mark.parametrize(
    "kind", [kind for kind, (_, it) in KINDS.items() if "compression" not in it]
)
def test_tfds_opens_a_version(dataset_of, kind):
    import tensorflow_datasets as tfds

    ours = {record["key"]: record for record in open_dataset(dataset_of(kind)).split("train")}
    theirs = list(
        tfds.as_numpy(tfds.builder_from_directory(current(dataset_of(kind))).as_dataset("train"))
    )
    assert sorted(row["key"].decode() for row in theirs) == sorted(ours)
    for row in theirs:
        record = ours[row["key"].decode()]
        assert np.array_equal(row.get("label"), record.get("label"))
        if kind in ("raw", "uniform", "masks"):
            image = row["image_raw"].reshape(row["height"], row["width"], row["depth"])
            assert np.array_equal(image, record["image"])
        if kind == "garden masks":
            assert np.array_equal(row["image/encoded"], record["image"])
