"""Where each pass over a loader begins. This is kept in the trainer's own process.

Each pass is the next epoch, also after one that was left early, as by a limit on an epoch's steps.
The exception is a look at the first batch, which a person or a library takes to learn the shapes.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

MOST_LOOKS = 4
"""In a row. Without a bound, `next(iter(loader))` in a loop would give one batch for ever."""


class Place(NamedTuple):
    epoch: int
    start: int
    """How many of its records all ranks together have used."""


class Pass(Protocol):
    @property
    def place(self) -> Place:
        """Where it began."""

    @property
    def length(self) -> int | None:
        """Its batches. None if the trainer is handed other things than the loader's batches."""

    @property
    def taken(self) -> int:
        """How many the trainer has been handed."""

    @property
    def has_ended(self) -> bool:
        """Whether the trainer has been told that there are no more."""


@dataclass
class CountedPass:
    """A pass whose batches are counted by the code that hands them out."""

    place: Place
    length: int
    taken: int = 0
    has_ended: bool = False


class Passes:
    def __init__(self, first: Place, batches_in_a_look: int = 1) -> None:
        self.batches_in_a_look = batches_in_a_look
        """More than one where something reads ahead of the trainer."""
        self.go_to(first)

    def go_to(self, place: Place) -> None:
        self._first, self._looks = place, 0
        self.latest: Pass | None = None
        """None until a pass has begun at the place that was set."""

    @property
    def upcoming(self) -> Place:
        """Where the next pass will begin."""
        if self.latest is None:
            return self._first
        if self._was_a_look():
            return self.latest.place
        return Place(self.latest.place.epoch + 1, 0)

    def begin(self, new_pass: Pass) -> None:
        if self.latest is not None and self.latest.taken and self._is_short(self.latest):
            self._looks += 1
        elif self.latest is not None and self.latest.taken:
            self._looks = 0
        self.latest = new_pass

    def _was_a_look(self) -> bool:
        assert self.latest is not None
        # An iterator that was never used is no pass at all.
        is_forgiven = self._looks < MOST_LOOKS or not self.latest.taken
        return is_forgiven and self._is_short(self.latest)

    def _is_short(self, begun: Pass) -> bool:
        # A trainer that knows the length may never ask for a batch past the last.
        is_whole = begun.has_ended or (begun.length is not None and begun.taken >= begun.length)
        return not is_whole and begun.taken <= self.batches_in_a_look
