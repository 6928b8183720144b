"""The file name and id that the model garden's decoders read. Our own readers use the key."""

import re

from xxhash import xxh3_64_intdigest

from beam_tfrec.fields.field import ManifestField
from beam_tfrec.fields.stored import FeatureSpec
from beam_tfrec.model import GARDEN, Row, Values
from beam_tfrec.records import wire
from beam_tfrec.records.example import Features
from beam_tfrec.storage import paths

_NUMBER = re.compile(r"-?[0-9]{1,18}")


def _number_for(image_id: str, key: str) -> str:
    """A numeric source id, since detection's evaluation parses it as a number.

    A hash is cut to the 53 bits that JSON's numbers hold exactly.
    """
    if _NUMBER.fullmatch(image_id):
        return image_id
    return str(xxh3_64_intdigest(wire.utf8(key)) >> 11)


class GardenIdsField(ManifestField):
    """Writes image/filename and image/source_id, under the model garden's schema."""

    def encode(self, row: Row) -> bytes:
        inputs = row.inputs
        is_embedded = any(image.source == "packed" for image in inputs.images)
        path = row.key if is_embedded else row.path
        name = paths.name(path) if path and len(inputs.images) < 2 else row.key
        source_id = row.key
        if inputs.annotations:
            source_id = _number_for("" if row.cut_from else inputs.annotations.image_id, row.key)
        elif (
            self.record_spec.options.has_users_code and self.record_spec.options.storage.keeps_jpeg
        ):
            # Users' code may add boxes.
            source_id = _number_for("", row.key)
        return wire.texts("image/filename", [name]) + wire.texts("image/source_id", [source_id])

    def is_stored(self) -> bool:
        return self.schema.name == GARDEN

    def features(self) -> dict[str, FeatureSpec]:
        return {}

    def decode(self, features: Features) -> Values:
        return {}
