"""Datasets whose records say which they are, and a watch on what is read of them."""

import numpy as np

from beam_tfrec import open_dataset, storage
from beam_tfrec.dataset.read import order
from tests.support.data import build, write_csv


def numbered(folder, labels, *, first=0, output=None, **options):
    """Record i has the key `first` + i, the ith label, and that as its `day` too."""
    rows = [
        {"key": f"{first + number:06}", "x": first + number, "label": label, "day": label}
        for number, label in enumerate(labels)
    ]
    output = output or folder / "out"
    build(write_csv(folder / "m.csv", rows), output, feature_columns="x", **options)
    return open_dataset(output)


def numbers(records):
    return [int(record["features"][0]) for record in records]


def shrink_windows(monkeypatch, records):
    """So that a small dataset is read as one of many gigabytes is."""
    monkeypatch.setattr(order, "WINDOW_RECORDS", records)
    monkeypatch.setattr(order, "SMALL_BYTES", 0)


def watch_reads(monkeypatch):
    """A list that gets the size of each read of a shard."""
    sizes, read_range = [], storage.read_range

    def watched(path, offset, length):
        data = read_range(path, offset, length)
        sizes.extend([len(data)] * (".tfrecord" in path))
        return data

    monkeypatch.setattr(storage, "read_range", watched)
    return sizes


def variety(labels, batch_size):
    """The classes in a batch, as a share of those in a batch of a perfect shuffle."""

    def classes(values):
        return np.mean([len(set(batch)) for batch in np.reshape(values, (-1, batch_size))])

    return classes(labels) / classes(np.random.default_rng(0).permutation(labels))
