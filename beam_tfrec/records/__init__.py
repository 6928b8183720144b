"""TFRecord framing and tf.train.Example, with no TensorFlow."""
