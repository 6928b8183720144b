"""A plain pass that TensorFlow reads itself. Its graph has no Python, and can go to other hosts."""

import numpy as np
import tensorflow as tf

from beam_tfrec import storage
from beam_tfrec.dataset.read.feed import Feed, Share
from beam_tfrec.dataset.read.shard import ShardReader
from beam_tfrec.fields.tensors import Tensor
from beam_tfrec.records.compression import TENSORFLOW_NAMES

MOST_SHARD_BYTES = 256 << 20
"""The size before any compression. A shard is in memory while it is checked."""
_CRC_BYTES = 4


def can_read(feed: Feed) -> bool:
    """Whether every pass is the same walk through files that TensorFlow can open."""
    if feed.shuffle or len(feed.left_out) or feed.corpus.parts[1:]:
        return False
    shards = feed.corpus.shards
    if any(shard.is_remote or shard.cache or storage.is_in_archive(shard.path) for shard in shards):
        return False
    return all(shard.listing.offsets[-1] <= MOST_SHARD_BYTES for shard in shards)


def read(feed: Feed, share: Share) -> tf.data.Dataset:
    """Returns each record's payload, component and random numbers, as `tf_loader` takes them."""
    compression = TENSORFLOW_NAMES[feed.corpus.parts[0].version.metadata.compression]
    shards = feed.corpus.shards

    def checked(path: Tensor, ends: Tensor, crcs: Tensor) -> tf.data.Dataset:
        with tf.control_dependencies([_check(path, compression, ends, crcs)]):
            return tf.data.TFRecordDataset(tf.identity(path), compression)

    columns = (
        [shard.path for shard in shards],
        list(map(_ends, shards)),
        [shard.listing.crcs.tobytes() for shard in shards],
    )
    files = tf.data.Dataset.from_tensor_slices(
        tuple(tf.constant(column, tf.string) for column in columns)
    )
    records = files.flat_map(tf.autograph.experimental.do_not_convert(checked))
    records = records.apply(tf.data.experimental.assert_cardinality(len(feed)))
    # Not `shard`, which fails where there are more workers than records.
    own = records.enumerate().filter(lambda number, _: number % share.workers == share.worker)
    return own.map(lambda _, payload: (payload, 0, tf.zeros([2], tf.int32))).prefetch(8)


def _ends(shard: ShardReader) -> bytes:
    return shard.listing.offsets[1:].astype(np.dtype("<i4")).tobytes()


def _check(path: Tensor, compression: str, ends: Tensor, crcs: Tensor) -> tf.Operation:
    """Compares the CRC at the end of each record with that in the row table.

    TensorFlow itself checks each record against the CRC at its end.
    """
    content = tf.io.read_file(path)
    if compression:
        content = tf.io.decode_compressed(content, compression)
    ends, size = tf.io.decode_raw(ends, tf.int32), tf.strings.length(content)
    starts = tf.clip_by_value(ends - _CRC_BYTES, 0, size)
    found = tf.strings.substr(content, starts, tf.fill(tf.shape(starts), _CRC_BYTES))
    message = (
        "does not hold the records of the version that was opened. It is damaged, or the dataset "
        "was built again in its place: open it again, or run beam-tfrec validate."
    )
    is_sound = (size == ends[-1]) & (tf.strings.reduce_join(found) == crcs)
    return tf.debugging.Assert(is_sound, [path, message])
