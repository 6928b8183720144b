"""The hashes that order rows and assign splits.

They are part of the format and may never change: a new one would move rows between train and test.
"""

import bisect
import itertools
from collections.abc import Sequence

from xxhash import xxh3_64_intdigest

from beam_tfrec.records.wire import utf8


def order_hash(key: str, seed: int, copy: int = 0) -> int:
    text = f"{key}\0{copy}" if copy else key
    return xxh3_64_intdigest(text.encode() if text.isascii() else utf8(text), seed)


def stratum_hash(value: str) -> int:
    """The order in which --stratify deals rows out. Like a split, it does not follow the seed."""
    return xxh3_64_intdigest(b"stratum\0" + utf8(value))


def choice_hash(key: str) -> int:
    """The order in which --sample and --max-per-class take rows. It does not follow the seed."""
    return xxh3_64_intdigest(b"choice\0" + utf8(key))


def range_of(hashed: int, range_count: int) -> int:
    """Returns the number of the range that holds a hash. Sorting each range sorts the whole."""
    return hashed * range_count >> 64


class SplitChooser:
    """Assigns a split to a key, from the key's hash and the splits' shares."""

    def __init__(self, shares: Sequence[tuple[str, float]]) -> None:
        # By name, so that the order in which --splits lists them does not matter.
        ordered = sorted(share for share in shares if share[1]) or [("train", 1.0)]
        self._names = [name for name, _ in ordered]
        self._bounds = list(itertools.accumulate(share for _, share in ordered))[:-1]
        self.only = None if self._bounds else self._names[0]
        """The split that every key gets, if there is only one."""

    def __call__(self, value: str) -> str:
        place = xxh3_64_intdigest(b"split\0" + utf8(value)) / 2**64
        return self._names[bisect.bisect(self._bounds, place)]
