"""JSON Lines: an object a line."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from beam_tfrec.manifest.jsontext import parse_line
from beam_tfrec.manifest.opened import OpenManifest
from beam_tfrec.manifest.parts import Batch, Manifest, Part
from beam_tfrec.manifest.tables import json_rows
from beam_tfrec.manifest.tables.columns import ColumnMap
from beam_tfrec.manifest.tables.json_rows import JsonRow
from beam_tfrec.manifest.text import line_blocks, lines_of, without_gaps
from beam_tfrec.options import Options

# A file with a remark first is refused either way, but as JSON the message names the line at fault.
_START = re.compile(r'\s*\{\s*["}]|(?:(?:#|//|```)[^\n]*\n)+\s*\{\s*"')


class LinesPart(NamedTuple):
    """A chunk of a JSON Lines file: whole lines as text, and the number of the first."""

    manifest: Manifest
    columns: ColumnMap
    line: int
    text: str

    def parse(self, options: Options) -> Iterator[Batch]:
        objects = _objects_of(self.manifest, self.line, self.text)
        yield json_rows.batch_of(self.manifest, self.columns, options, objects)


def recognises(opened: OpenManifest) -> bool:
    return _START.match(opened.first_text) is not None


def scan(opened: OpenManifest) -> Iterator[Part]:
    manifest, columns = opened.manifest, None
    blocks = line_blocks(manifest, opened.text())
    for line, text in (piece for block in blocks for piece in without_gaps(*block)):
        if columns is None and (sample := list(_objects_of(manifest, line, text))):
            columns, notes = json_rows.choose_columns(
                manifest, opened.options, sample, "JSON Lines"
            )
            yield Batch([], notes)
        if columns:
            yield LinesPart(manifest, columns, line, text)


def _objects_of(manifest: Manifest, first_line: int, text: str) -> Iterator[JsonRow]:
    for line, content in enumerate(map(str.strip, lines_of(text)), first_line):
        if content:
            yield JsonRow(parse_line(manifest, line, content), line, line)
