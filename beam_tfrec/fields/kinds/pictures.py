"""What one image and a set of views share. They have the same features, as values or as lists."""

import functools
import hashlib
import math
from collections.abc import Sequence

import numpy as np

from beam_tfrec.errors import Reject
from beam_tfrec.fields.field import IMAGE_RANK, Encoded, FileField
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.fields.stored import FeatureSpec, Malformed, StoredArray, dtype_in, values
from beam_tfrec.images import encode
from beam_tfrec.images.encode import Stored
from beam_tfrec.images.formats import format_of
from beam_tfrec.images.load import Loaded, load_image, load_region
from beam_tfrec.images.picture import Array, Preview
from beam_tfrec.images.scene import Region
from beam_tfrec.model import GARDEN, Extent
from beam_tfrec.records import wire
from beam_tfrec.records.example import Features
from beam_tfrec.records.framing import Buffer

SIDES = ("height", "width", "depth")
CLIP_SHAPE = "frames/shape"
_GARDEN_FEATURE = "image/encoded"
_FEATURES = ("image_raw", "image_encoded", _GARDEN_FEATURE)


class PicturesField(FileField):
    """The base of the fields that store pictures: an image, the views of a set, and a clip."""

    def __init__(self, record_spec: RecordSpec) -> None:
        super().__init__(record_spec)
        options = record_spec.options
        self._pixels, self._storage = options.pixels, options.storage
        self._max_pixels = options.guards.max_pixels
        self._may_keep_files, self._audits = record_spec.may_keep_files, options.audits
        self._keeps_jpeg = options.storage.keeps_jpeg
        self.is_raw = self.schema.image_encoding == "raw"
        self.feature = "image_raw" if self.is_raw else "image_encoded"
        if self.schema.name == GARDEN:
            self.feature = _GARDEN_FEATURE

    @property
    def extent(self) -> Extent:
        return self.record_spec.arrays[self.names[0]]

    def is_stored(self) -> bool:
        return self.names[0] in self.record_spec.arrays

    def load_picture(self, data: bytes | Region, notes: set[str]) -> Loaded:
        if isinstance(data, Region):
            if self._keeps_jpeg:
                notes.add("new_jpeg")
            return load_region(data, self._pixels, notes)
        if self._may_keep_files:
            if kept := encode.original(data, self._pixels, self._max_pixels, notes):
                return Loaded(kept, (kept.shape[0], kept.shape[1]), None)
        if self._keeps_jpeg and format_of(data) == "jpeg":
            notes.add("new_jpeg")
        return load_image(data, self._pixels, self._max_pixels, notes)

    def encode_pictures(self, pictures: Sequence[Array | Stored], notes: set[str]) -> Encoded:
        if self.is_raw and len(pictures) == 1 and not isinstance(pictures[0], Stored):
            return Encoded(IMAGE_RANK, _raw_buffers(pictures[0]), pictures)
        stored = [self.stored(picture, notes) for picture in pictures]
        data, formats, shapes, dtypes, _ = zip(*stored, strict=True)
        if len(dtypes) > 1 and len(different := sorted(set(dtypes))) > 1:
            raise Reject(
                "views_differ", f"its views are {' and '.join(different)}. Choose one --dtype."
            )
        buffers = wire.blobs(self.feature, data)
        buffers.append(_description(shapes, formats, dtypes[0]))
        if self.feature == _GARDEN_FEATURE:
            if formats[0] == "png" and self.schema.label_type:
                notes.add("png")
            sides = zip(("height", "width", "channels"), shapes[0], strict=True)
            buffers += [wire.ints(f"image/{name}", [size]) for name, size in sides]
            buffers.append(wire.texts("image/format", formats[:1]))
            buffers.append(wire.texts("image/key/sha256", [hashlib.sha256(data[0]).hexdigest()]))
        if self.is_raw or not self._audits:
            return Encoded(IMAGE_RANK, buffers, pictures)
        return Encoded(IMAGE_RANK, buffers, list(map(_with_preview, stored, pictures)))

    def stored(self, picture: Array | Stored, notes: set[str]) -> Stored:
        if isinstance(picture, Stored):
            return picture
        if self._storage.image_encoding != "original":
            return encode.encode(picture, self._storage.image_encoding, self._storage.quality)
        if "new_jpeg" in notes and picture.dtype == np.uint8 and picture.shape[2] in (1, 3):
            return encode.encode(picture, "jpeg", self._storage.quality)
        notes.discard("new_jpeg")
        notes.add("reencoded")
        return encode.encode(picture, "png")

    def find_pictures(self, features: Features, count: int) -> list[StoredArray]:
        """Finds a record's pictures from its features alone, since it may have no dataset.json."""
        for feature in _FEATURES:
            if feature in features:
                break
        else:
            return []
        data = values(features, feature, bytes, count)
        shapes = zip(*[values(features, side, int, count) for side in SIDES], strict=True)
        dtype, formats = dtype_in(features, "dtype"), ["raw"] * count
        if feature != "image_raw":
            stated = values(features, "image_format", bytes, count)
            formats = [format.decode(errors="replace") for format in stated]
        return [
            StoredArray(self.names[0], feature, Stored(*facts, dtype))
            for facts in zip(data, formats, shapes, strict=True)
        ]

    def check(self, features: Features) -> None:
        if self.schema.image_encoding and not (self.feature in features or CLIP_SHAPE in features):
            raise Malformed(f"it has no feature {self.feature}.")

    def picture_features(self, are_lists: bool) -> dict[str, FeatureSpec]:
        features = {self.feature: FeatureSpec("text", are_lists)}
        features |= dict.fromkeys(SIDES, FeatureSpec("int", are_lists))
        return features | ({"dtype": FeatureSpec("text")} if len(self.extent.dtypes) > 1 else {})


def _raw_buffers(pixels: Array) -> list[Buffer]:
    """The features of one raw image. All but the pixels is cached for each shape."""
    start, end = _around(pixels.shape, pixels.dtype)
    return [start, encode.samples(pixels), end]


@functools.lru_cache(maxsize=1024)
def _around(shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> tuple[bytes, bytes]:
    start = wire.blob_start("image_raw", math.prod(shape) * dtype.itemsize)
    return start, _description((shape,), ("raw",), dtype.name)


def _with_preview(stored: Stored, picture: Array | Stored) -> Stored:
    return stored if isinstance(picture, Stored) else stored._replace(preview=Preview(picture))


@functools.lru_cache(maxsize=1024)
def _description(
    shapes: tuple[tuple[int, ...], ...], formats: tuple[str, ...], dtype: str
) -> bytes:
    sides = zip(("height", "width", "depth"), zip(*shapes, strict=True), strict=True)
    entries = [wire.ints(name, sizes) for name, sizes in sides]
    if formats[0] != "raw":
        entries.append(wire.texts("image_format", formats))
    return b"".join([*entries, wire.texts("dtype", [dtype])])
