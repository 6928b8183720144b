"""One worker's share of an epoch, read a window ahead. Every loader uses this."""

import itertools
import operator
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest

from beam_tfrec.dataset.read import order
from beam_tfrec.dataset.read.corpus import Corpus
from beam_tfrec.dataset.read.order import Order, ShuffledOrder, Stock, StoredOrder
from beam_tfrec.dataset.read.reads import Reads
from beam_tfrec.errors import UsageError
from beam_tfrec.images.picture import Array
from beam_tfrec.parallel import FETCH_THREADS

_DISK_THREADS, _FEWEST_REQUESTS = 2, 8
_AHEAD_BYTES, _AHEAD_RECORDS = 16 << 20, 4096
"""A worker's window in the stored order."""
_SLACK, _SLACK_IF_COMPRESSED = 1.25, 2
"""How much more than its share of WINDOW_BYTES a worker's part of a shuffled window may have.

A larger one is read in slices, with shorter reads, and compressed shards are inflated again.
"""


@dataclass(frozen=True)
class Share:
    """One worker's part of an epoch: from `start` on, every `workers`-th record."""

    epoch: int = 0
    start: int = 0
    worker: int = 0
    workers: int = 1

    def __post_init__(self) -> None:
        for name in ("epoch", "start", "worker", "workers"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name)))
        if self.worker >= self.workers:
            raise UsageError(
                f"worker must be from 0 to workers - 1, not {self.worker} of {self.workers}."
            )


class ProcessTurns(NamedTuple):
    """Processes that take turns at one share, a batch each."""

    batch_size: int = 1
    process: int = 0
    processes: int = 1
    drop_remainder: bool = False


class LoadedRecord(NamedTuple):
    """A record that has been read, and is not yet decoded."""

    part: int
    payload: bytes
    draw: tuple[int, int]
    """Two random numbers for the record's crop, which follow from its position in the epoch."""


class Feed:
    """Reads the records of a corpus in an epoch's order, some way ahead of their use."""

    def __init__(
        self, corpus: Corpus, shuffle: bool, seed: int | None, left_out: Array | None = None
    ) -> None:
        """The epochs are of all records but those whose ascending numbers are `left_out`."""
        self.corpus, self.shuffle = corpus, bool(shuffle)
        # Hosts must agree on the order, so there is no such thing as no seed.
        self.seed = 0 if seed is None else whole_number("seed", seed, least=None)
        self.left_out = np.zeros(0, np.int64) if left_out is None else left_out

    def __len__(self) -> int:
        return len(self.corpus) - len(self.left_out)

    def fingerprint(self) -> str:
        """Returns a hash that is equal for feeds in which a checkpoint means the same records."""
        digests = [reader.shard.digest for reader in self.corpus.shards]
        weights = [part.weight for part in self.corpus.parts]
        facts = [order.REVISION, self.shuffle, self.seed, len(self), digests, weights]
        return xxh3_64_hexdigest(repr(facts).encode())

    def count(self, share: Share) -> int:
        """Returns how many records the share has.

        Synchronous training hangs if one host has a batch more than another. So shuffled shares are
        all as long as the longest, and a short one repeats one of the epoch's first records.
        """
        if share.start > len(self):
            raise UsageError(
                "start is the number of records of this epoch that were already used. It must be "
                f"at most {len(self):,}, not {share.start:,}. Give the epoch as epoch=."
            )
        first = share.start + (0 if self.shuffle else share.worker)
        return len(range(first, len(self), share.workers))

    def first_record(self) -> LoadedRecord:
        """Returns the first record of the stored order."""
        payload = self.corpus.shards[0].read(np.zeros(1, np.int64))[0]
        return LoadedRecord(self.corpus.part_of_shard[0], payload, (0, 0))

    def records(self, share: Share, turns: ProcessTurns = ProcessTurns()) -> Iterator[LoadedRecord]:  # noqa: B008
        is_remote = any(reader.is_remote for reader in self.corpus.shards)
        # Processes that take turns share their downloads.
        requests = max(FETCH_THREADS // turns.processes, _FEWEST_REQUESTS)
        pool = ThreadPoolExecutor(requests if is_remote else _DISK_THREADS)
        reads = Reads(self.corpus, pool)
        most_bytes = self._window_bytes(share.workers * turns.processes)
        windows = (
            (reads.start(numbers[span]), self._draws(share.epoch, positions[span]))
            for positions, numbers in self._windows(share, turns)
            for span in _slices(reads.lengths(numbers), most_bytes)
        )
        try:
            coming = next(windows, None)
            while coming:
                window, draws = coming
                loaded = map(LoadedRecord, window.parts, window.payloads(), draws)
                # Half a window on, half of its memory is free, and there is still time to read.
                yield from itertools.islice(loaded, len(draws) // 2)
                wait(window.reads)
                coming = next(windows, None)
                yield from loaded
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _window_bytes(self, readers: int) -> int:
        """Returns the most bytes to read ahead.

        Windows are planned by the mean size of a record. This bound is for records far larger than
        that.
        """
        if not self.shuffle:
            return _AHEAD_BYTES
        is_compressed = any(shard.is_compressed for shard in self.corpus.shards)
        slack = _SLACK_IF_COMPRESSED if is_compressed else _SLACK
        return max(int(slack * order.WINDOW_BYTES / readers), _AHEAD_BYTES)

    def _windows(self, share: Share, turns: ProcessTurns) -> Iterator[tuple[Array, Array]]:
        """Yields the share's positions in each window, and the numbers of the records there."""
        count, length = self.count(share), len(self)
        if turns.drop_remainder:
            count -= count % turns.batch_size
        if not count:
            return
        epoch = self._order(share, turns)
        first, step = share.start + share.worker, 0
        # How many of the records that are kept come before each that is left out.
        kept_before = self.left_out - np.arange(len(self.left_out))
        while step < count:
            position = first + step * share.workers
            end = min(length, (position // epoch.window + 1) * epoch.window)
            in_window = max(1, len(range(position, end, share.workers)))
            steps = np.arange(step, step := min(count, step + in_window))
            own = steps[steps // turns.batch_size % turns.processes == turns.process]
            if len(own):
                positions = first + own * share.workers
                numbers = epoch.records_at(positions % length)
                yield positions, numbers + np.searchsorted(kept_before, numbers, "right")

    def _order(self, share: Share, turns: ProcessTurns) -> Order:
        if self.shuffle:
            return ShuffledOrder(self._stocks, self.seed, share.epoch)
        own = min(_AHEAD_RECORDS, _AHEAD_BYTES // max(stock.record_bytes for stock in self._stocks))
        return StoredOrder(max(own, 1) * share.workers * turns.processes)

    @cached_property
    def _stocks(self) -> list[Stock]:
        corpus = self.corpus
        kept = np.diff(corpus.starts - np.searchsorted(self.left_out, corpus.starts))
        stocks: list[Stock] = []
        weight_so_far = 0.0
        for number, part in enumerate(corpus.parts):
            counts = kept[np.equal(corpus.part_of_shard, number)].tolist()
            quota = sum(counts)
            if part.weight and self.shuffle:
                if not quota:
                    raise UsageError(f"{part} has no record with a label. Take it out of the mix.")
                weight_so_far += part.weight
                quota = round(weight_so_far * len(self)) - sum(stock.quota for stock in stocks)
            is_compressed = part.version.metadata.compression != "none"
            stocks.append(Stock(counts, self._record_bytes(number), is_compressed, quota))
        return stocks

    def _record_bytes(self, part: int) -> int:
        if not (shards := self.corpus.shards_of(part)):
            return 1
        size = sum(reader.shard.size for reader in shards)
        if shards[0].is_compressed:
            # Only row tables have the size before compression. One stands for all.
            largest = max(shards, key=lambda reader: reader.shard.size)
            size = size * int(largest.listing.offsets[-1]) // largest.shard.size
        return max(1, size // sum(reader.shard.records for reader in shards))

    def _draws(self, epoch: int, positions: Array) -> list[tuple[int, int]]:
        bits = order.random_bits(positions, self.seed, epoch, "crop")
        down, across = bits >> np.uint64(33), bits & np.uint64(0x7FFFFFFF)
        return list(zip(down.tolist(), across.tolist(), strict=True))


def _slices(lengths: Array, most_bytes: int) -> Iterator[slice]:
    """Yields slices of records that have at most `most_bytes`, or else a single record."""
    ends, first = np.cumsum(lengths), 0
    while first < len(lengths):
        limit = ends[first] - lengths[first] + most_bytes
        stop = max(int(np.searchsorted(ends, limit, "right")), first + 1)
        yield slice(first, stop)
        first = stop


def whole_number(name: str, value: object, least: int | None = 0) -> int:
    try:
        number = operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        number = None
    if number is None or (least is not None and number < least):
        bound = "" if least is None else f" from {least}"
        raise UsageError(f"{name} must be a whole number{bound}, not {value!r}.")
    return number
