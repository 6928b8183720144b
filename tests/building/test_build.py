"""The main job: what is written, what is refused, and that the same input gives the same bytes."""

import json
import os
import random

import numpy as np
import pytest

import beam_tfrec
from beam_tfrec import DataError, UsageError, open_dataset
from beam_tfrec.building.plan.shard_plan import shard_count
from beam_tfrec.dataset_format.order import SplitChooser, order_hash
from beam_tfrec.options import Options
from tests.support.data import (
    Photos,
    build,
    current,
    digests,
    noise,
    pillow_pixels,
    put,
    records,
    rejects,
    shards,
    write_csv,
)


@pytest.mark.parametrize(
    ("compression", "name"), [("none", ""), ("gzip", "GZIP"), ("zlib", "ZLIB")]
)
def test_tensorflow_alone_gets_pillows_pixels(tf, photos, out, compression, name):
    build(photos.manifest, out, compression=compression, num_shards=3)
    files = list(map(str, shards(out)))
    serialized = list(tf.data.TFRecordDataset(files, name).as_numpy_iterator())
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        queue = tf.compat.v1.FIFOQueue(len(files), tf.string)
        read = tf.compat.v1.TFRecordReader(options=tf.io.TFRecordOptions(name)).read(queue)
        session.run(queue.enqueue_many([files]))
        assert [session.run(read)[1] for _ in serialized] == serialized
    spec = {
        name: tf.io.FixedLenFeature([], tf.int64) for name in ("label", "height", "width", "depth")
    }
    spec |= {name: tf.io.FixedLenFeature([], tf.string) for name in ("image_raw", "key")}
    labels = {}
    for payload in serialized:
        row = tf.io.parse_single_example(payload, spec)
        image = tf.reshape(
            tf.io.decode_raw(row["image_raw"], tf.uint8),
            [row["height"], row["width"], row["depth"]],
        )
        key = row["key"].numpy().decode()
        assert np.array_equal(image, pillow_pixels(photos.folder / key))
        labels[key] = ["cat", "dog"][int(row["label"])]
    assert labels == {row["path"]: row["label"] for row in photos.rows}


def test_workers_row_order_and_place_do_not_change_a_byte(tmp_path):
    photos = Photos(tmp_path / "a", 60)
    options = {"num_shards": 4, "splits": "train=0.7,test=0.3", "compression": "gzip"}
    beam_tfrec.build(photos.manifest, tmp_path / "one", workers=1, **options)
    random.Random(0).shuffle(photos.rows)
    photos.folder = photos.folder.rename(tmp_path / "b")
    beam_tfrec.build(photos.manifest, tmp_path / "two", workers=2, **options)
    assert digests(tmp_path / "one") == digests(tmp_path / "two")


def test_decoding_in_threads_does_not_change_a_byte(tmp_path):
    rows = [{"path": put(tmp_path / f"{i}.jpg", noise(i, 100, 100))} for i in range(20)]
    manifest = write_csv(tmp_path / "m.csv", rows)
    build(manifest, tmp_path / "one", num_shards=1)
    beam_tfrec.build(manifest, tmp_path / "two", num_shards=1, workers=2)
    assert digests(tmp_path / "one") == digests(tmp_path / "two")


@pytest.fixture
def many(tmp_path):
    """3,001 rows sorted by class: enough for several buckets."""
    put(tmp_path / "a.png", noise(0, 2, 2))
    rows = [{"key": f"row{i}", "path": "a.png", "label": i // 1501} for i in range(3001)]
    return write_csv(tmp_path / "m.csv", rows)


def test_a_sorted_manifest_is_mixed_into_equal_shards(many, out):
    build(many, out, num_shards=7)
    assert (
        sorted(len(list(beam_tfrec.read_records(shard))) for shard in shards(out))
        == [428] * 2 + [429] * 5
    )
    stored = records(out)
    assert list(stored) == sorted(stored, key=lambda key: order_hash(key, 0))
    labels = np.array([record["label"] for record in stored.values()])
    assert all(0.3 < labels[start : start + 100].mean() < 0.7 for start in range(0, 2900, 100))
    build(many, out, num_shards=7, seed=1)
    assert list(records(out)) != list(stored)


def test_no_shuffle_keeps_the_order_across_shards(many, out):
    build(many, out, num_shards=7, no_shuffle=True)
    assert list(records(out)) == [f"row{i}" for i in range(3001)]


def test_the_hashes_are_pinned():
    assert order_hash("", 0) == 0x2D06800538D394C2  # xxHash's published XXH3 vector
    assert [order_hash("cats/17.png", 0), order_hash("é", 7), order_hash("a", 0, 1)] == [
        0x298B94F7583CC6F3,
        0x021F3CB7266F8B4F,
        0x89E3DE24B7DA3089,
    ]
    choose = SplitChooser([("train", 0.5), ("test", 0.25), ("validation", 0.25)])
    assert "".join(choose(f"{i}.jpg")[1] for i in range(24)) == "rarraeareaearrerrrerrerr"


@pytest.mark.parametrize(
    ("items", "size", "options", "expected"),
    [
        (3, 100, {"num_shards": 8}, 3),
        (20, 500_000, {}, 1),
        (5000, 30_000, {}, 16),
        (5000, 560_000, {}, 24),
        (1000, 1000, {"shard_size": "100KB"}, 10),
        (10**9, 560_000, {}, 99_999),
    ],
)
def test_shard_counts(items, size, options, expected):
    assert shard_count(items, size, Options.parse(options).order) == expected


def test_every_row_is_accounted_for(photos, out):
    put(photos.folder / photos.rows[0]["path"], b"<html>")
    photos.rows += [{"path": "images/001.PNG", "label": "cat"}, {"path": "", "label": "cat"}]
    photos.rows += [
        {"path": "./images/002.jpg", "label": "cat"},
        {"path": "x.jpg", "split": "DISCARD"},
    ]
    photos.rows[3]["label"] = ""
    report = build(photos.manifest, out, max_rejects="25%", num_shards=99)
    assert (report.rows, report.written, report.rejected, report.duplicates, report.skipped) == (
        16,
        11,
        3,
        1,
        1,
    )
    assert (report.unlabelled, records(out)["images/003.png"]["label"]) == (1, -1)
    assert [shard.name for shard in shards(out)] == [
        f"train-{i:05}-of-00011.tfrecord" for i in range(11)
    ]
    found = {line["line"]: line for line in rejects(report)}
    assert {line: it["reason"] for line, it in found.items()} == {
        2: "not_an_image",
        14: "missing",
        15: "blank",
    }
    assert f"Did you mean {photos.folder}/images/001.png?" in found[14]["detail"]
    assert report.rejects_path == str(current(out) / "meta/rejects.jsonl")
    assert build(photos.manifest, out, max_rejects=3, num_shards=99).status == "unchanged"


@pytest.mark.parametrize(
    "fault", ["bad image", "header only", "empty file", "conflict", "label type"]
)
def test_a_refusal_leaves_the_last_version_whole(photos, out, fault):
    build(photos.manifest, out)
    before = digests(out)
    messages = {
        "bad image": r"1 of 12 rows were rejected(.|\n)*csv:2: .*000.jpg: the file is empty",
        "conflict": r"manifest.csv:2 and .*manifest.csv:14 share the key",
        "label type": r'manifest.csv:14: the label "7" is of another type',
    }
    if fault == "bad image":
        put(photos.folder / photos.rows[0]["path"], b"")
    elif fault == "conflict":
        photos.rows.append(photos.rows[0] | {"label": "dog"})
    elif fault == "label type":
        photos.add(label=7)
    manifest = photos.manifest
    if fault not in messages:
        put(manifest, "path,label\n" if fault == "header only" else "")
    with pytest.raises(DataError, match=messages.get(fault, "no rows")) as raised:
        build(manifest, out)
    assert (
        raised.value.report.status
        == json.loads((out / "_work/report.json").read_text())["status"]
        == "refused"
    )
    assert sorted(os.listdir(out)) == ["CURRENT", "_work", "latest", "v000001"]
    assert digests(out) == before


def test_validation_gates_publishing(photos, out, monkeypatch):
    from beam_tfrec.fields.kinds import pictures

    truthful = pictures._description
    monkeypatch.setattr(
        pictures, "_description", lambda shapes, *rest: truthful(((99, 1, 3),), *rest)
    )
    # The cache would hide the lie from this test, or pass it on to the next.
    monkeypatch.setattr(pictures, "_around", pictures._around.__wrapped__)
    with pytest.raises(DataError, match="but 99 x 1 x 3 uint8 needs 297"):
        build(photos.manifest, out)
    assert os.listdir(out) == ["_work"]


def test_a_wrong_image_root_is_found_from_a_sample(many, out, tmp_path):
    with pytest.raises(DataError, match=r"None of 64 images sampled .* Check --image-root"):
        build(many, out, image_root=tmp_path / "elsewhere")
    assert not (out / "_work/shards").exists()


def test_duplicates_can_be_kept(photos, out):
    photos.rows += photos.rows[:2]
    report = build(photos.manifest, out, duplicates="keep", num_shards=3)
    split = open_dataset(out).split("train")
    assert (report.duplicates, len(split)) == (0, 14)
    assert sorted(record["key"] for record in split) == sorted(row["path"] for row in photos.rows)
    assert split.lookup("images/000.jpg")["key"] == "images/000.jpg"
    assert build(photos.manifest, out, duplicates="keep", num_shards=3).status == "unchanged"


def labelled(photos, out, labels, **options):
    photos.rows = [row | {"label": label} for row, label in zip(photos.rows, labels, strict=False)]
    report = build(photos.manifest, out, **options)
    stored = records(out)
    return report, [
        stored[row["path"]]["label"].tolist() for row in photos.rows if row["path"] in stored
    ]


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        (["3.0", "007", 2**63 - 1], {}, [3, 7, 2**63 - 1]),
        (["0.5", "2"], {}, [0.5, 2.0]),
        (["b", "NA", "None", ""], {}, [2, 0, 1, -1]),
        (["10", "9"], {"label_type": "text"}, [0, 1]),
        (["b;a", "", "c"], {"multi_label": True}, [[1, 0], [], [2]]),
        (["1", "x"], {"label_type": "int", "max_rejects": 1}, [1]),
    ],
)
def test_labels(photos, out, labels, options, expected):
    assert labelled(photos, out, labels, **options)[1] == expected


@pytest.mark.parametrize("labels", [["0.5", "cat"], ["01", "1"]])
def test_ambiguous_labels_ask_for_their_type(photos, out, labels):
    with pytest.raises(UsageError, match="--label-type"):
        labelled(photos, out, labels)


@pytest.mark.parametrize(
    ("labels", "words"), [(["Cat", "cat"], "only by case"), (["1", "x"], "new ids")]
)
def test_doubtful_labels_are_warned_of(photos, out, labels, words):
    assert words in labelled(photos, out, labels)[0].warnings[0]


def test_a_classes_file_gives_the_ids(photos, out, tmp_path):
    classes = put(tmp_path / "labels.txt", "\ufeffzebra\r\ndog\r\n\r\n")
    report, labels = labelled(photos, out, ["dog", "0", "Dog", "2"], classes=classes, max_rejects=2)
    assert labels == [1, 0]
    details = {line["line"]: line["detail"] for line in rejects(report)}
    assert details[4] == 'label "Dog" is not in labels.txt. Did you mean "dog"?'
    assert "ids run from 0 to 1" in details[5]
    with pytest.raises(DataError, match='"zebra" would get id 1'):
        build(photos.manifest, out, classes=put(classes, "dog\nzebra\n"))


def test_one_vocabulary_across_splits_and_an_unlabelled_test_table(photos, out):
    tables = {
        "train": photos.rows[:1],
        "validation": photos.rows[1:2],
        "test": [{"path": "images/002.jpg"}],
    }
    build(
        [
            f"{name}={write_csv(photos.folder / f'{name}.csv', rows)}"
            for name, rows in tables.items()
        ],
        out,
    )
    assert [open_dataset(out).split(name)[0]["label"] for name in tables] == [0, 1, -1]


def test_a_misspelt_column_is_an_error_in_json_too(tmp_path, out):
    manifest = put(tmp_path / "m.jsonl", '{"path": "a.jpg", "age": 1}')
    with pytest.raises(UsageError, match=r'no column "aeg"\. Did you mean "age"'):
        build(manifest, out, keep_columns="aeg")
    assert not out.exists()


def test_split_by_keeps_patients_whole_and_refuses_leaks(tmp_path, out):
    photos = Photos(tmp_path, 40)
    for index, row in enumerate(photos.rows):
        row["patient"] = f"p{index // 4}"
    build(
        photos.manifest,
        out,
        splits="train=0.5,test=0.5",
        split_by="patient",
        keep_columns="patient",
    )
    train, test = (
        {it["meta/patient"] for it in records(out, name).values()} for name in ("train", "test")
    )
    assert train and test and not train & test
    photos.rows[0]["split"], photos.rows[1]["split"] = "train", "test"
    with pytest.raises(DataError, match=r'"p0": .*csv:3 is in test and .*csv:2 is in train'):
        build(photos.manifest, out, split_by="patient", splits="train=0.5,test=0.5")


def test_the_same_image_in_two_splits_is_reported(photos, out):
    put(photos.folder / "copy.png", pillow_pixels(photos.folder / "images/000.jpg"))
    photos.rows.append({"path": "copy.png", "label": "cat", "split": "test"})
    found = {it.code: it.message for it in build(photos.manifest, out).findings}
    assert found.keys() == {"leak", "class_missing"}
    assert "copy.png is in test and images/000.jpg is in train" in found["leak"]


def test_a_dry_run_writes_nothing_and_predicts_the_build(tmp_path, out):
    for index in range(6):
        put(tmp_path / f"{index}.jpg", np.full((200, 300, 3), index, np.uint8))
    manifest = put(
        tmp_path / "m.csv", "file;class\n" + "".join(f"{i}.jpg;{'ab'[i % 2]}\n" for i in range(7))
    )
    dry = build(manifest, out, dry_run=True)
    assert not out.exists()
    assert (dry.status, dry.splits, dry.classes) == ("dry-run", {"train": 6}, {"a": 3, "b": 3})
    assert dry.reject_reasons == {"missing": 1}
    assert "semicolon-separated" in dry.detected[0]
    assert "--image-encoding" in dry.warnings[0]
    assert "6.jpg" in dry.warnings[1]
    assert dry.bytes == pytest.approx(build(manifest, out, max_rejects=1).bytes, rel=0.01)


def test_names_that_are_not_plain(tmp_path, out):
    names = ["e\u0301.png", "猫 [1].png", os.fsdecode(b"caf\xe9.png"), "a\\b.png"]
    for index, name in enumerate(names):
        put(tmp_path / "in/a" / name, noise(index))
    build(tmp_path / "in", out)
    assert set(records(out)) == {f"a/{name}" for name in ["é.png", *names[1:]]}
    build(put(tmp_path / "in/m.csv", "path\na/é.png\n"), tmp_path / "composed")
    assert np.array_equal(records(tmp_path / "composed")["a/é.png"]["image"], noise(0))


@pytest.mark.parametrize("encoding", ["raw", "original", "jpeg", "png"])
def test_the_public_exif_photos_come_out_upright(public_data, out, encoding):
    build(public_data / "exif", out, image_encoding=encoding)
    images = [record["image"] for record in records(out).values()]
    assert [image.shape for image in images] == [(1200, 1800, 3)] * 8
    assert all(
        np.abs(image[::9, ::9] - images[0][::9, ::9].astype(int)).mean() < 6 for image in images
    )


def test_all_of_pngsuite_builds(public_data, out):
    assert build(public_data / "pngsuite", out, dtype="keep", channels="keep").written == 161
