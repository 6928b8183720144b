"""The ten-line script: opencv_loop.py MANIFEST OUT"""

import csv
import sys

import cv2
import tensorflow as tf

manifest, out = sys.argv[1:]
with open(manifest) as file, tf.io.TFRecordWriter(f"{out}/train.tfrecord") as writer:
    for row in csv.DictReader(file):
        image = cv2.imread(row["path"], cv2.IMREAD_COLOR_RGB)
        example = tf.train.Example()
        feature = example.features.feature
        feature["image_raw"].bytes_list.value.append(image.tobytes())
        names = ("height", "width", "depth", "label")
        for name, value in zip(names, (*image.shape, int(row["label"])), strict=True):
            feature[name].int64_list.value.append(value)
        writer.write(example.SerializeToString())
