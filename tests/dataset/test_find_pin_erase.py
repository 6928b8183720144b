"""Finding a record, pinning a version, and erasing a person."""

import json
import math
import random
import shutil
import zipfile
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import beam_tfrec
from beam_tfrec import DataError, RunError, UsageError, erase, find, open_dataset, pin, storage
from beam_tfrec.dataset.upkeep import holdings
from beam_tfrec.dataset.upkeep.lock import LauncherProcess, Lock
from beam_tfrec.dataset.upkeep.prune import prune
from beam_tfrec.dataset_format.table import Entry, TableWriter, search_table
from beam_tfrec.exporting.found import safe_path
from beam_tfrec.records.files import RecordCursor
from tests.support.data import (
    IN_PROCESS,
    build,
    command,
    encoded,
    noise,
    put,
    records,
    validate,
    write_csv,
)
from tests.support.requests import DEALT, ask_to_be_forgotten, people, places, traces


def test_find_names_every_version_that_holds_a_key_or_a_path(tmp_path, out, monkeypatch):
    folder = people(tmp_path)
    build(folder, out, **DEALT)
    put(folder / "dog/é.png", noise(20, 16, 16)), put(folder / "dog/bad.png", b"no image")
    build(folder, out, max_rejects=1, **DEALT)
    monkeypatch.setattr(RecordCursor, "payload", None)
    monkeypatch.chdir(tmp_path)
    report = find(out, ["cat/alice.png", "in/dog/é.png", "dog/bad.png", "alice.png"])
    assert sorted((it.version, it.key, it.reason) for it in report.matches) == [
        ("v000001", "cat/alice.png", None),
        ("v000002", "cat/alice.png", None),
        ("v000002", "dog/bad.png", "not_an_image"),
        ("v000002", "dog/é.png", None),
    ]
    assert report.not_found == ["alice.png"]
    for match in (it for it in report.matches if it.shard):
        assert match.key in records(out / match.version, match.split)
        assert (
            match.key.encode() in (out / match.version / match.shard).read_bytes()[match.offset :]
        )


@pytest.mark.parametrize("few", [0, 12])
def test_an_images_key_or_path_finds_all_its_tiles(tmp_path, out, monkeypatch, few):
    monkeypatch.setattr(holdings, "_FEW_NAMES", few)
    build(folder := people(tmp_path), out, tile=8, num_shards=3)
    for name, tiles in {
        "cat/alice.png": 4,
        folder / "cat/alice.png": 4,
        "cat/1.png#y0_x8": 1,
    }.items():
        assert len({match.key for match in find(out, [name]).matches}) == tiles


@pytest.mark.parametrize("few", [0, 12])
def test_searching_a_row_table_misses_no_entry(tmp_path, monkeypatch, few):
    monkeypatch.setattr(holdings, "_FEW_NAMES", few)
    for seed in range(300):
        draw = random.Random(seed)
        letters = ["a", "b", *draw.sample(['"', "\\", "#", "é", "\udce9", "\n", "],[", ","], 2)]
        keys = sorted({"".join(draw.choices(letters, k=3)) for _ in range(20)})
        label = draw.choice(["cat", 'a "cat"', math.nan])
        writer = TableWriter()
        writer.extend([Entry(key, 0, 1, 2, label=label) for key in keys])
        digest = writer.save(path := str(tmp_path / "table"))
        names = holdings.RequestedNames(wanted := draw.sample(keys, 3))
        found = filter(names.naming, search_table(path, digest, names.may_be_in))
        assert [entry.key for entry in found] == sorted(wanted), seed


def test_found_records_are_written_with_their_labels_masks_and_boxes(tmp_path, out):
    put(tmp_path / "a.png", noise(0)), put(tmp_path / "m.png", mask := noise(1, depth=1) % 3)
    keys = ["cat/a.png", "cat/A.png", "../../up", "/etc/x", "cat/a.png/b", "\x1b[2J" + "é" * 300]
    box = {"label": "kite", "xmin": 0, "ymin": 0, "xmax": 5, "ymax": 4}
    rows = [{"key": key, "path": "a.png", "mask": "m.png"} | box for key in keys]
    build(write_csv(tmp_path / "m.csv", rows), out, mask_column="mask")
    sent = tmp_path / "deep/down/sent"
    done = command(
        "find", out, "--keys", put(tmp_path / "k.txt", "\n".join(keys)), "--output", sent
    )
    assert done.returncode == 0 and "\x1b" not in done.stdout, done.stderr
    files = [path for path in (tmp_path / "deep").rglob("*") if path.is_file()]
    assert len(files) == 3 * len(keys) and all(path.is_relative_to(sent) for path in files)
    described = [json.loads(path.read_text()) for path in files if path.suffix == ".json"]
    assert sorted(one["key"] for one in described) == sorted(keys)
    assert described[0]["image/object/class/text"] == ["kite"]
    assert described[0]["image/object/bbox/xmax"] == [0.5]
    assert np.array_equal(Image.open(sent / "etc/x.png"), noise(0))
    assert np.array_equal(Image.open(sent / "etc/x.mask.png"), mask[:, :, 0])
    with pytest.raises(UsageError, match="is not empty"):
        find(out, keys, output=sent)
    assert command("find", out, "nobody", "--output", tmp_path / "none").returncode == 1


def test_any_key_gives_a_path_below_its_folder():
    draw = random.Random(0)
    for _ in range(2000):
        key = "".join(draw.choices(["/", ".", "..", "\\", "\0", "a", "\udc80", "é" * 90, ":"], k=9))
        names = safe_path(key).split("/")
        assert all(name[:1] not in ("", ".") and len(name.encode()) <= 150 for name in names)


def test_prune_keeps_a_pinned_version(photos, out):
    for _ in range(3):
        photos.add()
        build(photos.manifest, out)
    assert json.loads(command("pin", out, "1", "--json").stdout)["pinned"]
    assert prune(out, 1).kept == ["v000001", "v000003"] and validate(out / "v000001").ok
    assert "(pinned)" in command("versions", out).stdout.splitlines()[0]
    pin(out, "v000001", remove=True), pin(out, "v000001", remove=True)
    assert prune(out, 1).removed == ["v000001"]
    with pytest.raises(UsageError, match="has no version"):
        pin(out, 1)


@pytest.mark.parametrize("options", [{"audit": True}, {"tile": 8}, {"split_by": "stem"}])
def test_erasing_leaves_no_trace_and_nothing_brings_it_back(tmp_path, out, options):
    ask_to_be_forgotten(tmp_path, str(out), **options)


def test_what_is_staged_or_was_refused_goes_too(tmp_path, out):
    with zipfile.ZipFile(archive := tmp_path / "in.zip", "w", zipfile.ZIP_DEFLATED) as file:
        for number, name in enumerate(["alice", "1", "2"]):
            file.writestr(f"{'ab'[number % 2]}/{name}.png", encoded(noise(number, 16, 16)))
    build(archive, out)
    (key,) = [key for key in records(out) if "alice" in key]
    build(archive, out, exclude=(keys := put(tmp_path / "keys.txt", key)))
    with pytest.raises(DataError, match="options_changed"):
        build(archive, out, seed=1, fail_on="all")
    assert any("_work" in path for path in traces(str(out)))
    erase(out, keys=keys)
    assert traces(str(out)) == [] and validate(out).ok


def test_a_key_whose_file_was_deleted_first_is_in_no_finding_of_the_version(tmp_path, out):
    build(folder := people(tmp_path), out)
    (folder / "cat/alice.png").unlink()
    keys = put(tmp_path / "keys.txt", "cat/alice.png")
    build(folder, out, exclude=keys)
    assert "alice" in build(folder, out, exclude=keys, seed=1).findings[0].message
    erase(out, keys=keys)
    assert build(folder, out, exclude=keys, seed=1).findings == []
    assert traces(str(out)) == []


@pytest.mark.parametrize("options", [{}, {"tile": 8}])
def test_an_erased_image_stays_out_under_a_new_name(tmp_path, out, options):
    build(folder := people(tmp_path), out, **options)
    build(folder, out, exclude=(keys := put(tmp_path / "keys.txt", "cat/alice.png")), **options)
    erase(out, keys=keys)
    (folder / "cat/alice.png").rename(folder / "dog/moved.png")
    for seed in (0, 1):
        assert build(folder, out, seed=seed, **options).skip_reasons == {"erased": 1}
        assert traces(str(out)) == [] and validate(out).ok


def test_a_place_in_a_table_is_erased_by_its_image(tmp_path, out):
    def night(seeds, **options):
        table = pa.table({"image": [encoded(noise(seed, 16, 16)) for seed in seeds]})
        pq.write_table(table, tmp_path / "a.parquet")
        return build(tmp_path / "a.parquet", out, **options).records

    night([0, 1, 2])
    night([0, 1, 2], exclude=(keys := put(tmp_path / "keys.txt", "a.parquet:1")))
    erase(out, keys=keys)
    assert (night([1, 2]), night([2, 1, 0])) == (2, 2) and traces(str(out)) == []
    assert erase(out, keys=keys).removed == []


def test_a_photo_that_only_a_refused_build_holds_can_be_erased(tmp_path, out):
    (people(tmp_path) / "cat/alice.png").rename(tmp_path / "held")
    build(tmp_path / "in", out)
    (tmp_path / "held").rename(tmp_path / "in/cat/alice.png"), put(tmp_path / "in/cat/x.png", b"?")
    with pytest.raises(DataError, match="rejected"):
        build(tmp_path / "in", out)
    assert traces(str(out)) and erase(out, "cat/alice.png").kept == ["v000001"]
    assert traces(str(out)) == []


def test_a_key_with_a_hash_sign_is_no_tile(tmp_path, out):
    keys = ["Apt", "Apt#2", "#1001"]
    rows = [
        {"key": key, "path": put(tmp_path / f"{n}.png", noise(n))} for n, key in enumerate(keys)
    ]
    build(write_csv(tmp_path / "m.csv", rows), out)
    assert [[match.key for match in find(out, key).matches] for key in keys] == [
        [it] for it in keys
    ]


def snapshot(out):
    return {
        path: path.read_bytes() for path in out.rglob("*") if path.is_file() and path.name != "lock"
    }


def test_it_changes_nothing_while_something_must_stay(tmp_path, out):
    folder, keys = people(tmp_path), put(tmp_path / "keys.txt", "cat/alice.png")
    put(folder / "dog/copy.png", noise(0, 16, 16))
    build(folder, out)

    def is_refused(error, message, names=()):
        before = snapshot(out)
        with pytest.raises(error, match=message):
            erase(out, names, keys=keys)
        assert snapshot(out) == before

    assert command("erase", out, "--keys", keys).returncode == 1
    is_refused(DataError, "v000001 is the published version")
    build(folder, out, exclude=keys)
    is_refused(DataError, 'v000002 is the published version, and holds "dog/copy.png"')
    build(folder, out, exclude=put(keys, "cat/alice.png\ndog/copy.png"))
    is_refused(UsageError, 'No version holds 1 key: "cat/alcie.png"', ["cat/alcie.png"])
    pin(out, 1)
    is_refused(DataError, "v000001 is pinned")
    pin(out, 1, remove=True)
    lock = Lock.take(str(out), LauncherProcess.here())
    is_refused(RunError, "build")
    lock.release()
    before = snapshot(out)
    assert erase(out, keys=keys, dry_run=True).removed == ["v000001", "v000002"]
    assert snapshot(out) == before


def test_one_tile_cannot_be_erased_without_its_image(tmp_path, out):
    build(people(tmp_path), out, tile=8)
    with pytest.raises(UsageError, match=r'only a part of "cat/alice\.png"'):
        erase(out, "cat/alice.png#y0_x0")


def test_a_stop_at_any_point_leaves_a_valid_dataset_and_can_be_run_again(tmp_path, monkeypatch):
    folder, keys = people(tmp_path), put(tmp_path / "keys.txt", "cat/alice.png")
    build(folder, whole := tmp_path / "whole", **DEALT)
    build(folder, whole, exclude=keys, **DEALT)
    for stop in range(100):
        out, calls = shutil.copytree(whole, tmp_path / str(stop), symlinks=True), []
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            for name in ("write", "delete", "withdraw"):
                patch.setattr(storage, name, stopping(getattr(storage, name), calls, stop))
            erase(out, keys=keys)
            break
        assert places(out).keys() == places(whole).keys()
        if (out / "erased.json").exists() and (out / "v000001/dataset.json").exists():
            with pytest.raises(DataError, match="holds records that were erased"):
                beam_tfrec.rollback(out, 1, pipeline_options=IN_PROCESS)
        erase(out, keys=keys)
        assert traces(str(out)) == []
    assert 10 < stop < 99


def stopping(function, calls, stop):
    def call(*arguments):
        calls.append(arguments)
        if len(calls) > stop:
            raise KeyboardInterrupt
        return function(*arguments)

    return call


def test_diff_says_when_class_ids_have_moved(photos, out, tmp_path):
    build(photos.manifest, out)
    build(photos.manifest, out, map_classes=put(tmp_path / "m.csv", "cat,lynx"), force="classes")
    assert open_dataset(out).classes == ["dog", "lynx"]
    difference = beam_tfrec.diff(out / "v000001", out)
    assert difference.class_ids == {"dog": (1, 0)}
    assert difference.reused_ids == {0: ("cat", "dog"), 1: ("dog", "lynx")}
    assert '"dog" had id 1, and now has id 0' in command("diff", out / "v000001", out).stdout


def test_a_dry_run_estimates_the_work_and_the_size_of_tiles(tmp_path, out):
    folder = people(tmp_path)
    foreseen = build(folder, out, tile=8, dry_run=True)
    built = build(folder, out, tile=8)
    assert foreseen.core_hours > 0 and built.core_hours is None
    assert 0.5 < foreseen.bytes / built.bytes <= 1
    assert "core-hours" in command("build", folder, "--output", out, "--dry-run").stdout
