"""LabelMe: a JSON file for each image, given as a folder or one by one."""

import base64
import glob
import json
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from beam_tfrec import storage
from beam_tfrec.errors import Reject, quoted
from beam_tfrec.images import outlines
from beam_tfrec.images.formats import decode
from beam_tfrec.manifest.cells import normal
from beam_tfrec.manifest.chunks import Batch, Chunk, Manifest, ManifestNotes
from beam_tfrec.manifest.objects import rules
from beam_tfrec.manifest.objects.image_columns import Fields, flattened
from beam_tfrec.manifest.objects.rules import Damaged, Remarks
from beam_tfrec.manifest.objects.sidecars import Sidecar, chunks_of, find_image, image_folders_near
from beam_tfrec.manifest.opened import OpenManifest
from beam_tfrec.manifest.paths import resolve_path
from beam_tfrec.manifest.tables.formats.parquet import as_cell
from beam_tfrec.model import Annotations, Outline, Ref, Row
from beam_tfrec.options import Options
from beam_tfrec.storage import paths

_SHAPES = re.compile(rb'"shapes"\s*:\s*\[\s*(?:[{\]]|$)|"imageData"\s*:\s*"[\w+/]{1000}')
_OWN_KEY = re.compile(
    rb'\s*\{\s*"(?:version|flags|shapes|image(?:Path|Data|Height|Width)|\w+Color)"'
    rb'|\s*\{.*?"shape_type"\s*:',
    re.DOTALL,
)
_OWN = re.compile(r"version|flags|shapes|image(?:Path|Data|Height|Width)|\w+Color")
_LINES_AND_POINTS = ("point", "points", "line", "linestrip")
_FEWEST_POINTS = {"polygon": 3, "rectangle": 2, "circle": 2, "mask": 2}
_FEWEST_POINTS |= dict.fromkeys(("oriented_rectangle", "rotation"), 4)
_CORNERS_OF_A_CIRCLE = 64
# LabelMe's own converters paint these into a class mask, and make no object of them.
_REGIONS = {"__ignore__": "ignore", "_background_": "background"}


class _Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None
    mask: str | None = None
    flags: dict[str, object] | None = None

    @property
    def kind(self) -> str:
        return (self.shape_type or "polygon").strip().lower()


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_data: str | None = None
    image_height: int | None = None
    image_width: int | None = None
    flags: dict[str, object] | None = None


class LabelMeReader(NamedTuple):
    """Reads the objects of one image from its LabelMe file."""

    manifest: Manifest
    image_folders: list[str]

    def nothing(self) -> Annotations:
        return Annotations("", 0, 0, [])

    def read(self, text: str, row: Row, remarks: Remarks, options: Options) -> Fields:
        path, (file, fields) = str(row.origin.manifest), _parse(text)
        prefixes = options.tables.replace_prefix
        image = resolve_path(file.image_path or "", paths.parent(path), prefixes)
        if not (file.image_path and storage.stat(image)):
            folders = self.image_folders or [paths.parent(path)]
            image = row.path or find_image(path, file.image_path or "", folders)
        row.key = rules.image_key(image, self.manifest)
        # LabelMe itself shows the copy inside the file, so that is what was annotated.
        row.inputs.images = (Ref(path, "labelme") if file.image_data else Ref(image),)
        found = Annotations("", file.image_height or 0, file.image_width or 0, [])
        row.inputs.annotations = found
        all_flags = (file.flags, *(shape.flags for shape in file.shapes))
        if any(any(flags.values()) for flags in all_flags if flags):
            remarks.unstored("flags", "Some LabelMe files have flags, which are left out.", row.key)
        for shapes in _instances(file.shapes, row.key, remarks):
            corners = [number for shape in shapes for number in _corners(shape)]
            new = rules.around(corners, normal(shapes[0].label.strip()))
            if new.name in _REGIONS:
                if "semantic" not in options.objects.stored:
                    remarks.notes.unused_columns.add(new.name)
                    continue
                new.paints = _REGIONS[new.name]
            is_shaped = any(shape.kind != "rectangle" for shape in shapes)
            if options.objects.needs_outlines or (is_shaped and options.cuts.tile):
                new.outlines = tuple(_outline(shape, found, options) for shape in shapes)
            if is_shaped and not options.objects.needs_outlines:
                remarks.unstored("outlines", rules.OUTLINES_UNSTORED, row.key)
            remarks.add(found, new, path)
        return fields


def recognises(opened: OpenManifest) -> bool:
    manifest = opened.manifest
    if not manifest.path.lower().endswith(".json"):
        return False
    if not opened.first_bytes and not manifest.is_alone:
        # One of many files that was left empty must become a reject.
        others = storage.expand(paths.join(glob.escape(paths.parent(manifest.path)), "*.json"))
        return any(is_ours(storage.read_range(other, 0, 1 << 16)) for other in others[:8])
    return is_ours(opened.first_text.encode(errors="replace"))


def scan(opened: OpenManifest) -> Iterator[Chunk]:
    manifest, options = opened.manifest, opened.options
    rules.check_options(manifest, options, "LabelMe")
    root = options.columns.image_root
    reader = LabelMeReader(manifest, [root] if root else image_folders_near(manifest.path))
    yield Batch([], ManifestNotes(detected=[f"{paths.parent(manifest.path)}: LabelMe files"]))
    yield from chunks_of(manifest, reader, [Sidecar(manifest.path, None, manifest.split)])


def is_ours(start: bytes) -> bool:
    return bool(_OWN_KEY.match(start.lstrip(b"\xef\xbb\xbf\xff\xfe")) and _SHAPES.search(start))


def _parse(text: str) -> tuple[_File, Fields]:
    try:
        content = json.loads(text)
        file = msgspec.convert(content, _File, strict=False)
        added = {
            name: as_cell(value) for name, value in content.items() if not _OWN.fullmatch(name)
        }
        return file, flattened(added)
    except json.JSONDecodeError as error:
        why = f"this is not valid JSON: {error.msg} at character {error.colno}"
        raise Damaged(error.lineno, why) from None
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        raise Damaged(None, f"this is not as LabelMe writes it: {error}") from None


def _instances(shapes: list[_Shape], key: str, remarks: Remarks) -> list[list[_Shape]]:
    """Groups shapes into objects. Shapes with one label and one group are one object."""
    grouped: dict[object, list[_Shape]] = {}
    for index, shape in enumerate(shapes):
        if shape.kind in _LINES_AND_POINTS:
            message = "LabelMe's points and lines have no area, and are left out."
            remarks.unstored(shape.kind, message, key)
        elif shape.kind not in _FEWEST_POINTS:
            raise Damaged(None, f"shape {index + 1} is of the unknown type {quoted(shape.kind)}")
        elif len(shape.points) < _FEWEST_POINTS[shape.kind] or not shape.label.strip():
            why = "too few points" if shape.label.strip() else "no label"
            raise Damaged(None, f"shape {index + 1}, a {shape.kind}, has {why}")
        elif not np.isfinite(shape.points).all():
            raise Damaged(None, f"shape {index + 1} has a point that is not a number")
        else:
            group = index if shape.group_id is None else (shape.label, shape.group_id)
            grouped.setdefault(group, []).append(shape)
    return list(grouped.values())


def _corners(shape: _Shape) -> list[float]:
    """The corners of a shape as a polygon: x, y, x, y ..."""
    (x, y), (other_x, other_y) = shape.points[:2]
    if shape.kind == "circle":
        radius = math.hypot(other_x - x, other_y - y)
        angles = (math.tau * step / _CORNERS_OF_A_CIRCLE for step in range(_CORNERS_OF_A_CIRCLE))
        return [
            number
            for angle in angles
            for number in (x + radius * math.cos(angle), y + radius * math.sin(angle))
        ]
    if shape.kind == "mask":
        # These are the first and the last pixel of a small picture.
        x, y, other_x, other_y = x // 1, y // 1, other_x // 1 + 1, other_y // 1 + 1
    if len(shape.points) == 2:
        return [x, y, other_x, y, other_x, other_y, x, other_y]
    return [number for point in shape.points for number in point]


def _outline(shape: _Shape, image: Annotations, options: Options) -> Outline:
    limit, corners = options.guards.max_pixels, _corners(shape)
    try:
        if shape.kind != "mask":
            return outlines.polygon(corners)
        if not 0 < image.height * image.width <= limit:
            raise ValueError("a mask needs imageHeight and imageWidth, within --max-pixels")
        patch = decode(base64.b64decode(shape.mask or ""), limit).pixels[:, :, 0]
        left, top = int(corners[0]), int(corners[1])
        patch = patch[max(-top, 0) :, max(-left, 0) :]
        top, left = min(max(top, 0), image.height), min(max(left, 0), image.width)
        patch = patch[: image.height - top, : image.width - left]
        return rules.outline_of_patch(patch > 0, top, left, image)
    except (ValueError, Reject) as fault:
        raise Damaged(None, f"the shape {quoted(shape.label)}: {str(fault).rstrip('.')}") from None
