"""Signs that a folder of images means more than its layout reads: pairs, strays and labels."""

import glob
import itertools
import re
import shlex
from collections import Counter
from collections.abc import Iterator

from beam_tfrec.errors import Advice, quoted
from beam_tfrec.manifest.chunks import ManifestNotes
from beam_tfrec.manifest.folders.classes import ClassTree
from beam_tfrec.manifest.folders.companions import detection, pair_advice
from beam_tfrec.manifest.folders.companions.masks import glob_of, masks_of
from beam_tfrec.manifest.folders.layout_match import Ambiguity
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.model import Finding
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.storage import paths

_WORD_AND_NUMBER = re.compile(r"([A-Za-z][A-Za-z_ -]*?)[._ -]+\(?\d+\)?\.\w+")
_OF_A_CAMERA = re.compile(
    r"(?i)img|image|dsc\w?|pxl|photo|pic|frame|scan|screenshot|train|test|val"
)


def on_companions(listing: FolderListing, tree: ClassTree) -> Iterator[Ambiguity]:
    """Yields an ambiguity for each set of companions that are not plainly masks.

    Within a class, a copy beside each photo is only one more photo of the class.
    """
    relations = masks_of(listing).relations
    if any(image.is_template for image in listing.options.kinds.image_columns):
        return
    for relation in relations:
        photo, companion, example, kind = relation
        is_beside = photo.folders == companion.folders
        if kind == detection.MASKS or (kind == detection.SCENES and is_beside and tree.is_labelled):
            continue
        ours, theirs = map(listing.relative, example)
        why = (
            f"{theirs} seems to belong to {ours}, and other files are paired in the same way. "
            f"They seem to be {kind}."
        )
        if kind == detection.PERHAPS_MASKS:
            advice = [Advice("If they are masks", ["--mask-column", companion.name])]
        else:
            labels = tree.plain_labels() if is_beside else {}
            advice = list(pair_advice.for_relations(listing, relations, labels))
            advice = [*_with_classes(listing, tree, example, advice), *advice]
            if not advice:
                why += " To store both, list the pairs in a table, and give --path-column A,B."
        globs = sorted({glob_of(other.companion) for other in relations if other.kind == kind})
        for image in pair_advice.namesakes_beside(listing, relation):
            if kind == detection.OTHER_VALUES and image.path not in masks_of(listing).files:
                globs.append(glob.escape(image.folder.name))
        advice.append(Advice(f"To ignore the files like {theirs}", ignores=globs))
        if kind == detection.SCENES and photo.text.strip():
            advice.append(Advice(f"To ignore the files like {ours}", ignores=[glob_of(photo)]))
        if not is_beside and (folder := listing.folder_at(paths.parent(example[1]))):
            pattern = tree.as_a_class(folder, companion.folders[:1])
            why += f" If the folders are classes, give --layout {shlex.quote(pattern)}."
        yield Ambiguity(why, advice, is_of_labels=False)


def _with_classes(
    listing: FolderListing, tree: ClassTree, pair: tuple[str, str], advice: list[Advice]
) -> Iterator[Advice]:
    """Adds a --layout to the advice for pairs inside a class: mug/rgb/1.jpg and mug/depth/1.png."""
    ours, theirs = (listing.folder_at(paths.parent(path)) for path in pair)
    label = tree.labels.get(ours) if ours else None
    if not (ours and theirs and label in ours.parts and label == tree.labels.get(theirs)):
        return
    if label and tree.is_labelled and not tree.has_numbers:
        layout = ["--layout", tree.as_a_class(ours, (label,))]
        for storing in advice:
            if "--layout" not in storing.flags:
                yield storing.followed_by(Advice(f"If {quoted(label)} is a class", layout))


def on_loose_images(listing: FolderListing, tree: ClassTree) -> ManifestNotes:
    """Reports the images beside the folders of classes, where a plot or a cover would lie."""
    bare = [folder for folder, label in tree.places if label is None]
    loose = [folder for folder in bare if any(inner in tree.labels for inner in folder.folders)]
    if not loose:
        return ManifestNotes()
    example = listing.relative(loose[0].file(next(iter(loose[0].images))))
    message = (
        f"{listing.root.path}: some images are outside the class folders, and are stored with no "
        f"label, such as {example}. If they are not samples, ignore them with --ignore-files."
    )
    count = sum(len(folder.images) for folder in loose)
    return ManifestNotes(findings=[Finding("suspect_labels", message, count, [example])])


def on_labels_in_names(listing: FolderListing) -> ManifestNotes:
    """Reports names that may hold labels, such as cat.1.jpg and dog.1.jpg.

    Holiday photos are named so too, so this is only a finding.
    """
    for folder in itertools.islice(listing.folders(), 20):
        sample = folder.images.spread(200)
        found = filter(None, map(_WORD_AND_NUMBER.fullmatch, sample))
        words = Counter(match[1] for match in found if not _OF_A_CAMERA.fullmatch(match[1]))
        if len(words) > 1 and words.total() >= max(0.9 * len(sample), 2 * len(words)):
            message = (
                f"{listing.root.path}: names such as {quoted(sample[0])} may hold labels. To "
                "store them, give --label-pattern '([^/]+?)[._ -]+\\(?\\d+\\)?\\.\\w+$'. If the "
                "images have no labels, give --label-column none."
            )
            examples = sorted(words)[:FINDING_EXAMPLES]
            return ManifestNotes(findings=[Finding("unused_data", message, len(words), examples)])
    return ManifestNotes()
