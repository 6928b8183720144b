"""Makes the records of some tasks, and stages them."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from msgspec.structs import replace

from beam_tfrec import events
from beam_tfrec.building.derived import scenes
from beam_tfrec.building.derived.batches import Steps, through_model
from beam_tfrec.building.derived.model import Model, load_model, model_of
from beam_tfrec.building.derived.staged import StagedFile
from beam_tfrec.building.derived.task_plan import WHOLE, Task, complete_sets
from beam_tfrec.building.plan.key_ranges import MadeRecord, PlannedRecord
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.state import BuildState
from beam_tfrec.building.write import row_files
from beam_tfrec.building.write.entries import entry_without_record
from beam_tfrec.building.write.record_maker import Content, RecordMaker
from beam_tfrec.building.write.row_files import RowFiles, RowHashes
from beam_tfrec.dataset_format import provenance
from beam_tfrec.dataset_format.table import DerivedFrom, Entry
from beam_tfrec.errors import Reject, RunError
from beam_tfrec.model import CutFrom, Record, Rejection, Row
from beam_tfrec.model.problems import NO_DERIVED_RECORDS, SKIPPED, TRANSFORM
from beam_tfrec.parallel import fetch_ahead


@dataclass
class Making:
    """A task while its records are being made."""

    task: Task
    hashes: RowHashes
    made: list[tuple[Entry, CutFrom | None]] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    rejection: Rejection | None = None

    def give_up(self, record: Record, reject: Reject) -> None:
        if reject.rejection.reason == SKIPPED and record.row.key != self.task.record.row.key:
            self.left_out.append(TRANSFORM)
        else:
            self.rejection = self.rejection or reject.rejection


def make(tasks: list[Task], spec: BuildSpec, state: BuildState) -> Iterator[Task]:
    """Yields each task with its entries, once the file that they point into is stored."""
    maker = RecordMaker(state.record_spec(spec))
    state.keep_lock()
    model = load_model(spec)
    with closing(_steps(tasks, maker, model)) as steps, events.Meter() as meter:
        while True:
            done: list[Task] = []
            with ExitStack() as stack:
                file = StagedFile(spec, state, stack)
                for making, record in steps:
                    state.keep_lock()
                    if record:
                        _add(record, making, maker, file)
                        continue
                    done.append(_finished(making, file))
                    meter.advance(0 if making.task.regions else 1)
                    if file.is_full:
                        break
            new = [task for task in done if task.staged]
            file.describe([entry for task in new for entry in task.entries or ()])
            yield from done
            if done[-1] is tasks[-1]:
                return


def _steps(tasks: Iterable[Task], maker: RecordMaker, model: Model | None) -> Steps[Making]:
    loaded = _loaded(tasks, maker)
    return through_model(loaded, model, maker) if model else loaded


def _loaded(tasks: Iterable[Task], maker: RecordMaker) -> Steps[Making]:
    def fetch(task: Task) -> tuple[Task, RowFiles]:
        return task, row_files.fetch(task.record.row.inputs, maker.options, task.regions)

    for task, files in fetch_ahead(fetch, tasks, lambda fetched: fetched[1].size):
        row = task.record.row
        events.emit(events.Activity(f"reading {row.key}"))
        hashes = RowHashes(provenance.source_of(row, maker.options), row.inputs, files)
        making = Making(task, hashes)
        task.entries = _entries_for_same_bytes(task, hashes)
        try:
            if task.entries is None:
                for record in maker.records(row, files, making.left_out):
                    yield making, record
        except Reject as reject:
            making.rejection = making.rejection or reject.rejection
        yield making, None


def _entries_for_same_bytes(task: Task, hashes: RowHashes) -> list[Entry] | None:
    """Returns a task's entries if its files were only touched or moved, and otherwise None."""
    if task.is_derived:
        return complete_sets(task.record, hashes.has_same_bytes).get(WHOLE)
    # An ordinary row needs no entry from its task, since its shard finds the earlier record.
    return [] if any(hashes.has_same_bytes(old.entry) for old in task.record.previous) else None


def _add(record: Record, making: Making, maker: RecordMaker, file: StagedFile) -> None:
    try:
        if not making.rejection:
            entry = file.add(record.row.key, making.task.record.copy, maker.encode(record))
            making.made.append((entry, record.row.cut_from))
    except Reject as reject:
        making.rejection = reject.rejection


def _finished(making: Making, file: StagedFile) -> Task:
    task = making.task
    # A source may give very many records, and nearly all have the same notes.
    hashes_for = functools.cache(making.hashes.for_entry)
    if task.entries is None:
        task.entries, task.staged = list(_entries(making)), file.path
    for number, entry in enumerate(task.entries):
        source_hash, files_hash = hashes_for(tuple(entry.notes), entry.reject)
        if entry.reject and entry.reject.reason != SKIPPED:
            # What is wrong with a file may be told by its path, so a reject never outlasts a move.
            files_hash = 0
        task.entries[number] = replace(entry, source_hash=source_hash, files_hash=files_hash)
    return task


def _entries(making: Making) -> Iterator[Entry]:
    record, made = making.task.record, making.made
    if making.rejection or not made:
        rejection = making.rejection or Rejection(SKIPPED, NO_DERIVED_RECORDS)
        made = [(entry_without_record(record, rejection), None)]
    for number, (entry, cut_from) in enumerate(made):
        left_out = None if number else dict(Counter(making.left_out))
        derived_from = DerivedFrom(
            record.row.key, making.task.name, number, len(made), cut_from, left_out
        )
        yield replace(entry, part=derived_from) if making.task.is_derived else entry


def make_one(source: Row, entry: Entry, maker: RecordMaker) -> Content:
    """Makes the content of one entry again, from its source. Raises Reject."""
    assert entry.part
    regions = scenes.region_with(source, entry.part.cut_from or {}, maker.options)
    task = Task(PlannedRecord(0, 0, "", source), regions)
    given = maker.options.model.batch_transform
    with closing(_steps([task], maker, model_of(given) if given else None)) as steps:
        for making, record in steps:
            if making.rejection:
                raise Reject(*making.rejection)
            if record and record.row.key == entry.key:
                return maker.encode(record)
    raise Reject(SKIPPED, f"{source.key} has no such part.")


def made_again(derived: MadeRecord, maker: RecordMaker) -> Content:
    """Makes a record again whose earlier shard is damaged, or too costly to seek in."""
    assert derived.parent
    try:
        return make_one(derived.parent.open()[0], derived.entry, maker)
    except Reject as reject:
        raise RunError(
            f"{derived.entry.key} cannot be read from its earlier shard, nor be made again: "
            f"{reject} Build once with --full."
        ) from None
