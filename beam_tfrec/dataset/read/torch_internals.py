"""All use of PyTorch's private names.

PyTorch tells a dataset neither that a DataLoader with workers has begun a pass, nor how many
batches it has handed out. The workers run ahead, so only the loader's iterator knows. It starts
them by a fork or by pickling the dataset, and at either moment it can be found on the stack.

Should these names change, a DataLoader with workers refuses, and gives no epoch twice.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.utils.data import dataloader

_NEEDED = {"_dataset", "_auto_collation", "_index_sampler", "_num_yielded", "_worker_result_queue"}


class _Announcing:
    """Stands in for the iterator's sampler, which is asked for a new iterator at each pass."""

    def __init__(self, sampler: Iterable[Any]) -> None:
        self._sampler = sampler
        self.listeners: list[Callable[[], None]] = []

    def __iter__(self) -> Iterator[Any]:
        # The constructor asks too, once the first pass has been announced.
        if starting_loader() is None:
            for listener in self.listeners:
                listener()
        return iter(self._sampler)


class LoaderWatch:
    """Follows the iterator of a DataLoader that has workers."""

    def __init__(self, members: dict[str, Any]) -> None:
        # Not the iterator itself, which must still end its workers when a loop is left.
        self._members = members

    @property
    def dataset(self) -> object:
        return self._members["_dataset"]

    @property
    def is_plain(self) -> bool:
        """Whether it hands out just what its dataset yields, and in that order."""
        return not self._members["_auto_collation"] and bool(self._members.get("_in_order", True))

    @property
    def taken(self) -> int:
        return int(self._members["_num_yielded"])

    @property
    def has_ended(self) -> bool:
        return bool(self._members.get("_rcvd_idx", 0) >= self._members.get("_send_idx", 1) > 0)

    @property
    def is_shut_down(self) -> bool:
        """Never with persistent workers, whose loader keeps the one iterator."""
        return bool(self._members.get("_shutdown"))

    @property
    def is_followed(self) -> bool:
        return isinstance(self._members["_index_sampler"], _Announcing)

    def before_each_pass(self, listener: Callable[[], None]) -> None:
        """For later passes: before persistent workers are told, and before `taken` is 0 again."""
        if not self.is_followed:
            self._members["_index_sampler"] = _Announcing(self._members["_index_sampler"])
        self._members["_index_sampler"].listeners.append(listener)


def _starting_iterator() -> dict[str, Any]:
    """The members of the DataLoader's iterator whose constructor has led to this call, if any."""
    # A forked worker has that constructor on its stack for as long as it lives.
    frame = None if torch.utils.data.get_worker_info() else inspect.currentframe()
    while frame:
        if frame.f_code.co_name == "__init__":
            found = frame.f_locals.get("self")
            if isinstance(found, dataloader._BaseDataLoaderIter):
                members: dict[str, Any] = vars(found)
                return members
        frame = frame.f_back
    return {}


def starting_loader() -> LoaderWatch | None:
    """The DataLoader that is starting its workers, if one is."""
    members = _starting_iterator()
    return LoaderWatch(members) if members.keys() >= _NEEDED else None


def starting_batch_size() -> int:
    """How many of a dataset's items the DataLoader that is starting takes for one of its own."""
    return getattr(_starting_iterator().get("_index_sampler"), "batch_size", 1)


def storage_of(descriptor: int, size: int) -> torch.UntypedStorage:
    """It keeps a copy of the descriptor, and is sent to other processes by that."""
    return torch.UntypedStorage._new_shared_fd_cpu(descriptor, size)
