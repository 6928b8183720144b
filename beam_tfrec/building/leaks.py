"""Finds what lies in two splits: a patient under --split-by, or the same image."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from beam_tfrec.building.packing import scatter, unpack
from beam_tfrec.dataset.order import bucket_of, order_hash

Membership = tuple[Any, str, str]
"""A value, a split that has it, and the row to name."""

_EXAMPLES = 5


@dataclass
class Leaks:
    count: int = 0
    examples: list[tuple[str, Any]] = field(default_factory=list)
    """A sentence about the rows, and the value that they share."""

    def merge(self, other: "Leaks") -> None:
        self.count += other.count
        self.examples = sorted(self.examples + other.examples)[:_EXAMPLES]


def scatter_memberships(many: Iterable[Membership], buckets: int) -> Iterator[tuple[int, bytes]]:
    """One row for each value and split is enough, so a huge patient makes no huge bucket."""
    firsts: dict[tuple[Any, str], str] = {}
    for value, split, row in many:
        firsts[value, split] = min(row, firsts.get((value, split), row))
    return scatter(
        (
            bucket_of(value if isinstance(value, int) else order_hash(value, 0), buckets),
            (value, split, row),
        )
        for (value, split), row in firsts.items()
    )


def find_leaks(packs: Iterable[bytes]) -> Leaks:
    firsts: dict[Any, tuple[str, str]] = {}
    found: dict[Any, str] = {}
    for value, split, row in sorted(it for packed in packs for it in unpack(packed)):
        other_split, other_row = firsts.setdefault(value, (split, row))
        if other_split != split:
            found.setdefault(value, f"{other_row} is in {other_split} and {row} is in {split}")
    return Leaks(len(found), sorted((text, value) for value, text in found.items())[:_EXAMPLES])
