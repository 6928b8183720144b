"""A field's part in the accounts of a whole dataset: its counts, side files and findings."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from beam_tfrec.dataset_format.metadata import Metadata, SplitInfo, Version
from beam_tfrec.errors import DataError, quoted
from beam_tfrec.fields.setup import Setup
from beam_tfrec.model import Finding, Row, Schema
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.records import example
from beam_tfrec.records.example import Features, NotAnExample
from beam_tfrec.records.files import payloads
from beam_tfrec.reports import BuildReport

Census = Counter[str]
"""What the fields have counted in some rows or records, each under names of its own."""

# How much of a version is read to see whether its classes are those of its records.
_SAMPLED_RECORDS = 2_000
_SAMPLED_BYTES = 200 << 20
# Of the rows: how many must be relabelled, or would have to be to restore the classes' shares.
_RELABELLED_SHARE = 0.3
_SHIFTED_SHARE = 0.2
# Fewer rows than this are everyday corrections, in however small a dataset.
_FEWEST_ROWS = 3


class Night(NamedTuple):
    """A build beside the version before it."""

    old: Metadata
    report: BuildReport
    changes: Counter[str]
    """The records that both have: all as "kept", and by how they differ."""
    keys: Mapping[str, list[str]]
    """Examples of each of the `changes`."""
    has_same_options: bool

    def has_many(self, change: str) -> bool:
        return self.changes[change] >= max(_FEWEST_ROWS, _RELABELLED_SHARE * self.changes["kept"])

    def shift(self, was: Counter[str], now: Counter[str]) -> Iterator[Finding]:
        """Of the shares of some classes."""
        totals = was.total(), now.total()
        if not all(totals):
            return
        shifts = {name: now[name] / totals[1] - was[name] / totals[0] for name in was | now}
        shifted = sum(map(abs, shifts.values())) / 2
        if shifted >= _SHIFTED_SHARE and shifted * min(totals) >= _FEWEST_ROWS:
            names = sorted(shifts, key=lambda it: (-abs(shifts[it]), it))[:FINDING_EXAMPLES]
            yield Finding(
                "class_drift",
                f"The shares of the classes have shifted since {self.old.version}: "
                f"{quoted(names[0])} went from {was[names[0]] / totals[0]:.0%} to "
                f"{now[names[0]] / totals[1]:.0%}.",
                round(shifted * totals[1]),
                [name[:200] for name in names],
            )


class Accounts:
    """The methods are in the order in which a build calls them. Each does nothing by default."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    def with_true_ids(self, version: Version, metadata: Metadata) -> Metadata:
        """For a dataset.json that may have been edited. The records decide."""
        return metadata

    def count_row(self, row: Row) -> Iterable[str]:
        """What to add to the Census for a row that was written."""
        return ()

    def report_rows(self, report: BuildReport, splits: Mapping[str, Census]) -> BuildReport:
        return report

    def drift(self, night: Night) -> Iterable[Finding]:
        """The likeliest explanation first. A build reports only one."""
        return ()

    def count_record(self, features: Features) -> Iterable[str]:
        """What to add to the Census for a record that validation has read back."""
        return ()

    def why_unreadable(self, found: Census, records: int) -> str | None:
        """Each record may be sound, and yet no reader could parse them all alike."""
        return None

    def describe_schema(self, schema: Schema, found: Census, records: int) -> Schema:
        """A --transform may add or take away values, so only the records can tell."""
        return schema

    def describe_split(self, split: SplitInfo, planned: Census, found: Census) -> SplitInfo:
        """`planned` is of its rows, and `found` of its records."""
        return split

    def side_files(self, metadata: Metadata) -> dict[str, bytes]:
        return {}

    def report_version(self, report: BuildReport, metadata: Metadata) -> BuildReport:
        return report

    def miscounts(self, split: SplitInfo, found: Census) -> Iterable[str]:
        """For `validate`: where dataset.json and the records disagree."""
        return ()


def differing_counts(what: str, stated: Mapping[str, int], found: Mapping[str, int]) -> list[str]:
    names = sorted(it for it in {*stated, *found} if stated.get(it) != found.get(it))
    return [
        f"{what} has {stated.get(it, 0)} of {quoted(it)}, but the records {found.get(it, 0)}."
        for it in names[:1]
    ]


def stored_ids(
    version: Version, ids: str, names: str, is_sample: bool = True
) -> Iterator[tuple[int, bytes]]:
    """Each id in the records, with the name beside it. `ids` and `names` are features."""

    def records() -> Iterator[bytes]:
        for shard in version.metadata.shards:
            with suppress(DataError):
                yield from payloads(version.path(shard.file))

    read = 0
    for payload in itertools.islice(records(), _SAMPLED_RECORDS if is_sample else None):
        with suppress(NotAnExample):
            features = example.parse(payload)
            yield from zip(features.get(ids, ()), features.get(names, ()), strict=False)
        if is_sample and (read := read + len(payload)) > _SAMPLED_BYTES:
            return
