"""Writes tf.train.Example in protobuf's wire format.

The protobuf runtime would copy the pixels twice, and orders a map's entries differently in each
process. Here each function returns one entry of the feature map; entries are simply concatenated.
"""

import functools
import struct
from collections.abc import Iterable, Sequence

from beam_tfrec.records.framing import Buffer

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = b"\x0a", b"\x12", b"\x1a"
_FIELD_1, _FIELD_2 = b"\x0a", b"\x12"
_ONE_BYTE = [bytes([value]) for value in range(128)]


def varint(value: int) -> bytes:
    if 0 <= value < 128:
        return _ONE_BYTE[value]
    value &= (1 << 64) - 1
    encoded = bytearray()
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def utf8(text: str) -> bytes:
    """A file name that is not UTF-8 keeps its own bytes."""
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text.encode("utf-8", "backslashreplace")


@functools.lru_cache(maxsize=4096)
def _open(field: bytes, length: int) -> bytes:
    return field + varint(length)


@functools.lru_cache(maxsize=4096)
def _entry_start(name: str, kind: bytes, list_length: int) -> bytes:
    feature = _open(kind, list_length)
    key = utf8(name)
    entry = _open(_FIELD_1, len(key)) + key + _open(_FIELD_2, len(feature) + list_length) + feature
    return _open(_FIELD_1, len(entry) + list_length) + entry


def _packed(name: str, kind: bytes, values: bytes) -> bytes:
    body = _open(_FIELD_1, len(values)) + values if values else b""
    return _entry_start(name, kind, len(body)) + body


def ints(name: str, values: Iterable[int]) -> bytes:
    return _packed(name, _INT64_LIST, b"".join(map(varint, values)))


def floats(name: str, values: Sequence[float]) -> bytes:
    return _packed(name, _FLOAT_LIST, struct.pack(f"<{len(values)}f", *values))


@functools.lru_cache(maxsize=4096)
def blob_start(name: str, length: int) -> bytes:
    """All of an entry that comes before its one value of `length` bytes."""
    opened = _open(_FIELD_1, length)
    return _entry_start(name, _BYTES_LIST, len(opened) + length) + opened


def texts(name: str, values: Iterable[str]) -> bytes:
    body = b"".join([_FIELD_1 + varint(len(value)) + value for value in map(utf8, values)])
    return _entry_start(name, _BYTES_LIST, len(body)) + body


def blobs(name: str, values: Iterable[Buffer]) -> list[Buffer]:
    """An entry in pieces, among them the values themselves."""
    pieces: list[Buffer] = []
    for value in values:
        pieces += (_open(_FIELD_1, len(value)), value)
    return [_entry_start(name, _BYTES_LIST, sum(map(len, pieces))), *pieces]


def steps(name: str, values: Iterable[Buffer]) -> list[Buffer]:
    """The one feature list of a SequenceExample. It must come before all entries."""
    pieces: list[Buffer] = []
    for value in values:
        in_list = _open(_FIELD_1, len(value))
        in_feature = _open(_BYTES_LIST, len(in_list) + len(value)) + in_list
        pieces += (_open(_FIELD_1, len(in_feature) + len(value)) + in_feature, value)
    length, key = sum(map(len, pieces)), utf8(name)
    start = _open(_FIELD_1, len(key)) + key + _open(_FIELD_2, length)
    start = _open(_FIELD_1, len(start) + length) + start
    return [_open(_FIELD_2, len(start) + length) + start, *pieces]


def example(entries: Sequence[Buffer]) -> list[Buffer]:
    """With `steps` at their start, the other entries are the context of a SequenceExample."""
    if entries and entries[0][:1] == _FIELD_2:
        whole = memoryview(b"".join(entries))
        end = _bounds(whole)[1]
        return [whole[:end], *example([whole[end:]])]
    return [_open(_FIELD_1, sum(map(len, entries))), *entries]


def entries_of(payload: bytes) -> memoryview:
    """The inverse of `example`, for a record that it made."""
    start, end = _bounds(payload)
    if has_steps(payload):
        return memoryview(payload[:end] + entries_of(payload[end:]))
    return memoryview(payload)[start:]


def has_steps(payload: bytes) -> bool:
    return payload[:1] == _FIELD_2


def _bounds(message: Buffer) -> tuple[int, int]:
    """Where the value of its first field starts and ends."""
    start = 1 + next(index for index in range(1, 11) if message[index] < 128)
    return start, start + sum((byte & 127) << 7 * i for i, byte in enumerate(message[1:start]))
