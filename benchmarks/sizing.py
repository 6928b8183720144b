"""What one row and one shard cost the job, measured on its own steps, and scaled up."""

import dataclasses
import pickle
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from beam_tfrec.building.input_stats.manifest_stats import ManifestStats
from beam_tfrec.building.plan import key_ranges, leaks, shard_plan
from beam_tfrec.building.plan.resolve import Resolver
from beam_tfrec.building.reuse import earlier_entries
from beam_tfrec.building.reuse.published import Published
from beam_tfrec.building.row_blocks import RowBlock
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.state import BuildState, open_build
from beam_tfrec.building.write.shard import WrittenShard
from beam_tfrec.building.write.shard_stats import RowCounts
from beam_tfrec.dataset.upkeep.history import History
from beam_tfrec.dataset.upkeep.lock import LauncherProcess
from beam_tfrec.dataset_format.metadata import read_version
from beam_tfrec.manifest.arguments import ManifestArgument
from beam_tfrec.manifest.find import find, scan
from beam_tfrec.options import Options
from beam_tfrec.reports import spell_bytes
from beam_tfrec.transforms.steps import FAN_IN

T = TypeVar("T")

SIZES = (10_000_000, 1_000_000_000)
RECORD_BYTES = 40_000
OPTIONS = Options.parse({"dry_run": True})


def _timed(action: Callable[[], T]) -> tuple[T, float]:
    started = time.perf_counter()
    return action(), time.perf_counter() - started


def _size(value: Any) -> int:
    return len(pickle.dumps(value))


def _packed(keyed: Iterable[tuple[Any, RowBlock]]) -> int:
    return sum(len(pack.data) for _, pack in keyed)


class Sample:
    """A manifest, and the dataset that was built from it."""

    def __init__(self, manifest: Path, dataset: Path) -> None:
        self.spec = BuildSpec(str(dataset), OPTIONS, LauncherProcess.here(), "")
        (found,) = find([ManifestArgument(str(manifest), None)], OPTIONS)
        parts, self.scan_seconds = _timed(lambda: list(scan(found, OPTIONS)))
        self.text_bytes = sum(map(_size, parts))
        self.batches = [it for part in parts for it in part.parse(OPTIONS) if it.rows]
        stats = ManifestStats()
        for batch in self.batches:
            stats.merge(ManifestStats.of(batch))
        self.stats_bytes = _size(stats)
        self.rows = stats.rows
        self.state = open_build(self.spec, stats)
        assert self.state.previous
        self.version = self.state.previous

    def state_of(self, rows: int, shards: int) -> BuildState:
        """The sample's state, with as many rows and earlier shards as a larger dataset has."""
        split = self.version.metadata.splits["train"]
        listed = [
            dataclasses.replace(
                split.shards[0],
                file=f"train-{number:05d}-of-{shards:05d}.tfrecord",
                digest=f"xxh3-128:{number:032x}",
                table_digest=f"xxh3-128:{number + 1:032x}",
            )
            for number in range(shards)
        ]
        splits = {"train": dataclasses.replace(split, shards=listed)}
        version = self.version._replace(
            metadata=dataclasses.replace(self.version.metadata, splits=splits)
        )
        return dataclasses.replace(
            self.state,
            stats=dataclasses.replace(self.state.stats, rows=rows),
            previous=version,
            earlier=Published(History(), None, version).shards(self.spec.root, "", OPTIONS),
        )


def costs(sample: Sample, rows: int, scratch: Path) -> dict[str, str]:
    shards = shard_plan.shard_count(rows, RECORD_BYTES, OPTIONS.order)
    state, part = sample.state_of(rows, shards), sample.batches[0].rows
    assert state.previous
    files = sample.state.earlier[0]
    entries = earlier_entries.entries_of(files)
    # A shard's entries are one range of hashes, so they go to few buckets. A part's go to all.
    earlier = _packed(earlier_entries.scatter_entries(0, files, entries, 0, 1, False)) / len(
        entries
    )
    packs = key_ranges.blocks_by_hash(part, 0)
    by_key = _packed(key_ranges.scatter_by_key(packs, 0, state.range_count)) / len(part)
    records = Resolver(OPTIONS, state.categories).resolve(part, [])
    by_shard = _size(key_ranges.sort_key_range(0, records, key_ranges.KeyRangeStats())) / len(
        records
    )
    images = [leaks.Membership(it.image_hash, "train", it.key) for it in entries[: rows // shards]]
    by_image = _packed(leaks.scatter_memberships(images, state.range_count)) / len(images)
    text = sample.text_bytes / sample.rows
    totals = RowCounts()
    totals.classes = {"train": state.previous.metadata.splits["train"].class_counts}

    metadata, write_seconds = _timed(state.previous.metadata.to_json)
    (scratch / "dataset.json").write_bytes(metadata)
    _, read_seconds = _timed(lambda: read_version(str(scratch)))

    def in_all(row_bytes: float) -> str:
        return f"{spell_bytes(int(row_bytes * rows))} ({row_bytes:.0f} B a row)"

    return {
        "shards": f"{shards:,} of {spell_bytes(rows // shards * RECORD_BYTES)}",
        "shuffled: manifest text": in_all(text),
        "shuffled: rows by key": in_all(by_key),
        "shuffled: rows by shard": in_all(by_shard),
        "shuffled: earlier entries, twice": in_all(2 * earlier),
        "shuffled: image hashes": in_all(by_image),
        "group by key": f"{rows // state.range_count:,} rows, "
        + spell_bytes(int(rows // state.range_count * (by_key + earlier))),
        "group by shard": f"{rows // shards:,} rows, "
        + spell_bytes(int(rows // shards * (by_shard + earlier))),
        "side input: the run": spell_bytes(_size(state)),
        "side input: stats and totals": spell_bytes(FAN_IN * (sample.stats_bytes + _size(totals))),
        "side input: written shards": spell_bytes(
            shards * _size(WrittenShard("train", 0, files, None))
        ),
        "dataset.json": spell_bytes(len(metadata)),
        "row tables": in_all(Path(files.table).stat().st_size / len(entries)),
        "one worker: scanning one manifest": f"{sample.scan_seconds / sample.rows * rows:.0f} s",
        "one worker: dataset.json, read and written": f"{read_seconds + write_seconds:.1f} s",
    }


def print_costs(manifest: Path, dataset: Path) -> None:
    sample = Sample(manifest, dataset)
    columns = [costs(sample, rows, dataset / "_work") for rows in SIZES]
    print(f"  {'':44}" + "".join(f"{f'{rows:,} rows':28}" for rows in SIZES))
    for name in columns[0]:
        print(f"  {name:44}" + "".join(f"{column[name]:28}" for column in columns))
