"""--image-columns for a folder: the files of HR/ or depth/ go with the images that they mirror."""

import os
import re
from collections.abc import Callable, Iterable

from beam_tfrec.errors import quoted, suggest
from beam_tfrec.images import named
from beam_tfrec.manifest.cells import normal
from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.manifest.folders.tree import Folder
from beam_tfrec.storage import paths

_ENDING = re.compile(r"[_. -]?[A-Za-z].*")
_START = re.compile(r"[A-Za-z][A-Za-z_. -]*(?=\d|$)")
Stems = dict[str, str]
"""By a file."""


class Mirror:
    """The files in every folder of one name. Each goes with the image that has its stem, and whose
    path differs from its own in that name alone."""

    def __init__(self, survey: Survey, name: str) -> None:
        self.folders = {it for it in survey.folders() if name in it.parts}
        if not self.folders:
            known = sorted({it.name for it in survey.folders() if it.parts})
            raise survey.manifest.error(
                None,
                f"--image-columns: it has no folder {quoted(name)}.{suggest(name, known[:5000])}",
            )
        self._by_place: dict[tuple[str, ...], list[str]] = {}
        self.files: list[str] = []
        for folder in sorted(self.folders, key=lambda it: it.parts):
            gap = folder.parts.index(name)
            files = [*map(folder.file, folder.images), *folder.files(*named.EXTENSIONS)]
            self._by_place[(*folder.parts[:gap], "", *folder.parts[gap + 1 :])] = files
            self.files += files

    def beside(self, folder: Folder) -> dict[str, list[str]]:
        """By the name of each image in a folder: the files that may be its own."""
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
    """The word that all of them end in, as in 0001x2 or 07_depth."""
    ending = _ENDING.search(os.path.commonprefix([it[::-1] for it in stems.values()])[::-1])
    return {file: it.removesuffix(ending[0] if ending else "") for file, it in stems.items()}


def _without_start(stems: Stems) -> Stems:
    """The word that all of them start with, as in rgb_0001."""
    start = _START.match(os.path.commonprefix(list(stems.values())))
    return {file: it.removeprefix(start[0] if start else "") for file, it in stems.items()}
