"""Records that users' code made are reused only under --code-version, which is itself checked."""

import json
import time

import apache_beam as beam
import numpy as np
import pytest

from beam_tfrec import DataError, UsageError, events
from beam_tfrec.building.write import slow_calls
from beam_tfrec.transforms import ReadManifest, WriteDataset
from tests.support.data import build, command, put, records
from tests.support.pipelines import pipeline

GAIN = """
import os
import numpy as np
from beam_tfrec import SkipRow

GAIN = float(os.environ["GAIN"])
paint = lambda row: np.full_like(row["image"], GAIN)
score = lambda rows: [row | {"z": np.float32([GAIN, 0]), "s": GAIN} for row in rows]
whiten = lambda row: np.full(row["image"].shape, GAIN, np.float32)


def copies(row):
    yield from [row] * int(GAIN)


def choose(row):
    if GAIN == 1 and row["label"] == "cat":
        raise SkipRow
    return row
"""


@pytest.fixture
def night(photos, out, tmp_path, monkeypatch):
    source = put(tmp_path / "gain.py", GAIN)

    def night(name, gain, **options):
        monkeypatch.setenv("GAIN", str(gain))
        option = "batch_transform" if name == "score" else "transform"
        return build(photos.manifest, out, **{option: f"{source}:{name}"}, **options)

    return night


def test_without_a_version_every_build_runs_the_code_again(night, out):
    assert "--code-version" in night("paint", 1).warnings[0]
    again = night("paint", 1)
    assert (again.status, again.decoded) == ("unchanged", 12)
    night("paint", 2)
    assert {record["image"].max() for record in records(out).values()} == {2}


@pytest.mark.parametrize("name", ["paint", "score", "copies", "choose"])
def test_a_change_under_the_same_version_is_refused_and_leaves_nothing(night, photos, out, name):
    night(name, 1, code_version="a")
    assert night(name, 1, code_version="a").decoded == 0
    photos.add(), photos.add()
    with pytest.raises(DataError, match=r'--code-version is still "a".*raise --code-version'):
        night(name, 2, code_version="a")
    assert not list(out.glob("_work/shards/*"))
    assert night(name, 2, code_version="b").decoded == 14


def test_files_that_were_only_touched_are_checked_too(night, photos):
    night("paint", 1, code_version="a")
    for file in photos.folder.glob("images/*"):
        put(file, file.read_bytes())
    with pytest.raises(DataError, match="image differs in"):
        night("paint", 2, code_version="a")


def test_a_file_that_has_changed_is_no_sign_of_changed_code(photos, out):
    build(photos.manifest, out, transform=flipped, code_version="a")
    photos.redraw("images/001.png")
    assert build(photos.manifest, out, transform=flipped, code_version="a").decoded == 1


def flipped(row):
    return row["image"][::-1]


def test_a_models_floats_may_be_close_and_pixels_may_not(night):
    night("score", 1, code_version="a")
    assert night("score", 1.00001, code_version="a").status == "unchanged"
    night("whiten", 1, code_version="a")
    with pytest.raises(DataError, match="image differs"):
        night("whiten", 1.00001, code_version="a")


def test_an_edit_to_the_named_module_needs_no_new_version(night, tmp_path):
    night("paint", 1, code_version="a")
    put(tmp_path / "gain.py", GAIN.replace("], GAIN)", "], GAIN + 1)"))
    assert night("paint", 1, code_version="a").changed == 12


def test_a_version_needs_code(photos, out):
    with pytest.raises(UsageError, match="does nothing without --transform"):
        build(photos.manifest, out, code_version="1")


@pytest.mark.parametrize("mistake", ["import no_such_module", "open('wieghts.npy')"])
def test_a_missing_module_or_file_is_not_worth_a_retry(photos, out, tmp_path, mistake):
    source = put(tmp_path / "own.py", f"def f(row):\n    {mistake}")
    with pytest.raises(UsageError, match=r"raised (ModuleNotFound|FileNotFound)Error"):
        build(photos.manifest, out, transform=f"{source}:f")


def test_the_command_leaves_beam_as_it_is_for_users_code(photos, out, tmp_path):
    source = """
from apache_beam.internal import cloudpickle_pickler
from apache_beam.io.filesystems import FileSystems
from apache_beam.runners.worker import statesampler

def f(row):
    assert FileSystems.get_filesystem("s3://bucket/a").scheme() == "s3"
    assert cloudpickle_pickler.bz2.__name__ == "bz2"
    assert statesampler.StateSampler.__module__.startswith("apache_beam")
    return row
"""
    flags = [f"--transform={put(tmp_path / 'own.py', source)}:f", "--json"]
    done = command("build", photos.manifest, "--output", out, *flags)
    assert json.loads(done.stdout)["records"] == 12, done.stderr
    assert "--code-version" in done.stderr


def test_a_call_that_does_not_return_is_named(photos, out, monkeypatch):
    monkeypatch.setattr(slow_calls, "PATIENCE_SECONDS", 0.05)
    heard = []

    def hangs(row):
        deadline = time.monotonic() + 60
        while row["key"] == "images/003.png" and time.monotonic() < deadline:
            if (photos.folder / "named").exists():
                break
            time.sleep(0.01)
        return row

    def listen(event):
        if isinstance(event, events.Notice) and "working on images/003.png" in event.text:
            heard.append(put(photos.folder / "named", ""))

    with events.listening(listen):
        build(photos.manifest, out, transform=hangs)
    assert heard


def test_a_functions_weights_are_in_the_graph_once(photos, out):
    weights = np.random.default_rng(0).bytes(1_000_000)
    p = pipeline()
    options = {"batch_transform": lambda rows: rows[: len(weights)], "code_version": "1"}
    p | ReadManifest(photos.manifest, **options) | beam.Map(dict) | WriteDataset(out)
    assert p.to_runner_api().ByteSize() < 2 * len(weights)
