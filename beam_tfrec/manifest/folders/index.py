"""Finds the images of a listing by their stems, in 14 bytes for each image."""

import bisect
import functools
import itertools
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from beam_tfrec.manifest import names
from beam_tfrec.manifest.cells import is_media_name, normal
from beam_tfrec.manifest.folders.tree import Folder
from beam_tfrec.model.splits import usual_name, words_in

# With more images of one stem than this, those in the likely folders are tried first.
_FEW = 8


class Image(NamedTuple):
    """One image of a listing: its number, its folder and its file name."""

    number: int
    """The image's position among all the images of the listing."""
    folder: Folder
    name: str

    @property
    def path(self) -> str:
        return self.folder.file(self.name)

    @property
    def split(self) -> str | None:
        return self.folder.split_of(self.name)


def stem_of(name: str) -> str:
    """The stem of an image's name, which may have no extension."""
    return normal(name.rpartition(".")[0] if is_media_name(name) else name)


class ImageIndex:
    """Looks up a listing's images by stem or by path.

    It keeps only a hash of each stem and the name's ending. The stem that is asked for gives the
    rest of the name.
    """

    def __init__(self, folders: Iterable[Folder]) -> None:
        self.folders = [folder for folder in folders if folder.images]
        self._firsts: list[int] = []
        self._odd_names: dict[int, str] = {}
        self.stem_lengths: set[int] = set()
        hashes, self._endings = array("q"), array("H")
        known = defaultdict[str, int](itertools.count().__next__)
        for folder in self.folders:
            self._firsts.append(len(hashes))
            for block in folder.images.blocks():
                stems, endings = self._cut(block, len(hashes))
                hashes.extend(map(hash, stems))
                self.stem_lengths.update(map(len, stems))
                self._endings.extend(map(known.__getitem__, endings))
        self._ending_texts = list(known)
        order = np.argsort(np.frombuffer(hashes, np.int64), kind="stable")
        self._hashes = np.frombuffer(hashes, np.int64)[order].data
        self._numbers = order.astype(np.uint32).data
        self._first_of = dict(zip(self.folders, self._firsts, strict=True))
        self._by_path = {folder.path: folder for folder in self.folders}

    def _cut(self, block: list[str], first: int) -> tuple[list[str], list[str]]:
        """Splits names into stems and endings. Most blocks are plain names that end alike."""
        ending, joined = block[0][len(stem_of(block[0])) :], "/".join(block) + "/"
        if is_media_name(ending) and joined.isascii() and joined.count(f"{ending}/") == len(block):
            return joined.split(f"{ending}/")[:-1], [ending] * len(block)
        stems, endings = list(map(stem_of, block)), []
        for number, (name, stem) in enumerate(zip(block, stems, strict=True), first):
            if not name.startswith(stem):
                self._odd_names[number] = name
            endings.append(name[len(stem) :] if name.startswith(stem) else "")
        return stems, endings

    def __len__(self) -> int:
        return len(self._endings)

    def numbers_in(self, folder: Folder) -> range:
        first = self._first_of.get(folder, 0)
        return range(first, first + len(folder.images))

    def images_in(self, folder: Folder) -> Iterator[Image]:
        listed = zip(self.numbers_in(folder), folder.images, strict=True)
        return (Image(number, folder, name) for number, name in listed)

    def count(self, stem: str) -> int:
        return len(self._places(stem))

    def with_stem(self, stem: str, folder: Folder | None = None) -> list[Image]:
        places = self._places(stem)
        if folder:
            numbers = self.numbers_in(folder)
            ends = (numbers.start, numbers.stop)
            places = range(
                *(bisect.bisect_left(self._numbers, end, places.start, places.stop) for end in ends)
            )
        return [self._image(self._numbers[place], stem) for place in places]

    def at(self, path: str) -> Image | None:
        above, _, name = path.rpartition("/")
        folder = self._by_path.get(above or "/")
        found = self.with_stem(stem_of(name), folder) if folder else []
        return next((image for image in found if normal(image.name) == normal(name)), None)

    def nearest(self, stem: str, near: Folder, is_allowed: Callable[[Image], bool]) -> list[Image]:
        """The images of this stem that a file in `near` most likely goes with.

        There are several if nothing tells them apart. labels/dog never goes with images/cat, nor
        one split with another.
        """
        if beside := list(filter(is_allowed, self.with_stem(stem, near))):
            return beside
        found: list[Image] = []
        if self.count(stem) > _FEW:
            twins = (twin for key in _with_one_gap(near.parts) for twin in self._twins.get(key, ()))
            found = [
                image for twin in twins for image in self.with_stem(stem, twin) if is_allowed(image)
            ]
        found = found or list(filter(is_allowed, self.with_stem(stem)))
        scores = [self._closeness(near, image.folder) for image in found]
        best = max(scores, default=0)
        return [image for image, score in zip(found, scores, strict=True) if score == best > 0]

    @functools.cached_property
    def folder_names(self) -> Counter[str]:
        """Counts the names of the folders that hold photos, at any depth."""
        holders = (
            folder.parts
            for folder in self.folders
            if not any(map(names.mentions_masks, folder.parts))
        )
        found = {parts[:end] for parts in holders for end in range(1, len(parts) + 1)}
        return Counter(parts[-1] for parts in found)

    def _closeness(self, near: Folder, folder: Folder) -> int:
        splits = {usual_name(near.split), usual_name(folder.split)} - {None}
        own = [name for name in near.parts[-1:] if name not in folder.parts and not _is_vague(name)]
        # A folder of masks is among those that were counted, unless its name gives it away.
        is_counted = bool(near.images) and not any(map(names.mentions_masks, near.parts))
        own_count = 1 if is_counted else 0
        is_a_namesake = any(self.folder_names[name] > own_count for name in own)
        if len(splits) > 1 or is_a_namesake:
            return 0
        shared = _words_of(near.parts) & _words_of(folder.parts)
        same_folders = set(near.parts) & set(folder.parts)
        score = 1 + 2 * len(shared) + 4 * len(same_folders)
        if any(map(names.holds_images, set(folder.parts) - same_folders)):
            score += 1
        return score

    @functools.cached_property
    def _twins(self) -> dict[tuple[str, ...], list[Folder]]:
        """The folders whose paths differ in one name, as images/cat and labels/cat do."""
        twins = defaultdict(list)
        for folder in self.folders:
            for key in _with_one_gap(folder.parts):
                twins[key].append(folder)
        return {key: found for key, found in twins.items() if len(found) <= _FEW}

    def _places(self, stem: str) -> range:
        first = bisect.bisect_left(self._hashes, hashed := hash(stem))
        return range(first, bisect.bisect_right(self._hashes, hashed, first))

    def _image(self, number: int, stem: str) -> Image:
        folder = self.folders[bisect.bisect_right(self._firsts, number) - 1]
        name = self._odd_names.get(number) or stem + self._ending_texts[self._endings[number]]
        return Image(number, folder, name)


def _is_vague(name: str) -> bool:
    return names.says_nothing(name) or names.holds_masks(name) or usual_name(name) is not None


def _with_one_gap(parts: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    return ((*parts[:index], "", *parts[index + 1 :]) for index in range(len(parts)))


@functools.lru_cache(4096)
def _words_of(parts: tuple[str, ...]) -> frozenset[str]:
    digits = "".join(letter if letter.isdigit() else " " for letter in " ".join(parts)).split()
    return frozenset([*(word.lower() for name in parts for word in words_in(name)), *digits])
