"""Numbers and text that a --transform adds to a row. They are stored as meta/NAME.

What it will add is not known before it runs. So each record's notes say what it has, and the
schema follows from the counts of those.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from beam_tfrec.errors import DataError, Reject, quoted
from beam_tfrec.fields import meta
from beam_tfrec.model import Meta, MetaColumn, MetaValue, Record, Values
from beam_tfrec.model.secrets import scrubbed

NOTE = "meta/"


def python_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return list(map(python_value, value))
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape")
    return int(value) if isinstance(value, bool) else value


def is_storable(value: object) -> bool:
    """A number, a text, or a flat list of them."""
    parts = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(it, int | float | str | np.number | np.bool_) for it in parts)


def take(given: Values, known: Collection[str], kept: Meta | None) -> Values:
    """The entries of a transform's result that are not `known`. Raises Reject."""
    new = {name: it for name, it in given.items() if name not in known and it is not None}
    added = {name.removeprefix(NOTE): it for name, it in new.items()}
    for name, value in added.items():
        if not is_storable(value):
            raise Reject("bad_meta", f"{quoted(name)} is no array, number, text or list of them.")
        if name in (kept or {}):
            raise Reject("bad_meta", f"{quoted(name)} is a kept column too. Choose another name.")
    return {f"{NOTE}{name}": scrubbed(python_value(it)) for name, it in added.items()}


def encode(record: Record) -> Iterator[bytes]:
    for feature in sorted(it for it in record.values if it.startswith(NOTE)):
        name, value = feature.removeprefix(NOTE), record.values[feature]
        # An empty list has no type, and reads back as a blank does.
        if kind := meta.type_of(value):
            _check(name, value, kind)
            record.notes.add(f"{feature}:{kind}{'[]' * isinstance(value, list)}")
            yield meta.encoded(name, value, kind)


def _check(name: str, value: MetaValue, kind: str) -> None:
    listed = value if isinstance(value, list) else [value]
    if kind == "float" and (number := meta.too_long_for_float32(listed)) is not None:
        raise Reject("bad_meta", f"float32 cannot hold its {name}, {number}. Make it int or text.")
    if kind == "int" and not all(-(2**63) <= int(it) < 2**63 for it in listed):
        raise Reject("bad_meta", f"its {name} does not fit 64 bits. Make it text.")


def columns(notes: Mapping[str, int], records: int) -> dict[str, MetaColumn]:
    """Raises DataError if no reader could parse all the records alike."""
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
