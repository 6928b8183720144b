"""A reader gives the records of the version that it opened, or an error."""

import shutil
from pathlib import Path

import pytest

from beam_tfrec import DataError, open_dataset
from beam_tfrec.dataset.read import tf_native
from tests.support.data import build, current, noise, put
from tests.support.numbered import numbered, numbers

PETS = ["cat", "dog"] * 6
READS = {
    "stream": list,
    "shuffled": lambda split: list(split.stream(shuffle=True)),
    "index": lambda split: split[:],
    "lookup": lambda split: [split.lookup(f"{number:06}") for number in range(len(PETS))],
    "sample": lambda split: list(split.sample()),
}


@pytest.fixture(scope="module", params=["none", "gzip"])
def built(request, tmp_path_factory):
    """Two datasets with the same keys and sizes. Only one label, in mid-shard, differs."""
    options = {"compression": request.param, "no_shuffle": True}
    folders = [tmp_path_factory.mktemp(name) for name in ("pets", "other")]
    for folder, labels in zip(folders, (PETS, [*PETS[:5], "cat", *PETS[6:]]), strict=True):
        numbered(folder, labels, num_shards=1, **options)
    return [folder / "out" for folder in folders]


@pytest.fixture
def copy(built, out):
    shutil.copytree(built[0], out, symlinks=True)
    return out


def swap_shard(out, other):
    (shard,) = open_dataset(out).split("train").files
    Path(shard).write_bytes(Path(open_dataset(other).split("train").files[0]).read_bytes())


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("has_begun", [False, True])
def test_a_dataset_that_was_built_in_its_place_is_told(built, copy, read, has_begun):
    split = open_dataset(copy).split("train")
    if has_begun:
        READS[read](split)
    shutil.rmtree(copy)
    shutil.copytree(built[1], copy, symlinks=True)
    with pytest.raises(DataError, match="was built again after it was opened"):
        READS[read](split)


@pytest.mark.parametrize("read", READS)
def test_a_shard_of_sound_records_that_are_not_its_own_is_told(built, copy, read):
    swap_shard(copy, built[1])
    with pytest.raises(DataError, match=r"train-00000.*expected the digest"):
        READS[read](open_dataset(copy).split("train"))


@pytest.mark.parametrize("way", ["natively", "shuffled", "too large to check natively"])
def test_tensorflow_tells_it_too(tf, built, copy, monkeypatch, way):
    if way.startswith("too large"):
        monkeypatch.setattr(tf_native, "MOST_SHARD_BYTES", 100)
    records = open_dataset(copy).split("train").to_tf(shuffle=way == "shuffled")
    assert sorted(numbers(records)) == list(range(len(PETS)))
    swap_shard(copy, built[1])
    message = "does not hold the records" if way == "natively" else "expected the digest"
    with pytest.raises(tf.errors.OpError, match=message):
        list(records)


def test_a_cache_that_another_reader_has_spoilt_harms_nobody(built, copy, tmp_path, monkeypatch):
    """The spoiler is killed before it has had the blocks forgotten."""
    swap_shard(copy, built[1])
    with monkeypatch.context() as patch, pytest.raises(DataError):
        patch.setattr("beam_tfrec.dataset.read.cache.Cache.forget", lambda *_: None)
        list(open_dataset(copy, cache=tmp_path / "cache").split("train"))
    # As with a shard of many blocks, which is not yet whole in the cache.
    monkeypatch.setattr("beam_tfrec.dataset.read.cache.Cache._check_if_whole", lambda *_: None)
    intact = open_dataset(built[0], cache=tmp_path / "cache").split("train")
    assert [record["label_text"] for record in intact] == PETS


@pytest.mark.parametrize("harm", ["missing", "garbled"])
def test_a_sound_shard_is_read_without_its_row_table(built, copy, harm):
    (table,) = (current(copy) / "meta/rows").iterdir()
    table.unlink()
    if harm == "garbled":
        table.write_bytes(b"?")
    assert [record["label_text"] for record in open_dataset(copy).split("train")] == PETS
    swap_shard(copy, built[1])
    with pytest.raises(DataError, match="expected the digest"):
        list(open_dataset(copy).split("train"))


def test_a_table_with_a_reject_and_with_a_name_that_is_no_utf8_is_read(tmp_path, out):
    put(tmp_path / "photos/a/caf\udce9.png", noise(0, 4, 4))
    put(tmp_path / "photos/a/damaged.png", b"\x89PNG")
    put(tmp_path / "photos/b/plain.png", noise(1, 4, 4))
    build(tmp_path / "photos", out, max_rejects=1, num_shards=1)
    assert sorted(record["label"] for record in open_dataset(out).split("train")) == [0, 1]
