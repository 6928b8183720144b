"""Staged packs in bounded segments, and packs of rows that a local job keeps on a disk."""

import pickle
import random
import shutil

import pytest

from beam_tfrec import RunError
from beam_tfrec.building.row_blocks import RowBlock
from beam_tfrec.storage import segments, spill, staging_file
from beam_tfrec.storage.staging_file import StagingFile
from tests.support.data import Photos, build, digests, python


def test_any_range_of_a_pack_reads_back(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 50)
    rng, pack = random.Random(0), str(tmp_path / "a.pack")
    pieces = [rng.randbytes(rng.choice([0, 1, 49, 50, 51, 170])) for _ in range(40)]
    with segments.create(pack) as writer:
        for piece in pieces:
            writer.write(piece)
        assert not (tmp_path / "a.pack").exists()
    whole = b"".join(pieces)
    assert max(it.stat().st_size for it in tmp_path.iterdir()) == 50
    for _ in range(300):
        start, end = sorted(rng.randrange(len(whole) + 1) for _ in range(2))
        assert segments.read_range(pack, start, end - start) == whole[start:end]


def test_a_compressed_tar_is_staged_in_segments_and_again_if_one_is_lost(
    tmp_path, out, monkeypatch
):
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 1000)
    photos = Photos(tmp_path / "photos", 12)
    photos.rows.append({"path": "absent.png", "label": "cat"})
    build(photos.manifest, tmp_path / "loose", max_rejects=1)
    archive = shutil.make_archive(str(tmp_path / "set"), "gztar", photos.folder)
    with pytest.raises(Exception, match="1 missing"):
        build(f"{archive}/manifest.csv", out)
    staged = sorted((out / "_work/staged").glob("*.pack.[0-9]*"))
    assert len(staged) > 2 and max(it.stat().st_size for it in staged) == 1000
    staged[0].unlink()
    shutil.rmtree(out / "_work/shards")
    build(f"{archive}/manifest.csv", out, max_rejects=1)
    assert digests(out) == digests(tmp_path / "loose")


def test_a_spilled_pack_travels_as_its_place(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "_own", None)
    monkeypatch.setattr(spill, "KEPT_BYTES", 100)
    spill.begin(str(tmp_path))
    values = [random.Random(0).randbytes(50_000)]
    small, large = (pickle.dumps(RowBlock(it)) for it in ([1], values))
    assert len(large) < 300
    assert [pickle.loads(it).open() for it in (small, large)] == [[1], values]
    is_refused = pytest.raises(RunError, match=r"No space left.*Set TMPDIR")
    with open("/dev/full", "wb", buffering=0) as spill._own.file, is_refused:
        RowBlock(values)


SPILLING = """
import sys
from beam_tfrec.storage import spill
spill.KEPT_BYTES = 0
read = spill.Spilled.read
spill.Spilled.read = lambda it: open(sys.argv[-1] + ".spilled", "w").close() or read(it)
from beam_tfrec.cli.main import run
run()
"""


def test_a_job_that_spills_all_gives_the_same_shards(photos, tmp_path, out):
    shape = ["--num-shards=3", "--splits=a=0.5,b=0.5", "--stratify", "--workers=2"]
    python(SPILLING, "build", photos.manifest, *shape, "--output", out)
    assert out.with_name(f"{out.name}.spilled").exists()
    build(photos.manifest, tmp_path / "kept", num_shards=3, splits="a=0.5,b=0.5", stratify=True)
    assert digests(out) == digests(tmp_path / "kept")


def test_a_staging_file_fills_by_size_or_age_and_is_stored_only_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(staging_file, "FULL_BYTES", 4)
    with StagingFile(str(tmp_path / "kept")) as file:
        file.stream.write(b"1234")
        assert not file.is_full
        file.stream.write(b"5")
        assert file.is_full and not (tmp_path / "kept").exists()
    with pytest.raises(RunError), StagingFile(str(tmp_path / "lost"), most_seconds=-1) as file:
        assert file.is_full
        raise RunError("stopped")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"kept": b"12345"}
