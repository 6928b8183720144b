"""Whole records, by asking each field in turn."""

from beam_tfrec.fields import all_fields
from beam_tfrec.fields.diagnosis import check_array
from beam_tfrec.fields.field import FileField
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.fields.stored import Malformed, StoredArray
from beam_tfrec.model import Schema, Values
from beam_tfrec.records import example
from beam_tfrec.records.example import Features


class RecordReader:
    """Decodes and checks whole records.

    With no schema it still finds a record's arrays, since those describe themselves.
    """

    def __init__(self, schema: Schema | None = None) -> None:
        self._fields = all_fields(RecordSpec(schema or Schema()))
        self._finders = [field.find for field in self._fields if isinstance(field, FileField)]

    def decode(self, payload: bytes) -> Values:
        features = example.parse(payload)
        values: Values = {}
        for field in self._fields:
            values |= field.decode(features)
        return {"key": values["key"], **values}

    def arrays(self, features: Features) -> list[StoredArray]:
        return [array for find in self._finders for array in find(features)]

    def check(self, features: Features, deep: bool) -> list[StoredArray]:
        """The arrays of a record that is sound. Otherwise raises Malformed."""
        for field in self._fields:
            field.check(features)
        if not (arrays := self.arrays(features)):
            raise Malformed("it holds no image and no array.")
        for name, feature, stored in arrays:
            check_array(feature, stored, deep)
            if not stored.data and name in ("image", "views"):
                raise Malformed(f"{feature} is empty.")
        return arrays
