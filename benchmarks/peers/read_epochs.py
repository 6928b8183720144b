"""Prints a loader's seconds and CPU seconds, after a warm-up: read_epochs.py WHO DATASET EPOCHS"""

import sys
import time
from typing import Any

import tensorflow as tf

import beam_tfrec

who, path, epochs = sys.argv[1], sys.argv[2], int(sys.argv[3])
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


def parse_only_the_crop(record: Any) -> Any:
    row = tf.io.parse_single_example(record, FEATURES)
    spare = tf.io.extract_jpeg_shape(row["image_encoded"])[:2] - 223
    corner = tf.random.uniform([2], 0, 1 << 30, tf.int32) % spare
    window = tf.concat([corner, [224, 224]], 0)
    image = tf.io.decode_and_crop_jpeg(
        row["image_encoded"], window, 3, dct_method="INTEGER_ACCURATE"
    )
    return image, row["label"]


if who == "ours":
    dataset = split.to_tf(batch_size=64, shuffle=True, fit="random_crop", size=(224, 224))
else:
    files = tf.data.Dataset.from_tensor_slices(split.files).shuffle(len(split.files))
    records = files.interleave(
        tf.data.TFRecordDataset, num_parallel_calls=AUTO, deterministic=False
    )
    decode = parse_only_the_crop if who == "fused" else parse
    dataset = records.shuffle(2000).map(decode, AUTO, deterministic=False).batch(64).prefetch(AUTO)

for _ in dataset.take(20):
    pass
started, cpu_started = time.perf_counter(), time.process_time()
batches = sum(1 for _ in range(epochs) for _ in dataset)
assert batches == epochs * -(-len(split) // 64)
print(time.perf_counter() - started, time.process_time() - cpu_started)
