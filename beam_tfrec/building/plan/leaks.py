"""Finds what lies in two splits: a patient under --split-by, or the same image.

It also finds an image that has changed its split under a new key, which no comparison of keys can.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from beam_tfrec.building.row_blocks import RowBlock, scatter, unpacked
from beam_tfrec.dataset_format.order import order_hash, range_of
from beam_tfrec.manifest.cells import without_zero_fraction
from beam_tfrec.model import Row
from beam_tfrec.model.accumulator import Accumulator, smallest

_EXAMPLES = 5


class Membership(Struct, order=True, gc=False):
    """Says that a value, which must not be in two splits, is in one split."""

    value: int | str
    """A value of --split-by, or an image's hash."""
    split: str
    row: str
    """How to name a row that has the value and is in the split."""
    rows: int = 1
    """How many rows it stands for."""
    is_old: bool = False
    """Whether the membership comes from the published version."""
    is_source: bool = False
    """Whether the value is the key of a video or an image that several rows were cut from."""


def memberships_of(row: Row, split: str) -> Iterator[Membership]:
    """Yields what must not be in two splits, for a row that has a value of --split-by."""
    if row.split_by is not None:
        # pandas writes the patient 17 as 17.0 in a table that has a blank.
        yield Membership(without_zero_fraction(row.split_by), split, row.place)
        if row.cut_from and row.source_key != row.split_by:
            yield Membership(row.source_key, split, row.place, is_source=True)


class Leak(NamedTuple):
    """A value that is in two splits, with a description of two rows that have it."""

    description: str
    value: int | str


@dataclass
class Leaks(Accumulator):
    """Counts and examples of the values that are in two splits, or have changed their split."""

    count: int = 0
    examples: list[Leak] = smallest(_EXAMPLES)
    repeats: int = 0
    """The rows beyond the first of each value that leaks."""
    pairs: list[tuple[str, str]] = smallest(_EXAMPLES)
    """A few pairs of rows that share a value across splits."""
    moved: int = 0
    """The values that have left one split for another."""
    moved_rows: list[str] = smallest(_EXAMPLES)
    parted_sources: int = 0
    """The videos or images whose rows --split-by has put in different splits."""
    parted_keys: list[str] = smallest(_EXAMPLES)


def scatter_memberships(
    many: Iterable[Membership], range_count: int
) -> Iterator[tuple[int, RowBlock[Membership]]]:
    """Sends one row for each value and split, so that a huge patient makes no huge key range."""
    firsts: dict[tuple[int | str, str, bool], Membership] = {}
    for member in many:
        if first := firsts.get(key := (member.value, member.split, member.is_source)):
            member = replace(min(first, member), rows=first.rows + member.rows)
        firsts[key] = member
    return scatter(
        (range_of(_hash(membership.value), range_count), membership)
        for membership in firsts.values()
    )


def _hash(value: int | str) -> int:
    return value if isinstance(value, int) else order_hash(value, 0)


def find_leaks(blocks: Iterable[RowBlock[Membership]]) -> Leaks:
    firsts: dict[int | str, Membership] = {}
    found: dict[int | str, Leak] = {}
    pairs = []
    arrived = sorted(unpacked(blocks))
    everyone = [member for member in arrived if not member.is_source]
    placed = {(member.value, member.split) for member in arrived if member.is_source}
    splits_of_sources = Counter(str(source) for source, _ in placed)
    parted = sorted(source for source, splits in splits_of_sources.items() if splits > 1)
    for member in (members := [membership for membership in everyone if not membership.is_old]):
        first = firsts.setdefault(member.value, member)
        if first.split != member.split and member.value not in found:
            description = f"{first.row} is in {first.split} and {member.row} is in {member.split}"
            found[member.value] = Leak(description, member.value)
            pairs.append((first.row, member.row))
    rows = sum(member.rows for member in members if member.value in found)
    examples = sorted(found.values())[:_EXAMPLES]
    moved = sorted(_moved(everyone)) if len(members) < len(everyone) else []
    pairs = sorted(pairs)[:_EXAMPLES]
    return Leaks(
        len(found),
        examples,
        rows - len(found),
        pairs,
        len(moved),
        moved[:_EXAMPLES],
        len(parted),
        parted[:_EXAMPLES],
    )


def _moved(in_order: list[Membership]) -> Iterator[str]:
    for _, sharing in itertools.groupby(in_order, attrgetter("value")):
        old, new = dict[str, str](), dict[str, str]()
        for member in sharing:
            (old if member.is_old else new)[member.split] = member.row
        if old.keys() - new.keys() and (entered := new.keys() - old.keys()):
            yield new[min(entered)]
