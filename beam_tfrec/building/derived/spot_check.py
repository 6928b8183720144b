"""--code-version says that users' code is as it was. Each build tests that on a few rows.

It makes them again, and compares the result with the records that it was about to reuse. This comes
before any new record is made, so a refused build leaves nothing of the changed code behind.
"""

import heapq
import itertools
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from beam_tfrec import events
from beam_tfrec.building.derived import scenes
from beam_tfrec.building.derived.batches import Steps, through_model
from beam_tfrec.building.derived.model import load_model
from beam_tfrec.building.plan.key_ranges import SPOT_CHECKS, PlannedRecord, SpotCheck
from beam_tfrec.building.reuse.earlier_entries import PreviousEntry, PreviousRecords
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.state import BuildState, first_report
from beam_tfrec.building.write import row_files
from beam_tfrec.building.write.record_maker import RecordMaker
from beam_tfrec.building.write.row_files import RowFiles, RowHashes
from beam_tfrec.dataset_format import provenance
from beam_tfrec.dataset_format.order import order_hash
from beam_tfrec.errors import Reject, quoted
from beam_tfrec.fields.reading import RecordReader
from beam_tfrec.fields.stored import to_array
from beam_tfrec.images.picture import Array
from beam_tfrec.model import Record, Rejection, Row
from beam_tfrec.model.problems import ERASED, SKIPPED, TRANSFORM
from beam_tfrec.options import Options
from beam_tfrec.records import example, wire
from beam_tfrec.records.example import Features

# Rows whose files have changed prove nothing, so more are looked at than are taken.
_CANDIDATES = 8 * SPOT_CHECKS
_MOST_RECORDS_OF_A_ROW = 64
# As a share of an array's largest value, by the bytes in a float. Sums in another order move less.
_TOLERANCES = {2: 1e-2, 4: 1e-3, 8: 1e-3}
_PIXELS = ("image", "views", "frames")


def candidates(records: list[PlannedRecord], run: str, options: Options) -> list[SpotCheck]:
    """Picks rows to check, other ones in each run. Those with untouched files come first."""

    def rank(record: PlannedRecord) -> int:
        return order_hash(f"{run} {record.row.key}", 0)

    reusable = (record for record in records if not record.row.rejection and _reusable(record))
    checks = []
    for record in heapq.nsmallest(_CANDIDATES, reusable, rank):
        is_touched = not row_files.is_current(_reusable(record)[0].entry, record.row, options)
        checks.append(SpotCheck(is_touched, rank(record), record))
    return heapq.nsmallest(SPOT_CHECKS, checks, SpotCheck.priority)


def _reusable(record: PlannedRecord) -> list[PreviousEntry]:
    """Returns the earlier entries that hold a record, or say that users' code skipped the row."""
    return [
        old
        for old in record.previous
        if old.may_be_reused
        and (not old.entry.reject or old.entry.reject.reason == SKIPPED)
        and old.entry.reject != Rejection(SKIPPED, ERASED)
    ]


@dataclass
class _Remade:
    """One row while it is being made again."""

    row: Row
    earlier: dict[str, PreviousEntry]
    """The records that it gave before, by key."""
    is_whole: bool
    """False for one region of a scene, or the first records of many."""
    keys: set[str] = field(default_factory=set)
    rejection: Rejection | None = None

    def give_up(self, record: Record, reject: Reject) -> None:
        if reject.rejection.reason != SKIPPED:
            self.rejection = self.rejection or reject.rejection

    def difference_in_its_records(self) -> str | None:
        if self.rejection:
            # Any other reason is a fault of the file, which the build will meet by itself.
            return (
                f"is now rejected: {self.rejection}" if self.rejection.reason == TRANSFORM else None
            )
        if self.keys - self.earlier.keys() or (self.is_whole and self.earlier.keys() - self.keys):
            return "gives other records"
        return None


def in_tasks(checks: list[SpotCheck], options: Options) -> list[list[SpotCheck]]:
    """Gives each check a task of its own, unless a model must be loaded and fed in batches."""
    if checks and options.model.batch_transform:
        return [checks]
    return [[check] for check in checks]


def first_difference(checks: list[SpotCheck], spec: BuildSpec, state: BuildState) -> str | None:
    """Makes the rows again, and says how one differs from the records that it gave before."""
    events.emit(events.Phase("Checking --code-version"))
    return next(_differences(checks, spec, state), None)


def refuse_stale_records(differences: Iterable[str], spec: BuildSpec, state: BuildState) -> None:
    if found := min(differences, default=None):
        spec.refuse(
            first_report(state.stats),
            f"--code-version is still {quoted(spec.options.model.code_version)}, but your code no "
            f"longer gives what it gave: {found}. If the code or anything that it reads has "
            "changed, raise --code-version, and all rows are made again. If the code is random, "
            "seed it from each row's key.",
            state.lock,
        )


def _differences(checks: list[SpotCheck], spec: BuildSpec, state: BuildState) -> Iterator[str]:
    maker, model = RecordMaker(state.record_spec(spec)), load_model(spec)
    steps = _made_again(checks, maker)
    if model:
        steps = through_model(steps, model, maker)
    with closing(steps), closing(PreviousRecords(state.earlier)) as earlier:
        for remade, record in steps:
            state.keep_lock()
            if record is None:
                if difference := remade.difference_in_its_records():
                    yield f"{quoted(remade.row.key)} {difference}"
                continue
            remade.keys.add(key := record.row.key)
            try:
                new = maker.encode(record)
            except Reject as reject:
                remade.give_up(record, reject)
                continue
            old = remade.earlier.get(key)
            if old and old.entry.content_hash != new.content_hash:
                if (stored := earlier.content(old)) is not None:
                    both = (
                        example.parse(b"".join(wire.example(pieces)))
                        for pieces in ([stored], new.buffers)
                    )
                    if name := _differing_value(*both):
                        yield f"{name} differs in {quoted(key)}"


def _made_again(checks: list[SpotCheck], maker: RecordMaker) -> Steps[_Remade]:
    options = maker.options
    for _, rank, record in checks:
        row, entries = record.row, _reusable(record)
        derived_from = entries[rank % len(entries)].entry.part
        regions = (
            scenes.region_with(row, derived_from.cut_from, options)
            if derived_from and derived_from.cut_from
            else None
        )
        files = row_files.fetch(row.inputs, options, regions)
        if not (entries := _made_from(files, row, entries, options)):
            continue
        earlier = {old.entry.key: old for old in entries if not old.entry.reject}
        # A build that was stopped may have left only some of a row's records.
        if len({old.entry.key for old in entries}) < (derived_from.total if derived_from else 1):
            continue
        remade = _Remade(row, earlier, not regions and len(earlier) < _MOST_RECORDS_OF_A_ROW)
        try:
            for made in itertools.islice(maker.records(row, files, []), _MOST_RECORDS_OF_A_ROW):
                yield remade, made
        except Reject as reject:
            remade.give_up(Record(row), reject)
        yield remade, None


def _made_from(
    files: RowFiles, row: Row, entries: list[PreviousEntry], options: Options
) -> list[PreviousEntry]:
    """Returns the entries made from these very bytes. A scene or a video goes by its stamp."""
    if any(isinstance(data, Rejection) for data in files.data.values()):
        return []
    hashes = RowHashes(provenance.source_of(row, options), row.inputs, files)

    def is_same(old: PreviousEntry) -> bool:
        if hashes.of_bytes and old.entry.files_hash:
            return hashes.has_same_bytes(old.entry)
        return row_files.is_current(old.entry, row, options)

    return list(filter(is_same, entries))


def _differing_value(old: Features, new: Features) -> str | None:
    """Pixels must be the same. Other floats may be close, since a model's vary by machine."""
    was, now = (
        {array.feature: array for array in RecordReader().arrays(side)} for side in (old, new)
    )
    for name in sorted(old.keys() | new.keys()):
        before, after = list(old.get(name, ())), list(new.get(name, ()))
        if before == after:
            continue
        if name in was and name in now:
            arrays = to_array(was[name].stored), to_array(now[name].stored)
            if was[name].name in _PIXELS or not _are_close(*arrays):
                return was[name].name
        elif not _are_close(np.array(before), np.array(after)):
            return name
    return None


def _are_close(old: Array, new: Array) -> bool:
    if old.dtype.kind != "f" or (old.dtype, old.shape) != (new.dtype, new.shape):
        return False
    largest = float(np.abs(old[np.isfinite(old)]).max(initial=0))
    return bool(np.allclose(old, new, 0, _TOLERANCES[old.itemsize] * largest, equal_nan=True))
