"""Makes records from what has been downloaded, whenever a worker would only be waiting for more.

It is a head start and no more: the write step makes every record that was not made here, and the
same bytes come out either way.
"""

from collections import deque

from msgspec.structs import replace

from beam_tfrec.building.plan.buckets import Made, PlannedRecord
from beam_tfrec.building.write import row_files
from beam_tfrec.building.write.record_maker import RecordMaker
from beam_tfrec.building.write.row_files import RowFiles
from beam_tfrec.dataset_format import provenance
from beam_tfrec.dataset_format.table import Entry
from beam_tfrec.errors import Reject
from beam_tfrec.model import Ref
from beam_tfrec.options import Options
from beam_tfrec.sources.packed import Packer

_MOST_HELD_BYTES = 16 << 20


def suits(record: PlannedRecord, options: Options) -> bool:
    """A new row whose one file is its link. Users' code runs once for a row, and not here."""
    is_plain = not (options.makes_parts or options.has_users_code)
    return is_plain and not record.previous and len(record.row.inputs.files()) == 1


class HeadStart:
    """For one pack, which takes the records too. They never fill more of it than its downloads."""

    def __init__(self, maker: RecordMaker, put: Packer) -> None:
        self._maker, self._put = maker, put
        self._held: deque[tuple[PlannedRecord, Ref, bytes]] = deque()
        self._held_bytes = self._room = 0

    def offer(self, record: PlannedRecord, downloaded: Ref, data: bytes) -> None:
        self._room += len(data)
        if self._held_bytes < _MOST_HELD_BYTES:
            self._held.append((record, downloaded, data))
            self._held_bytes += len(data)

    def make_one(self) -> bool:
        """False if there is none to make."""
        if not self._held or self._room <= 0:
            return False
        record, ref, data = self._held.popleft()
        self._held_bytes -= len(data)
        inputs = record.row.inputs.with_refs({record.row.inputs.files()[0]: ref})
        row, files = replace(record.row, inputs=inputs), RowFiles({ref: data}, [ref.stamp], 0)
        try:
            content = self._maker.content(row, files)
        except Reject:
            return True
        source = provenance.source_of(row, self._maker.options)
        of_bytes = row_files.files_hash(source, inputs, files)
        of_source, of_bytes = row_files.hashes_of(source, inputs, files, of_bytes, content.notes)
        entry = Entry(
            *(row.key, record.copy, of_source, 0),
            content_hash=content.content_hash,
            image_hash=content.image_hash,
            notes=content.notes,
            fingerprints=content.fingerprints,
            files_hash=of_bytes,
        )
        offset, length, stamp = self._put(b"".join(content.pieces))
        record.made = Made(entry, replace(ref, offset=offset, length=length, stamp=stamp))
        self._room -= length
        return True
