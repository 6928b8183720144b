"""Gives the images of COCO, YOLO and the rest their columns, for the options that name one.

An image's cells go through the reader of tables, so that a cell means the same in every source.
"""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from beam_tfrec.errors import UsageError, quoted
from beam_tfrec.manifest.cells import Cell, folded, normal
from beam_tfrec.manifest.chunks import (
    Batch,
    JoinContext,
    JoinedTable,
    Manifest,
    ManifestNotes,
    Unjoined,
)
from beam_tfrec.manifest.tables.columns import join_columns
from beam_tfrec.manifest.tables.columns.implied import PATH_COLUMNS, path_cell
from beam_tfrec.manifest.tables.columns.roles import USUAL_NAMES, ColumnMap
from beam_tfrec.manifest.tables.rows import RowMaker
from beam_tfrec.manifest.tables.sample import TableSample
from beam_tfrec.model import Finding, Origin, Row
from beam_tfrec.options import Options
from beam_tfrec.options.choices import OWN_COLUMNS
from beam_tfrec.storage import paths

Fields = Mapping[str, Cell]
"""What an annotation file says of one image, besides its objects."""

# These fields find the image and place its boxes, so they are not reported as unused columns.
_BOOKKEEPING = {"id", "filename", "width", "height", "segmented", "subset", *PATH_COLUMNS}
_OPTION_FOR = {"split": "--split-column", "label": "--label-column"}


def flattened(fields: Fields) -> dict[str, Cell]:
    """The fields with one level of nesting undone: "name" inside "extra" is extra.name."""
    flat: dict[str, Cell] = {}
    for name, value in fields.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{inner}": cell for inner, cell in value.items()}
        else:
            flat[name] = value
    return flat


def named_by(options: Options) -> dict[str, str]:
    """The columns that options name, each with its option."""
    columns, order = options.columns, options.order
    named = {name: "where" for name in options.choices.columns if name not in OWN_COLUMNS}
    named |= {
        columns.label_column or "": "label_column",
        columns.split_column or "": "split_column",
    }
    named |= {kept.name: "keep_columns" for kept in columns.keep_columns}
    named |= {name.strip(): "split_by" for name in (order.split_by or "").split(",")}
    named |= {order.partition_by or "": "partition_by"}
    named |= {join.left: "join_on" for join in options.tables.join_on}
    return {name: option for name, option in named.items() if name not in ("", "none")}


class ImageColumns:
    """Gives annotated images the columns that options name, from their fields and paths."""

    def __init__(self, manifest: Manifest, options: Options, needs_label: bool = False) -> None:
        """Unless it `needs_label`, a --label-column that no image has is another manifest's."""
        self._manifest = manifest._replace(
            locator=None, label=None, made_up_columns=len(PATH_COLUMNS)
        )
        self._options, self._named = options, named_by(options)
        self._lenient = {"where", "split_column"} | (set() if needs_label else {"label_column"})
        self._own = self._own_names()
        self._table = TableSample(self._manifest, self._own, [])
        self._columns = self._choose()

    def add_to(self, batch: Batch, fields: Sequence[Fields], names: Iterable[str] = ()) -> None:
        """Applies the columns to a batch's rows. Under --join, the rows wait for their partners.

        `fields` has an entry for each row. `names` are the names of any other fields, which the
        caller has not kept.
        """
        self._account(batch.notes, set(names).union(*fields))
        if not (self._named or self._options.tables.layout):
            return
        manifest, rows, batch.rows = self._manifest, batch.rows, []
        maker = RowMaker(manifest, self._columns, self._options)
        for row, own in zip(rows, fields, strict=True):
            if (cells := self._cells_of(row, own)) is None:
                batch.notes.skipped += 1
                continue
            origin = Origin(manifest.path, row.origin.line, row.origin.position)
            waiting = Unjoined(cells, origin, annotated=row)
            if manifest.joined:
                batch.unjoined.append(waiting)
            else:
                add_annotated(batch, waiting, maker, self._options)
        if manifest.joined:
            batch.notes.joins[manifest.path, manifest.number] = JoinContext(manifest, self._columns)

    def _own_names(self) -> list[str]:
        """The names of the images' own columns.

        An image has a blank for a field that it lacks, so any name may be one of its own.
        """
        layout, joined = self._options.tables.layout, self._manifest.joined
        own = {folded(name): name for name in (*PATH_COLUMNS, *(layout.columns if layout else ()))}
        for number, table in enumerate(joined):
            if not _has_column(joined[:number], table.left):
                own.setdefault(folded(table.left), table.left)
        for name in self._named:
            if not _has_column(joined, name):
                own.setdefault(folded(name), name)
        return list(own.values())

    def _choose(self) -> ColumnMap:
        table, options = self._table, self._options
        columns = ColumnMap(table.names, has_header=True, joins=join_columns.extend(table))
        index_of = {name: table.require(option, name) for name, option in self._named.items()}
        columns.kept = {kept.name: index_of[kept.name] for kept in options.columns.keep_columns}
        grouping = map(str.strip, (options.order.split_by or "").split(","))
        columns.split_by = [index_of[name] for name in grouping if name in index_of]
        # --where knows a path by its key and as a whole, so it finds that for itself.
        asked = (name for name in options.choices.columns if name in index_of and name != "path")
        columns.asked = {name: index_of[name] for name in asked}
        if (name := options.columns.label_column) in index_of:
            columns.labels = [index_of[name]]
        if (name := options.order.partition_by) in index_of:
            columns.single["partition"] = index_of[name]
        if (name := options.columns.split_column) in index_of:
            columns.single["split"] = index_of[name]
        elif name is None and "split" not in options.tables.ignore_columns:
            if _has_column(self._manifest.joined, "split"):
                columns.single["split"] = table.require("split_column", "split")
        return columns

    def _cells_of(self, row: Row, fields: Fields) -> list[Cell] | None:
        """The cells of one image, or None if --layout does not match it."""
        path = row.path or row.key
        found = {folded(name): cell for name, cell in fields.items()}
        found |= {name: path_cell(name, path, row.key) for name in PATH_COLUMNS}
        if layout := self._options.tables.layout:
            relative = normal(paths.relative(path, self._manifest.folder))
            if not (match := layout.pattern.fullmatch(relative)):
                return None
            found |= {folded(name): cell for name, cell in match.groupdict().items()}
        return [found.get(folded(name)) for name in self._own]

    def _account(self, notes: ManifestNotes, fields: set[str]) -> None:
        layout = self._options.tables.layout
        joined = filter(None, self._table.names[len(self._own) :])
        present = [*PATH_COLUMNS, *(layout.columns if layout else ()), *sorted(fields), *joined]
        known = TableSample(self._manifest, list(dict.fromkeys(present)), [])
        there = set(map(folded, present))
        for name, option in self._named.items():
            if folded(name) in there or _has_column(self._manifest.joined, name):
                notes.columns[folded(name)] = ""
            elif option not in self._lenient:
                notes.columns.setdefault(folded(name), str(known.no_such_column(option, name)))
        roles = {folded(self._table.names[index]): role for index, role in self._columns.roles()}
        for name in present[len(PATH_COLUMNS) :]:
            if folded(name) in roles:
                notes.stored_columns[name] = roles[folded(name)]
            elif folded(name) not in _BOOKKEEPING:
                notes.unused_columns.add(name)
                notes.findings += self._on_unused(name)

    def _on_unused(self, name: str) -> list[Finding]:
        if name in self._options.tables.ignore_columns:
            return []
        for role, option in _OPTION_FOR.items():
            is_open = getattr(self._options.columns, f"{role}_column") is None
            if is_open and folded(name) == USUAL_NAMES[role][0]:
                message = (
                    f"The images have a field {quoted(name)}, which is ignored. Use it with "
                    f"{option} {role}, or confirm that it is not needed with --ignore-columns "
                    f"{role}."
                )
                return [Finding("unused_data", message, 1, [name])]
        return []


def _has_column(tables: Sequence[JoinedTable], name: str) -> bool:
    for table in tables:
        stem = join_columns.stem_of(table.path)
        for number, own in enumerate(table.names, 1):
            spellings = [f"{stem}.{number}", f"{stem}.{own}"]
            if number - 1 != table.key:
                spellings.append(own)
            if folded(name) in map(folded, spellings):
                return True
    return False


def add_annotated(batch: Batch, waiting: Unjoined, maker: RowMaker, options: Options) -> None:
    """Adds the row that `waiting` carries, with what its cells say."""
    assert waiting.annotated
    before = len(batch.rows)
    maker.add_joined(batch, waiting)
    if len(batch.rows) == before:
        return
    made, row = batch.rows[-1], replace(waiting.annotated)
    row.meta, row.choice = made.meta, made.choice
    row.split_by, row.partition = made.split_by, made.partition
    if made.label not in (None, []):
        row.label = made.label
    if made.split and row.split and made.split != row.split and not options.columns.split_column:
        raise UsageError(
            f"{row.place}: {row.key} is in the split {row.split}, but the joined table has it in "
            f"{made.split}. To let the table decide, give --split-column split. To ignore the "
            "table's splits, give --ignore-columns split."
        )
    row.split = made.split or row.split
    # A test image that nothing annotates has no fields, and needs none to be assigned a split.
    needs_no_assignment = row.split and options.order.split_by and not options.order.partition_by
    if made.rejection and not (made.rejection.reason == "blank" and needs_no_assignment):
        row.rejection = row.rejection or made.rejection
    batch.rows[-1] = row
