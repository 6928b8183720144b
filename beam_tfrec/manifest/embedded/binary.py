"""Files of fixed-length records. A record's line is its number, from 1."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xxhash

from beam_tfrec import storage
from beam_tfrec.images.picture import Array
from beam_tfrec.manifest.chunks import CHUNK_ROWS, Batch, Chunk, Manifest
from beam_tfrec.manifest.opened import OpenManifest
from beam_tfrec.manifest.paths import key_of
from beam_tfrec.model import Inputs, Label, Labels, Ref, Row
from beam_tfrec.options import Options
from beam_tfrec.options.binary import BinaryLayout, BinarySegment

CHUNK_BYTES = 8 << 20
# A record this small weighs no more than its row, and rides along to save a request.
_INLINE_BYTES = 512
# Read as int32, the float32 values from 1.0 to 65536.0 fall in this range.
_FLOATS_AS_INTS = range(0x3F800000, 0x47800001, 128)


class BinaryChunk(NamedTuple):
    """A chunk of a binary file: a run of records, by the index of the first and their count."""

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
        labels: list[Labels] = [None] * self.records
        if segment := self.layout.part("label"):
            cells = table[:, segment.offset : segment.offset + segment.size]
            labels = self._labels(cells.copy().view(segment.dtype), segment, options)
            # With its label blanked, a relabelled record is still the same record.
            cells[:] = 0
        name = key_of(self.manifest.path, self.manifest)
        is_inline = size <= _INLINE_BYTES and not self.layout.part("image")
        batch = Batch()
        for index, (record, label) in enumerate(zip(table, labels, strict=True)):
            number = self.first + index
            offset = start + index * size
            ref = Ref(self.manifest.path, "range", offset, size)
            if is_inline:
                ref = Ref(self.manifest.path, "inline", offset, data=record.tobytes())
            inputs = Inputs(checksums=(xxhash.xxh3_64_hexdigest(record.data),), binary_record=ref)
            origin = self.manifest.origin(number + 1)
            batch.rows.append(Row(f"{name}:{number}", self.manifest.split, label, inputs, origin))
        if self.first == 0:
            batch.notes.detected.append(f"{self.manifest.path}: binary records of {size} bytes")
        yield batch

    def _labels(self, values: Array, segment: BinarySegment, options: Options) -> list[Labels]:
        kind = options.labels.label_type
        if values.dtype.kind == "f":
            is_tiny = (values != 0) & (np.abs(values) < np.finfo(values.dtype).tiny)
            if is_tiny.any():
                self._refuse(values, is_tiny, "an integer read as a float", "int", segment)
        elif segment.dtype[1:] in ("i4", "u4") and kind == "auto":
            is_odd = np.array([value in _FLOATS_AS_INTS for value in values.ravel().tolist()])
            if is_odd.any() and (is_odd | (values.ravel() == 0)).all():
                self._refuse(values, is_odd, "a float read as an integer", "float", segment)
        rows = [[_label(value, kind) for value in row] for row in values.tolist()]
        if options.labels.multi_label:
            return [[label for label in row if label is not None] for row in rows]
        return [row[0] for row in rows]

    def _refuse(
        self, values: Array, is_odd: Array, what: str, other: str, segment: BinarySegment
    ) -> None:
        index = int(np.argmax(is_odd))
        raise self.manifest.error(
            self.first + index // values.shape[1] + 1,
            f"the label is {values.ravel()[index]}, which looks like {what}. Write "
            f"label:{other}{8 * int(segment.dtype[2:])} in --binary-record"
            + (", or give --label-type int if the value is right." if other == "float" else "."),
        )


def _label(value: float, label_type: str) -> Label | None:
    if value != value:
        return None
    if label_type == "float":
        return float(value)
    number = int(value) if float(value).is_integer() and abs(value) < 2**63 else value
    return str(number) if label_type == "text" else number


def recognises(opened: OpenManifest) -> bool:
    return opened.options.kinds.binary_record is not None


def scan(opened: OpenManifest) -> Iterator[Chunk]:
    manifest, options = opened.manifest, opened.options
    layout = options.kinds.binary_record
    assert layout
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
            f"the file's {found.size} bytes{after} are not a whole number of records of "
            f"{layout.size} bytes. The remainder is {left}. Check "
            "--binary-record, whose sizes count values and not bytes, and --binary-header.",
        )
    step = max(1, min(CHUNK_ROWS, CHUNK_BYTES // layout.size))
    for first in range(0, records, step):
        yield BinaryChunk(manifest, layout, first, min(step, records - first))
