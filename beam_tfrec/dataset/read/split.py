"""A split's records: by number, by key, as a stream, and as a trainer's batches."""

import bisect
import functools
import operator
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, overload

import numpy as np

from beam_tfrec.dataset.read import mixing, statistics
from beam_tfrec.dataset.read.batching import Batching, Transform
from beam_tfrec.dataset.read.corpus import Corpus
from beam_tfrec.dataset.read.feed import Feed, Share
from beam_tfrec.dataset.read.pairs import Pairs
from beam_tfrec.dataset.read.shard import Cursor
from beam_tfrec.dataset_format.order import order_hash
from beam_tfrec.errors import UsageError
from beam_tfrec.fields.fit import Fit
from beam_tfrec.model import Values
from beam_tfrec.records.files import SharedIterator

if TYPE_CHECKING:
    import tensorflow as tf

    from beam_tfrec.dataset.read.torch_loader import TorchBatches


class _LastCursor(threading.local):
    """So that each thread's walk forwards through a compressed shard inflates it once."""

    _owner: tuple[int, int] | None = None

    def of(self, shard: int) -> Cursor:
        if self._owner != (shard, os.getpid()):
            self._owner, self._cursor = (shard, os.getpid()), Cursor()
        return self._cursor


class Split(Sequence[Values]):
    """The records of a split, as dicts of NumPy values. Get it from `Dataset.split` or `mix`.

    It can be pickled, and shared by threads. `split[i]` takes constant time on uncompressed
    shards; on compressed ones it decompresses up to the record, so iterate over those instead.
    Every record is checked as it is read: that it is whole, and that it is of this version.
    """

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self._keys = functools.lru_cache(64)(self._read_keys)
        self._cursor = _LastCursor()

    def __reduce__(self) -> tuple[object, ...]:
        return Split, (self._corpus,)

    def __repr__(self) -> str:
        return f"Split({', '.join(map(str, self._corpus.parts))})"

    def __len__(self) -> int:
        return len(self._corpus)

    def __iter__(self) -> Iterator[Values]:
        return self.stream()

    @overload
    def __getitem__(self, index: int) -> Values: ...
    @overload
    def __getitem__(self, index: slice) -> list[Values]: ...
    def __getitem__(self, index: int | slice) -> Values | list[Values]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        corpus = self._corpus
        if not -len(self) <= (position := operator.index(index)) < len(self):
            raise IndexError(f"{corpus.name} has {len(self)} records, and no record {position}")
        position %= len(self)
        shard = bisect.bisect(corpus.starts, position) - 1
        within = np.array([position - corpus.starts[shard]])
        (payload,) = corpus.shards[shard].read(within, self._cursor.of(shard))
        return corpus.decode(corpus.part_of_shard[shard], payload)

    @property
    def files(self) -> list[str]:
        """The paths of the shards."""
        return [shard.path for shard in self._corpus.shards]

    @property
    def classes(self) -> list[str]:
        """The names of text labels, by id."""
        return list(self._corpus.classes)

    @property
    def categories(self) -> dict[int, str]:
        """The names of the classes in `box_labels`, by id."""
        return dict(self._corpus.categories)

    @property
    def class_weights(self) -> dict[int, float]:
        """By id, the weights under which all classes count alike. One with no record has 0."""
        return statistics.class_weights(self._corpus)

    def channel_stats(self) -> statistics.ChannelStats:
        """The `mean` and `std` of each channel, in stored units, over up to 1,000 records."""
        return statistics.channel_stats(self._corpus)

    def sample(self) -> Iterator[Values]:
        """Up to 1,000 records, spread over the whole split."""
        return statistics.sample(self._corpus)

    def lookup(self, key: str) -> Values:
        """The first record with this key. Raises KeyError if there is none."""
        corpus = self._corpus
        sorted_runs: dict[tuple[int, str | None], list[int]] = {}
        for number, part in enumerate(corpus.part_of_shard):
            sorted_runs.setdefault((part, corpus.shards[number].shard.partition), []).append(number)
        for (part, _), numbers in sorted_runs.items():
            seed = corpus.parts[part].version.metadata.seed
            for number in self._that_may_hold(key, numbers, seed):
                if (index := self._keys(number).get((key, 0))) is not None:
                    return self[int(corpus.starts[number]) + index]
        raise KeyError(key)

    def _that_may_hold(self, key: str, numbers: list[int], seed: int | None) -> list[int]:
        """A partition's shards are ranges of its order, so a few row tables tell."""
        if seed is None or len(numbers) == 1:
            return numbers

        def first_hash(number: int) -> int:
            first_key, copy = next(iter(self._keys(number)))
            return order_hash(first_key, seed, copy)

        after = bisect.bisect(numbers, order_hash(key, seed), key=first_hash)
        return numbers[max(after - 1, 0) : after]

    def _read_keys(self, number: int) -> dict[tuple[str, int], int]:
        entries = self._corpus.shards[number].entries()
        return {(entry.key, entry.copy): i for i, entry in enumerate(entries)}

    def stream(
        self,
        worker: int = 0,
        workers: int = 1,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        epoch: int = 0,
        start: int = 0,
    ) -> Iterator[Values]:
        """One worker's share of an epoch: every `workers`-th record of it, after the first `start`.

        The epoch is in the stored order, or with `shuffle` in one that depends only on the version,
        `seed` and `epoch`. Shuffled workers get equally many records, so a short share ends with
        one of the epoch's first. Threads may share the iterator: each record is handed out once.
        """
        feed, share = Feed(self._corpus, shuffle, seed), Share(epoch, start, worker, workers)
        feed.count(share)
        # Decoding is outside the shared lock, so that threads decode in parallel.
        drawn = SharedIterator(feed.records(share))
        return map(lambda it: self._corpus.decode(it.part, it.payload), drawn)  # noqa: C417

    def to_tf(
        self,
        *,
        batch_size: int | None = None,
        shuffle: bool = False,
        seed: int | None = None,
        epoch: int = 0,
        start: int = 0,
        fit: str | None = None,
        size: tuple[int, int] | None = None,
        ragged: bool = True,
        drop_remainder: bool = False,
        worker: int = 0,
        workers: int = 1,
        supervised: bool = False,
        target: str | None = None,
    ) -> "tf.data.Dataset":
        """A tf.data.Dataset of dicts, with the records that `stream` gives.

        The first pass is `epoch` from `start`, and each later pass is the whole of the next epoch.

        `fit` (random_crop, center_crop, pad or resize) brings images to `size`, which defaults to
        the split's smallest for crops and its largest otherwise; masks and boxes follow. Without
        it a batch is padded to its largest image. Where there may be padding, `image_size` has the
        true sizes. Views, boxes and other lists batch ragged, or padded with `ragged=False`.

        `supervised` gives (image, label) pairs for Keras's `fit`, or (image, mask) where there are
        no labels. It leaves out records that have no label, with a warning. `target` gives pairs
        with any other value in the label's place.
        """
        with _needing("tensorflow", 'to_tf needs TensorFlow: pip install "beam_tfrec[tf]"'):
            from beam_tfrec.dataset.read import tf_loader
        corpus, share = self._corpus, Share(epoch, start, worker, workers)
        pairs = Pairs(corpus, target) if supervised or target else None
        fitting = Fit.of(corpus.setup, fit, size)
        batching = Batching(corpus.setup, batch_size, fitting, pairs, ragged, drop_remainder)
        feed = Feed(corpus, shuffle, seed, pairs.left_out(corpus) if pairs else None)
        return tf_loader.load(feed, share, batching)

    def to_torch(
        self,
        *,
        batch_size: int | None = None,
        shuffle: bool = False,
        seed: int | None = None,
        epoch: int = 0,
        start: int = 0,
        fit: str | None = None,
        size: tuple[int, int] | None = None,
        ragged: bool = True,
        drop_remainder: bool = False,
        worker: int | None = None,
        workers: int | None = None,
        supervised: bool = False,
        target: str | None = None,
        transform: Transform | None = None,
    ) -> "TorchBatches":
        """An IterableDataset of the batches that `to_tf` gives, as PyTorch's tensors.

        Text, and what `to_tf` makes ragged, come as lists. `worker` and `workers` default to the
        rank and the world size. Under `DataLoader(batches, batch_size=None, num_workers=4)` the
        batches are the same. `state_dict` and `load_state_dict` save and restore its place.

        `transform` gets each whole record as NumPy values, in those workers and before any `fit`.
        It returns a dict, whose entries are batched. The random generators of Python, NumPy and
        PyTorch are seeded for it by `seed`, the epoch and the record's place.
        """
        with _needing("torch", 'to_torch needs PyTorch: pip install "beam_tfrec[torch]"'):
            from beam_tfrec.dataset.read.torch_loader import TorchBatches
        if worker is not None and workers is None:
            raise UsageError(f"worker={worker} needs workers= too, the number of ranks.")
        if worker is None and workers not in (None, 1):
            raise UsageError(
                f"workers={workers} is the number of ranks, and needs worker= too. For processes "
                f"that decode, use DataLoader(batches, batch_size=None, num_workers={workers})."
            )
        corpus, share = self._corpus, Share(epoch, start, worker or 0, workers or 1)
        pairs = Pairs(corpus, target) if supervised or target else None
        fitting = Fit.of(corpus.setup, fit, size)
        batching = Batching(
            corpus.setup, batch_size, fitting, pairs, ragged, drop_remainder, transform
        )
        feed = Feed(corpus, shuffle, seed, pairs.left_out(corpus) if pairs else None)
        return TorchBatches(feed, batching, share, is_rank_given=workers is not None)


def mix(splits: Sequence[Split], weights: Sequence[float] | None = None) -> Split:
    """Splits of several datasets as one. Classes are matched by name; `classes` has their ids.

    A shuffled epoch is as long as all the splits together, and `weights` are their shares of it.
    So one may be repeated, and another spread over several epochs. An unshuffled pass gives each
    record once.
    """
    listed = [] if isinstance(splits, Split) or not isinstance(splits, Iterable) else list(splits)
    if not listed or not all(isinstance(it, Split) for it in listed):
        raise UsageError('mix takes a list of splits, as in [a.split("train"), b.split("train")].')
    return Split(mixing.mixed([split._corpus for split in listed], weights))


@contextmanager
def _needing(module: str, advice: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != module:
            raise
        raise UsageError(advice) from None
