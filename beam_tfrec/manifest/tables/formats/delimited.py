"""CSV, TSV, tables with spaces between their cells, and Caffe's lists of `path label`."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from beam_tfrec.errors import UsageError
from beam_tfrec.limits import MAX_LINE_CHARACTERS
from beam_tfrec.manifest.cells import MEDIA_EXTENSIONS, is_media_name, is_number
from beam_tfrec.manifest.chunks import CHUNK_ROWS, Batch, Chunk, Manifest
from beam_tfrec.manifest.opened import OpenManifest
from beam_tfrec.manifest.tables.columns.roles import ColumnMap
from beam_tfrec.manifest.tables.grids import choose_columns, table_batch
from beam_tfrec.manifest.tables.header import SAMPLE_RECORDS, Records, Start, find_start
from beam_tfrec.manifest.text import count_lines, line_blocks, lines_of, without_gaps
from beam_tfrec.model.splits import is_split_word
from beam_tfrec.options import Options
from beam_tfrec.options.values import WHITESPACE

# Two ways to read a line that no delimiter cuts.
_CAFFE, _WHOLE_LINE = "caffe", "\x1f"
_FORMS = {
    ",": "comma-separated",
    ";": "semicolon-separated",
    "\t": "tab-separated",
    "|": "bar-separated",
    _CAFFE: "a list of paths and labels",
    _WHOLE_LINE: "a list of paths",
}
# Further down there are chunks enough for every worker, and large ones shuffle more cheaply.
_LINES_TO_SHARE_OUT = 200_000
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*(?:\r\n|\r|\n)', re.IGNORECASE)
_CAFFE_LINE = re.compile(rf'"?(.*\.(?:{MEDIA_EXTENSIONS}))"?\s+(.*)|(.*\S)\s+(-?[\d.]+)', re.I)
_OPENING_QUOTE = re.compile(r'(?<![^\t\r\n]) *"')
_QUOTED_CELL = re.compile(r'"((?:[^"]++|"")*+)(" *(?![^\t\r\n]))?')
_REST_OF_A_CELL = re.compile(r"[^\t\r\n]*")
_LINE_WITH_A_FILE = re.compile(
    rf"\.(?:{MEDIA_EXTENSIONS})[\r\n]|[\r\n].*\.(?:{MEDIA_EXTENSIONS})\t", re.IGNORECASE
)


class _OpenQuote(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


class TextChunk(NamedTuple):
    """A chunk of a delimited table: whole records as text, and the number of the first line."""

    manifest: Manifest
    columns: ColumnMap
    line: int
    text: str

    def parse(self, options: Options) -> Iterator[Batch]:
        records = _records(self.manifest, self.line, self.text, self.columns.delimiter)
        yield table_batch(self.manifest, self.columns, options, records)


def recognises(opened: OpenManifest) -> bool:
    """Always true, since any text can be read as a table. So this format comes last."""
    return True


def scan(opened: OpenManifest) -> Iterator[Chunk]:
    manifest, options = opened.manifest, opened.options
    blocks = _without_gaps(line_blocks(manifest, opened.text()))
    head, delimiter = _first_pieces(blocks), options.columns.delimiter
    if head and (stated := _SEP_LINE.match(head[0][1])):
        head[0], delimiter = (head[0][0] + 1, head[0][1][stated.end() :]), delimiter or stated[1]
    delimiter, sample, start = _detect(manifest, head, delimiter, options)
    if start.first_row >= len(sample):
        _refuse_hidden_rows(manifest, itertools.chain(head, blocks), delimiter, len(sample))
        return
    form = _FORMS.get(
        delimiter, f"separated by {delimiter if delimiter == WHITESPACE else repr(delimiter)}"
    )
    columns, notes = choose_columns(manifest, options, sample, start, form, delimiter)
    yield Batch([], notes)
    first = sample[start.first_row][0]
    rest = [
        (max(line, first), "".join(lines_of(piece)[max(0, first - line) :])) for line, piece in head
    ]
    for block in _whole_records(manifest, itertools.chain(rest, blocks), delimiter):
        for line, text in _in_even_runs(*block):
            yield TextChunk(manifest, columns, line, text)


def _in_even_runs(line: int, text: str) -> Iterator[tuple[int, str]]:
    """Cuts a block of many short lines into chunks, which is safe only if it has no quote."""
    runs = -(-count_lines(text) // CHUNK_ROWS)
    if runs < 2 or line > _LINES_TO_SHARE_OUT or '"' in text:
        yield line, text
        return
    lines = lines_of(text)
    step = -(-len(lines) // runs)
    for start in range(0, len(lines), step):
        yield line + start, "".join(lines[start : start + step])


def _without_gaps(blocks: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Leaves out long runs of blank lines, unless they may lie inside a quoted cell."""
    quotes = 0
    for block in blocks:
        pieces = list(without_gaps(*block))
        counts = [text.count('"') for _, text in pieces]
        yield from [block] if any(count % 2 for count in (quotes, *counts)) else pieces
        quotes += sum(counts)


def _first_pieces(blocks: Iterator[tuple[int, str]]) -> list[tuple[int, str]]:
    """The first two blocks, joined unless a gap parts them, since a quoted cell may span both."""
    pieces = list(itertools.islice(blocks, 2))
    if len(pieces) == 2 and pieces[0][0] + count_lines(pieces[0][1]) == pieces[1][0]:
        return [(pieces[0][0], pieces[0][1] + pieces[1][1])]
    return pieces


def _refuse_hidden_rows(
    manifest: Manifest, blocks: Iterator[tuple[int, str]], delimiter: str, sampled: int
) -> None:
    """Raises if there are rows although the sample held none.

    A stray quote may hide them, or they may start further down.
    """
    chunks = _whole_records(manifest, blocks, delimiter)
    records = (record for chunk in chunks for record in _records(manifest, *chunk, delimiter))
    if found := next(itertools.islice(records, sampled, None), None):
        raise manifest.error(
            found[0], "the table starts too far down in the file. Remove the lines above the table."
        )


def _detect(
    manifest: Manifest, pieces: list[tuple[int, str]], given: str | None, options: Options
) -> tuple[str, Records, Start]:
    heads = [(line, "".join(lines_of(text)[: 50 * SAMPLE_RECORDS])) for line, text in pieces]

    def read_with(delimiter: str) -> tuple[str, Records, Start]:
        texts = ((line, _with_loose_quotes_kept(text, delimiter)) for line, text in heads)
        records = (
            record for head in texts for record in _records(manifest, *head, delimiter, False)
        )
        sample = list(itertools.islice(records, SAMPLE_RECORDS))
        return delimiter, sample, find_start(sample, options)

    if given:
        return read_with(given)
    best = max(map(read_with, _FORMS), key=lambda reading: _plausibility(*reading))
    if best[0] in (_CAFFE, _WHOLE_LINE):
        spaced = read_with(WHITESPACE)
        if _is_spaced_table(*spaced[1:], options, manifest.is_joined):
            return spaced
    return best


def _is_spaced_table(sample: Records, start: Start, options: Options, is_joined: bool) -> bool:
    """Whether spaces part cells. In a Caffe list they may as well lie inside a path or a label."""
    rows = [record for _, record in sample[start.first_row :]]
    widths = {*map(len, rows), *([len(start.header)] if start.header else [])}
    if not rows or len(widths) > 1 or min(widths) < 2:
        return False
    columns = list(zip(*rows, strict=True))
    image = next((i for i, cells in enumerate(columns) if all(map(is_media_name, cells))), None)
    if is_joined or options.tables.join:
        return True
    if start.header:
        return bool(start.names_known) or image is not None
    if image is None:
        return False
    if image:
        # "1 birds/a.jpg", where a file called "1 a.jpg" would have no folder after the space.
        return image == 1 and all(row[0].isdecimal() and "/" in row[1] for row in rows)
    has_own_kind = any(
        all(is_number(cell) or is_split_word(cell.lower()) for cell in cells)
        for cells in columns[1:]
    )
    labels = options.labels
    return (
        len(columns) > 2
        and has_own_kind
        and not (labels.multi_label or labels.label_type == "text")
    )


def _plausibility(delimiter: str, sample: Records, start: Start) -> tuple[int, ...]:
    header_rows = 1 if start.header else 0
    table = [record for _, record in sample[start.first_row - header_rows :]]
    rows = table[header_rows:]
    cuts = len(table[0]) > 1 if start.header else 2 * sum(len(row) > 1 for row in rows) > len(rows)
    return (
        # A delimiter that cuts nothing would only cut the paths that happen to hold it.
        cuts or delimiter == _WHOLE_LINE,
        start.names_known,
        any(is_media_name(cell) for row in rows[:20] for cell in row),
        cuts,
        len(set(map(len, table))) <= 1,
        delimiter != _CAFFE,
    )


def _records(
    manifest: Manifest, first_line: int, text: str, delimiter: str, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not blank, with its first line."""
    if delimiter == _CAFFE:
        for line, content in enumerate(map(str.strip, lines_of(text)), first_line):
            if content:
                found = None if is_media_name(content) else _CAFFE_LINE.fullmatch(content)
                yield line, [part for part in found.groups() if part] if found else [content]
        return
    if delimiter == WHITESPACE:
        text, delimiter = (
            "\n".join(raw_line.strip().replace("\t", " ") for raw_line in lines_of(text)),
            " ",
        )
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_CHARACTERS))
    if '" ' in text:
        text = _without_padding(text, delimiter)
    reader = csv.reader(lines_of(text), delimiter=delimiter, strict=strict, skipinitialspace=True)
    line = first_line
    try:
        for record in reader:
            following = first_line + reader.line_num
            if following > line + 1 and strict:
                _refuse_swallowed_rows(manifest, line, record, delimiter)
            if record and (record[0].strip() or any(map(str.strip, record))):
                yield line, record
            line = following
    except csv.Error as error:
        if "unexpected end of data" in str(error):
            raise _OpenQuote(line) from None
        raise _stray_quote(manifest, line) from None


def _with_loose_quotes_kept(text: str, delimiter: str, is_the_end: bool = False) -> str:
    """Quotes each tab-separated cell that only starts with a quote, so that it is kept as it is.

    Tab-separated lists are often written with no quoting.
    """
    if delimiter != "\t" or '"' not in text:
        return text
    pieces, done = [], 0
    while opening := _OPENING_QUOTE.search(text, done):
        start = opening.end() - 1
        cell = _QUOTED_CELL.match(text, start)
        assert cell
        has_rows = "\t" in cell[1] and _LINE_WITH_A_FILE.search(cell[1])
        is_closed = cell[2] is not None
        may_go_on = cell.end() == len(text) and not is_the_end
        if (is_closed or may_go_on) and not has_rows:
            pieces.append(text[done : cell.end()])
            done = cell.end()
        else:
            loose = _REST_OF_A_CELL.match(text, start)
            assert loose
            pieces += [text[done:start], '"', loose[0].replace('"', '""'), '"']
            done = loose.end()
    return "".join([*pieces, text[done:]])


def _without_padding(text: str, delimiter: str) -> str:
    """Drops spaces after a quoted cell, which the strict reader would take for a stray quote."""
    mark = re.escape(delimiter)
    cell = rf'((?:^|(?<=[{mark}\r\n])) *"(?:[^"]|"")*+") *(?=[{mark}\r\n]|$)'
    return text if delimiter == " " else re.sub(cell, r"\1", text)


def _refuse_swallowed_rows(manifest: Manifest, line: int, record: list[str], mark: str) -> None:
    """Raises if two stray quotes have paired up into one cell that holds the rows between them."""
    for cell in record:
        lines = [text.split(mark) for text in cell.splitlines()]
        if len(lines) > 1:
            is_row_shaped = len(record) > 1 and cell.count(mark) == (len(lines) - 1) * (
                len(record) - 1
            )
            names_images = any(is_media_name(part) for parts in lines for part in parts)
            lacks_names = not any(map(is_media_name, record)) and " " not in cell
            if (names_images and (mark in cell or len(record) == 1)) or (
                is_row_shaped and lacks_names
            ):
                raise _stray_quote(manifest, line)


def _stray_quote(manifest: Manifest, line: int) -> UsageError:
    return manifest.error(
        line,
        "a quote in this row is not closed where its cell ends. Remove it, or write it twice "
        'inside a quoted cell: "5"" disk".',
    )


def _whole_records(
    manifest: Manifest, blocks: Iterator[tuple[int, str]], delimiter: str
) -> Iterator[tuple[int, str]]:
    """Moves the ends of blocks out of quoted cells, so that each block parses alone."""
    held_line, held = 0, ""
    for line, text in blocks:
        if held and '"' not in text.replace('""', ""):
            text, held = "", held + text
        elif held:
            line, text, held = held_line, held + text, ""
        if '"' in text:
            text = _with_loose_quotes_kept(text, delimiter)
            try:
                for _ in _records(manifest, line, text, delimiter):
                    pass
            except _OpenQuote as quote:
                lines = lines_of(text)
                held_line = quote.line
                text, held = "".join(lines[: held_line - line]), "".join(lines[held_line - line :])
        if len(held) > MAX_LINE_CHARACTERS:
            break
        if '"' in text:
            yield line, text
        else:
            yield from without_gaps(line, text)
    if held and delimiter == "\t" and len(held) <= MAX_LINE_CHARACTERS:
        yield held_line, _with_loose_quotes_kept(held, delimiter, is_the_end=True)
    elif held:
        raise _stray_quote(manifest, held_line)
