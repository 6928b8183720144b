"""Writes a record and makes its entry in a row table, for shards and staging files alike."""

from beam_tfrec.building.plan.key_ranges import PlannedRecord
from beam_tfrec.building.write.record_maker import Content
from beam_tfrec.dataset_format import provenance
from beam_tfrec.dataset_format.table import DerivedFrom, Entry
from beam_tfrec.model import Labels, Rejection
from beam_tfrec.model.plain import Plain
from beam_tfrec.records import wire
from beam_tfrec.records.files import RecordWriter


def write_record(
    writer: RecordWriter,
    key: str,
    copy: int,
    content: Content,
    manifest_features: bytes = b"",
    *,
    source_hash: int = 0,
    files_hash: int = 0,
    tags_hash: int = 0,
    label: Labels = None,
    source: Plain | None = None,
    part: DerivedFrom | None = None,
) -> Entry:
    """Appends one record and returns its entry. The keywords are members of `Entry`.

    A record in a staging file has only its content, since it has no place in a shard yet.
    """
    offset = writer.offset
    crc = writer.write(wire.example([*content.buffers, manifest_features]))
    return Entry(
        key=key,
        copy=copy,
        source_hash=source_hash,
        tags_hash=tags_hash,
        offset=offset,
        length=writer.offset - offset,
        crc=crc,
        content_length=content.length,
        content_hash=content.content_hash,
        image_hash=content.image_hash,
        notes=content.notes,
        label=label,
        source=source,
        fingerprints=content.fingerprints,
        files_hash=files_hash,
        revision=provenance.RULES,
        part=part,
    )


def entry_without_record(
    planned: PlannedRecord,
    rejection: Rejection | None = None,
    *,
    source_hash: int = 0,
    tags_hash: int = 0,
    part: DerivedFrom | None = None,
) -> Entry:
    """Returns the entry of a row that was rejected or skipped, or that a dry run did not read."""
    return Entry(
        key=planned.row.key,
        copy=planned.copy,
        source_hash=source_hash,
        tags_hash=tags_hash,
        reject=rejection,
        revision=provenance.RULES,
        part=part,
    )
