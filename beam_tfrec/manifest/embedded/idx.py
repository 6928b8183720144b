"""MNIST's IDX files: one of images, and beside it one of labels. A line is an image's number."""

import itertools
import math
import re
import struct
from collections.abc import Iterator
from io import BufferedIOBase
from typing import NamedTuple

from beam_tfrec import storage
from beam_tfrec.limits import MAX_FILE_BYTES
from beam_tfrec.manifest.cells import Cell, Number
from beam_tfrec.manifest.chunks import CHUNK_ROWS, Batch, Chunk, Manifest
from beam_tfrec.manifest.embedded import as_table
from beam_tfrec.manifest.embedded.values import EmbeddedCell, Value, entries_of
from beam_tfrec.manifest.opened import OpenManifest
from beam_tfrec.manifest.tables.columns.chooser import ColumnChooser
from beam_tfrec.manifest.tables.columns.roles import ColumnMap
from beam_tfrec.manifest.tables.rows import RowMaker
from beam_tfrec.manifest.text import open_bytes
from beam_tfrec.model.ref import Put
from beam_tfrec.options import Options
from beam_tfrec.storage import paths

# Two zeros, the type (unsigned bytes), and the number of axes.
_IMAGES, _LABELS = b"\0\0\x08\x03", b"\0\0\x08\x01"

_BEFORE_THE_SPLIT = re.compile(r"(.*?)(?:train|test|t10k|val|images)", re.IGNORECASE)


class IdxFile(NamedTuple):
    """An IDX file of images, as a container whose entries are the images."""

    path: str

    def entries(self, put: Put) -> Iterator[Value]:
        manifest = Manifest(self.path, 0, None, "", True)
        with open_bytes(manifest) as file:
            count, *shape = _sizes(manifest, file, _IMAGES)
            for _ in range(count):
                pixels = _exactly(manifest, file, math.prod(shape))
                yield Value(put(pixels), (*shape, 1), "uint8")
            _expect_end(manifest, file)


class Images(NamedTuple):
    """The one chunk of an IDX file: all of its images, and one byte of label for each."""

    manifest: Manifest
    columns: ColumnMap
    labels: bytes | None

    def parse(self, options: Options) -> Iterator[Batch]:
        file = IdxFile(self.manifest.path)
        records = (
            (line, self._cells(EmbeddedCell.of(value.ref(file.path, container=file)), line))
            for line, value in enumerate(entries_of(file, Value), 1)
        )
        maker = RowMaker(self.manifest, self.columns, options)
        while some := list(itertools.islice(records, CHUNK_ROWS)):
            yield maker.batch(some)

    def _cells(self, image: Cell, line: int) -> list[Cell]:
        return [image, Number(self.labels[line - 1]) if self.labels else None]


def recognises(opened: OpenManifest) -> bool:
    return opened.first_bytes.startswith((_IMAGES, _LABELS))


def holds_labels(opened: OpenManifest) -> bool:
    return opened.first_bytes.startswith(_LABELS)


def dataset_of(path: str, root: str) -> str:
    """What a path says before any split: emnist-digits for emnist-digits-train-images."""
    relative = paths.relative(path, root)
    named = _BEFORE_THE_SPLIT.match(relative)
    return (named[1] if named else relative.rpartition("/")[0]).rstrip("-_./")


def label_files_of(images: str) -> list[str]:
    """The paths that the label file of these images may have, compressed or not."""
    name = re.sub("idx3", "idx1", paths.name(images).replace("images", "labels"))
    plain = name.removesuffix(".gz")
    folders = [paths.parent(images)]
    if "images" in paths.name(folders[0]):
        # Unpacked as Kaggle does it, each file lies in a folder of its own name.
        folders.append(paths.join(paths.parent(folders[0]), plain))
    found = (
        paths.join(folder, spelling)
        for folder in folders
        for spelling in (name, plain, f"{plain}.gz")
    )
    return [path for path in dict.fromkeys(found) if path != images]


def scan(opened: OpenManifest) -> Iterator[Chunk]:
    manifest = opened.manifest
    if holds_labels(opened):
        if manifest.is_alone:
            raise manifest.error(
                None, "this IDX file holds labels. Give the file of images, or its folder."
            )
        return
    count = _sizes(manifest, opened.stream, _IMAGES)[0]
    labels = None
    if file := next(filter(storage.stat, label_files_of(manifest.path)), None):
        if len(labels := _labels_in(manifest._replace(path=file))) != count:
            raise manifest.error(
                None, f"this file has {count:,} images, but {file} has {len(labels):,}."
            )
    elif opened.options.columns.label_column != "none":
        raise manifest.error(
            None,
            'no label file was found beside this file. Its name should be the same, with "labels" '
            'in place of "images". To store the images without labels, give --label-column none.',
        )
    options = as_table.with_columns(opened.options, path_column="image")
    chooser = ColumnChooser(manifest, options, ColumnMap(["image", "label"], True), [])
    columns = chooser.choose("IDX")
    as_table.account_for_images(manifest, (), options, chooser.notes)
    yield Batch([], chooser.notes)
    yield Images(manifest, columns, labels)


def _labels_in(manifest: Manifest) -> bytes:
    with open_bytes(manifest) as file:
        labels = _exactly(manifest, file, _sizes(manifest, file, _LABELS)[0])
        _expect_end(manifest, file)
    return labels


def _sizes(manifest: Manifest, file: BufferedIOBase, magic: bytes) -> tuple[int, ...]:
    if file.read(4) != magic:
        raise manifest.error(None, "this is not an IDX file of one byte for each label.")
    count, *shape = struct.unpack(f">{magic[3]}I", _exactly(manifest, file, 4 * magic[3]))
    if not 0 < math.prod(shape) <= MAX_FILE_BYTES or count > MAX_FILE_BYTES:
        raise manifest.error(
            None, "the sizes in the file's header are damaged. Copy the file again."
        )
    return count, *shape


def _exactly(manifest: Manifest, file: BufferedIOBase, length: int) -> bytes:
    if len(data := file.read(length)) < length:
        raise manifest.error(None, "the file is cut short. Copy or download it again.")
    return data


def _expect_end(manifest: Manifest, file: BufferedIOBase) -> None:
    if file.read(1):
        raise manifest.error(None, "the file is longer than its header says. Copy it again.")
