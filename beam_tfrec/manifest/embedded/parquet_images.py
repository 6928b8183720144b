"""Parquet with embedded images, as Hugging Face writes it. A row's line is its number, from 1."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from beam_tfrec import storage
from beam_tfrec.errors import quoted
from beam_tfrec.manifest.cells import Cell, folded, is_image_name
from beam_tfrec.manifest.chunks import CHUNK_ROWS, Batch, Chunk, Manifest
from beam_tfrec.manifest.embedded import as_table, class_ids
from beam_tfrec.manifest.embedded.parquet_files import (
    ImageCell,
    ParquetImageColumn,
    class_names,
    image_columns,
    nested_class_names,
    open_parquet,
)
from beam_tfrec.manifest.embedded.values import EmbeddedCell, EmbeddedViews, entries_of
from beam_tfrec.manifest.opened import OpenManifest
from beam_tfrec.manifest.paths import resolve_path
from beam_tfrec.manifest.tables.columns.chooser import ColumnChooser
from beam_tfrec.manifest.tables.columns.roles import USUAL_NAMES, ColumnMap
from beam_tfrec.manifest.tables.formats import parquet
from beam_tfrec.manifest.tables.rows import RowMaker
from beam_tfrec.options import Options
from beam_tfrec.storage import paths

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

_CHUNK_BYTES = 64 << 20
_SAMPLED_ROWS = 200
_ROLES_FOR_IMAGES = {"path", "mask", "view"}


class RowGroups(NamedTuple):
    """A chunk of a Parquet file with embedded images: some consecutive row groups."""

    manifest: Manifest
    columns: ColumnMap
    groups: tuple[int, ...]
    line: int
    images: list[int]
    classes: dict[int, list[str]]
    """The class names of each label column, by the column's index."""

    def parse(self, options: Options) -> Iterator[Batch]:
        names, used, line = self.columns.names, self.columns.used(), self.line
        needed = self.columns.in_file([*used, *self.columns.unstored]) - {*self.images}
        wanted = [names[index] for index in sorted(needed)]
        images = {index: self._images(names[index]) for index in self.images if index in used}
        maker = RowMaker(
            self.manifest, self.columns, class_ids.for_names(options) if self.classes else options
        )
        with open_parquet(self.manifest) as file:
            for table in file.iter_batches(CHUNK_ROWS, self.groups, wanted, use_threads=False):
                records = parquet.records_of(table, names)
                for number, record in enumerate(records, line):
                    for index, cells in images.items():
                        record[index] = next(cells)
                    for index, classes in self.classes.items():
                        record[index] = class_ids.named(
                            record[index], classes, self.manifest, number, options
                        )
                yield maker.batch(enumerate(records, line))
                line += table.num_rows

    def _images(self, name: str) -> Iterator[Cell]:
        column = ParquetImageColumn(self.manifest.path, self.groups, name)
        return (_as_cell(entry, column) for entry in entries_of(column, ImageCell))


def _as_cell(entry: ImageCell, column: ParquetImageColumn) -> Cell:
    if entry.views is not None:
        return EmbeddedViews(_as_cell(view, column) for view in entry.views)
    value = entry.value
    return EmbeddedCell.of(value.ref(column.path, container=column)) if value else entry.path


def recognises(opened: OpenManifest) -> bool:
    """Whether the file is Parquet with embedded images.

    A file that also lists image files which exist is read for those, unless an option says
    otherwise.
    """
    if not parquet.recognises(opened) or opened.manifest.is_joined:
        return False
    with open_parquet(opened.manifest) as file:
        if not (images := image_columns(file)):
            return False
        named = [
            opened.options.kinds.mask_column,
            *(opened.options.columns.path_column or "").split(","),
        ]
        is_asked_for = {folded(name) for name in named if name} & set(map(folded, images))
        return bool(is_asked_for) or not _lists_files(_sample(file, images), opened)


def is_hugging_faces(manifest: Manifest) -> bool:
    """Whether a file has Hugging Face's metadata, or its structs of bytes and a path."""
    with open_parquet(manifest) as file:
        schema = file.schema_arrow
        has_structs = any("struct<bytes" in str(kind) for kind in schema.types)
        return has_structs or b"huggingface" in (schema.metadata or {})


def _lists_files(sample: list[list[Cell]], opened: OpenManifest) -> bool:
    columns = opened.options.columns
    base = columns.image_root or paths.parent(opened.manifest.path)
    texts = [
        cell for row in sample[:1] for cell in row if isinstance(cell, str) and is_image_name(cell)
    ]
    listed = [resolve_path(text, base) for text in texts if not paths.scheme(text)]
    return bool(columns.path_column or columns.path_template) or any(map(storage.stat, listed))


def _sample(file: "ParquetFile", images: list[str]) -> list[list[Cell]]:
    """The first rows, without the images, which an unchanged file is not read for."""
    names = file.schema_arrow.names
    others = [name for name in names if name not in images]
    first = next(file.iter_batches(_SAMPLED_ROWS, None, others, use_threads=False), None)
    return [] if first is None else parquet.records_of(first, names)


def scan(opened: OpenManifest) -> Iterator[Chunk]:
    manifest = opened.manifest
    with open_parquet(manifest) as file:
        names, images = list(file.schema_arrow.names), image_columns(file)
        options = as_table.with_columns(opened.options, path_column=_the_image(images, opened))
        chooser = ColumnChooser(manifest, options, ColumnMap(names, True), _sample(file, images))
        columns, notes = chooser.choose("Parquet with images"), chooser.notes
        # With a join, what the columns mean is kept apart from what is read.
        meaning = (
            notes.joins[manifest.path, manifest.number].columns if columns.awaits_join else columns
        )
        indexes = list(map(names.index, images))
        _refuse_other_uses(manifest, meaning, indexes)
        as_table.account_for_images(manifest, images, options, notes)
        columns.unstored = parquet.without_bytes(columns.unstored, file)
        listed = class_names(manifest, file)
        classes = {
            i: listed[names[i]] for i in meaning.labels if i < len(names) and names[i] in listed
        }
        notes.class_names = class_ids.listed(next(iter(classes.values()), []), options)
        if meaning.objects and meaning.objects.is_nested and not options.labels.classes:
            notes.categories = dict(
                enumerate(nested_class_names(file, names[meaning.objects.box[0]]))
            )
        yield Batch([], notes)
        line = 1
        for groups in _in_chunks(file):
            yield RowGroups(manifest, columns, groups, line, indexes, classes)
            line += sum(file.metadata.row_group(group).num_rows for group in groups)


def _the_image(images: list[str], opened: OpenManifest) -> str | None:
    options = opened.options
    free = [name for name in images if folded(name) != folded(options.kinds.mask_column or "")]
    likely = [name for name in free if folded(name) in USUAL_NAMES["path"]] or free
    if len(likely) > 1 and not options.columns.path_column:
        raise opened.manifest.error(
            None,
            f"{', '.join(map(quoted, likely))} all hold images. Choose one with --path-column, "
            "and any mask with --mask-column.",
        )
    return next(iter(likely), None)


def _refuse_other_uses(manifest: Manifest, columns: ColumnMap, images: list[int]) -> None:
    for index, role in columns.roles():
        if index in images and role not in _ROLES_FOR_IMAGES and role not in columns.arrays:
            raise manifest.error(
                None,
                f"{quoted(columns.names[index])} holds images, so it cannot be the {role}. If the "
                "images are masks, name the column with --mask-column.",
            )


def _in_chunks(file: "ParquetFile") -> Iterator[tuple[int, ...]]:
    """Yields the row groups of each chunk.

    Hugging Face's row groups have a hundred images, which is too few for a staging file of their
    own.
    """
    sizes = (file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
    starts = zip(range(file.num_row_groups), itertools.accumulate(sizes, initial=0), strict=False)
    for _, together in itertools.groupby(starts, lambda start: start[1] // _CHUNK_BYTES):
        yield tuple(group for group, _ in together)
