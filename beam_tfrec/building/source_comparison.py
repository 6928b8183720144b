"""Makes a sample of records again from their files. Only this sees stale or swapped pixels."""

import heapq
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from beam_tfrec import storage
from beam_tfrec.building.derived.making import make_one
from beam_tfrec.building.libraries import library_versions
from beam_tfrec.building.write import row_files
from beam_tfrec.building.write.record_maker import Content, RecordMaker
from beam_tfrec.dataset.check.checks import FileCheck
from beam_tfrec.dataset.check.validation import FileToCheck
from beam_tfrec.dataset.upkeep.last_check import newer_table, read_last_check
from beam_tfrec.dataset_format.metadata import Metadata, Shard, Version, read_version
from beam_tfrec.dataset_format.order import order_hash
from beam_tfrec.dataset_format.table import Entry, read_table
from beam_tfrec.errors import Reject
from beam_tfrec.fields.reading import RecordReader
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.fields.stored import to_array
from beam_tfrec.images.picture import Array
from beam_tfrec.model import Origin, Row
from beam_tfrec.model.plain import Plain, typed_inputs
from beam_tfrec.options import DEFINITIONS, Options, names_of
from beam_tfrec.options.define import Effect
from beam_tfrec.records import example, wire
from beam_tfrec.records.files import RecordCursor
from beam_tfrec.storage import paths, staging

# Other releases of a codec may round differently; a wrong picture differs by far more.
_TOLERATED_MEAN_DIFFERENCE = 1.0


def _options_of(metadata: Metadata) -> Options:
    """Returns all the options of the version's build, since some are refused without others."""
    lasting = DEFINITIONS.keys() - names_of(Effect.EFFORT)
    return Options.parse(
        {name: value for name, value in metadata.options.items() if name in lasting}
    )


def compare_with_sources(task: FileToCheck, count: int, result: FileCheck) -> None:
    """Compares `count` records of a sound shard, and adds any differences to `result`."""
    assert task.shard and task.schema
    version = read_version(paths.parent(task.path))
    options, is_exact = (
        _options_of(version.metadata),
        version.metadata.libraries == library_versions(),
    )
    stored = [
        entry for entry in read_table(*_newest_table(version, task.shard)) if not entry.reject
    ]
    known = [(index, entry, entry.source) for index, entry in enumerate(stored) if entry.source]
    # Of the derived records of a source, only the first says where it came from.
    if not known and not any(entry.part and entry.part.number for entry in stored):
        result.notes.append("Values that came in the manifest have no source to compare with.")
    if elsewhere := {index for index, _, source in known if _is_staged(source)}:
        result.notes.append(
            "Images that were downloaded, or came inside a table, a TFRecord or a row, "
            "are not compared with their source."
        )
        known = [file for file in known if file[0] not in elsewhere]
    sample = heapq.nsmallest(count, known, key=lambda candidate: order_hash(candidate[1].key, 1))
    maker = RecordMaker(replace(RecordSpec.of(version.metadata), options=options))
    with closing(RecordCursor()) as cursor:
        for index, entry, source in sorted(sample, key=lambda candidate: candidate[0]):
            row = _row_from(entry.row_key, source, options)
            payload = cursor.payload(task.path, entry.offset, index)
            for message in _differences(row, entry, payload, maker, is_exact):
                result.add(message, index, entry.key)
            result.compared += 1


def _newest_table(version: Version, shard: Shard) -> tuple[str, str]:
    """Returns a row table's path and digest. A later build may have seen the files elsewhere."""
    root = paths.parent(version.folder)
    digest = read_last_check(root, version).newer_tables.get(shard.file)
    if digest and storage.stat(newer_table(root, digest)):
        return newer_table(root, digest), digest
    return version.table_path(shard), shard.table_digest


def _is_staged(source: Plain) -> bool:
    return "is_packed" in source or any(
        candidate.is_url for candidate in typed_inputs(source, 0).files()
    )


def _row_from(key: str, source: Plain, options: Options) -> Row:
    layout, seen = options.kinds.binary_record, source.get("row", {})
    inputs = typed_inputs(source, layout.size if layout else 0)
    return Row(key, seen.get("split"), seen.get("label"), inputs, Origin(), seen.get("meta"))


def _made_now(row: Row, entry: Entry, maker: RecordMaker) -> Content:
    if entry.part:
        return make_one(row, entry, maker)
    return maker.content(row, row_files.fetch(row.inputs, maker.options))


def _differences(
    row: Row, entry: Entry, payload: bytes, maker: RecordMaker, is_exact: bool
) -> Iterator[str]:
    files = ", ".join(ref.path for ref in row.inputs.files()[:3]) or row.path
    try:
        area = staging.Area("", zip_encoding=maker.options.columns.zip_encoding)
        (content,) = staging.run_in(area, lambda: [_made_now(row, entry, maker)])
    except Reject as reject:
        yield f"its source no longer gives a record: {reject}"
        return
    records = (payload, b"".join(wire.example(content.buffers)))
    stored, fresh = (RecordReader().arrays(example.parse(record)) for record in records)
    if len(fresh) != len(stored):
        yield f"it holds {len(stored)} arrays, but {files} now gives {len(fresh)}."
        return
    for (name, _, old), (_, _, new) in zip(stored, fresh, strict=True):
        if old != new and (why := _why(to_array(old), to_array(new), is_exact or name == "mask")):
            yield f"its {name} differs from what {files} gives now: {why}."


def _why(old: Array, new: Array, is_exact: bool) -> str | None:
    def distance(first: Array, second: Array) -> float:
        return float(np.abs(first.astype(np.float64) - second).mean())

    if old.shape != new.shape:
        expected, found = (" x ".join(map(str, array.shape)) for array in (new, old))
        return f"expected shape {expected}, found {found}. The source has changed"
    if (mean := distance(old, new)) <= (0 if is_exact else _TOLERATED_MEAN_DIFFERENCE):
        return None
    if old.ndim == 3 and old.shape[2] == 3 and distance(old[:, :, ::-1], new) < mean / 4:
        return "red and blue are swapped"
    return f"samples differ by {mean:.3g} on average. The record is stale; build again with --full"
