"""The images and annotations of a COCO file, from its stream to rows."""

import math
import pickle
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from isal import isal_zlib

from beam_tfrec.images import outlines
from beam_tfrec.limits import MAX_KEYPOINTS
from beam_tfrec.manifest.cells import Cell, as_whole
from beam_tfrec.manifest.objects import rules
from beam_tfrec.manifest.objects.image_columns import Fields, ImageColumns
from beam_tfrec.manifest.objects.image_files import ImageFile
from beam_tfrec.manifest.objects.rules import Remarks
from beam_tfrec.manifest.parts import Batch, Manifest
from beam_tfrec.model import Annotation, Annotations, Inputs, Outline, Ref, Rejection, Row
from beam_tfrec.model.annotations import fill_of
from beam_tfrec.options import Options


class Listed(msgspec.Struct, array_like=True, gc=False):
    """An annotation, as far as it can be read before the categories are known."""

    line: int
    id: str
    category: str
    is_crowd: int
    box: tuple[float, ...] = ()
    outlines: tuple[Outline, ...] = ()
    keypoints: tuple[float, ...] = ()
    fault: str = ""
    """What is wrong with an outline or keypoints that are to be stored."""
    has_unstored_outline: bool = False
    has_unstored_keypoints: bool = False
    area: float = 0


class Image(msgspec.Struct, array_like=True, gc=False):
    """One image of a COCO file, with its annotations still encoded."""

    line: int
    position: int
    id: str
    file_name: bytes
    """The name as bytes, since JSON can spell a name that is not valid text."""
    height: int
    width: int
    listed: list[msgspec.Raw]
    fields: bytes = b""
    """The image's other fields, pickled. Only those that an option names are kept."""


class CocoPart(NamedTuple):
    """A chunk of a COCO file: some of its images, with their annotations and their files."""

    manifest: Manifest
    categories: dict[int, str]
    images: bytes
    """The images, compressed, since a runner may hold all the chunks of a file at once."""
    files: bytes
    field_names: frozenset[str]
    """The names of all the fields that any image of the file has."""

    @classmethod
    def of(
        cls,
        manifest: Manifest,
        categories: dict[int, str],
        found: list[tuple[ImageFile, Image]],
        field_names: frozenset[str],
    ) -> "CocoPart":
        images = msgspec.msgpack.encode([image for _, image in found])
        files = pickle.dumps([file for file, _ in found])
        images, files = isal_zlib.compress(images, 1), isal_zlib.compress(files, 1)
        return cls(manifest, categories, images, files, field_names)

    def parse(self, options: Options) -> Iterator[Batch]:
        batch = Batch()
        remarks = Remarks(batch.notes)
        images = msgspec.msgpack.decode(isal_zlib.decompress(self.images), type=list[Image])
        files = pickle.loads(isal_zlib.decompress(self.files))
        batch.rows = [self._row(*pair, remarks) for pair in zip(files, images, strict=True)]
        remarks.finish()
        fields: list[Fields] = [
            pickle.loads(image.fields) if image.fields else {} for image in images
        ]
        ImageColumns(self.manifest, options).add_to(batch, fields, self.field_names)
        yield batch

    def _row(self, file: ImageFile, image: Image, remarks: Remarks) -> Row:
        manifest, (path, key, split) = self.manifest, file
        found = Annotations(image.id, image.height, image.width, [])
        origin = manifest.origin(image.line, image.position)
        row = Row(key, split, None, Inputs((Ref(path),), annotations=found), origin)
        for entry in (msgspec.msgpack.decode(raw, type=Listed) for raw in image.listed):
            place, what = f"{manifest.path}:{entry.line}", f"annotation {entry.id} of {key}"
            if entry.has_unstored_outline:
                remarks.unstored("segmentation", rules.OUTLINES_UNSTORED, key)
            if entry.has_unstored_keypoints:
                remarks.unstored("keypoints", rules.KEYPOINTS_UNSTORED, key)
            category = as_whole(entry.category)
            if entry.fault:
                origin.line, row.rejection = (
                    entry.line,
                    Rejection("bad_annotation", f"annotation {entry.id}: {entry.fault}."),
                )
            elif category is None or category not in self.categories:
                why = f"its category {entry.category} is not among the categories"
                remarks.leave_out(found, place, what, why)
            elif not entry.box:
                remarks.leave_out(found, place, what, "its bbox is not four numbers")
            else:
                left, top, width, height = entry.box
                name = self.categories[category]
                new = Annotation(
                    left,
                    top,
                    width,
                    height,
                    category,
                    name,
                    entry.is_crowd,
                    0,
                    entry.outlines,
                    entry.keypoints,
                    fill=fill_of(entry.area, width * height),
                )
                remarks.add(found, new, place, what)
        return row


def packed(line: int, item: dict[str, Cell], options: Options) -> msgspec.Raw:
    """Encodes an annotation, in a fraction of the memory that its Python objects would take."""
    is_crowd = int(str(item.get("iscrowd")).lower() in ("1", "true"))
    listed = Listed(line, plain(item.get("id")), plain(item.get("category_id")), is_crowd)
    box = _floats(item.get("bbox")) or ()
    listed.box = box if len(box) == 4 else ()
    (listed.area,) = _floats([item.get("area")]) or (0,)
    shapes, points = item.get("segmentation"), item.get("keypoints")
    try:
        if shapes and (options.objects.needs_outlines or options.cuts.tile or not item.get("bbox")):
            _add_outlines(listed, shapes, lacks_box=not item.get("bbox"))
        if points and "keypoints" in options.objects.stored:
            listed.keypoints = _keypoints(points)
    except ValueError as fault:
        listed.fault = str(fault)
    listed.has_unstored_outline = (
        bool(shapes) and shapes != [[]] and not options.objects.needs_outlines
    )
    listed.has_unstored_keypoints = bool(points) and "keypoints" not in options.objects.stored
    return msgspec.Raw(msgspec.msgpack.encode(listed))


def plain(cell: Cell) -> str:
    return str(cell).encode(errors="backslashreplace").decode()


def _floats(cell: Cell) -> tuple[float, ...] | None:
    if not isinstance(cell, list) or not all(isinstance(value, str) for value in cell):
        return None
    try:
        return tuple(map(float, cell))  # type: ignore[arg-type]
    except ValueError:
        return None


def _add_outlines(listed: Listed, shapes: Cell, lacks_box: bool) -> None:
    """Sets an annotation's outlines, and its box if it has none.

    Exporters use run lengths for any object, so the JSON's type decides, and not `iscrowd`.
    """
    if isinstance(shapes, dict):
        listed.outlines = (_runs(shapes),)
        listed.box = (0, 0, 0, 0) if lacks_box else listed.box
        return
    is_nested = isinstance(shapes, list) and isinstance(shapes[0], list)
    polygons = []
    each_shape = shapes if isinstance(shapes, list) and is_nested else [shapes]
    for shape in each_shape:
        if (corners := _floats(shape)) is None:
            raise ValueError("its segmentation is neither polygons nor run lengths")
        # Fewer than three corners enclose nothing.
        if len(corners) > 4:
            polygons.append(corners)
    listed.outlines = tuple(map(outlines.polygon, polygons))
    if lacks_box and polygons:
        box = rules.around([number for corners in polygons for number in corners], "")
        listed.box = (box.left, box.top, box.width, box.height)


def _runs(shapes: dict[str, Cell]) -> Outline:
    size, counts = _whole_numbers(shapes.get("size")), shapes.get("counts")
    known = plain(counts) if isinstance(counts, str) else _whole_numbers(counts)
    if len(size) != 2 or not known:
        raise ValueError('its run lengths need "counts", and a "size" of height and width')
    return outlines.coco_runs(known, *size)


def _whole_numbers(cell: Cell) -> list[int]:
    numbers = _floats(cell) or ()
    return (
        list(map(int, numbers))
        if all(number.is_integer() and 0 <= number < 2**40 for number in numbers)
        else []
    )


def _keypoints(points: Cell) -> tuple[float, ...]:
    numbers = _floats(points)
    if (
        not numbers
        or len(numbers) % 3
        or not math.isfinite(sum(numbers))
        or {*numbers[2::3]} - {0, 1, 2}
    ):
        raise ValueError("its keypoints are not x, y and a visibility of 0, 1 or 2 for each")
    if len(numbers) > 3 * MAX_KEYPOINTS:
        raise ValueError(f"it has more keypoints than the limit of {MAX_KEYPOINTS:,}")
    return numbers
