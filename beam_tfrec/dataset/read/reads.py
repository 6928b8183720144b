"""Turns the records of each window into a few long reads, which threads carry out."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from beam_tfrec.dataset.read.corpus import Corpus
from beam_tfrec.dataset.read.order import MOST_COMPRESSED_STREAMS
from beam_tfrec.dataset.read.shard import Cursor
from beam_tfrec.images.picture import Array

_MOST_CURSORS = MOST_COMPRESSED_STREAMS * 3 // 2


class _Read(NamedTuple):
    shard: int
    records: Array
    cursor: Cursor | None


class Window(NamedTuple):
    """The records of one window, and the reads that are fetching them."""

    reads: list[Future[list[bytes]]]
    places: list[tuple[int, int]]
    """For each record in turn: which read has it, and where."""
    parts: list[int]
    last_uses: list[bool]
    """For each record, whether this is its last use. A mix may have one twice in a window."""

    def payloads(self) -> Iterator[bytes]:
        results: dict[int, list[bytes]] = {}
        for (read, index), is_last in zip(self.places, self.last_uses, strict=True):
            if read not in results:
                results[read] = self.reads[read].result()
            payload = results[read][index]
            if is_last:
                results[read][index] = b""
            yield payload


class Reads:
    """Plans and starts the reads of one pass, and keeps its cursors in compressed shards."""

    def __init__(self, corpus: Corpus, pool: ThreadPoolExecutor) -> None:
        self._corpus, self._pool = corpus, pool
        self._has_started = False
        self._cursors: list[tuple[int, Cursor]] = []
        """Each cursor with its shard's number, from the least to the most recently used."""

    def lengths(self, numbers: Array) -> Array:
        """Returns the size of each of these records. Shards' listings are fetched side by side."""
        corpus, lengths = self._corpus, np.zeros(len(numbers), np.int64)

        def measure(group: tuple[int, Array]) -> None:
            shard, own = group
            lengths[own] = corpus.shards[shard].lengths(numbers[own] - corpus.starts[shard])

        list(self._pool.map(measure, corpus.by_shard(numbers)))
        return lengths

    def start(self, numbers: Array) -> Window:
        """The reads of the window before must have ended, since cursors go on from there."""
        corpus = self._corpus
        wanted, from_end, inverse = np.unique(numbers[::-1], True, True)
        inverse = inverse[::-1]
        shards = np.searchsorted(corpus.starts, wanted, "right") - 1
        self._cursors = [kept for kept in self._cursors if kept[1].frames][-_MOST_CURSORS:]
        planned: list[_Read] = []
        for shard, own in corpus.by_shard(wanted):
            planned += self._plan(shard, wanted[own] - corpus.starts[shard])
        lengths = [len(read.records) for read in planned]
        read_of = np.repeat(np.arange(len(planned)), lengths)[inverse]
        index_of = inverse - (np.cumsum(lengths) - lengths)[read_of]
        # The first window is read as it is needed, so that the first batch need not wait for all.
        # Later ones have time, and are read straight through each run.
        turns = range(len(planned)) if self._has_started else dict.fromkeys(read_of.tolist())
        self._has_started, reads = True, {}
        for read in turns:
            shard, within, cursor = planned[read]
            reads[read] = self._pool.submit(corpus.shards[shard].read, within, cursor)
        last_uses = np.zeros(len(numbers), bool)
        last_uses[len(numbers) - 1 - from_end] = True
        return Window(
            [reads[read] for read in range(len(planned))],
            list(zip(read_of.tolist(), index_of.tolist(), strict=True)),
            np.take(corpus.part_of_shard, shards[inverse]).tolist(),
            last_uses.tolist(),
        )

    def _plan(self, shard: int, within: Array) -> list[_Read]:
        reader = self._corpus.shards[shard]
        if not reader.is_compressed:
            return [_Read(shard, run, None) for run in np.split(within, reader.cuts(within))]
        # Each record is read by the nearest cursor that has not passed it.
        cursors = [Cursor(), *(cursor for number, cursor in self._cursors if number == shard)]
        cursors.sort(key=lambda cursor: cursor.next_record)
        cuts = np.searchsorted(within, [cursor.next_record for cursor in cursors[1:]])
        used = {
            cursor: own
            for cursor, own in zip(cursors, np.split(within, cuts), strict=True)
            if len(own)
        }
        self._cursors = [kept for kept in self._cursors if kept[1] not in used]
        self._cursors += [(shard, cursor) for cursor in used]
        return [_Read(shard, own, cursor) for cursor, own in used.items()]
