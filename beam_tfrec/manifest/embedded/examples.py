"""A TFRecord file as a container: where each record's images are, and what else it says."""

import functools
import math
import re
from collections.abc import Generator
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from beam_tfrec.errors import Reject
from beam_tfrec.manifest.embedded.example_names import find_image, stated_sizes, with_depth
from beam_tfrec.manifest.embedded.values import Value
from beam_tfrec.model import Ref, Rejection
from beam_tfrec.model.ref import ByteSpan, Put
from beam_tfrec.model.row import FRAME
from beam_tfrec.records import example
from beam_tfrec.records.example import Features, FeatureValues, NotAnExample
from beam_tfrec.records.files import RecordFile
from beam_tfrec.records.framing import HEADER_BYTES, Damage, Frame

MASK_FEATURES = ("mask_raw", "mask_encoded", "image/segmentation/class/encoded")
_OWN_IMAGES = ("image_raw", "image_encoded", "image/encoded")
_ENCODED_FRAMES = ("frames/encoded", "image/encoded" + example.STEPS)
_DTYPE = re.compile(rb"u?int(?:8|16|32|64)|float(?:16|32|64)|bool")
_ALWAYS_KEPT = ("image/object/", "meta/", "key", "label", "source_key")
# A larger feature is left out of the index, unless an option names it.
_SMALL_FEATURE_BYTES = 1024


class ForeignExample(Struct, array_like=True, gc=False):
    """What one record of a TFRecord file holds: its pictures, arrays and other features."""

    features: Features = {}
    """The features that are no picture or array. One that is too large to keep is empty."""
    images: list[Value] = []
    mask: Value | None = None
    arrays: dict[str, Value] = {}
    rejection: Rejection | None = None


class FeatureLayout(NamedTuple):
    """Which features of a file's records have which roles, and which others to keep."""

    names: tuple[tuple[str, str], ...] = ()
    """The feature for each role, or for a size, its value. Empty for our own records."""
    dtype: str | None = None
    wanted: tuple[str, ...] = ()


class ExampleFile(NamedTuple):
    """A TFRecord file of Examples, read as a container of embedded images."""

    path: str
    layout: FeatureLayout
    needs_staging_file: bool
    """Whether it is compressed, or has pixels as lists of numbers. If not, it is read in place."""

    def ref(self, value: Value, known_as: str) -> Ref:
        if self.needs_staging_file:
            return value.ref(known_as, container=self)
        return value.ref(known_as, pack=self.path)

    def entries(self, put: Put) -> Generator[ForeignExample, None, None]:
        """Yields each record. An unreadable one is a reject, so --max-rejects saves the rest."""
        with RecordFile(self.path) as file:
            try:
                for frame in file.frames():
                    yield self._entry(
                        frame, put if self.needs_staging_file else functools.partial(_place, frame)
                    )
            except Damage as damage:
                yield ForeignExample(
                    rejection=Rejection("damaged", f"{damage} No record after that is read.")
                )

    def _entry(self, frame: Frame, put: Put) -> ForeignExample:
        try:
            if frame.fault:
                raise Reject("damaged", frame.fault)
            features = example.parse(frame.payload)
            taker = _Taker(features, put)
            entry = _foreign(taker, self.layout) if self.layout.names else _own(taker)
        except NotAnExample as error:
            return ForeignExample(rejection=Rejection("damaged", str(error)))
        except Reject as reject:
            return ForeignExample(rejection=reject.rejection)
        entry.features = {
            name: values if self._is_kept(name, values) else []
            for name, values in features.items()
            if name not in taker.taken
        }
        return entry

    def _is_kept(self, name: str, values: FeatureValues) -> bool:
        size = sum(map(len, values)) if values and type(values[0]) is bytes else 4 * len(values)
        return (
            size <= _SMALL_FEATURE_BYTES
            or name.startswith(_ALWAYS_KEPT)
            or name in self.layout.wanted
        )


def _place(frame: Frame, data: bytes | memoryview) -> ByteSpan:
    """Returns where a value lies in the file. Searching for its start alone is far quicker."""
    start = frame.payload.find(data[:64])
    if not frame.payload.startswith(data, start):
        start = frame.payload.find(data)
    if start < 0:
        raise Reject("wrong_shape", "its image is a list of numbers, unlike the first record's.")
    return ByteSpan(frame.offset + HEADER_BYTES + start, len(data), xxh3_64_hexdigest(data))


class _Taker:
    """Takes the values out of one record, and remembers which features that has used."""

    def __init__(self, features: Features, put: Put) -> None:
        self.features, self.put = features, put
        self.taken: set[str] = set()

    def take(self, name: str | None) -> FeatureValues:
        self.taken.add(name or "")
        return self.features.get(name or "", [])

    def dtype(self, name: str | None, default: str | None = None) -> str:
        stated = next(iter(self.take(name)), None)
        is_known = isinstance(stated, bytes) and _DTYPE.fullmatch(stated)
        return default or (stated.decode() if stated and is_known else "uint8")

    def samples(self, name: str, data: object, shape: tuple[int, ...], dtype: str) -> Value:
        if not all(type(size) is int and size >= 0 for size in shape) or type(data) is not bytes:
            raise Reject("wrong_shape", f"{name} or its shape is of the wrong type.")
        if len(data) != (needed := math.prod(shape) * np.dtype(dtype).itemsize):
            raise Reject(
                "wrong_shape",
                f"{name} has {len(data):,} bytes, but {' x '.join(map(str, shape))} {dtype} needs "
                f"{needed:,}. Check --tfrecord-features and --tfrecord-dtype.",
            )
        return Value(self.put(data), shape, dtype)

    def file(self, name: str, data: object) -> Value:
        if type(data) is not bytes:
            raise Reject("not_an_image", f"{name} holds numbers, and no file.")
        return Value(self.put(data))


def _own(taker: _Taker) -> ForeignExample:
    """Reads a record as in docs/format.md. Depth and type stay as features, for encoded images."""
    features, entry = taker.features, ForeignExample()
    sides = [features.get(side, []) for side in ("height", "width", "depth")]
    shapes = list(zip(*sides, strict=False))
    if name := example.first_present(features, _OWN_IMAGES):
        dtype = _Taker(features, taker.put).dtype("dtype")
        if len(images := taker.take(name)) != len(shapes):
            raise Reject("wrong_shape", f"it has {len(images)} images and {len(shapes)} shapes.")
        entry.images = [
            taker.samples(name, data, shape, dtype)
            if name == "image_raw"
            else taker.file(name, data)
            for data, shape in zip(images, shapes, strict=True)
        ]
    if (name := example.first_present(features, MASK_FEATURES)) and shapes and features[name]:
        data, dtype = taker.take(name)[0], taker.dtype("mask_dtype")
        is_raw = name == "mask_raw"
        entry.mask = (
            taker.samples(name, data, shapes[0][:2], dtype) if is_raw else taker.file(name, data)
        )
    array_names = [
        feature[:-6] for feature in features if feature.endswith("_shape") and "/" not in feature
    ]
    for name in array_names:
        data, shape = next(iter(taker.take(name)), None), tuple(taker.take(f"{name}_shape"))
        entry.arrays[name] = taker.samples(name, data, shape, taker.dtype(f"{name}_dtype"))
    return _with_named_images(entry, taker)


def _with_named_images(entry: ForeignExample, taker: _Taker) -> ForeignExample:
    """Adds named images and a clip's frames, each under its name among a row's files."""

    def pictures(name: str, feature: str, shape: FeatureValues) -> list[Value]:
        dtype, samples = taker.dtype(f"{name}/dtype"), taker.take(f"{name}/raw")
        raw = [taker.samples(name, data, tuple(shape), dtype) for data in samples]
        return raw or [taker.file(name, data) for data in taker.take(feature)]

    for named in map(example.text, taker.take("image_kinds")):
        name = named.partition(":")[0]
        shape = [
            size for side in ("height", "width", "depth") for size in taker.take(f"{name}/{side}")
        ]
        for picture in pictures(name, f"{name}/encoded", shape):
            entry.arrays[named] = picture
    if shape := taker.features.get("frames/shape", []):
        feature = example.first_present(taker.features, _ENCODED_FRAMES) or ""
        frames = pictures("frames", feature, shape[1:])
        entry.arrays |= {f"{FRAME}{number}": frame for number, frame in enumerate(frames)}
    return entry


def _foreign(taker: _Taker, layout: FeatureLayout) -> ForeignExample:
    names, entry = dict(layout.names), ForeignExample()
    dtype = taker.dtype(names.get("dtype"), layout.dtype)

    def shape(index: int) -> tuple[int, ...]:
        sizes = stated_sizes(names, taker.take, index)
        is_usable = len(sizes) > 1 and all(type(size) is int for size in sizes)
        return tuple(sizes) if is_usable else ()

    if not (values := taker.take(name := names["image"])):
        raise Reject("blank", f"it has no {name}, which other records have.")
    if values == [b""]:
        raise Reject(
            "blank", f"its {name} is empty: the record holds no image. Export it with images."
        )
    if type(values[0]) is not bytes:
        entry.images = [_numbers(taker, name, values, shape(0), layout.dtype)]
    else:
        entry.images = [_image(taker, name, data, shape(i), dtype) for i, data in enumerate(values)]
    if mask := taker.take(name := names.get("mask", "")):
        size = (*shape(0)[:2], 1) if shape(0) else ()
        if type(mask[0]) is bytes:
            entry.mask = _image(taker, name, mask[0], size, "uint8")
        else:
            entry.mask = _numbers(taker, name, mask, size, None)
    return entry


def _image(taker: _Taker, name: str, data: bytes, shape: tuple[int, ...], dtype: str) -> Value:
    form, pixels = find_image(name, data, shape, dtype)
    if form == "file":
        return taker.file(name, data)
    if form == "unsized":
        raise _no_shape(name)
    return taker.samples(name, pixels.data, pixels.shape, pixels.dtype)


def _numbers(
    taker: _Taker, name: str, values: FeatureValues, shape: tuple[int, ...], dtype: str | None
) -> Value:
    if not shape:
        raise _no_shape(name)
    given = np.array(values)
    usual = "float32" if given.dtype.kind == "f" else "uint8"
    with np.errstate(all="ignore"):
        array = given.astype(dtype or usual)
    if array.dtype.kind != "f" and not np.array_equal(array, given):
        raise Reject("wrong_dtype", f"{name} does not fit {array.dtype}. Give --tfrecord-dtype.")
    data = array.astype(array.dtype.newbyteorder("<")).tobytes()
    return taker.samples(name, data, with_depth(shape, len(values)), array.dtype.name)


def _no_shape(name: str) -> Reject:
    return Reject(
        "wrong_shape",
        f"{name} is no image file, and has no height and width beside it. Name them, or give "
        "them, as in --tfrecord-features height=rows,width=28.",
    )
