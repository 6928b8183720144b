"""One JSON array of objects."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from beam_tfrec.manifest.jsontext import JsonStream
from beam_tfrec.manifest.opened import OpenManifest
from beam_tfrec.manifest.parts import PART_ROWS, Batch, Manifest, Part
from beam_tfrec.manifest.tables import json_rows
from beam_tfrec.manifest.tables.columns import ColumnMap
from beam_tfrec.manifest.tables.json_rows import JsonRow
from beam_tfrec.options import Options

_START = re.compile(r'\s*\[\s*(?:[{\["]|\]\s*$|$)')


class ArrayPart(NamedTuple):
    """A chunk of a JSON array: some of its objects, decoded already."""

    manifest: Manifest
    columns: ColumnMap
    objects: list[JsonRow]

    def parse(self, options: Options) -> Iterator[Batch]:
        yield json_rows.batch_of(self.manifest, self.columns, options, self.objects)


def recognises(opened: OpenManifest) -> bool:
    return _START.match(opened.first_text) is not None


def scan(opened: OpenManifest) -> Iterator[Part]:
    manifest, options, columns = opened.manifest, opened.options, None
    stream = JsonStream(manifest, opened.text())
    items = _numbered(stream)
    while objects := list(itertools.islice(items, PART_ROWS // 5)):
        if columns is None:
            columns, notes = json_rows.choose_columns(manifest, options, objects, "a JSON array")
            yield Batch([], notes)
        yield ArrayPart(manifest, columns, objects)
    stream.expect_end()


def _numbered(stream: JsonStream) -> Iterator[JsonRow]:
    places = itertools.count()
    for line, sharing in itertools.groupby(stream.items(), lambda item: item[0]):
        for earlier, (_, value) in enumerate(sharing):
            yield JsonRow(value, line, next(places), earlier)
