"""What a layout makes of a survey, and the account of every image in it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from beam_tfrec.errors import Advice
from beam_tfrec.manifest.folders.index import Image
from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.manifest.folders.tree import Folder
from beam_tfrec.manifest.parts import Manifest, Part

# What a file can be taken for. The result counts the files of each.
IMAGE, MASK, ANNOTATION, TABLE = "image", "mask", "annotation", "table"
CLASS_LIST, SHARD, PASSED_OVER = "class_list", "shard", "passed_over"
_IMAGE_ROLES = (None, IMAGE, MASK, PASSED_OVER)


class Doubt(NamedTuple):
    """Why a reading may be wrong, and the ways to settle it."""

    why: str
    advice: Sequence[Advice] = ()
    is_of_labels: bool = True
    """Labels, boxes or masks are at stake, so an answer that ends with none throws them away."""
    is_of_folders: bool = False
    """It asks what the folders are, and so one of them may be the whole dataset."""


class Ledger:
    """What each image was taken for. One that nothing takes would be lost."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._roles = bytearray()
        self._rest: str | None = None
        self.doubts: list[Doubt] = []
        """Those that show only while the rows are read."""

    def take(self, image: Image, role: str = IMAGE) -> None:
        if not self._roles:
            self._roles = bytearray(len(self._survey.index))
        self._roles[image.number] = _IMAGE_ROLES.index(role)

    def take_path(self, path: str, role: str = IMAGE) -> None:
        if image := self._survey.index.at(path):
            self.take(image, role)

    def take_the_rest(self, role: str) -> None:
        self._rest = role

    def has(self, image: Image) -> bool:
        return bool(self._roles and self._roles[image.number])

    def roles_in(self, folder: Folder) -> Counter[str | None]:
        """None counts the images that nothing took."""
        found = Counter[str | None]()
        if self._roles:
            numbers = self._survey.index.numbers_in(folder)
            for code, role in enumerate(_IMAGE_ROLES[1:], 1):
                found[role] = self._roles.count(code, numbers.start, numbers.stop)
        found[self._rest] += len(folder.images) - found.total()
        return +found

    def left_in(self, folder: Folder) -> Iterator[Image]:
        return (it for it in self._survey.index.images_in(folder) if not self.has(it))

    def is_untouched(self, folder: Folder) -> bool:
        return self.roles_in(folder).keys() == {None}


@dataclass
class Reading:
    description: str
    """It follows "to read it as"."""
    claims: dict[str, str]
    """The files that it explains, each with its role. Images are in the ledger instead."""
    parts: Callable[[Ledger], Iterator[Part | Manifest]]
    """The rows, or the files that hold them. It enters each image that it uses in the ledger."""
    doubts: list[Doubt] = field(default_factory=list)
    has_labels: bool = True
    """Without any, a file of data is suspect even if it names no image."""
    has_objects: bool = False
    """Its claims are what --annotations none leaves out."""
    unreadable: dict[str, Doubt] = field(default_factory=dict)
    """The files that it tried to read and could not."""
    is_empty: bool = False
    """Those are all that it has."""
    takes_every_image: bool = False
    """No file tells it which images are samples."""
