"""Arrays of any rank under names of their own: signals, scans, vectors of features."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from beam_tfrec.errors import Reject, UsageError
from beam_tfrec.fields import programs, tfds_types
from beam_tfrec.fields.field import Encoded, FileField
from beam_tfrec.fields.loading import KINDS, Loading, as_numbers
from beam_tfrec.fields.stored import FeatureSpec, StoredArray, dtype_in, to_array, values
from beam_tfrec.images import arrays, encode
from beam_tfrec.images.encode import Stored
from beam_tfrec.model import Extent, Record, Values
from beam_tfrec.options.values import array_name
from beam_tfrec.records import wire
from beam_tfrec.records.example import Features

if TYPE_CHECKING:
    from PIL.Image import Image

    from beam_tfrec.fields.tensors import TensorFit, Tensors

# An image and a key take at most this many features, and an array beside them three more.
_FEATURES_OF_AN_IMAGE = 7


class ArrayField(FileField):
    """The field of every array whose name belongs to no other field."""

    inputs = ("named", "features", "binary_record")

    def load(self, loading: Loading) -> None:
        inputs, loaded = loading.inputs, loading.record.values
        for name, ref in (inputs.named or {}).items():
            if name not in self._taken and ":" not in name:
                loaded[name] = loading.read(ref, arrays.read_npy)
        if inputs.features is not None and not self.record_spec.options.kinds.image_shape:
            loaded["features"] = np.array(inputs.features, np.float32)
        for name, array in loading.binary_segments(self.record_spec.options).items():
            loaded.setdefault(name, array)

    def accept(self, given: Values, accepted: Values) -> None:
        for name in self._names_among(given):
            try:
                accepted[array_name(name)] = as_numbers(name, given[name])
            except ValueError as error:
                raise Reject("bad_array", f"{error}.") from None

    def encode(self, record: Record) -> Iterator[Encoded]:
        # `dtype` is the image's, or else the first array's.
        has_dtype = "image" in record.values or "views" in record.values
        for name in sorted(self._names_among(record.values)):
            array = encode.raw(record.values[name])
            buffers = wire.blobs(name, [array.data])
            buffers.append(wire.ints(f"{name}_shape", array.shape))
            buffers.append(wire.texts(f"{name}_dtype", [array.dtype]))
            if not has_dtype:
                buffers.append(wire.texts("dtype", [array.dtype]))
                has_dtype = True
            yield Encoded(name, buffers)

    def _names_among(self, given: Values) -> list[str]:
        arrays = (name for name, value in given.items() if isinstance(value, np.ndarray))
        taken = self._taken | given[KINDS].keys() if KINDS in given else self._taken
        return [name for name in arrays if name not in taken and "/" not in name]

    @functools.cached_property
    def _taken(self) -> set[str]:
        from beam_tfrec.fields import field_names

        taken = field_names() | set(self.record_spec.named_images)
        if self.record_spec.has_clips:
            taken.add("frames")
        return taken

    def _stored(self) -> dict[str, Extent]:
        return {
            name: extent
            for name, extent in self.record_spec.arrays.items()
            if name not in self._taken
        }

    def is_stored(self) -> bool:
        return bool(self._stored())

    def features(self) -> dict[str, FeatureSpec]:
        features = {}
        for name, extent in self._stored().items():
            features[name] = FeatureSpec("text", self.record_spec.is_optional(name))
            features[f"{name}_shape"] = FeatureSpec("int", True)
            if len(extent.dtypes) > 1:
                features[f"{name}_dtype"] = features[name]
        return features

    def find(self, features: Features) -> list[StoredArray]:
        if len(features) <= _FEATURES_OF_AN_IMAGE and "height" in features:
            return []
        found = []
        for name in [name[:-6] for name in features if name.endswith("_shape") and "/" not in name]:
            shape = tuple(values(features, f"{name}_shape", int, None))
            data, dtype = values(features, name, bytes)[0], dtype_in(features, f"{name}_dtype")
            found.append(StoredArray(name, name, Stored(data, "raw", shape, dtype)))
        return found

    def decode(self, features: Features) -> Values:
        return {found.name: to_array(found.stored) for found in self.find(features)}

    def decode_tensors(self, parsed: "Tensors", fit: "TensorFit | None") -> "Tensors":
        from beam_tfrec.fields.tensors import decode_array

        decoded = {}
        for name, extent in self._stored().items():
            if self.record_spec.is_optional(name):
                raise UsageError(
                    f"Only some records have the array {name}, so to_tf cannot give it."
                )
            data, shape, dtype = parsed[name], parsed[f"{name}_shape"], parsed.get(f"{name}_dtype")
            decoded[name] = decode_array(data, shape, dtype, extent, is_raw=True)
        return decoded

    def program(self) -> list[str]:
        lines = []
        for name, extent in self._stored().items():
            if self.record_spec.is_optional(name):
                lines += programs.optional(name, name)
            else:
                samples = programs.samples(f'row["{name}"]', extent, True, f"{name}_dtype")
                lines += programs.reshaped(name, samples, f'row["{name}_shape"]')
        return lines

    def tfds_features(self) -> dict[str, tfds_types.Feature]:
        return super().tfds_features() | {
            name: tfds_types.array(extent, is_raw=True)
            for name, extent in self._stored().items()
            if not self.record_spec.is_optional(name)
        }

    def draw(self, values: Values, picture: "Image | None") -> "Image | None":
        from beam_tfrec.fields.drawing import plot

        if picture or not (names := self._names_among(values)):
            return picture
        return plot(max((values[name] for name in names), key=lambda array: array.size))
