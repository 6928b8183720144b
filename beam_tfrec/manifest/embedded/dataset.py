"""One of our own datasets, or versions, or shards. Its records become rows as they are."""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, cast

import numpy as np

from beam_tfrec import storage
from beam_tfrec.dataset_format.layout import table_name
from beam_tfrec.dataset_format.mask_ids import has_masks_of_its_categories
from beam_tfrec.dataset_format.metadata import Version, is_dataset, open_version
from beam_tfrec.dataset_format.order import order_hash
from beam_tfrec.dataset_format.table import read_table
from beam_tfrec.errors import DataError, quoted, suggest
from beam_tfrec.images.encode import CHANNELS
from beam_tfrec.manifest.chunks import CHUNK_ROWS, Batch, Chunk, Manifest, ManifestNotes
from beam_tfrec.manifest.embedded import boxes
from beam_tfrec.manifest.embedded.examples import ExampleFile, FeatureLayout, ForeignExample
from beam_tfrec.manifest.embedded.values import as_decoded, entries_of
from beam_tfrec.manifest.opened import OpenManifest
from beam_tfrec.manifest.paths import key_of
from beam_tfrec.model import (
    SOURCE_FEATURES,
    Choice,
    CutFrom,
    Inputs,
    Label,
    Labels,
    Meta,
    MetaValue,
    Rejection,
    Row,
    Schema,
)
from beam_tfrec.options import Options, flag
from beam_tfrec.records import example
from beam_tfrec.records.example import Features
from beam_tfrec.storage import paths

_FOR_TABLES = (
    *("path_column", "path_template", "key_column", "checksum_column", "mask_column"),
    *("mask_template", "group_by", "feature_columns", "array_columns", "one_hot_columns"),
    *("join", "label_pattern", "image_shape", "tfrecord_features", "tfrecord_dtype"),
    *("image_columns", "clip_frames"),
)


class ShardChunk(NamedTuple):
    """A chunk of one of our own datasets: one whole shard."""

    manifest: Manifest
    file: ExampleFile
    known_as: str
    """The dataset's path and not the shard's, so that its next version has the same sources."""
    schema: Schema | None
    records: int | None

    def parse(self, options: Options) -> Iterator[Batch]:
        entries = entries_of(self.file, ForeignExample, self.file.needs_staging_file)
        numbered = enumerate(self._with_the_lost(entries), 1)
        while some := list(itertools.islice(numbered, CHUNK_ROWS)):
            batch = Batch()
            batch.rows = [self._row(line, entry, options, batch.notes) for line, entry in some]
            yield batch

    def _with_the_lost(self, entries: Iterator[ForeignExample]) -> Iterator[ForeignExample]:
        count = 0
        for entry in entries:
            count += 1
            yield entry
        lost = Rejection("damaged", f"the shard should have {self.records} records, and ends here.")
        yield from itertools.repeat(ForeignExample(rejection=lost), (self.records or 0) - count)

    def _row(self, line: int, entry: ForeignExample, options: Options, notes: ManifestNotes) -> Row:
        manifest, features = self.manifest, entry.features
        key = f"{key_of(manifest.path, manifest)}:{line}"
        row = Row(key, manifest.split, None, Inputs(), manifest.origin(line))
        if entry.rejection:
            row.rejection = entry.rejection
            return row
        row.key = str(next(iter(_values(features, "key")), key))
        row.inputs, meta = self._inputs(entry, options), self._meta(features)
        row.label = self._label(features)
        if boxes.are_among([features]):
            boxes.add_from_features(row, features, options, notes)
        self._apply_options(row, meta, options, notes)
        if "source_key" in features:
            found = {name: value for name in SOURCE_FEATURES for value in _values(features, name)}
            row.follow_source(cast(CutFrom, found))
        if start := manifest.key_start:
            # Its split still goes by the key that it had.
            row.split_by, row.key = row.split_key, start + row.key
            if row.cut_from:
                row.cut_from["source_key"] = f"{start}{row.cut_from['source_key']}"
        return row

    def _inputs(self, entry: ForeignExample, options: Options) -> Inputs:
        file, features = self.file, entry.features
        inputs = Inputs(
            images=tuple(file.ref(image, self.known_as) for image in entry.images),
            is_set="num_views" in features,
            expects_mask=entry.mask is not None,
            mask=file.ref(entry.mask, self.known_as) if entry.mask else None,
            named={name: file.ref(array, self.known_as) for name, array in entry.arrays.items()}
            or None,
        )
        if (entry.images and entry.images[0].dtype) or "frames/shape" in features:
            inputs.pixel_options = as_decoded(options)
        elif entry.images:
            # A grey JPEG may be stored as it is, with a depth of 3.
            depths = set(features["depth"])
            channels = CHANNELS.get(depths.pop(), "keep") if len(depths) == 1 else "keep"
            dtype = "uint16" if features.get("dtype") == [b"uint16"] else "uint8"
            inputs.pixel_options = as_decoded(options, channels, dtype)
        return inputs

    def _label(self, features: Features) -> Labels:
        """A record's label.

        With no dataset.json to say which names have which ids, ids are kept.
        """
        is_named = self.schema and self.schema.label_type == "text"
        labels = _values(features, "label_text" if is_named else "label")
        if "label" in features and (self.schema.multi_label if self.schema else len(labels) != 1):
            return labels
        label = next(iter(labels), "")
        is_blank = math.isnan(label) if isinstance(label, float) else label in ("", -1)
        return None if is_blank else label

    def _meta(self, features: Features) -> Meta:
        meta: Meta = {}
        for feature in features:
            if feature.startswith("meta/") or (feature == "label_text" and not self.schema):
                name, values = feature.removeprefix("meta/"), _values(features, feature)
                column = self.schema.meta.get(name) if self.schema else None
                meta[name] = (
                    values if len(values) != 1 or (column and column.is_list) else values[0]
                )
        return meta

    def _apply_options(self, row: Row, meta: Meta, options: Options, notes: ManifestNotes) -> None:
        """Applies the options that name columns, which here are the fields of the meta."""
        columns = options.columns
        if columns.label_column not in (None, "label"):
            row.label = meta.get(columns.label_column or "")
        if names := _split_by(options):
            owners: list[MetaValue | None] = [meta.get(name) for name in names]
            row.split_by = ", ".join(map(str, owners))
            if None in owners:
                row.rejection = Rejection("blank", f"its {options.order.split_by} is blank.")
        if asked := options.choices.columns:
            row.choice = Choice({name: meta.get(name.removeprefix("meta/")) for name in asked})
        kept = {column.name for column in columns.keep_columns} or meta.keys()
        row.meta = {name: value for name, value in meta.items() if name in kept} or None
        notes.unused_columns |= meta.keys() - kept


def _values(features: Features, name: str) -> list[Label]:
    return [
        example.text(value) if isinstance(value, bytes) else value
        for value in features.get(name, [])
    ]


def _split_by(options: Options) -> list[str]:
    return [
        name.strip()
        for name in (options.order.split_by or "").split(",")
        if name not in ("", "none")
    ]


def share_keys(folders: list[str]) -> bool:
    """Whether two of these datasets have a key in common. It takes eight bytes for each record."""
    seen = np.empty(0, np.uint64)
    with suppress(DataError):
        for version in map(open_version, folders):
            tables = (
                (version.path(table_name(shard.file)), shard.table_digest)
                for shard in version.metadata.shards
            )
            entries = (
                entry for table in tables for entry in read_table(*table, False) if not entry.reject
            )
            own = np.fromiter((order_hash(entry.key, 0) for entry in entries), np.uint64)
            if np.isin(own, seen).any():
                return True
            seen = np.concatenate([seen, own])
    return False


def recognises(opened: OpenManifest) -> bool:
    return opened.is_folder and is_dataset(opened.manifest.path)


def _open(manifest: Manifest, folder: str) -> Version:
    try:
        return open_version(folder)
    except DataError as error:
        raise manifest.error(None, str(error)) from None


def scan(opened: OpenManifest) -> Iterator[Chunk]:
    manifest, options = opened.manifest, opened.options
    version = _open(manifest, manifest.path)
    folder, described, _ = version
    yield Batch(
        [], _notes(manifest, version, options, f"a beam_tfrec dataset, at {paths.name(folder)}")
    )
    shards = [
        (split, own_shard)
        for split, listed in described.splits.items()
        for own_shard in listed.shards
    ]
    for file_number, (split, shard) in enumerate(shards):
        path = paths.join(folder, paths.name(shard.file))
        if storage.stat(path) is None:
            raise manifest.error(
                None,
                f"{path} is missing. To build without that shard, give the other shards as the "
                "input.",
            )
        own = manifest._replace(
            path=path, part=file_number, split=manifest.split or _kept(split, options)
        )
        file = ExampleFile(path, FeatureLayout(), described.compression != "none")
        yield ShardChunk(own, file, manifest.path, described.schema, shard.records)


def _kept(split: str, options: Options) -> str | None:
    """The split that rows keep, or None. As for files named by split, --splits divides train."""
    is_dropped = options.columns.split_column == "none" or (
        split == "train" and options.order.splits
    )
    return None if is_dropped else split


def loose_shard(manifest: Manifest, options: Options, is_compressed: bool) -> Iterator[Chunk]:
    folder = paths.parent(manifest.path)
    version = _open(manifest, folder) if is_dataset(folder) else None
    described = version.metadata if version else None
    yield Batch([], _notes(manifest, version, options, "a shard of a beam_tfrec dataset"))
    schema, records = None, None
    if described:
        for split, listed in described.splits.items():
            for shard in listed.shards:
                if shard.file == paths.name(manifest.path):
                    schema, records = described.schema, shard.records
                    manifest = manifest._replace(split=manifest.split or _kept(split, options))
    file = ExampleFile(manifest.path, FeatureLayout(), is_compressed)
    yield ShardChunk(manifest, file, manifest.path, schema, records)


def _notes(
    manifest: Manifest, version: Version | None, options: Options, form: str
) -> ManifestNotes:
    columns = options.columns
    unusable = [name for name in _FOR_TABLES if name in options.given]
    if columns.split_column not in (None, "none"):
        unusable.append("split_column")
    if unusable:
        raise manifest.error(
            None, f"{flag(unusable[0])} cannot be used when the input is a beam_tfrec dataset."
        )
    notes = ManifestNotes(detected=[f"{manifest.path}: {form}"])
    if version is None:
        return notes
    described = version.metadata
    known = described.schema.meta
    named = [*_split_by(options), *(column.name for column in columns.keep_columns)]
    named += [] if columns.label_column in (None, "none", "label") else [str(columns.label_column)]
    for name in named:
        if name not in known:
            raise manifest.error(
                None, f"the dataset has no kept column {quoted(name)}.{suggest(name, known)}"
            )
    notes.categories = described.category_names
    notes.masks_hold_categories = bool(
        options.choices.map_classes and has_masks_of_its_categories(version)
    )
    notes.class_names = described.classes if columns.label_column in (None, "label") else []
    return notes
