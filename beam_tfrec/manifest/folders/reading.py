"""What a layout makes of a listing, and the record of how each image in it is used."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from beam_tfrec.errors import Advice
from beam_tfrec.manifest.folders.index import Image
from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.manifest.folders.tree import Folder
from beam_tfrec.manifest.parts import Manifest, Part

# The roles that a file can have. The result counts the files of each role.
IMAGE, MASK, ANNOTATION, TABLE = "image", "mask", "annotation", "table"
CLASS_LIST, SHARD, PASSED_OVER = "class_list", "shard", "passed_over"
_IMAGE_ROLES = (None, IMAGE, MASK, PASSED_OVER)


class Doubt(NamedTuple):
    """Why a layout match may be wrong, and the ways to decide."""

    why: str
    advice: Sequence[Advice] = ()
    is_of_labels: bool = True
    """Labels, boxes or masks are at stake, so an answer that ends with none throws them away."""
    is_of_folders: bool = False
    """The question is what the folders are, so one of them may be the whole dataset."""


class Ledger:
    """The role that each image was given. An image that has none would be lost."""

    def __init__(self, listing: Survey) -> None:
        self._listing = listing
        self._roles = bytearray()
        self._rest: str | None = None
        self.doubts: list[Doubt] = []
        """The ambiguities that show only while the rows are read."""

    def take(self, image: Image, role: str = IMAGE) -> None:
        if not self._roles:
            self._roles = bytearray(len(self._listing.index))
        self._roles[image.number] = _IMAGE_ROLES.index(role)

    def take_path(self, path: str, role: str = IMAGE) -> None:
        if image := self._listing.index.at(path):
            self.take(image, role)

    def take_the_rest(self, role: str) -> None:
        self._rest = role

    def has(self, image: Image) -> bool:
        return bool(self._roles and self._roles[image.number])

    def roles_in(self, folder: Folder) -> Counter[str | None]:
        """Counts a folder's images by role. The key None counts the images that have no role."""
        found = Counter[str | None]()
        if self._roles:
            numbers = self._listing.index.numbers_in(folder)
            for code, role in enumerate(_IMAGE_ROLES[1:], 1):
                found[role] = self._roles.count(code, numbers.start, numbers.stop)
        found[self._rest] += len(folder.images) - found.total()
        return +found

    def left_in(self, folder: Folder) -> Iterator[Image]:
        return (image for image in self._listing.index.images_in(folder) if not self.has(image))

    def is_untouched(self, folder: Folder) -> bool:
        return self.roles_in(folder).keys() == {None}


@dataclass
class Reading:
    """What one layout makes of a folder: the files that it explains, and how to get the rows."""

    description: str
    """The layout's name in a message, worded to follow "to read it as"."""
    claims: dict[str, str]
    """The files that the match explains, each with its role. Images are in the `Ledger` instead."""
    parts: Callable[[Ledger], Iterator[Part | Manifest]]
    """Yields the chunks of rows, or the files that hold them, and records each image that it
    uses.
    """
    doubts: list[Doubt] = field(default_factory=list)
    has_labels: bool = True
    """Whether the images get labels.

    If not, a file of data is suspect even if it names no image.
    """
    has_objects: bool = False
    """Whether the claimed files hold objects, and so are what --annotations none leaves out."""
    unreadable: dict[str, Doubt] = field(default_factory=dict)
    """The files that the layout tried to read and could not."""
    is_empty: bool = False
    """Whether the unreadable files are all that the layout found."""
    takes_every_image: bool = False
    """Whether every image is a sample, since no file says which ones are."""
