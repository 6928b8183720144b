"""Notices labels that are one number written in two ways, like the codes 250.1 and 250.10."""

from dataclasses import dataclass

from beam_tfrec.manifest import cells
from beam_tfrec.model.tally import Tally, joined_by

# A column with more different values than this holds measurements, and not codes.
_MOST_CODES = 100_000


def _while_they_may_be_codes(ours: set[str], theirs: set[str]) -> set[str]:
    if len(ours) <= _MOST_CODES:
        ours |= theirs
    return ours


@dataclass
class Spellings(Tally):
    """The cells of text that have become numbers."""

    texts: set[str] = joined_by(_while_they_may_be_codes, set)

    def add(self, text: str) -> None:
        self.texts.add(cells.without_zero_fraction(text))

    def first_alike(self) -> tuple[str, str] | None:
        """The first two texts that are the same number, if there are any."""
        if len(self.texts) > _MOST_CODES:
            return None
        by_value: dict[float, str] = {}
        for text in sorted(self.texts):
            whole = cells.as_whole(text)
            first = by_value.setdefault(float(text) if whole is None else whole, text)
            if first != text:
                return first, text
        return None
