"""Parquet manifests, with a chunk for each row group. A row's line is its number, from 1."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from beam_tfrec.manifest.cells import Cell, Number
from beam_tfrec.manifest.opened import OpenManifest
from beam_tfrec.manifest.packed.parquet_files import open_parquet
from beam_tfrec.manifest.parts import PART_ROWS, Batch, Manifest, Part
from beam_tfrec.manifest.tables.chooser import ColumnChooser
from beam_tfrec.manifest.tables.columns import ColumnMap
from beam_tfrec.manifest.tables.rows import RowMaker
from beam_tfrec.options import Options

if TYPE_CHECKING:
    from pyarrow import RecordBatch
    from pyarrow.parquet import ParquetFile


class RowGroup(NamedTuple):
    """A chunk of a Parquet manifest: one row group, and the line of its first row."""

    manifest: Manifest
    columns: ColumnMap
    group: int
    line: int

    def parse(self, options: Options) -> Iterator[Batch]:
        names, line = self.columns.names, self.line
        needed = self.columns.in_file([*self.columns.used(), *self.columns.unstored])
        wanted = [names[index] for index in sorted(needed)]
        maker = RowMaker(self.manifest, self.columns, options)
        with open_parquet(self.manifest) as file:
            for table in file.iter_batches(PART_ROWS, [self.group], wanted, use_threads=False):
                yield maker.batch(enumerate(records_of(table, names), line))
                line += table.num_rows


def recognises(opened: OpenManifest) -> bool:
    return opened.first_bytes.startswith(b"PAR1") and not opened.first_bytes[4:5].isalnum()


def scan(opened: OpenManifest) -> Iterator[Part]:
    manifest, options = opened.manifest, opened.options
    with open_parquet(manifest) as file:
        names = list(file.schema_arrow.names)
        if (first := next(file.iter_batches(200, use_threads=False), None)) is None:
            return
        chooser = ColumnChooser(manifest, options, ColumnMap(names, True), records_of(first, names))
        columns = chooser.choose("Parquet")
        columns.unstored = without_bytes(columns.unstored, file)
        yield Batch([], chooser.notes)
        line = 1
        for group in range(file.num_row_groups):
            yield RowGroup(manifest, columns, group, line)
            line += file.metadata.row_group(group).num_rows


def without_bytes(indexes: list[int], file: "ParquetFile") -> list[int]:
    """Drops the binary columns.

    Reading bytes only to compare them would cost more than the rest of the build.
    """
    types = list(map(str, file.schema_arrow.types))
    return [index for index in indexes if index >= len(types) or "binary" not in types[index]]


def records_of(table: "RecordBatch", names: list[str]) -> list[list[Cell]]:
    blank = [None] * table.num_rows
    present = dict(zip(table.schema.names, table.columns, strict=True))
    columns = [list(map(as_cell, present[n].to_pylist())) if n in present else blank for n in names]
    return list(map(list, zip(*columns, strict=True)))


def as_cell(value: object) -> Cell:
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, dict):
        return {name: as_cell(part) for name, part in value.items()}
    if isinstance(value, list):
        return [as_cell(part) for part in value]
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape")
    if isinstance(value, int | float):
        return None if math.isnan(value) else Number(value)
    return str(value)
