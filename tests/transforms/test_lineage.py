"""What a job tells its runner about its sources and sinks, as the job's result gives it back."""

import os

import apache_beam as beam
import pytest
from apache_beam.metrics.metric import Lineage

import beam_tfrec
from beam_tfrec import storage
from beam_tfrec.manifest.chunks import CHUNK_ROWS
from beam_tfrec.transforms import (
    BuildExamples,
    DecodeImages,
    ReadDataset,
    ReadManifest,
    ValidateShards,
    WriteDataset,
    WriteShards,
)
from tests.support.data import IN_PROCESS, build, noise, put, write_csv


@pytest.fixture
def reported(monkeypatch):
    """Gives the sources and the sinks of the last pipeline that ran."""
    results, run = [], beam.Pipeline.run
    monkeypatch.setattr(
        beam.Pipeline, "run", lambda *given: results.append(run(*given)) or results[-1]
    )
    return lambda: tuple(
        Lineage.query(results[-1].metrics(), label) for label in (Lineage.SOURCE, Lineage.SINK)
    )


def local(*places):
    return {f"filesystem:localhost.{place}" for place in places}


def sources_of(manifest, reported):
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | ReadManifest(manifest)
    return reported()[0] - local(manifest)


def test_a_build_names_its_manifest_images_lists_and_dataset(photos, tmp_path, s3, reported):
    keys = put(tmp_path / "keys.txt", "images/000.jpg")
    build(photos.manifest, s3, exclude=keys)
    sources = local(photos.manifest, photos.folder / "images", keys)
    assert reported() == (sources, {s3.replace("s3://bucket/", "s3:bucket.")})


def test_jobs_on_a_dataset_name_it(photos, out, tmp_path, reported):
    build(photos.manifest, out)
    beam_tfrec.export(out, tmp_path / "tars", format="webdataset", pipeline_options=IN_PROCESS)
    assert reported() == (local(out / "v000001"), local(tmp_path / "tars"))
    for job in (beam_tfrec.validate, beam_tfrec.audit):
        job(out / "v000001", pipeline_options=IN_PROCESS)
        assert reported() == (local(out / "v000001"), set())
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | ReadDataset(out) | WriteDataset(tmp_path / "copy")
    assert reported() == (local(out / "v000001"), local(tmp_path / "copy"))


def test_a_users_own_rows_are_traced_to_their_folder(tmp_path, out, reported):
    rows = [{"path": str(put(tmp_path / "in/a.png", noise(0))), "label": 1}]
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | beam.Create(rows) | WriteDataset(out)
    assert reported() == (local(tmp_path / "in"), local(out))
    with beam.Pipeline("FnApiRunner") as pipeline:
        examples = pipeline | beam.Create(rows) | DecodeImages() | BuildExamples()
        examples | WriteShards(tmp_path / "loose/train") | ValidateShards()
    assert reported() == (
        local(tmp_path / "in", tmp_path / "loose"),
        local(tmp_path / "loose/train"),
    )


def test_buckets_have_the_names_that_beam_gives_them(tmp_path, reported, monkeypatch):
    from apache_beam.io.filesystems import FileSystems

    connection = "AccountName=account;AccountKey=a2V5;BlobEndpoint=http://127.0.0.1:1/account"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection)
    storage.configure({"changed": True})
    folders = ["gs://my.photos/a/b", "s3://scans/c", "az://container/d"]
    manifest = write_csv(tmp_path / "m.csv", [{"path": f"{it}/1.png"} for it in folders])
    ours = sources_of(manifest, reported)
    storage.configure({"changed again": True})
    with beam.Pipeline("FnApiRunner") as pipeline:
        as_beam_spells = pipeline | beam.Create([*folders[:2], "azfs://account/container/d"])
        as_beam_spells | beam.Map(FileSystems.report_source_lineage)
    assert ours == reported()[0]
    assert len(ours) == 3


def test_of_a_link_only_the_host_is_told(tmp_path, reported):
    links = ["https://me:secret@127.0.0.1:1/secret/a.png?token=secret", "http://[secret/a.png"]
    manifest = write_csv(tmp_path / "m.csv", [{"path": link} for link in links])
    assert sources_of(manifest, reported) == {"https:127.0.0.1", "http:"}


def test_a_name_that_is_not_unicode_fails_no_job(photos, out, tmp_path, reported):
    keys = put(tmp_path / os.fsdecode(b"caf\xe9.txt"), "images/000.jpg")
    build(photos.manifest, out, exclude=keys)
    assert local(f"{tmp_path}/caf\\udce9.txt") < reported()[0]


def test_neither_the_names_nor_the_work_grow_with_the_rows(tmp_path, reported, monkeypatch):
    added, add = [], Lineage.add
    monkeypatch.setattr(Lineage, "add", lambda *given, **named: added.append(add(*given, **named)))
    rows = [{"path": f"/data/photos/{number}/a.png"} for number in range(2 * CHUNK_ROWS)]
    assert sources_of(write_csv(tmp_path / "m.csv", rows), reported) == local("/data/photos")
    assert len(added) < 10
    rows = [{"path": f"/data/{number}/a.png"} for number in range(5 * CHUNK_ROWS)]
    assert sources_of(write_csv(tmp_path / "m.csv", rows), reported) == local("/data/*")
    assert len(added) < len(rows) / 100
