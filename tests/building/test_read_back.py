"""A shard on a disk is validated as soon as it is written. That must hide nothing."""

import json
import os

import pytest

from beam_tfrec import DataError
from beam_tfrec.building.publish import commit, decision
from beam_tfrec.building.write import shard
from beam_tfrec.dataset.check import validation
from tests.support.data import build, current, flip, validate
from tests.support.kinds import KINDS


@pytest.fixture
def read_late(monkeypatch):
    """The shards that are read in the version's folder."""
    names, check = [], validation.check_own

    def check_own(task, *rest):
        names.append(task.shard.file)
        return check(task, *rest)

    monkeypatch.setattr(validation, "check_own", check_own)
    return names


def files_of(out):
    version = current(out)
    found = {it.relative_to(version): it.read_bytes() for it in version.rglob("*") if it.is_file()}
    (name,) = (it for it in found if it.name == "dataset.json")
    return found | {name: json.loads(found[name]) | {"created": None, "run": None}}


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("kind", ["raw", "boxes"])
def test_reading_early_gives_the_version_that_reading_late_does(
    tmp_path, monkeypatch, read_late, kind, compression
):
    draw, options = KINDS[kind]
    source, options = draw(tmp_path), options | {"num_shards": 2, "compression": compression}
    build(source, tmp_path / "early", **options)
    assert read_late == []
    monkeypatch.setattr(shard, "with_read_back", lambda rows, files, stem: files)
    build(source, tmp_path / "late", **options)
    assert len(read_late) == 2
    assert files_of(tmp_path / "early") == files_of(tmp_path / "late")
    assert not list((tmp_path / "early").rglob("*.index"))
    assert validate(tmp_path / "early").ok


@pytest.mark.parametrize(("suffix", "complaint"), [("records", "CRC"), ("rows", "row table")])
@pytest.mark.parametrize(("module", "step"), [(shard, "with_read_back"), (decision, "decide")])
def test_damage_before_or_after_it_is_found(
    photos, out, monkeypatch, module, step, suffix, complaint
):
    original = getattr(module, step)

    def after_damage(*arguments):
        (path,) = (out / "_work").rglob(f"*.{suffix}")
        flip(path, 40)
        return original(*arguments)

    monkeypatch.setattr(module, step, after_damage)
    with pytest.raises(DataError, match=complaint):
        build(photos.manifest, out)
    assert not (out / "CURRENT").exists()


@pytest.mark.parametrize(
    ("module", "step", "pattern"),
    [(decision, "decide", "_work/**/*.records"), (commit, "publish", "v*/*.tfrecord")],
)
def test_damage_that_keeps_a_files_size_and_time_is_found(
    photos, out, monkeypatch, module, step, pattern
):
    original = getattr(module, step)

    def after_damage(*arguments):
        (path,) = out.glob(pattern)
        before = path.stat()
        # A change time is only as fine as the system's tick.
        while path.stat().st_ctime_ns == before.st_ctime_ns:
            with open(path, "r+b") as file:
                file.seek(40)
                file.write(b"damage")
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        return original(*arguments)

    monkeypatch.setattr(module, step, after_damage)
    with pytest.raises(DataError, match=r"CRC|changed since it was validated"):
        build(photos.manifest, out)
    assert not (out / "CURRENT").exists()
