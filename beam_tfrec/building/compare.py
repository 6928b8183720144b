"""Makes a sample of records again from their files. Only this sees stale or swapped pixels."""

import heapq
from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_tfrec.building import sources
from beam_tfrec.building.content import make_content
from beam_tfrec.dataset import layout
from beam_tfrec.dataset.checks import Findings
from beam_tfrec.dataset.features import Found, to_array, unpack
from beam_tfrec.dataset.metadata import Metadata
from beam_tfrec.dataset.order import order_hash
from beam_tfrec.dataset.table import Entry, read_table
from beam_tfrec.dataset.validation import Task
from beam_tfrec.errors import Reject
from beam_tfrec.images.picture import Array
from beam_tfrec.options import Options, definitions
from beam_tfrec.options.groups import Kinds, Pixels, Storage
from beam_tfrec.records import example, wire
from beam_tfrec.records.files import RecordFile
from beam_tfrec.storage import paths

_CONTENT_OPTIONS = {*definitions(Pixels), *definitions(Storage), *definitions(Kinds), "max_pixels"}
# Other releases of a codec may round differently; a wrong picture differs by far more.
_TOLERATED_MEAN_DIFFERENCE = 1.0


def content_options(metadata: Metadata) -> dict[str, Any]:
    return {name: value for name, value in metadata.options.items() if name in _CONTENT_OPTIONS}


def compare_with_sources(
    task: Task, count: int, options: Options, is_exact: bool, findings: Findings
) -> None:
    """Compares `count` records of a sound shard, and adds any differences to `findings`."""
    assert task.shard
    table = paths.join(paths.parent(task.path), layout.table_name(task.shard.file))
    stored = (entry for entry in read_table(table, task.shard.table_digest) if not entry.reject)
    known = [(index, entry) for index, entry in enumerate(stored) if entry.source]
    if not known:
        findings.notes.append("Values that came in the manifest have no source to compare with.")
    sample = heapq.nsmallest(count, known, key=lambda it: order_hash(it[1].key, 1))
    with RecordFile(task.path) as file:
        for index, entry in sorted(sample, key=lambda it: it[0]):
            arrays = unpack(example.parse(file.frame_at(entry.offset).payload))
            for message in _differences(entry, arrays, options, is_exact):
                findings.add(message, index, entry.key)
            findings.compared += 1


def _differences(
    entry: Entry, stored: list[Found], options: Options, is_exact: bool
) -> Iterator[str]:
    files = ", ".join(sources.files_of(entry.source)[:3] or entry.source["paths"])
    try:
        content = make_content(entry.source, sources.fetch(entry.source, options), options)
    except Reject as reject:
        yield f"its source no longer gives a record: {reject}"
        return
    fresh = unpack(example.parse(b"".join(wire.example(content.pieces))))
    if len(fresh) != len(stored):
        yield f"it holds {len(stored)} arrays, but {files} now gives {len(fresh)}."
        return
    for (name, _, old), (_, _, new) in zip(stored, fresh, strict=True):
        if old != new and (why := _why(to_array(old), to_array(new), is_exact or name == "mask")):
            yield f"its {name} differs from what {files} gives now: {why}."


def _why(old: Array, new: Array, is_exact: bool) -> str | None:
    def distance(first: Array, second: Array) -> Any:
        return np.abs(first.astype(np.float64) - second).mean()

    if old.shape != new.shape:
        return f"expected shape {new.shape}, found {old.shape}. The source has changed"
    if (mean := distance(old, new)) <= (0 if is_exact else _TOLERATED_MEAN_DIFFERENCE):
        return None
    if old.ndim == 3 and old.shape[2] == 3 and distance(old[:, :, ::-1], new) < mean / 4:
        return "red and blue are swapped"
    return f"samples differ by {mean:.3g} on average. The record is stale; build again with --full"
