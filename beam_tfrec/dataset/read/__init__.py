"""Reads a published dataset, for NumPy and for TensorFlow."""
