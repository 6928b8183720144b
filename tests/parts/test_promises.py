"""The promises, resuming and cheap nights, for each way in which an input gives many records."""

import os
import shutil

import apache_beam as beam
import numpy as np
import pytest

import beam_tfrec
from beam_tfrec import DataError, RunError, open_dataset
from beam_tfrec.building.derived import making
from beam_tfrec.building.write import shard
from beam_tfrec.transforms import DecodeImages, ReadDataset, ReadManifest, WriteDataset
from tests.support.data import (
    IN_PROCESS,
    build,
    current,
    digests,
    flip,
    noise,
    put,
    records,
    rejects,
    shards,
    validate,
)
from tests.support.parts import Sources
from tests.support.pipelines import pipeline


@pytest.fixture(params=["tiles", "clips", "generator"])
def sources(request, tmp_path):
    return Sources(tmp_path / "in", request.param)


@pytest.fixture
def tiles(tmp_path):
    return Sources(tmp_path / "in", "tiles")


@pytest.fixture
def read(monkeypatch):
    """The keys of the sources whose files are fetched."""
    keys, new_making = [], making.Making

    def noting(piece, hashes):
        keys.append(piece.record.row.key)
        return new_making(piece, hashes)

    monkeypatch.setattr(making, "Making", noting)
    return keys


def splits_by_source(out):
    dataset, found = open_dataset(out), {}
    for split in dataset.splits:
        for record in dataset.split(split):
            assert record["key"].startswith(record["source_key"] + "#")
            found.setdefault(record["source_key"], set()).add(split)
    return found


def test_a_night_reads_only_what_changed_and_gives_a_clean_builds_bytes(
    sources, tmp_path, out, read
):
    first = sources.build(out)
    assert (first.rows, first.written, first.decoded, first.records) == (6, 6, 6, 12)
    before = splits_by_source(out)
    assert sorted(map(len, before.values())) == [1] * 6 and len(first.splits) == 2
    read.clear()
    assert sources.build(out).status == "unchanged" and not read
    sources.add(), sources.draw(0, 20), sources.rows.pop(1)
    sources.rows[1]["label"] = "b"
    night = sources.build(out, compression="gzip")
    # A transform sees the label.
    new = (0, 1, -1) if sources.kind == "generator" else (0, -1)
    assert sorted(read) == [sources.rows[it]["path"] for it in new]
    assert (night.decoded, night.reused) == (len(new), 6 - len(new))
    assert (night.added, night.removed, night.changed, night.relabelled) == (2, 2, 2, 2)
    assert all(before[key] == it for key, it in splits_by_source(out).items() if key in before)
    sources.rows.reverse()
    beam_tfrec.build(
        sources.manifest, tmp_path / "clean", workers=2, compression="gzip", **sources.options
    )
    assert digests(out) == digests(tmp_path / "clean")
    assert validate(out, deep=True, compare_sources=20).ok
    assert not list(out.glob("_work/shards/*"))


def test_a_build_that_dies_after_cutting_resumes_without_reading(
    sources, tmp_path, out, read, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(shard, "write_shard", lambda *_: (_ for _ in ()).throw(RunError("gone")))
        with pytest.raises(RunError):
            sources.build(out)
    read.clear()
    assert (sources.build(out).reused, read) == (6, [])
    sources.build(tmp_path / "clean")
    assert digests(out) == digests(tmp_path / "clean")


def test_a_damaged_shard_is_mended_from_the_sources(sources, out):
    sources.build(out)
    good = digests(out)
    flip(shards(out)[0], 200)
    assert sources.build(out).status == "published" and digests(out) == good


def test_a_bad_source_is_one_reject_and_is_not_read_again(sources, out, read):
    put(sources.folder / sources.rows[0]["path"], b"no picture")
    sources.rows.append({"path": "gone.mp4", "label": "a"})
    report = sources.build(out, max_rejects=2)
    assert (report.rows, report.written, report.rejected, report.records) == (7, 5, 2, 10)
    assert {it["key"] for it in rejects(report)} == {sources.rows[0]["path"], "gone.mp4"}
    read.clear()
    assert (sources.build(out, max_rejects=2, seed=1).rejected, read) == (2, [])
    assert validate(out).ok


def test_the_other_commands_take_it(sources, tmp_path, out):
    shutil.copy(*(sources.folder / sources.rows[it]["path"] for it in (0, 1)))
    report = sources.build(out, audit=True, image_encoding="png")
    audited = beam_tfrec.audit(out, groups=tmp_path / "groups.jsonl", pipeline_options=IN_PROCESS)
    conflicts = [
        [it.count for it in of.findings if it.code == "label_conflict"] for of in (report, audited)
    ]
    assert conflicts == [[2], [2]]
    for format in ("webdataset", "parquet"):
        exported = beam_tfrec.export(
            out, tmp_path / format, format=format, pipeline_options=IN_PROCESS
        )
        assert (exported.records, exported.warnings) == (12, [])
    assert len(beam_tfrec.inspect(out, sheet=tmp_path / "sheet.png").samples()) == 12


def test_as_input_or_in_a_chain_it_gives_the_same_records(sources, tmp_path, out):
    sources.build(out)
    build(out, tmp_path / "rebuilt", num_shards=2)
    with pipeline() as p:
        p | ReadDataset(out) | WriteDataset(tmp_path / "copied", num_shards=2)
    with pipeline() as p:
        (
            p
            | ReadManifest(sources.manifest, **sources.options)
            | DecodeImages()
            | WriteDataset(tmp_path / "chained")
        )
    for name in ("rebuilt", "copied", "chained"):
        for split in ("train", "test"):
            np.testing.assert_equal(records(tmp_path / name, split), records(out, split))


def test_new_splits_of_a_dataset_of_tiles_keep_each_source_whole(tiles, tmp_path, out):
    tiles.build(out, tile=4)
    build(out, tmp_path / "again", splits="a=0.5,b=0.5", split_column="none")
    assert sorted(map(len, splits_by_source(tmp_path / "again").values())) == [1] * 6


def test_crops_of_a_users_step_carry_their_source(tiles, out):
    def crops(row):
        return [row | {"key": f"{row['key']}#{i}", "image": row["image"][i:]} for i in range(4)]

    with pipeline() as p:
        rows = p | ReadManifest(tiles.manifest) | DecodeImages() | beam.FlatMap(crops)
        rows | WriteDataset(out, splits="train=0.5,test=0.5")
    assert sorted(map(len, splits_by_source(out).values())) == [1] * 6


def test_tiling_a_published_dataset_keeps_its_stratified_splits(tiles, out):
    tiles.build(out, tile=None, stratify=True)
    before = {key: {split} for split in ("train", "test") for key in records(out, split)}
    report = tiles.build(out, stratify=True)
    assert splits_by_source(out) == before and (report.added, report.removed) == (12, 6)


def test_a_touched_file_is_not_decoded_again(tiles, out):
    tiles.build(out)
    os.utime(tiles.folder / "0.png", (1, 1))
    report = tiles.build(out)
    assert (report.status, report.decoded) == ("unchanged", 0)


def test_without_shuffling_parts_follow_their_sources_in_order(tiles, out):
    tiles.build(out, tile="1x16", splits=None, no_shuffle=True)
    assert list(records(out)) == [f"{n}.png#y{y}_x0" for n in range(6) for y in range(16)]


def test_partitions_that_did_not_change_keep_their_files(tiles, out):
    options = {"partition_by": "label", "num_shards": None, "splits": None}
    tiles.build(out, **options)
    untouched = shards(out)[1].stat().st_ino
    tiles.add()
    assert tiles.build(out, **options).decoded == 1
    assert shards(out)[1].stat().st_ino == untouched


def test_a_dry_run_reads_nothing_and_says_what_it_cannot_count(tiles, out, read):
    tiles.rows.append({"path": "gone.png", "label": "a"})
    report = tiles.build(out, dry_run=True)
    assert (report.written, report.rejected, read) == (6, 1, [])
    assert any("each new row as one record" in it for it in report.warnings)


def test_a_lost_row_table_still_tells_the_sources_splits(tiles, out):
    tiles.build(out, stratify=True)
    before = splits_by_source(out)
    shutil.rmtree(current(out) / "meta/rows")
    tiles.add(), tiles.add()
    assert tiles.build(out, stratify=True).added == 4
    assert splits_by_source(out).items() >= before.items()


def test_a_generator_may_skip_fail_or_reuse_its_array(tiles, tmp_path, out):
    own = put(
        tmp_path / "own.py",
        "def parts(row):\n"
        "    number = int(row['key'][0])\n"
        "    for step in range(number):\n"
        "        row['image'][:] = step\n"
        "        yield row['image']\n"
        "    assert number != 3, 'three'\n",
    )
    options = {"tile": None, "splits": None, "transform": f"{own}:parts"}
    with pytest.raises(DataError, match="AssertionError: three"):
        tiles.build(out, **options)
    report = tiles.build(out, max_rejects=1, **options)
    assert (report.written, report.skipped, report.rejected) == (4, 1, 1)
    expected = {f"{n}.png#{step}": [step] for n in (1, 2, 4, 5) for step in range(n)}
    assert {key: np.unique(it["image"]).tolist() for key, it in records(out).items()} == expected


def test_a_transform_sees_each_tile_and_may_skip_it(tiles, out):
    def left_only(row):
        if row["tile/x"]:
            raise beam_tfrec.SkipRow
        row["image"] += 1
        return row

    report = tiles.build(out, tile=12, tile_overlap=8, splits=None, transform=left_only)
    assert (report.records, report.left_out) == (12, {"transform": 12})
    assert np.array_equal(records(out)["2.png#y4_x0"]["image"], noise(2, 16, 16)[4:, :12] + 1)
