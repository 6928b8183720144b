"""Keeps a dataset's keys as they were, since keys decide splits, and notices a move."""

import os
import shlex
from dataclasses import dataclass
from typing import NamedTuple

from beam_tfrec.dataset_format.metadata import Metadata
from beam_tfrec.dataset_format.order import order_hash
from beam_tfrec.errors import quoted
from beam_tfrec.manifest.cells import normal
from beam_tfrec.model import Row
from beam_tfrec.model.accumulator import Accumulator, smallest
from beam_tfrec.model.text import counted
from beam_tfrec.options import Options
from beam_tfrec.storage import paths

_SAMPLED_KEYS = 64


class KeyRule(NamedTuple):
    """What earlier versions have fixed about keys."""

    are_relative: bool = True
    """False for a dataset begun when ../images/a.jpg got its absolute path as its key."""
    prefixes: tuple[tuple[str, str], ...] = ()
    """How a key starts today, and how it starts in the dataset."""

    @classmethod
    def of(cls, previous: Metadata | None, options: Options) -> "KeyRule":
        known = previous.key_prefixes if previous else {}
        prefixes = sorted(
            (known | dict(options.order.key_prefix)).items(), key=lambda pair: (-len(pair[0]), pair)
        )
        are_relative = (
            previous is None or previous.has_relative_keys or bool(options.columns.key_column)
        )
        return cls(are_relative, tuple(prefixes))

    @property
    def changes_keys(self) -> bool:
        return bool(self.prefixes) or not self.are_relative

    def apply(self, rows: list[Row]) -> None:
        for row in rows:
            if not self.are_relative and row.key.startswith("../") and row.origin.manifest:
                files = [normal(ref.path) for ref in row.inputs.files()[:1]]
                row.key = next(
                    (file for file in files if file.endswith(row.key.rpartition("../")[2])), row.key
                )
            for now, before in self.prefixes:
                if row.key.startswith(now):
                    row.key = before + row.key[len(now) :]
                    break


class Move(NamedTuple):
    """A change in how keys start, from `before` to `now`, with a key that has gone by it."""

    now: str
    before: str
    example: str


def _rank(key: str) -> tuple[int, str]:
    return order_hash(paths.name(key), 0), key[::-1]


@dataclass
class KeySamples(Accumulator):
    """Keys that are new and keys that are gone, sampled by file name so that moved ones meet."""

    new: list[str] = smallest(_SAMPLED_KEYS, _rank)
    gone: list[str] = smallest(_SAMPLED_KEYS, _rank)
    gone_count: int = 0

    def why_refused(self, previous: Metadata) -> str | None:
        """Returns why a move is refused. A few namesakes that come and go are no move."""
        move = self.likeliest_move()
        if not move:
            return None
        is_whole_path = move.before.startswith("/") or paths.scheme(move.before)
        if not is_whole_path and 2 * self.gone_count < min(
            previous.records, previous.counts["written"]
        ):
            return None
        some_keys = counted(self.gone_count, "key[s] [is|are]")
        return (
            f"The files seem to have moved: {some_keys} gone from {previous.version}, such as "
            f"{quoted(move.example)}, and the same names have appeared under {quoted(move.now)}. "
            "Keys decide splits, so test images would move to train. To keep the keys and the "
            f"splits, add --key-prefix {shlex.quote(f'{move.now}={move.before}')} once. If these "
            "are other files, add --force=splits."
        )

    def likeliest_move(self) -> Move | None:
        """Returns the change of prefix that explains at least half of the keys that are gone."""
        moves: dict[tuple[str, str], set[str]] = {}
        for gone in self.gone:
            for new in self.new:
                if paths.name(new) == paths.name(gone):
                    moves.setdefault(_differing_starts(new, gone), set()).add(gone)
        starts, keys = max(
            sorted(moves.items()), key=lambda move: len(move[1]), default=(("", ""), set())
        )
        return Move(*starts, min(keys)) if keys and 2 * len(keys) >= len(self.gone) else None


def _differing_starts(new: str, old: str) -> tuple[str, str]:
    split_keys = [key.split("/") for key in (new, old)]
    shared = len(os.path.commonprefix([names[::-1] for names in split_keys]))
    now, before = (
        "".join(f"{name}/" for name in names[: len(names) - shared]) for names in split_keys
    )
    return now, before
