"""A record's label: a class, several classes, or a number."""

import functools
import math
from contextlib import suppress

from beam_tfrec.errors import Reject
from beam_tfrec.fields import tfds_types
from beam_tfrec.fields.class_ids import Class
from beam_tfrec.fields.field import ManifestField
from beam_tfrec.fields.kinds.label.row_stats import LabelRowStats
from beam_tfrec.fields.kinds.label.stats import LabelStats
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.fields.stored import FeatureSpec, decode_plain, values
from beam_tfrec.model import GARDEN, Row, Values
from beam_tfrec.records import wire
from beam_tfrec.records.example import Features

# What the model garden calls a class's id and its name.
_OF_IMAGES = ("image/class/label", "image/class/text")
_OF_CLIPS = ("clip/label/index", "clip/label/text")


class LabelField(ManifestField):
    """The field of the label: its id or number, and for a text label its name too."""

    names = ("label", "label_text")
    row_stats, field_stats = LabelRowStats, LabelStats

    def __init__(self, record_spec: RecordSpec) -> None:
        super().__init__(record_spec)
        self._encoded = functools.lru_cache(1 << 14)(self._encode)
        self._type = "float" if self.schema.label_type == "float" else "int"

    def encode(self, row: Row) -> bytes:
        return self._encoded(self.record_spec.vocabulary.classes_of(row.label))

    def _encode(self, classes: tuple[Class, ...]) -> bytes:
        if not classes and not self.schema.multi_label:
            classes = (Class(math.nan if self._type == "float" else -1, ""),)
        numbers, names = [label.value for label in classes], [label.name for label in classes]
        is_garden, data = self.schema.name == GARDEN, b""
        garden_id, garden_name = _OF_CLIPS if "clip" in self.record_spec.inferred else _OF_IMAGES
        id_features, name_features = ["label"], ["label_text"]
        if is_garden:
            id_features.append(garden_id)
            name_features.append(garden_name)
        for feature in id_features:
            if self._type == "float":
                data += wire.floats(feature, numbers)
            else:
                data += wire.ints(feature, map(int, numbers))
        if self.schema.label_type == "text":
            for feature in name_features:
                data += wire.texts(feature, names)
        return data

    def classes_in(self, row: Row) -> list[str]:
        with suppress(Reject):
            classes = self.record_spec.vocabulary.classes_of(row.label)
            return [label.name or str(label.value) for label in classes]
        return []

    def is_stored(self) -> bool:
        return self.schema.label_type is not None

    def features(self) -> dict[str, FeatureSpec]:
        features = {"label": FeatureSpec(self._type, self.schema.multi_label)}
        if self.schema.label_type == "text":
            features["label_text"] = FeatureSpec("text", self.schema.multi_label)
        return features if self.is_stored() else {}

    def check(self, features: Features) -> None:
        count = None if self.schema.multi_label else 1
        if self._type == "float":
            values(features, "label", float, count)
        elif self.schema.label_type:
            values(features, "label", int, count)
        if self.schema.label_type == "text":
            values(features, "label_text", bytes, len(features["label"]))

    def decode(self, features: Features) -> Values:
        return {name: decode_plain(features, name, spec) for name, spec in self.features().items()}

    def batch_padding(self) -> dict[str, int]:
        return {"label": -1}

    def tfds_features(self) -> dict[str, tfds_types.Feature]:
        features = super().tfds_features()
        if classes := self.record_spec.vocabulary.classes:
            label = tfds_types.class_label(len(classes))
            features["label"] = tfds_types.sequence(label) if self.schema.multi_label else label
        return features
