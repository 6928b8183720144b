"""The tf.data pipeline behind `Split.to_tf`: read, decode and fit, batch."""

from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from beam_tfrec.dataset.metadata import Metadata, Schema, SplitInfo
from beam_tfrec.dataset.tf_parser import Parser, Tensors
from beam_tfrec.errors import UsageError, quoted, suggest
from beam_tfrec.records.compression import TENSORFLOW_NAMES

_FITS = ("random_crop", "center_crop", "pad", "resize")
_SHUFFLE_BYTES = 256 << 20
_SHUFFLE_RECORDS = 10_000
_OPEN_SHARDS = 8
_AUTO = tf.data.AUTOTUNE


def read(
    files: list[tuple[str, int, int]],
    metadata: Metadata,
    split: SplitInfo,
    shuffle: bool,
    seed: int | None,
) -> Any:
    """Serialized records `start` to `stop` of each file: in order, or interleaved and shuffled."""
    compression = TENSORFLOW_NAMES[metadata.compression]

    def records(path: Any, start: Any, stop: Any) -> Any:
        return tf.data.TFRecordDataset(path, compression).take(stop).skip(start)

    columns = zip(*files, strict=True) if files else ((), (), ())
    types = (tf.string, tf.int64, tf.int64)
    shares = tf.data.Dataset.from_tensor_slices(tuple(map(tf.constant, columns, types)))
    if shuffle and files:
        # The shards are shuffled already, so a modest buffer is enough to vary the epochs.
        record_bytes = sum(shard.size for shard in split.shards) // split.records
        buffer = max(16, min(_SHUFFLE_RECORDS, _SHUFFLE_BYTES // record_bytes))
        mixed = shares.shuffle(len(files), seed).interleave(
            records, _OPEN_SHARDS, num_parallel_calls=_AUTO, deterministic=seed is not None
        )
        dataset = mixed.shuffle(buffer, seed)
    else:
        dataset = shares.flat_map(records).prefetch(8)
    # This also turns a shard that was cut between two records into an error.
    total = sum(stop - start for _, start, stop in files)
    return dataset.apply(tf.data.experimental.assert_cardinality(total))


def decode(
    records: Any,
    schema: Schema,
    split: SplitInfo,
    fit: str | None,
    size: tuple[int, int] | None,
    seed: int | None,
    in_order: bool,
) -> Any:
    parser = Parser(schema, split)
    if fit is None and size is None:
        return records.map(lambda payload: parser.parse(payload, None), _AUTO, in_order)
    fitter = _Fitter.of(split, fit or "resize", size, schema.ignore_index)

    def fitted(payload: Any, draw: Any = 0) -> Tensors:
        record = parser.parse(payload, lambda view: fitter.apply({"image": view}, draw)["image"])
        return fitter.apply(record, draw) if "image" in record else record

    if fit != "random_crop":
        return records.map(fitted, _AUTO, in_order)
    draws = tf.data.Dataset.random(seed, rerandomize_each_iteration=True).batch(2, True)
    return tf.data.Dataset.zip(records, draws).map(fitted, _AUTO, in_order)


def finish(
    dataset: Any, schema: Schema, batch_size: int | None, ragged: bool, drop_remainder: bool
) -> Any:
    if batch_size is None:
        return dataset.prefetch(_AUTO)
    specs = dataset.element_spec
    if all(isinstance(it, tf.TensorSpec) and it.shape.is_fully_defined() for it in specs.values()):
        return dataset.batch(batch_size, drop_remainder).prefetch(_AUTO)
    fills = {"mask": schema.ignore_index, "label": -1, "box_labels": -1}

    def pad(batch: Tensors) -> Tensors:
        for name, value in batch.items():
            if isinstance(value, tf.RaggedTensor) and (not ragged or name in ("image", "mask")):
                batch[name] = value.to_tensor(fills.get(name))
        return batch

    return dataset.ragged_batch(batch_size, drop_remainder).map(pad, _AUTO).prefetch(_AUTO)


@dataclass(frozen=True)
class _Fitter:
    """Scales, crops and pads an image to one size. Its mask and its boxes go the same way."""

    fit: str
    size: tuple[int, int]
    ignore_index: int
    only_crops: bool
    """No image is too small. Each op saved counts, beside so quick a decode."""

    @classmethod
    def of(cls, split: SplitInfo, fit: str, size: Any, ignore_index: int) -> "_Fitter":
        if fit not in _FITS:
            raise UsageError(
                f"fit is one of {', '.join(_FITS)}, not {quoted(fit)}.{suggest(fit, _FITS)}"
            )
        if (extent := split.arrays.get("image") or split.arrays.get("views")) is None:
            raise UsageError("fit and size are for images, and this split has none.")
        size = size or ((extent.smallest if fit.endswith("crop") else extent.largest) or [])[:2]
        if not isinstance(size, tuple | list) or len(size) != 2 or min(size) < 1:
            raise UsageError(f"size is (height, width), as in (224, 224), not {size}.")
        smallest = extent.smallest or [0, 0]
        only_crops = fit.endswith("crop") and smallest[0] >= size[0] and smallest[1] >= size[1]
        return cls(fit, (size[0], size[1]), ignore_index, only_crops)

    def apply(self, record: Tensors, draw: Any) -> Tensors:
        size, target = tf.shape(record["image"])[:2], tf.constant(self.size)
        scaled, corner = size, tf.zeros([2], tf.int32)
        if self.fit == "resize":
            scaled = target
        elif self.fit == "pad":
            scale = tf.minimum(tf.reduce_min(target / size), 1)
            scaled = tf.maximum(tf.cast(tf.round(tf.cast(size, tf.float64) * scale), tf.int32), 1)
        elif self.fit == "center_crop":
            corner = tf.maximum(size - target, 0) // 2
        else:
            corner = tf.cast(draw, tf.int32) % tf.maximum(size - (target - 1), 1)
        fitted = record | {"image": self._place(record["image"], scaled, corner, None)}
        if "mask" in record:
            fitted["mask"] = self._place(record["mask"], scaled, corner, self.ignore_index)
        if "boxes" in record:
            scale, shift = (
                tf.cast(tf.tile(it / target, [2]), tf.float32) for it in (scaled, corner)
            )
            boxes = tf.clip_by_value(record["boxes"] * scale - shift, 0, 1)
            is_visible = tf.reduce_all(boxes[:, 2:] > boxes[:, :2], axis=1)
            fitted["boxes"], fitted["box_labels"] = (
                boxes[is_visible],
                record["box_labels"][is_visible],
            )
        return fitted

    def _place(self, pixels: Any, scaled: Any, corner: Any, ignore_index: int | None) -> Any:
        dtype, depth = pixels.dtype, pixels.shape[2]
        if self.only_crops:
            cropped = tf.slice(pixels, tf.pad(corner, [[0, 1]]), [*self.size, -1])
            return tf.ensure_shape(cropped, [*self.size, depth])
        if self.fit in ("resize", "pad"):
            if ignore_index is None:
                pixels = tf.image.resize(pixels, scaled, antialias=True)
                pixels = tf.round(pixels) if dtype.is_integer else pixels
            else:
                pixels = tf.image.resize(pixels, scaled, "nearest")
            pixels = tf.cast(pixels, dtype)
        pixels = pixels[corner[0] : corner[0] + self.size[0], corner[1] : corner[1] + self.size[1]]
        if self.fit != "resize":
            missing = tf.constant(self.size) - tf.shape(pixels)[:2]
            padding = [[0, missing[0]], [0, missing[1]], [0, 0]]
            pixels = tf.pad(pixels, padding, constant_values=tf.constant(ignore_index or 0, dtype))
        return tf.ensure_shape(pixels, [*self.size, depth])
