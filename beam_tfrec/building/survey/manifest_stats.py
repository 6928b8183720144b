"""What must be known of all rows before any record is made. It merges in any order."""

import dataclasses
import heapq
import secrets
from collections import Counter
from dataclasses import dataclass, field

from beam_tfrec.building.survey import partition_sums
from beam_tfrec.building.survey.labels import LabelStats, choose_vocabulary
from beam_tfrec.building.survey.objects import ObjectStats
from beam_tfrec.building.survey.partition_sums import PartitionSums
from beam_tfrec.dataset.metadata import Metadata
from beam_tfrec.dataset.order import order_hash
from beam_tfrec.errors import DataError, UsageError
from beam_tfrec.fields import meta
from beam_tfrec.fields.vocabulary import Vocabulary
from beam_tfrec.limits import MAX_SPLITS
from beam_tfrec.manifest.parts import Batch, ManifestNotes
from beam_tfrec.model import GARDEN, MetaColumn, MetaValue, Row, Schema
from beam_tfrec.options import Options

SAMPLED_ROWS = 64
# The records of a dataset are all of one kind, so every row has these inputs or none does.
_ALL_OR_NONE = {"images": "an image", "is_set": "views", "annotations": "boxes"}


@dataclass
class ColumnStats:
    """Of one kept column."""

    filled: int = 0
    type: str | None = None
    has_lists: bool = False

    def add(self, value: MetaValue) -> None:
        self.merge(ColumnStats(1, meta.type_of(value), isinstance(value, list)))

    def merge(self, other: "ColumnStats") -> None:
        self.filled += other.filled
        self.has_lists |= other.has_lists
        if other.type != self.type:
            self.type = meta.widest([self.type, other.type])


@dataclass
class ManifestStats:
    rows: int = 0
    """Without the skipped ones."""
    notes: ManifestNotes = field(default_factory=ManifestNotes)
    labels: LabelStats = field(default_factory=LabelStats)
    objects: ObjectStats = field(default_factory=ObjectStats)
    splits: Counter[str | None] = field(default_factory=Counter)
    kinds: dict[tuple[str, ...], str] = field(default_factory=dict)
    """Each combination of Inputs' members that a usable row has, and where one such row is."""
    meta: dict[str, ColumnStats] = field(default_factory=dict)
    sample: list[Row] = field(default_factory=list)
    """A fair sample of the rows that name a file."""
    local_path: str | None = None
    has_groups: bool = False
    has_partitions: bool = False
    rows_hash: int | None = 0
    """A sum over the rows and their files' stamps, or None where those were not looked at."""
    partition_sums: PartitionSums | None = field(default_factory=dict)
    """The like for each value of --partition-by."""
    has_unseen_files: bool = False
    draw: int = 1 << 64
    """A random number. It comes through a shuffle, so every attempt at `open` sees the same."""

    @classmethod
    def of(cls, batch: Batch) -> "ManifestStats":
        rows = batch.rows
        stats = cls(len(rows), batch.notes, splits=Counter([row.split for row in rows]))
        stats.labels.add(rows)
        stats.objects.add(rows)
        stats.has_groups = any(row.group for row in rows)
        stats.has_partitions = any(row.partition for row in rows)
        stats.draw = secrets.randbits(64)
        firsts = {row.inputs.kinds(): row for row in reversed(rows) if not row.rejection}
        stats.kinds = {kind: row.place for kind, row in firsts.items()}
        with_files = [row for row in rows if row.inputs.images]
        stats.sample = _sample(with_files)
        paths = (row.path or "" for row in rows)
        stats.local_path = next((path for path in paths if path[:1] == "/"), None)
        for row in rows:
            for name, value in row.meta.items() if row.meta else ():
                stats.meta.setdefault(name, ColumnStats()).add(value)
        return stats

    def merge(self, other: "ManifestStats") -> None:
        self.rows += other.rows
        self.notes.merge(other.notes)
        self.labels.merge(other.labels)
        self.objects.merge(other.objects)
        self.splits.update(other.splits)
        if len(self.splits) > MAX_SPLITS:
            raise UsageError(f"There are more than {MAX_SPLITS:,} splits. Is --split-column right?")
        for kind, place in other.kinds.items():
            self.kinds[kind] = min(place, self.kinds.get(kind, place))
        for name, column in other.meta.items():
            self.meta.setdefault(name, ColumnStats()).merge(column)
        self.sample = _sample(self.sample + other.sample)
        self.local_path = self.local_path or other.local_path
        self.has_groups |= other.has_groups
        self.has_partitions |= other.has_partitions
        self.has_unseen_files |= other.has_unseen_files
        self.partition_sums = partition_sums.merged(self.partition_sums, other.partition_sums)
        self.draw = min(self.draw, other.draw)
        if self.rows_hash is None or other.rows_hash is None:
            self.rows_hash = None
        else:
            self.rows_hash += other.rows_hash

    @property
    def inputs(self) -> set[str]:
        """The members of Inputs that any usable row has."""
        return {name for kind in self.kinds for name in kind}

    def check(self, options: Options) -> None:
        """Refuses rows that cannot become one dataset, before any file is read."""
        self.notes.check_columns()
        if options.order.partition_by and self.kinds and not self.has_partitions:
            raise UsageError("--partition-by names a column of a table, and these rows have none.")
        self.objects.check(options, self.inputs)
        if "binary_record" in self.inputs and not options.kinds.binary_record:
            raise UsageError("These rows are binary records: give binary_record here too.")
        takes_one_image = options.storage.schema == GARDEN and options.kinds.combine == "none"
        for kind, place in self.kinds.items():
            if not set(kind) - {"checksums", "expects_mask", "mask"}:
                raise UsageError(f"{place}: the row has no path, and so nothing to store.")
            if "is_set" in kind and "mask" in kind:
                raise UsageError(f"{place}: a row with several images cannot have a mask.")
            if "is_set" in kind and takes_one_image:
                raise UsageError("The model garden reads one image from a record: add --combine.")
        for name, what in _ALL_OR_NONE.items():
            places = {name in kind: place for kind, place in sorted(self.kinds.items())}
            if len(places) == 2:
                raise UsageError(
                    f"{places[True]} is a row with {what}, but {places[False]} is one without. "
                    "A dataset's records are all of one kind: build these into two datasets."
                )

    def vocabulary(self, options: Options, previous: Metadata | None) -> Vocabulary:
        notes = self.notes
        if self.objects.images and not self.labels.firsts:
            if previous and previous.schema.label_type:
                raise DataError(
                    f"The rows of {previous.version} have a label for each image, and these have "
                    "objects. Give --annotations none to go on with labels, or use a new folder."
                )
            return Vocabulary()
        chosen = choose_vocabulary(
            self.labels, options.labels, previous, notes.warnings, notes.class_names
        )
        merges = options.guards.duplicates == "merge" and chosen.type in ("int", "text")
        return dataclasses.replace(chosen, multi=True) if merges else chosen

    def schema(self, options: Options, vocabulary: Vocabulary) -> Schema:
        layout, inputs = options.kinds.binary_record, self.inputs
        has_files = "images" in inputs or self.sample
        has_image = layout.part("image") if layout else has_files or options.kinds.image_shape
        are_lists = self.has_groups or options.guards.duplicates == "merge"
        declared = {column.name: column.type for column in options.columns.keep_columns}
        columns = {
            name: self.meta.get(name, ColumnStats()) for name in sorted({*self.meta, *declared})
        }
        return Schema(
            options.storage.schema,
            options.storage.image_encoding if has_image else None,
            vocabulary.type,
            vocabulary.multi,
            "annotations" in inputs,
            options.kinds.ignore_index,
            {
                name: MetaColumn(
                    column.type or declared.get(name) or "text",
                    column.has_lists or are_lists,
                    column.filled < self.rows,
                )
                for name, column in columns.items()
            },
        )


def _sample(rows: list[Row]) -> list[Row]:
    return heapq.nsmallest(SAMPLED_ROWS, rows, key=lambda row: order_hash(row.key, 0))
