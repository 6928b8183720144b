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
from beam_tfrec.fields.fit import ArrayFit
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

    It is a sequence that can be pickled, and shared by threads. `split[i]` takes constant time on
    uncompressed shards. On compressed ones it decompresses up to the record, so iterate over those
    instead.

    Every record is checked as it is read. One that is damaged, or is not of this version, raises
    `DataError`.

    Examples:
        >>> train = beam_tfrec.open_dataset("out").split("train")
        >>> print(len(train), train[0]["image"].shape)
        >>> labels = [record["label"] for record in train]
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
        """Measures each channel of the images, over the records that `sample` gives.

        Returns:
            The `mean` and `std` of each channel, in stored units such as 0 to 255.

        Raises:
            UsageError: The split has no images.

        Examples:
            >>> mean, std = train.channel_stats()
        """
        return statistics.channel_stats(self._corpus)

    def sample(self) -> Iterator[Values]:
        """Reads up to 1,000 records, spread over the whole split.

        Returns:
            An iterator over those records.

        Examples:
            >>> heights = [record["image"].shape[0] for record in train.sample()]
        """
        return statistics.sample(self._corpus)

    def lookup(self, key: str) -> Values:
        """Finds a record by its key.

        Args:
            key: The record's key.

        Returns:
            The first record that has this key.

        Raises:
            KeyError: No record has it.

        Examples:
            >>> image = train.lookup("cat/1.jpg")["image"]
        """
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
        """Reads one worker's share of an epoch.

        Shuffled workers get equally many records, so a share that is one short ends with one of the
        epoch's first. Without `shuffle`, each record comes exactly once.

        Args:
            worker: This worker's number, from 0. It takes every `workers`-th record.
            workers: How many workers share the epoch.
            shuffle: Whether to shuffle. The order depends only on the version, `seed` and `epoch`.
            seed: The seed of the shuffle. The default is 0.
            epoch: The epoch's number, from 0.
            start: How many records of the epoch all workers together have used already.

        Returns:
            An iterator over records. Threads may share it: each record is handed out once.

        Raises:
            UsageError: An argument is out of range.

        Examples:
            >>> for record in train.stream(shuffle=True, epoch=3, worker=1, workers=8):
            ...     print(record["key"])
        """
        feed, share = Feed(self._corpus, shuffle, seed), Share(epoch, start, worker, workers)
        feed.count(share)
        # Decoding is outside the shared lock, so that threads decode in parallel.
        drawn = SharedIterator(feed.records(share))
        return map(lambda loaded: self._corpus.decode(loaded.part, loaded.payload), drawn)  # noqa: C417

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
        """Gives the records that `stream` gives, as a `tf.data.Dataset`.

        The first pass is `epoch` from `start`. Each later pass is the whole of the next epoch.

        Args:
            batch_size: How many records a batch has. Without it, records come one by one.
            shuffle: Whether to shuffle each epoch, as `stream` does.
            seed: The seed of the shuffle and of random crops. The default is 0.
            epoch: The number of the first epoch.
            start: How many records of that epoch all workers together have used already.
            fit: How images are brought to `size`: "random_crop", "center_crop", "pad" or "resize".
                Masks and boxes follow. With neither, a batch is padded to its largest image.
            size: The height and width. Alone, it means "resize". The default is the split's
                smallest image for crops, and its largest otherwise.
            ragged: Whether views, boxes and other lists batch ragged. Otherwise they are padded.
            drop_remainder: Whether to leave out a last batch that is not full.
            worker: This host's number, from 0.
            workers: How many hosts share each epoch.
            supervised: Whether to give (input, target) pairs. The target is the label, or the mask
                where there are no labels. Records with no label are left out, with a warning.
            target: Another value to give as the target of pairs, such as "meta/age".

        Returns:
            A dataset of dicts of tensors, or of pairs. Where images may be padded, a dict has their
            true sizes as `image_size`.

        Raises:
            UsageError: TensorFlow is not installed, or an argument does not suit this split.

        Examples:
            >>> batches = train.to_tf(batch_size=32, shuffle=True, size=(224, 224), supervised=True)
            >>> images, labels = next(iter(batches))
        """
        with _needing("tensorflow", 'to_tf needs TensorFlow: pip install "beam_tfrec[tf]"'):
            from beam_tfrec.dataset.read import tf_loader
        corpus, share = self._corpus, Share(epoch, start, worker, workers)
        pairs = Pairs(corpus, target) if supervised or target else None
        fitting = ArrayFit.of(corpus.record_spec, fit, size)
        batching = Batching(corpus.record_spec, batch_size, fitting, pairs, ragged, drop_remainder)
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
        """Gives the batches that `to_tf` gives, as PyTorch's tensors.

        The first pass is `epoch` from `start`. Each later pass is the whole of the next epoch. A
        DataLoader needs `batch_size=None`, and the number of its workers changes no batch.

        Args:
            batch_size: How many records a batch has. Without it, records come one by one.
            shuffle: Whether to shuffle each epoch, as `stream` does.
            seed: The seed of the shuffle and of random crops. The default is 0.
            epoch: The number of the first epoch.
            start: How many records of that epoch all workers together have used already.
            fit: How images are brought to `size`: "random_crop", "center_crop", "pad" or "resize".
                Masks and boxes follow. With neither, a batch is padded to its largest image.
            size: The height and width. Alone, it means "resize". The default is the split's
                smallest image for crops, and its largest otherwise.
            ragged: Whether views, boxes and other lists come as lists. Otherwise they are padded.
            drop_remainder: Whether to leave out a last batch that is not full.
            worker: This process's rank. The default is its rank in `torch.distributed`, or RANK.
            workers: The number of ranks. The default is the world size.
            supervised: Whether to give (input, target) pairs. The target is the label, or the mask
                where there are no labels. Records with no label are left out, with a warning.
            target: Another value to give as the target of pairs, such as "meta/age".
            transform: A function from a record of NumPy values to a dict, called before any `fit`.
                The random generators of Python, NumPy and PyTorch are seeded for each call by
                `seed`, the epoch and the record's place.

        Returns:
            An `IterableDataset`, whose `state_dict` and `load_state_dict` save and restore its
            place. Images are height x width x depth, and text comes as lists.

        Raises:
            UsageError: PyTorch is not installed, or an argument does not suit this split.

        Examples:
            >>> batches = train.to_torch(batch_size=64, size=(224, 224), supervised=True)
            >>> loader = torch.utils.data.DataLoader(batches, batch_size=None, num_workers=4)
            >>> for images, labels in loader:
            ...     checkpoint = batches.state_dict()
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
        fitting = ArrayFit.of(corpus.record_spec, fit, size)
        batching = Batching(
            corpus.record_spec, batch_size, fitting, pairs, ragged, drop_remainder, transform
        )
        feed = Feed(corpus, shuffle, seed, pairs.left_out(corpus) if pairs else None)
        return TorchBatches(feed, batching, share, is_rank_given=workers is not None)


def mix(splits: Sequence[Split], weights: Sequence[float] | None = None) -> Split:
    """Joins splits of several datasets into one, matching their classes by name.

    A shuffled epoch is as long as all the splits together. So a split may be repeated in it, or
    spread over several epochs. An unshuffled pass gives each record once.

    Args:
        splits: The splits. The first keeps its class ids, and new classes follow.
        weights: Each split's share of a shuffled epoch. By default it follows the split's size.

    Returns:
        A `Split`, whose `classes` and `categories` have the ids of the mix.

    Raises:
        UsageError: The records are not of one kind, a split is empty, or the weights are wrong.

    Examples:
        >>> pets = beam_tfrec.open_dataset("pets").split("train")
        >>> strays = beam_tfrec.open_dataset("strays").split("train")
        >>> both = beam_tfrec.mix([pets, strays], weights=[3, 1])
    """
    listed = [] if isinstance(splits, Split) or not isinstance(splits, Iterable) else list(splits)
    if not listed or not all(isinstance(split, Split) for split in listed):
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
