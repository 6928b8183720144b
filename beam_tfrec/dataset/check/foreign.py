"""Records that someone else wrote: finds their image and its shape by the usual names."""

import math
from collections import Counter

import numpy as np

from beam_tfrec.errors import quoted
from beam_tfrec.fields.diagnosis import check_array, check_sides, encoded_shape, spell
from beam_tfrec.fields.reading import RecordReader
from beam_tfrec.fields.stored import ITEM_SIZES, Malformed, Shapes, StoredArray, shapes_of
from beam_tfrec.images.encode import Stored, raw
from beam_tfrec.images.formats import SNIFF_BYTES, readable_format
from beam_tfrec.manifest.embedded.example_names import (
    find_image,
    find_names,
    is_ours,
    names_a_file,
    stated_sizes,
    with_depth,
)
from beam_tfrec.records import example
from beam_tfrec.records.example import Features, NotAnExample


class ForeignRecords:
    """Infers the layout from the first record that has an image, and holds the rest to it."""

    def __init__(self, deep: bool) -> None:
        self._deep = deep
        self.names: dict[str, str] = {}
        self._parsed = 0
        self._ours = RecordReader()
        self.notes: set[str] = set()
        self.latest: Features = {}
        self._kinds: Counter[tuple[str, str | None, bool]] = Counter()

    def schema(self) -> dict[str, tuple[str, bool]]:
        """Each feature's type, and whether every record so far has exactly one value of it."""
        types = {name: kind for (name, kind, _), _ in self._kinds.most_common()[::-1] if kind}
        return {
            name: (kind, self._kinds[name, kind, True] == self._parsed)
            for name, kind in sorted(types.items())
        }

    def shapes(self, payload: bytes) -> Shapes:
        return shapes_of(self.examine(payload))

    def examine(self, payload: bytes) -> list[StoredArray]:
        try:
            features = self.latest = example.parse(payload)
        except NotAnExample:
            if self._parsed:
                raise
            return self._unchecked("The records are not tf.train.Examples")
        self._parsed += 1
        self._kinds.update(
            (name, example.type_name(values), len(values) == 1) for name, values in features.items()
        )
        if example.is_sequence_example(payload):
            return self._unchecked("The records are SequenceExamples")
        if is_ours(features):
            return self._ours.check(features, self._deep)
        if "image" not in self.names:
            self.names = find_names(features)
            if "image" in self.names and self._parsed > 1:
                raise Malformed(f"it has {self.names['image']}, which earlier records lack.")
        if "image" not in self.names:
            return self._unchecked("No image feature was found")
        return self._images(features)

    def _unchecked(self, why: str) -> list[StoredArray]:
        self.notes.add(f"{why}: framing and CRCs were checked, shapes and pixels were not.")
        return []

    def _images(self, features: Features) -> list[StoredArray]:
        for name in self.names.values():
            if not features.get(name):
                raise Malformed(f"it has no {name}, which other records have.")
        feature = self.names["image"]
        data = features[feature]
        if not isinstance(data[0], bytes):
            return self._number_list(feature, data, self._shape(features, 0))
        images = [self._image(features, feature, i, value) for i, value in enumerate(data)]
        return [StoredArray("image", feature, image) for image in images if image]

    def _shape(self, features: Features, index: int) -> tuple[int, ...]:
        """The sizes that the record states: none, two or three."""
        sizes = stated_sizes(self.names, lambda name: features.get(name, []), index)
        if not all(isinstance(size, int) for size in sizes):
            raise Malformed(
                "its shape should be int64, as in other records, but is "
                f"{' x '.join(map(quoted, sizes))}."
            )
        return tuple(sizes) if len(sizes) > 1 else ()

    def _image(self, features: Features, feature: str, index: int, data: bytes) -> Stored | None:
        shape = self._shape(features, index)
        named = features[self.names["dtype"]][0] if "dtype" in self.names else b""
        dtype = next((name for name in ITEM_SIZES if name.encode() == named), "uint8")
        form, pixels = find_image(feature, data, shape, dtype)
        if form == "file" and not _should_be_pixels(feature, data, shape):
            format, found = encoded_shape(feature, data, self._deep)
            check_sides(feature, format, found, shape or found)
            return Stored(data, format, found, "uint8")
        if not shape:
            self._unchecked(f"{feature} has no height and width beside it")
            return None
        if form == "tensor":
            self.notes.add(f"{feature} holds serialized tensors: read it with tf.io.parse_tensor.")
            self.names["tensor"] = feature
        else:
            check_array(feature, pixels, self._deep)
        return pixels

    def _number_list(
        self, feature: str, numbers: list[float], shape: tuple[int, ...]
    ) -> list[StoredArray]:
        if not shape:
            return self._unchecked(f"{feature} has no height and width beside it")
        shape = with_depth(shape, len(numbers))
        if math.prod(shape) != len(numbers) or min(shape) < 0:
            raise Malformed(
                f"{feature} has {len(numbers)} values, but {spell(shape)} needs {math.prod(shape)}."
            )
        return [StoredArray("image", feature, raw(np.array(numbers).reshape(shape)))]


def _should_be_pixels(feature: str, data: bytes, shape: tuple[int, ...]) -> bool:
    """Whether a reader would take this file for raw pixels, and fail, though `build` reads it."""
    if names_a_file(feature):
        return False
    return readable_format(data[:SNIFF_BYTES]) == "npy" or bool(shape and "raw" in feature.lower())
