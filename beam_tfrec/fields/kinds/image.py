"""One image: height x width x depth."""

import math
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from beam_tfrec.errors import Reject
from beam_tfrec.fields import programs, tfds_types
from beam_tfrec.fields.field import Encoded
from beam_tfrec.fields.fit import ArrayFit
from beam_tfrec.fields.kinds.pictures import SIDES, PicturesField
from beam_tfrec.fields.kinds.tiles import TileRowStats, tiles_of
from beam_tfrec.fields.loading import Cut, Loading, as_image
from beam_tfrec.fields.stored import FeatureSpec, StoredArray, to_array
from beam_tfrec.images import arrays
from beam_tfrec.images.load import finish_image
from beam_tfrec.images.picture import Array
from beam_tfrec.model import Record, Values
from beam_tfrec.records.example import Features

if TYPE_CHECKING:
    from PIL.Image import Image

    from beam_tfrec.fields.tensors import TensorFit, Tensors


class ImageField(PicturesField):
    """The field of a record's one image, which it also cuts into tiles."""

    names = ("image",)
    inputs = ("images", "binary_record", "features")
    row_stats = TileRowStats

    def load(self, loading: Loading) -> None:
        inputs, notes = loading.inputs, loading.record.notes
        if self.record_spec.options.cuts.clip_frames:
            return
        if inputs.images and not inputs.is_set:
            loading.image = loading.read_picture(
                inputs.images[0], partial(self.load_picture, notes=notes)
            )
        elif (array := self._pixels_in_the_manifest(loading)) is not None:
            picture = arrays.array_picture(array, self._max_pixels)
            loading.image = finish_image(picture, self._pixels, self._max_pixels, notes)
        if loading.image:
            loading.record.values["image"] = loading.image.pixels

    def _pixels_in_the_manifest(self, loading: Loading) -> Array | None:
        shape, numbers = self.record_spec.options.kinds.image_shape, loading.inputs.features
        if shape is None or numbers is None:
            return loading.binary_segments(self.record_spec.options).get("image")
        if len(numbers) != math.prod(shape):
            raise Reject(
                "wrong_shape",
                f"it has {len(numbers):,} numbers, but --image-shape needs {math.prod(shape):,}.",
            )
        array = np.array(numbers, np.float32).reshape(shape)
        # Taking larger numbers for 16-bit samples would darken this image alone.
        dtypes = (np.uint8,) if self._pixels.dtype == "uint8" else (np.uint8, np.uint16)
        for dtype in dtypes:
            if np.array_equal(np.clip(np.rint(array), 0, np.iinfo(dtype).max), array):
                return array.astype(dtype)
        return array

    def cuts(self, loading: Loading) -> Iterator[Cut] | None:
        return (
            tiles_of(loading, self.record_spec.options)
            if self.record_spec.options.cuts.tile
            else None
        )

    def accept(self, given: Values, accepted: Values) -> None:
        if "image" in given:
            accepted["image"] = as_image("image", given["image"])

    def encode(self, record: Record) -> Iterator[Encoded]:
        if "image" in record.values and "views" not in record.values:
            yield self.encode_pictures([record.values["image"]], record.notes)

    def features(self) -> dict[str, FeatureSpec]:
        return self.picture_features(are_lists=False)

    def find(self, features: Features) -> list[StoredArray]:
        return [] if "num_views" in features else self.find_pictures(features, 1)

    def decode(self, features: Features) -> Values:
        return {found.name: to_array(found.stored) for found in self.find(features)}

    def decode_tensors(self, parsed: "Tensors", fit: "TensorFit | None") -> "Tensors":
        import tensorflow as tf

        from beam_tfrec.fields.tensors import decode_array

        shape = tf.stack([parsed[side] for side in SIDES])
        data, dtype = parsed[self.feature], parsed.get("dtype")
        if fit:
            encoding = self.schema.image_encoding
            return {"image": fit.decoded_image(data, shape, dtype, self.extent, encoding)}
        return {"image": decode_array(data, shape, dtype, self.extent, self.is_raw)}

    def fit_values(self, values: Values, fit: ArrayFit | None) -> Values:
        return {"image": fit.image(values["image"])} if fit else {}

    def program(self) -> list[str]:
        samples = programs.samples(f'row["{self.feature}"]', self.extent, self.is_raw, "dtype")
        return programs.reshaped("image", samples, programs.IMAGE_SHAPE)

    def tfds_features(self) -> dict[str, tfds_types.Feature]:
        return super().tfds_features() | {self.feature: tfds_types.array(self.extent, self.is_raw)}

    def draw(self, values: Values, picture: "Image | None") -> "Image | None":
        from beam_tfrec.fields.drawing import SIDE, fitted

        return fitted(values["image"], SIDE) if "image" in values else picture
