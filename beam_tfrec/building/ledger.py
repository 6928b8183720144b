"""Accounts for every row of a shard."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from beam_tfrec.building.items import Item
from beam_tfrec.building.leaks import Membership
from beam_tfrec.building.rejects import RejectLine, lines_for
from beam_tfrec.dataset.metadata import Schema
from beam_tfrec.dataset.table import Entry

_EXAMPLES = 5
# Beyond this, whole-number labels are identities and not classes, and are not counted.
_MOST_COUNTED_CLASSES = 100_000


@dataclass
class Totals:
    """Counts of rows, which merge in any order."""

    decoded: int = 0
    reused: int = 0
    unlabelled: int = 0
    records: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    notes: Counter[str] = field(default_factory=Counter)
    classes: dict[str, Counter[Any]] | None = field(default_factory=lambda: defaultdict(Counter))
    examples: list[RejectLine] = field(default_factory=list)

    def merge(self, other: "Totals") -> None:
        self.decoded += other.decoded
        self.reused += other.reused
        self.unlabelled += other.unlabelled
        self.records.update(other.records)
        self.reasons.update(other.reasons)
        self.notes.update(other.notes)
        self.examples = _first(self.examples + other.examples)
        if self.classes is None or other.classes is None:
            self.classes = None
            return
        for split, counts in other.classes.items():
            self.classes[split].update(counts)
        if any(len(counts) > _MOST_COUNTED_CLASSES for counts in self.classes.values()):
            self.classes = None

    def class_counts(self, split: str | None = None) -> dict[str, int]:
        by_split = self.classes or {}
        counts = sum((it for name, it in by_split.items() if split in (None, name)), Counter())
        return {str(label): count for label, count in sorted(counts.items())}


def _first(lines: list[RejectLine]) -> list[RejectLine]:
    def rank(line: RejectLine) -> tuple[Any, ...]:
        return line.reason == "set_rejected", line.manifest or "", line.line or 0, line.key

    return sorted(lines, key=rank)[:_EXAMPLES]


class Ledger:
    def __init__(self, schema: Schema, tracks_images: bool) -> None:
        self._label_type = schema.label_type
        self._tracks_images = tracks_images
        self.totals = Totals()
        self.rejects: list[RejectLine] = []
        self.images: list[Membership] = []
        self.decode_micros: list[int] = []
        self.bytes_read = 0

    def add(self, item: Item, entry: Entry, label: Any, is_decoded: bool) -> None:
        totals, rows = self.totals, len(item.origins)
        if entry.reject:
            lines = list(lines_for(item, entry.reject))
            self.rejects += lines
            totals.reasons.update(line.reason for line in lines)
            totals.examples = _first(totals.examples + lines)
            return
        totals.records[item.split] += 1
        if is_decoded:
            totals.decoded += rows
        else:
            totals.reused += rows
        for note in entry.notes:
            totals.notes[note] += 1
        if label is None:
            totals.unlabelled += rows if self._label_type else 0
        elif self._label_type != "float" and totals.classes is not None:
            for name in label if isinstance(label, list) else (label,):
                totals.classes[item.split][name] += 1
        if self._tracks_images:
            self.images.append((entry.image_hash, item.split, item.key))
