"""Where a derived record was cut from: its parent's key, and its place in the parent."""

import numpy as np

from beam_tfrec.fields.field import ManifestField
from beam_tfrec.fields.field_stats import FieldCounts, FieldStats
from beam_tfrec.fields.fit import ArrayFit
from beam_tfrec.fields.stored import FeatureSpec, decode_plain, values
from beam_tfrec.model import SOURCE_FEATURES, Row, Schema, Values
from beam_tfrec.records import wire
from beam_tfrec.records.example import Features

_SPECS = {name: FeatureSpec("text" if name == "source_key" else "int") for name in SOURCE_FEATURES}
_STORED_AS: dict[str, type] = {"int": int, "text": bytes}


class ParentStats(FieldStats):
    """Counts the records that have each feature about their parent."""

    def count_record(self, features: Features) -> list[str]:
        if "source_key" not in features:
            return []
        return [name for name in SOURCE_FEATURES if name in features]

    def describe_schema(self, schema: Schema, found: FieldCounts, records: int) -> Schema:
        """Adds each feature that occurs to the schema, with whether all records have it."""
        present = {name: found[name] == records for name in SOURCE_FEATURES if name in found}
        return schema.with_field("source", present)


class ParentField(ManifestField):
    """The field of a derived record's parent: its key, and the tile's corner or clip's times."""

    names = SOURCE_FEATURES
    field_stats = ParentStats

    def encode(self, row: Row) -> bytes:
        if not row.cut_from:
            return b""
        return b"".join(
            wire.texts(name, [value]) if isinstance(value, str) else wire.ints(name, [value])
            for name, value in sorted(row.cut_from.items())
        )

    def is_stored(self) -> bool:
        """Always, since users' steps may cut any row."""
        return True

    def features(self) -> dict[str, FeatureSpec]:
        present = self.schema.of_fields.get("source", {})
        return {name: _SPECS[name]._replace(is_list=not always) for name, always in present.items()}

    def check(self, features: Features) -> None:
        if not self.schema.of_fields:
            return
        for name, spec in self.features().items():
            if name in features or not spec.is_list:
                values(features, name, _STORED_AS[spec.type])

    def decode(self, features: Features) -> Values:
        if "source_key" not in features:
            return {}
        return {
            name: decode_plain(features, name, _SPECS[name]) for name in _SPECS if name in features
        }

    def fit_values(self, values: Values, fit: ArrayFit | None) -> Values:
        """Turns each feature that some records lack into a list of one value or none."""
        listed: Values = {}
        for name, spec in self.features().items():
            if spec.is_list:
                found = [values[name]] if name in values else []
                listed[name] = found if spec.type == "text" else np.array(found, np.int64)
        return listed
