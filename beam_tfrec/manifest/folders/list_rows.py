"""The rows of the files that list a folder's images, with what the folders add to them."""

import pickle
import re
from array import array
from collections.abc import Iterator
from typing import NamedTuple

from isal import isal_zlib

from beam_tfrec.errors import Advice
from beam_tfrec.manifest import names
from beam_tfrec.manifest.cells import as_class_name, as_label, as_text
from beam_tfrec.manifest.chunks import CHUNK_ROWS, Batch, Chunk, Located, Manifest, ManifestNotes
from beam_tfrec.manifest.folders import exports
from beam_tfrec.manifest.folders.agreement import LabelAgreement
from beam_tfrec.manifest.folders.classes import ClassTree
from beam_tfrec.manifest.folders.companions.masks import masks_of
from beam_tfrec.manifest.folders.layout_match import IMAGE, MASK, Ambiguity, ImageUsage
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.manifest.folders.listing.locator import ListingLocator
from beam_tfrec.manifest.folders.listing.tree import Folder
from beam_tfrec.manifest.folders.project import project_of
from beam_tfrec.manifest.folders.split_folders import is_for_testing
from beam_tfrec.manifest.formats import scan_file
from beam_tfrec.manifest.objects import rules
from beam_tfrec.manifest.objects.image_columns import ImageColumns
from beam_tfrec.manifest.paths import key_of
from beam_tfrec.manifest.tables.rows import RowMaker
from beam_tfrec.model import Annotations, Finding, Inputs, Labels, Origin, Ref, Row
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.model.splits import usual_name
from beam_tfrec.options import Options
from beam_tfrec.storage import paths

OF_OBJECTS = {"coco": "COCO", "cvat": "CVAT's XML", "label-studio": "Label Studio's JSON"}
OF_TABLES = ("parquet", "workbook", "json-array", "json-lines", "delimited")
# --splits divides the training rows of other files, but the splits that these files name are final.
KEEPS_ITS_SPLIT = re.compile(r"metadata\.\w+|_annotations\..*|(instances|person_keypoints)_.*")


class ListFile(NamedTuple):
    """A table or an export that lists images, with its format and its split."""

    path: str
    format: str
    split: str | None
    options: Options
    """The build's options, with those that the file's format implies."""

    @property
    def is_metadata(self) -> bool:
        return paths.name(self.path) in names.METADATA_FILES


class ParsedChunk(NamedTuple):
    """A chunk whose rows were parsed already, to see which images they name."""

    batch: bytes

    def parse(self, options: Options) -> Iterator[Batch]:
        yield pickle.loads(isal_zlib.decompress(self.batch))


def locator_for(listing: FolderListing, found: ListFile) -> ListingLocator:
    masks = masks_of(listing).files
    return ListingLocator(listing, found.path, found.split, lambda image: image.path not in masks)


def manifest_of(
    folder: Manifest,
    found: ListFile,
    file_number: int,
    tree: ClassTree,
    locator: "_RecordingLocator | ListingLocator",
) -> Manifest:
    homes = (home for home in tree.labels if home.path == paths.parent(found.path))
    label = tree.labels.get(next(homes, Folder("", ()))) if tree.is_labelled else None
    # Such a table often has no labels, and is then not asked for them.
    is_a_test_table = is_for_testing(found.split) and found.format in OF_TABLES
    is_a_test_table &= not (found.is_metadata or found.options.columns.split_column)
    return folder._replace(
        path=found.path,
        part=file_number,
        split=folder.split or (found.split if is_a_test_table else None),
        is_alone=False,
        label=label,
        locator=locator,
        is_found=True,
        needs_every_column=not found.is_metadata and paths.name(found.path) != "_annotations.csv",
    )


def _fold_of(found: ListFile) -> str:
    return "".join(re.findall(r"\d+", paths.name(found.path)))


class _RecordingLocator:
    """A locator that records each image as used, and notices an image that two files list."""

    def __init__(self, reader: "ListReader", found: ListFile) -> None:
        self._reader, self._found = reader, found
        self._locator = locator_for(reader.listing, found)
        self.find = self._locator.find

    def locate(self, path: str) -> Located:
        return self._reader.take(path, self._found, self._locator.locate(path))


class ListReader:
    """Reads the list files of a folder, and then the images that may come without a list."""

    def __init__(
        self,
        listing: FolderListing,
        tree: ClassTree,
        lists: list[ListFile],
        notes: ManifestNotes,
        usage: ImageUsage,
    ) -> None:
        self.listing, self._tree, self._lists = listing, tree, lists
        self._notes, self._usage = notes, usage
        is_export = any(
            file.format in OF_OBJECTS or "_annotations" in paths.name(file.path) for file in lists
        )
        files = [file.path for file in lists]
        self._manifest = exports.with_key_root(listing, files) if is_export else listing.manifest
        self._owners = array("I", bytes(4 * len(listing.index)))
        """For each image, the number of the file that lists it, from 1."""
        self._numbers = {found.path: number for number, found in enumerate(lists, 1)}
        self._agreement = LabelAgreement(listing, tree)
        self._tested_on: list[str] = []
        self._has_objects = self._has_masks = False

    def chunks(self) -> Iterator[Chunk]:
        yield Batch([], self._notes)
        for file_number, found in enumerate(self._lists):
            manifest = manifest_of(
                self._manifest, found, file_number, self._tree, _RecordingLocator(self, found)
            )
            if found.format in OF_OBJECTS:
                self._has_objects |= found.format == "coco"
                chunks = scan_file(manifest, found.options)
                yield from (passed for chunk in chunks for passed in self._of_objects(chunk))
            else:
                yield from self._of_a_table(manifest, found)
        if self._has_masks:
            yield Batch([], masks_of(self.listing).account(self._usage))
        yield from self._unlisted_folders()
        if ambiguity := self._agreement.ambiguity():
            self._usage.ambiguities.append(ambiguity)
        if tested := self._tested_on:
            message = (
                "A list of training images includes images from a test folder, such as "
                f"{tested[0]}."
            )
            finding = Finding("suspect_splits", message, len(tested), tested[:FINDING_EXAMPLES])
            yield Batch([], ManifestNotes(findings=[finding]))

    def take(self, path: str, found: ListFile, located: Located) -> Located:
        """Records an image as used, and returns `located` with the split that its row gets."""
        if image := self.listing.index.at(path):
            self._usage.take(image)
            owner = self._numbers[found.path]
            if self._owners[image.number] not in (0, owner):
                self._listed_twice(path, self._lists[self._owners[image.number] - 1], found)
            self._owners[image.number] = owner
            if usual_name(found.split) == "train" and usual_name(image.split) == "test":
                self._tested_on.append(self.listing.relative(path))
        split, options = found.split or located.split, self.listing.options
        is_kept = KEEPS_ITS_SPLIT.fullmatch(paths.name(found.path))
        if usual_name(split) == "train" and options.order.splits and not is_kept:
            split = None
        is_export = found.format in OF_OBJECTS or paths.name(found.path) == "_annotations.csv"
        if is_export or not self._manifest.split:
            return located._replace(split=rules.own_split(split, self._manifest, options))
        return located._replace(split=self._manifest.split)

    def _listed_twice(self, path: str, first: ListFile, second: ListFile) -> None:
        if self._usage.ambiguities or "duplicates" in self.listing.options.given:
            return
        listing = self.listing
        rivals = [file for file in self._lists if file.split in (first.split, second.split)]
        advice = []
        for kept in rivals[:3]:
            # trainlist01.txt goes with testlist01.txt, and not with the other folds' lists.
            fold = _fold_of(kept) if _fold_of(first) != _fold_of(second) else ""
            others = [rival for rival in rivals if rival is not kept]
            if fold:
                others = [file for file in self._lists if _fold_of(file) not in ("", fold)]
            dropped = [listing.glob_for(other.path) for other in others]
            advice.append(Advice(f"To read only {listing.relative(kept.path)}", ignores=dropped))
        why = (
            f"{listing.relative(first.path)} and {listing.relative(second.path)} both list "
            f"{listing.relative(path)}. To store the columns of two tables, give one as the "
            "manifest, and the other to --join."
        )
        self._usage.ambiguities.append(Ambiguity(why, advice))

    def _of_objects(self, chunk: Chunk) -> Iterator[Chunk]:
        if isinstance(chunk, Batch):
            self._has_objects |= any(row.inputs.annotations for row in chunk.rows[:1])
        yield chunk

    def _of_a_table(self, manifest: Manifest, found: ListFile) -> Iterator[Chunk]:
        """Yields a table's chunks, parsed here and not by the workers, since only its rows tell
        which images it leaves.
        """
        options, context = found.options, None
        if manifest.joined:
            split = rules.own_split(found.split, manifest, options)
            manifest = manifest._replace(locator=None, split=split)
        for batch in (
            parsed for chunk in scan_file(manifest, options) for parsed in chunk.parse(options)
        ):
            context = context or next(iter(batch.notes.joins.values()), None)
            for column, role in batch.notes.stored_columns.items():
                if role == "label" and not self._agreement.column:
                    self._agreement.column = column.removeprefix("column ")
            if batch.unjoined and context:
                self._take_unjoined(batch, RowMaker(context.manifest, context.columns, options))
            elif manifest.locator:
                rows = [row for row in batch.rows if self._complete_row(row, found, manifest)]
                batch.notes.skipped += len(batch.rows) - len(rows)
                batch.rows = rows
            for path in batch.discarded:
                self._usage.take_path(path)
            yield ParsedChunk(isal_zlib.compress(pickle.dumps(batch, pickle.HIGHEST_PROTOCOL), 1))

    def _take_unjoined(self, batch: Batch, maker: RowMaker) -> None:
        """Records the images of rows that await a join.

        If only the joined table has the paths, every image counts as used.
        """
        made = Batch()
        for row in batch.unjoined:
            maker.add(made, row.cells, row.origin)
        files = [ref.path for row in made.rows for ref in row.inputs.files()] + made.discarded
        for path in files:
            self._usage.take_path(path)
        if not files:
            self._usage.take_the_rest(IMAGE)

    def _complete_row(self, row: Row, found: ListFile, manifest: Manifest) -> bool:
        """Adds what the folders say of a row. Returns False if the row's image is ignored."""
        assert manifest.locator
        inputs, listing = row.inputs, self.listing
        located = manifest.locator.locate(row.path or "")
        if located.is_ignored:
            return False
        if row.split is None:
            row.split = located.split
        self._has_objects |= inputs.annotations is not None
        for ref in inputs.files()[1:]:
            self._usage.take_path(ref.path, MASK if ref is inputs.mask else IMAGE)
        self._has_masks |= inputs.mask is not None and inputs.mask.path in masks_of(listing).files
        if (
            not (inputs.expects_mask or inputs.annotations or inputs.is_set)
            and masks_of(listing).of
        ):
            mask = masks_of(listing).of.get(row.path or "")
            inputs.expects_mask, inputs.mask = True, mask and Ref(mask.path)
            self._has_masks = True
        if not inputs.annotations:
            self._complete_label(row, found)
        return True

    def _complete_label(self, row: Row, found: ListFile) -> None:
        folder = self.listing.folder_at(paths.parent(row.path or ""))
        named = self.listing.options.columns.label_column
        if folder is None or not self._tree.is_labelled:
            return
        folder_class = self._tree.labels.get(folder)
        if named == "folder" and row.label in (folder.name, as_label(folder.name, "auto", ";")):
            row.label = self._label_of(folder) if folder_class else None
        elif row.label is not None:
            self._agreement.add_listed(row, folder_class)
        elif not (found.is_metadata or named):
            self._fill_in_label(row, folder)

    def _fill_in_label(self, row: Row, folder: Folder) -> None:
        if self._tree.is_labelled and folder in self._tree.labels:
            row.label = self._label_of(folder)
            self._agreement.add_filled_in(row, self._tree.labels[folder])

    def _label_of(self, folder: Folder) -> Labels:
        tree, options = self._tree, self.listing.options
        if tree.label_ambiguities and not (self._usage.ambiguities or options.columns.label_column):
            ambiguity = tree.label_ambiguities[0]
            self._usage.ambiguities.append(ambiguity._replace(advice=ambiguity.advice[-1:]))
        kind = "text" if options.labels.classes else options.labels.label_type
        label = as_class_name(as_text(tree.labels[folder]), kind)
        return [label] if options.labels.multi_label else label

    def _unlisted_folders(self) -> Iterator[Batch]:
        """Yields rows for folders that no list covers.

        A test split may come without labels, and so may a split that has no metadata file.
        """
        listing, manifest = self.listing, self._manifest
        described = {usual_name(file.split) for file in self._lists}
        are_metadata = all(file.is_metadata for file in self._lists)
        # ImageNet sorts its training images into folders, and lists only the others.
        touched = (
            folder for folder in listing.index.folders if not self._usage.is_untouched(folder)
        )
        unlisted = {"train", "validation"} - {usual_name(folder.split) for folder in touched}
        homes = tuple(paths.parent(file.path) + "/" for file in self._lists)

        def is_free(folder: Folder) -> bool:
            if not self._usage.is_untouched(folder) or manifest.joined:
                return False
            if project_of(listing).owns(folder.file("")):
                return False
            if is_for_testing(folder.split):
                return "test" not in described or not folder.file("").startswith(homes)
            has_a_class = self._tree.is_labelled and folder in self._tree.labels
            if has_a_class and usual_name(folder.split) in unlisted and not self._has_objects:
                return True
            has_a_place = folder.split or has_a_class
            return bool(are_metadata and has_a_place and not folder.file("").startswith(homes))

        folders = [folder for folder in listing.folders() if folder.images and is_free(folder)]
        images = [free for top in folders for free in listing.index.images_in(top)]
        images = [free for free in images if free.path not in masks_of(listing).files]
        for start in range(0, len(images), CHUNK_ROWS):
            batch = Batch()
            for place, image in enumerate(images[start : start + CHUNK_ROWS], start):
                self._usage.take(image)
                mask = masks_of(listing).of.get(image.path) if self._has_masks else None
                inputs = Inputs((Ref(image.path),), expects_mask=self._has_masks)
                inputs.mask = mask and Ref(mask.path)
                inputs.annotations = Annotations("", 0, 0, []) if self._has_objects else None
                split = manifest.split or rules.own_split(image.split, manifest, listing.options)
                if listing.options.order.splits and usual_name(image.split) == "train":
                    split = split if are_metadata else manifest.split
                origin = Origin(manifest.path, None, (manifest.number, len(self._lists), place))
                batch.rows.append(Row(key_of(image.path, manifest), split, None, inputs, origin))
                named = listing.options.columns.label_column
                is_withheld = named and is_for_testing(image.split) and named != "folder"
                if not (self._has_objects or is_withheld or named == "none"):
                    self._fill_in_label(batch.rows[-1], image.folder)
            if any(found.format in OF_OBJECTS for found in self._lists):
                ImageColumns(manifest, listing.options).add_to(batch, [{}] * len(batch.rows))
            yield batch
        if images and self._has_objects:
            yield Batch(
                [], exports.on_withheld_annotations(listing, [bare.path for bare in images])
            )
