"""Anyone's TFRecord file, as a table of its features. A record's line is its number, from 1."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from beam_tfrec import storage
from beam_tfrec.errors import UsageError, quoted, suggest
from beam_tfrec.images.formats import SNIFF_BYTES, looks_like_an_image
from beam_tfrec.manifest.cells import Cell, Number, folded
from beam_tfrec.manifest.chunks import CHUNK_ROWS, Batch, Chunk, Manifest
from beam_tfrec.manifest.embedded import as_table, boxes, class_ids, dataset
from beam_tfrec.manifest.embedded.example_names import find_names, is_ours
from beam_tfrec.manifest.embedded.examples import (
    MASK_FEATURES,
    ExampleFile,
    FeatureLayout,
    ForeignExample,
)
from beam_tfrec.manifest.embedded.values import EmbeddedCell, EmbeddedViews, entries_of
from beam_tfrec.manifest.objects.rules import LATE_OBJECTS
from beam_tfrec.manifest.opened import OpenManifest
from beam_tfrec.manifest.tables import json_rows
from beam_tfrec.manifest.tables.columns.roles import ColumnMap, named_columns
from beam_tfrec.manifest.tables.json_rows import JsonRow
from beam_tfrec.options import Options
from beam_tfrec.records import compression, example, framing
from beam_tfrec.records.example import Features, FeatureValues, NotAnExample
from beam_tfrec.records.files import RecordFile
from beam_tfrec.records.framing import Damage
from beam_tfrec.sources.packed import Packer
from beam_tfrec.storage import paths

_SAMPLED_RECORDS = 20
_SAMPLED_BYTES = 8 << 20
_LABEL = re.compile(r"(?:(?:train|val|test|image|img)[/_.])?(?:class[/_.])?label", re.IGNORECASE)
# These features describe the bytes of the image, which are stored anew.
_RESTATED = re.compile(r"image/(?:segmentation/class/)?format|image/(?:colorspace|key/sha256)")


class Records(NamedTuple):
    """The one chunk of a TFRecord file that someone else wrote: all of its records."""

    manifest: Manifest
    columns: ColumnMap
    file: ExampleFile
    has_boxes: bool
    classes: dict[str, list[str]]
    """The class names of each label, by the name of its feature."""

    def parse(self, options: Options) -> Iterator[Batch]:
        options = class_ids.for_names(options) if self.classes else options
        numbered = enumerate(entries_of(self.file, ForeignExample, self.file.needs_staging_file), 1)
        while entries := dict(itertools.islice(numbered, CHUNK_ROWS)):
            rows = (self._named(line, entry, options) for line, entry in entries.items())
            batch = json_rows.batch_of(self.manifest, self.columns, options, rows)
            for row in batch.rows:
                entry = entries[row.origin.line or 0]
                if self.has_boxes and not entry.rejection:
                    boxes.add_from_features(row, entry.features, options, batch.notes)
                elif options.objects.stored and boxes.are_among([entry.features]):
                    raise self.manifest.error(row.origin.line, LATE_OBJECTS)
            faults = {line: read.rejection for line, read in entries.items() if read.rejection}
            yield as_table.with_rejections(batch, faults)

    def _named(self, line: int, entry: ForeignExample, options: Options) -> JsonRow:
        cells = _cells(self.file, entry, self.has_boxes)
        for name, classes in self.classes.items():
            cells[name] = class_ids.named(cells.get(name), classes, self.manifest, line, options)
        return JsonRow(cells, line, line)


def _cells(file: ExampleFile, entry: ForeignExample, has_boxes: bool) -> dict[str, Cell]:
    names = dict(file.layout.names)
    cells = {
        name: _cell(values)
        for name, values in entry.features.items()
        if not _RESTATED.fullmatch(name) and not (has_boxes and name in boxes.FEATURES)
    }
    for role, value in (("image", next(iter(entry.images), None)), ("mask", entry.mask)):
        if role in names:
            cells[names[role]] = EmbeddedCell.of(file.ref(value, file.path)) if value else None
    if len(entry.images) > 1:
        cells[names["image"]] = EmbeddedViews(
            EmbeddedCell.of(file.ref(image, file.path)) for image in entry.images
        )
    return cells


def _cell(values: FeatureValues) -> Cell:
    cells: list[Cell] = [
        example.text(value)
        if isinstance(value, bytes)
        else None
        if math.isnan(value)
        else Number(value)
        for value in values
    ]
    return cells if len(cells) > 1 else next(iter(cells), None)


def recognises(opened: OpenManifest) -> bool:
    if opened.is_folder:
        return False
    start = opened.first_bytes
    if compression.detect(start) == "zlib":
        with storage.open_read(opened.manifest.path) as file, contextlib.suppress(Damage):
            start = compression.inflated(file, "zlib").read(framing.HEADER_BYTES)
    return framing.is_header(start[: framing.HEADER_BYTES])


def has_objects(manifest: Manifest) -> bool:
    try:
        return boxes.are_among(_first_records(manifest)[0])
    except UsageError:
        return False


def scan(opened: OpenManifest) -> Iterator[Chunk]:
    manifest, options = opened.manifest, opened.options
    sample, is_compressed = _first_records(manifest)
    if is_ours(sample[0]):
        yield from dataset.loose_shard(manifest, options, is_compressed)
        return
    layout = _layout(manifest, sample, options)
    names = dict(layout.names)
    pixels = [
        features.get(names.get(role, "")) for features in sample for role in ("image", "mask")
    ]
    has_numbers = any(type(values[0]) is not bytes for values in pixels if values)
    file = ExampleFile(manifest.path, layout, is_compressed or has_numbers)
    is_asked_for = "boxes" in (options.objects.annotations or ())
    has_boxes = boxes.are_among(sample) or manifest.has_objects or is_asked_for
    has_boxes &= not options.tables.join
    with contextlib.closing(file.entries(Packer(None))) as entries:
        first = enumerate(itertools.islice(entries, len(sample)), 1)
        rows = [
            JsonRow(_cells(file, _without_fault(entry, sample), has_boxes), line, line)
            for line, entry in first
        ]
    label = next((name for name in sorted(sample[0], key=len) if _LABEL.fullmatch(name)), None)
    options = as_table.with_columns(options, path_column=names["image"], label_column=label)
    options = as_table.with_mask(options, names.get("mask"))
    columns, notes = json_rows.choose_columns(manifest, options, rows, "TFRecords")
    others = [name for name, values in sample[0].items() if _holds_an_image(name, values)]
    as_table.account_for_images(manifest, others, options, notes)
    labels = [columns.names[index] for index in columns.labels]
    classes = {name: listed for name in labels if (listed := _tfds_classes(manifest, name))}
    notes.class_names = class_ids.listed(next(iter(classes.values()), []), options)
    yield Batch([], notes)
    yield Records(manifest, columns, file, has_boxes, classes)


def _tfds_classes(manifest: Manifest, feature: str) -> list[str]:
    path = paths.join(paths.parent(manifest.path), f"{feature.replace('/', '-')}.labels.txt")
    if storage.stat(path) is None:
        return []
    return class_ids.distinct(storage.read(path).decode(errors="replace").rstrip().split("\n"))


def _without_fault(entry: ForeignExample, sample: list[Features]) -> ForeignExample:
    """An entry to choose columns by. If the options fit no record, the label must still show."""
    if not entry.rejection:
        return entry
    return ForeignExample(
        {name: values for name, values in sample[0].items() if len(repr(values[:9])) < 200}
    )


def _holds_an_image(name: str, values: FeatureValues) -> bool:
    if not values or type(values[0]) is not bytes:
        return False
    return looks_like_an_image(values[0][:SNIFF_BYTES]) or bool(re.search("mask|seg", name, re.I))


def _first_records(manifest: Manifest) -> tuple[list[Features], bool]:
    """The first few records that can be read, and whether the file is compressed."""
    sample: list[Features] = []
    why = "none of the file's first records is a tf.train.Example"
    with RecordFile(manifest.path) as file:
        try:
            for frame in itertools.islice(file.frames(), _SAMPLED_RECORDS):
                with contextlib.suppress(NotAnExample):
                    if not frame.fault and (features := example.parse(frame.payload)):
                        if not example.is_sequence_example(frame.payload):
                            sample.append(features)
                if sample and frame.offset > _SAMPLED_BYTES:
                    break
        except Damage as damage:
            why = str(damage).rstrip(".")
    if not sample:
        raise manifest.error(None, f"{why}. Run `beam-tfrec validate` on the file for details.")
    return sample, file.compression != "none"


def _layout(manifest: Manifest, sample: list[Features], options: Options) -> FeatureLayout:
    features = {
        name: values for record in reversed(sample) for name, values in record.items() if values
    }
    given = dict(options.tfrecords.tfrecord_features)
    if options.columns.path_column:
        given.setdefault("image", options.columns.path_column)
    for role, name in given.items():
        if name not in features and not (name.isdecimal() and role in ("height", "width", "depth")):
            raise manifest.error(
                None,
                f"there is no feature {quoted(name)}.{suggest(name, features)} {_listed(features)}",
            )
    names = find_names(features) | given
    if given.keys() & {"height", "width"}:
        names.pop("shape", None)
    if "image" not in names:
        raise manifest.error(
            None,
            f"no image was found among the records' features. {_listed(features)} Name the "
            "image's feature, as in --tfrecord-features image=NAME,height=NAME,width=NAME.",
        )
    masks = (options.kinds.mask_column,) if options.kinds.mask_column else MASK_FEATURES
    if mask := next((name for name in features if folded(name) in map(folded, masks)), None):
        names["mask"] = mask
    named = set(map(folded, named_columns(options)))
    wanted = sorted(name for name in features if folded(name) in named)
    return FeatureLayout(
        tuple(sorted(names.items())), options.tfrecords.tfrecord_dtype, tuple(wanted)
    )


def _listed(features: Features) -> str:
    return f"The features are {', '.join(map(quoted, sorted(features)[:30]))}."
