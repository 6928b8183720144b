"""All use of PyTorch's private names. Should they change, speed is lost or `state_dict` refuses.

A DataLoader's workers run ahead, so only its iterator knows how many batches it has handed out, and
that has no public way to say. It starts its workers by a fork or by pickling the dataset, and at
either moment it can be found on the stack.
"""

import inspect
from typing import Any

import torch
from torch.utils.data import IterableDataset

_NEEDED = {"_dataset", "_auto_collation", "_base_seed", "_num_workers", "_num_yielded"}


class LoaderWatch:
    def __init__(self, members: dict[str, Any]) -> None:
        # Not the iterator itself, which must still end its workers when a loop is left.
        self._members = members

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LoaderWatch) and other._members is self._members

    @property
    def dataset(self) -> IterableDataset[Any]:
        dataset: IterableDataset[Any] = self._members["_dataset"]
        return dataset

    @property
    def name(self) -> str:
        return loader_name(self._members["_base_seed"], self._members["_num_workers"])

    @property
    def batches(self) -> int | None:
        """None if they were not the dataset's own, in its own order."""
        members = self._members
        is_plain = not members["_auto_collation"] and members.get("_in_order", True)
        return int(members["_num_yielded"]) if is_plain else None

    @property
    def has_ended(self) -> bool:
        return bool(self._members.get("_rcvd_idx", 0) >= self._members.get("_send_idx", 1))


def loader_name(base_seed: int, processes: int) -> str:
    return f"{base_seed}/{processes}"


def starting_loader() -> LoaderWatch | None:
    """The DataLoader's iterator whose constructor has led to this call, if one has."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_code.co_qualname == "_MultiProcessingDataLoaderIter.__init__":
            members = vars(frame.f_locals["self"])
            return LoaderWatch(members) if members.keys() >= _NEEDED else None
        frame = frame.f_back
    return None


def storage_of(descriptor: int, size: int) -> torch.UntypedStorage:
    """It keeps a copy of the descriptor, and is sent to other processes by that."""
    return torch.UntypedStorage._new_shared_fd_cpu(descriptor, size)
