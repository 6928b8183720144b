import io
import json
import pickle
import sys
import tarfile

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import beam_tfrec
from beam_tfrec import DataError, RunError, UsageError, storage
from beam_tfrec.dataset_format.metadata import open_version
from beam_tfrec.exporting import FORMATS
from beam_tfrec.exporting.folder import Export
from beam_tfrec.exporting.tars import Tars
from tests.support.data import IN_PROCESS, build, flip, put, records, shards
from tests.support.kinds import KINDS


def export(path, output, format):
    return beam_tfrec.export(path, output, format=format, pipeline_options=IN_PROCESS)


def export_by_steps(path, output, format):
    """The job's own steps, with no pipeline."""
    job = Export(open_version(path), format, str(output), "run")
    job.check(), job.begin()
    splits = job.version.metadata.splits
    job.finish([job.stage(name, shard) for name in splits for shard in splits[name].shards])
    return job.load_report()


def contents(folder):
    return {it.name: it.read_bytes() for it in folder.rglob("*") if it.is_file()}


def pixels(data):
    return np.atleast_3d(Image.open(io.BytesIO(data)))


@pytest.fixture
def pets(photos, out):
    """With the keys that WebDataset and tar find hard, a blank, and a split of an unusual name."""
    keys = ["a.rf.1", "a.rf.2", "../up", "/root", "__x__", "é 猫", "x" * 300 + "1", "x" * 300 + "2"]
    for number, row in enumerate(photos.rows):
        row["key"] = keys[number] if number < len(keys) else f"k{number}"
        row |= {"split": "train" if number < 9 else "north", "age": number or ""}
    options = {"key_column": "key", "keep_columns": "age:int", "num_shards": 2}
    build(photos.manifest, out, image_encoding="original", **options)
    return {
        row["key"]: row | {"data": (photos.folder / row["path"]).read_bytes()}
        for row in photos.rows
    }


@pytest.mark.parametrize("format", FORMATS)
def test_one_file_for_each_shard_and_the_same_bytes_each_time(pets, out, tmp_path, format):
    report = export(out, tmp_path / "a", format)
    export_by_steps(out, tmp_path / "b", format)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    names = [shard.stem + FORMATS[format].suffix for shard in shards(out)]
    assert sorted(contents(tmp_path / "a")) == sorted([*names, "export.json", *report.side_files])
    assert (report.splits, report.classes) == ({"north": 3, "train": 9}, ["cat", "dog"])


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_keeps_its_values_in_parquet_and_in_tars(dataset_of, tmp_path, kind):
    expected = records(dataset_of(kind))
    for format in ("parquet", "webdataset"):
        assert export_by_steps(dataset_of(kind), tmp_path / format, format).warnings == []
    rows = [
        it for file in tmp_path.glob("parquet/*.parquet") for it in pq.read_table(file).to_pylist()
    ]
    samples = {}
    for file in tmp_path.glob("webdataset/*.tar"):
        with tarfile.open(file) as tar:
            for member in tar:
                stem, _, field = member.name.partition(".")
                samples.setdefault(stem, {})[field] = tar.extractfile(member).read()
    by_key = {json.loads(it["json"])["key"]: it for it in samples.values()}
    assert sorted(row["key"] for row in rows) == sorted(by_key) == sorted(expected)
    for row in rows:
        record, sample = expected[row["key"]], by_key[row["key"]]
        assert np.array_equal(row.get("label"), record.get("label"))
        assert len(row.get("views", ())) == len(record.get("views", ()))
        if "boxes" in record:
            assert row["image/object/bbox/xmin"] == record["boxes"][:, 1].tolist()
            assert (
                json.loads(sample["json"])["image/object/bbox/xmin"]
                == row["image/object/bbox/xmin"]
            )
        for name in {"image", "mask", "features", "scan"} & record.keys():
            prefix = "" if name == "image" else f"{name}."
            if not isinstance(row[name], dict):
                assert np.array_equal(row[name], record[name])
                assert np.array_equal(np.load(io.BytesIO(sample[f"{prefix}npy"])), record[name])
                continue
            assert row[name]["bytes"] == (sample.get(f"{prefix}png") or sample["jpg"])
            if kind not in ("original grey", "mixed png"):
                shape = record[name].shape
                assert np.array_equal(
                    np.broadcast_to(pixels(row[name]["bytes"]), shape), record[name]
                )


def test_a_failed_export_leaves_nothing_or_the_earlier_one(pets, out, tmp_path):
    export_by_steps(out, tmp_path / "earlier", "parquet")
    earlier = contents(tmp_path / "earlier")
    flip(shards(out)[-1], 200)
    for folder in ("new", "earlier"):
        with pytest.raises(DataError, match="train-00001-of-00002"):
            export(out, tmp_path / folder, "webdataset")
    assert (contents(tmp_path / "new"), contents(tmp_path / "earlier")) == ({}, earlier)


def test_an_export_that_dies_while_naming_its_files_is_replaced(pets, out, tmp_path, monkeypatch):
    def dying(source, path, clone=storage.clone):
        if "train-00001" in path:
            raise RunError("the disk is gone")
        clone(source, path)

    with monkeypatch.context() as patch, pytest.raises(RunError):
        patch.setattr(storage, "clone", dying)
        export_by_steps(out, tmp_path / "x", "webdataset")
    assert not (tmp_path / "x/export.json").exists()
    export_by_steps(out, tmp_path / "x", "parquet")
    assert {it.suffix for it in (tmp_path / "x").iterdir()} == {".parquet", ".json", ".md"}


def test_the_last_step_can_run_twice(pets, out, tmp_path):
    job = Export(open_version(out), "webdataset", str(tmp_path / "x"), "run")
    job.begin()
    splits = job.version.metadata.splits
    staged = [job.stage(name, shard) for name in splits for shard in splits[name].shards]
    job.finish(staged)
    first = contents(tmp_path / "x")
    job.finish(staged)
    assert contents(tmp_path / "x") == first


def test_a_file_that_reads_back_differently_is_refused(pets, out, tmp_path, monkeypatch):
    monkeypatch.setattr(
        Tars, "read", lambda self, path, read=Tars.read: list(read(self, path))[:-2]
    )
    with pytest.raises(RunError, match="does not read back"):
        export_by_steps(out, tmp_path / "x", "webdataset")


def test_what_is_refused_at_once(pets, out, tmp_path, monkeypatch):
    mine = put(tmp_path / "mine/README.md", "mine")
    for output, format, words in [
        (mine.parent, "parquet", "not part of an earlier export"),
        (mine, "parquet", "is a file"),
        (out / "v000001/x", "parquet", "inside the version"),
        (tmp_path / "x", "parqet", 'Did you mean "parquet"'),
    ]:
        with pytest.raises(UsageError, match=words):
            export(out, output, format)
    monkeypatch.setitem(sys.modules, "array_record.python.array_record_module", None)
    with pytest.raises(UsageError, match=r"beam_tfrec\[array-record\]"):
        export(out, tmp_path / "x", "array-record")


@pytest.mark.readers
def test_grain_reads_array_records(pets, out, tmp_path):
    import grain

    export(out, tmp_path / "x", "array-record")
    source = grain.sources.ArrayRecordDataSource(sorted(map(str, tmp_path.glob("x/train-*"))))
    decode = pickle.loads(pickle.dumps(beam_tfrec.open_dataset(out).decode))
    found = list(grain.MapDataset.source(source).shuffle(seed=0).map(decode))
    assert len(found) == 9
    for record in found:
        assert record["label_text"] == pets[record["key"]]["label"]
        assert (record["image"] == pixels(pets[record["key"]]["data"])).all()


@pytest.mark.readers
def test_webdataset_reads_tars(pets, photos, out, tmp_path):
    import webdataset

    export(out, tmp_path / "x", "webdataset")
    files = sorted(map(str, tmp_path.glob("x/*.tar")))
    found = list(
        webdataset.WebDataset(files, shardshuffle=False).decode().to_tuple("jpg;png", "cls", "json")
    )
    assert {
        it["key"]: (data, ["cat", "dog"][label], it["meta/age"] or "") for data, label, it in found
    } == {key: (row["data"], row["label"], row["age"]) for key, row in pets.items()}
    photos.rows[1:] = photos.rows[:1] * 2
    build(photos.manifest, tmp_path / "repeats", duplicates="keep", num_shards=1)
    export(tmp_path / "repeats", tmp_path / "x", "webdataset")
    assert len(list(webdataset.WebDataset(str(*tmp_path.glob("x/*.tar")), shardshuffle=False))) == 3


@pytest.mark.readers
def test_hugging_face_reads_parquet(pets, out, dataset_of, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    import datasets

    export(out, tmp_path / "x", "parquet")
    loaded = datasets.load_dataset(str(tmp_path / "x"))
    assert loaded.num_rows == {"north": 3, "train": 9}
    for row in (row for split in loaded.values() for row in split):
        assert loaded["train"].features["label"].int2str(row["label"]) == pets[row["key"]]["label"]
        assert np.array_equal(np.atleast_3d(row["image"]), pixels(pets[row["key"]]["data"]))
    for kind in KINDS:
        export_by_steps(dataset_of(kind), tmp_path / kind, "parquet")
        train = datasets.load_dataset(str(tmp_path / kind), split="train")
        assert [row["key"] for row in train] == list(records(dataset_of(kind)))
        assert kind != "views" or isinstance(train[0]["views"][0], Image.Image)
        assert kind != "mixed png" or train.features["label"].feature.names == ["a", "b"]


def many_classes(photos, tmp_path, out):
    names = ["cat", "dog", *(f"class number {it}" for it in range(8000))]
    build(photos.manifest, out, classes=put(tmp_path / "c.txt", "\n".join(names)), num_shards=3)
    export_by_steps(out, tmp_path / "x", "parquet")
    return names


def test_very_many_classes_are_named_in_one_file_of_a_split(photos, tmp_path, out):
    names = many_classes(photos, tmp_path, out)
    files = sorted((tmp_path / "x").glob("*.parquet"))
    assert [it.stat().st_size > 100_000 for it in files] == [True, False, False]
    options = {"key_column": "key", "ignore_columns": "label_text,height,width,depth"}
    build(files[1:], tmp_path / "again", **options)
    assert beam_tfrec.open_dataset(tmp_path / "again").classes == names
    assert all(
        it["label"] == records(out)[key]["label"] for key, it in records(tmp_path / "again").items()
    )
    files[0].unlink()
    with pytest.raises(UsageError, match="the dataset's classes are named in"):
        build(files[1:], tmp_path / "other", **options)


@pytest.mark.readers
def test_hugging_face_finds_classes_that_one_file_names(photos, tmp_path, out, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    import datasets

    names = many_classes(photos, tmp_path, out)
    train = datasets.load_dataset(str(tmp_path / "x"), split="train")
    assert train.features["label"].names == names
    assert [names[it] for it in train["label"]] == list(train["label_text"])
