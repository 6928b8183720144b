"""One record while its fields load it, and checks of the arrays that users' code gives them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from xxhash import xxh3_64_hexdigest

from beam_tfrec.errors import Reject, RunError
from beam_tfrec.images.load import Loaded
from beam_tfrec.images.picture import Array
from beam_tfrec.images.pixels.tiles import Rectangle
from beam_tfrec.images.scene import Region
from beam_tfrec.model import CutFrom, Record, Ref, Rejection, Values
from beam_tfrec.options import Options
from beam_tfrec.options.binary import PADDING

T = TypeVar("T")


KINDS = "image_kinds"
"""The entry of a decoded row that tells its named images, and its frames, from plain arrays."""


class Cut(NamedTuple):
    """One derived record, a tile or a clip, that is cut from a row's input."""

    name: str
    place: CutFrom
    values: Values
    """The values that it has of its own, beside those of its parent."""
    notes: frozenset[str] = frozenset()
    tile: Rectangle | None = None


class Loading:
    """One record while its fields load it: the bytes of its files, and what the fields share."""

    __slots__ = ("_files", "image", "inputs", "kept", "left_out", "record")

    def __init__(self, record: Record, files: Mapping[Ref, bytes | Region | Rejection]) -> None:
        self.record = record
        self.inputs = record.row.inputs
        self.image: Loaded | None = None
        """The image, once it is loaded. Masks and objects follow its size and its resize."""
        self.kept: dict[str, Any] = {}
        """What fields have worked out once, for all the tiles of the image."""
        self.left_out: list[str] = []
        """The reason for each tile or object that is not stored."""
        self._files = files

    def read(self, ref: Ref, parse: Callable[[bytes], T]) -> T:
        """Parses one of the row's files, and names that file in any reject."""
        return self.read_picture(ref, cast(Callable[[bytes | Region], T], parse))

    def read_picture(self, ref: Ref, parse: Callable[[bytes | Region], T]) -> T:
        """Like `read`, but a picture of a scene comes as the region that is being cut."""
        try:
            if isinstance(data := self._files[ref], Rejection):
                raise Reject(*data)
            return parse(data)
        except Reject as reject:
            raise self.pinned(reject, ref) from None

    def has_read(self, ref: Ref) -> bool:
        return ref in self._files

    def pinned(self, reject: Reject, ref: Ref) -> Reject:
        reason, detail, *_ = reject.rejection
        images = self.inputs.images
        return Reject(reason, detail, ref.path, images.index(ref) if ref in images else 0)

    def binary_segments(self, options: Options) -> dict[str, Array]:
        """A binary record's arrays by name, without its label. Empty for any other row."""
        ref, layout = self.inputs.binary_record, options.kinds.binary_record
        if ref is None or layout is None:
            return {}
        record = self.read(ref, bytearray)
        if label := layout.part("label"):
            # The checksum was taken with the label blanked.
            record[label.offset : label.offset + label.size] = bytes(label.size)
        if (xxh3_64_hexdigest(record),) != self.inputs.checksums:
            raise RunError(
                f"{ref.path} changed while the build was reading it. Run the build again."
            )
        arrays = {}
        for segment in layout.parts:
            if segment.name not in ("label", PADDING):
                array: Array = np.ndarray(segment.shape, segment.dtype, record, segment.offset)
                arrays[segment.name] = np.moveaxis(array, 0, -1) if segment.planar else array
        return arrays


def as_numbers(name: str, value: object) -> Array:
    try:
        array = np.asarray(value)
    except ValueError:
        raise Reject("bad_array", f"{name} holds lists of different lengths.") from None
    if array.dtype.kind not in "buif" or array.itemsize > 8:
        raise Reject("bad_array", f"{name} holds {array.dtype} values, not plain numbers.")
    return array


def as_image(name: str, value: object) -> Array:
    array = as_numbers(name, value)
    if array.ndim not in (2, 3) or not array.size:
        raise Reject("bad_array", f"{name} has shape {array.shape}, not height x width x depth.")
    return np.atleast_3d(array.astype(np.uint8) if array.dtype.kind == "b" else array)
