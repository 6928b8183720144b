"""Pascal VOC: a folder, one of its lists in ImageSets, or lone XML files."""

import functools
import re
from collections.abc import Iterator

from beam_tfrec.errors import Advice
from beam_tfrec.manifest import names
from beam_tfrec.manifest.chunks import Batch, Chunk, ManifestNotes
from beam_tfrec.manifest.folders import class_lists, exports, sidecar_files
from beam_tfrec.manifest.folders.evidence import FileClassifier
from beam_tfrec.manifest.folders.layout_match import (
    MASK,
    PASSED_OVER,
    Ambiguity,
    ImageUsage,
    LayoutMatch,
)
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.manifest.folders.listing.index import IndexedImage, stem_of
from beam_tfrec.manifest.folders.listing.tree import Folder
from beam_tfrec.manifest.folders.sidecar_files import Pairing, RowSelection
from beam_tfrec.manifest.folders.split_folders import is_for_testing
from beam_tfrec.manifest.objects import rules
from beam_tfrec.manifest.objects.sidecars import Sidecar, chunks_of, image_folders_near
from beam_tfrec.manifest.objects.voc import VocReader
from beam_tfrec.manifest.opened import OpenManifest
from beam_tfrec.model import Finding
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.model.splits import split_of_folder
from beam_tfrec.model.text import counted
from beam_tfrec.storage import paths

_START = re.compile(rb"<annotation[\s>/]", re.IGNORECASE)
_FILENAME = re.compile(rb"<filename>\s*([^<]*?)\s*<")
_LIST = re.compile(r"(.*)/ImageSets/(?:Main|Segmentation)/[^/]+\.txt")
_YEAR = re.compile(r"VOC\d{4}")
_CLASS_MASKS = ("segmentationclass", "segmentationclasspng")
_INSTANCE_MASKS = "segmentationobject"


def recognises(opened: OpenManifest) -> bool:
    manifest = opened.manifest
    if _LIST.fullmatch(manifest.path):
        options = opened.options
        names_columns = options.columns.keep_columns or options.order.split_by
        is_a_table = options.tables.join or (options.columns.path_template and names_columns)
        return bool(options.objects.stored) and not (is_a_table or rules.table_options(options))
    if not manifest.path.lower().endswith(".xml"):
        return False
    # Among many XML files, a damaged one must become a reject, and not stop the build.
    return not manifest.is_alone or bool(_START.search(opened.first_text.encode()))


def scan(opened: OpenManifest) -> Iterator[Chunk]:
    manifest, options = opened.manifest, opened.options
    if listed := _LIST.fullmatch(manifest.path):
        yield from _of_one_list(opened, FolderListing(manifest._replace(path=listed[1]), options))
        return
    rules.check_options(manifest, options, "Pascal VOC")
    root = options.columns.image_root
    reader = VocReader(manifest, [root] if root else image_folders_near(manifest.path))
    yield Batch([], ManifestNotes(detected=[f"{paths.parent(manifest.path)}: Pascal VOC files"]))
    yield from chunks_of(manifest, reader, [Sidecar(manifest.path, None, manifest.split)])


def read(listing: FolderListing, classifier: FileClassifier) -> LayoutMatch | None:
    if not (export := _Export.of(listing)):
        return None
    ambiguities = []
    if (
        len(
            years := [
                folder
                for folder in listing.folders()
                if _YEAR.fullmatch(folder.name) and folder.parts
            ]
        )
        > 1
    ):
        advice = [Advice(f"For {year.name}", manifests=[year.path]) for year in years]
        ambiguities.append(
            Ambiguity(
                "The folder holds several years of Pascal VOC. Give the folder of each year that "
                "you want.",
                advice,
            )
        )
    claims = export.members.claims | export.class_lists.claims
    return LayoutMatch("Pascal VOC", claims, export.chunks, ambiguities, has_objects=True)


def _of_one_list(opened: OpenManifest, listing: FolderListing) -> Iterator[Chunk]:
    manifest = opened.manifest
    lines = opened.first_text.splitlines()[:100]
    if lines and all(re.search(r"\s(?:-1|0|1)$", line.strip()) for line in lines if line.strip()):
        raise manifest.error(
            None, "this list says which images show one class. Give train.txt or val.txt."
        )
    if not (export := _Export.of(listing)):
        raise manifest.error(None, f"{listing.root.path} has no XML files and no class masks.")
    found = sidecar_files.images_in_list(
        listing, manifest.path, manifest.split, sidecar_files.is_photo
    )
    files = export.pairing.files
    sidecars, bare = [], []
    for path, image in found:
        sidecars.append(
            Sidecar(image and files.get(image), image.path if image else path, manifest.split)
        )
        if image and export.needs_files and image not in files:
            bare.append(image.path)
    if bare and not is_for_testing(
        manifest.split or split_of_folder(names.stem(paths.name(manifest.path)))
    ):
        raise manifest.error(
            None, f"{len(bare):,} of the listed images have no XML file, such as {bare[0]}."
        )
    if bare:
        export.members.notes.merge(exports.on_withheld_annotations(listing, bare))
    export.members.manifest = manifest
    yield from export.chunks_for(sidecars, ImageUsage(listing))


class _Export:
    def __init__(
        self, listing: FolderListing, pairing: Pairing | None, masks: list[Folder]
    ) -> None:
        self._listing, self._mask_folders = listing, masks
        self._has_boxes = pairing is not None
        # With no XML there are no boxes, so the class masks are what is meant.
        self._wants_masks = bool(masks) and (
            "semantic" in listing.options.objects.stored or not self._has_boxes
        )
        self.needs_files = self._has_boxes and "boxes" in listing.options.objects.stored
        self.pairing = pairing or Pairing()
        self.members = RowSelection(listing, self.pairing, self._wants_masks)
        self.class_lists = class_lists.for_masks(listing) if masks else class_lists.none()

    @classmethod
    def of(cls, listing: FolderListing) -> "_Export | None":
        stated = functools.partial(_stated_image, listing)
        pairing = sidecar_files.pair(listing, ".xml", _START.search, stated)
        named = {folder: folder.name.lower() for folder in listing.folders()}
        masks = [
            folder for folder, name in named.items() if name in _CLASS_MASKS and folder.images_below
        ]
        if pairing or (masks and "jpegimages" in named.values()):
            return cls(listing, pairing, masks[:1])
        return None

    def chunks(self, usage: ImageUsage) -> Iterator[Chunk]:
        masks = self._masks() if self._wants_masks else {}
        sidecars = self.members.sidecars(usage, False, () if self.needs_files else masks.keys())
        manifest = self.members.manifest
        if not self.members.lists:
            for path in self.pairing.orphans:
                folder = self._listing.folder_at(paths.parent(path)) or self._listing.root
                split = rules.own_split(folder.split, manifest, self._listing.options)
                sidecars.append(Sidecar(path, None, split))
        if masks:
            self._pass_over_photos_with_no_mask(masks, usage)
        yield from self.chunks_for(sidecars, usage)

    def chunks_for(self, sidecars: list[Sidecar], usage: ImageUsage) -> Iterator[Chunk]:
        listing, manifest, notes = self._listing, self.members.manifest, self.members.notes
        rules.check_options(manifest, listing.options, "Pascal VOC")
        notes.detected = [f"{manifest.path}: Pascal VOC"]
        self._pass_over_masks(usage, notes)
        if self._wants_masks:
            masks = {photo.path: mask for photo, mask in self._masks().items()}
            found = [masks.get(sidecar.image or "") for sidecar in sidecars]
            for mask in filter(None, found):
                usage.take(mask, MASK)
            sidecars = [
                sidecar._replace(mask=mask and mask.path)
                for sidecar, mask in zip(sidecars, found, strict=True)
            ]
            notes.color_table = self.class_lists.notes.color_table
        yield Batch([], notes)
        folders = [folder.path for folder in listing.index.folders[:3]]
        reader = VocReader(manifest, folders or [listing.root.path]) if self._has_boxes else None
        yield from chunks_of(manifest, reader, sidecars, self._wants_masks)

    def _masks(self) -> dict[IndexedImage, IndexedImage]:
        index = self._listing.index
        return {
            photo: mask
            for folder in self._mask_folders[0].walk()
            for mask in index.images_in(folder)
            for photo in index.nearest(stem_of(mask.name), folder, sidecar_files.is_photo)[:1]
        }

    def _pass_over_photos_with_no_mask(
        self, masks: dict[IndexedImage, IndexedImage], usage: ImageUsage
    ) -> None:
        """Pascal VOC has masks for a sixth of its photos, and only those serve for segmenting."""
        folders = {photo.folder for photo in masks}
        left = [
            photo for folder in folders for photo in usage.left_in(folder) if photo not in masks
        ]
        for image in left:
            usage.take(image, PASSED_OVER)
        if left:
            examples = sorted(self._listing.relative(photo.path) for photo in left)[
                :FINDING_EXAMPLES
            ]
            some_images = counted(len(left), "image[s] [has|have] no mask, and [is|are]")
            message = f"{some_images} ignored. One of them is {examples[0]}."
            self.members.notes.findings.append(Finding("unused_data", message, len(left), examples))

    def _pass_over_masks(self, usage: ImageUsage, notes: ManifestNotes) -> None:
        listing = self._listing
        for top in listing.folders():
            if top.name.lower() == _INSTANCE_MASKS:
                advice = "For a mask of each object, export to COCO."
            elif top in self._mask_folders:
                advice = (
                    "" if self._wants_masks else "To store them, add --annotations boxes,semantic."
                )
            else:
                continue
            for image in (
                mask for folder in top.walk() for mask in listing.index.images_in(folder)
            ):
                usage.take(image, PASSED_OVER)
            if advice:
                notes.unused_columns.add(top.name)
                message = f"The masks in {top.path} are ignored. {advice}"
                notes.findings.append(Finding("unused_data", message, 1, [top.name]))


def _stated_image(listing: FolderListing, path: str) -> str | None:
    found = _FILENAME.search(listing.start_of(path).replace(b"\0", b""))
    return found[1].decode(errors="replace") if found else None
