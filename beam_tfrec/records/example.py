"""Parses tf.train.Example with the protobuf runtime, which so checks what `wire` wrote."""

import functools
from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, unknown_fields
from google.protobuf.message import DecodeError

Features = dict[str, list[Any]]
"""Each feature's values: all bytes, all floats or all ints."""

TYPE_NAMES = {"bytes_list": "bytes", "float_list": "float", "int64_list": "int64"}


class NotAnExample(Exception):
    pass


@functools.cache
def _example_class() -> Any:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", package="x", syntax="proto3")

    def add(message: Any, name: str, number: int, kind: int | str, **more: Any) -> None:
        if isinstance(kind, str):
            kind, more["type_name"] = field.TYPE_MESSAGE, f".x.{kind}"
        more.setdefault("label", field.LABEL_OPTIONAL)
        message.field.add(name=name, number=number, type=kind, **more)

    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    value_types = (field.TYPE_BYTES, field.TYPE_FLOAT, field.TYPE_INT64)
    for number, (name, kind) in enumerate(zip(TYPE_NAMES, value_types, strict=True), 1):
        add(file.message_type.add(name=name), "value", 1, kind, label=field.LABEL_REPEATED)
        add(feature, name, number, name, oneof_index=0)
    # On the wire a map is a list of entries, and a list is quicker to walk.
    entry = file.message_type.add(name="Entry")
    add(entry, "key", 1, field.TYPE_STRING)
    add(entry, "value", 2, "Feature")
    add(file.message_type.add(name="Features"), "feature", 1, "Entry", label=field.LABEL_REPEATED)
    add(file.message_type.add(name="Example"), "features", 1, "Features")
    # A private pool cannot clash with TensorFlow's own definitions.
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("x.Example"))


def _message(payload: bytes) -> Any:
    try:
        return _example_class().FromString(payload)
    except DecodeError:
        raise NotAnExample(
            f"its {len(payload)} bytes do not parse as a tf.train.Example."
        ) from None


def parse(payload: bytes) -> Features:
    features = {}
    for entry in _message(payload).features.feature:
        listed = entry.value.ListFields()
        features[entry.key] = listed[0][1].value[:] if listed else []
    return features


def is_sequence_example(payload: bytes) -> bool:
    """A SequenceExample parses as an Example of its context, with a second field left over."""
    extra = unknown_fields.UnknownFieldSet(_message(payload))
    return any(field.field_number == 2 and field.wire_type == 2 for field in extra)


def type_name(values: list[Any]) -> str | None:
    return {bytes: "bytes", float: "float", int: "int64"}[type(values[0])] if values else None


def text(value: bytes) -> str:
    return value.decode("utf-8", "surrogateescape")


def first_present(features: Mapping[str, object], names: tuple[str, ...]) -> str | None:
    return next((name for name in names if name in features), None)
