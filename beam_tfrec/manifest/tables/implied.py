"""The columns that a table has without writing them: from `name=value` folders, and from paths."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

from beam_tfrec.manifest.cells import Cell, folded
from beam_tfrec.manifest.parts import Manifest
from beam_tfrec.manifest.tables.columns import USUAL_NAMES, ColumnMap
from beam_tfrec.options import Options
from beam_tfrec.storage import paths

PATH_COLUMNS = ("path", "name", "stem", "folder")

_PARTITION = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_TABLE = re.compile(
    r"(?:.*\.(?:parquet|[ct]sv|txt|xlsx|jsonl|ndjson)|(?:part-.*|.*\d{12})\.json)(?:\.gz)?",
    re.IGNORECASE,
)
_HIVES_BLANK = "__HIVE_DEFAULT_PARTITION__"


def folder_cells(path: str, root: str) -> dict[str, str | None]:
    """The values of the folders such as split=train below `root`, or right above the file."""
    found: dict[str, str | None] = {}
    folder = paths.parent(path)
    while folder != paths.parent(folder):
        if partition := _PARTITION.fullmatch(paths.name(folder)):
            value = None if partition[2] == _HIVES_BLANK else unquote(partition[2])
            found.setdefault(partition[1], value)
        elif not (root and folder.startswith(f"{root}/")):
            break
        folder = paths.parent(folder)
    return dict(reversed(found.items()))


def has_a_split(path: str, root: str) -> bool:
    """Whether one of the table's folders is a column with a usual name for splits."""
    names = folder_cells(path, root) if is_named_as_a_table(path) else {}
    return any(folded(name) in USUAL_NAMES["split"] for name in names)


def is_named_as_a_table(path: str) -> bool:
    """Whether a file's name is surely a table's.

    A JSON file may as well be an export of objects, unless it is one of numbered parts.
    """
    return _TABLE.fullmatch(paths.name(path)) is not None


def path_cell(column: str, path: str, key: str) -> str:
    """The value of one of PATH_COLUMNS for an image.

    The column `path` holds the key, which stays the same wherever the project lies.
    """
    name = paths.name(path)
    if column == "folder":
        return paths.name(paths.parent(path)) if "/" in path else ""
    return {"path": key, "name": name, "stem": name.rpartition(".")[0] or name}[column]


def with_path_cells(
    record: Sequence[Cell], columns: ColumnMap, path: str, key: str
) -> Sequence[Cell]:
    filled = list(record)
    for index, column in columns.of_path.items():
        if filled[index] is None:
            filled[index] = path_cell(column, path, key)
    return filled


def extended(columns: ColumnMap, manifest: Manifest, options: Options) -> ColumnMap:
    """A file's own columns, and after them the implied ones that it lacks."""
    is_ragged = options.labels.multi_label and not columns.has_header
    if manifest.made_up_columns or manifest.is_joined or is_ragged:
        return columns
    found = ColumnMap(list(columns.names), columns.has_header, columns.delimiter)
    taken = set(map(folded, found.names))
    # The folders of TFRecords and other shards give their splits by a rule of their own.
    is_a_table = is_named_as_a_table(manifest.path) or manifest.path.lower().endswith(".json")
    above = folder_cells(manifest.path, manifest.key_root) if is_a_table else {}
    for name, value in above.items():
        if folded(name) not in taken:
            taken.add(folded(name))
            found.of_folders[len(found.names)] = value
            found.names.append(name)
    for name in _wanted_path_columns(manifest, options):
        if name not in taken:
            found.of_path[len(found.names)] = name
            found.names.append(name)
    return found


def _wanted_path_columns(manifest: Manifest, options: Options) -> list[str]:
    optional = [options.columns.label_column, *(kept.name for kept in options.columns.keep_columns)]
    if not manifest.is_alone:
        # A test table may lack the "name" that its training table has, and means no file's name.
        optional = [name for name in optional if name != "name"]
    named = {*optional, *(options.order.split_by or "").split(","), options.order.partition_by}
    named -= {folded(name) for table in manifest.joined for name in table.names}
    named |= {table.left for table in manifest.joined[:1]}
    return [name for name in PATH_COLUMNS if name in named]
