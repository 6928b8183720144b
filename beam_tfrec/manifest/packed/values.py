"""An image or array inside a larger file, from where it is found to the cell that names it."""

import functools
import io
import struct
from collections.abc import Collection, Iterator
from contextlib import nullcontext
from typing import TypeVar

import msgspec
import numpy as np
from msgspec import Struct

from beam_tfrec import events, storage
from beam_tfrec.errors import RunError
from beam_tfrec.images.picture import Array
from beam_tfrec.manifest.cells import Cell
from beam_tfrec.model import Ref
from beam_tfrec.model.ref import Container, Put, Span
from beam_tfrec.options import Options
from beam_tfrec.sources.packed import Packer
from beam_tfrec.storage import indexes, segments, staging

T = TypeVar("T")

_LENGTH = struct.Struct("<I")


class Value(Struct, array_like=True, gc=False):
    """An embedded image or array: where its bytes lie, and the shape and type of bare ones."""

    span: Span
    shape: tuple[int, ...] = ()
    dtype: str = ""
    """The type of bare samples. Without one, the bytes are an encoded file."""

    @classmethod
    def of_array(cls, array: Array, put: Put) -> "Value":
        ordered = array.astype(array.dtype.newbyteorder("<"), copy=False)
        return cls(put(ordered.tobytes()), array.shape, array.dtype.name)

    def ref(self, path: str, pack: str = "", container: Container | None = None) -> Ref:
        """The reference to the value. Bare samples get a .npy header, which every field reads."""
        offset, length, stamp = self.span
        header = _npy_header(self.shape, self.dtype) if self.dtype else b""
        return Ref(path, "packed", offset, length, header, stamp, pack, container)


class PackedCell(str):
    """A cell that stands for an embedded image. Its text tells one image from another."""

    ref: Ref

    @classmethod
    def of(cls, ref: Ref) -> "PackedCell":
        cell = cls(f"<image {ref.stamp}>")
        cell.ref = ref
        return cell


class PackedViews(list[Cell]):
    """The images of one row, in one cell."""


@functools.lru_cache(256)
def _npy_header(shape: tuple[int, ...], dtype: str) -> bytes:
    described = {"descr": np.dtype(dtype).newbyteorder("<").str, "fortran_order": False}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), described | {"shape": shape})
    return buffer.getvalue()


def entries_of(container: Container, kind: type[T], needs_pack: bool = True) -> Iterator[T]:
    """Yields a container's entries.

    They come from its index if it has not changed, and then nothing is staged. Otherwise it is
    read.
    """
    area, path = staging.area(), container.path
    if (found := storage.stat(path)) is None:
        raise RunError(f"{path} went missing while the build was reading it.")
    index, owner = area.index_file(container), indexes.Owner(path, found.stamp, area.recipe)
    if (listed := indexes.load(index, owner)) is None:
        events.emit(events.Activity(f"reading {path}"))
        is_staged = needs_pack and area.is_eager
        with segments.create(area.pack(container)) if is_staged else nullcontext() as pack:
            encoded = map(msgspec.msgpack.encode, container.entries(Packer(pack)))
            listed = b"".join(_LENGTH.pack(len(entry)) + entry for entry in encoded)
        if area.is_eager:
            with storage.create(index) as file:
                indexes.finish(file, owner, listed)
    decoder, end = msgspec.msgpack.Decoder(kind), 0
    while end < len(listed):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(listed, end)[0]
        yield decoder.decode(listed[start:end])


def as_decoded(
    options: Options, channels: str = "keep", dtype: str = "keep", done: Collection[str] = ()
) -> dict[str, str | None]:
    """The `pixel_options` of an image that was decoded before: it changes only where asked to.

    `done` are the options that it has been through already.
    """
    own: dict[str, str | None] = dict.fromkeys(sorted(done))
    usual = {"channels": channels, "dtype": dtype}
    return own | {
        name: value for name, value in usual.items() if name in done or name not in options.given
    }
