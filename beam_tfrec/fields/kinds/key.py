"""The key by which a record is known."""

from beam_tfrec.fields.field import ManifestField
from beam_tfrec.fields.stored import FeatureSpec, values
from beam_tfrec.model import Row, Values
from beam_tfrec.records import wire
from beam_tfrec.records.example import Features, text


class KeyField(ManifestField):
    """The field of the key, which every record has."""

    names = ("key",)

    def encode(self, row: Row) -> bytes:
        key = wire.utf8(row.key)
        return wire.blob_start("key", len(key)) + key

    def is_stored(self) -> bool:
        return True

    def features(self) -> dict[str, FeatureSpec]:
        return {"key": FeatureSpec("text")}

    def check(self, features: Features) -> None:
        values(features, "key", bytes)

    def decode(self, features: Features) -> Values:
        return {"key": text(features["key"][0])}
