"""Where the images of one annotation file are, given the names that it has for them."""

from collections.abc import Sequence
from typing import NamedTuple

from beam_tfrec import storage
from beam_tfrec.manifest import names
from beam_tfrec.manifest.objects import rules
from beam_tfrec.manifest.parts import Manifest, ManifestNotes
from beam_tfrec.manifest.paths import key_of, resolve_path
from beam_tfrec.model import Ref
from beam_tfrec.model.splits import split_in
from beam_tfrec.options import Options
from beam_tfrec.storage import paths

_SOUGHT_IMAGES = 5


class ImageFile(NamedTuple):
    """An image that an annotation file names: its path, its key and its split."""

    path: str
    key: str
    split: str | None


class ImageFiles:
    """Finds the images of one annotation file, by the names that the file has for them."""

    def __init__(
        self, manifest: Manifest, options: Options, listed: Sequence[str], notes: ManifestNotes
    ) -> None:
        self._manifest, self._notes = manifest, notes
        self._prefixes = options.tables.replace_prefix
        first = options.columns.image_root or paths.parent(manifest.path)
        self._base = self._folder_of(listed, first, bool(options.columns.image_root))
        if self._base != first:
            notes.detected.append(f"{manifest.path}: its images are in {self._base}")
        is_inside = f"{self._base}/".startswith(f"{manifest.key_root.rstrip('/')}/")
        self._key_of = key_of if is_inside or not manifest.key_root else rules.image_key
        self._split = manifest.split or _split_in_its_name(manifest, options)

    def first_present(self, spellings: Sequence[str]) -> str:
        """The first of an image's possible names that is a file, or else the last of them."""
        for name in spellings[:-1]:
            if not paths.is_url(name) and storage.stat(self._path_of(name)):
                return name
        return spellings[-1]

    def take(self, name: str) -> ImageFile | None:
        """The image that a name stands for, or None if --ignore-files leaves it out."""
        path, split = self._path_of(name), self._split
        if locator := self._manifest.locator:
            if (located := locator.locate(path)).is_ignored:
                self._notes.skipped += 1
                return None
            split = located.split
        return ImageFile(str(path), self._key_of(path, self._manifest), split)

    def _path_of(self, name: str) -> str:
        path, locator = resolve_path(name, self._base, self._prefixes), self._manifest.locator
        return locator.find(name, path) if locator else path

    def _folder_of(self, listed: Sequence[str], first: str, is_given: bool) -> str:
        """The images' folder: beside the file, or where COCO, CVAT and FiftyOne put them."""
        subset = names.stem(paths.name(self._manifest.path)).rpartition("_")[2]
        tops = [first]
        if not is_given and paths.name(first).lower() == "annotations":
            tops.append(paths.parent(first))
        inside = (subset, f"images/{subset}", "images", "data")
        others = [*(paths.join(top, name) for top in tops for name in inside), *tops[1:]]
        sought = listed[:: len(listed) // _SOUGHT_IMAGES + 1]
        for folder in (first, *others):
            files = [resolve_path(name, folder, self._prefixes) for name in sought]
            if any(Ref(file).is_url or storage.stat(file) for file in files):
                return folder
        return first


def _split_in_its_name(manifest: Manifest, options: Options) -> str | None:
    """The split in a name such as instances_val2017.json, unless options give the splits."""
    named = split_in(paths.name(manifest.path).partition(".")[0])
    is_free = manifest.is_alone and not (options.order.splits or options.columns.split_column)
    return named.word if named and is_free and named.word != "training" else None
