"""Where each pass over a loader begins. This is kept in the trainer's own process.

Each pass is the next epoch, also after one that was left early, as by a limit on an epoch's steps.
The exception is a look at the first batch, which a person or a library takes to learn the shapes.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

MOST_LOOKS = 4
"""In a row. Without a bound, `next(iter(loader))` in a loop would give one batch for ever."""


class Place(NamedTuple):
    """A position in the order of the epochs, as a checkpoint saves it."""

    epoch: int
    start: int
    """How many of the epoch's records all ranks together have used."""


class Pass(Protocol):
    """One iteration over a loader."""

    @property
    def place(self) -> Place:
        """Where the pass began."""

    @property
    def length(self) -> int | None:
        """How many batches it has. None if the trainer is handed other things than those."""

    @property
    def taken(self) -> int:
        """How many batches the trainer has been handed."""

    @property
    def has_ended(self) -> bool:
        """Whether the trainer has been told that there are no more."""

    @property
    def is_closed(self) -> bool:
        """Whether it is known that its iterator will hand out no more."""


@dataclass
class CountedPass:
    """A pass whose batches are counted by the code that hands them out."""

    place: Place
    length: int
    taken: int = 0
    has_ended: bool = False
    is_closed: bool = False


class Passes:
    """Follows the passes over one loader, and says where the next begins."""

    def __init__(self, first: Place, batches_in_a_look: int = 1) -> None:
        self.batches_in_a_look = batches_in_a_look
        """More than one where something reads ahead of the trainer."""
        self.latest: Pass | None = None
        """None until a pass has begun at the place that was set."""
        self._earlier: Pass | None = None
        """The one that was followed when the latest began, or when a place was set."""
        self._earlier_taken = 0
        self._first, self._looks = first, 0

    def go_to(self, place: Place) -> None:
        self._set_aside(self.followed)
        self._first, self._looks, self.latest = place, 0, None

    @property
    def followed(self) -> Pass | None:
        """The pass that the trainer trains on, whose progress a checkpoint saves.

        It is the latest, unless that was a look, or an earlier one has gone on since.
        """
        earlier, latest = self._earlier, self.latest
        if earlier and earlier.taken > self._earlier_taken and not earlier.is_closed:
            return earlier
        # With no pass before it, a look is just as well a loop that was left after one step.
        return earlier if earlier and latest and latest.is_closed and self._was_a_look() else latest

    @property
    def upcoming(self) -> Place:
        """Where the next pass will begin."""
        if self.latest is None:
            return self._first
        if self._was_a_look():
            return self.latest.place
        return Place(self.latest.place.epoch + 1, 0)

    def begin(self, new_pass: Pass) -> None:
        self._set_aside(self.followed)
        if self.latest is not None and self.latest.taken and self._is_short(self.latest):
            self._looks += 1
        elif self.latest is not None and self.latest.taken:
            self._looks = 0
        self.latest = new_pass

    def _set_aside(self, followed: Pass | None) -> None:
        self._earlier, self._earlier_taken = followed, followed.taken if followed else 0

    def _was_a_look(self) -> bool:
        assert self.latest is not None
        # An iterator that was never used is no pass at all.
        is_forgiven = self._looks < MOST_LOOKS or not self.latest.taken
        return is_forgiven and self._is_short(self.latest)

    def _is_short(self, begun: Pass) -> bool:
        # A trainer that knows the length may never ask for a batch past the last.
        is_whole = begun.has_ended or (begun.length is not None and begun.taken >= begun.length)
        return not is_whole and begun.taken <= self.batches_in_a_look
