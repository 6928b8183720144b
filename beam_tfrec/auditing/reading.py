"""Reads the items of an audit from stored records, ours or anyone's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import xxhash

from beam_tfrec import events, storage
from beam_tfrec.auditing.items import AuditedImage, Item, RecordLocation, items_of
from beam_tfrec.dataset.check.checks import key_in
from beam_tfrec.dataset.check.foreign import ForeignRecords
from beam_tfrec.dataset.check.target import Target, splits_by_name
from beam_tfrec.dataset_format.metadata import Shard
from beam_tfrec.errors import DataError, Reject
from beam_tfrec.fields.reading import RecordReader
from beam_tfrec.fields.stored import Malformed, StoredArray, to_array
from beam_tfrec.images.fingerprint import Fingerprint, fingerprint
from beam_tfrec.model import Label, Labels, Schema
from beam_tfrec.model.accumulator import Accumulator, smallest
from beam_tfrec.records import example
from beam_tfrec.records.example import Features, NotAnExample
from beam_tfrec.records.files import payloads
from beam_tfrec.records.framing import OVERHEAD_BYTES
from beam_tfrec.storage import paths

_LABEL_NAMES = ("label_text", "image/class/text", "label", "image/class/label", "labels", "class")
_LISTED_PROBLEMS = 50
_GUESSED_RECORD_BYTES = 10_000


class FileToAudit(NamedTuple):
    """One TFRecord file to audit, with its shard and schema if it is in one of our datasets."""

    path: str
    split: str
    shard: Shard | None = None
    schema: Schema | None = None

    def guess_records(self) -> int:
        if self.shard:
            return self.shard.records
        found = storage.stat(self.path)
        return found.size // _GUESSED_RECORD_BYTES if found else 0


def files_of(target: Target) -> list[FileToAudit]:
    if (version := target.version) is None:
        return [FileToAudit(*named) for named in splits_by_name(target.files).items()]
    return [
        FileToAudit(version.path(shard.file), name, shard, version.metadata.schema)
        for name, split in version.metadata.splits.items()
        for shard in split.shards
    ]


@dataclass
class ReadSummary(Accumulator):
    """How reading some files went."""

    records: dict[str, int] = field(default_factory=dict)
    problems: list[str] = smallest(_LISTED_PROBLEMS)
    problem_count: int = 0
    without_images: int = 0

    def add_problem(self, message: str) -> None:
        self.merge(ReadSummary(problems=[message], problem_count=1))


def read_items(file: FileToAudit, reading: ReadSummary) -> Iterator[Item]:
    """Yields a file's items.

    A record that cannot be read is a problem in `reading`, and the rest are still audited.
    """
    events.emit(events.Activity(f"auditing {file.path}"))
    examine = _Examiner(file.schema)
    number = offset = 0
    with events.Meter() as meter:
        try:
            expected = (file.shard.records, file.shard.digest) if file.shard else ()
            for payload in payloads(file.path, *expected):
                place = None if file.shard else RecordLocation(file.path, number, offset)
                try:
                    features, arrays = examine(payload)
                    fingerprints = _fingerprints(arrays)
                except (Malformed, NotAnExample, Reject) as fault:
                    reading.add_problem(f"{file.path}, record {number}: {fault}")
                else:
                    if not any(image.pixels for image in fingerprints):
                        reading.without_images += 1
                    key = _key(features, payload, f"{paths.name(file.path)}#{number}")
                    label = label_in(features)
                    yield from items_of(
                        AuditedImage(file.split, key, label, None, place), fingerprints
                    )
                number, offset = number + 1, offset + len(payload) + OVERHEAD_BYTES
                meter.advance()
        except DataError as damage:
            reading.add_problem(str(damage))
    reading.records[file.split] = number


class _Examiner:
    def __init__(self, schema: Schema | None) -> None:
        self._ours = RecordReader(schema) if schema else None
        self._foreign = ForeignRecords(deep=False)

    def __call__(self, payload: bytes) -> tuple[Features, list[StoredArray]]:
        if self._ours:
            features = example.parse(payload)
            return features, self._ours.check(features, deep=False)
        arrays = self._foreign.examine(payload)
        return self._foreign.latest, arrays


def _key(features: Features, payload: bytes, otherwise: str) -> str:
    if (keys := features.get("key")) and isinstance(keys[0], bytes):
        return example.text(keys[0])
    return key_in(payload) or otherwise


def stored_labels(features: Features) -> list[Label]:
    """A record's labels, from the first feature that has one of the usual names."""
    stored = features.get(example.first_present(features, _LABEL_NAMES) or "", [])
    return [example.text(value) if isinstance(value, bytes) else value for value in stored]


def label_in(features: Features) -> Labels:
    """A record's label or labels, or None. A blank, -1 and NaN all say that there is none."""
    labels = stored_labels(features)
    if len(labels) != 1:
        return labels or None
    (label,) = labels
    is_missing = math.isnan(label) if isinstance(label, float) else label in ("", -1)
    return None if is_missing else label


def _fingerprints(arrays: list[StoredArray]) -> list[Fingerprint]:
    frames = [array.stored for array in arrays if array.is_frame]
    images = [stored for name, _, stored in arrays if name in ("image", "views")]
    if images := images or frames[len(frames) // 2 :][:1]:
        return [
            fingerprint(to_array(image) if image.format == "raw" else image) for image in images
        ]
    digest = xxhash.xxh3_64()
    for name, _, stored in sorted(arrays, key=lambda array: array.name):
        digest.update(ascii((name, stored.shape)).encode())
        digest.update(stored.data)
    return [Fingerprint.of_arrays(digest.intdigest())] if arrays else []
