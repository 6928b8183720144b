"""Memory for a batch. A DataLoader's worker uses the same shared memory again and again.

New shared memory costs a third as much as decoding JPEGs into it. The trainer may keep a batch for
as long as it likes, though. So each use opens the memory anew and locks it, and that open file
travels with the tensor. The kernel frees the lock when the last process has let go of it.
"""

import collections
import fcntl
import math
import mmap
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import get_worker_info

from beam_tfrec.dataset.read.torch_internals import storage_of
from beam_tfrec.images.picture import Array

_LEAST_BYTES = 1 << 20
_MOST_KEPT = 16


class Space(NamedTuple):
    """Two views of the same memory."""

    tensor: torch.Tensor
    array: Array
    """The array is quicker to write to, since its pages are mapped already."""


class _Shared:
    def __init__(self, size: int) -> None:
        self.size = size
        self._file = open(os.memfd_create("batch"), "r+b", 0)  # noqa: SIM115
        self._file.truncate(size)
        self.memory = mmap.mmap(self._file.fileno(), size)

    def __del__(self) -> None:
        with suppress(AttributeError):
            self._file.close()

    def claim(self) -> torch.UntypedStorage | None:
        """Returns the memory, or None while any process has a tensor from the last claim."""
        with open(f"/proc/self/fd/{self._file.fileno()}", "r+b", 0) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return None
            return storage_of(file.fileno(), self.size)


class BatchMemory:
    """Hands out memory for batches, and uses shared memory again once the trainer has let go."""

    def __init__(self) -> None:
        self._kept = collections.deque[_Shared](maxlen=_MOST_KEPT)

    def space(self, shape: Sequence[int], dtype: np.dtype[np.generic]) -> Space:
        size = math.prod(shape) * dtype.itemsize
        if size >= _LEAST_BYTES and get_worker_info():
            # Only Linux has all this. Elsewhere PyTorch copies the batch into shared memory.
            with suppress(AttributeError, OSError):
                shared, storage = self._claim(size)
                tensor = torch.from_numpy(np.empty(0, dtype)).set_(storage).view(shape)
                return Space(tensor, np.ndarray(shape, dtype, shared.memory))
        array = np.empty(shape, dtype)
        return Space(torch.from_numpy(array), array)

    def _claim(self, size: int) -> tuple[_Shared, torch.UntypedStorage | None]:
        for shared in self._kept:
            if shared.size == size and (storage := shared.claim()) is not None:
                return shared, storage
        self._kept.append(shared := _Shared(size))
        return shared, shared.claim()
