"""Finds the columns of a table that has a row for each object."""

import re
from collections.abc import Sequence

from beam_tfrec.errors import Advice, as_json
from beam_tfrec.manifest import cells
from beam_tfrec.manifest.cells import folded
from beam_tfrec.manifest.tables import nested_objects
from beam_tfrec.manifest.tables.columns.roles import ColumnMap, ObjectColumns, TemplateSegment
from beam_tfrec.manifest.tables.nested_objects import LARGEST_FRACTION
from beam_tfrec.manifest.tables.sample import TableSample
from beam_tfrec.options import Options

# With no format, the names leave open whether x and y are the corner or the centre.
_USUAL_BOXES = {
    "xmin ymin xmax ymax": "xyxy",
    "minx miny maxx maxy": "xyxy",
    "x1 y1 x2 y2": "xyxy",
    "x0 y0 x1 y1": "xyxy",
    "left top right bottom": "xyxy",
    "xtl ytl xbr ybr": "xyxy",
    "bboxx1 bboxy1 bboxx2 bboxy2": "xyxy",
    "bboxxmin bboxymin bboxxmax bboxymax": "xyxy",
    "bboxx bboxy bboxwidth bboxheight": "xywh",
    "bboxx bboxy bboxw bboxh": "xywh",
    **{
        f"{point} {size}": format
        for point, format in {
            "xmin ymin": "xywh",
            "left top": "xywh",
            "xcenter ycenter": "cxcywh",
            "centerx centery": "cxcywh",
            "cx cy": "cxcywh",
            "xc yc": "cxcywh",
            "x y": "",
        }.items()
        for size in ("w h", "width height")
    },
}
_LISTS = ("bbox", "box", "boundingbox")
_OTHERS = {
    "height": ("imageheight", "imgheight", "height"),
    "width": ("imagewidth", "imgwidth", "width"),
    "is_crowd": ("iscrowd", "isgroupof"),
    "difficult": ("difficult",),
}
_CLASS_NAMES = ("name", "object", "objectname", "objectclass", "cls")
_RUNS = re.compile(r"\d+(?: \d+)+")


def choose_objects(table: TableSample, columns: ColumnMap, options: Options) -> None:
    """Sets `columns.objects` if the rows are objects. Their class is the label's column."""
    _refuse_runs_as_paths(table, columns)
    wanted = options.objects
    runs = table.require("rle_column", wanted.rle_column) if wanted.rle_column else None
    found = _boxes(table, columns, options) if runs is None else ObjectColumns(runs=runs)
    if found is None:
        if wanted.box_format or wanted.box_units:
            raise table.manifest.error(
                None, f"no box was found among {table.listed()}. Name it with --box-columns."
            )
        return
    ignored = map(table.find, options.tables.ignore_columns)
    taken = {*columns.used(), *found.box, *ignored}
    for role, names in _OTHERS.items():
        free = [index for index in map(table.find, names) if index not in (None, *taken)]
        if free and free[0] is not None:
            found.others[role] = free[0]
    if _gives_the_box_its_size(table, found):
        del found.others["width"], found.others["height"]
    columns.objects = found
    if options.columns.label_column is None and not (table.usual("label") or found.is_nested):
        named = (index for index in map(table.find, _CLASS_NAMES) if index is not None)
        found.likely_class = next(
            (column for column in named if not table.names_images(column)), None
        )
    has_path = options.columns.path_column or columns.template or table.usual("path")
    ids = table.find("ImageID")
    if ids is not None and table.find("LabelName") is not None and not has_path:
        # Open Images names its files by their ids.
        if not table.names_images(ids):
            columns.template = [TemplateSegment("", ids, ""), TemplateSegment(".jpg", None, "")]


def _gives_the_box_its_size(table: TableSample, found: ObjectColumns) -> bool:
    """Whether width and height are the box's. Beside two corners they are usually the image's."""
    if found.format != "xyxy" or len(found.box) != 4 or not {"width", "height"} <= {*found.others}:
        return False
    indexes = (found.box[0], found.box[2], found.others["width"])
    rows = [
        [float(str(cell)) for cell in row]
        for row in zip(*map(table.cells, indexes), strict=True)
        if all(isinstance(cell, str) and cells.is_number(cell) for cell in row)
    ]
    is_the_boxs = all(abs(right - left - width) <= 1 for left, right, width in rows)
    return is_the_boxs and any(left > 1 for left, _, _ in rows)


def _refuse_runs_as_paths(table: TableSample, columns: ColumnMap) -> None:
    index = columns.single.get("mask_path")
    if index is not None and any(map(_RUNS.fullmatch, table.texts(index))):
        raise table.manifest.error(
            None,
            f"{table.describe(index)} holds run lengths, and not paths. Give --rle-column "
            f"{table.as_argument(index)} with --rle-order columns or rows.",
        )


def _boxes(table: TableSample, columns: ColumnMap, options: Options) -> ObjectColumns | None:
    wanted = options.objects
    if wanted.box_columns == ("none",) or not wanted.stored or _is_other_kind(columns, options):
        return None
    if len(wanted.box_columns) < 2:
        ignored = {*columns.used(), *map(table.find, options.tables.ignore_columns)}
        free = [index for index in range(len(table.names)) if index not in ignored]
        named = [table.require("box_columns", name) for name in wanted.box_columns]
        if nested := nested_objects.choose(table, named or free, options):
            return nested
    if wanted.box_columns:
        box = [table.require("box_columns", name) for name in wanted.box_columns]
        names = " ".join(folded(table.names[index]) for index in box)
        format = _USUAL_BOXES.get(names, "" if len(box) == 1 else "xyxy")
    elif not (usual := _by_name(table, columns, options) or _by_place(table, columns, options)):
        return None
    else:
        box, format = usual
    if not (format := wanted.box_format or format):
        raise table.manifest.error(
            None,
            f"{table.listed(box)} may describe a box in several formats. Choose one: --box-format "
            "xywh (from its top left corner), cxcywh (from its centre) or xyxy (two corners). If "
            "these numbers are not a box, give --box-columns none.",
            [
                Advice(f"If a box is {meaning}", ["--box-format", name])
                for name, meaning in nested_objects.FORMATS.items()
            ],
        )
    is_relative = wanted.box_units == "relative" if wanted.box_units else _are_fractions(table, box)
    found = ObjectColumns(box, format, is_relative)
    if box[2:] == [box[0] + 4, box[0] + 5] and box[0] in table.nameless:
        found.other_corners = [
            box[0] + step for step in (2, 3, 6, 7) if box[0] + step < len(table.names)
        ]
    return found


def _is_other_kind(columns: ColumnMap, options: Options) -> bool:
    """Whether the options read the table in another way, and do not ask for boxes."""
    asked = options.objects.box_columns or options.objects.box_format or options.objects.annotations
    other = columns.views or columns.features or columns.one_hot or options.labels.multi_label
    is_regression = options.labels.label_type == "float"
    return not asked and bool(other or is_regression or options.kinds.group_by)


def _by_name(
    table: TableSample, columns: ColumnMap, options: Options
) -> tuple[list[int], str] | None:
    used = columns.used()
    ignored = set(map(folded, options.tables.ignore_columns))
    free = {
        folded(name): index
        for index, name in enumerate(table.names)
        if index not in used and folded(name) not in ignored
    }
    if {"x3", "y3"} <= free.keys():
        # The corners of a quadrilateral, or landmarks.
        return None
    for names, format in _USUAL_BOXES.items():
        if all(name in free for name in names.split()):
            return [free[name] for name in names.split()], format
    lists = [free[name] for name in _LISTS if name in free]
    return (lists[:1], "") if lists and options.objects.box_format else None


def _by_place(
    table: TableSample, columns: ColumnMap, options: Options
) -> tuple[list[int], str] | None:
    """The box in a table with no header: keras-retinanet's x1,y1,x2,y2, or Vertex AI's corners."""
    own = sorted(table.nameless & set(range(min(len(table.names), 11))))
    path = next(filter(table.names_images, own), None)
    if path is None or columns.has_header:
        return None
    after = max((len(row) for row in table.rows), default=0) - path - 1
    if after == 5 and not _are_numbers(table, [path + 5]):
        box = [path + step for step in (1, 2, 3, 4)]
    elif after == 9:
        box = [path + step for step in (2, 3, 6, 7)]
    else:
        return None
    is_free = columns.used().isdisjoint(box) and _are_numbers(table, box)
    is_vertex = after == 9 and _are_fractions(table, box) and _is_upright(table, path + 2)
    return (box, "xyxy") if is_free and (after == 5 or is_vertex) else None


def _is_upright(table: TableSample, first: int) -> bool:
    """Whether the second and fourth corners are blank, or repeat the numbers of the other two."""
    twins = {2: 4, 3: 1, 6: 0, 7: 5}
    return all(
        cell in (None, "", twin)
        for place, other in twins.items()
        for cell, twin in zip(table.cells(first + place), table.cells(first + other), strict=True)
    )


def _are_numbers(table: TableSample, indexes: Sequence[int]) -> bool:
    return all(
        (texts := table.texts(index)) and all(map(cells.is_number, texts)) for index in indexes
    )


def _are_fractions(table: TableSample, box: Sequence[int]) -> bool:
    found = (cell for index in box for cell in table.cells(index))
    parts = found if len(box) > 1 else (value for cell in found for value in _listed(table, cell))
    texts = (
        cells.with_decimal_point(value.strip(), ";") for value in parts if isinstance(value, str)
    )
    numbers = [float(text) for text in texts if cells.is_number(text)]
    return 0 < max(numbers, default=0) <= LARGEST_FRACTION


def _listed(table: TableSample, cell: cells.Cell) -> list[cells.Cell]:
    if isinstance(cell, dict):
        raise table.manifest.error(None, f"a box should be four numbers, not {as_json(cell)}.")
    return cells.as_list(cell, None)
