"""Parses tf.train.Example with the protobuf runtime, which so checks what `wire` wrote."""

import functools
from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, unknown_fields
from google.protobuf.message import DecodeError, Message

from beam_tfrec.records import wire

STEPS = "[]"
"""Ends the name of a feature list, among the features of a SequenceExample that we wrote."""

FeatureValues = list[Any]
Features = dict[str, FeatureValues]
"""Each feature's values: all bytes, all floats or all ints."""

_LISTS = ("bytes_list", "float_list", "int64_list")
_SMALL_RECORD_BYTES = 1 << 15


class NotAnExample(Exception):
    """A record's payload is not a tf.train.Example."""


@functools.cache
def _pool() -> descriptor_pool.DescriptorPool:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", package="x", syntax="proto3")

    def add(
        message: descriptor_pb2.DescriptorProto,
        name: str,
        number: int,
        kind: int | str,
        **more: object,
    ) -> None:
        if isinstance(kind, str):
            kind, more["type_name"] = field.TYPE_MESSAGE, f".x.{kind}"
        more.setdefault("label", field.LABEL_OPTIONAL)
        message.field.add(name=name, number=number, type=kind, **more)

    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    value_types = (field.TYPE_BYTES, field.TYPE_FLOAT, field.TYPE_INT64)
    for number, (name, kind) in enumerate(zip(_LISTS, value_types, strict=True), 1):
        add(file.message_type.add(name=name), "value", 1, kind, label=field.LABEL_REPEATED)
        add(feature, name, number, name, oneof_index=0)
    # On the wire a map is a list of entries, and a list is quicker to walk.
    entry = file.message_type.add(name="Entry")
    add(entry, "key", 1, field.TYPE_STRING)
    add(entry, "value", 2, "Feature")
    for prefix, entries in (("", "Entry"), ("Raw", field.TYPE_BYTES)):
        features = file.message_type.add(name=f"{prefix}Features")
        add(features, "feature", 1, entries, label=field.LABEL_REPEATED)
        add(file.message_type.add(name=f"{prefix}Example"), "features", 1, features.name)
    add(file.message_type.add(name="Steps"), "step", 1, "Feature", label=field.LABEL_REPEATED)
    named_steps = file.message_type.add(name="NamedSteps")
    add(named_steps, "key", 1, field.TYPE_STRING)
    add(named_steps, "value", 2, "Steps")
    add(file.message_type.add(name="Lists"), "list", 1, "NamedSteps", label=field.LABEL_REPEATED)
    sequence = file.message_type.add(name="SequenceExample")
    add(sequence, "context", 1, "Features")
    add(sequence, "lists", 2, "Lists")
    # A private pool cannot clash with TensorFlow's own definitions.
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


@functools.cache
def _class(name: str) -> type[Message]:
    found: type[Message] = message_factory.GetMessageClass(
        _pool().FindMessageTypeByName(f"x.{name}")
    )
    return found


def parse(payload: bytes) -> Features:
    """The lists may be shared between records, and must not be changed."""
    try:
        if wire.has_steps(payload):
            return _sequence(_class("SequenceExample").FromString(payload))
        if len(payload) > _SMALL_RECORD_BYTES:
            return dict(map(_feature, _class("Example").FromString(payload).features.feature))
        entries = _class("RawExample").FromString(payload).features.feature[:]
        return dict(
            [_parse_small(value) if len(value) < 28 else _parse_entry(value) for value in entries]
        )
    except DecodeError:
        raise NotAnExample(
            f"its {len(payload)} bytes do not parse as a tf.train.Example."
        ) from None


def _sequence(message: Message) -> Features:
    return dict(map(_feature, message.context.feature)) | {
        listed.key + STEPS: [value for step in listed.value.step for value in step.bytes_list.value]
        for listed in message.lists.list
    }


def _feature(entry: Message) -> tuple[str, FeatureValues]:
    listed = entry.value.ListFields()
    return entry.key, listed[0][1].value[:] if listed else []


def _parse_entry(entry: bytes) -> tuple[str, FeatureValues]:
    return _feature(_class("Entry").FromString(entry))


# Sizes, types and labels repeat from record to record, and are most of a small record's cost.
_parse_small = functools.lru_cache(1 << 13)(_parse_entry)


def is_sequence_example(payload: bytes) -> bool:
    """A SequenceExample parses as an Example of its context, with a second field left over."""
    extra = unknown_fields.UnknownFieldSet(_class("RawExample").FromString(payload))
    return any(field.field_number == 2 and field.wire_type == 2 for field in extra)


def type_name(values: FeatureValues) -> str | None:
    return {bytes: "bytes", float: "float", int: "int64"}[type(values[0])] if values else None


def text(value: bytes) -> str:
    return value.decode("utf-8", "surrogateescape")


def first_present(features: Mapping[str, object], names: tuple[str, ...]) -> str | None:
    return next((name for name in names if name in features), None)
