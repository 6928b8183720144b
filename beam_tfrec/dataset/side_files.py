"""The small files of a version that follow from its dataset.json, which has their digests."""

import json
from collections.abc import Iterator

from beam_tfrec import storage
from beam_tfrec.dataset import tfds
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.metadata import Metadata, Version
from beam_tfrec.fields import all_field_stats
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.records.example import text
from beam_tfrec.records.files import Digest
from beam_tfrec.reports import Problem

NAMES = (layout.CLASSES, layout.LABEL_MAP, layout.TFDS_INFO, layout.TFDS_LABELS)


def side_files(metadata: Metadata) -> dict[str, bytes]:
    parts = [field.side_files(metadata) for field in all_field_stats(RecordSpec.of(metadata))]
    return {name: data for files in (tfds.files(metadata), *parts) for name, data in files.items()}


def problems(version: Version) -> Iterator[Problem]:
    """Yields the side files that are missing or changed.

    No file is made again to compare with, so a later release may write them in another way.
    """
    metadata = version.metadata
    needed = set(metadata.side_digests)
    if metadata.classes:
        needed.add(layout.CLASSES)
    if metadata.compression == "none":
        needed.add(layout.TFDS_INFO)
    for name in sorted(needed):
        try:
            data = storage.read(version.path(name))
        except FileNotFoundError:
            yield Problem(shard=name, message="the file is missing.")
            continue
        digest = str(Digest(data))
        if metadata.side_digests.get(name, digest) != digest or not _agrees(name, data, metadata):
            message = f"the file does not agree with {layout.METADATA}. One of the two was changed."
            yield Problem(shard=name, message=message)


def _agrees(name: str, data: bytes, metadata: Metadata) -> bool:
    if name == layout.CLASSES:
        lines, classes = text(data).splitlines(), metadata.classes
        pairs = zip(lines, classes, strict=False)
        return len(lines) == len(classes) and all(a == b or b.splitlines() != [b] for a, b in pairs)
    try:
        return name != layout.TFDS_INFO or json.loads(data)["splits"] == tfds.splits(metadata)
    except (ValueError, LookupError, TypeError, RecursionError):
        return False
