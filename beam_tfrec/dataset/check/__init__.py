"""Validates a dataset of ours, or anyone's TFRecord files."""
