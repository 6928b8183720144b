"""Excel's .xlsx. Its cells are read as the text that the sheet shows."""

import datetime
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from beam_tfrec.errors import Error, quoted, suggest
from beam_tfrec.limits import FREE_EXPANSION_BYTES, MAX_CELL_BYTES, MAX_EXPANSION
from beam_tfrec.manifest.cells import is_media_name
from beam_tfrec.manifest.chunks import CHUNK_ROWS, Batch, Chunk, Manifest
from beam_tfrec.manifest.opened import OpenManifest
from beam_tfrec.manifest.tables.columns.roles import ColumnMap
from beam_tfrec.manifest.tables.grids import choose_columns, table_batch
from beam_tfrec.manifest.tables.header import SAMPLE_RECORDS, Records, find_start
from beam_tfrec.options import Options

if TYPE_CHECKING:
    from openpyxl import Workbook
    from openpyxl.cell import Cell
    from openpyxl.worksheet.worksheet import Worksheet

# Stands for a formula with no saved result, or an error such as #REF!. It cannot occur in XML.
_NO_VALUE = "\0"
_END_OF_A_STRING, _TAG = re.compile(rb"si/?>"), re.compile(rb"<")


class _LongCell(Exception):
    """A cell is longer than the limit. The one argument is its line."""


class SheetChunk(NamedTuple):
    """A chunk of a sheet: some of its records, read already."""

    manifest: Manifest
    columns: ColumnMap
    records: Records

    def parse(self, options: Options) -> Iterator[Batch]:
        width, used = max(len(self.columns.names), *self.columns.used()), self.columns.used()
        for line, record in self.records:
            # A sheet does not store the blank cells that end a row.
            record += [""] * (width - len(record))
            if any(cell == _NO_VALUE and index in used for index, cell in enumerate(record)):
                raise self.manifest.error(
                    line,
                    "a cell holds an error, or a formula that was never calculated. Open the "
                    "workbook in a spreadsheet program, correct it and save it.",
                )
        yield table_batch(self.manifest, self.columns, options, self.records)


def recognises(opened: OpenManifest) -> bool:
    return opened.first_bytes.startswith(b"PK\x03\x04")


def scan(opened: OpenManifest) -> Iterator[Chunk]:
    import openpyxl

    manifest, options = opened.manifest, opened.options
    try:
        _check_sizes(opened)
        with warnings.catch_warnings(action="ignore"):
            results, formulas = (
                openpyxl.load_workbook(opened.stream, read_only=True, data_only=only)
                for only in (True, False)
            )
        title = _choose_sheet(manifest, results, formulas, options)
        records = _records(results[title], formulas[title])
        sample = list(itertools.islice(records, SAMPLE_RECORDS))
        start = find_start(sample, options)
        if start.first_row >= len(sample):
            return
        form = f"sheet {quoted(title)}"
        columns, notes = choose_columns(manifest, options, sample, start, form, "\t")
        yield Batch([], notes)
        body = itertools.chain(sample[start.first_row :], records)
        while chunk := list(itertools.islice(body, CHUNK_ROWS)):
            yield SheetChunk(manifest, columns, chunk)
    except _LongCell as cell:
        raise _too_long(manifest, cell.args[0]) from None
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise manifest.error(
            None,
            f"this is not a complete .xlsx workbook ({error}). If it is an archive, unpack it "
            "first.",
        ) from None


def _too_long(manifest: Manifest, line: int | None) -> Error:
    return manifest.error(
        line, f"a cell is longer than the limit of {MAX_CELL_BYTES:,} bytes. Shorten it."
    )


def _check_sizes(opened: OpenManifest) -> None:
    """Refuses a huge text or workbook before openpyxl, which would hold all of it in memory."""
    with zipfile.ZipFile(opened.stream) as workbook:
        members = [
            entry for entry in workbook.infolist() if entry.filename.endswith((".xml", ".rels"))
        ]
        for member in members:
            end = _END_OF_A_STRING if "sharedStrings" in member.filename else _TAG
            with workbook.open(member) as file:
                # A whole block in which no text ends lies inside one.
                for _ in range(min(member.file_size, FREE_EXPANSION_BYTES) // MAX_CELL_BYTES):
                    if not end.search(file.read(MAX_CELL_BYTES)):
                        raise _too_long(opened.manifest, None)
    allowed = sum(entry.compress_size for entry in members) * MAX_EXPANSION + FREE_EXPANSION_BYTES
    if sum(entry.file_size for entry in members) > allowed:
        raise opened.manifest.error(
            None,
            f"the workbook expands to over {MAX_EXPANSION} times its size. Save the sheet as CSV.",
        )


def _choose_sheet(
    manifest: Manifest, results: "Workbook", formulas: "Workbook", options: Options
) -> str:
    titles: list[str] = [sheet.title for sheet in results.worksheets]
    if wanted := options.columns.sheet_name:
        if wanted not in titles:
            raise manifest.error(
                None, f"the workbook has no sheet {quoted(wanted)}.{suggest(wanted, titles)}"
            )
        return wanted
    ranks = {}
    for sheet in results.worksheets:
        sample = list(itertools.islice(_records(sheet, formulas[sheet.title]), 50))
        has_images = any(is_media_name(cell) for _, record in sample for cell in record)
        is_known = find_start(sample, options).names_known > 0
        ranks[sheet.title] = (has_images, is_known, bool(sample), sheet.sheet_state == "visible")
    best = [title for title in titles if ranks[title][0] or ranks[title] == max(ranks.values())]
    if len(best) > 1 and ranks[best[0]][2]:
        listed = ", ".join(map(quoted, best))
        raise manifest.error(None, f"sheets {listed} all hold tables. Choose with --sheet-name.")
    return best[0]


def _records(results: "Worksheet", formulas: "Worksheet") -> Iterator[tuple[int, list[str]]]:
    # Some programs save a wrong size, and openpyxl would stop at it.
    results.reset_dimensions()
    formulas.reset_dimensions()
    for line, pair in enumerate(zip(results.rows, formulas.rows, strict=True), 1):
        record = [_text(*cells) for cells in zip(*pair, strict=True)]
        if max(map(len, record), default=0) > MAX_CELL_BYTES:
            raise _LongCell(line)
        if any(map(str.strip, record)):
            yield line, record


def _text(cell: "Cell", formula: "Cell") -> str:
    value = cell.value
    is_unworked = value is None and formula.data_type == "f" and cell.data_type == "n"
    if is_unworked or (cell.data_type == "e" and value != "#N/A"):
        return _NO_VALUE
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float) and value == int(value) and abs(value) < 2**63:
        # The format 000000 is how a sheet shows the id 000123.
        padded = re.fullmatch("0+", cell.number_format or "")
        return str(int(value)).zfill(len(padded[0]) if padded else 0)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value)
