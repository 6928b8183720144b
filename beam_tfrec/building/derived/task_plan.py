"""Sorts rows into what is made already and what must be made, and joins the results.

A task is what one worker makes at one go: a whole source, or one region of a scene.
"""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from beam_tfrec import sources
from beam_tfrec.building.derived.scenes import Regions, regions_of, window_of
from beam_tfrec.building.plan.key_ranges import KeyRange, MadeRecord, PlannedRecord
from beam_tfrec.building.plan.task_size import TASKS_FOR_A_WORKER
from beam_tfrec.building.reuse.earlier_entries import PreviousEntry
from beam_tfrec.building.row_blocks import RowBlock, scatter
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.write import row_files
from beam_tfrec.building.write.entries import entry_without_record
from beam_tfrec.building.write.record_maker import RecordMaker
from beam_tfrec.building.write.row_files import HashScope
from beam_tfrec.dataset_format import provenance
from beam_tfrec.dataset_format.order import order_hash
from beam_tfrec.dataset_format.table import DerivedFrom, Entry
from beam_tfrec.errors import Reject
from beam_tfrec.model import Row
from beam_tfrec.model.accumulator import Accumulator
from beam_tfrec.model.problems import SKIPPED
from beam_tfrec.options import Options

WHOLE = ""
# A runner deals tasks out, so there must be many more than workers.
_FEWEST_TASKS = 32
_MOST_IN_A_TASK, _MOST_REGIONS_IN_A_TASK = 512, 8


@dataclasses.dataclass
class Task:
    """The making of the records of one source, or of one region of a scene."""

    record: PlannedRecord
    """The source's planned record. Of a scene's regions, only the first has earlier entries."""
    regions: Regions | None = None
    entries: list[Entry] | None = None
    """The entries, once they are made. A task that gives no record has one, with the reason."""
    staged: str | None = None
    is_derived: bool = True
    """False for a row that gives one ordinary record, which has a task only as it is costly."""

    @property
    def name(self) -> str:
        return ",".join(map(str, window_of(self.regions)[:2])) if self.regions else WHOLE


def tasks_of(record: PlannedRecord, maker: RecordMaker) -> list[Task]:
    """Returns a row's tasks, with entries where an earlier build made them from the same files."""
    options = maker.options
    if not is_usable(record.row, maker):
        return [Task(record, entries=[])]
    scopes = {HashScope.of(old.entry.notes, old.entry.reject) for old in record.previous}
    now = {scope: row_files.current_hash(record.row, options, scope) for scope in scopes}
    known = complete_sets(
        record, lambda entry: entry.source_hash == now[HashScope.of(entry.notes, entry.reject)]
    )
    if WHOLE in known:
        return [Task(record, entries=known[WHOLE])]
    if options.running.dry_run:
        unread = entry_without_record(record, part=DerivedFrom(record.row.key, WHOLE, 0, 1))
        has_files = all(map(sources.stamp, record.row.inputs.files()))
        return [Task(record, entries=[unread] if has_files else [])]
    bare = replace(record, previous=())
    divided = enumerate(regions_of(record.row, options))
    tasks = [Task(bare if number else record, regions) for number, regions in divided]
    for task in tasks:
        task.entries = known.get(task.name)
    return tasks or [Task(record)]


def is_usable(row: Row, maker: RecordMaker) -> bool:
    """Whether the manifest gives no reason to reject the row."""
    try:
        maker.manifest_features(row)
    except Reject:
        return False
    return not row.rejection


def complete_sets(
    record: PlannedRecord, is_good: Callable[[Entry], bool]
) -> dict[str, list[Entry]]:
    """Returns each task's entries, by its name, if a stopped build has not left only some."""
    sets: dict[tuple[str, int], dict[int, Entry]] = defaultdict(dict)
    for entry in (old.entry for old in record.previous if is_good(old.entry)):
        if derived_from := entry.part:
            sets[derived_from.piece, derived_from.total].setdefault(derived_from.number, entry)
    return {
        task_name: [found[number] for number in range(total)]
        for (task_name, total), found in sets.items()
        if len(found) == total
    }


@dataclasses.dataclass
class Backlog(Accumulator):
    """The number of tasks that must be made, in each key range."""

    by_key_range: dict[KeyRange, int] = dataclasses.field(default_factory=dict)
    has_regions: bool = False

    def tasks(
        self, key_range: KeyRange, tasks: list[Task], spec: BuildSpec
    ) -> Iterator[tuple[int, RowBlock[Task]]]:
        """Groups tasks for workers. Ranks run across key ranges, so only one batch is short."""
        model, fewest = spec.options.model, _FEWEST_TASKS
        step = model.batch_size if model.batch_transform else 1
        # A model's results may depend on its batches, so those never depend on the machine.
        if not model.batch_transform:
            fewest = max(fewest, (spec.local_workers or _FEWEST_TASKS) * TASKS_FOR_A_WORKER)
        most = _MOST_REGIONS_IN_A_TASK if self.has_regions else _MOST_IN_A_TASK
        size = min(math.ceil(sum(self.by_key_range.values()) / fewest), most)
        size = size if self.has_regions else math.ceil(size / step) * step
        first = sum(
            count for other, count in self.by_key_range.items() if repr(other) < repr(key_range)
        )
        return scatter((rank // size, task) for rank, task in enumerate(tasks, first))


class _Made(NamedTuple):
    entry: Entry
    staged: str | None


def joined(tasks: Iterable[Task], options: Options) -> list[PlannedRecord]:
    """Returns the records of one source, from all of its tasks. One reject rejects the source."""
    in_order = sorted(tasks, key=lambda task: window_of(task.regions) if task.regions else ())
    source = in_order[0].record
    made = [_Made(entry, task.staged) for task in in_order for entry in task.entries or ()]
    if not made:
        return [
            replace(source, previous=tuple(old for old in source.previous if not old.entry.part))
        ]
    left_out = Counter[str]()
    for result in made:
        left_out.update(result.entry.part.left_out if result.entry.part else None)
    rejected = [
        result for result in made if result.entry.reject and result.entry.reject.reason != SKIPPED
    ]
    kept = rejected[:1] or [result for result in made if not result.entry.reject] or made[:1]
    earlier: dict[str, list[PreviousEntry]] = defaultdict(list)
    for previous in source.previous:
        earlier[previous.entry.key].append(previous)
    whole, records = RowBlock([source.row]), []
    # The first record answers for the row. The others need not carry all that is in the image.
    light = replace(source.row, inputs=source.row.inputs.without_bulk(), joined=())
    for number, (entry, staged) in enumerate(kept):
        assert entry.part
        row = replace(source.row if number == 0 else light, key=entry.key)
        row.cut_from = entry.part.cut_from or row.cut_from
        counts = dict(sorted(left_out.items())) if number == 0 and not rejected else None
        entry = replace(
            entry,
            part=DerivedFrom(
                source.row.key, WHOLE, number, len(kept), entry.part.cut_from, counts or None
            ),
            source=provenance.source_of(source.row, options) if number == 0 else None,
        )
        order = source.order
        if not options.order.no_shuffle:
            order = order_hash(row.key, options.order.seed, source.copy)
        derived = MadeRecord(entry, staged, whole)
        previous_entries = tuple(earlier.get(row.key, ()))
        records.append(
            replace(source, order=order, row=row, previous=previous_entries, made=derived)
        )
    return records
