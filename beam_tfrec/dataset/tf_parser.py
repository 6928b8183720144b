"""One of our records as a dict of tensors, by TensorFlow's own ops."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from beam_tfrec.dataset.features import BOX_LABELS, BOX_SIDES, image_feature, mask_feature
from beam_tfrec.dataset.metadata import Extent, Schema, SplitInfo

Tensors = dict[str, Any]

_TYPES = {"int": tf.int64, "float": tf.float32, "text": tf.string}
_SIDES = ("height", "width", "depth")


def _feature(dtype: Any, is_list: bool = False, default: Any = None) -> Any:
    if is_list:
        return tf.io.FixedLenSequenceFeature([], dtype, allow_missing=True)
    return tf.io.FixedLenFeature([], dtype, default)


class Parser:
    def __init__(self, schema: Schema, split: SplitInfo) -> None:
        self._schema = schema
        self._split = split
        self._image = image_feature(schema.name, schema.image_encoding or "")
        self._mask = mask_feature(schema.name, schema.image_encoding or "")
        self._arrays = [n for n in split.arrays if n not in ("image", "mask", "views", "num_views")]
        self._plain = self._plain_features()

    def _plain_features(self) -> dict[str, Any]:
        schema = self._schema
        plain = {"key": _feature(tf.string)}
        if schema.label_type:
            kind = tf.float32 if schema.label_type == "float" else tf.int64
            plain["label"] = _feature(kind, schema.multi_label)
        if schema.label_type == "text":
            plain["label_text"] = _feature(tf.string, schema.multi_label)
        for name, column in schema.meta.items():
            # A blank is a list of no values, which no default could be mistaken for.
            plain[f"meta/{name}"] = _feature(
                _TYPES[column.type], column.is_list or column.has_blanks
            )
        if "views" in self._split.arrays:
            plain["num_views"] = _feature(tf.int64)
        return plain

    def _features(self) -> dict[str, Any]:
        extents, features = self._split.arrays, dict(self._plain)
        if extent := extents.get("image") or extents.get("views"):
            features |= {name: _feature(tf.int64, "views" in extents) for name in _SIDES}
            features[self._image] = _feature(tf.string, "views" in extents)
            if len(extent.dtypes) > 1:
                features["dtype"] = _feature(tf.string)
        if "mask" in extents:
            features |= {
                name: _feature(tf.string, default="") for name in (self._mask, "mask_dtype")
            }
        for name in self._arrays:
            features |= {name: _feature(tf.string), f"{name}_dtype": _feature(tf.string)}
            features[f"{name}_shape"] = _feature(tf.int64, True)
        if self._schema.has_boxes:
            features |= {side: _feature(tf.float32, True) for side in BOX_SIDES}
            features[BOX_LABELS] = _feature(tf.int64, True)
        return features

    def parse(self, payload: Any, fit_view: Callable[[Any], Any] | None) -> Tensors:
        stored, extents = tf.io.parse_single_example(payload, self._features()), self._split.arrays
        record = {name: stored[name] for name in self._plain}
        if "image" in extents:
            shape = tf.stack([stored[side] for side in _SIDES])
            record["image"] = self._pixels(stored[self._image], shape, stored.get("dtype"), "image")
        if "views" in extents:
            record["views"] = self._views(stored, fit_view)
        if "mask" in extents:
            record["mask"] = self._mask_of(stored)
        for name in self._arrays:
            parts = (stored[name], stored[f"{name}_shape"], stored[f"{name}_dtype"])
            record[name] = _array(*parts, extents[name], is_raw=True)
        if self._schema.has_boxes:
            record["boxes"] = tf.stack([stored[side] for side in BOX_SIDES], axis=1)
            record["box_labels"] = stored[BOX_LABELS]
        return record

    def _pixels(self, data: Any, shape: Any, dtype: Any, name: str) -> Any:
        is_raw = self._schema.image_encoding == "raw"
        return _array(data, shape, dtype, self._split.arrays[name], is_raw)

    def _mask_of(self, stored: Tensors) -> Any:
        extent = self._split.arrays["mask"]
        shape = tf.stack([stored["height"], stored["width"], 1])

        def present() -> Any:
            return self._pixels(stored[self._mask], shape, stored["mask_dtype"], "mask")

        def ignored() -> Any:
            return tf.fill(shape, tf.constant(self._schema.ignore_index, _common_type(extent)))

        if extent.records == self._split.records:
            return present()
        mask = tf.cond(stored["mask_dtype"] == "", ignored, present)
        return tf.ensure_shape(mask, [*(self._split.arrays["image"].shape or [])[:2], 1])

    def _views(self, stored: Tensors, fit_view: Callable[[Any], Any] | None) -> Any:
        """Stacked where all views have one shape, and otherwise ragged."""
        extent = self._split.arrays["views"]
        shapes = tf.stack([stored[side] for side in _SIDES], axis=1)
        dtype, static = _common_type(extent), list(extent.shape or [])
        if fit_view:
            static[:2] = fit_view(tf.zeros([*(extent.smallest or [])[:2], 1], dtype)).shape[:2]
        rank = 2 if static[2] is None else 1 if None in static else 0

        def view(parts: tuple[Any, Any]) -> Any:
            pixels = self._pixels(*parts, stored.get("dtype"), "views")
            pixels = fit_view(pixels) if fit_view else pixels
            return tf.RaggedTensor.from_tensor(pixels, ragged_rank=rank) if rank else pixels

        spec = tf.TensorSpec(static, dtype)
        if rank:
            spec = tf.RaggedTensorSpec([None, None, static[2]], dtype, rank)
        views = tf.map_fn(view, (stored[self._image], shapes), fn_output_signature=spec)
        count = self._split.arrays["num_views"].shape or [None]
        return views if rank else tf.ensure_shape(views, [*count, *static])


def _common_type(extent: Extent) -> Any:
    return tf.as_dtype(np.result_type(*extent.dtypes))


def _array(data: Any, shape: Any, dtype: Any, extent: Extent, is_raw: bool) -> Any:
    """An op's type and channels are fixed in the graph, so each that occurs gets a branch."""
    static = extent.shape
    depths = [0] if is_raw or not static else [static[2]] if static[2] else [1, 3, 4]
    kinds = list(itertools.product(extent.dtypes, depths))

    def decode(name: str, depth: int) -> Any:
        if is_raw:
            values = tf.io.decode_raw(data, tf.as_dtype(name))
        elif name == "uint16" or depth == 4:
            values = tf.io.decode_png(data, depth, tf.as_dtype(name))
        else:
            # This op reads PNG too. Its default method differs from other decoders by 21 levels.
            values = tf.io.decode_jpeg(data, depth, dct_method="INTEGER_ACCURATE")
        return tf.cast(tf.reshape(values, shape), _common_type(extent))

    if len(kinds) == 1:
        return tf.ensure_shape(decode(*kinds[0]), static)
    index = _index(dtype, extent.dtypes) * len(depths) + (0 if is_raw else _index(shape[2], depths))
    branches = [functools.partial(decode, *kind) for kind in kinds]
    return tf.ensure_shape(tf.switch_case(index, branches), static)


def _index(value: Any, choices: list[Any]) -> Any:
    if len(choices) == 1:
        return 0
    return tf.argmax(tf.equal(value, tf.constant(choices, value.dtype)), output_type=tf.int32)
