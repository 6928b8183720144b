import apache_beam as beam
import numpy as np
import pytest
from apache_beam.testing.util import assert_that, equal_to

from beam_tfrec import DataError, UsageError, read_records
from beam_tfrec.records.example import parse
from beam_tfrec.transforms import (
    BuildExamples,
    DecodeImages,
    ReadDataset,
    ReadManifest,
    ValidateShards,
    WriteDataset,
    WriteShards,
)
from tests.support import kinds
from tests.support.data import build, digests, flip, pillow_pixels, put, records, shards, write_csv
from tests.support.pipelines import pipeline


def test_the_tuned_chain_writes_what_build_writes(photos, out, tmp_path):
    with pipeline() as p:
        rows = p | ReadManifest(photos.manifest) | beam.Filter(lambda row: row["label"] == "dog")
        reports = rows | WriteDataset(out, num_shards=2)
        assert_that(
            reports | beam.Map(lambda it: (it.status, it.written)), equal_to([("published", 6)])
        )
    build(
        write_csv(photos.folder / "dogs.csv", photos.rows[1::2]), tmp_path / "built", num_shards=2
    )
    assert digests(out) == digests(tmp_path / "built")


def test_rows_of_ones_own(photos, out):
    rows = [
        {"key": f"k{i}", "path": photos.folder / row["path"], "label": np.int64(i)}
        for i, row in enumerate(photos.rows)
    ]
    with pipeline() as p:
        _ = p | beam.Create(rows) | WriteDataset(out)
    assert {key: it["label"] for key, it in records(out).items()} == {f"k{i}": i for i in range(12)}


def test_a_refusal_fails_the_pipeline_and_frees_the_lock(photos, out):
    put(photos.folder / "images/000.jpg", b"")
    with pytest.raises(DataError, match="1 of 12 rows"), pipeline() as p:
        _ = p | ReadManifest(photos.manifest) | WriteDataset(out)
    assert build(photos.manifest, out, max_rejects=1).reused == 11


def test_metrics(photos, out):
    put(photos.folder / "images/000.jpg", b"")
    p = pipeline()
    _ = p | ReadManifest(photos.manifest) | WriteDataset(out, max_rejects=1)
    found = p.run().metrics().query()
    values = {it.key.metric.name: it.result for it in found["counters"] + found["distributions"]}
    assert (values["rows"], values["decoded"], values["rejected_empty"]) == (12, 11, 1)
    assert values["bytes_written"] == shards(out)[0].stat().st_size
    assert values["decode_microseconds"].count == 11


@pytest.mark.parametrize(
    "kind",
    [
        kind
        for kind in kinds.KINDS
        if kind not in ("original", "original grey", "garden masks", "boxes")
    ],
)
def test_the_open_chain_makes_the_records_that_build_makes(dataset_of, tmp_path, kind):
    draw, options = kinds.KINDS[kind]
    with pipeline() as p:
        rows = p | ReadManifest(draw(tmp_path), **options) | DecodeImages(**options)
        _ = (
            rows
            | BuildExamples(**options)
            | WriteShards(tmp_path / "x/train")
            | ValidateShards(deep=True)
        )
    written, built = (
        {it for file in files for it in read_records(file)}
        for files in ((tmp_path / "x").iterdir(), shards(dataset_of(kind)))
    )
    assert written == built


def test_the_open_chain_stores_ones_own_changes_and_replaces_old_shards(photos, tmp_path):
    stale = put(tmp_path / "x/train-00002-of-00003.tfrecord", b"old")

    def mine(row):
        return row | {"image": row["image"][:4], "mean": row["image"].mean(axis=(0, 1))}

    with pipeline() as p:
        examples = (
            p | ReadManifest(photos.manifest) | DecodeImages() | beam.Map(mine) | BuildExamples()
        )
        reports = (
            examples | WriteShards(tmp_path / "x/train", compression="gzip") | ValidateShards()
        )
        assert_that(reports | beam.Map(lambda report: report.records), equal_to([12]))
    (shard,) = stale.parent.iterdir()
    found = {it["key"][0]: it for it in map(parse, read_records(shard))}[b"images/001.png"]
    assert found["image_raw"] == [pillow_pixels(photos.folder / "images/001.png")[:4].tobytes()]
    assert (found["label"], found["label_text"], found["mean_shape"]) == ([1], [b"dog"], [3])


def test_bad_rows_fail_or_are_an_output(photos):
    put(photos.folder / "images/000.jpg", b"")
    with pytest.raises(DataError, match=r"manifest.csv:2: .*empty"), pipeline() as p:
        _ = p | ReadManifest(photos.manifest) | DecodeImages()
    with pipeline() as p:
        _, bad = p | ReadManifest(photos.manifest) | DecodeImages(rejects=True)
        assert_that(
            bad | beam.Map(lambda row: (row["key"], row["reason"])),
            equal_to([("images/000.jpg", "empty")]),
        )


def test_validate_shards_fails_the_pipeline(photos, out):
    build(photos.manifest, out)
    flip(shards(out)[0], 99)
    with pytest.raises(DataError, match="record 0"), pipeline() as p:
        _ = p | beam.Create([str(out)]) | ValidateShards()


def test_read_dataset(photos, out):
    photos.rows[0]["split"] = "test"
    build(photos.manifest, out, num_shards=3)
    with pipeline() as p:
        found = (
            p | ReadDataset(out) | beam.Map(lambda it: (it["split"], it["key"], it["image"].shape))
        )
        expected = [
            (
                row.get("split", "train"),
                row["path"],
                pillow_pixels(photos.folder / row["path"]).shape,
            )
            for row in photos.rows
        ]
        assert_that(found, equal_to(expected))


def test_options_are_checked_at_construction(out):
    with pytest.raises(UsageError, match='Did you mean "resize"'):
        WriteDataset(out, resise="shorter:5")
