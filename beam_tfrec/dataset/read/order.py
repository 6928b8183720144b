"""The order of an epoch: well mixed, yet read in long runs and in bounded memory.

The shards are cut into runs, which are shuffled and laid end to end. That line is cut into equal
lanes, and the epoch takes one record from each lane in turn. A window is the next stretch of every
lane, and each stretch is shuffled within itself. So a reader holds one window, and a worker, who
takes every nth record, has lanes of its own whenever n divides their number.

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
"""So little is quick to read whole, and is shuffled record by record."""
_LANES = (192, 64, 32, 16, 8, 4, 2, 1)
"""The first is a multiple of most usual numbers of workers."""
MOST_COMPRESSED_LANES = 64
_WINDOWS_IN_A_RUN = 4
_FEWEST_RUNS_IN_A_LANE = 4


class Stock(NamedTuple):
    """The records of one split. Those of all stocks are numbered from 0, in the stored order."""

    shard_records: Sequence[int]
    record_bytes: int
    """On average, before any compression."""
    is_compressed: bool
    quota: int
    """How many of them a shuffled epoch takes, which only weights make differ from all."""


class Order(Protocol):
    @property
    def window(self) -> int:
        """Each window has so many positions, and the first starts at 0."""

    def records_at(self, positions: Array) -> Array:
        """The numbers of the records at these positions, which lie in one window."""


class StoredOrder(NamedTuple):
    window: int

    def records_at(self, positions: Array) -> Array:
        return positions


class _Runs(NamedTuple):
    firsts: Array
    lengths: Array

    def shuffled(self, *key: object) -> "_Runs":
        places = np.argsort(random_bits(np.arange(len(self.firsts)), *key))
        return _Runs(self.firsts[places], self.lengths[places])

    def stretch(self, begin: int, length: int) -> "_Runs":
        """Of the records in these runs, repeated without end."""
        total = int(self.lengths.sum())
        begin %= total
        firsts, lengths = (np.tile(it, -(-(begin + length) // total)) for it in self)
        starts = np.cumsum(lengths) - lengths
        low, high = np.maximum(starts, begin), np.minimum(starts + lengths, begin + length)
        return _Runs((firsts + low - starts)[low < high], (high - low)[low < high])


class ShuffledOrder:
    def __init__(self, stocks: Sequence[Stock], seed: int, epoch: int) -> None:
        self._key = seed, epoch
        self._length = length = sum(stock.quota for stock in stocks)
        all_bytes = sum(stock.quota * stock.record_bytes for stock in stocks)
        window = max(1, min(WINDOW_RECORDS, length, WINDOW_BYTES * length // all_bytes))
        # A compressed shard is read from its start, so it is one run unless all fits a window.
        are_whole = [stock.is_compressed and window < length for stock in stocks]
        most_lanes = window
        if any(are_whole):
            # Each lane that starts inside a shard inflates the part before it too.
            shards = sum(len(stock.shard_records) for stock in stocks)
            most_lanes = min(window, 2 * shards, MOST_COMPRESSED_LANES)
        self._lanes = lanes = next(it for it in _LANES if it <= most_lanes)
        self._depth = _ceil(_ceil(length, lanes), _ceil(length, window))
        self.window = self._depth * lanes

        run = min(_WINDOWS_IN_A_RUN * self._depth, length // (_FEWEST_RUNS_IN_A_LANE * lanes))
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
        # Or equal shards would be cut into lanes at the same places in every epoch.
        turn = int(random_bits(np.zeros(1), *self._key, "turn")[0]) % length
        self._firsts, lengths = line.stretch(turn, length)
        self._starts = np.cumsum(lengths) - lengths

    def records_at(self, positions: Array) -> Array:
        number = int(positions[0]) // self.window
        places = self._places_in(number)[positions - number * self.window]
        runs = np.searchsorted(self._starts, places, "right") - 1
        return np.asarray(self._firsts[runs] + places - self._starts[runs])

    def _places_in(self, window: int) -> Array:
        """For each position in a window, a place in the line of runs."""
        shortest, longer_lanes = divmod(self._length, self._lanes)
        lanes = np.arange(self._lanes)
        depths = np.arange(window * self._depth, (window + 1) * self._depth)[:, np.newaxis]
        places = lanes * shortest + np.minimum(lanes, longer_lanes) + depths
        ranks = random_bits(places, *self._key, "window")
        ranks[depths * self._lanes + lanes >= self._length] = np.iinfo(np.uint64).max
        return np.take_along_axis(places, np.argsort(ranks, axis=0), axis=0).ravel()


def random_bits(numbers: Array, *key: object) -> Array:
    """64 for each number, by SplitMix64. NumPy's generators may change from release to release."""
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
