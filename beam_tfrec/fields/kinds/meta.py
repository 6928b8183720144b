"""The columns that --keep-columns stores, as meta/NAME."""

import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from beam_tfrec.errors import Reject
from beam_tfrec.fields.field import ManifestField
from beam_tfrec.fields.fit import ArrayFit
from beam_tfrec.fields.record_spec import AllRows, RecordSpec, RowStats
from beam_tfrec.fields.stored import FeatureSpec, decode_plain, values
from beam_tfrec.model import Label, MetaColumn, MetaValue, Row, Values
from beam_tfrec.model.accumulator import by_key
from beam_tfrec.records import wire
from beam_tfrec.records.example import Features

_TYPES = {int: "int", float: "float", str: "text"}
_STORED_AS: dict[str, type] = {"int": int, "float": float, "text": bytes}
_NARROWEST_FIRST = ("int", "float", "text")


def type_of(value: MetaValue) -> str | None:
    """The narrowest type that holds the value, or None for an empty list."""
    items = value if isinstance(value, list) else [value]
    return widest(_TYPES[type(item)] for item in items)


def widest(types: Iterable[str | None]) -> str | None:
    return max(filter(None, types), key=_NARROWEST_FIRST.index, default=None)


def stored_type(value: MetaValue, column: MetaColumn | None) -> str:
    """The column's type, unless users' code has since given the row a value that it cannot hold."""
    return widest([type_of(value), column.type if column else None]) or "int"


def too_long_for_float32(listed: Iterable[Label]) -> float | None:
    """The first number that would lose some of its whole part, as a timestamp does."""
    large = (float(value) for value in listed if 2**24 < abs(float(value)) < 2**63)
    return next((number for number in large if abs(float(np.float32(number)) - number) >= 1), None)


def encoded(name: str, value: MetaValue, kind: str) -> bytes:
    feature, listed = f"meta/{name}", value if isinstance(value, list) else [value]
    if kind == "text":
        return wire.texts(feature, map(str, listed))
    if kind == "float":
        return wire.floats(feature, list(map(float, listed)))
    return wire.ints(feature, map(int, listed))


@dataclass
class MetaRowStats(RowStats):
    """Row stats for kept columns: each one's type, and whether it has lists or blanks."""

    filled: Counter[str] = field(default_factory=Counter)
    types: dict[str, str | None] = by_key(lambda *both: widest(both))
    lists: set[str] = field(default_factory=set)
    has_groups: bool = False

    def add(self, rows: list[Row]) -> None:
        self.has_groups |= bool([row for row in rows if row.group])
        for name, value in (item for row in rows if row.meta for item in row.meta.items()):
            self.filled[name] += 1
            self.types[name] = widest([self.types.get(name), type_of(value)])
            if isinstance(value, list):
                self.lists.add(name)

    def infer(self, record_spec: RecordSpec, whole: AllRows) -> RecordSpec:
        are_lists = self.has_groups or whole.options.guards.duplicates == "merge"
        declared = {column.name: column.type for column in whole.options.columns.keep_columns}
        columns = {
            name: MetaColumn(
                self.types.get(name) or declared.get(name) or "text",
                name in self.lists or are_lists,
                self.filled[name] < whole.rows,
            )
            for name in sorted({*self.filled, *declared})
        }
        return replace(record_spec, schema=replace(record_spec.schema, meta=columns))


class MetaField(ManifestField):
    """The field of all the kept columns."""

    names = ("meta",)
    row_stats = MetaRowStats

    def encode(self, row: Row) -> bytes:
        return (
            b"".join(self._entry(*item) for item in sorted(row.meta.items())) if row.meta else b""
        )

    def _entry(self, name: str, value: MetaValue) -> bytes:
        kind = stored_type(value, self.schema.meta.get(name))
        if kind == "float":
            self._check_precision(name, value if isinstance(value, list) else [value])
        return encoded(name, value, kind)

    def _check_precision(self, name: str, listed: list[Label]) -> None:
        is_asked_for = any(
            column.name == name and column.type
            for column in self.record_spec.options.columns.keep_columns
        )
        if not is_asked_for and (number := too_long_for_float32(listed)) is not None:
            raise Reject(
                "bad_meta",
                f"its {name} is {number}, which float32 would make {np.float32(number):.0f}. Give "
                f"--keep-columns {shlex.quote(f'{name}:text')}, or :int for whole numbers, or "
                ":float to round it.",
            )

    def is_stored(self) -> bool:
        """Always, since users' code may give a row columns that the schema does not know."""
        return True

    def features(self) -> dict[str, FeatureSpec]:
        return {
            f"meta/{name}": FeatureSpec(column.type, column.is_list or column.has_blanks)
            for name, column in self.schema.meta.items()
        }

    def check(self, features: Features) -> None:
        for name, column in self.schema.meta.items():
            if (feature := f"meta/{name}") in features or not column.has_blanks:
                values(features, feature, _STORED_AS[column.type], None if column.is_list else 1)

    def decode(self, features: Features) -> Values:
        return {
            feature: decode_plain(features, feature, FeatureSpec(column.type, column.is_list))
            for name, column in self.schema.meta.items()
            if (feature := f"meta/{name}") in features
        }

    def fit_values(self, values: Values, fit: ArrayFit | None) -> Values:
        """Turns each column that has blanks into a list of one value or none."""
        listed: Values = {}
        for name, column in self.schema.meta.items():
            if column.has_blanks and not ((feature := f"meta/{name}") in values and column.is_list):
                found = [values[feature]] if feature in values else []
                dtype = np.float32 if column.type == "float" else np.int64
                listed[feature] = found if column.type == "text" else np.array(found, dtype)
        return listed
