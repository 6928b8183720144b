"""Checks the records of a dataset of ours."""

import functools
from typing import NamedTuple

from beam_tfrec.fields import all_field_stats
from beam_tfrec.fields.field_stats import FieldCounts
from beam_tfrec.fields.reading import RecordReader
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.fields.stored import Malformed, Shapes, shapes_of
from beam_tfrec.model import Schema
from beam_tfrec.records import cutting, example
from beam_tfrec.records.cutting import Rest
from beam_tfrec.records.example import Features, NotAnExample

_MOST_REMEMBERED = 20_000
_LONGEST_REMEMBERED = 400


class _Sound(NamedTuple):
    shapes: Shapes
    named_labels: tuple[tuple[int, bytes], ...]
    counted: list[str]


@functools.lru_cache(maxsize=1)
def _sound_records(schema: str) -> dict[tuple[object, ...], _Sound]:
    """Returns the sound records seen so far, by their bytes without pixels and key.

    All the shards of a version share the result.
    """
    return {}


class OwnRecords:
    """Checks records against the schema of their dataset.

    Raw pixels are not copied for that, and a record that differs from a sound one only in its
    pixels and key is not parsed again.
    """

    def __init__(self, schema: Schema, deep: bool) -> None:
        self._reader = RecordReader(schema)
        self._deep = deep
        self._sound = _sound_records(repr((schema, deep)))
        self._cuts = schema.image_encoding == "raw"
        self._field_stats = all_field_stats(RecordSpec(schema))
        self.notes: set[str] = set()
        self.census = FieldCounts()
        self.named_labels: set[tuple[int, bytes]] = set()

    def shapes(self, payload: bytes) -> Shapes:
        rest = cutting.rest_of(payload) if self._cuts else None
        sound = rest and (self._sound.get(rest) or self._check_rest(Rest(*rest), payload))
        # Only the whole record can say what is wrong with it.
        sound = sound or self._check(example.parse(payload))
        self.named_labels.update(sound.named_labels)
        if sound.counted:
            self.census.update(sound.counted)
        return sound.shapes

    def _check_rest(self, rest: Rest, payload: bytes) -> _Sound | None:
        try:
            sound = self._check(cutting.features_of(rest, payload))
        except (Malformed, NotAnExample):
            return None
        if len(self._sound) < _MOST_REMEMBERED and len(rest.entries) <= _LONGEST_REMEMBERED:
            self._sound[rest] = sound
        return sound

    def _check(self, features: Features) -> _Sound:
        arrays = self._reader.check(features, self._deep)
        counted = [
            name for field_stats in self._field_stats for name in field_stats.count_record(features)
        ]
        named = zip(features.get("label", ()), features.get("label_text", ()), strict=False)
        return _Sound(shapes_of(arrays), tuple(named), counted)
