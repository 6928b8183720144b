"""The files that benchmarks run on. They are made once, and are the same every time."""

import csv
import io
import itertools
import random
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import Image

_ORIGINALS = ("astronaut", "chelsea", "coffee", "rocket", "immunohistochemistry")
_DRAWN_PHOTOS = 5_000


@cache
def _originals() -> list[Image.Image]:
    from skimage import data

    arrays = [getattr(data, name)() for name in _ORIGINALS] + [data.stereo_motorcycle()[0]]
    return list(map(Image.fromarray, arrays))


def _crop(rng: random.Random, size: tuple[int, int]) -> Image.Image:
    original = rng.choice(_originals())
    scale = min(original.width / size[0], original.height / size[1]) * rng.uniform(0.7, 1)
    width, height = int(size[0] * scale), int(size[1] * scale)
    left, top = rng.randint(0, original.width - width), rng.randint(0, original.height - height)
    return original.resize(size, Image.BILINEAR, (left, top, left + width, top + height), 2)


def draw_photo(seed: int, size: tuple[int, int] | None = None, quality: int = 96) -> bytes:
    """Like ImageNet's: about 500 x 375 and 110 KB. Grain stands for what enlarging smooths away."""
    rng = random.Random(seed)
    size = size or (500, rng.randint(300, 450))
    pixels = np.asarray(_crop(rng, size if rng.random() < 0.75 else size[::-1]), np.int16)
    grain = np.random.default_rng(seed).integers(-8, 9, (*pixels.shape[:2], 1), np.int16)
    grainy = Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8))
    grainy.save(buffer := io.BytesIO(), "JPEG", quality=quality, subsampling=rng.choice([0, 2]))
    return buffer.getvalue()


def _draw_png(seed: int, side: int = 32) -> bytes:
    _crop(random.Random(seed), (side, side)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


class Inputs:
    """Each method returns a manifest of absolute paths, with one file for each row."""

    def __init__(self, folder: Path, own_photos: Path | None) -> None:
        self._folder = folder
        self._own_photos = own_photos

    def photos(self, count: int) -> Path:
        name = f"photos-{count}" + (f"-{self._own_photos.name}" if self._own_photos else "")
        if self._own_photos:
            found = sorted(
                p for p in self._own_photos.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg")
            )
            if not found:
                raise SystemExit(f"{self._own_photos} holds no JPEG.")
            return self._copies(name, found, count)
        if count == _DRAWN_PHOTOS:
            return self._drawn(name, draw_photo, count, ".jpg")
        return self._copies(name, files_of(self.photos(_DRAWN_PHOTOS)), count)

    def large_photos(self, count: int) -> Path:
        """As a phone takes them: 4,000 x 3,000, and about 3 MB."""
        draw = partial(draw_photo, size=(4000, 3000), quality=90)
        return self._copies(
            f"large-{count}", files_of(self._drawn("large", draw, 20, ".jpg")), count
        )

    def tiny(self, count: int) -> Path:
        if count == 10_000:
            return self._drawn("tiny-10000", _draw_png, count, ".png")
        if count <= 100_000:
            return self._copies(f"tiny-{count}", files_of(self.tiny(10_000)), count)
        return self.keyed(self.tiny(100_000), count)

    def pngs(self, count: int) -> Path:
        """Photos of 224 x 224, stored without loss."""
        drawn = self._drawn("pngs", partial(_draw_png, side=224), 500, ".png")
        return self._copies(f"pngs-{count}", files_of(drawn), count)

    def specks(self) -> Path:
        """So small that ten million records of them fit any disk."""
        return self._drawn("specks", partial(_draw_png, side=8), 1_000, ".png")

    def keyed(self, manifest: Path, count: int) -> Path:
        """Any number of rows with keys of their own, over a manifest's files."""
        path = self._folder / f"{manifest.stem}-keyed-{count}.csv"
        files = zip(range(count), itertools.cycle(files_of(manifest)))
        with open(path, "w") as table:
            table.write("key,path,label\n")
            table.writelines(f"k{i},{file},{i % 1000}\n" for i, file in files)
        return path

    def _drawn(self, name: str, draw: Callable[[int], bytes], count: int, suffix: str) -> Path:
        if (manifest := self._folder / f"{name}.csv").exists():
            return manifest
        files = self._names(name, count, suffix)
        with ProcessPoolExecutor() as pool:
            for file, data in zip(files, pool.map(draw, range(count), chunksize=10), strict=True):
                file.write_bytes(data)
        return _write(manifest, files)

    def _copies(self, name: str, sources: list[Path], count: int) -> Path:
        if (manifest := self._folder / f"{name}.csv").exists():
            return manifest
        files = self._names(name, count, sources[0].suffix)
        for file, source in zip(files, itertools.cycle(sources)):
            shutil.copyfile(source, file)
        return _write(manifest, files)

    def _names(self, name: str, count: int, suffix: str) -> list[Path]:
        for folder in range(100):
            (self._folder / name / str(folder)).mkdir(parents=True, exist_ok=True)
        return [self._folder / name / str(i % 100) / f"{i}{suffix}" for i in range(count)]


def _write(manifest: Path, files: Iterable[Path]) -> Path:
    manifest.write_text(
        "path,label\n" + "".join(f"{file},{i % 1000}\n" for i, file in enumerate(files))
    )
    return manifest


def files_of(manifest: Path) -> list[Path]:
    with open(manifest) as file:
        return list(map(Path, dict.fromkeys(row["path"] for row in csv.DictReader(file))))
