"""Drawing inputs, building, and looking at what was built."""

import csv
import hashlib
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import beam_tfrec
from beam_tfrec import storage
from beam_tfrec.storage import paths

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "beam_tfrec"]
# The same job in the test's own process, which saves starting workers.
IN_PROCESS = ["--direct_running_mode=in_memory"]


def noise(seed, height=8, width=10, depth=3, dtype=np.uint8):
    return np.random.default_rng(seed).integers(
        0, np.iinfo(dtype).max, (height, width, depth), dtype, True
    )


def smooth(height, width):
    """Red grows downwards and green to the right, so any turn or swap shows."""
    down, across = np.meshgrid(
        np.linspace(0, 255, height), np.linspace(0, 255, width), indexing="ij"
    )
    return np.dstack([down, across, np.full_like(down, 40)]).astype(np.uint8)


def encoded(pixels, format="PNG", **options):
    image = pixels
    if isinstance(pixels, np.ndarray):
        image = Image.fromarray(pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels)
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def npy(array, **options):
    np.save(buffer := io.BytesIO(), array, **options)
    return buffer.getvalue()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = encoded(content, "JPEG" if path.suffix.lower() == ".jpg" else "PNG")
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list({name: 0 for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(rows)
    return path


def pillow_pixels(path, mode="RGB"):
    return np.asarray(Image.open(path).convert(mode))


class Photos:
    """A folder of JPEGs and PNGs, some of them grey, with a manifest that can be edited."""

    def __init__(self, folder, count):
        self.folder = folder
        self.rows = []
        self._drawn = 0
        for _ in range(count):
            self.add()

    def add(self, **cells):
        number = self._drawn
        name = f"images/{number:03}.{'png' if number % 2 else 'jpg'}"
        self.redraw(name)
        self.rows.append({"path": name, "label": ("cat", "dog")[number % 2], **cells})
        return self.rows[-1]

    def redraw(self, name):
        self._drawn = number = self._drawn + 1
        put(
            self.folder / name,
            noise(number, 8 + number % 7, 10 + number % 5, 3 if number % 3 else 1),
        )

    @property
    def manifest(self):
        return write_csv(self.folder / "manifest.csv", self.rows)


def build(manifests, output, **options):
    return beam_tfrec.build(manifests, output, pipeline_options=IN_PROCESS, **options)


def validate(path, **options):
    return beam_tfrec.validate(path, pipeline_options=IN_PROCESS, **options)


def command(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=240, **options
    )


def python(code, *arguments, **options):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=240,
        **options,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def current(out):
    return out / (out / "CURRENT").read_text().strip()


def shards(out):
    return sorted(current(out).glob("*.tfrecord*"))


def digests(out):
    found = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in shards(out)}
    assert found
    return found


def stored_digests(out):
    """As `digests`, for a dataset that may be in a bucket."""
    dataset = beam_tfrec.open_dataset(out)
    files = [file for split in dataset.splits for file in dataset.split(split).files]
    assert files
    return {paths.name(file): hashlib.sha256(storage.read(file)).hexdigest() for file in files}


def records(out, split="train"):
    return {record["key"]: record for record in beam_tfrec.open_dataset(out).split(split)}


def rejects(report):
    return [json.loads(line) for line in Path(report.rejects_path).read_text().splitlines()]


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0xFF
    # A new file, so that another version's hard link to the old one is not harmed.
    path.unlink()
    path.write_bytes(data)
