"""A small build of every kind, and a summary of what it publishes.

`python -m tests.releases.pins` writes tests/data/pins.json, by running these builds with the
released commit. Run it only after adding a case, or after `make constraints` has moved a codec.
"""

import gzip
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import av

import beam_tfrec
from beam_tfrec.options import DEFINITIONS
from tests.support.data import ROOT, build, current, digests, noise, put, write_csv
from tests.support.kinds import KINDS, boxes, masks
from tests.support.parts import HALVES, MODEL
from tests.support.videos import HEIGHT, WIDTH, frame

RELEASE = "3a48c3c"
PINS = ROOT / "tests/data/pins.json"
# The columns of a row table that hold the files' stamps, and which rules and files a record met.
SOURCE_HASH, FILES_HASH, REVISION, OPENED = 2, 15, 16, 17


def lossless_videos(folder):
    """x264 writes other bytes on a machine with more cores, and so cannot be pinned."""
    for number, label in enumerate(("run", "walk")):
        (folder / "in" / label).mkdir(parents=True)
        with av.open(str(folder / "in" / label / "a.mkv"), "w") as file:
            stream = file.add_stream("ffv1", rate=10)
            stream.height, stream.width, stream.pix_fmt = HEIGHT, WIDTH, "bgr0"
            for index in range(6):
                picture = av.VideoFrame.from_ndarray(frame(10 * number + index), format="rgb24")
                file.mux(stream.encode(picture))
            file.mux(stream.encode())
    return folder / "in"


def visits(folder):
    rows = []
    for number in range(24):
        put(folder / f"{number}.png", noise(number, 16, 16))
        label = ("ant", "ant", "bee", "cat")[number % 4]
        cells = {"patient": f"p{number // 3}", "day": number // 8, "age": 20 + number}
        rows.append({"path": f"{number}.png", "label": label} | cells)
    put(folder / "keys.txt", "3.png\n4.png")
    put(folder / "map.csv", "bee,ant")
    put(folder / "own.py", HALVES + MODEL + "def flip(row): return row['image'][::-1]")
    return write_csv(folder / "m.csv", rows)


SPLITS = {"splits": "train=0.6,test=0.4"}
OWN_CODE = {"code_version": "1"} if "code_version" in DEFINITIONS else {}
CASES = KINDS | {
    "clips": (lossless_videos, KINDS["clips"][1]),
    "jpeg clips": (lossless_videos, KINDS["jpeg clips"][1]),
    "tiles of masks": (masks, {"mask_column": "mask", "tile": 8, "tile_overlap": 2}),
    "tiles of boxes": (boxes, {"tile": "12x16", "tile_keep": "annotated"}),
    "limits": (visits, SPLITS | {"max_per_class": 4, "sample": "80%"}),
    "strata": (visits, SPLITS | {"stratify": True}),
    "strata of patients": (visits, SPLITS | {"stratify": True, "split_by": "patient"}),
    "partitions": (visits, SPLITS | {"partition_by": "day", "keep_columns": "age:int,patient"}),
    "choices": (
        visits,
        {"where": "age>=22", "exclude": "FOLDER/keys.txt", "map_classes": "FOLDER/map.csv"},
    ),
    "chosen tiles": (visits, SPLITS | {"tile": 8, "stratify": True, "sample": 5}),
    "a transform": (visits, OWN_CODE | {"transform": "FOLDER/own.py:flip"}),
    "a generator": (visits, OWN_CODE | {"transform": "FOLDER/own.py:halves"}),
    "a model": (visits, OWN_CODE | {"batch_transform": "FOLDER/own.py:embed"}),
}


def build_case(name, folder, **other_options):
    draw, options = CASES[name]
    if not (folder / "input.txt").exists():
        put(folder / "input.txt", str(draw(folder)))
    options = json.loads(json.dumps(options).replace("FOLDER", str(folder)))
    manifest = (folder / "input.txt").read_text()
    return build(manifest, folder / "out", **options | {"num_shards": 2} | other_options)


def summary(name, folder):
    """A digest of each shard and row table, and the recipe by which records are reused."""
    has_own_code = bool(CASES[name][1].keys() & {"transform", "batch_transform"})
    version = current(folder / "out")
    found = {shard: digest[:16] for shard, digest in digests(folder / "out").items()}
    for table in sorted(version.glob("meta/rows/*")):
        lines = gzip.decompress(table.read_bytes()).decode().replace(str(folder), "").splitlines()
        entries = [entry for line in lines for entry in json.loads(line)]
        for entry in entries:
            entry[SOURCE_HASH] = entry[REVISION] = entry[OPENED] = None
            if has_own_code:
                # Users' code sees a file's path, so this hash covers the test's folder.
                entry[FILES_HASH] = None
        found[table.name] = hashlib.sha256(json.dumps(entries).encode()).hexdigest()[:16]
    if not has_own_code:
        found["recipe"] = json.loads((version / "dataset.json").read_text())["recipe"]
    return found


def _write_pins():
    pins = {}
    for name in CASES:
        with tempfile.TemporaryDirectory() as folder:
            build_case(name, Path(folder))
            pins[name] = summary(name, Path(folder))
    PINS.write_text(json.dumps(pins, indent=1) + "\n")


def _write_pins_with_the_release():
    with tempfile.TemporaryDirectory() as release:
        archive = subprocess.check_output(["git", "archive", RELEASE, "beam_tfrec"], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=release, check=True)
        # Python looks in the working folder first, so the release is what gets imported.
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        words = [sys.executable, "-m", "tests.releases.pins"]
        subprocess.run(words, cwd=release, env=environment, check=True)


if __name__ == "__main__":
    if Path(beam_tfrec.__file__).is_relative_to(ROOT):
        _write_pins_with_the_release()
    else:
        _write_pins()
