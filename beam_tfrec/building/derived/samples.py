"""Times the sampled rows for the plan, and stages those whose records are slow to make again."""

import sys
import time
from contextlib import ExitStack

from msgspec.structs import replace

from beam_tfrec.building.derived.staged import StagedFile
from beam_tfrec.building.plan import record_sizes, task_size
from beam_tfrec.building.plan.key_ranges import MadeRecord, Measurement, PlannedRecord
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.state import BuildState
from beam_tfrec.building.write.record_maker import Content, RecordMaker
from beam_tfrec.building.write.row_files import RowFiles, RowHashes
from beam_tfrec.dataset_format import provenance


def measure(record: PlannedRecord, spec: BuildSpec, state: BuildState) -> Measurement:
    """Makes the record unless an earlier build has, and tells how long that took."""
    state.keep_lock()
    files = record_sizes.length_or_files(record, spec.options)
    if isinstance(files, int):
        return Measurement(files)
    maker, modules = RecordMaker(state.record_spec(spec)), len(sys.modules)
    content, seconds = _timed(record, files, maker)
    if len(sys.modules) > modules:
        # That time included loading a library, which only a worker's first row pays for.
        content, seconds = _timed(record, files, maker)
    found = Measurement(content.length if content else 0, files.size, seconds)
    if content and task_size.is_worth_staging(spec, found):
        return found._replace(made=_staged(record, files, content, spec, state))
    return found


def _timed(
    record: PlannedRecord, files: RowFiles, maker: RecordMaker
) -> tuple[Content | None, float]:
    started = time.perf_counter()
    return record_sizes.content_of(record, files, maker), time.perf_counter() - started


def _staged(
    record: PlannedRecord, files: RowFiles, content: Content, spec: BuildSpec, state: BuildState
) -> MadeRecord | None:
    row = record.row
    hashes = RowHashes(provenance.source_of(row, spec.options), row.inputs, files)
    # A row whose files were only touched or moved keeps its earlier record.
    if any(hashes.has_same_bytes(old.entry) for old in record.previous):
        return None
    with ExitStack() as stack:
        file = StagedFile(spec, state, stack)
        entry = file.add(row.key, record.copy, content)
    source_hash, files_hash = hashes.for_entry(content.notes, None)
    return MadeRecord(replace(entry, source_hash=source_hash, files_hash=files_hash), file.path)
