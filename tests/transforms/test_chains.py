"""An option given to one transform of a chain takes effect, or raises."""

import json

import apache_beam as beam
import numpy as np
import pytest

from beam_tfrec import DataError, SkipRow, UsageError, open_dataset, read_records
from beam_tfrec.dataset_format.metadata import open_version
from beam_tfrec.records.example import parse
from beam_tfrec.transforms import (
    BuildExamples,
    DecodeImages,
    ReadManifest,
    WriteDataset,
    WriteShards,
)
from tests.support import kinds
from tests.support.data import Photos, build, digests, noise, put, write_csv
from tests.support.pipelines import pipeline

SPLITS = "train=0.5,test=0.5"


@pytest.fixture
def patients(tmp_path):
    photos = Photos(tmp_path / "photos", 40)
    photos.rows = [row | {"patient": f"p{i % 10}"} for i, row in enumerate(photos.rows)]
    return photos


def written(folder):
    return {
        it["key"][0].decode(): it
        for file in folder.glob("*.tfrecord*")
        for it in map(parse, read_records(file))
    }


@pytest.mark.parametrize(
    ("first", "last"),
    [
        ({"resize": "crop:4x4", "splits": SPLITS, "split_by": "patient"}, {}),
        ({"split_by": "patient", "resize": "crop:9x9"}, {"splits": SPLITS, "resize": "crop:4x4"}),
        ({"keep_columns": "patient"}, {"splits": SPLITS, "split_by": "patient"}),
        (
            {"splits": SPLITS, "label_column": "patient"},
            {"splits": SPLITS, "label_column": "patient"},
        ),
    ],
)
def test_options_at_either_end_give_what_build_gives(patients, out, tmp_path, first, last):
    with pipeline() as p:
        _ = (
            p
            | ReadManifest(patients.manifest, **first)
            | beam.Map(dict)
            | WriteDataset(out, **last)
        )
    build(patients.manifest, tmp_path / "built", **first | last)
    assert digests(out) == digests(tmp_path / "built")


@pytest.mark.parametrize(
    "late",
    [
        {"split_by": "patient"},
        {"group_by": "patient"},
        {"mask_column": "mask"},
        {"keep_columns": "patient"},
        {"label_column": "patient"},
        {"image_root": "elsewhere"},
        {"multi_label": True},
    ],
)
def test_an_option_that_comes_too_late_raises(patients, out, late):
    patients.rows[5]["label"] = "cat dog"
    with (
        pytest.raises(UsageError, match=f"ReadManifest the same {next(iter(late))}"),
        pipeline() as p,
    ):
        _ = p | ReadManifest(patients.manifest) | WriteDataset(out, splits=SPLITS, **late)
    assert not out.exists()


def test_split_by_names_an_entry_of_ones_own_rows(patients, out):
    with pipeline() as p:
        _ = (
            p
            | beam.Create(patients.rows)
            | WriteDataset(out, splits=SPLITS, split_by="patient", image_root=patients.folder)
        )
    owner = {row["path"]: row["patient"] for row in patients.rows}
    train, test = (
        {owner[it["key"]] for it in open_dataset(out).split(name)} for name in ("train", "test")
    )
    assert len(train | test) == len(train) + len(test) == 10


def test_the_open_chain_takes_options_from_above_and_refuses_the_rest(photos, tmp_path):
    options = {"resize": "crop:4x4", "image_encoding": "png", "compression": "gzip"}
    with pipeline() as p:
        rows = p | ReadManifest(photos.manifest, **options) | DecodeImages()
        _ = rows | BuildExamples() | WriteShards(tmp_path / "x/train")
    assert [file.suffix for file in (tmp_path / "x").iterdir()] == [".gz"]
    found = written(tmp_path / "x")["images/000.jpg"]
    assert (found["height"], found["image_format"]) == ([4], [b"png"])
    for first, last, message in (
        ({}, {"resize": "crop:4x4"}, "DecodeImages"),
        ({"seed": 2}, {}, "WriteDataset"),
    ):
        with pytest.raises(UsageError, match=message):
            _ = (
                pipeline()
                | ReadManifest(photos.manifest, **first)
                | DecodeImages()
                | BuildExamples(**last)
            )


@pytest.mark.parametrize("form", ["lines", "tables"])
def test_a_wrong_label_column_gives_no_rows(photos, form):
    manifests = [photos.manifest, write_csv(photos.folder / "more.csv", photos.rows)]
    if form == "lines":
        manifests = [put(photos.folder / "m.jsonl", "\n".join(map(json.dumps, photos.rows)))]
    with pytest.raises(UsageError, match='Did you mean "label"'), pipeline() as p:
        _ = p | ReadManifest(*manifests, label_column="lable") | beam.Map(lambda _: 1 / 0)


def test_categories_and_warnings_reach_the_dataset(tmp_path, out):
    with pipeline() as p:
        _ = p | ReadManifest(kinds.boxes(tmp_path)) | beam.Map(dict) | WriteDataset(out)
    assert open_version(out).metadata.categories == {"18": "dog"}
    assert "such as image 9" in (out / "_work/report.json").read_text()


def with_ages(row):
    assert row["split"] == "train"
    return row | {"ages": np.ravel(row["meta/age"]).astype(float)}


@pytest.mark.parametrize("grouping", [{}, {"group_by": "thing"}])
def test_both_chains_give_a_transform_the_same_meta_and_store_the_same_types(
    photos, out, tmp_path, grouping
):
    rows = [
        {"path": row["path"], "thing": i // 3, "age": i or 0.5} for i, row in enumerate(photos.rows)
    ]
    manifest = put(photos.folder / "m.jsonl", "\n".join(map(json.dumps, rows)))
    options = {"keep_columns": "age", "transform": with_ages, "label_column": "none", **grouping}
    with pipeline() as p:
        _ = (
            p
            | ReadManifest(manifest, **options)
            | DecodeImages()
            | BuildExamples()
            | WriteShards(tmp_path / "x/a")
        )
    build(manifest, out, **options)
    built = {
        it["key"][0].decode(): it
        for it in map(parse, read_records(*open_dataset(out).split("train").files))
    }
    assert repr(sorted(written(tmp_path / "x").items())) == repr(sorted(built.items()))
    assert {len(it["meta/age"]) for it in built.values()} == {3 if grouping else 1}


def test_ones_own_labels_never_get_two_types(tmp_path):
    def run(**options):
        rows = [{"key": str(it), "image": noise(0), "label": it} for it in (1, 1.5)]
        with pipeline() as p:
            _ = p | beam.Create(rows) | BuildExamples(**options) | WriteShards(tmp_path / "x/a")

    with pytest.raises(DataError, match='label is float in 1.5 and int in 1. .*label_type="float"'):  # noqa: RUF043
        run()
    assert not list(tmp_path.glob("x/a-*"))
    run(label_type="float")
    assert sorted(repr(it["label"]) for it in written(tmp_path / "x").values()) == [
        "[1.0]",
        "[1.5]",
    ]


def only_cats(row):
    if row["label"] != "cat":
        raise SkipRow
    return row


def test_a_transform_skips_rows_in_the_open_chain_too(photos, tmp_path):
    with pipeline() as p:
        rows = p | ReadManifest(photos.manifest) | DecodeImages(transform=only_cats)
        _ = rows | BuildExamples() | WriteShards(tmp_path / "x/a")
    assert [it["label_text"] for it in written(tmp_path / "x").values()] == [[b"cat"]] * 6
