"""One XML file of Pascal VOC."""

from typing import NamedTuple

from beam_tfrec.errors import quoted
from beam_tfrec.manifest import cells
from beam_tfrec.manifest.cells import Cell
from beam_tfrec.manifest.chunks import Manifest
from beam_tfrec.manifest.objects.image_columns import Fields, flattened
from beam_tfrec.manifest.objects.rules import Damaged, Remarks, image_key
from beam_tfrec.manifest.objects.sidecars import find_image
from beam_tfrec.manifest.objects.xml_tree import Element, parse
from beam_tfrec.model import Annotation, Annotations, Ref, Row
from beam_tfrec.options import Options

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_STORED = {"name", "bndbox", "difficult"}
_SHAPES = {"part", "polygon", "segm", "point", "keypoints", "robndbox"}


class VocReader(NamedTuple):
    """Reads the objects of one image from its Pascal VOC file."""

    manifest: Manifest
    image_folders: list[str]

    def nothing(self) -> Annotations:
        return Annotations("", 0, 0, [], has_difficult=True)

    def read(self, text: str, row: Row, remarks: Remarks, options: Options) -> Fields:
        file, root = str(row.origin.manifest), parse(text)
        if root.tag != "annotation":
            why = f"Pascal VOC starts with <annotation>, not with {quoted(root.tag)}"
            raise Damaged(root.line, why)
        if not row.inputs.images:
            image = find_image(file, root.text_of("filename"), self.image_folders)
            row.inputs.images, row.key = (Ref(image),), image_key(image, self.manifest)
        row.inputs.annotations = found = self.nothing()
        if size := root.child("size"):
            found.height = cells.as_whole(size.text_of("height")) or 0
            found.width = cells.as_whole(size.text_of("width")) or 0
        for element in root.children:
            if element.tag == "outputs":
                raise Damaged(element.line, "its objects are not where Pascal VOC has them")
            if element.tag != "object":
                continue
            remarks.add(found, _object(element), f"{file}:{element.line}")
            others = {child.tag for child in element.children} - _STORED
            remarks.notes.unused_columns |= others
            for tag in others & _SHAPES:
                remarks.unstored(
                    tag, f"Pascal VOC objects have a <{tag}>, which is left out.", row.key
                )
        return _fields_of(root)


def _fields_of(root: Element) -> Fields:
    fields: dict[str, Cell] = {}
    for element in root.children:
        if element.tag == "size":
            sides = ((side, element.text_of(side)) for side in ("width", "height"))
            fields |= {side: cells.Number(text) for side, text in sides if cells.is_number(text)}
        elif element.tag != "object":
            inner: Cell = {child.tag: element.text_of(child.tag) for child in element.children}
            fields[element.tag] = inner or root.text_of(element.tag)
    return flattened(fields)


def _object(element: Element) -> Annotation:
    name, box = cells.normal(element.text_of("name")), element.child("bndbox")
    if not name or not box:
        raise Damaged(element.line, f"the object has no <{'bndbox' if name else 'name'}>")
    xmin, ymin, xmax, ymax = (_number(box, corner) for corner in _CORNERS)
    # Pixels count from 1, and both ends are inside the box.
    left, top = max(xmin - 1, 0.0), max(ymin - 1, 0.0)
    difficult = int(element.text_of("difficult").lower() in ("1", "true"))
    return Annotation(left, top, xmax - left, ymax - top, None, name, 0, difficult)


def _number(box: Element, tag: str) -> float:
    text = box.text_of(tag)
    if not cells.is_number(spelled := cells.with_decimal_point(text, ";")):
        raise Damaged(
            (box.child(tag) or box).line, f"<{tag}> should be a number, not {quoted(text)}"
        )
    return float(spelled)
