"""The features of a record that come from the manifest alone: key, label and kept columns."""

import functools
from typing import Any, NamedTuple

from beam_tfrec.building.items import Source
from beam_tfrec.building.labels import Vocabulary
from beam_tfrec.dataset.features import GARDEN
from beam_tfrec.dataset.metadata import Schema
from beam_tfrec.errors import Reject
from beam_tfrec.records import wire
from beam_tfrec.storage import paths


class Tags(NamedTuple):
    data: bytes
    label: Any
    """As people know it: a name for a class that has one. None if the row has no label."""


class Tagger:
    def __init__(self, schema: Schema, vocabulary: Vocabulary) -> None:
        self._schema = schema
        self._vocabulary = vocabulary
        self._label = functools.lru_cache(1 << 14)(self._try_labels)

    def tags(self, key: str, label: Any, meta: dict[str, Any] | None, source: Source) -> Tags:
        """Raises Reject for a label that does not fit."""
        listed = tuple(label) if isinstance(label, list) else () if label is None else (label,)
        if isinstance(encoded := self._label(listed), Reject):
            raise Reject(encoded.reason, encoded.detail)
        data, known_as = encoded
        data += wire.texts("key", (key,))
        if meta:
            data += b"".join(self._meta(name, meta[name]) for name in sorted(meta))
        if self._schema.name == GARDEN:
            name = paths.name(source["paths"][0]) if len(source["paths"]) == 1 else key
            identifier = source["annotations"]["id"] if "annotations" in source else key
            data += wire.texts("image/filename", [name]) + wire.texts(
                "image/source_id", [identifier]
            )
        return Tags(data, known_as)

    def _try_labels(self, labels: tuple[Any, ...]) -> Tags | Reject:
        """A reject is returned so that it is cached too: looking for a typo is slow."""
        try:
            return self._encode_labels(labels)
        except Reject as reject:
            return reject

    def _encode_labels(self, labels: tuple[Any, ...]) -> Tags:
        vocabulary = self._vocabulary
        if vocabulary.type is None:
            return Tags(b"", None)
        pairs = list(dict.fromkeys(map(vocabulary.encode, labels)))
        known_as = [name or value for value, name in pairs]
        if not pairs and not vocabulary.multi:
            pairs = [(vocabulary.blank, "")]
        stored: list[Any] = [value for value, _ in pairs]
        names = [name for _, name in pairs]
        write: Any = wire.floats if vocabulary.type == "float" else wire.ints
        data = write("label", stored)
        is_garden = self._schema.name == GARDEN
        if is_garden:
            data += write("image/class/label", stored)
        if vocabulary.type == "text":
            data += wire.texts("label_text", names)
            data += wire.texts("image/class/text", names) if is_garden else b""
        return Tags(data, None if not known_as else known_as if vocabulary.multi else known_as[0])

    def _meta(self, name: str, value: Any) -> bytes:
        listed = value if isinstance(value, list) else [value]
        column = self._schema.meta.get(name)
        types = set(map(type, listed))
        kind = (
            column.type
            if column
            else "text"
            if str in types
            else "float"
            if float in types
            else "int"
        )
        if kind == "text":
            return wire.texts(f"meta/{name}", map(str, listed))
        return (
            wire.floats(f"meta/{name}", listed)
            if kind == "float"
            else wire.ints(f"meta/{name}", listed)
        )
