"""--image-columns for a folder: pairs the companions in HR/ or depth/ with their images."""

import os
import re
from collections.abc import Callable, Iterable

from beam_tfrec.errors import quoted, suggest
from beam_tfrec.images import named
from beam_tfrec.manifest.cells import normal
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.manifest.folders.listing.tree import Folder
from beam_tfrec.storage import paths

_ENDING = re.compile(r"[_. -]?[A-Za-z].*")
_START = re.compile(r"[A-Za-z][A-Za-z_. -]*(?=\d|$)")
Stems = dict[str, str]
"""The stem of each file, by the file's name or path."""


class Companion:
    """The companions in every folder of one name.

    Each goes with the image that has its stem, and whose path differs from its own in that name
    alone.
    """

    def __init__(self, listing: FolderListing, name: str) -> None:
        self.folders = {inner for inner in listing.folders() if name in inner.parts}
        if not self.folders:
            known = sorted({inner.name for inner in listing.folders() if inner.parts})
            raise listing.manifest.error(
                None,
                "--image-columns: the input has no folder "
                f"{quoted(name)}.{suggest(name, known[:5000])}",
            )
        self._by_place: dict[tuple[str, ...], list[str]] = {}
        self.files: list[str] = []
        for folder in sorted(self.folders, key=lambda inner: inner.parts):
            gap = folder.parts.index(name)
            files = [*map(folder.file, folder.images), *folder.files(*named.EXTENSIONS)]
            self._by_place[(*folder.parts[:gap], "", *folder.parts[gap + 1 :])] = files
            self.files += files

    def beside(self, folder: Folder) -> dict[str, list[str]]:
        """The files that may be each image's companion, by the names of a folder's images."""
        parts = folder.parts
        places = [(*parts[:gap], "", *parts[gap + 1 :]) for gap in range(len(parts))]
        places += [(*parts[:gap], "", *parts[gap:]) for gap in range(len(parts) + 1)]
        files = next(filter(None, map(self._by_place.get, places)), [])
        for without in (dict, _without_ending, _without_start):
            ours, theirs = _by_stem(folder.images, without), _by_stem(files, without)
            if ours.keys() & theirs.keys():
                return {
                    name: theirs.get(stem, []) for stem, names in ours.items() for name in names
                }
        return {}


def _by_stem(files: Iterable[str], without: Callable[[Stems], Stems]) -> dict[str, list[str]]:
    stems = {file: normal(paths.name(file).rpartition(".")[0]) for file in files}
    found: dict[str, list[str]] = {}
    for file, stem in without(stems).items():
        found.setdefault(stem, []).append(file)
    return found


def _without_ending(stems: Stems) -> Stems:
    """The stems without the word that all of them end in, as in 0001x2 or 07_depth."""
    ending = _ENDING.search(os.path.commonprefix([stem[::-1] for stem in stems.values()])[::-1])
    return {file: stem.removesuffix(ending[0] if ending else "") for file, stem in stems.items()}


def _without_start(stems: Stems) -> Stems:
    """The stems without the word that all of them start with, as in rgb_0001."""
    start = _START.match(os.path.commonprefix(list(stems.values())))
    return {file: stem.removeprefix(start[0] if start else "") for file, stem in stems.items()}
