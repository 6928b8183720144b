"""The job of `export`."""

from collections.abc import Iterable

import apache_beam as beam
from apache_beam.pvalue import AsIter

from beam_tfrec import events
from beam_tfrec.dataset_format.metadata import Shard
from beam_tfrec.exporting.folder import Export, Staged
from beam_tfrec.transforms import lineage
from beam_tfrec.transforms.beam_types import Begin, Elements, Emitted
from beam_tfrec.transforms.steps import Steps


def _list_shards(export: Export, _: bytes) -> Emitted:
    lineage.report_sources(export.version.folder)
    splits = export.version.metadata.splits
    events.emit(events.Phase("Exporting", sum(split.records for split in splits.values())))
    return enumerate((name, shard) for name, split in splits.items() for shard in split.shards)


def _export_shard(export: Export, task: tuple[str, Shard]) -> Emitted:
    yield export.stage(*task)


def _finish(export: Export, _: bytes, staged: Iterable[Staged]) -> Emitted:
    export.finish(staged)
    lineage.report_sinks(export.folder)
    yield None


class ExportVersion(beam.PTransform):
    """The whole job of `export`: stages each shard's files, and then finishes the folder."""

    def __init__(self, export: Export) -> None:
        super().__init__()
        self._export = export

    def expand(self, begin: Begin) -> Elements:
        step, export = Steps(begin.pipeline), self._export
        start = begin | beam.Impulse()
        staged = step.spread(start | step(_list_shards, export), _export_shard, export)
        return start | step(_finish, export, AsIter(staged))
