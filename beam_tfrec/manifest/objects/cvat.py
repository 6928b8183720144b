"""CVAT's own XML for images: one file, with an element for each image and its shapes."""

import itertools
import math
import re
from collections.abc import Iterator

import numpy as np

from beam_tfrec.errors import quoted
from beam_tfrec.manifest import cells
from beam_tfrec.manifest.cells import Cell
from beam_tfrec.manifest.objects import rules
from beam_tfrec.manifest.objects.image_columns import Fields, ImageColumns
from beam_tfrec.manifest.objects.image_files import ImageFiles
from beam_tfrec.manifest.objects.rules import Damaged, Remarks
from beam_tfrec.manifest.objects.xml_tree import Element, children_of_root
from beam_tfrec.manifest.opened import OpenManifest
from beam_tfrec.manifest.parts import Batch, Manifest, ManifestNotes, Part
from beam_tfrec.model import Annotation, Annotations, Inputs, Ref, Rejection, Row
from beam_tfrec.model.splits import split_of_folder
from beam_tfrec.options import Options

_START = re.compile(r"<annotations[\s>].*?<(?:version>1\.|image\s[^>]*\bname\s*=)", re.DOTALL)
_SHAPES = ("box", "polygon", "ellipse", "mask")
_SHAPE = re.compile(f"<(?:{'|'.join(_SHAPES)}) ")
_NUMBERS = ("id", "task_id", "width", "height")
_IMAGES_IN_A_CHUNK = 2_000
_CORNERS_OF_AN_ELLIPSE = 64


def recognises(opened: OpenManifest) -> bool:
    is_named = opened.manifest.path.lower().removesuffix(".gz").endswith(".xml")
    may_be = is_named and (opened.manifest.is_alone or b"annotations" in opened.first_bytes.lower())
    may_be |= is_named and opened.manifest.locator is not None
    return may_be and bool(_START.search(opened.first_text[:1_000_000]))


def scan(opened: OpenManifest) -> Iterator[Part]:
    manifest, options = opened.manifest, opened.options
    rules.check_options(manifest, options, "CVAT")
    notes = ManifestNotes(detected=[f"{manifest.path}: CVAT's XML"])
    start = opened.first_text
    has_shapes = bool(options.objects.annotations or _SHAPE.search(start) or "<tag " not in start)
    images, files = _images(opened, notes), None
    while some := list(itertools.islice(images, _IMAGES_IN_A_CHUNK)):
        if not files:
            sought = [name for image in some[:: len(some) // 2 + 1] for name in _names_of(image)]
            files = ImageFiles(manifest, options, sought, notes)
        batch = Batch()
        remarks = Remarks(batch.notes)
        fields = []
        for image in some:
            if row := _row(manifest, files, image, remarks, options, has_shapes):
                batch.rows.append(row)
                fields.append(_fields_of(image))
        remarks.finish()
        ImageColumns(manifest, options).add_to(batch, fields)
        yield batch
    yield Batch([], notes)


def _images(opened: OpenManifest, notes: ManifestNotes) -> Iterator[Element]:
    manifest = opened.manifest
    try:
        for element in children_of_root(opened.text()):
            if element.tag == "track":
                why = "these are the tracks of a video. Export them as CVAT for images"
                raise Damaged(element.line, why)
            if element.tag == "image":
                yield element
            elif element.tag == "meta":
                labels = [
                    label for label in element.below("label") if label.text_of("type") != "tag"
                ]
                found = (cells.normal(label.text_of("name")) for label in labels)
                notes.class_lists[manifest.number] = list(filter(None, found))
    except Damaged as fault:
        raise manifest.error(fault.line, f"{fault.why}.") from None


def _fields_of(image: Element) -> Fields:
    """An image's fields: its own attributes, and those of its tags."""
    fields: dict[str, Cell] = {}
    for tag in (child for child in image.children if child.tag == "tag"):
        for attribute in tag.children:
            fields[attribute.attributes.get("name", "")] = "".join(attribute.pieces)
    for name, text in image.attributes.items():
        fields[name] = cells.Number(text) if name in _NUMBERS and cells.is_number(text) else text
    return fields


def _names_of(image: Element) -> list[str]:
    """The names to try for an image.

    A name is unique only within its subset, so the subset's folder is tried first.
    """
    name, subset = image.attributes.get("name", ""), image.attributes.get("subset", "")
    return [f"{subset}/{name}", name] if subset else [name]


def _row(
    manifest: Manifest,
    files: ImageFiles,
    image: Element,
    remarks: Remarks,
    options: Options,
    has_shapes: bool,
) -> Row | None:
    if not (file := files.take(files.first_present(_names_of(image)))):
        return None
    subset = image.attributes.get("subset", "")
    height, width = (
        cells.as_whole(image.attributes.get(side, "")) or 0 for side in ("height", "width")
    )
    found = Annotations(image.attributes.get("id", ""), height, width, [])
    split = file.split or rules.own_split(split_of_folder(subset), manifest, options)
    origin = manifest.origin(image.line, cells.as_whole(found.image_id))
    row = Row(
        file.key,
        split,
        None,
        Inputs((Ref(file.path),), annotations=found if has_shapes else None),
        origin,
    )
    tags = [
        cells.normal(child.attributes.get("label", ""))
        for child in image.children
        if child.tag == "tag"
    ]
    row.label = rules.label_among(tags, manifest, image.line, options)
    try:
        shapes = sorted(image.children, key=lambda child: _number(child, "z_order", 0))
        for shape in shapes:
            if shape.tag != "tag":
                attributes = (child for child in shape.children if child.tag == "attribute")
                remarks.notes.unused_columns |= {
                    attribute.attributes.get("name", "") for attribute in attributes
                }
            if shape.tag in _SHAPES and not has_shapes:
                raise manifest.error(shape.line, rules.LATE_OBJECTS)
            if shape.tag not in (*_SHAPES, "tag"):
                rules.refuse_unstorable(manifest, shape.line, shape.tag, remarks, options)
        for group in _groups([shape for shape in shapes if shape.tag in _SHAPES]):
            new = _of_a_group(group, found, options)
            if new.outlines and not options.objects.needs_outlines:
                new.outlines = new.outlines if options.cuts.tile else ()
                remarks.unstored("outlines", rules.OUTLINES_UNSTORED, row.key)
            remarks.add(found, new, f"{manifest.path}:{group[0].line}")
    except Damaged as fault:
        row.origin.line, row.rejection = (
            fault.line or image.line,
            Rejection("bad_annotation", f"{fault.why}."),
        )
    return row


def _groups(shapes: list[Element]) -> list[list[Element]]:
    """Groups shapes into objects, by their label and their group. Group 0 is no group."""
    grouped: dict[object, list[Element]] = {}
    for index, shape in enumerate(shapes):
        group = shape.attributes.get("group_id", "").strip()
        identity = index if group in ("", "0") else (shape.attributes.get("label"), group)
        grouped.setdefault(identity, []).append(shape)
    return list(grouped.values())


def _of_a_group(shapes: list[Element], image: Annotations, options: Options) -> Annotation:
    """The one object that a group of shapes makes.

    As in CVAT's COCO export, a box beside outlines widens the object's box and not its mask.
    """
    fragments = [_object(shape, image, options) for shape in shapes]
    if len(fragments) == 1:
        return fragments[0]
    corners: list[float] = []
    for fragment in fragments:
        corners += [
            fragment.left,
            fragment.top,
            fragment.left + fragment.width,
            fragment.top + fragment.height,
        ]
    whole = rules.around(corners, fragments[0].name)
    outlined = [
        fragment for fragment, shape in zip(fragments, shapes, strict=True) if shape.tag != "box"
    ]
    whole.outlines = tuple(
        outline for fragment in outlined or fragments for outline in fragment.outlines
    )
    return whole


def _object(shape: Element, image: Annotations, options: Options) -> Annotation:
    if not (name := cells.normal(shape.attributes.get("label", "").strip())):
        raise Damaged(shape.line, f"the <{shape.tag}> has no label")
    if shape.tag == "mask":
        return _of_a_mask(shape, name, image, options)
    if shape.tag == "polygon":
        corners = _numbers(shape, "points")
        if len(corners) < 6 or len(corners) % 2:
            raise Damaged(shape.line, "the polygon needs three points or more")
        return rules.outlined(corners, name)
    if shape.tag == "ellipse":
        x, y, across, down = (_number(shape, field) for field in ("cx", "cy", "rx", "ry"))
        angles = [
            math.tau * step / _CORNERS_OF_AN_ELLIPSE for step in range(_CORNERS_OF_AN_ELLIPSE)
        ]
        corners = [
            number
            for angle in angles
            for number in (x + across * math.cos(angle), y + down * math.sin(angle))
        ]
    else:
        left, top, right, bottom = (_number(shape, side) for side in ("xtl", "ytl", "xbr", "ybr"))
        x, y = (left + right) / 2, (top + bottom) / 2
        corners = [left, top, right, top, right, bottom, left, bottom]
    if degrees := _number(shape, "rotation", 0):
        corners = rules.rotated(corners, x, y, degrees)
    is_plain = shape.tag == "box" and not degrees and not options.objects.needs_outlines
    return rules.around(corners, name) if is_plain else rules.outlined(corners, name)


def _of_a_mask(shape: Element, name: str, image: Annotations, options: Options) -> Annotation:
    """The object of a <mask>, whose runs go along the rows of its own box and start with zeros."""
    left, top, width, height = (
        int(_number(shape, field)) for field in ("left", "top", "width", "height")
    )
    runs = list(map(int, _numbers(shape, "rle")))
    is_inside = (
        min(left, top, *runs) >= 0 and left + width <= image.width and top + height <= image.height
    )
    if not is_inside or sum(runs) != width * height or min(width, height) <= 0:
        raise Damaged(shape.line, "the mask's run lengths do not fit its box, or its image")
    if image.height * image.width > options.guards.max_pixels:
        raise Damaged(shape.line, "its image has more pixels than --max-pixels allows")
    patch = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
    outline = rules.outline_of_patch(patch, top, left, image)
    return Annotation(left, top, width, height, None, name, 0, outlines=(outline,))


def _numbers(shape: Element, name: str) -> list[float]:
    words = re.split(r"[\s,;]+", shape.attributes.get(name, "").strip())
    if not all(cells.is_number(word) and abs(float(word)) < 1e12 for word in words):
        found = quoted(shape.attributes.get(name, ""))
        raise Damaged(shape.line, f"{name} of the <{shape.tag}> should be numbers, not {found}")
    return list(map(float, words))


def _number(shape: Element, name: str, default: float | None = None) -> float:
    if default is not None and name not in shape.attributes:
        return default
    first, *rest = _numbers(shape, name)
    if rest:
        raise Damaged(shape.line, f"{name} of the <{shape.tag}> should be one number")
    return first
