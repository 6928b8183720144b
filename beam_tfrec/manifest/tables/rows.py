"""Makes rows from a table's cells."""

import functools
import shlex
from collections.abc import Iterable, Sequence

from xxhash import xxh3_64_intdigest

from beam_tfrec.errors import Reject, quoted
from beam_tfrec.manifest import cells
from beam_tfrec.manifest.cells import Cell, as_text, id_text, normal
from beam_tfrec.manifest.chunks import Batch, Manifest, ManifestNotes, Unjoined
from beam_tfrec.manifest.embedded.values import EmbeddedCell, EmbeddedViews
from beam_tfrec.manifest.paths import ExactPath, fill, key_of, resolve_path
from beam_tfrec.manifest.tables.columns import late_columns
from beam_tfrec.manifest.tables.columns.implied import with_path_cells
from beam_tfrec.manifest.tables.columns.roles import ColumnMap
from beam_tfrec.manifest.tables.row_labels import LabelReader
from beam_tfrec.manifest.tables.row_objects import ObjectReader
from beam_tfrec.model import Choice, Inputs, Meta, Origin, Ref, Rejection, Row
from beam_tfrec.model.splits import FLAGS, splits_of_flag
from beam_tfrec.options import Options, flag, values
from beam_tfrec.storage import paths

_DISCARD = "discard"


class RowMaker:
    """Turns the records of one table into rows, by the role of each column."""

    def __init__(self, manifest: Manifest, columns: ColumnMap, options: Options) -> None:
        self._manifest = manifest
        self._columns = columns
        self._options = options
        self._base = options.columns.image_root or manifest.base or paths.parent(manifest.path)
        self._replacements = options.tables.replace_prefix
        self._path = columns.single.get("path")
        self._others = {role: index for role, index in columns.single.items() if role != "path"}
        self._width = max(len(columns.names), max(columns.used(), default=0) + 1)
        self._label = LabelReader(manifest, columns, options)
        self._objects = ObjectReader(columns, options) if columns.objects else None
        kept = options.columns.keep_columns
        self._may_be_rounded = {columns.kept.get(one.name) for one in kept if one.type == "float"}
        self._split = functools.lru_cache(64)(self._parse_split)
        self._unjudged = list(columns.unjudged)

    def batch(self, records: Iterable[tuple[int, Sequence[Cell]]]) -> Batch:
        """The rows of some records, each given with its line."""
        batch, origin = Batch(), self._manifest.origin
        for line, record in records:
            self.add(batch, record, origin(line))
        return batch

    def add(self, batch: Batch, record: Sequence[Cell], origin: Origin, suffix: str = "") -> None:
        """Adds one record's row to a batch.

        A row with no file is known by its line, and `suffix` tells apart rows that share one.
        """
        if len(record) < self._width:
            record = [*record, *[None] * (self._width - len(record))]
        if self._columns.of_folders:
            record = self._columns.with_folder_cells(record)
        if self._columns.awaits_join:
            batch.unjoined.append(
                Unjoined(list(record[: len(self._columns.names)]), origin, suffix)
            )
            return
        for index in tuple(self._unjudged):
            if record[index] and self.classify_late(
                self._columns.names[index], record[index], origin.line, batch.notes
            ):
                self._unjudged.remove(index)
        try:
            row = self._row(record, origin, suffix, batch.notes)
        except ValueError as error:
            raise self._manifest.error(origin.line, f"{error}.") from None
        if row.split == _DISCARD:
            batch.notes.skipped += 1
            if self._manifest.is_found:
                batch.discarded += [ref.path for ref in row.inputs.files()]
            return
        if self._objects:
            self._objects.add(row, record, batch.notes)
        batch.rows.append(row)

    def classify_late(self, name: str, cell: Cell, line: int | None, notes: ManifestNotes) -> bool:
        """Classifies a column that was blank in the first rows. False if it is blank here too."""
        manifest = self._manifest
        try:
            return late_columns.judge(manifest, self._columns, self._options, notes, name, cell)
        except ValueError as error:
            raise manifest.error(line, f"{error}.") from None

    def add_joined(self, batch: Batch, joined: Unjoined) -> None:
        before = len(batch.rows)
        self.add(batch, joined.cells, joined.origin, joined.suffix)
        for row in batch.rows[before:]:
            row.rejection = joined.rejection or row.rejection

    def _row(
        self, record: Sequence[Cell], origin: Origin, suffix: str, notes: ManifestNotes
    ) -> Row:
        columns = self._columns
        row = Row("", self._manifest.split, None, Inputs(), origin)
        self._add_files(row, record)
        for rival in columns.rivals:
            self._check_agreement(record, *rival)
        if not row.key:
            row.key = f"{key_of(self._manifest.path, self._manifest)}:{origin.line}{suffix}"
        if columns.of_path:
            record = with_path_cells(record, columns, row.path or row.key, row.key)
        try:
            row.label = self._label(record, row.key, notes)
        except Reject as reject:
            row.rejection = row.rejection or reject.rejection
        if columns.features:
            row.inputs.features = self._features(record, row)
        if columns.kept:
            row.meta = self._kept(record)
        for role, index in self._others.items():
            self._take(row, role, index, record)
        if columns.split_by:
            row.split_by = ", ".join(self._filled(row, i, record) for i in columns.split_by) or None
        if columns.asked:
            row.choice = Choice({name: self._asked(record[i]) for name, i in columns.asked.items()})
        if columns.times:
            self._take_times(row, record)
        if columns.unstored:
            unstored = repr([record[index] for index in columns.unstored])
            row.unstored_hash = xxh3_64_intdigest(unstored.encode(errors="replace"))
        return row

    def _asked(self, cell: Cell) -> object:
        """A cell as --where sees it.

        A listing's path is None, since --where knows it by its key.
        """
        if isinstance(cell, cells.Number):
            return cells.as_it_was_typed(cell)
        if isinstance(cell, str) and self._columns.delimiter == ";":
            return cells.with_decimal_point(cell.strip(), ";")
        return None if isinstance(cell, ExactPath) else cell

    def _take_times(self, row: Row, record: Sequence[Cell]) -> None:
        """Sets a row's span of its video.

        Several rows may have one video: each has a key of its own, and all have one split.
        """
        try:
            times = self._columns.times.items()
            given = {
                side: _seconds(record[index], self._columns.delimiter) for side, index in times
            }
            start, end = given.get("start") or 0.0, given.get("end")
            if end is not None and end <= start:
                raise ValueError(f"its end, {end:g}, is not after its start, {start:g}")
        except ValueError as error:
            row.rejection = row.rejection or Rejection("bad_time", f"{error}.")
            row.key += f"#{row.origin.line}"
            return
        row.inputs.span, video = (start, end) if start or end else None, row.key
        if "key" in self._others and row.path:
            video = key_of(row.path, self._manifest)
        elif row.inputs.span:
            row.key += f"#{start:.10g}-{'' if end is None else f'{end:.10g}'}"
        row.follow_source({"source_key": video})

    def _check_agreement(self, record: Sequence[Cell], option: str, own: int, other: int) -> None:
        pair = (record[own], record[other])
        ours, theirs = (cell if isinstance(cell, list | dict) else id_text(cell) for cell in pair)
        if theirs and ours != theirs:
            names = [self._columns.names[index] for index in (own, other)]
            choices = " or ".join(f"{flag(option)} {shlex.quote(name)}" for name in names)
            raise ValueError(
                f"its {quoted(names[0])} is {quoted(ours)}, but the joined {quoted(names[1])} is "
                f"{quoted(theirs)}. Say which counts: {choices}"
            )

    def _add_files(self, row: Row, record: Sequence[Cell]) -> None:
        columns, inputs = self._columns, row.inputs
        if self._path is not None or columns.template:
            line = row.origin.line
            cell = (
                fill(columns.template, record, line)
                if columns.template
                else record[self._path or 0]
            )
            if isinstance(cell, EmbeddedViews):
                views = [self._file(view, row, "an image of the list") for view in cell or [None]]
                inputs.images, inputs.is_set, row.key = tuple(filter(None, views)), True, ""
            elif image := self._file(cell, row, "the image's path"):
                inputs.images = (image,)
        elif columns.views:
            views = [self._file(record[index], row, "a view's path") for index in columns.views]
            inputs.images, inputs.is_set = tuple(filter(None, views)), True
            # One image may be in many pairs.
            if not any(view.stamp for view in inputs.images):
                row.key = ",".join(key_of(view.path, self._manifest) for view in inputs.images)
        if columns.mask_template:
            self._add_mask(row, fill(columns.mask_template, record, row.origin.line))
        if columns.arrays or columns.array_templates:
            named = {name: record[index] for name, index in columns.arrays.items()}
            templates = columns.array_templates.items()
            named |= {name: fill(template, record, row.origin.line) for name, template in templates}
            inputs.named = {
                name: ref
                for name, cell in named.items()
                if (ref := self._file(cell, row, f"the path of {name.partition(':')[0]}"))
            }

    def _resolved(self, cell: Cell, is_main: bool = False) -> str | None:
        if isinstance(cell, ExactPath):
            return str(cell)
        if not (text := _path_text(cell)):
            return None
        path, locator = resolve_path(text, self._base, self._replacements), self._manifest.locator
        return locator.find(text, path, is_main) if locator else path

    def _file(self, cell: Cell, row: Row, what: str) -> Ref | None:
        """The file that a cell names, or None for a blank.

        A row's first file also gives its key.
        """
        if isinstance(cell, EmbeddedCell):
            return cell.ref
        if (path := self._resolved(cell, is_main=not row.key)) is None:
            row.rejection = Rejection("blank", f"{what} is blank. Fill it in or remove the row.")
            return None
        row.key = row.key or key_of(path, self._manifest)
        return Ref(path)

    def _add_mask(self, row: Row, cell: Cell) -> None:
        row.inputs.expects_mask = True
        if isinstance(cell, EmbeddedCell):
            row.inputs.mask = cell.ref
        else:
            row.inputs.mask = Ref(path) if (path := self._resolved(cell)) else None

    def _take(self, row: Row, role: str, index: int, record: Sequence[Cell]) -> None:
        if role == "split":
            row.split = self._split(id_text(record[index]))
        elif role == "mask_path":
            self._add_mask(row, record[index])
        elif role == "checksum":
            row.inputs.checksums = (text,) if (text := normal(id_text(record[index]))) else ()
        elif (text := self._filled(row, index, record)) and role == "group":
            row.group, row.inputs.is_set = text, True
        elif role == "partition":
            row.partition = text or None
        elif text and not isinstance(record[index], ExactPath):
            row.key = text

    def _filled(self, row: Row, index: int, record: Sequence[Cell]) -> str:
        if not (text := id_text(record[index])):
            name = quoted(self._columns.names[index] or f"column {index + 1}")
            row.rejection = Rejection(
                "blank", f"its {name} is blank. Fill it in or remove the row."
            )
        return normal(text)

    def _parse_split(self, text: str) -> str | None:
        given = self._manifest.split
        split = values.split_name(text) if text else "unassigned"
        name = "".join(self._columns.names[self._others["split"] :][:1])
        if text.lower() in FLAGS and (meanings := splits_of_flag(name)):
            split = meanings[FLAGS[text.lower()]]
        if split == "unassigned":
            return given
        if given and split not in (given, _DISCARD):
            raise ValueError(
                f"the row's split is {split}, but the manifest was given as {given}=. "
                f"Leave out {given}=, or give --split-column none"
            )
        return split

    def _kept(self, record: Sequence[Cell]) -> Meta:
        meta = {}
        for column in self._options.columns.keep_columns:
            if (index := self._columns.kept.get(column.name)) is not None:
                try:
                    value = cells.as_kept(record[index], column, self._columns.delimiter)
                except ValueError as error:
                    raise ValueError(
                        f"column {quoted(column.name)}: {error}. Correct the cell, or change "
                        "the column's type in --keep-columns"
                    ) from None
                if value is not None:
                    meta[column.name] = value
        return meta

    def _features(self, record: Sequence[Cell], row: Row) -> list[float]:
        vector: list[float] = []
        for index in self._columns.features:
            cell, first = record[index], len(vector)
            try:
                for part in cells.numbers_in(cell):
                    vector.append(cells.as_float(as_text(part), self._columns.delimiter))
            except ValueError as error:
                name = quoted(self._columns.names[index] or index + 1)
                detail = f"column {name}: {error}. Write nan for a missing value."
                row.rejection = Rejection("bad_feature", detail)
            if index not in self._may_be_rounded:
                for number in filter(cells.float32_hides, vector[first:]):
                    row.rejection = self._rounded_feature(number, index)
        return vector

    def _rounded_feature(self, number: float, index: int) -> Rejection:
        name = self._columns.names[index] or str(index + 1)
        return Rejection(
            "bad_feature",
            f"column {quoted(name)}: {number:.17g} has more digits than float32 holds. Leave it "
            f"out of --feature-columns, and store it with --keep-columns {shlex.quote(name)}. Or "
            f"state its type with --keep-columns {shlex.quote(f'{name}:float')}, to round it.",
        )


def _seconds(cell: Cell, delimiter: str) -> float | None:
    """The seconds in 83.5 or 1:23.5. A blank or inf gives None, for the video's start or end."""
    if (text := as_text(cell)).lower() in ("", "inf"):
        return None
    *larger, seconds = cells.with_decimal_point(text, delimiter).split(":")
    is_time = (
        len(larger) < 3 and all(unit.isdecimal() for unit in larger) and cells.is_number(seconds)
    )
    if not (is_time and 0 <= float(seconds) < 1e9):
        raise ValueError(f"{quoted(text)} is no time. Write seconds, as 83.5 or 1:23.5")
    return float(seconds) + sum(int(unit) * 60**power for power, unit in enumerate(larger[::-1], 1))


def _path_text(cell: Cell) -> str:
    if isinstance(cell, dict):
        # Hugging Face's image column is {"bytes": ..., "path": ...}.
        if cell.get("bytes") or "path" not in cell:
            raise ValueError("the image is inside the table, which works in Parquet only")
        cell = cell["path"]
    return id_text(cell)
