"""WriteDataset on rows that hold their own bytes or pixels."""

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import beam_tfrec
from beam_tfrec.transforms import DecodeImages, ReadDataset, ReadManifest, WriteDataset
from tests.support.data import build, digests, encoded, noise, records
from tests.support.kinds import KINDS
from tests.support.pipelines import pipeline


def write(rows, out, **options):
    with pipeline() as p:
        p | beam.Create(rows) | WriteDataset(out, **options)


def test_bytes_and_pixels(out):
    deep = noise(1, depth=1, dtype=np.uint16)
    rows = [
        {"key": "file", "image": encoded(noise(0)), "label": "cat"},
        {"key": "deep", "image": deep[:, :, 0], "label": "dog", "meta/age": 3},
    ]
    write(rows, out)
    found = records(out)
    assert (found["file"]["image"] == noise(0)).all() and found["deep"]["meta/age"] == 3
    assert found["deep"]["image"].dtype == np.uint16 and (found["deep"]["image"] == deep).all()
    assert not (out / "_work/staged").exists()
    write(rows, out)
    assert (out / "CURRENT").read_text().strip() == "v000001"
    write(rows, out, channels="rgb", dtype="uint8", resize="crop:4x4")
    assert {it["image"].shape for it in records(out).values()} == {(4, 4, 3)}


def test_a_dataset_that_is_read_and_filtered_keeps_its_ids(photos, tmp_path, out):
    photos.rows[1] |= {"label": "", "age": 4}
    build(photos.manifest, source := tmp_path / "source", keep_columns="age:int", channels="keep")
    with pipeline() as p:
        rows = p | ReadDataset(source)
        rows | "All" >> WriteDataset(out)
        rows | beam.Filter(lambda row: row["label"] == 1) | WriteDataset(tmp_path / "dogs")
    assert digests(out) == digests(source)
    assert beam_tfrec.open_dataset(tmp_path / "dogs").classes == ["cat", "dog"]
    assert {int(it["label"]) for it in records(tmp_path / "dogs").values()} == {1}

    with pytest.raises(Exception, match="not the id of its label_text"), pipeline() as p:
        p | ReadDataset(source) | beam.Map(lambda row: row | {"label": 0}) | WriteDataset(out)


@pytest.mark.parametrize("kind", ["masks", "views", "arrays", "mixed raw", "outlined objects"])
def test_every_kind_of_value_is_written_as_it_was_read(dataset_of, out, kind):
    with pipeline() as p:
        rows = p | ReadDataset(dataset_of(kind))
        rows | WriteDataset(out, num_shards=2, annotations=KINDS[kind][1].get("annotations"))
    assert digests(out) == digests(dataset_of(kind))


def test_boxes_in_pixels_are_not_taken_for_fractions(out):
    row = {"key": "a", "image": noise(0), "boxes": [[1, 2, 5, 6]], "box_labels": [1]}
    with pytest.raises(Exception, match="from 0 to 1"):
        write([row], out)


def darken(row):
    return row | {"image": row["image"] // 2}


def test_decoded_rows_are_not_resized_or_transformed_twice(photos, out):
    with pipeline() as p:
        rows = p | ReadManifest(photos.manifest) | DecodeImages(resize="crop:6x6", transform=darken)
        rows | beam.Map(lambda row: row | {"image": row["image"][:3]}) | WriteDataset(out)
    assert {it["image"].shape for it in records(out).values()} == {(3, 6, 3)}
    assert 128 > max(it["image"].max() for it in records(out).values()) > 64


def test_rows_from_inside_a_table_pass_through_users_steps(tmp_path, out):
    table = pa.table({"image": [encoded(noise(i)) for i in range(3)], "label": [0, 1, 2]})
    pq.write_table(table, tmp_path / "m.parquet")
    with pipeline() as p:
        rows = p | ReadManifest(tmp_path / "m.parquet")
        rows | beam.Filter(lambda row: row["label"]) | WriteDataset(out)
    assert {key: it["image"].tolist() for key, it in records(out).items()} == {
        f"m.parquet:{i + 1}": noise(i).tolist() for i in (1, 2)
    }
