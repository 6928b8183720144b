"""Reads a published dataset with neither Beam nor TensorFlow."""

import bisect
import functools
import itertools
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, overload

import numpy as np

from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.metadata import Shard, Version, open_version
from beam_tfrec.dataset_format.order import order_hash
from beam_tfrec.dataset_format.table import Entry, read_table
from beam_tfrec.errors import UsageError, quoted, suggest
from beam_tfrec.fields.reading import RecordReader
from beam_tfrec.fields.setup import Setup
from beam_tfrec.images.picture import Array
from beam_tfrec.model import Labels, Values
from beam_tfrec.records.files import RecordCursor, SharedIterator, payloads
from beam_tfrec.storage import paths

if TYPE_CHECKING:
    import tensorflow as tf


def open_dataset(path: paths.PathLike) -> "Dataset":
    """Opens a dataset's published version, or the version at `path`.

    The version is chosen once: a later build does not change what this object reads.
    """
    return Dataset(open_version(path))


class Dataset:
    """One version of a dataset. Get it from `open_dataset`."""

    def __init__(self, version: Version) -> None:
        self._version = version
        self._reader = RecordReader(version.metadata.schema)

    def __reduce__(self) -> tuple[object, ...]:
        return Dataset, (self._version,)

    def __repr__(self) -> str:
        return f"Dataset({self.path!r})"

    @property
    def path(self) -> str:
        """The version's folder."""
        return self._version.folder

    @property
    def version(self) -> str:
        return self._version.metadata.version

    @property
    def splits(self) -> list[str]:
        return list(self._version.metadata.splits)

    @property
    def classes(self) -> list[str]:
        """The names of text labels, by id."""
        return list(self._version.metadata.classes)

    @property
    def categories(self) -> dict[int, str]:
        """The names of the classes in `box_labels`, by id."""
        return self._version.metadata.category_names

    def decode(self, record: bytes) -> Values:
        """The dict that a split gives for these stored bytes, as from an ArrayRecord export."""
        return self._reader.decode(record)

    def split(self, name: str) -> "Split":
        if name not in self.splits:
            raise UsageError(
                f"{self.path} has no split {quoted(name)}, only {', '.join(self.splits)}."
                f"{suggest(name, self.splits)}"
            )
        return Split(self._version, name)


class _Share(NamedTuple):
    """Records `start` to `stop` of a shard."""

    shard: Shard
    start: int
    stop: int


class Split(Sequence[Values]):
    """The records of a split, as dicts of NumPy values. Get it from `Dataset.split`.

    It can be pickled, and shared by threads. `split[i]` takes constant time on uncompressed
    shards; on compressed ones it decompresses up to the record, so iterate over those instead.
    Every record is checked against its CRCs as it is read.
    """

    def __init__(self, version: Version, name: str) -> None:
        self._version = version
        self._name = name
        self._shards = version.metadata.splits[name].shards
        self._starts = [0, *itertools.accumulate(shard.records for shard in self._shards)]
        self._offsets: dict[int, Array] = {}
        self._keys = functools.lru_cache(64)(self._read_keys)
        self._cursor = RecordCursor()
        self._reader = RecordReader(version.metadata.schema)

    def __reduce__(self) -> tuple[object, ...]:
        return Split, (self._version, self._name)

    def __repr__(self) -> str:
        return f"Split({self._version.folder!r}, {self._name!r})"

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Values]:
        return self.stream()

    @overload
    def __getitem__(self, index: int) -> Values: ...
    @overload
    def __getitem__(self, index: slice) -> list[Values]: ...
    def __getitem__(self, index: int | slice) -> Values | list[Values]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        if not -len(self) <= (position := operator.index(index)) < len(self):
            raise IndexError(f"{self._name} has {len(self)} records, and no record {position}")
        position %= len(self)
        number = bisect.bisect(self._starts, position) - 1
        payload = self._payload(number, position - self._starts[number])
        return self._reader.decode(payload)

    @property
    def files(self) -> list[str]:
        """The paths of the shards."""
        return [self._version.path(shard.file) for shard in self._shards]

    def lookup(self, key: str) -> Values:
        """The record with this key. Raises KeyError if there is none."""
        by_partition: dict[str | None, list[int]] = {}
        for number, shard in enumerate(self._shards):
            by_partition.setdefault(shard.partition, []).append(number)
        for numbers in by_partition.values():
            for number in self._that_may_hold(key, numbers):
                if (index := self._keys(number).get((key, 0))) is not None:
                    return self[self._starts[number] + index]
        raise KeyError(key)

    def _that_may_hold(self, key: str, numbers: list[int]) -> list[int]:
        """A partition's shards are ranges of its order, so a few row tables tell."""
        if (seed := self._version.metadata.seed) is None or len(numbers) == 1:
            return numbers

        def first_hash(number: int) -> int:
            first_key, copy = next(iter(self._keys(number)))
            return order_hash(first_key, seed, copy)

        after = bisect.bisect(numbers, order_hash(key, seed), key=first_hash)
        return numbers[max(after - 1, 0) : after]

    def stream(self, worker: int = 0, workers: int = 1) -> Iterator[Values]:
        """One worker's share of the records, in order, whatever the compression.

        Threads may share the iterator: each record is handed out once.
        """
        shares = shares_of(self._shards, worker, workers)
        stored = SharedIterator(
            payload
            for shard, start, stop in shares
            # Only a read to the end of a shard can show that it is longer than it should be.
            for payload in itertools.islice(
                payloads(self._version.path(shard.file), shard.records),
                start,
                None if stop == shard.records else stop,
            )
        )
        # Decoding is outside the shared lock, so that threads decode in parallel.
        return map(self._reader.decode, stored)

    def to_tf(
        self,
        *,
        batch_size: int | None = None,
        shuffle: bool = False,
        seed: int | None = None,
        fit: str | None = None,
        size: tuple[int, int] | None = None,
        ragged: bool = True,
        drop_remainder: bool = False,
        worker: int = 0,
        workers: int = 1,
        supervised: bool = False,
    ) -> "tf.data.Dataset":
        """A tf.data.Dataset of dicts, each record in its own stored shape.

        `fit` (random_crop, center_crop, pad or resize) brings images to `size`, which defaults to
        the split's smallest for crops and its largest otherwise; masks and boxes follow. Without
        it a batch is padded to its largest image. Views, boxes and other lists batch as ragged
        tensors, or padded with `ragged=False`. `shuffle` gives a new order each epoch, repeatable
        with `seed`. `worker` of `workers` takes an equal share of the records. Shuffled workers
        take equal steps, so one whose share is short repeats a few of its records.

        `supervised` gives (image, label) pairs for Keras's `fit`, or (image, mask) where there are
        no labels. It leaves out records that have no label, with a warning.
        """
        try:
            from beam_tfrec.dataset.read import tf_loader, tf_pairs
        except ModuleNotFoundError as error:
            if error.name != "tensorflow":
                raise
            raise UsageError('to_tf needs TensorFlow: pip install "beam_tfrec[tf]"') from None
        metadata = self._version.metadata
        shares = shares_of(self._shards, worker, workers)
        files = [(self._version.path(shard.file), start, stop) for shard, start, stop in shares]
        info, setup = metadata.splits[self._name], Setup.of(metadata, self._name)
        records = tf_loader.read(files, metadata, info, shuffle, seed)
        in_order = not shuffle or seed is not None
        decoded = tf_loader.decode(records, setup, fit, size, seed, in_order)
        pairs = tf_pairs.Pairs(metadata, self._name) if supervised else None
        is_lone = workers == 1 or not shuffle
        everyone = (
            [shares] if is_lone else [shares_of(self._shards, it, workers) for it in range(workers)]
        )
        labels = functools.lru_cache(1)(lambda shard: [it.label for it in self._entries(shard)])
        left_out = [
            self._count_unlabelled(it, labels) if pairs and pairs.needs_labels else 0
            for it in everyone
        ]
        counts = [
            sum(it.stop - it.start for it in own) - n
            for own, n in zip(everyone, left_out, strict=True)
        ]
        if unlabelled := left_out[0 if is_lone else worker]:
            if not any(counts):
                raise UsageError(f"supervised=True needs labels, and {self._name} has none.")
            message = f"{unlabelled:,} record(s) of {self._name} have no label, and are left out."
            warnings.warn(message, stacklevel=2)
            decoded = tf_pairs.without_unlabelled(decoded, unlabelled)
        if not is_lone:
            if not all(counts):
                raise UsageError(f"{self._name} leaves one of {workers} workers no record.")
            decoded = tf_loader.filled_to(decoded, max(counts))
        decoded = pairs.narrow(decoded) if pairs else decoded
        batches = tf_loader.finish(decoded, setup, batch_size, ragged, drop_remainder)
        return pairs.pair(batches) if pairs else batches

    def _count_unlabelled(self, shares: list[_Share], labels: Callable[[int], list[Labels]]) -> int:
        """Those that are stored as -1 or NaN, which a manifest may also have said itself."""
        metadata = self._version.metadata
        if not (metadata.counts["unlabelled"] or "-1" in metadata.splits[self._name].class_counts):
            return 0
        own = [
            label
            for shard, start, stop in shares
            for label in labels(self._shards.index(shard))[start:stop]
        ]
        return own.count(None) + own.count(-1) * (metadata.schema.label_type == "int")

    def _entries(self, number: int) -> Iterator[Entry]:
        shard = self._shards[number]
        rows = read_table(self._version.path(layout.table_name(shard.file)), shard.table_digest)
        return (entry for entry in rows if not entry.reject)

    def _read_keys(self, number: int) -> dict[tuple[str, int], int]:
        return {(entry.key, entry.copy): i for i, entry in enumerate(self._entries(number))}

    def _payload(self, number: int, index: int) -> bytes:
        if number not in self._offsets:
            self._offsets[number] = np.cumsum(
                [0, *(entry.length for entry in self._entries(number))]
            )
        start, stop = self._offsets[number][index : index + 2].tolist()
        path = self._version.path(self._shards[number].file)
        is_plain = self._version.metadata.compression == "none"
        return self._cursor.payload(path, start, index, stop - start if is_plain else 0)


def shares_of(shards: list[Shard], worker: int, workers: int) -> list[_Share]:
    if not 0 <= worker < workers:
        raise UsageError(f"worker must be from 0 to workers - 1, not {worker} of {workers}.")
    total = sum(shard.records for shard in shards)
    start, stop = total * worker // workers, total * (worker + 1) // workers
    shares = []
    for shard in shards:
        if max(start, 0) < min(stop, shard.records):
            shares.append(_Share(shard, max(start, 0), min(stop, shard.records)))
        start, stop = start - shard.records, stop - shard.records
    return shares
