"""What must be known of all rows before any record is made. It merges in any order."""

import heapq
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from beam_tfrec.building.labels import LabelCensus
from beam_tfrec.dataset.metadata import MetaColumn, Schema
from beam_tfrec.dataset.order import order_hash
from beam_tfrec.errors import UsageError, quoted
from beam_tfrec.limits import MAX_SPLITS
from beam_tfrec.manifest.model import Batch, Row, origin_of
from beam_tfrec.options import Options, values
from beam_tfrec.storage import paths

PROBE_ROWS = 64
_MAX_MESSAGES = 30
_META_TYPES = {int: "int", bool: "int", float: "float", str: "text"}


@dataclass
class Census:
    rows: int = 0
    """Without the skipped ones."""
    skipped: int = 0
    passed_over: int = 0
    detected: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    categories: dict[int, str] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    labels: LabelCensus = field(default_factory=LabelCensus)
    fields: set[str] = field(default_factory=set)
    splits: set[str | None] = field(default_factory=set)
    meta_kinds: set[tuple[str, str]] = field(default_factory=set)
    meta_counts: Counter[str] = field(default_factory=Counter)
    probe: list[tuple[int, str, str, str, int | None]] = field(default_factory=list)
    """A fair sample of images: hash, path, key, manifest, line."""
    local_path: str | None = None

    @classmethod
    def of(cls, batch: Batch) -> "Census":
        rows = batch.rows
        census = cls(
            len(rows),
            batch.skipped,
            batch.passed_over,
            batch.detected,
            batch.warnings,
            batch.categories,
            batch.columns,
        )
        census.labels.add(rows)
        census.fields = set().union(*rows)
        census.splits = {row["split"] for row in rows}
        with_paths = [row for row in rows if row["path"]]
        if with_paths:
            census.fields.add("image")
        census.local_path = next((row["path"] for row in with_paths if row["path"][0] == "/"), None)
        hashes = ((order_hash(row["key"], 0), index) for index, row in enumerate(with_paths))
        for hashed, index in heapq.nsmallest(PROBE_ROWS, hashes):
            row = with_paths[index]
            census.probe.append((hashed, row["path"], row["key"], row["manifest"], row["line"]))
        for row in rows if "meta" in census.fields else ():
            for name, value in row.get("meta", {}).items():
                census._add_meta(name, value, row)
        return census

    def _add_meta(self, name: str, value: Any, row: Row) -> None:
        self.meta_counts[name] += 1
        if isinstance(value, list):
            self.meta_kinds.add((name, "list"))
        for part in value if isinstance(value, list) else [value]:
            if type(part) not in _META_TYPES:
                raise UsageError(f"{origin_of(row)}: meta/{name} cannot hold {quoted(part)}.")
            self.meta_kinds.add((name, _META_TYPES[type(part)]))

    def merge(self, other: "Census") -> None:
        self.rows += other.rows
        self.skipped += other.skipped
        self.passed_over += other.passed_over
        self.detected = sorted({*self.detected, *other.detected})[:_MAX_MESSAGES]
        self.warnings = sorted({*self.warnings, *other.warnings})[:_MAX_MESSAGES]
        for number, name in other.categories.items():
            if self.categories.setdefault(number, name) != name:
                raise UsageError(
                    f"Category {number} is {quoted(name)} in one COCO file and "
                    f"{quoted(self.categories[number])} in another. Give them the same ids."
                )
        for name, error in other.columns.items():
            self.columns[name] = min(error, self.columns.get(name, error))
        self.labels.merge(other.labels)
        self.fields |= other.fields
        self.splits |= other.splits
        if len(self.splits) > MAX_SPLITS:
            raise UsageError(f"There are more than {MAX_SPLITS:,} splits. Is --split-column right?")
        self.meta_kinds |= other.meta_kinds
        self.meta_counts.update(other.meta_counts)
        self.probe = heapq.nsmallest(PROBE_ROWS, self.probe + other.probe, key=lambda it: it[0])
        self.local_path = self.local_path or other.local_path

    def schema(self, options: Options, label_type: str | None, multi_label: bool) -> Schema:
        layout = options.kinds.binary_record
        has_image = layout.field("image") if layout else "image" in self.fields
        declared = {column.name: column for column in options.columns.keep_columns}
        meta = {}
        for name in sorted({*self.meta_counts, *declared}):
            kinds = {kind for column, kind in self.meta_kinds if column == name}
            fallback = (declared[name].type if name in declared else None) or "text"
            meta[name] = MetaColumn(
                next((kind for kind in ("text", "float", "int") if kind in kinds), fallback),
                "list" in kinds or "group" in self.fields,
                self.meta_counts[name] < self.rows,
            )
        return Schema(
            options.storage.schema,
            options.storage.image_encoding if has_image else None,
            label_type,
            multi_label,
            "annotations" in self.fields,
            options.kinds.ignore_index,
            meta,
        )


def complete_row(row: Any) -> Row:
    """A row from a user's own pipeline, with all that a manifest's row has."""
    if not isinstance(row, dict) or not (row.get("key") or row.get("path")):
        raise UsageError(f"A row is a dict with key, path, split and label, not {quoted(row)}.")
    full = {"manifest": None, "line": None, "position": (0, 0, 0), **row}
    full["key"] = str(row.get("key") or row["path"])
    full["path"] = paths.absolute(row["path"]) if row.get("path") else None
    if row.get("mask_path"):
        full["mask_path"] = paths.absolute(row["mask_path"])
    full["label"] = _plain(row.get("label"))
    if "meta" in row:
        full["meta"] = {name: _plain(it) for name, it in row["meta"].items() if it is not None}
    try:
        full["split"] = values.split_name(row["split"]) if row.get("split") else None
    except ValueError as error:
        raise UsageError(f"{origin_of(full)}: {error}.") from None
    return full


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape")
    return int(value) if isinstance(value, bool) else value
