"""Builds with each release, from git and in an environment of its own, and with this code."""

import functools
import gzip
import json
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from skimage import data

from beam_tfrec.building.libraries import library_versions
from beam_tfrec.dataset_format.order import order_hash
from tests.seams.test_manifest_formats import FORMAT_WRITERS, LAYOUT_WRITERS, OPTIONS, ROWS
from tests.support.data import (
    ROOT,
    build,
    current,
    digests,
    encoded,
    noise,
    npy,
    put,
    records,
    shards,
    validate,
    write_csv,
)
from tests.support.kinds import KINDS, RELEASED_KINDS, photos
from tests.support.web import web_site

pytestmark = pytest.mark.install

BUILD = """
import json, sys, beam_tfrec
assert "site-packages" in beam_tfrec.__file__
for manifest, out, options in json.load(sys.stdin):
    beam_tfrec.build(manifest, out, pipeline_options=["--direct_running_mode=in_memory"], **options)
"""


def real_photos(folder):
    names = ("astronaut", "chelsea", "coffee", "rocket", "camera")
    rows = [
        {"path": put(folder / f"{it}.jpg", getattr(data, it)()).name, "label": it} for it in names
    ]
    return write_csv(folder / "m.csv", rows)


def untidy(folder):
    manifest = photos(folder)
    put(folder / "flip.py", "def f(row): return row['image'][::-1]")
    return put(manifest, manifest.read_text() + "gone.png,cat\n,dog\nimages/000.jpg,cat\n")


def uneven(folder):
    """Images, masks and arrays whose types differ, and values that some records lack."""
    rows = []
    for i, dtype in enumerate([np.uint8, np.uint16, np.uint8, np.uint16]):
        put(folder / f"{i}.png", imagecodecs.png_encode(noise(i, 8, 9, 3, dtype)))
        put(folder / f"m{i}.png", imagecodecs.png_encode(np.full((8, 9), 300 ** (i % 2), dtype)))
        put(folder / f"{i}.npy", npy(np.arange(4, dtype=dtype)))
        files = {"path": f"{i}.png", "mask": f"m{i}.png", "scan": f"{i}.npy"}
        rows.append(files | {"label": "ab"[i % 2], "some": f"m{i}.png" * (i < 3)})
    adding = "row | {'top': row['image'][0]} if row['key'] < '2' else row"
    put(folder / "some.py", f"def f(row): return {adding}")
    return write_csv(folder / "m.csv", rows)


_KEPT = {"dtype": "keep"}
CASES = RELEASED_KINDS | {
    "uneven types": (uneven, _KEPT | {"mask_column": "mask", "array_columns": "scan"}),
    "uneven png": (uneven, _KEPT | {"mask_column": "mask", "image_encoding": "png"}),
    "uneven views": (uneven, _KEPT | {"group_by": "label"}),
    "blanks": (uneven, {"mask_column": "some", "transform": "FOLDER/some.py:f"}),
    "garden classes": (photos, {"schema": "model-garden", "keep_columns": "label"}),
    "real photos": (real_photos, {}),
    "real photos, resized": (real_photos, {"resize": "shorter:96", "image_encoding": "jpeg"}),
    "rejects and splits": (untidy, {"max_rejects": 2, "splits": "train=0.5,test=0.5"}),
    "repeats in order": (untidy, {"max_rejects": 2, "duplicates": "keep", "no_shuffle": True}),
    "a transform": (
        untidy,
        {"max_rejects": 2, "transform": "FOLDER/flip.py:f", "keep_columns": "label"},
    ),
    "checksums": (photos, {"checksum_column": "label", "seed": 3}),
}


def with_images(write):
    def draw(folder):
        for number, row in enumerate(ROWS):
            put(folder / "in" / row["path"], noise(number))
        return write(folder / "in")

    return draw


_WRITERS = FORMAT_WRITERS | {f"a folder of {name}": it for name, it in LAYOUT_WRITERS.items()}
# No release read a folder of a table's parts.
del _WRITERS["a folder of table-parts"]
EVERY_CASE = CASES | KINDS
EVERY_CASE |= {name: (with_images(it), OPTIONS.get(name, {})) for name, it in _WRITERS.items()}
_UNRELEASED = ("idx", "cvat", "label-studio", "voc", "a folder of shards", "a folder of kitti")
_UNRELEASED += ("tiles", "depth", "png depth", "clips", "jpeg clips")
CASES_OF = {
    "e02c1f0": CASES,
    "054e04a": {name: it for name, it in EVERY_CASE.items() if name not in _UNRELEASED},
    # `test_pinned_bytes.py` has its other kinds.
    "3a48c3c": {name: EVERY_CASE[name] for name in (*_UNRELEASED, "masks", "a transform")},
}


def row_tables(out):
    """Without the hash of the files' stamps, and the columns that came after the last release."""
    tables = sorted(current(out).glob("meta/rows/*"))
    lines = (line for it in tables for line in gzip.decompress(it.read_bytes()).splitlines())
    return [[*entry[:2], *entry[3:16]] for line in lines for entry in json.loads(line)]


@pytest.fixture(params=CASES_OF)
def release(request, tmp_path_factory):
    return installed(request.param, tmp_path_factory.getbasetemp())


@functools.cache
def installed(commit, base):
    """A commit, and a function that builds with it."""
    home = base / f"release-{commit}"
    subprocess.run([sys.executable, "-m", "venv", home / "env"], check=True)
    # Other versions of the codecs may give other bytes, and so are never reused.
    pins = [f"{name}=={version}" for name, version in library_versions().items()]
    pins.append(f"av=={metadata.version('av')}")
    source = f"git+file://{ROOT}@{commit}"
    subprocess.run([home / "env/bin/pip", "install", "-q", source, *pins], check=True)

    def run(*builds):
        words = [home / "env/bin/python", "-I", "-c", BUILD]
        subprocess.run(words, input=json.dumps(builds, default=str), text=True, check=True)

    return commit, run


@functools.cache
def built_by(release, base):
    """For each case: its manifest, the dataset that the release built, and the options."""
    builds = {}
    for name, (draw, options) in CASES_OF[release[0]].items():
        folder = Path(tempfile.mkdtemp(prefix="case", dir=base))
        options = json.loads(json.dumps(options | {"num_shards": 2}).replace("FOLDER", str(folder)))
        builds[name] = (str(draw(folder)), folder / "released", options)
    release[1](*builds.values())
    return builds


@pytest.mark.parametrize(
    ("release", "case"),
    [(commit, case) for commit, cases in CASES_OF.items() for case in cases],
    indirect=["release"],
)
def test_the_same_shards_after_an_upgrade(release, tmp_path_factory, case, out):
    manifest, theirs, options = built_by(release, tmp_path_factory.getbasetemp())[case]
    build(manifest, out, **options)
    assert digests(out) == digests(theirs)
    assert release[0] == "e02c1f0" or row_tables(out) == row_tables(theirs)
    assert validate(theirs, deep=True, compare_sources=99).ok
    report = build(manifest, theirs, **options)
    assert digests(theirs) == digests(out)
    # The first release counted less, so its dataset.json may be written anew.
    assert report.status == "unchanged" or release[0] == "e02c1f0"
    # The first release kept no hash of its files, and none had a version of users' code.
    if release[0] != "e02c1f0" and "transform" not in options:
        assert report.decoded == 0
    if "transform" in options:
        options = options | {"code_version": "1"}
        build(manifest, theirs, **options)
    assert build(manifest, theirs, **options | {"num_shards": 3}).decoded == 0


def test_a_foreground_that_the_last_release_lost_is_mended(tmp_path_factory, tmp_path, out):
    put(tmp_path / "a.png", noise(0))
    put(tmp_path / "0.png", noise(0, depth=1) * 0), put(tmp_path / "1.png", noise(0, depth=1) | 255)
    # That release looked only at the masks of the keys with the smallest hashes.
    unseen = max(map(str, range(120)), key=lambda key: order_hash(key, 0))
    masks = {str(key): "0.png" for key in range(120)} | {unseen: "1.png"}
    rows = [{"key": key, "path": "a.png", "mask": mask} for key, mask in masks.items()]
    manifest, options = write_csv(tmp_path / "m.csv", rows), {"mask_column": "mask"}
    installed("3a48c3c", tmp_path_factory.getbasetemp())[1]((manifest, out, options))
    assert records(out)[unseen]["mask"].max() == 255
    build(manifest, out, **options)
    assert records(out)[unseen]["mask"].max() == 1


@pytest.mark.parametrize("release", ["e02c1f0", "054e04a"], indirect=True)
def test_what_a_release_got_wrong_is_not_reused(release, tmp_path, out):
    exif = Image.Exif()
    exif.get_ifd(0x8825)[2] = (47.0, 22.0, 11.0)
    put(tmp_path / "set/a.jpg", encoded(noise(0), "JPEG", exif=exif.tobytes()))
    put(tmp_path / "set/b.jpg", noise(1))
    put(tmp_path / "set/c.png", imagecodecs.png_encode(noise(2, 8, 9, 1, np.uint16) >> 4))
    options = {"image_encoding": "original", "max_rejects": 1}
    release[1]((tmp_path / "set", out, options))
    report = build(tmp_path / "set", out, **options)
    assert (report.changed, report.reject_reasons) == (1, {"narrow_range": 1})
    assert b"Exif" not in shards(out)[0].read_bytes()


@pytest.mark.parametrize("release", ["054e04a"], indirect=True)
@pytest.mark.parametrize("stratify", [False, True])
def test_keys_that_lose_their_secrets_keep_their_splits(release, tmp_path, out, stratify):
    options = {"allow_private_urls": True, "splits": "train=0.5,test=0.5", "stratify": stratify}

    def listed(numbers, secret):
        site.pages = {f"/{i}.png?sig={secret}": encoded(noise(i)) for i in numbers}
        return write_csv(tmp_path / "m.csv", [{"url": site.url + it} for it in site.pages])

    def tested():
        return {key.replace("?sig=OLD", "") for key in records(out, "test")}

    with web_site() as site:
        release[1]((listed(range(20), "OLD"), out, options))
        before = tested()
        assert build(listed(range(8, 20), "NEW"), out, **options).moved == 0
        build(listed(range(20), "NEWER"), out, **options)
    assert tested() == before == records(out, "test").keys()
