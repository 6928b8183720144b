"""Layouts with a small annotation file for each image: finding those files, and their images."""

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from beam_tfrec.manifest import names
from beam_tfrec.manifest.cells import is_image_name, normal
from beam_tfrec.manifest.chunks import Manifest, ManifestNotes
from beam_tfrec.manifest.folders import exports
from beam_tfrec.manifest.folders.classes import ClassTree
from beam_tfrec.manifest.folders.layout_match import ANNOTATION, ImageUsage
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.manifest.folders.listing.index import IndexedImage, stem_of
from beam_tfrec.manifest.folders.listing.locator import ListingLocator
from beam_tfrec.manifest.folders.listing.tree import Folder
from beam_tfrec.manifest.folders.project import project_of
from beam_tfrec.manifest.folders.split_folders import is_for_testing
from beam_tfrec.manifest.objects import rules
from beam_tfrec.manifest.objects.sidecars import Sidecar
from beam_tfrec.manifest.paths import resolve_path
from beam_tfrec.manifest.text import lines_of, whole_text
from beam_tfrec.model import Finding
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.model.splits import usual_name
from beam_tfrec.model.text import counted
from beam_tfrec.parallel import fetch_ahead
from beam_tfrec.storage import paths

IsOurs = Callable[[bytes], object]
"""Tells from the first bytes of a file whether it is of the layout's format."""

_SNIFFED_FILES = 8
_SNIFFED_FOLDERS = 30


@dataclass
class Pairing:
    """The annotation file of each image, and the annotation files that have no image."""

    files: dict[IndexedImage, str] = field(default_factory=dict)
    orphans: list[str] = field(default_factory=list)
    """Files of the format that go with no image."""

    @property
    def claims(self) -> dict[str, str]:
        return dict.fromkeys([*self.files.values(), *self.orphans], ANNOTATION)


def is_photo(image: IndexedImage) -> bool:
    return not any(map(names.holds_masks, image.folder.parts[-2:])) or bool(image.folder.others)


def pair(
    listing: FolderListing,
    extension: str,
    is_ours: IsOurs,
    stated_image: Callable[[str], str | None] | None = None,
) -> Pairing | None:
    """Pairs the files of a format with their images. Returns None if no file is of the format.

    A file goes with the image of its own name. `stated_image` reads the name that it gives itself.
    Without that, it goes with every image of its stem.
    """

    def says_ours(path: str) -> bool:
        return bool(is_ours(listing.start_of(path).replace(b"\0", b"")))

    def verdict(folder: Folder) -> bool | None:
        """Whether a folder's files are of the format, or None if the sampled ones are empty.

        The sample is spread over the folder, since the first few may be notes, empty or damaged.
        """
        sample = list(map(folder.file, folder.others[extension].spread(_SNIFFED_FILES)))
        if any(map(says_ours, sample)):
            return True
        named = [file for file in sample if listing.index.count(names.stem(paths.name(file)))]
        return False if any(listing.start_of(file).strip() for file in named) or not named else None

    folders = [candidate for candidate in listing.folders() if extension in candidate.others]
    if not any(fetch_ahead(verdict, folders[:: len(folders) // _SNIFFED_FOLDERS + 1])):
        return None
    pairing, unpaired = Pairing(), []
    for folder, found in zip(folders, fetch_ahead(verdict, folders), strict=True):
        if found is False:
            continue
        for name in folder.others[extension]:
            images = listing.index.nearest(stem_of(names.stem(name)), folder, is_photo)
            if (
                not images
                or len({image.folder for image in images}) > 1
                or (stated_image and images[1:])
            ):
                unpaired.append((folder, folder.file(name)))
            else:
                pairing.files |= {
                    image: folder.file(name) for image in images if image not in pairing.files
                }
    verdicts = fetch_ahead(says_ours, [path for _, path in unpaired])
    for folder, path in itertools.compress(unpaired, verdicts):
        own = stem_of(names.stem(paths.name(path)))
        stated = normal(((stated_image and stated_image(path)) or "").replace("\\", "/"))
        name = stated.rpartition("/")[2]
        images = listing.index.nearest(own, folder, is_photo)
        images = images or listing.index.nearest(stem_of(name), folder, is_photo)
        for stem in filter(None, (stem_of(name), own)):
            # An image that has a file of its very name takes none that is only named like it.
            alike = images or listing.matcher.nearest(stem, folder, is_photo)
            images = images or [image for image in alike if image not in pairing.files]
        named = [image for image in images if normal(image.name) == name] or images
        if len(named) == 1 and named[0] not in pairing.files:
            pairing.files[named[0]] = path
        elif not images:
            pairing.orphans.append(path)
    return pairing


class RowSelection:
    """Which images of a pairing become rows, and of which split."""

    def __init__(
        self, listing: FolderListing, pairing: Pairing, prefers_masks: bool = False
    ) -> None:
        self._listing, self._pairing = listing, pairing
        self.lists, self.claims = exports.split_lists(listing, prefers_masks)
        self.claims |= pairing.claims
        self.manifest: Manifest = exports.with_key_root(listing, self.claims)
        self.notes = ManifestNotes()

    def sidecars(
        self, usage: ImageUsage, bare_are_empty: bool, masked: Collection[IndexedImage] = ()
    ) -> list[Sidecar]:
        """The rows to read, one for each image and split.

        With `bare_are_empty`, an image that has no file, among others that have one, shows no
        object. The images in `masked` need no file.
        """
        listing, files = self._listing, self._pairing.files
        listed, missing = self._listed()
        annotated = {image.folder for image in files}
        labels, project = self._labels(), project_of(listing)
        rows, withheld = [], []
        for image in (
            indexed for top in listing.index.folders for indexed in listing.index.images_in(top)
        ):
            splits = listed.get(image) or ([image.split] if image.split or not listed else [])
            if image not in files and image not in masked:
                is_withheld = is_photo(image) and any(map(is_for_testing, splits))
                is_empty = bare_are_empty and image.folder in annotated
                if not (is_withheld or is_empty) or project.owns(image.path):
                    continue
                if not bare_are_empty:
                    withheld.append(image.path)
            for split in splits:
                usage.take(image)
                own = rules.own_split(split, self.manifest, listing.options)
                rows.append(
                    Sidecar(files.get(image), image.path, own, label=labels.get(image.folder))
                )
        if withheld:
            self.notes.merge(exports.on_withheld_annotations(listing, withheld))
        return rows + missing

    def report_orphans(self) -> None:
        if orphans := sorted(self._pairing.orphans):
            some = counted(len(orphans), "label file[s] [belongs|belong]")
            message = f"{some} to no image. One of them is {orphans[0]}."
            self.notes.findings.append(
                Finding("unused_data", message, len(orphans), orphans[:FINDING_EXAMPLES])
            )

    def _labels(self) -> dict[Folder, str]:
        """The class of each folder, if every annotation file lies beside its image."""
        pairs = self._pairing.files.items()
        are_beside = all(paths.parent(file) == image.folder.path for image, file in pairs)
        if not are_beside or self._listing.options.labels.classes:
            return {}
        return ClassTree(self._listing).plain_labels()

    def _listed(self) -> tuple[dict[IndexedImage, list[str | None]], list[Sidecar]]:
        """The splits of each image that a list has, and rows for the names that are no image's."""
        listing = self._listing
        listed: dict[IndexedImage, list[str | None]] = {}
        missing = []
        for name, path in sorted(self.lists.items(), key=lambda item: item[0] == exports.BOTH):
            is_rest = name == exports.BOTH
            split = "train" if is_rest and "train" not in map(usual_name, self.lists) else name
            for written, image in images_in_list(listing, path, split, is_photo):
                if image is None and not (is_rest and len(self.lists) > 1):
                    own = rules.own_split(split, self.manifest, listing.options)
                    missing.append(Sidecar(None, written, own))
                elif image and not (is_rest and image in listed):
                    listed.setdefault(image, []).append(split)
        return listed, missing


def images_in_list(
    listing: FolderListing, path: str, split: str | None, is_allowed: Callable[[IndexedImage], bool]
) -> Iterator[tuple[str, IndexedImage | None]]:
    """Yields each line's path with its image, or with None if there is no such image."""
    locator = ListingLocator(listing, path, split, is_allowed)
    prefixes = listing.options.tables.replace_prefix
    usual = next(
        (folder for folder in listing.index.folders if names.holds_images(folder.name)),
        listing.root,
    )
    for line in filter(None, map(str.strip, lines_of(whole_text(path, listing.options)))):
        is_path = is_image_name(line) and "/" in line.replace("\\", "/")
        resolved = resolve_path(line, paths.parent(path) if is_path else usual.path, prefixes)
        found = locator.find(line, resolved if is_path else f"{resolved}?")
        if not listing.is_ignored(resolved):
            image = listing.index.at(found)
            yield resolved if is_image_name(resolved) else f"{resolved}.jpg", image
