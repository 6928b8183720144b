"""The object in one row of a table. The rows of an image are joined once they meet."""

import re
from collections.abc import Sequence

from beam_tfrec.errors import quoted
from beam_tfrec.images import outlines
from beam_tfrec.manifest import cells
from beam_tfrec.manifest.cells import Cell, as_text
from beam_tfrec.manifest.chunks import ManifestNotes
from beam_tfrec.manifest.objects.rules import Remarks, fault_of
from beam_tfrec.manifest.tables import nested_objects
from beam_tfrec.manifest.tables.columns.roles import ColumnMap
from beam_tfrec.manifest.tables.nested_objects import LARGEST_FRACTION
from beam_tfrec.model import Annotation, Annotations, Rejection, Row
from beam_tfrec.model.annotations import fill_of
from beam_tfrec.options import Options

_BLANKS = {"", "nan", "na", "n/a", "null", "none"}
_RUNS = re.compile(r"\d{1,12}\s+\d{1,12}(?:\s+\d{1,12}\s+\d{1,12})*+", re.ASCII)
_ONLY_CLASS = "object"
_NESTED_SHAPES = (
    "Objects have outlines or keypoints, which are left out: only their boxes are stored."
)
_CLASS_WITHOUT_BOX = (
    "Some rows have a class but no box. Each marks an image with no object, and its class is "
    "ignored."
)


class ObjectReader:
    """Reads the object, or the list of objects, in each row of one table."""

    def __init__(self, columns: ColumnMap, options: Options) -> None:
        assert columns.objects
        self._own, self._delimiter = columns.objects, columns.delimiter
        self._has_classes = bool(columns.labels)
        self._options = options
        self._column = "".join(columns.names[index] for index in self._own.box[:1])

    def add(self, row: Row, record: Sequence[Cell], notes: ManifestNotes) -> None:
        """Gives a row its annotations. The row's label becomes its object's class."""
        others = {role: as_text(record[index]) for role, index in self._own.others.items()}
        height, width = (cells.as_whole(others.get(side, "")) or 0 for side in ("height", "width"))
        row.inputs.annotations = found = Annotations("", height, width, [], is_partial=True)
        found.is_relative, found.has_difficult = self._own.is_relative, "difficult" in others
        if self._own.is_nested:
            self._add_nested(row, found, record[self._own.box[0]], notes)
            return
        label, row.label = row.label, None
        try:
            new = (
                self._runs(record)
                if self._own.runs is not None
                else self._box([record[index] for index in self._own.box])
            )
            if new and (isinstance(label, list | float) or (label is None and self._has_classes)):
                raise ValueError(f"an object needs one class, not {quoted(label or '')}")
        except ValueError as fault:
            detail = f"line {row.origin.line}: {fault}."
            row.rejection = row.rejection or Rejection("bad_annotation", detail)
            return
        if new is None:
            if label is not None and self._own.runs is None:
                (remarks := Remarks(notes)).report(_CLASS_WITHOUT_BOX, row.key)
                remarks.finish()
            return
        new.name = _ONLY_CLASS if label is None else str(label)
        if isinstance(label, int) and not self._options.labels.classes:
            new.category = label
        new.is_crowd, new.difficult = (
            int(others.get(role, "").lower() in ("1", "1.0", "true"))
            for role in ("is_crowd", "difficult")
        )
        if fault_of(new, found):
            (remarks := Remarks(notes)).add(found, new, row.place)
            remarks.finish()
        else:
            found.objects.append(new)

    def _add_nested(self, row: Row, found: Annotations, cell: Cell, notes: ManifestNotes) -> None:
        found.is_partial, found.is_format_assumed = False, self._own.is_format_assumed
        remarks = Remarks(notes)
        try:
            for box, label, is_crowd, area, others in nested_objects.objects_in(cell):
                notes.unused_columns |= {f"{self._column}.{name}" for name in others}
                if others & {"segmentation", "polygon", "keypoints", "mask"}:
                    remarks.report(_NESTED_SHAPES, row.key)
                new = self._box(box) or Annotation(0, 0, 0, 0, None, "", 0)
                new.name = cells.normal(as_text(label)) or _ONLY_CLASS
                if isinstance(label, cells.Number) and not self._options.labels.classes:
                    new.category = cells.as_whole(label)
                new.is_crowd = int(as_text(is_crowd) in ("1", "true"))
                if isinstance(area, cells.Number) and not found.is_relative:
                    new.fill = fill_of(float(area), new.width * new.height)
                remarks.add(found, new, row.place)
        except ValueError as fault:
            detail = f"line {row.origin.line}: {fault}."
            row.rejection = row.rejection or Rejection("bad_annotation", detail)
        remarks.finish()

    def _runs(self, record: Sequence[Cell]) -> Annotation | None:
        cell = record[self._own.runs or 0]
        text = " ".join(map(as_text, cell)) if isinstance(cell, list) else as_text(cell)
        if text.lower() in _BLANKS or text == "-1":
            return None
        if not _RUNS.fullmatch(text):
            raise ValueError(f"run lengths are pairs of a start and a length, not {quoted(text)}")
        runs = outlines.kaggle_runs(
            list(map(int, text.split())), str(self._options.objects.rle_order)
        )
        return Annotation(0, 0, 0, 0, None, "", 0, outlines=(runs,))

    def _box(self, given: Sequence[Cell]) -> Annotation | None:
        texts = list(map(as_text, cells.as_list(given[0], None) if len(given) == 1 else given))
        if all(text.lower() in _BLANKS for text in texts):
            return None
        if len(texts) != 4:
            raise ValueError(f"a box is four numbers, and this row has {len(texts)}")
        x, y, third, fourth = numbers = [self._number(text) for text in texts]
        if not any(numbers):
            return None
        self._check_units(numbers)
        if self._own.format == "xyxy":
            third, fourth = third - x, fourth - y
        elif self._own.format == "cxcywh":
            x, y = x - third / 2, y - fourth / 2
        return Annotation(x, y, third, fourth, None, "", 0)

    def _number(self, text: str) -> float:
        # Fractions have no thousands, so there a comma is surely a decimal one.
        delimiter = ";" if self._own.is_relative else self._delimiter
        if not cells.is_number(spelled := cells.with_decimal_point(text, delimiter)):
            raise ValueError(f"a box is four numbers, and {quoted(text)} is not one")
        return float(spelled)

    def _check_units(self, numbers: list[float]) -> None:
        """Raises ValueError if a box does not fit the units that the first rows chose."""
        is_small = max(numbers) <= LARGEST_FRACTION
        if self._own.is_relative and not is_small:
            raise ValueError(
                "its box is not in fractions from 0 to 1. Correct it, or give --box-units pixels"
            )
        is_guess = not (self._own.is_relative or self._options.objects.box_units)
        if is_guess and is_small and not all(map(float.is_integer, numbers)):
            raise ValueError("its box seems to be in fractions, unlike the first. Give --box-units")
