"""A field's statistics over a whole dataset: its counts, side files and findings."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from beam_tfrec.dataset_format.metadata import Metadata, SplitInfo, Version
from beam_tfrec.errors import DataError, quoted
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.model import Finding, Row, Schema
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.records import example
from beam_tfrec.records.example import Features, NotAnExample
from beam_tfrec.records.files import payloads
from beam_tfrec.reports import BuildReport

FieldCounts = Counter[str]
"""What the fields have counted in some rows or records, each under names of its own."""

# How much of a version is read to see whether its classes are those of its records.
_SAMPLED_RECORDS = 2_000
_SAMPLED_BYTES = 200 << 20
# The share of the rows that must be relabelled, or would have to be to restore the classes'
# shares, for a build to report drift.
_RELABELLED_SHARE = 0.3
_SHIFTED_SHARE = 0.2
# Fewer rows than this are everyday corrections, in however small a dataset.
_FEWEST_ROWS = 3


class VersionChange(NamedTuple):
    """A version change: a new build, compared with the version before it."""

    old: Metadata
    report: BuildReport
    changes: Counter[str]
    """The number of records that both versions have, as "kept", and of each kind of change."""
    keys: Mapping[str, list[str]]
    """Example keys for each of the `changes`."""
    has_same_options: bool

    def has_many(self, change: str) -> bool:
        return self.changes[change] >= max(_FEWEST_ROWS, _RELABELLED_SHARE * self.changes["kept"])

    def shift(self, was: Counter[str], now: Counter[str]) -> Iterator[Finding]:
        """Yields a finding if the classes' shares have shifted much between two sets of counts."""
        totals = was.total(), now.total()
        if not all(totals):
            return
        shifts = {name: now[name] / totals[1] - was[name] / totals[0] for name in was | now}
        shifted = sum(map(abs, shifts.values())) / 2
        if shifted >= _SHIFTED_SHARE and shifted * min(totals) >= _FEWEST_ROWS:
            names = sorted(shifts, key=lambda name: (-abs(shifts[name]), name))[:FINDING_EXAMPLES]
            yield Finding(
                "class_drift",
                f"The shares of the classes have shifted since {self.old.version}: "
                f"{quoted(names[0])} went from {was[names[0]] / totals[0]:.0%} to "
                f"{now[names[0]] / totals[1]:.0%}.",
                round(shifted * totals[1]),
                [name[:200] for name in names],
            )


class FieldStats:
    """One field's counts, side files and findings for a whole dataset.

    The methods are in the order in which a build calls them. Each does nothing by default.
    """

    def __init__(self, record_spec: RecordSpec) -> None:
        self.record_spec = record_spec

    def with_true_ids(self, version: Version, metadata: Metadata) -> Metadata:
        """The metadata with the class ids that the records hold, in case dataset.json was
        edited.
        """
        return metadata

    @property
    def counts_rows(self) -> bool:
        """Whether the field has a `count_row` of its own, which is then called for every row."""
        return type(self).count_row is not FieldStats.count_row

    def count_row(self, row: Row) -> Iterable[str]:
        """The names whose counts go up by one for a row that was written."""
        return ()

    def report_rows(self, report: BuildReport, splits: Mapping[str, FieldCounts]) -> BuildReport:
        return report

    def drift(self, version_change: VersionChange) -> Iterable[Finding]:
        """Findings about a version change, the likeliest first. A build reports only one."""
        return ()

    def count_record(self, features: Features) -> Iterable[str]:
        """The names whose counts go up by one for a record that validation has read back."""
        return ()

    def why_unreadable(self, found: FieldCounts, records: int) -> str | None:
        """Why no reader could parse all the records alike, though each is sound; or None."""
        return None

    def describe_schema(self, schema: Schema, found: FieldCounts, records: int) -> Schema:
        """The schema, with what the records show.

        A --transform may add or take away values, so only the records can tell.
        """
        return schema

    def describe_split(
        self, split: SplitInfo, planned: FieldCounts, found: FieldCounts
    ) -> SplitInfo:
        """The split, with this field's counts: `planned` from its rows, `found` from its
        records.
        """
        return split

    def side_files(self, metadata: Metadata) -> dict[str, bytes]:
        return {}

    def report_version(self, report: BuildReport, metadata: Metadata) -> BuildReport:
        return report

    def miscounts(self, split: SplitInfo, found: FieldCounts) -> Iterable[str]:
        """Messages for `validate` that say where dataset.json and the records disagree."""
        return ()


def differing_counts(what: str, stated: Mapping[str, int], found: Mapping[str, int]) -> list[str]:
    names = sorted(name for name in {*stated, *found} if stated.get(name) != found.get(name))
    return [
        f"{what} has {stated.get(name, 0)} of {quoted(name)}, but the records have "
        f"{found.get(name, 0)}."
        for name in names[:1]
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
