"""Where each pass over `to_tf`'s dataset begins, and what Keras and tf.distribute are told."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import tensorflow as tf

from beam_tfrec.dataset.read.batching import Batching
from beam_tfrec.dataset.read.feed import Feed, Share
from beam_tfrec.dataset.read.passes import CountedPass, Passes, Place
from beam_tfrec.fields.tensors import Tensor

BATCHES_IN_A_LOOK = 6
"""Under a strategy, Keras looks at one batch before it fits, and tf.distribute reads a few more."""


class TfPasses:
    """Follows the passes over one result of `to_tf`."""

    def __init__(self, feed: Feed, first: Share, batching: Batching) -> None:
        self._feed, self._first, self._batching = feed, first, batching
        # How far a look has read ahead is a matter of timing, on which hosts could disagree.
        batches_in_a_look = -1 if _is_in_a_cluster() else BATCHES_IN_A_LOOK
        self._passes = Passes(Place(first.epoch, first.start), batches_in_a_look)

    def begin(self) -> Share:
        """Returns the share of the pass that is starting."""
        place = self._passes.upcoming
        share = replace(self._first, epoch=place.epoch, start=place.start)
        self._passes.begin(CountedPass(place, self._batching.count(self._feed.count(share))))
        return share

    def counted(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        """Counts the first few batches of each pass as they are taken. No prefetch may follow."""

        def tell(number: Tensor, batch: Any) -> Any:
            call = functools.partial(tf.numpy_function, self._took, [number + 1], tf.bool)
            told = tf.cond(number <= BATCHES_IN_A_LOOK, call, lambda: True)
            with tf.control_dependencies([told]):
                return tf.nest.map_structure(tf.identity, batch, expand_composites=True)

        options = tf.data.Options()
        options.experimental_optimization.inject_prefetch = False
        return batches.enumerate().map(_as_written(tell)).with_options(options)

    def _took(self, batches: int) -> bool:
        assert isinstance(self._passes.latest, CountedPass)
        self._passes.latest.taken = int(batches)
        return True


def with_length(batches: tf.data.Dataset, length: int, share: Share) -> tf.data.Dataset:
    """Keras takes as many steps in every epoch as the dataset says that it has.

    `length` is the number of batches in a whole epoch.
    """
    if share.workers > 1 and _is_in_a_cluster():
        # tf.distribute cuts each batch into a step for each host. With no length, Keras takes all.
        return _of_unknown_length(batches)
    if not share.start:
        return batches
    # With no length, Keras would take the short first pass for that of all. To repeat nothing gives
    # nothing, yet counts as endless, so that `take` can state a length that need not be reached.
    return batches.concatenate(_of_unknown_length(batches.take(0)).repeat()).take(length)


def divided_once(batches: tf.data.Dataset, share: Share) -> tf.data.Dataset:
    """tf.distribute divides a dataset among its hosts, unless it is told that this is done."""
    options, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    # Never by files: shards differ in length, and a host would run out before the others.
    policy = policies.OFF if share.workers > 1 else policies.DATA
    options.experimental_distribute.auto_shard_policy = policy
    return batches.with_options(options)


def _is_in_a_cluster() -> bool:
    """A strategy for several hosts gives this process a job's name, and must be made first."""
    with tf.init_scope():
        return tf.DeviceSpec.from_string(tf.constant(0).device).job not in (None, "localhost")


def _of_unknown_length(batches: tf.data.Dataset) -> tf.data.Dataset:
    return batches.filter(_as_written(lambda *_: True))


def _as_written(function: Callable[..., Any]) -> Any:
    return tf.autograph.experimental.do_not_convert(function)
