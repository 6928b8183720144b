"""The tf.data pipeline behind `Split.to_tf`: read, decode and fit, batch."""

import dataclasses

import tensorflow as tf

from beam_tfrec.dataset_format.metadata import Metadata, SplitInfo
from beam_tfrec.fields import stored_fields
from beam_tfrec.fields.fit import Fit as ArrayFit
from beam_tfrec.fields.setup import Setup
from beam_tfrec.fields.stored import FeatureSpec
from beam_tfrec.fields.tensors import Fit, Tensor, Tensors
from beam_tfrec.records.compression import TENSORFLOW_NAMES

_TYPES = {"int": tf.int64, "float": tf.float32, "text": tf.string}
_SHUFFLE_BYTES = 256 << 20
_SHUFFLE_RECORDS = 10_000
_OPEN_SHARDS = 8
_OPEN_PARTITIONS = 256
_READ_AHEAD_BYTES = 1 << 18
_AUTO = tf.data.AUTOTUNE


def read(
    files: list[tuple[str, int, int]],
    metadata: Metadata,
    split: SplitInfo,
    shuffle: bool,
    seed: int | None,
) -> tf.data.Dataset:
    """Serialized records `start` to `stop` of each file: in order, or interleaved and shuffled."""
    compression = TENSORFLOW_NAMES[metadata.compression]

    def records(path: Tensor, start: Tensor, stop: Tensor) -> tf.data.Dataset:
        return tf.data.TFRecordDataset(path, compression).take(stop).skip(start)

    columns = zip(*files, strict=True) if files else ((), (), ())
    types = (tf.string, tf.int64, tf.int64)
    shares = tf.data.Dataset.from_tensor_slices(tuple(map(tf.constant, columns, types)))
    if shuffle and files:
        # The shards are shuffled already, so a modest buffer is enough to vary the epochs.
        record_bytes = sum(shard.size for shard in split.shards) // split.records
        buffer = max(16, min(_SHUFFLE_RECORDS, _SHUFFLE_BYTES // record_bytes))
        if any(shard.partition for shard in split.shards):
            mixed = _across_partitions(files, compression, record_bytes, seed)
        else:
            mixed = shares.shuffle(len(files), seed).interleave(
                records, _OPEN_SHARDS, num_parallel_calls=_AUTO, deterministic=seed is not None
            )
        dataset = mixed.shuffle(buffer, seed)
    else:
        dataset = shares.flat_map(records).prefetch(8)
    # This also turns a shard that was cut between two records into an error.
    total = sum(stop - start for _, start, stop in files)
    return dataset.apply(tf.data.experimental.assert_cardinality(total))


def _across_partitions(
    files: list[tuple[str, int, int]], compression: str, record_bytes: int, seed: int | None
) -> tf.data.Dataset:
    """A partition is not a fair sample, so many are read at once, each as fast as it is long.

    The files are dealt into queues. Each record comes from a queue drawn by its length, so that
    small partitions last as long as large ones.
    """
    count = min(len(files), _OPEN_PARTITIONS, max(_OPEN_SHARDS, _SHUFFLE_BYTES // record_bytes))

    def records(path: Tensor, start: Tensor, stop: Tensor) -> tf.data.Dataset:
        return tf.data.TFRecordDataset(path, compression, _READ_AHEAD_BYTES).take(stop).skip(start)

    queues, lengths = [], []
    for dealt in (files[number::count] for number in range(count)):
        paths, starts, stops = zip(*dealt, strict=True)
        columns = (list(paths), tf.constant(starts, tf.int64), tf.constant(stops, tf.int64))
        shares = tf.data.Dataset.from_tensor_slices(columns).shuffle(len(dealt), seed)
        queues.append(shares.flat_map(records))
        lengths.append(float(sum(stops) - sum(starts)))
    return tf.data.Dataset.sample_from_datasets(
        queues, [it / sum(lengths) for it in lengths], seed, rerandomize_each_iteration=True
    ).prefetch(_OPEN_SHARDS)


def decode(
    records: tf.data.Dataset,
    setup: Setup,
    mode: str | None,
    size: tuple[int, int] | None,
    seed: int | None,
    in_order: bool,
) -> tf.data.Dataset:
    fields = stored_fields(setup)
    features = {name: parser_of(it) for field in fields for name, it in field.features().items()}
    asked = ArrayFit.of(setup, mode, size)
    fit = Fit(asked.mode, asked.size, asked.only_crops) if asked else None

    def decoded(payload: Tensor, draw: Tensor = 0) -> Tensors:
        parsed = tf.io.parse_single_example(payload, features)
        own_fit = fit and dataclasses.replace(fit, draw=draw)
        parts = (field.decode_tensors(parsed, own_fit) for field in fields)
        return {name: tensor for part in parts for name, tensor in part.items()}

    if mode != "random_crop":
        return records.map(decoded, _AUTO, in_order)
    draws = tf.data.Dataset.random(seed, rerandomize_each_iteration=True).batch(2, True)
    return tf.data.Dataset.zip(records, draws).map(decoded, _AUTO, in_order)


def filled_to(records: tf.data.Dataset, count: int) -> tf.data.Dataset:
    """Synchronous training hangs if one host has a batch more than another."""
    return records.repeat().take(count)


def parser_of(spec: FeatureSpec) -> object:
    if spec.is_list:
        return tf.io.FixedLenSequenceFeature([], _TYPES[spec.type], allow_missing=True)
    return tf.io.FixedLenFeature([], _TYPES[spec.type])


def finish(
    dataset: tf.data.Dataset,
    setup: Setup,
    batch_size: int | None,
    ragged: bool,
    drop_remainder: bool,
) -> tf.data.Dataset:
    if batch_size is None:
        return dataset.prefetch(_AUTO)
    specs = dataset.element_spec
    if all(isinstance(it, tf.TensorSpec) and it.shape.is_fully_defined() for it in specs.values()):
        return dataset.batch(batch_size, drop_remainder).prefetch(_AUTO)
    fills = {
        name: it for field in stored_fields(setup) for name, it in field.batch_padding().items()
    }

    def pad(batch: Tensors) -> Tensors:
        for name, value in batch.items():
            if isinstance(value, tf.RaggedTensor) and (not ragged or name in ("image", "mask")):
                batch[name] = value.to_tensor(fills.get(name))
        return batch

    return dataset.ragged_batch(batch_size, drop_remainder).map(pad, _AUTO).prefetch(_AUTO)
