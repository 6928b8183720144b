"""Counts what became of every row of a shard."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from beam_tfrec.auditing.items import AuditedImage, Item, items_of
from beam_tfrec.building.plan.key_ranges import PlannedRecord
from beam_tfrec.building.plan.leaks import Membership
from beam_tfrec.building.rejects import RejectLine, best_examples, lines_for
from beam_tfrec.dataset.check.consistency import MOST_COUNTED_CLASSES
from beam_tfrec.dataset.upkeep.diff import changes
from beam_tfrec.dataset_format.table import Entry
from beam_tfrec.fields import all_field_stats
from beam_tfrec.fields.field_stats import FieldCounts
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.model import Label, Labels
from beam_tfrec.model.accumulator import Accumulator, by_key, joined_by
from beam_tfrec.model.problems import (
    ERASED,
    FINDING_EXAMPLES,
    NO_DERIVED_RECORDS,
    SKIPPED,
    TRANSFORM,
)


def _why_skipped(entry: Entry) -> str:
    """A source that has no record left says why in its detail. Users' code may say anything."""
    detail = entry.reject.detail if entry.reject else ""
    return detail if detail in (NO_DERIVED_RECORDS, ERASED) else TRANSFORM


@dataclass
class RowCounts(Accumulator):
    """What became of the rows of some shards, in counts that can be merged."""

    decoded: int = 0
    reused: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    """The skipped rows, by reason."""
    left_out: Counter[str] = field(default_factory=Counter)
    unlabelled: int = 0
    records: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    notes: Counter[str] = field(default_factory=Counter)
    classes: dict[str, Counter[Label]] | None = field(
        default_factory=lambda: defaultdict[str, Counter[Label]](Counter)
    )
    field_counts: dict[str, FieldCounts] = field(
        default_factory=lambda: defaultdict[str, FieldCounts](Counter)
    )
    """The field counts of each split, as the manifests give them."""
    examples: list[RejectLine] = joined_by(best_examples, list)
    changes: Counter[str] = field(default_factory=Counter)
    """Counts of the records that the published version has too: all as "kept", and by change."""
    changed_keys: dict[str, list[str]] = by_key(lambda a, b: sorted(a + b)[:FINDING_EXAMPLES])

    def merge(self, other: "RowCounts") -> None:
        super().merge(other)
        if any(len(counts) > MOST_COUNTED_CLASSES for counts in (self.classes or {}).values()):
            self.classes = None

    def class_counts(self, split: str | None = None) -> dict[str, int]:
        by_split = self.classes or {}
        counts = sum(
            (in_split for name, in_split in by_split.items() if split in (None, name)), Counter()
        )
        return {str(label): count for label, count in sorted(counts.items())}


class ShardStats:
    """What is gathered while one shard is made: counts, rejects, images' hashes and timings."""

    def __init__(self, record_spec: RecordSpec, tracks_images: bool) -> None:
        self._label_type = record_spec.schema.label_type
        self._field_stats = [stats for stats in all_field_stats(record_spec) if stats.counts_rows]
        self._tracks_images, self._audits = tracks_images, record_spec.options.audits
        self.counts = RowCounts()
        self.rejects: list[RejectLine] = []
        self.images: list[Membership] = []
        self.audited: list[Item] = []
        self.decode_micros: list[int] = []
        self.bytes_read = 0

    def add(self, record: PlannedRecord, entry: Entry, label: Labels, is_decoded: bool) -> None:
        counts, rows = self.counts, 1 + len(record.row.joined)
        if entry.part:
            # The first derived record of a source answers for its row.
            if entry.part.number:
                rows = 0
            counts.left_out.update(entry.part.left_out or {})
            is_decoded = (
                record.made.staged is not None if record.made and entry.source_hash else True
            )
        if entry.reject and entry.reject.reason == SKIPPED:
            counts.skipped[_why_skipped(entry)] += rows
            return
        if entry.reject:
            lines = list(lines_for(record.row, entry.reject))
            self.rejects += lines
            counts.reasons.update(line.reason for line in lines)
            counts.examples = best_examples(counts.examples, lines)
            return
        if is_decoded:
            counts.decoded += rows
        else:
            counts.reused += rows
        if record.previous:
            self._compare(record, entry)
        for field_stats in self._field_stats:
            if counted := field_stats.count_row(record.row):
                counts.field_counts[record.split].update(counted)
        self._add_record(record.split, entry, label, rows)

    def add_untouched(
        self, split: str, entries: Iterable[Entry], field_counts: Mapping[str, int]
    ) -> None:
        """Adds a whole shard of records that are a row each, and are as they were."""
        for entry in entries:
            self._add_record(split, entry, entry.label, 1)
        self.counts.reused = self.counts.changes["kept"] = self.counts.records[split]
        self.counts.field_counts[split].update(field_counts)

    def _add_record(self, split: str, entry: Entry, label: Labels, rows: int) -> None:
        counts = self.counts
        counts.records[split] += 1
        for note in entry.notes:
            counts.notes[note] += 1
        if label is None:
            counts.unlabelled += rows if self._label_type else 0
        elif self._label_type != "float" and counts.classes is not None:
            names = label if isinstance(label, list) else (label,)
            for name in names:
                counts.classes[split][name] += 1
        if self._audits:
            # A manifest may itself say -1 for no label.
            member = AuditedImage(split, entry.key, None if label == -1 else label)
            self.audited += items_of(member, entry.fingerprints)
        if self._tracks_images:
            self.images.append(Membership(entry.image_hash, split, entry.key))

    def _compare(self, record: PlannedRecord, entry: Entry) -> None:
        before = record.previous[0]
        if before.split is None or before.entry.reject or before.entry.key != entry.key:
            return
        self.counts.changes["kept"] += 1
        if before.entry is not entry or before.split != record.split:
            # Of a shard that has lost its table, only the keys and the split are known.
            old = before.entry if before.entry.length else entry
            kinds = changes(before.split, old, record.split, entry)
            is_same_image = entry.length and old.image_hash == entry.image_hash
            if is_same_image and old.content_hash != entry.content_hash:
                kinds.append("same_image")
            for kind in kinds:
                self.counts.changes[kind] += 1
                keys = [*self.counts.changed_keys.get(kind, ()), entry.key]
                self.counts.changed_keys[kind] = sorted(keys)[:FINDING_EXAMPLES]
