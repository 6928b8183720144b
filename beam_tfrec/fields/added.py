"""Numbers and text that a --transform adds to a row. They are stored as meta/NAME.

What it will add is not known before it runs. So each record's notes say what it has, and the
schema follows from the counts of those.
"""

import datetime
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from pathlib import PurePath
from typing import Any, cast
from uuid import UUID

import numpy as np

from beam_tfrec.errors import DataError, Reject, quoted
from beam_tfrec.fields.kinds import meta
from beam_tfrec.model import Meta, MetaColumn, MetaValue, Record, Values
from beam_tfrec.model.secrets import scrubbed

NOTE = "meta/"


def python_value(value: Any) -> Any:
    """The value as a number, a text or a list, if it can be. Dates and decimals become text."""
    if isinstance(value, np.datetime64):
        return str(value)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        return list(map(python_value, value))
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if hasattr(value, "to_rfc3339"):
        # Beam's own Timestamp, as its SQL and its schemas give it.
        return value.to_rfc3339()
    if isinstance(value, Decimal | UUID | PurePath):
        return str(value)
    return int(value) if isinstance(value, bool) else value


def as_meta(name: str, given: object) -> MetaValue:
    """Raises ValueError unless the value is a number, a text, or a flat list of them."""
    if name == "meta" and isinstance(given, dict):
        raise ValueError('a row has no "meta". Give each value as an entry, such as "meta/age"')
    value = python_value(given)
    items = value if isinstance(value, list) else [value]
    for item in items:
        if not isinstance(item, int | float | str):
            what = type(item).__name__ if item is value else f"list with a {type(item).__name__}"
            raise ValueError(
                f"{quoted(name)} is a {what}, which cannot be stored. Make it a NumPy array, a "
                "number, a text or a flat list of those, or remove it from the row"
            )
        if isinstance(item, int) and not -(2**63) <= item < 2**63:
            raise ValueError(f"{quoted(name)} does not fit 64 bits. Make it text")
    return cast(MetaValue, value)


def take(given: Values, known: Collection[str], kept: Meta | None) -> Values:
    """The entries of a transform's result that are not `known`. Raises Reject."""
    added = {}
    for entry, value in given.items():
        if entry in known or value is None:
            continue
        if (name := entry.removeprefix(NOTE)) in (kept or {}):
            raise Reject("bad_meta", f"{quoted(name)} is a kept column too. Choose another name.")
        try:
            added[f"{NOTE}{name}"] = scrubbed(as_meta(entry, value))
        except ValueError as error:
            raise Reject("bad_meta", f"{error}.") from None
    return added


def encode(record: Record) -> Iterator[bytes]:
    for feature in sorted(entry for entry in record.values if entry.startswith(NOTE)):
        name, value = feature.removeprefix(NOTE), record.values[feature]
        # An empty list has no type, and reads back as a blank does.
        if kind := meta.type_of(value):
            _check(name, value, kind)
            suffix = "[]" if isinstance(value, list) else ""
            record.notes.add(f"{feature}:{kind}{suffix}")
            yield meta.encoded(name, value, kind)


def _check(name: str, value: MetaValue, kind: str) -> None:
    listed = value if isinstance(value, list) else [value]
    if kind == "float" and (number := meta.too_long_for_float32(listed)) is not None:
        raise Reject("bad_meta", f"float32 cannot hold its {name}, {number}. Make it int or text.")


def columns(notes: Mapping[str, int], records: int) -> dict[str, MetaColumn]:
    """The columns that a --transform added, from the counts of the records' notes.

    Raises DataError if no reader could parse all the records alike.
    """
    found: dict[str, MetaColumn] = {}
    for note, count in sorted(notes.items()):
        name, _, kind = note.removeprefix(NOTE).rpartition(":")
        if not note.startswith(NOTE):
            continue
        if name in found:
            raise DataError(
                f"--transform gives {quoted(name)} as {found[name].type} for some rows and as "
                f"{kind} for others. No reader can parse both. Make them alike, as with float()."
            )
        found[name] = MetaColumn(kind.removesuffix("[]"), kind.endswith("[]"), count < records)
    return found
