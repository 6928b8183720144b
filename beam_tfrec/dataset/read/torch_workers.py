"""How the trainer's process tells a DataLoader's workers where their pass begins.

The workers decide nothing, so they cannot disagree, however late one of them starts.
"""

import os
import shutil
import tempfile
import uuid
import weakref
from dataclasses import dataclass

import torch

from beam_tfrec.dataset.read.cache import Cache
from beam_tfrec.dataset.read.order import WINDOW_BYTES
from beam_tfrec.dataset.read.passes import Place
from beam_tfrec.dataset.read.torch_internals import LoaderWatch

_SPOOL_BYTES = 4 * WINDOW_BYTES


class Notice:
    """A few numbers in shared memory, for one dataset and the workers of one DataLoader."""

    def __init__(self) -> None:
        self._numbers = torch.zeros(5, dtype=torch.int64, device="cpu").share_memory_()

    def post(self, place: Place) -> None:
        """Announces a pass. The trainer's process calls this before the pass begins."""
        self._numbers.numpy()[:] = (self.number + 1, *place, -1, -1)

    def confirm(self, place: Place) -> None:
        """Says where the pass did begin, which torchdata's saved state may have changed.

        The first worker calls this.
        """
        self._numbers.numpy()[3:] = place

    @property
    def number(self) -> int:
        """Counts the passes that were posted."""
        return int(self._numbers[0])

    @property
    def posted(self) -> Place:
        return Place(*self._numbers[1:3].tolist())

    @property
    def confirmed(self) -> Place | None:
        place = Place(*self._numbers[3:].tolist())
        return place if min(place) >= 0 else None


@dataclass
class WorkersPass:
    """A pass of a DataLoader's workers, as the trainer's process sees it."""

    watch: LoaderWatch
    notice: Notice
    length: int | None

    @property
    def place(self) -> Place:
        return self.notice.confirmed or self.notice.posted

    @property
    def taken(self) -> int:
        return self.watch.taken

    @property
    def has_ended(self) -> bool:
        return self.watch.has_ended

    @property
    def is_closed(self) -> bool:
        return self.watch.is_shut_down


class Spool:
    """A cache for workers that need records from the same runs, and would each download them.

    Its folder is made on first use, and is deleted with the object that the workers are copies of.
    """

    def __init__(self) -> None:
        self._folder = os.path.join(tempfile.gettempdir(), f"beam-tfrec-{uuid.uuid4().hex}")
        weakref.finalize(self, _remove, self._folder, os.getpid())

    def cache(self) -> Cache:
        os.makedirs(self._folder, 0o700, exist_ok=True)
        return Cache(self._folder, _SPOOL_BYTES)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
