"""The order of an epoch: well mixed, yet read in long runs and in bounded memory.

The shards are cut into runs, which are shuffled and laid end to end. That line is cut into equal
streams, and the epoch takes one record from each stream in turn. A window is the next stretch of
every stream, and each stretch is shuffled within itself. So a reader holds one window, and a worker
that takes every nth record has streams of its own whenever n divides their number.

A checkpoint is a place in this order. Any change to it, or to these numbers, must raise REVISION.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from xxhash import xxh3_64_intdigest

from beam_tfrec.images.picture import Array

REVISION = 1
WINDOW_BYTES = 256 << 20
WINDOW_RECORDS = 1 << 17
SMALL_BYTES = 16 << 20
"""A split up to this size is quick to read whole, and is shuffled record by record."""
_STREAMS = (192, 64, 32, 16, 8, 4, 2, 1)
"""The possible numbers of streams. The first is a multiple of most usual numbers of workers."""
MOST_COMPRESSED_STREAMS = 64
_WINDOWS_IN_A_RUN = 4
_FEWEST_RUNS_IN_A_STREAM = 4


class Stock(NamedTuple):
    """The sizes of one stored split. The records of all stocks are numbered from 0, in order."""

    shard_records: Sequence[int]
    record_bytes: int
    """The mean size of a record, before any compression."""
    is_compressed: bool
    quota: int
    """How many records a shuffled epoch takes: all of them, unless a mix has weights."""


class Order(Protocol):
    """Says which record comes at each position of an epoch."""

    @property
    def window(self) -> int:
        """How many positions each window has. The first window starts at 0."""

    def records_at(self, positions: Array) -> Array:
        """The numbers of the records at these positions, which lie in one window."""


class StoredOrder(NamedTuple):
    """The order of the shards, which an unshuffled pass has."""

    window: int

    def records_at(self, positions: Array) -> Array:
        return positions


class _Runs(NamedTuple):
    """Runs of neighbouring records: the number of the first in each, and its length."""

    firsts: Array
    lengths: Array

    def shuffled(self, *key: object) -> "_Runs":
        places = np.argsort(random_bits(np.arange(len(self.firsts)), *key))
        return _Runs(self.firsts[places], self.lengths[places])

    def stretch(self, begin: int, length: int) -> "_Runs":
        """Returns a stretch of the records in these runs, as if the runs repeated without end."""
        total = int(self.lengths.sum())
        begin %= total
        firsts, lengths = (np.tile(column, -(-(begin + length) // total)) for column in self)
        starts = np.cumsum(lengths) - lengths
        low, high = np.maximum(starts, begin), np.minimum(starts + lengths, begin + length)
        return _Runs((firsts + low - starts)[low < high], (high - low)[low < high])


class ShuffledOrder:
    """The order of one shuffled epoch, as described above."""

    def __init__(self, stocks: Sequence[Stock], seed: int, epoch: int) -> None:
        self._key = seed, epoch
        self._length = length = sum(stock.quota for stock in stocks)
        all_bytes = sum(stock.quota * stock.record_bytes for stock in stocks)
        window = max(1, min(WINDOW_RECORDS, length, WINDOW_BYTES * length // all_bytes))
        # A compressed shard is read from its start, so it is one run unless all fits a window.
        are_whole = [stock.is_compressed and window < length for stock in stocks]
        most_streams = window
        if any(are_whole):
            # Each stream that starts inside a shard inflates the part before it too.
            shards = sum(len(stock.shard_records) for stock in stocks)
            most_streams = min(window, 2 * shards, MOST_COMPRESSED_STREAMS)
        self._streams = streams = next(count for count in _STREAMS if count <= most_streams)
        self._depth = _ceil(_ceil(length, streams), _ceil(length, window))
        self.window = self._depth * streams

        run = min(_WINDOWS_IN_A_RUN * self._depth, length // (_FEWEST_RUNS_IN_A_STREAM * streams))
        run = max(run, 1) if all_bytes > SMALL_BYTES else 1
        taken, first = [], 0
        for number, (stock, is_whole) in enumerate(zip(stocks, are_whole, strict=True)):
            if stock.quota:
                runs = _cut(
                    stock.shard_records, first, max(stock.shard_records) if is_whole else run
                )
                # Each epoch goes on from the last, so that a small quota leaves no record unseen.
                cycle = runs.shuffled(seed, "cycle", number)
                taken.append(cycle.stretch(epoch * stock.quota, stock.quota))
            first += sum(stock.shard_records)
        line = _Runs(*map(np.concatenate, zip(*taken, strict=True))).shuffled(*self._key, "runs")
        # Without this turn, equal shards would be cut at the same places in every epoch.
        turn = int(random_bits(np.zeros(1), *self._key, "turn")[0]) % length
        self._firsts, lengths = line.stretch(turn, length)
        self._starts = np.cumsum(lengths) - lengths

    def records_at(self, positions: Array) -> Array:
        number = int(positions[0]) // self.window
        places = self._places_in(number)[positions - number * self.window]
        runs = np.searchsorted(self._starts, places, "right") - 1
        return np.asarray(self._firsts[runs] + places - self._starts[runs])

    def _places_in(self, window: int) -> Array:
        """Returns the place in the line of runs of each position in a window."""
        shortest, longer_streams = divmod(self._length, self._streams)
        streams = np.arange(self._streams)
        depths = np.arange(window * self._depth, (window + 1) * self._depth)[:, np.newaxis]
        places = streams * shortest + np.minimum(streams, longer_streams) + depths
        ranks = random_bits(places, *self._key, "window")
        ranks[depths * self._streams + streams >= self._length] = np.iinfo(np.uint64).max
        return np.take_along_axis(places, np.argsort(ranks, axis=0), axis=0).ravel()


def random_bits(numbers: Array, *key: object) -> Array:
    """Returns 64 random bits for each number, by SplitMix64.

    NumPy's own generators may change from release to release.
    """
    offset = np.uint64(xxh3_64_intdigest(" ".join(map(str, key)).encode()))
    bits = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + offset
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> np.uint64(31)))


def _cut(shard_records: Sequence[int], first: int, run: int) -> _Runs:
    bounds = first + np.cumsum([0, *shard_records])
    firsts = np.concatenate(
        [np.arange(start, stop, run) for start, stop in itertools.pairwise(bounds)]
    )
    return _Runs(firsts, np.diff(firsts, append=bounds[-1]))


def _ceil(number: int, divisor: int) -> int:
    return -(-number // divisor)
