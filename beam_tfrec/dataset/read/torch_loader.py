"""The iterable dataset behind `Split.to_torch`: whose batches are whose, and how far they got."""

import gc
import itertools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from multiprocessing.context import get_spawning_popen
from typing import Any

import torch.distributed
from torch.utils.data import IterableDataset, get_worker_info

from beam_tfrec.dataset.read.batching import Batching
from beam_tfrec.dataset.read.cache import Cache
from beam_tfrec.dataset.read.feed import Feed, Share, Turns, whole_number
from beam_tfrec.dataset.read.order import WINDOW_BYTES
from beam_tfrec.dataset.read.torch_batches import Batch, Batcher
from beam_tfrec.dataset.read.torch_internals import LoaderWatch, loader_name, starting_loader
from beam_tfrec.dataset.read.torch_passes import Passes, Place
from beam_tfrec.errors import UsageError
from beam_tfrec.parallel import map_ahead

_MOST_THREADS = 4
_SPOOL_BYTES = 4 * WINDOW_BYTES
_NO_LOADER = ""


@dataclass
class _Progress:
    """Of a pass in this process."""

    place: Place
    turns: Turns
    batches: int = 0
    has_ended: bool = False


class TorchBatches(IterableDataset[Batch]):
    """One rank's batches. Iterate over it, or over `DataLoader(it, batch_size=None, ...)`.

    Each pass is the next epoch. The batches are the same for any number of a DataLoader's workers.
    """

    def __init__(self, feed: Feed, batching: Batching, first: Share, is_rank_given: bool) -> None:
        feed.count(first)
        self._feed, self._batching = feed, batching
        self._size = batching.size or 1
        self._given_rank = (first.worker, first.workers) if is_rank_given else None
        self._group_rank: tuple[int, int] | None = None
        self._passes = Passes(Place(first.epoch, first.start))
        self._progress: _Progress | None = None
        self._watch: LoaderWatch | None = None
        self._restored: _Progress | None = None
        if batching.pairs and len(feed.corpus):
            # A wrong target should fail here, and not in a worker.
            Batcher(feed.corpus, batching)([feed.first_record()])

    def __getstate__(self) -> dict[str, Any]:
        _notice_loader()
        rank, _ = self._rank()
        members = vars(self) | {"_watch": None, "_progress": None}
        if get_spawning_popen() is None:
            # Any other copy counts its own passes.
            members["_passes"] = self._passes.read(rank).upcoming
        return members

    def __setstate__(self, members: dict[str, Any]) -> None:
        self.__dict__.update(members)
        if isinstance(first := members["_passes"], Place):
            self._passes = Passes(first)

    def __len__(self) -> int:
        """The batches of a whole epoch."""
        count = self._feed.count(Share(0, 0, *self._rank()))
        return count // self._size if self._batching.drop_remainder else -(-count // self._size)

    def __iter__(self) -> Iterator[Batch]:
        if get_worker_info() and not gc.get_freeze_count():
            # One collection of all that a worker inherits takes a second, and copies its pages.
            gc.freeze()
        # A worker may be asked for its state at once. Elsewhere, an unused iterator is no pass.
        return self._batches(self._begin() if get_worker_info() else None)

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or else the next."""
        state, (_, has_ended) = self._passes.read(self._rank()[0]), self._handed_out()
        return state.latest.place.epoch if state.latest and not has_ended else state.upcoming.epoch

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass this epoch. A place that was loaded inside it is kept."""
        rank, epoch = self._rank()[0], whole_number("epoch", epoch)
        upcoming = self._passes.read(rank).upcoming
        self._passes.go_to(rank, upcoming if upcoming.epoch == epoch else Place(epoch, 0))

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was handed out.

        Ranks that have taken equal steps have the same, and any number of ranks can go on from it.
        """
        state, order = self._passes.read(self._rank()[0]), self._feed.fingerprint()
        if get_worker_info():
            return self._state_of_worker() | {"order": order}
        place, (batches, has_ended) = state.upcoming, self._handed_out()
        if state.latest and not has_ended:
            if batches is None:
                raise UsageError(
                    "state_dict cannot tell how many batches this DataLoader has handed out. Give "
                    "it the result of to_torch itself, with batch_size=None and in order. Or count "
                    "the records of all ranks, and resume with to_torch(epoch=..., start=...)."
                )
            place = self._after(state.latest.place, batches)
        return {"epoch": place.epoch, "start": place.start, "order": order}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from there."""
        if not isinstance(state, Mapping) or not state.keys() >= {"epoch", "start", "order"}:
            raise UsageError("load_state_dict takes what state_dict gave: epoch, start and order.")
        if state["order"] != self._feed.fingerprint():
            raise UsageError(
                f"This state is of another order than that of {self._feed.corpus.name}: the "
                "version, the splits, their weights, shuffle, seed or supervised has changed. Open "
                "the version that the run began with, as in open_dataset('out/v000001'), or begin "
                f"a new epoch with set_epoch({state['epoch'] + 1})."
            )
        self._feed.count(share := Share(state["epoch"], state["start"]))
        if get_worker_info():
            self._load_in_worker(Place(share.epoch, share.start), state)
        else:
            self._passes.go_to(self._rank()[0], Place(share.epoch, share.start))

    def _rank(self) -> tuple[int, int]:
        # Kept, for a spawned worker and for a checkpoint that is saved after the group has ended.
        self._group_rank = _rank_in_group() or self._group_rank
        found = self._given_rank or self._group_rank
        return found or (int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

    def _begin(self) -> _Progress:
        info = get_worker_info()
        process, processes = (info.id, info.num_workers) if info else (0, 1)
        loader = loader_name(info.seed - info.id, processes) if info else _NO_LOADER
        place = self._passes.join(self._rank()[0], loader, process)
        turns = Turns(self._size, process, processes, self._batching.drop_remainder)
        self._progress, self._restored = self._restored or _Progress(place, turns), None
        return self._progress

    def _batches(self, begun: _Progress | None) -> Iterator[Batch]:
        progress = begun or self._begin()
        feed, turns = self._feed, progress.turns
        if turns.processes > 1 and any(it.is_remote and not it.cache for it in feed.corpus.shards):
            # The processes need records from the same runs, and would each download them.
            spool = Cache(self._passes.folder, _SPOOL_BYTES)
            feed = Feed(feed.corpus.with_cache(spool), feed.shuffle, feed.seed, feed.left_out)
        place = self._after(progress.place, progress.batches * turns.processes)
        records = feed.records(Share(place.epoch, place.start, *self._rank()), turns)
        groups = iter(lambda: list(itertools.islice(records, self._size)), [])
        # Decoders let go of the interpreter's lock, so threads can stand in for workers.
        is_alone = self._batching.size and not get_worker_info()
        threads = min(_MOST_THREADS, os.cpu_count() or 1) if is_alone else 1
        for batch in map_ahead(Batcher(feed.corpus, self._batching), groups, threads):
            progress.batches += 1
            yield batch
        progress.has_ended = True

    def _after(self, place: Place, batches: int) -> Place:
        used = place.start + batches * self._size * self._rank()[1]
        return Place(place.epoch, min(used, len(self._feed)))

    def _handed_out(self) -> tuple[int | None, bool]:
        """The batches of the latest pass, if that is known, and whether it has ended."""
        latest = self._passes.read(self._rank()[0]).latest
        if latest and latest.loader == _NO_LOADER and self._progress:
            return self._progress.batches, self._progress.has_ended
        if latest and self._watch and latest.loader == self._watch.name:
            return self._watch.batches, self._watch.has_ended
        return None, False

    def _follow(self, watch: LoaderWatch) -> None:
        """Before the first of a DataLoader's workers starts."""
        if watch != self._watch:
            self._watch, rank = watch, self._rank()[0]
            self._passes.go_to(rank, self._passes.read(rank).upcoming)

    def _state_of_worker(self) -> dict[str, Any]:
        """torchdata's StatefulDataLoader asks each of its workers, and restores each."""
        assert self._progress
        place, stride = self._progress.place, self._size * self._rank()[1]
        batches = self._progress.batches
        return {"epoch": place.epoch, "start": place.start, "batches": batches, "stride": stride}

    def _load_in_worker(self, place: Place, state: Mapping[str, Any]) -> None:
        info, (rank, ranks) = get_worker_info(), self._rank()
        assert info
        if state.get("stride") != self._size * ranks:
            raise UsageError(
                "The state of a DataLoader's workers serves only the same ranks and batch size. "
                "Save and load the state_dict of to_torch's own result, which serves any."
            )
        turns = Turns(self._size, info.id, info.num_workers, self._batching.drop_remainder)
        self._restored = _Progress(place, turns, state["batches"])
        self._passes.restore(rank, loader_name(info.seed - info.id, info.num_workers), place)


def _rank_in_group() -> tuple[int, int] | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None


def _notice_loader() -> None:
    if (watch := starting_loader()) and isinstance(watch.dataset, TorchBatches):
        watch.dataset._follow(watch)


os.register_at_fork(before=_notice_loader)
