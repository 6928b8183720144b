"""The files in which records wait for their place. They hold no label, key or meta."""

import uuid
from contextlib import ExitStack

from beam_tfrec.building.reuse.shard_files import ShardFiles, save_receipt
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.state import BuildState
from beam_tfrec.building.write.entries import write_record
from beam_tfrec.building.write.record_maker import Content
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.table import Entry, TableWriter
from beam_tfrec.records.files import RecordWriter
from beam_tfrec.storage.staging_file import StagingFile

_FULL_SECONDS = 60


class StagedFile:
    """A staging file of records. Each attempt has its own, since users' code may vary."""

    def __init__(self, spec: BuildSpec, state: BuildState, stack: ExitStack) -> None:
        """The file is stored when the `stack` closes."""
        assert state.lock
        state.lock.confirm()
        self._spec, self._state = spec, state
        self._stem = spec.path(f"{layout.WORK_SHARDS}/parts-{state.lock.run}-{uuid.uuid4().hex}")
        self.path = f"{self._stem}.records"
        self._file = stack.enter_context(StagingFile(self.path, _FULL_SECONDS))
        self._writer = RecordWriter(self._file.stream, "none")

    @property
    def is_full(self) -> bool:
        return self._file.is_full

    def add(self, key: str, copy: int, content: Content) -> Entry:
        return write_record(self._writer, key, copy, content)

    def describe(self, entries: list[Entry]) -> None:
        """Saves the stored file's row table and its receipt, by which a later build finds it."""
        table, digest, path = TableWriter(), self._writer.digest, f"{self._stem}.rows"
        table.extend(entries)
        facts = (self._writer.records, digest.size, str(digest), table.save(path), "none")
        files, is_full = ShardFiles(self.path, path, *facts), self._spec.options.running.full
        save_receipt(self._spec.root, self._stem, files, self._state.recipe, is_full)
