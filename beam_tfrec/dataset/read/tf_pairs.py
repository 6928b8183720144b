"""`to_tf(supervised=True)`: (input, target) pairs, as Keras's `fit` takes them."""

import tensorflow as tf

from beam_tfrec.dataset_format.metadata import Metadata
from beam_tfrec.errors import UsageError
from beam_tfrec.fields.setup import Setup
from beam_tfrec.fields.tensors import Tensor, Tensors

_MOST_CLASSES = 1_000_000


class Pairs:
    def __init__(self, metadata: Metadata, split: str) -> None:
        setup = Setup.of(metadata, split)
        self._inputs, target = setup.model_inputs, setup.model_target
        if target is None:
            raise UsageError(
                f"supervised=True needs labels or masks, and {split} has neither. Leave it out, "
                "and map each record's dict to the pair that your model takes."
            )
        self._target = target
        is_multi_label = target == "label" and metadata.schema.multi_label
        self._classes = _class_count(metadata) if is_multi_label else None
        self.needs_labels = target == "label" and not is_multi_label
        """An empty list of classes is a target. No class, or no number, is none."""

    def narrow(self, records: tf.data.Dataset) -> tf.data.Dataset:
        """Before batching, so that no other value has to fit a batch."""

        def narrowed(record: Tensors) -> Tensors:
            target = record[self._target]
            if self._classes:
                hits = tf.math.bincount(tf.cast(target, tf.int32), minlength=self._classes)
                target = tf.ensure_shape(tf.cast(hits > 0, tf.float32), [self._classes])
            return {name: record[name] for name in self._inputs} | {self._target: target}

        return records.map(narrowed)

    def pair(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        def paired(batch: Tensors) -> tuple[Tensor | Tensors, Tensor]:
            inputs = {name: batch[name] for name in self._inputs}
            return inputs if self._inputs[1:] else inputs[self._inputs[0]], batch[self._target]

        return batches.map(paired)


def without_unlabelled(records: tf.data.Dataset, unlabelled: int) -> tf.data.Dataset:
    """A loss takes neither -1 nor NaN."""

    def is_labelled(record: Tensors) -> Tensor:
        label = record["label"]
        return ~tf.math.is_nan(label) if label.dtype.is_floating else label != -1

    remaining = int(records.cardinality()) - unlabelled
    return records.filter(is_labelled).apply(tf.data.experimental.assert_cardinality(remaining))


def _class_count(metadata: Metadata) -> int:
    if metadata.classes:
        return len(metadata.classes)
    ids = [int(name) for split in metadata.splits.values() for name in split.class_counts]
    if not ids or min(ids) < 0 or max(ids) >= _MOST_CLASSES:
        raise UsageError(
            "supervised=True gives several labels as a vector with a place for each class, so "
            f"they must be numbers from 0 to {_MOST_CLASSES - 1:,}. Build with --label-type text."
        )
    return max(ids) + 1
