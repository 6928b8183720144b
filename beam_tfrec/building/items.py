"""An item is what will become one record: a row, or the rows of a set."""

from typing import Any, NamedTuple

from beam_tfrec.dataset.table import Entry
from beam_tfrec.manifest.model import Row

Source = dict[str, Any]
"""All that a record's content is made from, besides the options. See `source_of`."""

Origin = tuple[str | None, int | None]
"""A manifest and a line."""


class Candidate(NamedTuple):
    """An earlier outcome for the same key, which may still be good."""

    donor: int
    position: int
    table_length: int
    entry: Entry


class Item(NamedTuple):
    order: Any
    key: str
    copy: int
    split: str
    label: Any
    meta: dict[str, Any] | None
    source: Source
    origins: tuple[Origin, ...]
    problem: tuple[str, str, str, int] | None = None
    """A reject that the manifest alone shows."""
    candidates: tuple[Candidate, ...] = ()


_CARRIED = ("mask_path", "array_paths", "features", "annotations", "offset", "record")


def source_of(rows: list[Row]) -> Source:
    first = rows[0]
    source: Source = {"paths": [row["path"] for row in rows if row["path"]]}
    if "group" in first:
        source["is_set"] = True
    if "checksum" in first and all(row.get("checksum") for row in rows):
        source["checksums"] = [row["checksum"] for row in rows]
    for name in _CARRIED:
        if name in first:
            source[name] = first[name]
    return source


def where(origin: Origin, key: str) -> str:
    manifest, line = origin
    return f"{manifest}:{line}" if line else key
