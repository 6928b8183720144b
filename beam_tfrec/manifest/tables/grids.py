"""What delimited text and spreadsheets share: a start to find, and rows that must fit it."""

from collections.abc import Iterable, Iterator

from beam_tfrec.manifest.cells import is_media_name
from beam_tfrec.manifest.chunks import Batch, Manifest, ManifestNotes
from beam_tfrec.manifest.tables.columns.chooser import ColumnChooser
from beam_tfrec.manifest.tables.columns.roles import ColumnMap
from beam_tfrec.manifest.tables.header import Records, Start
from beam_tfrec.manifest.tables.rows import RowMaker
from beam_tfrec.options import Options
from beam_tfrec.options.values import WHITESPACE


def choose_columns(
    manifest: Manifest, options: Options, records: Records, start: Start, form: str, delimiter: str
) -> tuple[ColumnMap, ManifestNotes]:
    sample = [record for _, record in records[start.first_row :]]
    names = [name.strip() for name in start.header or [""] * max(map(len, sample), default=0)]
    if names and names[0].startswith("#"):
        names[0] = names[0].lstrip("# ")
    form += ", with a header" if start.header else ", with no header"
    if start.is_one_name_short:
        form += " that is one name short"
    titles = start.first_row - 1 if start.header else start.first_row
    if titles:
        form += f", starting at line {records[titles][0]}"
    columns = ColumnMap(names, start.header is not None, delimiter)
    chooser = ColumnChooser(manifest, options, columns, sample)
    # Such tables list attributes, one of which is nearly always meant as the label.
    columns = chooser.choose(form, must_ask=start.is_one_name_short or delimiter == WHITESPACE)
    if titles and not start.header:
        chooser.notes.warnings.append(
            f"{manifest.path}: the text before line {records[titles][0]} was read as a title. If "
            "it is data, give --header=false."
        )
    return columns, chooser.notes


def table_batch(
    manifest: Manifest,
    columns: ColumnMap,
    options: Options,
    records: Iterable[tuple[int, list[str]]],
) -> Batch:
    return RowMaker(manifest, columns, options).batch(_fitting(manifest, columns, options, records))


def _fitting(
    manifest: Manifest,
    columns: ColumnMap,
    options: Options,
    records: Iterable[tuple[int, list[str]]],
) -> Iterator[tuple[int, list[str]]]:
    names = [columns.names[index] for index in sorted(columns.in_file(range(len(columns.names))))]
    used = columns.in_file(columns.used())
    needed = max(used, default=0) + 1
    last = max(used | {index for index, name in enumerate(names) if name}, default=0) + 1
    width = last if columns.has_header else max(len(names), needed)
    if len(names) < len(columns.names):
        # The places after the file's own columns belong to the implied ones.
        width = min(width, len(names))
    is_ragged = options.labels.multi_label and not (columns.has_header or columns.awaits_join)
    probe = min(used, default=0)
    for line, record in records:
        if columns.has_header and len(record) > probe and record[probe].strip() == names[probe]:
            # Tables joined with `cat` repeat their header.
            if [cell.strip() for cell in record[:width]] == names[:width]:
                continue
        if len(record) > width and not is_ragged and any(map(str.strip, record[width:])):
            is_unnamed = len(record) <= len(names) and not any(map(is_media_name, record[width:]))
            if not is_unnamed:
                raise manifest.error(
                    line,
                    f"the row has {len(record)} cells, but the table has {width} columns. "
                    f"Put quotes around any value that holds a {columns.delimiter!r}.",
                )
        if len(record) < needed and columns.has_header:
            raise manifest.error(
                line,
                f"the row has {len(record)} of the table's {width} cells. If the file is whole, "
                f"write a {columns.delimiter!r} for each blank cell, or remove the row.",
            )
        yield line, record
