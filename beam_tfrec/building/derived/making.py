"""Makes the records of some pieces, and stages them."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from beam_tfrec import events
from beam_tfrec.building.derived import scenes
from beam_tfrec.building.derived.batches import Steps, through_model
from beam_tfrec.building.derived.model import Model, load_model, model_of
from beam_tfrec.building.derived.staged import StagedFile
from beam_tfrec.building.derived.task_plan import WHOLE, Task, complete_sets
from beam_tfrec.building.plan.key_ranges import DerivedRecord, PlannedRecord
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
    """A piece while its records are being made."""

    piece: Task
    hashes: RowHashes
    made: list[tuple[Entry, CutFrom | None]] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    rejection: Rejection | None = None

    def give_up(self, record: Record, reject: Reject) -> None:
        if reject.rejection.reason == SKIPPED and record.row.key != self.piece.record.row.key:
            self.left_out.append(TRANSFORM)
        else:
            self.rejection = self.rejection or reject.rejection


def make(pieces: list[Task], spec: BuildSpec, state: BuildState) -> Iterator[Task]:
    """Each piece comes back with its entries, once the file that they point into is stored."""
    maker = RecordMaker(state.setup(spec))
    state.keep_lock()
    events.emit(events.Phase("Making records"))
    model = load_model(spec)
    with closing(_steps(pieces, maker, model)) as steps, events.Meter() as meter:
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
                    meter.advance(not making.piece.regions)
                    if file.is_full:
                        break
            new = [piece for piece in done if piece.staged]
            file.describe([entry for piece in new for entry in piece.entries or ()])
            yield from done
            if done[-1] is pieces[-1]:
                return


def _steps(pieces: Iterable[Task], maker: RecordMaker, model: Model | None) -> Steps[Making]:
    loaded = _loaded(pieces, maker)
    return through_model(loaded, model, maker) if model else loaded


def _loaded(pieces: Iterable[Task], maker: RecordMaker) -> Steps[Making]:
    def fetch(piece: Task) -> tuple[Task, RowFiles]:
        return piece, row_files.fetch(piece.record.row.inputs, maker.options, piece.regions)

    for piece, files in fetch_ahead(fetch, pieces, lambda it: it[1].size):
        row = piece.record.row
        events.emit(events.Activity(f"reading {row.key}"))
        hashes = RowHashes(provenance.source_of(row, maker.options), row.inputs, files)
        making = Making(piece, hashes)
        # Files that were only touched or moved have their entries after all.
        piece.entries = complete_sets(piece.record, hashes.has_same_bytes).get(WHOLE)
        try:
            if not piece.entries:
                for record in maker.records(row, files, making.left_out):
                    yield making, record
        except Reject as reject:
            making.rejection = making.rejection or reject.rejection
        yield making, None


def _add(record: Record, making: Making, maker: RecordMaker, file: StagedFile) -> None:
    try:
        if not making.rejection:
            entry = file.add(record.row.key, making.piece.record.copy, maker.encode(record))
            making.made.append((entry, record.row.cut_from))
    except Reject as reject:
        making.rejection = reject.rejection


def _finished(making: Making, file: StagedFile) -> Task:
    piece = making.piece
    # A source may give very many records, and nearly all have the same notes.
    hashes_for = functools.cache(making.hashes.for_entry)
    if piece.entries is None:
        piece.entries, piece.staged = list(_entries(making)), file.path
    for number, entry in enumerate(piece.entries):
        source_hash, files_hash = hashes_for(tuple(entry.notes), entry.reject)
        if entry.reject and entry.reject.reason != SKIPPED:
            # What is wrong with a file may be told by its path, so a reject never outlasts a move.
            files_hash = 0
        piece.entries[number] = entry._replace(source_hash=source_hash, files_hash=files_hash)
    return piece


def _entries(making: Making) -> Iterator[Entry]:
    record, made = making.piece.record, making.made
    if making.rejection or not made:
        rejection = making.rejection or Rejection(SKIPPED, NO_DERIVED_RECORDS)
        made = [(entry_without_record(record, rejection), None)]
    for number, (entry, cut_from) in enumerate(made):
        left_out = None if number else dict(Counter(making.left_out))
        part = DerivedFrom(record.row.key, making.piece.name, number, len(made), cut_from, left_out)
        yield entry._replace(part=part)


def make_one(source: Row, entry: Entry, maker: RecordMaker) -> Content:
    """The content of one entry, from its source. Raises Reject."""
    assert entry.part
    regions = scenes.region_with(source, entry.part.cut_from or {}, maker.options)
    piece, given = (
        Task(PlannedRecord(0, 0, "", source), regions),
        maker.options.model.batch_transform,
    )
    with closing(_steps([piece], maker, model_of(given) if given else None)) as steps:
        for making, record in steps:
            if making.rejection:
                raise Reject(*making.rejection)
            if record and record.row.key == entry.key:
                return maker.encode(record)
    raise Reject(SKIPPED, f"{source.key} has no such part.")


def made_again(part: DerivedRecord, maker: RecordMaker) -> Content:
    """For one whose earlier shard turns out to be damaged, or too costly to seek in."""
    try:
        return make_one(part.source.open()[0], part.entry, maker)
    except Reject as reject:
        raise RunError(
            f"{part.entry.key} cannot be read from its earlier shard, nor be made again: {reject} "
            "Build once with --full."
        ) from None
