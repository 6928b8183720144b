"""The views of a set: several images, each with its own shape."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from beam_tfrec.errors import Reject
from beam_tfrec.fields import programs
from beam_tfrec.fields.field import Encoded
from beam_tfrec.fields.fit import ArrayFit
from beam_tfrec.fields.kinds.pictures import SIDES, PicturesField
from beam_tfrec.fields.loading import Loading, as_image
from beam_tfrec.fields.stored import FeatureSpec, StoredArray, to_array, values
from beam_tfrec.model import Record, Values
from beam_tfrec.records import wire
from beam_tfrec.records.example import Features

if TYPE_CHECKING:
    from PIL.Image import Image

    from beam_tfrec.fields.tensors import Tensor, TensorFit, Tensors

_MOST_DRAWN = 16


class ViewsField(PicturesField):
    """The field of a set's views, which --group-by gathers from several rows."""

    names = ("views",)
    inputs = ("is_set",)
    joins_rows = True

    def load(self, loading: Loading) -> None:
        if loading.inputs.is_set:
            load = functools.partial(self.load_picture, notes=loading.record.notes)
            views = [loading.read(ref, load).pixels for ref in loading.inputs.images]
            loading.record.values["views"] = views

    def accept(self, given: Values, accepted: Values) -> None:
        if "views" in given:
            accepted["views"] = [
                as_image(f"view {i}", view) for i, view in enumerate(given["views"])
            ]
            if not accepted["views"]:
                raise Reject("bad_array", "the row has no image, view or array.")

    def encode(self, record: Record) -> Iterator[Encoded]:
        if "views" in record.values:
            views = record.values["views"]
            yield self.encode_pictures(views, record.notes)
            yield Encoded("views", [wire.ints("num_views", [len(views)])])

    def features(self) -> dict[str, FeatureSpec]:
        return self.picture_features(are_lists=True) | {"num_views": FeatureSpec("int")}

    def find(self, features: Features) -> list[StoredArray]:
        if "num_views" not in features:
            return []
        return self.find_pictures(features, values(features, "num_views", int)[0])

    def decode(self, features: Features) -> Values:
        views = [to_array(found.stored) for found in self.find(features)]
        return {"views": views} if views else {}

    def decode_tensors(self, parsed: "Tensors", fit: "TensorFit | None") -> "Tensors":
        """Decodes the views: stacked if they all have one shape, and otherwise ragged."""
        import tensorflow as tf

        from beam_tfrec.fields.tensors import common_type, decode_array

        dtype, static = common_type(self.extent), list(self.extent.shape or [])
        if fit:
            static[:2] = fit.size
        rank = 2 if static[2] is None else 1 if None in static else 0

        def view(parts: "tuple[Tensor, Tensor]") -> "Tensor":
            pixels = decode_array(*parts, parsed.get("dtype"), self.extent, self.is_raw)
            pixels = fit.image(pixels) if fit else pixels
            return tf.RaggedTensor.from_tensor(pixels, ragged_rank=rank) if rank else pixels

        spec = tf.TensorSpec(static, dtype)
        if rank:
            spec = tf.RaggedTensorSpec([None, None, static[2]], dtype, rank)
        shapes = tf.stack([parsed[side] for side in SIDES], axis=1)
        views = tf.map_fn(view, (parsed[self.feature], shapes), fn_output_signature=spec)
        if not rank:
            views = tf.ensure_shape(
                views, [*(self.record_spec.arrays["num_views"].shape or [None]), *static]
            )
        return {"views": views, "num_views": parsed["num_views"]}

    def fit_values(self, values: Values, fit: ArrayFit | None) -> Values:
        views = [fit.image(view) for view in values["views"]] if fit else values["views"]
        return {"views": views, "num_views": np.int64(len(views))}

    def program(self) -> list[str]:
        dtypes = self.extent.dtypes
        kind = dtypes[0] if len(dtypes) == 1 else "float64"
        samples = programs.samples("view[0]", self.extent, self.is_raw, "dtype")
        return [
            'row["views"] = tf.map_fn(',
            "    lambda view: tf.RaggedTensor.from_tensor(",
            f"        tf.reshape({samples}, view[1]), ragged_rank=2",
            "    ),",
            f'    (row["{self.feature}"], tf.stack({programs.IMAGE_SHAPE}, axis=1)),',
            f"    fn_output_signature=tf.RaggedTensorSpec([None] * 3, tf.{kind}, 2),",
            ")",
        ]

    def draw(self, values: Values, picture: "Image | None") -> "Image | None":
        from beam_tfrec.fields.drawing import grid

        return grid(values["views"][:_MOST_DRAWN]) if "views" in values else picture
