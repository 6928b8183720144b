"""A WebDataset shard: a tar whose members make one sample when their names agree up to a dot.

It is read as a table. A sample's line is its number, from 1, in order of name.
"""

import functools
import heapq
import itertools
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from beam_tfrec import storage
from beam_tfrec.images.formats import EXTENSIONS
from beam_tfrec.limits import MAX_LINE_CHARACTERS
from beam_tfrec.manifest.cells import Cell, Number, folded, is_image_name
from beam_tfrec.manifest.folders.evidence import Judge
from beam_tfrec.manifest.folders.reading import ANNOTATION, IMAGE, Ledger, Reading
from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.manifest.packed import as_table
from beam_tfrec.manifest.parts import Batch, Manifest, Part
from beam_tfrec.manifest.paths import ExactPath
from beam_tfrec.manifest.tables import json_rows
from beam_tfrec.manifest.tables.columns import ColumnMap, named_columns
from beam_tfrec.manifest.tables.json_rows import JsonRow
from beam_tfrec.model import Rejection
from beam_tfrec.options import Options
from beam_tfrec.parallel import fetch_ahead
from beam_tfrec.storage import paths

_TAR = re.compile(r"\.(?:tgz|tar(?:\.\w+)?)(?:/|$)", re.IGNORECASE)
_SIDECARS = ("cls", "txt", "json")
_SAMPLED = 50
_BOX = re.compile(rb"(?<![\d.])(?:-?[\d.]{1,30}[\s,;|:]{1,9}){3}-?\d")
# Each sample has up to three members to fetch.
_SAMPLES_IN_A_CHUNK = 2_000


class Sample(NamedTuple):
    """The members of a tar that share a stem, and so make one row."""

    line: int
    stem: str
    members: dict[str, str]
    """The members' paths, by what follows the first dot of their names."""


class Samples(NamedTuple):
    """A chunk of a WebDataset shard's samples."""

    manifest: Manifest
    columns: ColumnMap
    samples: list[Sample]

    def parse(self, options: Options) -> Iterator[Batch]:
        read = list(fetch_ahead(_read, self.samples))
        batch = json_rows.batch_of(self.manifest, self.columns, options, (row for row, _ in read))
        yield as_table.with_rejections(batch, {row.line: fault for row, fault in read if fault})


def _read(sample: Sample) -> tuple[JsonRow, Rejection | None]:
    cells: dict[str, Cell] = {"sample": paths.name(sample.stem)}
    fields: dict[str, Cell] = {}
    fault = None
    image = _image_of(sample)
    for name, path in sample.members.items():
        try:
            if name == "json":
                value = json.loads(
                    _text(path), parse_int=Number, parse_float=Number, parse_constant=lambda _: None
                )
                fields = value if isinstance(value, dict) else {"json": value}
            elif name.rpartition(".")[2] in ("cls", "txt"):
                cells[name] = _text(path)
            else:
                cells["image" if name == image else name] = ExactPath(path)
        except (ValueError, RecursionError, FileNotFoundError, storage.TooLarge) as error:
            fault = Rejection("damaged", f"it cannot be read: {str(error)[:200]}", path)
    cells |= {
        f"json.{name}" if name in (*cells, "image") else name: cell for name, cell in fields.items()
    }
    return JsonRow(cells, sample.line, sample.line), fault


def _text(path: str) -> str:
    return storage.read_stamped(path, MAX_LINE_CHARACTERS)[0].decode("utf-8-sig")


def _image_of(sample: Sample) -> str | None:
    """The name of a sample's image.

    A JPEG comes before a PNG, which beside one is likely a mask.
    """
    return next((name for name in EXTENSIONS if name in sample.members), None)


def _samples(listing: Survey) -> Iterator[Sample]:
    lines = itertools.count(1)
    for folder in listing.folders():
        listed = heapq.merge(folder.images, *folder.others.values())
        for stem, together in itertools.groupby(listed, lambda name: name.partition(".")[0]):
            members = {
                name[len(stem) + 1 :].lower(): folder.file(name)
                for name in together
                if name != stem
            }
            has_image = any(map(is_image_name, members.values()))
            if (has_image or members.keys() & {"cls", "json"}) and not stem.startswith("__"):
                yield Sample(next(lines), folder.file(stem), members)


def is_one(listing: Survey) -> bool:
    """Whether the listing is of a WebDataset shard.

    Folders of classes may have captions beside their images too, but no .cls.
    """
    folder = listing.root.path
    if not (_TAR.search(folder) and storage.is_in_archive(f"{folder}/")):
        return False
    first = list(itertools.islice(_samples(listing), _SAMPLED))
    whole = [sample.members for sample in first if any(map(is_image_name, sample.members.values()))]
    fields = {name for members in whole for name in members}
    return "cls" in fields or bool(fields & {*_SIDECARS} and not listing.root.folders)


def read(listing: Survey, classifier: Judge) -> Reading | None:
    if not is_one(listing):
        return None
    named = {
        folded(column)
        for column in (*named_columns(listing.options), *listing.options.tables.ignore_columns)
    }
    texts = (sample.members["txt"] for sample in _samples(listing) if "txt" in sample.members)
    has_captions = not any(
        _BOX.search(listing.start_of(path)) for path in itertools.islice(texts, 5)
    )
    known = {"cls", "json", "txt"} if has_captions else {"cls", "json"}
    claims = {
        path: ANNOTATION
        for sample in _samples(listing)
        for name, path in sample.members.items()
        if name.rpartition(".")[2] in known or folded(name) in named
    }
    return Reading("WebDataset", claims, functools.partial(_chunks, listing))


def _chunks(listing: Survey, ledger: Ledger) -> Iterator[Part]:
    manifest, samples = listing.manifest._replace(is_found=True), _samples(listing)
    ledger.take_the_rest(IMAGE)
    first = list(itertools.islice(samples, _SAMPLED))
    rows = [row for row, _ in fetch_ahead(_read, first)]
    fields = {name for sample in first for name in sample.members}
    options = as_table.with_columns(
        listing.options,
        path_column="image" if any(map(_image_of, first)) else None,
        label_column="cls" if "cls" in fields else None,
    )
    options = as_table.ignoring(options, "sample")
    columns, notes = json_rows.choose_columns(manifest, options, rows, "WebDataset")
    notes.unused_columns.discard("sample")
    as_table.account_for_images(
        manifest, (name for name in fields if is_image_name(f".{name}")), options, notes
    )
    yield Batch([], notes)
    samples = itertools.chain(first, samples)
    while some := list(itertools.islice(samples, _SAMPLES_IN_A_CHUNK)):
        yield Samples(manifest, columns, some)
