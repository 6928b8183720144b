"""The iterable dataset behind `Split.to_torch`: whose batches are whose, and how far they got."""

import collections
import gc
import itertools
import os
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import torch.distributed
from torch.utils.data import IterableDataset, get_worker_info

from beam_tfrec.dataset.read.batching import Batching
from beam_tfrec.dataset.read.feed import Feed, ProcessTurns, Share, whole_number
from beam_tfrec.dataset.read.passes import CountedPass, EpochPosition, Pass, Passes
from beam_tfrec.dataset.read.torch_accelerate import DIVIDED_TWICE, Prepared
from beam_tfrec.dataset.read.torch_batches import Batch, Batcher
from beam_tfrec.dataset.read.torch_internals import (
    LoaderWatch,
    starting_batch_size,
    starting_loader,
)
from beam_tfrec.dataset.read.torch_workers import PassNotice, Spool, WorkersPass
from beam_tfrec.errors import UsageError
from beam_tfrec.parallel import map_ahead

_MOST_THREADS = 4
_MOST_UNCONFIRMED = 8
_LIVING = weakref.WeakSet["TorchBatches"]()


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
        self._spool = Spool()
        self._notice: PassNotice | None = None
        """For the workers of the DataLoader that was started last."""
        self._is_divided_twice = False
        self._start_at(EpochPosition(first.epoch, first.start))
        if batching.pairs and not batching.transform and len(feed.corpus):
            # A wrong target should fail here, and not in a worker.
            Batcher(feed.corpus, batching)([feed.first_record()])

    def _start_at(self, place: EpochPosition) -> None:
        """Sets all that a copy does not take from its original."""
        self._passes = Passes(place)
        self._is_loaded = False
        """Whether the place is that of `load_state_dict`."""
        self._unconfirmed = collections.deque[WorkersPass](maxlen=_MOST_UNCONFIRMED)
        """Passes of loaders over other datasets, which may or may not wrap this one."""
        self._prepared: Prepared | None = None
        self._in_worker: CountedPass | None = None
        """This worker's pass. It counts only its own batches."""
        self._notice_number = 0
        """Of the notice that this worker read last. 0 if the pass has yet to begin."""
        _LIVING.add(self)

    def __getstate__(self) -> dict[str, Any]:
        is_for_workers = _follow_starting_loader()
        self._rank()
        kept = ("_feed", "_batching", "_size", "_given_rank", "_group_rank")
        members = {name: getattr(self, name) for name in kept} | {"place": self._upcoming()}
        if is_for_workers:
            members |= {"_notice": self._notice, "_spool": self._spool}
        return members | {"_is_divided_twice": is_for_workers and self._is_divided_twice}

    def __setstate__(self, members: dict[str, Any]) -> None:
        self._start_at(members.pop("place"))
        self.__dict__.update({"_notice": None, "_spool": Spool()} | members)

    def __len__(self) -> int:
        """The batches of a whole epoch."""
        return self._length(EpochPosition(0, 0), *self._rank())

    def __iter__(self) -> Iterator[Batch]:
        if (worker := get_worker_info()) is None:
            return self._pass_in_this_process(starting_batch_size())
        if not gc.get_freeze_count():
            # One collection of all that a worker inherits takes a second, and copies its pages.
            gc.freeze()
        # Not lazily, since torchdata asks a worker for its state at once.
        own = self._begin_in_worker(is_wrapped=worker.dataset is not self, is_first=not worker.id)
        return self._batches(own, worker.id, worker.num_workers)

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or else the next."""
        begun = self._followed()
        return begun.place.epoch if begun and not begun.has_ended else self._upcoming().epoch

    @property
    def sampler(self) -> "TorchBatches":
        """Lightning tells a loader the epoch by `loader.sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass this epoch. A place that was loaded inside it is kept."""
        epoch = whole_number("epoch", epoch)
        if get_worker_info():
            posted = self._posted()
            self._send_worker_to(posted if posted.epoch == epoch else EpochPosition(epoch, 0), 0)
            return
        self._meet_accelerate()
        if self._prepared and self._is_divided_twice:
            self._prepared.end()
            raise UsageError(DIVIDED_TWICE)
        if self._prepared and epoch == self._prepared.epoch:
            # Accelerate's count starts at 0 again in a resumed run. Ours goes on by itself.
            return
        latest, upcoming = self._latest(), self._passes.upcoming
        if latest and not latest.taken and upcoming.epoch == latest.place.epoch == epoch:
            # A DataLoader's workers begin at `iter`, so this pass may be the one that is meant.
            return
        self._go_to(
            upcoming if upcoming.epoch == epoch else EpochPosition(epoch, 0), is_loaded=False
        )

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was handed out.

        Ranks that have taken equal steps have the same, and any number of ranks can go on from it.
        """
        order = self._feed.fingerprint()
        if get_worker_info():
            # torchdata's StatefulDataLoader asks each of its workers, and restores each.
            own = self._in_worker or CountedPass(self._posted(), 0)
            stride = self._size * self._rank()[1]
            return own.place._asdict() | {"batches": own.taken, "stride": stride, "order": order}
        return self._place_reached()._asdict() | {"order": order}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from there."""
        if not isinstance(state, Mapping) or not state.keys() >= {"epoch", "start", "order"}:
            raise UsageError(
                "load_state_dict needs the dict that state_dict returned, with the keys epoch, "
                "start and order."
            )
        if state["order"] != self._feed.fingerprint():
            raise UsageError(
                "This state was saved for a different order of records than "
                f"{self._feed.corpus.name} has now: the version, the splits, their weights, "
                "shuffle, seed or supervised has changed. Open the version that the run began "
                "with, as in open_dataset('out/v000001'), or begin a new epoch with "
                f"set_epoch({state['epoch'] + 1})."
            )
        self._feed.count(share := Share(state["epoch"], state["start"]))
        place = EpochPosition(share.epoch, share.start)
        if not get_worker_info():
            self._go_to(place, is_loaded=True)
        elif state.get("stride") == self._size * self._rank()[1]:
            self._send_worker_to(place, state["batches"])
        else:
            raise UsageError(
                "The state of a DataLoader's workers works only with the same number of ranks and "
                "the same batch size. To change either, save and load the state_dict of the "
                "object that to_torch returns."
            )

    def _rank(self) -> tuple[int, int]:
        # Kept, for a spawned worker and for a checkpoint that is saved after the group has ended.
        self._group_rank = _rank_in_group() or self._group_rank
        found = self._given_rank or self._group_rank
        return found or (int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

    def _length(self, place: EpochPosition, rank: int, ranks: int) -> int:
        return self._batching.count(self._feed.count(Share(*place, rank, ranks)))

    def _after(self, place: EpochPosition, batches: int) -> EpochPosition:
        used = place.start + batches * self._size * self._rank()[1]
        return EpochPosition(place.epoch, min(used, len(self._feed)))

    def _batches(self, own: CountedPass, process: int, processes: int) -> Iterator[Batch]:
        """Yields the batches of one of several processes that take turns."""
        feed = self._feed
        if processes > 1 and any(
            shard.is_remote and not shard.cache for shard in feed.corpus.shards
        ):
            corpus = feed.corpus.with_cache(self._spool.cache())
            feed = Feed(corpus, feed.shuffle, feed.seed, feed.left_out)
        share = Share(*self._after(own.place, own.taken * processes), *self._rank())
        turns = ProcessTurns(self._size, process, processes, self._batching.drop_remainder)
        records = feed.records(share, turns)
        groups = iter(lambda: list(itertools.islice(records, self._size)), [])
        # Decoders let go of the interpreter's lock, so threads can stand in for workers. A
        # transform draws on the process's random generators, which threads would share.
        has_threads = self._batching.size and not self._batching.transform and not get_worker_info()
        threads = min(_MOST_THREADS, os.cpu_count() or 1) if has_threads else 1
        for batch in map_ahead(Batcher(feed.corpus, self._batching), groups, threads):
            own.taken += 1
            yield batch
        own.has_ended = True

    # In the trainer's process.

    def _pass_in_this_process(self, batches_in_a_step: int) -> Iterator[Batch]:
        self._meet_accelerate()
        if self._is_divided_twice:
            raise UsageError(DIVIDED_TWICE)
        place = self._upcoming()
        own = CountedPass(place, self._length(place, *self._rank()))
        self._passes.begin(own)
        if not self._prepared:
            self._passes.batches_in_a_look = batches_in_a_step
        try:
            yield from self._batches(own, 0, 1)
        finally:
            own.is_closed = True

    def _follow(self, watch: LoaderWatch) -> None:
        """Begins to follow a DataLoader. It is called before the first worker starts."""
        self._meet_accelerate()
        self._notice = notice = PassNotice()

        def post() -> None:
            place, is_own = self._upcoming(), watch.dataset is self
            length = self._length(place, *self._rank()) if is_own and watch.is_plain else None
            begun = WorkersPass(watch, notice, length)
            if is_own:
                self._passes.begin(begun)
            elif begun not in self._unconfirmed:
                self._unconfirmed.append(begun)
            notice.post(place)

        post()
        watch.before_each_pass(post)

    def _go_to(self, place: EpochPosition, is_loaded: bool) -> None:
        self._unconfirmed.clear()
        self._passes.go_to(place)
        self._is_loaded = is_loaded

    def _latest(self) -> Pass | None:
        for begun in [candidate for candidate in self._unconfirmed if candidate.notice.confirmed]:
            self._unconfirmed.remove(begun)
            self._passes.begin(begun)
        return self._passes.latest

    def _followed(self) -> Pass | None:
        self._latest()
        return self._passes.followed

    def _upcoming(self) -> EpochPosition:
        is_just_loaded = self._latest() is None and self._is_loaded
        place = self._passes.upcoming
        if is_just_loaded and place.start and not self._length(place, 0, self._rank()[1]):
            # Saved after an epoch's last batch. A trainer would take an empty pass for an epoch.
            return EpochPosition(place.epoch + 1, 0)
        return place

    def _place_reached(self) -> EpochPosition:
        if (begun := self._followed()) is None:
            return self._passes.upcoming
        next_epoch = EpochPosition(begun.place.epoch + 1, 0)
        taken = self._prepared.handed_on(begun.taken) if self._prepared else begun.taken
        if taken is None or (begun.has_ended and taken == begun.taken):
            return next_epoch
        if begun.length is None:
            raise UsageError(
                "state_dict cannot tell how many batches this DataLoader has handed out. Give the "
                "DataLoader the object that to_torch returns, with batch_size=None, and keep its "
                "batches in order. Or count the records of all ranks, and resume with "
                "to_torch(epoch=..., start=...)."
            )
        return self._after(begun.place, taken)

    def _meet_accelerate(self) -> None:
        prepared, ranks = Prepared.active(), self._rank()[1]
        self._prepared, self._is_divided_twice = None, False
        if prepared is None:
            return
        if is_own := prepared.dataset is self:
            self._prepared, self._passes.batches_in_a_look = prepared, 2 * prepared.step
        # Another dataset may wrap this one. Whoever gave the rank is taken to know.
        may_be_wrapped = not isinstance(prepared.dataset, TorchBatches) and not self._given_rank
        self._is_divided_twice = (is_own or may_be_wrapped) and min(ranks, prepared.processes) > 1

    # In a DataLoader's worker.

    def _posted(self) -> EpochPosition:
        """Returns where this worker's pass is to begin.

        There is no notice if a wrapper has made this dataset inside the worker.
        """
        return self._notice.posted if self._notice else self._passes.upcoming

    def _send_worker_to(self, place: EpochPosition, taken: int) -> None:
        self._in_worker = CountedPass(place, self._length(place, *self._rank()), taken)
        self._notice_number = 0

    def _begin_in_worker(self, is_wrapped: bool, is_first: bool) -> CountedPass:
        notice, last = self._notice, self._in_worker
        if self._is_divided_twice:
            raise UsageError(DIVIDED_TWICE)
        if notice is None and not is_wrapped:
            raise UsageError(
                f"to_torch cannot follow this loader's workers under PyTorch {torch.__version__}, "
                "so each pass would be the same epoch. Iterate directly over the object that "
                "to_torch returns, which decodes in threads, or upgrade beam_tfrec."
            )
        number = notice.number if notice else 1
        if last is None or self._notice_number:
            place = self._posted()
            if is_wrapped and last and last.has_ended and number == self._notice_number:
                # The wrapper goes through several epochs in one pass of its loader.
                place = EpochPosition(last.place.epoch + 1, 0)
            self._send_worker_to(place, 0)
        assert self._in_worker is not None
        self._notice_number = number
        if notice and is_first:
            notice.confirm(self._in_worker.place)
        return self._in_worker


def _rank_in_group() -> tuple[int, int] | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None


def _follow_starting_loader() -> bool:
    """Whether a DataLoader is starting its workers. If so, each dataset that it may read knows."""
    if (watch := starting_loader()) is None:
        return False
    if not watch.is_followed and isinstance(watch.dataset, IterableDataset):
        # Another kind of dataset may wrap any of ours.
        candidates = [watch.dataset] if isinstance(watch.dataset, TorchBatches) else [*_LIVING]
        for batches in candidates:
            batches._follow(watch)
    return True


os.register_at_fork(before=_follow_starting_loader)
