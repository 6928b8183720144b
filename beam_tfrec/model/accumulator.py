"""Counts that workers make apart, and that merge in any order."""

import heapq
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, Self

from beam_tfrec.model.problems import FINDING_EXAMPLES

Join = Callable[[Any, Any], Any]
"""Gives the union of two values. It may change the first, and never the second."""


@dataclass
class Accumulator:
    """Counts that start empty and can be merged.

    The members merge by `combined`, unless they are made with `joined_by`.
    """

    def merge(self, other: Self) -> None:
        for member in fields(self):
            if (theirs := getattr(other, member.name)) or theirs is None:
                join = member.metadata.get("join", combined)
                setattr(self, member.name, join(getattr(self, member.name), theirs))


def combined(ours: Any, theirs: Any) -> Any:
    """Merges two values: numbers add up, collections gather, and dicts merge by key.

    None is unknown, and stays so.
    """
    if ours is None or theirs is None:
        return None
    if isinstance(ours, Accumulator):
        ours.merge(theirs)
    elif isinstance(ours, Counter):
        ours.update(theirs)
    elif isinstance(ours, dict):
        for key, value in theirs.items():
            ours[key] = combined(ours[key] if key in ours else type(value)(), value)
    elif isinstance(ours, bool | set):
        ours |= theirs
    else:
        ours += theirs
    return ours


def joined_by(join: Join, empty: Callable[[], Any]) -> Any:
    return field(default_factory=empty, metadata={"join": join})


def by_key(join: Join) -> Any:
    """A member that is a dict, in which `join` merges the values of a key that both sides have."""

    def merged(ours: dict[Any, Any], theirs: dict[Any, Any]) -> dict[Any, Any]:
        for key, value in theirs.items():
            ours[key] = join(ours[key], value) if key in ours else value
        return ours

    return joined_by(merged, dict)


def smallest(count: int = FINDING_EXAMPLES, key: Callable[[Any], Any] | None = None) -> Any:
    """A member that keeps the smallest few values, whichever worker saw them.

    With no `key`, each value counts once.
    """
    return joined_by(lambda a, b: heapq.nsmallest(count, a + b if key else {*a, *b}, key), list)
