"""The arithmetic of --stratify: how many units of each kind go to each split.

A unit is a row, or the rows of one --split-by value. Units with the same number of rows of each
class are of one kind, and interchangeable, so this works on counts and not on rows.
"""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

Kind = tuple[tuple[str, int], ...]
"""Each class of a unit, in order, with its number of rows."""
Counts = dict[Kind, Counter[str]]
"""The units of each kind in each split."""

_PASSES = 4
_MOST_KINDS_TO_SWAP = 100


class _Change(NamedTuple):
    """What some moves would change. Less is better, and a gap outweighs any imbalance."""

    gaps: int
    imbalance: float


class _Move(NamedTuple):
    kind: Kind
    old: str | None
    new: str


class _Balance:
    """How far each class is from its shares."""

    def __init__(
        self, free: Mapping[Kind, int], assigned: Counts, shares: Mapping[str, float]
    ) -> None:
        self._shares = shares
        self._rows: Counter[tuple[str, str]] = Counter()
        self.totals: Counter[str] = Counter()
        units: Counter[str] = Counter()
        for kind, count in [
            *free.items(),
            *((kind, splits_of_kind.total()) for kind, splits_of_kind in assigned.items()),
        ]:
            for name, rows in kind:
                self.totals[name] += rows * count
                units[name] += count
        self._has_enough = {name for name, count in units.items() if count >= len(shares)}
        for kind, splits in assigned.items():
            for split, count in splits.items():
                self.apply([_Move(kind, None, split)], count)

    def _shifts(self, moves: Sequence[_Move]) -> Counter[tuple[str, str]]:
        shifts: Counter[tuple[str, str]] = Counter()
        for kind, old, new in moves:
            for name, rows in kind:
                shifts[name, new] += rows
                if old:
                    shifts[name, old] -= rows
        return shifts

    def change(self, moves: Sequence[_Move]) -> _Change:
        gaps, imbalance = 0, 0.0
        for (name, split), shift in self._shifts(moves).items():
            before, total = self._rows[name, split], self.totals[name]
            excess = before - total * self._shares[split]
            imbalance += ((excess + shift) ** 2 - excess**2) / total
            if name in self._has_enough:
                if before != 0 and before + shift == 0:
                    gaps += 1
                elif before == 0 and before + shift != 0:
                    gaps -= 1
        return _Change(gaps, round(imbalance, 12))

    def apply(self, moves: Sequence[_Move], times: int = 1) -> None:
        for place, shift in self._shifts(moves).items():
            self._rows[place] += shift * times


def apportion(free: Mapping[Kind, int], assigned: Counts, shares: Mapping[str, float]) -> Counts:
    """Places the free units, so that with the assigned ones each class has its shares."""
    balance, splits = _Balance(free, assigned, shares), sorted(shares)

    def urgency(kind: Kind) -> tuple[int, int, Kind]:
        return min(balance.totals[name] for name, _ in kind), -sum(rows for _, rows in kind), kind

    # Rare classes and large units go first, while there is still room to make up for them.
    counts: Counts = {kind: Counter() for kind in sorted(free, key=urgency)}
    for kind, placed in counts.items():
        while left := free[kind] - placed.total():
            moves = (_Move(kind, None, split) for split in splits)
            best = min(moves, key=lambda move: balance.change([move]).imbalance)
            step = max(1, left // (16 * len(splits)))
            balance.apply([best], step)
            placed[best.new] += step
    for _ in range(_PASSES):
        if not _improve(counts, balance, splits):
            break
    return counts


def _improve(counts: Counts, balance: _Balance, splits: list[str]) -> bool:
    """Moves single units, small ones first, and swaps pairs where there are few enough to try."""
    kinds = sorted(counts, key=lambda kind: (sum(rows for _, rows in kind), kind))
    has_improved = False

    def try_moves(*moves: _Move) -> None:
        nonlocal has_improved
        while all(counts[move.kind][move.old or ""] for move in moves):
            if not balance.change(moves) < (0, 0):
                break
            balance.apply(moves)
            for kind, old, new in moves:
                counts[kind].update({str(old): -1, new: 1})
            has_improved = True

    for kind in kinds:
        for old, new in itertools.permutations(splits, 2):
            try_moves(_Move(kind, old, new))
    if len(kinds) <= _MOST_KINDS_TO_SWAP:
        for one, other in itertools.combinations(kinds, 2):
            for old, new in itertools.permutations(splits, 2):
                try_moves(_Move(one, old, new), _Move(other, new, old))
    return has_improved
