"""The values that pass between finding, scanning and parsing."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from beam_tfrec.errors import UsageError
from beam_tfrec.options import Options

Row = dict[str, Any]
"""Always `key`, `path`, `split` and `label`; from a manifest also `manifest`, `line`, `position`.

Where the options ask for them: `meta`, `checksum`, `group`, `split_by`, `mask_path`, `array_paths`,
`features`, `record` or `offset`, and `annotations`. `problem` holds a reason and a detail.
"""

PART_ROWS = 10_000


class Manifest(NamedTuple):
    path: str
    number: int
    """Its place among the build's manifests."""
    split: str | None
    key_root: str
    is_alone: bool

    def error(self, line: int | None, message: str) -> UsageError:
        return UsageError(f"{self.path}{f':{line}' if line else ''}: {message}")


@dataclass
class Batch:
    """The rows of one part, and what else was learnt from it."""

    rows: list[Row] = field(default_factory=list)
    skipped: int = 0
    passed_over: int = 0
    detected: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    categories: dict[int, str] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    """For each column that an option names: "" if it was found, else the error to give."""

    def parse(self, options: Options) -> Iterator["Batch"]:
        yield self


class Part(Protocol):
    def parse(self, options: Options) -> Iterator[Batch]: ...


class Number(str):
    """A number from JSON or Parquet, kept as text so that an id like 1e5 survives."""

    __slots__ = ()


def origin_of(row: Row) -> str:
    """Where a row came from, for messages."""
    return f"{row['manifest']}:{row['line']}" if row["line"] else str(row["path"] or row["key"])
