"""A host under a strategy of tf.distribute's: keras_rank.py STRATEGY FOLDER RANK RUNS

RUNS is a JSON list of `to_tf`'s arguments. It prints, for each, the records of every epoch.
"""

import json
import sys

import tensorflow as tf

import beam_tfrec

kind, folder, rank, runs = sys.argv[1:]
if kind == "hosts":
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    # Keras 3 cannot fit under this strategy, on any dataset.
    import tf_keras as keras
else:
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    import keras

split = beam_tfrec.open_dataset(f"{folder}/out").split("train")
epochs = []


def note(features):
    epochs[-1] += features[:, 0].astype(int).tolist()
    return features


class Witness(keras.layers.Layer):
    def call(self, features, training=False):
        if not training:
            return features
        return tf.ensure_shape(tf.numpy_function(note, [features], tf.float32), features.shape)


def fit(options, count):
    with strategy.scope():
        model = keras.Sequential([keras.layers.Input((1,)), Witness(), keras.layers.Dense(2)])
        model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    new_epoch = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: epochs.append([]))
    model.fit(split.to_tf(**options), epochs=count, verbose=0, callbacks=[new_epoch])


def own_loop(options, count):
    batches = strategy.distribute_datasets_from_function(lambda _: split.to_tf(**options))
    for _ in range(count):
        epochs.append([])
        for features, _ in batches:
            note(strategy.experimental_local_results(features)[0].numpy())


results = []
for run in json.loads(runs):
    train, count = own_loop if run.pop("own_loop", False) else fit, run.pop("epochs")
    if "workers" in run:
        run["worker"] = int(rank)
    train({"batch_size": 4, "supervised": True} | run, count)
    results.append(epochs[:])
    epochs.clear()
print("\n" + json.dumps(results))
