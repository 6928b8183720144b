import json
import os
import random
import shutil

import numpy as np
import pytest

from beam_tfrec import UsageError, open_dataset, read_records
from beam_tfrec.dataset.check import validation
from beam_tfrec.images import load
from tests.support.data import build, current, encoded, flip, noise, put, shards, validate


def check(*paths, deep=False):
    planned = validation.plan(list(map(str, paths)))
    return validation.summarise(
        validation.check(it, deep) if isinstance(it, tuple) else it for it in planned
    )


def problems(*paths, **options):
    return "\n".join(map(str, check(*paths, **options).problems))


@pytest.fixture
def copy(dataset_of, out):
    return shutil.copytree(dataset_of("raw"), out, symlinks=True)


def rewrite(tf, shard, change):
    examples = list(map(tf.train.Example.FromString, read_records(shard)))
    change(examples[1].features.feature)
    with tf.io.TFRecordWriter(str(shard)) as writer:
        for example in examples:
            writer.write(example.SerializeToString())
    return examples[1].features.feature


def test_a_flipped_byte(copy):
    flip(shards(copy)[0], 100)
    report = validate(copy)
    first = report.problems[0]
    key = open_dataset(copy).split("train")._read_keys(0)
    assert (report.ok, first.shard, first.record) == (False, "train-00000-of-00002.tfrecord", 0)
    assert (first.key, 0) == next(iter(key))
    assert "CRC should be" in first.message


def test_every_flipped_byte_of_a_shard_is_caught(copy):
    shard = shards(copy)[0]
    for offset in [*range(40), *range(40, shard.stat().st_size, 23), -1]:
        flip(shard, offset)
        assert not check(copy).ok, offset
        flip(shard, offset)
    assert check(copy).ok


def test_a_cut_inside_a_record(copy):
    os.truncate(shards(copy)[1], 50)
    assert "00001-of-00002.tfrecord, record 0: the file is cut at offset 50" in problems(copy)


@pytest.mark.parametrize("kept", [0, 2])
def test_a_cut_at_a_record_boundary(copy, kept):
    shard = shards(copy)[0]
    os.truncate(shard, sum(len(payload) + 16 for payload in list(read_records(shard))[:kept]))
    assert "expected 3 records in" in problems(copy)
    assert f"found {kept} in" in problems(shard)


def test_missing_stray_and_swapped_shards(copy):
    first, second = shards(copy)
    first.rename(first.with_name("train-old.tfrecord"))
    assert "train-00000-of-00002.tfrecord: the shard is missing" in problems(copy)
    assert "train-old.tfrecord: this stray file" in problems(copy)
    first.with_name("train-old.tfrecord").rename(second)
    assert "train-00001-of-00002.tfrecord: expected" in problems(copy)


def test_a_wrong_height_under_correct_crcs(tf, copy):
    def taller(features):
        features["height"].int64_list.value[0] += 1

    features = rewrite(tf, shards(copy)[0], taller)
    height, width = (features[side].int64_list.value[0] for side in ("height", "width"))
    assert (
        f"record 1 (key {features['key'].bytes_list.value[0].decode()}): image_raw has "
        f"{(height - 1) * width * 3} bytes, "
        f"but {height} x {width} x 3 uint8 needs {height * width * 3}."
    ) in problems(copy)


@pytest.mark.parametrize("name", ["label", "depth", "image_raw", "key"])
def test_a_missing_feature(tf, copy, name):
    rewrite(tf, shards(copy)[0], lambda features: features.pop(name))
    assert f"it has no feature {name}" in problems(copy)


@pytest.mark.parametrize(
    "name",
    [
        "meta/index/train-00000-of-00002.idx",
        "meta/rows/train-00000-of-00002.jsonl.gz",
        "dataset.json",
    ],
)
def test_damage_beside_the_shards(copy, name):
    flip(current(copy) / name, 3)
    assert name in problems(copy)


def test_a_newer_format_is_refused_by_name_and_new_fields_are_ignored(copy):
    path = current(copy) / "dataset.json"
    values = json.loads(path.read_text()) | {"later": 1}
    values["splits"]["train"]["shards"][0]["later"] = values["schema"]["later"] = 1
    put(path, json.dumps(values))
    assert check(copy).ok
    put(path, json.dumps(values | {"format_version": 2}))
    with pytest.raises(UsageError, match="format version 2"):
        open_dataset(copy)


def test_sources_reveal_swapped_channels_and_stale_pixels(photos, out, monkeypatch):
    convert = load.convert
    with monkeypatch.context() as patch:
        patch.setattr(load, "convert", lambda *arguments: (convert(*arguments)[0][:, :, ::-1], 255))
        build(photos.manifest, out, num_shards=3)
    assert validate(out).ok
    report = validate(out, compare_sources=7)
    assert report.compared == 7
    assert "red and blue are swapped" in report.problems[0].message
    build(photos.manifest, out, full=True)
    put(photos.folder / "images/001.png", noise(99, 10, 12))
    (problem,) = validate(out, compare_sources=99).problems
    assert problem.key == "images/001.png"
    assert "stale" in problem.message


@pytest.fixture
def foreign(tf, tmp_path):
    def feature(value):
        values = value if isinstance(value, list) else [value]
        kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[type(values[0])]
        return tf.train.Feature(**{kind: {"value": values}})

    def write(*rows, name="theirs.tfrecord", compression=""):
        with tf.io.TFRecordWriter(str(tmp_path / name), compression) as writer:
            for row in rows:
                if isinstance(row, dict):
                    features = {"feature": {name: feature(value) for name, value in row.items()}}
                    row = tf.train.Example(features=features).SerializeToString()
                writer.write(row)
        return tmp_path / name

    return write


SHAPE = {"height": 8, "width": 10, "depth": 3}
PNG = encoded(noise(0))


@pytest.mark.parametrize(
    ("row", "why"),
    [
        ({"image_raw": bytes(320), **SHAPE}, "fits depth 4"),
        ({"image_raw": bytes(480), **SHAPE}, "twice as long, so the type is probably uint16"),
        (
            {"img": bytes(960), "shape": [8, 10, 3]},
            "four times as long, so the type is probably float32",
        ),
        ({"image_raw": encoded(noise(0), "JPEG"), **SHAPE}, "a JPEG and not pixels"),
        (
            {"image/encoded": PNG, "image/height": 10, "image/width": 8},
            "Height and width are swapped",
        ),
        ({"image/encoded": b"<html>"}, "HTML"),
        ({"picture": PNG[:-30]}, "cut short"),
        ({"image": [0.5] * 79, "rows": 8, "cols": 10}, "has 79 values"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_the_doctor_says_why_a_record_will_not_reshape(foreign, row, why):
    assert why in problems(foreign(row, compression="GZIP"))


def test_sound_foreign_records_pass(tf, foreign):
    tensor = tf.io.serialize_tensor(noise(0).astype(np.float32)).numpy()
    for row in (
        {"image_raw": noise(0).tobytes(), **SHAPE},
        {"image_raw": bytes(80), "height": 8, "width": 10},
        {"image_raw": bytes(480), "dtype": b"uint16", **SHAPE},
        {"image": PNG, **SHAPE},
        {"image": tensor, **SHAPE},
    ):
        report = check(foreign(row, row, compression="ZLIB"), deep=True)
        assert (report.ok, report.records) == (True, 2), row.keys()


def test_a_grey_tensor_needs_no_depth_beside_it(tf, foreign):
    tensor = tf.io.serialize_tensor(noise(0, 8, 10, 1)).numpy()
    assert check(foreign({"image": tensor, "height": 8, "width": 10}), deep=True).ok


def test_later_records_are_held_to_the_first(foreign):
    assert "record 1: it has no height" in problems(
        foreign({"image": PNG, **SHAPE}, {"image": PNG})
    )


def test_only_deep_sees_damage_behind_a_sound_header(foreign):
    path = foreign({"image": PNG[:60] + bytes(40) + PNG[100:]})
    assert check(path).ok
    assert "does not decode" in problems(path, deep=True)


def test_what_was_not_checked_is_noted(tf, foreign):
    sequence = tf.train.SequenceExample(
        feature_lists={"feature_list": {"frames": {"feature": [{}]}}}
    )
    for row, note in [
        ({"x": 1.0}, "No image"),
        (sequence.SerializeToString(), "SequenceExamples"),
        (b"text", "not tf.train"),
    ]:
        report = check(foreign(row))
        assert report.ok
        assert note in report.notes[0]


def test_a_gap_in_foreign_shard_numbers_and_an_empty_file(foreign, tmp_path):
    foreign({"x": 1}, name="a-00000-of-00003")
    foreign(name="a-00002-of-00003")
    assert "a-00001-of-00003: the shard is missing" in problems(tmp_path)
    assert check(tmp_path / "a-00000-of-00003").ok
    assert "a-00002-of-00003: the file holds no records" in problems(tmp_path / "a-*")


@pytest.mark.parametrize("kind", ["raw", "jpeg", "masks", "png views", "arrays", "boxes"])
def test_fuzzed_records_are_reported_and_never_crash(dataset_of, foreign, kind):
    rng = random.Random(kind)
    original = next(read_records(shards(dataset_of(kind))[0]))
    rows = [original]
    for _ in range(600):
        data = bytearray(original)
        data[-rng.randrange(1, min(len(data), 200))] = rng.randrange(256)
        rows.append(bytes(data))
    report = check(foreign(*rows), deep=True)
    assert report.records == 601
    assert report.problem_count > 50


def test_the_public_tfrecords_validate(public_data):
    cifar = check(public_data / "tfrecords/cifar10_test_tiny.tfrecord", deep=True)
    penguins = check(public_data / "tfrecords/penguin.tfrecord.gz")
    assert (cifar.ok, cifar.records, cifar.notes) == (True, 100, [])
    assert (penguins.ok, penguins.records, len(penguins.notes)) == (True, 234, 1)
