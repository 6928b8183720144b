"""The one rule by which a name finds its image, for tables, exports, lists and label files.

A name that is right as it is written always wins. Otherwise it may differ from the image's by the
zeros before its number, by an upload's prefix, or by how its spaces are written. `locator.py` adds
what a whole path may differ by: a missing extension or folder, and another machine's root.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Callable
from urllib.parse import unquote

from beam_tfrec.manifest.folders.index import Image, ImageIndex, stem_of
from beam_tfrec.manifest.folders.tree import Folder
from beam_tfrec.manifest.uploads import UPLOAD_PREFIX

_LAST_NUMBER = re.compile(r"(.*\D|)(\d{1,18})(\D*)", re.ASCII | re.DOTALL)
_LONGEST_NAME = 255
_HAS_A_PREFIX_OR_SPACE = re.compile(r"/[0-9a-f]{8}-| |%20")


class Matcher:
    """Finds images by their stems, allowing for the other ways in which a stem is spelled."""

    def __init__(self, index: ImageIndex) -> None:
        self._index = index
        # A name is asked for twice in a row: whether it is known, and then where.
        self.other_spellings = functools.lru_cache(4)(self._other_spellings)

    def nearest(self, stem: str, near: Folder, is_allowed: Callable[[Image], bool]) -> list[Image]:
        """The images that a file in `near` means by this stem. Several, if nothing tells which."""
        if self._index.count(stem) and (found := self._index.nearest(stem, near, is_allowed)):
            return found
        others = self.other_spellings(stem)
        return [image for other in others for image in self._index.nearest(other, near, is_allowed)]

    def knows(self, stem: str) -> bool:
        return bool(self._index.count(stem) or self.other_spellings(stem))

    def _other_spellings(self, stem: str) -> list[str]:
        """The stems of images that differ from this stem only as the module's docstring allows."""
        if len(stem) > _LONGEST_NAME:
            return []
        bare = UPLOAD_PREFIX.sub("", stem)
        found = {bare, _unspaced(stem), _unspaced(bare), *_repadded(bare, self._index.stem_lengths)}
        found.update(self._decorated.get(_unspaced(stem), ()))
        # Two names that both have a prefix, such as two dates, are two names.
        alike = self._decorated.get(_unspaced(bare), ())
        found.update(other for other in alike if not UPLOAD_PREFIX.match(other))
        return sorted(filter(self._index.count, found - {stem}))

    @functools.cached_property
    def _decorated(self) -> dict[str, list[str]]:
        """The images' stems that have a prefix or a space, by their plain spellings."""
        found = defaultdict(list)
        for folder in self._index.folders:
            for block in folder.images.blocks():
                if not _HAS_A_PREFIX_OR_SPACE.search("/" + "/".join(block)):
                    continue
                for stem in map(stem_of, block):
                    for plain in {_unspaced(stem), _unspaced(UPLOAD_PREFIX.sub("", stem))} - {stem}:
                        found[plain].append(stem)
        return found


def _unspaced(stem: str) -> str:
    """The stem with underscores for its spaces, which a link writes as %20."""
    return unquote(stem).strip().replace(" ", "_")


def _repadded(stem: str, lengths: set[int]) -> list[str]:
    if not (found := _LAST_NUMBER.fullmatch(stem)):
        return []
    before, number, after = found[1], str(int(found[2])), found[3]
    widths = (length - len(before) - len(after) for length in lengths)
    return [f"{before}{number.zfill(width)}{after}" for width in widths if width >= len(number)]
