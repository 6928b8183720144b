"""The tf.data pipeline behind `Split.to_tf`: read, decode and fit, batch."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import tensorflow as tf

from beam_tfrec.dataset.read import tf_native
from beam_tfrec.dataset.read.batching import IMAGE_SIZE, Batching
from beam_tfrec.dataset.read.corpus import Corpus
from beam_tfrec.dataset.read.feed import Feed, Share
from beam_tfrec.dataset.read.pairs import Pairs
from beam_tfrec.dataset.read.tf_passes import TfPasses, divided_once, with_length
from beam_tfrec.fields import stored_fields
from beam_tfrec.fields.field import Field
from beam_tfrec.fields.kinds.pictures import CLIP_SHAPE
from beam_tfrec.fields.stored import FeatureSpec
from beam_tfrec.fields.tensors import Tensor, TensorFit, Tensors
from beam_tfrec.images.picture import Array

_TYPES = {"int": tf.int64, "float": tf.float32, "text": tf.string}
_AUTO = tf.data.AUTOTUNE
_CHUNK_BYTES, _CHUNK_RECORDS = 1 << 20, 1024


def load(feed: Feed, share: Share, batching: Batching) -> tf.data.Dataset:
    count, passes = feed.count(share), None
    is_random = batching.fit and batching.fit.mode == "random_crop"
    if not is_random and not share.start and tf_native.can_read(feed):
        records = tf_native.read(feed, share)
    else:
        passes = TfPasses(feed, share, batching)
        records = _read(feed, passes)
    if not share.start:
        # Only the first pass begins at `start`.
        records = records.apply(tf.data.experimental.assert_cardinality(count))
    decode = functools.partial(_decode, feed.corpus, batching)
    # AutoGraph has nothing to convert here, and would bury our errors in its own.
    decoded = records.map(tf.autograph.experimental.do_not_convert(decode), _AUTO)
    batches = _batch(decoded, batching)
    batches = (batches.map(batching.pairs.pair) if batching.pairs else batches).prefetch(_AUTO)
    if passes:
        batches = passes.counted(batches)
    length = batching.count(feed.count(replace(share, start=0)))
    return divided_once(with_length(batches, length, share), share)


def _read(feed: Feed, passes: TfPasses) -> tf.data.Dataset:
    def chunks() -> Iterator[tuple[Array, Array, Array]]:
        """Many records at a time, since each call into Python is slow."""
        records = feed.records(passes.begin())
        while True:
            chunk, size = [], 0
            for loaded in itertools.islice(records, _CHUNK_RECORDS):
                chunk.append(loaded)
                if (size := size + len(loaded.payload)) > _CHUNK_BYTES:
                    break
            if not chunk:
                return
            parts, payloads, draws = zip(*chunk, strict=True)
            yield np.array(payloads, object), np.array(parts, np.int32), np.array(draws, np.int32)

    types, shapes = (tf.string, tf.int32, tf.int32), ([None], [None], [None, 2])
    signature = tuple(map(tf.TensorSpec, shapes, types))
    return tf.data.Dataset.from_generator(chunks, output_signature=signature).prefetch(2).unbatch()


def _parse(payload: Tensor, fields: list[Field]) -> Tensors:
    specs = {name: spec for field in fields for name, spec in field.features().items()}
    features = {name: parser_of(spec) for name, spec in specs.items() if not spec.is_steps}
    parsed: Tensors = tf.io.parse_single_example(payload, features)
    if steps := {name: parser_of(spec) for name, spec in specs.items() if spec.is_steps}:
        # A SequenceExample parses as an Example of its context, whose lists this op would refuse.
        parsed |= tf.io.parse_single_sequence_example(payload, sequence_features=steps)[1]
    return parsed


def parser_of(spec: FeatureSpec) -> object:
    if spec.is_list:
        return tf.io.FixedLenSequenceFeature([], _TYPES[spec.type], allow_missing=True)
    return tf.io.FixedLenFeature([], _TYPES[spec.type])


def _decode(
    corpus: Corpus, batching: Batching, payload: Tensor, part: Tensor, draw: Tensor
) -> Tensors:
    asked = batching.fit
    fit = TensorFit(asked.mode, asked.size, asked.only_crops, draw) if asked else None

    def of_part(number: int) -> Tensors:
        fields = stored_fields(corpus.record_spec_of(corpus.parts[number]))
        parsed = _parse(payload, fields)
        record: Tensors = {}
        for field in fields:
            record |= field.decode_tensors(parsed, fit)
        if picture := batching.padded_picture:
            record[IMAGE_SIZE] = _true_size(corpus, picture, parsed, fit)
        for name, table in corpus.id_tables[number].items():
            record[name] = _renumbered(record[name], table)
        return _narrowed(record, batching.pairs) if batching.pairs else record

    if all(component.version == corpus.parts[0].version for component in corpus.parts):
        return of_part(0)
    branches = [functools.partial(of_part, number) for number in range(len(corpus.parts))]
    chosen: Tensors = tf.switch_case(part, branches)
    return chosen


def _true_size(corpus: Corpus, picture: str, parsed: Tensors, fit: TensorFit | None) -> Tensor:
    """Returns the height and width without padding. Views have a size each."""
    if picture == "frames":
        size = tf.ensure_shape(parsed[CLIP_SHAPE][1:3], [2])
    else:
        size = tf.stack([parsed["height"], parsed["width"]], axis=-1)
    if picture != "views":
        return fit.true_size(size) if fit else size
    sizes = tf.map_fn(fit.true_size, size) if fit else size
    return tf.ensure_shape(sizes, [*(corpus.record_spec.arrays["num_views"].shape or [None]), 2])


def _renumbered(ids: Tensor, table: Array) -> Tensor:
    wide = tf.cast(ids, tf.int64)
    is_listed = (wide >= 0) & (wide < len(table))
    listed = tf.gather(table, tf.where(is_listed, wide, tf.zeros_like(wide)))
    return tf.ensure_shape(tf.cast(tf.where(is_listed, listed, wide), ids.dtype), ids.shape)


def _narrowed(record: Tensors, pairs: Pairs) -> Tensors:
    record = pairs.narrow(record)
    if pairs.classes:
        hits = tf.math.bincount(tf.cast(record["label"], tf.int32), minlength=pairs.classes)
        record["label"] = tf.ensure_shape(tf.cast(hits > 0, tf.float32), [pairs.classes])
    return record


def _batch(records: tf.data.Dataset, batching: Batching) -> tf.data.Dataset:
    if batching.size is None:
        return records
    specs = records.element_spec.values()
    if all(isinstance(spec, tf.TensorSpec) and spec.shape.is_fully_defined() for spec in specs):
        return records.batch(batching.size, batching.drop_remainder)
    fills = batching.padding

    def pad(batch: Tensors) -> Tensors:
        for name, value in batch.items():
            if isinstance(value, tf.RaggedTensor) and batching.pads(name):
                batch[name] = value.to_tensor(fills.get(name))
        return batch

    return records.ragged_batch(batching.size, batching.drop_remainder).map(pad, _AUTO)
