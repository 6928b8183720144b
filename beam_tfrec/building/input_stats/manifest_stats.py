"""What must be known of all rows before any record is made, and the resulting RecordSpec."""

import heapq
import secrets
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from beam_tfrec.building.choose import early
from beam_tfrec.building.choose.early import EarlyChoices
from beam_tfrec.dataset_format.metadata import Metadata
from beam_tfrec.dataset_format.order import order_hash
from beam_tfrec.errors import UsageError, quoted
from beam_tfrec.fields import FIELDS
from beam_tfrec.fields.class_map import class_map
from beam_tfrec.fields.record_spec import AllRows, RecordSpec, RowStats
from beam_tfrec.limits import MAX_SHARDS, MAX_SPLITS
from beam_tfrec.manifest.chunks import Batch, ManifestNotes
from beam_tfrec.model import GARDEN, Finding, Row, Schema
from beam_tfrec.model.accumulator import Accumulator, by_key, joined_by, smallest
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.model.text import counted
from beam_tfrec.options import Options

SAMPLED_ROWS = 64


def _sample_rank(row: Row) -> int:
    return order_hash(row.key, 0)


@dataclass
class ManifestStats(Accumulator):
    """What the rows of the manifests show as a whole. Each batch's stats are merged into one."""

    rows: int = 0
    """The number of rows, without the skipped ones."""
    notes: ManifestNotes = field(default_factory=ManifestNotes)
    row_stats: dict[str, RowStats] = field(
        default_factory=lambda: {
            name: kind.row_stats() for name, kind in FIELDS.items() if kind.row_stats
        }
    )
    choices: EarlyChoices = field(default_factory=EarlyChoices)
    splits: Counter[str | None] = field(default_factory=Counter)
    kinds: dict[tuple[str, ...], str] = by_key(min)
    """Each combination of Inputs' members that a usable row has, and where one such row is."""
    sample: list[Row] = smallest(SAMPLED_ROWS, _sample_rank)
    """A fair sample of the rows that name a file."""
    local_path: str = joined_by(max, str)
    partitions: Counter[str] = field(default_factory=Counter)
    """The number of rows for each value of --partition-by."""
    rows_hash: int | None = 0
    """A sum over the rows and their files' stamps, or None where those were not looked at."""
    partition_hashes: Counter[str] = field(default_factory=Counter)
    """A sum like `rows_hash` for each partition. They count only where there is a `rows_hash`."""
    has_urls: bool = False
    has_unseen_files: bool = False
    erasures_seen: set[int] = field(default_factory=set)
    """How many names had been erased as each batch was read, which is before the lock is taken."""
    nonce: int = joined_by(max, int)
    """A random number. It comes through a shuffle, so every attempt at `open` sees the same."""

    @classmethod
    def of(cls, batch: Batch) -> "ManifestStats":
        rows = batch.rows
        stats = cls(len(rows), batch.notes, splits=Counter([row.split for row in rows]))
        for of_field in stats.row_stats.values():
            of_field.add(rows)
        stats.partitions.update([row.partition for row in rows if row.partition])
        stats.nonce = secrets.randbits(64)
        firsts = {row.inputs.kinds(): row for row in reversed(rows) if not row.rejection}
        stats.kinds = {kind: row.place for kind, row in firsts.items()}
        with_files = [row for row in rows if row.inputs.images]
        stats.sample = heapq.nsmallest(SAMPLED_ROWS, with_files, _sample_rank)
        paths = (row.path or "" for row in rows)
        stats.local_path = next((path for path in paths if path[:1] == "/"), "")
        return stats

    def add_skipped(self, rows: list[Row]) -> None:
        """Adds skipped rows to the row stats, except those whose classes --map-classes drops."""
        of_other_rows = [row for row in rows if "map_classes" not in row.skipped_by]
        for of_field in self.row_stats.values():
            of_field.add_skipped(of_other_rows)

    def look_at_files(
        self, rows: list[Row], options: Options, published: Callable[[], Metadata | None]
    ) -> None:
        for of_field in self.row_stats.values():
            of_field.look_at_files(rows, options, published)

    def merge(self, other: "ManifestStats") -> None:
        super().merge(other)
        if len(self.splits) > MAX_SPLITS:
            raise UsageError(f"There are more than {MAX_SPLITS:,} splits. Is --split-column right?")
        if len(self.partitions) > MAX_SHARDS:
            raise UsageError(
                f"There are more than {MAX_SHARDS:,} partitions, and each needs a shard. Give "
                "--partition-by a coarser column."
            )

    def whole(self, options: Options, *versions: Metadata | None) -> AllRows:
        return AllRows(options, self.rows, self.kinds, self.notes, self.sample, *versions)

    def check(self, options: Options, published: Metadata | None = None) -> None:
        """Refuses rows that cannot become one dataset, before any file is read."""
        self.notes.check_columns()
        if options.choices.are_given:
            self.notes.findings += early.check(self.choices, self.notes, options, published)
        whole = self.whole(options)
        if options.order.partition_by and self.kinds and not self.partitions:
            raise UsageError(
                "--partition-by needs a column of a table, but these rows have no such column."
            )
        self.check_fields(options)
        if "binary_record" in whole.inputs and not options.kinds.binary_record:
            raise UsageError("These rows are binary records: give binary_record here too.")
        takes_one_image = options.storage.schema == GARDEN and options.kinds.combine == "none"
        for kind, place in self.kinds.items():
            if not set(kind) - {"checksums", "expects_mask", "mask"}:
                raise UsageError(f"{place}: the row has no path, so there is nothing to store.")
            if "is_set" in kind and "mask" in kind:
                raise UsageError(f"{place}: a row with several images cannot have a mask.")
            if "is_set" in kind and takes_one_image:
                raise UsageError("Model Garden reads one image from a record: add --combine.")
        whole.refuse_a_mix("images", "an image")
        whole.refuse_a_mix("is_set", "views")

    def check_fields(self, options: Options) -> None:
        for of_field in self.row_stats.values():
            of_field.check(self.whole(options))

    def infer_record_spec(
        self, options: Options, previous: Metadata | None = None, published: Metadata | None = None
    ) -> RecordSpec:
        """Infers the record spec. The versions are as `AllRows` has them."""
        whole, layout = self.whole(options, previous, published), options.kinds.binary_record
        has_files = "images" in whole.inputs or self.sample
        has_image = layout.part("image") if layout else has_files or options.kinds.image_shape
        encoding = options.storage.image_encoding if has_image else None
        schema = Schema(options.storage.schema, encoding, ignore_index=options.kinds.ignore_index)
        record_spec = RecordSpec(schema, options, inputs=whole.inputs)
        # Labels come first: whether there are any decides what --map-classes and --classes are for.
        for name in sorted(self.row_stats, key=lambda name: name != "label"):
            record_spec = self.row_stats[name].infer(record_spec, whole)
        return record_spec

    def findings(self, record_spec: RecordSpec) -> list[Finding]:
        whole = self.whole(record_spec.options)
        found = [
            finding
            for of_field in self.row_stats.values()
            for finding in of_field.findings(record_spec, whole)
        ]
        if record_spec.options.order.splits and None not in self.splits:
            message = "--splits changed nothing: every row has a split of its own."
            found.append(Finding("ignored_option", message, 1, ["--splits"]))
        return [*found, *self._unused_classes(record_spec)]

    def _unused_classes(self, record_spec: RecordSpec) -> Iterator[Finding]:
        mapping = class_map(record_spec.options)
        gone = mapping.new.keys() - mapping.new.values() if mapping else set()
        if left := sorted(gone & {*record_spec.vocabulary.classes, *record_spec.categories.ids}):
            message = (
                f"{counted(len(left), 'emptied class[es] still [has its id|have their ids]')}, "
                f"such as {quoted(left[0])}. To renumber the remaining classes, give "
                "--force=classes, which keeps the splits."
            )
            yield Finding("class_missing", message, len(left), left[:FINDING_EXAMPLES])
