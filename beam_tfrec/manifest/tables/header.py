"""Finds where a table starts, and whether it has a header, from its first records."""

import itertools
import re
from typing import NamedTuple

from beam_tfrec.manifest.cells import folded, is_media_name, is_number
from beam_tfrec.manifest.tables.columns import USUAL_NAMES, named_columns
from beam_tfrec.options import Options
from beam_tfrec.storage import paths

Records = list[tuple[int, list[str]]]
"""The records of a table, each as its line number and its cells."""

SAMPLE_RECORDS = 200
_NAMES_A_FILE = re.compile(r"photo|pic|img|imag|bild|foto|file|path|name|frame|scan|sample|id$")


class Start(NamedTuple):
    """Where a table's rows start, and its header if it has one."""

    header: list[str] | None
    first_row: int
    """The index of the first record that is a row."""
    names_known: int = 0
    """How much of the header we recognise: evidence for choosing between delimiters."""
    is_one_name_short: bool = False
    """The header had no name for the first column, as R and CelebA write it. It has one now."""


def filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def find_start(records: Records, options: Options) -> Start:
    rows = [cells for _, cells in records]
    start = _find_start(rows, options)
    if start.header:
        names = list(itertools.dropwhile(lambda name: not name.strip(), reversed(start.header)))[
            ::-1
        ]
        if _lacks_first_name(names, rows[start.first_row :], options):
            return start._replace(header=["", *names], is_one_name_short=True)
    return start


def _lacks_first_name(names: list[str], rows: list[list[str]], options: Options) -> bool:
    """Whether every row has one cell more than the header, and the names fit one place on.

    Otherwise the extra cell may as well come from a delimiter inside the last one.
    """
    widths = {max(i for i, cell in enumerate(row, 1) if cell.strip()) for row in rows}
    if max(widths, default=0) != len(names) + 1 or min(map(len, rows)) <= len(names):
        return False
    path_names = {*USUAL_NAMES["path"], folded(options.columns.path_column or "path")}
    for index, name in enumerate(names):
        if folded(name) in path_names:
            return is_media_name(rows[0][index + 1]) and not is_media_name(rows[0][index])
    if is_media_name(rows[0][0]):
        return bool(names[0].strip()) and not _NAMES_A_FILE.search(folded(names[0]))
    return len(rows) > 1 and [row[0] for row in rows] == [str(i + 1) for i in range(len(rows))]


def _find_start(rows: list[list[str]], options: Options) -> Start:
    if options.columns.header is False or not rows:
        return Start(None, 0)
    first_image = next((i for i, cells in enumerate(rows) if _names_an_image(cells)), None)
    required = {folded(name) for name in named_columns(options)}
    scores = [_score(cells, required) for cells in rows[:first_image]]
    if any(scores):
        # A title may be called "Images" too, but it is narrower than the header.
        best = max(range(len(scores)), key=lambda i: (scores[i], filled(rows[i])))
        # Further down, one known name may be a value: a row whose label is "file".
        if best == 0 or scores[best] > 1 or filled(rows[best - 1]) < max(2, filled(rows[best])):
            return Start(rows[best], best + 1, scores[best])
    if first_image is None:
        widest = max(map(filled, rows))
        first = next(i for i, cells in enumerate(rows) if 2 * filled(cells) > widest)
        is_by_place = any(map(str.isdecimal, required))
        is_data = is_by_place or required == {"line"} or any(map(is_number, rows[first]))
        is_data = is_data or any(paths.is_url(cell.strip()) for cell in rows[first])
        has_header = options.columns.header or not is_data
        return Start(rows[first], first + 1) if has_header else Start(None, first)
    return _start_above_images(rows, first_image, bool(options.columns.header))


def _start_above_images(rows: list[list[str]], first_image: int, has_header: bool) -> Start:
    """Finds the start among the lines above the first image: titles, a header, or odd paths."""
    model = rows[first_image]
    first = first_image
    while first and (
        filled(above := rows[first - 1]) > 1
        or _is_blank_path(above, model)
        or (filled(model) == 1 and " " not in "".join(above).strip())
    ):
        first -= 1
    for index in reversed(range(first, first_image)):
        if list(filter(None, rows[index])) == list(map(str, range(max(2, filled(rows[index]))))):
            return Start(None, index + 1)  # What pandas writes for columns that have no names.
        if _reads_as_header(rows[index], rows[first_image:]):
            return Start(rows[index], index + 1)
    return Start(rows[first], first + 1) if has_header else Start(None, first)


def _names_an_image(cells: list[str]) -> bool:
    return any(map(is_media_name, cells))


def _is_blank_path(cells: list[str], row: list[str]) -> bool:
    return len(cells) == len(row) and not cells[list(map(is_media_name, row)).index(True)].strip()


def _score(cells: list[str], required: set[str]) -> int:
    """How many of the columns that we look for these cells would name."""
    names = set(map(folded, cells))
    named = {name for name in required & names if not name.isdecimal()}
    roles = sum(1 for usual in USUAL_NAMES.values() if names & set(usual))
    return len(named) * 4 + roles


def _reads_as_header(cells: list[str], below: list[list[str]]) -> bool:
    """Whether a record with no name that we know is unlike the rows below it, as a header is."""
    texts = [cell.strip() for cell in cells]
    path = list(map(is_media_name, below[0])).index(True)
    if path >= len(texts) or not texts[path] or re.search(r"[/\\.]|\d\d", texts[path]):
        return False
    return not any(
        is_number(text) or any(index < len(row) and row[index].strip() == text for row in below)
        for index, text in enumerate(texts)
        if text
    )
