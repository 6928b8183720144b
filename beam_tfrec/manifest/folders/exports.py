"""What the exports of labelling tools share: where keys start, and lists of each split's images."""

import re
from collections.abc import Collection

from beam_tfrec.manifest import names
from beam_tfrec.manifest.chunks import Manifest, ManifestNotes
from beam_tfrec.manifest.folders.layout_match import PASSED_OVER, TABLE
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.model import Finding
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.model.splits import is_split_word, split_of_folder
from beam_tfrec.model.text import counted
from beam_tfrec.storage import paths

BOTH = "trainval"
# Keys decide splits, so this list may never change.
_PART_OF_AN_EXPORT = re.compile(
    r"jpegimages|images?|imgs?|annotations?|labels?|xmls?|jsons?|voc(devkit|\d{4})", re.IGNORECASE
)
_MOST_WRAPPERS = 3


def with_key_root(listing: FolderListing, files: Collection[str]) -> Manifest:
    """The manifest with its keys starting at the export, however many lone folders wrap it."""
    manifest, folder = listing.manifest, listing.root
    homes = set(map(paths.parent, files))
    for _ in range(_MOST_WRAPPERS if manifest.key_root == manifest.path else 0):
        if len(folder.folders) != 1 or folder.images or folder.path in homes:
            break
        if folder.folders[0].split or _PART_OF_AN_EXPORT.fullmatch(folder.folders[0].name):
            break
        folder = folder.folders[0]
        manifest = manifest._replace(key_root=folder.path)
    return manifest


def split_lists(
    listing: FolderListing, prefers_masks: bool
) -> tuple[dict[str, str], dict[str, str]]:
    """The file that lists each split, such as ImageSets/Main/val.txt, and the role of every list.

    A list such as cat_train.txt has every image of its split, and so tells nothing new.
    """
    claims: dict[str, str] = {}
    choices: list[tuple[int, str, dict[str, str]]] = []
    order = ["segmentation", "main"] if prefers_masks else ["main", "imagesets"]
    for folder in listing.folders():
        is_in_sets = any(name.lower() == "imagesets" for name in folder.parts)
        if not is_in_sets and (folder.images or len(folder.others.get(".txt", ())) > 20):
            continue
        stems = {names.stem(paths.name(path)).lower(): path for path in folder.files(".txt")}
        lists = {
            (stem if is_split_word(stem) or stem == BOTH else split_of_folder(stem)): path
            for stem, path in stems.items()
            if not listing.index.count(names.stem(paths.name(path)))
        }
        named = {split: path for split, path in lists.items() if split and listing.start_of(path)}
        claims |= dict.fromkeys(stems.values(), PASSED_OVER) if is_in_sets else {}
        name = folder.name.lower()
        if named and (name != "segmentation" or prefers_masks or not choices):
            choices.append((order.index(name) if name in order else len(order), folder.path, named))
    chosen = min(choices, default=(0, "", {}))[2]
    return chosen, claims | dict.fromkeys(chosen.values(), TABLE)


def on_withheld_annotations(listing: FolderListing, images: list[str]) -> ManifestNotes:
    some_images = counted(len(images), "test image[s] [has|have] no annotations, and [is|are]")
    message = f"{some_images} stored with no objects. One of them is {images[0]}."
    examples = list(map(listing.relative, images[:FINDING_EXAMPLES]))
    return ManifestNotes(findings=[Finding("missing_annotations", message, len(images), examples)])
