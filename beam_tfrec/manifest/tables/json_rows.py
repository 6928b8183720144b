"""Rows that are JSON objects, which may leave fields out, and spell them in their own way."""

from collections.abc import Iterable

from msgspec import Struct

from beam_tfrec.errors import as_json
from beam_tfrec.manifest.cells import Cell, folded
from beam_tfrec.manifest.chunks import Batch, Manifest, ManifestNotes
from beam_tfrec.manifest.tables.columns.chooser import ColumnChooser
from beam_tfrec.manifest.tables.columns.roles import ColumnMap
from beam_tfrec.manifest.tables.rows import RowMaker
from beam_tfrec.options import Options

_VERTEX_CLASSES = ("classificationAnnotation", "classificationAnnotations")
_VERTEX_BOXES = "boundingBoxAnnotations"
_VERTEX_CORNERS = ("xMin", "yMin", "xMax", "yMax")
_VERTEX_LABELS = "dataItemResourceLabels"
_VERTEX_NESTED = (*_VERTEX_CLASSES, _VERTEX_LABELS)
_SAMPLED_ROWS = 200


class JsonRow(Struct):
    """One JSON value that will become a row, and where it stands in its file."""

    value: Cell
    line: int
    place: int
    """The row's position, which orders the rows of a file."""
    earlier_on_line: int = 0


def _as_object(manifest: Manifest, row: JsonRow) -> dict[str, Cell]:
    value = row.value
    if type(value) is str:
        return {"path": value}
    if not isinstance(value, dict):
        raise manifest.error(
            row.line,
            f'expected an object such as {{"path": "a.jpg", "label": 3}}, not {as_json(value)}.',
        )
    return value if value.keys().isdisjoint(_VERTEX_NESTED) else _without_vertex_nesting(value)


def _table_rows(manifest: Manifest, row: JsonRow) -> list[dict[str, Cell]]:
    """The table rows of one JSON value: itself, or a row for each of Vertex AI's boxes.

    Vertex AI leaves out a corner of 0.
    """
    image = _as_object(manifest, row)
    boxes = image.get(_VERTEX_BOXES)
    if not isinstance(boxes, list):
        return [image]
    image = {name: cell for name, cell in image.items() if name != _VERTEX_BOXES}
    rows = []
    for box in boxes:
        if not isinstance(box, dict):
            raise manifest.error(row.line, f"a box should be an object, not {as_json(box)}.")
        own = {"label" if name == "displayName" else name: cell for name, cell in box.items()}
        rows.append(image | dict.fromkeys(_VERTEX_CORNERS, "0") | own)
    return rows or [image | dict.fromkeys(("label", *_VERTEX_CORNERS))]


def _without_vertex_nesting(row: dict[str, Cell]) -> dict[str, Cell]:
    """Flattens a row of Vertex AI, which wraps each class and keeps the split among the labels."""
    flat = dict(row)
    for name in _VERTEX_CLASSES:
        found = row.get(name)
        listed = found if isinstance(found, list) else [found]
        names = [entry.get("displayName") for entry in listed if isinstance(entry, dict)]
        if found is not None and len(names) == len(listed) and "label" not in flat:
            flat["label"] = names
            del flat[name]
    if isinstance(labels := row.get(_VERTEX_LABELS), dict):
        del flat[_VERTEX_LABELS]
        flat |= {
            name.rpartition("/")[2]: cell
            for name, cell in labels.items()
            if name.rpartition("/")[2] not in flat
        }
    return flat


def choose_columns(
    manifest: Manifest, options: Options, sample: Iterable[JsonRow], form: str
) -> tuple[ColumnMap, ManifestNotes]:
    objects = [value for row in sample for value in _table_rows(manifest, row)]
    names = list({folded(name): name for value in objects for name in value}.values())
    # The first rows, and the first to have each name, so that a rare one is seen to be filled.
    firsts = {name: i for i, value in reversed(list(enumerate(objects))) for name in value}
    chosen = sorted(
        {*range(min(_SAMPLED_ROWS, len(objects))), *list(firsts.values())[:_SAMPLED_ROWS]}
    )
    rows = [[objects[i].get(name) for name in names] for i in chosen]
    chooser = ColumnChooser(manifest, options, ColumnMap(names, has_header=True), rows)
    return chooser.choose(form, may_lack_columns=True), chooser.notes


def batch_of(
    manifest: Manifest, columns: ColumnMap, options: Options, objects: Iterable[JsonRow]
) -> Batch:
    indexes = {folded(name): index for index, name in enumerate(columns.names)}
    known: dict[str, int | None] = {}
    judged: set[str] = set()
    maker, batch = RowMaker(manifest, columns, options), Batch()
    for row, value in (
        (source, flat) for source in objects for flat in _table_rows(manifest, source)
    ):
        record: list[Cell] = [None] * len(columns.names)
        for name, cell in value.items():
            if name not in known:
                known[name] = indexes.get(folded(name))
            if (index := known[name]) is not None:
                record[index] = cell
            elif name not in judged:
                batch.notes.unused_columns.add(name)
                if maker.classify_late(name, cell, row.line, batch.notes):
                    judged.add(name)
        suffix = f"#{row.earlier_on_line + 1}" if row.earlier_on_line else ""
        maker.add(batch, record, manifest.origin(row.line, row.place), suffix)
    batch.notes.columns = {folded(name): "" for name in known}
    return batch
