"""DecodeImages: the first half of making a record, after which users may touch the pixels."""

import dataclasses
from collections.abc import Iterator

import apache_beam as beam
from apache_beam.typehints.decorators import IOTypeHints
from msgspec.structs import replace

from beam_tfrec.building.parts.scenes import regions_of
from beam_tfrec.building.plan import sets
from beam_tfrec.building.survey.manifest_stats import ManifestStats
from beam_tfrec.building.write import row_files, user_code
from beam_tfrec.building.write.record_maker import RecordMaker
from beam_tfrec.dataset_format.order import SplitChooser
from beam_tfrec.errors import DataError, Reject
from beam_tfrec.fields.field import FileField
from beam_tfrec.fields.setup import Setup
from beam_tfrec.manifest.parts import Batch, ManifestNotes
from beam_tfrec.model import Record, Row
from beam_tfrec.model.plain import Plain, meta_entries, plain_row, with_one_meta
from beam_tfrec.model.problems import SKIPPED
from beam_tfrec.options import Options
from beam_tfrec.runners.throttling import counting_throttling
from beam_tfrec.storage import staging
from beam_tfrec.transforms import chain
from beam_tfrec.transforms.beam_types import Element, Elements, Emitted, Group
from beam_tfrec.transforms.rows import RowConverter
from beam_tfrec.transforms.steps import Settings, Steps, StorageDoFn

Members = list[tuple[Row, Plain]]
"""The rows of one record, each with the dict that it came as, which may hold more."""


def _convert(convert: RowConverter, given: Element) -> Emitted:
    row = convert(given)
    yield row.record_key, (row, given)


def _records(are_sets: bool, group: Group[str, tuple[Row, Plain]]) -> Emitted:
    """Rows that share a key give one record if they are a set's views, or a record's parts."""
    members = sorted(group[1], key=lambda member: (member[0].origin.position, member[0].key))
    if are_sets or sets.are_parts([row for row, _ in members]):
        return [members]
    return ([member] for member in members)


def _count(options: Options, members: Members) -> Emitted:
    stats = ManifestStats.of(batch := Batch([row for row, _ in members]))
    stats.look_at_files(batch.rows, options, lambda: None)
    yield stats


def _settle(options: Options, _: bytes, stats: ManifestStats, *learnt: ManifestNotes) -> Emitted:
    for notes in learnt:
        stats.notes.merge(notes)
    stats.check_fields(options)
    yield dataclasses.replace(stats.setup(options), needs_pixels=True)


class _Decode(StorageDoFn):
    def __init__(self, settings: Settings, emits_rejects: bool) -> None:
        super().__init__(settings)
        self._emits_rejects = emits_rejects
        self._maker: RecordMaker | None = None

    def process(self, members: Element, setup: Element) -> Iterator[Element]:
        area = staging.Area("", zip_encoding=setup.options.columns.zip_encoding)
        return staging.run_in(area, self._decode, members, setup)

    def _decode(self, members: Members, setup: Setup) -> Iterator[Element]:
        maker = self._maker = self._maker or RecordMaker(setup)
        first, given = members[0]
        try:
            row = _one_row([replace(row) for row, _ in members], maker.fields)
            # As in a build, a transform sees a split on every row.
            split = row.split or SplitChooser(setup.options.order.splits)(row.split_draw)
            row.split = split if setup.options.order.splits else row.split
            for regions in regions_of(row, setup.options) or [{}]:
                with counting_throttling():
                    files = row_files.fetch(row.inputs, setup.options, regions)
                records = maker.records(replace(row, split=split), files, [])
                # A row that ends as a reject must not have given some of its parts.
                for record in list(records) if self._emits_rejects else records:
                    yield _as_dict(record, row, given, setup)
        except Reject as reject:
            if reject.rejection.reason == SKIPPED:
                return
            if not self._emits_rejects:
                raise DataError(f"{first.place}: {reject}") from None
            why = {"reason": reject.rejection.reason, "detail": str(reject)}
            for member, given in members:
                yield beam.pvalue.TaggedOutput("rejects", given | plain_row(member) | why)


def _as_dict(record: Record, source: Row, given: Plain, setup: Setup) -> Plain:
    row = replace(record.row, split=source.split)
    settled: Plain = {"vocabulary": setup.vocabulary, "meta_columns": setup.schema.meta}
    settled |= {"box_classes": setup.categories} if row.inputs.annotations else {}
    if row.key != source.key:
        settled["split_by"] = source.split_draw
    plain = with_one_meta(given) | {"source_key": source.record_key} | plain_row(row)
    return plain | meta_entries(row.meta) | settled | user_code.writable(record)


def _one_row(rows: list[Row], fields: list[FileField]) -> Row:
    for name in sets.SHARED_BY_A_SET:
        for first, other in sets.share(rows, name):
            detail = f"its {name} differs from that of {other.place}."
            raise Reject("bad_label", detail, first.path or "")
    row = sets.as_set(rows) if rows[0].group is not None else rows[0]
    if sets.are_parts(rows):
        row = sets.as_whole(rows, fields)
    sets.complete(row, fields)
    if row.rejection:
        raise Reject(*row.rejection)
    return row


class DecodeImages(beam.PTransform):
    """Adds `image` (or `views`), and any `mask`, objects and arrays, to each row.

    A bad row fails the pipeline with DataError. With `rejects=True` the result is a pair instead:
    the decoded rows, and the bad ones with their `reason` and `detail`.

    Labels and kept columns are surveyed here, before there are pixels to hold, and each row carries
    the resulting `vocabulary` and `meta_columns` to BuildExamples. With `group_by`, one row comes
    out for each set. With `splits`, a row that has no split gets one.
    """

    def __init__(self, *, rejects: bool = False, **options: object) -> None:
        super().__init__()
        self._emits_rejects = rejects
        self._keywords = options
        Options.parse(options)

    def default_type_hints(self) -> IOTypeHints:
        """Beam would take them from `expand`, and warn that it may give a pair."""
        return IOTypeHints.empty()

    def expand(self, rows: Elements) -> Elements | tuple[Elements, Elements]:
        step, above = Steps(rows.pipeline), chain.Chain(chain.DECODER, self._keywords, rows)
        # WriteDataset maps the classes, and must not find them mapped already.
        options = above.options.changed(map_classes=None, batch_transform=None)
        keyed = rows | step(_convert, RowConverter(options, above.unread()))
        records = keyed | beam.GroupByKey() | step(_records, bool(options.kinds.group_by))
        stats = step.merged(records | step(_count, options), ManifestStats)
        notes = [beam.pvalue.AsSingleton(link.notes) for link in above.links if link.notes]
        setup = rows.pipeline | beam.Impulse() | step(_settle, options, stats, *notes)
        decode = beam.ParDo(
            _Decode(step.settings, self._emits_rejects), beam.pvalue.AsSingleton(setup)
        )
        outputs = records | decode.with_outputs("rejects", main="rows")
        decoded = chain.leave(outputs.rows, chain.Link(chain.DECODER, self._keywords))
        return (decoded, outputs.rejects) if self._emits_rejects else decoded
