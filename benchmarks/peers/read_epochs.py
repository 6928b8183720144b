"""Prints the images a second of one loader, after a warm-up: read_epochs.py ours|tuned DATASET"""

import sys
import time
from typing import Any

import tensorflow as tf

import beam_tfrec

who, path = sys.argv[1:]
split = beam_tfrec.open_dataset(path).split("train")
AUTO = tf.data.AUTOTUNE
FEATURES = {
    "image_encoded": tf.io.FixedLenFeature([], tf.string),
    "label": tf.io.FixedLenFeature([], tf.int64),
}


def parse(record: Any) -> Any:
    row = tf.io.parse_single_example(record, FEATURES)
    image = tf.io.decode_jpeg(row["image_encoded"], 3, dct_method="INTEGER_ACCURATE")
    return tf.image.random_crop(image, (224, 224, 3)), row["label"]


if who == "ours":
    dataset = split.to_tf(batch_size=64, shuffle=True, fit="random_crop", size=(224, 224))
else:
    files = tf.data.Dataset.from_tensor_slices(split.files).shuffle(len(split.files))
    records = files.interleave(
        tf.data.TFRecordDataset, num_parallel_calls=AUTO, deterministic=False
    )
    dataset = records.shuffle(2000).map(parse, AUTO, deterministic=False).batch(64).prefetch(AUTO)

for _ in dataset.take(20):
    pass
started = time.perf_counter()
batches = sum(1 for _ in range(2) for _ in dataset)
assert batches == 2 * -(-len(split) // 64)
print(2 * len(split) / (time.perf_counter() - started))
