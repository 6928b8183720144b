"""A column that holds all the objects of a row's image, as Hugging Face and CreateML write it."""

import re
from typing import NamedTuple

from beam_tfrec.errors import Advice, quoted
from beam_tfrec.manifest import cells
from beam_tfrec.manifest.cells import Cell
from beam_tfrec.manifest.tables.columns.roles import ObjectColumns
from beam_tfrec.manifest.tables.sample import TableSample
from beam_tfrec.options import Options

LARGEST_FRACTION = 1.5
"""A fraction may pass the edge a little. A table in pixels has larger numbers at once."""
FORMATS = {"xywh": "a corner and a size", "xyxy": "two corners", "cxcywh": "a centre and a size"}
_BOX = re.compile(r"b?box(es)?|coordinates")
_CLASS = re.compile(r"categor(y|ies)(_?ids?)?|labels?|class(es)?(_?ids?)?")
_CROWD = "iscrowd"
_CREATE_ML = ("x", "y", "width", "height")
# Few boxes that are a corner and a size can all be read as two corners as well.
_ENOUGH_TO_ASK = 4
_SHARE_TO_ASK, _SHARE_TO_CHECK_EVERY_ROW = 0.9, 0.75


class Nested(NamedTuple):
    """One object of a cell that lists an image's objects, with its values still as cells."""

    box: list[Cell]
    label: Cell
    is_crowd: Cell
    area: Cell
    others: set[str]
    """The names of the object's other fields, which are not stored."""


def objects_in(cell: Cell) -> list[Nested]:
    """The objects in a list of objects, or in an object of lists. Raises ValueError."""
    if isinstance(cell, dict):
        lists = {name: value for name, value in cell.items() if isinstance(value, list)}
        if len(set(map(len, lists.values()))) > 1 or not (lists or not any(cell.values())):
            raise ValueError("the lists of its objects are not equally long")
        cell = [
            dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)
        ]
    if cell is not None and not isinstance(cell, list):
        raise ValueError(f"expected a list of objects, found {quoted(cell)}")
    return list(map(_nested, cell or ()))


def _nested(entry: Cell) -> Nested:
    found = entry if isinstance(entry, dict) else {}
    box, label = (next(filter(pattern.fullmatch, found), "") for pattern in (_BOX, _CLASS))
    numbers = found.get(box)
    if isinstance(numbers, dict) and numbers.keys() == set(_CREATE_ML):
        numbers = [numbers[name] for name in _CREATE_ML]
    if not isinstance(numbers, list) or len(numbers) != 4:
        raise ValueError(f"an object needs a box of four numbers, not {quoted(entry)}")
    others = found.keys() - {box, label, _CROWD}
    if not label and (unknown := [name for name in others if name not in ("id", "area")]):
        raise ValueError(f"an object has no category or label, but {quoted(min(unknown))}")
    return Nested(
        numbers, found.get(label), found.get(_CROWD), found.get("area"), others - {"area"}
    )


def class_field(names: list[str]) -> str | None:
    return next(filter(_CLASS.fullmatch, names), None)


def choose(table: TableSample, free: list[int], options: Options) -> ObjectColumns | None:
    """The first of these columns that holds objects, with how their boxes are meant."""
    for index in free:
        filled = [value for value in table.cells(index) if isinstance(value, dict | list) and value]
        objects = [entry for cell in filled for entry in _if_sound(cell)]
        is_named = table.names[index] in ("objects", "annotations")
        if not objects and not (is_named and any(map(_has_no_object, table.cells(index)))):
            continue
        boxes = [_numbers(entry.box) for entry in objects]
        is_small = (
            0 < max((number for box in boxes for number in box), default=0) <= LARGEST_FRACTION
        )
        units = options.objects.box_units
        found = ObjectColumns([index], "xywh", units == "relative" if units else is_small)
        found.is_nested = True
        is_create_ml = any(
            isinstance(value, list) and "coordinates" in str(value[:1]) for value in filled
        )
        if format := options.objects.box_format or ("cxcywh" if is_create_ml else ""):
            found.format = format
        else:
            _infer_format(table, found, [box for box in boxes if box])
        return found
    return None


def has_an_area_either_way(x: float, y: float, third: float, fourth: float) -> bool:
    return third not in (0, x) and fourth not in (0, y)


def may_be_corners(x: float, y: float, third: float, fourth: float) -> bool:
    return third > x and fourth > y


def are_likely_corners(corners: int, boxes: int) -> bool:
    """Whether boxes are likely two corners, given that `corners` of them could be."""
    return corners >= _ENOUGH_TO_ASK and corners >= _SHARE_TO_ASK * boxes


def _infer_format(table: TableSample, found: ObjectColumns, boxes: list[list[float]]) -> None:
    """Assumes that boxes are a corner and a size, or raises if they may be meant otherwise.

    Hugging Face's guide has a corner and a size, as COCO does, but datasets differ.
    """
    # A box with no area fits every format, and a few wrong boxes must not outvote the rest.
    voting = [box for box in boxes if has_an_area_either_way(*box)]
    corners = sum(may_be_corners(*box) for box in voting)
    if not found.is_relative and not are_likely_corners(corners, len(voting)):
        found.is_format_assumed = corners >= _SHARE_TO_CHECK_EVERY_ROW * len(voting)
        return
    raise table.manifest.error(
        None,
        f"the boxes in {table.describe(found.box[0])} may be in several formats. Choose one: "
        + ", ".join(f"--box-format {name} ({meaning})" for name, meaning in FORMATS.items())
        + ".",
        [
            Advice(f"If a box is {meaning}", ["--box-format", name])
            for name, meaning in FORMATS.items()
        ],
    )


def _if_sound(cell: Cell) -> list[Nested]:
    try:
        return objects_in(cell)
    except ValueError:
        return []


def _has_no_object(cell: Cell) -> bool:
    return cell == [] or (
        isinstance(cell, dict) and any(map(_BOX.fullmatch, cell)) and not any(cell.values())
    )


def _numbers(box: list[Cell]) -> list[float]:
    texts = [cell for cell in box if isinstance(cell, str) and cells.is_number(cell)]
    return list(map(float, texts)) if len(texts) == 4 else []
