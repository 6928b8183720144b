"""A folder whose paths say all that there is: splits, classes, and the images' masks.

It is read as a table with a row for each image, so that options and joins can name its columns.
"""

import dataclasses
import functools
import itertools
import pickle
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from isal import isal_zlib

from beam_tfrec.errors import quoted
from beam_tfrec.manifest import names
from beam_tfrec.manifest.cells import Cell, folded, normal
from beam_tfrec.manifest.chunks import Batch, Chunk, Manifest, ManifestNotes
from beam_tfrec.manifest.folders import class_lists, image_doubts
from beam_tfrec.manifest.folders.classes import ClassTree
from beam_tfrec.manifest.folders.companions.masks import Masks, masks_of
from beam_tfrec.manifest.folders.companions.pairs import Companion
from beam_tfrec.manifest.folders.evidence import FileClassifier
from beam_tfrec.manifest.folders.layout_match import (
    IMAGE,
    MASK,
    PASSED_OVER,
    Ambiguity,
    ImageUsage,
    LayoutMatch,
)
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.manifest.folders.listing.tree import Folder
from beam_tfrec.manifest.paths import ExactPath, fill, resolve_path
from beam_tfrec.manifest.tables.columns.chooser import ColumnChooser
from beam_tfrec.manifest.tables.columns.roles import ColumnMap
from beam_tfrec.manifest.tables.rows import RowMaker
from beam_tfrec.model import Finding, Origin
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.model.splits import short_name
from beam_tfrec.model.text import counted
from beam_tfrec.options import Options
from beam_tfrec.options.layout import LayoutPattern
from beam_tfrec.storage import paths

_OWN_COLUMNS = ["path", "label", "split", "name", "stem", "folder"]
_WRITTEN_SPLIT = "split as written"
_IMAGES_IN_A_CHUNK = 2_500

_Listed = tuple[str | None, ...]
"""An image's path, label, split and folder, then its mask or the columns of --layout."""


class ImagesChunk(NamedTuple):
    """A chunk of a folder's images, as the rows of a table."""

    manifest: Manifest
    columns: ColumnMap
    number: int
    listed: bytes
    """The rows, compressed, since a runner may hold all the chunks of a folder at once."""
    exact: int
    """How many of the last columns are paths from the listing."""

    def parse(self, options: Options) -> Iterator[Batch]:
        manifest, batch = self.manifest, Batch()
        maker = RowMaker(manifest, self.columns, options)
        for place, listed in enumerate(pickle.loads(isal_zlib.decompress(self.listed))):
            origin = Origin(manifest.path, None, (manifest.number, self.number, place))
            maker.add(batch, _cells_of(listed, self.exact), origin)
        yield batch


def _cells_of(listed: _Listed, exact: int) -> list[Cell]:
    path, label, split, folder, *more = listed
    name = paths.name(path or "")
    if exact:
        more[-exact:] = [cell and ExactPath(cell) for cell in more[-exact:]]
    return [ExactPath(path), label, split, name, name.rpartition(".")[0] or name, folder, *more]


class _Table(NamedTuple):
    form: str
    rows: Callable[[ImageUsage], Iterator[_Listed]]
    more_columns: tuple[str, ...] = ()
    has_splits: bool = False
    has_labels: bool = False
    has_masks: bool = False
    notes: Callable[[ImageUsage], ManifestNotes] = lambda _: ManifestNotes()
    companions: int = 0


def read(listing: FolderListing, classifier: FileClassifier) -> LayoutMatch:
    options = listing.options
    claims: dict[str, str] = {}
    layout = options.tables.layout
    if folders := _named_folders(listing):
        table, ambiguities = _with_companions(listing, folders, claims), list[Ambiguity]()
    elif layout:
        table, ambiguities = _by_layout(listing, layout), list[Ambiguity]()
    elif masks_of(listing).files and not options.tables.mask_template:
        table, ambiguities = _with_masks(listing, masks_of(listing), claims)
    else:
        table, ambiguities = _by_classes(listing)
    is_given = options.tables.join or options.tables.label_pattern or _has_templates(options)
    has_labels = table.has_labels or table.has_masks or bool(is_given)
    has_labels |= options.columns.label_column is not None or not listing.root.images_below
    if not ambiguities and _has_templates(options) and options.kinds.image_columns:
        files = _templated_files(listing, table)[1]
        claims |= {path: role for path, role in files.items() if not listing.index.at(path)}
    chunks = functools.partial(_chunks, listing, table)
    return LayoutMatch(table.form, claims, chunks, ambiguities, has_labels, takes_every_image=True)


def _by_layout(listing: FolderListing, layout: LayoutPattern) -> _Table:
    own = ("label", "split", "folder")
    more = tuple(name for name in layout.columns if name not in own)
    # A template needs "training" as the folder spells it, where the split is called train.
    has_own_split = "split" in layout.columns and _has_templates(listing.options)

    def rows(usage: ImageUsage) -> Iterator[_Listed]:
        usage.take_the_rest(PASSED_OVER)
        first, count = None, 0
        for folder, name in listing.root.images_in_order():
            relative = "/".join([*folder.parts, name])
            first = first or relative
            if found := layout.pattern.fullmatch(normal(relative)):
                usage.take_path(path := folder.file(name))
                count, cells = count + 1, found.groupdict()
                split = cells.get("split") and short_name(cells["split"])
                written = [cells["split"]] if has_own_split else []
                place = cells.get("folder", folder.name)
                yield (
                    path,
                    cells.get("label"),
                    split,
                    place,
                    *(cells[column] for column in more),
                    *written,
                )
        if first and not count:
            raise listing.manifest.error(
                None,
                f"--layout {quoted(layout.text)} matches no image. For example, one image's path "
                f"is {quoted(first)}.",
            )

    has_labels = any(name not in ("split", "id") for name in layout.columns)
    columns = (*more, _WRITTEN_SPLIT) if has_own_split else more
    return _Table("the paths of --layout", rows, columns, "split" in layout.columns, has_labels)


def _named_folders(listing: FolderListing) -> list[str]:
    """The folders that --image-columns names, unless it names the columns of a joined table."""
    options = listing.options
    wanted = [image.column for image in options.kinds.image_columns if not image.is_template]
    joined = {folded(name) for table in listing.manifest.joined for name in table.names}
    are_folders = all(
        folded(name) not in joined and name in listing.index.folder_names for name in wanted
    )
    if not wanted or (options.tables.join and not are_folders):
        return []
    mask = options.kinds.mask_column
    return list(dict.fromkeys([*wanted, *([mask] if mask and mask != "none" else [])]))


def _with_companions(listing: FolderListing, folders: list[str], claims: dict[str, str]) -> _Table:
    """A table with a column for each folder of companions. Images elsewhere are the main ones."""
    layout, companions = (
        listing.options.tables.layout,
        [Companion(listing, name) for name in folders],
    )
    taken = {folder for companion in companions for folder in companion.folders}
    claims |= {
        file: IMAGE
        for companion in companions
        for file in companion.files
        if not listing.index.at(file)
    }
    places: set[tuple[str | None, str]] = set()

    def plain_rows(usage: ImageUsage) -> Iterator[_Listed]:
        for folder, name in listing.root.images_in_order():
            if folder not in taken:
                usage.take_path(folder.file(name))
                split = None if listing.manifest.split else folder.split_of(name)
                places.add((split, folder.name))
                yield folder.file(name), None, split, folder.name

    table = _by_layout(listing, layout) if layout else _Table("", plain_rows, has_splits=True)

    @functools.lru_cache(64)
    def beside(folder: Folder) -> list[dict[str, list[str]]]:
        return [companion.beside(folder) for companion in companions]

    def rows(usage: ImageUsage) -> Iterator[_Listed]:
        unpaired = {file for companion in companions for file in companion.files}
        owners: dict[str, str] = {}
        for row in table.rows(usage):
            path = row[0] or ""
            if (folder := listing.folder_at(paths.parent(path))) is None or folder in taken:
                continue
            files = [found.get(paths.name(path), []) for found in beside(folder)]
            for own in filter(None, files):
                if own[1:] or owners.setdefault(own[0], path) != path:
                    rivals = (path, *own[:2]) if own[1:] else (own[0], owners[own[0]], path)
                    one, first, second = map(listing.relative, rivals)
                    why = (
                        f"{one} may belong to {first} or {second}. Ignore one of them with "
                        "--ignore-files."
                    )
                    raise listing.manifest.error(None, why)
                usage.take_path(own[0])
                unpaired.discard(own[0])
            yield *row, *(own[0] if own else None for own in files)
        if unpaired:
            example = listing.relative(min(unpaired))
            raise listing.manifest.error(
                None,
                f"{counted(len(unpaired), 'file[s] [goes|go]')} with no image, such as {example}. "
                "The files of a pair must have the same name apart from the extension, and paths "
                "that differ in one folder. List other kinds of pair in a table, or ignore these "
                "files with --ignore-files.",
            )

    def notes(_: ImageUsage) -> ManifestNotes:
        by_split = Counter(split for split, _ in places)
        if max(by_split.values(), default=0) < 2 or listing.options.columns.label_column:
            return ManifestNotes()
        message = (
            f"{listing.root.path}: the images are in several folders. If the folders are classes, "
            "give --label-column folder. If not, give --label-column none."
        )
        examples = sorted({name for _, name in places})[:FINDING_EXAMPLES]
        return ManifestNotes(findings=[Finding("unused_data", message, len(places), examples)])

    form, columns = "images and the folders that mirror them", (*table.more_columns, *folders)
    return _Table(form, rows, columns, table.has_splits, True, False, notes, len(folders))


def _by_classes(listing: FolderListing) -> tuple[_Table, list[Ambiguity]]:
    options, masks = listing.options, masks_of(listing)
    tree = ClassTree(listing, masks.holds_photos)
    keeps_splits = not listing.manifest.split

    def rows(usage: ImageUsage) -> Iterator[_Listed]:
        usage.take_the_rest(IMAGE)
        for top, label in tree.places:
            images = top.images_in_order() if label else zip(itertools.repeat(top), top.images)
            for folder, name in images:
                split = folder.split_of(name) if keeps_splits else None
                yield f"{folder.path}/{name}", label, split, label or folder.name

    is_given = options.tables.join or options.tables.label_pattern or options.columns.label_column
    ambiguities = tree.split_ambiguities + ([] if is_given else tree.label_ambiguities)
    if not options.tables.mask_template:
        ambiguities = [*image_doubts.on_companions(listing, tree), *masks.ambiguities, *ambiguities]
    has_splits = keeps_splits and any(
        folder.split or folder.has_splits_in_names for folder in listing.folders()
    )
    form = "classes" if tree.labels else "images"
    form = f"folders of splits and {form}" if has_splits else f"folders of {form}"

    def notes(_: ImageUsage) -> ManifestNotes:
        if is_given:
            return ManifestNotes()
        if tree.is_labelled:
            return image_doubts.on_loose_images(listing, tree)
        return image_doubts.on_labels_in_names(listing)

    return _Table(form, rows, (), has_splits, tree.is_labelled, notes=notes), ambiguities


def _with_masks(
    listing: FolderListing, masks: Masks, claims: dict[str, str]
) -> tuple[_Table, list[Ambiguity]]:
    tree = ClassTree(listing, masks.holds_photos)
    lie_beside = any(paths.parent(photo) == mask.folder.path for photo, mask in masks.of.items())
    is_unmasked = not masks.of and not any(
        relation.companion.folders for relation in masks.relations
    )
    labels = tree.plain_labels() if lie_beside or is_unmasked or tree.sorts_images() else {}
    if all(folder.images_below <= 2 for folder in labels) and any(
        relation.photo.prefix for relation in masks.relations
    ):
        labels = {}
    masked = {paths.parent(photo) for photo in masks.of}
    listed = class_lists.for_masks(listing)
    claims |= listed.claims | dict.fromkeys(masks.companions(), PASSED_OVER)
    lacking: list[str] = []

    def is_read(folder: Folder) -> bool:
        """Whether a folder's images are rows. One with no masks must be a split or a class."""
        if folder.path in masked or not masked:
            return True
        parent = listing.folder_at(paths.parent(folder.path))
        is_beside_photos = parent and any(
            sibling.path in masked and names.holds_images(sibling.name)
            for sibling in parent.folders
        )
        return bool(folder.split or folder in labels) and not is_beside_photos

    def rows(usage: ImageUsage) -> Iterator[_Listed]:
        lacking.clear()
        read = {holder for holder in listing.folders() if holder.images and is_read(holder)}
        for folder, name in listing.root.images_in_order():
            if folder in read and (path := folder.file(name)) not in masks.files:
                usage.take_path(path)
                mask = masks.of.get(path)
                if masks.of and not mask and (folder.path in masked or not folder.split):
                    lacking.append(path)
                split = None if listing.manifest.split else folder.split_of(name)
                yield path, labels.get(folder), split, folder.name, mask and mask.path

    def notes(usage: ImageUsage) -> ManifestNotes:
        found = masks.account(usage)
        found.merge(listed.notes)
        found.unused_columns |= {"polygons"} if PASSED_OVER in claims.values() else set()
        if lacking:
            message = f"{listing.root.path}: some images have no mask of the same name."
            examples = list(map(listing.relative, lacking[:FINDING_EXAMPLES]))
            found.findings.append(Finding("unused_data", message, len(lacking), examples))
        return found

    ambiguities = [
        *image_doubts.on_companions(listing, tree),
        *masks.ambiguities,
        *tree.split_ambiguities,
    ]
    return _Table("images and their masks", rows, ("mask",), True, False, True, notes), ambiguities


def _chunks(listing: FolderListing, table: _Table, usage: ImageUsage) -> Iterator[Chunk]:
    manifest, columns, _, notes = _choose_columns(listing, table)
    rows = table.rows(usage)
    if _has_templates(listing.options):
        # The files that a template names are no samples.
        base, files = _templated_files(listing, table)
        listed_rows = [row for row in rows if row[0] not in files]
        for path, role in files.items():
            usage.take_path(path, role)
        manifest, rows = manifest._replace(base=base), iter(listed_rows)
    yield Batch([], notes)
    for number in itertools.count():
        if not (some := list(itertools.islice(rows, _IMAGES_IN_A_CHUNK))):
            break
        listed = isal_zlib.compress(pickle.dumps(some), 1)
        exact = table.companions or (1 if table.has_masks else 0)
        yield ImagesChunk(manifest, columns, number, listed, exact)
    yield Batch([], table.notes(usage))


def _choose_columns(
    listing: FolderListing, table: _Table
) -> tuple[Manifest, ColumnMap, ColumnMap, ManifestNotes]:
    """The manifest, the columns read of each row, the columns after any join, and the notes."""
    manifest, options = listing.manifest, listing.options
    # A column of --layout takes the place of ours of the same name.
    own = ["" if name in table.more_columns else name for name in _OWN_COLUMNS]
    if manifest.joined:
        # A joined table's own label and split come first.
        own[1] = "folder label"
        own[2] = "split" if table.has_splits or manifest.split else "no split"
    if table.has_masks and options.kinds.mask_column != "none":
        kinds = dataclasses.replace(options.kinds, mask_column="mask")
        options = dataclasses.replace(options, kinds=kinds)
    listed = [*own, *table.more_columns]
    manifest = manifest._replace(made_up_columns=len(listed), label_column=1)
    if {"class", "category"} & set(table.more_columns) and not manifest.joined:
        listed[1] = ""
    chooser = ColumnChooser(manifest, options, ColumnMap(listed, True), [["a.jpg"]])
    columns = chooser.choose(table.form)
    if _WRITTEN_SPLIT in listed:
        split, written = _OWN_COLUMNS.index("split"), listed.index(_WRITTEN_SPLIT)
        for template in (columns.mask_template, *columns.array_templates.values()):
            template[:] = [
                segment._replace(column=written) if segment.column == split else segment
                for segment in template
            ]
    joined = chooser.notes.joins.get((manifest.path, manifest.number))
    return manifest, columns, joined.columns if joined else columns, chooser.notes


def _has_templates(options: Options) -> bool:
    of_images = any(image.is_template for image in options.kinds.image_columns)
    return bool(options.tables.mask_template) or of_images


def _templated_files(listing: FolderListing, table: _Table) -> tuple[str | None, dict[str, str]]:
    """Where the templates start, which may be above the folder, and each file's role."""
    _, columns, meaning, _ = _choose_columns(listing, table)
    if columns.awaits_join:
        return None, {}
    templates = [(template, IMAGE) for template in meaning.array_templates.values()]
    templates += [(meaning.mask_template, MASK)] if meaning.mask_template else []
    records = [_cells_of(row, 0) for row in table.rows(ImageUsage(listing))]
    texts = {
        fill(template, record, None): role for template, role in templates for record in records
    }
    root, image_root = listing.root.path, listing.options.columns.image_root
    others = set(listing.files())
    best: tuple[str | None, dict[str, str]] = (None, {})
    bases = [image_root] if image_root else [root, paths.parent(root)]
    for base in bases:
        files = {resolve_path(text, base): role for text, role in texts.items()}
        found = {
            path: role for path, role in files.items() if path in others or listing.index.at(path)
        }
        if len(found) > len(best[1]):
            best = (base, found)
    return best
