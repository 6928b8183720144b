"""Files of fixed-length records. A record's line is its number, from 1."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xxhash

from beam_tfrec import storage
from beam_tfrec.manifest.model import PART_ROWS, Batch, Manifest, Part
from beam_tfrec.manifest.rows import key_of, new_row
from beam_tfrec.options import Options
from beam_tfrec.options.binary import BinaryLayout, Field

PART_BYTES = 8 << 20
# A record this small weighs no more than its row, and rides along to save a request.
_INLINE_BYTES = 512
# Read as int32, the float32 values from 1.0 to 65536.0 fall in this range.
_FLOATS_AS_INTS = range(0x3F800000, 0x47800001, 128)


class Span(NamedTuple):
    manifest: Manifest
    layout: BinaryLayout
    first: int
    records: int

    def parse(self, options: Options) -> Iterator[Batch]:
        size = self.layout.size
        start = options.kinds.binary_header + self.first * size
        data = storage.read_range(self.manifest.path, start, self.records * size)
        if len(data) < self.records * size:
            raise self.manifest.error(None, "the file shrank while it was being read.")
        table = np.frombuffer(data, np.uint8).reshape(self.records, size).copy()
        labels: list[Any] = [None] * self.records
        if field := self.layout.field("label"):
            cells = table[:, field.offset : field.offset + field.size]
            labels = self._labels(cells.copy().view(field.dtype), field, options)
            # With its label blanked, a relabelled record is still the same record.
            cells[:] = 0
        name = key_of(self.manifest.path, self.manifest)
        is_inline = size <= _INLINE_BYTES and not self.layout.field("image")
        batch = Batch()
        for index, (record, label) in enumerate(zip(table, labels, strict=True)):
            number = self.first + index
            row = new_row(self.manifest, number + 1, f"{name}:{number}", self.manifest.path, label)
            row["offset"] = start + index * size
            row["checksum"] = xxhash.xxh3_64_hexdigest(record.data)
            if is_inline:
                row["record"] = record.tobytes()
            batch.rows.append(row)
        if self.first == 0:
            batch.detected.append(f"{self.manifest.path}: binary records of {size} bytes")
        yield batch

    def _labels(self, values: Any, field: Field, options: Options) -> list[Any]:
        kind = options.labels.label_type
        if values.dtype.kind == "f":
            is_tiny = (values != 0) & (np.abs(values) < np.finfo(values.dtype).tiny)
            if is_tiny.any():
                self._refuse(values, is_tiny, "an integer read as a float", "int", field)
        elif field.dtype[1:] in ("i4", "u4") and kind == "auto":
            is_odd = np.array([value in _FLOATS_AS_INTS for value in values.ravel().tolist()])
            if is_odd.any() and (is_odd | (values.ravel() == 0)).all():
                self._refuse(values, is_odd, "a float read as an integer", "float", field)
        rows = [[_label(value, kind) for value in row] for row in values.tolist()]
        if options.labels.multi_label:
            return [[label for label in row if label is not None] for row in rows]
        return [row[0] for row in rows]

    def _refuse(self, values: Any, is_odd: Any, what: str, other: str, field: Field) -> None:
        index = int(np.argmax(is_odd))
        raise self.manifest.error(
            self.first + index // values.shape[1] + 1,
            f"the label is {values.ravel()[index]}, which looks like {what}. Write "
            f"label:{other}{8 * int(field.dtype[2:])} in --binary-record"
            + (", or give --label-type int if the value is right." if other == "float" else "."),
        )


def _label(value: float, label_type: str) -> Any:
    if value != value:
        return None
    if label_type == "float":
        return float(value)
    number = int(value) if float(value).is_integer() and abs(value) < 2**63 else value
    return str(number) if label_type == "text" else number


def scan(manifest: Manifest, layout: BinaryLayout, options: Options) -> Iterator[Part]:
    found = storage.stat(manifest.path)
    if found is None:
        raise manifest.error(
            None, "--binary-record reads files. Give a pattern such as 'DIR/*.bin'."
        )
    header = options.kinds.binary_header
    records, left = divmod(found.size - header, layout.size)
    if left or records < 0:
        after = f" after a header of {header}" if header else ""
        raise manifest.error(
            None,
            f"its {found.size} bytes{after} are not a whole number of records of {layout.size} "
            f"bytes: {max(records, 0)} records leave {left} over. Check --binary-record, whose "
            "sizes count values and not bytes, and --binary-header.",
        )
    step = max(1, min(PART_ROWS, PART_BYTES // layout.size))
    for first in range(0, records, step):
        yield Span(manifest, layout, first, min(step, records - first))
