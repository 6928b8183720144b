"""Reads the files of an item, and tells whether they have changed."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import xxhash

from beam_tfrec import storage
from beam_tfrec.building.items import Source
from beam_tfrec.errors import Reject, RunError
from beam_tfrec.limits import MAX_FILE_BYTES
from beam_tfrec.options import Options
from beam_tfrec.options.binary import BinaryLayout

MISSING = "missing"


class Fetched(NamedTuple):
    files: Sequence[bytes | Reject]
    """In the order of `files_of`."""
    stamps: Sequence[str | None]

    @property
    def size(self) -> int:
        return sum(len(data) for data in self.files if isinstance(data, bytes))


def files_of(source: Source) -> list[str]:
    """Images, then the mask, then arrays. A binary record is known by its checksum instead."""
    if len(source) == 1:
        return list(source["paths"])
    if "offset" in source:
        return []
    mask = [source["mask_path"]] if source.get("mask_path") else []
    return [*source["paths"], *mask, *source.get("array_paths", {}).values()]


def fetch(source: Source, options: Options) -> Fetched:
    if "offset" in source and (layout := options.kinds.binary_record):
        return Fetched([source.get("record") or _binary_record(source, layout)], [])
    results = [_fetch(path) for path in files_of(source)]
    return Fetched([data for data, _ in results], [stamp for _, stamp in results])


def _spellings(path: str) -> list[str]:
    """macOS and other systems write accented names differently, and archives mix them."""
    if path.isascii():
        return [path]
    forms = (unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
    return list(dict.fromkeys([path, *forms]))


def _fetch(path: str) -> tuple[bytes | Reject, str | None]:
    for spelling in _spellings(path):
        try:
            return storage.read_stamped(spelling, MAX_FILE_BYTES)
        except FileNotFoundError:
            continue
        except storage.TooLarge as large:
            detail = f"it has {large.stat.size:,} bytes, over the limit of {MAX_FILE_BYTES:,}."
            return Reject("too_large", detail), large.stat.stamp
    return Reject(MISSING, "there is no such file."), None


def stamp_of(path: str) -> str | None:
    for spelling in _spellings(path):
        if found := storage.stat(spelling):
            return found.stamp
    return None


def _binary_record(source: Source, layout: BinaryLayout) -> bytes:
    path = source["paths"][0]
    record = bytearray(storage.read_range(path, source["offset"], layout.size))
    if label := layout.field("label"):
        record[label.offset : label.offset + label.size] = bytes(label.size)
    if xxhash.xxh3_64_hexdigest(record) != source["checksums"][0]:
        raise RunError(f"{path} changed while the build was reading it. Run the build again.")
    return bytes(record)


def _vouched(source: Source, was_rejected: bool) -> int:
    """How many of the files have a checksum that stands for their stamp.

    A reject's files are always looked at: a failed download can be mended under the same checksum.
    """
    return 0 if was_rejected else len(source.get("checksums", ()))


def source_hash(source: Source, stamps: Sequence[str | None], was_rejected: bool) -> int:
    return _hash(source, stamps[_vouched(source, was_rejected) :])


def current_hash(source: Source, was_rejected: bool) -> int:
    """What `source_hash` would be now, without reading any file."""
    files = files_of(source)[_vouched(source, was_rejected) :]
    return _hash(source, [stamp_of(path) for path in files])


def _hash(source: Source, stamps: Sequence[str | None]) -> int:
    return xxhash.xxh3_64_intdigest(ascii((source, list(stamps))).encode())
