"""Where a record was cut from: its source's key, and its place there."""

import numpy as np

from beam_tfrec.fields.accounts import Accounts, Census
from beam_tfrec.fields.field import ManifestField
from beam_tfrec.fields.fit import Fit
from beam_tfrec.fields.stored import FeatureSpec, decode_plain, values
from beam_tfrec.model import SOURCE_FEATURES, Row, Schema, Values
from beam_tfrec.records import wire
from beam_tfrec.records.example import Features

_SPECS = {name: FeatureSpec("text" if name == "source_key" else "int") for name in SOURCE_FEATURES}
_STORED_AS: dict[str, type] = {"int": int, "text": bytes}


class SourceAccounts(Accounts):
    def count_record(self, features: Features) -> list[str]:
        if "source_key" not in features:
            return []
        return [name for name in SOURCE_FEATURES if name in features]

    def describe_schema(self, schema: Schema, found: Census, records: int) -> Schema:
        """Each feature that occurs, and whether all records have it."""
        present = {name: found[name] == records for name in SOURCE_FEATURES if name in found}
        return schema.with_field("source", present)


class SourceField(ManifestField):
    names = SOURCE_FEATURES
    accounts = SourceAccounts

    def encode(self, row: Row) -> bytes:
        if not row.cut_from:
            return b""
        return b"".join(
            wire.texts(name, [it]) if isinstance(it, str) else wire.ints(name, [it])
            for name, it in sorted(row.cut_from.items())
        )

    def is_stored(self) -> bool:
        """Users' steps may cut any row."""
        return True

    def features(self) -> dict[str, FeatureSpec]:
        present = self.schema.of_fields.get("source", {})
        return {name: _SPECS[name]._replace(is_list=not always) for name, always in present.items()}

    def check(self, features: Features) -> None:
        for name, spec in self.features().items() if self.schema.of_fields else ():
            if name in features or not spec.is_list:
                values(features, name, _STORED_AS[spec.type])

    def decode(self, features: Features) -> Values:
        if "source_key" not in features:
            return {}
        return {
            name: decode_plain(features, name, _SPECS[name]) for name in _SPECS if name in features
        }

    def fit_values(self, values: Values, fit: Fit | None) -> Values:
        """One that some records lack is a list of one value or none."""
        listed: Values = {}
        for name, spec in self.features().items():
            if spec.is_list:
                found = [values[name]] if name in values else []
                listed[name] = found if spec.type == "text" else np.array(found, np.int64)
        return listed
