"""Manifests whose rows are JSON objects: JSON Lines, and one array."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from beam_tfrec.errors import quoted
from beam_tfrec.manifest.chooser import Chooser
from beam_tfrec.manifest.columns import USUAL_NAMES, Columns, folded
from beam_tfrec.manifest.jsontext import JsonStream, parse_line
from beam_tfrec.manifest.model import PART_ROWS, Batch, Manifest, Part
from beam_tfrec.manifest.rows import RowMaker
from beam_tfrec.manifest.text import lines_of
from beam_tfrec.options import Options

Objects = Iterable[tuple[int, Any]]


class LinesPart(NamedTuple):
    manifest: Manifest
    columns: Columns
    line: int
    text: str

    def parse(self, options: Options) -> Iterator[Batch]:
        objects = _objects_of(self.manifest, self.line, self.text)
        yield _batch(self.manifest, self.columns, options, objects)


class ObjectsPart(NamedTuple):
    manifest: Manifest
    columns: Columns
    objects: list[tuple[int, Any]]

    def parse(self, options: Options) -> Iterator[Batch]:
        yield _batch(self.manifest, self.columns, options, self.objects)


def scan_lines(
    manifest: Manifest, blocks: Iterator[tuple[int, str]], options: Options
) -> Iterator[Part]:
    columns = None
    for line, text in blocks:
        if columns is None and (sample := list(_objects_of(manifest, line, text))):
            columns, news = _choose(manifest, options, sample, "JSON Lines")
            yield news
        if columns:
            yield LinesPart(manifest, columns, line, text)


def scan_array(manifest: Manifest, stream: JsonStream, options: Options) -> Iterator[Part]:
    columns = None
    items = stream.items()
    while objects := list(itertools.islice(items, PART_ROWS // 5)):
        if columns is None:
            columns, news = _choose(manifest, options, objects, "a JSON array")
            yield news
        yield ObjectsPart(manifest, columns, objects)
    stream.expect_end()


def _objects_of(manifest: Manifest, first_line: int, text: str) -> Iterator[tuple[int, Any]]:
    for line, content in enumerate(map(str.strip, lines_of(text)), first_line):
        if content:
            yield line, parse_line(manifest, line, content)


def _as_object(manifest: Manifest, line: int, value: Any) -> dict[str, Any]:
    if type(value) is str:
        return {"path": value}
    if not isinstance(value, dict):
        raise manifest.error(
            line,
            f'expected an object such as {{"path": "a.jpg", "label": 3}}, not {quoted(value)}.',
        )
    return value


def _choose(
    manifest: Manifest, options: Options, sample: Objects, form: str
) -> tuple[Columns, Batch]:
    objects = [_as_object(manifest, line, value) for line, value in sample]
    names = list({folded(name): name for value in objects for name in value}.values())
    rows = [[value.get(name) for name in names] for value in objects[:200]]
    chooser = Chooser(manifest, options, Columns(names, has_header=True), rows)
    return chooser.choose(form, may_lack_columns=True), chooser.news


def _batch(manifest: Manifest, columns: Columns, options: Options, objects: Objects) -> Batch:
    """Objects may leave fields out, and spell them in their own way."""
    indexes = {folded(name): index for index, name in enumerate(columns.names)}
    known: dict[str, int | None] = {}

    def locate(name: str, line: int) -> int | None:
        index = indexes.get(folded(name))
        for role, found in (("label", columns.labels), ("split", "split" in columns.single)):
            is_unset = not found and getattr(options.columns, f"{role}_column") is None
            if index is None and is_unset and folded(name) in USUAL_NAMES[role][:2]:
                raise manifest.error(
                    line, f"the first rows have no {quoted(name)}. Give --{role}-column {name}."
                )
        return index

    def records() -> Iterator[tuple[int, list[Any]]]:
        for line, value in objects:
            record: list[Any] = [None] * len(columns.names)
            for name, cell in _as_object(manifest, line, value).items():
                if name not in known:
                    known[name] = locate(name, line)
                if (index := known[name]) is not None:
                    record[index] = cell
            yield line, record

    batch = RowMaker(manifest, columns, options).batch(records())
    batch.columns = {folded(name): "" for name in known}
    return batch
