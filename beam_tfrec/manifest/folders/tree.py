"""A folder as the listing remembers it, in a few bytes for each file."""

import heapq
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from isal import isal_zlib

from beam_tfrec.model.splits import split_of_file
from beam_tfrec.storage import paths

_NAMES_IN_A_BLOCK = 2_000
_NAMES_SORTED_AT_ONCE = 100_000


class Names:
    """File names in their order, compressed in blocks."""

    def __init__(self, in_order: Iterable[str] = ()) -> None:
        self._blocks: list[bytes] = []
        self._count = 0
        names = iter(in_order)
        while block := list(itertools.islice(names, _NAMES_IN_A_BLOCK)):
            self._count += len(block)
            text = "/".join(block).encode(errors="surrogatepass")
            self._blocks.append(isal_zlib.compress(text, 1))

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        return itertools.chain.from_iterable(self.blocks())

    def blocks(self) -> Iterator[list[str]]:
        return map(_names_in, self._blocks)

    def spread(self, count: int) -> list[str]:
        """At most `count` names, from all over the list."""
        return list(itertools.islice(self, 0, None, -(-self._count // count) or 1))


def _names_in(block: bytes) -> list[str]:
    return bytes(isal_zlib.decompress(block)).decode(errors="surrogatepass").split("/")


class NameSorter:
    """Takes names in any order, without ever holding all of them as text."""

    def __init__(self) -> None:
        self._runs: list[Names] = []
        self._waiting: list[str] = []

    def add(self, names: Iterable[str]) -> None:
        self._waiting += names
        if len(self._waiting) >= _NAMES_SORTED_AT_ONCE:
            self._runs.append(Names(sorted(self._waiting)))
            self._waiting = []

    def finish(self) -> Names:
        self._waiting.sort()
        return Names(heapq.merge(*self._runs, self._waiting) if self._runs else self._waiting)


@dataclass(eq=False)
class Folder:
    """One folder of a listing: its images, its other files and its subfolders."""

    path: str
    parts: tuple[str, ...]
    """The names of the folders from the top of the listing down to this one."""
    images: Names = field(default_factory=Names)
    others: dict[str, Names] = field(default_factory=dict)
    """The files that are no images, by their extension in lower case."""
    folders: list["Folder"] = field(default_factory=list)
    split: str | None = None
    """The split that the folder's own name gives, or that of a folder above it."""
    names_its_split: bool = False
    has_splits_in_names: bool = False
    """Whether the images have names such as train_1.jpg and test_1.jpg."""
    images_below: int = 0
    """The number of images in this folder and in all below it."""

    @property
    def name(self) -> str:
        return self.parts[-1] if self.parts else paths.name(self.path)

    def split_of(self, name: str) -> str | None:
        """The split of one of the folder's images."""
        return split_of_file(name) if self.has_splits_in_names else self.split

    def file(self, name: str) -> str:
        return f"{self.path.rstrip('/')}/{name}"

    def files(self, *extensions: str) -> list[str]:
        """The paths of the files that are no images: all, or those with these extensions."""
        kinds = extensions or self.others
        return sorted(self.file(name) for kind in kinds for name in self.others.get(kind, ()))

    def walk(self) -> Iterator["Folder"]:
        """Yields this folder, and every folder below it."""
        yield self
        for folder in self.folders:
            yield from folder.walk()

    def images_in_order(self) -> Iterator[tuple["Folder", str]]:
        """Every image below this folder, with files and folders together in order of name."""
        if not self.folders:
            return zip(itertools.repeat(self), self.images)
        own = ((name, [(self, name)]) for name in self.images)
        inner = ((folder.name, folder.images_in_order()) for folder in self.folders)
        runs: Iterable[tuple[str, Iterable[tuple[Folder, str]]]]
        runs = heapq.merge(own, inner, key=lambda run: run[0])
        return itertools.chain.from_iterable(run for _, run in runs)


def extension_of(name: str) -> str:
    """A name's extension, in lower case. 1.2.840.113 and train-00000-of-00002 have none."""
    _, dot, tail = name.rpartition(".")
    return f".{tail.lower()}" if dot and len(tail) <= 10 and tail[:1].isalpha() else ""
