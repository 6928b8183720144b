"""The files in which records wait for their place. They hold no label, key or meta."""

import io
import time
import uuid
from contextlib import ExitStack

from beam_tfrec import storage
from beam_tfrec.building.reuse.shard_files import ShardFiles, save_receipt
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.state import BuildState
from beam_tfrec.building.write.record_maker import Content
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.table import Entry, TableWriter
from beam_tfrec.errors import RunError
from beam_tfrec.records import wire
from beam_tfrec.records.files import RecordWriter
from beam_tfrec.records.framing import Damage, read_frames

# A file is closed at either, which bounds what a killed build loses.
_FULL_BYTES = 256 << 20
_FULL_SECONDS = 60


class StagedFile:
    """Every attempt has a name of its own, since users' code need not repeat its bytes."""

    def __init__(self, spec: BuildSpec, state: BuildState, stack: ExitStack) -> None:
        """The file is stored when the `stack` closes."""
        assert state.lock
        state.lock.confirm()
        self._spec, self._state = spec, state
        self._stem = spec.path(f"{layout.WORK_SHARDS}/parts-{state.lock.run}-{uuid.uuid4().hex}")
        self.path = f"{self._stem}.records"
        self._writer = RecordWriter(stack.enter_context(storage.create(self.path)), "none")
        self._deadline = time.monotonic() + _FULL_SECONDS

    @property
    def is_full(self) -> bool:
        return self._writer.offset > _FULL_BYTES or time.monotonic() > self._deadline

    def add(self, key: str, copy: int, content: Content) -> Entry:
        offset = self._writer.offset
        crc = self._writer.write(wire.example(content.pieces))
        return Entry(
            *(key, copy, 0, 0, offset, self._writer.offset - offset, crc),
            *(content.length, content.content_hash, content.image_hash, content.notes),
            fingerprints=content.fingerprints,
        )

    def describe(self, entries: list[Entry]) -> None:
        """Once it is stored: its row table and its receipt, by which a later build finds it."""
        table, digest, path = TableWriter(), self._writer.digest, f"{self._stem}.rows"
        table.extend(entries)
        facts = (self._writer.records, digest.size, str(digest), table.save(path), "none")
        files, is_full = ShardFiles(self.path, path, *facts), self._spec.options.running.full
        save_receipt(self._spec.root, self._stem, files, self._state.recipe, is_full)


def read_staged(path: str, entry: Entry) -> memoryview:
    try:
        data = storage.read_range(path, entry.offset, entry.length)
        frame = next(read_frames(io.BytesIO(data)), None)
    except (Damage, FileNotFoundError):
        frame = None
    if frame is None or frame.actual_crc != entry.crc:
        raise RunError(f"{path} changed while the build was reading it. Run the build again.")
    return wire.entries_of(frame.payload)
