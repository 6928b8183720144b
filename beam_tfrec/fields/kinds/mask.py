"""A segmentation mask: a class index for each pixel of the image."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from beam_tfrec.errors import Reject
from beam_tfrec.fields import programs, tfds_types
from beam_tfrec.fields.field import Encoded, FileField
from beam_tfrec.fields.fit import ArrayFit
from beam_tfrec.fields.kinds.mask_colors import (
    ONLY_WHITE,
    MaskRowStats,
    is_only_white,
    may_lose_white,
    renumbered,
    stored_colors,
)
from beam_tfrec.fields.kinds.objects.geometry import geometry_of
from beam_tfrec.fields.loading import Loading, as_image
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.fields.stored import FeatureSpec, Malformed, StoredArray, dtype_in, to_array, values
from beam_tfrec.images import encode
from beam_tfrec.images.encode import Stored
from beam_tfrec.images.load import as_indices, load_mask
from beam_tfrec.images.picture import Array
from beam_tfrec.images.pixels.tiles import Rectangle
from beam_tfrec.images.scene import Region
from beam_tfrec.model import GARDEN, Record, Values
from beam_tfrec.records import wire
from beam_tfrec.records.example import Features

if TYPE_CHECKING:
    from PIL.Image import Image

    from beam_tfrec.fields.tensors import Tensor, TensorFit, Tensors

_GARDEN_FEATURE = "image/segmentation/class/encoded"


class MaskField(FileField):
    """The field of a class mask, which is read from a file or painted from objects' outlines."""

    names = with_categories = ("mask",)
    inputs = ("expects_mask", "annotations")
    row_stats = MaskRowStats
    joins_rows = True

    def __init__(self, record_spec: RecordSpec) -> None:
        super().__init__(record_spec)
        self._colors = stored_colors(record_spec)
        self._is_raw = self.schema.image_encoding == "raw"
        self._feature = "mask_raw" if self._is_raw else "mask_encoded"
        if self.schema.name == GARDEN:
            self._feature = _GARDEN_FEATURE

    def load(self, loading: Loading) -> None:
        ref, image = loading.inputs.mask, loading.image
        options, ignore_index = self.record_spec.options, self.schema.ignore_index
        if ref and image:
            limit, colors = options.guards.max_pixels, self._colors
            if "mask_colors" in (loading.inputs.pixel_options or ()):
                # DecodeImages has turned the colours into indices already.
                colors = []
            pages = options.pixels.pages

            def load(data: bytes | Region) -> Array:
                notes: set[str] = set()
                mask = load_mask(data, image, ignore_index, limit, notes, colors, pages)
                loading.record.notes.update(notes)
                # A crop, a pad, a region or nodata may leave any mask with only these two values.
                is_whole = not (
                    image.region
                    or "nodata" in notes
                    or (options.pixels.resize and options.pixels.resize.is_fixed)
                )
                if is_whole and may_lose_white(self.record_spec) and is_only_white(mask):
                    loading.record.notes.add(ONLY_WHITE)
                return renumbered(mask, self.schema)

            mask = loading.read_picture(ref, load)
            loading.record.values["mask"] = mask
        elif loading.inputs.expects_mask:
            loading.record.notes.add("no_mask")
        elif not options.cuts.tile:
            loading.record.values |= self._painted(loading, None)

    def _painted(self, loading: Loading, tile: Rectangle | None) -> Values:
        objects, ignore_index = self.record_spec.options.objects, self.schema.ignore_index
        if not (loading.image and loading.inputs.annotations and "semantic" in objects.stored):
            return {}
        with geometry_of(loading, objects.annotated_on) as geometry:
            return {"mask": as_indices(geometry.class_mask(ignore_index, tile), ignore_index)}

    def follow_tile(self, loading: Loading, tile: Rectangle) -> Values:
        if loading.image and (mask := loading.record.values.get("mask")) is not None:
            return {"mask": loading.image.cut(mask, tile, self.schema.ignore_index)}
        return {} if loading.inputs.expects_mask else self._painted(loading, tile)

    def is_marked(self, values: Values) -> bool:
        mask = values.get("mask")
        return mask is not None and bool(((mask != 0) & (mask != self.schema.ignore_index)).any())

    def accept(self, given: Values, accepted: Values) -> None:
        if "mask" not in given:
            return
        mask = as_image("mask", given["mask"])
        wanted = (*accepted["image"].shape[:2], 1) if "image" in accepted else None
        if mask.shape != wanted:
            raise Reject("mask_size", f"the mask is {mask.shape}, and should be {wanted}.")
        accepted["mask"] = as_indices(mask, self.schema.ignore_index)

    def encode(self, record: Record) -> Iterator[Encoded]:
        if "mask" not in record.values:
            return
        mask = encode.encode(record.values["mask"], "raw" if self._is_raw else "png")
        buffers = [*wire.blobs(self._feature, [mask.data]), wire.texts("mask_dtype", [mask.dtype])]
        if self._feature == _GARDEN_FEATURE:
            buffers.append(wire.texts("image/segmentation/class/format", [mask.format]))
        yield Encoded("mask", buffers)

    def is_stored(self) -> bool:
        return "mask" in self.record_spec.arrays

    def features(self) -> dict[str, FeatureSpec]:
        has_several_types = len(self.record_spec.arrays["mask"].dtypes) > 1
        names = [self._feature, "mask_dtype"] if has_several_types else [self._feature]
        return dict.fromkeys(names, FeatureSpec("text", self.record_spec.is_optional("mask")))

    def find(self, features: Features) -> list[StoredArray]:
        if not ("mask_dtype" in features or "mask_raw" in features or "mask_encoded" in features):
            return []
        if "height" not in features or len(features["height"]) != 1:
            images = len(features.get("height", ()))
            raise Malformed(f"it has a mask and {images} images, where a mask needs one.")
        feature = next(
            (name for name in ("mask_encoded", _GARDEN_FEATURE) if name in features), "mask_raw"
        )
        shape = (values(features, "height", int)[0], values(features, "width", int)[0], 1)
        format = "raw" if feature == "mask_raw" else "png"
        data, dtype = values(features, feature, bytes)[0], dtype_in(features, "mask_dtype")
        return [StoredArray("mask", feature, Stored(data, format, shape, dtype))]

    def decode(self, features: Features) -> Values:
        return {found.name: to_array(found.stored) for found in self.find(features)}

    def decode_tensors(self, parsed: "Tensors", fit: "TensorFit | None") -> "Tensors":
        """Decodes the mask. A record with no mask gets one that is all the ignore index."""
        import tensorflow as tf

        from beam_tfrec.fields.tensors import common_type, decode_array

        extent, ignore_index = self.record_spec.arrays["mask"], self.schema.ignore_index
        shape = tf.stack([parsed["height"], parsed["width"], 1])

        def present() -> "Tensor":
            one = {name: tf.reshape(parsed[name], []) for name in self.features()}
            return decode_array(
                one[self._feature], shape, one.get("mask_dtype"), extent, self._is_raw
            )

        def ignored() -> "Tensor":
            return tf.fill(shape, tf.constant(ignore_index, common_type(extent)))

        if self.record_spec.is_optional("mask"):
            mask = tf.cond(tf.size(parsed[self._feature]) == 0, ignored, present)
            mask = tf.ensure_shape(mask, [*(self.record_spec.arrays["image"].shape or [])[:2], 1])
        else:
            mask = present()
        return {"mask": fit.mask(mask, ignore_index) if fit else mask}

    def fit_values(self, values: Values, fit: ArrayFit | None) -> Values:
        mask, ignore_index = values.get("mask"), self.schema.ignore_index
        if mask is None:
            dtype = np.result_type(*self.record_spec.arrays["mask"].dtypes)
            mask = np.full((*values["image"].shape[:2], 1), ignore_index, dtype)
        return {"mask": fit.mask(mask, ignore_index) if fit else mask}

    def batch_padding(self) -> dict[str, int]:
        return {"mask": self.schema.ignore_index}

    def program(self) -> list[str]:
        if self.record_spec.is_optional("mask"):
            return programs.optional("mask", self._feature)
        data, extent = f'row["{self._feature}"]', self.record_spec.arrays["mask"]
        samples = programs.samples(data, extent, self._is_raw, "mask_dtype")
        return programs.reshaped("mask", samples, '[row["height"], row["width"], 1]')

    def tfds_features(self) -> dict[str, tfds_types.Feature]:
        features = super().tfds_features()
        if not self.record_spec.is_optional("mask"):
            features[self._feature] = tfds_types.array(
                self.record_spec.arrays["mask"], self._is_raw
            )
        return features

    def draw(self, values: Values, picture: "Image | None") -> "Image | None":
        from beam_tfrec.fields.drawing import overlaid

        if picture is None or "mask" not in values:
            return picture
        return overlaid(picture, values["mask"][:, :, 0], self.schema.ignore_index)
