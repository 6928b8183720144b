"""Nothing overwrites a file that it did not write."""

import errno
import itertools
import os

import pytest

from beam_tfrec import RunError, UsageError, audit, diff, export, inspect
from beam_tfrec.dataset.upkeep.prune import prune
from beam_tfrec.dataset_format.metadata import open_version
from beam_tfrec.exporting.folder import Export
from tests.support.data import IN_PROCESS, build, current, put

WRITERS = {
    "--sheet": lambda out, path: inspect(out, sheet=path),
    "--html": lambda out, path: inspect(out, html=path),
    "--rows": lambda out, path: diff(out / "v000001", out, rows=path),
    "--groups": lambda out, path: audit(out, groups=path, pipeline_options=IN_PROCESS),
}


def contents(folder):
    return {it: it.read_bytes() for it in folder.rglob("*") if it.is_file()}


@pytest.fixture
def two_versions(photos, out):
    build(photos.manifest, out)
    put(photos.folder / "copy.png", (photos.folder / "images/001.png").read_bytes())
    photos.rows.append({"path": "copy.png", "label": "cat"})
    build(photos.manifest, out, audit=True)


@pytest.mark.usefixtures("two_versions")
@pytest.mark.parametrize("option", WRITERS)
def test_an_option_replaces_only_what_it_wrote(photos, out, tmp_path, option):
    theirs = [photos.manifest, photos.folder / "images/000.jpg", out / "CURRENT"]
    theirs += [
        current(out) / it for it in ("dataset.json", "meta/rejects.jsonl", "meta/audit.jsonl")
    ]
    before = contents(tmp_path)
    for path in theirs:
        with pytest.raises(UsageError, match=f"^{option}: "):
            WRITERS[option](out, path)
    assert contents(tmp_path) == before
    for name in ("own.png", "own.jpg") * 2:
        WRITERS[option](out, tmp_path / name)
        assert (tmp_path / name).stat().st_size


def test_a_first_build_and_a_prune_leave_what_was_there(photos, out):
    put(out / "latest", "mine"), put(out / "v000001/train-00000-of-00001.tfrecord", "mine")
    before = contents(out)
    assert build(photos.manifest, out).version == "v000002"
    prune(out, 1)
    assert before.items() <= contents(out).items()


def test_a_prune_removes_an_empty_version(photos, out):
    build(photos.manifest, out)
    (out / "v000002/meta").mkdir(parents=True)
    prune(out, 1)
    assert not (out / "v000002").exists()


def exported(out, folder, format="parquet"):
    return export(out, folder, format=format, pipeline_options=IN_PROCESS)


@pytest.mark.usefixtures("two_versions")
def test_an_edited_card_stops_the_next_export(out, tmp_path):
    exported(out / "v000001", folder := tmp_path / "export"), exported(out, folder)
    put(folder / "README.md", (folder / "README.md").read_text() + "By us.")
    before = contents(folder)
    with pytest.raises(UsageError, match=r"README\.md has been changed"):
        exported(out, folder)
    assert contents(folder) == before


def test_a_second_export_waits_for_the_first(photos, out, tmp_path):
    build(photos.manifest, out)
    first = Export(open_version(out), "parquet", str(folder := tmp_path / "export"), "first")
    first.begin()
    staged = [first.stage("train", it) for it in first.version.metadata.shards]
    with pytest.raises(RunError, match="Another export is writing"):
        exported(out, folder, "webdataset")
    first.finish(staged)
    assert first.load_report().records == 12
    put(folder / ".README.md.0123456789ab.tmp", "left by a kill")
    report = exported(out, folder, "webdataset")
    assert set(os.listdir(folder)) == {"export.json", *report.side_files, report.files[0].name}


@pytest.mark.usefixtures("two_versions")
def test_a_full_disk_leaves_the_old_export_or_the_new(out, tmp_path, monkeypatch):
    exported(out / "v000001", folder := tmp_path / "export")
    before, sync = contents(folder), os.fsync
    for at in itertools.count():
        calls = itertools.count()

        def filling(descriptor, calls=calls, at=at):
            if next(calls) >= at:
                raise OSError(errno.ENOSPC, "No space left on device")
            sync(descriptor)

        monkeypatch.setattr(os, "fsync", filling)
        try:
            exported(out, folder, "webdataset")
        except RunError:
            if contents(folder) == before:
                continue
        break
    monkeypatch.undo()
    exported(out, clean := tmp_path / "clean", "webdataset")
    assert at > 10 and sorted(contents(folder).values()) == sorted(contents(clean).values())
