"""A user's pipeline gives what `build` gives, whatever form the input is in."""

import base64
import json

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to

from beam_tfrec import DataError, UsageError, open_dataset, read_records
from beam_tfrec.records.example import parse
from beam_tfrec.transforms import (
    BuildExamples,
    DecodeImages,
    ReadDataset,
    ReadManifest,
    WriteDataset,
    WriteShards,
)
from tests.seams.test_manifest_formats import FORMAT_WRITERS, LAYOUT_WRITERS, OPTIONS, ROWS
from tests.support.data import (
    Photos,
    build,
    digests,
    encoded,
    noise,
    put,
    records,
    shards,
    validate,
)
from tests.support.objects import coco_file
from tests.support.pipelines import pipeline


def labelme_with_images(folder):
    for number in range(3):
        image = base64.b64encode(encoded(noise(number))).decode()
        put(folder / f"inside/{number}.json", json.dumps({"shapes": [], "imageData": image}))
    return folder / "inside"


WRITERS = FORMAT_WRITERS | {f"a folder of {name}": it for name, it in LAYOUT_WRITERS.items()}
WRITERS["labelme with images"] = labelme_with_images


def examples(files):
    return sorted(
        (parse(it) for file in files for it in read_records(file)), key=lambda it: it["key"]
    )


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_through_a_users_steps(tmp_path, out, name):
    for number, row in enumerate(ROWS):
        put(tmp_path / "in" / row["path"], noise(number))
    manifest = WRITERS[name](tmp_path / "in")
    options = OPTIONS.get(name, {}) | {"splits": "train=0.5,test=0.5"}
    build(manifest, out, **options)
    assert validate(out, compare_sources=9).ok
    with pipeline() as p:
        rows = p | ReadManifest(manifest, **options) | beam.Map(dict)
        rows | WriteDataset(tmp_path / "written")
        decoded = rows | DecodeImages()
        decoded | BuildExamples() | WriteShards(tmp_path / "loose/part")
        pairs = decoded | beam.Map(lambda row: f"{row['key']} {row['split']}")
        pairs | beam.io.WriteToText(str(tmp_path / "splits"), shard_name_template="")
    assert digests(tmp_path / "written") == digests(out)
    assert examples((tmp_path / "loose").glob("part*")) == examples(shards(out))
    dataset = open_dataset(out)
    built = {f"{it['key']} {split}" for split in dataset.splits for it in dataset.split(split)}
    assert set((tmp_path / "splits").read_text().splitlines()) == built


@pytest.mark.parametrize("options", [{}, {"tile": 4}])
def test_names_that_are_not_utf8_cross_a_users_shuffle(tmp_path, out, options):
    folder = tmp_path / "caf\udce9"
    for number, name in enumerate(["cat/th\udce9.png", "cat/plain.png", "dog/plain.png"]):
        put(folder / name, noise(number))
    build(folder, out, **options)
    with pipeline() as p:
        rows = p | ReadManifest(folder, **options) | "Rows" >> beam.Reshuffle()
        rows | "Write" >> WriteDataset(tmp_path / "written")
        decoded = rows | DecodeImages() | "Decoded" >> beam.Reshuffle()
        decoded | "WriteDecoded" >> WriteDataset(tmp_path / "decoded")
        p | ReadDataset(out) | beam.Reshuffle() | "Copy" >> WriteDataset(tmp_path / "copied")
    assert any(key.startswith("cat/th\udce9.png") for key in records(out))
    assert digests(tmp_path / "written") == digests(tmp_path / "decoded") == digests(out)
    assert records(tmp_path / "copied").keys() == records(out).keys()


def test_a_class_whose_name_is_not_utf8_is_stratified_and_limited(tmp_path, out):
    for number in range(16):
        put(tmp_path / "in" / ("caf\udce9", "tea")[number % 2] / f"{number}.png", noise(number))
    build(tmp_path / "in", out, splits="train=0.5,test=0.5", stratify=True, max_per_class=3)
    for split in ("train", "test"):
        labels = sorted(record["label_text"] for record in records(out, split).values())
        assert labels == ["caf\udce9"] * 3 + ["tea"] * 3


def as_kites(row):
    return row | {"box_labels": row["box_labels"] * 0 + 1}


def test_an_object_that_a_step_relabels_takes_its_new_name(tmp_path, out):
    manifest = coco_file(tmp_path / "coco.json", [{}])
    build(manifest, out, transform=as_kites)
    with pipeline() as p:
        rows = p | ReadManifest(manifest) | DecodeImages() | beam.Map(as_kites)
        rows | BuildExamples() | WriteShards(tmp_path / "loose/part")
        rows | WriteDataset(tmp_path / "written")
    for files in (shards(out), (tmp_path / "loose").glob("part*"), shards(tmp_path / "written")):
        first = examples(files)[0]
        assert (first["image/object/class/label"], first["image/object/class/text"]) == (
            [1],
            [b"kite"],
        )


def crops(row):
    return [row | {"key": f"{row['key']}#{i}", "image": row["image"][i : i + 4]} for i in range(4)]


@pytest.mark.parametrize("options", [{}, {"stratify": True}, {"sample": 2}])
def test_the_crops_of_a_photo_go_where_the_photo_would(photos, tmp_path, out, options, caplog):
    options = options | {"splits": "train=0.5,test=0.5"}
    with pipeline() as p:
        rows = p | ReadManifest(photos.manifest) | DecodeImages() | beam.FlatMap(crops)
        rows | WriteDataset(out, **options)
    build(photos.manifest, tmp_path / "whole", **options)
    for split in ("train", "test"):
        wholes = records(tmp_path / "whole", split)
        assert records(out, split).keys() == {f"{key}#{i}" for key in wholes for i in range(4)}
        # Half of each class is what stratifying gives, and what the plain draw does not.
        labels = sorted(record["label_text"] for record in wholes.values())
        assert (labels == ["cat"] * 3 + ["dog"] * 3) == ("stratify" in options)
    assert "type hint" not in caplog.text


def test_a_label_from_a_dataset_can_be_a_key(photos, out):
    build(photos.manifest, out)
    with pipeline() as p:
        pairs = p | ReadDataset(out) | beam.Map(lambda row: (row["label"], 1))
        assert_that(pairs | beam.CombinePerKey(sum), equal_to([(0, 6), (1, 6)]))


def by_name(row):
    return row | {"meta/age": row["meta/age"] + 1}


def without_age(row):
    return {name: it for name, it in row.items() if name != "meta/age"}


def ages(out):
    return {it.get("meta/age") for it in records(out).values()}


def test_a_kept_value_has_one_name_wherever_the_row_came_from(photos, tmp_path, out):
    photos.rows[:] = [row | {"age": 5} for row in photos.rows]
    build(photos.manifest, out, keep_columns="age:int", transform=twice_the_age)
    assert {it["meta/twice"] for it in records(out).values()} == {10}
    with pipeline() as p:
        read = p | ReadManifest(photos.manifest, keep_columns="age:int")
        rows = {"read": read, "decoded": read | DecodeImages(), "stored": p | ReadDataset(out)}
        for name, some in rows.items():
            some | f"Add {name}" >> beam.Map(by_name) | name >> WriteDataset(tmp_path / name)
        read | beam.Map(without_age) | "Dropped" >> WriteDataset(tmp_path / "dropped")
    assert [ages(tmp_path / it) for it in (*rows, "dropped")] == [{6}] * 3 + [{None}]


def twice_the_age(row):
    return row | {"meta/twice": 2 * row["meta/age"]}


def test_a_second_night_under_stratify_and_new_shares_go_as_in_build(tmp_path, out):
    photos, options = Photos(tmp_path / "photos", 12), {"tile": 8, "stratify": True}

    def night(splits):
        with pipeline() as p:
            rows = p | ReadManifest(photos.manifest, splits=splits, **options) | DecodeImages()
            rows | WriteDataset(out)
        build(photos.manifest, tmp_path / "built", splits=splits, **options)
        assert digests(out) == digests(tmp_path / "built")

    night("train=0.5,test=0.5")
    photos.add(), photos.add(), photos.add(), photos.rows.pop(0)
    night("train=0.5,test=0.5")
    with pytest.raises(DataError, match="Rows keep the splits that they have in v000002"):
        night("train=0.9,test=0.1")
    assert (out / "CURRENT").read_text().strip() == "v000002"


def test_a_step_never_sees_a_split_that_is_not_the_final_one(photos, out):
    rows = pipeline() | ReadManifest(photos.manifest, splits="train=0.5,test=0.5") | DecodeImages()
    with pytest.raises(UsageError, match="Give splits, stratify and any transform to WriteDataset"):
        rows | beam.Map(dict) | WriteDataset(out, splits="train=0.5,test=0.5", stratify=True)
